"""One split of a log: the baselines, and each policy's estimates and paired comparisons."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cbandit.analysis.offpolicy.estimators import Assessment, Evaluator
from cbandit.analysis.offpolicy.intervals import ALPHA
from cbandit.arrays import Floats

LOGGED = "logged"
RANDOM = "random"
ALWAYS = "always:"

Entry = dict[str, Any]
"""One policy's `estimates`, `overlap` and `comparisons`, as JSON."""


class Comparison(NamedTuple):
    """The doubly robust difference in reward, policy less `other`, corrected for its family."""

    other: str
    difference: float
    low: float
    high: float
    p_value: float


class Study:
    """Comparisons form two families, each with Bonferroni's correction at 5%, two-sided.

    The first sets every policy against the log. The second sets every policy against the arm that looks best,
    and is corrected for every pair that some other choice of that arm would have made.
    """

    def __init__(self, evaluator: Evaluator, arms: Sequence[str], n_trained: int):
        self._evaluator = evaluator
        n_arms = len(arms)
        always = {ALWAYS + arm: evaluator.assess(one) for arm, one in zip(arms, np.eye(n_arms), strict=True)}
        uniform = evaluator.assess(np.full(n_arms, 1 / n_arms))
        self._baselines = {LOGGED: evaluator.logged(), RANDOM: uniform} | always
        values = {
            name: found.scores.values.mean() for name, found in always.items() if not found.overlap.fault
        }
        self._families = {LOGGED: n_arms + 1 + n_trained}
        if values:
            best = max(values, key=values.__getitem__)
            self._families[best] = n_arms * (n_trained + 1) + n_arms * (n_arms - 1) // 2

    def baselines(self) -> dict[str, Entry]:
        """The logging policy, uniform choice, and each arm always."""
        return {name: self._entry(name, found) for name, found in self._baselines.items()}

    def trained(self, name: str, probabilities: Floats, instability: float) -> Entry:
        """A policy that was trained on the log, as `folds.cross_fit_policy` gives it."""
        return self._entry(name, self._evaluator.assess(probabilities, instability))

    def _entry(self, name: str, found: Assessment) -> Entry:
        others = [] if name == LOGGED or found.overlap.fault else [o for o in self._families if o != name]
        return {
            "estimates": [estimate._asdict() for estimate in found.estimates],
            "overlap": found.overlap._asdict(),
            "comparisons": [self._compare(found, other)._asdict() for other in others],
        }

    def _compare(self, found: Assessment, other: str) -> Comparison:
        size = self._families[other]
        mean = self._evaluator.sample.mean(found.scores - self._baselines[other].scores)
        return Comparison(other, mean.value, *mean.interval(ALPHA / size), min(1.0, size * mean.p_value()))
