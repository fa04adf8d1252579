"""Builds the findings of a run on a log, with figures in the user's own units and sign."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cbandit.core.offers import MAX_ARMS
from cbandit.core.policy_names import LOGGED, is_baseline, is_single_arm
from cbandit.core.wording import counted, figure, span
from cbandit.logs.conclusion import conclude, limits, measure_name, veto_of
from cbandit.logs.estimators import ESTIMATORS
from cbandit.logs.notes import correction_note, replay_notes
from cbandit.logs.phrases import interval_texts, limit_text, period_name, signed_text
from cbandit.logs.pooling import Pooled, pool
from cbandit.logs.records import Change, LogFacts
from cbandit.report import plots
from cbandit.report.findings import Findings, Picture, TextTable
from cbandit.report.log_breakdown import break_down, gain_heading
from cbandit.report.log_outcomes import outcomes_section
from cbandit.report.log_page import LogFindings, fixed_policies, glossary
from cbandit.report.log_rankings import rankings_section
from cbandit.report.log_spending import spending_section
from cbandit.report.styles import BLUE, INK, ORANGE
from cbandit.runs.folder import Run
from cbandit.runs.records import PolicyRecord

_ARMS_SHOWN = 6
"""The most single arms in the main tables."""
_ARMS_DRAWN = 40
"""The most single arms in the plot."""


def log_findings(run: Run) -> Findings:
    """Pool a run's replications, draw the conclusion, and build the tables and plots."""
    replications = list(zip(*run.records.values(), strict=True))
    records = replications[-1]
    facts: LogFacts = records[0].results["log"]
    contextual = {record.name for record in records if record.results["contextual"]}
    context_free = {record.name for record in records} - contextual
    whole = pool(_named_reports(replications), veto_of(facts), context_free)
    recent = None
    if turn := whole.turn:
        # Replications may put the turn at other times, and only results on the same rows can be pooled.
        agreeing = [
            records
            for records in replications
            if all("recent" in record.results for record in records)
            and records[0].results["baselines"][LOGGED]["turn"]["since"] == turn["since"]
        ]
        recent = pool(_named_reports(agreeing, "recent"), veto_of(facts), context_free) if agreeing else None
    pooled = recent or whole  # the results that the advice follows
    manifest = run.manifest
    rows = facts["rows"]
    sign = facts["sign"]
    conclusion = conclude(whole, contextual, facts, recent)
    measure = measure_name(facts)
    direction = "" if sign > 0 else ", lower is better"
    estimates = _estimates_frame(whole, sign)
    frames = {"estimates": estimates, "comparisons": _comparisons_frame(whole, sign)}
    period = ""
    if recent and turn:
        period = f" from {turn['label']} on"
        frames |= {
            "recent_estimates": _estimates_frame(recent, sign),
            "recent_comparisons": _comparisons_frame(recent, sign),
        }

    shown = _listed_policies(pooled, _ARMS_SHOWN)
    all_policies = list(whole.overlap.index)
    notes = limits(pooled, facts) + replay_notes(whole) + correction_note(pooled)
    if facts.get("sequential"):
        notes.append(
            "Every interval is a confidence sequence, which holds however often the log is evaluated."
        )
    if n_intermittent := pooled.logged["unsteady_arms"]:
        notes.append(
            f"There is no always:ARM for {counted(n_intermittent, 'arm')}. That takes an arm that is on offer in every "
            f"row, in a log of at most {MAX_ARMS}."
        )
    if pooled.is_rationed:
        notes.append(f"Each trained policy is held to {limit_text(pooled)}.")
    breakdown = break_down(pooled, whole, conclusion.winner, shown, measure)
    optional = [
        outcomes_section(pooled, shown),
        spending_section(pooled, conclusion.winner, shown, measure, gain_heading(pooled)),
        rankings_section(pooled, breakdown.frames.get("gain_curve"), gain_heading(pooled)),
    ]
    sections = [section for section in optional if section]
    replayed = not whole.estimator("replay").empty
    if n_hidden := len(all_policies) - len(shown):
        notes.insert(
            0, f"The tables leave out {counted(n_hidden, 'arm')}. estimates.csv and the report have all."
        )
    tables = [
        TextTable(
            f"Mean {measure}{period}{direction}: doubly robust, with 95% intervals",
            _headline_table(pooled, shown, sign),
        ),
        TextTable(
            "Overlap with the log" + (", and replay from a cold start" if replayed else ""),
            _overlap_table(whole, estimates, shown),
        ),
        *(table for section in sections for table in section.tables),
        *breakdown.checks,
        *breakdown.budgets,
        *breakdown.tables,
        TextTable(
            "Every estimator, with 95% intervals", _estimators_table(estimates, all_policies), detail=True
        ),
    ]
    if len(whole.comparisons):
        tables.append(
            TextTable("Every comparison, corrected", _comparisons_table(whole, rows), labels=2, detail=True)
        )
    if recent:
        title = f"Mean {measure} over the whole log{direction}, as in the tables below"
        tables.insert(1, TextTable(title, _headline_table(whole, shown, sign)))
    if whole.change:
        tables.insert(
            1, TextTable(f"Mean {measure}{direction}, by period", _periods_table(whole.change, shown, sign))
        )
    tables += glossary(facts["columns"])
    caption = (
        f"Mean {measure}{period}, doubly robust, with 95% intervals: trained policies and candidates in blue, single "
        "arms in orange. The verdict rests on paired differences, and not on whether these intervals overlap."
    )
    drawn = [name for name in _listed_policies(pooled, _ARMS_DRAWN) if name in pooled.supported]
    draw = partial(
        _forest_plot, _signed(pooled.estimator("dr"), "value", sign).loc[drawn], measure + direction
    )
    return LogFindings(
        f"{manifest.name}: {counted(rows, 'row')}, {counted(manifest.replications, 'replication')}",
        conclusion,
        notes,
        tables,
        frames | breakdown.frames | {name: frame for part in sections for name, frame in part.frames.items()},
        [
            Picture("estimates", caption, draw),
            *breakdown.pictures,
            *(each for part in sections for each in part.pictures),
        ],
        policies=fixed_policies(pooled),
        who=breakdown.tables,
        curves=breakdown.pictures,
        budgets=breakdown.budgets,
        lead=breakdown.segments,
        sections=sections,
    )


