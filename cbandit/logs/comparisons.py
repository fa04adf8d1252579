"""One split of a log: the baselines, and each policy's estimates and paired comparisons."""

from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.budget import Budget
from cbandit.core.offers import MAX_ARMS, NO_ARM
from cbandit.core.policy_names import ALWAYS, LOGGED, RANDOM, arm_of
from cbandit.logs.breakdown import arm_shares, named_shares
from cbandit.logs.estimators import Assessment, Evaluator
from cbandit.logs.intervals import Scores
from cbandit.logs.periods import order_change
from cbandit.logs.records import Comparison, LoggedReport, Report

LEVELS = (5e-2, 2e-2, 3e-3, 1e-4, 1e-7)
"""A comparison keeps its interval at each, as a job cannot know how many policies the verdict will weigh."""

_SLIP = 0.005
"""A policy may treat this much more than the budget's share of the log, as by chance, and count as within it."""
_NEARLY_ALWAYS = 0.99
"""An arm that is on offer in fewer of the rows is no policy."""
_MOST = 2 / 3
"""An arm with this share of the rows is the one in use."""


class Study:
    """Sets each policy against the log, the arm that looks best, the baseline, the candidates and the default."""

    def __init__(
        self,
        evaluator: Evaluator,
        arms: Sequence[str],
        times: Floats | None = None,
        time_label: Callable[[float], str] = str,
        candidates: Mapping[str, Floats] | None = None,
        budget: Budget | None = None,
        layout: Ints | None = None,
    ):
        """`candidates` are the user's own policies, as probabilities in the evaluator's columns.

        `layout` has the arm in each row and column, or NO_ARM. Without it each arm has a column, and is on offer.
        """
        self._evaluator, sample, n_arms, candidates = evaluator, evaluator.sample, len(arms), candidates or {}
        self._layout, self._arms = layout, arms
        places, uniform = np.arange(n_arms), np.full(n_arms, 1 / n_arms)
        if layout is not None:
            available = layout != NO_ARM
            uniform = available / available.sum(axis=1, keepdims=True)
            usual = arm_shares(sample.counts, 1.0 * available, layout) >= _NEARLY_ALWAYS
            places = np.flatnonzero(usual & (n_arms <= MAX_ARMS))
            places = np.union1d(places, [budget.baseline]) if budget else places
        names = [ALWAYS + arms[arm] for arm in places.tolist()]
        self.fixed = {RANDOM: uniform} | {ALWAYS + arms[arm]: self._always(arm) for arm in places.tolist()}
        self.fixed |= candidates
        found = {LOGGED: evaluator.logged()} | {
            name: evaluator.assess(one) for name, one in self.fixed.items()
        }
        always = {name: found[name] for name in names}
        supported = [name for name in names if not found[name].overlap.fault]
        best = sorted(supported, key=lambda name: -sample.average(found[name].scores.values))[:1]
        baseline = [ALWAYS + arms[budget.baseline]] if budget else []

        def rivals(*wanted: str) -> dict[str, Scores]:
            return {name: found[name].scores for name in wanted if not found[name].overlap.fault}

        self._rivals = rivals(LOGGED, *best, *baseline)
        self.baselines = {
            name: self._report(name, one) for name, one in found.items() if name not in candidates
        }
        self._rivals |= rivals(*candidates)
        self.baselines |= {name: self._report(name, found[name]) for name in candidates}

        actions = evaluator.actions
        if layout is not None:
            actions = layout[np.arange(len(actions)), actions]
        shares = np.bincount(actions, sample.counts, n_arms) / sample.rows
        commonest = ALWAYS + arms[int(shares.argmax())]
        self.logged = cast(LoggedReport, self.baselines[LOGGED])
        self.logged |= {
            "favourite": commonest if shares.max() > _MOST else None,
            "blind": layout is None and _is_blind(evaluator),
            "change": None
            if times is None
            else order_change(evaluator, always, times, time_label, self.fixed),
            "shares": named_shares(shares, arms),
            "unsteady_arms": n_arms - len(names),
            "candidates": list(candidates),
        }
        if budget:
            spent = {name: budget.treated(one) for name, one in ({LOGGED: shares} | self.fixed).items()}
            over = [
                name
                for name, one in spent.items()
                if sample.average(np.broadcast_to(one, len(sample.counts))) > budget.share + _SLIP
            ]
            self.logged.update({"baseline": baseline[0], "budget": budget.share, "over_budget": over})

    def _always(self, arm: int) -> Floats:
        if self._layout is None or len(self._arms) <= MAX_ARMS:
            return np.asarray(1.0 * (np.arange(len(self._arms)) == arm))
        # Where the arm is not on offer it has no column, and the missing weight leaves only bounds.
        return np.asarray(1.0 * (self._layout == arm))

    def baseline(self, name: str) -> Report:
        """Also for an arm that is not always on offer, which is otherwise left out."""
        if name in self.baselines:
            return self.baselines[name]
        return self._report(name, self._evaluator.assess(self._always(self._arms.index(arm_of(name)))))

    def trained(
        self,
        name: str,
        probabilities: Floats,
        instability: float,
        default: bool = False,
        reference: bool = False,
    ) -> Report:
        """A policy that was cross-fitted on the log.

        Those that come after the `default` are set against it, and likewise for the `reference`, which stands
        for ignoring the context where no single arm can.
        """
        found = self._evaluator.assess(probabilities, instability)
        report: Report = {**self._report(name, found), "default": default, "reference": reference}
        if (default or reference) and not found.overlap.fault:
            self._rivals[name] = found.scores
        return report

    def _report(self, name: str, found: Assessment) -> Report:
        rivals = [] if name == LOGGED or found.overlap.fault else [o for o in self._rivals if o != name]
        return {
            "estimates": [estimate._asdict() for estimate in found.estimates],
            "overlap": found.overlap._asdict(),
            "comparisons": [self._compare(found, other) for other in rivals],
        }

    def _compare(self, found: Assessment, other: str) -> Comparison:
        """The doubly robust difference in reward, policy less `other`, row by row."""
        sample = self._evaluator.sample
        mean = sample.difference(found.scores, self._rivals[other])
        most = max(sample.span, abs(mean.value))
        intervals = np.clip([mean.interval(level) for level in LEVELS], -most, most).tolist()
        return {
            "other": other,
            "difference": mean.value,
            "intervals": intervals,
            "p_value": mean.p_value(),
            "standard_error": mean.standard_error,
        }


def _is_blind(evaluator: Evaluator) -> bool:
    """Whether the logger gave each arm the same chance in every row."""
    chances = np.zeros(evaluator.expected.shape[1])
    chances[evaluator.actions] = evaluator.propensities
    return bool(np.allclose(chances[evaluator.actions], evaluator.propensities, rtol=0.01))
