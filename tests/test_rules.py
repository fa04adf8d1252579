import numpy as np
import pytest
from pydantic import TypeAdapter
from scipy import stats

from cbandit.agents.kinds import RuleSpec
from cbandit.core.prediction import Prediction

MEAN, SD = [0.5, 0.2, 0.5, 0.0], [0.1, 0.5, 0.1, 0.2]


def choices(rule, mean, sd, n=1, t=4):
    mean, sd = np.tile(np.array(mean, float), (n, 1)), np.tile(np.array(sd, float), (n, 1))
    slots, probabilities = np.zeros(n, np.int64), np.zeros(mean.shape)
    built = TypeAdapter(RuleSpec).validate_python(rule).build(np.random.default_rng(0).spawn(2))
    built.choose(Prediction(mean, sd), np.full(n, mean.shape[1]), np.full(n, t), slots, probabilities)
    return slots, probabilities


@pytest.mark.parametrize(
    ("rule", "worked_by_hand"),
    [
        ("greedy", [0.5, 0, 0.5, 0]),
        ({"kind": "epsilon_greedy", "epsilon": 0.2}, [0.45, 0.05, 0.45, 0.05]),
        ({"kind": "decaying_epsilon", "scale": 0.8, "power": 0.5}, [0.4, 0.1, 0.4, 0.1]),  # 0.8 / √4
        ({"kind": "decaying_epsilon", "scale": 9, "power": 1}, [0.25] * 4),
        ({"kind": "ucb", "alpha": 0.5}, [0.5, 0, 0.5, 0]),  # 0.55 against 0.45
        ({"kind": "ucb", "alpha": 1}, [0, 1, 0, 0]),  # 0.6 against 0.7
        ({"kind": "softmax", "temperature": 0.1}, np.exp([0, -3, 0, -5]) / np.exp([0, -3, 0, -5]).sum()),
        ({"kind": "squarecb", "gamma": 10}, [29 / 70, 1 / 10, 29 / 70, 1 / 14]),  # γ = 10 √4
    ],
)
def test_probabilities(rule, worked_by_hand):
    np.testing.assert_allclose(choices(rule, MEAN, SD)[1][0], worked_by_hand, atol=1e-12)


@pytest.mark.parametrize("rule", ["greedy", "epsilon_greedy", "ucb", "softmax", "squarecb", "thompson"])
def test_arms_are_drawn_with_the_stated_probabilities(rule):
    arms, probabilities = choices(rule, MEAN, SD, n=20_000)
    np.testing.assert_allclose(np.bincount(arms, minlength=4) / len(arms), probabilities[0], atol=0.012)


def test_the_log_bonus_is_root_two_log_t():
    edge = np.sqrt(2 * np.log(50))
    rule = {"kind": "ucb", "alpha": "log"}
    assert choices(rule, [edge - 1e-9, 0], [0, 1], t=50)[0] == 1
    assert choices(rule, [edge + 1e-9, 0], [0, 1], t=50)[0] == 0


@pytest.mark.parametrize("seed", range(20))
def test_thompson_between_two_arms_has_a_closed_form_at_any_scales(seed):
    rng = np.random.default_rng(seed)
    sd = 10 ** rng.uniform(-6, 2, 2)
    mean = 1000 + rng.normal(size=2) * sd.max()
    exact = stats.norm.cdf((mean[0] - mean[1]) / np.hypot(*sd))
    assert choices("thompson", mean, sd)[1][0, 0] == pytest.approx(exact, abs=1e-5)


def test_thompson_with_no_uncertainty_is_greedy():
    np.testing.assert_allclose(choices("thompson", MEAN, np.zeros(4))[1][0], [0.5, 0, 0.5, 0], atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_joint_thompson_has_the_probabilities_of_plain_multivariate_draws(seed):
    rng, n = np.random.default_rng(seed), 300
    mean, root, own = rng.normal(0, 0.7, 6), rng.normal(size=(6, 3)), rng.uniform(0, 1, 6) * (seed % 2)
    mean[5], root[5], own[4:] = mean[4], root[4], 0  # two options that always tie
    draws = rng.multivariate_normal(mean, 0.25 * (root @ root.T + np.diag(own**2)), 400_000)[:, :5]
    expected = np.bincount(draws.argmax(axis=1), minlength=5) / len(draws)

    sd = np.sqrt((root**2).sum(axis=1) + own**2)
    prediction = Prediction(np.tile(mean, (n, 1)), np.tile(sd, (n, 1)), np.tile(root, (n, 1, 1)))
    rule = TypeAdapter(RuleSpec).validate_python({"kind": "thompson", "scale": 0.5}).build(rng.spawn(2))
    slots, chances = np.zeros(n, np.int64), np.zeros((n, 6))
    rule.choose(prediction, np.full(n, 6), np.ones(n, np.int64), slots, chances)
    np.testing.assert_allclose(chances.mean(axis=0), [*expected[:4], *[expected[4] / 2] * 2], atol=0.006)
    assert chances.std(axis=0).max() < 0.02 and (chances[np.arange(n), slots] > 0).all()
