"""Policies under lopsided, extreme and changing rewards. A lock-in is rare, so these look at the worst run."""

import building
import numpy as np
import pytest
from scipy.optimize import brentq

from cbandit.core.offers import Logged, Offers
from cbandit.learn.tails import reward_bounds
from cbandit.models.auto import model as auto


def regrets(spec, world, runs, since=0):
    """Each run's regret as a share of random play's."""
    shares = []
    for seed in range(runs):
        contexts, expected, rewards = world(np.random.default_rng(seed))
        arms = building.play(spec, contexts, rewards, seed=seed)[0]
        gaps = expected.max(axis=1, keepdims=True) - expected
        shares.append(gaps[np.arange(len(arms)), arms][since:].sum() / gaps[since:].mean(axis=1).sum())
    return np.array(shares)


def offer(rng, n=600):
    """Doing nothing pays 0. An offer loses 1, but earns 10 from a third of the customers."""
    x = rng.normal(size=(n, 2))
    expected = np.column_stack([np.zeros(n), np.where(x[:, 0] > 0.43, 10.0, -1.0)])
    return x, expected, expected


def lines(rng, n=1500, angle=0.0):
    x = rng.normal(size=(n, 2))
    turns = np.reshape(angle, (-1, 1)) + 2 * np.pi * np.arange(3) / 3
    expected = x[:, :1] * np.cos(turns) + x[:, 1:] * np.sin(turns)
    return x, expected, rng.normal(expected, 0.5)


@pytest.mark.parametrize("policy", ["auto", "lints", "gp_thompson", "context_free"])
def test_a_constant_arm_locks_no_run_in(policy):
    # Never offering has 1.7 times the regret of random play, and always offering a third of it.
    assert regrets(policy, offer, 15, since=300).max() < 0.6


@pytest.mark.parametrize("policy", ["auto", "lints", "context_free"])
def test_a_noisy_arm_is_not_given_up_for_a_constant_one(policy):
    def world(rng):
        expected = np.tile([0.0, 1.0], (800, 1))
        return rng.normal(size=(800, 1)), expected, rng.normal(expected, [0, 3])

    # A very unlucky start takes `auto` long to undo in about 3 runs of 100. Greedy play never undoes it.
    shares = regrets(policy, world, 50, since=400)
    assert (shares > 1).mean() <= 0.08 and shares.mean() < 0.25


@pytest.mark.parametrize("policy", ["auto", "lints", "context_free"])
def test_clearly_poor_arms_are_owed_no_pulls_where_all_are_noisy(policy):
    def world(rng):
        expected = np.tile(rng.normal(size=10), (1000, 1))
        return np.zeros((1000, 0)), expected, rng.normal(expected)

    assert np.median(regrets(policy, world, 7)) < 0.07  # about what UCB1 has


def test_upper_confidence_bounds_keep_the_textbook_deviation():
    contexts, arms = np.zeros((100, 1)), (np.arange(100) < 1).astype(int)
    model = building.model({"kind": "linear", "mean": "pooled", "variance": "pooled"}, contexts, 2)
    model.fit(building.logged(contexts, arms, -arms, 2))
    sd = building.predict(model, contexts[:1])[1][0]
    assert sd[1] / sd[0] == pytest.approx(np.sqrt(100 / 2))


def test_gp_thompson_learns_its_noise():
    nuggets = []
    for noise in (0.05, 2.0):
        *_, agent = building.play("gp_thompson", *building.linear_world(250, 2, 2, noise))
        nuggets.append(agent.model.model.kernels[0].nugget)
    assert nuggets[1] > 50 * nuggets[0]


