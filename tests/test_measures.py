"""Simple regret, the user's metrics, timings, and what a user's world, rule and transform may ask for."""

import time

import numpy as np
import pandas as pd
import pytest

import cbandit
from cbandit.agents.user_code.parts import UserRule
from cbandit.core.cache import Cache
from cbandit.core.prediction import Prediction
from cbandit.core.streams import Streams
from cbandit.problems.table.settings import TableSpec

WORLD = {"T": 60, "K": 3, "d": 2, "reward": "linear"}
MINE = """
import time
import numpy as np

class Shared:
    def __init__(self, rng, n_arms, n_features):
        self.rng, self.shape, self.theta = rng, (n_arms, n_features), np.arange(1.0, n_features + 1)
    def draw(self, n):
        features = self.rng.normal(size=(n, *self.shape))
        return features, features @ self.theta

class Flat(Shared):
    def draw(self, n):
        return np.zeros((n, 2)), np.zeros(n)

def error(policy, problem):
    return np.abs(policy.means - problem.options @ problem.world.theta).max()

def gap(policy, problem):
    return (problem.expected.max(axis=1) - (policy.greedy * problem.expected).sum(axis=1)).mean()

def first_mean(policy, problem):
    return policy.predict(problem.contexts[0])["mean"].iloc[0] - policy.means[0, 0] + len(problem.contexts)

def many(policy, problem):
    return policy.pulls

def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass

class Slow:
    def choose(self, context):
        time.sleep(0.02)
        burn(0.002)
        return 0
    def update(self, context, arm, reward):
        burn(0.008)

class Wrong:
    def choose(self, context):
        return np.ones((2, 2))
    def predict(self, context):
        return "none"
    def update(self, context, arm, reward):
        pass

def explore_then_commit(mean, counts, horizon):
    return int(counts.argmin() if counts.sum() < horizon // 2 else mean.argmax())

def squares(contexts, sample, power):
    return np.c_[contexts, (contexts - sample.mean(axis=0)) ** power]

def total(contexts):
    return contexts.sum(axis=1)

class Unseeded:
    def fit(self, sample):
        self.shift = np.random.default_rng().normal()
    def transform(self, contexts):
        return contexts + self.shift

def least_tried(mean, counts):
    return int(counts.argmin())

"""


@pytest.fixture
def mine(write):
    path = write("mine.py", MINE)
    return lambda name: f"{path}:{name}"


def line_of(text):
    return next(number for number, line in enumerate(MINE.splitlines(), 1) if text in line)


def test_simple_regret_is_that_of_greedy_choices_and_changes_no_other_figure(run):
    arms = {"T": 60, "d": 0, "reward": {"kind": "arms", "means": [0, 1, 0.4], "noise": 0.01}}
    explorer = {"model": "average", "rule": {"kind": "epsilon_greedy", "epsilon": 1}, "initial_pulls": 1}
    policies = {"explorer": explorer, "random": "random", "last": "always:2", "oracle": "oracle"}
    config = {"replications": 2, "environment": arms, "policies": policies}
    tested = run(config | {"protocol": {"test": 30}})
    np.testing.assert_allclose(tested.summary["simple_regret"], [0, 1.6 / 3, 0.6, 0], atol=1e-12)
    pd.testing.assert_frame_equal(tested.metrics, run(config).metrics)
    assert "simple regret (95% interval)" in tested._findings.tables[0].frame


def test_test_rounds_come_from_the_problem_as_it_ends(run):
    arms = {"T": 10, "d": 0, "reward": {"kind": "arms", "means": [1, 0]}, "drift": "gradual"}
    items = {"T": 30, "K": 4, "d": 1, "items": {"lifetime": 5}}
    config = {"replications": 1, "environments": {"arms": arms, "items": items}, "protocol": {"test": 50}}
    result = run(config | {"policies": ["always:0", "oracle"]})
    assert result.summary["simple_regret"][0] == pytest.approx(0.9 - 0.1)
    assert "simple regret" in result._findings.tables[2].title


