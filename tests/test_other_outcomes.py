"""Other outcomes: guardrails beside the reward, and weights that trade them against it."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import cbandit


def mailing(n=480, seed=0):
    """A mail adds 1 to the reward. It makes 60% unsubscribe where x is over a half, and nobody elsewhere."""
    rng = np.random.default_rng(seed)
    x, mailed = rng.random(n), rng.random(n) < 0.5
    left = mailed & (x > 0.5) & (rng.random(n) < 0.6)
    columns = {"x": x, "arm": np.where(mailed, "mail", "none"), "y": rng.normal(mailed, 0.2)}
    return pd.DataFrame(
        columns | {"unsubscribed": np.where(left, "yes", "no"), "q7": rng.normal(mailed, 0.2)}
    )


@pytest.fixture
def evaluate(tmp_path):
    usual = {"action": "arm", "reward": "y", "propensity": 0.5, "policies": ["greedy"], "folds": 3}
    return partial(cbandit.evaluate, out=tmp_path, jobs=1, report=False, **usual)


def test_guardrails_are_estimated_for_every_policy_and_harm_leads_the_advice(evaluate):
    log = mailing().assign(revenue=lambda log: log["q7"], spam=0, mine="mail")

    result = evaluate(
        log, baseline="none", outcomes=["Unsubscribed", "q7", "revenue", "spam"], candidates={"mine": "mine"}
    )

    table = result.outcomes.set_index(["outcome", "policy"])
    assert list(result.outcomes.columns) == ["policy", "outcome", "value", "low", "high"]
    assert set(result.outcomes["policy"]) == set(result.estimates["policy"])
    for policy, truth in {"greedy": 0.3, "mine": 0.3, "random": 0.15, "logged": 0.15}.items():
        assert table.loc["unsubscribed"]["low"][policy] < truth < table.loc["unsubscribed"]["high"][policy]
    assert table.loc["spam"]["high"]["greedy"] > 0
    headline = result.verdict.splitlines()[0]
    assert "But it harms 'unsubscribed'." in headline
    assert "It raises 'q7', which is a harm if less is better." in headline
    assert "revenue" not in headline
    assert "spam" not in headline
    assert result.policy("greedy").columns == ["x"]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_weight_trades_an_outcome_against_the_reward(evaluate, sign):
    log = mailing().assign(y=lambda log: sign * log["y"])

    result = evaluate(log, outcomes={"unsubscribed": -4 * sign}, drop=["q7"], minimize=sign < 0)

    left = log["unsubscribed"] == "yes"
    logged = result.estimates.query("policy == 'logged'")["value"].iloc[0]
    assert logged == pytest.approx((log["y"] - 4 * sign * left).mean())
    alone = result.outcomes.query("policy == 'logged'").set_index("outcome")["value"]
    assert alone.to_dict() == pytest.approx({"y": log["y"].mean(), "unsubscribed": left.mean()})
    assert result.policy().choose_many([{"x": 0.1}, {"x": 0.9}])["action"].tolist() == ["mail", "none"]


def test_every_way_of_updating_counts_the_weights(cli, evaluate):
    mailing().to_csv("log.csv", index=False)
    result = evaluate("log.csv", outcomes={"unsubscribed": -4, "q7": "higher"})
    assert any("mean unsubscribed" in table.frame for table in result._findings.tables)
    cli("train", result.folder, "--output", "v1.cbandit")
    assert "-4 × unsubscribed" in cli("inspect", "v1.cbandit").stdout
    week = mailing(40, seed=1).drop(columns="q7")
    week.to_csv("week.csv", index=False)
    week.assign(y=week["y"] - 4 * (week.pop("unsubscribed") == "yes")).to_csv("summed.csv", index=False)
    update = "update v1.cbandit {}.csv --action arm --reward y --allow-new y --output {}.cbandit"

    refused = cli(*update.format("summed", "summed").split())
    cli(*update.format("summed", "summed").split(), "--outcomes-included")
    cli(*update.format("week", "apart").split())
    singly = cbandit.Policy.load("v1.cbandit")
    for row in pd.read_csv("week.csv").itertuples():
        singly.update({"x": row.x}, row.arm, row.y, outcomes={"unsubscribed": row.unsubscribed})

    assert refused.exit_code == 2
    assert "--outcomes-included" in refused.stderr
    scores = singly.choose({"x": 0.9}).scores
    for name in ("summed", "apart"):
        assert cbandit.Policy.load(f"{name}.cbandit").choose({"x": 0.9}).scores == pytest.approx(scores)
    with pytest.raises(cbandit.InputError, match="unsubscribed"):
        singly.update({"x": 0.5}, "mail", 1.0)
    live = cbandit.Deployment("v1.cbandit")
    live.reward(live.choose({"x": 0.5}).id, 1.0)
    with pytest.raises(cbandit.InputError, match="outcomes_included"):
        cbandit.update(singly, live.log, wait="0s")
    assert cbandit.update(singly, live.log, wait="0s", outcomes_included=True) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--outcome gaps", "'gaps', row 7: the outcome is missing"),
        ("--outcome absent", "no column 'absent'"),
        ("--outcome y", "already the reward"),
        ("--outcome q7 --feature q7", "already the outcome"),
        ("--outcome q7 --outcome Q7=2", "already the outcome"),
        ("--outcome q7=much", "a weight, lower or higher"),
        ("--outcome q7=nan", "a weight, lower or higher"),
    ],
)
def test_bad_outcomes_are_refused(cli, options, message):
    mailing(60).assign(gaps=lambda log: log["x"].mask(log.index == 5)).to_csv("log.csv", index=False)
    done = cli(*f"evaluate log.csv --action arm --reward y --jobs 1 {options}".split())
    assert done.exit_code == 2
    assert message in done.stderr
