"""Defines the commands. Each imports what it needs only when it runs, so that --help is instant."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from cbandit.cli.display import (
    messages_for_errors,
    notes_on_screen,
    progress_bar,
    show,
    show_text,
    spinner,
    tell,
)
from cbandit.cli.options import (
    Commands,
    Jobs,
    Policies,
    Quiet,
    RunOptions,
    Scheduler,
    Settings,
    StrictCommand,
    parse_candidates,
    parse_read_settings,
    parse_settings,
    with_run_options,
)
from cbandit.version import __version__

if TYPE_CHECKING:
    from cbandit.experiment.configs.resolving import RawConfig
    from cbandit.experiment.runner import Finished, Options

app = typer.Typer(cls=Commands, no_args_is_help=True, pretty_exceptions_enable=False)

Config = Annotated[Path, Argument(help="A YAML file. `cbandit init` writes examples.", show_default=False)]
RunPath = Annotated[Path, Argument(metavar="RUN", help="A run's folder.", show_default=False)]
Drop = Annotated[list[str] | None, Option(metavar="COL", help="Leave this column out. Repeatable.")]
Features = Annotated[list[str] | None, Option(metavar="COL", help="Use only these columns. Repeatable.")]
PolicyName = Annotated[
    str | None,
    Option(metavar="NAME", help="One of the run's policies, or any preset.", show_default="the run's best"),
]
AllowNew = Annotated[
    list[str] | None,
    Option(metavar="COL", help="Accept this column even if its values are all unfamiliar. Repeatable."),
]
AllowCode = Annotated[bool, Option("--allow-code", help="Run the Python code that a saved policy names.")]
Baseline = Annotated[str | None, Option(metavar="ARM", help="The arm that stands for doing nothing.")]
Budget = Annotated[
    float | None,
    Option(metavar="SHARE", help="At most this share of the rows get another arm than the baseline."),
]
Available = Annotated[
    str | None,
    Option(metavar="COL", help="The arms on offer in each row, joined by |.", show_default="available"),
]
Items = Annotated[Path | None, Option(metavar="FILE", help="A row of features for each item on offer.")]
_EXPLORE_HELP = "Give this share of the rows a random action."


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


def _run_and_show(action: Callable[[Options], Finished], options: RunOptions) -> None:
    """Run `action` under a progress bar, show its findings, and then raise if any policy failed."""
    from cbandit.experiment.runner import Options

    with progress_bar(options.quiet) as progress:
        finished = action(Options(options.jobs, options.scheduler, tell=options.tell, progress=progress))
    show(finished.findings, finished.folder)
    finished.raise_failures()


def _run(raw_config: RawConfig, options: RunOptions, cap_rounds: bool = False) -> None:
    """Apply the options to a config, and plan and run it. `cap_rounds` limits a large table's default length."""
    from cbandit.experiment.planning.defaults import sized_plan

    with spinner("Reading and preparing the data", options.quiet):
        plan = sized_plan(options.apply(raw_config), options.tell, cap_rounds)

    from cbandit.experiment.runner import start  # imported late, so that bad input is refused at once

    _run_and_show(lambda runner_options: start(plan, options.out, runner_options), options)


@app.command(cls=StrictCommand)
@with_run_options
def simulate(options: RunOptions, config: Config) -> None:
    """Run the experiment in a YAML file."""
    from cbandit.experiment.configs.resolving import RawConfig

    _run(RawConfig.read(config), options)


@app.command(cls=StrictCommand)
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
        "bins": count_or_edges,
        "T": rounds,
    }
    if round_by and reward and len(reward) == 1:  # a long table has one reward column
        keys["reward"] = reward[0]
    else:
        keys["rewards"] = reward
    raw_config = config_for_table(data, keys | {"shuffle": False if keep_order else None})
    _run(raw_config, options, cap_rounds=True)


