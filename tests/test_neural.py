"""The neural model, and the extra that it needs. test_contracts.py has what every model must do."""

import os
import subprocess
import sys

import building
import numpy as np
import pandas as pd
import pytest
from test_contracts import kinds

import cbandit
from cbandit.agents.kinds import RuleSpec
from cbandit.core import descent
from cbandit.core.descent import Descent, descend

# The shapes of test_contracts.py, so that they are compiled once.
SMALL = {"kind": "neural", "hidden": 16, "growth": 0.3, "learning_rate": 0.01, "weight_decay": 0.1}
POLICY = {"model": SMALL, "rule": "ucb"}
WORLD = {"T": 100, "K": 3, "d": 2, "reward": "linear"}


def rings(n):
    """The best arm goes by the distance from the origin, which no line can tell."""
    x = np.random.default_rng(0).standard_normal((n, 2))
    return x, np.eye(3)[np.digitize(np.hypot(*x.T), [0.9, 1.5])]


def test_steps_are_those_of_adamw_and_carry_on_across_calls():
    def loss(xp, weights, target):
        return ((weights[0] - target) ** 2).sum() / 2

    targets = np.random.default_rng(0).standard_normal((6, 2)).astype(np.float32)
    state = Descent.start((np.ones(2, np.float32),))
    for half in np.split(targets, 2):
        state = descend(loss, state, (half,), 0.1, 0.5)
    w, m, v = np.ones(2), 0, 0
    for t, target in enumerate(targets, 1):
        m, v = 0.9 * m + 0.1 * (w - target), 0.999 * v + 0.001 * (w - target) ** 2
        w = w - 0.1 * (m / (1 - 0.9**t) / np.sqrt(v / (1 - 0.999**t)) + 0.5 * w)
    np.testing.assert_allclose(state.weights[0], w, atol=1e-4)


def test_it_learns_what_a_line_cannot_and_a_seed_repeats():
    x, rewards = rings(1000)
    first, again, linear = (building.play(spec, x, rewards)[0] for spec in (POLICY, POLICY, "linucb"))
    np.testing.assert_array_equal(first, again)
    neural, line = (rewards[np.arange(1000), arms][500:].mean() for arms in (first, linear))
    assert neural > 0.8 and line < 0.55


@pytest.mark.parametrize("rule", [kind for kind, spec in kinds(RuleSpec).items() if not spec.only_model])
def test_it_learns_under_every_rule(rule):
    x, scores = building.linear_world(300, 3, 2, noise=0.1)
    rewards = np.eye(3)[scores.argmax(axis=1)]
    arms, *_ = building.play({"model": SMALL, "rule": rule}, x, rewards)
    assert rewards[np.arange(300), arms][200:].mean() > 0.6


def predicted(change=(), unit=1.0, origin=0.0):
    x, rewards = rings(150)
    model = building.model(SMALL | dict(change), x * unit + origin, 3)
    model.update(building.pulled(x * unit + origin, np.arange(150) % 3, rewards * unit + origin))
    mean, sd = building.predict(model, x * unit + origin)
    return np.array([(mean - origin) / unit, sd / unit])


def test_the_units_of_contexts_and_rewards_do_not_matter():
    np.testing.assert_allclose(predicted(unit=1e4, origin=-3e6), predicted(), atol=0.01)


@pytest.mark.parametrize(
    "change",
    {
        "ridge": 9,
        "growth": 1,
        "steps": 5,
        "learning_rate": 0.001,
        "weight_decay": 5,
        "window": 50,
        "discount": 0.98,
    }.items(),
)
def test_every_setting_counts(change):
    assert np.abs(predicted([change]) - predicted()).max() > 0.01


def test_arms_that_always_pay_the_same_do_not_end_exploring():
    rng = np.random.default_rng(0)
    x, arms = rng.standard_normal((2000, 2)), np.r_[[2] * 5, rng.integers(2, size=1995)]
    model = building.model(SMALL | {"steps": 0.1}, x, 3)
    model.fit(building.logged(x, arms, np.r_[-9, 4, -6, -2, -7, np.zeros(1995)], 3))
    assert building.predict(model, x)[1][:, 2].mean() > 0.4


