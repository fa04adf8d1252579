"""Adjusts the defaults to the size of the data: caps the rounds, and leaves out policies that would be too slow."""

from collections.abc import Callable
from dataclasses import replace

from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS
from cbandit.core.outline import Outline
from cbandit.experiment.configs.config import Config
from cbandit.experiment.configs.resolving import RawConfig, resolve
from cbandit.experiment.planning.cached_rows import switch_rows
from cbandit.experiment.planning.plan import Plan
from cbandit.problems.decisions import detach_decisions
from cbandit.problems.sources import detach_frames, preload_frame
from cbandit.problems.table.settings import TableSpec

ROUND_CAP = 5000  # keeps the default policies within a minute on two cores
# Beyond this many rounds, one replication of an exact GP can take minutes, and soon hours.
EXACT_GP_ROUNDS = 20_000
# The limit is lower with items, where one GP holds every reward and predicts for every option.
EXACT_GP_ITEM_ROUNDS = 1000
LINEAR_WORK = 2e10  # the highest `_linear_work` at which linucb stays among the defaults for a log


def sized_plan(raw_config: RawConfig, tell: Callable[[str], None], cap_rounds: bool = False) -> Plan:
    """Plan a run, with its defaults adjusted to the size of the data.

    Only settings that the user left out are changed, and `tell` is called with a sentence on each change. With
    `cap_rounds`, a table with no `T` plays at most ROUND_CAP rounds.
    """
    content, decisions = detach_decisions(raw_config.content)
    content, frames = detach_frames(content)
    raw_config = replace(raw_config, content=content)
    config, cells = resolve(raw_config)
    cache = Cache(config.seed)
    environment = config.environment
    for digest, grid in (frames | decisions).items():
        preload_frame(cache, digest, grid)
    plays_whole_table = isinstance(environment, TableSpec) and "T" not in environment.model_fields_set
    sweeps_policies = any(key.startswith("policies") for key in config.sweep)
    default_policies = "policies" not in raw_config.content and not sweeps_policies
    if not (cap_rounds or default_policies):  # nothing to adjust, so avoid reading a suite's tables twice
        return Plan(raw_config, cache)
    try:
        outlines = [_outline(cell.config, cache) for cell in cells]
    except InputError as error:
        raise raw_config.refusal(error) from error

    rounds = max(outline.rounds for outline in outlines)

    if plays_whole_table:
        rounds -= config.protocol.test  # those rows are held out

    changes = []
    if cap_rounds and plays_whole_table and "environment.T" not in config.sweep and rounds > ROUND_CAP:
        raw_config = raw_config.changed({"environment.T": ROUND_CAP})
        unit = "rounds" if getattr(environment, "round", None) else "rows"
        changes.append(
            f"To save time, each replication plays {ROUND_CAP:,} of the {rounds:,} {unit}. --rounds sets that."
        )
        rounds = ROUND_CAP
    most_gp_rounds = EXACT_GP_ITEM_ROUNDS if any(outline.items for outline in outlines) else EXACT_GP_ROUNDS
    if default_policies and "gp_thompson" in config.policies and rounds > most_gp_rounds:
        raw_config = raw_config.changed({}, [name for name in config.policies if name != "gp_thompson"])
        changes.append(
            f"Over {rounds:,} rounds an exact GP would be very slow, so the defaults leave out gp_thompson."
        )
    has_too_many_arms = any(len(outline.ids) > MAX_ARMS for outline in outlines)
    if default_policies and "tree" in config.policies and has_too_many_arms:
        raw_config = raw_config.changed({}, [name for name in config.policies if name != "tree"])
        changes.append(f"A tree can choose among at most {MAX_ARMS} items, so the defaults leave it out.")
    if default_policies and environment.kind == "log" and max(map(_linear_work, outlines)) > LINEAR_WORK:
        raw_config = raw_config.changed(
            {}, [name for name in resolve(raw_config)[0].policies if name != "linucb"]
        )
        changes.append(
            "With so many features of rows and items linucb would be slow, so the defaults leave it out."
        )
    plan = Plan(raw_config, cache, changes)  # first, so that a refusal is the only message
    for change in changes:
        tell(change)
    return plan


def _linear_work(outline: Outline) -> float:
    """Return how many numbers a linear model of items updates over a log, or 0 if the arms are not items.

    That is rows × ((d + 1)(m + 1))², for d context features and m item features.
    """
    if outline.items is None:
        return 0.0
    return outline.rounds * ((len(outline.features) + 1) * (len(outline.items.features) + 1)) ** 2


def _outline(config: Config, cache: Cache) -> Outline:
    switch_rows(config.environment, cache)
    return config.environment.outline(cache)
