"""Rows that describe options: the checks on their ids, and their features."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ITEMS
from cbandit.tables.columns import natural_order

_MOST_SORTED = 10_000


def require_filled(labels: pd.Series[str], fault: str) -> None:
    if (blank := labels.isna()).any():
        raise InputError(f"Column {labels.name!r}, row {blank.idxmax()}: {fault}")


def item_places(labels: pd.Series[str]) -> tuple[Ints, tuple[str, ...]]:
    """Each row's place in the catalogue, and the catalogue's ids. There must be no blanks."""
    distinct = labels.unique()
    if len(distinct) > MAX_ITEMS:
        raise InputError(
            f"Column {labels.name!r} names {len(distinct):,} items, and the limit is {MAX_ITEMS:,}. "
            "Leave the ids out, and options are known by their features alone."
        )
    ids = natural_order(distinct) if len(distinct) <= _MOST_SORTED else tuple(sorted(distinct))
    return pd.Index(ids).get_indexer(pd.Index(labels)).astype(np.int64), ids


def first_rows(groups: Ints) -> Ints:
    """For groups numbered from 0 with none left out, the first row of each."""
    return np.unique(groups, return_index=True)[1]


def constant_within(frame: pd.DataFrame, groups: Ints) -> Sequence[str]:
    """The columns that have one value in each group. A blank counts as a value."""
    leaders = first_rows(groups)[groups]
    codes = {name: frame[name].factorize()[0] for name in frame.columns}
    return [name for name, own in codes.items() if (own == own[leaders]).all()]


def fixed_features(features: Floats, places: Ints) -> Floats | None:
    """(K, m), if every item has the same features in all its rows."""
    own = features[first_rows(places)]
    return own if all((features[:, k] == own[places, k]).all() for k in range(own.shape[1])) else None
