"""Loading a table, beside one with ten times its rows."""

import gzip
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import seconds, show
from cbandit.problems.table.loading import Table, load_table
from cbandit.tables.reading.sheet import read_sheet


def _load(path: Path) -> Table:
    return load_table(read_sheet(path), "income")


def run(data: Path | None) -> None:
    if data is None:
        print("Loading tables needs adult.csv.gz: give its folder as DATA.")
        return
    header, body = gzip.decompress((data / "adult.csv.gz").read_bytes()).split(b"\n", 1)
    measured = []
    with TemporaryDirectory() as folder:
        path = Path(folder) / "adult.csv"
        for copies in (1, 10):
            path.write_bytes(header + b"\n" + body * copies)
            measured.append((*_load(path).contexts.shape, seconds(partial(_load, path), repeats=3)))
    show(
        "Reading and encoding adult",
        ("rows", "features", "seconds", "times the first"),
        ((f"{rows:,}", features, time, time / measured[0][2]) for rows, features, time in measured),
    )
