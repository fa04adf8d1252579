"""Reads which task, such as a campaign, each of a table's rounds belongs to."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbandit.core.arrays import Ints
from cbandit.core.errors import InputError
from cbandit.tables.columns import find_column
from cbandit.tables.outcomes import refuse_rows
from cbandit.tables.reading.sheet import Sheet

_FEWEST_ROUNDS = 2  # in a task, on average


@dataclass(frozen=True)
class TableTasks:
    """The tasks of a table's rounds, with a note on their number and sizes."""

    codes: Ints  # (rounds,): each round's task. Tasks are numbered in the order of their first rows
    shortest: int  # the rounds in the shortest task
    note: str


def load_tasks(sheet: Sheet, column: str, rows: pd.Index, round_column: str | None) -> TableTasks:
    """Read and check the column of tasks.

    `rows` has the first row of each round that is played. `round_column` is given for a long table, in which all of a
    round's rows must have the same task.
    """
    labels = sheet.labels(column)
    by_round = labels.loc[rows]
    refuse_rows(by_round, by_round.isna().to_numpy(), "the task is blank", "Fill it in, or remove the row.")
    if round_column is not None:
        rounds = sheet.labels(find_column(sheet.frame, round_column, "environment.round"))
        differs = labels.notna() & (labels != labels.groupby(rounds).transform("first"))
        refuse_rows(labels, differs.to_numpy(), "the task changes within a round", "Give a round one task.")
    codes = by_round.factorize()[0].astype(np.int64)
    sizes = np.bincount(codes)
    if len(sizes) == 1:
        raise InputError(
            f"environment.task: {column!r} is {by_round.iloc[0]!r} in every row. Give two tasks or more."
        )
    if sizes.mean() < _FEWEST_ROUNDS:
        raise InputError(
            f"environment.task: {column!r} would make {len(sizes):,} tasks from {len(codes):,} rounds. "
            "Name a column that groups the rounds, such as a campaign."
        )
    size = f"{sizes.min():,}" if sizes.min() == sizes.max() else f"{sizes.min():,} to {sizes.max():,}"
    return TableTasks(codes, int(sizes.min()), f"{len(sizes):,} tasks from {column}, each of {size} rounds.")
