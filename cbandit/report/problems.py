"""Groups a run's cells into problems, within each of which policies are compared.

Cells that differ only in the swept keys of policies are one problem, with settings to choose among. Any other swept
key makes different problems.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.regret.suite import Picking, Problem
from cbandit.runs.records import Manifest, describe
from cbandit.runs.tuning import PER_ENVIRONMENT
from cbandit.runs.upgrades import EVEN_REPLICATIONS, odd_replications_as_tuning

ResultId = tuple[str, str, str]
"""Identifies one result: a problem's label, a policy, and that policy's setting."""


@dataclass(frozen=True)
class Finals:
    """The totals of one result in each replication."""

    measure: str  # "regret" or "pseudo_regret"
    regrets: Floats
    uniform: Floats | None  # (2, replications): the mean and the variance of uniform play's regret
    tuning: Floats | None = None  # (2, tuning replications): its regret, and uniform play's
    measures: dict[str, Floats] = field(default_factory=dict)  # simple regret and the user's metrics


def _picking(manifest: Manifest) -> Picking:
    """Return how a run's policies with several settings enter its comparisons."""
    if manifest.tuning is None:  # format 1 or 2
        picking = Picking(second_entry=PER_ENVIRONMENT)
        return replace(picking, reported=EVEN_REPLICATIONS) if manifest.replications > 1 else picking
    pick = manifest.tuning.pick
    return Picking(pick != "per_environment", PER_ENVIRONMENT if pick == "both" else "")


def problems_of(
    manifest: Manifest, finals: Mapping[str, Finals]
) -> tuple[list[Problem], dict[ResultId, str]]:
    """Return a run's problems, and the key of each distinct result. The manifest's cells include failed policies."""
    problems: dict[str, Problem] = {}
    result_ids: dict[tuple[str, str], ResultId] = {}
    for cell in manifest.cells:
        label = describe(cell.setting) or manifest.name
        for name, key in cell.policies.items():
            problem = problems.setdefault(label, Problem(label, "pseudo_regret", look=manifest.look))
            if (label, key) in result_ids:
                continue
            setting = describe(cell.policy_values(name))
            result_ids[label, key] = (label, name, setting)
            if key in manifest.failures:
                problem.failed.setdefault(name, []).append(setting)
                continue
            result = finals[key]
            problems[label] = problem = replace(problem, measure=result.measure, uniform=result.uniform)
            problem.oracles.update(cell.marks)
            problem.at_random.update(cell.uniform if result.uniform is not None else {"random"} & {name})
            problem.regrets.setdefault(name, {})[setting] = result.regrets
            for measure, values in result.measures.items():
                problem.measures.setdefault(measure, {})[name, setting] = values
            tuning = result.tuning
            if manifest.tuning is None:
                tuning = odd_replications_as_tuning(result.regrets, result.uniform)
            if tuning is not None:
                problem.tuning.setdefault(name, {})[setting] = tuning
                problem.picking[name] = _picking(manifest)
    keys = {result_id: key for (_, key), result_id in result_ids.items() if key not in manifest.failures}
    return list(problems.values()), keys


def measure_of(problems: list[Problem]) -> str:
    """Return "pseudo-regret" if every problem is measured by it, and otherwise "regret"."""
    return max(problem.measure for problem in problems).replace("_", "-")


def uniform_frame(manifest: Manifest, finals: Mapping[str, Finals]) -> pd.DataFrame | None:
    """Build uniform.csv: uniform play's regret in each problem. Returns None if it was not recorded.

    With this file, a summary of many runs need not read their jobs.
    """
    frames = {}
    for cell in manifest.cells:
        uniform = finals[next(iter(cell.policies.values()))].uniform
        if uniform is None:
            return None
        columns = {
            "replication": range(1, manifest.replications + 1),
            "regret": uniform[0],
            "variance": uniform[1],
        }
        frames[describe(cell.setting)] = pd.DataFrame(columns | cell.setting)
    return pd.concat(frames.values(), ignore_index=True)


def tuning_frame(manifest: Manifest, finals: Mapping[str, Finals]) -> pd.DataFrame | None:
    """Build tuning.csv: each setting's regret in the tuning replications. Returns None if there were none."""
    frames = []
    for cell, name, key in manifest.results():
        if (tuning := finals[key].tuning) is not None:
            numbers = range(1, tuning.shape[1] + 1)
            columns = {"policy": name, "replication": numbers, "regret": tuning[0], "uniform": tuning[1]}
            frames.append(pd.DataFrame(columns | cell.values))
    return pd.concat(frames, ignore_index=True) if frames else None
