"""Takes a run's answer to new rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cbandit.analysis.offpolicy.study import ALWAYS
from cbandit.arrays import Floats, Ints
from cbandit.config.loading import Draft
from cbandit.config.log import LogSpec
from cbandit.config.table import DataSpec, LabelledSpec
from cbandit.contexts.reading import Sheet, read_sheet
from cbandit.environments.log import Log
from cbandit.environments.table import Table
from cbandit.errors import InputError, RunError, suggest
from cbandit.experiment import limits
from cbandit.experiment.interrupts import careful_interrupts
from cbandit.experiment.jobs import Outcome
from cbandit.experiment.plan import Plan
from cbandit.experiment.runner import reopen
from cbandit.experiment.training import Bench, Training
from cbandit.experiment.worker import one_thread
from cbandit.play import Feedback
from cbandit.results.folder import Run, RunFolder
from cbandit.results.records import JobRecord
from cbandit.results.run_findings import run_findings
from cbandit.streams import Streams


@dataclass(frozen=True)
class Request:
    policy: str | None = None  # the run's best
    explore: float = 0.0  # the share of rows that get an arm at random
    seed: int | None = None  # the run's
    settings: Mapping[str, Any] = field(default_factory=dict)  # environment.read.KEY, for the new file


def recommend(path: Path, new_file: Path, request: Request, tell: Callable[[str], None]) -> pd.DataFrame:
    """The new file's cells as they were written, with an action and its probability for each row."""
    folder = RunFolder(path)
    manifest = folder.finished_manifest()
    if manifest.cells[0].values or manifest.cells[0].kind == "copula":
        raise InputError(
            f"{path} is a sweep or a simulation. Recommending needs one run on a table or a log."
        )
    plan = reopen(folder, manifest)
    spec = plan.config.environment
    assert isinstance(spec, LabelledSpec | LogSpec)
    source = spec.log(plan.shelf) if isinstance(spec, LogSpec) else spec.source(plan.shelf)
    name = request.policy or run_findings(Run.read(folder, manifest)).best
    if name is None:
        raise InputError(f"{path} has no verdict, and so no best policy. Name one with --policy.")
    if name not in (known := [*plan.config.policies, *(ALWAYS + arm for arm in source.arms)]):
        raise InputError(f"--policy {name}: the run has no such policy. {suggest(name, known)}")

    sheet = _read_new(new_file, spec, request.settings)
    streams = Streams(plan.config.seed if request.seed is None else request.seed, 0)
    contexts = source.encoder.encode(sheet.frame)
    if name in plan.config.policies:
        tell(f"Training {name} on all {len(source.contexts):,} rows of {spec.path.name}.")
        arms, probabilities = _train_and_decide(plan, name, source, contexts, streams)
    else:
        tell(f"Every row gets one arm: {name}.")
        arms = np.full(len(contexts), source.arms.index(name.removeprefix(ALWAYS)))
        probabilities = np.eye(len(source.arms))[arms]

    rng, n_arms = streams("exploration"), len(source.arms)
    arms = np.where(rng.random(len(arms)) < request.explore, rng.integers(n_arms, size=len(arms)), arms)
    chances = (1 - request.explore) * probabilities[np.arange(len(arms)), arms] + request.explore / n_arms
    if np.mean(chances > 0.999) > 0.5:
        tell("Most actions are certain, so their log could not show what others would earn. See --explore.")
    prefix = ""
    while {f"{prefix}action", f"{prefix}propensity"} & {str(column).casefold() for column in sheet.cells}:
        prefix += "new_"
    return sheet.cells.assign(
        **{f"{prefix}action": np.array(source.arms)[arms], f"{prefix}propensity": chances}
    )


def _read_new(path: Path, spec: DataSpec, settings: Mapping[str, Any]) -> Sheet:
    """Words for missing values carry over from the run. How its file was saved does not."""
    if odd := [key for key in settings if not key.startswith("environment.read")]:
        raise InputError(f"--set {odd[0]}: here only the keys under environment.read can be set.")
    table = {
        "kind": "table",
        "data": str(path.absolute()),
        "target": "-",
        "read": {"missing": spec.read.missing},
    }
    new = Draft({"environment": table}, source="").changed(settings).validate().environment
    assert isinstance(new, DataSpec)
    return read_sheet(new.path, new.read.build())


def _train_and_decide(
    plan: Plan, name: str, source: Table | Log, contexts: Floats, streams: Streams
) -> tuple[Ints, Floats]:
    entry = plan.entries[plan.cells[0].policies[name]]
    rows = streams("rows").permutation(len(source.contexts))  # a file may be sorted by anything
    training = Training(source.rewards[rows], source.actions[rows] if isinstance(source, Log) else None)
    shown = (len(rows), 0) if isinstance(source, Log) else (0, len(rows))
    limits.check_model(name, entry.policy, plan.config.environment.outline(plan.shelf), plan.shelf, *shown)
    outcome = Outcome(JobRecord(replication=1, policies={}))
    with one_thread(), careful_interrupts(), outcome.isolating(entry):
        bench = Bench(source.contexts[rows], source.arms, plan.shelf, streams)
        return bench.player(entry, training, Feedback(learn=False), probabilities=True).decide(contexts)
    raise RunError(outcome.failures[entry.key])
