"""The value of a fixed policy on a log, and whether the log overlaps it enough to tell."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.logs.intervals import Sample, Scores

ESTIMATORS = ("dr", "dr_shrunk", "snips", "ips", "dm")
LEAST_ROWS = 30
"""An estimate needs this many effective rows."""
_TOLERANCE = 0.1
"""How far from 1 a mean weight may surely be. A 50/50 test that came out 53/47 has 1.06 and 0.94."""
_NEGLIGIBLE = 0.01
"""A policy stays in the verdict if less of its choices cannot be judged. Its interval allows for them."""
_SURELY = 1e-3
"""The level of the overlap check. It runs for every policy, so it must seldom raise a false alarm."""

Fault = Literal["", "few rows", "unseen actions", "excess weight"]


class Estimate(NamedTuple):
    estimator: str
    value: float
    low: float
    high: float
    effective_sample_size: float


class Overlap(NamedTuple):
    """What the importance weights π(a | x) / p say about one policy."""

    effective_sample_size: float
    mean_weight: float  # 1 in expectation, if the propensities are right and the log tries what π does
    largest_weight: float
    unjudged: float  # the share of π's choices that the log cannot judge
    fault: Fault


class Assessment(NamedTuple):
    estimates: list[Estimate]
    overlap: Overlap
    scores: Scores  # the doubly robust ones, for paired comparisons


@dataclass(frozen=True)
class Evaluator:
    """A log, with its propensities and a reward model that has not seen the rows that it predicts."""

    sample: Sample
    actions: Ints  # (n,)
    propensities: Floats  # (n,)
    expected: Floats  # (n, K)
    supported: Bools | None = None  # (n, K): where each arm can be judged. None stands for everywhere

    def subset(self, rows: Ints) -> Evaluator:
        supported = None if self.supported is None else self.supported[rows]
        sample = self.sample.subset(rows)
        return Evaluator(sample, self.actions[rows], self.propensities[rows], self.expected[rows], supported)

    @property
    def observed(self) -> Scores:
        """The logging policy's scores."""
        return Scores(self.sample.rewards, np.ones(len(self.actions)))

    def logged(self) -> Assessment:
        """The logging policy. Its weights are 1, so every estimator is the mean reward."""
        mean, rows = _bounded(self.sample, self.observed), self.sample.rows
        estimates = [Estimate(name, *mean, rows) for name in ESTIMATORS]
        return Assessment(estimates, Overlap(rows, 1.0, 1.0, 0.0, ""), self.observed)

    def robust(self, policy: Floats, instability: float = 0.0) -> tuple[Scores, Overlap]:
        """The doubly robust scores of a policy's probabilities, (n, K) or one (K,), set without the rows' rewards.

        Where it picks an arm that cannot be judged, the values take the reward model's guess and the intervals
        allow any reward (Manski's bounds). `instability` is that of `folds.instability_of`.
        """
        sample, rows = self.sample, np.arange(len(self.actions))
        inside, direct, guessed, outside = self._modelled(policy)
        w = inside[rows, self.actions] / self.propensities
        correction = w * (sample.rewards - self.expected[rows, self.actions])
        overlap = self._overlap(w, outside)
        # Weights that fall short do not say where, so what the model guessed there is not known either.
        guess, missing = sample.average(guessed), (overlap.unjudged - outside) * sample.span
        slack = guess - outside * sample.worst + missing, outside * sample.best - guess + missing
        return Scores(direct + correction, w, slack, instability * sample.variance(correction)), overlap

    def _modelled(self, policy: Floats) -> tuple[Floats, Floats, Floats, float]:
        """The choices that can be judged, the modelled reward of all and of the rest, and the share of the rest."""
        policy = np.broadcast_to(policy, self.expected.shape)
        inside = policy if self.supported is None else policy * self.supported
        direct = np.einsum("nk,nk->n", policy, self.expected)
        guessed = direct - np.einsum("nk,nk->n", inside, self.expected)
        return inside, direct, guessed, self.sample.average(policy.sum(axis=1) - inside.sum(axis=1))

    def assess(self, policy: Floats, instability: float = 0.0) -> Assessment:
        """Every estimator, for a policy as `robust` takes it."""
        sample, (robust, overlap) = self.sample, self.robust(policy, instability)
        inside, direct, guessed, outside = self._modelled(policy)
        r, q = sample.rewards, self.expected[np.arange(len(self.actions)), self.actions]
        w, slack, echo = robust.slopes, robust.slack, robust.echo
        dr = _bounded(sample, robust)
        # IPS counts the missing weight as earning zero, which may lie outside the rewards' range.
        beyond = (overlap.unjudged - outside) * max(0.0, sample.worst, -sample.best)
        ips = _bounded(sample, Scores(guessed + w * r, w, (slack[0] + beyond, slack[1] + beyond), echo))
        snips = (np.nan, sample.worst, sample.best)
        if w.any():
            ratio = sample.average(w * r) / overlap.mean_weight
            normalised = w * (1 - outside) / overlap.mean_weight
            values = guessed + inside.sum(axis=1) * ratio + normalised * (r - ratio)
            snips = _bounded(sample, Scores(values, normalised, slack, echo))

        def biased(value: float) -> tuple[float, float, float]:
            # Its own spread would leave out the model's bias, which only the weighted rows can measure.
            return value, min(value, dr[1]), max(value, dr[2])

        # Optimistic shrinkage (Su et al. 2020) with λ = n: weights far above √n are damped.
        shrunk = w / (1 + w**2 / sample.rows)
        found = {
            "dr": dr,
            "dr_shrunk": biased(sample.average(direct + shrunk * (r - q))),
            "snips": snips,
            "ips": ips,
            "dm": biased(sample.average(direct)),
        }
        estimates = [Estimate(name, *row, overlap.effective_sample_size) for name, row in found.items()]
        return Assessment(estimates, overlap, robust)

    def _overlap(self, w: Floats, outside: float) -> Overlap:
        """`outside` is the share of the policy's choices that are known not to be supported."""
        mean, square = self.sample.average(w), self.sample.average(w**2)
        effective = self.sample.rows * mean**2 / square if square > 0 else 0.0
        low, high = self.sample.mean(Scores(w, np.zeros(len(w)))).interval(_SURELY)
        unjudged = 1 - mean if high < (1 - outside) * (1 - _TOLERANCE) else outside
        fault: Fault = ""
        if effective < LEAST_ROWS:
            fault = "few rows"
        elif unjudged >= _NEGLIGIBLE:
            fault = "unseen actions"
        elif low > 1 + _TOLERANCE:
            fault = "excess weight"
        return Overlap(effective, mean, float(w.max()), unjudged, fault)


