from dataclasses import replace
from pathlib import Path

import building
import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

from cbandit.agents.driver import Feedback
from cbandit.learn import kernels
from cbandit.models.gp.hyperparameters import Likelihood

REFERENCE = Path(__file__).parent / "reference"
KERNELS = {"rbf": RBF(0.8), "matern32": Matern(0.8, nu=1.5), "matern52": Matern(0.8, nu=2.5)}
FIXED = {"kind": "gp", "lengthscale": 0.8, "nugget": 0.05, "mean": "zero", "variance": 1}


def wavy_world(n, n_arms=3, d=2, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    contexts = rng.random((n, d))
    return contexts, np.sin(4 * contexts[:, :1] + np.arange(n_arms) * 2) + rng.normal(0, noise, (n, n_arms))


def trained(spec, contexts, rewards):
    model = building.model(spec, contexts, rewards.shape[1])
    model.fit(building.rounds(contexts, rewards).revealed())
    return model


def test_matches_lagp():
    train = pd.read_csv(REFERENCE / "lagp-train.csv").to_numpy()
    for (d, g), test in pd.read_csv(REFERENCE / "lagp-test.csv").groupby(["d", "g"]):
        spec = FIXED | {"kernel": "rbf", "lengthscale": np.sqrt(d / 2), "nugget": g, "variance": "profile"}
        model = trained(spec, train[:, :4], train[:, [4, 4]])
        mean, sd = building.predict(model, test[["x1", "x2", "x3", "x4"]].to_numpy())
        signal = building.predict(model, np.full((1, 4), 1e3))[1][0, 0] ** 2
        np.testing.assert_allclose(mean[:, 0], test["mean"], atol=1e-8)
        np.testing.assert_allclose(sd[:, 0] ** 2 + g * signal, test["s2"], rtol=1e-4)


@pytest.mark.parametrize("kernel", KERNELS)
def test_matches_scikit_learn_even_far_from_the_origin(kernel):
    contexts, rewards = wavy_world(350)
    mean, sd = building.predict(
        trained(FIXED | {"kernel": kernel}, contexts[:300] + 1e5, rewards[:300]), contexts[300:] + 1e5
    )
    reference = GaussianProcessRegressor(KERNELS[kernel], alpha=0.05, optimizer=None).fit(
        contexts[:300], rewards[:300]
    )
    np.testing.assert_allclose([mean, sd], reference.predict(contexts[300:], return_std=True), atol=1e-8)


@pytest.mark.parametrize("delay", [0, 7, 150])
def test_same_choices_as_a_dense_refit_after_each_round(delay):
    contexts, rewards = wavy_world(420, noise=0.3)
    feedback = Feedback(delays=lambda n: np.full(n, delay))
    arms, *_ = building.play(
        {"model": FIXED, "rule": {"kind": "ucb", "alpha": 2}}, contexts, rewards, feedback
    )
    matrix = KERNELS["matern32"](contexts)
    for t, arm in enumerate(arms):
        scores = []
        for a in range(3):
            rows = np.flatnonzero(arms[: max(t - delay, 0)] == a)
            weights = np.linalg.solve(matrix[np.ix_(rows, rows)] + 0.05 * np.eye(len(rows)), matrix[rows, t])
            scores.append(weights @ rewards[rows, a] + 2 * np.sqrt(1 - weights @ matrix[rows, t]))
        assert scores[arm] > max(scores) - 1e-9


def test_the_pooled_mean_and_variance_are_generalised_least_squares():
    contexts, rewards = wavy_world(200)
    arms, _, policy = building.play({"model": "gp", "rule": "thompson"}, contexts, rewards + 5)
    y, length = (rewards + 5)[np.arange(200), arms], kernels.natural_lengthscale(contexts)
    precision = np.linalg.inv(Matern(length, nu=1.5)(contexts) * (arms[:, None] == arms) + 0.1 * np.eye(200))
    level = precision.sum(axis=0) @ y / precision.sum()
    variance = (y.var() + (y - level) @ precision @ (y - level)) / 201
    mean, sd = building.predict(policy.model, np.full((1, 2), 1e3))
    np.testing.assert_allclose([mean[0, 0], sd[0, 0] ** 2], [level, variance], rtol=1e-9)


def test_duplicate_rows_do_not_break_it_even_with_no_nugget():
    contexts, rewards = (np.tile(part, (4, 1)) for part in wavy_world(100, noise=0))
    spec = FIXED | {"kernel": "rbf", "nugget": 0}
    np.testing.assert_allclose(
        building.predict(trained(spec, contexts, rewards), contexts)[0], rewards, atol=1e-2
    )
    arms, *_ = building.play({"model": spec, "rule": "ucb"}, contexts, rewards)
    assert np.mean(arms[100:] == rewards[100:].argmax(axis=1)) > 0.9


@pytest.mark.parametrize("preset", ["gp_ucb", "gp_thompson", "lints", "context_free"])
@pytest.mark.parametrize("seed", range(5))
def test_the_best_arm_recovers_from_bad_first_rewards(preset, seed):
    rng = np.random.default_rng(seed)
    rewards = (rng.random((1000, 3)) < [0.4, 0.4, 0.7]).astype(float)
    rewards[:12, 2] = 0
    arms, *_ = building.play(preset, rng.random((1000, 2)), rewards, seed=seed)
    assert np.mean(arms[700:] == 2) > 0.5


@pytest.mark.parametrize("profile", kernels.PROFILES)
@pytest.mark.parametrize(("variance", "per_arm"), [(0.7, False), (None, False), (None, True)])
def test_the_likelihoods_gradient(profile, variance, per_arm):
    contexts, rewards = wavy_world(40)
    likelihood = Likelihood([(building.pulled(contexts, [0] * 40, rewards), rewards)], variance, per_arm)
    kernel = kernels.Kernel(profile, np.array([0.5, 1.5]), 0.05, np.zeros(2))
    loss, by_lengthscale, by_nugget = likelihood(kernel)
    moved = [replace(kernel, lengthscale=kernel.lengthscale * np.exp(1e-6 * step)) for step in np.eye(2)]
    slopes = [
        (likelihood(other)[0] - loss) / 1e-6
        for other in (*moved, replace(kernel, nugget=0.05 * np.exp(1e-6)))
    ]
    np.testing.assert_allclose([*by_lengthscale, by_nugget], slopes, atol=1e-3)


def test_learned_hyperparameters_are_scikit_learns():
    contexts, rewards = wavy_world(150)
    spec = FIXED | {"kernel": "rbf", "lengthscale": "learn", "nugget": "learn", "variance": "pooled"}
    reference = GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel()).fit(contexts, rewards)
    signal, length, noise = np.exp(reference.kernel_.theta)
    learned = trained(spec, contexts, rewards).model.kernels[0]
    np.testing.assert_allclose([learned.lengthscale[0], learned.nugget], [length, noise / signal], rtol=0.05)


