"""Warns when a column's values are unlike those in training, as when its units or its levels' names have changed."""

from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cbandit.core.errors import UnfamiliarWarning, note, warn
from cbandit.core.wording import listing
from cbandit.tables.encoding.column import ColumnEncoding
from cbandit.tables.encoding.encoder import Encoder

if TYPE_CHECKING:
    import pandas as pd

FEWEST_ROWS_TO_WARN = 20
"""Fewer rows than this may be unusual by chance."""
MOST_UNFAMILIAR = 0.9
"""A column with a greater share of unfamiliar values is seldom the same measure as in training."""
_ADVICE = "Check the column's units or spelling"


def way_to_allow(column: str) -> str:
    """Return the sentence that tells the user how to accept a column's unfamiliar values."""
    return f"If the values are right, give --allow-new {column!r}, or allow_new=[{column!r}] in Python."


def check_batch(part: ColumnEncoding, column: pd.Series, is_allowed: bool) -> None:
    """Report a column's unfamiliar values, and its blanks if training had none.

    A few unfamiliar values get a note, and a column that holds little else gets a warning. So does a column whose
    numbers all seem to be in a larger unit. `is_allowed` turns the warnings off.
    """
    from cbandit.tables.reading.numerals import spell

    n_rows = len(column)
    unfamiliar = part.unfamiliar(column)
    may_warn = n_rows >= FEWEST_ROWS_TO_WARN and not is_allowed
    fault, in_training = part.describe_unfamiliar()
    count = int(unfamiliar.sum())
    if count:
        examples = listing(spell(value)[:40] for value in column[unfamiliar].unique()[:3].tolist())
        finding = (
            f"Rows with {fault} in {part.column}: {count:,} of {n_rows:,}, such as {examples}. "
            f"Training had {in_training}."
        )
        advice = f"{_ADVICE}, and a file's encoding (environment.read.encoding). {way_to_allow(part.column)}"
        if may_warn and count > MOST_UNFAMILIAR * n_rows and not part.expects_unfamiliar:
            warn(f"{finding} {advice}", UnfamiliarWarning)
        elif may_warn and count == n_rows:
            warn(f"{finding} {advice}")
        else:
            note(finding)
    elif may_warn and part.looks_shrunk(column):
        warn(
            f"Every value in {part.column} is far smaller than is usual. Training had {in_training}. {_ADVICE}."
        )
    if not part.flagged and (count := int(column.isna().sum())):
        note(f"Rows with no value for {part.column}: {count:,} of {n_rows:,}. Training had none.")


class ContextWatch:
    """Encodes single contexts, and warns once for each column that is unfamiliar in nearly all the latest calls."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._calls = 0
        # For each column that has had no warning, the numbers of the latest calls in which it was unfamiliar.
        self._unfamiliar_at = {part.column: deque[int](maxlen=FEWEST_ROWS_TO_WARN) for part in encoder.parts}

    def encode(self, context: Mapping[str, Any]) -> Any:
        self._calls += 1
        features = self._encoder.encode_familiar_row(context)
        if features is not None:
            return features
        features = self._encoder.encode_row(context)
        for part, key in zip(self._encoder.parts, self._encoder.find(tuple(context)), strict=True):
            calls = self._unfamiliar_at.get(part.column)
            if calls is None or not part.is_unfamiliar(context[key]):
                continue
            calls.append(self._calls)
            calls_spanned = self._calls - calls[0] + 1
            least_share = 1.0 if part.expects_unfamiliar else MOST_UNFAMILIAR
            if len(calls) == FEWEST_ROWS_TO_WARN and len(calls) >= least_share * calls_spanned:
                self._unfamiliar_at.pop(part.column, None)
                fault, in_training = part.describe_unfamiliar()
                warn(
                    f"Nearly all the latest contexts have {fault} in {part.column}, such as {context[key]!r}. "
                    f"Training had {in_training}. {_ADVICE}."
                )
        return features
