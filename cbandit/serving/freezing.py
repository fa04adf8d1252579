"""Freezes a policy for servers: the frozen copy keeps what it needs to choose, and no training row."""

from copy import deepcopy
from dataclasses import replace

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError, note
from cbandit.core.offers import Catalogue, Offers
from cbandit.serving.file import PolicyParts
from cbandit.serving.history import History
from cbandit.serving.texts import without_seen_texts
from cbandit.tables.encoding.category import Category
from cbandit.tables.encoding.identifiers import PERSONAL

LEAST_AGREEMENT = 0.9
"""The share of a policy's choices that must stay the same when it is frozen."""
_COMPARED_ROWS = 2000  # the most training rows on which the choices are compared
_COMPARED_ITEMS = 20  # the most items that each of those rows is offered


def frozen_copy(policy: PolicyParts) -> PolicyParts:
    """Return a copy of the policy without its training rows, or raise InputError if too many choices would change.

    The agreement is the mean, over training rows, of Σ min(p, q), where p and q are an arm's probabilities before and
    after freezing. That is 1 minus the total variation distance.
    """
    definition = policy.definition
    for part in definition.encoder.parts:
        if isinstance(part, Category) and any(map(PERSONAL.search, part.levels)):
            raise InputError(
                f"The policy holds personal details as levels of {part.column!r}. Train it again."
            )
    if policy.spec.transform.kind == "python":
        raise InputError(
            f"{definition.name} cannot be frozen: your own transform is saved with its training rows."
        )
    agent = definition.blank_agent(policy.spec, policy.agent.transform)
    agent.restore(deepcopy(policy.agent.saved()))
    contexts = agent.training_rows()
    offers = _comparison_offers(contexts, agent.catalogue) if len(contexts) else None
    before = _probabilities(agent, offers)
    try:
        agent.freeze()
    except InputError as error:
        raise InputError(f"{definition.name} cannot be frozen: {error}") from None
    agreement = float(np.minimum(before, _probabilities(agent, offers)).sum(axis=1).mean())
    if agreement < LEAST_AGREEMENT:
        raise InputError(
            f"{definition.name} cannot be frozen: without its training rows only {agreement:.0%} of its choices "
            f"would stay, and {LEAST_AGREEMENT:.0%} must. Train it on more rows, or choose a linear policy or a tree."
        )
    note(f"The frozen policy holds no training rows, and {agreement:.1%} of its choices stay the same.")
    definition = replace(without_seen_texts(definition), frozen=True, agreement=agreement)
    return policy._replace(definition=definition, agent=agent, history=History(policy.history.updates))


def _comparison_offers(contexts: Floats, catalogue: Catalogue) -> Offers:
    """Sample the rounds to compare choices on: some of these contexts, each with all the arms or a few items."""
    rng = np.random.default_rng(0)
    contexts = contexts[rng.permutation(len(contexts))[:_COMPARED_ROWS]]
    if not catalogue.items:
        return Offers(contexts, catalogue)
    width = min(len(catalogue), _COMPARED_ITEMS)
    offered = np.array([rng.choice(len(catalogue), width, replace=False) for _ in contexts])
    if catalogue.features is not None:
        return Offers(contexts, catalogue, offered)
    # These items have no fixed features. Encoded features are standardised, so normal draws stand in for them.
    return Offers(
        contexts, catalogue, offered, options=rng.standard_normal((*offered.shape, catalogue.n_features))
    )


def _probabilities(agent: Agent, offers: Offers | None) -> Floats:
    """Return each row's probabilities of the arms, leaving the agent's random generators as they were."""
    if offers is None:  # the agent holds no rows, so the agreement is 1
        return np.ones((1, 1))
    states = [generator.bit_generator.state for generator in agent.generators]
    choices = agent.decide_transformed(offers)
    agent.set_generators(states)  # so that it gets the same draws before and after freezing
    return choices.known_probabilities()
