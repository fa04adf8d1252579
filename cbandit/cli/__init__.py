"""The command line: arguments in, tables and progress out."""

import atexit
import gc
import io
import os
import sys


def main() -> None:
    try:
        from cbandit.experiment.execution.interrupts import careful_interrupts

        with careful_interrupts():
            _prepare_process()
            from cbandit.cli.commands import app

            app(prog_name="cbandit")
    except KeyboardInterrupt:  # before any command could answer it
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


def _prepare_process() -> None:
    from cbandit.experiment.execution.threads import ONE_THREAD

    for variable, value in ONE_THREAD.items():
        os.environ.setdefault(variable, value)
    # Searching the libraries' objects for cycles, as they load and again at exit, costs a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be beyond the terminal's encoding
