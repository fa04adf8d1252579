"""The directions in which rewards change, learned from the last fit's gradients (Radhakrishnan et al., 2024).

Bases are then built on those, so a kernel in many dimensions needs only as many rows as the few that matter.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.models.items.auto.bases import CONTEXT, OPTION, Basis, Points, Smooth
from cbandit.models.items.auto.regression import Regression

CENTRES, CONTEXT_CENTRES = 192, 48
MOST_CROSSED = 1024
MOST_SQUARED = 20  # of an option's features
_LEADING = 6  # the directions whose products the adapted basis holds
_POWER = 0.7
_FLOOR, _CONTEXT_FLOOR = 0.005, 0.05  # keep every direction in play
_APART = 1.7  # two typical points, in length scales
_STEP = 0.2  # in standard deviations
_POINTS_AT_ONCE = 512


class Gradients(NamedTuple):
    """Mean outer products."""

    joint: Floats  # (d + m, d + m): of the part that tells options apart
    context: Floats  # (d, d): of the context's own effect, beyond its linear part


def gradients(
    regressions: Sequence[Regression], shares: Floats, offered: Points, rng: np.random.Generator
) -> Gradients:
    """Of the regressions' weighted sum. With none, all directions are alike."""
    d, m = offered.contexts.shape[1], offered.options.shape[2]
    if not regressions:
        return Gradients(np.eye(d + m), np.eye(d))
    first = int((regressions[0].basis.groups < OPTION).sum())
    weights = [
        (share * own.weights).astype(np.float32) for own, share in zip(regressions, shares, strict=False)
    ]
    # They have the same functions of the context.
    curved = np.sum([own[:first] for own in weights], axis=0) * (
        regressions[0].basis.groups[:first] > CONTEXT
    )

    def joint(z: Singles, rows: Ints) -> Any:
        points = Points(z[:, :d], z[:, None, d:], offered.average[rows])
        return np.sum(
            [r.basis.own(points) @ w[first:] for r, w in zip(regressions, weights, strict=True)], axis=0
        )

    return Gradients(
        _outer_products(joint, offered.paired(), rng),
        _outer_products(lambda x, _: regressions[0].basis.shared(x) @ curved, offered.contexts[::2], rng),
    )


def _outer_products(function: Callable[[Singles, Ints], Any], z: Singles, rng: np.random.Generator) -> Floats:
    """By difference quotients. The function gets moved points, and the row of z that each came from."""
    n, size = z.shape
    steps = rng.choice([-_STEP, _STEP], size)
    moves = np.vstack([np.zeros(size), np.diag(steps)]).astype(np.float32)
    rows, which = np.divmod(np.arange(n * (size + 1)), size + 1)
    parts = (slice(start, start + _POINTS_AT_ONCE) for start in range(0, len(rows), _POINTS_AT_ONCE))
    values = np.concatenate([function(z[rows[part]] + moves[which[part]], rows[part]) for part in parts])
    slopes = (values.reshape(n, -1)[:, 1:] - values[:: size + 1, None]) / steps
    return np.asarray(slopes.T @ slopes)


def _axes(products: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and eigenvectors, the largest first."""
    values, vectors = np.linalg.eigh(products)
    return values[::-1].clip(0), vectors[:, ::-1]


def _stretch(products: Floats, floor: float, sample: Singles) -> Floats:
    """The root of a power of the products, scaled so that two points are typically 1 apart."""
    values, vectors = _axes(products)
    weights = (values / values[0]) ** _POWER if values.any() else np.ones(len(values))
    stretch = vectors * np.sqrt(weights + floor * weights.sum() / max(len(weights), 1))
    return np.asarray(stretch / (np.sqrt(2 * (sample @ stretch).var(axis=0).sum()) or 1.0))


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
    stretch = _APART * _stretch(slopes.joint, _FLOOR, offered.paired())
    squared = np.eye(m) if m <= MOST_SQUARED else _axes(slopes.joint[d:, d:])[1][:, :MOST_SQUARED]

    leading = _axes(slopes.context)[1][:, :_LEADING]

    def basis(left: Floats, right: Floats, joint: Floats, n_centres: int) -> Basis:
        singles = (np.ascontiguousarray(own, np.float32) for own in (left, right, joint, leading))
        return Basis._make([*singles, context_smooth, Smooth.through(centres[:n_centres], stretch)])

    plain = basis(*_crossed(rows, rewards), np.pad(squared, ((d, 0), (0, 0))), 0)
    return plain, basis(np.zeros((d, 0)), np.zeros((m, 0)), 2 * stretch[:, :_LEADING], CENTRES)
