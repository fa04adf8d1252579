import building
import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from cbandit.agents.driver import Driver, Feedback
from cbandit.agents.rules.basic import ellipsoid_radius
from cbandit.experiment.configs.bundled import bundled_config

ARM_FEATURES = [[1.0, 0.2], [-0.5, 1.0], [0.3, -0.8]]
FULL_FEATURES = {
    "arms": lambda x, a: np.eye(3)[a],
    "per_arm": lambda x, a: np.kron(np.eye(3)[a], np.append(x, 1)),
    "arm_features": lambda x, a: np.array(ARM_FEATURES[a]),
    "interaction": lambda x, a: np.kron(ARM_FEATURES[a], np.append(x, 1)),
}
NO_CONTEXT = np.zeros((3, 1))


def linear(features, **keys):
    return (
        {"kind": "linear", "features": features}
        | keys
        | ({"arm_features": ARM_FEATURES} if features in ("arm_features", "interaction") else {})
    )


def test_the_lectures_two_armed_example():
    model = building.model(linear("arms", ridge=0), NO_CONTEXT, 2)
    model.fit(building.logged(NO_CONTEXT, [0, 0, 1], [1, 2, 5], 2))
    mean, sd = building.predict(model, NO_CONTEXT[:1])
    np.testing.assert_allclose([mean[0], sd[0]], [[1.5, 5], [np.sqrt(1 / 2), 1]], rtol=1e-8)


def test_the_lectures_linear_example():
    spec = {"kind": "linear", "features": "arm_features", "ridge": 0}
    model = building.model(spec | {"arm_features": [[1, 1], [-1, 1], [-1, -1], [0, 1]]}, NO_CONTEXT, 4)
    model.fit(building.logged(NO_CONTEXT, np.arange(3), np.ones(3), 4))
    assert building.predict(model, NO_CONTEXT[:1])[1][0, 3] == pytest.approx(np.sqrt(3 / 8), rel=1e-8)


@pytest.mark.parametrize("alpha", [0, 0.7, "ellipsoid"])
@pytest.mark.parametrize("features", FULL_FEATURES)
def test_same_choices_as_the_textbook_loop(features, alpha):
    contexts, rewards = building.linear_world(300, 3, 4)
    rule = {"kind": "ucb", "alpha": alpha} if alpha else "greedy"
    arms, *_ = building.play({"model": linear(features, ridge=2), "rule": rule}, contexts, rewards)
    p = len(FULL_FEATURES[features](contexts[0], 0))
    gram, moments = 2 * np.eye(p), np.zeros(p)
    for x, reward, arm in zip(contexts, rewards, arms, strict=True):
        phi, inverse = np.array([FULL_FEATURES[features](x, a) for a in range(3)]), np.linalg.inv(gram)
        radius = np.sqrt(2) + 0.5 * np.sqrt(2 * np.log(20) + np.linalg.slogdet(gram / 2)[1])
        widths = np.sqrt(np.diag(phi @ inverse @ phi.T))
        scores = phi @ inverse @ moments + (radius if alpha == "ellipsoid" else alpha) * widths
        assert scores[arm] > scores.max() - 1e-9
        gram, moments = gram + np.outer(phi[arm], phi[arm]), moments + reward[arm] * phi[arm]


def test_the_upper_bound_is_the_maximum_over_the_ellipsoid():
    contexts, rewards = building.linear_world(40, 3, 1)
    arms, _, policy = building.play({"model": linear("arm_features"), "rule": "ucb"}, contexts, rewards)
    phi = np.array(ARM_FEATURES)
    root = np.linalg.cholesky(np.linalg.inv(np.eye(2) + phi[arms].T @ phi[arms]))
    angles = np.linspace(0, 2 * np.pi, 100_000)
    boundary = policy.model.weights.T + 3 * root @ [np.cos(angles), np.sin(angles)]
    mean, sd = building.predict(policy.model, contexts[:1])
    np.testing.assert_allclose((phi @ boundary).max(axis=1), mean[0] + 3 * sd[0], atol=1e-8)


def test_the_ellipsoid_holds_the_true_parameter_at_every_round():
    rule, covered = {"kind": "ucb", "alpha": "ellipsoid", "delta": 0.2, "noise": 1}, []
    phi = np.array(ARM_FEATURES)
    for seed in range(100):
        rng, gram, inside = np.random.default_rng(seed), np.eye(2), True
        theta = np.array([np.cos(seed), np.sin(seed)])
        policy = building.agent({"model": linear("arm_features"), "rule": rule}, NO_CONTEXT, 3, seed)
        driver = Driver(policy, Feedback())
        for _ in range(40):
            (arm,), _ = driver.play(
                building.rounds(NO_CONTEXT[:1], phi @ theta + rng.standard_normal((1, 3)))
            )
            gram += np.outer(phi[arm], phi[arm])
            error = policy.model.weights[0] - theta
            inside &= (
                error @ gram @ error
                <= ellipsoid_radius(policy.rule.numbers, policy.model.state.ellipsoid) ** 2
            )
        covered.append(inside)
    assert np.mean(covered) >= 0.8


def test_pseudo_regret_grows_no_faster_than_root_t(run):
    metrics = run(
        bundled_config("linucb"), settings={"replications": 4}, policies=["linucb_ellipsoid"]
    ).metrics
    late = metrics[metrics["round"] >= 5000]
    assert np.polyfit(np.log(late["round"]), np.log(late["pseudo_regret"]), 1)[0] < 0.55