def thin(propensities: Floats, rng: np.random.Generator) -> Bools:
    """Rejection sampling for replay: among the rows that it keeps, every arm is as likely as any other."""
    return rng.random(len(propensities)) * propensities < float(propensities.min())


def replay_estimate(sample: Sample, kept: Ints, copies: Floats | Ints | None = None) -> Estimate:
    """The mean reward of the rows in which a learning policy chose the logged action.

    Where a row stands for several, `copies` says how many of them were kept: by default, all.
    """
    counts = sample.counts[kept] if copies is None else copies
    rows = float(counts.sum())
    if rows < LEAST_ROWS or (sample.groups is not None and np.ptp(sample.groups[kept]) == 0):
        return Estimate("replay", np.nan, np.nan, np.nan, rows)
    replayed = sample.subset(kept, counts)
    return Estimate("replay", *_bounded(replayed, Scores(replayed.rewards, np.ones(len(kept)))), rows)


def _bounded(sample: Sample, scores: Scores) -> tuple[float, float, float]:
    """A value and its interval, which stops at the rewards' range unless the value itself lies outside."""
    mean = sample.mean(scores)
    low, high = np.clip(mean.interval(), sample.worst, sample.best)
    return mean.value, min(mean.value, float(low)), max(mean.value, float(high))
