"""Defines the commands that train a policy, and that use, inspect and update a saved one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cbandit.cli.display import (
    messages_for_errors,
    notes_on_screen,
    show_text,
)
from cbandit.cli.options import (
    Available,
    Baseline,
    Budget,
    CostLimit,
    Items,
    MissingReward,
    RunPath,
    Settings,
    Wait,
    parse_read_settings,
)

PolicyName = Annotated[
    str | None,
    Option(metavar="NAME", help="One of the run's policies, or any preset.", show_default="the run's best"),
]
AllowNew = Annotated[
    list[str] | None,
    Option(metavar="COL", help="Accept this column even if its values are all unfamiliar. Repeatable."),
]
EmbeddingPlace = Annotated[
    str | None, Option(metavar="NAME", help="The policy's embedding model: a folder, or a name to download.")
]
AllowCode = Annotated[bool, Option("--allow-code", help="Run the Python code that a saved policy names.")]
EXPLORE_HELP = "Explore as much as the uncertainty warrants, or give this share of the rows a random action."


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
        str | None,
        Option(metavar="auto|SHARE", help=EXPLORE_HELP, show_default="0, or as it was saved"),
    ] = None,
    scores: Annotated[bool, Option("--scores", help="Add each arm's expected reward, as score:ARM.")] = False,
    baseline: Baseline = None,
    budget: Budget = None,
    cost_limit: CostLimit = None,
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
    embedding: EmbeddingPlace = None,
) -> None:
    """Write each new row with an action and its probability."""
    from cbandit.experiment.recommendation import Source, recommend
    from cbandit.serving.exploring import read_explore
    from cbandit.serving.lists import recommendations_writer

    with messages_for_errors(), notes_on_screen(), recommendations_writer(output) as write:
        recommendations = recommend(
            Source(
                source,
                policy,
                None if explore is None else read_explore(explore),
                baseline,
                budget,
                cost_limit,
                seed,
                allow_code,
                embedding,
            ),
            new_file,
            available=available,
            scores=scores,
            items=items,
            exclude=exclude or (),
            allow_new=allow_new or (),
            read=parse_read_settings(settings),
        )
        write(recommendations)


def train(
    run: RunPath,
    output: Annotated[
        Path, Option(metavar="FILE", help="A new file, such as v1.cbandit.", show_default=False)
    ],
    policy: PolicyName = None,
    explore: Annotated[str, Option(metavar="auto|SHARE", help=EXPLORE_HELP)] = "0",
    frozen: Annotated[
        bool,
        Option("--frozen", help="Write the file for servers, which cannot learn and holds no training rows."),
    ] = False,
) -> None:
    """Save a policy that is trained on all of a run's rows."""
    from cbandit.experiment.recommendation import train
    from cbandit.serving.exploring import read_explore

    with messages_for_errors(), notes_on_screen():
        train(run, policy, output, read_explore(explore), frozen)


def inspect(
    policy: Annotated[Path, Argument(help="A saved policy.", show_default=False)],
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Also plot how it has done, in a new .png or .pdf file.")
    ] = None,
    allow_code: AllowCode = False,
) -> None:
    """Show a saved policy's arms, columns and source, how it did in each update, and which training rows it holds."""
    from cbandit.experiment.execution.jobs import policy_errors
    from cbandit.serving.policy import Policy

    with messages_for_errors(), notes_on_screen(), policy_errors(policy.name):
        loaded = Policy.load(policy, allow_code=allow_code, embedding=False)
        if plot:
            from cbandit.report.policy_history import save_history_plot

            save_history_plot(loaded.history, loaded.name, plot)
        show_text(loaded.describe())


def _arm_and_cost(text: str) -> tuple[str, float]:
    """Parse ARM or ARM=COST. If what follows the last = is no number, it is part of the name."""
    name, _, cost = text.rpartition("=")
    try:
        return (name, float(cost)) if name else (text, 0.0)
    except ValueError:
        return text, 0.0


def update(
    policy: Annotated[Path, Argument(help="A saved policy.", show_default=False)],
    log: Annotated[
        str, Argument(help="A list with its outcomes, oldest first. Or a database's URL.", show_default=False)
    ],
    output: Annotated[
        Path, Option(metavar="FILE", help="A new file, or the policy's own.", show_default=False)
    ],
    reward: Annotated[str | None, Option(metavar="COL", help="The column of rewards.")] = None,
    wait: Wait = None,
    missing_reward: MissingReward = None,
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
    embedding: EmbeddingPlace = None,
    next_task: Annotated[
        bool, Option("--next-task", help="The list ends a campaign, for a policy that has a `carry`.")
    ] = False,
    weight: Annotated[
        str | None,
        Option(
            metavar="COL", help="How many identical rows each one stands for.", show_default="as in training"
        ),
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COL", help="When each decision was made.", show_default="as in training")
    ] = None,
    add_arm: Annotated[
        list[str] | None,
        Option(metavar="ARM[=COST]", help="Add an arm, with its cost if it has one. Repeatable."),
    ] = None,
    add_column: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Use a new column that is known before the action. Repeatable."),
    ] = None,
    again: Annotated[
        bool, Option("--again", help="Learn rows even if the policy has learned them before.")
    ] = False,
    outcomes_included: Annotated[
        bool, Option("--outcomes-included", help="The rewards already count the outcomes that have weights.")
    ] = False,
    frozen: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also write the file for servers, which holds no training rows."),
    ] = None,
) -> None:
    """Teach a saved policy the outcomes of a list, or a deployment's decisions, and report how it did."""
    from cbandit.experiment.recommendation import update

    with messages_for_errors(), notes_on_screen():
        update(
            policy,
            log,
            output,
            frozen,
            next_task,
            allow_code,
            embedding,
            wait=wait,
            missing_reward=missing_reward,
            action=action,
            reward=reward,
            propensity=propensity,
            weight=weight,
            time=time,
            add_arms=dict(map(_arm_and_cost, add_arm or ())),
            add_columns=add_column or (),
            available=available,
            items=items,
            again=again,
            outcomes_included=outcomes_included,
            allow_new=allow_new or (),
            read=parse_read_settings(settings),
        )
