"""A log of past decisions: in each row a context, the one action taken, and its reward."""

from cbandit.environments.log.loading import load_log
from cbandit.environments.log.record import Log

__all__ = ["Log", "load_log"]
