"""A policy in use: single decisions beside Vowpal Wabbit, a long list, and a server's start."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import cbandit
from benchmarks.measure import command, one_core, seconds, show

ARMS = [f"offer {number}" for number in range(10)]
WARM_UP, TIMED = 5000, 5000
Row = dict[str, Any]
Learner = tuple[Callable[[Row], tuple[int, float]], Callable[[Row, int, float, float], None]]


def named_values(row: Row) -> str:
    return " ".join([f"{k}={v}" if type(v) is str else f"{k}:{v}" for k, v in row.items()])


def vowpal_wabbit(features_of: Callable[[Row], str], n_choices: int, by_action: bool) -> Learner:
    """Return Vowpal Wabbit as a learner that can make `n_choices` choices.

    With `by_action` it has a line for each arm, as in its tutorials. Otherwise it uses its quicker mode for fixed arms.
    `features_of` writes a row in its input format. That is part of the timed work, as encoding is of ours.
    """
    from vowpalwabbit import Workspace

    mode = "--cb_explore_adf -q sa" if by_action else f"--cb_explore {len(ARMS)}"
    workspace, arm_lines = Workspace(f"{mode} --epsilon 0.05 --quiet"), [f"|a {n}" for n in range(len(ARMS))]
    draws = iter(np.random.default_rng(0).random(n_choices).tolist())

    def text(row: Row, arm: int = 0, label: str = "") -> str | list[str]:
        features = features_of(row)
        if not by_action:
            return f"{arm + 1}:{label} |s {features}" if label else f"|s {features}"
        lines = [f"shared |s {features}", *arm_lines]
        if label:
            lines[arm + 1] = f"0:{label} {lines[arm + 1]}"
        return lines

    def choose(row: Row) -> tuple[int, float]:
        left = next(draws)
        for arm, chance in enumerate(workspace.predict(text(row))):  # noqa: B007
            if (left := left - chance) < 0:
                break
        return arm, chance

    return choose, lambda row, arm, reward, p: workspace.learn(text(row, arm, f"{-reward}:{p}"))


def ours(policy: cbandit.Policy) -> Learner:
    places = {arm: place for place, arm in enumerate(ARMS)}

    def choose(row: Row) -> tuple[int, float]:
        decision = policy.choose(row)
        return places[decision.action], decision.propensity

    return choose, lambda row, arm, reward, p: policy.update(row, ARMS[arm], reward, propensity=p)


def latencies(learner: Learner, rows: pd.DataFrame) -> np.ndarray:
    """Microseconds of each choice and each update, after a warm-up. The right arm follows two columns."""
    choose, update = learner
    answers = (rows["occupation"].factorize()[0] + (rows["age"] > 40)) % len(ARMS)
    times = []
    for row, answer in zip(rows.to_dict("records"), answers, strict=True):
        start = time.perf_counter()
        arm, propensity = choose(row)
        chosen = time.perf_counter()
        update(row, arm, float(arm == answer), propensity)
        times.append((chosen - start, time.perf_counter() - chosen))
    return 1e6 * np.array(times[WARM_UP:])


def decisions(policies: dict[str, cbandit.Policy], rows: pd.DataFrame) -> Iterator[list[object]]:
    learners = {
        "Vowpal Wabbit, ADF": vowpal_wabbit(named_values, len(rows), True),
        "Vowpal Wabbit, fixed": vowpal_wabbit(named_values, len(rows), False),
    }
    times = {
        name: latencies(own, rows)
        for name, own in (learners | {k: ours(v) for k, v in policies.items()}).items()
    }
    peers = [float(np.median(times[name].sum(axis=1))) for name in learners]
    for name, both in times.items():
        for work, own in (("a choice", both[:, 0]), ("a choice and an update", both.sum(axis=1))):
            median, tail = map(float, np.percentile(own, [50, 99]))
            yield [name, work, median, tail, *(median / peer for peer in peers)]


def lists(policy: Path, rows: pd.DataFrame, folder: Path) -> Iterator[list[object]]:
    for n in (100_000, 1_000_000):
        rows.sample(n, replace=True, random_state=0).to_csv(folder / "new.csv", index=False)
        yield [f"{n:,}", *command("recommend", policy, folder / "new.csv", "--output", folder / f"{n}.csv")]


def start_up(policy: Path, row: Row) -> float:
    script = f"import cbandit; cbandit.Policy.load({str(policy)!r}).choose({row!r})"
    return seconds(lambda: subprocess.run([sys.executable, "-c", script], check=True), repeats=4)


def run(data: Path | None) -> None:
    if data is None:
        print("\nThe serving benchmark needs DATA, with adult.csv.gz.")
        return
    rows = pd.read_csv(data / "adult.csv.gz").drop(columns="income").sample(WARM_UP + TIMED, random_state=0)
    policies = {name: cbandit.Policy(name, arms=ARMS, example=rows, seed=1) for name in ("linucb", "auto")}
    with one_core(), TemporaryDirectory() as scratch:
        header = ["policy", "work", "median, µs", "99th percentile, µs", "over ADF", "over fixed"]
        show(
            f"One decision from {rows.shape[1]} raw values, among {len(ARMS)} arms",
            header,
            decisions(policies, rows),
        )
        folder, row = Path(scratch), rows.head(1).to_dict("records")[0]
        for name, policy in policies.items():
            policy.save(folder / name)
        starts = (
            [name, (folder / name).stat().st_size / 1e6, start_up(folder / name, row)] for name in policies
        )
        show("Import, load and first choice", ["policy", "file, MB", "s"], starts)
        show("recommend from a saved auto", ["rows", "s", "MB"], lists(folder / "auto", rows, folder))
