"""The value of a fixed policy on a log, and whether the log overlaps it enough to tell."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from cbandit.analysis.offpolicy.intervals import Sample, Scores
from cbandit.arrays import Bools, Floats, Ints

ESTIMATORS = ("dr", "dr_shrunk", "snips", "ips", "dm")
LEAST_ROWS = 30
"""An estimate needs this many effective rows."""
_TOLERANCE = 0.1
"""How far from 1 a mean weight may surely be."""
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

    def logged(self) -> Assessment:
        """The logging policy. Its weights are 1, so every estimator is the mean reward."""
        rewards = self.sample.rewards
        scores = Scores(rewards, np.ones(len(rewards)))
        mean = _bounded(self.sample, scores)
        estimates = [Estimate(name, *mean, len(rewards)) for name in ESTIMATORS]
        return Assessment(estimates, Overlap(len(rewards), 1.0, 1.0, ""), scores)

    def assess(self, policy: Floats, instability: float = 0.0) -> Assessment:
        """A policy's probabilities, (n, K) or one (K,) for all rows, set without the rows' rewards.

        `instability` is that of `folds.cross_fit_policy`.
        """
        rows = np.arange(len(self.actions))
        policy = np.broadcast_to(policy, self.expected.shape)
        r, q = self.sample.rewards, self.expected[rows, self.actions]
        w = policy[rows, self.actions] / self.propensities
        direct = np.einsum("nk,nk->n", policy, self.expected)
        overlap, unseen = self._overlap(w)
        slack = unseen * self.sample.span
        echo = instability * float(np.var(w * (r - q)))

        robust = Scores(direct + w * (r - q), w, slack, echo)
        dr = _bounded(self.sample, robust)
        ips = _bounded(self.sample, Scores(w * r, w, unseen * max(self.sample.span, np.abs(r).max()), echo))
        snips = (np.nan, self.sample.worst, self.sample.best)
        if w.any():
            ratio, normalised = np.average(r, weights=w), w / w.mean()
            snips = _bounded(self.sample, Scores(ratio + normalised * (r - ratio), normalised, slack, echo))

        def biased(value: float) -> tuple[float, float, float]:
            # Its own spread would leave out the model's bias, which only the weighted rows can measure.
            return value, min(value, dr[1]), max(value, dr[2])

        # Optimistic shrinkage (Su et al. 2020) with λ = n: weights far above √n are damped.
        shrunk = w / (1 + w**2 / len(w))
        found = {
            "dr": dr,
            "dr_shrunk": biased(float(np.mean(direct + shrunk * (r - q)))),
            "snips": snips,
            "ips": ips,
            "dm": biased(float(direct.mean())),
        }
        estimates = [Estimate(name, *row, overlap.effective_sample_size) for name, row in found.items()]
        return Assessment(estimates, overlap, robust)

    def _overlap(self, w: Floats) -> tuple[Overlap, float]:
        """The diagnostics, and the share of the policy's choices that the log surely never makes."""
        effective = float(w.sum() ** 2 / (w @ w)) if w @ w > 0 else 0.0
        low, high = self.sample.mean(Scores(w, np.zeros(len(w)))).interval(_SURELY)
        fault: Fault = ""
        if effective < LEAST_ROWS:
            fault = "few rows"
        elif high < 1 - _TOLERANCE:
            fault = "unseen actions"
        elif low > 1 + _TOLERANCE:
            fault = "excess weight"
        mean = float(w.mean())
        return Overlap(effective, mean, float(w.max()), fault), 1 - mean if high < 1 else 0.0


def thin(propensities: Floats, rng: np.random.Generator) -> Bools:
    """Rejection sampling for replay: among the rows that it keeps, every arm is as likely as any other."""
    return rng.random(len(propensities)) * propensities < float(propensities.min())


def replay_estimate(sample: Sample, kept: Ints) -> Estimate:
    """The mean reward of the rows in which a learning policy chose the logged action."""
    groups = None if sample.groups is None else np.unique(sample.groups[kept], return_inverse=True)[1]
    if len(kept) < LEAST_ROWS or (groups is not None and not groups.any()):
        return Estimate("replay", np.nan, np.nan, np.nan, len(kept))
    replayed = Sample(sample.rewards[kept], groups, (sample.worst, sample.best))
    return Estimate("replay", *_bounded(replayed, Scores(replayed.rewards, np.ones(len(kept)))), len(kept))


def _bounded(sample: Sample, scores: Scores) -> tuple[float, float, float]:
    """A value and its interval, which stops at the rewards' range unless the value itself lies outside."""
    mean = sample.mean(scores)
    low, high = np.clip(mean.interval(), sample.worst, sample.best)
    return mean.value, min(mean.value, float(low)), max(mean.value, float(high))
