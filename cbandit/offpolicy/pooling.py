"""Replications of one log as one set of tables.

They all share the log's sampling error, so they are pooled by medians, which more of them do not narrow.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cbandit.offpolicy.corrections import Families, corrected, gated
from cbandit.offpolicy.estimators import Estimate, Overlap
from cbandit.offpolicy.periods import Change
from cbandit.offpolicy.study import ALWAYS, LOGGED, RANDOM, Report


@dataclass(frozen=True)
class Pooled:
    """Higher is better. Policies are in order of their doubly robust value, those with poor overlap last."""

    estimates: pd.DataFrame  # policy, and the fields of Estimate
    overlap: pd.DataFrame  # the fields of Overlap, indexed by policy
    comparisons: pd.DataFrame  # policy, other, difference, low, high, p_value
    best_arm: str | None  # the `always:` policy that looks best, of those that the log supports
    families: Families  # what the comparisons are corrected for
    favourite: str | None  # the `always:` policy of an arm that the logger gave to most rows
    change: Change | None  # in the arms' order over time

    @property
    def supported(self) -> list[str]:
        return list(self.overlap.index[self.overlap["fault"] == ""])

    @property
    def arms(self) -> list[str]:
        """Every `always:` policy, supported or not."""
        return [name for name in self.overlap.index if name.startswith(ALWAYS)]

    def estimator(self, name: str) -> pd.DataFrame:
        return self.estimates[self.estimates["estimator"] == name].set_index("policy")

    def against(self, other: str) -> pd.DataFrame:
        return self.comparisons[self.comparisons["other"] == other].set_index("policy")


def pool(
    reports: Sequence[tuple[str, Report]], contradicted: bool = False, mixes: Collection[str] = ()
) -> Pooled:
    """From each policy's name and report in each replication.

    Where a feature has `contradicted` the propensities, only the logging policy's own mean can be trusted.
    `mixes` names the trained policies that ignore the row.
    """
    estimates = _medians(
        [(name, *Estimate(**row)) for name, r in reports for row in r["estimates"]], Estimate._fields
    )
    weights = pd.DataFrame([report["overlap"] for _, report in reports], [name for name, _ in reports])
    weights = weights.reindex(columns=Overlap._fields).fillna({"unjudged": 0.0})  # format 1 lacks it
    by_policy = weights.groupby(level=0, sort=False)
    overlap = by_policy[list(Overlap._fields[:-1])].median()
    overlap["fault"] = by_policy["fault"].agg(lambda faults: faults.mode().max())  # a tie goes to the fault
    if contradicted:
        overlap.loc[overlap.index != LOGGED, "fault"] = "contradicted"
    if overlap["fault"][RANDOM] not in ("", "few rows"):  # replay needs every arm to have had its chance
        estimates.loc[estimates["estimator"] == "replay", ["value", "low", "high"]] = np.nan

    values = estimates[estimates["estimator"] == "dr"].set_index("policy")["value"]
    order = sorted(overlap.index, key=lambda name: (overlap["fault"][name] != "", -values[name], name))
    supported = [name for name in order if not overlap["fault"][name]]
    arms = [name for name in supported if name.startswith(ALWAYS)]
    logs = [report for name, report in reports if name == LOGGED]
    families = Families.count(order, supported, logs)
    comparisons = _medians(
        [
            (name, row["other"], row["difference"], *corrected(row, families.size(name, row["other"])))
            for name, report in reports
            for row in report["comparisons"]
        ],
        ("other", "difference", "low", "high", "p_value"),
    )
    # Replications may disagree on a near tie, and each has compared the policies with its own choice.
    best = next(iter([arm for arm in arms if arm in set(comparisons["other"])] or arms), None)
    comparisons = comparisons[
        comparisons["policy"].isin(supported) & comparisons["other"].isin([LOGGED, best])
    ]
    if all(log.get("blind") for log in logs):
        comparisons = gated(comparisons, {RANDOM, *mixes})

    def ordered(frame: pd.DataFrame) -> pd.DataFrame:
        places = {name: place for place, name in enumerate(order)}
        return frame.sort_values(
            "policy", key=lambda names: names.map(places), kind="stable", ignore_index=True
        )

    favourite, change = logs[-1].get("favourite"), None if contradicted else _median_change(logs)
    return Pooled(
        ordered(estimates), overlap.loc[order], ordered(comparisons), best, families, favourite, change
    )


def _median_change(logs: list[Report]) -> Change | None:
    """That of the replication with the median p-value: none, unless most of them found one."""
    changes = sorted((log.get("change") for log in logs), key=lambda found: found["p_value"] if found else 1)
    return changes[len(changes) // 2]


def _medians(rows: list[tuple[Any, ...]], fields: tuple[str, ...]) -> pd.DataFrame:
    """For each policy and first field."""
    frame = pd.DataFrame(rows, columns=["policy", *fields]).astype(dict.fromkeys(fields[1:], float))
    return frame.groupby(["policy", fields[0]], sort=False, as_index=False).median()
