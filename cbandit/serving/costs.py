"""Reads the costs that differ by row, from a batch or from one context, and sets a policy's cost limit."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.budget import Budget
from cbandit.core.errors import InputError
from cbandit.core.wording import fold
from cbandit.serving.arms import Arms
from cbandit.serving.contexts import read_reward
from cbandit.tables.arms import with_cost_limit

if TYPE_CHECKING:
    from cbandit.serving.batches import Batch


def _columns(arms: Arms) -> Iterator[tuple[int, str]]:
    """Yield the place and the column of each arm whose cost is a column."""
    for name, column in arms.cost_columns.items():
        if (place := arms.finder.find(name)) is not None:
            yield place, column


def costs_in_batch(batch: Batch, arms: Arms, needed: Ints | None) -> Floats | None:
    """Return the (n, K) costs that differ by row, or None if there are none.

    `needed` holds the (n, width) arms whose costs each row must have, or is None for all. Others may count as 0.
    """
    from cbandit.tables.costs import read_cost_column

    if not arms.cost_columns:
        return None
    costs = np.zeros((len(batch), len(arms.names)))
    for place, column in _columns(arms):
        is_needed = np.ones(len(batch), bool) if needed is None else (needed == place).any(axis=1)
        if is_needed.any() or batch.named(column):
            name = arms.names[place]
            costs[:, place] = read_cost_column(
                batch.numbers(column, f"The cost of {name!r}"), name, is_needed
            )
    return costs


def cost_table(batch: Batch, arms: Arms, offered: Ints | None, budget: Budget | None) -> Floats | None:
    """Return every arm's whole cost in each row, (n, K), if there is a cost limit to hold the batch to."""
    if budget is None or budget.cost_limit is None:
        return None
    by_row = costs_in_batch(batch, arms, offered)
    return np.asarray(arms.costs + (np.zeros((len(batch), 1)) if by_row is None else by_row))


def limited(budget: Budget | None, arms: Arms, limit: float | None) -> Budget | None:
    """Return a policy's budget with this cost limit. Without a baseline, the arm of least fixed cost becomes one."""
    if limit is None or limit == math.inf:
        return budget and with_cost_limit(budget, None)
    if not arms.cost_columns and not any(arms.costs):
        raise InputError(f"cost_limit = {limit}: no arm of this policy has a cost.")
    cheapest = min(
        range(len(arms.names)), key=lambda arm: (arms.names[arm] in arms.cost_columns, arms.costs[arm])
    )
    return with_cost_limit(budget or Budget(cheapest), limit)


def costs_in_context(context: Mapping[str, Any], arms: Arms, needed: list[int] | None) -> Floats | None:
    """Return the (1, K) costs in one context, as `costs_in_batch` does."""
    if not arms.cost_columns:
        return None
    given = {fold(str(key)): value for key, value in context.items()}
    costs = np.zeros((1, len(arms.names)))
    for place, column in _columns(arms):
        if needed is None or place in needed:
            try:
                costs[0, place] = read_reward(given.get(fold(column), math.nan))
            except InputError:
                raise InputError(
                    f"The context needs a number under {column!r}, for what {arms.names[place]!r} would cost."
                ) from None
    return costs
