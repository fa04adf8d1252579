"""Contextual-bandit experiments from a YAML config, a table or a log."""

from typing import TYPE_CHECKING

from cbandit.core.errors import DataWarning, InputError, RunError
from cbandit.deployment.errors import LogUnavailable
from cbandit.version import __version__

if TYPE_CHECKING:
    from cbandit.api import Result, evaluate, load, resume, run
    from cbandit.deployment.evaluating import read_decisions
    from cbandit.deployment.live import Deployment
    from cbandit.deployment.updating import update
    from cbandit.serving.policy import Decision, Policy

__all__ = [
    "DataWarning",
    "Decision",
    "Deployment",
    "InputError",
    "LogUnavailable",
    "Policy",
    "Result",
    "RunError",
    "__version__",
    "evaluate",
    "load",
    "read_decisions",
    "resume",
    "run",
    "update",
]
_MODULES = {  # of the names that are not in cbandit.api
    "Decision": "serving.policy",
    "Policy": "serving.policy",
    "Deployment": "deployment.live",
    "read_decisions": "deployment.evaluating",
    "update": "deployment.updating",
}


def __getattr__(name: str) -> object:
    """Import the API on first use, so that the command line and a server start without pandas."""
    if name not in __all__:
        raise AttributeError(f"module 'cbandit' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"cbandit.{_MODULES.get(name, 'api')}"), name)
