"""Standard problems, given parameters, random walks, and users' own rewards and environments."""

import random

import numpy as np
import pytest
from scipy import stats

from cbandit import InputError, RunError
from cbandit.core.cache import Cache
from cbandit.core.offers import Rounds
from cbandit.core.streams import Streams
from cbandit.problems.named import expand
from cbandit.problems.simulator.environment import CopulaSpec
from cbandit.problems.table.settings import TableSpec


def draw(environment, replication=1):
    """Contexts, rewards and expected rewards."""
    chunks = CopulaSpec.model_validate(expand(environment)).open(Cache(1), Streams(1, replication)).chunks
    parts = [(c.offers.contexts, c.rewards, c.rewards if c.expected is None else c.expected) for c in chunks]
    return [np.vstack(part) for part in zip(*parts, strict=True)]


def test_the_testbeds_draw_ten_means_for_each_replication():
    for name, distribution in (("gaussian_testbed", "norm"), ("bernoulli_testbed", "uniform")):
        means = np.array([draw({"kind": name, "T": 1}, r)[2][0] for r in range(100)])
        assert means.shape == (100, 10) and stats.kstest(means.ravel(), distribution).pvalue > 0.01
    contexts, rewards, expected = draw({"kind": "gaussian_testbed", "T": 5000})
    assert contexts.shape == (5000, 0) and (expected == expected[0]).all()
    assert (rewards - expected).std() == pytest.approx(1, abs=0.02)
    _, rewards, expected = draw({"kind": "bernoulli_testbed", "T": 5000, "reward": {"means": [0, 0.3, 1]}})
    assert set(rewards.ravel()) == {0, 1} and rewards.mean(axis=0) == pytest.approx([0, 0.3, 1], abs=0.02)


def test_the_wheel_pays_50_on_its_rim_by_quadrant():
    contexts, rewards, expected = draw({"kind": "wheel", "T": 5000, "reward": {"delta": 0.7}})
    assert stats.kstest((contexts**2).sum(axis=1), "uniform").pvalue > 0.01
    for (x, y), means in zip(contexts, expected.tolist(), strict=True):
        wanted = [1.2, 1, 1, 1, 1]
        if x * x + y * y > 0.49:
            wanted[[(True, True), (True, False), (False, True), (False, False)].index((x > 0, y > 0)) + 1] = (
                50
            )
        assert means == wanted
    assert (expected[:, 1:] == 50).mean(axis=0) == pytest.approx(0.51 / 4, abs=0.015)
    assert (rewards - expected).std() == pytest.approx(0.01, rel=0.03)


@pytest.mark.parametrize("noise", [{}, {"kind": "student", "df": 12}, {"kind": "lognormal", "sigma": 0.5}])
def test_each_arm_has_its_own_noise_level(noise):
    reward = {"kind": "arms", "means": [1, -2, 3], "noise": noise | {"sd": [0, 0.5, 2]}}
    _, rewards, _ = draw({"T": 40_000, "d": 0, "reward": reward})
    assert rewards.mean(axis=0) == pytest.approx([1, -2, 3], abs=0.03)
    assert rewards.std(axis=0) == pytest.approx([0, 0.5, 2], rel=0.03)
    skew = stats.lognorm(0.5).stats("s") if "sigma" in noise else 0
    assert stats.skew(rewards[:, 2]) == pytest.approx(skew, abs=0.15)


def test_a_given_theta_is_used():
    theta = [[1, 2], [-3, 0.5], [0, 0]]
    contexts, _, expected = draw({"K": 3, "d": 2, "reward": {"kind": "linear", "theta": theta}})
    np.testing.assert_allclose(expected, contexts @ np.transpose(theta))
    shared = {"kind": "logistic", "features": "arm_features", "arm_features": theta, "theta": [1, -1]}
    np.testing.assert_allclose(
        draw({"K": 3, "d": 0, "reward": shared})[2][0], stats.logistic.cdf([-3, -8, -1])
    )


