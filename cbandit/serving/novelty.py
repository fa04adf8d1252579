"""Notices the new arms, columns and levels that a policy meets, so that an update can take them up."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from cbandit.core.errors import warn
from cbandit.core.wording import fold, listing
from cbandit.serving.arms import Arms
from cbandit.serving.definition import Definition
from cbandit.serving.history import History
from cbandit.tables.encoding.category import Category
from cbandit.tables.encoding.column import is_blank

NOVEL_CONTEXTS = 50
"""Single updates grow a policy once this many of their contexts have held a new level or column."""
_MOST_NAMES = 1000  # the most arms, and the most columns, that the history keeps


class Novelty:
    """Records what is new in a policy's history. It serves one definition, and is replaced when the policy grows."""

    def __init__(self, definition: Definition, history: History) -> None:
        self._definition = definition
        self._history = history
        encoder = definition.encoder
        self._known_keys: set[Hashable] = {
            *encoder.columns,
            *definition.unused_columns,
            *history.seen_columns,
        }
        self._spent_keys: set[Hashable] = {*encoder.columns, *definition.unused_columns}
        self._categories = [
            (part, frozenset(part.levels)) for part in encoder.parts if isinstance(part, Category)
        ]
        # The context and the reward of each single update that held something new.
        self.outcomes: list[tuple[Mapping[str, Any], float]] = []

    def with_offered(self, listed: Iterable[Any]) -> Arms | None:
        """Return the policy's arms and then any unknown ones among these, or None if none is unknown.

        The first time that an unknown arm is offered there is a warning, since it may be misspelt.
        """
        own = self._definition.arms
        offered_arms = self._history.offered_arms
        if self._definition.items or not (unknown := own.unknown(listed, offered_arms)):
            return None
        arms = own.with_new(unknown)
        if first_seen := [name for name in arms.names[len(own.names) :] if name not in offered_arms]:
            warn(
                f"The policy has no arm {listing(map(repr, first_seen))}, and takes that for a new one with no cost. "
                f"If it is misspelt, correct it. The arms are {listing(own.names, 20)}."
            )
            offered_arms[:] = [*offered_arms, *first_seen][-_MOST_NAMES:]
        return arms

    def see_context(self, context: Mapping[str, Any]) -> None:
        """Record the keys of a context that is being decided."""
        if not self._known_keys.issuperset(context):
            self.see_columns(key for key, value in context.items() if not is_blank(value))

    def see_columns(self, names: Iterable[Hashable]) -> None:
        """Record that these columns held values before an action was chosen."""
        seen = self._history.seen_columns
        for name in names:
            if name not in self._known_keys and len(seen) < _MOST_NAMES:
                self._known_keys.add(name)
                if fold(str(name)) not in map(fold, self._definition.encoder.columns):
                    seen.append(str(name))

    def keep_if_novel(self, context: Mapping[str, Any], reward: float) -> None:
        """Keep an outcome's context if it has an unseen level, or a new column that was seen when choosing."""
        seen = self._history.seen_columns
        is_novel = bool(seen) and any(key not in self._spent_keys and key in context for key in seen)
        for part, levels in self._categories:
            value = context.get(part.column)
            is_novel = is_novel or (value not in levels and part.is_unfamiliar(value))
        if is_novel:
            self.outcomes.append((dict(context), reward))

    def take_outcomes(self) -> tuple[list[Mapping[str, Any]], list[float]]:
        """Return the kept contexts and their rewards, and forget them. No column of theirs is tried again."""
        contexts, rewards = map(list, zip(*self.outcomes, strict=True))
        self.outcomes = []
        self._spent_keys.update(key for context in contexts for key in context)
        return contexts, rewards


def with_added_columns(context: Mapping[str, Any], definition: Definition) -> Mapping[str, Any]:
    """Return the context with None for each column that the policy has gained since training and that it lacks."""
    absent = [name for name in definition.added_columns if name not in context]
    if not absent:
        return context
    present = {fold(str(key)) for key in context}
    return {name: None for name in absent if fold(name) not in present} | dict(context)
