"""Off-policy evaluation: do its intervals cover, does it keep quiet on noise, and how fast is it?"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import cbandit
from benchmarks.measure import command, show
from cbandit.core.cache import Cache
from cbandit.core.streams import Streams
from cbandit.learn.nuisance.folds import assign_folds
from cbandit.learn.nuisance.models import NuisanceModels
from cbandit.logs.estimators import Evaluator
from cbandit.logs.intervals import Sample
from cbandit.problems.log import LogSpec
from cbandit.problems.simulator.environment import CopulaSpec

RUNS = 500
TRAINED = ["auto", "linucb", "lints", "greedy", "context_free"]


class Tally:
    """Errors and intervals over many logs, for each policy and estimator."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, str], list[tuple[float, ...]]] = defaultdict(list)

    def add(self, contexts, actions, rewards, propensities, policies, rng) -> None:
        """`policies` maps each name to its probabilities and its true value."""
        n_arms = len(next(iter(policies.values()))[0])
        models = NuisanceModels(contexts, actions, n_arms, None, assign_folds(actions, None, 5, rng))
        evaluator = Evaluator(
            Sample(rewards, None), actions, propensities, models.expected_rewards(rewards, rng)
        )
        for name, (policy, truth) in policies.items():
            found = evaluator.assess(policy)
            spreads = {"dr": found.scores.values.std(), "ips": (found.scores.slopes * rewards).std()}
            for estimator, value, low, high, _ in found.estimates:
                if estimator in spreads:
                    normal = abs(value - truth) <= 1.96 * spreads[estimator] / np.sqrt(len(rewards))
                    self._rows[name, estimator].append(
                        (value - truth, low <= truth <= high, normal, high - low)
                    )

    def show(self, title: str) -> None:
        header = [
            "policy",
            "estimator",
            "bias / its standard error",
            "coverage",
            "normal interval's",
            "width / ideal",
        ]
        rows = []
        for names, found in self._rows.items():
            errors, covered, normal, widths = np.transpose(found)
            bias = errors.mean() / errors.std() * np.sqrt(len(errors))
            width = widths.mean() / (2 * 1.96 * errors.std())
            rows.append(
                [*names, f"{bias:.1f}", f"{covered.mean():.1%}", f"{normal.mean():.1%}", f"{width:.2f}"]
            )
        show(title, header, rows)


def traces(folder: Path) -> None:
    """The logger learns as it goes, and gives each arm at least 0.05."""
    world = {"kind": "copula", "T": 2000, "K": 4, "d": 5, "reward": "logistic"}
    logger = {"model": "linear", "rule": {"kind": "epsilon_greedy", "epsilon": 0.2}}
    config = {"environment": world, "policies": {"logger": logger}, "replications": RUNS, "trace": True}
    written = cbandit.run(config, out=folder, report=False).folder / "trace"
    long_run = CopulaSpec.model_validate(world | {"T": 200_000})
    tally, rng = Tally(), np.random.default_rng(1)
    for number in range(1, RUNS + 1):
        chunks = long_run.open(Cache(1), Streams(1, number)).chunks
        means = np.concatenate([chunk.expected for chunk in chunks]).mean(axis=0)
        log = LogSpec(data=written / f"logger_{number}.csv", action="action", reward="reward").log(Cache(1))
        policies = {"random": (np.full(4, 0.25), means.mean()), "one arm": (np.eye(4)[0], means[0])}
        tally.add(log.contexts, log.actions, log.rewards, log.propensities, policies, rng)
    tally.show(f"{RUNS} traces of 2,000 rounds from an epsilon-greedy logger")


