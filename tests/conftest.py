import logging
import os
import random
import secrets
import signal

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", COLUMNS="200")

import pytest
import yaml
from typer.testing import CliRunner

import cbandit
from cbandit.cli.commands import app

# A shell starts a background job with Ctrl-C ignored, and the tests that press it would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def repeatable_seeds(monkeypatch):
    """Make the "fresh" seeds of each test the same in every run. A forked child still gets its own."""
    seeds, parent = random.Random(0), os.getpid()
    monkeypatch.setattr(secrets, "randbits", lambda bits: seeds.getrandbits(bits) ^ abs(os.getpid() - parent))
    monkeypatch.setattr(secrets, "randbelow", seeds.randrange)


@pytest.fixture
def run(tmp_path):
    """Run a config through the API, in this process and with no plots."""
    return lambda config, **options: cbandit.run(
        config, **{"out": tmp_path / "results", "jobs": 1, "report": False} | options
    )


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def write(tmp_path):
    """Save text, or a mapping as YAML, in the test's folder."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(
            content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False), "utf-8"
        )
        return path

    return save


@pytest.fixture
def evaluate(tmp_path):
    """Evaluate a frame like those of coin_logs.trial."""

    def run(frame, policies=("greedy",), replications=1, report=False, **keys):
        frame.to_csv(tmp_path / "log.csv", index=False)
        log = {"kind": "log", "data": str(tmp_path / "log.csv"), "action": "arm", "reward": "y"}
        config = {"environment": log | {"propensity": 0.5} | keys, "policies": policies}
        return cbandit.run(config | {"replications": replications}, out=tmp_path, jobs=1, report=report)

    return run


@pytest.fixture
def notes(caplog):
    """A function that returns the notes that cbandit has logged since it was last called."""
    caplog.set_level(logging.INFO, "cbandit")

    def taken():
        messages = caplog.messages
        caplog.clear()
        return messages

    return taken


@pytest.fixture
def no_plots(monkeypatch):
    """Write no report, whose plots would take most of a small run's time."""
    # `summaries` comes first, since if it were imported later it would keep the stand-in for other tests.
    for module in ("experiment.summaries", "report.pages"):
        monkeypatch.setattr(f"cbandit.{module}.write_report", lambda *arguments: None)
