"""Holds a policy's arms as its user knows them: their names, their types and their costs."""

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
    """Translates the user's actions and rewards to and from the form that agents use.

    An agent knows an arm by its place, which is its index in `actions`. It maximises the net reward, which allows for
    `sign` and the arm's cost.
    """

    actions: Annotated[tuple[Action, ...], Shape("K")]  # with the types that the user's data had
    costs: Annotated[tuple[float, ...], Shape("K")]
    sign: int = 1  # -1 if a lower reward is better
    needs_binary: str | None = None  # the model's name for an error, if it takes only rewards of 0 or 1
    spellings: tuple[str, ...] = ()  # the names as a file wrote them. Empty if `str(action)` gives them all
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

    def offered(self, available: Any) -> list[int]:
        """Return the sorted indices of the available arms, given as one arm, a list, or names joined by |."""
        is_one_arm = (
            available in self._places if isinstance(available, str) else not isinstance(available, Iterable)
        )
        return offered_places([available] if is_one_arm else available, self.place)

    def scores(self, net: Floats) -> Floats:
        """Convert expected net rewards to the user's own sign."""
        return net if self.sign > 0 else 0 - net  # -net would turn 0 into -0.0


def spellings_of(actions: Sequence[Action], names: Sequence[str]) -> tuple[str, ...]:
    """Return the value for `Arms.spellings`: the names, or nothing if they are just `str` of each action."""
    return () if list(map(str, actions)) == list(names) else tuple(names)
