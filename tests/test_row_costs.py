"""Costs that differ by row: in the estimates, in a policy's choices, and in its updates."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import cbandit


def offers(n=480, seed=0):
    """An offer adds 1 to the reward and costs from 0 to 2. Giving it where it costs under 1 gains 0.25 a row."""
    rng = np.random.default_rng(seed)
    arm = rng.choice(["none", "offer"], n)
    columns = {"x": rng.normal(size=n), "price": rng.uniform(0, 2, n), "arm": arm}
    return pd.DataFrame(columns | {"y": rng.normal(arm == "offer", 0.1)})


@pytest.fixture
def evaluate(tmp_path):
    usual = {"action": "arm", "reward": "y", "propensity": 0.5, "policies": ["greedy"], "folds": 3}
    return partial(cbandit.evaluate, out=tmp_path, jobs=1, report=False, **usual)


@pytest.mark.parametrize(("sign", "weight"), [(1, 1), (-1, 0.01)])
def test_a_policy_subtracts_each_rows_cost_though_it_is_no_feature(evaluate, sign, weight):
    log = offers()
    truth = np.maximum(1 - log["price"], 0).mean()
    log = log.assign(y=sign * log["y"], price=log["price"] / weight)

    result = evaluate(log, costs={"offer": "Price"}, cost_weight=weight, drop=["price"], minimize=sign < 0)

    values = result.estimates.query("estimator == 'dr'").set_index("policy")["value"]
    assert values["greedy"] == pytest.approx(sign * truth, abs=0.02)
    assert values["always:offer"] == pytest.approx(sign * (1 - weight * log["price"].mean()), abs=0.02)
    policy = result.policy()
    new = pd.DataFrame({"x": 0.0, "price": np.array([0.9, 1.1, 7]) / weight})
    chosen = policy.choose_many(new, scores=True)
    assert chosen["action"].tolist() == ["offer", "none", "none"]
    assert chosen["score:offer"].tolist() == pytest.approx(sign * np.array([0.1, -0.1, -6]), abs=0.03)
    assert policy.choose(new.iloc[2]).scores["offer"] == pytest.approx(chosen["score:offer"][2])
    assert policy.predict(new.iloc[2])["mean"]["offer"] == pytest.approx(chosen["score:offer"][2])


@pytest.mark.parametrize(("preset", "expected"), [("linucb", [1, -1]), ("context_free", [0, 0])])
def test_single_updates_and_batches_count_the_cost_once(preset, expected):
    log = offers(200)
    log["price"] = log["price"].mask(log["arm"] == "none")
    singly, at_once = (
        cbandit.Policy(preset, arms=["none", "offer"], example=log[["x"]], costs={"offer": "price"}, seed=0)
        for _ in range(2)
    )

    at_once.update_many(log, action="arm", reward="y")
    for row in log.itertuples():
        singly.update({"x": row.x, "price": row.price}, row.arm, row.y)

    for policy in (singly, at_once):
        scores = [policy.choose({"x": 0, "price": price}).scores["offer"] for price in (0, 2)]
        assert scores == pytest.approx(expected, abs=0.1)
    with pytest.raises(cbandit.InputError, match="number under 'price'"):
        singly.choose({"x": 0})
    assert singly.choose({"x": 0}, available=["none"]).action == "none"


def test_a_deployment_and_its_database_keep_the_costs(tmp_path):
    log = offers(60)
    policy = cbandit.Policy(
        "greedy", arms=["none", "offer"], example=log[["x"]], costs={"offer": "price"}, explore=1
    )
    policy.save(tmp_path / "p.cbandit")
    live = cbandit.Deployment(tmp_path / "p.cbandit", log=f"sqlite:///{tmp_path / 'decisions.db'}")
    net = []
    for context in log[["x", "price"]].to_dict("records"):
        decision = live.choose(context)
        live.reward(decision.id, float(decision.action == "offer"))
        net.append((decision.action == "offer") * (1 - context["price"]))

    cbandit.update(policy, live.log, wait="0s")
    result = cbandit.evaluate(live.log, wait="0s", policies=["random"], out=tmp_path, jobs=1, report=False)

    assert policy.predict({"x": 0, "price": 3})["mean"]["offer"] == pytest.approx(-2, abs=0.1)
    assert result.estimates.query("policy == 'logged'")["value"].iloc[0] == pytest.approx(np.mean(net))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--cost offer=gaps", "'gaps', row 7: the cost is missing"),
        ("--cost offer=paid", "what was paid"),
        ("--cost offer=price --cost none=price", "what was paid"),
        ("--cost offer=absent", "no column 'absent'"),
        ("--cost offer=y", "already the reward"),
        ("--cost offer=price --outcome price", "already the outcome"),
        ("--cost offer", "a finite number or a column"),
        ("--cost offer=inf", "a finite number or a column"),
        ("--cost gift=1", "never shows the arm 'gift'"),
    ],
)
def test_bad_costs_are_refused(cli, options, message):
    log = offers(60)
    log = log.assign(gaps=log["price"].mask(log.index == 5), paid=log["price"] * (log["arm"] == "offer"))
    log.to_csv("log.csv", index=False)
    done = cli(*f"evaluate log.csv --action arm --reward y --jobs 1 {options}".split())
    assert done.exit_code == 2
    assert message in done.stderr