@pytest.mark.parametrize("replace", [False, True])
def test_a_tables_test_rows_are_never_played(replace, write, run):
    data = write("t.csv", "x,y\n" + "".join(f"{i * 0.37 % 1},{'ab'[i % 2]}\n" for i in range(50)))
    keys = {"kind": "table", "data": str(data), "target": "y", "replace": replace}
    cache = Cache(1)
    played, test = TableSpec(**keys).reserving(20, cache).open(cache, Streams(1, 1), test=20).chunks
    assert (len(played), len(test)) == (30, 20)
    assert not set(played.offers.contexts[:, 0]) & set(test.offers.contexts[:, 0])
    with pytest.raises(cbandit.InputError, match=r"protocol\.test = 50"):
        run({"environment": keys, "policies": ["random"], "protocol": {"test": 50}})


def test_metrics_see_the_finished_policy_and_the_test_rounds(run, mine):
    metrics = {"gap": mine("gap"), "rows": mine("first_mean")}
    config = {"replications": 2, "environment": WORLD, "policies": ["lints", "random"], "metrics": metrics}
    result = run(config | {"protocol": {"test": 25}})
    np.testing.assert_allclose(result.replications["gap"], result.replications["simple_regret"])
    np.testing.assert_allclose(result.summary["rows"], [25, np.nan])
    assert run(config).summary["rows"][0] == pytest.approx(60)
    with pytest.raises(cbandit.InputError, match="already use this name"):
        run(config | {"metrics": {"final_regret": mine("gap")}})


def test_a_world_may_give_each_arm_its_own_features(run, mine):
    world = {"T": 200, "K": 4, "d": 3, "world": {"python": mine("Shared")}}
    config = {"replications": 1, "environment": world, "policies": ["linucb", "random"]}
    summary = run(config | {"metrics": {"error": mine("error")}}).summary
    assert summary["final_regret"][0] < summary["final_regret"][1] / 20
    assert summary["error"][0] < 0.3


def test_timings_are_cpu_time_in_each_phase(run, mine):
    config = {"replications": 1, "environment": WORLD | {"T": 10}}
    started = time.process_time()
    (row,) = run(config | {"policies": {"slow": {"python": mine("Slow")}}}).timings.itertuples()
    assert row.fit_seconds == pytest.approx(0.08, abs=0.03) and row.choose_seconds == pytest.approx(
        0.02, abs=0.02
    )
    assert row.seconds < time.process_time() - started
    config["policies"] = {"plain": "linucb", "ranked": {"kind": "linucb", "transform": "ranks"}}
    fused, apart = run(config), run(config | {"timings": "apart"})
    pd.testing.assert_frame_equal(fused.metrics, apart.metrics)
    assert (fused.timings["fused_seconds"] > 0).all() and not apart.timings["fused_seconds"].any()
    np.testing.assert_allclose(apart.timings.filter(like="_seconds").sum(axis=1), apart.timings["seconds"])
    assert apart.timings["transform_seconds"][1] > 0


def test_a_rule_may_ask_for_the_counts_and_the_horizon(run, mine):
    arms = {"T": 40, "d": 0, "reward": {"kind": "arms", "means": [0, 1], "noise": 0.01}}
    policies = {"etc": {"model": "average", "rule": {"python": mine("explore_then_commit")}}}
    result = run({"replications": 1, "environment": arms, "policies": policies})
    assert result.summary["final_pseudo_regret"].item() == 10


def test_counts_outlive_a_save_and_follow_the_offered_arms(mine, tmp_path):
    policy = cbandit.Policy({"model": "average", "rule": {"python": mine("least_tried")}}, arms=list("abc"))
    for arm in "aab":
        policy.update({}, arm, 1.0)
    policy.save(tmp_path / "p.cbandit")
    loaded = cbandit.Policy.load(tmp_path / "p.cbandit", allow_code=True)
    assert (loaded.choose({}).action, loaded.choose({}, available=["a", "b"]).action) == ("c", "b")


