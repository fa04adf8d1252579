"""Holds a policy to a total cost, by giving up first the spending that gains least for each unit.

This is the linear relaxation of the multiple-choice knapsack problem (Sinha and Zoltners 1979). Each row steps down
the upper convex hull of its arms' (cost, expected reward), from its best arm to its cheapest. A step's price is the
reward that it loses for each unit that it saves, and the steps of all rows are taken in order of price.
"""

import numpy as np

from cbandit.core.arrays import Floats, Ints


class Savings:
    """The steps by which a policy can be made cheaper. `most` is its total cost with none, and `least` with all.

    After a step, the row's arm at that step takes over the probability of every dearer arm.
    """

    def __init__(
        self, probabilities: Floats, scores: Floats, costs: Floats, counts: Floats | None = None
    ) -> None:
        """Find the steps, from the (n, K) probabilities, expected rewards and costs.

        A cost is NaN where the arm is not on offer. Under a policy that has no scores, all rows tie. `counts` says how
        many rows each one stands for.
        """
        counts = np.ones(len(costs)) if counts is None else counts
        self._probabilities = probabilities
        self._costs = costs
        self._arms, prices = _hull(_values(probabilities, scores, costs), costs)
        ceilings = np.column_stack(
            [np.full(len(costs), np.inf), np.take_along_axis(costs, self._arms, axis=1)]
        )
        spends = np.column_stack(
            [
                counts * np.nansum(probabilities * np.minimum(costs, top[:, None]), axis=1)
                for top in ceilings.T
            ]
        )
        self.most = float(spends[:, 0].sum())
        self.least = float(spends[:, -1].sum())
        savings = -np.diff(spends, axis=1).ravel()
        self._ranks = np.unique(prices.ravel(), return_inverse=True)[1]
        self._saved = np.bincount(self._ranks, savings)  # by all the steps of one price
        self._is_alone = np.bincount(self._ranks, savings > 0) == 1

    def within(self, total: float, whole_rows: bool = False) -> Floats:
        """Return the (n, K) probabilities that cost `total` in expectation, or as near to it as they can.

        Steps that tie at the cut-off share what remains to be saved. With `whole_rows`, a step that is alone there is
        taken in full, so that a policy which draws nothing still draws nothing.
        """
        if total >= self.most:
            return self._probabilities
        remaining = self.most - total - (np.cumsum(self._saved) - self._saved)
        shares = np.divide(remaining, self._saved, out=1.0 * (remaining > 0), where=self._saved > 0)
        shares = shares.clip(0, 1).round(12)
        if whole_rows:
            shares = np.where(self._is_alone, np.ceil(shares), shares)
        taken = np.minimum.accumulate(shares[self._ranks].reshape(self._arms.shape), axis=1)
        stops = -np.diff(taken, axis=1, append=0)  # the probability that each step is the row's last
        rows = np.arange(len(taken))
        limited: Floats = self._probabilities * (1 - taken[:, :1])
        for arms, chance in zip(self._arms.T, stops.T, strict=True):
            moved = self._probabilities * (self._costs > self._costs[rows, arms][:, None])
            limited += chance[:, None] * (self._probabilities - moved)
            limited[rows, arms] += chance * moved.sum(axis=1)
        return limited


def _values(probabilities: Floats, scores: Floats, costs: Floats) -> Floats:
    """Return the scores with their gaps filled, and with -inf for an arm that is not on offer.

    An arm that the policy gives without a score, such as an untried one, counts as the row's best. Any other arm
    without a score is one that the log does not support there, and is a last resort.
    """
    best = np.fmax.reduce(scores, axis=1, keepdims=True)
    values = np.where(np.isnan(scores) & ((probabilities > 0) | np.isnan(best)), np.nan_to_num(best), scores)
    last_resort = np.nanmin(values) - 1e6 * (np.nanmax(values) - np.nanmin(values) or 1)
    return np.where(np.isnan(costs), -np.inf, np.nan_to_num(values, nan=last_resort))


def _hull(values: Floats, costs: Floats) -> tuple[Ints, Floats]:
    """Return each row's arm after each step, and the step's price, both (n, steps).

    The first step is free, and goes to the row's best arm. A row with fewer steps repeats its last arm.
    """
    rows = np.arange(len(values))
    arms = [np.where(values == values.max(axis=1, keepdims=True), costs, np.inf).argmin(axis=1)]
    prices = [np.zeros(len(values))]
    while ((saved := costs[rows, arms[-1]][:, None] - costs) > 0).any():
        lost = values[rows, arms[-1]][:, None] - values
        slopes = np.divide(lost, saved, out=np.full(saved.shape, np.inf), where=saved > 0)
        arms.append(np.where((saved > 0).any(axis=1), slopes.argmin(axis=1), arms[-1]))
        prices.append(np.maximum(slopes.min(axis=1), prices[-1]))  # rounding must not reorder a row's steps
    return np.column_stack(arms), np.column_stack(prices)
