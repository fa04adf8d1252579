"""Runs a user's own policy class, which has `choose(context)` and `update(context, arm, reward)`."""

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
from cbandit.core.code import CodeSpec, as_floats, signature_of
from cbandit.core.draws import draw_slot
from cbandit.core.errors import InputError, RunError
from cbandit.core.offers import NO_ARM, Logged, Offers
from cbandit.core.own_code import describe_return
from cbandit.core.state import Plain
from cbandit.core.stopwatch import timed
from cbandit.models.base import Setup

CANNOT_FREEZE = "only you know whether your own class holds training rows."

# For each method: its usual positional arguments, and the extra ones that it gets only if its signature names them.
ARGUMENTS = {
    "__init__": (
        ("n_arms", "n_features", "rng"),
        ("arm_names", "feature_names", "horizon", "arm_features", "option_feature_names"),
    ),
    "choose": (("context",), ("row", "round", "available", "options", "option_ids")),
    "update": (("context", "arm", "reward"), ("row", "round", "propensity", "option_features", "option_id")),
}


class Call:
    """Calls a user's function with the arguments that its signature asks for.

    A parameter whose name is in `ARGUMENTS[method]` gets that value. Parameters with other names get the remaining
    usual arguments in order. Those in `params` are skipped, because the config supplies them.
    """

    def __init__(self, function: Callable[..., Any], method: str, params: Container[str] = ()) -> None:
        usual, extra = ARGUMENTS[method]
        self._function = function
        self.by_position: list[str] = []
        self.by_name: list[str] = []
        parameters = [p for p in signature_of(function).parameters.values() if p.name not in params]
        known = {p.name for p in parameters} & {*usual, *extra}
        # An extra parameter with a default, such as horizon=100, is the class's own setting and keeps its default.
        if method == "__init__":
            known -= {
                p.name
                for p in parameters
                if p.name in extra and p.default is not None and p.default is not p.empty
            }
        unnamed = [name for name in usual if name not in known]
        if "row" in known and "context" in unnamed:  # `row` takes the context's place, as in choose(row)
            unnamed.remove("context")
        for p in parameters:
            if p.kind is p.VAR_POSITIONAL:
                self.by_position += unnamed
            elif p.name in known:
                in_order = (
                    p.kind is not p.KEYWORD_ONLY
                    and not self.by_name
                    and _is_next_position(function, p.name, self.by_position)
                )
                (self.by_position if in_order else self.by_name).append(p.name)
            elif unnamed and not self.by_name and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
                self.by_position.append(unnamed.pop(0))

    def wants(self, name: str) -> bool:
        """Whether the function takes this argument."""
        return name in self.by_position or name in self.by_name

    def __call__(self, given: Mapping[str, Any], **params: Any) -> Any:
        named = {name: given[name] for name in self.by_name}
        return self._function(*[given[name] for name in self.by_position], **named, **params)


def _is_next_position(function: Callable[..., Any], name: str, filled: Sequence[str]) -> bool:
    """Whether this parameter comes straight after those that are already passed by position."""
    return list(signature_of(function).parameters).index(name) == len(filled)


def check_class(spec: CodeSpec, params: dict[str, Any], main_method: str, cache: Cache) -> None:
    """Raise InputError if a class lacks `update` or `main_method`, or cannot be constructed with these params."""
    user_class = spec.code(cache)
    for method in (main_method, "update"):
        if not hasattr(user_class, method):
            raise InputError(
                f"{spec.python} needs `{main_method}` and `update` methods, and has no `{method}`."
            )
    call = Call(user_class, "__init__", params)
    spec.check_call(cache, *call.by_position, **dict.fromkeys(call.by_name), **params)


def read_choice(answer: object, count: int) -> int | Floats | None:
    """Read a user's answer as an index, or as a probability for each of `count` options. Returns None if neither."""
    if isinstance(answer, int | np.integer):
        return int(answer) if 0 <= answer < count and not isinstance(answer, bool) else None
    if isinstance(answer, list | tuple | np.ndarray):
        chances = as_floats(answer)
        if (
            chances is not None
            and chances.shape == (count,)
            and chances.min() >= 0
            and abs(chances.sum() - 1) < 1e-6
        ):
            return chances
    return None


def instantiate(setup: Setup, user_class: type, params: dict[str, Any], rng: np.random.Generator) -> Any:
    """Construct a user's class, with its `params` and whichever facts about the problem it asks for."""
    arguments = {
        "n_arms": setup.n_arms,
        "n_features": setup.n_features,
        "rng": rng,
        "arm_names": list(setup.catalogue.ids),
        "feature_names": list(map(str, setup.feature_names)),
        "horizon": setup.horizon,
        "arm_features": deepcopy(setup.catalogue.features),
        "option_feature_names": list(map(str, setup.catalogue.feature_names)),
    }
    return Call(user_class, "__init__", params)(arguments, **deepcopy(params))


