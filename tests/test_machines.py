"""Machines with little memory, no writable folder, or a foreign environment."""

import gc
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import psutil
import pytest
from filelock import FileLock, Timeout
from numba.core import caching, event

import cbandit
from cbandit.agents.rules import basic as rules
from cbandit.core import compiling as compiled
from cbandit.core import linking, memory
from cbandit.core import prediction as choosing
from cbandit.experiment.configs.resolving import RawConfig
from cbandit.experiment.execution import worker
from cbandit.experiment.planning.plan import Plan


def python(code, cwd=None, **variables):
    line = [sys.executable, "-c", code]
    return subprocess.run(
        line, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, timeout=100
    )


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 700}),
        ("0::/slurm/job/step", {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": 700}),
        ("0::/a/b", {"a/b/memory.max": 700, "a/memory.max": 900, "other/memory.max": 5}),
        ("5:cpu:/x\n4:memory:/a\n0::/", {"memory/a/memory.limit_in_bytes": 700, "x/memory.max": 5}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 700}),
    ],
)
def test_the_least_limit_of_nested_cgroups_counts(membership, files, tmp_path, monkeypatch):
    for name, text in (
        {f"sys/fs/cgroup/{k}": v for k, v in files.items()} | {"proc/self/cgroup": membership}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    found = memory.cgroup_limits(tmp_path)
    monkeypatch.setattr(memory, "cgroup_limits", lambda: found)
    assert memory.usable_memory() == 0.8 * 700


def test_a_limit_on_the_address_space_counts_less_what_is_in_use(monkeypatch):
    limit = psutil.Process().memory_info().vms + 100_000_000
    monkeypatch.setattr(resource, "getrlimit", lambda which: (limit, limit))
    assert memory.usable_memory() == pytest.approx(80_000_000, rel=0.1)


@pytest.mark.parametrize("kind", ["auto", "log"])
def test_a_jobs_memory_is_foreseen_and_too_much_is_refused(kind, tmp_path, monkeypatch):
    config = {"environment": {"T": 20, "K": 20, "d": 120, "reward": "linear"}, "policies": ["auto"]}
    if kind == "log":
        rng = np.random.default_rng(0)
        frame = pd.DataFrame(rng.random((3000, 60)).round(2)).add_prefix("x")
        frame.assign(a=rng.integers(2, size=3000), r=rng.random(3000)).to_csv(
            tmp_path / "log.csv", index=False
        )
        log = {
            "kind": "log",
            "data": str(tmp_path / "log.csv"),
            "action": "a",
            "reward": "r",
            "propensity": 0.5,
        }
        config = {"environment": log | {"folds": 2}, "policies": ["random"]}
    plan = Plan(RawConfig(config))
    worker.run_job(job := next(plan.jobs()), plan.cache)  # compiles and imports
    tracemalloc.start()
    worker.run_job(job, plan.cache)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.7 * peak < plan.job_memory < 3 * peak
    monkeypatch.setattr(memory, "usable_memory", lambda: peak / 2)
    with pytest.raises(cbandit.InputError, match=f"{kind}.* would need about"):
        Plan(RawConfig(config), plan.cache)


def test_loops_compile_where_no_cache_can_be_written(monkeypatch):
    def refuse(locator):
        raise PermissionError

    def double(x):
        return 2 * x

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert compiled.compiled(double)(21) == 42


def test_compiling_waits_for_a_process_that_has_begun_but_loading_does_not(tmp_path):
    def is_free(_):
        try:
            with FileLock(tmp_path / "loop.lock", blocking=False):
                return True
        except Timeout:
            return False

    assert not compiled._compile_under_lock(is_free, tmp_path, "loop", None) and is_free(None)
    (tmp_path / "module.loop-12.py311.1.nbc").touch()
    assert compiled._compile_under_lock(is_free, tmp_path, "loop", None)


def test_an_inner_function_has_no_machine_code_but_the_copy_in_its_caller():
    """A second copy could round differently, and only the process that compiled it would run that one."""
    half = compiled.borrowing(lambda x: x[0] / 2)
    assert compiled._jitted(lambda x: half(x) + 1)(np.array([6.0])) == 4
    (result,) = half._jitted.overloads.values()
    assert not result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def test_the_collector_rests_only_while_a_loop_compiles():
    def triple(x):
        return 3 * x

    class Watcher(event.Listener):
        on_start = on_end = staticmethod(lambda _: collecting.add(gc.isenabled()))

    triple.__module__, collecting = "cbandit.made_up", set()
    with event.install_listener("numba:run_pass", Watcher()):
        assert numba.njit(triple)(2) == 6
    assert collecting == {False} and gc.isenabled()


@pytest.mark.parametrize("trace", [False, True])
def test_thompsons_probabilities_are_compiled_only_for_a_run_that_keeps_them(monkeypatch, tmp_path, trace):
    asked, compile_rule = set(), choosing._compile_rule
    monkeypatch.setattr(choosing, "_compile_rule", lambda rule: asked.add(rule) or compile_rule(rule))
    config = {"environment": {"T": 50, "K": 2, "d": 4}, "policies": ["lints"], "replications": 1}
    cbandit.run(config | {"trace": trace}, out=tmp_path, jobs=1, report=False)
    assert asked == {rules._thompson if trace else rules._thompson_choice}


def test_compiled_code_follows_what_it_imports_and_nothing_else(write, tmp_path):
    point = "from typing import NamedTuple\nclass Point(NamedTuple):\n    {}: float\n    {}: float\n"
    write("cbandit/__init__.py", "")
    write("cbandit/point.py", point.format("x", "y"))
    write("cbandit/scale.py", "SCALE = 1\n")
    write("cbandit/units.py", "from cbandit import (\n    scale,\n)\nUNIT = scale.SCALE\n")
    imports = "from cbandit.core.compiling import compiled\n"
    imports += "from cbandit.point import Point\nfrom cbandit.units import UNIT\n"
    write("cbandit/core/__init__.py", "")
    write("cbandit/loop.py", imports + "@compiled\ndef left(point):\n    return UNIT * point.x\n")
    for module in (compiled, linking):
        shutil.copy(module.__file__, tmp_path / "cbandit/core")

    # Importing the package afresh stands for a new process, and spares loading numba each time.
    script = f"""
import importlib, pathlib, sys
for file, text in [("a", ""), ("unrelated", "B = 2"), ("point", {point.format("y", "x")!r}), ("scale", "SCALE = 10")]:
    pathlib.Path(f"cbandit/{{file}}.py").write_text(text)
    for name in [name for name in sys.modules if name.startswith("cbandit")]:
        del sys.modules[name]
    loop = importlib.import_module("cbandit.loop")
    print(loop.left(loop.Point(x=1.0, y=2.0)), len(loop.left.stats.cache_hits))
"""
    done = python(script, tmp_path, PYTHONDONTWRITEBYTECODE="1")
    assert done.stdout.splitlines() == ["1.0 0", "1.0 1", "1.0 0", "10.0 0"], done.stderr


def test_the_package_has_only_imports_that_the_caches_stamp_can_follow():
    sources = Path(cbandit.__file__).parent.rglob("*.py")
    assert not [path for path in sources if re.search(r"^ *from \.", path.read_text("utf-8"), re.MULTILINE)]


@pytest.mark.parametrize(("backend", "chosen"), [("no_such_backend", "None"), ("svg", "svg")])
def test_any_matplotlib_backend_is_borne_and_left_to_the_caller(backend, chosen):
    code = """
import os, cbandit.report, matplotlib
print(os.environ["MPLBACKEND"], matplotlib.get_backend(auto_select=False))
"""
    assert python(code, MPLBACKEND=backend).stdout.split() == [backend, chosen]


def test_ctrl_c_while_a_library_loads_is_a_message():
    code = """
import signal, sys
class Presser:
    def find_spec(self, name, *rest):
        if name == "typer":
            try:
                signal.raise_signal(signal.SIGINT)
            except BaseException as error:  # as NumPy's compiled modules do
                raise ImportError(name) from error
sys.meta_path.insert(0, Presser())
sys.argv = ["cbandit", "init"]
from cbandit.cli import main
main()
"""
    done = python(code)
    assert (done.returncode, "Traceback" in done.stderr) == (130, False)


def test_a_damaged_cache_is_deleted_and_compiled_again(write, tmp_path):
    write("loops.py", "def double(x):\n    return 2 * x\n")
    script = """
import importlib, pathlib, loops
from cbandit.core.compiling import compiled, as_c_function

def load():  # as a new process would
    return compiled(importlib.reload(loops).double)

def use_both():
    return load()(21), as_c_function(load(), "float64(float64)").ctypes(21)

use_both()
for suffix, damage in [("nbi", lambda old: b""), ("nbc", lambda old: old[:99]), ("nbc", lambda old: bytes(len(old)))]:
    files = list(pathlib.Path("cache").rglob(f"*.{suffix}"))
    for use in (lambda: as_c_function(load(), "float64(float64)").ctypes(21), lambda: load()(21)):
        use_both()
        for file in files:
            file.write_bytes(damage(file.read_bytes()))
        print(bool(files), int(use()), end=" ")
    print((double := load())(21), len(double.stats.cache_hits))
"""
    done = python(script, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert done.stdout.splitlines() == ["True 42 True 42 42 1"] * 3, done.stderr


def test_without_pyvinecopulib_only_vines_are_refused(tmp_path):
    pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["a", "b"]).to_csv(
        tmp_path / "t.csv", index=False
    )
    small = {"T": 40, "K": 2, "reward": "linear"}
    fitted = {"kind": "fitted", "data": "t.csv"}
    configs = [
        {"environment": small | {"dependence": "vine"}},
        {"environment": small | {"rosenblatt": True}},
        {"environment": small | {"dependence": fitted | {"model": "vine"}}},
        {"environment": small, "policies": {"p": {"kind": "linucb", "transform": "vine"}}},
        {"environment": {"kind": "twin", "data": "t.csv", "target": "b"}},
        {"environment": small | {"dependence": fitted}},
    ]
    script = f"""
import json, os, sys
sys.modules["pyvinecopulib"] = None
import cbandit, cbandit.cli.commands
for config in json.loads({json.dumps(configs)!r}):
    try:
        print(cbandit.run({{"replications": 1, "policies": ["random"]}} | config, jobs=1, report=False).notes)
    except cbandit.InputError as error:
        print(os.path.exists("results"), error)
"""
    done = python(script, tmp_path)
    assert done.returncode == 0, done.stderr
    *refusals, notes = done.stdout.splitlines()
    keys = ["dependence = vine", "rosenblatt", "model = vine", "transform = vine", "kind = twin"]
    for key, refusal in zip(keys, refusals, strict=True):
        assert re.match(f"False .*{key}: .* needs pyvinecopulib, which is not installed", refusal)
    assert "No vine was tried" in notes
