"""What every model and every rule must do. They are found from the unions, so a new one is tested unasked."""

import io
from copy import deepcopy
from dataclasses import replace
from typing import get_args

import building
import numpy as np
import pytest

from cbandit.agents.driver import Driver, Feedback
from cbandit.agents.kinds import AnyModelSpec, RuleSpec
from cbandit.core.offers import NO_ARM, Catalogue, Logged, Offers, Rounds
from cbandit.core.prediction import Needs
from cbandit.models.base import Model
from cbandit.serving.file import read_archive, write_archive


def kinds(union):
    """Less users' own code, and exp3, which learns from propensities: test_baselines.py has those."""
    members = {member.model_fields["kind"].default: member for member in get_args(get_args(union)[0])}
    return {kind: member for kind, member in members.items() if kind not in ("python", "exp3")}


SHARED = {
    "kind": "linear",
    "features": "interaction",
    "arm_features": [[1, 0, 0.3], [0, 1, 0], [-0.4, 0.2, 1]],
}
QUICKER = {
    "sklearn": {"params": {"n_estimators": 3}, "growth": 1.5},
    "sparse_gp": {"inducing": 20},
    "neural": {"hidden": 16, "growth": 0.5, "learning_rate": 0.01},
}
ONLINE = [
    kind for kind, spec in kinds(AnyModelSpec).items() if not spec.is_batch
]  # test_uplift.py has the rest
MODELS = {kind: {"kind": kind} | QUICKER.get(kind, {}) for kind in ONLINE} | {
    "shared": SHARED,
    "window": {"kind": "gp", "window": 200},
    "discount": {"kind": "linear", "discount": 0.99},
    "learned": {"kind": "gp", "lengthscale": "learn"},
    "neighbours": {"kind": "sklearn", "estimator": "KNeighborsClassifier", "growth": 1.5, "resamples": 2},
}
# Each model with a rule that draws and one that does not, and each rule on the two kinds of compiled loop.
PAIRS = {(model, rule) for model in MODELS for rule in ("thompson", "ucb")}
PAIRS |= {
    (spec.only_model or model, rule) for model in ("auto", "linear") for rule, spec in kinds(RuleSpec).items()
}
POLICIES = {f"{model}-{rule}": {"model": MODELS[model], "rule": rule} for model, rule in sorted(PAIRS)}
every_policy = pytest.mark.parametrize("spec", POLICIES.values(), ids=POLICIES)
N = 300


@pytest.fixture(scope="module")
def world():
    contexts, scores = building.linear_world(N, 3, 2, noise=0.1)
    return contexts, np.eye(3)[scores.argmax(axis=1)]


def through_a_file(saved):
    write_archive(buffer := io.BytesIO(), saved)
    return read_archive(buffer, "the buffer")


def trained(spec, world, n=100):
    """On arms in turn, so that no model is left with ties."""
    agent = building.agent(spec, world[0], 3)
    agent.fit(building.pulled(world[0], np.arange(n) % 3, world[1]), n)
    return agent


@every_policy
def test_it_learns_and_its_probabilities_leave_its_choices_alone(spec, world):
    arms, *_ = building.play(spec, *world)
    again, probabilities, _ = building.play(spec, *world, probabilities=True)
    np.testing.assert_array_equal(arms, again)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities[np.arange(N), arms].min() > 0
    if spec["model"]["kind"] != "average":
        assert world[1][np.arange(N), arms][200:].mean() > 0.6


@every_policy
def test_rewards_that_were_not_shown_change_no_choice(spec, world):
    contexts, rewards = world
    feedback = Feedback(batch=3, delays=lambda n: np.full(n, 5))
    arms, *_ = building.play(spec, contexts, rewards, feedback)
    changed = 1 - rewards
    changed[np.arange(100), arms[:100]] = rewards[np.arange(100), arms[:100]]
    other, *_ = building.play(spec, contexts, changed, feedback)
    np.testing.assert_array_equal(arms[:108], other[:108])  # round 101's reward is shown after round 108
    assert (arms != other).any()


