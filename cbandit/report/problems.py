"""Groups a run's cells into problems, within each of which policies are compared.

Cells that differ only in the swept keys of policies are one problem, with settings to choose among. Any other swept
key makes different problems.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.regret.suite import Problem
from cbandit.runs.records import ENVIRONMENT, Label, Manifest

ResultId = tuple[str, str, str]
"""Identifies one result: a problem's label, a policy, and that policy's setting."""


@dataclass(frozen=True)
class Finals:
    """The final regret of one result in each replication."""

    measure: str  # "regret" or "pseudo_regret"
    regrets: Floats
    uniform: Floats | None  # (2, replications): the mean and the variance of uniform play's regret


def short_key(key: str, keys: Mapping[str, object]) -> str:
    """Return the shortest ending of a dotted key that no other of `keys` shares. It is never just "kind"."""
    parts = key.split(".")
    for start in reversed(range(len(parts) - (parts[-1] == "kind"))):
        ending = ".".join(parts[start:])
        if sum(f".{other}".endswith(f".{ending}") for other in keys) == 1:
            return ending
    return key


def describe(values: Mapping[str, Label]) -> str:
    """Format swept values as a label, such as "wine, epsilon=0.1"."""
    return ", ".join(f"{v}" if k == ENVIRONMENT else f"{short_key(k, values)}={v}" for k, v in values.items())


def problems_of(
    manifest: Manifest, finals: Mapping[str, Finals], prefix: str = ""
) -> tuple[list[Problem], dict[ResultId, str]]:
    """Return a run's problems, and the key of each distinct result.

    `prefix` goes into their labels, to tell them from another run's problems.
    """
    problems: dict[str, Problem] = {}
    result_ids: dict[tuple[str, str], ResultId] = {}
    for cell in manifest.cells:
        label = describe(cell.setting)
        label = f"{prefix} ({label})" if prefix and label else label or prefix or manifest.name
        for name, key in cell.policies.items():
            result = finals[key]
            problem = problems.setdefault(
                label, Problem(label, result.measure, uniform=result.uniform, look=manifest.look)
            )
            problem.oracles.update(cell.marks)
            problem.at_random.update(cell.uniform if result.uniform is not None else {"random"} & {name})
            if (label, key) not in result_ids:
                setting = describe(cell.policy_values(name))
                result_ids[label, key] = (label, name, setting)
                problem.regrets.setdefault(name, {})[setting] = result.regrets
    return list(problems.values()), {result_id: key for (_, key), result_id in result_ids.items()}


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
