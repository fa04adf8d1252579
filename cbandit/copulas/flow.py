"""A neural spline flow (Durkan et al., 2019) for normal scores, with one masked autoregressive layer.

x is whitened to y. Each y_j is shifted, scaled and bent by a monotone spline into a standard normal e_j, all
by a network that sees only the earlier columns of x. So Φ(e) is the Rosenblatt transform.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from cbandit.copulas.margins import TAIL
from cbandit.copulas.scores import LOG_ROOT_2PI, correlation_root, normal_scores
from cbandit.core.arrays import Floats, Ints
from cbandit.core.descent import Array, Descent, Weights, descend, initial_weights, last_hidden_layer

HIDDEN, BINS, REACH = 128, 8, 4.0  # the spline is the identity beyond its reach
OUTPUTS = (
    3 * BINS + 1
)  # for each column: a shift, a scale, the bins' widths and heights, and the inner slopes
RATE, DECAY, BATCH = 6e-3, 0.2, 128
JITTER = 0.05  # noise on what the network sees, which keeps it from learning single rows
CHECKED_SHARE, STEPS_A_CHECK, PATIENCE, MOST_STEPS = 0.1, 20, 500, 6000
FINAL_SHARE = 0.5  # more steps on all the rows, as a share of those that the held-out ones approved
AVERAGING = 0.9  # the weight of the past, at each check
_MARGIN_DRAWS = 1 << 15
_SCORES = np.linspace(-3.3, 3.3, 45)
_ROWS_AT_ONCE = 1024


def _degrees(d: int) -> Ints:
    """How many of the first columns each hidden unit may see. It never falls from one unit to the next."""
    return 1 + np.arange(HIDDEN) * max(d - 1, 1) // HIDDEN


def _masked(weights: tuple[Array, ...]) -> tuple[Array, ...]:
    W1, b1, W2, b2, W3, b3 = weights
    columns, degrees = np.arange(len(W1)), _degrees(len(W1))
    first, second = columns[:, None] < degrees, degrees[:, None] <= degrees
    return W1 * first, b1, W2 * second, b2, W3 * (degrees[:, None] <= columns.repeat(OUTPUTS)), b3


def _affine(xp: Any, outputs: Array) -> tuple[Array, Array]:
    """The shift, and the logarithm of the scale."""
    return outputs[..., 0], 4 * xp.tanh(outputs[..., 1] / 4)


def _bin(xp: Any, outputs: Array, value: Array, inverse: bool) -> tuple[Array, ...]:
    """For the bin that holds each value: its left end, width, bottom and height, and the slopes at its ends."""
    bounded = 4 * xp.tanh(outputs[..., 2:] / 4)  # so that no bin or slope can vanish
    sizes = xp.exp(bounded[..., : 2 * BINS]).reshape(*value.shape, 2, BINS)
    sizes = sizes * (2 * REACH / sizes.sum(axis=-1, keepdims=True))
    starts = sizes @ np.triu(np.ones((BINS, BINS), np.float32), 1) - REACH
    number = (value[..., None] >= starts[..., int(inverse), 1:]).sum(axis=-1, keepdims=True)
    here, inner = number == np.arange(BINS), bounded[..., 2 * BINS :]
    start, size = ((part * here[..., None, :]).sum(axis=-1) for part in (starts, sizes))
    slopes = (xp.exp((inner * side).sum(axis=-1)) for side in (here[..., 1:], here[..., :-1]))
    return start[..., 0], size[..., 0], start[..., 1], size[..., 1], *slopes


def _forward(xp: Any, weights: tuple[Array, ...], x: Array, y: Array) -> tuple[Array, Array]:
    """e, and each row's log density. The letters are those of the paper's equations 4 and 5."""
    masked = _masked(weights)
    outputs = (last_hidden_layer(xp, masked, x) @ masked[-2] + masked[-1]).reshape(*y.shape, OUTPUTS)
    shift, log_scale = _affine(xp, outputs)
    value = (y - shift) * xp.exp(-log_scale)
    inside = xp.clip(value, -REACH, REACH)
    left, width, bottom, height, δ0, δ1 = _bin(xp, outputs, inside, inverse=False)
    s, ξ = height / width, (inside - left) / width
    denominator = s + (δ0 + δ1 - 2 * s) * ξ * (1 - ξ)
    e = bottom + height * (s * ξ**2 + δ0 * ξ * (1 - ξ)) / denominator + (value - inside)
    slope = (s / denominator) ** 2 * (δ1 * ξ**2 + 2 * s * ξ * (1 - ξ) + δ0 * (1 - ξ) ** 2)
    return e, (xp.log(slope) - log_scale - e * e / 2 - LOG_ROOT_2PI).sum(axis=1)


def _backward(outputs: Floats, e: Floats) -> Floats:
    """One column of y, by the paper's equations 6 to 8."""
    inside = np.clip(e, -REACH, REACH)
    left, width, bottom, height, δ0, δ1 = _bin(np, outputs, inside, inverse=True)
    s, rise = height / width, inside - bottom
    bend = rise * (δ0 + δ1 - 2 * s)
    a, b, c = height * (s - δ0) + bend, height * δ0 - bend, -s * rise
    ξ = 2 * c / (-b - np.sqrt(np.maximum(b * b - 4 * a * c, 0)))
    shift, log_scale = _affine(np, outputs)
    return np.asarray(shift + np.exp(log_scale) * (left + ξ * width + (e - inside)))


