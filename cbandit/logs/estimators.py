"""Estimates a fixed policy's value on a log, and checks that the log overlaps the policy enough to tell.

With importance weights w = π(a | x) / p, rewards r and a reward model q, the estimators are the direct method (dm,
the mean of q under π), inverse propensity scoring (ips, the mean of w r), self-normalised IPS (snips, Σ w r / Σ w),
doubly robust (dr, dm plus the mean of w (r - q)), and dr with shrunk weights.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.logs.intervals import Sample, Scores

ESTIMATORS = ("dr", "dr_shrunk", "snips", "ips", "dm")
LEAST_ROWS = 30
"""The smallest effective sample size that gives an estimate."""
_WEIGHT_TOLERANCE = 0.1
"""A mean weight is a fault only if it is surely further than this from 1.

A 50/50 test that came out 53/47 has mean weights of 1.06 and 0.94, and passes.
"""
_NEGLIGIBLE_SHARE = 0.01
"""A policy stays in the verdict if less than this share of its choices is unsupported. Its interval covers them."""
_OVERLAP_ALPHA = 1e-3
"""The significance level of the overlap check. It runs for every policy, so it must seldom raise a false alarm."""

Fault = Literal["", "few rows", "unseen actions", "excess weight", "given up"]
"""Why a policy's overlap with the log is too poor for an estimate, or "" if it is good enough."""


class Estimate(NamedTuple):
    """One estimator's value for a policy, with its 95% interval."""

    estimator: str
    value: float
    low: float
    high: float
    effective_sample_size: float


class Overlap(NamedTuple):
    """How well the log covers one policy, judging by the importance weights w = π(a | x) / p."""

    effective_sample_size: float
    mean_weight: float  # 1 in expectation, if the propensities are right and the log tries what π does
    largest_weight: float
    unjudged: float  # the share of π's choices that the log does not support
    fault: Fault


class Assessment(NamedTuple):
    """A policy's estimates, one for each of ESTIMATORS, and its overlap with the log."""

    estimates: list[Estimate]
    overlap: Overlap
    scores: Scores  # the doubly robust scores, for paired comparisons


