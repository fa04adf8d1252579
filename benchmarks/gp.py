"""The exact GP beside a rank-one NumPy loop, and the sparse GP's cost as T grows."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import yaml
from scipy.linalg import blas

import cbandit
from benchmarks.measure import command, one_core, seconds, show
from cbandit.core.cache import Cache
from cbandit.core.streams import Streams
from cbandit.problems.table.settings import TableSpec

NUGGET, ALPHA = 0.1, 0.5


def rank_one(contexts: np.ndarray, rewards: np.ndarray, lengthscale: float, taken: np.ndarray) -> int:
    """Matérn 3/2 GP-UCB, a round at a time. Returns in how many rounds `taken` was not a best arm.

    Each factor is packed by rows in room set aside for it, so a solve reads it once and nothing is copied.
    Following `taken` makes the two runs break ties alike.
    """
    (n_rounds, n_arms), x = rewards.shape, contexts * np.sqrt(3) / lengthscale
    room, norms = np.bincount(taken, minlength=n_arms), (x * x).sum(axis=1)
    factors = [np.empty(n * (n + 1) // 2) for n in room]
    points, point_norms, z = (
        [np.empty(shape) for shape in shapes] for shapes in ([(n, x.shape[1]) for n in room], room, room)
    )
    counts, mean, variance, disagreements = [0] * n_arms, np.zeros(n_arms), np.ones(n_arms), 0
    for t in range(n_rounds):
        solved = [np.empty(0)] * n_arms
        for a, n in enumerate(counts):
            if n:
                s = np.sqrt(np.abs(point_norms[a][:n] - 2 * (points[a][:n] @ x[t]) + norms[t]))
                v = solved[a] = blas.dtpsv(n, factors[a], (1 + s) * np.exp(-s), trans=1, overwrite_x=1)
                mean[a], variance[a] = v @ z[a][:n], 1 - v @ v
        scores, a = mean + ALPHA * np.sqrt(variance), taken[t]
        disagreements += scores[a] < scores.max() - 1e-9
        n, pivot = counts[a], np.sqrt(variance[a] + NUGGET)
        factors[a][n * (n + 1) // 2 :][: n + 1] = np.append(solved[a], pivot)
        points[a][n], point_norms[a][n], z[a][n] = x[t], norms[t], (rewards[t, a] - mean[a]) / pivot
        counts[a] += 1
    return int(disagreements)


def peak_flops() -> float:
    square = np.ones((2000, 2000))
    other = square.copy()
    return 2 * 2000**3 / seconds(lambda: square @ other, 3)


def exact(data: Path) -> Iterator[list[object]]:
    for file, rounds in (("pendigits.csv", 10_000), ("magic.csv.gz", 5000)):
        table, cache = {"kind": "table", "data": str(data / file), "target": "class", "T": rounds}, Cache(1)
        spec = TableSpec.model_validate(table)
        outline, chunks = spec.outline(cache), list(spec.open(cache, Streams(1, 1)).chunks)
        lengthscale = (2 * len(outline.features)) ** 0.5
        model = {"kind": "gp", "lengthscale": lengthscale, "nugget": NUGGET, "mean": "zero", "variance": 1}
        policy = {"model": model, "rule": {"kind": "ucb", "alpha": ALPHA}}
        with TemporaryDirectory() as out:
            config = {"replications": 1, "environment": table, "policies": {"gp": policy}, "trace": True}
            results = [cbandit.run(config, out=out, jobs=1, report=False) for _ in range(3)]
            actions = pd.read_csv(results[0].folder / "trace" / "gp_1.csv", dtype=str)["action"]
        own, taken = (
            min(r.timings["seconds"].item() for r in results),
            actions.map(outline.arms.index).to_numpy(),
        )
        contexts, rewards = (
            np.vstack([c.offers.contexts for c in chunks]),
            np.vstack([c.rewards for c in chunks]),
        )
        start = time.perf_counter()
        disagreements = rank_one(contexts, rewards, lengthscale, taken)
        theirs = time.perf_counter() - start
        solves = (np.eye(len(outline.arms))[taken].cumsum(axis=0) ** 2).sum() / peak_flops()
        yield [
            f"{file.split('.')[0]}, T={rounds:,}",
            theirs,
            own,
            solves,
            disagreements,
            theirs / own,
        ]


def sparse() -> Iterator[list[object]]:
    first = 0.0
    for rounds in (100_000, 1_000_000):
        policy = {"model": {"kind": "sparse_gp", "inducing": 256}, "rule": "ucb"}
        config = {"replications": 1, "environment": {"T": rounds}, "policies": {"sparse": policy}}
        with TemporaryDirectory() as folder:
            (path := Path(folder) / "run.yaml").write_text(yaml.safe_dump(config))
            _, megabytes = command("simulate", path, "--out", folder, "--jobs", 1)
            each = pd.read_csv(next(Path(folder).glob("*/timings.csv")))["seconds"].item() / rounds
        first = first or each
        yield [f"{rounds:,}", each * 1e6, each / first, megabytes]


def run(data: Path | None) -> None:
    with one_core():
        if data:
            header = [
                "table",
                "rank-one, s",
                "cbandit, s",
                "solves alone at peak, s",
                "other choices",
                "ratio",
            ]
            show("Exact GP-UCB", header, exact(data))
        else:
            print("\nThe exact GP's benchmark needs DATA, the folder of public tables.")
        show(
            "Sparse GP, 256 inducing points, K=10",
            ["T", "µs a round", "ratio", "peak MB"],
            sparse(),
        )
