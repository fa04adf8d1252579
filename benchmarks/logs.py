"""Off-policy evaluation: does it keep quiet on noise, and how fast is it? Its intervals are studied in coverage.py."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import cbandit
from benchmarks.measure import command, show

RUNS = 500
TRAINED = ["auto", "linucb", "lints", "greedy", "context_free"]


def noise(folder: Path, n_arms: int) -> None:
    rng, claims = np.random.default_rng(3), []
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
    rows = [[event, f"{share:.1%}"] for event, share in pd.DataFrame(claims).mean().items()]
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
            print("Timing needs the folder of public tables.")
        else:
            header = ["rows", "seconds", "peak MB"]
            show("cbandit evaluate on hillstrom", header, speed(data / "hillstrom.csv.gz", folder))
        for n_arms in (2, 3):
            noise(folder, n_arms)
