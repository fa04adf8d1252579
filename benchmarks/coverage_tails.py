"""Do the off-policy intervals cover when rewards have a heavy tail, as revenue has?"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.coverage import HEADER, study
from benchmarks.measure import show

BASKETS = {  # each has a mean of 1
    "lognormal, sd 1": lambda rng, shape: rng.lognormal(-1 / 2, 1, shape),
    "lognormal, sd 2": lambda rng, shape: rng.lognormal(-2, 2, shape),
    "lognormal, sd 2.5": lambda rng, shape: rng.lognormal(-3.125, 2.5, shape),
    "Pareto, shape 1.5": lambda rng, shape: (1 + rng.pareto(1.5, shape)) / 3,
    "Pareto, shape 1.2": lambda rng, shape: (1 + rng.pareto(1.2, shape)) / 6,
}


class Shop:
    """Two arms that earn alike: one customer in twenty buys a basket."""

    def __init__(self, rng, basket):
        self._rng = rng
        self._basket = BASKETS[basket]

    def draw(self, n):
        rewards = (self._rng.random((n, 2)) < 0.05) * self._basket(self._rng, (n, 2))
        return np.zeros((n, 0)), rewards, np.full((n, 2), 0.05)


def revenue(folder: Path, logs: int = 200) -> None:
    rows = []
    for basket in BASKETS:
        for n in (400, 2000, 10_000) if basket.endswith("sd 2") else (2000,):
            world = {"python": "benchmarks.coverage_tails:Shop", "params": {"basket": basket}}
            problem = {"T": n, "K": 2, "d": 0, "world": world}
            rows += study(folder, logs, {f"{basket}, {n:,} rows": "always:0"}, ["dr"], problem=problem)
    show(f"{logs} logs of each kind, in which one customer in twenty buys", HEADER, rows)


def run(data: Path | None) -> None:
    with tempfile.TemporaryDirectory() as name:
        revenue(Path(name))
