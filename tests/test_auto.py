"""`auto`: its experts against textbook answers, and the policy in worlds whose best play is known."""

import itertools

import building
import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

from cbandit.agents.driver import Driver, Feedback
from cbandit.core.offers import Offers
from cbandit.learn import mixture
from cbandit.learn.scaling import Scaler
from cbandit.models.auto import forest, gp, linear
from cbandit.models.auto import model as auto
from cbandit.models.auto.history import new_history, remember


def regret(spec, contexts, rewards, expected, **options):
    arms, *_ = building.play(spec, contexts, rewards, **options)
    return (expected.max(axis=1) - expected[np.arange(len(arms)), arms]).sum()


def chequerboard(n, d=2, seed=0):
    """Two arms that no linear model can tell apart. Features past the second are noise."""
    contexts = np.random.default_rng(seed).uniform(-1, 1, (n, d))
    return contexts, np.eye(2)[(contexts[:, 0] * contexts[:, 1] > 0).astype(int)]


def frozen(seen, contexts, n_arms):
    built = building.agent("auto", seen.contexts[:500], n_arms)
    built.fit(seen, len(seen))
    return built.decide(Offers(contexts, built.catalogue))[:2]


def test_the_gp_matches_scikit_learn_before_and_after_a_refit():
    rng = np.random.default_rng(0)
    points, payoffs = rng.standard_normal((70, 3)).astype(np.float32), rng.random(60)
    model = gp.new_gp(2, np.ones(3), 0.5, points[3])
    for x, payoff in zip(points[:60], payoffs, strict=True):
        gp.add_to_gp(model, 1, x, payoff, gp.gp_mean(model, 1, x), 0.0)
    for own in (model, gp.refitted_gp(model, np.array([0.1, 1, 2]), 0.2, points[65])):
        kernel = Matern(own.metric.astype(float) ** -0.5, nu=1.5) + ConstantKernel(gp.CONSTANT)
        theirs = GaussianProcessRegressor(kernel, alpha=gp.NUGGET, optimizer=None)
        means, sds = theirs.fit(points[:60], payoffs - own.prior_mean).predict(points[60:], return_std=True)
        for x, mean, sd in zip(points[60:], means, sds, strict=True):
            assert gp.gp_mean(own, 1, x) == pytest.approx(own.prior_mean + mean, abs=1e-4)
            assert gp.gp_sd(own, 1) == pytest.approx(sd, abs=1e-4)
            assert gp.gp_sd_bound(own, 1) >= sd


def history_of(x, arms, payoffs, weights=None):
    return new_history(x, arms, payoffs, 0, [], weights)._replace(payoffs=payoffs)


def test_the_linear_model_is_the_posterior_at_the_likeliest_ridges_through_updates_and_a_change_of_units():
    rng = np.random.default_rng(0)
    x, arms, w = rng.normal(1, 1, (60, 3)).astype(np.float32), np.arange(60) % 2, rng.uniform(0.5, 2, 60)
    y = x @ [1, -2, 0] + arms * (x[:, 2] + 2) + rng.standard_normal(60)
    dropped = linear.Moments(np.zeros((2, 5, 5)))
    dropped.add(history_of(x, arms, (y - 5) / 2, w), slice(20), np.arange(3)).convert(2, 5)
    model = linear.new_ridge(
        history_of(x[20:40], arms[20:40], y[20:40], w[20:40]), dropped, np.arange(3), 0.5
    )
    for row in range(40, 60):
        linear.read_context(model, x[row])
        linear.add_to_linear(model, arms[row], y[row], w[row])

    # The same model as one Gaussian over the first 40 rewards.
    shared = dropped.add(history_of(x, arms, y, w), slice(20, 40), np.arange(3))._shared_slopes()
    rest, same = (y - x @ shared - 0.5)[:40], arms[:40, None] == arms[:40]

    def cost_and_level(ridge, level_ridge):
        kernel = (
            same * (x[:40] @ x[:40].T.astype(float) / ridge + 1 / level_ridge) + np.diag(1 / w[:40]) + 1 / 4
        )
        alpha, priors = (
            np.linalg.solve(kernel, rest),
            (np.log(ridge) ** 2 + np.log(level_ridge / 32) ** 2) / 4,
        )
        return w[:40].sum() * np.log(rest @ alpha) + np.linalg.slogdet(kernel)[1] + priors, alpha.sum() / 4

    pairs = itertools.product(linear._RIDGES, linear._LEVEL_RIDGES)
    ridge, level_ridge = min(pairs, key=lambda pair: cost_and_level(*pair)[0])
    precision = np.diag([ridge] * 3 + [level_ridge])
    centre = np.append(shared, 0.5 + cost_and_level(ridge, level_ridge)[1])
    z, own = np.column_stack([x, np.ones(60)]), arms == 1
    covariance = np.linalg.inv(z[own].T * w[own] @ z[own] + precision)
    np.testing.assert_allclose(
        model.weights[1], covariance @ (z[own].T @ (w * y)[own] + precision @ centre), 1e-5
    )
    linear.read_context(model, x[0])
    assert linear.linear_sd_bound(model, 1) >= linear.linear_sd(model, 1)
    assert linear.linear_sd(model, 1) ** 2 == pytest.approx(z[0] @ covariance @ z[0])


