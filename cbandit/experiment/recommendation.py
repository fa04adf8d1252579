"""Takes a run's answer to new rows."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cbandit.analysis.offpolicy.folds import single_rows
from cbandit.analysis.offpolicy.study import ALWAYS, RANDOM
from cbandit.arrays import Floats, Ints
from cbandit.config.loading import Draft
from cbandit.config.log import LogSpec
from cbandit.config.policies import ComposedSpec, PolicyBase
from cbandit.config.table import DataSpec, LabelledSpec, TableSpec
from cbandit.contexts.reading import ReadOptions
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
from cbandit.lists.exploring import explore
from cbandit.lists.reading import notation_of, read_list
from cbandit.lists.writing import with_columns
from cbandit.play import Feedback
from cbandit.results.folder import Run, RunFolder
from cbandit.results.records import JobRecord, Manifest
from cbandit.results.run_findings import run_findings
from cbandit.streams import Streams

Decide = Callable[[Floats], tuple[Ints, Floats]]
"""From contexts to arms and their (n, K) probabilities."""


@dataclass(frozen=True)
class Request:
    policy: str | None = None  # the run's best
    explore: float = 0.0  # the share of rows that get an arm at random
    seed: int | None = None  # a fresh one: lists that share their draws would have false propensities
    settings: Mapping[str, Any] = field(default_factory=dict)  # environment.read.KEY, for the new file
    allow_new: Sequence[str] = ()  # columns whose values may all be unfamiliar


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
    name = request.policy or _best(folder, manifest)
    if name not in (known := [*plan.config.policies, *(ALWAYS + arm for arm in source.arms)]):
        raise InputError(f"--policy {name}: the run has no such policy. {suggest(name, known)}")

    encoder = source.encoder.with_notation(notation_of(spec.sheet(plan.shelf)))
    rows = read_list(new_file, encoder, _read_options(new_file, request.settings), request.allow_new)
    for note in rows.notes:
        tell(note)

    seed = secrets.randbelow(10**12) if request.seed is None else request.seed
    tell(f"Seed {seed}. To repeat this list, give --seed {seed}.")
    streams = Streams(seed, 0)
    if name in plan.config.policies:
        tell(f"Training {name} on all {len(source.contexts):,} rows of {spec.path.name}.")
        policy = _trained(plan, name, source, streams)
    else:
        tell(f"Every row gets one arm: {name}.")
        policy = _always(source.arms.index(name.removeprefix(ALWAYS)), len(source.arms))
    rng = streams("exploration")
    with policy as decide:
        chunks = [explore(*decide(x), request.explore, rng) for x in rows.contexts(len(source.arms))]
    actions, propensities = map(np.concatenate, zip(*chunks, strict=True))
    if np.mean(propensities > 0.999) > 0.5:
        tell("Most actions are certain, so their log could not show what others would earn. See --explore.")
    names = pd.array(source.arms, dtype="str").take(actions)
    return with_columns(rows.written, {"action": names, "propensity": propensities})


def _best(folder: RunFolder, manifest: Manifest) -> str:
    findings = run_findings(Run.read(folder, manifest))
    if findings.best is None:
        raise InputError(
            f'{folder.path} has no policy to recommend. Its verdict: "{" ".join(findings.verdict.split())}" '
            "To use a policy all the same, name it with --policy."
        )
    return findings.best


def _read_options(path: Path, settings: Mapping[str, Any]) -> ReadOptions:
    if odd := [key for key in settings if not key.startswith("environment.read")]:
        raise InputError(f"--set {odd[0]}: here only the keys under environment.read can be set.")
    table = {"kind": "table", "data": str(path.absolute()), "target": "-"}
    new = Draft({"environment": table}, source="").changed(settings).validate().environment
    assert isinstance(new, DataSpec)
    return new.read.build()


@contextmanager
def _always(arm: int, n_arms: int) -> Iterator[Decide]:
    def decide(contexts: Floats) -> tuple[Ints, Floats]:
        arms = np.full(len(contexts), arm)
        return arms, np.eye(n_arms)[arms]

    yield decide


@contextmanager
def _trained(plan: Plan, name: str, source: Table | Log, streams: Streams) -> Iterator[Decide]:
    """The policy after all the run's rows. Its errors, in training or in use, end as a RunError."""
    entry, spec = plan.entries[plan.cells[0].policies[name]], plan.config.environment
    rows = _training_rows(plan, entry.policy, source)
    training = Training(source.rewards[rows], source.actions[rows] if isinstance(source, Log) else None)
    shown = (len(rows), 0) if isinstance(source, Log) else (0, len(rows))
    limits.check_model(name, entry.policy, spec.outline(plan.shelf), plan.shelf, *shown)
    # On a log, `random` is a baseline that was judged on every arm.
    support = spec.support(plan.shelf) if isinstance(spec, LogSpec) and name != RANDOM else None
    outcome = Outcome(JobRecord(replication=1, policies={}))
    with one_thread(), careful_interrupts(), outcome.isolating(entry):
        bench = Bench(source.contexts[rows], source.arms, plan.shelf, streams)
        player = bench.player(entry, training, Feedback(learn=False), probabilities=True)
        yield lambda contexts: player.decide(contexts, support.allowed(contexts) if support else None)
    if outcome.failures:
        raise RunError(outcome.failures[entry.key])


def _training_rows(plan: Plan, policy: PolicyBase, source: Table | Log) -> Ints:
    """Each by its weight: oldest first where that counts, or else shuffled, as a file may be sorted by anything."""
    spec = plan.config.environment
    rows = np.arange(len(source.contexts))
    if isinstance(source, Log):
        rows = (
            source.order if source.counts is None else source.order[single_rows(source.counts[source.order])]
        )
    forgets = isinstance(policy, ComposedSpec) and policy.model.remembered is not None
    if forgets or (isinstance(spec, TableSpec) and not spec.shuffle):
        return rows
    return Streams(plan.config.seed, 0)("rows").permutation(rows)
