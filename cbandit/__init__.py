"""Contextual-bandit experiments from a YAML config, a table or a log."""

from typing import TYPE_CHECKING

from cbandit.errors import InputError, RunError
from cbandit.version import __version__

if TYPE_CHECKING:
    from cbandit.api import Result, load, resume, run

__all__ = ["InputError", "Result", "RunError", "__version__", "load", "resume", "run"]


def __getattr__(name: str) -> object:
    """The API loads on first use, so that the command line starts without pandas."""
    if name not in __all__:
        raise AttributeError(f"module 'cbandit' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("cbandit.api"), name)
