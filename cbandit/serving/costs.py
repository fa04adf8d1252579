"""Reads the costs that differ by row, from a batch or from one context."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.wording import fold
from cbandit.serving.arms import Arms
from cbandit.serving.contexts import read_reward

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