@app.command(cls=StrictCommand)
@with_run_options
def evaluate(
    options: RunOptions,
    data: Annotated[str, Argument(metavar="FILE", help="A log: a row for each decision.")],
    action: Annotated[str, Option(metavar="COL", help="The column of the action taken.")],
    reward: Annotated[str, Option(metavar="COL", help="The column of its reward.")],
    propensity: Annotated[
        str | None,
        Option(
            metavar="COL", help="The action's probability: a column or a number.", show_default="estimated"
        ),
    ] = None,
    drop: Drop = None,
    feature: Features = None,
    group: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="An id whose rows belong together, or `false` for none.",
            show_default="an id whose rows share an arm",
        ),
    ] = None,
    weight: Annotated[
        str | None, Option(metavar="COL", help="How many identical rows each one stands for.")
    ] = None,
    time: Annotated[str | None, Option(metavar="COL", help="When each decision was made.")] = None,
    available: Available = None,
    items: Items = None,
    minimize: Annotated[bool, Option("--minimize", help="A lower reward is better.")] = False,
    candidate: Annotated[
        list[str] | None,
        Option(metavar="NAME=COL", help="Your own policy, as a column of actions. Repeatable."),
    ] = None,
    baseline: Baseline = None,
    budget: Budget = None,
    by: Annotated[
        list[str] | None, Option(metavar="COL", help="Show the gain in each of its segments. Repeatable.")
    ] = None,
) -> None:
    """Estimate what other policies would have earned on a log."""
    from cbandit.experiment.configs.studies import config_for_file

    keys = {
        "action": action,
        "reward": reward,
        "propensity": propensity,
        "drop": drop,
        "features": feature,
        "group": False if group and group.lower() == "false" else group,
        "weight": weight,
        "time": time,
        "available": available,
        "items": items and str(items),
        "candidates": parse_candidates(candidate),
        "baseline": baseline,
        "budget": budget,
        "by": by,
        "minimize": minimize,
    }
    _run(config_for_file("log", data, keys), options)


@app.command(cls=StrictCommand)
def recommend(
    source: Annotated[
        Path, Argument(metavar="RUN_OR_POLICY", help="A run's folder, or a saved policy.", show_default=False)
    ],
    new_file: Annotated[Path, Argument(help="A table of new rows.", show_default=False)],
    policy: PolicyName = None,
    output: Annotated[
        Path | None,
        Option(metavar="FILE", help="A new file: CSV, .xlsx or .parquet.", show_default="standard output"),
    ] = None,
    explore: Annotated[
        float | None,
        Option(min=0, max=1, metavar="SHARE", help=_EXPLORE_HELP, show_default="0, or as it was saved"),
    ] = None,
    scores: Annotated[bool, Option("--scores", help="Add each arm's expected reward, as score:ARM.")] = False,
    baseline: Baseline = None,
    budget: Budget = None,
    available: Available = None,
    items: Items = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="ARM", help="Give this arm to no row. Repeatable.")
    ] = None,
    settings: Settings = None,
    seed: Annotated[
        int | None, Option(min=0, help="Repeat an earlier list's draws.", show_default="a fresh one")
    ] = None,
    allow_new: AllowNew = None,
    allow_code: AllowCode = False,
) -> None:
    """Write each new row with an action and its probability."""
    from cbandit.experiment.recommendation import Source, recommend
    from cbandit.serving.lists import recommendations_writer

    with messages_for_errors(), notes_on_screen(), recommendations_writer(output) as write:
        recommendations = recommend(
            Source(source, policy, explore, baseline, budget, seed, allow_code),
            new_file,
            available=available,
            scores=scores,
            items=items,
            exclude=exclude or (),
            allow_new=allow_new or (),
            read=parse_read_settings(settings),
        )
        write(recommendations)


@app.command(cls=StrictCommand)
def train(
    run: RunPath,
    output: Annotated[
        Path, Option(metavar="FILE", help="A new file, such as v1.cbandit.", show_default=False)
    ],
    policy: PolicyName = None,
    explore: Annotated[float, Option(min=0, max=1, metavar="SHARE", help=_EXPLORE_HELP)] = 0.0,
    frozen: Annotated[
        bool,
        Option("--frozen", help="Write the file for servers, which cannot learn and holds no training rows."),
    ] = False,
) -> None:
    """Save a policy that is trained on all of a run's rows."""
    from cbandit.experiment.recommendation import train

    with messages_for_errors(), notes_on_screen():
        train(run, policy, output, explore, frozen)


