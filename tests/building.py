"""Models and agents from the words of a config, for tests below the level of a run."""

import numpy as np
from pydantic import TypeAdapter

from cbandit.agents.driver import Driver, Feedback
from cbandit.agents.kinds import AnyModelSpec
from cbandit.agents.presets import PolicySpec
from cbandit.core.cache import Cache
from cbandit.core.offers import NO_ARM, Catalogue, Logged, Offers, Rounds
from cbandit.core.prediction import Needs
from cbandit.core.streams import Streams
from cbandit.models.base import Setup

MODELS, POLICIES = TypeAdapter(AnyModelSpec), TypeAdapter(PolicySpec)


def catalogue(n_arms):
    return Catalogue(tuple(map(str, range(n_arms))))


def setup(contexts, n_arms):
    names = tuple(f"x{j}" for j in range(contexts.shape[1]))
    return Setup(catalogue(n_arms), contexts, names, None, Cache(1), Streams(1, 1))


def model(spec, contexts, n_arms):
    return MODELS.validate_python(spec).build(setup(contexts, n_arms), np.random.default_rng(0))


def agent(spec, contexts, n_arms, seed=0):
    return POLICIES.validate_python(spec).build(setup(contexts, n_arms), np.random.default_rng(seed))


def rounds(contexts, rewards, expected=None):
    return Rounds(Offers(contexts, catalogue(rewards.shape[1])), rewards, expected)


def logged(contexts, arms, rewards, n_arms):
    return Logged(Offers(contexts, catalogue(n_arms)), np.asarray(arms), np.asarray(rewards, dtype=float))


def predict(model, contexts):
    """Each arm's mean and standard deviation."""
    return model.predict(Offers(contexts, model.catalogue), Needs(sd=True))[:2]


def play(spec, contexts, rewards, feedback=None, probabilities=False, seed=0):
    """The arms, the probabilities and the agent after them."""
    built = agent(spec, contexts, rewards.shape[1], seed)
    return *Driver(built, feedback or Feedback(), probabilities).play(rounds(contexts, rewards)), built


def pulled(contexts, arms, rewards):
    """What a policy that took these arms has seen."""
    return logged(contexts[: len(arms)], arms, rewards[np.arange(len(arms)), arms], rewards.shape[1])


def linear_world(n, n_arms, d, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    contexts = rng.standard_normal((n, d))
    return contexts, contexts @ rng.normal(0, d**-0.5, (d, n_arms)) + rng.normal(0, noise, (n, n_arms))


def item_setup(offers):
    names = tuple(f"x{j}" for j in range(offers.contexts.shape[1]))
    return Setup(offers.catalogue, offers.contexts, names, None, Cache(1), Streams(1, 1), offers)


def item_agent(spec, offers, seed=0):
    return POLICIES.validate_python(spec).build(item_setup(offers), np.random.default_rng(seed))


def item_world(n, n_items=40, width=5, d=2, m=2, noise=0.1, seed=0):
    """Rounds that offer from 2 to `width` items of a catalogue. An option pays a · (x + 1), and noise."""
    rng = np.random.default_rng(seed)
    features, contexts = rng.standard_normal((n_items, m)), rng.standard_normal((n, d))
    names = tuple(f"a{k}" for k in range(m))
    shop = Catalogue(tuple(f"item {k}" for k in range(n_items)), features, names, items=True)
    offered = rng.random((n, n_items)).argsort(axis=1)[:, :width].copy()
    offered[np.arange(width) >= rng.integers(2, width + 1, (n, 1))] = NO_ARM
    expected = (features[offered] @ (contexts[:, :m, None] + 1))[:, :, 0]
    return Rounds(Offers(contexts, shop, offered), rng.normal(expected, noise), expected)
