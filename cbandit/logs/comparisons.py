"""Estimates each policy's value on one split of a log into folds, and compares the policies in pairs."""

from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.budget import Budget
from cbandit.core.offers import MAX_ARMS, NO_ARM
from cbandit.core.policy_names import ALWAYS, LOGGED, RANDOM, arm_of
from cbandit.logs.adaptive import assess_given_up, was_given_up
from cbandit.logs.breakdown import arm_shares, named_shares
from cbandit.logs.estimators import Assessment, Evaluator
from cbandit.logs.intervals import Scores
from cbandit.logs.periods import order_change
from cbandit.logs.records import Comparison, LoggedReport, Report

LEVELS = (5e-2, 2e-2, 3e-3, 1e-4, 1e-7)
"""The significance levels at which each comparison saves its interval.

A job cannot know how many policies the verdict will correct for, so the corrected interval is interpolated later.
"""

_BUDGET_TOLERANCE = 0.005
"""A policy that exceeds the budget's share of the rows by no more than this, as by chance, counts as within it."""
_NEARLY_ALWAYS = 0.99
"""An arm gets an `always:` policy only if it is on offer in at least this share of the rows."""
_FAVOURITE_SHARE = 2 / 3
"""An arm that the logging policy gave to more than this share of the rows counts as the one in use."""


