"""What is made from a run's folder: findings, plots and pages."""

import os
import sys
from contextlib import suppress


def _load_matplotlib() -> None:
    """matplotlib refuses to load if MPLBACKEND names a backend that it lacks, as a notebook's shell may.

    Files are drawn without a backend. One that exists is still set, for the caller's own plots.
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