def _named_reports(replications: Sequence[Sequence[PolicyRecord]], part: str = "") -> list[tuple[str, Any]]:
    """Return every policy's name and report in each replication: on the whole log, or under the key `part`."""
    reports: list[tuple[str, Any]] = []
    for records in replications:
        results = {record.name: record.results[part] if part else record.results for record in records}
        configured = {name: result["report"] for name, result in results.items()}
        reports += (results[records[0].name]["baselines"] | configured).items()
    return reports


def _estimates_frame(pooled: Pooled, sign: int) -> pd.DataFrame:
    weights = pooled.overlap.drop(columns=["effective_sample_size", "unjudged"]).rename(
        columns={"fault": "overlap"}
    )
    return _signed(pooled.estimates, "value", sign).join(
        weights.replace({"overlap": {"": "ok"}}), on="policy"
    )


def _comparisons_frame(pooled: Pooled, sign: int) -> pd.DataFrame:
    return _signed(pooled.comparisons.drop(columns="standard_error"), "difference", sign)


def _signed(frame: pd.DataFrame, value: str, sign: int) -> pd.DataFrame:
    """Put the column `value` and its interval into the user's own sign. Subtracting from 0 avoids a negative zero."""
    if sign > 0:
        return frame
    return frame.assign(**{value: 0 - frame[value]}, low=0 - frame["high"], high=0 - frame["low"])


def _listed_policies(pooled: Pooled, n_arms: int) -> list[str]:
    """Return the policies in order, those over the budget last. Of the arms, keep the best few and the baseline."""
    rest = set(pooled.arms[n_arms:]) - {pooled.baseline}
    kept = [name for name in pooled.overlap.index if name not in rest]
    return sorted(kept, key=lambda name: name in pooled.over_budget)


def _policy_table(columns: dict[str, Any], policies: list[str]) -> pd.DataFrame:
    """Join columns that are indexed by policy into a table with a row for each of `policies`."""
    return pd.DataFrame(columns).reindex(policies).fillna("").reset_index(names="policy")


