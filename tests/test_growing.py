"""Policies that take up new arms, levels and columns, and that explore as their uncertainty warrants."""

import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_policy import ARMS, OSLO, best, log, people, taught

from cbandit import DataWarning, InputError, Policy

WIDER = [*ARMS, "gift"]
KYIV = {"age": 31, "city": "Kyiv", "app": "no"}
GROWING = [
    "auto",
    "linucb",
    "lin_full_post",
    "gp_ucb",
    {"kind": "greedy", "model": {"window": 2000}, "transform": "ranks", "initial_pulls": 1},
]


def reloaded(policy, **how):
    policy.save(buffer := io.BytesIO(), **how)
    return Policy.load(io.BytesIO(buffer.getvalue()), seed=0)


def later(n=400, seed=5):
    """Kyiv is a new city and likes calls. Whoever has the new `app` likes the new gift."""
    rng = np.random.default_rng(seed + 1)
    rows = people(n, seed).assign(
        app=rng.choice(["yes", "no"], n), action=rng.choice(WIDER, n), propensity=0.25
    )
    rows["city"] = rows.city.mask(rng.random(n) < 0.4, "Kyiv")
    liked = np.where(rows.app == "yes", "gift", np.where(rows.city == "Kyiv", "call", best(rows)))
    return rows.assign(reward=(rows.action == liked) * 1)


def means(policy, context):
    return policy.predict(context)["mean"]


@pytest.mark.parametrize("spec", GROWING)
def test_a_policy_takes_up_an_arm_a_level_and_a_column(spec, notes):
    policy = taught(spec, 150)
    policy.update_many(later(), add_arms=["gift"], add_columns=["app"])
    assert "New to the policy: the arm gift, the column app and Kyiv in city." in notes()
    policy = reloaded(policy)
    assert (policy.arms, policy.columns, policy.rounds) == (WIDER, ["age", "city", "app"], 550)
    assert means(policy, KYIV).idxmax() == "call"
    assert means(policy, KYIV | {"app": "yes"}).idxmax() == "gift"
    assert means(policy, OSLO).equals(means(policy, OSLO | {"App": None}))
    assert means(policy, OSLO)[ARMS].idxmax() == "mail"


@pytest.mark.parametrize(
    "spec", ["linucb", "lin_full_post", "gp_ucb", "ucb1", {"model": "sparse_gp", "rule": "ucb"}]
)
def test_growing_by_an_arm_is_as_if_it_had_been_there_from_the_start(spec):
    grown = taught(spec, 60)
    from_the_start = Policy(spec, arms=WIDER, example=people(200), seed=1)
    from_the_start.update_many(log(60))
    before = grown.predict(OSLO)
    grown.add_arm("gift")
    pd.testing.assert_frame_equal(
        grown.predict(OSLO).loc[ARMS], before, rtol=0.1 if spec == "gp_ucb" else 1e-9
    )
    if spec != "gp_ucb":  # its length scale is taken from other rows
        pd.testing.assert_frame_equal(grown.predict(OSLO), from_the_start.predict(OSLO))


def test_a_grown_linear_model_is_the_textbook_one():
    policy, new = taught(n=80), later().query("action != 'gift'")
    policy.update_many(new)
    rows, ages = pd.concat([log(80), new]), people(200).age

    def phi(rows):
        flags = rows.city.to_numpy()[:, None] == np.array(["Oslo", "Lima", "Pune", "Kyiv"])
        return np.column_stack([(rows.age - ages.mean()) / ages.std(ddof=0), flags, np.ones(len(rows))])

    x, given = phi(pd.DataFrame([KYIV]))[0], rows[rows.action == "call"]
    inverse = np.linalg.inv(np.eye(6) + phi(given).T @ phi(given))
    textbook = {"mean": x @ inverse @ phi(given).T @ given.reward, "sd": np.sqrt(x @ inverse @ x)}
    assert policy.predict(KYIV).loc["call"].to_dict() == pytest.approx(textbook)


