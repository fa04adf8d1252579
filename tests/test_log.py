"""Reading a log, and what is said about it."""

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.problems.log import LogSpec


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    n = 600
    return pd.DataFrame(
        {
            "age": rng.normal(50, 10, n).round(1),
            "town": rng.choice(["north", "south"], n),
            "offer": np.tile(["none", "mail", "call"], n // 3),
            "spend": rng.normal(5, 2, n).round(2),
            "p": 1 / 3,
            "customer": np.repeat(np.arange(n // 4), 4),
        }
    )


@pytest.fixture
def spec(tmp_path):
    def write(frame, **settings):
        frame.to_csv(tmp_path / "log.csv", index=False)
        return LogSpec(data=tmp_path / "log.csv", **{"action": "offer", "reward": "spend"} | settings)

    return write


def test_columns_with_a_role_are_no_features(spec, frame):
    log = spec(frame, propensity="p", group="customer").log(Cache(1))
    assert list(log.frame.columns) == ["age", "town"]
    assert log.contexts.shape == (600, 3)
    assert [log.arms[action] for action in log.actions] == frame.offer.tolist()
    np.testing.assert_allclose(log.propensities, 1 / 3)
    np.testing.assert_array_equal(log.groups, frame.customer)


def test_features_and_drop_narrow_the_context(spec, frame):
    assert spec(frame, features=["town", "AGE"], drop="town").log(Cache(1)).encoder.columns == ("age",)
    assert spec(frame[["offer", "spend"]]).log(Cache(1)).contexts.shape == (600, 0)


@pytest.mark.parametrize(("minimize", "sign"), [(False, 1), (True, -1)])
def test_a_cost_always_counts_against_its_arm(spec, frame, minimize, sign):
    log = spec(frame, minimize=minimize, costs={"Mail": 0.5}).log(Cache(1))
    np.testing.assert_allclose(log.rewards, sign * frame.spend - 0.5 * (frame.offer == "mail"))


@pytest.mark.parametrize("given", [1 / 3, "0.3333", "1/3"])
def test_a_propensity_may_be_a_constant(spec, frame, given):
    np.testing.assert_allclose(spec(frame, propensity=given).log(Cache(1)).propensities, 1 / 3, rtol=1e-3)


@pytest.mark.parametrize("given", [0, "1.5", -0.1])
def test_a_constant_propensity_is_a_probability(spec, frame, given):
    with pytest.raises(ValidationError, match="above 0 and at most 1"):
        spec(frame, propensity=given)


def test_a_trace_needs_no_settings(spec, frame):
    trace = frame.rename(
        columns={"offer": "action", "spend": "reward", "p": "propensity", "customer": "round"}
    )
    log = spec(trace, action="action", reward="reward").log(Cache(1))
    assert log.encoder.columns == ("age", "town")
    np.testing.assert_allclose(log.propensities, 1 / 3)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("offer", None, "row 7: the action is missing"),
        ("spend", None, "row 7: the reward is missing"),
        ("spend", "lots", "row 7: 'lots' is not a number"),
        ("p", None, "row 7: the propensity is missing"),
        ("p", 0, r"row 7: the propensity 0 is outside \(0, 1\]"),
        ("p", 1.2, r"row 7: the propensity 1.2 is outside \(0, 1\]"),
    ],
)
def test_a_bad_cell_is_refused_with_its_row(spec, frame, column, value, message):
    frame = frame.astype(object)
    frame.loc[5, column] = value  # the file's seventh line, after the header
    with pytest.raises(InputError, match=message):
        spec(frame, propensity="p", group="customer").log(Cache(1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"costs": {"visit": 1}}, "never shows the arm 'visit'"),
        ({"reward": "offer"}, "'offer' is already the action"),
        ({"features": "spend"}, "'spend' is already the reward"),
        ({"reward": "p"}, "in every row"),
        ({"action": "p"}, "at least two arms"),
        ({"action": "age"}, "The limit is"),
        ({"group": "town"}, "has 2 groups"),
        ({"drop": "agee"}, "Did you mean 'age'"),
    ],
)
def test_settings_that_cannot_work_are_refused(spec, frame, settings, message):
    with pytest.raises(InputError, match=message):
        spec(frame, **settings).log(Cache(1))


def test_one_group_may_not_hold_most_of_the_log(spec, frame):
    frame.loc[:299, "customer"] = 0
    with pytest.raises(InputError, match=r"'customer' has a group of 300 rows.* If '0' stands for unknown"):
        spec(frame, group="customer").log(Cache(1))


def test_features_that_give_away_the_action_or_the_reward_are_pointed_out(spec, frame):
    assert spec(frame).leaks(Cache(1)) == []
    frame["contacted"] = (frame.offer != "none").astype(int)
    frame["tax"] = 0.2 * frame.spend + np.random.default_rng(1).normal(0, 0.01, 600)
    leaks = spec(frame).leaks(Cache(1))
    assert [(leak.column, leak.contradicts) for leak in leaks] == [("contacted", False), ("tax", False)]
    assert "where it is 0, the action is 'none'" in leaks[0].note
    assert leaks[1].note in spec(frame).outline(Cache(1)).notes
    assert spec(frame, propensity="p", features="contacted").leaks(Cache(1))[0].contradicts


def test_a_later_step_of_a_funnel_is_pointed_out(spec, frame):
    frame["visit"] = (frame.spend > 7).astype(int)
    frame["basket"] = frame.visit * (frame.town == "north") * frame.age
    (leak,) = spec(frame, reward="visit", drop="spend").leaks(Cache(1))
    assert leak.column == "basket"


@pytest.mark.parametrize(("no", "yes"), [("N", "Y"), ("f", "t")])
def test_rewards_may_be_letters(spec, frame, no, yes):
    log = spec(frame.assign(spend=np.where(frame.spend > 5, yes, no))).log(Cache(1))
    np.testing.assert_array_equal(log.rewards, frame.spend > 5)


def test_the_advice_on_a_missing_reward_says_when_zero_is_wrong(spec, frame):
    with pytest.raises(InputError, match=r"If the outcome is unknown.*0 is wrong"):
        spec(frame.assign(spend=frame.spend.where(frame.index > 0))).log(Cache(1))


def test_the_scores_of_a_list_are_no_features(spec, frame):
    frame = frame.assign(**{"score:mail": frame.age / 100})
    assert spec(frame, drop=["customer", "p"]).log(Cache(1)).encoder.columns == ("age", "town")
