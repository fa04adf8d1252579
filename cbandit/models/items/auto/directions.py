"""The directions in which rewards change, learned from the last fit's gradients (Radhakrishnan et al., 2024).

Bases are then built on those, so a kernel in many dimensions needs only as many rows as the few that matter.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.models.auto.history import Singles
from cbandit.models.items.auto.bases import CONTEXT_SMOOTH, OPTION, Basis, Points, Smooth
from cbandit.models.items.auto.regression import Regression

CENTRES, CONTEXT_CENTRES = 128, 48
MOST_CROSSED = 1024
MOST_SQUARED = 20  # of an option's features
_LEADING = 6  # the directions whose products the adapted basis holds
_POWER = 0.6
_FLOOR, _CONTEXT_FLOOR = 0.01, 0.05  # keep every direction in play
_APART = 1.7  # in length scales
_STEP = 0.2  # in standard deviations
_POINTS_AT_ONCE = 4096


class Gradients(NamedTuple):
    """Mean outer products."""

    joint: Floats  # (d + m, d + m): of the part that tells options apart
    context: Floats  # (d, d): of the context's own smooth effect


def gradients(
    regressions: Sequence[Regression], shares: Floats, offered: Points, rng: np.random.Generator
) -> Gradients:
    """Of the regressions' weighted sum, by difference quotients. With none, all directions are alike."""
    z, d = offered.paired(), offered.contexts.shape[1]
    size = z.shape[1]
    if not regressions:
        return Gradients(np.eye(size), np.eye(d))
    steps = rng.choice([-_STEP, _STEP], size)
    moves = np.vstack([np.zeros(size), np.diag(steps)]).astype(np.float32)
    values, at_once = np.zeros((len(z), size + 1, 2)), max(_POINTS_AT_ONCE // (size + 1), 1)
    for start in range(0, len(z), at_once):
        rows = slice(start, start + at_once)
        moved = (z[rows, None] + moves).reshape(len(z[rows]) * (size + 1), size)
        points = Points(moved[:, :d], moved[:, None, d:], np.repeat(offered.average[rows], size + 1, axis=0))
        for own, share in zip(regressions, shares, strict=False):
            groups = own.basis.groups
            parts = (
                share * own.weights[:, None] * np.column_stack([groups >= OPTION, groups == CONTEXT_SMOOTH])
            )
            values[rows] += (own.basis(points)[:, 0] @ parts.astype(np.float32)).reshape(-1, size + 1, 2)
    joint, context = np.moveaxis((values[:, 1:] - values[:, :1]) / steps[:, None], 2, 0)
    return Gradients(joint.T @ joint, context[:, :d].T @ context[:, :d])


def _axes(products: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and eigenvectors, the largest first."""
    values, vectors = np.linalg.eigh(products)
    return values[::-1].clip(0), vectors[:, ::-1]


def _stretch(products: Floats, floor: float, sample: Singles) -> Floats:
    """The root of a power of the products, scaled so that two points are typically `_APART` apart."""
    values, vectors = _axes(products)
    weights = (values / values[0]) ** _POWER if values.any() else np.ones(len(values))
    stretch = vectors * np.sqrt(weights + floor * weights.sum() / max(len(weights), 1))
    return np.asarray(_APART * stretch / (np.sqrt(2 * (sample @ stretch).var(axis=0).sum()) or 1.0))


def _crossed(rows: Points, rewards: Floats) -> tuple[Floats, Floats]:
    """All of the context and of the option or, where the products would be too many, their likeliest parts."""
    x, a = rows.contexts, rows.options[:, 0]
    d, m = x.shape[1], a.shape[1]
    if d * m <= MOST_CROSSED:
        return np.eye(d), np.eye(m)
    left, _, right = np.linalg.svd(x.T @ (a * rewards[:, None]))
    kept = min(m, max(int(np.sqrt(MOST_CROSSED)), MOST_CROSSED // d))
    return left[:, : MOST_CROSSED // kept], right.T[:, :kept]


def new_bases(
    slopes: Gradients, rows: Points, rewards: Floats, offered: Points, rng: np.random.Generator
) -> tuple[Basis, Basis]:
    """A plain basis, of products of the features themselves, and one adapted to the gradients."""
    d, m, chosen = rows.contexts.shape[1], rows.options.shape[2], rows.paired()
    centres = chosen[rng.permutation(len(chosen))[:CENTRES]]
    context_stretch = _stretch(slopes.context, _CONTEXT_FLOOR, offered.contexts)
    context_smooth = Smooth.through(centres[: CONTEXT_CENTRES * (d > 0), :d], context_stretch)
    stretch = _stretch(slopes.joint, _FLOOR, offered.paired())
    squared = np.eye(m) if m <= MOST_SQUARED else _axes(slopes.joint[d:, d:])[1][:, :MOST_SQUARED]

    def basis(left: Floats, right: Floats, joint: Floats, n_centres: int) -> Basis:
        singles = (np.ascontiguousarray(own, np.float32) for own in (left, right, joint))
        return Basis._make([*singles, context_smooth, Smooth.through(centres[:n_centres], stretch)])

    plain = basis(*_crossed(rows, rewards), np.pad(squared, ((d, 0), (0, 0))), 0)
    return plain, basis(np.zeros((d, 0)), np.zeros((m, 0)), 2 * stretch[:, :_LEADING], CENTRES)
