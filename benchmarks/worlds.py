"""`auto` in worlds with noisy, lopsided or changing rewards, beside each world's best rival.

A world turns a generator into contexts (T, d), expected rewards (T, K) and drawn rewards (T, K).
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

import cbandit
from benchmarks.measure import one_core, show
from cbandit.core.arrays import Floats

Draws = tuple[Floats, Floats, Floats]


def _lines(rng: Generator, x: Floats, n_arms: int) -> Floats:
    """For each arm, the context along a random direction."""
    directions = rng.normal(size=(x.shape[1], n_arms))
    return np.asarray(x @ (directions / np.linalg.norm(directions, axis=0)))


def _coins(rng: Generator, p: Floats) -> Floats:
    return (rng.random(p.shape) < p).astype(float)


def offers(rng: Generator, rounds: int = 2000) -> Draws:
    """Doing nothing pays 0. An offer loses 1, but earns 10 from a fifth of the customers."""
    x = rng.normal(size=(rounds, 4))
    expected = np.column_stack([np.zeros(rounds), np.where(x[:, 0] > 0.84, 10.0, -1.0)])
    return x, expected, rng.normal(expected, 0.01)


def clicks(rng: Generator, rounds: int = 5000) -> Draws:
    """Rates of about 10%, with a logit that is linear for each arm."""
    x = rng.normal(size=(rounds, 8))
    p = expit(_lines(rng, x, 5) - 2.5)
    return x, p, _coins(rng, p)


def switch(rng: Generator, rounds: int = 5000) -> Draws:
    """Linear rewards, with new slopes from half-way."""
    x = rng.normal(size=(rounds, 8))
    expected = np.where(np.arange(rounds)[:, None] < rounds // 2, _lines(rng, x, 5), _lines(rng, x, 5))
    return x, expected, rng.normal(expected, 0.5)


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


def season(rng: Generator, rounds: int = 8000, clicks: bool = False) -> Draws:
    """Small fixed slopes. All arms rise and fall together, in a wave with a step on top."""
    x, t = rng.normal(size=(rounds, 4)), np.arange(rounds)[:, None]
    lines = 0.3 * _lines(rng, x, 4) + 0.6 * np.sin(t / 300) + (t % 1400 > 1000)
    return (
        (x, expit(lines - 2), _coins(rng, expit(lines - 2))) if clicks else (x, lines, rng.normal(lines, 1))
    )


def fatigue(rng: Generator, rounds: int = 8000) -> Draws:
    """The best of four arms wears out slowly, until it is the worst. The context does not matter."""
    expected = [1, 0.6, 0.3, 0] - np.linspace(0, 1, rounds)[:, None] * [1, 0, 0, 0]
    return rng.normal(size=(rounds, 3)), expected, rng.normal(expected, 0.7)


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
    "offers": (offers, 20),
    "clicks": (clicks, 6),
    "switch": (switch, 4),
    "jackpot": (jackpot, 12),
    "local prizes": (local_prizes, 8),
    "rare losses": (rare_losses, 8),
    "loans": (loans, 12),
    "drift": (drift, 4),
    "drifting clicks": (partial(drift, clicks=True), 4),
    "wandering levels": (wandering_levels, 4),
    "season": (season, 4),
    "seasonal clicks": (partial(season, clicks=True), 4),
    "fatigue": (fatigue, 4),
    "class clicks": (class_clicks, 6),
    "wavy clicks": (wavy_clicks, 6),
    "safe or noisy": (safe_or_noisy, 20),
    "heavy tails": (heavy_tails, 6),
    "typing errors": (typing_errors, 6),
}
RIVALS: dict[str, Any] = {name: name for name in ("linucb", "lints", "greedy", "context_free")} | {
    "discounted": {"model": {"kind": "linear", "discount": 0.997}, "rule": "ucb"}
}


def _play(
    contexts: Floats, rewards: Floats, policies: dict[str, Any], seed: int
) -> tuple[dict[str, Any], float]:
    """The arms that each policy pulls on these rows, and the seconds that all spend."""
    paid = pd.DataFrame(rewards).add_prefix("arm")
    with TemporaryDirectory() as folder:
        pd.DataFrame(contexts).add_prefix("x").join(paid).to_parquet(path := Path(folder, "rows.parquet"))
        table = {"kind": "table", "data": str(path), "rewards": list(paid), "shuffle": False}
        config = {"seed": seed, "replications": 1, "trace": True, "environment": table, "policies": policies}
        result = cbandit.run(config, out=folder, jobs=1, report=False)
        traces = {name: pd.read_csv(Path(result.folder, f"trace/{name}_1.csv")) for name in policies}
        arms = {name: paid.columns.get_indexer(pd.Index(trace["action"])) for name, trace in traces.items()}
        return arms, float(result.timings["seconds"].sum())


def _regrets(world: Callable[[Generator], Draws], seed: int) -> dict[str, float]:
    contexts, expected, rewards = world(np.random.default_rng(seed))
    gaps = expected.max(axis=1, keepdims=True) - expected
    pulled, _ = _play(contexts, rewards, {"auto": "auto"} | RIVALS, seed)
    regrets = {name: gaps[np.arange(len(arms)), arms].sum() for name, arms in pulled.items()}
    return regrets | {"random": gaps.mean(axis=1).sum()}


def _worlds() -> Iterator[list[object]]:
    ratios = []
    for name, (world, count) in WORLDS.items():
        runs = pd.DataFrame([_regrets(world, seed) for seed in range(count)])
        own, rivals = runs["auto"], runs[list(RIVALS)].mean()
        ratios.append(own.mean() / rivals.min())
        worse = f"{(own > runs['random']).sum()} of {count}"
        yield [name, own.mean(), own.sem(), rivals.idxmin(), rivals.min(), ratios[-1], worse]
    yield ["geometric mean", "", "", "", "", geometric_mean(ratios), ""]


def _seconds(columns: int) -> float:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, columns))
    rewards = rng.normal(_lines(rng, x[:, :10], 5), 0.5)
    return min(_play(x, rewards, {"auto": "auto"}, 0)[1] for _ in range(2))


def run(data: Path | None) -> None:
    header = [
        "world",
        "auto",
        "standard error",
        "best rival",
        "its regret",
        "ratio",
        "runs worse than random",
    ]
    show("Pseudo-regret in worlds", header, _worlds())
    with one_core():
        narrow, wide = _seconds(200), _seconds(2000)
    show(
        "Seconds for 1,000 rounds", ["200 columns", "2,000 columns", "ratio"], [[narrow, wide, wide / narrow]]
    )
