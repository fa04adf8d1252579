"""Looks up arms by the names that users give them, and restores the type that those names had in the data.

It also checks the baseline arm and the budget, and defines the net reward.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real

from cbandit.core.arrays import Floats
from cbandit.core.budget import Budget
from cbandit.core.errors import InputError, suggest
from cbandit.core.wording import fold

Action = str | int | float | bool
"""An arm as the user's own data holds it."""

# A number that is short enough to be compared as a float. None of these patterns allows leading zeros.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,6})?")
_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})\.[0-9]+")
_BOOLEANS = {"true": True, "false": False}
_MOST_CASELESS_ARMS = 1000  # more arms than this are likely to be ids, in which case may matter


class ArmNames:
    """Finds an arm's index by its name, even if that is written in another case or as an equal number."""

    def __init__(self, names: Iterable[str]) -> None:
        self.places = {name: place for place, name in enumerate(names)}
        self._ignores_case = len(self.places) <= _MOST_CASELESS_ARMS

    @cached_property
    def _by_key(self) -> dict[object, int | None]:
        """Each arm's index under its `_key`, or None where two arms share a key."""
        places: dict[object, int | None] = {}
        for name, place in self.places.items():
            key = self._key(name)
            places[key] = None if key in places else place
        return places

    def find(self, name: str) -> int | None:
        """Return the arm's index, or None, in constant time. `1`, `1.0` and `True` all name the arm 1."""
        place = self.places.get(name)
        return self._by_key.get(self._key(name)) if place is None else place

    def search(self, name: str) -> int | None:
        """Try `find`, and then compare the name with every arm's, so that `5` also names the arm `$5.00`.

        Returns None unless exactly one arm matches.
        """
        if (place := self.find(name)) is not None:
            return place
        import pandas as pd

        from cbandit.tables.reading.numerals import parse_either

        value, *values = parse_either(pd.Series([name, *self.places], dtype="str"))
        matches = [
            place for arm, place in self.places.items() if fold(arm) == fold(name) or values[place] == value
        ]
        return matches[0] if len(matches) == 1 else None

    def add(self, name: str) -> int:
        """Return the arm's index, adding it as a new arm if no arm has that name."""
        if (place := self.find(name)) is None:
            place = self.places[name] = len(self.places)
            self._by_key.setdefault(self._key(name), place)
        return place

    def _key(self, name: str) -> object:
        """Return a key that all spellings of a name share.

        Numbers become floats, except for codes with leading zeros, such as 01, and long ids, two of which may round
        to the same float.
        """
        if _NUMBER.fullmatch(name):
            return float(name)
        plain = fold(name) if self._ignores_case else unicodedata.normalize("NFC", name.strip())
        return _BOOLEANS.get(plain, plain)


def typed_actions(names: Sequence[str]) -> tuple[Action, ...]:
    """Convert the arms' names to booleans, integers or floats if every name spells one, and otherwise keep the text.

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
    """Build a budget from the baseline arm's name and the largest share of rows that may get another arm.

    If `baseline` or `share` is None, its value comes from `usual`. Returns None if there is no baseline. `prefix`
    goes before the settings' names in an error.
    """
    if share is not None and not 0 <= share <= 1:
        raise InputError(f"{prefix}budget = {share:g}: it should be a share from 0 to 1, such as 0.2.")
    baseline_arm = usual.baseline if usual else None
    if baseline is not None:
        baseline_arm = ArmNames(arms).search(str(baseline))
        if baseline_arm is None:
            raise InputError(
                f"{prefix}baseline = {baseline}: there is no such arm. {suggest(baseline, arms)}"
            )
    if baseline_arm is not None:
        default_share = usual.share if usual else 1.0
        budget = Budget(baseline_arm, default_share if share is None else float(share))
        return with_cost_limit(budget, usual.cost_limit if usual else None, prefix)
    if share is not None:
        raise InputError(
            f"{prefix}budget = {share:g}: a budget needs a baseline, the arm that the other rows get. Name it "
            "with --baseline, or the key `baseline`."
        )
    return None


def with_cost_limit(budget: Budget, limit: float | None, prefix: str = "") -> Budget:
    """Return the budget with this limit on the mean cost. None and infinity are no limit."""
    if limit is None or limit == math.inf:
        return replace(budget, cost_limit=None)
    if not isinstance(limit, Real) or not math.isfinite(limit):
        raise InputError(f"{prefix}cost_limit = {limit!r}: it should be a number.")
    if budget.share < 1:
        raise InputError(
            f"{prefix}cost_limit = {limit:g}: there is also a budget of {budget.share:g}. Keep one of them. A budget "
            "of 1 is none, and so is a cost limit of inf."
        )
    return replace(budget, cost_limit=float(limit))


def net_reward[Number: (float, Floats)](reward: Number, sign: int, cost: Number) -> Number:
    """Return sign × reward - cost, which policies learn and estimates measure. Higher is always better."""
    return sign * reward - cost
