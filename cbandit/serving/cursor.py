"""Defines how a policy remembers which of a database's decisions it has learned."""

from typing import NamedTuple


class Cursor(NamedTuple):
    """A point in a database of decisions, whose rows are numbered as they arrive and are never changed.

    It covers the decisions that were made by `until` and had arrived by `last_decision`. Neither bound is enough
    alone: rows do not arrive in the order of their times, since each machine has its own clock and its own delays.
    """

    until: int  # in microseconds since 1970
    last_decision: int  # the number of the last decision that had arrived
    last_reward: int  # the number of the last reward that had arrived
