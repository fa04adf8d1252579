"""A policy's arms as its user knows them: their names, their types and their costs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError, suggest
from cbandit.core.state import SCRATCH, Shape, require
from cbandit.tables.arms import Action, ArmNames
from cbandit.tables.offered import offered_places


@dataclass(frozen=True)
class Arms:
    """Translates between the user's actions and rewards, and the places and net rewards that agents use."""

    actions: Annotated[tuple[Action, ...], Shape("K")]  # with the types that the user's data had
    costs: Annotated[tuple[float, ...], Shape("K")]
    sign: int = 1  # -1 if a lower reward is better
    needs_binary: str | None = None  # the model that takes only rewards of 0 or 1, if there is one
    spellings: tuple[str, ...] = ()  # the names as a file wrote them, if `str` writes any action otherwise
    owner: Annotated[str, SCRATCH] = "the policy"  # what an error says the arms belong to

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
        """The place of the arm that an action or a name stands for."""
        try:
            return self._places[action]
        except KeyError, TypeError:
            if (place := self.finder.search(str(action))) is None:
                known = suggest(action, self.names[:1000])
                raise InputError(f"{self.owner.capitalize()} has no arm {action!r}. {known}") from None
            return place

    def offered(self, available: Any) -> list[int]:
        """The places, in order, of one arm, a list of arms, or their names joined by |."""
        is_one = (
            available in self._places if isinstance(available, str) else not isinstance(available, Iterable)
        )
        return offered_places([available] if is_one else available, self.place)

    def scores(self, net: Floats) -> Floats:
        """Expected net rewards in the user's own sign."""
        return net if self.sign > 0 else 0 - net


def spellings_of(actions: Sequence[Action], names: Sequence[str]) -> tuple[str, ...]:
    """The value of `Arms.spellings` for actions that have these names."""
    return () if list(map(str, actions)) == list(names) else tuple(names)
