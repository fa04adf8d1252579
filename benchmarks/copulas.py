"""Fitted copulas beside each other, and the neural presets on the eight tables."""

from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import cbandit
from benchmarks.measure import cpu_timed, one_core, show
from benchmarks.regret import ROUNDS, TABLES, config, table
from cbandit.copulas.fitted import fit_copula
from cbandit.copulas.scores import random_ranks
from cbandit.copulas.vine_settings import VineFitSpec
from cbandit.problems.base import CHUNK

FITTED_ROWS, HELD_OUT_ROWS, DRAWS = 3000, 2000, 100_000
SPLIT_SEEDS, SHUFFLES = (11, 12, 13), 3
MODELS = {
    "nonparametric vine": ("vine", "nonparametric"),
    "gaussian": ("gaussian", "one_parameter"),
    "vine": ("vine", "one_parameter"),
    "mixture": ("mixture", "one_parameter"),
    "flow": ("flow", "one_parameter"),
}
PRESETS = ("neural_linucb", "neural_ts")


def measure(values: np.ndarray, name: str, seed: int) -> dict[str, float]:
    """On one split. Times are CPU times, and a vine draws less, as its margins are exact."""
    rng, (model, families) = np.random.default_rng(seed), MODELS[name]
    u = rng.permutation(random_ranks(values, rng))
    copula, fit = cpu_timed(
        lambda: fit_copula(model, u[:FITTED_ROWS], VineFitSpec(families=families).settings(), rng)
    )
    n = CHUNK if model == "vine" else DRAWS
    chunks = np.array_split(rng.standard_normal((n, copula.width)), n // CHUNK)
    drawn, draw = cpu_timed(lambda: np.concatenate([copula.uniforms(chunk) for chunk in chunks]))
    gap = np.abs(np.sort(drawn, axis=0) - np.linspace(0, 1, n)[:, None]).max()
    likelihood = copula.log_density(u[FITTED_ROWS:][:HELD_OUT_ROWS]).mean()
    return {"likelihood": likelihood, "fit": fit, "draw": draw / n, "gap": np.nan if model == "vine" else gap}


def copulas(data: Path) -> Iterator[list[object]]:
    for name in ("magic", "pendigits", "satimage"):
        values = pd.read_csv(data / TABLES[name]["data"]).drop(columns="class").drop_duplicates()
        reference = None
        for model in MODELS:
            runs = pd.DataFrame(measure(values.to_numpy(float), model, seed) for seed in SPLIT_SEEDS)
            fit, draw = runs["fit"].median(), runs["draw"].median()  # which leaves out loading and compiling
            reference = reference or (fit, draw)
            likelihood = f"{runs['likelihood'].mean():.2f} ({runs['likelihood'].min():.2f})"
            speeds = fit, reference[0] / fit, 1e6 * draw, reference[1] / draw
            yield [name, model, likelihood, *speeds, runs["gap"].max()]


def neural(data: Path) -> Iterator[list[object]]:
    means = []
    for name, keys in TABLES.items():
        with TemporaryDirectory() as out:
            result = cbandit.run(config(table(data, keys), SHUFFLES, PRESETS), out=out, jobs=1, report=False)
            mistakes = result.replications.groupby("policy")["regret"].mean()[list(PRESETS)]
            means.append(mistakes)
            yield [name, *mistakes, result.timings["seconds"].median()]
    yield ["geometric mean", *map(geometric_mean, np.transpose(means)), ""]


def run(data: Path | None) -> None:
    if data is None:
        print("Fitted copulas and the neural presets need the public tables: give their folder as DATA.")
        return
    with one_core():
        header = ["table", "model", "log-likelihood (worst)", "fit, s", "speed-up", "draw, µs", "speed-up"]
        show(f"Copulas fitted to {FITTED_ROWS:,} rows", [*header, "margins' gap"], copulas(data))
        title = f"Mistakes in {ROUNDS:,} rounds, over {SHUFFLES} shuffles"
        show(title, ["table", *PRESETS, "seconds a run"], neural(data))
