"""`kind: logged`: estimators on logs whose truth is known."""

import numpy as np
import pandas as pd
import pytest

import cbandit
from cbandit.report import plots

MEANS = [0.2, 0.5, 0.8]
ARMS = {"d": 0, "reward": {"kind": "arms", "means": MEANS, "noise": "bernoulli"}}
MINE = """
import numpy as np

def ips(log):
    return np.mean(log.weights * log.rewards)

def too_sure(log, shift):
    value = log.rewards.mean() + shift
    return value, value - 0.001, value + 0.001

def wrong(log):
    return log.rewards

def save(log, path):
    np.savetxt(path, np.c_[log.actions, log.rewards, log.propensities], "%.17g", ",", header="arm,y,p", comments="")
    return 0
"""


def logged(problem=ARMS, replications=1, policies=("random",), **keys):
    environment = {"kind": "logged", "problem": problem, "T": 120, "folds": 2} | keys
    return {"replications": replications, "environment": environment, "policies": policies}


def test_the_figures_are_those_of_each_logs_estimates_against_the_known_truth(run, write):
    file = write("mine.py", MINE)
    estimators = {"plain": f"{file}:ips", "sure": {"python": f"{file}:too_sure", "params": {"shift": 1}}}
    logging = {"model": "average", "rule": {"kind": "epsilon_greedy", "epsilon": 0.6}}
    result = run(logged(ARMS, 6, ["always:2", "random", "oracle"], logging=logging, estimators=estimators))
    table = result.estimators.set_index(["policy", "estimator"])
    assert list(table)[:5] == ["truth", "bias", "rmse", "coverage", "width"]
    np.testing.assert_allclose(table["truth"].xs("dr", level=1), [0.8, 0.5, 0.8])
    logs = result.replications.query("policy == 'always:2'").set_index(["estimator", "replication"])
    np.testing.assert_allclose(logs["value"]["plain"], logs["value"]["ips"])
    dr = logs.loc["dr"]
    errors = dr["value"] - 0.8
    by_hand = [errors.mean(), np.sqrt((errors**2).mean()), ((dr["low"] <= 0.8) & (dr["high"] >= 0.8)).mean()]
    np.testing.assert_allclose(table.loc["always:2", "dr"][["bias", "rmse", "coverage"]], by_hand)
    assert table["rmse"]["always:2", "dr"] < 0.1
    assert np.isnan(table["coverage"]["random", "plain"]) and table["width"][
        "random", "sure"
    ] == pytest.approx(0.002)
    assert "less than 95% of the time: sure for" in result.verdict
    pd.testing.assert_frame_equal(cbandit.load(result.folder).estimators, result.estimators)


@pytest.mark.parametrize(
    "problem",
    [
        {"K": 3, "d": 2, "reward": {"kind": "linear", "noise": 0}},
        {"K": 6, "d": 1, "items": {"offered": 2, "features": 2}, "reward": {"kind": "linear", "noise": 0}},
        {"K": 2, "d": 0, "items": {"kind": "fresh", "features": 2}, "reward": {"kind": "linear", "noise": 0}},
    ],
)
def test_a_learned_policy_is_estimated_near_its_truth_on_arms_and_on_items(problem, run):
    rows = run(logged(problem, 1, ["greedy", "random"], T=300)).replications.query("estimator == 'dr'")
    learned, random = rows["truth"]
    assert learned > random + 0.1
    assert (rows["value"] - rows["truth"]).abs().max() < (learned - random) / 2


def test_sweeps_suites_and_the_protocol_reach_the_logs(run, monkeypatch):
    drawings = []
    monkeypatch.setattr(plots, "render", lambda draw: drawings.append(draw) or plots.Rendered({}, [], 1))
    swept = run(logged(policies=["always:0"]) | {"sweep": {"environment.T": [60, 600]}}, report=True)
    short, long = swept.estimators.query("estimator == 'dr'")["width"]
    assert short > 2 * long
    assert list(drawings[0]().axes[0].get_xticks()) == [60, 600]
    world = {"K": 2, "d": 1, "reward": "linear"}
    suite = {name: logged(world, propensities=name)["environment"] for name in ("known", "estimated")}
    config = {"replications": 1, "environments": suite, "policies": ["always:0"]}
    own, tested = (
        run(config | {"protocol": {"test": n}}).replications.query("estimator == 'ips'") for n in (0, 50)
    )
    assert own["value"].nunique() == 2 and own["truth"].nunique() == 1
    assert list(own["value"]) == list(tested["value"]) and own["truth"].iloc[0] != tested["truth"].iloc[0]


def test_the_estimates_are_those_that_evaluate_gives_for_an_arm_that_was_given_up(run, write, tmp_path):
    saver = {"python": f"{write('mine.py', MINE)}:save", "params": {"path": str(tmp_path / "log.csv")}}
    problem = {"d": 0, "reward": {"kind": "arms", "means": [0, 0.5], "noise": 1}}
    keys = {"logging": "context_free", "T": 600, "estimators": {"saved": saver}}
    ours = run(logged(problem, 1, ["always:0"], **keys)).replications.set_index("estimator").loc["dr"]
    log = {
        "kind": "log",
        "data": str(tmp_path / "log.csv"),
        "action": "arm",
        "reward": "y",
        "propensity": "p",
        "folds": 2,
    }
    theirs = run({"environment": log, "policies": ["random"]}).estimates.set_index(["policy", "estimator"])
    assert ours["poor_overlap"]
    assert list(ours[["value", "low", "high"]]) == pytest.approx(
        list(theirs.loc["always:0", "dr"][["value", "low", "high"]])
    )


def test_the_noise_of_a_truth_from_few_test_rounds_is_not_blamed_on_the_intervals(run):
    world = {"K": 2, "d": 1, "reward": {"kind": "linear", "noise": 0}}
    result = run(logged(world, 8, ["always:0"], T=400) | {"protocol": {"test": 10}})
    logs = result.replications.query("estimator == 'dr'")
    assert logs["truth"].between(logs["low"], logs["high"]).mean() < 0.5
    assert result.estimators["coverage"][0] >= 0.75
    assert any("so few test rounds" in note for note in result.notes)


def test_a_wrong_estimate_names_the_estimator_and_its_line(run, write):
    with pytest.raises(
        cbandit.RunError, match=r"estimator mine: .*shape \(120,\).*shape \(3,\).*mine\.py, line 12"
    ):
        run(logged(estimators={"mine": f"{write('mine.py', MINE)}:wrong"}))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (logged(logging="uplift"), "environment.logging.*cannot write a log"),
        (logged(logging="always:9"), "environment.logging.arm = 9"),
        (logged(T=5), "at least 20 rows"),
        (logged(estimators={"dr": "numpy:mean"}), "a built-in estimator has that name"),
        (logged() | {"trace": True}, "trace.*compares estimators"),
        ({"environments": {"a": logged()["environment"], "b": "wheel"}}, "Run them apart"),
    ],
)
def test_bad_studies_are_refused_by_name(config, words, run):
    with pytest.raises(cbandit.InputError, match=words):
        run(config)
