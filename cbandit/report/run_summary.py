"""Reads the small part of a run that a summary of many runs needs: its totals, and what its policies are."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError
from cbandit.core.named_files import with_file_names
from cbandit.core.yaml_text import parse_yaml
from cbandit.report.problems import Finals
from cbandit.report.regret_frames import curves_of
from cbandit.runs.folder import CONFIG, Run, RunFolder
from cbandit.runs.records import Manifest, describe

Definition = dict[str, Any]
"""What a policy is: the value of each of its dotted keys."""


@dataclass(frozen=True)
class RunSummary:
    """A run's manifest and totals. They come from the CSV files, since the job files are large."""

    path: Path
    manifest: Manifest  # its cells include the policies that failed
    finals: dict[str, Finals]  # by key. Empty unless the run's policies played rounds
    definitions: dict[str, Definition]  # by the policy's name

    @classmethod
    def read(cls, path: Path) -> RunSummary:
        """Read a finished run. Raises InputError if it has no results, or if a file is missing or damaged."""
        manifest = RunFolder(path).finished_manifest()
        finished = manifest.without_failures()
        if not finished.cells:
            raise InputError(f"{path} has no results: every policy failed.")
        if not manifest.has_regret:
            return cls(path, manifest, {}, {})
        try:
            return cls(path, manifest, _read_finals(path, finished), _read_definitions(path, manifest))
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} has a {CONFIG}, replications.csv, uniform.csv or tuning.csv that is missing or damaged."
            ) from error

    def curves(self, replications: int) -> dict[str, pd.DataFrame]:
        """Return each key's mean curves over the first `replications`, with the columns of metrics.csv.

        Raises OSError, KeyError, ValueError or InputError if they cannot be had.
        """
        if replications < self.manifest.replications:
            run = Run.read(
                RunFolder(self.path), self.manifest.model_copy(update={"replications": replications})
            )
            return {key: pd.DataFrame(curves_of(run.tallies[key]).averages()) for key in run.manifest.keys}
        metrics = pd.read_csv(self.path / "metrics.csv")
        starts = ~(metrics["round"].diff() > 0)  # a new result begins wherever the round does not rise
        keys = [key for *_, key in self.manifest.without_failures().results()]
        return dict(zip(keys, (rows for _, rows in metrics.groupby(starts.cumsum())), strict=True))


def _read_finals(path: Path, manifest: Manifest) -> dict[str, Finals]:
    """Read each key's totals from replications.csv, and from uniform.csv and tuning.csv where the run has them.

    The rows of these files are in the manifest's order, and then by replication.
    """

    def blocks(
        name: str, wanted: list[str], count: int, length: int = manifest.replications
    ) -> dict[str, Any]:
        """Read each wanted column of a file as an array of shape (count, length)."""
        frame = pd.read_csv(path / name, usecols=lambda column: column in wanted, dtype=float)
        return {str(k): column.to_numpy().reshape(count, length) for k, column in frame.items()}

    results = manifest.results()
    uniform: dict[str, Floats] = {}
    tuning: dict[str, Floats] = {}
    totals = blocks("replications.csv", ["regret", "pseudo_regret", *manifest.measures], len(results))
    if (path / "uniform.csv").exists():
        labels = dict.fromkeys(describe(cell.setting) for cell in manifest.cells)
        found = blocks("uniform.csv", ["regret", "variance"], len(labels))
        uniform = dict(zip(labels, np.stack([found["regret"], found["variance"]], axis=1), strict=True))
    tuned_keys = set(manifest.tuned)
    if manifest.tuning and (tuned := [key for *_, key in results if key in tuned_keys]):
        found = blocks(
            "tuning.csv", ["regret", "uniform"], len(tuned), manifest.tuning.count(manifest.replications)
        )
        tuning = dict(zip(tuned, np.stack([found["regret"], found["uniform"]], axis=1), strict=True))
    finals = {}
    for row, (cell, _, key) in enumerate(results):
        has_pseudo_regret = "pseudo_regret" in totals and not np.isnan(totals["pseudo_regret"][row]).all()
        measure = "pseudo_regret" if has_pseudo_regret else "regret"
        measures = {name: totals[name][row] for name in manifest.measures}
        regrets = totals[measure][row]
        finals[key] = Finals(measure, regrets, uniform.get(describe(cell.setting)), tuning.get(key), measures)
        if np.isnan(regrets).any():
            raise ValueError("a total is missing")
    return finals


def _dotted(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every value of nested settings with its dotted key. A user's `params` are one value."""
    for key, value in settings.items():
        if isinstance(value, dict) and key != "params":
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _read_definitions(path: Path, manifest: Manifest) -> dict[str, Definition]:
    """Read what each policy is from the run's config. Files count by their content, and not by where they are."""
    file_names = {name: Path(name).name for name in manifest.data_sha256}
    config = with_file_names(parse_yaml((path / CONFIG).read_bytes(), CONFIG), file_names)
    definitions = {}
    for name, policy in config["policies"].items():
        settings = dict(policy)
        swept = {
            key.removeprefix(f"policies.{name}."): values
            for key, values in config.get("sweep", {}).items()
            if key == "policies" or f"{key}.".startswith(f"policies.{name}.")
        }
        grid = settings.pop("grid", {}) | swept
        kind = settings.pop("kind", "your own class" if "python" in settings else "a model and a rule")
        definitions[name] = {"kind": kind, "grid": grid or None} | dict(_dotted(settings))
        if name in manifest.code_sha256:
            definitions[name]["code"] = manifest.code_sha256[name][:8]
    return definitions