def test_joint_thompson_draws_from_the_posterior_of_shared_weights():
    contexts, rewards = building.linear_world(6, 3, 1)
    policy = building.agent({"model": linear("arm_features"), "rule": "thompson"}, contexts, 3)
    policy.fit(seen := building.pulled(contexts, [0, 1, 2, 0, 1, 2], rewards), 6)
    arms, chances = Driver(policy, Feedback(learn=False), True).play(
        building.rounds(np.zeros((2000, 1)), np.zeros((2000, 3)))
    )
    phi = np.array(ARM_FEATURES)
    covariance = np.linalg.inv(np.eye(2) + phi[seen.arms].T @ phi[seen.arms])
    draws = np.random.default_rng(1).multivariate_normal(
        covariance @ phi[seen.arms].T @ seen.rewards, covariance, 10**5
    )
    expected = np.bincount((draws @ phi.T).argmax(axis=1)) / 10**5
    np.testing.assert_allclose(np.bincount(arms) / 2000, expected, atol=0.035)
    np.testing.assert_allclose(chances.mean(axis=0), expected, atol=0.005)


def test_four_million_rounds_of_awkward_features_still_match_a_batch_solve():
    rng, n = np.random.default_rng(0), 250_000

    def draw():
        z = rng.standard_normal((n, 3))
        return np.column_stack([z[:, 0], z[:, 0], np.full(n, 7.0), 1e6 * z[:, 1], 1e-6 * z[:, 2]]), z

    policy = building.agent({"model": "linear", "rule": "thompson"}, draw()[0], 2)
    driver, factors = Driver(policy, Feedback()), [np.eye(6, 7), np.eye(6, 7)]
    for _ in range(16):
        contexts, z = draw()
        rewards = z[:, :2] + rng.standard_normal((n, 2))
        arms, _ = driver.play(building.rounds(contexts, rewards))
        for arm in (0, 1):  # least squares by QR, which does not square the condition number
            rows = np.column_stack([contexts, np.ones(n), rewards[:, arm]])[arms == arm]
            factors[arm] = np.linalg.qr(np.vstack([factors[arm], rows]), mode="r")[:6]
    mean, sd = building.predict(policy.model, contexts[:100])
    for arm, factor in enumerate(factors):
        whitened = np.linalg.solve(factor[:, :6].T, np.column_stack([contexts[:100], np.ones(100)]).T)
        np.testing.assert_allclose(mean[:, arm], whitened.T @ factor[:, 6], atol=1e-7)
        np.testing.assert_allclose(sd[:, arm], np.linalg.norm(whitened, axis=0), rtol=1e-6)


@pytest.mark.parametrize("model", [{"ridge": 0}, {"intercept": False}])
def test_no_ridge_or_an_empty_context_does_not_mean_the_first_arm(model):
    rewards = np.tile([0.1, 0.2, 0.9], (300, 1))
    arms, *_ = building.play({"kind": "linucb", "model": model}, np.zeros((300, 2)), rewards)
    assert set(arms) == {0, 1, 2}
    assert np.mean(arms == 0) < 0.45


def test_the_logistic_model_approaches_the_batch_fit():
    rng = np.random.default_rng(0)
    contexts = rng.standard_normal((20_000, 3))
    clicks = (rng.random((20_000, 2)) < expit(contexts @ rng.normal(size=(3, 2)) - 2)).astype(float)
    model = building.model("logistic", contexts, 2)
    model.fit(building.rounds(contexts, clicks).revealed())
    for arm in (0, 1):
        batch = LogisticRegression(fit_intercept=False).fit(
            np.column_stack([contexts, np.ones(20_000)]), clicks[:, arm]
        )
        np.testing.assert_allclose(model.weights[arm], batch.coef_[0], atol=0.06)


@pytest.mark.parametrize(
    ("forgetting", "memory", "discount"), [({"window": 64}, 64, 1), ({"discount": 0.9}, 44, 0.9)]
)
def test_forgetting_is_weighted_least_squares(forgetting, memory, discount):
    contexts, rewards = building.linear_world(400, 2, 3)
    arms, _, policy = building.play({"kind": "linucb", "model": forgetting}, contexts, rewards)
    x, weights = np.column_stack([contexts, np.ones(400)])[-memory:], discount ** np.arange(memory)[::-1]
    for arm in (0, 1):
        own = x.T * weights * (arms[-memory:] == arm)
        theta = np.linalg.solve(np.eye(4) + own @ x, own @ rewards[-memory:, arm])
        np.testing.assert_allclose(
            building.predict(policy.model, contexts[-memory:])[0][:, arm], x @ theta, atol=1e-10
        )


def test_arm_features_inline_from_a_file_and_by_a_function_agree(run, write):
    write("arms.csv", "f1;arm;f2\n0,3;2;-0,8\n1;0;0,2\n-0,5;1;1\n")
    write("phi.py", f"def phi(x, a):\n    return {ARM_FEATURES}[a]\n")
    forms = [linear("arm_features"), linear("arm_features") | {"arm_features": "arms.csv"}]
    forms.append({"kind": "linear", "features": {"python": "phi:phi"}})
    config = {
        "replications": 2,
        "environment": {"T": 100, "K": 3},
        "policies": {"p": {"model": "linear", "rule": "ucb"}},
    }
    summary = run(write("c.yaml", config | {"sweep": {"policies.p.model": forms}})).summary
    assert summary["final_regret"].nunique() == 1
