"""The user's own policies, written as columns of the log."""

from collections.abc import Mapping

import numpy as np

from cbandit.core.arrays import Floats, Ints, rounding_error
from cbandit.core.errors import InputError
from cbandit.core.wording import listing
from cbandit.logs.reading.arms import Arms
from cbandit.logs.reading.cells import logged_arm
from cbandit.tables.arms import ArmNames
from cbandit.tables.columns import find_column, numbers
from cbandit.tables.outcomes import refuse_rows
from cbandit.tables.reading.sheet import Sheet

Candidate = str | Mapping[str, str]
"""A column of actions, or a column of probabilities for each arm."""


def candidate_columns(sheet: Sheet, name: str, candidate: Candidate) -> list[str]:
    written = [candidate] if isinstance(candidate, str) else candidate.values()
    return [find_column(sheet.frame, column, f"environment.candidates.{name}") for column in written]


def read_candidate(sheet: Sheet, name: str, candidate: Candidate, offers: Arms) -> Floats:
    """Its probability of each arm, in the columns of `Arms.layout`. An arm that has no column has none."""
    key, columns = f"environment.candidates.{name}", candidate_columns(sheet, name, candidate)
    arms, chances = offers.catalogue.ids, np.zeros(offers.layout.shape)
    names = ArmNames(arms)

    def give(column: str, places: Ints, shares: Floats) -> None:
        own = offers.layout == places[:, None]
        absent = (shares > 0) & ~own.any(axis=1)
        fault, remedy = (
            f"{arms[places[absent.argmax()]]!r} was not on offer",
            f"The candidate {name!r} must keep to those that were.",
        )
        refuse_rows(sheet.frame[column], absent, fault, remedy)
        chances[:] += own * shares[:, None]

    if isinstance(candidate, str):
        labels = sheet.labels(columns[0])
        remedy = f"The candidate {name!r} needs an arm in every row."
        refuse_rows(labels, labels.isna().to_numpy(), "the action is missing", remedy)
        codes, distinct = labels.factorize()
        firsts = labels.index[np.unique(codes, return_index=True)[1]]
        places = [
            logged_arm(arm, names, f"{key}: column {columns[0]!r}, row {row}")
            for arm, row in zip(distinct, firsts, strict=True)
        ]
        give(columns[0], np.take(places, codes), np.ones(len(codes)))
        return chances

    for arm, column in zip(candidate, columns, strict=True):
        values = numbers(sheet.frame[column])
        odd, remedy = ~((values >= 0) & (values <= 1)), f"The candidate {name!r} needs one in every row."
        refuse_rows(sheet.frame[column], odd, "this is not a probability from 0 to 1", remedy)
        give(column, np.full(len(values), logged_arm(arm, names, key)), values)
    totals = chances.sum(axis=1)
    if (odd := np.abs(totals - 1) > rounding_error(len(columns))).any():
        raise InputError(
            f"{key}: in row {sheet.frame.index[odd][0]} the probabilities in {listing(columns)} sum to "
            f"{totals[odd][0]:g}, and not to 1. Give a column for every arm that it may choose."
        )
    return np.asarray(chances / totals[:, None])
