"""Finds the directions in which rewards change most, and builds the regressions' bases along them.

The directions are the leading eigenvectors of the last fit's average gradient outer product (Radhakrishnan et al.
2024). A kernel that is stretched along them needs only as many rows as the few dimensions that matter would need,
however many features there are. Throughout, x is a context of length d and a is an option of length m.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.models.items.auto.bases import CONTEXT, OPTION, Basis, MaternFeatures, Points
from cbandit.models.items.auto.regression import Regression

CENTRES = 192  # the most centres of the kernel on (x, a)
CONTEXT_CENTRES = 48  # the most centres of the kernel on x
MOST_CROSSED = 1024  # the most products of x and a in the plain basis
MOST_SQUARED = 20  # the most directions of a that get quadratic terms in the plain basis
# How many leading directions get quadratic terms: of x in both bases, and of (x, a) in the adapted one.
_LEADING = 6
_POWER = 0.7  # a direction's weight in a kernel's squared distances is its eigenvalue to this power
# These shares of the mean weight are added to every direction's, so that neither kernel ignores any direction.
_FLOOR = 0.005
_CONTEXT_FLOOR = 0.05
_TYPICAL_DISTANCE = 1.7  # between two points (x, a), in the kernel's length scales
_STEP = 0.2  # of the finite differences, in standard deviations of a feature
_POINTS_AT_ONCE = 512


class GradientProducts(NamedTuple):
    """The sums Σ g gᵀ of two functions' gradients g over some points. Their overall scale does not matter."""

    joint: Floats  # (d + m, d + m): for the part of the predictor that depends on the option
    context: Floats  # (d, d): for the nonlinear part of the context's effect


def gradient_products(
    regressions: Sequence[Regression], shares: Floats, offered: Points, rng: np.random.Generator
) -> GradientProducts:
    """Return the gradient outer products, at the offered options, of the regressions' sum weighted by `shares`.

    Any shares beyond the last regression are ignored. With no regressions, all directions count equally.
    """
    d, m = offered.contexts.shape[1], offered.options.shape[2]
    if not regressions:
        return GradientProducts(np.eye(d + m), np.eye(d))
    weights = [
        (share * regression.weights).astype(np.float32)
        for regression, share in zip(regressions, shares, strict=False)
    ]
    # The regressions have the same basis functions of the context alone, so their weights on those can be added.
    first_basis = regressions[0].basis
    n_context = int((first_basis.groups < OPTION).sum())
    is_nonlinear = first_basis.groups[:n_context] > CONTEXT
    nonlinear_weights = np.sum([w[:n_context] for w in weights], axis=0) * is_nonlinear

    def option_part(z: Singles, rows: Ints) -> Any:
        points = Points(z[:, :d], z[:, None, d:], offered.mean_option[rows])
        parts = [
            regression.basis.option_features(points) @ w[n_context:]
            for regression, w in zip(regressions, weights, strict=True)
        ]
        return np.sum(parts, axis=0)

    def context_part(x: Singles, _rows: Ints) -> Any:
        return first_basis.context_features(x) @ nonlinear_weights

    return GradientProducts(
        _outer_products(option_part, offered.paired(), rng),
        _outer_products(context_part, offered.contexts[::2], rng),
    )


def _outer_products(function: Callable[[Singles, Ints], Any], z: Singles, rng: np.random.Generator) -> Floats:
    """Return Σ g gᵀ for a function's gradient g at each row of z, by one-sided finite differences.

    `function` is given shifted points, and the index of the row of z that each came from. Each coordinate is shifted
    up or down at random.
    """
    n, size = z.shape
    steps = rng.choice([-_STEP, _STEP], size)
    # Each row is evaluated where it is, and then with each coordinate shifted in turn.
    shifts = np.vstack([np.zeros(size), np.diag(steps)]).astype(np.float32)
    rows, which_shift = np.divmod(np.arange(n * (size + 1)), size + 1)
    chunks = (slice(start, start + _POINTS_AT_ONCE) for start in range(0, len(rows), _POINTS_AT_ONCE))
    values = np.concatenate(
        [function(z[rows[chunk]] + shifts[which_shift[chunk]], rows[chunk]) for chunk in chunks]
    )
    gradients = (values.reshape(n, -1)[:, 1:] - values[:: size + 1, None]) / steps
    return np.asarray(gradients.T @ gradients)


