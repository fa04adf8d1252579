"""Logs whose arms come and go, and policies that serve items."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cbandit
from cbandit import InputError, Policy


def catalogue(n, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "sku": [f"s{k}" for k in range(n)],
            "size": rng.normal(size=n).round(3),
            "quality": rng.normal(size=n).round(3),
        }
    )


def truth(age, items):
    """The old like large items, and everybody likes quality."""
    return age * items["size"] + 0.5 * items["quality"]


def shop_log(n_items, offered, n, seed=0, lean=0.0):
    """The logger leans to large items by `lean`. Returns the log, the items, and every option's value."""
    rng, items = np.random.default_rng(seed), catalogue(n_items)
    age, rows = rng.normal(size=n).round(3), np.arange(n)
    arms = np.array([rng.choice(n_items, offered, replace=False) for _ in rows])
    features = {name: items[name].to_numpy()[arms] for name in ("size", "quality")}
    values = truth(age[:, None], features) + age[:, None]
    chances = np.exp(lean * age[:, None] * features["size"].clip(-1, 1))
    chances /= chances.sum(axis=1, keepdims=True)
    slots, names = (chances.cumsum(axis=1) > rng.random((n, 1))).argmax(axis=1), items["sku"].to_numpy()[arms]
    log = {
        "age": age,
        "stock": ["|".join(row) for row in names],
        "sku": names[rows, slots],
        "p": chances[rows, slots],
        "paid": values[rows, slots] + rng.normal(size=n),
        "best": names[rows, values.argmax(axis=1)],
    }
    return pd.DataFrame(log), items, values


def evaluate(log, out, **keys):
    usual = {"action": "sku", "reward": "paid", "propensity": "p", "available": "stock", "drop": ["best"]}
    how = {"out": out, "jobs": 1, "report": False, "replications": 1, "folds": 2}
    return cbandit.evaluate(log, **usual | how | keys)


def robust(result):
    return result.estimates.query("estimator == 'dr'").set_index("policy")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    log, items, values = shop_log(1000, 4, 1200, lean=0.5)
    keys = {"items": items, "drop": [], "candidates": {"ideal": "best"}, "by": ["age"]}
    keys["policies"] = ["uplift", "linucb", "context_free"]
    return evaluate(log, tmp_path_factory.mktemp("shop"), **keys), log, items, values


def test_a_large_catalogue_gets_true_estimates_and_a_verdict_against_context_free(shop):
    result, _, _, values = shop
    found = robust(result)
    for name, value in {"random": values.mean(), "ideal": values.max(axis=1).mean()}.items():
        assert found["low"][name] < value < found["high"][name]
    assert result.winner == "uplift" and "uplift beats context_free" in result.verdict
    assert {"logged", "context_free"} <= set(result.comparisons.query("policy == 'uplift'")["other"])
    assert not found.index.str.startswith("always:").any()


def test_uplift_scores_new_items_from_their_features_and_survives_a_file(shop, tmp_path):
    policy = shop[0].policy(seed=1)
    new = pd.DataFrame({"sku": ["big", "small"], "size": [1.5, -1.5], "quality": 0.0})
    policy.save(tmp_path / "v1.cbandit")
    for own in (policy, Policy.load(tmp_path / "v1.cbandit")):
        assert [own.choose({"age": age}, items=new).action for age in (1.5, -1.5)] == ["big", "small"]
        scores = own.choose({"age": 1.0}, items=new).scores
        assert scores["big"] - scores["small"] == pytest.approx(3, abs=0.7)
        own.update({"age": 1.0}, "big", 2.0, 1.0)
        assert own.rounds == 1201
    assert policy.choose({"age": 0.0, "stock": "s7"}).action == "s7"


def test_recommend_honours_available_exclude_and_items(shop, cli):
    result, log, items, _ = shop
    result.policy("linucb").save("v1.cbandit")
    pd.DataFrame({"age": 1.0, "stock": ["s1|s2|star"] * 30 + ["s1|s2"] * 30}).to_csv("list.csv", index=False)
    star = pd.DataFrame({"sku": ["star"], "size": 2.5, "quality": 2.5})
    pd.concat([items[:3], star]).to_csv("items.csv", index=False)

    done = cli("recommend", "v1.cbandit", "list.csv", "--items", "items.csv", "--output", "a.csv")
    assert "new to the policy: star" in done.output
    assert pd.read_csv("a.csv")["action"].eq("star").tolist() == [True] * 30 + [False] * 30
    more = ("--items", "items.csv", "--exclude", "s2", "--explore", 1, "--scores", "--output", "b.csv")
    cli("recommend", "v1.cbandit", "list.csv", *more)
    sent = pd.read_csv("b.csv")
    assert set(sent["action"]) == {"s1", "star"} and sent["score:s2"].isna().all()
    assert sent["propensity"].tolist() == [0.5] * 30 + [1.0] * 30
    sent.assign(paid=1.0).to_csv("back.csv", index=False)
    update = ("update", "v1.cbandit", "back.csv", "--reward", "paid", "--output", "v2.cbandit")
    assert cli(*update).exit_code == 2
    assert cli(*update, "--items", "items.csv").exit_code == 0
    assert Policy.load("v2.cbandit").rounds == len(log) + 60
    none = cli(
        "recommend", "v1.cbandit", "list.csv", "--items", "items.csv", "--exclude", "s1", "--exclude", "s2"
    )
    assert none.exit_code == 2 and "row 32: --exclude leaves no arm" in none.output


