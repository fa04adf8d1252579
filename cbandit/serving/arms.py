"""How a policy's arms and rewards appear to its user."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cbandit.core.arrays import LARGEST, Floats
from cbandit.core.errors import InputError, suggest
from cbandit.tables.arms import ArmNames
from cbandit.tables.offered import offered_places


@dataclass(frozen=True)
class Terms:
    """A policy learns sign × reward - cost, which is better when higher."""

    actions: tuple[Any, ...]  # text or numbers, as the user gave them
    costs: tuple[float, ...]
    sign: int = 1  # -1 if a lower reward is better
    binary: str | None = None  # what needs rewards of 0 or 1, if anything does
    holder: str = "the policy"  # what a message says the arms belong to

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(map(str, self.actions))

    @cached_property
    def _places(self) -> dict[object, int]:
        return {action: place for arms in (self.names, self.actions) for place, action in enumerate(arms)}

    @cached_property
    def finder(self) -> ArmNames:
        return ArmNames(self.names)

    def place(self, action: object) -> int:
        try:
            return self._places[action]
        except KeyError, TypeError:
            if (place := self.finder.search(str(action))) is None:
                known = suggest(action, self.names[:1000])
                raise InputError(f"{self.holder.capitalize()} has no arm {action!r}. {known}") from None
            return place

    def offered(self, available: Any) -> list[int]:
        """The places of some arms, or of their names joined by |."""
        one = available in self._places if isinstance(available, str) else not isinstance(available, Iterable)
        return offered_places([available] if one else available, self.place)

    def net(self, arm: int, reward: Any) -> float:
        try:
            number = float(reward)
        except TypeError, ValueError, OverflowError:
            number = math.nan
        if not abs(number) <= LARGEST:
            raise InputError(f"The reward {reward!r} is not a number within ±{LARGEST:g}.")
        net = self.sign * number - self.costs[arm]
        if self.binary and net not in (0, 1):
            raise InputError(f"The reward is {reward!r}, and {self.binary} needs 0 or 1.")
        return net

    def scores(self, net: Floats) -> Floats:
        """Expected rewards in the user's own sign, with costs."""
        return net if self.sign > 0 else 0 - net


def check_propensity(propensity: Any) -> float:
    """NaN where it is not known."""
    try:
        chance = math.nan if propensity is None else float(propensity)
    except TypeError, ValueError:
        chance = 0.0
    if chance <= 0 or chance > 1:
        raise InputError(f"The propensity {propensity!r} is not a number in (0, 1].")
    return chance
