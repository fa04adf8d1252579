"""Cuts a column's values into a few segments, in each of which gains are reported."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cbandit.core.arrays import Ints
from cbandit.logs.reading.times import Times
from cbandit.tables.columns import natural_order

MOST_SEGMENTS = 12


class Segments(NamedTuple):
    """The segments of one column, and the segment that each row is in."""

    names: list[str]
    members: Ints  # (n,): indices into `names`


def cut_segments(column: pd.Series, labels: pd.Series[str], counts: Ints, dates: Times | None) -> Segments:
    """Make a segment of each value of a column, if there are at most MOST_SEGMENTS.

    Otherwise numbers and dates are cut at their quartiles, and other columns keep their commonest values and put the
    rest in "(other)". `labels` is the column as text, and `dates` is the column as times if it holds dates.
    """
    if column.nunique() > MOST_SEGMENTS and (dates or pd.api.types.is_numeric_dtype(column)):
        values = dates.values if dates else column.to_numpy(np.float64)
        known = ~np.isnan(values)
        label = dates.label if dates else "{:.7g}".format
        edges = np.quantile(values[known], [0.25, 0.5, 0.75], method="inverted_cdf", weights=counts[known])
        quarters = np.where(known, np.searchsorted(edges, values), -1)
        ranges = pd.Series(values[known]).groupby(quarters[known]).agg(["min", "max"])
        names = {q: " to ".join(dict.fromkeys(map(label, ends))) for q, *ends in ranges.itertuples()}
        labels = pd.Series(quarters).map(names)
        order = list(dict.fromkeys(names.values()))
    else:
        sizes = pd.Series(counts).groupby(labels.to_numpy()).sum()
        order = list(natural_order(map(str, sizes.nlargest(MOST_SEGMENTS).index)))
        labels = labels.where(labels.isin(order) | labels.isna(), "(other)")
    labels = labels.fillna("(blank)")
    order += [name for name in ("(other)", "(blank)") if name not in order and (labels == name).any()]
    return Segments(order, pd.Index(order).get_indexer(pd.Index(labels)).astype(np.int64))
