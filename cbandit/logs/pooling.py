"""Pools the replications of a run on one log into one set of tables.

Replications differ in their folds and random draws, but share the log's sampling error. So they are pooled by
medians, and more of them do not narrow an interval.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from cbandit.core.policy_names import ALWAYS, LOGGED, RANDOM, is_single_arm
from cbandit.logs.corrections import Families, corrected, gated, rows_to_settle
from cbandit.logs.estimators import Estimate, Overlap
from cbandit.logs.records import Change, LoggedReport, Report, Row, Turn

_NEARLY_ALL = 0.995
"""A policy that gives one arm to this share of the rows is spoken of as that arm."""
_NEGLIGIBLE = 1e-3
"""Two policies count as the same if their difference is surely below this share of the log's own interval."""


@dataclass(frozen=True)
class Pooled:
    """Every policy's results on a log, pooled over the replications.

    Higher is better. Policies are in descending order of their doubly robust value, with those of poor overlap last.
    """

    estimates: pd.DataFrame  # policy, and the fields of Estimate
    overlap: pd.DataFrame  # the fields of Overlap, indexed by policy
    comparisons: pd.DataFrame  # policy, other, difference, low, high, p_value, standard_error
    best_arm: str | None  # the `always:` policy that looks best, of those that the log supports
    families: Families  # what the comparisons are corrected for
    favourite: str | None  # the `always:` policy of the arm that most logged rows got, if any
    change: Change | None  # a change in the arms' order over time, if one was found
    default: str | None  # the policy that wins unless another is shown to beat it
    baseline: str | None  # the `always:` policy that stands for doing nothing
    budget: float  # the share of rows that may get another arm than the baseline
    over_budget: list[str]  # the policies that treat more rows than that, or exceed the cost limit
    reports: dict[str, list[Report]]  # each policy's report in each replication
    reference: str | None = None  # the context-free policy to compare with, where arms come and go

    @property
    def logged(self) -> LoggedReport:
        """The logging policy's report in the first replication."""
        return cast(LoggedReport, self.reports[LOGGED][0])

    @property
    def cost_limit(self) -> float | None:
        return self.logged.get("cost_limit")

    @property
    def is_rationed(self) -> bool:
        """Whether there is a budget or a cost limit."""
        return self.budget < 1 or self.cost_limit is not None

    @property
    def turn(self) -> Turn | None:
        """The time from which the winner stopped working, if most replications found one. It is their median."""
        turns = [cast(LoggedReport, report).get("turn") for report in self.reports[LOGGED]]
        found = sorted(filter(None, turns), key=lambda turn: turn["since"])
        return found[len(found) // 2] if 2 * len(found) > len(turns) else None

    @property
    def supported(self) -> list[str]:
        """The policies that the log overlaps enough for an estimate, best first."""
        return list(self.overlap.index[self.overlap["fault"] == ""])

    @property
    def arms(self) -> list[str]:
        """Every `always:` policy, supported or not."""
        return [name for name in self.overlap.index if is_single_arm(name)]

    @property
    def rival(self) -> str:
        """What a policy must beat to be worth adopting: the log or, if that is over the budget, the baseline."""
        is_replaced = LOGGED in self.over_budget and self.baseline in self.supported
        return self.baseline if self.baseline and is_replaced else LOGGED

    @property
    def harmful(self) -> list[str]:
        """The `always:` policies that are shown to be worse than the baseline, the worst last."""
        if self.baseline is None:
            return []
        gains = {arm: self.gain(arm, self.baseline) for arm in self.arms}
        return [arm for arm, gain in gains.items() if gain is not None and gain["high"] < 0]

    @property
    def proven_within_budget(self) -> list[str]:
        """The policies within the budget that are shown to beat the baseline, best first."""
        affordable = [name for name in self.supported if name not in (LOGGED, *self.over_budget)]
        return [name for name in affordable if self.baseline and beats(self, name, self.baseline)]

    def acts_as(self, policy: str) -> str:
        """Return the supported `always:` policy of the arm that a policy gives to nearly every row, or else itself."""
        shares = self.shares(policy)
        if len(shares) and shares.iloc[0] >= _NEARLY_ALL and ALWAYS + shares.index[0] in self.supported:
            return f"{ALWAYS}{shares.index[0]}"
        return policy

    def lead_over_random_targeting(self, policy: str) -> list[float] | None:
        """Return the (gain, low, high) of spending the budget in a policy's order and not at random, if known."""
        curve = self.breakdown(policy, "curve", ["treated"])
        leads = curve.reindex(columns=["lead", "lead_low", "lead_high"]).dropna()
        leads = leads[leads["lead_high"] > leads["lead_low"]]
        return leads.iloc[0].tolist() if len(leads) else None

    def gain(self, policy: str, other: str) -> pd.Series[float] | None:
        """Return the gain of `policy` over `other`, whichever way round they were compared, or None if they were not.

        It has the numeric columns of `comparisons`, starting with difference, low and high.
        """
        over_other = self.against(other)
        if policy in over_other.index:
            return over_other.drop(columns="other").T[policy]
        over_policy = self.against(policy)
        if other in over_policy.index:
            row = over_policy.drop(columns="other").T[other]
            row[["difference", "low", "high"]] = -row[["difference", "high", "low"]].to_numpy()
            return row
        return None

    def rows_to_settle(self, policy: str, other: str, rows: int) -> float | None:
        """Return the rows that would settle a comparison, to two figures. None if it is settled or was not made."""
        gain = self.gain(policy, other)
        if gain is None or not gain["low"] <= 0 <= gain["high"]:
            return None
        pair = (policy, other) if policy in self.against(other).index else (other, policy)
        return float(f"{rows_to_settle(rows, gain, self.families.size(*pair)):.2g}")

    def breakdown(self, policy: str, name: str, keys: Sequence[str] = ()) -> pd.DataFrame:
        """Return one table of a policy's reports, such as "segments", with medians over the replications.

        `keys` are the columns that identify a row of that table.
        """
        tables = [cast(list[Row], report.get(name, [])) for report in self.reports[policy]]
        frame = pd.DataFrame([row for table in tables for row in table])
        if frame.empty:
            return frame
        frame = frame.assign(policy=policy)
        rest = frame.drop(columns=["policy", *keys])
        aggregations = {
            key: "median" if pd.api.types.is_numeric_dtype(rest[key]) else "first" for key in rest
        }
        return frame.groupby(["policy", *keys], sort=False, as_index=False).agg(aggregations)

    def shares(self, policy: str) -> pd.Series[float]:
        """Return the share of the rows that a policy gives to each arm, averaged over replications, greatest first."""
        shares = pd.DataFrame([report.get("shares", {}) for report in self.reports[policy]]).fillna(0).mean()
        return shares.sort_values(ascending=False, kind="stable")

    def estimator(self, name: str) -> pd.DataFrame:
        """Return one estimator's rows of `estimates`, indexed by policy."""
        return self.estimates[self.estimates["estimator"] == name].set_index("policy")

    def against(self, other: str) -> pd.DataFrame:
        """Return the rows of `comparisons` against one rival, indexed by policy."""
        return self.comparisons[self.comparisons["other"] == other].set_index("policy")


def pool(reports: Sequence[tuple[str, Report]], veto: str = "", context_free: Collection[str] = ()) -> Pooled:
    """Pool the (policy name, report) pairs of all replications, and correct the comparisons for their number.

    A `veto` is a fault of the whole log, such as a feature that contradicts the propensities. Then only the logging
    policy's own mean can be trusted. `context_free` names the trained policies that ignore the context.
    """
    estimates = _medians(
        [(name, *Estimate(**row)) for name, report in reports for row in report["estimates"]],
        Estimate._fields,
    )
    overlaps = pd.DataFrame([report["overlap"] for _, report in reports], [name for name, _ in reports])
    by_policy = overlaps.groupby(level=0, sort=False)
    overlap = by_policy[list(Overlap._fields[:-1])].median()
    # The commonest fault over the replications. In a tie, a fault wins over having none.
    overlap["fault"] = by_policy["fault"].agg(lambda faults: faults.mode().max())
    if veto:
        overlap.loc[overlap.index != LOGGED, "fault"] = veto
    logs = [cast(LoggedReport, report) for name, report in reports if name == LOGGED]
    unsound = ~overlap["fault"][estimates["policy"]].isin(["", "few rows", "given up"]).to_numpy()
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
    # In a near tie, replications may disagree on the best arm. Each compared the policies only with its own choice,
    # so the best arm must be one that some replication chose.
    best = next(iter([arm for arm in arms if arm in set(comparisons["other"])] or arms), None)
    baseline = logs[-1].get("baseline")
    rivals = {LOGGED, best, baseline, default, reference, *families.candidates} & set(supported)
    comparisons = comparisons[comparisons["policy"].isin(supported) & comparisons["other"].isin(rivals)]
    logged = estimates[estimates["policy"] == LOGGED].iloc[0]
    is_nothing = comparisons[["low", "high"]].abs().max(axis=1) < _NEGLIGIBLE * (
        logged["high"] - logged["low"]
    )
    comparisons.loc[is_nothing, ["difference", "low", "high", "p_value"]] = 0.0, 0.0, 0.0, 1.0
    if all(log["blind"] for log in logs):
        comparisons = gated(comparisons, {RANDOM, *context_free})

    def ordered(frame: pd.DataFrame) -> pd.DataFrame:
        places = {name: place for place, name in enumerate(order)}
        return frame.sort_values(
            "policy", key=lambda names: names.map(places), kind="stable", ignore_index=True
        )

    favourite = logs[-1]["favourite"]
    change = None if veto else _median_change(logs)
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
        {name: [report for policy, report in reports if policy == name] for name in order},
        reference if reference in supported else None,
    )