@every_policy
def test_saving_and_carrying_on_changes_nothing(spec, world):
    rounds = building.rounds(*world)
    unbroken = building.agent(spec, world[0], 3)
    Driver(unbroken, Feedback()).play(rounds[:130])
    restored = building.agent(spec, np.zeros((1, 2)), 3, seed=9)
    restored.restore(through_a_file(unbroken.saved()))
    first, second = (Driver(agent, Feedback(), True).play(rounds[130:]) for agent in (unbroken, restored))
    np.testing.assert_array_equal(first[0], second[0])
    np.testing.assert_allclose(first[1], second[1], atol=1e-9)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_state_for_other_features_or_arms_is_refused(model, world):
    saved = trained({"model": model, "rule": "ucb"}, world).saved()
    n_arms = 4 if model["kind"] == "average" else 3
    with pytest.raises(ValueError):
        building.agent({"model": model, "rule": "ucb"}, np.zeros((1, 5)), n_arms).restore(deepcopy(saved))


@every_policy
def test_predicting_and_updating_equal_the_fast_path_and_one_row_at_a_time(spec, world):
    contexts, rewards = world[0][100:180], world[1][100:180]
    fast, general, by_row = (trained(spec, world) for _ in range(3))
    general.model.play = lambda *given: Model.play(general.model, *given)
    for agent in (fast, general, by_row):
        agent.clock = 0
    arms, chances = Driver(fast, Feedback(), True).play(building.rounds(contexts, rewards))
    same, their_chances = Driver(general, Feedback(), True).play(building.rounds(contexts, rewards))
    np.testing.assert_array_equal(same, arms)
    np.testing.assert_allclose(their_chances, chances, atol=1e-5)
    for x, reward, arm, row in zip(contexts, rewards, arms, chances, strict=True):
        chosen, own, _ = by_row.decide_row(x)
        assert (chosen, own) == (arm, pytest.approx(row, abs=1e-5))
        by_row.update_row(x, arm, reward[arm])


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_block_of_updates_equals_its_rows_and_predicting_changes_nothing(model, world):
    block, rows = (building.model(model, world[0], 3) for _ in range(2))
    logged = building.pulled(world[0], np.arange(120) % 3, world[1])
    block.update(logged)
    for x, arm, reward in zip(logged.contexts, logged.arms, logged.rewards, strict=True):
        building.predict(rows, x[None])
        rows.update_row(x, arm, reward)
    np.testing.assert_allclose(building.predict(block, world[0]), building.predict(rows, world[0]), atol=1e-5)


@every_policy
def test_only_offered_arms_are_chosen(spec, world):
    allowed = np.random.default_rng(0).random((N, 3)) < 0.5
    allowed[~allowed.any(axis=1), 1] = True
    offers = Offers(world[0], building.catalogue(3)).only(allowed)
    agent, feedback = building.agent(spec, world[0], 3), Feedback(batch=20)
    slots, chances = Driver(agent, feedback, True).play(Rounds(offers, offers.by_slot(world[1])))
    agent.clock = N
    for slots_, chances_ in ((slots, chances), agent.decide(offers)[:2]):
        assert (slots_ < offers.counts).all() and allowed[np.arange(N), offers.arms_at(slots_)].all()
        np.testing.assert_allclose(offers.by_arm(chances_).sum(axis=1), 1)
    best_is_offered = (allowed * world[1]).any(axis=1)
    if spec["model"]["kind"] != "average":
        assert world[1][np.arange(N), offers.arms_at(slots_)][best_is_offered].mean() > 0.7


@every_policy
def test_one_row_among_some_arms_is_decided_as_in_a_batch(spec, world):
    by_row, in_batch = trained(spec, world, 12), trained(spec, world, 12)
    for x, offered in zip(world[0], [[0, 1], [0, 2], [1, 2], [1]] * 4, strict=False):
        slots, chances, scores = in_batch.decide(Offers(x[None], building.catalogue(3), np.array([offered])))
        slot, own_chances, own_scores = by_row.decide_row(x, offered)
        assert slot == slots[0]
        np.testing.assert_allclose([own_chances, own_scores], [chances[0], scores[0]], atol=1e-5)


@every_policy
def test_probabilities_are_those_of_the_draws_in_any_row(spec, world):
    slots, chances, _ = trained(spec, world, 12).decide(
        Offers(np.full((1500, 2), 0.2), building.catalogue(3))
    )
    np.testing.assert_allclose(np.bincount(slots, minlength=3) / 1500, chances.mean(axis=0), atol=0.045)
    np.testing.assert_allclose(chances[0], chances[-1], atol=0.07 if spec["model"] is SHARED else 1e-9)


