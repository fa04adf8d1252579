"""Writes every round that a policy played as CSV, in a form that can be evaluated as a log."""

import io
from collections.abc import Sequence

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.features import Layout, OneHot
from cbandit.core.offers import NO_ARM, Catalogue, Offers, Rounds
from cbandit.tables.outcomes import OPTION, TRACE_COLUMNS


class Trace:
    """The CSV file of one policy's rounds, built up in memory.

    It is written with Arrow, which formats floats ten times as fast as pandas does. A trace is almost all floats.
    """

    def __init__(self, features: Sequence[str], catalogue: Catalogue) -> None:
        from cbandit.tables.spreadsheet import guard

        layout = Layout.of(features)
        self._one_hot = (
            OneHot.of(layout) if layout.coded else np.asarray
        )  # a log would read a code as a number
        features = layout.one_hot_names
        reserved = (*TRACE_COLUMNS, "available")
        self._names = [f"context {name}" if name.casefold() in reserved else guard(name) for name in features]
        self._names += [*(OPTION + name for name in catalogue.feature_names), *TRACE_COLUMNS]
        self._catalogue = catalogue
        self._guard = guard  # keeps a spreadsheet from reading text as a formula
        self._file = io.BytesIO()
        self._rounds = 0

    def add(self, rounds: Rounds, slots: Ints, probabilities: Floats) -> None:
        """Append rounds, given the slot chosen in each, (n,), and the policy's probability of each slot, (n, width)."""
        import pyarrow as pa
        from pyarrow import csv

        rows = np.arange(len(slots))
        offers = rounds.offers
        catalogue = self._catalogue
        chosen_arms, places = np.unique(offers.arms_at(slots), return_inverse=True)
        propensities = pa.array(probabilities[rows, slots], from_pandas=True)  # an unknown one is left empty
        columns = [
            *self._one_hot(offers.contexts).T,
            *(offers.option_features[rows, slots].T if catalogue.feature_names else ()),
            self._rounds + 1 + rows,
            np.array([self._guard(catalogue.ids[arm]) for arm in chosen_arms])[places],
            rounds.rewards[rows, slots],
            propensities,
        ]
        names = self._names
        # If the options' features change between rounds, a list of ids would not say what was on offer.
        if offers.offered is not None and offers.options is None:
            columns = [*columns, self._available(offers)]
            names = [*names, "available"]
        csv.write_csv(pa.table(columns, names), self._file, csv.WriteOptions(include_header=not self._rounds))
        self._rounds += len(slots)

    def _available(self, offers: Offers) -> list[str]:
        """Return the ids of the arms on offer in each round, joined by |."""
        ids = self._catalogue.ids
        return [
            self._guard("|".join(ids[arm] for arm in row if arm != NO_ARM)) for row in offers.arms.tolist()
        ]

    def content(self) -> bytes:
        return self._file.getvalue()