@dataclass(frozen=True)
class Evaluator:
    """Estimates policies' values from a log, its propensities and a cross-fitted reward model."""

    sample: Sample
    actions: Ints  # (n,)
    propensities: Floats  # (n,)
    expected: Floats  # (n, K): the predictions of a reward model that was not trained on the row
    supported: Bools | None = None  # (n, K): the arms that are supported in each row. None means all

    def subset(self, rows: Ints) -> Evaluator:
        supported = None if self.supported is None else self.supported[rows]
        sample = self.sample.subset(rows)
        return Evaluator(sample, self.actions[rows], self.propensities[rows], self.expected[rows], supported)

    @property
    def observed(self) -> Scores:
        """The logging policy's scores, which are the observed rewards."""
        return Scores(self.sample.rewards, np.ones(len(self.actions)))

    def logged(self) -> Assessment:
        """Assess the logging policy. Its weights are all 1, so every estimator gives the mean reward."""
        mean = _value_and_interval(self.sample, self.observed)
        rows = self.sample.rows
        estimates = [Estimate(name, *mean, rows) for name in ESTIMATORS]
        return Assessment(estimates, Overlap(rows, 1.0, 1.0, 0.0, ""), self.observed)

    def doubly_robust_scores(self, policy: Floats, instability: float = 0.0) -> tuple[Scores, Overlap]:
        """Return a policy's doubly robust scores, and its overlap with the log.

        `policy` holds probabilities, (n, K) or the same (K,) for every row, which must have been set without the
        row's reward. Where the policy picks an unsupported arm, the score is the reward model's prediction and the
        interval allows any reward in the log's range (Manski's bounds). `instability`, from 0 to 1, says how far the
        policies trained on different folds disagree: see `folds.instability_of`.
        """
        sample = self.sample
        rows = np.arange(len(self.actions))
        supported_policy, direct, extrapolated, unsupported_share = self._direct_method(policy)
        w = supported_policy[rows, self.actions] / self.propensities
        correction = w * (sample.rewards - self.expected[rows, self.actions])
        overlap = self._overlap(w, unsupported_share)
        mean_extrapolated = sample.average(extrapolated)
        # A mean weight that falls short does not show which choices are unsupported, or what the model predicted for
        # them. So that share may move the value by the rewards' whole range, in either direction.
        missing = (overlap.unjudged - unsupported_share) * sample.span
        slack = (
            mean_extrapolated - unsupported_share * sample.worst + missing,
            unsupported_share * sample.best - mean_extrapolated + missing,
        )
        return Scores(direct + correction, w, slack, instability * sample.variance(correction)), overlap

    def _direct_method(self, policy: Floats) -> tuple[Floats, Floats, Floats, float]:
        """Apply the reward model to a policy, and separate its supported choices from the rest.

        Returns the probabilities with unsupported arms set to 0, (n, K); each row's predicted reward, (n,); the part
        of that which comes from unsupported arms, (n,); and the overall share of choices that are unsupported.
        """
        policy = np.broadcast_to(policy, self.expected.shape)
        supported_policy = policy if self.supported is None else policy * self.supported
        direct = np.einsum("nk,nk->n", policy, self.expected)
        extrapolated = direct - np.einsum("nk,nk->n", supported_policy, self.expected)
        return (
            supported_policy,
            direct,
            extrapolated,
            self.sample.average(policy.sum(axis=1) - supported_policy.sum(axis=1)),
        )

    def assess(self, policy: Floats, instability: float = 0.0) -> Assessment:
        """Estimate a policy's value with every estimator. The arguments are those of `doubly_robust_scores`."""
        sample = self.sample
        dr_scores, overlap = self.doubly_robust_scores(policy, instability)
        supported_policy, direct, extrapolated, unsupported_share = self._direct_method(policy)
        r = sample.rewards
        q = self.expected[np.arange(len(self.actions)), self.actions]
        w = dr_scores.slopes
        slack = dr_scores.slack
        fold_variance = dr_scores.fold_variance
        dr = _value_and_interval(sample, dr_scores)
        # IPS counts the missing weight as earning zero, which may lie outside the rewards' range.
        extra_slack = (overlap.unjudged - unsupported_share) * max(0.0, sample.worst, -sample.best)
        ips_slack = slack[0] + extra_slack, slack[1] + extra_slack
        ips = _value_and_interval(sample, Scores(extrapolated + w * r, w, ips_slack, fold_variance))
        snips = (np.nan, sample.worst, sample.best)
        if w.any():
            ratio = sample.average(w * r) / overlap.mean_weight
            normalised = w * (1 - unsupported_share) / overlap.mean_weight
            values = extrapolated + supported_policy.sum(axis=1) * ratio + normalised * (r - ratio)
            snips = _value_and_interval(sample, Scores(values, normalised, slack, fold_variance))

        def biased(value: float) -> tuple[float, float, float]:
            # A biased estimator takes dr's interval, stretched to hold its value. Its own spread would leave out the
            # reward model's bias, which only the weighted rows can measure.
            return value, min(value, dr[1]), max(value, dr[2])

        # Optimistic shrinkage (Su et al. 2020) with λ = n: weights far above √n are damped.
        shrunk = w / (1 + w**2 / sample.rows)
        by_estimator = {
            "dr": dr,
            "dr_shrunk": biased(sample.average(direct + shrunk * (r - q))),
            "snips": snips,
            "ips": ips,
            "dm": biased(sample.average(direct)),
        }
        estimates = [
            Estimate(name, *row, overlap.effective_sample_size) for name, row in by_estimator.items()
        ]
        return Assessment(estimates, overlap, dr_scores)

    def _overlap(self, w: Floats, known_unsupported: float) -> Overlap:
        """Diagnose the importance weights w, given the share of the policy's choices that is known to be unsupported.

        The effective sample size is (Σw)² / Σw². If the mean weight is surely below what the supported choices should
        give, the whole shortfall from 1 counts as unsupported.
        """
        mean = self.sample.average(w)
        mean_square = self.sample.average(w**2)
        effective_rows = self.sample.rows * mean**2 / mean_square if mean_square > 0 else 0.0
        low, high = self.sample.mean(Scores(w, np.zeros(len(w)))).interval(_OVERLAP_ALPHA)
        falls_short = high < (1 - known_unsupported) * (1 - _WEIGHT_TOLERANCE)
        unsupported = 1 - mean if falls_short else known_unsupported
        fault: Fault = ""
        if effective_rows < LEAST_ROWS:
            fault = "few rows"
        elif unsupported >= _NEGLIGIBLE_SHARE:
            fault = "unseen actions"
        elif low > 1 + _WEIGHT_TOLERANCE:
            fault = "excess weight"
        return Overlap(effective_rows, mean, float(w.max()), unsupported, fault)


def thin(propensities: Floats, rng: np.random.Generator) -> Bools:
    """Mark the rows that replay may use, by rejection sampling. Among them, every arm is equally likely."""
    return rng.random(len(propensities)) * propensities < float(propensities.min())


def replay_estimate(sample: Sample, kept: Ints, copies: Floats | Ints | None = None) -> Estimate:
    """Return the replay estimate: the mean reward of the rows in which a learning policy chose the logged action.

    `kept` lists those rows. Where a row stands for several, `copies` says how many of them were kept: by default,
    all. The estimate is NaN if too few rows were kept, or if they are all in one group.
    """
    counts = sample.counts[kept] if copies is None else copies
    rows = float(counts.sum())
    if rows < LEAST_ROWS or (sample.groups is not None and np.ptp(sample.groups[kept]) == 0):
        return Estimate("replay", np.nan, np.nan, np.nan, rows)
    replayed = sample.subset(kept, counts)
    return Estimate(
        "replay", *_value_and_interval(replayed, Scores(replayed.rewards, np.ones(len(kept)))), rows
    )


def _value_and_interval(sample: Sample, scores: Scores) -> tuple[float, float, float]:
    """Return the mean score and its interval. The interval stops at the rewards' range, but always holds the mean."""
    mean = sample.mean(scores)
    low, high = np.clip(mean.interval(), sample.worst, sample.best)
    return mean.value, min(mean.value, float(low)), max(mean.value, float(high))
