"""Arms that change: the time that a round takes, beside Vowpal Wabbit's own C++ loop."""

import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import one_core, seconds, show
from cbandit.agents.driver import Driver, Feedback
from cbandit.core.cache import Cache
from cbandit.core.offers import Rounds
from cbandit.core.streams import Streams
from cbandit.models.base import Setup
from cbandit.problems.simulator.environment import CopulaSpec
from cbandit.serving.definition import read_settings

D, M = 16, 8
ROUNDS = {30: 20_000, 1000: 1000}  # by the options offered
AUTO_ROUNDS = 5000


def world(rounds: int, offered: int, catalogue: int | None = None) -> list[Rounds]:
    items = {"offered": offered} if catalogue else {"kind": "fresh"}
    keys = {"T": rounds, "K": catalogue or offered, "d": D, "items": items | {"features": M}}
    return list(CopulaSpec.model_validate(keys).open(Cache(1), Streams(1, 1)).chunks)


def cbandit(preset: str, chunks: list[Rounds]) -> float:
    """Microseconds a round, from building the policy to its last reward."""
    cache, first = Cache(1), chunks[0].offers[:500]
    spec = read_settings(preset, cache)
    setup = Setup(first.catalogue, first.contexts, ("x",) * D, None, cache, Streams(1, 1), first)

    def play() -> None:
        driver = Driver(spec.build(setup, np.random.default_rng(1)), Feedback())
        for chunk in chunks:
            driver.play(chunk)

    return 1e6 * seconds(play, 3, time.process_time) / sum(map(len, chunks))


def vowpal_wabbit(chunks: list[Rounds]) -> float:
    """It learns from a file of the same rounds, in each of which the first option is labelled."""
    from vowpalwabbit import Workspace

    shared = "shared |s " + " ".join(f"{j}:%.3f" for j in range(D)) + "\n"
    option = "|a " + " ".join(f"{k}:%.3f" for k in range(M)) + "\n"
    with TemporaryDirectory() as folder:
        with (path := Path(folder) / "rounds.vw").open("w") as file:
            for chunk in chunks:
                width = chunk.offers.width
                text = shared + f"0:%.3f:{1 / width} " + option * width + "\n"
                options = chunk.offers.option_features.reshape(len(chunk), -1)
                for row in np.hstack([chunk.offers.contexts, -chunk.rewards[:, :1], options]).tolist():
                    file.write(text % tuple(row))
        arguments = ["--cb_explore_adf", "-q", "sa", "--quiet", "-d", str(path)]
        taken = seconds(lambda: Workspace(arg_list=arguments).finish(), 3, time.process_time)
    return 1e6 * taken / sum(map(len, chunks))


def beside_vowpal_wabbit() -> Iterator[list[object]]:
    for offered, rounds in ROUNDS.items():
        chunks = world(rounds, offered)
        theirs, ours = vowpal_wabbit(chunks), cbandit("linucb", chunks)
        yield [offered, theirs, ours, theirs / ours]


def by_catalogue() -> Iterator[list[object]]:
    for catalogue in (None, 1000, 100_000):
        times = [cbandit(name, world(ROUNDS[30], 30, catalogue)) for name in ("linucb", "lints")]
        name = f"{catalogue:,} items" if catalogue else "fresh vectors"
        yield [name, *times, cbandit("auto", world(AUTO_ROUNDS, 30, catalogue))]


def run(data: Path | None) -> None:
    with one_core():
        if find_spec("vowpalwabbit"):
            header = ["options offered", "Vowpal Wabbit", "linucb", "ratio"]
            show(f"Items of {M} features, d={D}: CPU µs a round", header, beside_vowpal_wabbit())
        else:
            print("\nVowpal Wabbit is not installed: install cbandit with its `bench` extra.")
        show("30 options offered: CPU µs a round", ["from", "linucb", "lints", "auto"], by_catalogue())
