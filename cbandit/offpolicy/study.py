"""One split of a log: the baselines, and each policy's estimates and paired comparisons."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.offpolicy.estimators import Assessment, Evaluator
from cbandit.offpolicy.periods import order_change

LOGGED = "logged"
RANDOM = "random"
ALWAYS = "always:"

LEVELS = (5e-2, 2e-2, 3e-3, 1e-4, 1e-7)
"""A comparison keeps its interval at each, as a job cannot know how many policies the verdict will weigh."""

_MOST = 2 / 3
"""An arm with this share of the rows is the one in use."""

Report = dict[str, Any]
"""One policy's `estimates`, `overlap` and `comparisons`, as JSON. The logging policy's also describes the log."""


def is_baseline(policy: str) -> bool:
    return policy in (LOGGED, RANDOM) or policy.startswith(ALWAYS)


class Study:
    """Sets each policy against the log, and against the single arm that looks best."""

    def __init__(
        self,
        evaluator: Evaluator,
        arms: Sequence[str],
        times: Floats | None = None,
        time_label: Callable[[float], str] = str,
    ):
        self._evaluator = evaluator
        n_arms = len(arms)
        always = {ALWAYS + arm: evaluator.assess(one) for arm, one in zip(arms, np.eye(n_arms), strict=True)}
        uniform = evaluator.assess(np.full(n_arms, 1 / n_arms))
        baselines = {LOGGED: evaluator.logged(), RANDOM: uniform} | always
        supported = [name for name, found in always.items() if not found.overlap.fault]
        best = sorted(supported, key=lambda name: -evaluator.sample.average(always[name].scores.values))[:1]
        self._rivals = {name: baselines[name].scores for name in [LOGGED, *best]}
        self.baselines = {name: self._report(name, found) for name, found in baselines.items()}
        shares = np.bincount(evaluator.actions, evaluator.sample.counts, n_arms) / evaluator.sample.rows
        self.baselines[LOGGED] |= {
            "favourite": ALWAYS + arms[int(shares.argmax())] if shares.max() > _MOST else None,
            "blind": _is_blind(evaluator),
            "change": None if times is None else order_change(evaluator, always, times, time_label),
        }

    def trained(self, name: str, probabilities: Floats, instability: float) -> Report:
        """A policy that was trained on the log, as `folds.cross_fit_policy` gives it."""
        return self._report(name, self._evaluator.assess(probabilities, instability))

    def _report(self, name: str, found: Assessment) -> Report:
        rivals = [] if name == LOGGED or found.overlap.fault else [o for o in self._rivals if o != name]
        return {
            "estimates": [estimate._asdict() for estimate in found.estimates],
            "overlap": found.overlap._asdict(),
            "comparisons": [self._compare(found, other) for other in rivals],
        }

    def _compare(self, found: Assessment, other: str) -> dict[str, Any]:
        """The doubly robust difference in reward, policy less `other`, row by row."""
        sample = self._evaluator.sample
        mean = sample.difference(found.scores, self._rivals[other])
        most = max(sample.span, abs(mean.value))
        intervals = np.clip([mean.interval(level) for level in LEVELS], -most, most).tolist()
        return {"other": other, "difference": mean.value, "intervals": intervals, "p_value": mean.p_value()}


def _is_blind(evaluator: Evaluator) -> bool:
    """Whether the logger gave each arm the same chance in every row."""
    chances = np.zeros(evaluator.expected.shape[1])
    chances[evaluator.actions] = evaluator.propensities
    return bool(np.allclose(chances[evaluator.actions], evaluator.propensities, rtol=0.01))
