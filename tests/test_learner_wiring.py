"""What a policy is told reaches its learner: costs, propensities, uncertainty and the experts' record."""

import building
import numpy as np
import pandas as pd
import pytest

import cbandit
from cbandit import Policy
from cbandit.core.offers import Logged
from cbandit.core.prediction import Needs
from cbandit.experiment.execution import evaluation
from cbandit.learn.forest import Forest

ITEMS = pd.DataFrame({"arm": ["a", "b", "c"], "size": [0.0, 1.0, 0.5]})


def evaluated(log, folder, policy, **keys):
    usual = {"propensity": "p", "out": folder, "jobs": 1, "report": False, "folds": 2}
    return cbandit.evaluate(log, action="arm", reward="y", policies=[policy], **usual | keys)


def b_pays_most(n=600, seed=0):
    """Before its cost of 2, 'b' pays 1 more than the others."""
    rng = np.random.default_rng(seed)
    arm = rng.choice(ITEMS.arm, n)
    return pd.DataFrame({"x": rng.normal(size=n), "arm": arm, "y": rng.normal(arm == "b", 0.1), "p": 1 / 3})


@pytest.mark.parametrize("keys", [{}, {"items": ITEMS}], ids=["arms", "items"])
def test_a_trained_policy_keeps_its_costs_through_saving_and_updates(keys, tmp_path):
    evaluated(b_pays_most(), tmp_path, "greedy", costs={"b": 2}, **keys).policy("greedy").save(tmp_path / "p")
    policy = Policy.load(tmp_path / "p", seed=1)
    policy.update_many(b_pays_most(3000, 1), action="arm", reward="y", **keys)
    for row in b_pays_most(600, 2).itertuples():
        policy.update({"x": row.x}, row.arm, row.y, **keys)
    assert policy.choose({"x": 0}, **keys).scores == pytest.approx({"a": 0, "b": -1, "c": 0}, abs=0.05)


def test_intervals_widen_with_a_policys_instability(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(500, 9)), columns=list("yabcdefgh"))
    log = noise.assign(arm=rng.choice(["a", "b"], 500), p=0.5)

    def width():
        row = evaluated(log, tmp_path, "greedy").estimates.query("policy == 'greedy' and estimator == 'dr'")
        return (row.high - row.low).item()

    allowing = width()
    monkeypatch.setattr(evaluation, "instability_of", lambda *answers: 0.0)
    assert allowing > 1.08 * width()


@pytest.mark.parametrize("keys", [{}, {"items": ITEMS}], ids=["arms", "items"])
def test_uplift_weights_rows_by_their_propensities(keys, tmp_path):
    """The logging policy saw who would spend anyway, which no column shows, and gave those the worst arm."""
    rng, n = np.random.default_rng(0), 4000
    spender = rng.random(n) < 0.5
    chances = np.where(spender[:, None], [0.2, 0.6, 0.2], [0.4, 0.2, 0.4])
    arm = (chances.cumsum(axis=1) > rng.random((n, 1))).argmax(axis=1)
    paid = 2 * spender - 0.4 * (arm == 1) + rng.normal(0, 0.1, n)
    log = pd.DataFrame({"x": rng.normal(size=n), "arm": ITEMS.arm[arm].array, "y": paid})
    assert log.groupby("arm").y.mean().idxmax() == "b"

    policy = evaluated(log.assign(p=chances[np.arange(n), arm]), tmp_path, "uplift", **keys).policy("uplift")

    scores = policy.choose_many(log[["x"]], scores=True).filter(like="score:").mean()
    assert scores["score:b"] - scores["score:a"] == pytest.approx(-0.4, abs=0.15)


def test_uplift_gives_one_arm_where_the_context_does_not_matter(tmp_path):
    log = b_pays_most()
    scores = evaluated(log, tmp_path, "uplift").policy("uplift").choose_many(log[["x"]], scores=True)
    assert np.ptp(scores["score:b"] - scores["score:a"]) < 1e-9


