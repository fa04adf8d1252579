"""What is adjusted for beyond the features: the dates, repeating ids and pooled levels that they leave out."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.logs.leaks import gives_reward_away
from cbandit.logs.reading.association import agreement, dependence, dependence_of_arms, levels_of
from cbandit.logs.reading.times import DAY, Times
from cbandit.logs.reading.units import KEEPS_AN_ARM_UNAIDED

_RELATED = 2.5  # in standard errors
_SURELY_RELATED = 3.1
_ROWS_TO_SPARE = 10  # with this many rows, a level's own mean adds at most a tenth to the variance
_PERIODS = 30
_FEWEST_IDS = 10
_ROWS_FOR_AN_ID = 4
_WORDS_IN_A_NAME = 4
_SETTLES = 0.9  # the kappa from which a date all but settles the action
_LAST_REAL_DATE = 7e9  # in 2191. Databases write 1900, 1970 or 9999 for never
_AFTERWARDS = re.compile(
    r"updated|modified|paid|payment|refund|shipped|deliver|conver(t|sion)|cancel|churn|closed|resolved|discharge",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Confounders:
    columns: tuple[str, ...]  # those behind `factors`
    factors: tuple[Ints, ...]  # each (n,), with levels numbered from 0
    dates: Floats  # (n, m): the dates that go with the action, as ranks from 0 to 1
    suspects: tuple[str, ...]  # left alone, as they may have been recorded after the action
    settling: tuple[str, ...]  # dates that all but settle the action


@dataclass(frozen=True)
class ConfounderSearch:
    actions: Ints
    outcomes: Floats
    draws: Floats

    def find(
        self, ids: Mapping[str, pd.Series], dates: Mapping[str, Times], time: Times | None
    ) -> Confounders:
        """`time` is the one of the dates that says when the decisions were made, if that is known."""
        factors: dict[str, list[Ints]] = {}
        ranks, suspects, settling = [], [], []
        for name, column in ids.items():
            levels = levels_of(column)
            if np.bincount(levels + 1, self.draws)[1:].max(initial=0) < 2 or column.dropna().is_unique:
                continue
            if self._suspect(column) or self._kappa(levels) >= KEEPS_AN_ARM_UNAIDED:
                suspects.append(name)
            elif self._sways(levels + 1) or self._cheaply_predicts(levels + 1):
                factors[name] = [levels + 1]
        for name, times in dates.items():
            values = _real(times)
            if not times.named and (self._suspect(values) or _came_later(times, dates.values(), time)):
                suspects.append(name)
                continue
            cuts = _periods(values, times.calendar)
            # A date that goes with the reward alone may be a consequence of it, unless it is the decision's own.
            factors[name] = [
                c for c in cuts if self._sways(c) or (times is time and self._cheaply_predicts(c))
            ]
            if self._sways(cuts[0]):
                ranks.append(values.rank(pct=True).fillna(-1))
                settling += [name] * (self._kappa(cuts[0]) > _SETTLES)
        return Confounders(
            tuple(name for name, found in factors.items() if found),
            tuple(levels for found in factors.values() for levels in found),
            np.array(ranks, np.float64).reshape(len(ranks), len(self.actions)).T,
            tuple(suspects),
            tuple(settling),
        )

    def disguised_id(self, column: pd.Series) -> bool:
        """A store's number that passed for a measurement, or its name for prose. Either repeats and sways the
        action. A name is short, and a number's neighbours lean to other arms than it does."""
        levels = column.factorize(sort=True)[0].astype(np.int64)
        if not _FEWEST_IDS <= levels.max() + 1 <= len(levels) / _ROWS_FOR_AN_ID:
            return False
        if dependence_of_arms(levels + 1, self.actions, self.draws) < _SURELY_RELATED:
            return False
        if not pd.api.types.is_numeric_dtype(column):
            return bool(column.str.count(" ").mean() < _WORDS_IN_A_NAME - 1)
        table = np.zeros((levels.max() + 2, self.actions.max() + 1))
        np.add.at(table, (levels, self.actions), self.draws)
        expected = np.outer(table[:-1].sum(axis=1), table.sum(axis=0) / table.sum())
        leanings = (table[:-1] - expected) / np.sqrt(expected)
        return bool(np.sum(leanings[1:] * leanings[:-1]) < np.sum(leanings**2) / 4)

    def _sways(self, levels: Ints) -> bool:
        return dependence_of_arms(levels, self.actions, self.draws) > _RELATED

    def _cheaply_predicts(self, levels: Ints) -> bool:
        """A sway on the action that is too weak to show still biases, if the column goes with the reward."""
        roomy = self.draws.sum() >= _ROWS_TO_SPARE * np.count_nonzero(np.bincount(levels))
        return bool(roomy) and dependence(levels, self.outcomes, self.draws) > _RELATED

    def _kappa(self, levels: Ints) -> float:
        kappa, z = agreement(levels, self.actions, self.draws)
        return kappa if z > _SURELY_RELATED else 0.0

    def _suspect(self, column: pd.Series) -> bool:
        return self._blanks_tell(column.isna().to_numpy()) or gives_reward_away(column, self.outcomes)

    def _blanks_tell(self, blank: Bools) -> bool:
        if not blank.any():
            return False
        levels = blank.astype(np.int64)
        by_arm = dependence_of_arms(levels, self.actions, self.draws)
        by_reward = dependence(levels, np.asarray(pd.Series(self.outcomes).rank()), self.draws)
        return max(by_arm, by_reward) > _SURELY_RELATED


def _real(times: Times) -> pd.Series:
    values = pd.Series(times.values)
    return values if times.named else values.where(values.between(DAY, _LAST_REAL_DATE))


def _came_later(times: Times, dates: Iterable[Times], time: Times | None) -> bool:
    """By its name, or as it trails the time that the user named, or trails another date and moves with it."""
    if times is not time and _AFTERWARDS.search(times.column):
        return True
    for other in dates:
        if other is times or not other.calendar or (times is time and not other.named):
            continue
        own, earlier = _real(times), _real(other)
        lag = (own // DAY - earlier // DAY).dropna()
        if (lag > 0).mean() > 0.05 and (other.named or (lag.min() >= 0 and lag.std() < own.std() / DAY)):
            return True
    return False


def _periods(values: pd.Series, calendar: bool) -> list[Ints]:
    """Ways to cut time, with 0 for blanks. The first is into consecutive periods with enough rows each."""
    steps = values // DAY if calendar else values
    cuts = [steps, steps % 7, values % DAY // 3600] if calendar else [steps]
    if values.nunique() > _PERIODS and not _PERIODS / 3 <= steps.nunique() <= len(values) / _ROWS_TO_SPARE:
        cuts.insert(0, values.rank(method="min", pct=True) * _PERIODS // 1)
    return [levels_of(cut) + 1 for cut in cuts]
