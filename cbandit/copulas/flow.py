"""Fits a neural spline flow (Durkan et al., 2019) with one masked autoregressive layer to normal scores.

The scores x are first whitened to y. Each y_j is then shifted, scaled and passed through a monotone
rational-quadratic spline, which gives a standard normal e_j. The shift, the scale and the spline are the outputs of
a network that sees only the columns of x before j. So Φ(e) is the Rosenblatt transform of x.

A function that takes `xp` runs on either NumPy or jax.numpy.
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

HIDDEN = 128  # units in each of the two hidden layers
BINS = 8  # in each spline
SPLINE_BOUND = 4.0  # a spline is the identity outside ± this
# The network's outputs for each column: a shift, a scale, the bins' widths and heights, and the inner knots' slopes.
OUTPUTS = 3 * BINS + 1
LEARNING_RATE = 6e-3
WEIGHT_DECAY = 0.2
BATCH = 128  # rows in each gradient step
JITTER = 0.05  # the sd of noise on the network's inputs, which keeps it from memorising single rows
VALIDATION_SHARE = 0.1  # of the rows, held out for early stopping
STEPS_PER_VALIDATION = 20
PATIENCE = 500  # training stops after this many steps without a lower validation loss
MOST_STEPS = 6000
FINAL_SHARE = 0.5  # extra steps on all the rows, as a share of the steps that gave the lowest validation loss
AVERAGING = 0.9  # the decay of the weights' moving average, at each validation
_MARGIN_DRAWS = 1 << 15  # quasi-random draws from which the margins' quantiles are estimated
_SCORES = np.linspace(-3.3, 3.3, 45)  # the normal scores at which those quantiles are tabulated
_ROWS_AT_ONCE = 1024


def _degrees(d: int) -> Ints:
    """Return each hidden unit's degree: the number of leading columns that it may depend on. Degrees are sorted."""
    return 1 + np.arange(HIDDEN) * max(d - 1, 1) // HIDDEN


def _masked(weights: tuple[Array, ...]) -> tuple[Array, ...]:
    """Zero the weights through which a column's outputs could depend on that column or a later one.

    These are the masks of MADE (Germain et al., 2015).
    """
    W1, b1, W2, b2, W3, b3 = weights
    columns = np.arange(len(W1))
    degrees = _degrees(len(W1))
    mask1 = columns[:, None] < degrees
    mask2 = degrees[:, None] <= degrees
    mask3 = degrees[:, None] <= columns.repeat(OUTPUTS)
    return W1 * mask1, b1, W2 * mask2, b2, W3 * mask3, b3


def _affine(xp: Any, outputs: Array) -> tuple[Array, Array]:
    """Return the shift and the log of the scale, from the network's outputs. The log is squashed to within ±4."""
    return outputs[..., 0], 4 * xp.tanh(outputs[..., 1] / 4)


def _spline_bin(xp: Any, outputs: Array, value: Array, inverse: bool) -> tuple[Array, ...]:
    """Find the spline's bin that holds each value, on its input axis or, if `inverse`, on its output axis.

    Returns the bin's left end, width, bottom and height, and the spline's slopes at its two ends.
    """
    bounded = 4 * xp.tanh(outputs[..., 2:] / 4)  # so that no bin or slope can vanish
    sizes = xp.exp(bounded[..., : 2 * BINS]).reshape(*value.shape, 2, BINS)
    sizes = sizes * (2 * SPLINE_BOUND / sizes.sum(axis=-1, keepdims=True))
    starts = sizes @ np.triu(np.ones((BINS, BINS), np.float32), 1) - SPLINE_BOUND
    bin_index = (value[..., None] >= starts[..., int(inverse), 1:]).sum(axis=-1, keepdims=True)
    one_hot = bin_index == np.arange(BINS)
    log_slopes = bounded[..., 2 * BINS :]
    start, size = ((part * one_hot[..., None, :]).sum(axis=-1) for part in (starts, sizes))
    # At the two outer knots the sum selects nothing, so the slope there is 1, like that of the identity beyond.
    slopes = (xp.exp((log_slopes * side).sum(axis=-1)) for side in (one_hot[..., 1:], one_hot[..., :-1]))
    return start[..., 0], size[..., 0], start[..., 1], size[..., 1], *slopes