def test_the_bounds_solve_the_huber_equation_and_leave_ordinary_rewards_alone():
    rng = np.random.default_rng(0)
    heavy = rng.standard_cauchy(900)
    squares = (heavy - np.median(heavy)) ** 2
    reach = brentq(lambda r: np.minimum(squares / r**2, 1).sum() - 11, 1, 1e6)
    assert reward_bounds(heavy) == pytest.approx(np.median(heavy) + np.array([-reach, reach]))
    normal = rng.normal(size=900)
    assert reward_bounds(normal) == (normal.min(), normal.max())
    clicks = (np.arange(900) < 90).astype(float)
    assert reward_bounds(np.append(clicks, 1000)) == (0, 1)
    assert reward_bounds(np.append(clicks, [1000] * 12)) == (0, 1000)
    assert reward_bounds(clicks[89:]) == (0, 1)


@pytest.mark.parametrize("typed", [1e4, -1e4])
@pytest.mark.parametrize("row", [3, 300])
def test_a_mistyped_reward_does_no_lasting_harm(typed, row):
    def world(rng):
        contexts, expected, rewards = lines(rng)
        rewards[row] = typed
        return contexts, expected, rewards

    assert regrets("auto", world, 3, since=750).max() < 0.05


@pytest.mark.parametrize("sign", [1, -1])
def test_rare_prizes_and_losses_that_recur_are_believed(sign):
    def world(rng, n=1600):
        usual, chance = np.tile([0.0, -0.2 * sign], (n, 1)), np.tile([0, 0.05], (n, 1))
        rewards = rng.normal(usual, 1) + 50 * sign * (rng.random((n, 2)) < chance)
        return rng.normal(size=(n, 1)), usual + 50 * sign * chance, rewards

    assert regrets("auto", world, 4, since=800).max() < 0.7


def test_it_recovers_from_a_switch():
    assert (
        regrets("auto", lambda rng: lines(rng, angle=np.pi * (np.arange(1500) > 1000)), 4, 1100).max() < 0.05
    )


def test_it_follows_slow_drift():
    assert regrets("auto", lambda rng: lines(rng, 3000, np.linspace(0, np.pi, 3000)), 2, 1500).max() < 0.06


def test_poor_arms_are_not_explored_afresh_when_their_rows_leave_the_window(monkeypatch):
    monkeypatch.setattr(auto, "_WINDOW", 500)

    def world(rng):
        expected = np.tile([0.7, 0.4, 0.4], (6000, 1))
        return np.ones((6000, 1)), expected, (rng.random(expected.shape) < expected).astype(float)

    assert regrets("auto", world, 2, since=2000).max() < 0.02


def test_among_many_columns_the_linear_expert_reads_those_that_matter(monkeypatch):
    monkeypatch.setattr("cbandit.models.auto.columns.MOST_COLUMNS", 5)
    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(500, 60))
    *_, agent = building.play("auto", contexts, contexts[:, [17, 58]] + rng.normal(0, 0.3, (500, 2)))
    columns = agent.model.state.experts.linear.columns
    assert len(columns) == 5 and {17, 58} <= set(columns)


@pytest.mark.parametrize("n", [600, 6000])
def test_fitting_honours_the_rows_weights(n):
    rng = np.random.default_rng(0)
    contexts, arms, heavy = rng.normal(size=(n, 1)), rng.integers(2, size=n), rng.random(n) < 0.3
    offers = Offers(contexts, building.catalogue(2))
    model = building.model("auto", contexts, 2)
    model.fit(Logged(offers, arms, (arms == heavy).astype(float), importance=np.where(heavy, 1, 0.1)))
    share = 0.3 / (0.3 + 0.07)
    np.testing.assert_allclose(
        building.predict(model, contexts)[0].mean(axis=0), [1 - share, share], atol=0.08
    )


def test_frozen_it_does_not_chase_one_mistyped_reward_in_a_log():
    rng = np.random.default_rng(0)
    contexts, arms = rng.normal(size=(6000, 2)), (rng.random(6000) < 0.03).astype(int)
    clicks = (rng.random(6000) < np.where(arms, 0.05, 0.3)).astype(float)
    clicks[arms.argmax()] = 1000
    agent = building.agent("auto", contexts, 2)
    agent.fit(building.logged(contexts, arms, clicks, 2), 6000)
    assert agent.decide(Offers(contexts[:500], agent.catalogue)).slots.mean() < 0.05
