"""Runs an experiment under a progress bar, for the commands that start or resume one."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from cbandit.cli.display import (
    progress_bar,
    show,
    spinner,
)
from cbandit.cli.options import (
    RunOptions,
)
from cbandit.core.audience import Rewording, for_config, rewording_errors
from cbandit.core.progress import progress_notes

if TYPE_CHECKING:
    from cbandit.experiment.configs.resolving import RawConfig
    from cbandit.experiment.runner import Finished, Options


def run_and_show(action: Callable[[Options], Finished], options: RunOptions, reword: Rewording = str) -> None:
    """Run `action` under a progress bar, show its findings, and then raise if any policy failed."""
    from cbandit.experiment.runner import Options

    def tell(message: str) -> None:
        options.tell(reword(message))

    with progress_bar(options.quiet) as progress:
        finished = action(Options(options.jobs, options.scheduler, tell=tell, progress=progress))
    show(finished.findings, finished.folder, options.verbose, reword)
    finished.raise_failures()


def plan_and_run(
    raw_config: RawConfig, options: RunOptions, cap_rounds: bool = False, reword: Rewording | None = None
) -> None:
    """Apply the options to a config, and plan and run it.

    `cap_rounds` limits a large table's default length. `reword` names the settings in every message as the command's
    user knows them. By default, a log's are named as the keys of a config.
    """
    from cbandit.experiment.planning.defaults import sized_plan

    environment = raw_config.content.get("environment")
    is_log = isinstance(environment, dict) and environment.get("kind") == "log"
    reword = reword or (for_config if is_log else str)
    with (
        spinner("Reading and preparing the data", options.quiet),
        progress_notes(options.tell),
        rewording_errors(reword),
    ):
        plan = sized_plan(options.apply(raw_config), options.tell, cap_rounds)

    from cbandit.experiment.runner import start  # imported late, so that bad input is refused at once

    run_and_show(lambda runner_options: start(plan, options.out, runner_options), options, reword)