def _median_change(logs: list[LoggedReport]) -> Change | None:
    """Return the change found by the replication with the median p-value. It is None unless most found one."""
    changes = sorted((log["change"] for log in logs), key=lambda change: change["p_value"] if change else 1)
    return changes[len(changes) // 2]


def _medians(rows: list[tuple[Any, ...]], fields: tuple[str, ...]) -> pd.DataFrame:
    """Tabulate rows of (policy, *fields), and take the median of the other fields for each policy and first field."""
    frame = pd.DataFrame(rows, columns=["policy", *fields]).astype(dict.fromkeys(fields[1:], float))
    return frame.groupby(["policy", fields[0]], sort=False, as_index=False).median()


def beats(pooled: Pooled, policy: str, other: str) -> bool:
    """Return whether `policy` is shown to beat `other`.

    It is if their paired difference is significant, or if its interval for the gain over the log lies wholly above
    the other's. The second test serves pairs that were not compared directly.
    """
    gain = pooled.gain(policy, other)
    if gain is not None and gain["low"] > 0:
        return True
    policy_gain = pooled.gain(policy, LOGGED)
    other_gain = pooled.gain(other, LOGGED)
    if policy_gain is None or other_gain is None:
        return False
    return bool(policy_gain["low"] > other_gain["high"])
