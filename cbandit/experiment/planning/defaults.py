"""Defaults that depend on the size of the data, and so are settled only once it is read."""

from collections.abc import Callable
from dataclasses import replace

from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS
from cbandit.core.outline import Outline
from cbandit.experiment.configs.config import Config
from cbandit.experiment.configs.drafts import Draft, resolve
from cbandit.experiment.planning.holding import turn_to
from cbandit.experiment.planning.plan import Plan
from cbandit.problems.sources import detach_frames, preload_frame
from cbandit.problems.table.settings import TableSpec

ROUND_CAP = 5000  # keeps the default policies within a minute on two cores
EXACT_GP_ROUNDS = 20_000  # beyond this one replication of it can take minutes, and soon hours
EXACT_GP_ITEM_ROUNDS = 1000  # with items one GP holds every reward, and is asked about every option
LINEAR_WORK = 2e10  # a log's rows, times the numbers that a linear model of items updates for each


def sized_plan(draft: Draft, tell: Callable[[str], None], cap_rounds: bool = False) -> Plan:
    """The draft's plan. Only what the user left unsaid is changed, and each change is told."""
    content, frames = detach_frames(draft.content)
    draft = replace(draft, content=content)
    config, cells = resolve(draft)
    cache, table = Cache(config.seed), config.environment
    for digest, grid in frames.items():
        preload_frame(cache, digest, grid)
    unbounded = isinstance(table, TableSpec) and "T" not in table.model_fields_set
    by_default = "policies" not in draft.content and not any(
        key.startswith("policies") for key in config.sweep
    )
    if not (cap_rounds or by_default):  # a suite's tables would be read once more for nothing
        return Plan(draft, cache)
    try:
        outlines = [_outline(cell.config, cache) for cell in cells]
    except InputError as error:
        raise draft.refusal(error) from error

    rounds = max(outline.rounds for outline in outlines)

    changes = []
    if cap_rounds and unbounded and "environment.T" not in config.sweep and rounds > ROUND_CAP:
        draft, unit = (
            draft.changed({"environment.T": ROUND_CAP}),
            "rounds" if getattr(table, "round", None) else "rows",
        )
        changes.append(
            f"To save time, each replication plays {ROUND_CAP:,} of the {rounds:,} {unit}. --rounds sets that."
        )
        rounds = ROUND_CAP
    most = EXACT_GP_ITEM_ROUNDS if any(outline.items for outline in outlines) else EXACT_GP_ROUNDS
    if by_default and "gp_thompson" in config.policies and rounds > most:
        draft = draft.changed({}, [name for name in config.policies if name != "gp_thompson"])
        changes.append(
            f"Over {rounds:,} rounds an exact GP would be very slow, so the defaults leave out gp_thompson."
        )
    if by_default and "tree" in config.policies and any(len(outline.ids) > MAX_ARMS for outline in outlines):
        draft = draft.changed({}, [name for name in config.policies if name != "tree"])
        changes.append(f"A tree can choose among at most {MAX_ARMS} items, so the defaults leave it out.")
    if by_default and table.kind == "log" and max(map(_linear_work, outlines)) > LINEAR_WORK:
        draft = draft.changed({}, [name for name in resolve(draft)[0].policies if name != "linucb"])
        changes.append(
            "With so many features of rows and items linucb would be slow, so the defaults leave it out."
        )
    plan = Plan(draft, cache, changes)  # first, so that a refusal is the only message
    for change in changes:
        tell(change)
    return plan


def _linear_work(outline: Outline) -> float:
    if outline.items is None:
        return 0.0
    return outline.rounds * ((len(outline.features) + 1) * (len(outline.items.features) + 1)) ** 2


def _outline(config: Config, cache: Cache) -> Outline:
    turn_to(config.environment, cache)
    return config.environment.outline(cache)
