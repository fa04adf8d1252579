"""Do the off-policy intervals cover under a real log's heavy weights and rare clicks?"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.coverage import HEADER, study
from benchmarks.measure import show


class RealPropensities:
    """A logging policy whose probability for each arm is drawn from those in a real log."""

    def __init__(self, rng, horizon, path):
        by_arm = [column.to_numpy() for _, column in pd.read_csv(path).groupby("item_id")["propensity_score"]]
        # A propensity p is logged in a share p of its rounds, so each one stands for 1/p rounds.
        chances = np.column_stack(
            [rng.choice(seen, horizon, p=1 / seen / (1 / seen).sum()) for seen in by_arm]
        )
        self._chances = chances / chances.sum(axis=1, keepdims=True)

    def choose(self, round):
        return self._chances[round - 1]

    def update(self):
        pass


def heavy_weights(folder: Path, path: Path, logs: int = 200) -> None:
    """Propensities are drawn from the real log's, and arms are clicked at 0.5 to 1.5 times its rate."""
    real = pd.read_csv(path)
    ranked = np.argsort(real.groupby("item_id").size().to_numpy())
    rates = real["click"].mean() * np.linspace(0.5, 1.5, len(ranked))
    problem = {
        "T": len(real),
        "d": 0,
        "reward": {"kind": "arms", "means": rates.tolist(), "noise": "bernoulli"},
    }
    logging = {
        "python": "benchmarks.coverage_weights:RealPropensities",
        "params": {"path": str(path.resolve())},
    }
    arms = {"commonest arm": ranked[-1], "median arm": ranked[len(ranked) // 2], "rarest arm": ranked[0]}
    policies = {"random": "random"} | {name: f"always:{arm}" for name, arm in arms.items()}
    rows = study(folder, logs, policies, problem=problem, logging=logging)
    show(f"{logs} logs with the bts log's weights and click rate", HEADER, rows)


def run(data: Path | None) -> None:
    if data is None:
        print("Heavy weights need the folder of public tables.")
        return
    with tempfile.TemporaryDirectory() as name:
        heavy_weights(Path(name), data / "obd-bts-men.csv.gz")
