"""The driver that plays agents, and the score that it keeps."""

import building
import numpy as np
import pytest

from cbandit.agents.driver import Driver, Feedback
from cbandit.agents.user_code.policy import UserAgent
from cbandit.regret.scorecard import Scorecard


@pytest.mark.parametrize("preset", ["lints", "gp_thompson", "context_free"])
def test_the_rewards_origin_and_unit_do_not_matter(preset):
    contexts, rewards = building.linear_world(300, 3, 2)
    moved = building.play(preset, contexts, 370 + 1e-3 * rewards)[0]
    np.testing.assert_array_equal(building.play(preset, contexts, rewards)[0], moved)


@pytest.mark.parametrize("model", ["linear", "gp", "sparse_gp", "logistic"])
def test_learning_in_play_equals_fitting_at_once_and_predicting_changes_nothing(model):
    contexts, scores = building.linear_world(400, 3, 2, noise=0.1)
    rewards = np.eye(3)[scores.argmax(axis=1)]
    arms, _, policy = building.play({"model": model, "rule": "thompson"}, contexts, rewards)
    batch = building.model(model, contexts, 3)
    batch.fit(building.pulled(contexts, arms, rewards))
    for _ in range(2):
        np.testing.assert_allclose(
            building.predict(policy.model, contexts), building.predict(batch, contexts), atol=1e-5
        )


class Recorder:
    """Its context is the round's number."""

    def __init__(self, n_arms, n_features, rng):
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
    upcoming = iter(delays)
    feedback = Feedback(True, batch, lambda count: np.fromiter(upcoming, int, count))
    agent = UserAgent(Recorder, {}, building.setup(np.zeros((1, 1)), 2), (rng, rng))
    agent.block_size = int(rng.integers(1, 100))
    driver, recorder = Driver(agent, feedback), agent.user
    rounds = np.arange(1.0, n + 1)[:, None]
    for part in np.split(rounds, np.sort(rng.choice(range(1, n), 6, replace=False))):
        arms, _ = driver.play(building.rounds(part, 10 * part + [0, 1]))
        np.testing.assert_array_equal(arms, part[:, 0] % 2)
    due = {t: int(np.ceil((t + delay) / batch)) * batch for t, delay in enumerate(delays, 1)}
    assert recorder.shown_after == {t: when for t, when in due.items() if when <= n}


def test_the_scorecard_keeps_a_thousand_even_points_of_the_running_totals():
    rng, n = np.random.default_rng(0), 2501
    rounds, arms = (
        building.rounds(np.zeros((n, 1)), rng.random((n, 3)), rng.random((n, 3))),
        rng.integers(3, size=n),
    )
    card = Scorecard(n, 3)
    for start in range(0, n, 700):
        card.add(rounds[start : start + 700], arms[start : start + 700])
    assert (len(card.rounds), card.rounds[-1], set(np.diff(card.rounds))) == (1000, n, {2, 3})
    for name, table in (("regret", rounds.rewards), ("pseudo_regret", rounds.expected)):
        running = np.cumsum(table.max(axis=1) - table[np.arange(n), arms])
        np.testing.assert_allclose(card.curves[name], running[card.rounds - 1])
    np.testing.assert_array_equal(card.pulls, np.bincount(arms))
