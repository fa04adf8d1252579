"""Defines the command that evaluates policies on a log."""

from typing import Annotated

from typer import Argument, Option

from cbandit.cli.options import (
    Available,
    Baseline,
    Budget,
    CostLimit,
    Drop,
    Embedding,
    Features,
    Items,
    MissingReward,
    RunOptions,
    Texts,
    Wait,
    parse_named_columns,
    parse_values,
    with_run_options,
)
from cbandit.cli.running import plan_and_run
from cbandit.core.audience import for_command


@with_run_options
def evaluate(
    options: RunOptions,
    data: Annotated[
        list[str],
        Argument(metavar="FILE...", help="A log's files: a row for each decision. Or a database's URL."),
    ],
    action: Annotated[str | None, Option(metavar="COL", help="The column of the action taken.")] = None,
    reward: Annotated[str | None, Option(metavar="COL", help="The column of its reward.")] = None,
    wait: Wait = None,
    missing_reward: MissingReward = None,
    propensity: Annotated[
        str | None,
        Option(
            metavar="COL", help="The action's probability: a column or a number.", show_default="estimated"
        ),
    ] = None,
    drop: Drop = None,
    feature: Features = None,
    text: Texts = None,
    embedding: Embedding = None,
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
    outcome: Annotated[
        list[str] | None,
        Option(metavar="COL[=WEIGHT]", help="Estimate this too. A weight adds it to the reward. Repeatable."),
    ] = None,
    cost: Annotated[
        list[str] | None,
        Option(
            metavar="ARM=VALUE", help="An arm's cost: a number, or a column of it in each row. Repeatable."
        ),
    ] = None,
    cost_weight: Annotated[
        float | None, Option(metavar="X", help="What a unit of cost takes from the reward.", show_default="1")
    ] = None,
    candidate: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=COL|FILE", help="Your own policy: a column of actions, or a saved one. Repeatable."
        ),
    ] = None,
    baseline: Baseline = None,
    budget: Budget = None,
    cost_limit: CostLimit = None,
    ranking: Annotated[
        list[str] | None,
        Option(metavar="NAME=COL", help="Your own scores of who gains most over the baseline. Repeatable."),
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COL", help="Show the gain in each of its segments. Repeatable.")
    ] = None,
    sequential: Annotated[
        bool,
        Option("--sequential", help="Wider intervals that hold however often a growing log is evaluated."),
    ] = False,
    whole_log: Annotated[
        bool, Option("--whole-log", help="Go by every row, even if the winner has stopped working lately.")
    ] = False,
) -> None:
    """Estimate what other policies would have earned on a log."""
    from cbandit.experiment.configs.studies import config_for_file

    keys = {
        "action": action,
        "reward": reward,
        "wait": wait,
        "missing_reward": missing_reward,
        "propensity": propensity,
        "drop": drop,
        "features": feature,
        "text": text,
        "embedding": embedding,
        "group": False if group and group.lower() == "false" else group,
        "weight": weight,
        "time": time,
        "available": available,
        "items": items and str(items),
        "candidates": parse_named_columns("--candidate", candidate),
        "rankings": parse_named_columns("--ranking", ranking),
        "outcomes": parse_values("--outcome", outcome),
        "costs": parse_values("--cost", cost),
        "cost_weight": cost_weight,
        "baseline": baseline,
        "budget": budget,
        "cost_limit": cost_limit,
        "by": by,
        "minimize": minimize or None,
        "sequential": sequential or None,
        "whole_log": whole_log or None,
    }
    plan_and_run(
        config_for_file("log", data if len(data) > 1 else data[0], keys), options, reword=for_command
    )
