"""Models and policies from the words of a config, for tests below the level of a run."""

import numpy as np
from pydantic import TypeAdapter

from cbandit.config.models import Workshop
from cbandit.config.policies import ModelSpec, PolicySpec
from cbandit.config.shelf import Shelf
from cbandit.play import Driver, Feedback
from cbandit.policies.base import Observations, Problem
from cbandit.streams import Streams


def workshop(contexts, n_arms):
    return Workshop(Problem(n_arms, contexts), tuple(map(str, range(n_arms))), Shelf(1), Streams(1, 1))


def model(spec, contexts, n_arms):
    return TypeAdapter(ModelSpec).validate_python(spec).build(workshop(contexts, n_arms))


def policy(spec, contexts, n_arms, seed=0):
    spec = TypeAdapter(PolicySpec).validate_python(spec)
    return spec.build(workshop(contexts, n_arms), np.random.default_rng(seed))


def play(spec, contexts, rewards, feedback=None, probabilities=False, seed=0):
    """The arms, the probabilities and the policy after them."""
    built = policy(spec, contexts, rewards.shape[1], seed)
    return *Driver(built, feedback or Feedback(), probabilities).play(contexts, rewards), built


def pulled(contexts, arms, rewards):
    """What a policy that took these arms has seen."""
    arms = np.asarray(arms)
    return Observations(contexts[: len(arms)], arms, rewards[np.arange(len(arms)), arms], np.ones(len(arms)))


def linear_world(n, n_arms, d, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    contexts = rng.standard_normal((n, d))
    return contexts, contexts @ rng.normal(0, d**-0.5, (d, n_arms)) + rng.normal(0, noise, (n, n_arms))
