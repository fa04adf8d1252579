"""Converts contexts, offers and policies' descriptions to the JSON that the database holds."""

import hashlib
import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from functools import cached_property
from itertools import accumulate, pairwise
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from cbandit.core.errors import InputError
from cbandit.core.wording import fold, listing
from cbandit.serving.definition import Definition
from cbandit.tables.encoding.column import is_blank
from cbandit.tables.encoding.items import ItemEncoding

Row = dict[str, Any]
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def to_json(value: Any) -> str:
    """Write a value as standard JSON. A missing value of any kind is null, and a type that JSON lacks is text."""
    try:
        return _encode(value)
    except TypeError, ValueError:
        return _encode(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return _plain(value.tolist())
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    if is_blank(value):
        return None
    if isinstance(value, str | int):
        return value
    if isinstance(value, np.bool_ | np.integer):
        return value.item()
    if isinstance(value, Real | Decimal) and math.isfinite(value):
        return float(value)
    return value.isoformat() if isinstance(value, date | time) else str(value)


@dataclass(frozen=True)
class ItemTable:
    """The items of a call or of a policy, with their features as they were then."""

    ids: list[Any] | None  # None for options that are known only by their positions
    rows: list[Row]

    @classmethod
    def of_call(cls, rows: list[Row], encoding: ItemEncoding) -> Self:
        """Make the table of items that a policy with this encoding has accepted."""
        from cbandit.serving.items import key_column

        if encoding.key is None:
            return cls(None, rows)
        names = {str(name): name for name in rows[0]}
        key = encoding.key if encoding.key in rows[0] else names[key_column(list(names), encoding)]
        features = [{name: value for name, value in row.items() if name != key} for row in rows]
        return cls([row[key] for row in rows], features)

    @classmethod
    def of_policy(cls, definition: Definition) -> Self | None:
        """Make the table of a policy's own items, by decoding their features. Returns None if it has none."""
        features = definition.item_features
        if definition.items is None or definition.items.key is None:
            return None
        parts = definition.items.encoder.parts
        if features is None and parts:
            return None
        rows: list[Row] = [{} for _ in definition.arms.actions]
        bounds = pairwise(accumulate((len(part.features) for part in parts), initial=0))
        for part, (start, stop) in zip(parts, bounds, strict=True):
            assert features is not None
            for row, value in zip(rows, part.decode(features[:, start:stop]), strict=True):
                row[part.column] = value
        return cls(list(definition.arms.actions), rows)

    @cached_property
    def content(self) -> str:
        return to_json({"ids": self.ids, "rows": self.rows})

    @cached_property
    def checksum(self) -> str:
        return hashlib.sha256(self.content.encode()).hexdigest()[:32]


def item_rows(items: Any) -> list[Row]:
    """Return any table of items as a list of dicts."""
    if isinstance(items, list) and {*map(type, items)} == {dict}:
        return items
    if isinstance(items, str | os.PathLike):
        raise InputError("items: a deployment takes a data frame or a list of dicts, and not a file.")
    from cbandit.serving.items import item_frame

    frame = item_frame(items)
    names = frame.columns.tolist()
    return [dict(zip(names, cells, strict=True)) for cells in frame.to_numpy(object).tolist()]


class Version(NamedTuple):
    """What the database keeps of a policy that was served, so that its decisions can be read without its file."""

    name: str
    arms: list[Any] | None  # None for a policy on items
    item_table: str | None  # the checksum of its own items, if it has any
    item: str | None  # the name of the items' column of ids
    listing_keys: list[str]  # the keys of a context that may list its available arms
    minimize: bool
    costs: dict[str, float | str]  # a number, or a key of the context
    cost_weight: float = 1.0

    @classmethod
    def of(cls, definition: Definition, own_items: ItemTable | None) -> Self:
        arms = definition.arms
        return cls(
            name=definition.name,
            arms=None if definition.items else list(arms.actions),
            item_table=own_items.checksum if own_items else None,
            item=definition.items.key if definition.items else None,
            listing_keys=[name for name, _ in definition.availability_columns],
            minimize=arms.sign < 0,
            costs={name: cost for name, cost in zip(arms.names, arms.costs, strict=True) if cost}
            | arms.cost_columns,
            cost_weight=arms.cost_weight,
        )

    def refuse_unrelated(self, others: Iterable[Version], database: str) -> None:
        """Raise InputError if the others plainly make another kind of decision, since none has any of its arms."""
        their_arms = {fold(str(arm)): str(arm) for other in others for arm in other.arms or ()}
        if self.arms and their_arms and their_arms.keys().isdisjoint(fold(str(arm)) for arm in self.arms):
            raise InputError(
                f"{database} holds decisions among {listing(their_arms.values())}, and this policy chooses among "
                f"{listing(map(str, self.arms))}. Give each kind of decision a database of its own."
            )
