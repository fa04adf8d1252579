"""Reads the other outcomes that count in a policy's reward, for an update."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError
from cbandit.core.wording import fold
from cbandit.serving.contexts import read_reward

if TYPE_CHECKING:
    from cbandit.serving.batches import Batch


def weighed_one(weights: Mapping[str, float], outcomes: Mapping[str, Any] | None) -> float:
    """Return what one decision's other outcomes add to its reward."""
    given = {fold(str(name)): value for name, value in (outcomes or {}).items()}
    total = 0.0
    for name, weight in weights.items():
        try:
            total += weight * read_reward(given.get(fold(name)))
        except InputError:
            raise InputError(
                f"This policy's reward counts {weight:g} × {name!r}. Give a number for it, "
                f"as in outcomes={{{name!r}: 0}}."
            ) from None
    return total


def weighed_batch(weights: Mapping[str, float], batch: Batch) -> Floats | float:
    """Return what each row's other outcomes add to its reward."""
    from cbandit.tables.outcomes import read_rewards

    total: Floats | float = 0.0
    for name, weight in weights.items():
        if not batch.named(name):
            raise InputError(
                f"This policy's reward counts {weight:g} × {name!r}, which these rows lack. If their rewards "
                "already count it, give --outcomes-included, or outcomes_included=True."
            )
        total = total + weight * read_rewards(batch.numbers(name, "outcomes"), "outcome")
    return total