def test_each_arm_learns_which_feature_it_depends_on():
    contexts = np.random.default_rng(0).random((120, 3))
    spec = FIXED | {"lengthscale": "learn", "per_feature": True, "per_arm": True, "variance": "profile"}
    learned = trained(spec, contexts, np.sin(5 * contexts)).model.kernels
    assert [kernel.lengthscale.argmin() for kernel in learned] == [0, 1, 2]


def test_sparse_equals_exact_when_every_point_is_inducing():
    contexts, rewards = wavy_world(200)
    exact, sparse = (
        building.play({"model": m, "rule": "ucb"}, contexts, rewards)
        for m in ("gp", {"kind": "sparse_gp", "inducing": 200})
    )
    new = np.random.default_rng(1).random((50, 2))
    np.testing.assert_array_equal(exact[0], sparse[0])
    np.testing.assert_allclose(
        building.predict(exact[2].model, new), building.predict(sparse[2].model, new), atol=1e-6
    )


def test_the_sparse_variance_returns_to_the_prior_far_from_the_inducing_points():
    contexts, rewards = wavy_world(2000)
    model = trained(FIXED | {"kind": "sparse_gp", "inducing": 10, "variance": 4}, contexts, rewards)
    assert building.predict(model, contexts)[1].mean() < 0.4
    np.testing.assert_allclose(building.predict(model, np.full((1, 2), 30.0))[1], 2)
