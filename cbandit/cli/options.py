"""Defines and parses the options that commands share, and refuses an option that is given twice."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand, TyperGroup

from cbandit.cli.display import messages_for_errors, tell
from cbandit.core.errors import InputError

if TYPE_CHECKING:
    from cbandit.experiment.configs.resolving import RawConfig

RunPath = Annotated[Path, Argument(metavar="RUN", help="A run's folder.", show_default=False)]
Drop = Annotated[list[str] | None, Option(metavar="COL", help="Leave this column out. Repeatable.")]
Features = Annotated[list[str] | None, Option(metavar="COL", help="Use only these columns. Repeatable.")]
Texts = Annotated[list[str] | None, Option(metavar="COL", help="Use this column of free text. Repeatable.")]
Embedding = Annotated[
    str | None,
    Option(metavar="NAME", help="A sentence-embedding model for text: on Hugging Face, or a folder."),
]
Baseline = Annotated[str | None, Option(metavar="ARM", help="The arm that stands for doing nothing.")]
Budget = Annotated[
    float | None,
    Option(metavar="SHARE", help="At most this share of the rows get another arm than the baseline."),
]
CostLimit = Annotated[float | None, Option(metavar="X", help="The mean cost for each row is at most this.")]
Available = Annotated[
    str | None,
    Option(metavar="COL", help="The arms on offer in each row, joined by |.", show_default="available"),
]
Items = Annotated[Path | None, Option(metavar="FILE", help="A row of features for each item on offer.")]
Wait = Annotated[
    str | None,
    Option(metavar="TIME", help="For a database: take the decisions that are this old, such as 12h or 3d."),
]
MissingReward = Annotated[
    float | None,
    Option(metavar="X", help="For a database: what a decision with no reward counts as.", show_default="0"),
]

_PANEL = "Running"  # the heading that --help lists these options under
Out = Annotated[Path, Option(metavar="DIR", help="Where the run's folder goes.", rich_help_panel=_PANEL)]
Seed = Annotated[int | None, Option(help="The seed of every random stream.", rich_help_panel=_PANEL)]
Replications = Annotated[int | None, Option(help="How many times to repeat.", rich_help_panel=_PANEL)]
Trace = Annotated[bool, Option("--trace", help="Save every round as a log.", rich_help_panel=_PANEL)]
Jobs = Annotated[
    int | None,
    Option(min=1, help="Processes to use.", show_default="the usable cores", rich_help_panel=_PANEL),
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run the jobs on this Dask cluster.", rich_help_panel=_PANEL)
]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress and no notes.", rich_help_panel=_PANEL)]
Verbose = Annotated[
    bool, Option("--verbose", help="Print the evidence and more tables.", rich_help_panel=_PANEL)
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Set a dotted key to a YAML value. Repeatable.",
        rich_help_panel=_PANEL,
    ),
]
Policies = Annotated[
    list[str] | None,
    Option(
        metavar="NAME", help="Run only this policy, or add this preset. Repeatable.", rich_help_panel=_PANEL
    ),
]


def _without_flag_types(parameters: list[Any]) -> list[Any]:
    """Keep typer's help from showing <bool> beside each flag, as if it took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class Commands(TyperGroup):
    """The group of all commands."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_flag_types(super().get_params(ctx))


class StrictCommand(TyperCommand):
    """A command that refuses a repeated option, of which the parser would silently keep the last."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_flag_types(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        repeated = [option for option in given if given.count(option) > 1 and not option.multiple]
        if repeated and not ctx.resilient_parsing:
            with messages_for_errors():
                raise InputError(f"{repeated[0].opts[0]} is given more than once. Give it once.")
        return super().parse_args(ctx, args)


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Parse the KEY=VALUE texts of --set into a dict."""
    from cbandit.experiment.configs.overrides import parse_setting

    values = {}
    for key, value in map(parse_setting, settings or ()):
        if key in values:
            raise InputError(f"--set {key} is given more than once. Give it once, with a list as [a, b].")
        values[key] = value
    return values


def parse_read_settings(settings: list[str] | None) -> dict[str, Any]:
    """Parse --set into the keys of `environment.read`, which are the only ones that apply to a file of new rows."""
    from cbandit.experiment.configs.dotted import set_dotted

    content: dict[str, Any] = {"environment": {"read": {}}}
    for key, value in parse_settings(settings).items():
        if not f"{key}.".startswith("environment.read."):
            raise InputError(f"--set {key}: here only the keys under environment.read can be set.")
        set_dotted(content, key, value)
    read = content["environment"]["read"]
    if not isinstance(read, dict):
        raise InputError("--set environment.read: it should be a mapping of keys to values.")
    return read


def parse_named_columns(option: str, given: list[str] | None) -> dict[str, str] | None:
    """Parse the NAME=COL texts of an option such as --candidate into a dict. A bare column is also the name."""
    columns: dict[str, str] = {}
    for text in given or ():
        name, _, column = text.partition("=")
        if name in columns:
            raise InputError(f"{option} {name} is given more than once. Give each its own name.")
        columns[name] = column or name
    return columns or None


def parse_values(option: str, given: list[str] | None) -> dict[str, float | str | None] | None:
    """Parse texts such as NAME=0.5 into a dict. A value is a number if it spells one, and None if it is left out."""
    values: dict[str, float | str | None] = {}
    for text in given or ():
        name, value = text.rsplit("=", 1) if "=" in text else (text, "")
        if name in values:
            raise InputError(f"{option} {name} is given more than once. Give it once.")
        try:
            values[name] = float(value)
        except ValueError:
            values[name] = value or None
    return values or None


@dataclass(frozen=True)
class RunOptions:
    """The options of every command that starts a run."""

    out: Out = Path("results")
    seed: Seed = None
    replications: Replications = None
    jobs: Jobs = None
    settings: Settings = None
    policy: Policies = None
    trace: Trace = False
    scheduler: Scheduler = None
    quiet: Quiet = False
    verbose: Verbose = False

    def apply(self, raw_config: RawConfig) -> RawConfig:
        """Return the config with these options' changes. An option such as --seed overrides the same key in --set."""
        named = {"seed": self.seed, "replications": self.replications, "trace": self.trace or None}
        settings = parse_settings(self.settings)
        return raw_config.changed(
            settings | {k: v for k, v in named.items() if v is not None}, self.policy or ()
        )

    def tell(self, message: str) -> None:
        if not self.quiet:
            tell(message)


def with_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared run options, which it receives as one `RunOptions` in its first parameter.

    typer is shown a signature in which the fields of `RunOptions` replace that parameter.
    """
    shared = inspect.signature(RunOptions).parameters
    command_parameters = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def wrapped(**given: Any) -> None:
        with messages_for_errors():
            command(RunOptions(**{name: given.pop(name) for name in shared}), **given)

    parameters = [*command_parameters, *shared.values()]
    wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapped
