"""Off-policy estimates against closed forms and simulated logs whose truth is known."""

import numpy as np
import pytest
from scipy import optimize, stats

from cbandit.learn.nuisance.folds import assign_folds, instability_of, join_fold_outputs, probe_rows
from cbandit.learn.nuisance.models import NuisanceModels
from cbandit.logs.estimators import Evaluator, replay_estimate, thin
from cbandit.logs.intervals import Sample, Scores, reward_limits

RUNS = 500


def mean_of(rewards, groups=None, limits=None):
    return Sample(rewards, groups, limits).mean(Scores(rewards, np.ones(len(rewards))))


def draw(probabilities, rng):
    """An action for each row, and its propensity."""
    actions = (probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(probabilities), 1))).sum(axis=1)
    return actions, probabilities[np.arange(len(actions)), actions]


def confounded(n, rng):
    """The logger prefers arm 0 where every reward is high. Always playing arm k earns k / 2."""
    x = rng.normal(size=n)
    means = x[:, None] + [0.0, 0.5, 1.0]
    actions, propensities = draw(0.05 + 0.85 * np.eye(3)[np.where(x > 0, 0, 2)], rng)
    return x, means, actions, propensities, means[np.arange(n), actions] + rng.normal(size=n)


def by_name(assessment):
    return {estimate.estimator: estimate for estimate in assessment.estimates}


def models(contexts, actions, rng):
    return NuisanceModels(contexts, actions, actions.max() + 1, None, assign_folds(actions, None, 5, rng))


def check_coverage(rows, truth):
    """Rows of (value, low, high): unbiased, and covering. Gives the width over that of an ideal interval."""
    values, lows, highs = np.transpose(rows)
    assert abs(values.mean() - truth) < 3.5 * stats.sem(values)
    assert np.mean((lows <= truth) & (truth <= highs)) >= 0.92
    return (highs - lows).mean() / (2 * 1.96 * values.std())


def test_estimators_by_hand():
    rewards, actions = np.array([1.0, 0, 2, 3]), np.array([0, 1, 0, 1])
    expected = np.tile([1.0, 2.0], (4, 1))
    evaluator = Evaluator(Sample(rewards, None), actions, np.array([0.5, 0.5, 0.25, 0.25]), expected)
    found = evaluator.assess(np.array([0.75, 0.25]))  # the weights are 1.5, 0.5, 3 and 1
    values = {name: estimate.value for name, estimate in by_name(found).items()}
    shrunk = 1.25 + (-2 * 0.5 / 1.0625 + 3 / 3.25 + 1 / 1.25) / 4
    assert values == pytest.approx({"dm": 1.25, "ips": 2.625, "snips": 1.75, "dr": 2.0, "dr_shrunk": shrunk})
    assert found.overlap[:3] == pytest.approx((36 / 12.5, 1.5, 3))


@pytest.mark.parametrize("clicks", [1, 7, 150])
def test_the_interval_for_a_rate_is_the_binomial_likelihood_ratio_interval(clicks):
    n = 400
    critical = stats.t.ppf(0.975, n - 1) ** 2

    def excess(rate):
        return (
            2 * (stats.binom.logpmf(clicks, n, clicks / n) - stats.binom.logpmf(clicks, n, rate)) - critical
        )

    expected = optimize.brentq(excess, 1e-9, clicks / n), optimize.brentq(excess, clicks / n, 1 - 1e-9)
    assert mean_of(1.0 * (np.arange(n) < clicks)).interval() == pytest.approx(expected, rel=1e-3)


def test_no_clicks_still_leave_room_for_some():
    low, high = mean_of(np.zeros(100), limits=(0, 1)).interval()
    assert (low, high) == pytest.approx((0, 1 - np.exp(-(stats.t.ppf(0.975, 99) ** 2) / 200)))


def test_an_easy_mean_gets_the_normal_interval():
    rewards = np.random.default_rng(0).normal(1e6, 1, 20_000)
    low, high = mean_of(rewards).interval()
    assert high - low == pytest.approx(2 * 1.96 * stats.sem(rewards), rel=0.01)


@pytest.mark.parametrize("shift", [-1.3, -0.8])
def test_the_p_value_is_the_level_at_which_the_interval_touches_zero(shift):
    mean = mean_of(np.random.default_rng(0).exponential(size=200) + shift)
    assert min(np.abs(mean.interval(mean.p_value()))) < 1e-5


def test_copies_of_a_row_in_one_group_add_nothing():
    rewards = np.random.default_rng(0).normal(size=500)
    copied = mean_of(np.repeat(rewards, 6), np.repeat(np.arange(500), 6))
    assert copied.interval() == pytest.approx(mean_of(rewards).interval(), rel=1e-3)


