"""Works out what policies spend on a log, and what each level of spending would gain."""

from collections.abc import Mapping

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.offers import NO_ARM
from cbandit.core.policy_names import LOGGED
from cbandit.core.savings import Savings
from cbandit.logs.breakdown import gain
from cbandit.logs.records import LoggedReport, Row
from cbandit.logs.splitting import Split


class Spending:
    """The costs in a split of a log that has a baseline. They are known, so a policy's spend needs no estimate."""

    def __init__(self, split: Split) -> None:
        log = split.log
        assert log.budget
        self._split = split
        self._baseline = log.budget.baseline
        self._limit = log.budget.cost_limit
        self._costs = log.costs.table(log.on_offer.layout != NO_ARM)[split.rows]
        self._cheapest = np.nanmin(self._costs, axis=1)

    @classmethod
    def of(cls, split: Split) -> Spending | None:
        """Return the split's spending, or None if it has no costs or no baseline."""
        return cls(split) if split.log.budget and split.log.costs.exist else None

    def mean(self, policy: Floats | None) -> float:
        """Return a policy's mean cost for each row, or the logging policy's if that is None."""
        split = self._split
        if policy is None:
            return split.sample.average(split.log.costs.of(split.log.actions)[split.rows])
        return split.sample.average(np.nansum(policy * self._costs, axis=1))

    def record(self, logged: LoggedReport, fixed: Mapping[str, Floats]) -> None:
        """Add to the logging policy's report its spend, and whether it and the `fixed` policies exceed the limit."""
        logged["spend"] = self.mean(None)
        if self._limit is not None:
            spends = {LOGGED: logged["spend"]} | {name: self.mean(policy) for name, policy in fixed.items()}
            allowed = self._limit + 1e-9 * abs(self._limit)
            logged["over_budget"] = [name for name, spend in spends.items() if spend > allowed]
            logged["cost_limit"] = self._limit

    def within_limit(
        self, rows: Ints, probabilities: Floats, scores: Floats, counts: Floats | None
    ) -> Floats:
        """Return a policy's probabilities in these rows of the split, held to their part of the cost limit.

        `counts` says how many rows each one stands for, by default one.
        """
        if self._limit is None or not len(rows):
            return probabilities
        counts = np.ones(len(rows)) if counts is None else counts
        savings = Savings(probabilities, scores, self._costs[rows], counts)
        return savings.within(self._allowance(rows, counts, self._limit))

    def _allowance(self, rows: Ints, counts: Floats, limit: float) -> float:
        """Return what these rows may spend: their cheapest arms' cost, and an even share of what the limit leaves."""
        spare = limit - self._split.sample.average(self._cheapest)
        return float(counts @ (self._cheapest[rows] + spare))

    def curve(self, scores: Floats, instability: float) -> list[Row]:
        """Return the gain over the baseline at eleven levels of spending, and at the limit, which is `step` -1.

        The levels run from the cheapest arms to those with the highest (n, K) `scores`. The column `random` is the
        gain from giving the latter to rows picked at random. As in the gain curve, each fold is ranked by itself.
        """
        split = self._split
        one_hot = np.eye(scores.shape[1])
        best = one_hot[np.nan_to_num(scores, nan=-np.inf).argmax(axis=1)]
        folds = [np.flatnonzero(split.folds == fold) for fold in np.unique(split.folds)]
        savings = [
            Savings(best[rows], scores[rows], self._costs[rows], split.sample.counts[rows]) for rows in folds
        ]
        if all(fold.most <= fold.least for fold in savings):
            return []
        levels = {step: [f.least + (f.most - f.least) * step / 10 for f in savings] for step in range(11)}
        if self._limit is not None:
            levels[-1] = [self._allowance(rows, split.sample.counts[rows], self._limit) for rows in folds]
        table = []
        for step, totals in levels.items():
            policy = np.empty(scores.shape)
            for rows, fold, total in zip(folds, savings, totals, strict=True):
                policy[rows] = fold.within(total)
            found = gain(split.evaluator, policy, one_hot[self._baseline], instability)
            table.append({"step": step, "spend": self.mean(policy)} | found)
        spends, gains = ([table[0][key], table[10][key]] for key in ("spend", "gain"))
        return [row | {"random": float(np.interp(row["spend"], spends, gains))} for row in table]
