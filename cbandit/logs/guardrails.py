"""Estimates what each policy does to a log's other outcomes, each with a reward model of its own."""

from dataclasses import replace

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.policy_names import ALWAYS, LOGGED
from cbandit.logs.estimators import Evaluator
from cbandit.logs.intervals import Sample, Scores
from cbandit.logs.reading.log import Log
from cbandit.logs.records import OutcomeFacts, Row
from cbandit.logs.splitting import Split
from cbandit.regret.paired import ALPHA


def outcome_facts(log: Log) -> dict[str, OutcomeFacts]:
    return {
        name: {"weight": outcome.weight, "direction": outcome.direction, "binary": _is_binary(outcome.values)}
        for name, outcome in log.other_outcomes.items()
    }


def _is_binary(values: Floats) -> bool:
    return bool(np.isin(values, (0, 1)).all())


class Guardrails:
    """The evaluators of a split's other outcomes. They share the reward's folds, propensities and supported arms."""

    def __init__(self, split: Split) -> None:
        """Fit the models. If any outcome counts in the reward, the plain reward is estimated alone as well."""
        log = split.log
        columns = {name: outcome.values for name, outcome in log.other_outcomes.items()}
        if log.outcome_weights:
            columns = {log.reward_column: log.outcomes} | columns
        self._evaluators = {name: _evaluator_of(split, values) for name, values in columns.items()}
        self._rivals: dict[str, dict[str, Scores]] = {}
        for name, evaluator in self._evaluators.items():
            rivals = self._rivals[name] = {}
            if log.budget:
                nobody = np.eye(len(log.arms))[log.budget.baseline]
                scores, overlap = evaluator.doubly_robust_scores(nobody)
                if not overlap.fault:
                    rivals[ALWAYS + log.arms[log.budget.baseline]] = scores
            rivals[LOGGED] = evaluator.observed

    def estimates(self, policy: Floats | None, instability: float = 0.0) -> list[Row]:
        """Return each outcome's doubly robust mean under a policy, or under the logging policy if that is None.

        There `other` is "". Further rows hold the change from the baseline and from the log, which `other` names, with
        intervals that are corrected for the number of such changes.
        """
        alpha = ALPHA / max(sum(map(len, self._rivals.values())), 1)
        table = []
        for name, evaluator in self._evaluators.items():
            assessment = evaluator.logged() if policy is None else evaluator.assess(policy, instability)
            _, value, low, high, _ = assessment.estimates[0]
            table.append({"outcome": name, "other": "", "value": value, "low": low, "high": high})
            for other, scores in self._rivals[name].items():
                change = evaluator.sample.difference(assessment.scores, scores)
                low, high = change.interval(alpha)
                table.append(
                    {"outcome": name, "other": other, "value": change.value, "low": low, "high": high}
                )
        return table


def _evaluator_of(split: Split, values: Floats) -> Evaluator:
    """Return the evaluator that the split would have if these values were its rewards."""
    # An event that the log happens to lack is still possible, and the interval of its rate must allow for that.
    limits = (0.0, 1.0) if _is_binary(values) else None
    sample = Sample(values[split.rows], split.sample.groups, limits, split.counts, split.log.sequential)
    log = replace(split.log, rewards=values, costs=replace(split.log.costs, weight=0.0))
    return replace(split, log=log, sample=sample).evaluator
