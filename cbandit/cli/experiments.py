"""Defines the commands that set up, play and summarize experiments."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cbandit.cli.display import (
    messages_for_errors,
    show,
    spinner,
    tell,
)
from cbandit.cli.options import (
    Drop,
    Embedding,
    Features,
    Jobs,
    Policies,
    Quiet,
    RunOptions,
    RunPath,
    Scheduler,
    Settings,
    Texts,
    Verbose,
    parse_settings,
    with_run_options,
)
from cbandit.cli.running import plan_and_run, run_and_show

Config = Annotated[Path, Argument(help="A YAML file. `cbandit init` writes examples.", show_default=False)]


@with_run_options
def simulate(options: RunOptions, config: Config) -> None:
    """Run the experiment in a YAML file."""
    from cbandit.experiment.configs.resolving import RawConfig

    plan_and_run(RawConfig.read(config), options)


@with_run_options
def realdata(
    options: RunOptions,
    data: Annotated[
        str, Argument(metavar="FILE", help="A table, or `wine` or `boston` for the paper's study.")
    ],
    target: Annotated[
        str | None, Option(metavar="COL", help="The column whose classes are the arms.")
    ] = None,
    reward: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Instead, a reward column for each arm, or a long table's one."),
    ] = None,
    round_by: Annotated[
        str | None, Option(metavar="COL", help="For a table with a row for each option: what groups a round.")
    ] = None,
    item: Annotated[str | None, Option(metavar="COL", help="In such a table, the options' ids.")] = None,
    expected: Annotated[
        list[str] | None, Option(metavar="COL", help="Expected rewards, in as many columns as the rewards.")
    ] = None,
    task: Annotated[
        str | None, Option(metavar="COL", help="What groups the rounds into tasks, to be played in turn.")
    ] = None,
    drop: Drop = None,
    feature: Features = None,
    text: Texts = None,
    embedding: Embedding = None,
    bins: Annotated[
        str | None, Option(metavar="N", help="Cut the target into N bins, or at edges: 21,49.")
    ] = None,
    rounds: Annotated[int | None, Option(metavar="N", help="How many rounds each replication plays.")] = None,
    keep_order: Annotated[bool, Option("--keep-order", help="Do not shuffle the rows.")] = False,
) -> None:
    """Play a labelled table as a bandit."""
    from cbandit.experiment.configs.studies import config_for_table

    count_or_edges: str | list[str] | None = bins
    if bins and not bins.isdigit():
        count_or_edges = [edge for edge in bins.strip("[]").split(",") if edge]
    keys = {
        "target": target,
        "round": round_by,
        "item": item,
        "expected": expected,
        "task": task,
        "drop": drop,
        "features": feature,
        "text": text,
        "embedding": embedding,
        "bins": count_or_edges,
        "T": rounds,
    }
    if round_by and reward and len(reward) == 1:  # a long table has one reward column
        keys["reward"] = reward[0]
    else:
        keys["rewards"] = reward
    raw_config = config_for_table(data, keys | {"shuffle": False if keep_order else None})
    plan_and_run(raw_config, options, cap_rounds=True)


def summarize(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="A run, or folders that hold runs.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where the files go.", show_default="beside the runs")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="plots.KEY=VALUE", help="Redraw the plots so. Repeatable.")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Tables and plots for one run, or a comparison of several."""
    from cbandit.experiment.summaries import summarize

    with messages_for_errors():
        show(*summarize(paths, out, tell, parse_settings(settings)), verbose)


def resume(
    run: RunPath,
    replications: Annotated[int | None, Option(min=1, help="Add replications, up to this many.")] = None,
    policy: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Add this preset, or a policy that --set defines. Repeatable."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="policies.NAME=VALUE", help="Define or change an added policy. Repeatable."),
    ] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
    verbose: Verbose = False,
) -> None:
    """Finish an interrupted run, or add replications or policies to one."""
    from cbandit.experiment.runner import resume

    with messages_for_errors():
        run_and_show(
            lambda runner_options: resume(
                run, replications, runner_options, None, policy or (), parse_settings(settings)
            ),
            RunOptions(jobs=jobs, scheduler=scheduler, quiet=quiet, verbose=verbose),
        )


def _bundled_names() -> list[str]:
    from cbandit.experiment.configs.bundled import bundled_configs

    return list(bundled_configs())


def init(
    name: Annotated[
        str | None, Argument(help="The config to write here.", autocompletion=_bundled_names)
    ] = None,
) -> None:
    """List the bundled configs, or write one out to edit."""
    from cbandit.experiment.configs.bundled import copy_bundled, describe_bundled

    with messages_for_errors():
        if name is None:
            for bundled_name, description in describe_bundled().items():
                print(f"{bundled_name:<22}{description}")
            return
        config, *others = copy_bundled(name, Path())
        print(f"Wrote {' and '.join(map(str, [config, *others]))}. Run it with: cbandit simulate {config}")


def check(config: Config, settings: Settings = None, policy: Policies = None) -> None:
    """Validate a config and show it with every default filled in."""
    from cbandit.core.yaml_text import dump_yaml
    from cbandit.experiment.configs.resolving import RawConfig
    from cbandit.experiment.planning.defaults import sized_plan

    with messages_for_errors():
        with spinner("Reading and preparing the data", quiet=False):
            plan = sized_plan(
                RunOptions(settings=settings, policy=policy).apply(RawConfig.read(config)), tell
            )
        for note in plan.notes:
            tell(note)
        print(dump_yaml(plan.config.plain()), end="")


def schema() -> None:
    """Print the JSON schema of a config, from which editors complete and explain its keys."""
    from cbandit.experiment.configs.schema import schema_text

    print(schema_text())
