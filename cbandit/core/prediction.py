"""How a model and a rule meet: what the rule needs, what the model predicts, and the call between them.

A model's compiled loop calls a compiled rule through its address. So each is compiled and cached once, and a
new rule changes no model. Passing the function itself would compile every loop again for every rule.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import compiled, inlined, pointed_to


class Needs(NamedTuple):
    """What a rule reads beyond the means. A model may skip the rest."""

    sd: bool = False
    joint: bool = False  # the covariance between the options' means, where they share parameters
    ellipsoid: bool = False
    bonus: float = (
        math.nan
    )  # if set, only the highest mean + bonus × sd counts: other sds may be upper bounds


class Prediction(NamedTuple):
    """Each slot's expected reward in n rounds, without observation noise."""

    mean: Floats  # (n, width)
    sd: Floats  # (n, width)
    root: Floats = np.zeros((0, 0, 0))  # (n, width, p): a square root of the covariance. Empty if independent
    ellipsoid: Floats = np.zeros(2)  # a linear model's λ, and log(det V / λ^p)
    log_odds: bool = False  # whether the means are those of a click
    statistics: Floats = np.zeros((0, 0, 0))  # (n, width, s): what only this model's own rules read


def click_chances(log_odds: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


class Beliefs(NamedTuple):
    """One round of a prediction, for the options that it offers."""

    mean: Floats
    sd: Floats
    root: Floats
    ellipsoid: Floats
    statistics: Floats


class Chooser(NamedTuple):
    """A compiled rule, as a compiled loop holds it."""

    address: int
    needs: Needs
    numbers: Floats  # the rule's settings, then any state of its own
    rng: np.random.Generator
    spare_rng: np.random.Generator  # for estimating probabilities, which must not disturb the choices


RuleFunction = Callable[[Chooser, Beliefs, int, Floats, bool], int]
"""(chooser, beliefs, round, p, fill) to a slot. `p` is scratch space, left holding the probabilities if `fill`."""


class Rule(ABC):
    """Turns predictions into choices. Asking for probabilities must not change them."""

    needs = Needs()
    numbers: Floats = np.zeros(0)  # saved with the policy

    def chooser(self, probabilities: Floats) -> Chooser | None:
        """If it is compiled, the form in which a model's own loop calls it to fill this array."""
        return None

    @abstractmethod
    def choose(
        self, prediction: Prediction, counts: Ints, rounds: Ints, slots: Ints, probabilities: Floats
    ) -> None:
        """Write a slot below `counts` for each row, and (n, width) probabilities unless that array has no rows."""


class CompiledRule(Rule):
    """`choice_only` makes the same choices and never fills. It spares a run compiling probabilities."""

    def __init__(
        self,
        function: RuleFunction,
        numbers: list[float],
        needs: Needs,
        *generators: np.random.Generator,
        choice_only: RuleFunction | None = None,
    ) -> None:
        self.needs, self.numbers, self._generators = needs, np.array(numbers, dtype=np.float64), generators
        self._function, self._choice_only = function, choice_only or function
        self._held: dict[bool, Any] = {}

    def chooser(self, probabilities: Floats) -> Chooser:
        function = self._function if len(probabilities) else self._choice_only
        return Chooser(_compile_rule(function).address, self.needs, self.numbers, *self._generators)

    def choose(
        self, prediction: Prediction, counts: Ints, rounds: Ints, slots: Ints, probabilities: Floats
    ) -> None:
        if (fill := len(probabilities) > 0) not in self._held:
            self._held[fill] = _hold(self.chooser(probabilities))
        _choose_rows(self._held[fill], prediction, counts, rounds, slots, probabilities)


NO_CHOOSER = Chooser(0, Needs(), np.zeros(0), np.random.default_rng(0), np.random.default_rng(0))
"""For a block that asks for no choice."""

# numba would otherwise work out its type in Python at every call, which takes longer than a round.
Chooser._numba_type_ = numba.typeof(NO_CHOOSER)  # type: ignore[attr-defined]
_ARGUMENTS = tuple(
    map(
        numba.typeof,
        (
            NO_CHOOSER,
            Beliefs(np.zeros(0), np.zeros(0), np.zeros((0, 0)), np.zeros(0), np.zeros((0, 0))),
            0,
            np.zeros(0),
            True,
        ),
    )
)


@cache
def _compile_rule(function: RuleFunction) -> Any:
    return pointed_to(function, numba.int64(*_ARGUMENTS))


@intrinsic  # type: ignore[untyped-decorator]
def _call(typing: Any, address: Any, chooser: Any, beliefs: Any, t: Any, p: Any, fill: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [context.get_value_type(each) for each in _ARGUMENTS])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return numba.int64(numba.int64, *_ARGUMENTS), generate


@inlined
def choose(chooser: Chooser, beliefs: Beliefs, t: int, p: Floats, fill: bool) -> int:
    """Call the rule, from compiled code."""
    return int(_call(chooser.address, chooser, beliefs, t, p, fill))


@compiled
def _hold(chooser: Chooser) -> Any:
    """numba takes 5 µs to unpack each generator in every call from Python, unless it is in a typed list."""
    held = numba.typed.List()
    held.append(chooser)
    return held


@compiled
def _choose_rows(
    held: Any, prediction: Prediction, counts: Ints, rounds: Ints, slots: Ints, probabilities: Floats
) -> None:
    chooser, fill = held[0], len(probabilities) > 0
    scratch, root = np.empty(prediction.mean.shape[1]), np.zeros((0, 0))
    statistics = root
    for row in range(len(slots)):
        count = counts[row]
        if len(prediction.root):
            root = prediction.root[row][:count]
        if len(prediction.statistics):
            statistics = prediction.statistics[row][:count]
        beliefs = Beliefs(
            prediction.mean[row][:count], prediction.sd[row][:count], root, prediction.ellipsoid, statistics
        )
        slots[row] = choose(chooser, beliefs, rounds[row], scratch[:count], fill)
        if fill:
            for a in range(len(scratch)):
                probabilities[row, a] = scratch[a] if a < count else 0.0
