"""From an agent's choices to decisions: within what its log could judge, with exploring, and under a budget."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.core.arrays import Floats, Ints
from cbandit.core.budget import Budget
from cbandit.core.offers import NO_ARM, Offers
from cbandit.serving.definition import Blueprint
from cbandit.serving.options import Menu


class Decisions(NamedTuple):
    """For n rows."""

    arms: Ints
    propensities: Floats
    scores: Floats  # (n, K), with NaN for an arm that was not open. (n, 0) if nobody asked


def opened(blueprint: Blueprint, menu: Menu, every: Offers) -> Offers:
    """What is open to the policy itself: the available arms that its log could judge, if there are any."""
    if blueprint.support is None:
        return every
    available, places = every.arms != NO_ARM, menu.own_places(every.arms)
    kept = available & ~blueprint.support.closed_at(every.contexts, places)
    for wider in (available & ~blueprint.support.untried(places), available):
        kept = np.where(kept.any(axis=1, keepdims=True), kept, wider)
    return every.only(kept)


def decide(agent: Agent, explore: float, own: Offers, every: Offers) -> Decisions:
    """Exploring reaches every available arm, so that the next log can judge the others.

    The scores are net rewards, by the slots of `own`.
    """
    choices = agent.decide(own)
    arms = own.arms_at(choices.slots)
    if explore:
        explores = agent.rng.random(len(arms)) < explore
        arms = np.where(explores, every.arms_at(agent.rng.integers(every.counts)), arms)
    chances = (
        np.where(own.arms == arms[:, None], choices.probabilities, 0).sum(axis=1) if explore < 1 else 0.0
    )
    return Decisions(arms, np.minimum((1 - explore) * chances + explore / every.counts, 1), choices.scores)


def decide_within(
    agent: Agent, explore: float, budget: Budget, parts: Iterable[tuple[Offers, Offers]]
) -> Decisions:
    """Every row is scored before any is decided, since they compete for the budget. The scores are by arm."""
    found = []
    for own, every in parts:
        choices = agent.decide(own)
        available = every.by_arm(np.ones(every.arms.shape)) > 0
        found.append((*choices.by_arm(own), available, ~np.isnan(choices.probabilities[:, 0])))
    chances, net, available, told = map(np.concatenate, zip(*found, strict=True))
    arms, propensities = budget.spend(chances, net, available, explore, agent.rng)
    return Decisions(arms, np.where(told | (explore == 1), propensities, np.nan), net)
