"""Tests whether a column is balanced between the arms, as one that was known before a random action must be.

If the propensities p are right and the column X came first, then 1{A = a} - P(a) has mean 0 whatever X is. So its sum
against any function f(X) is a score test. The functions are steps at the quantiles of each of the column's features,
and the column's p-value has Bonferroni's correction for them all.

With over two arms and propensities that vary, P(a) is known only for the arm that was taken. Then 1{A = a} / p - 1 is
used, whose mean is 0 where the arm is supported and -1 elsewhere. Only an excess counts against such a column.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.features import Kind, Layout, OneHot
from cbandit.logs.reading.arms import Arms
from cbandit.tables.encoding.encoder import Encoder

_MOST_CELLS = 400_000
"""A log with more rows × arms than this is tested on a random sample of its units."""
_TALLY_WEIGHT = 20
"""Below this mean weight, a row may be one customer's repeated visits, which got their arm in one draw."""
_SEED = 804_213_657
"""Not a common seed, since a simulated log may have drawn its actions from the very same stream."""
_NARROW = 3
"""A column with at most this many features, such as a number and its flags, is cut at several quantiles."""
_CUTS = (0.1, 0.3, 0.5, 0.7, 0.9)
_MOST_SHORTFALL = 0.35
"""An arm that lacks more than this share of its weight on one side of a step may be unsupported there."""
_ROUNDING = 0.02
"""The share by which the weights 1/p may exceed their due because the propensities were rounded."""


class Imbalance(NamedTuple):
    """The evidence that a column differs between the arms."""

    p_value: float
    strength: float  # about the correlation between the arm and the function of the column that shows it best


def feature_blocks(encoder: Encoder) -> dict[str, slice]:
    """Return the features that each source column is encoded as, as a slice of the contexts' columns."""
    ends = np.cumsum([0, *(len(part.features) for part in encoder.parts)]).tolist()
    return {name: slice(*ends[place : place + 2]) for place, name in enumerate(encoder.columns)}


def column_blocks(encoder: Encoder, contexts: Floats) -> Iterator[tuple[str, Floats, Ints | None]]:
    """Yield each source column's name and features. A factor gives the flags of its commonest levels, and its codes."""
    for name, block in feature_blocks(encoder).items():
        values = contexts[:, block]
        features = encoder.features[block]
        if features and features[0].kind is Kind.CODE:
            yield name, OneHot.of(Layout(features))(values), values[:, 0].astype(np.int64)
        else:
            yield name, values, None


