"""Pools what the replications found of the user's rankings, and says it in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from cbandit.core.amounts import Units
from cbandit.core.conclusion import Gain
from cbandit.core.policy_names import LOGGED
from cbandit.logs.corrections import standing
from cbandit.logs.phrases import p_text
from cbandit.logs.pooling import Pooled
from cbandit.logs.records import Row

_STANDINGS = {1: "It is proven better", 0: "It is not shown to differ", -1: "It is proven worse"}


@dataclass(frozen=True)
class Rankings:
    """Tables of the user's rankings and of the trained policies that rank the rows, with medians over replications."""

    pooled: Pooled

    @cached_property
    def names(self) -> list[str]:
        """The user's rankings. There are none if the log has a fault that voids every estimate."""
        return list(self.pooled.logged.get("rankings", {})) if self.pooled.supported != [LOGGED] else []

    @cached_property
    def rival(self) -> str | None:
        """The trained policy that the rankings are set beside: the default, or else the best that has an area."""
        trained = [name for name in self.areas["policy"] if name not in self.names]
        return self.pooled.default if self.pooled.default in trained else next(iter(trained), None)

    @cached_property
    def areas(self) -> pd.DataFrame:
        areas = self._table("areas", "other")
        return areas.loc[areas["other"] == "", ["policy", "area", "low", "high"]].reset_index(drop=True)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """The paired differences in area: `policy` less `other`, which is always one of the user's rankings."""
        areas = self._table("areas", "other")
        return areas[areas["other"] != ""].rename(columns={"area": "difference"}).reset_index(drop=True)

    @property
    def deciles(self) -> pd.DataFrame:
        return self._table("deciles", "decile")

    @property
    def curves(self) -> pd.DataFrame:
        """The gain curves of the user's rankings alone."""
        return self._table("curve", "treated")

    def _table(self, table: str, key: str) -> pd.DataFrame:
        rows: list[Row] = []
        for policy in self.pooled.supported:
            for report in self.pooled.reports[policy]:
                trained = {policy: report["targeting"]} if "targeting" in report else {}
                for name, found in (report.get("rankings", {}) | trained).items():
                    tables: dict[str, Sequence[Row]] = dict(found)  # type: ignore[arg-type]
                    rows += [{"policy": name} | row for row in tables.get(table, ())]
        if not rows:
            return pd.DataFrame(columns=["policy", key])
        return pd.DataFrame(rows).groupby(["policy", key], sort=False, as_index=False).median()


def ranking_gains(pooled: Pooled, units: Units) -> list[Gain]:
    """Set each of the user's rankings against random targeting, and against the trained policy's ranking."""
    rankings = Rankings(pooled)
    gains = []
    for name in rankings.names:
        subject = f"Your ranking {name}"
        area = rankings.areas.set_index("policy").T[name].tolist()
        if pd.isna(area[0]):
            gains.append(Gain(subject, "cannot be judged", "The log overlaps it too little."))
            continue
        gains.append(_gain(f"{subject} against random targeting", area, "", units))
        pairs = rankings.comparisons.dropna()
        for _, pair in pairs[(pairs["policy"] == rankings.rival) & (pairs["other"] == name)].iterrows():
            lead = [-pair["difference"], -pair["high"], -pair["low"]]
            gains.append(_gain(f"{subject} against {rankings.rival}'s", lead, p_text(pair["p_value"]), units))
    return gains


def _gain(compared: str, lead: list[float], test: str, units: Units) -> Gain:
    over = f"{compared}, averaged over all budgets"
    if lead[1] == lead[2]:
        return Gain(over, "no difference", "They treat the same rows.")
    figure, interval = units.amount(*lead)
    evidence = ", ".join(filter(None, [f"95% interval: {interval}", test]))
    return Gain(over, figure, f"{_STANDINGS[standing(lead)]} ({evidence}).")
