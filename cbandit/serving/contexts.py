"""Reads the context, the reward and the propensity of a single call to `choose` or `update`.

Ordinary values take a quick path that needs no pandas. Any other value goes to the reader that batches and logs use.
"""

import math
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any

from cbandit.core.arrays import LARGEST, SMALLEST_PROPENSITY
from cbandit.core.errors import InputError
from cbandit.core.wording import fold
from cbandit.serving.arms import Arms
from cbandit.serving.definition import Definition
from cbandit.tables.encoding.column import is_blank
from cbandit.tables.offered import lists_arms

Context = Mapping[str, Any]


def as_context(given: Any, definition: Definition) -> Context:
    """Return the context as a mapping. It may be given as a dict, None, or one row of any data frame."""
    context = given if type(given) is dict else _as_mapping(given)
    if definition.lacks_example and context:
        raise InputError(
            "This policy was made with no `example`, so it would ignore the context. Give Policy some typical "
            "contexts as `example`, or pass none here."
        )
    return context


def _as_mapping(context: Any) -> Context:
    if isinstance(context, Mapping):
        return context
    if context is None:
        return {}
    if getattr(context, "ndim", None) == 1 and hasattr(context, "to_dict"):
        return dict(context.to_dict())
    if hasattr(context, "__arrow_c_stream__"):
        from cbandit.tables.reading.frames import as_pandas

        if len(frame := as_pandas(context)) == 1:
            return _as_mapping(frame.to_dict("records")[0])
    raise InputError(
        f"A context is a dict from columns to values, or one row of a data frame, and not a {type(context).__name__} "
        "like this. For many rows, use choose_many or update_many."
    )


def available_in(context: Context, definition: Definition, arms: Arms | None = None) -> Any:
    """Return the available arms that a context lists, or None if it lists none.

    They are looked for under the keys in `Definition.availability_columns`. `arms` stands in for the policy's own
    arms when the call brings items.
    """
    if len(context) == len(definition.encoder.columns) and not definition.available:
        return None  # every key is a feature
    for name, always_lists_arms in definition.availability_columns:
        if (key := _key_named(name, tuple(context))) is not None:
            listed = context[key]  # type: ignore[index]
            if is_blank(listed) or (isinstance(listed, str) and not listed.strip()):
                raise InputError(f"The context's {key!r} is blank, so no arm is available. List its arms.")
            if always_lists_arms or lists_arms([listed], (arms or definition.arms).finder):
                return listed
    return None


@lru_cache(maxsize=256)
def _key_named(name: str, keys: tuple[Hashable, ...]) -> Hashable | None:
    """Return the key that matches this name, ignoring case, or None."""
    return next((key for key in keys if fold(str(key)) == fold(name)), None)


def read_reward(reward: Any) -> float:
    """Return a reward as a float, or raise InputError. It may be written in any way that a log's rewards may."""
    try:
        if abs(number := float(reward)) <= LARGEST:
            return number
    except TypeError, ValueError, OverflowError:
        pass
    from cbandit.tables.outcomes import read_rewards

    return _read_as_column(
        reward, read_rewards, f"The reward {reward!r} is not a number within ±{LARGEST:g}."
    )


def read_propensity(propensity: Any) -> float:
    """Return a propensity as a float in (0, 1], or NaN if it is not known. Raises InputError if it is invalid."""
    if propensity is None:
        return math.nan
    if isinstance(propensity, float) and SMALLEST_PROPENSITY <= propensity <= 1:
        return propensity
    from cbandit.tables.outcomes import read_known_propensities

    message = f"The propensity {propensity!r} is not a number in (0, 1]."
    return _read_as_column(propensity, read_known_propensities, message)


def _read_as_column(value: Any, read: Callable[[Any], Any], message: str) -> float:
    """Read one value with `read`, the reader of a whole column. If that refuses it, raise `message` instead."""
    import pandas as pd

    from cbandit.tables.reading.notation import numbers_in

    try:
        return float(read(numbers_in(pd.Series([value], name="value")))[0])
    except InputError:
        raise InputError(message) from None
