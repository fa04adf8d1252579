"""Stacks the contexts of single calls into a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from cbandit.core.wording import fold


def contexts_as_frame(
    contexts: Sequence[Mapping[Any, Any]], spellings: dict[str, str] | None = None
) -> pd.DataFrame:
    """Make a frame of contexts. A policy matches keys in any case, so each takes the first spelling that was seen.

    `spellings` carries those from one call to the next, by their folded form.
    """
    spellings = {} if spellings is None else spellings
    keys = dict.fromkeys(key for keys in dict.fromkeys(map(tuple, contexts)) for key in keys)
    names = {key: spellings.setdefault(fold(str(key)), str(key)) for key in keys}
    if any(key != name for key, name in names.items()):
        # A context that holds both spellings has two different things, and keeps them apart.
        contexts = [
            {str(key) if names[key] in context else names[key]: value for key, value in context.items()}
            for context in contexts
        ]
    return pd.DataFrame(contexts, index=range(len(contexts)))
