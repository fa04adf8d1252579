"""Runs the benchmarks: `make bench`, with ONLY=NAME for some and DATA=FOLDER for the public tables."""

import argparse
import importlib
import os
from pathlib import Path

NAMES = (
    "paper",
    "linear",
    "gp",
    "items",
    "tables",
    "columns",
    "regret",
    "worlds",
    "baselines",
    "tasks",
    "jobs",
    "drawing",
    "copulas",
    "twin",
    "logs",
    "verdicts",
    "coverage",
    "coverage_tails",
    "coverage_weights",
    "offline",
    "settling",
    "weeks",
    "serving",
    "deployment",
    "commands",
    "interfaces",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(NAMES)}")
    parser.add_argument("--data", type=Path, help="the folder of public tables")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no benchmark named {unknown.pop()}")
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # for the peers too
    for name in arguments.names or NAMES:
        importlib.import_module(f"benchmarks.{name}").run(arguments.data)


main()