@pytest.mark.parametrize("items", ["fresh", {"offered": 4}])
def test_it_plays_items_in_a_run(items, run):
    policies = {"neural": {"model": SMALL, "rule": "thompson"}, "random": "random"}
    world = {"T": 400, "K": 20, "d": 2, "items": items}
    totals = run({"replications": 1, "environment": world, "policies": policies}).replications
    regret = totals.set_index("policy")["pseudo_regret"]
    assert regret["neural"] < 0.6 * regret["random"]


@pytest.fixture
def remove_jax(monkeypatch):
    def remove():
        monkeypatch.setitem(sys.modules, "jax", None)
        descent._start_jax.cache_clear()

    started = descent._start_jax
    monkeypatch.setattr(descent, "_start_jax", descent.cache(lambda: started()))
    return remove


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"policies": ["neural_ts"]}, "policies.neural_ts.model"),
        ({"policies": {"p": {"kind": "linucb", "transform": "flow"}}}, "transform"),
        (
            {"environment": {"dependence": {"kind": "fitted", "data": "wine", "model": "flow"}}},
            "dependence.model",
        ),
    ],
)
def test_without_the_extra_a_config_is_refused_with_the_command(
    change, key, remove_jax, cli, write, tmp_path
):
    remove_jax()
    result = cli("simulate", write("c.yaml", {"environment": WORLD} | change))
    assert result.exit_code == 2 and not (tmp_path / "results").exists()
    assert key in result.output and 'pip install "cbandit[neural]"' in " ".join(result.output.split())


def taught():
    x, rewards = rings(60)
    rows = pd.DataFrame(x, columns=["a", "b"])
    policy = cbandit.Policy(POLICY, arms=[0, 1, 2], example=rows, seed=1)
    policy.update_many(rows.assign(action=rows.index % 3, reward=rewards[rows.index, rows.index % 3]))
    return policy


def test_a_saved_policy_chooses_without_the_extra_and_loses_nothing_by_trying_to_learn(remove_jax, tmp_path):
    policy, context = taught(), {"a": 0.3, "b": -1}
    policy.save(tmp_path / "p")
    remove_jax()
    loaded = cbandit.Policy.load(tmp_path / "p")
    with pytest.raises(cbandit.InputError, match="pip install"):
        loaded.update(context, 0, 1.0)
    assert (loaded.rounds, loaded.choose(context).scores) == (60, policy.choose(context).scores)
    with pytest.raises(cbandit.InputError, match="pip install"):
        taught()


def test_a_forked_process_is_told_and_does_not_hang(monkeypatch):
    policy = taught()
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(cbandit.RunError, match="forked"):
        policy.update({"a": 0, "b": 0}, 0, 1.0)


SCRIPT = """
import pathlib, sys, time
import cbandit
from cbandit.experiment.execution import executors
from cbandit.experiment.execution import worker

def run(policy, **options):
    config = {{"replications": 2, "environment": {world}, "policies": {{"p": policy}}}}
    return cbandit.run(config, out=sys.argv[1], report=False, **options).replications

run("random", jobs=1)
assert "jax" not in sys.modules
alone = run({policy}, jobs=1)
names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
assert sum("XLAEigen" in name for name in names) <= 1, names

own, finish, finished = worker.run_job, executors.JobQueue.finish, []
executors.JobQueue.finish = lambda *given: (finish(*given), finished.append(1))

def after_the_worker(*given):
    while not finished:
        time.sleep(0.05)
    return own(*given)

worker.run_job = after_the_worker
assert run({policy}, jobs=2).equals(alone)
"""


def test_jax_loads_only_when_used_computes_on_one_thread_and_repeats_in_a_worker(tmp_path):
    script = SCRIPT.format(world=WORLD, policy=POLICY)
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, timeout=240)