def test_an_arm_is_new_only_if_it_was_offered():
    policy, rows = taught(), later()
    with pytest.raises(InputError, match="no arm 'gift'"):
        policy.update_many(rows)
    with pytest.warns(DataWarning, match="no arm 'gift', 'mial'"):
        policy.choose(OSLO, available=["mail", "gift", "mial"])
    policy = reloaded(policy)
    with warnings.catch_warnings(action="error"):
        policy.choose_many(people(5), available=WIDER)
    assert policy.arms == ARMS
    with pytest.raises(InputError, match="no arm 'gfit'"):
        policy.update_many(rows.replace({"gift": "gfit"}))
    assert (policy.arms, policy.rounds) == (ARMS, 600)
    policy.update_many(rows)
    assert policy.arms == WIDER
    policy.update(OSLO, "text", 1, available="mail|text|fax")
    assert policy.arms == [*WIDER, "text"]


def test_a_new_arm_has_the_type_of_the_others():
    policy = Policy("greedy", arms=[0, 10], seed=0)
    policy.update_many([{"action": "20", "reward": 1, "available": "0|20"}])
    assert policy.arms == [0, 10, 20]


@pytest.mark.filterwarnings("ignore:The policy has no arm")
@pytest.mark.parametrize(
    "spec, explore, share", [("linucb", 0, 1 / 4), ("greedy", "auto", 1 / 4), ("always:mail", 0.2, 0.05)]
)
def test_a_frozen_policy_tries_a_new_arm_as_often_as_it_says(spec, explore, share):
    policy = reloaded(taught(spec, 60, explore=explore), frozen=True)
    rows = pd.DataFrame([OSLO] * 4000)
    stated = policy.probabilities(rows.head(1), available=WIDER).iloc[0]
    chosen = policy.choose_many(rows, available=WIDER)
    assert stated["gift"] == pytest.approx(share) and stated.sum() == pytest.approx(1)
    assert chosen.propensity.to_numpy() == pytest.approx(stated[chosen.action].to_numpy())
    assert chosen.action.value_counts(normalize=True).sub(stated, fill_value=0).abs().max() < 0.025
    assert policy.choose(OSLO, available=["gift"])[:2] == ("gift", 1)


def test_auto_samples_a_greedy_policy_by_its_uncertainty():
    from scipy.stats import norm

    policy = Policy("greedy", arms=["a", "b"], explore="auto", seed=0)
    policy.update_many(
        [{"action": arm, "reward": y} for arm, y in zip("aabbb", [0, 1, 0, 1, 1], strict=True)]
    )
    (mean_a, sd_a), (mean_b, sd_b) = policy.predict().to_numpy()
    exact = 0.01 + 0.98 * norm.cdf((mean_a - mean_b) / (0.3 * np.hypot(sd_a, sd_b)))
    decisions = pd.DataFrame([policy.choose()[:2] for _ in range(600)], columns=["action", "propensity"])
    assert 0.05 < exact < 0.4 and np.mean(decisions.action == "a") == pytest.approx(exact, abs=0.06)
    assert decisions.propensity.to_numpy() == pytest.approx(
        np.where(decisions.action == "a", exact, 1 - exact)
    )
    with pytest.raises(InputError, match="from 0 to 1, or auto"):
        policy.explore = "some"


def test_a_column_is_taken_only_if_it_was_seen_when_choosing(evaluate, notes):
    first = log(200).rename(columns={"action": "arm", "reward": "y"}).assign(secret=np.arange(200) % 7)
    policy = evaluate(first, propensity="1/3", drop=["secret"]).policy("greedy")
    rows = (
        later()
        .query("action != 'gift'")
        .assign(secret=lambda rows: rows.age % 7, refund=lambda rows: rows.reward)
    )
    policy.choose_many(rows[["age", "city", "app", "secret"]].assign(refund=None))
    policy = reloaded(policy)
    with pytest.raises(InputError, match="training left that column out"):
        policy.update_many(rows, add_columns=["secret"])
    policy.update_many(rows)
    assert policy.columns == ["age", "city", "app"]
    assert any(note.startswith("Columns that are not used: refund.") for note in notes())
    assert len(policy.choose_many(people(30))) == 30