def test_intervals_cover_and_are_not_wide_under_a_logger_with_a_floor():
    rng = np.random.default_rng(1)
    rows = {"ips": [], "dr": [], "gain": []}
    for _ in range(RUNS):
        _, means, actions, propensities, rewards = confounded(2000, rng)
        evaluator = Evaluator(Sample(rewards, None), actions, propensities, means / 2)  # a wrong reward model
        found = evaluator.assess(np.eye(3)[2])
        for name in ("ips", "dr"):
            rows[name].append(by_name(found)[name][1:4])
        gain = evaluator.sample.mean(found.scores - evaluator.logged().scores)
        rows["gain"].append((gain.value, *gain.interval()))
    for name, truth in {"ips": 1.0, "dr": 1.0, "gain": 0.5}.items():
        assert check_coverage(rows[name], truth) < 1.3


def test_intervals_cover_with_rare_clicks_and_heavy_weights():
    """Like the Open Bandit bts log: 0.7% clicks, and propensities of a few in ten thousand."""
    rng = np.random.default_rng(2)
    n, rate = 10_000, 0.007
    chance = np.clip(rng.lognormal(-4, 1.6, n), 2e-4, 0.7)
    rows = {"ips": [], "dr": [], "normal": []}
    for _ in range(RUNS):
        actions, propensities = draw(np.column_stack([chance, 1 - chance]), rng)
        clicks = 1.0 * (rng.random(n) < rate)
        found = Evaluator(Sample(clicks, None), actions, propensities, np.full((n, 2), 0.004)).assess(
            np.eye(2)[0]
        )
        for name in ("ips", "dr"):
            rows[name].append(by_name(found)[name][1:4])
        rows["normal"].append(abs(found.scores.values.mean() - rate) < 1.96 * found.scores.values.std() / 100)
    check_coverage(rows["ips"], rate)
    check_coverage(rows["dr"], rate)
    assert np.mean(rows["normal"]) < 0.8


def test_intervals_cover_when_customers_of_unequal_size_repeat():
    rng = np.random.default_rng(3)
    rows = []
    for _ in range(RUNS):
        groups = np.repeat(np.arange(150), rng.integers(1, 12, 150))
        actions = rng.integers(2, size=150)[groups]
        rewards = rng.normal(size=150)[groups] + rng.normal(0, 0.3, len(groups)) + actions
        evaluator = Evaluator(
            Sample(rewards, groups), actions, np.full(len(groups), 0.5), np.zeros((len(groups), 2))
        )
        gain = evaluator.sample.mean(evaluator.assess(np.eye(2)[1]).scores - evaluator.logged().scores)
        rows.append((gain.value, *gain.interval()))
    assert check_coverage(rows, 0.5) < 1.5


def test_dr_survives_wrong_propensities_when_its_fitted_model_is_right():
    rng = np.random.default_rng(4)
    x, _, actions, _, rewards = confounded(20_000, rng)
    expected = models(x[:, None], actions, rng).expected_rewards(rewards, rng)
    evaluator = Evaluator(Sample(rewards, None), actions, np.full(len(x), 1 / 3), expected)
    found = by_name(evaluator.assess(np.eye(3)[0]))
    assert found["dr"].value == pytest.approx(0, abs=0.05)
    assert found["snips"].value > 0.5


def test_on_pure_noise_few_runs_declare_anything_better_than_the_log():
    rng = np.random.default_rng(5)
    n = 400
    claims, covered = [], []
    for _ in range(RUNS):
        sides, actions, rewards = rng.integers(2, size=n), rng.integers(2, size=n), rng.normal(size=n)

        def greedy(train, asked, cells=2 * sides + actions, sides=sides, rewards=rewards):
            totals = np.bincount(cells[train], rewards[train]).reshape(2, 2)
            return np.eye(2)[totals.argmax(axis=1)[sides[asked]]]

        evaluator = Evaluator(Sample(rewards, None), actions, np.full(n, 0.5), np.zeros((n, 2)))
        folds, probe = assign_folds(actions, None, 5, rng) == np.arange(5)[:, None], probe_rows(n)
        answers = [greedy(~fold, fold | probe) for fold in folds]
        trained = join_fold_outputs(folds, probe, answers), instability_of(folds, probe, answers)
        scores = [evaluator.doubly_robust_scores(*policy)[0] for policy in [trained, *zip(np.eye(2))]]
        # Corrected for four policies, a claim needs a p-value under 0.05 / 4. `random` is the log itself here.
        gains = [evaluator.sample.difference(policy, evaluator.observed) for policy in scores]
        claims.append(any(gain.value > 0 and gain.p_value() < 0.0125 for gain in gains))
        covered.append(evaluator.sample.mean(scores[0]).p_value() > 0.05)
    assert np.mean(claims) <= 0.05
    assert np.mean(covered) >= 0.92