@pytest.mark.parametrize("n_items", [20, 300])
def test_estimated_propensities_allow_for_what_was_on_offer(n_items, tmp_path):
    log, items, values = shop_log(n_items, 3, 1500, lean=1.0)
    keys = {"items": items, "propensity": None, "drop": ["best", "p"], "policies": ["random"]}
    found = evaluate(log, tmp_path, **keys).estimates.query("policy == 'random'").set_index("estimator")
    assert log["paid"].mean() > values.mean() + 0.2
    assert found["value"]["snips"] == pytest.approx(values.mean(), abs=0.15)
    assert found["mean_weight"]["snips"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("n_items", [150, 300])
def test_items_that_a_short_log_never_chose_were_still_on_offer(n_items, tmp_path):
    log, items, _ = shop_log(n_items, n_items, 200)
    keys = {"available": None, "propensity": 1 / n_items, "drop": ["best", "p", "stock"]}
    result = evaluate(log, tmp_path, items=items, policies=["random"], **keys)
    assert log["sku"].nunique() < 0.8 * n_items
    assert robust(result)["mean_weight"]["random"] == pytest.approx(1)


def test_a_logger_that_always_gives_the_largest_item_gets_no_verdict(tmp_path):
    log, items, _ = shop_log(300, 3, 600)
    sizes = items.set_index("sku")["size"].to_dict()
    log["sku"] = [max(cell.split("|"), key=sizes.get) for cell in log["stock"]]
    keys = {"propensity": None, "drop": ["best", "p"], "policies": ["greedy"]}
    result = evaluate(log, tmp_path, items=items, **keys)
    assert result.winner is None and "fixed rule" in result.verdict


def test_an_arm_that_is_sold_out_is_neither_a_policy_nor_closed(tmp_path):
    rng = np.random.default_rng(0)
    north = rng.random(900) < 0.5
    sku = np.where(north, rng.choice(["a", "b"], 900), rng.choice(["a", "b", "c"], 900))
    log = pd.DataFrame({"north": north, "available": np.where(north, "a|b", "a | b|C"), "sku": sku})
    log = log.assign(p=np.where(north, 1 / 2, 1 / 3), paid=(sku == "c") + rng.normal(0, 0.3, 900))
    result = evaluate(log, tmp_path, available=None, drop=[], policies=["uplift", "context_free", "always:c"])
    found = robust(result)
    assert found["overlap"]["always:a"] == "ok" and found["overlap"]["always:c"] == "unseen actions"
    assert found["value"]["uplift"] == pytest.approx(0.5, abs=0.1)
    assert found["value"]["random"] == pytest.approx(1 / 6, abs=0.06)
    policy = result.policy()
    assert policy.choose({"north": True}).action == "c"
    assert policy.choose_many(log)["action"].eq("c").tolist() == (~north).tolist()


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (None, "row 5: no arm is available"),
        (" | ", "row 5: No arm is available"),
        ("s1|s2|s1", "row 5: 's1' is listed twice"),
        ("s8|s9", "row 5: the action 's.' was not on offer"),
        ("s0|s1|s2|s3|s4|s9", "no row for 's9', which is in row 5"),
        ("|".join(map(str, range(10_001))), "row 5: 10,001 arms are on offer, and the limit is 10,000"),
    ],
    ids=range(6),
)
def test_a_bad_row_is_named(cell, message, tmp_path):
    log, items, _ = shop_log(5, 3, 40)
    log.loc[3, "stock"] = cell
    log.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(InputError, match=message):
        evaluate(tmp_path / "log.csv", tmp_path, items=items)


