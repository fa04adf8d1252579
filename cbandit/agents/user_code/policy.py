"""Runs a user's own class, which has `choose(context)` and `update(context, arm, reward)`."""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from cbandit.agents.agent import Agent, Choices
from cbandit.agents.rules.basic import Generators
from cbandit.agents.user_code.state import restore_attributes, saved_attributes
from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block
from cbandit.core.cache import Cache
from cbandit.core.code import CodeSpec, signature_of
from cbandit.core.errors import InputError, RunError
from cbandit.core.offers import NO_ARM, Logged, Offers
from cbandit.core.state import Plain
from cbandit.models.base import Setup

CANNOT_FREEZE = "only you know whether your own class holds training rows."

# For each method: what it gets by place, and what it gets only if its signature names it.
ARGUMENTS = {
    "__init__": (
        ("n_arms", "n_features", "rng"),
        ("arm_names", "feature_names", "horizon", "arm_features", "option_feature_names"),
    ),
    "choose": (("context",), ("row", "round", "available", "options", "option_ids")),
    "update": (("context", "arm", "reward"), ("row", "round", "propensity", "option_features", "option_id")),
}


class Call:
    """Calls a function with what its signature names. Parameters of other names get the rest by place."""

    def __init__(self, function: Callable[..., Any], method: str, params: Container[str] = ()) -> None:
        usual, extra = ARGUMENTS[method]
        self._function = function
        self.by_place: list[str] = []
        self.by_name: list[str] = []
        parameters = [p for p in signature_of(function).parameters.values() if p.name not in params]
        known = {p.name for p in parameters} & {*usual, *extra}
        if method == "__init__":  # with a default such as horizon=100, it is the class's own setting
            known -= {
                p.name
                for p in parameters
                if p.name in extra and p.default is not None and p.default is not p.empty
            }
        stands_in = "row" in known and "context" not in known  # as in choose(row)
        unnamed = [name for name in usual if name not in known and not (stands_in and name == "context")]
        for p in parameters:
            if p.kind is p.VAR_POSITIONAL:
                self.by_place += unnamed
            elif p.name in known:
                in_order = (
                    p.kind is not p.KEYWORD_ONLY
                    and not self.by_name
                    and _leads(function, p.name, self.by_place)
                )
                (self.by_place if in_order else self.by_name).append(p.name)
            elif unnamed and not self.by_name and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
                self.by_place.append(unnamed.pop(0))

    def wants(self, name: str) -> bool:
        return name in self.by_place or name in self.by_name

    def __call__(self, given: Mapping[str, Any], **params: Any) -> Any:
        named = {name: given[name] for name in self.by_name}
        return self._function(*[given[name] for name in self.by_place], **named, **params)


def _leads(function: Callable[..., Any], name: str, filled: Sequence[str]) -> bool:
    """Whether every parameter before this one is passed by place."""
    return list(signature_of(function).parameters).index(name) == len(filled)


def check_class(spec: CodeSpec, params: dict[str, Any], answering: str, cache: Cache) -> None:
    """Refuse a class that lacks its two methods, or cannot be made with these params."""
    kind = spec.code(cache)
    for method in (answering, "update"):
        if not hasattr(kind, method):
            raise InputError(
                f"{spec.python} needs `{answering}` and `update` methods, and has no `{method}`."
            )
    call = Call(kind, "__init__", params)
    spec.check_call(cache, *call.by_place, **dict.fromkeys(call.by_name), **params)


def read_choice(answer: object, count: int) -> int | Floats | None:
    """An index, or a probability for each option. None if the answer is neither."""
    if isinstance(answer, int | np.integer):
        return int(answer) if 0 <= answer < count and not isinstance(answer, bool) else None
    if isinstance(answer, list | tuple | np.ndarray):
        chances = np.asarray(answer, dtype=float)
        if chances.shape == (count,) and chances.min() >= 0 and abs(chances.sum() - 1) < 1e-6:
            return chances
    return None


def draw_from(chances: Floats, rng: np.random.Generator) -> int:
    edges = chances.cumsum()
    return int(edges.searchsorted(rng.random() * edges[-1], side="right"))


def made_for(setup: Setup, kind: type, params: dict[str, Any], rng: np.random.Generator) -> Any:
    """An instance of a user's class."""
    given = {
        "n_arms": setup.n_arms,
        "n_features": setup.n_features,
        "rng": rng,
        "arm_names": list(setup.catalogue.ids),
        "feature_names": list(setup.feature_names),
        "horizon": setup.horizon,
        "arm_features": deepcopy(setup.catalogue.features),
        "option_feature_names": list(setup.catalogue.feature_names),
    }
    return Call(kind, "__init__", params)(given, **deepcopy(params))