def test_a_deterministic_logger_is_caught_by_its_mean_weight():
    rng = np.random.default_rng(6)
    actions, rewards = rng.integers(2, size=2000), rng.random(2000)
    found = Evaluator(Sample(rewards, None), actions, np.ones(2000), np.zeros((2000, 2))).assess(
        np.full(2, 0.5)
    )
    assert found.overlap == pytest.approx((2000, 0.5, 0.5, 0.5, "unseen actions"))
    assert by_name(found)["snips"].high > 0.95


def test_propensities_that_are_too_small_are_caught():
    actions, rewards = np.arange(3000) % 3, np.random.default_rng(0).random(3000)
    evaluator = Evaluator(Sample(rewards, None), actions, np.full(3000, 0.2), np.zeros((3000, 3)))
    assert evaluator.assess(np.eye(3)[0]).overlap.fault == "excess weight"


def test_folds_keep_groups_whole_and_spread_arms_evenly():
    rng = np.random.default_rng(7)
    actions, groups = rng.integers(3, size=900), rng.integers(40, size=900)
    assert len(set(zip(groups, assign_folds(actions, groups, 5, rng), strict=True))) == 40
    folds = assign_folds(actions, None, 5, rng)
    assert all(np.ptp(np.bincount(folds[actions == arm])) <= 1 for arm in range(3))


def test_a_row_s_reward_never_reaches_its_own_prediction():
    rng = np.random.default_rng(8)
    x, _, actions, _, rewards = confounded(1000, rng)
    fitted = models(x[:, None], actions, rng)
    own = fitted.folds == 0
    changed = rewards.copy()
    changed[own] = rng.permutation(rewards[own])
    before, after = (fitted.expected_rewards(r, np.random.default_rng(0)) for r in (rewards, changed))
    np.testing.assert_allclose(before[own], after[own], atol=1e-9)


def test_the_reward_model_finds_what_a_line_cannot():
    rng = np.random.default_rng(9)
    x, actions = rng.normal(size=(4000, 2)), rng.integers(2, size=4000)
    means = np.outer(np.abs(x[:, 0]) > 0.7, [1.0, -1.0])
    rewards = means[np.arange(4000), actions] + rng.normal(0, 0.5, 4000)
    assert np.mean((models(x, actions, rng).expected_rewards(rewards, rng) - means) ** 2) < 0.05


def test_estimated_propensities_find_the_logger_or_else_the_shares():
    rng = np.random.default_rng(10)
    x, _, actions, propensities, _ = confounded(6000, rng)
    estimated = models(x[:, None], actions, rng).logging_policy(rng).propensities
    assert np.median(np.abs(np.log(estimated / propensities))) < 0.05
    assert np.mean((actions == 1) / estimated) == pytest.approx(1, abs=0.03)
    unrelated = models(rng.normal(size=(6000, 3)), actions, rng).logging_policy(rng).propensities
    np.testing.assert_allclose(unrelated, np.bincount(actions)[actions] / 6000)


def test_thinning_undoes_the_logger():
    rng = np.random.default_rng(11)
    x, _, actions, propensities, _ = confounded(100_000, rng)
    kept = thin(propensities, rng)
    cells = np.bincount(2 * actions[kept] + (x[kept] > 0))
    assert stats.chisquare(cells).pvalue > 0.01
    assert kept.mean() == pytest.approx(3 * 0.05, rel=0.03)


def test_replay_gives_no_estimate_from_a_handful_of_rows():
    sample = Sample(np.arange(100.0), None)
    assert np.isnan(replay_estimate(sample, np.arange(2)).value)
    assert replay_estimate(sample, np.arange(51))[1::3] == (25, 51)


@pytest.mark.parametrize("grouped", [False, True])
def test_a_row_with_a_count_equals_its_copies(grouped):
    rng = np.random.default_rng(12)
    _, means, actions, propensities, rewards = confounded(300, rng)
    counts, groups, supported = rng.integers(1, 9, 300), np.arange(300) // 4, rng.random((300, 3)) < 0.9
    policy = rng.dirichlet(np.ones(3), 300)

    def numbers(rows, counts):
        sample = Sample(rewards[rows], groups[rows] if grouped else None, counts=counts)
        evaluator = Evaluator(sample, actions[rows], propensities[rows], means[rows] / 2, supported[rows])
        found, logged = evaluator.assess(policy[rows], 0.3), evaluator.logged()
        gain = sample.mean(found.scores - logged.scores)
        estimates = [*found.estimates, *logged.estimates, replay_estimate(sample, np.flatnonzero(rows < 99))]
        return np.r_[np.ravel([row[1:] for row in estimates]), found.overlap[:-1], gain.p_value()]

    rows = np.arange(300)
    np.testing.assert_allclose(numbers(rows, counts), numbers(np.repeat(rows, counts), None), rtol=1e-6)


