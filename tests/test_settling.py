"""Policies must not settle for good on an option that is steady but poor."""

import building
import numpy as np
import pandas as pd
import pytest
from test_neural import SMALL
from test_policy_files import loaded_from, members_of

from cbandit import Policy
from cbandit.agents.driver import Driver, Feedback
from cbandit.core.offers import Catalogue, Logged, Offers, Rounds
from cbandit.models.items.auto.search import searched_items

PRICES = np.linspace(1, 13, 25)


@pytest.mark.parametrize("has_ids", [True, False])
def test_auto_leaves_a_cheap_price_that_always_sells(has_ids):
    """It starts from the worst of luck: only the cheapest price has ever sold."""
    n = 260
    features = ((PRICES - 7) / 4)[:, None]
    ids = tuple(map(str, range(25)))
    catalogue = Catalogue(ids, features if has_ids else None, ("price",), items=True, anonymous=not has_ids)
    options = None if has_ids else np.tile(features, (n, 1, 1))
    offers = Offers(np.zeros((n, 0)), catalogue, np.tile(np.arange(25), (n, 1)), options=options)
    chances = np.clip(1.25 - PRICES / 10, 0, 1)
    rewards = PRICES * (np.random.default_rng(0).random((n, 1)) < chances)
    agent = building.item_agent("auto", offers)
    slots = np.r_[24, 12, 18, 6, [0] * 56]
    agent.update(Logged(offers[:60], slots, 1.0 * (slots == 0)))

    slots, _ = Driver(agent, Feedback()).play(Rounds(offers, rewards)[60:])

    assert (PRICES * chances)[slots[100:]].mean() > 3  # the cheapest earns 1, and the best 3.9


def test_a_search_spreads_a_batch_over_the_items_and_is_saved():
    items = pd.DataFrame({"item": range(25), "price": PRICES})
    policy = Policy("auto", items=items, seed=0)
    policy.update_many(pd.DataFrame({"action": [24, 12] + [0] * 98, "reward": [0, 0] + [1] * 98}))
    decision = loaded_from(members_of(policy)).choose()
    assert decision.action not in (0, 12, 24) and decision.propensity == pytest.approx(1 / 22)


@pytest.mark.parametrize("kind", ["clicks", "ratings", "noise"])
def test_there_is_no_search_where_items_share_their_values_or_none_repeats(kind):
    rng = np.random.default_rng(0)
    rewards = {
        "clicks": rng.integers(2, size=400),
        "ratings": rng.integers(5, size=400),
        "noise": rng.random(400),
    }
    assert searched_items(np.r_[[1] * 390, [2] * 10], rewards[kind].astype(float), 50) is None


@pytest.mark.parametrize("rule", ["ucb", "thompson"])
def test_a_network_keeps_trying_arms_that_seem_steadily_worse(rule):
    """As on the wheel, until a context on its rim is met."""
    rng = np.random.default_rng(0)
    contexts, rewards = rng.normal(size=(400, 2)), rng.normal([1.2, 1, 1], 0.01, (400, 3))
    arms, *_ = building.play({"model": SMALL, "rule": rule}, contexts, rewards)
    assert 10 < np.bincount(arms).min() < 40