def _loss(xp: Any, weights: tuple[Array, ...], rows: Array) -> Array:
    """`rows` is (n, 2, d): x and y."""
    return -_forward(xp, weights, rows[:, 0], rows[:, 1])[1].mean()


@dataclass(frozen=True, eq=False)
class Flow:
    root: Floats  # L: (d, d), lower triangular, with x = L y
    weights: Weights

    @property
    def width(self) -> int:
        return len(self.root)

    @cached_property
    def _whitening(self) -> Floats:
        return np.triu(np.linalg.inv(self.root).T)

    @cached_property
    def _precise(self) -> tuple[Floats, ...]:
        return tuple(part.astype(np.float64) for part in _masked(self.weights))

    def _to_normals(self, x: Floats) -> list[tuple[Floats, Floats]]:
        return [_forward(np, self._precise, part, part @ self._whitening) for part in _in_parts(x)]

    def log_density(self, x: Floats) -> Floats:
        whitened = np.concatenate([density for _, density in self._to_normals(x)])
        return np.asarray(whitened - np.log(self.root.diagonal()).sum())

    def rosenblatt(self, x: Floats) -> Floats:
        return np.asarray(ndtr(np.concatenate([e for e, _ in self._to_normals(x)])).clip(TAIL, 1 - TAIL))

    def inverse_rosenblatt(self, w: Floats) -> Floats:
        return self.draw(normal_scores(w))

    def draw(self, normals: Floats) -> Floats:
        return np.concatenate([self._from_normals(part) for part in _in_parts(normals)])

    def _from_normals(self, e: Floats) -> Floats:
        """Column by column. Each hidden unit is worked out once, as soon as all that it sees is known."""
        W1, b1, W2, b2, W3, b3 = self._precise
        (x, y), (h1, h2) = np.zeros((2, *e.shape)), np.zeros((2, len(e), HIDDEN))
        ready = _degrees(self.width).searchsorted(np.arange(self.width + 1))
        for j, n in enumerate(ready[1:]):
            new, own = slice(ready[j], n), slice(j * OUTPUTS, (j + 1) * OUTPUTS)
            h1[:, new] = np.maximum(x[:, :j] @ W1[:j, new] + b1[new], 0)
            h2[:, new] = np.maximum(h1[:, :n] @ W2[:n, new] + b2[new], 0)
            y[:, j] = _backward(h2[:, :n] @ W3[:n, own] + b3[own], e[:, j])
            x[:, j] = y @ self.root[j]
        return np.asarray(x)

    def margins(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """(m,) normal scores, and each column's (d, m) quantiles at them, from draws. Sobol's points need few."""
        from scipy.stats.qmc import Sobol

        draws = self.inverse_rosenblatt(Sobol(self.width, rng=rng).random(_MARGIN_DRAWS))
        return _SCORES, np.ascontiguousarray(np.quantile(draws, ndtr(_SCORES), axis=0).T)


def _in_parts(x: Floats) -> list[Floats]:
    return np.array_split(x, len(x) // _ROWS_AT_ONCE + 1)


class _Training(NamedTuple):
    descent: Descent
    average: Weights  # a running one, which predicts better than the latest weights

    def further(self, rows: Array, rng: np.random.Generator) -> _Training:
        batches = rows[rng.integers(len(rows), size=(STEPS_A_CHECK, BATCH))]
        batches[:, :, 0] += rng.normal(0, JITTER, batches[:, :, 0].shape)
        descent = descend(_loss, self.descent, (batches,), RATE, DECAY)
        pairs = zip(self.average, descent.weights, strict=True)
        return _Training(descent, tuple(new + AVERAGING * (old - new) for old, new in pairs))


def fit_flow(z: Floats, rng: np.random.Generator) -> Flow:
    """It starts as the Gaussian, and trains for as long as held-out rows gain. Then those rows join in."""
    d, root = z.shape[1], correlation_root(z)
    rows = rng.permutation(np.stack([z, np.linalg.solve(root, z.T).T], axis=1).astype(np.float32))
    check, train = np.split(rows, [int(CHECKED_SHARE * len(z))])
    start = Descent.start(initial_weights([d, HIDDEN, HIDDEN, d * OUTPUTS], rng))
    best = now = _Training(start, start.weights)
    lowest = _loss(np, now.average, check)
    while now.descent.steps < min(best.descent.steps + PATIENCE, MOST_STEPS):
        now = now.further(train, rng)
        if (loss := _loss(np, now.average, check)) < lowest:
            best, lowest = now, loss
    for _ in range(int(FINAL_SHARE * best.descent.steps / STEPS_A_CHECK)):
        best = best.further(rows, rng)
    return Flow(root, best.average)
