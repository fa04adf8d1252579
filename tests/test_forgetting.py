"""`uplift` in use: what it forgets, what it keeps, and what an update reports."""

import logging

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from test_growing import reloaded

import cbandit
from cbandit.experiment.trained import RunPolicy
from cbandit.learn import tracking
from cbandit.models.uplift.logging_policy import reconstruct_own_policy
from cbandit.models.uplift.rows import Rows
from cbandit.models.uplift.timeline import Timeline

ARMS = ["a", "b", "c"]
GRID = pd.DataFrame({"x": np.linspace(-2, 2, 41), "day": "2026-01-01"})
ROLES = {"action": "action", "reward": "reward", "propensity": "propensity"}


def effect(rows, season):
    """In season 1, a suits a high x and b a low one. Season -1 is the reverse. c is poor, and new is good."""
    slopes = rows.action.map({"a": season, "b": -season}).fillna(0)
    return 0.7 * slopes * rows.x + rows.action.map({"c": -0.3, "new": 1.5}).fillna(0)


def week(number, season=1, level=0.0, policy=None, n=500):
    rng = np.random.default_rng(abs(number))
    days = pd.Timestamp("2026-01-05") + pd.to_timedelta(7 * number + rng.integers(0, 7, n), "D")
    rows = pd.DataFrame({"x": rng.normal(size=n), "day": days.strftime("%Y-%m-%d")})
    rows = policy.choose_many(rows) if policy else rows.assign(action=rng.choice(ARMS, n), propensity=1 / 3)
    return rows.assign(reward=level + effect(rows, season) + rng.normal(size=n))


def value(policy, season):
    """The policy's mean effect on the grid, as a share of the best arm's."""
    chances = policy.probabilities(GRID)
    effects = pd.DataFrame({arm: effect(GRID.assign(action=arm), season) for arm in chances})
    return (chances * effects).sum(axis=1).mean() / effects.max(axis=1).mean()


def trained(log, folder, **keys):
    result = cbandit.evaluate(
        log, **ROLES, time="day", policies=["greedy"], out=folder, jobs=1, report=False, **keys
    )
    return result.policy("uplift", explore="auto", seed=0)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return trained(week(0, n=1000), tmp_path_factory.mktemp("run"))


@pytest.fixture
def policy(first):
    return reloaded(first)


def test_the_filter_is_a_gaussian_regression():
    rng = np.random.default_rng(0)
    terms = np.column_stack([np.ones(40), rng.normal(size=40)])
    arms, (r, y) = rng.integers(0, 2, 40), rng.normal(size=(2, 40))
    x = np.column_stack([terms, terms * (arms == 0)[:, None], terms * (arms == 1)[:, None], r])
    gram, scores, squares = tracking.Sums.of(terms, arms, r, y, 2)
    period = tracking.Period(gram, scores, 1.0, False)
    prior = tracking._first_history(np.array([0.3, 0.2]), 2)

    def log_density(history):
        return multivariate_normal(x @ history.mean, x @ history.covariance @ x.T + np.eye(40)).logpdf(y)

    after = tracking._updated(prior, gram, scores)
    covariance = np.linalg.inv(np.linalg.inv(prior.covariance) + x.T @ x)
    assert after.covariance == pytest.approx(covariance)
    assert after.mean == pytest.approx(prior.mean + covariance @ x.T @ (y - x @ prior.mean))
    assert after.log_weight - squares / 2 - 20 * np.log(2 * np.pi) == pytest.approx(log_density(prior))
    jumps = [log_density(tracking._jumped(prior, block, np.full(2, 0.5))) for block in range(3)]
    evidence = tracking._jump_evidence(
        after, period, tracking._Jumps(np.arange(3), np.full((3, 2), 0.5), np.ones(3))
    )
    assert evidence == pytest.approx(np.array(jumps) - log_density(prior))


def test_periods_go_by_time_and_then_by_arrival():
    times = np.repeat([5.0, 1.0, np.nan, 9.0], 500)
    periods, elapsed = Timeline.of(2000, times, 0)._replace(batches=np.repeat([0, 1, 2, 3], 500)).periods()
    assert [(rows.min(), len(rows)) for rows in periods] == [(500, 500), (0, 500), (1000, 500), (1500, 500)]
    assert elapsed == pytest.approx([0, 1, 1, 1])