@app.command(cls=StrictCommand)
def inspect(
    policy: Annotated[Path, Argument(help="A saved policy.", show_default=False)],
    allow_code: AllowCode = False,
) -> None:
    """Show a saved policy's arms, columns, source and updates, and which training rows it holds."""
    from cbandit.experiment.execution.jobs import policy_errors
    from cbandit.serving.policy import Policy

    with messages_for_errors(), notes_on_screen(), policy_errors(policy.name):
        show_text(Policy.load(policy, allow_code=allow_code).describe())


@app.command(cls=StrictCommand)
def update(
    policy: Annotated[Path, Argument(help="A saved policy.", show_default=False)],
    log: Annotated[Path, Argument(help="A list with its outcomes, oldest first.", show_default=False)],
    reward: Annotated[str, Option(metavar="COL", help="The column of rewards.", show_default=False)],
    output: Annotated[
        Path, Option(metavar="FILE", help="A new file, or the policy's own.", show_default=False)
    ],
    action: Annotated[
        str | None, Option(metavar="COL", help="The column of actions.", show_default="the list's own")
    ] = None,
    propensity: Annotated[
        str | None,
        Option(metavar="COL", help="The column of their probabilities.", show_default="the list's own"),
    ] = None,
    available: Available = None,
    items: Items = None,
    settings: Settings = None,
    allow_new: AllowNew = None,
    allow_code: AllowCode = False,
    next_task: Annotated[
        bool, Option("--next-task", help="The list ends a campaign, for a policy that has a `carry`.")
    ] = False,
    weight: Annotated[
        str | None,
        Option(
            metavar="COL", help="How many identical rows each one stands for.", show_default="as in training"
        ),
    ] = None,
    again: Annotated[
        bool, Option("--again", help="Learn rows even if the policy has learned them before.")
    ] = False,
    frozen: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also write the file for servers, which holds no training rows."),
    ] = None,
) -> None:
    """Teach a saved policy the outcomes of a list."""
    from cbandit.experiment.recommendation import update

    with messages_for_errors(), notes_on_screen():
        update(
            policy,
            log,
            output,
            frozen,
            next_task,
            allow_code,
            action=action,
            reward=reward,
            propensity=propensity,
            weight=weight,
            available=available,
            items=items,
            again=again,
            allow_new=allow_new or (),
            read=parse_read_settings(settings),
        )


@app.command(cls=StrictCommand)
def summarize(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="A run, or folders that hold runs.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where the files go.", show_default="beside the runs")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="plots.KEY=VALUE", help="Redraw the plots so. Repeatable.")
    ] = None,
) -> None:
    """Tables and plots for one run, or a comparison of several."""
    from cbandit.experiment.summaries import summarize

    with messages_for_errors():
        show(*summarize(paths, out, tell, parse_settings(settings)))


@app.command(cls=StrictCommand)
def resume(
    run: RunPath,
    replications: Annotated[int | None, Option(min=1, help="Add replications, up to this many.")] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Finish an interrupted run, or add replications to one."""
    from cbandit.experiment.runner import resume

    with messages_for_errors():
        _run_and_show(
            lambda runner_options: resume(run, replications, runner_options),
            RunOptions(jobs=jobs, scheduler=scheduler, quiet=quiet),
        )


def _bundled_names() -> list[str]:
    from cbandit.experiment.configs.bundled import bundled_configs

    return list(bundled_configs())


@app.command(cls=StrictCommand)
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


@app.command(cls=StrictCommand)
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


@app.command(cls=StrictCommand)
def schema() -> None:
    """Print the JSON schema of a config, from which editors complete and explain its keys."""
    from cbandit.experiment.configs.schema import schema_text

    print(schema_text())
