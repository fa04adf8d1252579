"""Finds confounders that the features leave out: dates, ids that repeat, and the pooled levels of categories.

Policies never see these columns, but the estimates are adjusted for them when the propensities are estimated.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.logs.leaks import gives_reward_away
from cbandit.logs.reading.association import agreement, dependence, dependence_of_arms, levels_of
from cbandit.logs.reading.times import DAY, Times
from cbandit.logs.reading.units import UNIT_KAPPA_WITHOUT_PROPENSITIES

_RELATED_Z = 2.5
"""The z-score above which a column counts as related to the action or the reward."""
_SURELY_RELATED_Z = 3.1
"""The stricter z-score for treating a column as suspect, or as an id in disguise."""
_ROWS_TO_SPARE = 10
"""With this many rows in a level, estimating the level's own mean adds at most a tenth to the variance."""
_PERIODS = 30
"""Time is cut into this many periods where its own steps are too few or too fine."""
# An id in disguise has at least this many levels, and this many rows a level on average. If it is text, it averages
# fewer than this many words.
_FEWEST_IDS = 10
_ROWS_FOR_AN_ID = 4
_WORDS_IN_A_NAME = 4
_DETERMINING_KAPPA = 0.9
"""The kappa above which a date all but determines the action."""
_LAST_REAL_DATE = 7e9
"""A time in 2191, in seconds since 1970. Databases write 1900, 1970 or 9999 to mean never."""
_LATER_DATE_NAME = re.compile(
    r"updated|modified|paid|payment|refund|shipped|deliver|conver(t|sion)|cancel|churn|closed|resolved|discharge",
    re.IGNORECASE,
)
"""Matches the names of dates that are usually recorded after the action."""


@dataclass(frozen=True)
class Confounders:
    """The columns to adjust for, and those that were passed over or deserve a warning."""

    columns: tuple[str, ...]  # the columns that `factors` come from. A date may give several factors
    factors: tuple[Ints, ...]  # each (n,), with levels numbered from 0
    dates: Floats  # (n, m): the dates that predict the action, as ranks from 0 to 1, or -1 if blank
    suspects: tuple[str, ...]  # not adjusted for, as they may have been recorded after the action
    settling: tuple[str, ...]  # dates that all but determine the action