def test_a_trace_of_a_catalogue_is_a_log_and_one_of_fresh_vectors_is_not(run, tmp_path):
    def trace(items):
        config = {"environment": {"K": 8, "d": 2, "T": 400, "items": items}, "policies": ["random"]}
        played = run(config | {"replications": 1, "trace": True})
        return next(path for path in played.folder.rglob("*.csv*") if path.parent != played.folder)

    how = {
        "action": "action",
        "reward": "reward",
        "out": tmp_path,
        "jobs": 1,
        "report": False,
        "replications": 1,
    }
    result = cbandit.evaluate(trace({"features": 2, "offered": 3}), policies=["tree"], folds=2, **how)
    assert robust(result)["mean_weight"]["random"] == pytest.approx(1)
    policy = result.policy("tree")
    assert len(policy.columns) == 2 and len(policy.choose(dict.fromkeys(policy.columns, 0)).scores) == 8
    with pytest.raises(InputError, match="only the chosen option's features"):
        cbandit.evaluate(trace("fresh"), **how)


@pytest.mark.parametrize("name", ["auto", "lints"])
@pytest.mark.parametrize("ids", [True, False])
def test_a_cold_policy_learns_items_and_carries_on_from_a_file(name, ids, tmp_path):
    rng, items = np.random.default_rng(0), catalogue(400).iloc[:, 1 - ids :]
    policy = Policy(name, items=items[:50], example=pd.DataFrame({"age": rng.normal(size=30)}), seed=1)
    regrets = []
    for _ in range(80):
        context, options = {"age": rng.normal()}, items.iloc[rng.choice(400, 5, replace=False)]
        decision, values = policy.choose(context, items=options), truth(context["age"], options).to_numpy()
        value = values[list(decision.scores).index(decision.action)]
        policy.update(context, decision.action, value + rng.normal(0, 0.1), decision.propensity)
        regrets.append((values.max() - value, values.max() - values.mean()))
    own, uniform = np.mean(regrets[40:], axis=0)
    assert own < uniform / 4
    policy.save(tmp_path / "v1.cbandit")
    loaded = Policy.load(tmp_path / "v1.cbandit", seed="saved")
    assert loaded.choose({"age": 1.0}, items=items[-9:]) == policy.choose({"age": 1.0}, items=items[-9:])


def test_a_long_table_trains_a_policy_that_needs_each_rounds_options(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"visit": np.repeat(range(60), 3), "sku": [11, 12, 13] * 60, "price": rng.random(180)}
    )
    table = table.assign(
        age=np.repeat(rng.normal(size=60), 3), paid=1 - table["price"] + rng.normal(0, 0.3, 180)
    )
    environment = {"kind": "table", "data": table, "round": "visit", "item": "sku", "reward": "paid"}
    policy = run({"environment": environment, "policies": ["greedy"], "replications": 1}).policy("greedy")
    options = pd.DataFrame({"sku": [11, 99], "price": [0.9, 0.1]})
    assert policy.choose({"age": 0}, items=options).action == 99
    with pytest.raises(InputError, match="has none of its own"):
        policy.choose({"age": 0})
    with pytest.raises(InputError, match="row 1: the item 11 is already in row 0"):
        policy.choose({"age": 0}, items=options.assign(sku=11))
    with pytest.raises(InputError, match="features of 12"):
        policy.update({"age": 0}, 12, 1.0)
    policy.update({"age": 0}, 11, 1.0, items=options)
    assert policy.rounds == 61


def test_a_few_items_are_read_as_many_are():
    items = catalogue(300).assign(brand=["a", "b", None] * 100)
    items.loc[1, "size"] = np.nan
    policy = Policy("linucb", items=items, seed=1)
    for place in range(20):
        policy.update(None, f"s{place}", place % 3)
    every = policy.choose(items=items).scores
    few = items[:6].to_dict("records")
    for given in (items[:6], items[:6].set_index("sku"), few, [*few[:2], {"sku": "s2"} | few[2] | {"x": 1}]):
        scores = policy.choose(items=given).scores
        assert scores == pytest.approx({name: every[name] for name in items.sku[: len(given)]})
    for given, message in [(few + few[:1], "already in row"), ([few[0] | {"sku": None}, few[1]], "is blank")]:
        with pytest.raises(InputError, match=message):
            policy.choose(items=given)


def test_a_file_of_items_may_end_in_totals_and_store_its_accents_another_way(cli):
    items = catalogue(3).assign(sku=["café", "thé", "eau"])
    policy = Policy("greedy", items=items, seed=1)
    policy.update(None, "café", 1.0)
    policy.save("v1")
    pd.DataFrame({"customer": ["a", "b"], "available": "café|eau"}).to_csv("new.csv", index=False)
    stored = items.assign(sku=items.sku.str.normalize("NFD")).to_csv(index=False)
    Path("items.csv").write_text(stored + "Total,9,9\n,,\n", encoding="utf-8")
    done = cli("recommend", "v1", "new.csv", "--items", "items.csv", "--scores")
    listed = pd.read_csv(io.StringIO(done.stdout))
    assert listed.filter(like="score:").shape[1] == 3 and "new to the policy" not in done.stderr
    assert listed.filter(like="score:").iloc[0, 0] == pytest.approx(policy.choose().scores["café"])
