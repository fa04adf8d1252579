"""Holds a policy's arms as its user knows them: their names, their types and their costs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError, suggest
from cbandit.core.offers import MAX_ARMS
from cbandit.core.state import SCRATCH, Shape, require
from cbandit.tables.arms import Action, ArmNames, typed_actions
from cbandit.tables.encoding.column import is_blank
from cbandit.tables.offered import offered_places

_SCALARS = (str, int, float, np.generic)


@dataclass(frozen=True)
class Arms:
    """Translates the user's actions and rewards to and from the form that agents use.

    An agent knows an arm by its place, which is its index in `actions`. It maximises the net reward, which allows for
    `sign` and the arm's cost.
    """

    actions: Annotated[tuple[Action, ...], Shape("K")]  # with the types that the user's data had
    costs: Annotated[tuple[float, ...], Shape("K")]
    sign: int = 1  # -1 if a lower reward is better
    needs_binary: str | None = None  # the model's name for an error, if it takes only rewards of 0 or 1
    spellings: tuple[str, ...] = ()  # the names as a file wrote them. Empty if `str(action)` gives them all
    cost_columns: dict[str, str] = field(default_factory=dict)  # by name, for arms whose cost differs by row
    cost_weight: float = 1.0  # what a unit of cost takes from the reward
    owner: Annotated[str, SCRATCH] = "the policy"  # the subject of the error "... has no arm"

    def check(self) -> None:
        require(len(self.spellings) in (0, len(self.actions)) and self.sign in (1, -1))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.spellings or tuple(map(str, self.actions))

    @cached_property
    def finder(self) -> ArmNames:
        return ArmNames(self.names)

    @cached_property
    def _places(self) -> dict[object, int]:
        return {action: place for arms in (self.names, self.actions) for place, action in enumerate(arms)}

    def place(self, action: object) -> int:
        """Return the index of the arm that an action or a name stands for. Raises InputError if there is none."""
        try:
            return self._places[action]
        except KeyError, TypeError:
            if (place := self.finder.search(str(action))) is None:
                suggestion = suggest(action, self.names[:1000])
                raise InputError(f"{self.owner.capitalize()} has no arm {action!r}. {suggestion}") from None
            return place

    def listed(self, available: Any) -> list[Any]:
        """Return the available arms as a list. They may be given as one arm, a list, or names joined by |."""
        if isinstance(available, str):
            is_one_arm = available in self._places
            return [available] if is_one_arm else list(filter(None, map(str.strip, available.split("|"))))
        return list(available) if isinstance(available, Iterable) else [available]

    def offered(self, available: Any) -> list[int]:
        """Return the sorted indices of the available arms, which are given as for `listed`."""
        return offered_places(self.listed(available), self.place)

    def unknown(self, actions: Iterable[Any], known_new: Sequence[str] = ()) -> list[Any]:
        """Return those of these actions that could name a new arm, and name none of the present ones.

        `known_new` holds names that are already known to be new, which saves a slow search for them.
        """
        return [
            action
            for action in actions
            if isinstance(action, _SCALARS)
            and action not in self._places
            and is_arm_name(action)
            and (str(action) in known_new or self.finder.search(str(action)) is None)
        ]

    def with_new(self, actions: Iterable[Any], cost: float = 0.0) -> Arms:
        """Return these arms and then some new ones. A name that spells a number becomes one, if the others are."""
        finder = ArmNames(self.names)
        all_actions = list(self.actions)
        names = list(self.names)
        for action in actions:
            name = str(action).strip()
            if finder.add(name) == len(names):
                typed = typed_actions([name])[0] if isinstance(action, str) else np.asarray(action).item()
                all_actions.append(name if isinstance(self.actions[0], str) else typed)
                names.append(name)
        if len(names) > MAX_ARMS:
            raise InputError(f"That would make {len(names):,} arms, and the limit is {MAX_ARMS}. Use items.")
        costs = (*self.costs, *[cost] * (len(names) - len(self.names)))
        return replace(
            self, actions=tuple(all_actions), costs=costs, spellings=spellings_of(all_actions, names)
        )

    def scores(self, net: Floats) -> Floats:
        """Convert expected net rewards to the user's own sign."""
        return net if self.sign > 0 else 0 - net  # -net would turn 0 into -0.0


def is_arm_name(action: object) -> bool:
    """Return whether a value could name an arm: it is a number or some text, and not blank."""
    return isinstance(action, _SCALARS) and not is_blank(action) and bool(str(action).strip())


def given_arms(arms: Arms, actions: Iterable[Any], offered: Sequence[Any]) -> list[Any]:
    """Return those of the `offered` new arms that some of these actions name. No other action may become an arm."""
    if not offered:
        return []
    offered = arms.with_new(offered).actions[len(arms.actions) :]
    finder = ArmNames(map(str, offered))
    places = (finder.search(str(action)) for action in arms.unknown(actions))
    return [offered[place] for place in places if place is not None]


def spellings_of(actions: Sequence[Action], names: Sequence[str]) -> tuple[str, ...]:
    """Return the value for `Arms.spellings`: the names, or nothing if they are just `str` of each action."""
    return () if list(map(str, actions)) == list(names) else tuple(names)
