"""Timing and printing, for every benchmark."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import psutil

import cbandit

Made = TypeVar("Made")


def seconds(
    function: Callable[[], object], repeats: int = 1, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The best time of a few calls."""
    times = []
    for _ in range(repeats):
        start = clock()
        function()
        times.append(clock() - start)
    return min(times)


def cpu_timed[Made](function: Callable[[], Made]) -> tuple[Made, float]:
    """What one call returns, and its CPU seconds."""
    start = time.process_time()
    return function(), time.process_time() - start


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, a row at a time as they are measured."""
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)


@contextmanager
def one_core() -> Iterator[None]:
    """Keep this process, its threads and its children to one core, where the system allows it."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def command(*arguments: object) -> tuple[float, float]:
    """The wall seconds and the peak megabytes of one cbandit command."""
    line = [sys.executable, "-m", "cbandit", *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    with suppress(psutil.NoSuchProcess):
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            peak = max(peak, watched.memory_info().rss)
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
    if process.wait():
        raise RuntimeError(f"this failed: {' '.join(line)}")
    return time.perf_counter() - start, peak / 1e6


def policy_seconds(config: dict[str, Any]) -> float:
    """The least time in the policy over a config's replications, as timings.csv reports it."""
    with TemporaryDirectory() as out:
        return float(cbandit.run(config, out=out, jobs=1, report=False).timings["seconds"].min())
