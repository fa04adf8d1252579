"""Errors that are shown to the user as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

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