@pytest.mark.parametrize("caution", [0.0, 0.35])
def test_the_mixture_finds_the_constrained_least_squares_weights(caution):
    rng = np.random.default_rng(0)
    errors = rng.standard_normal((2000, 1)) * [1, 1, 2, 1] + rng.standard_normal((2000, 4)) * [1, 0.5, 1, 2]
    stack = mixture.Mixture(np.full(4, 0.25), np.zeros((4, 4)), np.ones(4), caution)
    for row in errors:
        mixture.reweigh(stack, row)
    best = minimize(
        lambda w: (((errors @ w) ** 2).sum() + w @ w + caution * (errors**2 @ w).sum()) / 2000,
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
    )
    np.testing.assert_allclose(stack.weights, best.x, atol=5e-3)


@pytest.mark.parametrize(("binary", "most_nodes"), [(True, 1 << 14), (False, 1 << 14), (False, 20)])
def test_each_node_counts_exactly_the_rows_that_reach_it(binary, most_nodes, monkeypatch):
    monkeypatch.setattr(forest, "_MOST_NODES", most_nodes)
    rng = np.random.default_rng(0)
    x, arms = rng.integers(4, size=(200, 3)).astype(np.float32), rng.integers(3, size=200)
    rewards = rng.random(200).round(0 if binary else 9)
    history = new_history(x[:80], arms[:80], rewards[:80], 120, [0.0, 1.0])
    trees = forest.new_forest(history, 3, np.arange(3), rng, n_trees=3)
    for row in range(80, 200):
        assert remember(history, x[row], arms[row], rewards[row])
        forest.add_to_forest(trees, history)
    assert 1 < trees.sizes.min() <= trees.sizes.max() <= most_nodes
    pending = [(tree, 0, np.arange(200)) for tree in range(3)]
    while pending:
        tree, node, rows = pending.pop()
        counts = [np.bincount(arms[rows], weights, 3) for weights in (None, rewards[rows])]
        np.testing.assert_allclose(trees.counts[tree, node], counts, rtol=1e-5)
        feature, child, size, _ = trees.nodes[tree, node]
        assert size == len(rows) > 0
        if feature >= 0:
            left = x[rows, feature] <= trees.thresholds[tree, node]
            pending += [(tree, child, rows[left]), (tree, child + 1, rows[~left])]


def test_scaling_leaves_flags_alone_and_keeps_the_order_of_outliers():
    scale = Scaler.fit(np.array([[0, 1, 7], [0, 2, 7], [0, 3, 7], [1, 6, 7.0]]))
    flags, outliers, constant = scale(np.array([[0, 1e3, 7], [1, 1e100, 8]])).T
    assert np.ptp(flags) == np.ptp(constant) == 1
    assert 10 < outliers[0] < outliers[1] < 300


@pytest.mark.parametrize(("d", "most"), [(2, 80), (12, 250)])
def test_it_learns_what_no_linear_model_can_even_among_noise_features(d, most):
    contexts, rewards = chequerboard(2000, d)
    assert regret("auto", contexts, rewards, rewards) < most  # random play makes 1,000 mistakes


def test_its_gp_weighs_the_features_that_the_trees_find_useful():
    *_, agent = building.play("auto", *chequerboard(1500, 8))
    metric = agent.model.state.experts.gp.metric
    assert metric[:2].min() > 2 * metric[2:].max()


def test_it_stays_close_to_linucb_on_linear_rewards():
    totals = np.zeros(2)
    for seed in range(3):
        contexts, expected = building.linear_world(1500, 5, 8, noise=0, seed=seed)
        rewards = expected + np.random.default_rng(9 + seed).normal(0, 0.5, expected.shape)
        totals += [regret(spec, contexts, rewards, expected) for spec in ("auto", "linucb")]
    assert totals[0] < 1.5 * totals[1]


