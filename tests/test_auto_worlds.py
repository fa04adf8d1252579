"""`auto` where the rewards have a season or a lottery, and where a column has many levels or is a block."""

from dataclasses import replace

import building
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from test_policy_files import loaded_from, members_of

from cbandit import Policy
from cbandit.agents.driver import Driver, Feedback
from cbandit.core.features import Feature, Kind, Layout
from cbandit.core.offers import Offers
from cbandit.core.prediction import Needs
from cbandit.learn.change import shared_fall
from cbandit.learn.season import CURRENT
from cbandit.models.auto import categories
from cbandit.models.auto.columns import split_features
from cbandit.models.auto.history import new_history

ROUNDS = np.arange(3000)[:, None]


def play(contexts, expected, noise=0.5, names=None):
    """The pseudo-regret of each round, and the model afterwards."""
    setup = building.setup(contexts, expected.shape[1])
    setup = replace(setup, feature_names=names or setup.feature_names)
    agent = building.POLICIES.validate_python("auto").build(setup, np.random.default_rng(0))
    rewards = np.random.default_rng(1).normal(expected, noise)
    arms, _ = Driver(agent, Feedback()).play(building.rounds(contexts, rewards))
    return expected.max(axis=1) - expected[np.arange(len(arms)), arms], agent.model


def slopes():
    contexts, expected = building.linear_world(3000, 3, 3, noise=0)
    return contexts, 0.3 * expected


@pytest.mark.parametrize("season", [np.sin(ROUNDS / 60), -1.5 * (ROUNDS % 1000 > 600), ROUNDS / 1000])
def test_a_season_that_all_arms_share_costs_little_and_is_in_the_predictions(season):
    contexts, expected = slopes()
    regrets, model = play(contexts, expected + season)
    assert regrets[1000:].mean() < 0.015  # random play loses 0.22
    predicted, _ = building.predict(model, contexts)
    assert np.mean(predicted - expected) == pytest.approx(season[-1].item(), abs=0.4)


def test_an_arm_that_always_pays_nothing_has_no_season():
    contexts, expected = slopes()
    expected = np.column_stack([np.zeros(3000), expected + np.sin(ROUNDS / 150)])
    regrets, model = play(contexts, expected, noise=[0, 0.5, 0.5, 0.5])
    assert abs(model.state.experts.season.levels[CURRENT]) > 0.4
    assert abs(building.predict(model, contexts)[0][:, 0].mean()) < 0.05
    assert regrets[1000:].mean() < 0.08


def test_a_swap_of_the_best_arms_is_not_taken_for_a_bad_season():
    """Every reward that the policy sees falls by the same amount, in both cases."""
    contexts = np.random.default_rng(0).integers(2, size=(3000, 1))
    expected = np.eye(2)[(contexts + (ROUNDS > 1500))[:, 0] % 2]
    assert play(contexts.astype(float), expected)[0][1500:].sum() < 60
    _, model = play(contexts.astype(float), np.eye(2)[contexts[:, 0]] - (ROUNDS > 1500))
    assert model.state.experts.history.size[0] > 2900  # it still has the rows from before


def test_a_slow_decline_of_the_best_arm_is_not_taken_for_a_season():
    expected = [1.0, 0.5, 0.0] - ROUNDS / 2000 * [1, 0, 0]
    assert play(np.ones((3000, 1)), expected)[0][2000:].mean() < 0.05


@pytest.mark.parametrize(("others", "scatter", "fall"), [(-2, 1, 2), (0, 1, 0), (-2, 2, 0)])
def test_a_fall_is_shared_if_the_other_arms_fell_too_and_the_noise_is_as_before(others, scatter, fall):
    preferred = np.arange(200) % 2 == 0
    errors = np.random.default_rng(0).normal(np.where(preferred, -2, others), scatter)
    assert shared_fall(errors, preferred, 1.0) == pytest.approx(fall, abs=0.2)


def test_the_experts_from_before_a_change_are_saved_but_not_frozen():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=640), "action": ["a", "b"] * 300 + ["a"] * 40})
    rows["reward"] = rng.normal((rows.action == "a") - 2.0 * (rows.index >= 600), 0.3)
    policy = Policy("auto", arms=["a", "b"], example=rows[["x"]], seed=0)
    policy.update_many(rows)
    assert policy._agent.model.state.suspended

    loaded = loaded_from(members_of(policy))
    loaded.update_many(rows[:60].assign(reward=rows.reward - 2))
    assert loaded._agent.model.state.experts.history.size[0] == 700
    assert loaded.choose({"x": 0}).scores == pytest.approx({"a": -1, "b": -2}, abs=0.3)
    policy._agent.model.freeze()
    assert policy._agent.model.state.suspended is None


