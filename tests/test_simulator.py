from operator import attrgetter

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.gaussian_process.kernels import RBF, Matern

from cbandit.agents.transforms import PlainTransformSpec, VineTransformSpec
from cbandit.core.cache import Cache
from cbandit.core.streams import Streams
from cbandit.problems.simulator.beta_quantiles import beta_quantiles
from cbandit.problems.simulator.environment import CopulaSpec
from cbandit.problems.simulator.rewards import GPRewardSpec, RewardInputs


def draw(**keys):
    environment = CopulaSpec.model_validate({"T": 20_000, "K": 3, "d": 4} | keys).open(
        Cache(1), Streams(1, 1)
    )
    chunks = list(environment.chunks)
    names = ("offers.contexts", "rewards") + ("expected",) * (chunks[0].expected is not None)
    return [np.vstack([attrgetter(name)(chunk) for chunk in chunks]) for name in names]


def test_the_papers_rewards_are_beta_quantiles_of_independent_uniforms():
    contexts, rewards = draw(T=2000, rosenblatt=True, reward={"alpha": 3, "beta": 4})
    np.testing.assert_allclose(rewards, stats.beta.ppf(contexts[:, :3], 3, 4))
    assert np.abs(np.corrcoef(contexts.T) - np.eye(4)).max() < 0.05


@pytest.mark.parametrize("shapes", [(2, 5), (1, 1), (0.5, 0.5), (0.01, 3), (400, 2)])
def test_tabulated_beta_quantiles_are_scipys(shapes):
    u = np.append(expit(np.random.default_rng(0).uniform(-30, 30, 5000)), [0, 1])
    np.testing.assert_allclose(beta_quantiles(*shapes)(u), stats.beta.ppf(u, *shapes), rtol=0, atol=2e-10)


def test_a_shorter_run_is_the_start_of_a_longer_one():
    for short, long in zip(draw(T=5000, reward="linear"), draw(reward="linear"), strict=True):
        np.testing.assert_allclose(short, long[:5000], atol=1e-14)


@pytest.mark.parametrize(
    ("reward", "variance"),
    [
        ({"kind": "linear", "noise": 0.3}, lambda mean: 0.09),
        ({"kind": "gp", "noise": {"kind": "student", "sd": 2, "df": 9}}, lambda mean: 4),
        ({"kind": "beta", "noise": {"kind": "beta", "concentration": 4}}, lambda mean: mean * (1 - mean) / 5),
        ("logistic", lambda mean: mean * (1 - mean)),
    ],
)
def test_noise_has_the_expected_mean_and_the_stated_variance(reward, variance):
    _, rewards, expected = draw(reward=reward)
    errors = (rewards - expected) / np.sqrt(variance(expected))
    assert abs(errors.mean()) < 0.015
    assert errors.var() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("features", ["arms", "per_arm", "arm_features", "interaction"])
def test_each_linear_reward_is_one_that_its_feature_map_can_learn(features, run):
    own = {"arm_features": {"random": 2}} if features in ("arm_features", "interaction") else {}
    world = {
        "T": 100,
        "K": 6,
        "d": 3,
        "margins": "norm",
        "reward": {"kind": "linear", "features": features, "noise": 0} | own,
    }
    policies = {
        "fit": {"model": {"kind": "linear", "features": features, "ridge": 0}, "rule": "greedy"},
        "random": "random",
    }
    config = {
        "replications": 3,
        "environment": world,
        "protocol": {"train": 30, "learn": False},
        "policies": policies,
    }
    fitted, random = run(config).summary["final_regret"]
    assert fitted < 1e-6 < 10 < random


@pytest.mark.parametrize(("name", "kernel"), [("rbf", RBF(0.7)), ("matern32", Matern(0.7, nu=1.5))])
def test_gp_rewards_have_their_kernels_covariance(name, kernel):
    points = np.random.default_rng(0).random((5, 2)) * 2
    draws = [
        GPRewardSpec(kernel=name, lengthscale=0.7).reward_function(
            RewardInputs(100, 2, None, None, np.random.default_rng(seed))
        )(points, points)
        for seed in range(80)
    ]
    np.testing.assert_allclose(np.cov(np.hstack(draws)), kernel(points), atol=0.05)


def test_serial_correlation_keeps_the_copula_and_crosses_chunks():
    (scores, _) = draw(T=200_000, serial=0.95, margins="norm")
    assert np.corrcoef(scores[1:, 0], scores[:-1, 0])[0, 1] == pytest.approx(0.95, abs=0.005)
    assert np.corrcoef(scores[4096::4096].ravel(), scores[4095:-1:4096].ravel())[0, 1] > 0.9
    np.testing.assert_allclose(np.cov(scores.T), 0.6 + 0.4 * np.eye(4), atol=0.05)


def test_a_shift_moves_the_normal_scores_after_its_change_point():
    moved = draw(margins="norm", shift={"at": 5000, "size": 1.5})[0] - draw(margins="norm")[0]
    np.testing.assert_allclose(moved[:5000], 0, atol=1e-6)
    np.testing.assert_allclose(moved[5000:], 1.5, atol=1e-4)


def test_drift_hands_each_arm_the_next_arms_reward():
    steady, switched, gradual = draw()[1], draw(drift={"at": [0.25, 15_000]})[1], draw(drift="gradual")[1]
    for rows, turns in ((slice(5000), 0), (slice(5000, 15_000), 1), (slice(15_000, None), 2)):
        np.testing.assert_array_equal(switched[rows], np.roll(steady[rows], -turns, axis=1))
    np.testing.assert_allclose(gradual[10_000], (steady[10_000] + np.roll(steady[10_000], -1)) / 2)


def test_transforms_against_their_definitions():
    contexts, _ = draw(T=500, margins="expon")
    fitted = {
        kind: PlainTransformSpec(kind=kind).fit(contexts)(contexts)
        for kind in ("standardize", "ranks", "whiten")
    }
    np.testing.assert_allclose(fitted["standardize"], stats.zscore(contexts))
    np.testing.assert_allclose(fitted["ranks"], stats.rankdata(contexts, axis=0) / 501)
    np.testing.assert_allclose(np.cov(fitted["whiten"].T, ddof=0), np.eye(4), atol=1e-10)


@pytest.mark.parametrize(
    "spec",
    [PlainTransformSpec(kind=kind) for kind in ("standardize", "ranks", "whiten")] + [VineTransformSpec()],
)
def test_a_transform_is_frozen_and_copes_with_constant_and_repeated_columns(spec):
    contexts, _ = draw(T=300)
    contexts = np.column_stack([contexts, contexts[:, 0], np.full(300, 0.1)])
    transform, new = spec.fit(contexts[:200]), contexts[200:] + np.array([0, 0, 0, 0, 0.1, 1])
    assert np.abs(transform(new)).max() < 10
    np.testing.assert_allclose(transform(new[:1]), transform(new)[:1])