def _principal_axes(products: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues, largest first, and the eigenvectors as columns in the same order."""
    values, vectors = np.linalg.eigh(products)
    return values[::-1].clip(0), vectors[:, ::-1]


def _stretch(products: Floats, floor: float, sample: Singles) -> Floats:
    """Return a matrix that stretches rows along the directions in which the gradients are large.

    Its columns are the eigenvectors of `products`, leading ones first, each times √(w + floor × mean w), where
    w = eigenvalue ^ _POWER. It is scaled so that the root mean square distance between two stretched rows of the
    sample is 1.
    """
    values, vectors = _principal_axes(products)
    w = (values / values[0]) ** _POWER if values.any() else np.ones(len(values))
    stretch = vectors * np.sqrt(w + floor * w.sum() / max(len(w), 1))
    typical_distance = np.sqrt(2 * (sample @ stretch).var(axis=0).sum())
    return np.asarray(stretch / (typical_distance or 1.0))


def _cross_projections(chosen: Points, rewards: Floats) -> tuple[Floats, Floats]:
    """Return the projections of x and of a whose products the plain basis holds.

    They are identities unless that would make more than MOST_CROSSED products. Then they are the leading singular
    vectors of Σ reward × x aᵀ, along which the products covary most with the centred rewards.
    """
    x, a = chosen.contexts, chosen.options[:, 0]
    d, m = x.shape[1], a.shape[1]
    if d * m <= MOST_CROSSED:
        return np.eye(d), np.eye(m)
    left, _, right = np.linalg.svd(x.T @ (a * rewards[:, None]))
    n_right = min(m, max(int(np.sqrt(MOST_CROSSED)), MOST_CROSSED // d))
    return left[:, : MOST_CROSSED // n_right], right.T[:, :n_right]


def new_bases(
    products: GradientProducts, chosen: Points, rewards: Floats, offered: Points, rng: np.random.Generator
) -> tuple[Basis, Basis]:
    """Build the plain basis and the adapted one, which have the same functions of the context alone.

    The plain basis has the products a ⊗ x and a ⊗ a. The adapted one has quadratic terms in the gradients' leading
    directions, and a kernel that is stretched along them.

    `chosen` holds the options that were chosen, some of which become the kernels' centres, and `rewards` holds their
    centred rewards. `offered` is a sample of options, chosen or not, which sets the kernels' length scales.
    """
    d, m = chosen.contexts.shape[1], chosen.options.shape[2]
    z = chosen.paired()
    centres = z[rng.permutation(len(z))[:CENTRES]]
    n_context_centres = CONTEXT_CENTRES if d else 0
    context_stretch = _stretch(products.context, _CONTEXT_FLOOR, offered.contexts)
    context_smooth = MaternFeatures.through(centres[:n_context_centres, :d], context_stretch)
    context_directions = _principal_axes(products.context)[1][:, :_LEADING]
    stretch = _TYPICAL_DISTANCE * _stretch(products.joint, _FLOOR, offered.paired())
    option_directions = np.eye(m)
    if m > MOST_SQUARED:
        option_directions = _principal_axes(products.joint[d:, d:])[1][:, :MOST_SQUARED]

    def basis(left: Floats, right: Floats, joint: Floats, n_centres: int) -> Basis:
        projections = (
            np.ascontiguousarray(matrix, np.float32) for matrix in (left, right, joint, context_directions)
        )
        smooth = MaternFeatures.through(centres[:n_centres], stretch)
        return Basis._make([*projections, context_smooth, smooth])

    left, right = _cross_projections(chosen, rewards)
    # The d rows of zeros keep x out of the plain basis's quadratic terms.
    plain = basis(left, right, np.pad(option_directions, ((d, 0), (0, 0))), n_centres=0)
    adapted = basis(np.zeros((d, 0)), np.zeros((m, 0)), 2 * stretch[:, :_LEADING], CENTRES)
    return plain, adapted
