"""From an agent's choices to decisions: among the supported arms, with exploration, and within a budget."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.budget import Budget
from cbandit.core.errors import InputError
from cbandit.core.offers import NO_ARM, Offers
from cbandit.logs.support import Support
from cbandit.serving.options import Options


class Decisions(NamedTuple):
    """The decisions for n rows."""

    arms: Ints
    propensities: Floats
    scores: Floats  # expected net rewards, with NaN for an arm that the policy could not choose


def with_exploration[Chance: (float, Floats)](own: Chance, uniform: Chance, explore: float) -> Chance:
    """An arm's probability when a share `explore` of decisions is uniform over the available arms.

    Exploration also reaches unsupported arms, so that the next log can support them.
    """
    return (1 - explore) * own + explore * uniform


def supported(support: Support | None, options: Options, available: Offers) -> Offers:
    """The available arms that the training log supports in each row. A row with none keeps all of its arms."""
    if support is None:
        return available
    filled, places = available.arms != NO_ARM, options.places_in_policy(available.arms)
    kept = filled & ~support.closed_at(available.contexts, places)
    for wider in (filled & ~support.untried(places), filled):
        kept = np.where(kept.any(axis=1, keepdims=True), kept, wider)
    return available.only(kept)


def decide_one(
    agent: Agent, explore: float, context: Floats, offered: list[int] | None
) -> tuple[int, float, list[float]]:
    """`decide` for one context and fixed arms, without making arrays. Returns a slot, its propensity and the scores."""
    slot, chances, scores = agent.decide_row(context, offered)
    if explore and agent.rng.random() < explore:
        slot = int(agent.rng.random() * len(chances))
    propensity = with_exploration(chances[slot] if explore < 1 else 0.0, 1 / len(chances), explore)
    return slot, 1.0 if propensity > 1 else propensity, scores


def decide(agent: Agent, explore: float, allowed: Offers, available: Offers) -> Decisions:
    """The agent chooses among the `allowed` arms, and exploration among all. Scores go by the slots of `allowed`."""
    choices = agent.decide(allowed)
    arms = allowed.arms_at(choices.slots)
    if explore:
        explores = agent.rng.random(len(arms)) < explore
        arms = np.where(explores, available.arms_at(agent.rng.integers(available.counts)), arms)
    own = np.where((allowed.arms == arms[:, None]) & (explore < 1), choices.probabilities, 0).sum(axis=1)
    return Decisions(
        arms, np.minimum(with_exploration(own, 1 / available.counts, explore), 1), choices.scores
    )


def decide_within_budget(
    agent: Agent, explore: float, budget: Budget, chunks: Iterable[tuple[Offers, Offers]]
) -> Decisions:
    """`decide` for rows that compete for a budget, so that all are scored before any is decided. Scores go by arm."""
    found = []
    for allowed, available in chunks:
        choices = agent.decide(allowed)
        is_available = available.by_arm(np.ones(available.arms.shape)) > 0
        found.append((*choices.by_arm(allowed), is_available, ~np.isnan(choices.probabilities[:, 0])))
    own, scores, is_available, has_propensity = map(np.concatenate, zip(*found, strict=True))
    most = int(budget.share * len(own) + 1e-9)
    chances = _affordable(budget, most, own, scores, is_available, explore)
    arms = _draw_systematically(budget, most, chances, agent.rng)
    propensities = np.minimum(chances[np.arange(len(arms)), arms], 1)
    return Decisions(arms, np.where(has_propensity | (explore == 1), propensities, np.nan), scores)


def _affordable(
    budget: Budget, most: int, own: Floats, scores: Floats, available: Bools, explore: float
) -> Floats:
    """Each arm's probability, so that `most` rows are treated at most on average. Exploration is paid for first."""
    has_baseline = available[:, budget.baseline]
    forced = int((~has_baseline).sum())
    uniform = available / available.sum(axis=1, keepdims=True)
    cost = budget.treated(uniform[has_baseline]).sum()
    allows = f"budget = {budget.share:g}: it allows {most:,} of the {len(own):,} rows another arm than the baseline"
    if forced > most:
        raise InputError(f"{allows}, which is not available in {forced:,}. Raise the budget.")
    if (left := most - forced - explore * cost) < -1e-9:
        raise InputError(
            f"{allows}, and exploring alone would take {explore * cost:,.1f}. Raise the budget, or explore "
            f"at most {np.floor(1000 * (most - forced) / cost) / 1000:g}."
        )
    if explore < 1 and has_baseline.any():
        rest = Budget(budget.baseline, left / (1 - explore) / has_baseline.sum())
        own[has_baseline] = rest.rationed(
            own[has_baseline], rest.priorities(own[has_baseline], scores[has_baseline])
        )
    return with_exploration(own, uniform, explore)


def _draw_systematically(budget: Budget, most: int, chances: Floats, rng: np.random.Generator) -> Ints:
    """Systematic sampling (Madow 1949): each row keeps its own probabilities, and at most `most` are treated."""
    order, treated = rng.permutation(len(chances)), np.empty(len(chances), bool)
    ends = np.minimum(np.cumsum(budget.treated(chances)[order]), most)
    treated[order] = np.diff(np.floor(ends + rng.random()), prepend=0) > 0
    others = np.cumsum(chances * (np.arange(chances.shape[1]) != budget.baseline), axis=1)
    arms = (others > rng.random((len(chances), 1)) * others[:, -1:]).argmax(axis=1)
    return np.where(treated, arms, budget.baseline)
