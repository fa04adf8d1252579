"""`auto` in worlds with noisy, lopsided or changing rewards, beside each world's best rival.

A world turns a generator into contexts (T, d), expected rewards (T, K) and drawn rewards (T, K).
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from cbandit.core.arrays import Floats

Draws = tuple[Floats, Floats, Floats]


def _lines(rng: Generator, x: Floats, n_arms: int) -> Floats:
    """For each arm, the context along a random direction."""
    directions = rng.normal(size=(x.shape[1], n_arms))
    return np.asarray(x @ (directions / np.linalg.norm(directions, axis=0)))


def _coins(rng: Generator, p: Floats) -> Floats:
    return (rng.random(p.shape) < p).astype(float)


def jackpot(rng: Generator, rounds: int = 8000) -> Draws:
    """Three arms pay 1 about a third of the time. A fourth pays nothing but a prize of 100, one time in 100."""
    x = rng.normal(size=(rounds, 5))
    p = np.column_stack([expit(0.5 * _lines(rng, x, 3) - 1), np.full(rounds, 0.01)])
    size = np.array([1, 1, 1, 100])
    return x, p * size, _coins(rng, p) * size


def local_prizes(rng: Generator, rounds: int = 8000) -> Draws:
    """Clicks. Each of four arms also pays 50, one time in 25, on its own quarter of the contexts."""
    x = rng.normal(size=(rounds, 5))
    clicks = expit(0.5 * _lines(rng, x, 4) - 1.5)
    prizes = 0.04 * np.eye(4)[2 * (x[:, 0] > 0) + (x[:, 1] > 0)]
    return x, clicks + 50 * prizes, _coins(rng, clicks) + 50 * _coins(rng, prizes)


def rare_losses(rng: Generator, rounds: int = 8000) -> Draws:
    """Linear rewards. One arm pays 1 more than the rest, but loses 300 one time in 100."""
    x = rng.normal(size=(rounds, 5))
    usual, risk = 0.5 * _lines(rng, x, 4) + [1, 0, 0, 0], np.tile([0.01, 0, 0, 0], (rounds, 1))
    return x, usual - 300 * risk, rng.normal(usual, 0.5) - 300 * _coins(rng, risk)


def loans(rng: Generator, rounds: int = 6000) -> Draws:
    """Refusing pays 0. A small loan earns 1 and a large one 3, unless a default costs 20 or 80."""
    x = rng.normal(size=(rounds, 6))
    risk = np.repeat(expit(1.5 * _lines(rng, x, 1) - 4), 3, axis=1)
    gain, loss = np.array([0, 1, 3]), np.array([0, 21, 83])
    return x, gain - loss * risk, gain - loss * _coins(rng, risk)


def drift(rng: Generator, rounds: int = 8000, clicks: bool = False) -> Draws:
    """Each arm's slopes turn slowly, through half a circle in all."""
    x, angle = rng.normal(size=(rounds, 6)), np.linspace(0, np.pi, rounds)[:, None]
    lines = np.cos(angle) * _lines(rng, x, 4) + np.sin(angle) * _lines(rng, x, 4)
    return (
        (x, expit(lines - 1), _coins(rng, expit(lines - 1))) if clicks else (x, lines, rng.normal(lines, 0.5))
    )


def wandering_levels(rng: Generator, rounds: int = 8000) -> Draws:
    """Fixed slopes, and for each arm a level that follows a random walk."""
    x = rng.normal(size=(rounds, 4))
    expected = 0.5 * _lines(rng, x, 5) + rng.normal(0, 0.015, (rounds, 5)).cumsum(axis=0)
    return x, expected, rng.normal(expected, 0.7)


def class_clicks(rng: Generator, rounds: int = 8000) -> Draws:
    """The arm that owns the nearest of 12 centres gets 30% clicks, and the other three 2%."""
    x, centres = rng.normal(size=(rounds, 4)), rng.normal(size=(12, 4))
    nearest = ((x[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
    p = 0.02 + 0.28 * np.eye(4)[nearest % 4]
    return x, p, _coins(rng, p)


def wavy_clicks(rng: Generator, rounds: int = 8000) -> Draws:
    """Rates of 3% to 40%, whose logits are waves and products."""
    x = rng.normal(size=(rounds, 5))
    p = expit(1.2 * np.sin(2 * _lines(rng, x, 3)) + 0.4 * np.tanh(x[:, :3] * x[:, 2:]) - 2)
    return x, p, _coins(rng, p)


def safe_or_noisy(rng: Generator, rounds: int = 3000) -> Draws:
    """Doing nothing pays 0. Two arms pay 0.5 and -0.5 on average, with noise of 3."""
    x, expected = rng.normal(size=(rounds, 3)), np.tile([0, 0.5, -0.5], (rounds, 1))
    return x, expected, rng.normal(expected, [0, 3, 3])


def heavy_tails(rng: Generator, rounds: int = 5000) -> Draws:
    """Linear rewards, with Student's noise of 1.5 degrees of freedom."""
    x = rng.normal(size=(rounds, 6))
    expected = _lines(rng, x, 4)
    return x, expected, expected + 0.5 * rng.standard_t(1.5, expected.shape)


def typing_errors(rng: Generator, rounds: int = 5000) -> Draws:
    """Linear rewards about 5. Three are recorded 1,000 times too large, whatever the arm."""
    x = rng.normal(size=(rounds, 6))
    expected = 5 + _lines(rng, x, 4)
    rewards = rng.normal(expected, 1)
    rewards[rng.choice(rounds, 3)] *= 1000
    return x, expected, rewards


WORLDS: dict[str, tuple[Callable[[Generator], Draws], int]] = {  # with the number of runs
    "jackpot": (jackpot, 12),
    "local prizes": (local_prizes, 8),
    "rare losses": (rare_losses, 8),
    "loans": (loans, 12),
    "drift": (drift, 4),
    "drifting clicks": (partial(drift, clicks=True), 4),
    "wandering levels": (wandering_levels, 4),
    "class clicks": (class_clicks, 6),
    "wavy clicks": (wavy_clicks, 6),
    "safe or noisy": (safe_or_noisy, 20),
    "heavy tails": (heavy_tails, 6),
    "typing errors": (typing_errors, 6),
}
