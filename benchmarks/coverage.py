"""Do the off-policy estimators' intervals cover? Each study is a run of `kind: logged`."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import cbandit
from benchmarks.measure import show

HEADER = [
    "policy",
    "estimator",
    "bias / its standard error",
    "coverage",
    "normal interval's",
    "width / ideal",
]
NORMAL = {"normal dr": "benchmarks.coverage:normal_dr", "normal ips": "benchmarks.coverage:normal_ips"}


def _normal_interval(scores):
    half = 1.96 * scores.std() / np.sqrt(len(scores))
    return scores.mean(), scores.mean() - half, scores.mean() + half


def normal_ips(log):
    """IPS with the textbook interval, as a yardstick."""
    return _normal_interval(log.weights * log.rewards)


def normal_dr(log):
    """The doubly robust estimate with the textbook interval, as a yardstick."""
    residuals = log.rewards - log.predicted[np.arange(len(log.actions)), log.actions]
    return _normal_interval((log.target * log.predicted).sum(axis=1) + log.weights * residuals)


def study(
    folder: Path, logs: int, policies: Any, estimators=("dr", "ips"), test=0, **keys: Any
) -> Iterator[list[str]]:
    """Run one study, and yield a row of HEADER for each policy and estimator."""
    environment = {"kind": "logged", "estimators": NORMAL} | keys
    config = {
        "replications": logs,
        "environment": environment,
        "policies": policies,
        "protocol": {"test": test},
    }
    table = cbandit.run(config, out=folder, report=False).estimators.set_index(["policy", "estimator"])
    for (policy, estimator), row in table.iterrows():
        if estimator in estimators:
            sd = np.sqrt(row["rmse"] ** 2 - row["bias"] ** 2)
            normal = table["coverage"][policy, f"normal {estimator}"]
            figures = [f"{row['bias'] / sd * np.sqrt(logs):.1f}", f"{row['coverage']:.1%}", f"{normal:.1%}"]
            yield [policy, estimator, *figures, f"{row['width'] / (2 * 1.96 * sd):.2f}"]


def learning_logger(folder: Path, logs: int = 300) -> None:
    """The logging policy learns as it goes, and gives each arm at least 0.05."""
    problem = {"T": 2000, "K": 4, "d": 5, "reward": "logistic"}
    logging = {"model": "linear", "rule": {"kind": "epsilon_greedy", "epsilon": 0.2}}
    rows = study(
        folder, logs, ["random", "always:0", "linucb"], test=20_000, problem=problem, logging=logging
    )
    show(f"{logs} logs of 2,000 rounds from an epsilon-greedy policy", HEADER, rows)


def noise(folder: Path, logs: int = 300) -> None:
    problem = {"T": 600, "d": 3, "reward": {"kind": "arms", "means": [0, 0, 0], "noise": 1}}
    rows = study(folder, logs, ["random", "always:0", "linucb", "context_free"], ["dr"], problem=problem)
    show(f"{logs} logs of 600 rows of pure noise, with 3 arms", HEADER, rows)


def run(data: Path | None) -> None:
    with tempfile.TemporaryDirectory() as name:
        learning_logger(Path(name))
        noise(Path(name))