class UserAgent(Agent):
    """An agent that passes each choice and each reward to an instance of a user's class."""

    def __init__(
        self, user_class: type, params: dict[str, Any], setup: Setup, generators: Generators
    ) -> None:
        super().__init__(setup.catalogue, generators)
        self.user = instantiate(setup, user_class, params, generators[1])
        self._choose = Call(self.user.choose, "choose")
        self._update = Call(self.user.update, "update")
        self.wants_raw = self._choose.wants("row") or self._update.wants("row")
        self._sees_options = self._choose.wants("options") or self._choose.wants("option_ids")
        # By round, for choices whose rewards have not yet come.
        self._pending_propensities: dict[int, float] = {}

    def _row_arguments(self, offers: Offers, row: int, t: int) -> dict[str, Any]:
        """Return the arguments that describe one row.

        They are copies, because other policies read the same contexts, and a view would expose later rounds.
        """
        arguments = {"context": offers.contexts[row].copy(), "round": t}
        if self.wants_raw:
            assert offers.raw is not None
            arguments["row"] = dict(offers.raw[row])
        return arguments

    def fit(self, logged: Logged, n_rounds: int) -> None:
        self._show(logged, np.zeros(len(logged), np.int64))
        self.clock = n_rounds

    def _learn(self, logged: Logged) -> None:
        self._show(logged, self.clock + 1 + np.arange(len(logged)))

    def _show(self, logged: Logged, rounds: Ints) -> None:
        """Pass each logged outcome to the user's `update`."""
        propensities = np.full(len(logged), np.nan) if logged.propensities is None else logged.propensities
        columns = (logged.slots.tolist(), logged.rewards.tolist(), propensities.tolist(), rounds.tolist())
        for row, (slot, reward, propensity, t) in enumerate(zip(*columns, strict=True)):
            self._show_one(logged.offers, row, t, slot, reward, propensity)

    def _show_one(
        self, offers: Offers, row: int, t: int, slot: int, reward: float, propensity: float
    ) -> None:
        arm = slot if offers.offered is None else offers.offered.item(row, slot)
        outcome: dict[str, object] = {
            "arm": arm,
            "reward": reward,
            "propensity": None if math.isnan(propensity) else propensity,
        }
        if self._update.wants("option_features"):
            outcome["option_features"] = offers[row : row + 1].option_features[0, slot].copy()
        outcome["option_id"] = None if offers.catalogue.anonymous else offers.catalogue.ids[arm]
        self._update(self._row_arguments(offers, row, t) | outcome)

    @timed("choose")
    def play(self, offers: Offers, block: Block) -> None:
        fitting = timed("fit")
        wants_propensity = self._update.wants("propensity")
        for event in block.events.tolist():
            row = event if event >= 0 else ~event
            t = block.rounds.item(row)
            try:
                if event >= 0:
                    chances = np.zeros(offers.width)
                    slot = block.slots[row] = self._choose_one(offers, row, t, chances)
                    if len(block.probabilities):
                        block.probabilities[row] = chances
                    if wants_propensity:
                        self._pending_propensities[t] = chances.item(slot)
                    continue
                slot = block.slots.item(row)
                propensity = self._pending_propensities.pop(t, math.nan)
                reward = block.rewards.item(row, slot)
                if not math.isnan(reward):
                    with fitting:
                        self._show_one(offers, row, t, slot, reward, propensity)
            except (Exception, SystemExit) as error:
                raise RunError(f"in round {t}") from error

    def _decide(self, offers: Offers, rounds: Ints, choices: Choices) -> None:
        for row, t in enumerate(rounds.tolist()):
            choices.slots[row] = self._choose_one(offers, row, t, choices.probabilities[row])

    def _choose_one(self, offers: Offers, row: int, t: int, chances: Floats) -> int:
        """Call the user's `choose` for one row, and return the slot.

        `chances` is filled with each slot's probability, or with NaN if the class returned a bare arm, which it may
        have drawn at random. A class that asks for `options` or `option_ids` answers among those. Any other answers
        among all arms, and probability that it puts on arms that are not offered is moved to those that are.
        """
        ids = offers.catalogue.ids
        arguments = self._row_arguments(offers, row, t)
        offered = None if offers.offered is None else offers.offered[row][offers.offered[row] != NO_ARM]
        if self._choose.wants("available"):
            arguments["available"] = list(range(len(ids))) if offered is None else offered.tolist()
        if self._sees_options:
            if offered is not None:
                ids = tuple(ids[arm] for arm in offered.tolist())
                offered = None  # the answer is already by slot
            arguments["options"] = offers[row : row + 1].option_features[0, : len(ids)].copy()
            arguments["option_ids"] = None if offers.catalogue.anonymous else list(ids)
        answer = self._read_answer(self._choose(arguments), ids)
        if isinstance(answer, int):
            chances[:] = math.nan
            if offered is None:
                return answer
            matching_slots = np.flatnonzero(offered == answer)
            return int(matching_slots[0] if len(matching_slots) else self.rng.integers(len(offered)))
        if offered is not None:
            answer = answer[offered] if answer[offered].any() else np.ones(len(offered))
            answer /= answer.sum()
        chances[: len(answer)] = answer
        return draw_slot(answer, self.rng)

    def _read_answer(self, answer: object, ids: tuple[str, ...]) -> int | Floats:
        """Read what `choose` returned as an index into `ids`, or as a probability for each."""
        n_arms = len(ids)
        if isinstance(answer, str) and answer in ids:
            return ids.index(answer)
        choice = read_choice(answer, n_arms)
        if choice is not None:
            return choice
        expected = (
            f"an integer from 0 to {n_arms - 1}, an arm's name, or ({n_arms},) probabilities that sum to 1"
        )
        raise ValueError(describe_return(self.user.choose, "choose", answer, expected))

    def extra_state(self) -> Plain:
        return saved_attributes(self.user, self.generators[1])

    def adopt_extra(self, saved: Plain) -> None:
        restore_attributes(self.user, saved, self.generators[1])

    def freeze(self) -> None:
        raise InputError(CANNOT_FREEZE)
