"""Errors that are shown to the user as one message, with no traceback."""

import logging
import os
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from cbandit.core.wording import listing


class InputError(ValueError):
    """The user's config, file or option cannot be used. The message names the cause and the way out."""


class RunError(RuntimeError):
    """A run with valid input could not finish. Its finished jobs are kept."""


def suggest(name: object, known: Iterable[str]) -> str:
    """The sentence that follows "unknown name": the nearest known one, then what is allowed."""
    names = list(known)
    folded = {other.casefold(): other for other in names}
    nearest = get_close_matches(str(name).casefold(), folded, n=1)
    guess = f"Did you mean {folded[nearest[0]]!r}? " if nearest else ""
    return f"{guess}Allowed: {listing(names, 20)}."


class DataWarning(UserWarning):
    """The data given to a policy looks wrong, or some of it was passed over."""


class UnfamiliarWarning(DataWarning, InputError):
    """A column is so unlike training that it is probably another measure. The commands raise it as an error."""


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Issue a warning that points at the caller's own line."""
    warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parents[1]) + os.sep,))


def note(message: str) -> None:
    """Say what was done or assumed. The commands print these, and Python logs them under `cbandit` at INFO."""
    logging.getLogger("cbandit").info("%s", message)
