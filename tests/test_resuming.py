"""A run outlives moves, edits, interruptions and damage, and never pools results that do not belong together."""

import errno
import fcntl
import hashlib
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import cbandit
from cbandit.core.libraries import installed_versions, versions_used_by
from cbandit.experiment import runner
from cbandit.experiment.configs.resolving import RawConfig
from cbandit.experiment.execution import worker
from cbandit.experiment.planning.plan import Plan
from cbandit.runs.folder import RunFolder

POLICY = """
import settings

class Mine:
    def __init__(self, n_arms, n_features, rng):
        pass

    def choose(self, context):
        return settings.arm()

    def update(self, context, arm, reward):
        pass
"""
CONFIG = {
    "replications": 2,
    "environment": {"kind": "table", "data": "data/t.csv", "target": "y"},
    "policies": {"mine": {"python": "policy.py:Mine"}, "random": "random"},
}
PLAIN = {"replications": 2, "environment": {"T": 30, "K": 2, "d": 2}, "policies": ["random"]}
FORMAT_1 = Path(__file__).parent / "format-1"


pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def project(tmp_path, write):
    """`mine` always pulls the arm that lib/arms.py names. Of 40 rows, arm 0 is right in 10."""
    write("old/policy.py", POLICY)
    write("old/settings.py", "def arm():\n    from lib import choice\n    return choice.ARM\n")
    write("old/lib/choice.py", "from .arms import ARM\n")
    write("old/lib/arms.py", "ARM = 0\n")
    write("old/unused.py", "")
    write("old/data/t.csv", "x,y\n" + "".join(f"{i * 0.37 % 1},{'abbb'[i % 4]}\n" for i in range(40)))
    return write("old/c.yaml", CONFIG).parent


def jobs(folder):
    return {path.name: path.read_bytes() for path in folder.glob("jobs/*")}


def rewards(result):
    return result.replications.query("policy == 'mine'")["reward"].tolist()


@pytest.mark.parametrize("settings", [{}, {"sweep": {"environment.data": ["data/t.csv"]}}])
@pytest.mark.parametrize("moved", ["project", "run"])
def test_a_moved_run_computes_only_what_is_added(moved, settings, project, run, tmp_path):
    folder = run(project / "c.yaml", out=project / "results", settings=settings).folder
    assert str(tmp_path) not in (folder / "config.yaml").read_text()
    before = jobs(folder)
    if moved == "project":
        folder = project.rename(tmp_path / "new") / "results" / folder.name
        assert rewards(run(folder / "config.yaml")) == [10, 10]
    else:
        folder = folder.rename(tmp_path / "archived")
    assert rewards(cbandit.resume(folder, replications=3, jobs=1)) == [10, 10, 10]
    assert (len(jobs(folder)), jobs(folder).items() > before.items()) == (3, True)


def test_a_copy_of_a_project_uses_its_own_code(project, run, tmp_path):
    name = run(project / "c.yaml", out=project / "results").folder.name
    copy = shutil.copytree(project, tmp_path / "copy")
    (copy / "lib/arms.py").write_text("ARM = 1  # edited\n")
    assert rewards(cbandit.resume(copy / "results" / name, jobs=1)) == [30, 30]
    assert rewards(cbandit.resume(project / "results" / name, jobs=1)) == [10, 10]


def test_a_moved_run_with_full_paths_finds_its_files_by_their_content(project, run, tmp_path):
    folder = run(project / "c.yaml", out=project / "results" / "spring").folder
    config = (folder / "config.yaml").read_text().replace("../../..", str(project))
    manifest = json.loads((folder / "manifest.json").read_text().replace("../../..", str(project)))
    digest = hashlib.sha256(json.dumps(yaml.safe_load(config) | {"replications": 1}).encode()).hexdigest()
    del manifest["folder"]
    (folder / "config.yaml").write_text(config)
    (folder / "manifest.json").write_text(json.dumps(manifest | {"config_sha256": digest}))
    folder = project.rename(tmp_path / "new") / folder.relative_to(project)

    data = (tmp_path / "new/data/t.csv").rename(tmp_path / "aside.csv")
    with pytest.raises(cbandit.InputError, match=r"t\.csv, which is no longer there"):
        cbandit.resume(folder)
    data.rename(tmp_path / "new/data/t.csv")
    (folder.parent / "t.csv").write_text("another table of the same name")
    assert rewards(cbandit.resume(folder, replications=3, jobs=1)) == [10, 10, 10]


