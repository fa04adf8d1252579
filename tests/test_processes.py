"""Real processes, signals and sockets: whatever happens to a run, it ends with the same bytes."""

import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import building
import psutil
import pytest
import yaml

import cbandit
from cbandit.agents.driver import Driver, Feedback
from cbandit.experiment.execution.interrupts import careful_interrupts

GATED = """
import os, pathlib, time

class Gated:
    \"""Signs in when its job starts. After the first two jobs, it waits for as long as the gate is shut.\"""

    def __init__(self, n_arms, n_features, rng):
        self.rng, self.n_arms = rng, n_arms
        if gate := os.environ.get("GATE"):
            gate = pathlib.Path(gate)
            (gate / f"{os.getpid()}-{time.time_ns()}.job").touch()
            while len(list(gate.glob("*.job"))) > 2 and not (gate / "open").exists():
                time.sleep(0.02)

    def choose(self, context):
        return int(self.rng.integers(self.n_arms))

    def update(self, context, arm, reward):
        pass
"""
POLICIES = {"gated": {"python": "gated:Gated"}, "lints": "lints", "gp_thompson": "gp_thompson"}
CONFIG = {
    "replications": 8,
    "environment": {"kind": "table", "data": "t.csv", "target": "y"},
    "policies": POLICIES,
}


def save_inputs(folder):
    (folder / "gated.py").write_text(GATED)
    (folder / "t.csv").write_text(
        "x,z,y\n" + "".join(f"{i % 3 + i * 0.37 % 2},{i * 0.61 % 1},{'abc'[i % 3]}\n" for i in range(400))
    )
    (folder / "c.yaml").write_text(yaml.safe_dump(CONFIG))


def outputs(folder):
    """Everything but what holds a timing, a date or a path."""
    left_out = ("timings.csv", "manifest.json", "report.html", "config.yaml", ".lock")
    return {
        path.name: path.read_bytes()
        for path in folder.iterdir()
        if path.is_file() and path.name not in left_out
    }


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    save_inputs(folder := tmp_path_factory.mktemp("unbroken"))
    return outputs(cbandit.run(folder / "c.yaml", out=folder, jobs=1).folder)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Stage:
    def __init__(self, folder):
        save_inputs(folder)
        self.folder, self.processes = folder, []

    def start(self, *arguments, module="cbandit", **options):
        options = {
            "cwd": self.folder,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
        } | options
        environment = os.environ | {"GATE": str(self.folder), "PYTHONDONTWRITEBYTECODE": "1"}
        line = [sys.executable, "-m", module, *map(str, arguments)]
        self.processes.append(subprocess.Popen(line, env=environment, start_new_session=True, **options))
        return self.processes[-1]

    def held_pids(self):
        """Waits until two processes are stuck in the middle of a job."""

        def pids():
            jobs = sorted(
                (path.stem.split("-") for path in self.folder.glob("*.job")), key=lambda job: int(job[1])
            )
            return found if len(found := {int(pid) for pid, _ in jobs[2:]}) == 2 else None

        return wait_until(pids)

    def open_gate(self):
        (self.folder / "open").touch()

    @property
    def run(self):
        (folder,) = (self.folder / "results").iterdir()
        return folder


@pytest.fixture
def stage(tmp_path):
    yield (stage := Stage(tmp_path))
    for process in stage.processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("how", ["ctrl-c", "sigkill"])
def test_a_stopped_run_keeps_its_jobs_leaves_no_worker_and_resumes(how, stage, unbroken):
    process = stage.start("simulate", "c.yaml", "--jobs", 2)
    stage.held_pids()
    wait_until(lambda: list(stage.run.glob("jobs/*.json")))
    children = psutil.Process(process.pid).children(recursive=True)
    with pytest.raises(cbandit.InputError, match="in use by another"):
        cbandit.resume(stage.run)

    if how == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        _, errors = process.communicate()
        assert (process.returncode, "Traceback" in errors, "cbandit resume" in errors) == (130, False, True)
    else:
        process.kill()
    wait_until(lambda: all(map(is_gone, children)))

    with pytest.raises(cbandit.InputError, match="unfinished"):
        cbandit.load(stage.run)
    kept = {path: path.stat().st_mtime_ns for path in stage.run.glob("jobs/*.json")}
    assert outputs(cbandit.resume(stage.run, jobs=1).folder) == unbroken
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    assert len(list((stage.run / "jobs").iterdir())) == 8