def test_it_learns_from_rare_rewards():
    rng = np.random.default_rng(0)
    contexts = rng.standard_normal((12_000, 2))
    expected = np.where((contexts[:, :1] > 0) == [True, False], 0.02, 0.001)
    rewards = (rng.random(expected.shape) < expected).astype(float)
    assert regret("auto", contexts, rewards, expected) < 0.5 * 12_000 * 0.019 / 2


@pytest.mark.parametrize(("shift", "factor"), [(370, 1e-3), (-1e6, 49), (0, 1e-30)])
def test_the_origin_and_unit_of_two_valued_rewards_change_no_choice(shift, factor):
    contexts, rewards = chequerboard(300)
    moved = building.play("auto", contexts, shift + factor * rewards)[0]
    np.testing.assert_array_equal(building.play("auto", contexts, rewards)[0], moved)


def test_the_origin_and_unit_of_continuous_rewards_change_the_regret_only_by_noise():
    contexts, rewards = building.linear_world(1000, 3, 4)
    moved = regret("auto", contexts, 1e4 * rewards - 1e7, rewards)
    assert moved == pytest.approx(regret("auto", contexts, rewards, rewards), rel=0.1)


def test_choices_do_not_depend_on_how_rounds_are_cut():
    contexts, rewards = chequerboard(400)
    built = building.agent("auto", contexts, 2)
    built.block_size = 7
    cut, _ = Driver(built, Feedback()).play(building.rounds(contexts, rewards))
    np.testing.assert_array_equal(cut, building.play("auto", contexts, rewards)[0])


def test_with_nothing_shown_it_plays_uniformly_and_says_so():
    arms, probabilities, _ = building.play("auto", np.ones((900, 2)), np.full((900, 3), np.nan), None, True)
    np.testing.assert_allclose(probabilities, 1 / 3)
    assert np.bincount(arms).min() > 250


@pytest.mark.parametrize("d", [0, 3])
def test_without_a_useful_context_it_finds_the_best_arm(d):
    expected = np.tile([0.3, 0.7, 0.4], (1500, 1))
    rewards = (np.random.default_rng(0).random(expected.shape) < expected).astype(float)
    assert regret("auto", np.ones((1500, d)), rewards, expected) < 50  # random play loses 350


@pytest.mark.parametrize("seed", range(8))
def test_early_bad_luck_does_not_bury_an_arm_where_contexts_repeat(seed):
    rng = np.random.default_rng(seed)
    contexts = (rng.random((8000, 2)) < 0.5).astype(float)
    expected = 0.3 + 0.2 * contexts
    rewards = (rng.random(expected.shape) < expected).astype(float)
    assert regret("auto", contexts, rewards, expected) < 200  # one wrong context in four loses 400


def test_it_recovers_from_rewards_that_start_equal_and_then_jump_in_size():
    contexts, rewards = chequerboard(1000)
    rewards[:100], rewards[100:110] = 0, 1e-200 * rewards[100:110]
    arms, *_ = building.play("auto", contexts, rewards)
    assert rewards[np.arange(1000), arms][700:].mean() > 0.9


def test_it_keeps_a_bounded_window_and_so_follows_a_change(monkeypatch):
    monkeypatch.setattr(auto, "_WINDOW", 400)
    contexts, rewards = chequerboard(4000)
    rewards[2000:] = 1 - rewards[2000:]
    arms, _, built = building.play("auto", contexts, rewards)
    assert len(built.model.state.experts.history.arms) <= 684
    assert rewards[np.arange(4000), arms][3000:].mean() > 0.9


def test_fitted_to_a_noisy_log_sorted_by_arm_it_picks_the_better_arm():
    rng = np.random.default_rng(0)
    contexts, better = chequerboard(21_000, 4)
    arms = np.sort(rng.integers(2, size=20_000))
    clicks = rng.random(20_000) < 0.05 + 0.1 * better[np.arange(20_000), arms]
    log = building.logged(contexts[:20_000], arms, clicks, 2)
    chosen, probabilities = frozen(log, contexts[20_000:], 2)
    assert better[20_000:][np.arange(1000), chosen].mean() > 0.85
    np.testing.assert_array_equal(probabilities, np.eye(2)[chosen])


def test_frozen_it_does_not_explore_an_arm_that_it_has_hardly_seen():
    rng = np.random.default_rng(0)
    arms = (np.arange(500) < 3).astype(np.int64)
    log = building.logged(rng.random((500, 2)), arms, rng.normal(1 - 0.5 * arms, 0.2), 2)
    assert frozen(log, rng.random((200, 2)), 2)[0].mean() < 0.05