def _headline_table(pooled: Pooled, policies: list[str], sign: int) -> pd.DataFrame:
    """Tabulate each policy's doubly robust estimate, and its gains over the log and the baseline."""
    robust = _signed(pooled.estimator("dr"), "value", sign)
    values = interval_texts(robust)
    for name in policies:
        fault = pooled.overlap["fault"][name]
        if fault == "unseen actions":
            values[name] = f"only bounds: {span(robust['low'][name], robust['high'][name])}"
        elif fault == "given up":
            values[name] = f"given up: {values[name]}"
        elif fault:
            values[name] = "poor overlap"
    columns = {"estimate": values}
    if LOGGED not in pooled.over_budget or pooled.baseline not in pooled.supported:
        columns["gain over the log (corrected)"] = interval_texts(pooled.against(LOGGED), "difference")
    if pooled.baseline:
        columns["gain over the baseline (corrected)"] = interval_texts(
            pooled.against(pooled.baseline), "difference"
        )
    for name in set(pooled.over_budget) & set(pooled.supported):
        values[name] = f"over budget: {values[name]}"
    return _policy_table(columns, policies)


def _periods_table(change: Change, policies: list[str], sign: int) -> pd.DataFrame:
    """Tabulate the arms' values in the two periods between which their order changed."""
    periods = change["periods"]
    columns = {
        period_name(period): {arm: signed_text(estimate, sign) for arm, estimate in period["values"].items()}
        for period in periods
    }
    supported = {arm for period in periods for arm in period["values"]}
    arms = [*(name for name in policies if name in supported), *(period["leader"] for period in periods)]
    return _policy_table(columns, list(dict.fromkeys(arms)))


def _comparisons_table(pooled: Pooled, rows: int) -> pd.DataFrame:
    pairs = pooled.comparisons.sort_values("other", ascending=False, kind="stable")
    sizes = map(pooled.families.size, pairs["policy"], pairs["other"], strict=True)
    columns = {
        "policy": pairs["policy"],
        "against": pairs["other"],
        "gain": interval_texts(pairs, "difference"),
        "p-value": pairs["p_value"].map("{:.2g}".format),
        "corrected for": [counted(size, "comparison") for size in sizes],
        "rows to settle it": [
            "" if needed is None else figure(needed) if needed < 1e12 else "no number"
            for needed in map(
                partial(pooled.rows_to_settle, rows=rows), pairs["policy"], pairs["other"], strict=True
            )
        ],
    }
    return pd.DataFrame(columns)


def _overlap_table(pooled: Pooled, estimates: pd.DataFrame, policies: list[str]) -> pd.DataFrame:
    """Tabulate each policy's importance weights, and its replay estimate if any policy was replayed."""
    overlap = pooled.overlap
    replay = estimates[estimates["estimator"] == "replay"].set_index("policy")
    columns = {
        "effective rows": overlap["effective_sample_size"].map("{:,.0f}".format),
        "mean weight": overlap["mean_weight"].map("{:,.2f}".format),
        "largest": overlap["largest_weight"].map(figure),
    }
    if len(replay):
        columns["replay"] = interval_texts(replay).replace("", "none")
        columns["rows kept"] = replay["effective_sample_size"].map("{:,.0f}".format)
    return _policy_table(columns, [name for name in policies if name != LOGGED])


def _estimators_table(estimates: pd.DataFrame, policies: list[str]) -> pd.DataFrame:
    rows = {name: estimates[estimates["estimator"] == name].set_index("policy") for name in ESTIMATORS}
    table = _policy_table({name: interval_texts(found) for name, found in rows.items()}, policies)
    faults = rows["dr"]["overlap"][policies].to_numpy()
    marked = [
        name if fault == "ok" else f"{name} (not to be trusted: {fault})"
        for name, fault in zip(policies, faults, strict=True)
    ]
    return table.assign(policy=marked)


def _forest_plot(estimates: pd.DataFrame, label: str) -> Figure:
    """Plot each policy's estimate and interval in a row of its own, with a line at the logging policy's value."""
    drawing, ax = plots.rows_figure(list(estimates.index))
    ax.axvline(estimates["value"][LOGGED], color=INK, linewidth=0.8, linestyle="--")
    for row, (name, value, low, high) in enumerate(estimates[["value", "low", "high"]].itertuples()):
        colour = BLUE if not is_baseline(name) else ORANGE if is_single_arm(name) else INK
        ax.errorbar(value, row, xerr=[[value - low], [high - value]], fmt="o", color=colour, markersize=4)
    ax.set_xlabel(f"mean {label}")
    return drawing
