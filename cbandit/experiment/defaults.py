"""Defaults that depend on the size of the data, and so are settled only once it is read."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.experiment.config import Config
from cbandit.experiment.drafts import Draft, resolve
from cbandit.experiment.plan import Plan
from cbandit.models.features import FeaturesSpec
from cbandit.problems.sources import detach_frames, preload_frame
from cbandit.problems.table.settings import TableSpec

ROUND_CAP = 5000  # keeps the default policies within a minute on two cores
EXACT_GP_ROUNDS = 20_000  # beyond this one replication of it can take minutes, and soon hours
EXACT_GP_ITEM_ROUNDS = 1000  # with items one GP holds every reward, and is asked about every option


def sized_plan(draft: Draft, tell: Callable[[str], None], cap_rounds: bool = False) -> Plan:
    """The draft's plan. Only what the user left unsaid is changed, and each change is told."""
    content, frames = detach_frames(draft.content)
    draft = replace(draft, content=content)
    config, cells = resolve(draft)
    cache, table = Cache(config.seed), config.environment
    for digest, grid in frames.items():
        preload_frame(cache, digest, grid)
    try:
        outlines = [cell.config.environment.outline(cache) for cell in cells]
    except InputError as error:
        raise draft.refusal(error) from error

    rounds = max(outline.rounds for outline in outlines)
    unbounded = isinstance(table, TableSpec) and "T" not in table.model_fields_set
    by_default = "policies" not in draft.content and not any(
        key.startswith("policies") for key in config.sweep
    )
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
    plan = Plan(draft, cache)  # first, so that a refusal is the only message
    plan.notes += dict.fromkeys(note for cell in cells for note in _arm_feature_notes(cell.config, cache))
    for change in changes:
        tell(change)
    return plan


def _arm_feature_notes(config: Config, cache: Cache) -> Iterator[str]:
    """Which row of features went to which arm, wherever that rests on their order."""
    for spec in config.walk():
        given = spec.arm_features if isinstance(spec, FeaturesSpec) else None
        # A simulator's arms are numbered, so a list in the config can have no other order.
        if isinstance(given, Path) or (isinstance(given, tuple) and config.environment.kind != "copula"):
            from cbandit.tables.items import order_note, read_items

            arms = config.environment.outline(cache).arms
            if not isinstance(given, Path):
                yield order_note("arm_features", arms)
            elif read_items(given, arms).by_position:
                yield f"{order_note(given.name, arms)} To match them by name, add a column `arm`."
