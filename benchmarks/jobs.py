"""What running, sharing out and summarising jobs costs, through the command line."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from benchmarks.measure import command, show
from cbandit.experiment.configs.bundled import bundled_config


def rows(folder: Path) -> Iterator[list[object]]:
    def simulate(config: Path, replications: int, jobs: int, out: str = "runs") -> float:
        return command(
            "simulate", config, "--out", folder / out, "--replications", replications, "--jobs", jobs
        )[0]

    sim = bundled_config("sim")
    simulate(sim, 2, 1)  # compiles, if this is the first run
    few, more = simulate(sim, 2, 1), simulate(sim, 20, 1, "one")
    replications = round(60 / ((more - few) / 18))
    alone, together = simulate(sim, replications, 1), simulate(sim, replications, 2)
    yield [
        f"--jobs 2 over --jobs 1, on a run of {alone:.0f} s",
        alone / together,
    ]

    tiny = folder / "tiny.yaml"
    tiny.write_text(yaml.safe_dump({"environment": {"T": 10, "K": 2, "d": 2}, "policies": ["random"]}))
    for jobs in (1, 2):
        each = simulate(tiny, 10_000, jobs) / 10
        yield [f"ms for each of 10,000 tiny jobs, --jobs {jobs}", each]

    original = next((folder / "one").iterdir())
    for number in range(199):
        shutil.copytree(
            original, folder / "one" / f"copy-{number}", copy_function=lambda a, b: Path(b).hardlink_to(a)
        )
    taken, _ = command("summarize", folder / "one")
    yield ["s to summarize 200 runs", taken]


def run(data: Path | None) -> None:
    with TemporaryDirectory() as folder:
        show("Jobs", ["measure", "value"], rows(Path(folder)))
