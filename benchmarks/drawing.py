"""The time and memory of drawing rounds, for each kind of dependence and reward."""

import tracemalloc
from collections import deque
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import seconds, show
from cbandit.copulas.vine_dependence import VineSpec
from cbandit.core.cache import Cache
from cbandit.core.streams import Streams
from cbandit.problems.base import PlayedSpec
from cbandit.problems.simulator.change import Change
from cbandit.problems.simulator.environment import CopulaSpec
from cbandit.problems.twin.settings import TwinSpec

SIZES = (10_000, 1_000_000)
D = 10
MATRIX = [[0.5 ** abs(i - j) for j in range(D)] for i in range(D)]
VINE = {"kind": "vine", "family": "clayton"}
DEPENDENCES = {
    "independent": "independent",
    "block": "block",
    "gaussian": {"kind": "gaussian", "matrix": MATRIX},
    "student": "student",
    "Clayton vine": VINE,
}
REWARDS = {
    "beta": "beta",
    "gp": "gp",
    "logistic": "logistic",
    "python": {"kind": "python", "python": "benchmarks.drawing:squares"},
}


def squares(contexts: Any) -> Any:
    return contexts**2


def run(data: Path | None) -> None:
    worlds: dict[str, PlayedSpec] = {
        **{
            f"{name}, linear": _copula(dependence=kind, reward="linear") for name, kind in DEPENDENCES.items()
        },
        **{f"block, {name}": _copula(reward=kind) for name, kind in REWARDS.items()},
        "block, linear, changing": _copula(reward="linear", serial=0.9, shift="gradual", drift="gradual"),
        "twin of wine": TwinSpec(data="wine"),
    }
    show(
        f"Drawing rounds (d = K = {D}, but for the twin). Memory is the peak of Python's and NumPy's",
        ["dependence, reward", *(f"{unit}, {n:,} rounds" for unit in ("seconds", "MB") for n in SIZES)],
        ((name, *_measure(spec)) for name, spec in worlds.items()),
    )
    show(
        "Drawing a vine's uniforms, in seconds",
        ["family", "rounds", "cbandit", "pyvinecopulib's sampler", "ratio"],
        (_against_sampler(family, n) for family in ("gaussian", "clayton") for n in SIZES),
    )


def _copula(**keys: Any) -> CopulaSpec:
    return CopulaSpec(d=D, K=D, **keys)


def _measure(spec: PlayedSpec) -> list[float]:
    cache = Cache(1)

    def draw(rounds: int) -> None:
        deque(spec.but(T=rounds).open(cache, Streams(1, 1)).chunks, maxlen=0)

    def megabytes(rounds: int) -> float:
        tracemalloc.start()
        draw(rounds)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1e6

    draw(100)  # imports, fits and compiles
    return [*(seconds(partial(draw, n)) for n in SIZES), *map(megabytes, SIZES)]


def _against_sampler(family: str, rounds: int) -> tuple[object, ...]:
    vine = VineSpec(family=family).build(D, Cache(1))

    def draw() -> None:
        deque(map(vine.uniforms, Change().normals(rounds, D, np.random.default_rng(1))), maxlen=0)

    repeats = 5 if rounds < 100_000 else 1
    ours, theirs = (
        seconds(draw, repeats),
        seconds(lambda: vine.model.sample(rounds, seeds=[1]), repeats),
    )
    return family, f"{rounds:,}", ours, theirs, ours / theirs
