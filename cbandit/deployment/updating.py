"""Teaches a policy the decisions in a database, each exactly once.

The policy's own file holds the cursor that says which it has learned, so the two are saved together or not at all.
After an update that was killed, or the return to an older file, the next update starts from where that file stands.
"""

import os
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cbandit.core.errors import InputError, note, warn
from cbandit.core.wording import counted
from cbandit.deployment.database import Database, open_database
from cbandit.deployment.errors import LogUnavailable
from cbandit.deployment.offers import LoggedOffers
from cbandit.deployment.reading import (
    START,
    Decisions,
    advance,
    count_late_rewards,
    moment,
    read_between,
    with_latest_rewards,
)
from cbandit.deployment.records import ItemTable, Version
from cbandit.deployment.schema import updates
from cbandit.deployment.waiting import Wait, read_missing_reward, read_wait
from cbandit.serving.cursor import Cursor
from cbandit.serving.file import PolicyParts
from cbandit.serving.items import read_items
from cbandit.serving.options import Options, OptionSource
from cbandit.serving.policy import Policy, parts_of
from cbandit.tables.encoding.column import RARE
from cbandit.tables.reading.grid import ReadOptions


def update(
    policy: Policy,
    log: str | os.PathLike[str],
    *,
    wait: Wait,
    missing_reward: float | None = None,
    again: bool = False,
    outcomes_included: bool = False,
    allow_new: Collection[str] = (),
    add_arms: Mapping[Any, float] | Collection[Any] = (),
    add_columns: Collection[str] = (),
) -> int:
    """Teach a policy a deployment's decisions that it has not learned yet, as `cbandit update POLICY URL` does.

    The policy remembers how far it has read, so save it afterwards. If any decision is bad, none is learned.

    Args:
        policy: The policy to update, which cannot be frozen.
        log: The deployment's database: its URL, or a SQLite file's path.
        wait: How long a reward may take to come, such as "12h" or "3d", or a `timedelta`. Younger decisions are left
            for a later update, even if they have a reward.
        missing_reward: What a decision with no reward counts as. By default 0, but a policy that minimises needs it.
        again: Whether to learn decisions even if the policy has learned them before.
        outcomes_included: Confirms that the rewards count the other outcomes that had weights in training, if any did.
        allow_new: Columns, "reward" too, to accept without a warning however unfamiliar their values are.
        add_arms: New arms, or a dict from new arms to their costs. One that was offered needs no adding.
        add_columns: New columns to use. One that the decisions' contexts hold is usually added unasked.

    Returns:
        The number of decisions that were learned.

    Raises:
        InputError: A decision cannot be learned, or none of them has a reward.
        LogUnavailable: The database is down.

    Example:
        >>> policy = Policy("ucb1", arms=["mail", "call"])
        >>> policy.save("shop.cbandit")
        >>> live = cbandit.Deployment("shop.cbandit")
        >>> receipt = live.reward(live.choose().id, 1.0)
        >>> cbandit.update(policy, live.log, wait="0s"), cbandit.update(policy, live.log, wait="0s")
        (1, 0)
    """
    if not isinstance(policy, Policy):
        raise InputError(f"Give a Policy, such as `Policy.load` returns, and not a {type(policy).__name__}.")
    age = read_wait(wait)
    with closing(open_database(log)) as database, parts_of(policy) as parts:
        missing = read_missing_reward(missing_reward, parts.definition.arms.sign < 0)
        identity = database.identity()
        learned = parts.history.cursors.get(identity, START)
        start = START if again else learned
        with _announced(database, advance(database, learned, age)) as stop:
            logged = read_between(database, start, stop)
            n_late = count_late_rewards(database, start, stop)
            if logged is None:
                note(f"{database.url} has no new decision that is {wait} old, so there is nothing to learn.")
                _add_without_rows(policy, add_arms, add_columns)
            else:
                Version.of(parts.definition, None).refuse_unrelated(logged.versions.values(), database.url)
                rewards = logged.rewards(missing, database.url)
                note(logged.describe(missing, database.url))
                additions = {
                    "add_arms": add_arms,
                    "add_columns": add_columns,
                    "outcomes_included": outcomes_included,
                }
                _learn(policy, parts, logged.without_listings(), rewards, allow_new, **additions)
                parts.history.updates[-1] = parts.history.updates[-1]._replace(source=database.name)
                parts.history.cursors[identity] = stop
    if n_late:
        warn(
            f"Since the last update, {counted(n_late, 'reward')} came for decisions that had been learned without "
            "one. A longer --wait would catch more of them."
        )
    return 0 if logged is None else len(logged)


