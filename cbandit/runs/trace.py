"""A policy's every round as CSV, in the shape of a log."""

import io
from collections.abc import Sequence

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.offers import NO_ARM, Catalogue, Offers, Rounds
from cbandit.tables.outcomes import OPTION, TRACE_COLUMNS


class Trace:
    """Arrow writes floats ten times as fast as pandas does, and a trace is almost all floats."""

    def __init__(self, features: Sequence[str], catalogue: Catalogue) -> None:
        from cbandit.tables.spreadsheet import guard

        taken = (*TRACE_COLUMNS, "available")
        self._names = [f"context {name}" if name.casefold() in taken else guard(name) for name in features]
        self._names += [*(OPTION + name for name in catalogue.feature_names), *TRACE_COLUMNS]
        self._catalogue, self._guard = catalogue, guard
        self._file, self._rounds = io.BytesIO(), 0

    def add(self, rounds: Rounds, slots: Ints, probabilities: Floats) -> None:
        import pyarrow as pa
        from pyarrow import csv

        rows, offers, catalogue = np.arange(len(slots)), rounds.offers, self._catalogue
        used, places = np.unique(offers.arms_at(slots), return_inverse=True)
        propensities = pa.array(probabilities[rows, slots], from_pandas=True)  # an unknown one is left empty
        columns = [
            *offers.contexts.T,
            *(offers.option_features[rows, slots].T if catalogue.feature_names else ()),
            self._rounds + 1 + rows,
            np.array([self._guard(catalogue.ids[arm]) for arm in used])[places],
            rounds.rewards[rows, slots],
            propensities,
        ]
        names = self._names
        # Where features change, a list of ids would not say what was on offer.
        if offers.offered is not None and offers.options is None:
            columns, names = [*columns, self._available(offers)], [*names, "available"]
        csv.write_csv(pa.table(columns, names), self._file, csv.WriteOptions(include_header=not self._rounds))
        self._rounds += len(slots)

    def _available(self, offers: Offers) -> list[str]:
        ids = self._catalogue.ids
        return [
            self._guard("|".join(ids[arm] for arm in row if arm != NO_ARM)) for row in offers.arms.tolist()
        ]

    def content(self) -> bytes:
        return self._file.getvalue()