def _forward(xp: Any, weights: tuple[Array, ...], x: Array, y: Array) -> tuple[Array, Array]:
    """Map y to the standard normals e. Returns e, and the log density of each row of y.

    The spline and its slope are equations 4 and 5 of Durkan et al., in the same letters.
    """
    masked = _masked(weights)
    outputs = (last_hidden_layer(xp, masked, x) @ masked[-2] + masked[-1]).reshape(*y.shape, OUTPUTS)
    shift, log_scale = _affine(xp, outputs)
    value = (y - shift) * xp.exp(-log_scale)
    inside = xp.clip(value, -SPLINE_BOUND, SPLINE_BOUND)
    left, width, bottom, height, δ0, δ1 = _spline_bin(xp, outputs, inside, inverse=False)
    s = height / width
    ξ = (inside - left) / width
    denominator = s + (δ0 + δ1 - 2 * s) * ξ * (1 - ξ)
    e = bottom + height * (s * ξ**2 + δ0 * ξ * (1 - ξ)) / denominator + (value - inside)
    slope = (s / denominator) ** 2 * (δ1 * ξ**2 + 2 * s * ξ * (1 - ξ) + δ0 * (1 - ξ) ** 2)
    return e, (xp.log(slope) - log_scale - e * e / 2 - LOG_ROOT_2PI).sum(axis=1)


def _inverse(outputs: Floats, e: Floats) -> Floats:
    """Recover one column of y from its e, by equations 6 to 8 of Durkan et al."""
    inside = np.clip(e, -SPLINE_BOUND, SPLINE_BOUND)
    left, width, bottom, height, δ0, δ1 = _spline_bin(np, outputs, inside, inverse=True)
    s = height / width
    rise = inside - bottom
    bend = rise * (δ0 + δ1 - 2 * s)
    a, b, c = height * (s - δ0) + bend, height * δ0 - bend, -s * rise
    ξ = 2 * c / (-b - np.sqrt(np.maximum(b * b - 4 * a * c, 0)))
    shift, log_scale = _affine(np, outputs)
    return np.asarray(shift + np.exp(log_scale) * (left + ξ * width + (e - inside)))


def _loss(xp: Any, weights: tuple[Array, ...], rows: Array) -> Array:
    """Return the mean negative log density of y. `rows` is (n, 2, d), and holds each row's x and y."""
    return -_forward(xp, weights, rows[:, 0], rows[:, 1])[1].mean()


