"""What every policy must do, and the driver that plays them."""

import building
import numpy as np
import pytest

from cbandit.environments.base import Rounds
from cbandit.play import Driver, Feedback, Scorecard
from cbandit.policies.custom import CustomPolicy

SHARED = {"kind": "linear", "features": "interaction", "arm_features": {"random": 3}}
FOREST = {"kind": "sklearn", "params": {"n_estimators": 4}, "growth": 0.7}
POLICIES = {
    **{name: name for name in ("auto", "linucb", "lints", "gp_ucb", "gp_thompson", "greedy")},
    "shared": {"model": SHARED, "rule": "thompson"},
    "logistic": {"model": "logistic", "rule": "squarecb"},
    "sparse": {"model": {"kind": "sparse_gp", "inducing": 20}, "rule": "softmax"},
    "window": {"model": {"kind": "gp", "window": 200}, "rule": "epsilon_greedy"},
    "learned": {"model": {"kind": "gp", "lengthscale": "learn"}, "rule": "ucb"},
    "forest": {"model": FOREST, "rule": "thompson"},
    "neighbours": {
        "model": {"kind": "sklearn", "estimator": "KNeighborsClassifier", "growth": 0.7},
        "rule": "ucb",
    },
}
every_policy = pytest.mark.parametrize("spec", POLICIES.values(), ids=POLICIES)


@pytest.fixture(scope="module")
def world():
    contexts, scores = building.linear_world(400, 3, 2, noise=0.1)
    return contexts, np.eye(3)[scores.argmax(axis=1)]


@every_policy
def test_it_learns_and_its_probabilities_leave_its_choices_alone(spec, world):
    arms, *_ = building.play(spec, *world)
    again, probabilities, _ = building.play(spec, *world, probabilities=True)
    np.testing.assert_array_equal(arms, again)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities[np.arange(400), arms].min() > 0
    assert world[1][np.arange(400), arms][200:].mean() > 0.65


@every_policy
def test_rewards_that_were_not_shown_change_no_choice(spec, world):
    contexts, rewards = world
    feedback = Feedback(batch=3, delays=lambda n: np.full(n, 5))
    arms, *_ = building.play(spec, contexts, rewards, feedback)
    changed = 1 - rewards
    changed[np.arange(235), arms[:235]] = rewards[np.arange(235), arms[:235]]
    other, *_ = building.play(spec, contexts, changed, feedback)
    np.testing.assert_array_equal(arms[:243], other[:243])  # round 236's reward is shown after round 243
    assert (arms != other).any()


@pytest.mark.parametrize("preset", ["lints", "gp_thompson", "context_free"])
def test_the_rewards_origin_and_unit_do_not_matter(preset):
    contexts, rewards = building.linear_world(300, 3, 2)
    moved = building.play(preset, contexts, 370 + 1e-3 * rewards)[0]
    np.testing.assert_array_equal(building.play(preset, contexts, rewards)[0], moved)


@pytest.mark.parametrize("model", ["linear", SHARED, "gp", "sparse_gp", "logistic"])
def test_learning_in_play_equals_fitting_at_once_and_predicting_changes_nothing(model, world):
    contexts, rewards = world
    arms, _, policy = building.play({"model": model, "rule": "thompson"}, contexts, rewards)
    batch = building.model(model, contexts, 3)
    batch.fit(building.pulled(contexts, arms, rewards))
    for _ in range(2):
        np.testing.assert_allclose(policy.model.predict(contexts), batch.predict(contexts), atol=1e-5)


class Recorder:
    """Its context is the round's number."""

    def __init__(self):
        self.round, self.shown_after = 0, {}

    def choose(self, context):
        self.round = int(context[0])
        return self.round % 2

    def update(self, context, arm, reward):
        assert (arm, reward) == (context[0] % 2, 10 * context[0] + arm)
        assert context[0] not in self.shown_after
        self.shown_after[int(context[0])] = self.round


@pytest.mark.parametrize("seed", range(12))
def test_each_reward_is_shown_once_and_on_time_however_rounds_are_cut(seed):
    rng, n = np.random.default_rng(seed), 300
    batch, delays = int(rng.choice([1, 4, 70])), rng.integers(rng.choice([1, 5, 120]), size=n)
    upcoming, recorder = iter(delays), Recorder()
    feedback = Feedback(True, batch, lambda count: np.fromiter(upcoming, int, count))
    driver = Driver(CustomPolicy(recorder, 2, rng, block_size=int(rng.integers(1, 100))), feedback)
    rounds = np.arange(1.0, n + 1)[:, None]
    for part in np.split(rounds, np.sort(rng.choice(range(1, n), 6, replace=False))):
        arms, _ = driver.play(part, 10 * part + [0, 1])
        np.testing.assert_array_equal(arms, part[:, 0] % 2)
    due = {t: int(np.ceil((t + delay) / batch)) * batch for t, delay in enumerate(delays, 1)}
    assert recorder.shown_after == {t: when for t, when in due.items() if when <= n}


def test_the_scorecard_keeps_a_thousand_even_points_of_the_running_totals():
    rng, n = np.random.default_rng(0), 2501
    rounds, arms = Rounds(np.zeros((n, 1)), rng.random((n, 3)), rng.random((n, 3))), rng.integers(3, size=n)
    card = Scorecard(n, 3)
    for start in range(0, n, 700):
        card.add(rounds[start : start + 700], arms[start : start + 700])
    assert (len(card.rounds), card.rounds[-1], set(np.diff(card.rounds))) == (1000, n, {2, 3})
    for name, table in (("regret", rounds.rewards), ("pseudo_regret", rounds.expected)):
        running = np.cumsum(table.max(axis=1) - table[np.arange(n), arms])
        np.testing.assert_allclose(card.curves[name], running[card.rounds - 1])
    np.testing.assert_array_equal(card.pulls, np.bincount(arms))
