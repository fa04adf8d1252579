"""A policy's every round as CSV, in the shape of a log."""

import io
from collections.abc import Sequence

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.offers import Rounds

_OWN_COLUMNS = ("round", "action", "reward", "propensity")


class Trace:
    """Arrow writes floats ten times as fast as pandas does, and a trace is almost all floats."""

    def __init__(self, features: Sequence[str], arms: Sequence[str]) -> None:
        from cbandit.tables.formulas import guard

        names = [f"context {name}" if name.casefold() in _OWN_COLUMNS else guard(name) for name in features]
        self._names, self._arms = [*names, *_OWN_COLUMNS], np.array([guard(arm) for arm in arms])
        self._file, self._rounds = io.BytesIO(), 0

    def add(self, rounds: Rounds, slots: Ints, probabilities: Floats) -> None:
        import pyarrow as pa
        from pyarrow import csv

        rows = np.arange(len(slots))
        propensities = pa.array(probabilities[rows, slots], from_pandas=True)  # an unknown one is left empty
        columns = [
            *rounds.offers.contexts.T,
            self._rounds + 1 + rows,
            self._arms[rounds.offers.arms_at(slots)],
            rounds.rewards[rows, slots],
            propensities,
        ]
        csv.write_csv(
            pa.table(columns, self._names), self._file, csv.WriteOptions(include_header=not self._rounds)
        )
        self._rounds += len(slots)

    def content(self) -> bytes:
        return self._file.getvalue()
