"""Arms under the names that users give them: finding one, and giving it back with the type that it had."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property

from cbandit.core.arrays import Floats
from cbandit.core.budget import Budget
from cbandit.core.errors import InputError, suggest
from cbandit.core.wording import fold

Action = str | int | float | bool
"""An arm as the user's own data holds it."""

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,6})?")
_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})\.[0-9]+")
_BOOLEANS = {"true": True, "false": False}
_MOST_FOLDED = 1000  # among more ids than this, case may matter


class ArmNames:
    """Finds an arm's place by its name, also when that is written in another case or as another number."""

    def __init__(self, names: Iterable[str]) -> None:
        self.places = {name: place for place, name in enumerate(names)}
        self._ignores_case = len(self.places) <= _MOST_FOLDED

    @cached_property
    def _by_key(self) -> dict[object, int | None]:
        """Each arm's place under its `_key`, or None where two arms share a key."""
        places: dict[object, int | None] = {}
        for name, place in self.places.items():
            key = self._key(name)
            places[key] = None if key in places else place
        return places

    def find(self, name: str) -> int | None:
        """The arm's place, or None. It takes constant time, and `1`, `1.0` and `True` all name the arm 1."""
        place = self.places.get(name)
        return self._by_key.get(self._key(name)) if place is None else place

    def search(self, name: str) -> int | None:
        """Like `find`, but then also compares with every arm, so that `5` names the arm `$5.00`."""
        if (place := self.find(name)) is not None:
            return place
        import pandas as pd

        from cbandit.tables.reading.numerals import parse_either

        value, *values = parse_either(pd.Series([name, *self.places], dtype="str"))
        alike = [
            place for arm, place in self.places.items() if fold(arm) == fold(name) or values[place] == value
        ]
        return alike[0] if len(alike) == 1 else None

    def add(self, name: str) -> int:
        """The arm's place, which is a new one if no arm has that name."""
        if (place := self.find(name)) is None:
            place = self.places[name] = len(self.places)
            self._by_key.setdefault(self._key(name), place)
        return place

    def _key(self, name: str) -> object:
        """What all spellings of a name share. Long ids stay text, as two may be the same float. So does 01."""
        if _NUMBER.fullmatch(name):
            return float(name)
        plain = fold(name) if self._ignores_case else unicodedata.normalize("NFC", name.strip())
        return _BOOLEANS.get(plain, plain)


def typed_actions(names: Sequence[str]) -> tuple[Action, ...]:
    """The arms as booleans, integers or floats if every name spells one, and otherwise as text.

    Codes with leading zeros stay text, and so do names that would stop being distinct, such as 1.1 and 1.10.
    """
    typed: tuple[Action, ...] = ()
    if all(name.lower() in _BOOLEANS for name in names):
        typed = tuple(_BOOLEANS[name.lower()] for name in names)
    elif all(map(_INTEGER.fullmatch, names)):
        typed = tuple(map(int, names))
    elif all(_NUMBER.fullmatch(name) or _DECIMAL.fullmatch(name) for name in names):
        typed = tuple(map(float, names))
    return typed if len(set(typed)) == len(names) else tuple(names)


def read_budget(
    arms: tuple[str, ...],
    baseline: object,
    share: float | None,
    usual: Budget | None = None,
    prefix: str = "",
) -> Budget | None:
    """Check a baseline's name and a budget's share. Either one that is None stays as it is in `usual`.

    `prefix` goes before the settings' names in an error.
    """
    if share is not None and not 0 <= share <= 1:
        raise InputError(f"{prefix}budget = {share:g}: it should be a share from 0 to 1, such as 0.2.")
    place = usual.baseline if usual else None
    if baseline is not None and (place := ArmNames(arms).search(str(baseline))) is None:
        raise InputError(f"{prefix}baseline = {baseline}: there is no such arm. {suggest(baseline, arms)}")
    if place is not None:
        return Budget(place, float(share) if share is not None else usual.share if usual else 1.0)
    if share is not None:
        raise InputError(
            f"{prefix}budget = {share:g}: a budget needs a baseline, the arm that the other rows get. Name it "
            "with --baseline, or the key `baseline`."
        )
    return None


def net_reward[Number: (float, Floats)](reward: Number, sign: int, cost: Number) -> Number:
    """What policies learn and estimates measure: sign × reward - cost, which is better when higher."""
    return sign * reward - cost
