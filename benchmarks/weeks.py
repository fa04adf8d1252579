"""Ten weeks of choosing and updating, in worlds that stay the same or change, with no settings."""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import cbandit
from benchmarks.measure import show

WEEKS, ROWS = 10, 2000
POLICIES: dict[str, Any] = {
    "uplift": "uplift",
    "lints": "lints",
    "discounted": {"kind": "lints", "model": {"discount": 0.9997}},
}
World = Callable[
    [pd.DataFrame], dict[str, Any]
]  # the mean reward of each arm on offer, for visitors with a `time`


def base(x: pd.DataFrame) -> Any:
    return 0.3 * np.sin(x.age / 9) + 0.3 * np.log(x.basket)


def spring(x: pd.DataFrame) -> dict[str, Any]:
    lifts = {
        "none": 0.0,
        "coupon": 0.5 * (x.age < 40) - 0.2,
        "points": 0.2 * np.log(x.basket),
        "sample": 0.5 * (x.device == "tablet") - 0.15,
    }
    return {arm: base(x) + lift for arm, lift in lifts.items()}


def autumn(x: pd.DataFrame) -> dict[str, Any]:
    lifts = {
        "none": 0.0,
        "coupon": 0.4 * (x.age > 55) - 0.2,
        "points": 0.2 * np.log(x.basket),
        "sample": 0.15 * x.loyalty,
    }
    return {arm: base(x) + lift for arm, lift in lifts.items()}


def between(x: pd.DataFrame, share: Any) -> dict[str, Any]:
    return {arm: (1 - share) * mean + share * autumn(x)[arm] for arm, mean in spring(x).items()}


WORLDS: dict[str, World] = {
    "steady": spring,
    "a turn in week 5": lambda x: between(x, x.time > 4.5),
    "a slow drift": lambda x: between(x, x.time / WEEKS),
    "all arms fall in week 4": lambda x: {arm: mean - (x.time >= 3) for arm, mean in spring(x).items()},
    "a new arm in week 3": lambda x: (
        spring(x) | ({"club": base(x) + 0.3 * x.loyalty} if x.time.min() >= 2 else {})
    ),
    "the worst arm becomes the best": lambda x: (
        spring(x) | {"call": base(x) + np.where(x.time < 4, -0.4, 0.55)}
    ),
}


def visitors(week: int) -> pd.DataFrame:
    rng = np.random.default_rng([1, week])
    return pd.DataFrame(
        {
            "time": week + np.sort(rng.integers(0, 7, ROWS)) / 7,
            "age": rng.integers(18, 80, ROWS),
            "basket": rng.lognormal(0, 1, ROWS),
            "loyalty": rng.normal(size=ROWS),
            "device": rng.choice(["phone", "desk", "tablet"], ROWS),
        }
    )


def play(world: World, spec: Any) -> tuple[float, float]:
    """Return the regret after the first week as a share of random choice's, and the mean CPU seconds of an update."""
    rng = np.random.default_rng(2)

    def with_rewards(rows: pd.DataFrame, means: pd.DataFrame) -> tuple[pd.DataFrame, float]:
        given = means.to_numpy()[np.arange(ROWS), means.columns.get_indexer(rows.action)]
        return rows.assign(reward=given + rng.normal(size=ROWS)), float(given.mean())

    rows = visitors(0)
    means = pd.DataFrame(world(rows))
    log, _ = with_rewards(rows.assign(action=rng.choice(means.columns, ROWS)), means)
    with TemporaryDirectory() as out:
        roles: dict[str, Any] = {"action": "action", "reward": "reward", "propensity": 1 / means.shape[1]}
        result = cbandit.evaluate(
            log, **roles, time="time", policies={"it": spec}, out=out, jobs=1, report=False
        )
        policy = result.policy("it", explore="auto", seed=0)
    regret = random_regret = seconds = 0.0
    for week in range(1, WEEKS):
        rows = visitors(week)
        means = pd.DataFrame(world(rows))
        for arm in means.columns:
            policy.add_arm(arm)
        outcomes, earned = with_rewards(policy.choose_many(rows), means)
        regret += means.max(axis=1).mean() - earned
        random_regret += means.max(axis=1).mean() - means.to_numpy().mean()
        start = time.process_time()
        policy.update_many(outcomes)
        seconds += time.process_time() - start
    return regret / random_regret, seconds / (WEEKS - 1)


def run(data: Path | None) -> None:
    def row(name: str) -> list[object]:
        results = [play(WORLDS[name], spec) for spec in POLICIES.values()]
        return [name, *(regret for regret, _ in results), results[0][1]]

    header = ["world", *POLICIES, "CPU seconds for an update of uplift"]
    show("Regret over nine weeks, as a share of random choice's", header, map(row, WORLDS))
