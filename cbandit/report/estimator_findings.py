"""Builds the findings of a `logged` run, which compares off-policy estimators over many logs with a known truth."""

from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import bdtr

from cbandit.core.conclusion import Conclusion
from cbandit.core.wording import counted, figure, listing
from cbandit.regret.paired import ALPHA, count_pairs
from cbandit.regret.verdict import judge
from cbandit.report import plots
from cbandit.report.findings import Findings, Picture, TextTable
from cbandit.report.panels import Line, Panel, draw_panels, suits_log_axis
from cbandit.report.styles import styles
from cbandit.report.suite_findings import FAILED, with_error
from cbandit.runs.folder import Run
from cbandit.runs.records import CellRecord, Manifest, describe, short_key

_MOST_SENTENCES = 8  # with more problems than this, the verdict only counts them
_MOST_PANELS = 12
_NOTABLE_TRUTH_ERROR = 1 / 3  # as a share of an RMSE, which it then raises by 6%
_MOST_ROWS_DRAWN = 40
_DEFINITIONS = [
    "An error is an estimate less the policy's true value in that log. Bias is their mean, ± its standard error, and "
    "RMSE is their root mean square.",
    "Coverage is the share of logs in which the 95% interval holds the true value, and width is its mean width.",
]
# The columns that only this module uses. No swept key can have such a name.
_PROBLEM = " problem"
_TARGET = " target"


def estimator_findings(run: Run) -> Findings:
    manifest = run.manifest
    logs = _logs_frame(run)
    distinct = logs.drop_duplicates([_PROBLEM, _TARGET, "estimator", "replication"])
    swept = list(dict.fromkeys(key for cell in manifest.cells for key in cell.values))
    summary = _summary(logs, ["policy", "estimator", *swept])
    rows = _summary(distinct, [_PROBLEM, _TARGET, "estimator"])
    verdict = _verdict(distinct, manifest)
    return Findings(
        f"{manifest.name}: estimators on {counted(manifest.replications, 'log')} with a known truth",
        Conclusion("\n".join([verdict.verdict, *_undercovering(distinct, manifest)]), verdict.winner),
        _notes(distinct, rows, manifest),
        [_table(distinct, rows, run.planned)],
        {
            "estimators": summary[[*summary.columns.drop(swept), *swept]],
            "replications": logs.drop(columns=[_PROBLEM, _TARGET]),
        },
        _pictures(distinct, rows, manifest),
        definitions=_DEFINITIONS,
    )


def _target_name(cell: CellRecord, name: str, manifest: Manifest) -> str:
    """Return a policy's display name, with its setting if it has several."""
    setting = describe(cell.policy_values(name))
    return manifest.plots.shown(name) + (f" ({setting})" if setting else "")


def _logs_frame(run: Run) -> pd.DataFrame:
    """Return a row for each policy, estimator and log, with the truth and the estimate."""
    rows = []
    for cell, name, key in run.manifest.results():
        labels = cell.values | {
            _PROBLEM: describe(cell.setting),
            _TARGET: _target_name(cell, name, run.manifest),
        }
        for number, record in enumerate(run.records[key], 1):
            facts = {key: record.results[key] for key in ("truth", "truth_standard_error", "poor_overlap")}
            for estimator, (value, low, high) in record.results["estimates"].items():
                estimate = {"value": value, "low": low, "high": high}
                rows.append(
                    {"policy": name, "estimator": estimator, "replication": number}
                    | estimate
                    | facts
                    | labels
                )
    return pd.DataFrame(rows)


def _covers(logs: pd.DataFrame) -> pd.Series[float]:
    """Return 1 where the interval holds the truth, 0 where it does not, and NaN where there is none.

    A truth that is measured on test rounds has an error of its own, independent of the estimate's. Each side of the
    interval is lengthened by it in quadrature, so that an exact interval still covers 95% of the time.
    """
    value, truth = logs["value"], logs["truth"]
    spread = 1.96 * logs["truth_standard_error"]
    rounding = 1e-9 * truth.abs()

    def moved(end: pd.Series[float]) -> pd.Series[float]:
        side = (end - value).abs()
        return ((side**2 + spread**2) ** 0.5 - side).fillna(0) + rounding

    low, high = logs["low"], logs["high"]
    holds = truth.between(low - moved(low), high + moved(high))
    return holds.astype(float).where(low.notna() & high.notna())


