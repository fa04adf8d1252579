"""Hides a database's password in a message that quotes what the user wrote."""

import re

# Up to the last @, or else to the end of the word, since a long value may have been cut short. host:5432/ is a port.
_IN_URL = re.compile(
    r"(postgres\w*(?:\+\w+)?:/+[^:/@\s]*:)(?:\S*(?=@)|(?!\d+(?:[/?\s]|$))\S+)", re.IGNORECASE
)
_IN_OPTION = re.compile(r"(password=)\S+", re.IGNORECASE)


def without_passwords(message: str) -> str:
    """Replace each password with ***. A URL that was given in place of a file would otherwise be quoted whole."""
    return _IN_OPTION.sub(r"\1***", _IN_URL.sub(r"\1***", message))
