"""Encodes the features, and checks the ids, of a table that has a row for each item."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ITEMS
from cbandit.tables.encoding.column import NO_REQUESTS, Requests
from cbandit.tables.encoding.encoder import Encoder

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class ItemEncoding:
    """How to read a table of items: which column holds their ids, and how the others become features."""

    key: str | None  # the column of ids. None if options have no ids, and so are never offered twice
    encoder: Encoder

    @classmethod
    def fit(cls, frame: pd.DataFrame, key: str | None, requests: Requests = NO_REQUESTS) -> Self:
        """Fit an encoder to every column but `key`, and to that too if it is named as text, as a title may be.

        A category gets flags for its commonest levels and never a code, which no model of items reads.
        """
        import pandas as pd

        from cbandit.tables.encoding.column import ID_NAME, SERIAL_NAME
        from cbandit.tables.reading.layout import UNNAMED

        frame = frame.drop(columns=[key] if key in frame.columns and key not in requests.text else [])

        def is_measured(name: str) -> bool:
            """Return whether a column is a measurement, such as a price, even if its values never repeat."""
            named_as_id = ID_NAME.search(name) or SERIAL_NAME.search(name) or UNNAMED.fullmatch(name)
            return pd.api.types.is_numeric_dtype(frame[name]) and not named_as_id

        return cls(
            key,
            Encoder.fit(
                frame, replace(requests, examples=list(filter(is_measured, frame.columns)))
            ).one_hot(),
        )


def check_ids(ids: pd.Series[Any], source: str) -> None:
    """Refuse a table of items with a blank or repeated id, or with too many rows. `source` names it in errors."""
    if len(ids) > MAX_ITEMS:
        raise InputError(f"{source} has {len(ids):,} items, and the limit is {MAX_ITEMS:,}.")
    if (blank := ids.isna()).any():
        raise InputError(f"{source}, row {blank.idxmax()}: the item's {ids.name!r} is blank.")
    if (repeated := ids.duplicated().to_numpy()).any():
        name = ids[repeated].tolist()[0]
        first, second = ids.index[ids == name][:2]
        raise InputError(
            f"{source}, row {second}: the item {name!r} is already in row {first}. List it once."
        )