def steps(block: Floats, quantiles: tuple[float, ...] = _CUTS) -> Floats:
    """Return indicators of each feature's being above these quantiles, or in a wide block above its median."""
    quantiles = quantiles if block.shape[1] <= _NARROW else (0.5,)
    sample = block[:: len(block) // 5000 + 1]
    indicators = []
    for values, cuts in zip(block.T, np.quantile(sample, quantiles, axis=0, method="lower").T, strict=True):
        top = values.max()
        indicators += [values > cut if cut < top else values == top for cut in np.unique(cuts)]
    return np.array(indicators, np.float64).reshape(-1, len(block)).T


@dataclass(frozen=True)
class BalanceTest:
    """A log's actions, set against the probabilities that they should have had."""

    rows: Ints  # the rows of the log that are tested
    excess: Floats  # (rows, arms): how far each arm was taken beyond its due, which has mean 0 or below
    variances: Floats  # (rows, arms): the variance of that, or an unbiased estimate of it
    counts: Floats  # (rows,)
    groups: Ints | None  # (rows,), numbered from 0
    one_sided: bool

    @classmethod
    def of(
        cls, on_offer: Arms, tried: Bools, propensities: Floats | None, groups: Ints | None, counts: Floats
    ) -> Self:
        """Set the test up for a log with a column for each arm. With no `propensities`, the arms' shares are used."""
        arms = np.flatnonzero(tried)
        if groups is None and 1 < counts.mean() < _TALLY_WEIGHT:
            groups = np.arange(len(counts))
        units = np.arange(len(counts)) if groups is None else groups
        share = _MOST_CELLS / (len(counts) * len(arms))
        sampled = np.random.default_rng([_SEED, 0]).random(units.max() + 1) < max(
            share, 200 / (units.max() + 1)
        )
        rows = np.flatnonzero(sampled[units] & tried[on_offer.actions])
        groups = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
        counts = counts[rows]
        taken = on_offer.actions[rows, None] == arms
        shares = counts @ taken / counts.sum()
        p = taken @ shares if propensities is None else propensities[rows]
        by_arm = (taken * p[:, None]).max(axis=0)
        all_offered = on_offer.available is None
        chances = None
        if all_offered and np.allclose(taken @ by_arm, p) and abs(by_arm.sum() - 1) < 0.1:
            chances = np.broadcast_to(shares, taken.shape)
        elif all_offered and len(arms) == 2:
            chances = np.where(taken, p[:, None], 1 - p[:, None])
        if chances is not None:
            tested = slice(1 if len(arms) == 2 else 0, None)  # of two arms, each mirrors the other
            variances = chances * (1 - chances)
            return cls(rows, (taken - chances)[:, tested], variances[:, tested], counts, groups, False)
        offered = 1.0 if on_offer.available is None else on_offer.available[rows][:, arms]
        weights = taken / p[:, None]
        return cls(rows, weights - (1 + _ROUNDING) * offered, weights * (weights - 1), counts, groups, True)

    def imbalances(self, encoder: Encoder, contexts: Floats) -> dict[str, Imbalance]:
        """Test each source column, on the whole block of features that it is encoded as."""
        contexts = contexts[self.rows]
        supported = self._lacks_no_weight(encoder, contexts) if self.one_sided else None
        return {
            name: self._imbalance(block, codes, supported)
            for name, block, codes in column_blocks(encoder, contexts)
        }

    def _lacks_no_weight(self, encoder: Encoder, contexts: Floats) -> Bools:
        """Mark the arms that show no sign of being unsupported: overall, or on one side of any column's steps."""
        weighted = self.excess.T * self.counts
        total = weighted.sum(axis=1) + _ROUNDING * self.counts.sum()
        supported = total > -1.5 * np.sqrt(self.counts @ self.variances)
        for _, block, _ in column_blocks(encoder, contexts):
            f = steps(block)
            sides = np.column_stack([f, 1 - f])
            supported &= (-weighted @ sides <= _MOST_SHORTFALL * (self.counts @ sides)).all(axis=1)
        return np.asarray(supported)

    def _imbalance(self, block: Floats, codes: Ints | None, supported: Bools | None) -> Imbalance:
        """Test one column, given its features in the tested rows. `supported` is for a one-sided test."""
        f = steps(block)
        is_narrow = block.shape[1] <= _NARROW
        if is_narrow and f.shape[1] > 1:
            f = np.column_stack(
                [f, f.mean(axis=1)]
            )  # a staircase, which sees a shift better than any one step
        if supported is not None:
            # Centring gives more power, but makes a shortfall on one side of a step an excess on the other.
            sides = np.column_stack([f, 1 - f])
            centred = sides - np.average(sides, axis=0, weights=self.counts)
            z = np.where(supported[:, None], self._z_scores(centred), self._z_scores(sides))
        else:
            f -= np.average(f, axis=0, weights=self.counts * (self.variances.sum(axis=1) + 1e-12))
            z = np.abs(self._z_scores(f))
        tails = 1 if self.one_sided else 2
        p_value = tails * z.size * float(ndtr(-z.max(initial=0)))
        if not is_narrow:
            p_value = 2 * min(p_value, self._diffuse_p_value(f, codes))
        return Imbalance(min(p_value, 1.0), float(z.max(initial=0) / np.sqrt(self.counts.sum())))

    def _diffuse_p_value(self, f: Floats, codes: Ints | None) -> float:
        """Test for a difference that is spread thinly over many features or levels, as in text or a vector.

        Half of the units find the direction in which an arm differs, and the other half test it.
        """
        units = np.arange(len(f)) if self.groups is None else self.groups
        first = (np.random.default_rng([_SEED, 1]).random(units.max() + 1) < 0.5)[units]
        found = self.excess.T * (self.counts * first)
        if codes is None:
            f = f - f.mean(axis=0)
            projections = f @ (found @ f / (f.var(axis=0) + 1e-12)).T
        else:
            projections = np.column_stack([np.bincount(codes, arm)[codes] for arm in found])
        if self.one_sided:
            projections = projections.clip(0)
        z = self._z_scores(projections * ~first[:, None]).diagonal()
        return len(z) * float(ndtr(-z.max()))

    def _z_scores(self, f: Floats) -> Floats:
        """Return the z-score of Σ excess × f for each arm and function, (arms, functions).

        The variance is the greater of the one that the propensities imply and the one that the units show. Either
        alone is too small for a rare level, and the first knows nothing of groups.
        """
        weighted = self.excess.T * self.counts
        squares = f**2
        if self.groups is None:
            observed = (weighted * self.excess.T) @ squares
        else:
            observed = np.array(
                [np.square(self._members @ (f * arm[:, None])).sum(axis=0) for arm in weighted]
            )
        implied = (self.variances.T * self.counts) @ squares
        return np.asarray(weighted @ f / np.sqrt(np.maximum(observed, implied) + 1e-9))

    @cached_property
    def _members(self) -> sparse.csr_array[np.float64]:
        """The matrix that sums the rows of each group."""
        assert self.groups is not None
        return sparse.csr_array((np.ones(len(self.rows)), (self.groups, np.arange(len(self.rows)))))