@dataclass(frozen=True, eq=False)
class Flow:
    """A trained flow: a distribution on d normal scores. Using it needs only NumPy and SciPy, not JAX."""

    root: Floats  # L: (d, d), lower triangular, with x = L y
    weights: Weights  # each layer's matrix and bias, before masking

    @property
    def width(self) -> int:
        """The number of standard normals that one draw takes."""
        return len(self.root)

    @cached_property
    def _whitening(self) -> Floats:
        """L⁻ᵀ, so that y = x @ _whitening."""
        return np.triu(np.linalg.inv(self.root).T)

    @cached_property
    def _masked_float64(self) -> tuple[Floats, ...]:
        return tuple(part.astype(np.float64) for part in _masked(self.weights))

    def _to_normals(self, x: Floats) -> list[tuple[Floats, Floats]]:
        """Return e and the log density of y, for each chunk of rows."""
        return [
            _forward(np, self._masked_float64, chunk, chunk @ self._whitening) for chunk in _row_chunks(x)
        ]

    def log_density(self, x: Floats) -> Floats:
        log_density_of_y = np.concatenate([density for _, density in self._to_normals(x)])
        return np.asarray(log_density_of_y - np.log(self.root.diagonal()).sum())

    def rosenblatt(self, x: Floats) -> Floats:
        """Map (n, d) draws from the flow to independent uniforms."""
        return np.asarray(ndtr(np.concatenate([e for e, _ in self._to_normals(x)])).clip(TAIL, 1 - TAIL))

    def inverse_rosenblatt(self, w: Floats) -> Floats:
        """Map (n, d) independent uniforms to draws from the flow."""
        return self.draw(normal_scores(w))

    def draw(self, normals: Floats) -> Floats:
        """Map (n, d) independent standard normals to draws from the flow."""
        return np.concatenate([self._from_normals(chunk) for chunk in _row_chunks(normals)])

    def _from_normals(self, e: Floats) -> Floats:
        """Invert the flow column by column. Each hidden unit is computed once, as soon as its inputs are known."""
        W1, b1, W2, b2, W3, b3 = self._masked_float64
        x, y = np.zeros((2, *e.shape))
        h1, h2 = np.zeros((2, len(e), HIDDEN))
        # The first ready[j + 1] hidden units depend only on the columns before j.
        ready = _degrees(self.width).searchsorted(np.arange(self.width + 1))
        for j, n in enumerate(ready[1:]):
            new_units = slice(ready[j], n)
            outputs_of_j = slice(j * OUTPUTS, (j + 1) * OUTPUTS)
            h1[:, new_units] = np.maximum(x[:, :j] @ W1[:j, new_units] + b1[new_units], 0)
            h2[:, new_units] = np.maximum(h1[:, :n] @ W2[:n, new_units] + b2[new_units], 0)
            y[:, j] = _inverse(h2[:, :n] @ W3[:n, outputs_of_j] + b3[outputs_of_j], e[:, j])
            x[:, j] = y @ self.root[j]
        return np.asarray(x)

    def margins(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Estimate each column's quantile function. Returns (m,) normal scores, and the (d, m) quantiles at them.

        The draws come from a Sobol sequence, which needs fewer of them than random sampling does.
        """
        from scipy.stats.qmc import Sobol

        draws = self.inverse_rosenblatt(Sobol(self.width, rng=rng).random(_MARGIN_DRAWS))
        return _SCORES, np.ascontiguousarray(np.quantile(draws, ndtr(_SCORES), axis=0).T)


def _row_chunks(x: Floats) -> list[Floats]:
    return np.array_split(x, len(x) // _ROWS_AT_ONCE + 1)


class _Training(NamedTuple):
    """The optimiser's state, and a moving average of its weights."""

    descent: Descent
    average: Weights  # it predicts better than the latest weights

    def advance(self, rows: Array, rng: np.random.Generator) -> _Training:
        """Take STEPS_PER_VALIDATION gradient steps on random batches of the rows, and update the average."""
        batches = rows[rng.integers(len(rows), size=(STEPS_PER_VALIDATION, BATCH))]
        batches[:, :, 0] += rng.normal(0, JITTER, batches[:, :, 0].shape)
        descent = descend(_loss, self.descent, (batches,), LEARNING_RATE, WEIGHT_DECAY)
        pairs = zip(self.average, descent.weights, strict=True)
        return _Training(descent, tuple(new + AVERAGING * (old - new) for old, new in pairs))


def fit_flow(z: Floats, rng: np.random.Generator) -> Flow:
    """Fit a flow to (n, d) normal scores by maximum likelihood, with early stopping.

    The flow starts as the Gaussian with the scores' correlation, and trains until the loss on held-out rows stops
    falling. The best state then trains a little longer on all the rows.
    """
    d = z.shape[1]
    root = correlation_root(z)
    rows = rng.permutation(np.stack([z, np.linalg.solve(root, z.T).T], axis=1).astype(np.float32))
    validation, train = np.split(rows, [int(VALIDATION_SHARE * len(z))])
    start = Descent.start(initial_weights([d, HIDDEN, HIDDEN, d * OUTPUTS], rng))
    best = current = _Training(start, start.weights)
    lowest_loss = _loss(np, current.average, validation)
    while current.descent.steps < min(best.descent.steps + PATIENCE, MOST_STEPS):
        current = current.advance(train, rng)
        loss = _loss(np, current.average, validation)
        if loss < lowest_loss:
            best, lowest_loss = current, loss
    for _ in range(int(FINAL_SHARE * best.descent.steps / STEPS_PER_VALIDATION)):
        best = best.advance(rows, rng)
    return Flow(root, best.average)