def _summary(logs: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Summarise each estimator over the logs. Those in which it gave no estimate are left out of its bias and RMSE."""
    errors = logs["value"] - logs["truth"]
    parts = logs.assign(
        error=errors, square=errors**2, covers=_covers(logs), width=logs["high"] - logs["low"]
    )
    table = parts.groupby(by, sort=False, dropna=False).agg(
        truth=("truth", "mean"),
        bias=("error", "mean"),
        rmse=("square", "mean"),
        coverage=("covers", "mean"),
        width=("width", "mean"),
        logs=("error", "count"),
        poor_overlap=("poor_overlap", "mean"),
    )
    return table.assign(rmse=np.sqrt(table["rmse"])).reset_index()


def _verdict(logs: pd.DataFrame, manifest: Manifest) -> Conclusion:
    """Name the estimator with the least squared error in each problem, averaged over the policies, by paired tests."""
    verdicts = {}
    lowest = Counter[str]()
    family = logs[_PROBLEM].nunique() * count_pairs(logs["estimator"].nunique())
    for problem, rows in logs.groupby(_PROBLEM, sort=False):
        errors = rows.assign(square=(rows["value"] - rows["truth"]) ** 2)
        # Estimators are compared only where all of them gave an estimate.
        squares = errors.pivot(index=["replication", _TARGET], columns="estimator", values="square")
        by_log = squares.dropna(axis=1, how="all").dropna().groupby("replication").mean()
        if by_log.empty:
            verdicts[problem] = Conclusion("No verdict: in no log did all the estimators give an estimate.")
            continue
        verdicts[problem] = judge(by_log, "mean squared error", manifest.look, family)
        lowest[str(by_log.mean().idxmin())] += 1
    winners = {verdict.winner for verdict in verdicts.values()}
    winner = winners.pop() if len(winners) == 1 else None
    if len(verdicts) > _MOST_SENTENCES:
        counts = listing(f"{name} in {count:,}" for name, count in lowest.most_common())
        return Conclusion(
            f"Of {len(verdicts):,} problems, the lowest mean squared error is that of {counts}.", winner
        )
    lines = [
        f"{problem!s}: {each.verdict}" if len(verdicts) > 1 else each.verdict
        for problem, each in verdicts.items()
    ]
    return Conclusion("\n".join(lines), winner)


def _undercovering(logs: pd.DataFrame, manifest: Manifest) -> list[str]:
    """Name the intervals that cover less than 95%, by a one-sided binomial test with Bonferroni's correction."""
    keys = [logs[column] for column in (_PROBLEM, _TARGET, "estimator")]
    counts = _covers(logs).groupby(keys, sort=False).agg(["sum", "count"]).query("count > 0")
    if manifest.replications == 1 or counts.empty:
        return []
    p_values = bdtr(counts["sum"].to_numpy(int), counts["count"].to_numpy(int), 1 - ALPHA)
    short = (counts["sum"] / counts["count"])[p_values < ALPHA / len(counts)].sort_values(kind="stable")
    if short.empty:
        return ["No interval is shown to cover less than 95% of the time."]
    cases = (
        f"{estimator} for {target}{f' on {problem}' if problem else ''} ({share:.0%})"
        for problem, target, estimator, share in short.reset_index().itertuples(index=False)
    )
    return [f"These intervals cover less than 95% of the time: {listing(cases)}."]


def _notes(logs: pd.DataFrame, rows: pd.DataFrame, manifest: Manifest) -> list[str]:
    notes = []
    if len(poor := rows[rows["poor_overlap"] > 0].groupby(_TARGET, sort=False)["poor_overlap"].max()):
        cases = listing(f"{target} (up to {share:.0%})" for target, share in poor.items())
        notes.append(
            f"In some logs `evaluate` would find too little overlap to judge: {cases}. They count here."
        )
    if len(partly := rows[rows["logs"] < manifest.replications]):
        names = listing(dict.fromkeys(partly["estimator"]))
        notes.append(f"Some logs gave no estimate, and are left out of the bias and the RMSE of: {names}.")
    pairs = [_PROBLEM, _TARGET]
    truth_errors = logs.groupby(pairs)["truth_standard_error"].mean()
    if (truth_errors > _NOTABLE_TRUTH_ERROR * rows.groupby(pairs)["rmse"].min()).any():
        notes.append(
            f"With so few test rounds the truth has a standard error of up to {figure(truth_errors.max())}, which "
            "adds to each RMSE. Coverage allows for it. Raise protocol.test, or leave it out."
        )
    return notes


def _table(logs: pd.DataFrame, rows: pd.DataFrame, planned: Manifest) -> TextTable:
    """Tabulate every estimator for every policy and problem, with the lowest RMSE for each in bold."""
    groups = (logs["value"] - logs["truth"]).groupby(
        [logs[_PROBLEM], logs[_TARGET], logs["estimator"]], sort=False
    )
    shown = planned.plots.shown
    frame = pd.DataFrame(
        {
            "environment": rows[_PROBLEM].map(shown),
            "policy": rows[_TARGET],
            "estimator": rows["estimator"],
            "truth": rows["truth"].map(figure),
            "bias": [
                with_error(errors.dropna().to_numpy()) if errors.count() else "" for _, errors in groups
            ],
            "RMSE": rows["rmse"].map(figure),
            "coverage": rows["coverage"].map(lambda share: "" if np.isnan(share) else f"{share:.1%}"),
            "width": rows["width"].map(figure),
        }
    )
    failed = {
        (shown(describe(cell.setting)), _target_name(cell, name, planned)): None
        for cell, name, key in planned.results()
        if key in planned.failures
    }
    for names in failed:
        frame.loc[len(frame)] = [*names, "", *[FAILED] * 5]
    if frame["environment"].nunique() == 1:
        frame = frame.drop(columns="environment")
    is_lowest = rows["rmse"] == rows.groupby([_PROBLEM, _TARGET])["rmse"].transform("min")
    bold = frozenset((int(row), list(frame.columns).index("RMSE")) for row in np.flatnonzero(is_lowest))
    title = "Each estimator's error, with the lowest RMSE for each policy in bold"
    return TextTable(title, frame, labels=list(frame.columns).index("truth"), bold=bold)


def _pictures(logs: pd.DataFrame, rows: pd.DataFrame, manifest: Manifest) -> list[Picture]:
    """Return each log's errors for one problem, and for several the RMSE and the coverage in each."""
    logs = logs[~logs["policy"].isin(manifest.plots.hide)]
    rows = rows[rows[_TARGET].isin(logs[_TARGET])]
    if rows.empty:
        return []
    if rows[_PROBLEM].nunique() == 1:
        return [Picture("errors", "The error in each log. The bar is the bias.", partial(_draw_errors, logs))]
    return [
        Picture(column, f"Each estimator's {title}.", partial(_draw_across, rows, column, title, manifest))
        for column, title in (("rmse", "RMSE"), ("coverage", "coverage"))
    ]


def _draw_errors(logs: pd.DataFrame) -> Figure:
    groups = list(logs.groupby([_TARGET, "estimator"], sort=False))[:_MOST_ROWS_DRAWN]
    style = styles(logs["estimator"])
    drawing, ax = plots.rows_figure([f"{target}: {estimator}" for (target, estimator), _ in groups])
    ax.axvline(0, color="#555555", linewidth=0.8, linestyle=":")
    for row, ((_, estimator), own) in enumerate(groups):
        errors = (own["value"] - own["truth"]).dropna()
        plots.scatter_row(ax, row, errors.to_numpy(), style[str(estimator)]["color"])
        ax.vlines(errors.mean(), row - 0.38, row + 0.38, color="black", linewidth=1.2)
    ax.set_xlabel("estimate less truth")
    return drawing


def _draw_across(rows: pd.DataFrame, column: str, y_label: str, manifest: Manifest) -> Figure:
    """Draw a panel for each policy, with a line for each estimator across the problems.

    The axis is numeric if the problems differ in one number, and otherwise has their labels.
    """
    settings = {describe(cell.setting): cell.setting for cell in manifest.cells}
    varied = list(
        {k: None for s in settings.values() for k, v in s.items() if v != manifest.cells[0].setting[k]}
    )
    values = {label: setting[varied[0]] for label, setting in settings.items()}
    is_numeric = len(varied) == 1 and not any(isinstance(value, str | bool) for value in values.values())
    numbers = [float(value) for value in values.values()] if is_numeric else []
    style = styles(rows["estimator"])
    panels = []
    for target, own in list(rows.groupby(_TARGET, sort=False))[:_MOST_PANELS]:
        lines = []
        for estimator, points in own.dropna(subset=column).groupby("estimator", sort=False):
            line = partial(Line, str(estimator), style[str(estimator)])
            if is_numeric:
                x = np.array(points[_PROBLEM].map(values), np.float64)
                lines.append(line(np.sort(x), points[column].to_numpy()[x.argsort()]))
            else:
                lines.append(
                    line(list(points[_PROBLEM].map(manifest.plots.shown)), points[column].to_numpy())
                )
        x_label = short_key(varied[0], varied) if is_numeric else ""
        is_share = column == "coverage"
        log_y = manifest.plots.log_y and not is_share
        panels.append(
            Panel(str(target), lines, x_label, y_label, suits_log_axis(numbers), log_y, is_share, True)
        )
    return draw_panels(panels, manifest.plots.size, manifest.plots.legend == "shared")
