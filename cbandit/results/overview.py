"""Many runs side by side: a policy by environment table, with mean ranks."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from cbandit.analysis.wording import counted, figure
from cbandit.errors import InputError
from cbandit.results import plots
from cbandit.results.findings import Findings, Picture, Table
from cbandit.results.folder import MANIFEST, RunFolder
from cbandit.results.records import Manifest
from cbandit.results.sweep_findings import describe

OVERVIEW_FOLDER = "cbandit-summary"
_MOST_COLUMNS = 6
_MOST_PICTURES = 12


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
        if len(digests) <= _MOST_PICTURES and (plot := digest.path / "regret.png").is_file():
            pictures.append(Picture(f"run-{len(listed)}", f"{label}: cumulative regret.", plot.read_bytes()))
    title = f"Summary of {counted(len(digests), 'run')}"
    runs = Table("Each run's verdict", pd.DataFrame(listed), labels=3, detail=bool(columns))
    if not columns:
        return Findings(title, "These runs evaluate logs, which have no regret to rank.", tables=[runs])

    regrets = pd.DataFrame(columns)
    ranks = regrets.rank()
    mean_ranks = ranks.mean(axis=1).sort_values(kind="stable")
    regrets = regrets.loc[mean_ranks.index]
    shown = pd.concat([mean_ranks.rename("mean rank"), regrets], axis=1).map(figure)
    heading = "Mean final regret (pseudo-regret where it is known)"
    if len(columns) <= _MOST_COLUMNS:
        table = Table(heading, shown.reset_index(names="policy", allow_duplicates=True))
    else:
        table = Table(heading, shown.T.reset_index(names="environment", allow_duplicates=True))
    # A policy that met few rivals in a few runs would rank well for that alone.
    attended = regrets.count(axis=1)
    leader = str(attended.idxmax())
    verdict = (
        f"Among the policies that ran most widely, {leader} has the best mean rank: {figure(mean_ranks[leader])} "
        f"over {counted(attended[leader], 'environment')}."
    )
    note = "Ranks are among the policies of each environment, and carry no interval. Each run has its own verdict."
    caption = "Each policy's rank in each environment. The bar is the mean."
    pictures.insert(0, Picture("ranks", caption, partial(plots.spread, ranks.T, "rank by regret")))
    frame = regrets.assign(mean_rank=mean_ranks).reset_index(names="policy", allow_duplicates=True)
    return Findings(title, verdict, [note], [table, runs], {"overview": frame}, pictures)