def test_a_walk_starts_at_theta_and_steps_evenly_across_chunks():
    reward = {"kind": "linear", "theta": [[1], [-1]], "random_walk": 0.01}
    contexts, _, expected = draw({"T": 10_000, "K": 2, "d": 1, "reward": reward})
    steps = np.diff(path := expected / contexts, axis=0)
    assert path[0] == pytest.approx([1, -1]) and np.abs(steps).max() < 0.055
    assert steps.std(axis=0) == pytest.approx(0.01, rel=0.03) and abs(np.corrcoef(steps.T)[0, 1]) < 0.04
    chances = draw({"kind": "bernoulli_testbed", "T": 10_000, "reward": {"random_walk": 0.02}})[2]
    assert 0 <= chances.min() < 0.01 and 0.99 < chances.max() <= 1 and np.abs(np.diff(chances.T)).max() < 0.11


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"d": 0}, "K may be at most d"),
        ({"d": 0, "reward": "linear"}, "reward.features.*d: 0"),
        ({"kind": "gaussian_testbed", "serial": 0.5}, "serial.*no features"),
        ({"K": 3, "reward": {"kind": "arms", "means": [1, 2]}}, "reward.means.*K is 3"),
        ({"kind": "gaussian_testbed", "reward": {"noise": "bernoulli"}}, r"means in \[0, 1\]"),
        ({"reward": {"kind": "linear", "noise": [1, 2]}}, "reward.noise.*or 10: one for each"),
        ({"reward": {"kind": "linear", "noise": "bernoulli"}}, "Bernoulli noise needs"),
        ({"K": 2, "d": 2, "reward": {"kind": "linear", "theta": [1, 2]}}, "2 lists.*of length 2"),
        ("gaussian-testbed", "Did you mean 'gaussian_testbed'"),
        ({"reward": "wheel"}, "5 arms and 2 features"),
        ({"kind": "wheel", "margins": "norm"}, "margins.*disc"),
    ],
)
def test_settings_that_do_not_fit_are_refused(environment, words, run):
    with pytest.raises(InputError, match=words):
        run({"environment": environment})


REWARDS = """
import random
import numpy as np
def given(contexts, rng): return contexts @ rng.normal(size=(2, 2))
def numpys(contexts): return contexts @ np.random.normal(size=(2, 2))
def pythons(contexts): return contexts * random.random()
def unseeded(contexts): return contexts @ np.random.default_rng().normal(size=(2, 2))
def noisy(contexts): return contexts + np.random.normal(size=contexts.shape)
"""


def own_reward(write, name):
    reward = {"kind": "python", "python": f"{write('rewards.py', REWARDS)}:{name}"}
    return {"T": 9000, "K": 2, "d": 2, "reward": reward}


@pytest.mark.parametrize("name", ["given", "numpys", "pythons"])
def test_a_reward_function_that_draws_parameters_has_one_world_for_each_replication(name, write):
    before, thetas = (random.getstate(), np.random.get_state()[1].tolist()), []  # noqa: NPY002
    for replication in (1, 1, 2):
        contexts, _, expected = draw(own_reward(write, name), replication)
        thetas.append(np.linalg.lstsq(contexts, expected)[0])
        np.testing.assert_allclose(contexts @ thetas[-1], expected, atol=1e-9)
    assert np.allclose(thetas[0], thetas[1]) and not np.allclose(thetas[0], thetas[2])
    assert before == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002


@pytest.mark.parametrize("name", ["unseeded", "noisy"])
def test_a_reward_function_whose_world_would_change_is_refused(name, write):
    with pytest.raises(RunError, match=r"would change every 4,096 rounds.*`rng`"):
        draw(own_reward(write, name))


