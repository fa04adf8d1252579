"""The classic baselines: their regret on the testbeds, and their speed against a NumPy loop."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import cbandit
from benchmarks.measure import cpu_timed, show
from cbandit.agents.driver import Driver, Feedback
from cbandit.core.cache import Cache
from cbandit.core.streams import Streams
from cbandit.models.base import Setup
from cbandit.problems.named import expand
from cbandit.problems.simulator.environment import CopulaSpec
from cbandit.serving.definition import read_settings

CLASSIC = ["ucb1", "kl_ucb", "beta_thompson", "exp3"]
T = 100_000


def _textbook_ucb1(rewards: np.ndarray) -> None:
    counts, totals = np.ones(rewards.shape[1]), rewards[0].copy()
    for t, row in enumerate(rewards, 1):
        arm = np.argmax(totals / counts + np.sqrt(2 * np.log(t) / counts))
        counts[arm] += 1
        totals[arm] += row[arm]


def speed() -> None:
    spec, streams = CopulaSpec.model_validate(expand({"kind": "bernoulli_testbed", "T": T})), Streams(1, 1)
    chunks = list(spec.open(Cache(1), streams).chunks)
    setup = Setup(chunks[0].offers.catalogue, chunks[0].offers.contexts, (), T, Cache(1), streams)

    def microseconds(name: str) -> float:
        driver = Driver(read_settings(name, Cache(1)).build(setup, streams(name)), Feedback())
        return cpu_timed(lambda: [driver.play(chunk) for chunk in chunks])[1] / T * 1e6

    loop = cpu_timed(lambda: _textbook_ucb1(np.vstack([chunk.rewards for chunk in chunks])))[1] / T * 1e6
    times = {name: min(microseconds(name) for _ in range(3)) for name in (*CLASSIC, "lin_full_post")}
    show(
        f"CPU time for a round of 10 Bernoulli arms, over {T:,} rounds",
        ("policy", "µs", "times as fast as UCB1 in a NumPy loop"),
        ((name, own, loop / own) for name, own in times.items()),
    )


def regret() -> None:
    config = {
        "environment": {"kind": "bernoulli_testbed", "T": 500},
        "policies": CLASSIC,
        "replications": 2000,
    }
    with TemporaryDirectory() as out:
        regrets = (
            cbandit.run(config, out=out, jobs=1, report=False).replications.groupby("policy").pseudo_regret
        )
    show(
        "Pseudo-regret on 10 Bernoulli arms, after 500 rounds",
        ("policy", "mean", "standard error"),
        ((name, float(own.mean()), float(own.sem())) for name, own in regrets),
    )


def run(data: Path | None) -> None:
    speed()
    regret()