@pytest.mark.parametrize("ascending", [True, False])
def test_rows_that_are_sorted_by_reward_are_not_taken_for_a_change(ascending):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"action": rng.choice(["a", "b"], 1000)})
    rows["reward"] = rng.normal(rows.action == "a")
    policy = Policy("auto", arms=["a", "b"], seed=0)
    policy.update_many(rows.sort_values("reward", ascending=ascending))
    assert policy.choose().scores == pytest.approx({"a": 1, "b": 0}, abs=0.2)


def test_an_arm_that_has_never_paid_is_searched_for_a_prize_unless_little_is_being_missed():
    def pulls_of_the_last(rate):
        wins = np.random.default_rng(0).random((3000, 3)) < [rate, rate / 2, 0]
        return np.bincount(building.play("auto", np.ones((3000, 1)), 1.0 * wins)[0])[2]

    assert pulls_of_the_last(0.98) < 15 and 60 < pulls_of_the_last(0.4) < 140


def test_a_levels_effects_are_the_posterior_of_the_hierarchical_model():
    rng = np.random.default_rng(0)
    codes, arms = rng.integers(300, size=9000), rng.integers(3, size=9000)
    errors = rng.normal((rng.normal(0, 0.8, (300, 1)) + rng.normal(0, 0.5, (300, 3)))[codes, arms])
    x = (codes[:, None] / categories.CODE_UNIT).astype(np.float32)
    model = categories.new_categories(np.array([0]), 3).with_space_for(x)
    effects, variances = np.zeros((2, 3)), np.zeros(3)
    for row in range(9000):
        categories.add_to_categories(model, x[row], arms[row], errors[row], 1.0, effects)
    model.refit(1.0)
    shared, own, noise = model.variances[0]
    assert (shared, own, noise) == pytest.approx((0.64, 0.25, 1), rel=0.25)

    categories.level_effects(model, x[0], effects, variances)
    design = np.eye(3)[arms[codes == codes[0]]]
    prior = shared + block_diag(own, own, own)
    gain = prior @ design.T @ np.linalg.inv(design @ prior @ design.T + noise * np.eye(len(design)))
    means = model.means[0]
    np.testing.assert_allclose(effects[-1], means + gain @ (errors[codes == codes[0]] - design @ means))


def test_it_learns_each_of_many_levels_and_an_id_that_tells_nothing_costs_nothing():
    rng = np.random.default_rng(0)
    contexts, expected = slopes()
    codes = rng.integers(80, size=3000)
    with_codes = np.column_stack([contexts, codes])
    names = ("a", "b", "c", Feature("city", kind=Kind.CODE, n_codes=40))  # the other 40 are new levels
    regrets, model = play(with_codes, expected + rng.normal(0, 1, (80, 3))[codes], names=names)
    assert regrets[2000:].mean() < 0.1  # ignoring the city loses 0.75
    assert np.isfinite(building.predict(model, np.array([[0, 0, 0, 1e6]]))).all()
    regrets, model = play(with_codes, expected, names=names)
    assert not model.state.experts.categories.variances.any() and regrets[1000:].mean() < 0.01


def test_a_policy_that_is_fitted_saved_and_frozen_keeps_its_levels_effects():
    rng = np.random.default_rng(0)
    cities = rng.integers(80, size=2000)
    rows = pd.DataFrame({"city": [f"c{k}" for k in cities], "action": rng.choice(["a", "b"], 2000)})
    rows["reward"] = rng.normal((rows.action == "a") == cities % 2, 0.5)
    policy = Policy("auto", arms=["a", "b"], example=rows[["city"]], seed=0)
    policy.update_many(rows)
    chosen = loaded_from(members_of(policy, frozen=True)).choose_many(rows[["city"]]).action
    assert np.mean((chosen == "a") == cities % 2) > 0.95


@pytest.mark.parametrize(("slope", "share"), [(0, 1 / 3), (2, 16 / 18)])
def test_a_block_counts_as_one_column_for_the_trees_until_it_matters(slope, share):
    rng = np.random.default_rng(0)
    layout = Layout.of(["a", "b", *(Feature(f"note[{k}]", "note", Kind.TEXT) for k in range(16))])
    x = (rng.normal(size=(600, 18)) * np.r_[1, 1, [0.25] * 16]).astype(np.float32)
    history = new_history(x, np.arange(600) % 2, rng.normal(x[:, 0] + slope * x[:, 5]), 0, [])
    assert np.mean(split_features(history, layout) >= 2) == pytest.approx(share)


def test_skipping_standard_deviations_changes_no_choice():
    contexts, expected = building.linear_world(600, 5, 12, noise=0)
    _, model = play(contexts[:300], np.sin(2 * expected[:300]))
    offers = Offers(contexts[300:], model.catalogue)
    exact, quick = (model.predict(offers, Needs(True, bonus=bonus)) for bonus in (np.nan, 1.0))
    assert (quick.sd >= exact.sd - 1e-9).all() and (quick.sd > exact.sd + 1e-3).any()
    np.testing.assert_array_equal((quick.mean + quick.sd).argmax(1), (exact.mean + exact.sd).argmax(1))