def test_a_turn_is_reported_and_forgotten(policy, caplog):
    policy.update_many(week(1, policy=policy))
    assert value(policy, 1) > 0.9 and not caplog.records
    outcomes = week(2, season=-1, policy=policy)
    scores = policy.choose_many(outcomes, scores=True)
    policy.update_many(outcomes)
    assert [(record.levelno, record.message[:21]) for record in caplog.records] == [
        (logging.WARNING, "The world has changed")
    ]
    steady, turned = (row for _, row in policy.history.tail(2).iterrows())
    assert (steady.change, turned.change) == ("none", "arms") and turned.kept < 0.1 < 0.8 < steady.kept
    assert steady.choices_changed < 0.1 < 0.5 < turned.choices_changed
    assert turned.earned == pytest.approx(outcomes.reward.mean())
    assert turned.expected == pytest.approx(
        np.mean([row[f"score:{row.action}"] for _, row in scores.iterrows()])
    )
    assert turned.gain_low < effect(outcomes, -1).mean() + 0.1 < turned.gain_high
    policy = reloaded(policy)
    policy.update_many(week(3, season=-1, policy=policy))
    assert value(policy, -1) > 0.85 and value(reloaded(policy, frozen=True), -1) > 0.85


def test_a_shift_that_all_arms_share_forgets_nothing(policy):
    policy.update_many(week(1, level=-2, policy=policy))
    latest = policy.history.iloc[-1]
    assert latest.change == "level" and latest.kept > 0.8 and value(policy, 1) > 0.9
    assert policy.predict({"x": 1})["mean"]["a"] == pytest.approx(-1.3, abs=0.25)


def test_outcomes_from_the_past_count_as_old(policy):
    policy.update_many(week(-8, season=-1, n=1500))
    assert value(policy, 1) > 0.9
    with pytest.raises(cbandit.InputError, match="times in training were dates"):
        policy.update_many(week(1).assign(day=3))


def test_training_goes_by_the_later_rows_if_the_log_turned(tmp_path, caplog, monkeypatch):
    log = pd.concat([week(5, season=-1), week(0, n=1000)])
    assert value(trained(log, tmp_path, whole_log=True), 1) > 0
    # As for a change that the log's verdict does not find.
    monkeypatch.setattr(RunPolicy, "_since", property(lambda _: None, lambda *_: None), raising=False)
    assert value(trained(log, tmp_path), -1) > 0.85 and "changed during the log" in caplog.text


def test_a_new_arm_is_tried_until_it_has_rows(policy):
    policy.add_arm("new")
    assert policy.probabilities(GRID)["new"].min() > 0.24
    policy.update_many(week(1, policy=policy, n=300))
    assert value(policy, 1) > 0.9
    assert policy.predict({"x": 0}).sd["new"] > policy.predict({"x": 0}).sd["a"] > 0


def test_the_logging_policy_is_reconstructed_only_for_its_own_decisions(policy):
    def reconstructed(rows):
        predictions = [policy.predict({"x": x}) for x in rows.x]
        means, sds = np.array(predictions).transpose(2, 0, 1)
        arms = rows.action.map(ARMS.index).to_numpy()
        logged = Rows(means, arms, means[:, 0], rows.propensity.to_numpy(), np.ones(means.shape, bool))
        return reconstruct_own_policy(logged, means, sds, np.zeros(3))

    own = week(1, policy=policy, n=100)
    assert np.abs(reconstructed(own) - policy.probabilities(own).to_numpy()).mean() < 0.01
    assert reconstructed(week(1, n=50)) == pytest.approx(1 / 3)
    assert np.isnan(reconstructed(week(1, n=50).assign(action="c", propensity=[0.8] * 49 + [0.01]))).all()


def test_uplift_on_items_forgets_too(tmp_path):
    items = pd.DataFrame({"action": ARMS, "slope": [1.0, -1.0, 0.0]})
    policy = trained(week(0, n=1000), tmp_path, items=items)
    policy.update_many(week(1, level=1, policy=policy))
    assert policy.history.kept.iloc[-1] > 0.7 and value(policy, 1) > 0.85
    policy = reloaded(policy)
    for number in (2, 3, 4):
        policy.update_many(week(number, season=-1, level=1, policy=policy))
    assert policy.history.kept.min() < 0.2 and value(policy, -1) > 0.7


def test_new_levels_get_effects_of_their_own(tmp_path):
    def visits(number, liking_a, liking_b):
        rng = np.random.default_rng([number, 1])
        rows = week(number).assign(city=rng.choice([liking_a, liking_b], 500))
        liked = np.where(rows.city == liking_a, "a", "b")
        return rows.assign(reward=(rows.action == liked) + 0.3 * rng.normal(size=500))

    policy = trained(visits(0, "Oslo", "Rome"), tmp_path)
    policy.update_many(pd.concat([visits(1, "Oslo", "Rome"), visits(2, "Kyiv", "Lima")]))
    for city, means in {"Oslo": [1, 0, 0], "Kyiv": [1, 0, 0], "Lima": [0, 1, 0]}.items():
        assert policy.predict({"x": 0, "city": city})["mean"].tolist() == pytest.approx(means, abs=0.15)
