"""The guards of a policy in use, which are the same for single calls, batches and commands."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from test_policy import ARMS, OSLO, log, people, taught

import cbandit
from cbandit import InputError, Policy
from cbandit.core.errors import DataWarning, UnfamiliarWarning
from cbandit.tables.reading.frames import as_pandas

pytestmark = pytest.mark.filterwarnings("error::cbandit.core.errors.DataWarning")
CHANGES = {
    "age": lambda rows: rows.assign(age=365 * rows.age),
    "city": lambda rows: rows.assign(city=rows.city.map({"Oslo": "OSL", "Lima": "LIM", "Pune": "PNQ"})),
}
ITEMS = pd.DataFrame({"item": ARMS, "price": [1.0, 4.0, 0.0]})


def evaluated(rows, tmp_path, policy="linucb", **keys):
    options = {"policies": [policy], "out": tmp_path, "jobs": 1, "report": False}
    return cbandit.evaluate(rows, action="action", reward="reward", **keys, **options)


@pytest.mark.parametrize("column", CHANGES)
def test_a_batch_in_other_units_or_with_renamed_levels_is_warned_of(column):
    policy, rows = taught(), CHANGES[column](log(50, 3))
    with pytest.warns(UnfamiliarWarning, match=f"in {column}: 50 of 50"):
        assert len(policy.choose_many(rows)) == 50
    with pytest.warns(UnfamiliarWarning, match=f"in {column}: 50 of 50"):
        policy.update_many(rows)
    policy.choose_many(rows, allow_new=[column])


@pytest.mark.parametrize("column", CHANGES)
def test_single_calls_warn_once_when_that_keeps_happening(column):
    policy, usual = taught(), people(100, 3)
    odd = CHANGES[column](usual).to_dict("records")
    for context, other in zip(usual.to_dict("records"), odd, strict=True):
        policy.choose(context)
        policy.choose(other)
    with pytest.warns(DataWarning, match=f"in {column}") as warned:
        assert all(policy.choose(context).action in ARMS for context in odd)
    assert len(warned) == 1


def test_a_wild_reward_is_named_in_python_and_refused_by_the_command(cli):
    taught().save("p")
    rows = log(50, 3).assign(reward=[1] * 49 + [99999])
    with pytest.warns(UnfamiliarWarning, match="row 49: the reward 99999 is far outside"):
        Policy.load("p").update_many(rows)
    with pytest.warns(DataWarning, match="the reward 99999 is far outside"):
        Policy.load("p").update(OSLO, "mail", 99999)
    rows.to_csv("log.csv", index=False)
    command = ("update", "p", "log.csv", "--reward", "reward", "--output", "p")
    refused = cli(*command)
    assert (refused.exit_code, Policy.load("p").rounds) == (2, 600) and "99999" in refused.stderr
    assert (cli(*command, "--allow-new", "reward").exit_code, Policy.load("p").rounds) == (0, 650)


@pytest.mark.parametrize("key", ["available", "Available", "AVAILABLE "])
def test_choose_keeps_to_the_available_arms_whatever_the_keys_case(key):
    policy = taught()
    assert policy.choose(OSLO).action == "mail"
    context = OSLO | {key: "call|none"}
    assert policy.choose(context).action == policy.choose_many([context]).action.item() != "mail"
    for blank in (None, np.nan, "", " "):
        with pytest.raises(InputError, match="blank"):
            policy.choose(OSLO | {key: blank})


@pytest.mark.parametrize("reward", ["yes", "TRUE", True, np.True_, "1", 1])
def test_single_calls_and_batches_read_the_same_rewards(reward):
    single, batch = taught(n=5), taught(n=5)
    single.update(OSLO, "call", reward)
    batch.update_many([OSLO | {"action": "call", "reward": reward}])
    assert single.choose(OSLO).scores == pytest.approx(batch.choose(OSLO).scores)
    assert single.choose(OSLO).scores["call"] > taught(n=5).choose(OSLO).scores["call"]


@pytest.mark.parametrize("arms", [(0, 1), (False, True), (0.5, 2.0), ("007", "010")], ids=str)
def test_an_action_comes_back_with_its_type(arms, tmp_path):
    rows = people(200).assign(action=np.resize(np.array(arms), 200), reward=[1, 0] * 100)
    evaluated(rows, tmp_path).policy("linucb").save(tmp_path / "p")
    policy = Policy.load(tmp_path / "p")
    for action in (policy.choose(OSLO).action, policy.choose_many([OSLO]).action.tolist()[0]):
        assert (action, type(action)) == (arms[0], type(arms[0]))


def test_a_true_or_false_candidate_fits_actions_of_0_and_1(tmp_path):
    rows = people(400).assign(action=[0, 1] * 200, rule=lambda rows: rows.age > 50)
    rows["reward"] = 1 * (rows.action == rows.rule)
    result = evaluated(rows, tmp_path, "random", candidates={"mine": "rule"})
    assert result.estimates.query("policy == 'mine' and estimator == 'snips'").value.item() == 1


def test_a_list_is_learned_with_the_items_that_it_was_made_with():
    policy = Policy("linucb", items=ITEMS, example=people(200), seed=0)
    on_sale = ITEMS.assign(price=ITEMS.price / 2 + 0.1)
    outcomes = policy.choose_many(people(30), items=on_sale).assign(reward=1)
    elsewhere = Policy("linucb", items=ITEMS, example=people(200), seed=0)
    with pytest.raises(InputError, match=r"had other features.*items="):
        elsewhere.update_many(outcomes)
    elsewhere.update_many(outcomes, items=on_sale)
    policy.update_many(outcomes)  # it remembers what it chose among
    assert policy.choose(OSLO).scores == pytest.approx(elsewhere.choose(OSLO).scores)


def test_a_policy_trained_on_counts_reads_them_in_its_updates(tmp_path):
    policy = evaluated(log(100).assign(n=3), tmp_path, weight="n").policy("linucb")
    before = policy.rounds
    policy.update_many(log(10, 4).assign(n=7))
    assert policy.rounds == before + 70


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, lambda f: pl.from_pandas(f).lazy(), pa.Table.from_pandas, duckdb.from_df]
)
def test_other_libraries_frames_go_in_and_come_back(convert):
    rows = log(200).assign(tags=[["a"], ["b", "c"]] * 100, available=[ARMS] * 200)
    new = people(30, 4).assign(available=[["call", "none"], ["mail"]] * 15)
    made = []
    for wrap in (lambda frame: frame, convert):
        with pytest.warns(UserWarning, match="ignore 'tags'"):
            policy = Policy(
                "linucb", items=wrap(ITEMS), example=wrap(rows.drop(columns=["action", "reward"])), seed=0
            )
        policy.update_many(wrap(rows))
        made.append(policy.choose_many(wrap(new), items=wrap(ITEMS), scores=True))
    assert type(made[1]) is type(convert(new))
    own, other = made[0], as_pandas(made[1])
    assert (
        own.action.tolist() == other.action.tolist() and own.action.eq("mail").tolist() == [False, True] * 15
    )
    np.testing.assert_allclose(own["score:call"], other["score:call"].to_numpy(float, na_value=np.nan))