def test_a_growing_log_is_still_recognised_after_the_policy_has_grown():
    policy, rows = taught(), later().query("action != 'gift'")
    policy.update_many(rows.head(20))  # too few of them are in Kyiv for it to become a level
    with pytest.warns(DataWarning, match="the first 20"):
        policy.update_many(rows, add_columns=["app"])
    with pytest.warns(DataWarning, match="already learned all"):
        policy.update_many(rows)
    assert policy.rounds == 600 + len(rows)


def test_single_updates_grow_a_policy_too():
    policy = taught(n=100)
    for row in later().query("action != 'gift'").to_dict("records"):
        context = {key: row[key] for key in KYIV}
        policy.choose(context)
        policy.update(context, row["action"], row["reward"])
    assert policy.columns == ["age", "city", "app"] and means(policy, KYIV).idxmax() == "call"


def test_a_model_that_cannot_grow_says_so_and_still_learns(notes):
    policy, rows = taught({"model": "sparse_gp", "rule": "ucb"}, 60), later().query("action != 'gift'")
    with pytest.raises(InputError, match="cannot take up the column app"):
        policy.update_many(rows, add_columns=["app"])
    assert policy.rounds == 60
    policy.update_many(rows)
    assert any("cannot take up Kyiv in city" in note for note in notes()) and policy.rounds == 60 + len(rows)


def test_the_commands_grow_a_policy_and_keep_the_version_before(cli):
    taught(explore="auto").save(path := Path("shop.cbandit"))
    path.chmod(0o600)
    before = path.read_bytes()
    later().to_csv("week.csv", index=False)
    update = ["update", path, "week.csv", "--reward", "reward", "--output", path]
    assert "no arm 'gift'" in cli(*update).stderr
    done = cli(*update, "--add-arm", "gift=0.25", "--add-column", "APP")
    assert "the arm gift, the column app and Kyiv in city" in done.stderr
    previous = Path("shop.previous.cbandit")
    assert previous.read_bytes() == before and previous.stat().st_mode == path.stat().st_mode
    shown = cli("inspect", path, "--plot", "history.png").stdout
    assert "gift 0.25" in shown and "new: the arm gift" in shown and Path("history.png").stat().st_size
    people(30).to_csv("new.csv", index=False)
    listed = pd.read_csv(io.StringIO(cli("recommend", path, "new.csv", "--explore", "auto").stdout))
    assert listed.propensity.max() == pytest.approx(0.985)


@pytest.mark.parametrize("spec", ["linucb", {"kind": "greedy", "transform": "standardize"}])
def test_a_category_with_many_levels_grows_too(spec):
    def week(stores, n):
        rng = np.random.default_rng(n)
        rows = pd.DataFrame({"store": rng.choice(stores, n), "action": rng.choice(["a", "b"], n)})
        return rows.assign(
            reward=1 * ((rows.action == "b") == (rows.store == "new")), till=rng.integers(0, 30, n)
        )

    stores = [f"store {number}" for number in range(25)]
    policy = Policy(spec, arms=["a", "b"], example=week(stores, 300)[["store"]])
    policy.update_many(week(stores, 300))
    later = week([*stores, *["new"] * 5], 400)
    policy.update_many(later.assign(till="till " + later.till.astype(str)), add_columns=["till"])
    policy = reloaded(policy)
    assert [means(policy, {"store": store}).idxmax() for store in ("new", "store 3")] == ["b", "a"]


@pytest.mark.parametrize("spec", ["linucb", "lin_full_post", "auto"])
def test_a_policy_on_items_takes_up_a_level_and_a_column(spec):
    items = pd.DataFrame({"action": WIDER, "price": [1.0, 4.0, 0.0, 2.0]})
    policy = Policy(spec, items=items, example=people(200), seed=0)
    policy.update_many(log(150))
    policy.update_many(later(), add_columns=["app"])
    policy = reloaded(policy)
    assert means(policy, KYIV).idxmax() == "call" and means(policy, KYIV | {"app": "yes"}).idxmax() == "gift"
    with pytest.raises(InputError, match="arms are items"):
        policy.add_arm("text")
