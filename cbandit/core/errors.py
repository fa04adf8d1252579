"""The errors, warnings and notes that users see. The commands show an error as one message, with no traceback."""

import logging
import os
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from cbandit.core.passwords import without_passwords
from cbandit.core.wording import listing


class InputError(ValueError):
    """The user's config, file or option cannot be used. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return without_passwords(super().__str__())


class RunError(RuntimeError):
    """A run with valid input could not finish. Its finished jobs are kept."""


def suggest(name: object, known: Iterable[str]) -> str:
    """Return the sentences that follow "unknown name": the nearest known name, if any, and then the allowed ones."""
    names = list(known)
    folded = {other.casefold(): other for other in names}
    nearest = get_close_matches(str(name).casefold(), folded, n=1)
    guess = f"Did you mean {folded[nearest[0]]!r}? " if nearest else ""
    return f"{guess}Allowed: {listing(names, 20)}."


class DataWarning(UserWarning):
    """The data given to a policy looks wrong, or some of it was skipped."""


class UnfamiliarWarning(DataWarning, InputError):
    """A column is so unlike its training values that it probably measures something else.

    The commands raise this as an error.
    """


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Issue a warning that points at the user's own line, not at one inside cbandit."""
    warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parents[1]) + os.sep,))


def note(message: str) -> None:
    """Tell the user what was done or assumed. The commands print notes, and Python logs them to `cbandit` at INFO."""
    logging.getLogger("cbandit").info("%s", message)


def alert(message: str) -> None:
    """Tell the user of something that they must not miss, though their input is right. It is logged at WARNING."""
    logging.getLogger("cbandit").warning("%s", message)
