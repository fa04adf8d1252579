"""Notices a column that is no longer what the policy was trained on, as when its units or its levels' names change."""

from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cbandit.core.errors import UnfamiliarWarning, note, warn
from cbandit.core.wording import listing
from cbandit.tables.encoding.column import ColumnEncoding
from cbandit.tables.encoding.encoder import Encoder

if TYPE_CHECKING:
    import pandas as pd

FEWEST_JUDGED = 20
"""Fewer rows than this may be unusual by chance."""
MOST_UNFAMILIAR = 0.9
"""A column with a greater share of unfamiliar values is seldom the same measure as in training."""
_CHECK = "Check the column's units or spelling"


def way_to_allow(column: str) -> str:
    return f"If the values are right, give --allow-new {column!r}, or allow_new=[{column!r}] in Python."


def check_batch(part: ColumnEncoding, column: pd.Series, is_allowed: bool) -> None:
    """Note a column's unfamiliar values and new blanks, and warn if it holds little else."""
    from cbandit.tables.reading.numerals import spell

    rows, unfamiliar = len(column), part.unfamiliar(column)
    is_judged = rows >= FEWEST_JUDGED and not is_allowed
    what, known = part.describe_unfamiliar()
    if count := int(unfamiliar.sum()):
        examples = listing(spell(value)[:40] for value in column[unfamiliar].unique()[:3].tolist())
        found = f"Rows with {what} in {part.column}: {count:,} of {rows:,}, such as {examples}. Training had {known}."
        advice = f"{_CHECK}, and a file's encoding (environment.read.encoding). {way_to_allow(part.column)}"
        if is_judged and count > MOST_UNFAMILIAR * rows and not part.expects_unfamiliar:
            warn(f"{found} {advice}", UnfamiliarWarning)
        elif is_judged and count == rows:
            warn(f"{found} {advice}")
        else:
            note(found)
    elif is_judged and part.looks_shrunk(column):
        warn(f"Every value in {part.column} is far smaller than is usual. Training had {known}. {_CHECK}.")
    if not part.flagged and (count := int(column.isna().sum())):
        note(f"Rows with no value for {part.column}: {count:,} of {rows:,}. Training had none.")


class ContextWatch:
    """Encodes single contexts, and warns once of each column that is unfamiliar in nearly all the latest calls."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._calls = 0
        # For each column that has had no warning, the numbers of the latest calls in which it was unfamiliar.
        self._unfamiliar_at = {part.column: deque[int](maxlen=FEWEST_JUDGED) for part in encoder.parts}

    def encode(self, context: Mapping[str, Any]) -> Any:
        self._calls += 1
        if (features := self._encoder.encode_familiar_row(context)) is not None:
            return features
        features = self._encoder.encode_row(context)
        for part, key in zip(self._encoder.parts, self._encoder.find(tuple(context)), strict=True):
            if (calls := self._unfamiliar_at.get(part.column)) is not None and part.is_unfamiliar(
                context[key]
            ):
                calls.append(self._calls)
                least_share = 1.0 if part.expects_unfamiliar else MOST_UNFAMILIAR
                if len(calls) == FEWEST_JUDGED and len(calls) >= least_share * (self._calls - calls[0] + 1):
                    self._unfamiliar_at.pop(part.column, None)
                    what, known = part.describe_unfamiliar()
                    warn(
                        f"Nearly all the latest contexts have {what} in {part.column}, such as {context[key]!r}. "
                        f"Training had {known}. {_CHECK}."
                    )
        return features
