"""Maps of the contexts. Each is fitted to a sample once and then frozen, so a model's coordinates never move."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtr

from cbandit.arrays import Floats

if TYPE_CHECKING:
    from cbandit.copulas.vine_settings import VineSettings

Map = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Transform:
    apply: Map
    apply_to_training: Map | None = None  # set only to reproduce the paper's mismatch
    fitted: dict[str, Any] = field(default_factory=dict)

    def training(self, contexts: Floats) -> Floats:
        return (self.apply_to_training or self.apply)(contexts)


def standardize(sample: Floats) -> Map:
    centre = sample.mean(axis=0)
    spread = np.where(np.ptp(sample, axis=0) > 0, sample.std(axis=0), 1.0)
    return lambda contexts: (contexts - centre) / spread


def normal_scores(sample: Floats) -> Map:
    """The paper's margins: standardise, then the normal CDF."""
    scores = standardize(sample)
    return lambda contexts: ndtr(scores(contexts))


def ranks(sample: Floats) -> Map:
    """Each column's mid-rank in the sample over n + 1, interpolated between the sample's values."""
    knots = []
    for column in sample.T:
        values, counts = np.unique(column, return_counts=True)
        knots.append((values, (counts.cumsum() - (counts - 1) / 2) / (len(sample) + 1)))
    return lambda contexts: np.column_stack(
        [np.interp(column, *own) for column, own in zip(contexts.T, knots, strict=True)]
    )


def whiten(sample: Floats) -> Map:
    """Standardise, then multiply by the inverse square root of the correlation matrix."""
    scores = standardize(sample)
    z = scores(sample)
    values, vectors = np.linalg.eigh(z.T @ z / len(z))
    # A direction in which the sample does not vary is left as it is, since scaling it would magnify rounding.
    matrix = (vectors / np.sqrt(np.where(values > 1e-8, values, 1.0))) @ vectors.T
    return lambda contexts: scores(contexts) @ matrix


def vine(sample: Floats, margins: Map, settings: "VineSettings", test_rows_only: bool) -> Transform:
    """The margins, then the Rosenblatt transform under a vine fitted to the sample."""
    from cbandit.copulas.vine import Vine

    # The paper as written also takes few-valued columns for continuous, which otherwise pass around the vine.
    discrete = np.zeros(sample.shape[1], bool) if test_rows_only else None
    fitted = Vine.fit(margins(sample), settings, discrete)
    return Transform(
        lambda contexts: fitted.rosenblatt(margins(contexts)),
        margins if test_rows_only else None,
        {"vine": fitted.to_json()},
    )
