"""A run's cells as problems. Keys of a policy are choices, and all other keys make different problems."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.regret.suite import Problem
from cbandit.runs.records import ENVIRONMENT, Label, Manifest

Place = tuple[str, str, str]
"""A problem's label, a policy, and its setting."""


@dataclass(frozen=True)
class Finals:
    """One key's final regret in each replication."""

    measure: str
    regrets: Floats
    uniform: Floats | None  # as in a Problem


def short_key(key: str, keys: Mapping[str, object]) -> str:
    """The fewest last parts that tell a key from the others. `kind` alone would say nothing."""
    parts = key.split(".")
    for start in reversed(range(len(parts) - (parts[-1] == "kind"))):
        ending = ".".join(parts[start:])
        if sum(f".{other}".endswith(f".{ending}") for other in keys) == 1:
            return ending
    return key


def describe(values: Mapping[str, Label]) -> str:
    return ", ".join(f"{v}" if k == ENVIRONMENT else f"{short_key(k, values)}={v}" for k, v in values.items())


def problems_of(
    manifest: Manifest, finals: Mapping[str, Finals], prefix: str = ""
) -> tuple[list[Problem], dict[Place, str]]:
    """The problems, and the key of each distinct result. `prefix` tells them from another run's."""
    problems: dict[str, Problem] = {}
    keys: dict[tuple[str, str], Place] = {}
    for cell in manifest.cells:
        label = describe(cell.setting)
        label = f"{prefix} ({label})" if prefix and label else label or prefix or manifest.name
        for name, key in cell.policies.items():
            own = finals[key]
            problem = problems.setdefault(
                label, Problem(label, own.measure, uniform=own.uniform, look=manifest.look)
            )
            problem.marks.update(cell.marks)
            problem.at_random.update(cell.uniform if own.uniform is not None else {"random"} & {name})
            if (label, key) not in keys:
                keys[label, key] = (label, name, setting := describe(cell.own(name)))
                problem.regrets.setdefault(name, {})[setting] = own.regrets
    return list(problems.values()), {place: key for (_, key), place in keys.items()}


def measure_of(problems: list[Problem]) -> str:
    """What sentences call it. Where only some problems know their expected rewards, it is the plain word."""
    return max(problem.measure for problem in problems).replace("_", "-")


def uniform_frame(manifest: Manifest, finals: Mapping[str, Finals]) -> pd.DataFrame | None:
    """Uniform play's regret in each problem, so that a summary of many runs need not read their jobs."""
    frames = {}
    for cell in manifest.cells:
        if (uniform := finals[next(iter(cell.policies.values()))].uniform) is None:
            return None
        columns = {
            "replication": range(1, manifest.replications + 1),
            "regret": uniform[0],
            "variance": uniform[1],
        }
        frames[describe(cell.setting)] = pd.DataFrame(columns | cell.setting)
    return pd.concat(frames.values(), ignore_index=True)
