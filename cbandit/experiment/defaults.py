"""Defaults that depend on the size of the data, and so are settled only once it is read."""

from collections.abc import Callable

from cbandit.config.loading import Draft, resolve
from cbandit.config.shelf import Shelf
from cbandit.config.table import TableSpec
from cbandit.errors import InputError
from cbandit.experiment.plan import Plan

ROUND_CAP = 5000  # keeps the default policies within a minute on two cores
EXACT_GP_ROUNDS = 20_000  # beyond this one replication of it can take minutes, and soon hours


def sized_plan(draft: Draft, tell: Callable[[str], None], cap_rounds: bool = False) -> Plan:
    """The draft's plan. Only what the user left unsaid is changed, and each change is told."""
    config, cells = resolve(draft)
    shelf, table = Shelf(config.seed), config.environment
    try:
        rounds = max(cell.config.environment.outline(shelf).rounds for cell in cells)
    except InputError as error:
        raise draft.refusal(error) from error

    unbounded = isinstance(table, TableSpec) and "T" not in table.model_fields_set
    by_default = "policies" not in draft.content and not any(
        key.startswith("policies") for key in config.sweep
    )
    if cap_rounds and unbounded and "environment.T" not in config.sweep and rounds > ROUND_CAP:
        draft = draft.changed({"environment.T": ROUND_CAP})
        change = (
            f"To save time, each replication plays {ROUND_CAP:,} of the {rounds:,} rows. --rounds sets that."
        )
    elif by_default and "gp_thompson" in config.policies and rounds > EXACT_GP_ROUNDS:
        draft = draft.changed({}, [name for name in config.policies if name != "gp_thompson"])
        change = (
            f"Over {rounds:,} rounds an exact GP would be very slow, so the defaults leave out gp_thompson."
        )
    else:
        return Plan(draft, shelf)
    plan = Plan(draft, shelf)  # first, so that a refusal is the only message
    tell(change)
    return plan