def test_an_edit_to_an_imported_module_recomputes_its_policy_alone(project, run, cli):
    folder = RunFolder(run(project / "c.yaml").folder)
    keys = folder.manifest().cells[0].policies
    (project / "unused.py").write_text("edited = True")
    assert runner.reopen(folder, folder.manifest()).cells[0].policies == keys

    (project / "lib/arms.py").write_text("ARM = 1  # edited\n")
    with pytest.raises(cbandit.InputError, match=r"arms\.py has changed"):
        runner.reopen(folder, folder.manifest())
    told = []
    runner.resume(folder.path, 3, runner.Options(jobs=1, report=False, tell=told.append))
    assert rewards(cbandit.load(folder.path)) == [30, 30, 30]
    assert folder.manifest().cells[0].policies["random"] == keys["random"]
    assert told[0].endswith("has changed: mine.")

    (project / "policy.py").write_text(POLICY.replace("settings.arm()", "0"))
    result = cli("recommend", folder.path, project / "data/t.csv", "--policy", "mine")
    assert (result.exit_code, "policy.py has changed" in result.stderr) == (2, True)


def test_added_replications_can_be_taken_back_until_they_have_a_verdict(run):
    def interrupt(done, total):
        if done == 3:
            raise KeyboardInterrupt

    first = run(PLAIN)
    with pytest.raises(KeyboardInterrupt, match="--replications 2"):
        runner.resume(first.folder, 30_000, runner.Options(jobs=1, progress=interrupt))
    with pytest.raises(cbandit.InputError, match="--replications 2"):
        cbandit.load(first.folder)
    with pytest.raises(cbandit.InputError, match="a verdict on 2"):
        cbandit.resume(first.folder, replications=1)
    back = cbandit.resume(first.folder, replications=2, jobs=1)
    assert (back.verdict, back.notes) == (first.verdict, first.notes)
    pd.testing.assert_frame_equal(back.metrics, first.metrics)


def without_curves(text):
    job = json.loads(text)
    for record in job["policies"].values():
        del record["results"]["curves"]
    return json.dumps(job)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace('"rounds":[1,', '"rounds":[7,'),
        lambda text: json.dumps(json.loads(text.replace('"rounds":[1,', '"rounds":['))),
        without_curves,
        lambda text: "\0" * len(text),
        lambda text: "[]",
    ],
)
def test_a_damaged_job_is_computed_again(damage, run):
    first = run(PLAIN)
    job = next(first.folder.glob("jobs/*"))
    job.write_text(damage(job.read_text()))
    with pytest.raises(cbandit.InputError, match="missing or damaged"):
        cbandit.load(first.folder)
    runner.resume(first.folder, None, runner.Options(jobs=1, report=False))
    pd.testing.assert_frame_equal(cbandit.load(first.folder).metrics, first.metrics)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_used_all_the_same(code, run, monkeypatch):
    def refuse(*arguments):
        raise OSError(code, "no locks here")

    locked = run(PLAIN).folder
    monkeypatch.setattr(fcntl, "flock", refuse)
    for folder in (locked, run(PLAIN).folder):
        told = []
        runner.resume(folder, 3, runner.Options(jobs=1, report=False, tell=told.append))
        assert (len(jobs(folder)), "has no locks" in told[0]) == (3, True)


