"""A column's values as a few segments, in each of which gains are reported."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cbandit.core.arrays import Ints
from cbandit.logs.reading.times import Times
from cbandit.tables.columns import natural_order

MOST_SEGMENTS = 12


class Segments(NamedTuple):
    names: list[str]
    members: Ints  # (n,): places in `names`


def cut_segments(column: pd.Series, labels: pd.Series[str], counts: Ints, dates: Times | None) -> Segments:
    """Each value, if they are few. Otherwise quarters of numbers or dates, and the commonest of any other values."""
    if column.nunique() > MOST_SEGMENTS and (dates or pd.api.types.is_numeric_dtype(column)):
        values = dates.values if dates else column.to_numpy(np.float64)
        known, label = ~np.isnan(values), dates.label if dates else "{:.7g}".format
        edges = np.quantile(values[known], [0.25, 0.5, 0.75], method="inverted_cdf", weights=counts[known])
        quarters = np.where(known, np.searchsorted(edges, values), -1)
        ranges = pd.Series(values[known]).groupby(quarters[known]).agg(["min", "max"])
        names = {q: " to ".join(dict.fromkeys(map(label, ends))) for q, *ends in ranges.itertuples()}
        labels, order = pd.Series(quarters).map(names), list(dict.fromkeys(names.values()))
    else:
        sizes = pd.Series(counts).groupby(labels.to_numpy()).sum()
        order = list(natural_order(map(str, sizes.nlargest(MOST_SEGMENTS).index)))
        labels = labels.where(labels.isin(order) | labels.isna(), "(other)")
    labels = labels.fillna("(blank)")
    order += [name for name in ("(other)", "(blank)") if name not in order and (labels == name).any()]
    return Segments(order, pd.Index(order).get_indexer(pd.Index(labels)).astype(np.int64))