def heavy_weights(path: Path) -> None:
    """Propensities are drawn from the real log's, and arms are clicked at 0.5 to 1.5 times its rate."""
    real = pd.read_csv(path)
    by_arm = [column.to_numpy() for _, column in real.groupby("item_id")["propensity_score"]]
    n, n_arms = len(real), len(by_arm)
    rates = real["click"].mean() * np.linspace(0.5, 1.5, n_arms)
    ranked = np.argsort([len(seen) for seen in by_arm])
    arms = {"commonest arm": ranked[-1], "median arm": ranked[n_arms // 2], "rarest arm": ranked[0]}
    policies = {"random": (np.full(n_arms, 1 / n_arms), rates.mean())}
    policies |= {name: (np.eye(n_arms)[arm], rates[arm]) for name, arm in arms.items()}
    tally, rng = Tally(), np.random.default_rng(2)
    for _ in range(RUNS):
        # A propensity p is logged in a share p of its rounds, so each one stands for 1/p rounds.
        chances = np.column_stack([rng.choice(seen, n, p=1 / seen / (1 / seen).sum()) for seen in by_arm])
        chances /= chances.sum(axis=1, keepdims=True)
        actions = rng.multinomial(1, chances).argmax(axis=1)
        clicks = 1.0 * (rng.random(n) < rates[actions])
        tally.add(np.zeros((n, 0)), actions, clicks, chances[np.arange(n), actions], policies, rng)
    tally.show(f"{RUNS} logs with the bts log's weights and click rate")


def revenue() -> None:
    """A fair coin picks one of two arms, which earn alike. The mean basket is 1."""
    baskets = {
        "lognormal, sd 1": lambda n: rng.lognormal(-1 / 2, 1, n),
        "lognormal, sd 2": lambda n: rng.lognormal(-2, 2, n),
        "lognormal, sd 2.5": lambda n: rng.lognormal(-3.125, 2.5, n),
        "Pareto, shape 1.5": lambda n: (1 + rng.pareto(1.5, n)) / 3,
        "Pareto, shape 1.2": lambda n: (1 + rng.pareto(1.2, n)) / 6,
    }
    rng, tally = np.random.default_rng(4), Tally()
    for name, basket in baskets.items():
        for n in (400, 2000, 10_000) if name.endswith("sd 2") else (2000,):
            for _ in range(RUNS):
                actions, rewards = rng.integers(2, size=n), (rng.random(n) < 0.05) * basket(n)
                policies = {f"{name}, {n:,} rows": (np.eye(2)[0], 0.05)}
                tally.add(np.zeros((n, 0)), actions, rewards, np.full(n, 0.5), policies, rng)
    tally.show(f"{RUNS} logs of each kind, in which one customer in twenty buys")


def noise(folder: Path, n_arms: int) -> None:
    rng, claims, covered = np.random.default_rng(3), [], []
    log = {"kind": "log", "data": str(folder / "noise.csv"), "action": "arm", "reward": "y"}
    config = {
        "environment": log | {"propensity": 1 / n_arms},
        "protocol": {"learn": False},
        "policies": TRAINED,
    }
    for _ in range(RUNS):
        frame = pd.DataFrame(rng.normal(size=(600, 4)), columns=["a", "b", "c", "y"])
        frame.assign(arm=rng.integers(n_arms, size=600)).to_csv(log["data"], index=False)
        result = cbandit.run(config, out=folder, jobs=1, report=False)
        sure = result.comparisons.query("low > 0 or high < 0")
        arms = sure["policy"].str.startswith("always:")
        claims.append(
            {
                "some policy is declared better than the log": (
                    sure["low"][sure["other"] == "logged"] > 0
                ).any(),
                "two arms are declared to differ": (arms & (sure["other"] != "logged")).any(),
                "any interval of any comparison leaves out zero": len(sure) > 0,
            }
        )
        dr = result.estimates.query("estimator == 'dr'").set_index("policy")
        covered.append((dr["low"] < 0) & (dr["high"] > 0))
    rows = [[event, f"{share:.1%}"] for event, share in pd.DataFrame(claims).mean().items()]
    shares = pd.DataFrame(covered).mean().sort_index()
    rows += [[f"the interval for {name} covers", f"{share:.1%}"] for name, share in shares.items()]
    show(f"{RUNS} logs of 600 rows of pure noise, with {n_arms} arms", ["event", "share of runs"], rows)


def speed(path: Path, folder: Path) -> Iterator[list[object]]:
    real = pd.read_csv(path)
    for copies in (1, 10):
        pd.concat([real] * copies).to_csv(folder / "log.csv", index=False)
        columns = ["--action", "segment", "--reward", "visit", "--drop", "conversion", "--drop", "spend"]
        arguments = ["evaluate", folder / "log.csv", *columns, "--out", folder]
        if copies == 1:
            command(*arguments)  # compiles
        yield [f"{copies * len(real):,}", *command(*arguments)]


def run(data: Path | None) -> None:
    with tempfile.TemporaryDirectory() as name, threadpool_limits(1):
        folder = Path(name)
        if data is None:
            print("Timing and heavy weights need the folder of public tables.")
        else:
            header = ["rows", "seconds", "peak MB"]
            show("cbandit evaluate on hillstrom", header, speed(data / "hillstrom.csv.gz", folder))
            heavy_weights(data / "obd-bts-men.csv.gz")
        traces(folder)
        revenue()
        for n_arms in (2, 3):
            noise(folder, n_arms)
