"""`auto` beside its peers: regret on eight tables, regret elsewhere, and time."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import cbandit
from benchmarks.measure import one_core, policy_seconds, seconds, show
from cbandit.experiment.configs.bundled import bundled_config
from cbandit.experiment.configs.resolving import RawConfig
from cbandit.problems.table.loading import load_table
from cbandit.tables.reading.sheet import read_sheet

SUITE = RawConfig.read(bundled_config("eight-tables"))
TABLES, SEED = SUITE.content["environments"], SUITE.content["seed"]
ROUNDS = 5000
PEERS = pd.read_csv(Path(__file__).with_name("peer-regret.csv"), index_col="table")
BANDITS = PEERS.drop(columns=["rounds", "forest_with_all_labels", "gp_prototype"], errors="ignore")
BEST_PEER = BANDITS.apply(geometric_mean).idxmin()
RIVALS = ("auto", "linucb", "lints", "gp_thompson")


def table(data: Path, keys: dict[str, Any], rounds: int | None = ROUNDS) -> dict[str, Any]:
    return keys | {"kind": "table", "data": str(data / keys["data"]), "T": rounds}


def config(world: dict[str, Any], replications: int, policies: tuple[str, ...] = ("auto",)) -> dict[str, Any]:
    suite = {"environments": {"world": world}, "policies": list(policies)}
    return {"seed": SEED, "replications": replications} | suite


def standings(suite: dict[str, Any], **options: Any) -> dict[str, pd.DataFrame]:
    """Environments by policies: the mean regret and its standard error, in pseudo-regret where that is known."""
    with TemporaryDirectory() as out:
        totals = cbandit.run(suite, out=out, report=False, **options).replications
    regrets = totals.get("pseudo_regret", totals["regret"]).fillna(totals["regret"])
    groups = regrets.groupby([totals["environment"], totals["policy"]], sort=False)
    return {name: groups.agg(name).unstack(sort=False) for name in ("mean", "sem")}


def on_eight_tables(data: Path) -> Iterator[list[object]]:
    found = standings(SUITE.content | {"data_folder": str(data.resolve())}, policies=["auto"])
    columns = found["mean"]["auto"], PEERS[BEST_PEER], BANDITS.min(axis=1), PEERS["forest_with_all_labels"]
    means = pd.concat(columns, axis=1).astype(float)
    means.loc["geometric mean"] = means.apply(geometric_mean)
    for name, own, *others in means.itertuples(name=None):
        yield [name, own, found["sem"]["auto"].get(name, ""), *others, own / others[0], own / others[1]]


def elsewhere(data: Path, folder: Path) -> Iterator[list[object]]:
    from sklearn.datasets import load_digits

    load_digits(as_frame=True).frame.to_csv(folder / "digits.csv", index=False)
    noisy = pd.read_csv(data / "pendigits.csv")
    noise = pd.DataFrame(np.random.default_rng(SEED).standard_normal((len(noisy), 30))).add_prefix("noise")
    noisy.join(noise).to_csv(folder / "noisy.csv", index=False)
    bank = {"data": "bank-marketing.csv.gz", "target": "y", "drop": ["duration"]}
    normal = {"T": ROUNDS, "K": 5, "d": 8, "margins": "norm"}
    worlds = {
        "bank-marketing": table(data, bank),
        "wine": {"kind": "table", "data": "wine"},
        "digits": table(folder, {"data": "digits.csv", "target": "target"}, None),
        "pendigits with 30 noise columns": table(folder, {"data": "noisy.csv", "target": "class"}),
        "linear, uniform, K=10, d=15, noise 0.1": {"T": ROUNDS, "K": 10, "d": 15, "reward": "linear"},
        "linear, normal, K=5, d=8, noise 0.5": normal | {"reward": {"kind": "linear", "noise": 0.5}},
        "1% clicks, K=5, d=8, T=20,000": normal
        | {"T": 20_000, "reward": {"kind": "logistic", "offset": -5, "scale": 1}},
    }
    for name, world in worlds.items():
        # An exact GP takes minutes over 20,000 rounds.
        policies = RIVALS if (world.get("T") or 0) <= ROUNDS else RIVALS[:-1]
        means = standings(config(world, 5, policies))["mean"].iloc[0]
        yield [name, *(means.get(policy, "") for policy in RIVALS), means["auto"] / means["linucb"]]


def squarecb(contexts: np.ndarray, rewards: np.ndarray) -> None:
    from vowpalwabbit import Workspace

    learner = Workspace("--cb_explore_adf -q sa --squarecb --gamma_scale 100 --quiet")
    rng, actions = np.random.default_rng(0), [f"|a arm{arm}" for arm in range(rewards.shape[1])]
    for x, paid in zip(contexts.tolist(), rewards.tolist(), strict=True):
        shared = "shared |s " + " ".join(f"{j}:{value:.6g}" for j, value in enumerate(x) if value)
        p = np.array(learner.predict([shared, *actions]))
        arm = rng.choice(len(p), p=p / p.sum())
        labelled = actions.copy()
        labelled[arm] = f"0:{-paid[arm]}:{p[arm]} {actions[arm]}"
        learner.learn([shared, *labelled])


def forests(contexts: np.ndarray, rewards: np.ndarray) -> None:
    """Refitted each time the rows grow by 4%, and asked about all the rows up to the next refit at once."""
    from contextualbandits.online import EpsilonGreedy
    from sklearn.ensemble import ExtraTreesClassifier

    n, n_arms = rewards.shape
    learner = EpsilonGreedy(ExtraTreesClassifier(20), n_arms, 0.05, 0.999, random_state=1, njobs=1)
    arms, done = np.random.default_rng(0).integers(n_arms, size=n), n_arms
    with warnings.catch_warnings(action="ignore"):
        while done < n:
            learner.fit(contexts[:done], arms[:done], rewards[np.arange(done), arms[:done]])
            coming = slice(done, done := int(1.04 * done) + 1)
            arms[coming] = learner.predict(contexts[coming])


def times(data: Path) -> Iterator[list[object]]:
    def timed(package: str, peer: Callable[..., None], rows: tuple[np.ndarray, ...], repeats: int) -> float:
        return seconds(partial(peer, *rows), repeats) if find_spec(package) else np.nan

    for name, keys in TABLES.items():
        loaded = load_table(read_sheet(data / keys["data"]), keys["target"], drop=keys.get("drop", ()))
        order = np.random.default_rng(SEED).permutation(len(loaded.contexts))[:ROUNDS]
        rows = loaded.contexts[order], loaded.rewards[order]
        own = policy_seconds(config(table(data, keys), 3))
        wabbit, trees = timed("vowpalwabbit", squarecb, rows, 3), timed("contextualbandits", forests, rows, 1)
        yield [name, own, wabbit, trees, own / wabbit, own / trees]


def growth(data: Path) -> Iterator[list[object]]:
    short, long = (policy_seconds(config(table(data, TABLES["shuttle"], n), 3)) for n in (5800, 58_000))
    yield [short, long, long / short]


def run(data: Path | None) -> None:
    if data is None:
        print("The regret of auto needs the eight public tables: give their folder as DATA.")
        return
    header = ["table", "auto", "standard error", f"best single peer ({BEST_PEER})", "table's best peer"]
    header += ["all labels", "auto over the single peer", "auto over the table's best"]
    title = f"Mistakes in {ROUNDS:,} rounds, over {SUITE.content['replications']} shuffles"
    show(title, header, on_eight_tables(data))
    with TemporaryDirectory() as folder:
        show("Regret elsewhere", ["problem", *RIVALS, "auto over linucb"], elsewhere(data, Path(folder)))
    with one_core():
        header = ["table", "auto", "SquareCB", "forests", "auto over SquareCB", "auto over forests"]
        show(f"Seconds for {ROUNDS:,} rounds", header, times(data))
        show("Seconds on shuttle", ["5,800 rounds", "58,000 rounds", "ratio"], growth(data))