def test_two_processes_give_the_same_bytes_even_if_the_worker_is_killed(stage, unbroken):
    process = stage.start("simulate", "c.yaml", "--jobs", 2)
    (worker,) = stage.held_pids() - {process.pid}
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: len({path.stem.split("-")[0] for path in stage.folder.glob("*.job")}) == 3)
    stage.open_gate()
    _, errors = process.communicate()
    assert (process.returncode, "A worker died" in errors) == (0, True)
    assert outputs(stage.run) == unbroken


def test_a_disk_that_takes_no_more_is_a_message_and_loses_nothing(stage, unbroken):
    stage.open_gate()
    limit = 50_000  # jobs fit, and metrics.csv does not
    process = stage.start(
        "simulate", "c.yaml", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    _, errors = process.communicate()
    assert (process.returncode, "Traceback" in errors, "cbandit resume" in errors) == (1, False, True)
    assert len(list((stage.run / "jobs").iterdir())) == 8
    assert outputs(cbandit.resume(stage.run, jobs=1).folder) == unbroken


def test_ctrl_c_never_lands_inside_a_call_to_compiled_code():
    contexts, rewards = building.linear_world(2, 3, 2)
    driver = Driver(building.agent("lints", contexts, 3), Feedback())
    driver.play(building.rounds(contexts, rewards))
    for attempt in range(100):
        with pytest.raises(KeyboardInterrupt), careful_interrupts():
            threading.Timer(0.001 + attempt * 1e-5, os.kill, (os.getpid(), signal.SIGINT)).start()
            while True:
                driver.play(building.rounds(contexts, rewards))


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"tcp://127.0.0.1:{listener.getsockname()[1]}"


SILENT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def start_on_a_scheduler(stage):
    """The address of a scheduler with no workers, its process, and a run that waits for it."""
    address = free_address()
    scheduler = stage.start(
        "--host", address, *NO_DASHBOARD, module="distributed.cli.dask_scheduler", **SILENT
    )

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(address.rpartition(":")[2]))) == 0

    wait_until(listening)
    process = stage.start("simulate", "c.yaml", "--scheduler", address)
    wait_until(lambda: list(stage.folder.glob("results/*/manifest.json")))
    return address, scheduler, process


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_cluster_that_closes_is_a_message(how, stage):
    _, scheduler, process = start_on_a_scheduler(stage)
    while "no workers yet" not in (line := process.stderr.readline()):
        assert line
    scheduler.send_signal(how)
    _, errors = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in errors) == (1, False), errors
    assert "has closed" in errors and "cbandit resume" in errors


def test_a_cluster_gives_the_same_bytes_with_no_shared_files_and_a_worker_killed(
    stage, unbroken, tmp_path_factory
):
    address, _, process = start_on_a_scheduler(stage)
    for name in ("t.csv", "gated.py"):
        (stage.folder / name).unlink()
    for _ in range(2):
        arguments = [address, "--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", *NO_DASHBOARD]
        stage.start(
            *arguments, module="distributed.cli.dask_worker", cwd=tmp_path_factory.mktemp("worker"), **SILENT
        )
    os.kill(stage.held_pids().pop(), signal.SIGKILL)
    stage.open_gate()
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    assert outputs(stage.run) == unbroken


def test_an_unreachable_scheduler_is_bad_input(stage):
    process = stage.start("simulate", "c.yaml", "--scheduler", free_address())
    _, errors = process.communicate()
    assert (process.returncode, "no Dask scheduler answers" in errors) == (2, True)
    assert not (stage.folder / "results").exists()
