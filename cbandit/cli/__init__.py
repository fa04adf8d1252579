"""The command line, which parses arguments and shows tables and progress."""

import atexit
import gc
import io
import os
import sys


def main() -> None:
    """Run the `cbandit` command. The imports are inside, so that Ctrl-C while they load gives a plain message."""
    try:
        from cbandit.experiment.execution.interrupts import careful_interrupts

        with careful_interrupts():
            _prepare_process()
            from cbandit.cli.commands import app

            app(prog_name="cbandit")
    except KeyboardInterrupt:  # it came before any command could handle it
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


def _prepare_process() -> None:
    """Limit the numerical libraries to one thread, and tune the process, before those libraries load."""
    from cbandit.experiment.execution.threads import ONE_THREAD

    for variable, value in ONE_THREAD.items():
        os.environ.setdefault(variable, value)
    # Searching the libraries' objects for cycles, as they load and again at exit, costs a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may be unable to encode a name