def test_a_policy_that_strays_gets_bounds_and_one_that_stays_inside_is_judged():
    """A fifth of the rows never get arm 1. Elsewhere it earns 0.4, so always playing it earns 0.32 to 0.52."""
    rng = np.random.default_rng(13)
    protected = np.arange(50_000) % 5 == 0
    actions = np.where(protected, 0, rng.integers(2, size=len(protected)))
    clicks = 1.0 * (rng.random(len(actions)) < np.where(actions, 0.4, 0.3))
    supported = np.column_stack([np.ones_like(protected), ~protected])
    guesses = np.full(supported.shape, 0.9)
    evaluator = Evaluator(Sample(clicks, None), actions, np.where(protected, 1, 0.5), guesses, supported)
    straying, inside = evaluator.assess(np.eye(2)[1]), evaluator.assess(np.eye(2)[1 - protected])
    assert straying.overlap[-2:] == pytest.approx((0.2, "unseen actions"))
    assert inside.overlap[-2:] == (0, "")
    for name in ("dr", "ips", "snips"):
        assert by_name(straying)[name][2:4] == pytest.approx((0.315, 0.525), abs=0.012)
        assert by_name(inside)[name][2:4] == pytest.approx((0.375, 0.385), abs=0.012)


def test_an_uneven_split_neither_widens_nor_vetoes():
    rng = np.random.default_rng(14)
    actions, clicks = (rng.random(50_000) < 0.47).astype(int), 1.0 * (rng.random(50_000) < 0.2)
    evaluator = Evaluator(Sample(clicks, None), actions, np.full(50_000, 0.5), np.full((50_000, 2), 0.2))
    found = evaluator.assess(np.eye(2)[1])
    assert found.overlap.fault == ""
    assert np.ptp(by_name(found)["snips"][2:4]) == pytest.approx(
        3.92 * stats.sem(clicks[actions == 1]), rel=0.02
    )


def baskets(n, sd, rng):
    """One customer in twenty buys. The mean is 1."""
    return (rng.random(n) < 0.05) * rng.lognormal(-(sd**2) / 2, sd, n) * 20


def arms_of(actions, rewards):
    n = len(actions)
    evaluator = Evaluator(Sample(rewards, None), actions, np.full(n, 0.5), np.full((n, 2), rewards.mean()))
    return evaluator.sample, *(evaluator.assess(one) for one in np.eye(2))


@pytest.mark.parametrize(("n", "sd", "sign"), [(2000, 2, 1), (2000, 2, -1), (1000, 1.5, 1)])
def test_intervals_cover_heavy_tailed_revenue(n, sd, sign):
    rng = np.random.default_rng(15)
    covered = []
    for _ in range(200):
        _, *arms = arms_of(rng.integers(2, size=n), sign * baskets(n, sd, rng))
        covered += [arm.estimates[0].low <= sign <= arm.estimates[0].high for arm in arms]
    assert np.mean(covered) >= 0.93


def test_a_heavy_tail_neither_hides_a_great_gain_nor_invents_one():
    rng = np.random.default_rng(16)
    claims = {1: [], 10: []}
    for factor in [1, 10] * 150:
        actions = rng.integers(2, size=2000)
        sample, old, new = arms_of(actions, baskets(2000, 2, rng) * np.where(actions, factor, 1))
        claims[factor].append(sample.difference(new.scores, old.scores).p_value() < 0.05)
    assert np.mean(claims[1]) <= 0.06
    assert np.mean(claims[10]) > 0.5


@pytest.mark.parametrize(
    "levels",
    [[0] * 999 + [1], [0, 0, 1] * 300, [-0.06, 0] * 450 + [0.94, 1] * 9, [1, 2, 3, 3, 4, 5] * 50, [7] * 9],
)
def test_clicks_and_ratings_have_no_tail(levels):
    assert reward_limits(np.array(levels, float), np.ones(len(levels))) == (min(levels), max(levels))


def test_a_pareto_tail_reaches_as_far_as_that_of_a_longer_log():
    def quantiles(n):
        return np.r_[np.zeros(2 * n), (np.arange(1, n + 1) / n) ** -0.6]

    assert reward_limits(quantiles(5000), np.ones(15_000)) == pytest.approx(
        (0, quantiles(20_000).max()), rel=0.02
    )