@pytest.mark.parametrize("name", ["simulation", "sweep", "log"])
def test_a_released_run_resumes_and_none_of_its_old_results_are_pooled(name, tmp_path):
    folder, told = RunFolder(shutil.copytree(FORMAT_1 / name, tmp_path / name)), []
    old_keys = {key for key, _ in folder.records()}
    runner.resume(folder.path, 3, runner.Options(jobs=1, report=False, tell=told.append))
    assert "every job is computed again" in told[0]
    assert old_keys and not old_keys & {
        key for cell in folder.manifest().cells for key in cell.policies.values()
    }
    assert cbandit.load(folder.path).timings["replication"].max() == 3


def frame():
    return pd.DataFrame({"x": [i * 0.37 % 1 for i in range(80)], "y": list("abbb") * 20})


def test_a_run_on_a_data_frame_resumes_with_that_frame_alone(run):
    first = run(PLAIN | {"environment": {"kind": "table", "data": frame(), "target": "y"}})
    before = jobs(first.folder)
    for data, cause in ((None, "only the frame's hash"), (frame()[1:], "not the data frame")):
        with pytest.raises(cbandit.InputError, match=cause):
            cbandit.resume(first.folder, data=data)
    cbandit.resume(first.folder, replications=3, jobs=1, data=frame())
    assert jobs(first.folder).items() > before.items()
    assert len(jobs(first.folder)) == 3


def test_folders_and_lists_of_files_move_too(run, tmp_path):
    (project := tmp_path / "old").joinpath("parts").mkdir(parents=True)
    frame()[:40].to_parquet(project / "parts" / "part-1.parquet", index=False)
    frame()[40:].to_csv(project / "more.csv", index=False)
    table = {"kind": "table", "data": [project / "parts", project / "more.csv"], "target": "y"}
    name = run(PLAIN | {"environment": table}, out=project).folder.name
    folder = project.rename(tmp_path / "new") / name
    runner.resume(folder, 3, runner.Options(jobs=1, report=False))
    assert len(jobs(folder)) == 3
    frame()[:5].to_parquet(tmp_path / "new" / "parts" / "part-2.parquet", index=False)
    with pytest.raises(cbandit.InputError, match="parts has changed"):
        cbandit.resume(folder)


def test_results_of_other_libraries_are_used_but_never_pooled(project, run, cli, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setitem(installed_versions(), "numpy", "1.0")
        folder = RunFolder(run(project / "c.yaml").folder)
    old_keys = set(folder.manifest().keys)
    assert cli("summarize", folder.path).exit_code == 0
    assert cli("train", folder.path, "--policy", "random", "--output", "p.cbandit").exit_code == 0
    assert cli("recommend", folder.path, project / "data/t.csv", "--policy", "random").exit_code == 0
    assert folder.manifest().versions["numpy"] == "1.0"

    told = []
    runner.resume(folder.path, 3, runner.Options(jobs=1, report=False, tell=told.append))
    assert told[0].endswith(f"(numpy {installed_versions()['numpy']} in place of 1.0): mine, random.")
    assert not old_keys & set(folder.manifest().keys)
    assert rewards(cbandit.load(folder.path)) == [10, 10, 10]


def test_jax_counts_only_for_what_trains_a_network(monkeypatch):
    policies = {"linucb": "linucb", "neural_ts": "neural_ts", "flow": {"kind": "linucb", "transform": "flow"}}
    fitted = {"reward": "linear", "dependence": {"kind": "fitted", "data": "wine", "model": "flow"}}
    config = RawConfig({"environment": fitted, "policies": policies}).validate()
    specs = [*config.policies.values(), config.environment]
    assert ["jax" in versions_used_by(spec) for spec in specs] == [False, True, True, True]


@pytest.mark.parametrize("name", ["cbandit", "scikit-learn"])
def test_a_cluster_s_worker_with_other_versions_refuses_the_job(name):
    plan = Plan(RawConfig(PLAIN))
    job = next(plan.jobs())
    with pytest.raises(cbandit.RunError, match=f"a worker has {name} .* in place of 0.1,"):
        worker.run_remotely(job, worker.pack(plan.cache), worker.versions_for(job) | {name: "0.1"})