def test_auto_tries_an_item_unlike_any_that_it_knows():
    """The known items all pay about the same, so only its uncertainty can favour the new one."""
    rng = np.random.default_rng(0)
    known = pd.DataFrame({"item": [f"i{k}" for k in range(20)], "size": rng.normal(size=20), "rare": 0.0})
    new = pd.DataFrame({"item": ["new", "newer"], "size": 0.0, "rare": [8.0, 0.1]})
    policy = Policy("auto", items=pd.concat([known, new]), seed=0)
    shown = known.sample(400, replace=True, random_state=0)
    outcomes = {"action": shown.item.array, "reward": rng.normal(0.1 * shown["size"], 1)}
    policy.update_many(pd.DataFrame(outcomes))

    decision = policy.choose()

    assert decision.action == "new" != max(decision.scores, key=decision.scores.get)


def test_a_new_task_starts_from_the_experts_record_in_earlier_ones():
    """In tasks that are all alike, the model of the new task alone has earned next to no weight."""
    policy = Policy(
        {"kind": "greedy", "carry": "learned"}, arms=ITEMS.arm, example=b_pays_most()[["x"]], seed=0
    )
    tasks = pd.concat(b_pays_most(60, seed).assign(task=seed) for seed in range(6))
    policy.update_many(tasks, action="arm", reward="y", task="task")
    assert policy.choose({"x": 0}).scores["b"] > 0.85


def test_the_forest_of_auto_on_items_finds_a_box_that_its_regressions_miss(monkeypatch):
    rng = np.random.default_rng(0)
    items = pd.DataFrame(rng.uniform(-1, 1, (1200, 6))).add_prefix("f").assign(item=range(1200))
    pays = 1.0 * ((items.f0.abs() < 0.5) & (items.f1.abs() < 0.5) & (items.f2 > -0.5)).to_numpy()
    policy, shown = Policy("auto", items=items[:1000], seed=0), rng.integers(1000, size=1500)
    policy.update_many(pd.DataFrame({"action": shown, "reward": pays[shown]}))

    def error_on_new_items():
        return np.square(list(policy.choose(items=items[1000:]).scores.values()) - pays[1000:]).mean()

    with_the_forest = error_on_new_items()
    monkeypatch.setattr(Forest, "votes", lambda forest, z: np.zeros((1, len(z))))
    assert with_the_forest < 0.9 * error_on_new_items()


@pytest.mark.parametrize("keys", [{"arms": ITEMS.arm.tolist()}, {"items": ITEMS}], ids=["arms", "items"])
def test_auto_starts_again_when_its_best_arm_stops_paying(keys):
    policy, rng = Policy("auto", **keys, seed=0), np.random.default_rng(0)
    first, second = policy.arms[:2]
    shown = rng.choice(policy.arms, 3000)
    policy.update_many(pd.DataFrame({"action": shown, "reward": rng.normal(shown == first, 0.5)}))
    chosen = []
    for _ in range(150):
        chosen.append(action := policy.choose().action)
        policy.update(None, action, rng.normal(action == second, 0.5))
    assert chosen[0] == first and chosen[-50:].count(second) > 40


def test_auto_on_items_weighs_rows_by_their_importance():
    """Every row comes twice, with opposite rewards, and the true one counts nine times as much."""
    rounds = building.item_world(600)
    rows = np.tile(np.arange(600), 2)
    slots = np.tile(np.random.default_rng(0).integers(rounds.offers.counts), 2)
    truth = rounds.expected[rows, slots]
    logged = Logged(
        rounds.offers[rows], slots, np.repeat([1, -1], 600) * truth, None, np.repeat([9.0, 1], 600)
    )
    model = building.item_agent("auto", rounds.offers).model
    model.fit(logged[np.random.default_rng(1).permutation(1200)])
    predicted = model.predict(logged.offers, Needs()).mean[np.arange(1200), slots]
    assert np.polyfit(truth, predicted, 1)[0] == pytest.approx(0.8, abs=0.1)


def test_auto_on_items_is_not_misled_by_a_few_mistyped_rewards():
    rng = np.random.default_rng(0)
    items = pd.DataFrame(rng.normal(size=(400, 3))).add_prefix("f").assign(item=range(400))
    shown = rng.integers(400, size=3000)
    rewards = rng.normal(items.f0[shown], 0.5)
    rewards[300::500] += 1000
    policy = Policy("auto", items=items, seed=0)
    policy.update_many(pd.DataFrame({"action": shown, "reward": rewards}))
    assert np.corrcoef(list(policy.choose().scores.values()), items.f0)[0, 1] > 0.9
