"""Each feature through the command and through Python, on a small input and a large one, and single calls.

The data is a made-up shop, which no model's constants were chosen on.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import yaml

import cbandit
from benchmarks.measure import command, one_core, seconds, show

ROWS, ROUNDS, CALLS = (2000, 200_000), (1000, 20_000), 1000
OFFERS = ["none", "coupon", "gift", "shipping"]
COLUMNS = ["age", "visits", "spend", "tenure", "city", "device"]
LOG = {"action": "offer", "reward": "bought", "propensity": "p"}
Ways = tuple[list[object], Callable[[], object]]
"""A command's arguments, and the same work in Python."""


def catalogue(size: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    features = {"price": rng.lognormal(3, 0.5, size).round(2), "rating": rng.uniform(1, 5, size).round(1)}
    brands = rng.choice(["north", "south", "east"], size)
    return pd.DataFrame({"offer": [f"sku{n}" for n in range(size)], **features, "brand": brands})


def shop(n: int, arms: list[str], offered: int = 0) -> pd.DataFrame:
    """A randomised log. With `offered`, each row lists that many of the arms."""
    rng, width = np.random.default_rng(n), offered or len(arms)
    rows = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n),
            "visits": rng.poisson(4, n),
            "spend": rng.lognormal(3, 1, n).round(2),
            "tenure": rng.exponential(2, n).round(1),
            "city": rng.choice(["Oslo", "Lyon", "Porto", "Graz", "Cork", "Turku"], n),
            "device": rng.choice(["phone", "tablet", "desktop"], n),
        }
    )
    options = (rng.integers(len(arms), size=(n, 1)) + np.arange(width)) % len(arms)
    arm = options[np.arange(n), rng.integers(width, size=n)]
    chance = 0.1 + 0.1 * ((rows["age"] > 45) == arm % 2) + 0.02 * np.log1p(rows["spend"])
    rows = rows.assign(offer=np.take(arms, arm), p=1 / width, bought=(rng.random(n) < chance).astype(int))
    return rows.assign(available=list(map("|".join, np.take(arms, options)))) if offered else rows


def options(keys: dict[str, Any]) -> list[object]:
    return [word for key, value in keys.items() for word in (f"--{key}", value)]


def from_a_log(n: int, folder: Path) -> Iterator[tuple[str, Ways]]:
    """Python is given data frames, and the command files."""
    log, items, names = shop(n, OFFERS), catalogue(100), map(folder.joinpath, map(str, count()))
    stocked = shop(n, items["offer"].tolist(), offered=10)
    for name, frame in {"log": log, "stocked": stocked, "items": items, "new": log[COLUMNS]}.items():
        frame.to_csv(folder / f"{name}.csv", index=False)

    def evaluate(file: str, frame: pd.DataFrame, out: Path, **keys: Any) -> Ways:
        in_files = keys | ({"items": folder / "items.csv"} if "items" in keys else {})
        arguments = ["evaluate", folder / file, *options(LOG | in_files), "--out", out]
        return arguments, partial(cbandit.evaluate, frame, **LOG, **keys, out=next(names))

    yield "evaluate", evaluate("log.csv", log, folder / "run")
    budget = {"baseline": "none", "budget": 0.3, "by": "city"}
    yield "evaluate, with a budget and segments", evaluate("log.csv", log, next(names), **budget)
    yield "evaluate, 10 of 100 items on offer", evaluate("stocked.csv", stocked, next(names), items=items)
    run, saved = next((folder / "run").iterdir()), folder / "shop.cbandit"
    train = ["train", run, "--policy", "uplift", "--output", saved]
    yield "train uplift", (train, partial(cbandit.load(run).policy, "uplift"))
    policy = cbandit.Policy.load(saved)
    recommend = ["recommend", saved, folder / "new.csv", "--output", next(names)]
    yield "recommend", (recommend, partial(policy.choose_many, log[COLUMNS]))
    later = shop(n + 1, OFFERS)  # a policy skips the rows that it has learned already
    later.to_csv(folder / "later.csv", index=False)
    update = ["update", saved, folder / "later.csv", *options(LOG), "--output", next(names)]
    yield "update", (update, partial(policy.update_many, later, **LOG))


