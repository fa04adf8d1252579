"""Regret on a series of tasks, for each `carry`: simulated ones, and covertype by soil type."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import cbandit
from benchmarks.measure import cpu_timed, show

TASKS = 20
CARRIES = ("none", "all", "learned")
REPLICATIONS = {"lints": 20, "auto": 4}


def linear_tasks(common: float, spread: float, seed: int) -> dict[str, Any]:
    """300 rounds a task. Each of 5 arms has θ = common N(0, I) + spread N(0, I), and x is N(0, I / 8)."""
    rng = np.random.default_rng(seed)
    theta = common * rng.normal(size=(8, 5)) + spread * rng.normal(size=(TASKS, 8, 5))
    x = rng.normal(0, 8**-0.5, (TASKS, 300, 8))
    expected = (x @ theta).reshape(-1, 5)
    rewards, means = [f"reward{arm}" for arm in range(5)], [f"mean{arm}" for arm in range(5)]
    frame = pd.DataFrame(x.reshape(-1, 8)).add_prefix("x").assign(task=np.arange(TASKS).repeat(300))
    frame[rewards], frame[means] = rng.normal(expected, 0.5), expected
    return {"data": frame, "rewards": rewards, "expected": means}


def soil_types(covertype: pd.DataFrame, seed: int) -> dict[str, Any]:
    """200 random rows of each of the commonest soil types."""
    flags = covertype.filter(like="Soil_Type")
    frame = covertype.drop(columns=["Id", *flags]).assign(task=flags.idxmax(axis=1))
    common = frame[frame.task.isin(frame.task.value_counts().index[:TASKS])]
    return {"data": common.groupby("task").sample(200, random_state=seed), "target": "Cover_Type"}


def _later_regret(environment: dict[str, Any], preset: str, carry: str, seed: int) -> float:
    """A task, over the second half of them."""
    config = {
        "environment": {"kind": "table", "task": "task"} | environment,
        "policies": {"policy": {"kind": preset, "carry": carry}},
        "replications": 1,
        "seed": seed,
    }
    with TemporaryDirectory() as folder:
        metrics = cbandit.run(config, out=folder, jobs=1, report=False).metrics.set_index("round")
    curve, end = metrics["pseudo_regret" if "expected" in environment else "regret"], metrics.index[-1]
    return float(curve[end] - curve[end // 2]) / (TASKS // 2)


def _regrets(drawn: list[dict[str, Any]], preset: str, carry: str) -> list[float]:
    return [_later_regret(environment, preset, carry, seed) for seed, environment in enumerate(drawn, 1)]


def rows(preset: str, data: Path | None) -> Iterator[tuple[object, ...]]:
    seeds = range(1, REPLICATIONS[preset] + 1)
    problems = {
        f"spread {spread}" if common else "unrelated": [linear_tasks(common, spread, seed) for seed in seeds]
        for common, spread in ((1, 0.1), (1, 0.3), (0, 1))
    }
    if data is not None:
        covertype = pd.read_csv(data / "covertype-sample.csv.gz")
        problems["covertype"] = [soil_types(covertype, seed) for seed in seeds]
    for name, drawn in problems.items():
        timed = [cpu_timed(partial(_regrets, drawn, preset, carry)) for carry in CARRIES]
        regrets, seconds = zip(*timed, strict=True)
        cold, pooled, learned = np.mean(regrets, axis=1).tolist()
        worst = float(np.divide(regrets[2], regrets[0]).max())
        yield name, cold, pooled, learned, learned / cold, worst, seconds[2] / seconds[0]


def run(data: Path | None) -> None:
    for preset in REPLICATIONS:
        show(
            f"{preset}: regret a task, on tasks 11 to 20",
            ("tasks", *CARRIES, "learned / none", "in the worst run", "CPU time, learned / none"),
            rows(preset, data),
        )