@contextmanager
def _announced(database: Database, cursor: Cursor) -> Iterator[Cursor]:
    """Tell the servers that these decisions are being learned, and take that back if they are not.

    Yields the cursor with every reward that a server has called "recorded". Only those receipts depend on this.
    """
    id = str(uuid.uuid7())
    with database.connect() as connection:
        connection.execute(
            updates.insert().values(id=id, until=moment(cursor), last_decision=cursor.last_decision)
        )
    try:
        yield with_latest_rewards(database, cursor)
    except BaseException:
        with suppress(LogUnavailable), database.connect() as connection:
            connection.execute(updates.delete().where(updates.c.id == id))
        raise


def _add_without_rows(
    policy: Policy, arms: Mapping[Any, float] | Collection[Any], columns: Collection[str]
) -> None:
    if columns:
        raise InputError("--add-column: there are no new decisions to take the column's values from.")
    for arm in [arms] if isinstance(arms, str) else arms:
        policy.add_arm(arm, arms[arm] if isinstance(arms, Mapping) else 0.0)


def _learn(
    policy: Policy,
    parts: PolicyParts,
    logged: Decisions,
    rewards: pd.Series[float],
    allow_new: Collection[str],
    **additions: Any,
) -> None:
    """Give the decisions to `Policy.update_many`, as one table."""
    definition = parts.definition
    own_items = ItemTable.of_policy(definition)
    brings_items = definition.items is not None and bool(
        logged.item_tables.keys() - {own_items and own_items.checksum}
    )
    offers = LoggedOffers.of(logged, brings_items)
    items, labels = _items(parts, offers, allow_new) if brings_items else (None, offers.ids)
    actions, available = offers.columns(labels, logged.facts.index)
    columns = {"action": actions, "reward": rewards, "propensity": logged.facts["propensity"]}
    if not offers.is_always(labels, labels if brings_items else policy.arms):
        columns["available"] = available
    if definition.weight:  # so that a key of the context is not taken for the weight
        columns["weight"] = pd.Series(1, logged.facts.index)
    if definition.calendar:  # a policy that counts time in its own numbers finds them in the contexts
        columns["time"] = (logged.facts["time"] - moment(START)).dt.total_seconds()
    names: dict[str, Any] = {role: logged.unused_name(role, policy.columns) for role in columns}
    frame = logged.contexts.assign(**{names[role]: column for role, column in columns.items()})
    allowed = [allow_new] if isinstance(allow_new, str) else allow_new
    if names["reward"] != "reward" and "reward" in allowed:
        allowed = [names["reward"] if name == "reward" else name for name in allowed]
    # The cursor has chosen the rows, so a batch that only looks like an earlier one must not be skipped.
    policy.update_many(
        frame,
        **names,
        **additions,
        items=items,
        again=True,
        allow_new=allowed,
        seen_columns=logged.contexts.columns[logged.contexts.count() >= RARE],  # a stray key is no column
    )


def _items(parts: PolicyParts, offers: LoggedOffers, allow_new: Collection[str]) -> tuple[Any, list[Any]]:
    """Return the `items` for `update_many`, and the label by which it knows each entry of the offers."""
    encoding = parts.definition.items
    assert encoding is not None
    if offers.is_anonymous != (encoding.key is None):
        theirs, its = ("no ids", "ids") if offers.is_anonymous else ("ids", "none")
        raise InputError(f"The decisions were made among options with {theirs}, and the policy's have {its}.")
    table = pd.DataFrame(offers.rows, index=range(len(offers.rows)))
    firsts, first_of = np.unique(offers.first_entries(), return_inverse=True)
    with_ids = table if encoding.key is None else table.assign(**{encoding.key: offers.ids})
    if len(firsts) == len(table):
        return with_ids, offers.ids

    # A table can list an item only once. These items changed, so the options list each once for every change.
    distinct = OptionSource(parts.definition, parts.agent.catalogue).to_choose(with_ids.iloc[firsts])
    assert distinct.in_policy is not None
    _, features = read_items(replace(encoding, key=None), table, ReadOptions(), allow_new)
    labels = list(range(len(table)))
    arms = distinct.arms
    costs = tuple(arms.costs[first] for first in first_of)
    ids = tuple(distinct.catalogue.ids[first] for first in first_of)
    catalogue = replace(distinct.catalogue, ids=ids, features=features)
    cost_columns = {
        str(label): arms.cost_columns[id] for label, id in enumerate(ids) if id in arms.cost_columns
    }
    options = Options(
        replace(arms, actions=tuple(labels), costs=costs, cost_columns=cost_columns),
        catalogue,
        distinct.in_policy[first_of],
    )
    return options, labels
