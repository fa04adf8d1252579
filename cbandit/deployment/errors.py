"""Defines the error for a database of decisions that is down."""

from cbandit.core.errors import RunError


class LogUnavailable(RunError):
    """The database of decisions cannot be reached, is locked or is full. The call is safe to repeat."""
