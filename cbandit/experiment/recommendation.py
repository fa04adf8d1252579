"""The commands `recommend`, `train` and `update`, which load and save files and leave the rest to `Policy`."""

import io
import math
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cbandit.core.errors import InputError, note
from cbandit.core.files import locked, refuse_existing, whole_file
from cbandit.deployment.commands import update_from
from cbandit.experiment.execution.jobs import policy_errors
from cbandit.serving.batches import read_batch, read_options
from cbandit.serving.file import is_frozen_file, keep_previous_version
from cbandit.serving.policy import Policy
from cbandit.tables.arms import read_budget, with_cost_limit


@dataclass(frozen=True)
class Source:
    """Where `recommend` gets its policy, and what to override in it. None keeps the run's or the file's setting."""

    path: Path  # a run's folder, or a saved policy
    name: str | None  # which of a run's policies
    explore: float | str | None
    baseline: str | None
    budget: float | None
    cost_limit: float | None
    # None draws a fresh seed. Recommendations that share their random draws would have false propensities.
    seed: int | None
    allow_code: bool
    embedding: str | None = None  # where a saved policy's embedding model is


def recommend(source: Source, new_file: Path, **arguments: Any) -> pd.DataFrame:
    """Choose an action for each row of `new_file`, and return the decisions beside the file's original cells.

    `arguments` are passed to `Policy.choose_many`.
    """
    seed = secrets.randbelow(10**12) if source.seed is None else source.seed
    rows: Any = new_file
    if source.path.is_file():
        if source.name is not None:
            raise InputError(
                f"--policy {source.name}: {source.path} is one policy. That option picks among a run's."
            )
        with policy_errors(source.path.name):
            policy = Policy.load(source.path, seed, source.allow_code, source.embedding)
        if source.cost_limit == math.inf:  # first, so that a budget may take its place
            policy.set_cost_limit(None)
        policy.set_budget(source.budget, source.baseline)
    elif source.embedding:
        raise InputError("--embedding: it is for a saved policy. A run uses the model that it was given.")
    else:
        from cbandit.experiment.trained import RunPolicy
        from cbandit.runs.folder import RunFolder

        untrained = RunPolicy(RunFolder(source.path), source.name)
        if source.cost_limit == math.inf and untrained.budget:
            untrained.budget = with_cost_limit(untrained.budget, None)
        untrained.budget = read_budget(untrained.arms, source.baseline, source.budget, untrained.budget)
        # Read before training, so that a bad file is refused at once.
        rows = read_batch(
            new_file, untrained.encoder, read_options(arguments["read"]), arguments["allow_new"]
        )
        policy = untrained.train(seed)
    if source.cost_limit is not None:
        policy.set_cost_limit(source.cost_limit)
    if source.explore is not None:
        policy.explore = source.explore
    with policy_errors(policy.name):
        chosen: pd.DataFrame = policy.choose_many(rows, **arguments)
    note(f"Seed {seed}. To repeat this list, give --seed {seed}.")
    return chosen


def train(run: Path, name: str | None, output: Path, explore: float | str, frozen: bool) -> None:
    """Train one of a run's policies on all its rows, and save it. With no `name`, train the run's best."""
    from cbandit.experiment.trained import RunPolicy
    from cbandit.runs.folder import RunFolder

    refuse_existing(output)
    policy = RunPolicy(RunFolder(run), name).train(None)
    policy.explore = explore
    policy.save(output, frozen=frozen)
    note(f"Saved in {output}")
    if not frozen and policy.rows_held:
        note(
            f"The file holds {policy.rows_held:,} training rows, so guard it as you do the data. For servers, "
            "--frozen writes one that holds none."
        )


def update(
    path: Path,
    log: str,
    output: Path,
    frozen: Path | None,
    next_task: bool,
    allow_code: bool,
    embedding: str | None = None,
    **arguments: Any,
) -> None:
    """Update a saved policy with a log's outcomes, and save it as `output`.

    If `frozen` is given, a frozen copy is saved there too. `arguments` are passed to `update_from`.
    """
    if frozen and (frozen.resolve() == output.resolve() or (frozen.exists() and not is_frozen_file(frozen))):
        raise InputError(f"--frozen {frozen}: name a new file, or an earlier frozen policy to replace.")
    if not path.is_file():
        raise InputError(f"{path} cannot be read: there is no such file.")
    with locked(path):  # a second update waits, and then starts from this one's result
        if output.resolve() != path.resolve():
            refuse_existing(output)
        with policy_errors(path.name):
            policy = Policy.load(path, "saved", allow_code, embedding)
        with policy_errors(policy.name):
            update_from(policy, log, **arguments)
        if next_task:
            policy.next_task()
        frozen_copy = io.BytesIO()
        if frozen:  # first, so that nothing is saved if the policy cannot be frozen
            policy.save(frozen_copy, frozen=True)
        policy.save(output, keep_previous=True)
        note(f"Saved in {output}")
        if frozen:
            with whole_file(frozen) as stream:
                stream.write(frozen_copy.getbuffer())
                keep_previous_version(frozen, stream)
            note(f"Saved the frozen policy in {frozen}")
