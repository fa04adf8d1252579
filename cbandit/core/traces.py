"""The columns of a trace, which a run writes and a log is read from."""

TRACE_COLUMNS = ("round", "action", "reward", "propensity")
OPTION = "option:"
"""What the columns of the chosen option's features start with."""
