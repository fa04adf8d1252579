"""Turns an agent's choices into decisions: keeps to the supported arms, adds exploration, and applies a budget.

Under a budget, a row is "treated" if it gets another arm than the baseline.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.budget import Budget
from cbandit.core.errors import InputError
from cbandit.core.offers import NO_ARM, Offers
from cbandit.logs.support import Support
from cbandit.serving.exploring import Explorer, with_exploration
from cbandit.serving.options import Options
from cbandit.serving.spending import chances_within_limit, draw_evenly


class Decisions(NamedTuple):
    """The decisions for n rows."""

    arms: Ints
    propensities: Floats
    scores: Floats  # expected net rewards, with NaN for an arm that the policy could not choose


def supported(support: Support | None, options: Options, available: Offers) -> Offers:
    """Narrow each row's available arms to those that the training log supports in its context.

    A row that would be left with none keeps the arms that the log tried anywhere or, failing that, all of its arms.
    """
    if support is None:
        return available
    filled = available.arms != NO_ARM
    places = options.places_in_policy(available.arms)
    kept = filled & ~support.unsupported_at(available.contexts, places)
    for fallback in (filled & ~support.untried(places), filled):
        kept = np.where(kept.any(axis=1, keepdims=True), kept, fallback)
    return available.only(kept)


def decide_one(
    explorer: Explorer, context: Floats, offered: list[int] | None
) -> tuple[int, float, list[float]]:
    """Decide for one context and fixed arms, as `decide` does but without making arrays.

    Returns the chosen arm's position among those offered, its propensity, and the offered arms' scores.
    """
    agent = explorer.agent
    explore = explorer.random_share
    slot, chances, scores = agent.decide_row(context, offered)
    if explore and agent.rng.random() < explore:
        slot = int(agent.rng.random() * len(chances))
    propensity = with_exploration(chances[slot] if explore < 1 else 0.0, 1 / len(chances), explore)
    return slot, 1.0 if propensity > 1 else propensity, scores


def decide(explorer: Explorer, allowed: Offers, available: Offers) -> Decisions:
    """Choose an arm for each row: the agent's choice among `allowed` or, when exploring, any arm in `available`.

    The scores have a column for each slot of `allowed`.
    """
    agent = explorer.agent
    explore = explorer.random_share
    choices = explorer.decide(allowed)
    arms = allowed.arms_at(choices.slots)
    if explore:
        explores = agent.rng.random(len(arms)) < explore
        arms = np.where(explores, available.arms_at(agent.rng.integers(available.counts)), arms)
    # With explore = 1 the agent's probabilities play no part, and any NaN among them must not spread.
    is_counted = (allowed.arms == arms[:, None]) & (explore < 1)
    agent_chances = np.where(is_counted, choices.probabilities, 0).sum(axis=1)
    propensities = np.minimum(with_exploration(agent_chances, 1 / available.counts, explore), 1)
    return Decisions(arms, propensities, choices.scores)


class Chances(NamedTuple):
    """How a policy would decide n rows, with a column for each of K arms."""

    probabilities: Floats
    scores: Floats
    # (n,): false where a user's class returned a bare arm, whose probability is then given as if it were certain.
    are_exact: Bools


def decide_within_budget(
    explorer: Explorer, budget: Budget, chunks: Iterable[tuple[Offers, Offers]], costs: Floats | None = None
) -> Decisions:
    """Choose an arm for each row, within the budget or the cost limit. See `chances_of`."""
    chances, scores, are_exact = chances_of(explorer, budget, chunks, costs)
    if costs is not None:
        arms = draw_evenly(chances, costs, explorer.agent.rng)
    else:
        arms = _draw_systematically(budget, _most_treated(budget, len(chances)), chances, explorer.agent.rng)
    propensities = np.minimum(chances[np.arange(len(arms)), arms], 1)
    return Decisions(arms, np.where(are_exact, propensities, np.nan), scores)


def _most_treated(budget: Budget, n_rows: int) -> int:
    return int(budget.share * n_rows + 1e-9)  # 0.29 × 100 is just under 29 in floats


def chances_of(
    explorer: Explorer,
    budget: Budget | None,
    chunks: Iterable[tuple[Offers, Offers]],
    costs: Floats | None = None,
) -> Chances:
    """Work out every arm's probability in each row, with exploration and any budget.

    The rows compete for a budget, so all are scored first. Each chunk is (allowed, available), as for `decide`.
    A cost limit needs the (n, K) `costs`.
    """
    explore = explorer.random_share
    by_chunk = []
    for allowed, available in chunks:
        choices = explorer.decide(allowed)
        is_available = available.by_arm(np.ones(available.arms.shape)) > 0
        by_chunk.append((*choices.by_arm(allowed), is_available, ~np.isnan(choices.probabilities[:, 0])))
    agent_chances, scores, is_available, has_propensity = map(np.concatenate, zip(*by_chunk, strict=True))
    if budget and budget.cost_limit is not None:
        assert costs is not None
        costs = np.where(is_available, costs, np.nan)
        chances = chances_within_limit(budget.cost_limit, agent_chances, scores, costs, explore)
    elif budget and budget.binds:
        most_treated = _most_treated(budget, len(agent_chances))
        chances = _chances_within_budget(budget, most_treated, agent_chances, scores, is_available, explore)
    else:
        chances = with_exploration(
            agent_chances, is_available / is_available.sum(axis=1, keepdims=True), explore
        )
    return Chances(chances, scores, has_propensity | (explore == 1))


def _chances_within_budget(
    budget: Budget, most_treated: int, agent_chances: Floats, scores: Floats, available: Bools, explore: float
) -> Floats:
    """Return (n, K) probabilities under which the expected number of treated rows is at most `most_treated`.

    Rows that are not offered the baseline are paid for first, and then exploration. The rest of the budget goes to
    the rows that are expected to gain most.
    """
    has_baseline = available[:, budget.baseline]
    n_forced = int((~has_baseline).sum())
    uniform = available / available.sum(axis=1, keepdims=True)
    treated_if_uniform = budget.treated(uniform[has_baseline]).sum()
    allowance = (
        f"budget = {budget.share:g}: it allows {most_treated:,} of the {len(agent_chances):,} rows another arm "
        "than the baseline"
    )
    if n_forced > most_treated:
        raise InputError(f"{allowance}, which is not available in {n_forced:,}. Raise the budget.")
    remaining = most_treated - n_forced - explore * treated_if_uniform
    if remaining < -1e-9:
        most_explore = np.floor(1000 * (most_treated - n_forced) / treated_if_uniform) / 1000
        raise InputError(
            f"{allowance}, and exploring alone would take {explore * treated_if_uniform:,.1f}. Raise the "
            f"budget, or explore at most {most_explore:g}."
        )
    if explore < 1 and has_baseline.any():
        # An untried arm has no score. It is ranked as the row's best, so that the budget does not shut it out.
        scores = np.where(
            np.isnan(scores) & (agent_chances > 0), np.fmax.reduce(scores, axis=1)[:, None], scores
        )
        agent_budget = Budget(budget.baseline, remaining / (1 - explore) / has_baseline.sum())
        agent_chances[has_baseline] = agent_budget.rationed(
            agent_chances[has_baseline],
            agent_budget.priorities(agent_chances[has_baseline], scores[has_baseline]),
        )
    return with_exploration(agent_chances, uniform, explore)


def _draw_systematically(
    budget: Budget, most_treated: int, chances: Floats, rng: np.random.Generator
) -> Ints:
    """Draw an arm for each row, picking the treated rows by systematic sampling (Madow 1949) in a random order.

    Each row keeps its own probabilities, and yet the number of treated rows never exceeds `most_treated`.
    """
    order = rng.permutation(len(chances))
    treated = np.empty(len(chances), bool)
    cumulative_treated = np.minimum(np.cumsum(budget.treated(chances)[order]), most_treated)
    treated[order] = np.diff(np.floor(cumulative_treated + rng.random()), prepend=0) > 0
    cumulative_by_arm = np.cumsum(chances * (np.arange(chances.shape[1]) != budget.baseline), axis=1)
    arms = (cumulative_by_arm > rng.random((len(chances), 1)) * cumulative_by_arm[:, -1:]).argmax(axis=1)
    return np.where(treated, arms, budget.baseline)
