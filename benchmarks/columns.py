"""What text and many-levelled categories cost: a served choice, encoding many texts, and evaluating a log."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import cbandit
from benchmarks.measure import command, one_core, seconds, show
from benchmarks.serving import ARMS, Learner, ours, vowpal_wabbit
from cbandit.tables.encoding.column import Requests
from cbandit.tables.encoding.encoder import Encoder

WARM_UP, TIMED = 5000, 3000
LOG_ROWS = 50_000


def questions(n: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Texts of twelve words from a vocabulary of 20,000 that follows Zipf's law, and each one's topic.

    Three of the words come from the topic's own tenth of the vocabulary.
    """
    rng = np.random.default_rng(0)
    letters = list("etaoinshrdlcumwfgypb")
    words = np.array(["".join(rng.choice(letters, rng.integers(3, 9))) for _ in range(20_000)])
    shares = 1 / np.arange(1, len(words) + 1)
    ranks = rng.choice(len(words), (n, 12), p=shares / shares.sum())
    topics = rng.integers(len(ARMS), size=n)
    ranks[:, :3] += topics[:, None] - ranks[:, :3] % len(ARMS)
    return pd.DataFrame({"question": [" ".join(row) for row in words[ranks]]}), topics


def words_of(row: dict[str, str]) -> str:
    """Return the question without the characters that Vowpal Wabbit's input format reserves."""
    return row["question"].lower().replace("|", " ").replace(":", " ")


def median_times(learner: Learner, rows: pd.DataFrame, topics: np.ndarray) -> tuple[float, float]:
    """Microseconds of a choice, and of a choice and an update, after a warm-up."""
    choose, update = learner
    times = []
    for row, topic in zip(rows.to_dict("records"), topics, strict=True):
        start = time.perf_counter()
        arm, propensity = choose(row)
        chosen = time.perf_counter()
        update(row, arm, float(arm == topic), propensity)
        times.append((chosen - start, time.perf_counter() - start))
    choice, both = 1e6 * np.median(times[WARM_UP:], axis=0)
    return float(choice), float(both)


def choices() -> Iterator[list[object]]:
    rows, topics = questions(WARM_UP + TIMED)
    peers = {
        f"Vowpal Wabbit, {name}": median_times(
            vowpal_wabbit(words_of, WARM_UP + TIMED, name == "ADF"), rows, topics
        )
        for name in ("ADF", "fixed")
    }
    for name, times in peers.items():
        yield [name, *times, "", ""]
    for name in ("linucb", "auto"):
        policy = cbandit.Policy(name, arms=ARMS, example=rows[:500], text="question", seed=1)
        choice, both = median_times(ours(policy), rows, topics)
        yield [name, choice, both, *(choice / peer_both for _, peer_both in peers.values())]


def encodings() -> Iterator[list[object]]:
    rows = questions(100_000)[0]
    first = 0.0
    for n in (25_000, 100_000):
        start = time.perf_counter()
        encoder = Encoder.fit(rows[:n], Requests(text=["question"]))
        fitting = time.perf_counter() - start
        encoding = seconds(partial(encoder.encode, rows[:n]))
        first = first or encoding / n
        yield [f"{n:,}", fitting, encoding, encoding / n / first]


def evaluations(folder: Path) -> Iterator[list[object]]:
    """In each log, the first column decides which arm is better."""
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(size=(LOG_ROWS, 12)).round(3))
    logs = {"12 numbers": (numbers, numbers[0] > 0)}
    for levels in (50, 2000):
        codes = pd.DataFrame(rng.integers(levels, size=(LOG_ROWS, 10)))
        logs[f"10 categories of {levels:,} levels"] = ("level" + codes.astype(str), codes[0] % 2 == 1)
    first = None
    for name, (contexts, second_is_better) in logs.items():
        arm = rng.integers(2, size=LOG_ROWS)
        log = contexts.add_prefix("x").assign(arm=arm, y=rng.normal(0.3 * (arm == second_is_better)))
        log.to_parquet(folder / "log.parquet")
        options = [
            "--action",
            "arm",
            "--reward",
            "y",
            "--propensity",
            "0.5",
            "--policy",
            "uplift",
            "--jobs",
            "1",
        ]
        measured = command("evaluate", folder / "log.parquet", *options, "--out", folder)
        first = first or measured
        yield [name, *measured, measured[0] / first[0], measured[1] / first[1]]


def run(data: Path | None) -> None:
    with one_core(), TemporaryDirectory() as scratch:
        header = [
            "policy",
            "a choice, µs",
            "with an update, µs",
            "our choice over both of ADF",
            "over both of fixed",
        ]
        show(f"One decision from a text of 12 words, among {len(ARMS)} arms", header, choices())
        show(
            "Encoding texts",
            ["texts", "fitting, s", "encoding, s", "time a text, over the first"],
            encodings(),
        )
        header = ["context", "s", "MB", "time over the first", "memory over the first"]
        show(f"Evaluating uplift on {LOG_ROWS:,} rows", header, evaluations(Path(scratch)))