class UserAgent(Agent):
    def __init__(self, kind: type, params: dict[str, Any], setup: Setup, generators: Generators) -> None:
        super().__init__(setup.catalogue, generators)
        self.user = made_for(setup, kind, params, generators[1])
        self._choose, self._update = Call(self.user.choose, "choose"), Call(self.user.update, "update")
        self.wants_raw = self._choose.wants("row") or self._update.wants("row")
        self._sees_options = self._choose.wants("options") or self._choose.wants("option_ids")
        self._unshown: dict[
            int, float
        ] = {}  # the propensities of choices whose rewards are to come, by round

    def _given(self, offers: Offers, row: int, t: int) -> dict[str, Any]:
        """Copies of one row: other policies read the same contexts, and later rows are the future."""
        given = {"context": offers.contexts[row].copy(), "round": t}
        if self.wants_raw:
            assert offers.raw is not None
            given["row"] = dict(offers.raw[row])
        return given

    def fit(self, logged: Logged, n_rounds: int) -> None:
        self._show(logged, np.zeros(len(logged), np.int64))
        self.clock = n_rounds

    def _learn(self, logged: Logged) -> None:
        self._show(logged, self.clock + 1 + np.arange(len(logged)))

    def _show(self, logged: Logged, rounds: Ints) -> None:
        chances = np.full(len(logged), np.nan) if logged.propensities is None else logged.propensities
        columns = (logged.slots.tolist(), logged.rewards.tolist(), chances.tolist(), rounds.tolist())
        for row, (slot, reward, chance, t) in enumerate(zip(*columns, strict=True)):
            self._show_one(logged.offers, row, t, slot, reward, chance)

    def _show_one(self, offers: Offers, row: int, t: int, slot: int, reward: float, chance: float) -> None:
        arm = slot if offers.offered is None else offers.offered.item(row, slot)
        outcome: dict[str, object] = {
            "arm": arm,
            "reward": reward,
            "propensity": None if math.isnan(chance) else chance,
        }
        if self._update.wants("option_features"):
            outcome["option_features"] = offers[row : row + 1].option_features[0, slot].copy()
        outcome["option_id"] = None if offers.catalogue.anonymous else offers.catalogue.ids[arm]
        self._update(self._given(offers, row, t) | outcome)

    def play(self, offers: Offers, block: Block) -> None:
        remembers = self._update.wants("propensity")
        for event in block.events.tolist():
            row = event if event >= 0 else ~event
            t = block.rounds.item(row)
            try:
                if event >= 0:
                    slot = block.slots[row] = self._choose_one(
                        offers, row, t, chances := np.zeros(offers.width)
                    )
                    if len(block.probabilities):
                        block.probabilities[row] = chances
                    if remembers:
                        self._unshown[t] = chances.item(slot)
                    continue
                slot, chance = block.slots.item(row), self._unshown.pop(t, math.nan)
                if not math.isnan(reward := block.rewards.item(row, slot)):
                    self._show_one(offers, row, t, slot, reward, chance)
            except (Exception, SystemExit) as error:
                raise RunError(f"in round {t}") from error

    def _decide(self, offers: Offers, rounds: Ints, choices: Choices) -> None:
        for row, t in enumerate(rounds.tolist()):
            choices.slots[row] = self._choose_one(offers, row, t, choices.probabilities[row])

    def _choose_one(self, offers: Offers, row: int, t: int, chances: Floats) -> int:
        """A slot. `chances` gets each slot's probability, or NaN if the class may have drawn the arm itself.

        A class that asks for `options` or `option_ids` answers among those. Any other answers among all arms,
        and what it gives to arms that are not offered goes to those that are.
        """
        ids, given = offers.catalogue.ids, self._given(offers, row, t)
        offered = None if offers.offered is None else offers.offered[row][offers.offered[row] != NO_ARM]
        if self._choose.wants("available"):
            given["available"] = list(range(len(ids))) if offered is None else offered.tolist()
        if self._sees_options:
            ids, offered = ids if offered is None else tuple(ids[arm] for arm in offered.tolist()), None
            given["options"] = offers[row : row + 1].option_features[0, : len(ids)].copy()
            given["option_ids"] = None if offers.catalogue.anonymous else list(ids)
        answer = self._read(self._choose(given), ids)
        if isinstance(answer, int):
            chances[:] = math.nan
            if offered is None:
                return answer
            found = np.flatnonzero(offered == answer)
            return int(found[0] if len(found) else self.rng.integers(len(offered)))
        if offered is not None:
            answer = answer[offered] if answer[offered].any() else np.ones(len(offered))
            answer /= answer.sum()
        chances[: len(answer)] = answer
        return draw_from(answer, self.rng)

    def _read(self, answer: object, ids: tuple[str, ...]) -> int | Floats:
        n_arms = len(ids)
        if isinstance(answer, str) and answer in ids:
            return ids.index(answer)
        if (choice := read_choice(answer, n_arms)) is not None:
            return choice
        raise ValueError(
            f"choose returned {answer!r}. Allowed: an integer from 0 to {n_arms - 1}, an arm's name, "
            f"or {n_arms} probabilities that sum to 1."
        )

    def own_state(self) -> Plain:
        return saved_attributes(self.user, self.generators[1])

    def adopt_own(self, saved: Plain) -> None:
        restore_attributes(self.user, saved, self.generators[1])

    def freeze(self) -> None:
        raise InputError(CANNOT_FREEZE)