class Study:
    """Builds the report of each policy on one split of a log: its estimates, and its comparisons with rivals.

    The rivals are the logging policy, the arm that looks best, the budget's baseline arm, the user's candidates, and
    the trained default and reference policies. `fixed` holds the probabilities of the policies that need no training.
    `baselines` holds their reports and the logging policy's, which is also `logged`.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        arms: Sequence[str],
        times: Floats | None = None,
        time_label: Callable[[float], str] = str,
        candidates: Mapping[str, Floats] | None = None,
        budget: Budget | None = None,
        layout: Ints | None = None,
        x: Floats | None = None,
    ):
        """Evaluate the logging policy, `random`, each `always:` policy and the candidates.

        `candidates` are the user's own policies, as probabilities in the evaluator's columns. `layout` holds the arm
        in each row and column, or NO_ARM. Without it, column k is arm k and every arm is always on offer. With
        `times`, the log is also tested for a change in the arms' order. With the standardised features `x`, which
        need stated propensities, an arm that an adaptive logging policy gave up gets an estimate too.
        """
        self._evaluator = evaluator
        self._layout = layout
        self._arms = arms
        sample = evaluator.sample
        n_arms = len(arms)
        candidates = candidates or {}
        single_arms = np.arange(n_arms)
        uniform = np.full(n_arms, 1 / n_arms)
        if layout is not None:
            available = layout != NO_ARM
            uniform = available / available.sum(axis=1, keepdims=True)
            nearly_always_offered = arm_shares(sample.counts, 1.0 * available, layout) >= _NEARLY_ALWAYS
            single_arms = np.flatnonzero(nearly_always_offered & (n_arms <= MAX_ARMS))
            single_arms = np.union1d(single_arms, [budget.baseline]) if budget else single_arms
        always_names = [ALWAYS + arms[arm] for arm in single_arms.tolist()]
        self.fixed = {RANDOM: uniform}
        self.fixed |= {ALWAYS + arms[arm]: self._always_policy(arm) for arm in single_arms.tolist()}
        self.fixed |= candidates
        assessments = {LOGGED: evaluator.logged()}
        assessments |= {name: evaluator.assess(policy) for name, policy in self.fixed.items()}
        if x is not None and layout is None:
            for arm, name in enumerate(always_names):
                if assessments[name].overlap.fault in ("few rows", "unseen actions") and was_given_up(
                    evaluator, arm, x
                ):
                    assessments[name] = assess_given_up(evaluator, arm)
        always = {name: assessments[name] for name in always_names}
        supported = [name for name in always_names if not assessments[name].overlap.fault]
        best = sorted(supported, key=lambda name: -sample.average(assessments[name].scores.values))[:1]
        baseline = [ALWAYS + arms[budget.baseline]] if budget else []

        def rivals(*wanted: str) -> dict[str, Scores]:
            return {name: assessments[name].scores for name in wanted if not assessments[name].overlap.fault}

        self._rivals = rivals(LOGGED, *best, *baseline)
        self.baselines = {
            name: self._report(name, assessment)
            for name, assessment in assessments.items()
            if name not in candidates
        }
        self._rivals |= rivals(*candidates)
        self.baselines |= {name: self._report(name, assessments[name]) for name in candidates}

        actions = evaluator.actions
        if layout is not None:
            actions = layout[np.arange(len(actions)), actions]
        shares = np.bincount(actions, sample.counts, n_arms) / sample.rows
        commonest = ALWAYS + arms[int(shares.argmax())]
        change = None if times is None else order_change(evaluator, always, times, time_label, self.fixed)
        self.logged = cast(LoggedReport, self.baselines[LOGGED])
        self.logged |= {
            "favourite": commonest if shares.max() > _FAVOURITE_SHARE else None,
            "blind": layout is None and _logging_is_context_free(evaluator),
            "change": change,
            "shares": named_shares(shares, arms),
            "unsteady_arms": n_arms - len(always_names),
            "candidates": list(candidates),
        }
        if budget:
            policies = {LOGGED: shares} | self.fixed
            treated = {name: budget.treated(policy) for name, policy in policies.items()}
            limit = budget.share + _BUDGET_TOLERANCE
            over_budget = [
                name
                for name, chance in treated.items()
                if sample.average(np.broadcast_to(chance, len(sample.counts))) > limit
            ]
            self.logged.update({"baseline": baseline[0], "budget": budget.share, "over_budget": over_budget})

    def _always_policy(self, arm: int) -> Floats:
        """Return the probabilities of the policy that always gives this arm, (K,) or (n, columns)."""
        if self._layout is None or len(self._arms) <= MAX_ARMS:
            return np.asarray(1.0 * (np.arange(len(self._arms)) == arm))
        # A row that does not offer the arm has no column for it. The missing weight leaves the policy only bounds.
        return np.asarray(1.0 * (self._layout == arm))

    def baseline(self, name: str) -> Report:
        """Return a fixed policy's report. It works for any `always:` policy, even one that `baselines` leaves out."""
        if name in self.baselines:
            return self.baselines[name]
        return self._report(name, self._evaluator.assess(self._always_policy(self._arms.index(arm_of(name)))))

    def trained(
        self,
        name: str,
        probabilities: Floats,
        instability: float,
        default: bool = False,
        reference: bool = False,
    ) -> Report:
        """Return the report of a policy that was cross-fitted on the log.

        The `default` policy wins unless another is shown to beat it. The `reference` is the context-free policy that
        takes the best arm's place where arms come and go. Either becomes a rival of the policies reported after it.
        """
        assessment = self._evaluator.assess(probabilities, instability)
        report: Report = {**self._report(name, assessment), "default": default, "reference": reference}
        if (default or reference) and not assessment.overlap.fault:
            self._rivals[name] = assessment.scores
        return report

    def _report(self, name: str, assessment: Assessment) -> Report:
        is_compared = name != LOGGED and not assessment.overlap.fault
        rivals = [rival for rival in self._rivals if rival != name] if is_compared else []
        return {
            "estimates": [estimate._asdict() for estimate in assessment.estimates],
            "overlap": assessment.overlap._asdict(),
            "comparisons": [self._compare(assessment, other) for other in rivals],
        }

    def _compare(self, assessment: Assessment, other: str) -> Comparison:
        """Return the paired difference in doubly robust value, the assessed policy less `other`."""
        sample = self._evaluator.sample
        mean = sample.difference(assessment.scores, self._rivals[other])
        limit = max(sample.span, abs(mean.value))
        intervals = np.clip([mean.interval(level) for level in LEVELS], -limit, limit).tolist()
        return {
            "other": other,
            "difference": mean.value,
            "intervals": intervals,
            "p_value": mean.p_value(),
            "standard_error": mean.standard_error,
        }


def _logging_is_context_free(evaluator: Evaluator) -> bool:
    """Return whether the logging policy gave each arm the same probability in every row, to within 1%."""
    by_arm = np.zeros(evaluator.expected.shape[1])
    by_arm[evaluator.actions] = evaluator.propensities
    return bool(np.allclose(by_arm[evaluator.actions], evaluator.propensities, rtol=0.01))
