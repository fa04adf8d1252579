"""The user's own policies, written as columns of the log."""

from collections.abc import Mapping

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError, suggest
from cbandit.problems.log.settings import rounding_error
from cbandit.tables.cells import find_arm, refuse_rows
from cbandit.tables.columns import find_column, listing, numbers
from cbandit.tables.reading import Sheet

Candidate = str | Mapping[str, str]
"""A column of actions, or a column of probabilities for each arm."""


def candidate_columns(sheet: Sheet, name: str, candidate: Candidate) -> list[str]:
    written = [candidate] if isinstance(candidate, str) else candidate.values()
    return [find_column(sheet.frame, column, f"environment.candidates.{name}") for column in written]


def read_candidate(sheet: Sheet, name: str, candidate: Candidate, arms: tuple[str, ...]) -> Floats:
    """(n, K): its probability of each arm in each row. An arm that has no column has none."""
    key, columns = f"environment.candidates.{name}", candidate_columns(sheet, name, candidate)
    chances = np.zeros((len(sheet.frame), len(arms)))

    def place(arm: str, where: str) -> int:
        if (found := find_arm(arm, arms)) is None:
            raise InputError(
                f"{where}: the log never shows the arm {arm!r}, so it cannot tell what that arm earns. "
                f"{suggest(arm, arms)}"
            )
        return found

    if isinstance(candidate, str):
        labels = sheet.labels(columns[0])
        remedy = f"The candidate {name!r} needs an arm in every row."
        refuse_rows(labels, labels.isna().to_numpy(), "the action is missing", remedy)
        codes, distinct = labels.factorize()
        firsts = labels.index[np.unique(codes, return_index=True)[1]]
        places = [
            place(arm, f"{key}: column {columns[0]!r}, row {row}")
            for arm, row in zip(distinct, firsts, strict=True)
        ]
        chances[np.arange(len(codes)), np.take(places, codes)] = 1
        return chances

    for arm, column in zip(candidate, columns, strict=True):
        values = numbers(sheet.frame[column])
        odd, remedy = ~((values >= 0) & (values <= 1)), f"The candidate {name!r} needs one in every row."
        refuse_rows(sheet.frame[column], odd, "this is not a probability from 0 to 1", remedy)
        chances[:, place(arm, key)] += values
    totals = chances.sum(axis=1)
    if (odd := np.abs(totals - 1) > rounding_error(len(columns))).any():
        raise InputError(
            f"{key}: in row {sheet.frame.index[odd][0]} the probabilities in {listing(columns)} sum to "
            f"{totals[odd][0]:g}, and not to 1. Give a column for every arm that it may choose."
        )
    return np.asarray(chances / totals[:, None])
