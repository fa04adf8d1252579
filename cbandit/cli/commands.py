"""Gathers the commands into one program. Each imports what it needs only when it runs, so that --help is instant."""

from typing import Annotated

import typer
from typer import Option

from cbandit.cli import experiments, logs, policies
from cbandit.cli.options import Commands, StrictCommand
from cbandit.version import __version__

app = typer.Typer(cls=Commands, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cbandit {__version__}")
        raise typer.Exit


@app.callback()
def cbandit(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Contextual-bandit experiments: which policy to use, and how sure to be."""


for command in (
    experiments.simulate,
    experiments.realdata,
    logs.evaluate,
    policies.recommend,
    policies.train,
    policies.inspect,
    policies.update,
    experiments.summarize,
    experiments.resume,
    experiments.init,
    experiments.check,
    experiments.schema,
):
    app.command(cls=StrictCommand)(command)
