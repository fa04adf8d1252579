"""Judges an order in which to treat the rows, by the area under its gain curve and by its gain in each decile.

Let G(s) be the gain over the baseline when the top share s of the rows is treated. The area is ∫ (G(s) - s G(1)) ds,
which is the Qini coefficient. If row i stands at the share uᵢ from the top and gains Γᵢ by treatment, that is the mean
of (1/2 - uᵢ) Γᵢ. So it is the gain of treating each row with probability 1 - uᵢ over treating it with probability 1/2,
and the one evaluator estimates it as it does any other difference between two policies.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.budget import Budget
from cbandit.logs.breakdown import gain, gain_curve
from cbandit.logs.estimators import Evaluator
from cbandit.logs.intervals import Scores
from cbandit.logs.reading.rankings import Ranking
from cbandit.logs.records import Row, Targeting
from cbandit.logs.splitting import Split


@dataclass(frozen=True)
class Order:
    """An order in which to treat a log's rows. Rows are ranked only against others in the same fold."""

    evaluator: Evaluator
    budget: Budget
    treatments: Floats  # (n, K): the probabilities of the arms in each row, if it is treated
    priorities: Floats  # (n,): higher is treated sooner
    folds: Ints
    instability: float = 0.0  # see `Evaluator.doubly_robust_scores`

    def curve(self) -> list[Row]:
        return gain_curve(
            self.evaluator, self.budget, self.treatments, self.priorities, self.folds, self.instability
        )

    def judged(self, rivals: Mapping[str, Order]) -> Targeting:
        """Return the area, its paired difference from each rival's, and the gain in each decile."""
        areas = [{"other": ""} | self._area_over(None)]
        areas += [{"other": name} | self._area_over(rival) for name, rival in rivals.items()]
        return {"areas": areas, "deciles": self._deciles()}

    @cached_property
    def _nobody(self) -> Floats:
        return np.asarray(np.eye(self.treatments.shape[1])[self.budget.baseline])

    @cached_property
    def _is_treatable(self) -> Floats:
        """1 for a row that has a supported treatment, and 0 for any other, which takes no place in the order."""
        return self.budget.treated(self.treatments).round()

    @cached_property
    def _ties(self) -> list[tuple[Ints, Ints]]:
        """Each fold's rows, and their ranks from the top. Rows that tie have the same rank."""
        folds = (np.flatnonzero(self.folds == fold) for fold in np.unique(self.folds))
        return [(rows, np.unique(-self.priorities[rows], return_inverse=True)[1]) for rows in folds]

    def _totals(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the sums of the values that rank above each row, and that tie with it, over the rows of its fold."""
        counts = self.evaluator.sample.counts * self._is_treatable
        above = np.empty(len(values))
        tied = np.empty(len(values))
        for rows, ranks in self._ties:
            sums = np.bincount(ranks, counts[rows] * values[rows]) / (counts[rows].sum() or 1)
            above[rows] = (np.cumsum(sums) - sums)[ranks]
            tied[rows] = sums[ranks]
        return above, tied

    @cached_property
    def _area_scores(self) -> Scores | None:
        """Scores whose mean is the area, or None if the log's overlap is too poor to tell."""
        evaluator = self.evaluator
        above, tied = self._totals(np.ones(len(self.folds)))
        u = (above + tied / 2)[:, None]
        ranked, overlap = evaluator.doubly_robust_scores((1 - u) * self.treatments + u * self._nobody)
        at_random, _ = evaluator.doubly_robust_scores((self.treatments + self._nobody) / 2)
        everybody, everybody_overlap = evaluator.doubly_robust_scores(self.treatments)
        nobody, nobody_overlap = evaluator.doubly_robust_scores(self._nobody)
        if overlap.fault or everybody_overlap.fault or nobody_overlap.fault:
            return None
        # The ranks are estimated too: each row pushes down all that rank below it. That term of the influence
        # function has mean zero. Without it, a gain that all rows share would widen the interval.
        gains_above, gains_tied = self._totals(everybody.values - nobody.values)
        push = (gains_above + gains_tied / 2) * self._is_treatable
        counts = evaluator.sample.counts * self._is_treatable
        for rows, _ in self._ties:
            push[rows] -= self._is_treatable[rows] * (counts[rows] @ push[rows]) / (counts[rows].sum() or 1)
        area = ranked - at_random
        values = area.values + push
        return Scores(values, area.slopes, area.slack, self.instability * evaluator.sample.variance(values))

    def _area_over(self, rival: Order | None) -> Row:
        """Return the area less the rival's, with its interval and p-value. None stands for random targeting."""
        sample = self.evaluator.sample
        zeros = np.zeros(len(self.folds))
        other = Scores(zeros, zeros) if rival is None else rival._area_scores
        if self._area_scores is None or other is None:
            return dict.fromkeys(("area", "low", "high", "p_value"), np.nan)
        mean = sample.difference(self._area_scores, other)
        low, high = mean.interval()
        return {"area": mean.value, "low": low, "high": high, "p_value": mean.p_value()}

    def _deciles(self) -> list[Row]:
        """Return the gain for each treated row in each tenth of the order. Rows that tie are shared among tenths."""
        sample = self.evaluator.sample
        above, tied = self._totals(np.ones(len(self.folds)))
        table = []
        for decile in range(10):
            inside = np.minimum(above + tied, (decile + 1) / 10) - np.maximum(above, decile / 10)
            rows = np.flatnonzero((inside > 1e-12) & (self._is_treatable > 0))
            if not len(rows):
                continue
            counts = sample.counts[rows] * inside[rows] / tied[rows]
            tenth = replace(self.evaluator.subset(rows), sample=sample.subset(rows, counts))
            summary = {
                "decile": decile + 1,
                "rows": tenth.sample.rows,
                "score": tenth.sample.average(self.priorities[rows]),
            }
            table.append(summary | gain(tenth, self.treatments[rows], self._nobody, self.instability))
        return table


def orders_of_rankings(split: Split) -> dict[str, Order]:
    """Return the order of each of the user's rankings. The log trained none of them, so all its rows are one fold."""
    budget = split.log.budget
    orders = {}
    for name, ranking in split.log.rankings.items():
        assert budget
        treatments, priorities = Ranking(ranking.scores[split.rows]).targeting(
            split.supported, budget.baseline
        )
        orders[name] = Order(split.evaluator, budget, treatments, priorities, np.zeros_like(split.folds))
    return orders


def judge_rankings(orders: Mapping[str, Order]) -> dict[str, Targeting]:
    """Judge each of the user's rankings, and compare it with those before it."""
    earlier: dict[str, Order] = {}
    judged: dict[str, Targeting] = {}
    for name, order in orders.items():
        judged[name] = {**order.judged(earlier), "curve": order.curve()}
        earlier[name] = order
    return judged