def test_a_transform_of_ones_own_may_add_columns_and_is_saved(run, mine, tmp_path):
    x = np.random.default_rng(0).normal(size=300)
    table = pd.DataFrame({"x": x, "y": np.where(np.abs(x) > 0.7, "edge", "middle")})
    squared = {"kind": "linucb", "transform": {"python": mine("squares"), "params": {"power": 2}}}
    scaled = {"kind": "linucb", "transform": {"python": "sklearn.preprocessing:StandardScaler"}}
    policies = {"squared": squared, "scaled": scaled, "same": {"kind": "linucb", "transform": "standardize"}}
    result = run(
        {
            "replications": 1,
            "environment": {"kind": "table", "data": table, "target": "y"},
            "policies": policies,
        }
    )
    regrets = result.summary["final_regret"]
    assert regrets[0] < regrets[1] / 1.5 and regrets[1] == pytest.approx(regrets[2], rel=0.2)
    policy = result.policy("squared")
    policy.save(file := tmp_path / "p.cbandit")
    loaded = cbandit.Policy.load(file, allow_code=True)
    assert [loaded.choose({"x": x}).action for x in (-2, 0, 2)] == ["edge", "middle", "edge"]
    with pytest.raises(cbandit.InputError, match="names Python code"):
        cbandit.Policy.load(file)
    with pytest.raises(cbandit.InputError, match="cannot be frozen"):
        policy.save(tmp_path / "frozen.cbandit", frozen=True)
    unseeded = {"kind": "linucb", "transform": {"python": mine("Unseeded")}}
    cbandit.Policy(unseeded, arms=[0, 1], example=table[["x"]]).save(file)
    with pytest.raises(cbandit.InputError, match="gives other numbers"):
        cbandit.Policy.load(file, allow_code=True)


def test_a_posterior_draw_has_the_models_covariance():
    root = np.array([[1.0, 0], [2, 1]])
    covariance = root @ root.T + np.diag([0.5, 0])  # the first arm also has an effect of its own
    n = 4000
    prediction = Prediction(
        *(np.repeat([x], n, axis=0) for x in ([1.0, 2.0], np.sqrt(covariance.diagonal()), root))
    )
    draws = []
    rule = UserRule(lambda mean, draw: draws.append(draw) or 0, {}, np.random.default_rng(0), None)
    rule.choose(prediction, np.full(n, 2), np.ones(n, int), np.zeros(n, int), np.zeros((0, 2)))
    assert rule.needs.joint
    np.testing.assert_allclose(np.mean(draws, axis=0), [1, 2], atol=0.1)
    np.testing.assert_allclose(np.cov(np.transpose(draws)), covariance, rtol=0.1)


@pytest.mark.parametrize(
    ("keys", "shape", "text"),
    [
        (lambda mine: {"policies": {"p": {"python": mine("Wrong")}}}, r"\(3,\)", "np.ones((2, 2))"),
        (
            lambda mine: {"policies": {"p": {"model": {"python": mine("Wrong")}, "rule": "greedy"}}},
            r"\(3,\)",
            '"none"',
        ),
        (
            lambda mine: {"policies": {"p": {"kind": "lints", "transform": {"python": mine("total")}}}},
            r"\(1, columns\)",
            "contexts.sum(axis=1)",
        ),
        (lambda mine: {"metrics": {"m": mine("many")}}, r"\(\)", "return policy.pulls"),
        (
            lambda mine: {"environment": {"T": 9, "K": 3, "d": 2, "world": {"python": mine("Flat")}}},
            r"\(9, 3\)",
            "np.zeros(n)",
        ),
    ],
)
def test_a_wrong_return_value_names_the_file_the_line_and_the_shape(keys, shape, text, run, mine):
    with pytest.raises(cbandit.RunError, match=rf"should return .*{shape}.*mine\.py, line {line_of(text)}\)"):
        run({"replications": 1, "environment": WORLD, "policies": ["random"]} | keys(mine))
