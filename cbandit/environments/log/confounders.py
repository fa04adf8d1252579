"""What is adjusted for beyond the features: the dates, repeating ids and pooled levels that they leave out."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbandit.analysis.offpolicy.leaks import gives_reward_away
from cbandit.arrays import Bools, Floats, Ints
from cbandit.environments.log.association import agreement, dependence, dependence_of_arms, levels_of
from cbandit.environments.log.times import DAY, Times
from cbandit.environments.log.units import KEEPS_AN_ARM_UNAIDED

_RELATED = 2.5  # in standard errors
_SURELY_RELATED = 3.1
_ROWS_TO_SPARE = 10  # with this many rows, a level's own mean adds at most a tenth to the variance
_PERIODS = 30
_LAST_REAL_DATE = 7e9  # in 2191. Databases write 1900, 1970 or 9999 for never


@dataclass(frozen=True)
class Confounders:
    columns: tuple[str, ...]  # those behind `factors`
    factors: tuple[Ints, ...]  # each (n,), with levels numbered from 0
    dates: Floats  # (n, m): the dates that go with the action, as ranks from 0 to 1
    suspects: tuple[str, ...]  # left alone, as they may have been recorded after the action


@dataclass(frozen=True)
class ConfounderSearch:
    actions: Ints
    outcomes: Floats
    draws: Floats

    def find(
        self, ids: Mapping[str, pd.Series], dates: Mapping[str, Times], time: Times | None
    ) -> Confounders:
        """`time` is the one that the user named, which is above suspicion, and tells which dates came later."""
        factors: dict[str, list[Ints]] = {}
        ranks, suspects = [], []
        for name, column in ids.items():
            levels = levels_of(column)
            if self._blanks_tell(levels < 0) or gives_reward_away(column, self.outcomes):
                suspects.append(name)
            elif self._matters(levels + 1):
                if agreement(levels, self.actions, self.draws).kappa < KEEPS_AN_ARM_UNAIDED:
                    factors[name] = [levels + 1]
                else:  # a creative's id, say, which only names the arm
                    suspects.append(name)
        for name, times in dates.items():
            values = pd.Series(times.values)
            if times is not time:
                values = values.where(values.between(DAY, _LAST_REAL_DATE))
                if self._came_later(values, time):
                    suspects.append(name)
                    continue
            cuts = _periods(values, times.calendar)
            factors[name] = [levels for levels in cuts if self._matters(levels)]
            if any(dependence_of_arms(levels, self.actions, self.draws) > _RELATED for levels in cuts):
                ranks.append(values.rank(pct=True).fillna(-1).to_numpy())
        return Confounders(
            tuple(name for name, found in factors.items() if found),
            tuple(levels for found in factors.values() for levels in found),
            np.array(ranks, np.float64).reshape(len(ranks), len(self.actions)).T,
            tuple(suspects),
        )

    def _matters(self, levels: Ints) -> bool:
        """It goes with the action or, where adjusting costs little, with the reward."""
        sizes = np.bincount(levels)
        if sizes[1:].max(initial=0) < 2:
            return False
        if dependence_of_arms(levels, self.actions, self.draws) > _RELATED:
            return True
        roomy = self.draws.sum() >= _ROWS_TO_SPARE * np.count_nonzero(sizes)
        return bool(roomy) and dependence(levels, self.outcomes, self.draws) > _RELATED

    def _blanks_tell(self, blank: Bools) -> bool:
        levels = blank.astype(np.int64)
        by_arm = dependence_of_arms(levels, self.actions, self.draws)
        by_reward = dependence(levels, np.asarray(pd.Series(self.outcomes).rank()), self.draws)
        return max(by_arm, by_reward) > _SURELY_RELATED

    def _came_later(self, values: pd.Series, time: Times | None) -> bool:
        if time is not None and time.calendar and np.mean(values > time.values + DAY) > 0.05:
            return True
        return self._blanks_tell(values.isna().to_numpy()) or gives_reward_away(values, self.outcomes)


def _periods(values: pd.Series, calendar: bool) -> list[Ints]:
    """The days, or stretches with equal rows if days are too few or too thin; and the hour. 0 is for blanks."""
    steps = values // DAY if calendar else values
    if not _PERIODS / 3 <= steps.nunique() <= max(_PERIODS, len(values) / _ROWS_TO_SPARE):
        steps = values.rank(method="min", pct=True) * _PERIODS // 1 if values.nunique() > _PERIODS else values
    cuts = [steps, values % DAY // 3600] if calendar else [steps]
    return [levels_of(cut) + 1 for cut in cuts]
