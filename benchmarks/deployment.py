"""A deployment on SQLite: a logged choice beside a bare one, and the requests that are served during a reload."""

import json
import logging
import shutil
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import cbandit
from benchmarks.measure import cpu_timed, show

ARMS = [f"offer {number}" for number in range(10)]
TRAINED, TIMED, RELOADS = 10_000, 5000, 5
PRESETS = ("linucb", "auto", "uplift")


def visitors(n: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    numbers = {f"x{number}": rng.normal(size=n).round(3) for number in range(6)}
    levels = {f"c{number}": rng.choice(list("abcde"), n) for number in range(6)}
    return pd.DataFrame(numbers | levels)


def train(rows: pd.DataFrame, folder: Path) -> None:
    """Save two versions of each policy, the second with more rows."""
    rng = np.random.default_rng(1)
    arms = rng.integers(len(ARMS), size=len(rows))
    log = rows.assign(action=np.array(ARMS)[arms], propensity=1 / len(ARMS))
    log["reward"] = rng.normal((arms % 2 == 0) * rows["x0"])
    columns = {name: name for name in ("action", "reward", "propensity")}
    result = cbandit.evaluate(log[:-500], **columns, policies=["greedy"], out=folder, jobs=1, report=False)
    for preset in PRESETS:
        policy = result.policy(preset, explore=0.1)
        policy.save(folder / f"{preset}-0.cbandit")
        policy.update_many(log[-500:])
        policy.save(folder / f"{preset}-1.cbandit")


def milliseconds(call: Callable[[Any], object], arguments: list[Any]) -> np.ndarray:
    times = []
    for argument in arguments:
        start = time.perf_counter()
        call(argument)
        times.append(time.perf_counter() - start)
    return 1e3 * np.array(times)


def bare_insert(folder: Path, rows: list[dict[str, Any]]) -> float:
    """The median for the least that logging could do: one row of JSON, with no index and no SQLAlchemy."""
    with closing(sqlite3.connect(folder / "bare.db", autocommit=True)) as connection:
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE log (row)"
        )
        times = milliseconds(
            lambda row: connection.execute("INSERT INTO log VALUES (?)", [json.dumps(row)]), rows
        )
    return float(np.median(times))


def during_reloads(live: cbandit.Deployment, versions: list[Path], path: Path, rows: list[Any]) -> np.ndarray:
    """The time of each request from when a new file is in place until just after it is in service."""
    times = []
    for version in islice(cycle(versions[::-1]), RELOADS):
        old = live.version
        Path(shutil.copy(version, path.with_suffix(".new"))).replace(path)
        while live.version == old:
            times.append(milliseconds(live.choose, rows[:20]))
        times.append(milliseconds(live.choose, rows[:20]))
    return np.concatenate(times)


def serve(folder: Path, preset: str) -> dict[str, float]:
    """Time one policy. This runs in a process of its own, which has loaded no more than a server has."""
    rows = json.loads((folder / "rows.json").read_text())
    versions = [folder / f"{preset}-{version}.cbandit" for version in range(2)]
    path = Path(shutil.copy(versions[0], folder / f"{preset}.cbandit"))
    bare = milliseconds(cbandit.Policy.load(path).choose, rows)
    with cbandit.Deployment(path) as live:
        ids: list[str | None] = []
        logged = milliseconds(lambda row: ids.append(live.choose(row).id), rows)
        rewards = milliseconds(lambda id: live.reward(id, 1.0), ids)
        reloading = during_reloads(live, versions, path, rows)
    return {
        "file, MB": path.stat().st_size / 1e6,
        "bare choice": np.median(bare),
        "logged choice": np.median(logged),
        "its 99th percentile": np.percentile(logged, 99),
        "reward": np.median(rewards),
        "longest with no reload": logged.max(),
        "longest in a reload": reloading.max(),
    }


def updates(folder: Path) -> Iterator[list[object]]:
    log = folder / "linucb.decisions.db"
    frame = cbandit.read_decisions(log).drop(columns="available").fillna({"reward": 0})
    from_frame, from_database = (cbandit.Policy.load(folder / "linucb-0.cbandit") for _ in range(2))
    logging.disable()  # these rewards are constants, so the updates would report that the world has changed
    _, frame_seconds = cpu_timed(lambda: from_frame.update_many(frame))
    n, database_seconds = cpu_timed(lambda: cbandit.update(from_database, log, wait="0s"))
    logging.disable(logging.NOTSET)
    yield [f"{n:,}", frame_seconds, database_seconds, database_seconds / frame_seconds]


def run(data: Path | None) -> None:
    rows = visitors(TRAINED)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        timed = rows.head(TIMED).to_dict("records")
        (folder / "rows.json").write_text(json.dumps(timed))
        floor = bare_insert(folder, timed)
        train(rows, folder)
        table = []
        for preset in PRESETS:
            line = [sys.executable, "-m", "benchmarks.deployment", scratch, preset]
            figures = json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)
            figures["logged, over a bare choice and insert"] = figures["logged choice"] / (
                figures["bare choice"] + floor
            )
            table.append([preset, *figures.values()])
        title = f"Milliseconds on SQLite, for {rows.shape[1]} raw values and {len(ARMS)} arms"
        show(title, ["policy", *figures], table)
        show("Updating linucb", ["decisions", "from a frame, s", "from SQLite, s", "ratio"], updates(folder))


if __name__ == "__main__":
    print(json.dumps(serve(Path(sys.argv[1]), sys.argv[2])))