@dataclass(frozen=True)
class ConfounderSearch:
    """Tests columns for association with a log's actions and rewards."""

    actions: Ints
    outcomes: Floats
    draws: Floats  # (n,): how many independent draws of the action each row is worth

    def find(
        self, ids: Mapping[str, pd.Series], dates: Mapping[str, Times], time: Times | None
    ) -> Confounders:
        """Choose which of the ids and dates to adjust for.

        `time` is the one of the dates that says when the decisions were made, if that is known.
        """
        factors: dict[str, list[Ints]] = {}
        ranks, suspects, settling = [], [], []
        for name, column in ids.items():
            levels = levels_of(column)
            largest_level = np.bincount(levels + 1, self.draws)[1:].max(initial=0)
            if largest_level < 2 or column.dropna().is_unique:
                continue
            if self._may_follow_action(column) or self._kappa(levels) >= UNIT_KAPPA_WITHOUT_PROPENSITIES:
                suspects.append(name)
            elif self._predicts_action(levels + 1) or self._cheaply_predicts_reward(levels + 1):
                factors[name] = [levels + 1]
        for name, times in dates.items():
            values = _without_placeholders(times)
            if not times.named and (
                self._may_follow_action(values) or _came_later(times, dates.values(), time)
            ):
                suspects.append(name)
                continue
            cuts = _periods(values, times.calendar)
            # A date that predicts only the reward may be a consequence of it, unless it is the time of the decision.
            factors[name] = [
                cut
                for cut in cuts
                if self._predicts_action(cut) or (times is time and self._cheaply_predicts_reward(cut))
            ]
            if self._predicts_action(cuts[0]):
                ranks.append(values.rank(pct=True).fillna(-1))
                if self._kappa(cuts[0]) > _DETERMINING_KAPPA:
                    settling.append(name)
        return Confounders(
            tuple(name for name, found in factors.items() if found),
            tuple(levels for found in factors.values() for levels in found),
            np.array(ranks, np.float64).reshape(len(ranks), len(self.actions)).T,
            tuple(suspects),
            tuple(settling),
        )

    def is_disguised_id(self, column: pd.Series) -> bool:
        """Return whether a column that was read as a measurement or as prose is really an id, such as a store.

        An id repeats and predicts the action. If it is text, it is short. If it is a number, its effect is no smooth
        trend: neighbouring values favour different arms.
        """
        levels = column.factorize(sort=True)[0].astype(np.int64)
        if not _FEWEST_IDS <= levels.max() + 1 <= len(levels) / _ROWS_FOR_AN_ID:
            return False
        if dependence_of_arms(levels + 1, self.actions, self.draws) < _SURELY_RELATED_Z:
            return False
        if not pd.api.types.is_numeric_dtype(column):
            return bool(column.str.count(" ").mean() < _WORDS_IN_A_NAME - 1)
        table = np.zeros((levels.max() + 2, self.actions.max() + 1))
        np.add.at(table, (levels, self.actions), self.draws)
        expected = np.outer(table[:-1].sum(axis=1), table.sum(axis=0) / table.sum())
        residuals = (table[:-1] - expected) / np.sqrt(expected)
        # The Pearson residuals of neighbouring values have a correlation under 1/4.
        return bool(np.sum(residuals[1:] * residuals[:-1]) < np.sum(residuals**2) / 4)

    def _predicts_action(self, levels: Ints) -> bool:
        return dependence_of_arms(levels, self.actions, self.draws) > _RELATED_Z

    def _cheaply_predicts_reward(self, levels: Ints) -> bool:
        """Return whether the levels predict the reward, and have enough rows each to be adjusted for cheaply.

        Such a column biases the estimates even if its effect on the action is too weak to detect.
        """
        has_enough_rows = self.draws.sum() >= _ROWS_TO_SPARE * np.count_nonzero(np.bincount(levels))
        return bool(has_enough_rows) and dependence(levels, self.outcomes, self.draws) > _RELATED_Z

    def _kappa(self, levels: Ints) -> float:
        """Return Fleiss's kappa for the arms within the levels, or 0 if it is not surely above chance."""
        kappa, z = agreement(levels, self.actions, self.draws)
        return kappa if z > _SURELY_RELATED_Z else 0.0

    def _may_follow_action(self, column: pd.Series) -> bool:
        return self._blanks_are_informative(column.isna().to_numpy()) or gives_reward_away(
            column, self.outcomes
        )

    def _blanks_are_informative(self, blank: Bools) -> bool:
        """Return whether being blank is surely related to the action or to the reward."""
        if not blank.any():
            return False
        levels = blank.astype(np.int64)
        by_arm = dependence_of_arms(levels, self.actions, self.draws)
        by_reward = dependence(levels, np.asarray(pd.Series(self.outcomes).rank()), self.draws)
        return max(by_arm, by_reward) > _SURELY_RELATED_Z


def _without_placeholders(times: Times) -> pd.Series:
    """Return the times with placeholders such as 1970 or 9999 as NaN, unless the user named the column as the time."""
    values = pd.Series(times.values)
    return values if times.named else values.where(values.between(DAY, _LAST_REAL_DATE))


def _came_later(times: Times, dates: Iterable[Times], time: Times | None) -> bool:
    """Return whether a date seems to have been recorded after the decision.

    It does if its name says so, if it often trails the time that the user named, or if it trails another date and
    moves with it.
    """
    if times is not time and _LATER_DATE_NAME.search(times.column):
        return True
    for other in dates:
        if other is times or not other.calendar or (times is time and not other.named):
            continue
        values = _without_placeholders(times)
        earlier = _without_placeholders(other)
        lag = (values // DAY - earlier // DAY).dropna()
        often_trails = (lag > 0).mean() > 0.05
        if often_trails and (other.named or (lag.min() >= 0 and lag.std() < values.std() / DAY)):
            return True
    return False


def _periods(values: pd.Series, calendar: bool) -> list[Ints]:
    """Return several ways to cut time into levels, each with level 0 for blanks.

    The first is into consecutive periods with enough rows each. Calendar times are also cut by day, weekday and hour.
    """
    steps = values // DAY if calendar else values
    cuts = [steps, steps % 7, values % DAY // 3600] if calendar else [steps]
    if values.nunique() > _PERIODS and not _PERIODS / 3 <= steps.nunique() <= len(values) / _ROWS_TO_SPARE:
        cuts.insert(0, values.rank(method="min", pct=True) * _PERIODS // 1)
    return [levels_of(cut) + 1 for cut in cuts]
