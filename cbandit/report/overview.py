"""Many runs side by side: a policy by environment table, with mean ranks."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from cbandit.core.errors import InputError
from cbandit.core.wording import counted, figure, joined
from cbandit.report import plots
from cbandit.report.findings import Findings, Picture, TextTable
from cbandit.report.sweep_findings import describe
from cbandit.runs.folder import MANIFEST, RunFolder
from cbandit.runs.records import Manifest

OVERVIEW_FOLDER = "cbandit-summary"
_MOST_COLUMNS = 5
_MOST_POLICY_COLUMNS = 8
_MOST_DETAILED = 12  # with more runs than this, their own verdicts and curves would bury the table


def find_runs(path: Path) -> Iterator[Path]:
    """The folders at or under a path that should be runs: those with a manifest, or with no run below."""
    children = [] if (path / MANIFEST).exists() else sorted(path.iterdir())
    folders = [c for c in children if c.is_dir() and c.name != OVERVIEW_FOLDER and not c.name.startswith(".")]
    if not folders:
        yield path
    for folder in folders:
        holds_runs = not folder.is_symlink() and any(folder.rglob(MANIFEST))
        yield from find_runs(folder) if holds_runs else [folder]


@dataclass(frozen=True)
class Digest:
    """The little of a run that an overview needs. It does not read the jobs, which are large."""

    path: Path
    manifest: Manifest
    regrets: dict[str, dict[str, float]]  # by setting, then by policy

    @classmethod
    def read(cls, path: Path) -> "Digest":
        manifest = RunFolder(path).finished_manifest()
        if manifest.failures:
            raise InputError(
                f"{path} is incomplete, as a policy failed. Summarize it alone to see the others."
            )
        if manifest.is_log:
            return cls(path, manifest, {})
        try:
            with (path / "replications.csv").open(encoding="utf-8", newline="") as file:
                totals = [float(row.get("pseudo_regret") or row["regret"]) for row in csv.DictReader(file)]
            # Rows are in the manifest's order: by cell, then policy, then replication.
            n_policies = sum(len(cell.policies) for cell in manifest.cells)
            means = iter(np.reshape(totals, (n_policies, manifest.replications)).mean(axis=1))
        except (OSError, KeyError, TypeError, ValueError, csv.Error) as error:
            raise InputError(f"{path} has a replications.csv that is missing or damaged.") from error
        regrets = {
            describe(cell.values): {name: next(means) for name in cell.policies} for cell in manifest.cells
        }
        return cls(path, manifest, regrets)


def overview_findings(digests: Sequence[Digest]) -> Findings:
    names, seen = Counter(digest.manifest.name for digest in digests), Counter[str]()
    columns: dict[str, dict[str, float]] = {}
    listed, pictures = [], []
    for digest in digests:
        seen[name := digest.manifest.name] += 1
        label = f"{name} #{seen[name]}" if names[name] > 1 else name
        columns |= {f"{label} ({key})" if key else label: means for key, means in digest.regrets.items()}
        listed.append({"run": label, "folder": digest.path.name, "verdict": digest.manifest.verdict or ""})
        if len(digests) <= _MOST_DETAILED and (plot := digest.path / "regret.png").is_file():
            pictures.append(Picture(f"run-{len(listed)}", f"{label}: cumulative regret.", plot.read_bytes()))
    title = f"Summary of {counted(len(digests), 'run')}"
    runs = TextTable("Each run's verdict", pd.DataFrame(listed), labels=3, detail=bool(columns))
    if not columns:
        return Findings(title, "These runs evaluate logs, which have no regret to rank.", tables=[runs])

    regrets = pd.DataFrame(columns)
    ranks = regrets.rank()
    mean_ranks = ranks.mean(axis=1).sort_values(kind="stable")
    regrets = regrets.loc[mean_ranks.index]
    notes = [f"{row['run']}: {row['verdict']}" for row in listed if len(listed) <= _MOST_DETAILED]
    caption = "Each policy's rank among the policies of each environment. The bar is the mean."
    pictures.insert(0, Picture("ranks", caption, partial(plots.spread, ranks.T, "rank by regret")))
    frame = regrets.assign(mean_rank=mean_ranks).reset_index(names="policy", allow_duplicates=True)
    tables = [*_regret_tables(regrets, mean_ranks), runs]
    return Findings(title, _overall(regrets), notes, tables, {"overview": frame}, pictures)


def _regret_tables(regrets: pd.DataFrame, mean_ranks: "pd.Series[float]") -> Iterator[TextTable]:
    """Narrow enough to read: environments down the side if the policies are few, or else a few at a time."""
    heading = "Mean final regret (pseudo-regret where it is known), and mean rank"
    ranked = mean_ranks.rename("mean rank")
    if regrets.shape[1] > _MOST_COLUMNS and len(regrets) <= _MOST_POLICY_COLUMNS:
        shown = pd.concat([ranked, regrets], axis=1).T.map(figure)
        yield TextTable(heading, shown.reset_index(names="environment", allow_duplicates=True))
        return
    for start in range(0, regrets.shape[1], _MOST_COLUMNS):
        part = regrets.iloc[:, start : start + _MOST_COLUMNS].dropna(how="all")
        shown = pd.concat([part, ranked[part.index]], axis=1).map(figure)
        yield TextTable(
            "Continued" if start else heading, shown.reset_index(names="policy", allow_duplicates=True)
        )


def _overall(regrets: pd.DataFrame) -> str:
    """A policy that met only weak rivals would rank well for that alone, so only those in every run compete."""
    ranks = regrets.dropna().rank().mean(axis=1)
    if len(ranks) < 2:
        return "No overall ranking: fewer than two policies ran in every environment."
    leaders = [str(name) for name in ranks.index[ranks == ranks.min()]]
    return (
        f"Ranking only the {len(ranks)} policies that ran in every environment, the best mean rank is "
        f"{figure(ranks.min())}, for {joined(leaders)}. Ranks carry no interval: see each run's verdict."
    )