WORLD = """
import numpy as np
class Clock:
    def __init__(self, rng, n_arms, gap):
        self.rng, self.t, self.means = rng, 0, gap * np.arange(n_arms)
    def draw(self, n):
        contexts, self.t = self.t + np.arange(n)[:, None], self.t + n
        expected = np.tile(self.means, (n, 1))
        return contexts, self.rng.normal(expected), expected
"""


def test_a_users_environment_lives_for_a_replication_and_repeats(write, run):
    world = {"python": f"{write('world.py', WORLD)}:Clock", "params": {"gap": 0.5}}
    environment = {"T": 5000, "K": 3, "d": 1, "world": world}
    contexts, rewards, _ = draw(environment)
    assert contexts.ravel().tolist() == list(range(5000))
    assert (rewards == draw(environment)[1]).all() and (rewards != draw(environment, 2)[1]).all()
    config = {"environment": environment, "policies": ["always:1"], "replications": 2}
    assert run(config).summary.final_pseudo_regret.item() == pytest.approx(2500)
    with pytest.raises(RunError, match=r"contexts of shape \(4096, 1\).*\(4096, 2\).*environment.d is 2"):
        draw(environment | {"d": 2})
    with pytest.raises(RunError, match="not 0 or 1"):
        draw(environment | {"world": world | {"binary": True}})
    with pytest.raises(InputError, match="gap"):
        run(config | {"environment": environment | {"world": world | {"params": {}}}})
    with pytest.raises(InputError, match=r"drift.*`world` draws"):
        run(config | {"environment": environment | {"drift": "switch"}})


MUSHROOM = {"edible": {"eat": 5, "pass": 0}, "poisonous": {"pass": 0, "eat": [5, -35]}}


@pytest.fixture
def mushrooms(write):
    rows = [f"{size**1.5:.2f},{'poisonous' if size % 4 == 0 else 'edible'}" for size in range(40)]
    data = write("mushrooms.csv", "\n".join(["size,class", *rows]))
    return {"kind": "table", "data": str(data), "target": "class", "payoffs": MUSHROOM}


def test_payoffs_are_drawn_for_each_class_and_rows_with_replacement(mushrooms):
    spec = TableSpec.model_validate(mushrooms | {"T": 8000, "replace": True})
    rounds = Rounds.joined(list(spec.open(Cache(1), Streams(1, 1)).chunks))
    sizes = np.unique(rounds.offers.contexts[:, 0], return_inverse=True)[1]
    assert len(sizes) == 8000 and 0.01 < stats.chisquare(np.bincount(sizes)).pvalue < 0.99
    eaten, poisonous = rounds.rewards[:, 0], sizes % 4 == 0
    assert not rounds.rewards[:, 1].any() and set(eaten[~poisonous]) == {5}
    assert set(eaten[sizes == 0]) == {5, -35} and eaten[poisonous].mean() == pytest.approx(-15, abs=1.5)


def test_payoffs_give_pseudo_regret(mushrooms, run):
    result = run(
        {"environment": mushrooms, "policies": ["oracle", "always:eat", "always:pass"], "replications": 2}
    )
    regrets = result.summary.set_index("policy").final_pseudo_regret.to_dict()
    assert regrets == {"oracle": 0, "always:eat": 10 * 15, "always:pass": 30 * 5}


@pytest.mark.parametrize(
    ("payoffs", "words"),
    [
        ({"edible": MUSHROOM["edible"]}, "class 'poisonous' too"),
        (MUSHROOM | {"edibel": MUSHROOM["edible"]}, "Did you mean 'edible'"),
        (MUSHROOM | {"edible": {"eat": 5, "sell": 1}}, "the same arms"),
    ],
)
def test_payoffs_must_cover_the_classes_and_arms(payoffs, words, mushrooms, run):
    with pytest.raises(InputError, match=words):
        run({"environment": mushrooms | {"payoffs": payoffs}})


def test_a_named_problem_may_be_given_a_word_that_it_has_already():
    assert CopulaSpec.model_validate(expand({"kind": "h1", "reward": {"curve": "h1"}})).reward.curve == "h1"
