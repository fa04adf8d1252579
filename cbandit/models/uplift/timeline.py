"""Records when each of a served `uplift` policy's rows was decided, and cuts the rows into periods."""

from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.state import NOT_FINITE, Shape, Within

_FEWEST_ROWS = 400  # in a period, roughly
_LEAST_SHARE = 0.01  # of all rows, likewise
_GROWTH = 0.3  # a period has about this share of the rows that come after it, so the latest are the shortest
_LEAP = 0.3  # the rise in the rows' weight that marks a change
_MOST_GROUPS = 8
_MOST_UNITS = (
    10  # the unit of time is a typical batch, unless all the rows would then span more units than this
)


class Timeline(NamedTuple):
    """What is known about the decision of each of n rows, beyond its context and arm."""

    times: Annotated[Floats, Shape("n"), NOT_FINITE]  # NaN where unknown
    # Each arm's probability under the logging policy, or NaN where unknown. Items have no columns here.
    probabilities: Annotated[Floats, Shape("n", "arms"), NOT_FINITE]
    batches: Annotated[Ints, Shape("n"), Within(0)]  # the number of the refit that first learned the row
    # What the fit before that one predicted beyond its linear terms: for any arm, and then for the row's own.
    remainders: Annotated[Floats, Shape("n", 2)]
    weights: Annotated[Floats, Shape("n")]  # how much the row counted in the latest fit, from 0 to 1

    @classmethod
    def of(cls, n_rows: int, times: Floats | None, n_arms: int) -> Timeline:
        """Start the record of rows that no refit has learned yet."""
        return cls(
            np.full(n_rows, np.nan) if times is None else times.copy(),
            np.full((n_rows, n_arms), np.nan),
            np.zeros(n_rows, np.int64),
            np.zeros((n_rows, 2)),
            np.ones(n_rows),
        )

    def with_arms(self, n_arms: int) -> Timeline:
        extra = n_arms - self.probabilities.shape[1]
        return self._replace(probabilities=np.pad(self.probabilities, ((0, 0), (0, extra))))

    def periods(self) -> tuple[list[Ints], Floats]:
        """Cut the rows into periods, oldest first. Also returns the time between each and the one before, in units.

        Rows of one time stay together. A row with no time counts as later than all that had arrived before it.
        """
        n = len(self.times)
        is_known = ~np.isnan(self.times)
        latest_so_far = np.nan_to_num(np.fmax.accumulate(self.times), nan=-np.inf, neginf=None)
        times = np.where(is_known, self.times, latest_so_far)
        ties = np.where(is_known, -1, self.batches)
        order = np.lexsort((ties, times))
        may_cut = np.flatnonzero((times[order][1:] != times[order][:-1]) | (np.diff(ties[order]) != 0)) + 1
        cuts = self._cuts(order, may_cut)
        periods = np.split(order, cuts)

        # Time is the share of the rows that have passed and, if all have times, equally the share of their span.
        clock = np.empty(n)
        clock[order] = np.arange(n) / n
        if is_known.all() and np.ptp(times):
            clock = (clock + (times - times.min()) / np.ptp(times)) / 2
        unit = max(1 / (self.batches.max() + 1), 1 / _MOST_UNITS)
        middles = np.array([clock[rows].mean() for rows in periods])
        spans = np.array([np.ptp(clock[rows]) for rows in periods])
        # A period is taken to be steady within, so it counts as at most twice as long as the one that follows it.
        gaps = np.diff(middles) - np.maximum(spans[:-1] - 2 * spans[1:], 0) / 2
        return periods, np.r_[0, gaps.clip(0)] / unit

    def by_batch(self, rows: Ints) -> list[Ints]:
        """Group rows by their batch. If the batches are many, neighbouring ones share a group."""
        ranks = np.unique(self.batches[rows], return_inverse=True)[1]
        n_batches = int(ranks.max()) + 1
        groups = ranks * min(_MOST_GROUPS, n_batches) // n_batches
        return [rows[groups == group] for group in range(groups.max() + 1)]

    def _cuts(self, order: Ints, may_cut: Ints) -> list[int]:
        """Choose among the places where the ordered rows `may_cut`, working back from the latest.

        A place where the weights leap is preferred, so that a change that has been found is not blurred later. Next
        comes one where a batch starts.
        """
        n = len(order)
        bounds = np.r_[0, may_cut, n]
        weights, batches = (
            np.add.reduceat(each[order], bounds[:-1]) / np.diff(bounds)
            for each in (self.weights, self.batches)
        )
        preferred = may_cut[np.diff(weights) > _LEAP], may_cut[np.diff(batches) > 0.5], may_cut
        cuts = [n]
        while len(may_cut) and may_cut[0] < cuts[-1]:
            end = cuts[-1]
            size = max(_FEWEST_ROWS, _LEAST_SHARE * n, _GROWTH * (n - end))
            near = [places[(places >= end - 1.5 * size) & (places <= end - size / 2)] for places in preferred]
            further = may_cut[may_cut < end - size][-1:]
            close = preferred[0][(preferred[0] > end - size / 2) & (preferred[0] < end)][:1]
            places = next((places for places in (close, *near, further) if len(places)), None)
            if places is None:
                break
            cuts.append(int(places[np.abs(places - (end - size)).argmin()]))
        return cuts[:0:-1]
