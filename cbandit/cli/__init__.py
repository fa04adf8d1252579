"""The command line: arguments in, tables and progress out."""

import atexit
import gc
import io
import os
import sys


def main() -> None:
    # Jobs use one thread each, and NumPy starts faster without its pool.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    # Searching the libraries' objects for cycles, as they load and again at exit, costs a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be beyond the terminal's encoding
    from cbandit.cli.commands import app

    app(prog_name="cbandit")