# The same, where the arms are items.
ITEM_POLICIES = {
    name: spec
    for name, spec in POLICIES.items()
    if spec["model"] is not SHARED and (spec["rule"] == "ucb" or name in ("linear-thompson", "auto-thompson"))
}
every_item_policy = pytest.mark.parametrize("spec", ITEM_POLICIES.values(), ids=ITEM_POLICIES)


@pytest.fixture(scope="module")
def shop():
    """An option pays 1 where its linear score is positive, so that every model can play."""
    rounds = building.item_world(200)
    return Rounds(rounds.offers, (rounds.expected > 0) * 1.0)


def share_of_possible_wins(rounds, slots):
    return rounds.rewards[np.arange(len(slots)), slots].sum() / rounds.best_rewards.sum()


@every_item_policy
def test_it_learns_items_and_scores_a_new_catalogue_and_carries_on_when_saved(spec, shop):
    agent = building.item_agent(spec, shop.offers)
    slots, chances = Driver(agent, Feedback(), True).play(shop[:150])
    assert (slots < shop.offers.counts[:150]).all() and not chances[shop.offers.arms[:150] == NO_ARM].any()
    np.testing.assert_allclose(chances.sum(axis=1), 1)

    restored = building.item_agent(spec, shop.offers[-1:], seed=9)
    restored.restore(through_a_file(agent.saved()))
    new = building.item_world(80, n_items=25, seed=1)
    strangers = replace(new.offers.catalogue, ids=tuple(f"new {k}" for k in range(25)))
    new = Rounds(replace(new.offers, catalogue=strangers), (new.expected > 0) * 1.0)
    first, second = (Driver(each, Feedback(batch=40)).play(new)[0] for each in (agent, restored))
    np.testing.assert_array_equal(first, second)
    if spec["model"]["kind"] == "average":  # it goes by ids alone
        return
    assert share_of_possible_wins(new, first) > 0.7  # random play has 0.57

    with pytest.raises(ValueError):
        building.item_agent(spec, building.item_world(5, m=1).offers).restore(agent.saved())


@every_item_policy
def test_items_go_by_id_and_features_wherever_those_are_held(spec, shop):
    """In the catalogue, in another order, or in the offers. And no reward that was not shown counts."""
    offers, feedback = shop.offers[:60], Feedback(batch=3, delays=lambda n: np.full(n, 5))
    slots, _ = Driver(building.item_agent(spec, offers), feedback).play(shop[:60])
    own = offers.catalogue
    backwards = Catalogue(own.ids[::-1], None, own.feature_names, items=True)
    places = np.where(offers.offered == NO_ARM, NO_ARM, len(own) - 1 - offers.offered)
    moved = Offers(offers.contexts, backwards, places, options=offers.option_features)
    rewards = np.where(np.arange(5) == slots[:, None], shop.rewards[:60], 1 - shop.rewards[:60])
    driver = Driver(building.item_agent(spec, offers), feedback)
    parts = Rounds(offers[:31], rewards[:31]), Rounds(moved[31:], rewards[31:])
    np.testing.assert_array_equal(np.concatenate([driver.play(part)[0] for part in parts]), slots)


@every_item_policy
def test_playing_items_equals_predicting_and_updating_row_by_row(spec, shop):
    rounds, (played, taught, at_once) = shop[:60], [building.item_agent(spec, shop.offers) for _ in range(3)]
    slots, _ = Driver(played, Feedback()).play(rounds)
    logged = Logged(rounds.offers, slots, rounds.rewards[np.arange(60), slots])
    for row in range(60):
        assert taught.decide(rounds.offers[row : row + 1]).slots == slots[row]
        taught.update(logged[row : row + 1])
    at_once.update(logged)
    mine, *others = (a.model.predict(shop.offers, Needs(sd=True))[:2] for a in (played, taught, at_once))
    filled = shop.offers.arms != NO_ARM
    for other in others[
        : 1 + (spec["rule"] == "ucb")
    ]:  # a rule's draws move the generator that `auto` shares
        np.testing.assert_allclose(np.array(other)[:, filled], np.array(mine)[:, filled], atol=1e-4)
