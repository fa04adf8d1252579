"""Reads a column that holds what an arm would cost in each row."""

import numpy as np
import pandas as pd

from cbandit.core.arrays import LARGEST, Bools, Floats
from cbandit.tables.columns import numbers
from cbandit.tables.outcomes import refuse_rows


def read_cost_column(column: pd.Series, arm: str, needed: Bools) -> Floats:
    """Read an arm's cost in each row. Only a row that `needed` does not mark may be blank, and then it counts as 0."""
    values = numbers(column)
    remedy = f"Give what {arm!r} would cost in every row that may get it, whichever arm the row did get."
    refuse_rows(column, np.isnan(values) & needed, "the cost is missing", remedy)
    refuse_rows(column, np.abs(values) > LARGEST, "the cost is beyond ±1e100", "Rescale the column.")
    return np.nan_to_num(values)
