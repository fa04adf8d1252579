"""Turns a run's saved results into findings, plots and pages."""

import os
import sys
from contextlib import suppress


def _load_matplotlib() -> None:
    """Import matplotlib even if MPLBACKEND names a backend that is not installed, as it may in a notebook's shell.

    matplotlib would refuse to load, although files are drawn without a backend. A valid backend is still set, for the
    caller's own plots.
    """
    backend = os.environ.pop("MPLBACKEND")
    try:
        import matplotlib
    finally:
        os.environ["MPLBACKEND"] = backend
    with suppress(ValueError):
        matplotlib.rcParams["backend"] = backend


if os.environ.get("MPLBACKEND") and "matplotlib" not in sys.modules:
    _load_matplotlib()
