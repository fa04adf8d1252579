"""Replications of one log as one set of tables.

They all share the log's sampling error, so they are pooled by medians, which more of them do not narrow.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from cbandit.core.policy_names import LOGGED, RANDOM, is_single_arm
from cbandit.logs.corrections import Families, corrected, gated, rows_to_settle
from cbandit.logs.estimators import Estimate, Overlap
from cbandit.logs.records import Change, LoggedReport, Report, Row


@dataclass(frozen=True)
class Pooled:
    """Higher is better. Policies are in order of their doubly robust value, those with poor overlap last."""

    estimates: pd.DataFrame  # policy, and the fields of Estimate
    overlap: pd.DataFrame  # the fields of Overlap, indexed by policy
    comparisons: pd.DataFrame  # policy, other, difference, low, high, p_value, standard_error
    best_arm: str | None  # the `always:` policy that looks best, of those that the log supports
    families: Families  # what the comparisons are corrected for
    favourite: str | None  # the `always:` policy of an arm that the logger gave to most rows
    change: Change | None  # in the arms' order over time
    default: str | None  # the policy that wins unless another is shown to beat it
    baseline: str | None  # the `always:` policy that stands for doing nothing
    budget: float  # the share of rows that may get another arm
    over_budget: list[str]
    reports: dict[str, list[Report]]  # each policy's, by replication
    reference: str | None = None  # the policy that ignores the row, where arms come and go

    @property
    def logged(self) -> LoggedReport:
        """The logging policy's report in the first replication."""
        return cast(LoggedReport, self.reports[LOGGED][0])

    @property
    def supported(self) -> list[str]:
        return list(self.overlap.index[self.overlap["fault"] == ""])

    @property
    def arms(self) -> list[str]:
        """Every `always:` policy, supported or not."""
        return [name for name in self.overlap.index if is_single_arm(name)]

    def gain(self, policy: str, other: str) -> pd.Series[float] | None:
        """One's row of `comparisons` against the other, whichever way round they were compared."""
        if policy in (found := self.against(other)).index:
            return found.drop(columns="other").T[policy]
        if other in (found := self.against(policy)).index:
            row = found.drop(columns="other").T[other]
            row[["difference", "low", "high"]] = -row[["difference", "high", "low"]].to_numpy()
            return row
        return None

    def rows_to_settle(self, policy: str, other: str, rows: int) -> float | None:
        """To two figures, or None if the comparison is settled or was not made."""
        if (gain := self.gain(policy, other)) is None or not gain["low"] <= 0 <= gain["high"]:
            return None
        pair = (policy, other) if policy in self.against(other).index else (other, policy)
        return float(f"{rows_to_settle(rows, gain, self.families.size(*pair)):.2g}")

    def part(self, policy: str, name: str, keys: Sequence[str] = ()) -> pd.DataFrame:
        """A table of a policy's breakdown, with the replications' median for each of the `keys`."""
        tables = [cast(list[Row], report.get(name, [])) for report in self.reports[policy]]
        frame = pd.DataFrame([row for table in tables for row in table])
        if frame.empty:
            return frame
        frame = frame.assign(policy=policy)
        rest = frame.drop(columns=["policy", *keys])
        how = {key: "median" if pd.api.types.is_numeric_dtype(rest[key]) else "first" for key in rest}
        return frame.groupby(["policy", *keys], sort=False, as_index=False).agg(how)

    def shares(self, policy: str) -> pd.Series[float]:
        """Of the rows, for each arm that it gives, from the greatest."""
        shares = pd.DataFrame([report.get("shares", {}) for report in self.reports[policy]]).fillna(0).mean()
        return shares.sort_values(ascending=False, kind="stable")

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
    by_policy = weights.groupby(level=0, sort=False)
    overlap = by_policy[list(Overlap._fields[:-1])].median()
    overlap["fault"] = by_policy["fault"].agg(lambda faults: faults.mode().max())  # a tie goes to the fault
    if contradicted:
        overlap.loc[overlap.index != LOGGED, "fault"] = "contradicted"
    logs = [cast(LoggedReport, report) for name, report in reports if name == LOGGED]
    unsound = ~overlap["fault"][estimates["policy"]].isin(["", "few rows"]).to_numpy()
    estimates.loc[unsound & (estimates["estimator"] == "replay"), ["value", "low", "high"]] = np.nan

    values = estimates[estimates["estimator"] == "dr"].set_index("policy")["value"]
    order = sorted(overlap.index, key=lambda name: (overlap["fault"][name] != "", -values[name], name))
    supported = [name for name in order if not overlap["fault"][name]]
    arms = [name for name in supported if is_single_arm(name)]
    default = next((name for name, report in reports if report.get("default")), None)
    reference = next((name for name, report in reports if report.get("reference")), None)
    families = Families.count(order, supported, logs, (default is not None) + (reference is not None))
    comparisons = _medians(
        [
            (
                name,
                row["other"],
                row["difference"],
                *corrected(row, families.size(name, row["other"])),
                row["standard_error"],
            )
            for name, report in reports
            for row in report["comparisons"]
        ],
        ("other", "difference", "low", "high", "p_value", "standard_error"),
    )
    # Replications may disagree on a near tie, and each has compared the policies with its own choice.
    best = next(iter([arm for arm in arms if arm in set(comparisons["other"])] or arms), None)
    baseline = logs[-1].get("baseline")
    rivals = {LOGGED, best, baseline, default, reference, *families.candidates} & set(supported)
    comparisons = comparisons[comparisons["policy"].isin(supported) & comparisons["other"].isin(rivals)]
    if all(log["blind"] for log in logs):
        comparisons = gated(comparisons, {RANDOM, *mixes})

    def ordered(frame: pd.DataFrame) -> pd.DataFrame:
        places = {name: place for place, name in enumerate(order)}
        return frame.sort_values(
            "policy", key=lambda names: names.map(places), kind="stable", ignore_index=True
        )

    favourite, change = logs[-1]["favourite"], None if contradicted else _median_change(logs)
    return Pooled(
        ordered(estimates),
        overlap.loc[order],
        ordered(comparisons),
        best,
        families,
        favourite,
        change,
        default,
        baseline,
        logs[-1].get("budget", 1.0),
        logs[-1].get("over_budget", []),
        {name: [report for own, report in reports if own == name] for name in order},
        reference if reference in supported else None,
    )


def _median_change(logs: list[LoggedReport]) -> Change | None:
    """That of the replication with the median p-value: none, unless most of them found one."""
    changes = sorted((log["change"] for log in logs), key=lambda found: found["p_value"] if found else 1)
    return changes[len(changes) // 2]


def _medians(rows: list[tuple[Any, ...]], fields: tuple[str, ...]) -> pd.DataFrame:
    """For each policy and first field."""
    frame = pd.DataFrame(rows, columns=["policy", *fields]).astype(dict.fromkeys(fields[1:], float))
    return frame.groupby(["policy", fields[0]], sort=False, as_index=False).median()


def beats(pooled: Pooled, policy: str, other: str) -> bool:
    """By their paired difference or, where there is none, by their gains over the log lying apart."""
    if (gain := pooled.gain(policy, other)) is not None and gain["low"] > 0:
        return True
    own, rival = pooled.gain(policy, LOGGED), pooled.gain(other, LOGGED)
    return own is not None and rival is not None and bool(own["low"] > rival["high"])
