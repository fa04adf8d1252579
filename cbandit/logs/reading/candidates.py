"""Reads the candidates: the user's own policies, which are written as columns of the log."""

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
    """Return the columns of the log that hold a candidate."""
    written = [candidate] if isinstance(candidate, str) else candidate.values()
    return [find_column(sheet.frame, column, f"environment.candidates.{name}") for column in written]


def read_candidate(sheet: Sheet, name: str, candidate: Candidate, offers: Arms) -> Floats:
    """Return a candidate's probability of each arm, shaped like `Arms.layout`.

    A candidate that gives any probability to an arm that was not on offer is refused.
    """
    key = f"environment.candidates.{name}"
    columns = candidate_columns(sheet, name, candidate)
    arms = offers.catalogue.ids
    probabilities = np.zeros(offers.layout.shape)
    names = ArmNames(arms)

    def add_probability(column: str, places: Ints, shares: Floats) -> None:
        """Add probability `shares[i]` to the arm `places[i]` in each row i."""
        is_arm = offers.layout == places[:, None]
        absent = (shares > 0) & ~is_arm.any(axis=1)
        fault = f"{arms[places[absent.argmax()]]!r} was not on offer"
        remedy = f"The candidate {name!r} must keep to those that were."
        refuse_rows(sheet.frame[column], absent, fault, remedy)
        probabilities[:] += is_arm * shares[:, None]

    if isinstance(candidate, str):
        labels = sheet.labels(columns[0])
        remedy = f"The candidate {name!r} needs an arm in every row."
        refuse_rows(labels, labels.isna().to_numpy(), "the action is missing", remedy)
        codes, distinct = labels.factorize()
        first_rows = labels.index[np.unique(codes, return_index=True)[1]]
        places = [
            logged_arm(arm, names, f"{key}: column {columns[0]!r}, row {row}")
            for arm, row in zip(distinct, first_rows, strict=True)
        ]
        add_probability(columns[0], np.take(places, codes), np.ones(len(codes)))
        return probabilities

    for arm, column in zip(candidate, columns, strict=True):
        values = numbers(sheet.frame[column])
        invalid = ~((values >= 0) & (values <= 1))
        remedy = f"The candidate {name!r} needs one in every row."
        refuse_rows(sheet.frame[column], invalid, "this is not a probability from 0 to 1", remedy)
        add_probability(column, np.full(len(values), logged_arm(arm, names, key)), values)
    totals = probabilities.sum(axis=1)
    invalid = np.abs(totals - 1) > rounding_error(len(columns))
    if invalid.any():
        raise InputError(
            f"{key}: in row {sheet.frame.index[invalid][0]} the probabilities in {listing(columns)} sum to "
            f"{totals[invalid][0]:g}, and not to 1. Give a column for every arm that it may choose."
        )
    return np.asarray(probabilities / totals[:, None])