def played(n: int, folder: Path) -> Iterator[tuple[str, Ways]]:
    """Two replications of each."""
    visits = shop(n, OFFERS)[COLUMNS]
    visits.to_csv(folder / "visits.csv", index=False)
    long = visits.rename_axis("visit").reset_index().merge(catalogue(10), how="cross")
    long["bought"] = (long["price"] < long["spend"]).astype(int)
    long.to_csv(folder / "long.csv", index=False)
    linear, roles = {"T": n, "K": 5, "d": 8, "reward": "linear"}, {"round": "visit", "item": "offer"}
    fitted = {"kind": "fitted", "data": str(folder / "visits.csv")}
    configs = {
        "a suite of three, lints": {
            "environments": {name: {"kind": name, "T": n} for name in ("wheel", "h1", "gaussian_testbed")},
            "policies": ["lints"],
        },
        "five baselines": {
            "environment": {"kind": "bernoulli_testbed", "T": n},
            "policies": ["ucb1", "kl_ucb", "beta_thompson", "exp3", "lin_full_post"],
        },
        "a long table, auto": {
            "environment": {"kind": "table", "data": str(folder / "long.csv"), "reward": "bought"} | roles,
            "policies": ["auto"],
        },
        "30 of 1,000 items on offer, auto": {
            "environment": linear | {"K": 1000, "items": {"offered": 30}},
            "policies": ["auto"],
        },
        "a fitted copula, lints": {
            "environment": linear | {"d": None, "dependence": fitted},
            "policies": ["lints"],
        },
        "20 tasks, auto with a learned prior": {
            "environment": linear | {"tasks": {}},
            "policies": {"meta": {"kind": "auto", "carry": "learned"}},
        },
        "neural_linucb": {"environment": linear, "policies": ["neural_linucb"]},
    }
    for name, config in configs.items():
        (file := folder / "config.yaml").write_text(yaml.safe_dump(config | {"replications": 2}))
        yield name, (["simulate", file, "--out", folder], partial(cbandit.run, file, out=folder))


def whole_jobs(
    features: Callable[[int, Path], Iterator[tuple[str, Ways]]], sizes: tuple[int, int]
) -> Iterator[list[object]]:
    """The small size comes twice, as its first turn compiles and loads."""
    times: dict[str, dict[int, tuple[float, float]]] = {}
    for n in (sizes[0], *sizes):
        with TemporaryDirectory() as folder:
            for name, (arguments, call) in features(n, Path(folder)):
                times.setdefault(name, {})[n] = command(*arguments)[0], seconds(call)
    for name, by_size in times.items():
        yield [name, *(by_size[n][way] for way in range(2) for n in sizes)]


def served(folder: Path) -> Iterator[tuple[str, cbandit.Policy, dict[str, Any]]]:
    """Policies that have learned 5,000 outcomes, and what else each call is given."""
    log, items = shop(5000, OFFERS), catalogue(1000)

    def taught(policy: Any, rows: pd.DataFrame = log, **keys: Any) -> cbandit.Policy:
        cold = cbandit.Policy(policy, example=rows[COLUMNS], seed=1, **(keys or {"arms": OFFERS}))
        cold.update_many(rows, **LOG)
        return cold

    yield "linucb", taught("linucb"), {}
    yield "linucb, 3 of 4 available", taught("linucb"), {"available": OFFERS[:3]}
    yield "beta_thompson", taught("beta_thompson"), {}
    yield "auto", taught("auto"), {}
    yield "neural_linucb", taught("neural_linucb"), {}
    (carried := taught({"kind": "lints", "carry": "learned"})).next_task()
    yield "lints with a learned prior", carried, {}
    result = cbandit.evaluate(log, **LOG, out=folder, report=False)
    for name in ("uplift", "tree"):
        yield name, result.policy(name, seed=1), {}
    stocked, some = shop(5000, items["offer"].tolist(), offered=30), items.head(30)
    for name in ("linucb", "auto"):
        policy = taught(name, stocked, items=items)
        yield f"{name}, 30 of its items available", policy, {"available": some["offer"].tolist()}
        yield f"{name}, 30 items as a frame", policy, {"items": some}
        yield f"{name}, 30 items as dicts", policy, {"items": some.to_dict("records")}


def single_calls(folder: Path) -> Iterator[list[object]]:
    rows = shop(CALLS, OFFERS)
    for name, policy, given in served(folder):
        times = []
        for context, reward in zip(rows[COLUMNS].to_dict("records"), rows["bought"], strict=True):
            start = time.perf_counter()
            action, propensity, _ = policy.choose(context, **given)
            chosen = time.perf_counter()
            policy.update(context, action, reward, propensity)
            times.append((chosen - start, time.perf_counter() - chosen))
        yield [name, *(1e6 * np.median(times, axis=0))]


def run(data: Path | None) -> None:
    for title, features, sizes in (("rows of a log", from_a_log, ROWS), ("rounds", played, ROUNDS)):
        header = ["feature", *(f"{way}, {n:,}" for way in ("command", "Python") for n in sizes)]
        show(f"Seconds, by the {title}", header, whole_jobs(features, sizes))
    with one_core(), TemporaryDirectory() as folder:
        show("Median microseconds of one call", ["policy", "choose", "update"], single_calls(Path(folder)))
