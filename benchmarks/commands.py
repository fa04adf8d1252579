"""Each command from start to end, on a small input and a large one."""

import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.measure import command, show
from cbandit.experiment.configs.bundled import bundled_config

WARFARIN = ["--target", "Therapeutic Dose of Warfarin", "--bins", "21,49"]
TABLES = {
    "winequality-red-kaggle.csv": ["--target", "quality"],
    "adult.csv.gz": ["--target", "income"],
    "bank-marketing.csv.gz": ["--target", "y", "--drop", "duration"],
    "covertype-sample.csv.gz": ["--target", "Cover_Type", "--drop", "Id"],
    "warfarin-raw.csv.gz": WARFARIN,
    **{
        name: ["--target", "class"]
        for name in (
            "letter.csv",
            "magic.csv.gz",
            "mushroom.csv",
            "pendigits.csv",
            "satimage.csv",
            "shuttle.csv.gz",
        )
    },
}


def bundled(out: Path) -> Iterator[list[object]]:
    sim = bundled_config("sim")
    command(
        "simulate", sim, "--replications", 1, "--policy", "auto", "--policy", "ucb", "--out", out / "warm"
    )
    for name, arguments in {
        "--help": ["--help"],
        "check sim.yaml": ["check", sim],
        "simulate sim.yaml, 1 replication": ["simulate", sim, "--replications", 1, "--out", out / "one"],
        "simulate sim.yaml": ["simulate", sim, "--out", out / "paper"],
        "realdata boston": ["realdata", "boston", "--out", out / "paper"],
        "realdata wine": ["realdata", "wine", "--out", out / "paper"],
        "simulate standard.yaml": ["simulate", bundled_config("standard"), "--out", out / "standard"],
        "summarize, one run": ["summarize", out / "one"],
        "summarize, those three": ["summarize", out / "paper"],
    }.items():
        yield [name, *command(*arguments)]


def compiling(out: Path) -> Iterator[list[object]]:
    """The default policies on a short simulation, with an empty cache and then with a full one."""
    (config := out / "short.yaml").write_text(
        "{environment: {T: 600, K: 4, d: 5, reward: linear}, replications: 4}"
    )
    for jobs in (1, 2):
        with patch.dict(os.environ, NUMBA_CACHE_DIR=str(out / f"cache {jobs}")):
            first, second = (
                command("simulate", config, "--jobs", jobs, "--out", out / "short")[0] for _ in range(2)
            )
        yield [jobs, first, second, first - second]


def tables(data: Path, out: Path) -> Iterator[list[object]]:
    for name, arguments in TABLES.items():
        taken, _ = command("realdata", data / name, *arguments, "--out", out / name)
        recommending, _ = command("recommend", next((out / name).iterdir()), data / name, "--policy", "auto")
        yield [name, taken, recommending]


def run(data: Path | None) -> None:
    with TemporaryDirectory() as out:
        show("Commands", ["command", "s", "main process's peak MB"], bundled(Path(out)))
        show("The first run", ["jobs", "first, s", "second, s", "compiling, s"], compiling(Path(out)))
        if data:
            header = [
                "table",
                "realdata with no options, s",
                "recommend with auto for every row, s",
            ]
            show("Tables", header, tables(data, Path(out)))
