"""Contextual-bandit experiments from a YAML config, a table or a log."""

from typing import TYPE_CHECKING

from cbandit.core.errors import DataWarning, InputError, RunError
from cbandit.version import __version__

if TYPE_CHECKING:
    from cbandit.api import Result, evaluate, load, resume, run
    from cbandit.serving.policy import Decision, Policy

__all__ = [
    "DataWarning",
    "Decision",
    "InputError",
    "Policy",
    "Result",
    "RunError",
    "__version__",
    "evaluate",
    "load",
    "resume",
    "run",
]


def __getattr__(name: str) -> object:
    """Import the API on first use, so that the command line and a server start without pandas."""
    if name not in __all__:
        raise AttributeError(f"module 'cbandit' has no attribute {name!r}")
    from importlib import import_module

    module = "cbandit.serving.policy" if name in ("Decision", "Policy") else "cbandit.api"
    return getattr(import_module(module), name)
