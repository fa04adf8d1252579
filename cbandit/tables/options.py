"""Reads the ids and features of a long table, which has a row for each option of each round."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ITEMS
from cbandit.tables.columns import natural_order

_MOST_NATURALLY_SORTED = 10_000  # more ids than this are sorted as plain text, which is quicker


def require_filled(labels: pd.Series[str], fault: str) -> None:
    """Refuse the first blank label, with `fault` as the reason."""
    if (blank := labels.isna()).any():
        raise InputError(f"Column {labels.name!r}, row {blank.idxmax()}: {fault}")


def item_places(labels: pd.Series[str]) -> tuple[Ints, tuple[str, ...]]:
    """Return each row's index in the catalogue of items, and the catalogue's sorted ids. No label may be blank."""
    distinct = labels.unique()
    if len(distinct) > MAX_ITEMS:
        raise InputError(
            f"Column {labels.name!r} names {len(distinct):,} items, and the limit is {MAX_ITEMS:,}. "
            "Leave the ids out, and options are known by their features alone."
        )
    ids = natural_order(distinct) if len(distinct) <= _MOST_NATURALLY_SORTED else tuple(sorted(distinct))
    return pd.Index(ids).get_indexer(pd.Index(labels)).astype(np.int64), ids


def first_rows(groups: Ints) -> Ints:
    """Return the first row of each group. The groups must be numbered from 0, with no number left out."""
    return np.unique(groups, return_index=True)[1]


def constant_within(frame: pd.DataFrame, groups: Ints) -> Sequence[str]:
    """Return the columns that have a single value within each group. A blank counts as a value."""
    first_of_group = first_rows(groups)[groups]
    factorized = {name: frame[name].factorize()[0] for name in frame.columns}
    return [name for name, codes in factorized.items() if (codes == codes[first_of_group]).all()]


def fixed_features(features: Floats, places: Ints) -> Floats | None:
    """Return the items' (K, m) features, or None if any item's features differ between its rows.

    `features` is (n, m), and `places` gives each row's item.
    """
    by_item = features[first_rows(places)]
    are_fixed = all((features[:, k] == by_item[places, k]).all() for k in range(by_item.shape[1]))
    return by_item if are_fixed else None
