"""The interface between reward models and decision rules: what a rule needs, and what a model predicts.

A model's compiled loop calls a compiled rule through its address. Each is therefore compiled and cached once, and a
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
from cbandit.core.compiling import as_c_function, compiled, inlined


class Needs(NamedTuple):
    """What a rule reads besides the means. A model need not compute anything else."""

    sd: bool = False
    joint: bool = False  # the covariance between the options' means, where they share parameters
    ellipsoid: bool = False  # the terms of a linear model's confidence ellipsoid
    # If set, the rule picks the highest mean + bonus × sd, so the other options' sds may be upper bounds.
    bonus: float = math.nan


class Prediction(NamedTuple):
    """A model's estimate of each slot's expected reward in n rounds. Its uncertainty excludes observation noise."""

    mean: Floats  # (n, width)
    sd: Floats  # (n, width)
    root: Floats = np.zeros((0, 0, 0))  # (n, width, p): a square root of the covariance. Empty if independent
    ellipsoid: Floats = np.zeros(2)  # a linear model's λ, and log(det V / λ^p)
    log_odds: bool = False  # whether `mean` and `sd` are on the log-odds scale of a 0/1 reward
    statistics: Floats = np.zeros((0, 0, 0))  # (n, width, s): for rules that suit only this model

    def as_rewards(self) -> tuple[Floats, Floats]:
        """Return the means and standard deviations as rewards. Log-odds are converted by the delta method."""
        if not self.log_odds:
            return self.mean, self.sd
        p = probabilities_from_log_odds(self.mean)
        return p, p * (1 - p) * self.sd

    def less(self, costs: Floats) -> Prediction:
        """Return the prediction of the rewards less these known (n, width) costs."""
        rewards = Prediction(*self.as_rewards()) if self.log_odds else self
        return rewards._replace(mean=rewards.mean - costs)


def probabilities_from_log_odds(log_odds: Floats) -> Floats:
    """Convert log-odds to probabilities with the logistic function, without overflow."""
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


class Beliefs(NamedTuple):
    """One round of a `Prediction`, cut to the options that the round offers."""

    mean: Floats
    sd: Floats
    root: Floats
    ellipsoid: Floats
    statistics: Floats


class Chooser(NamedTuple):
    """A compiled rule in the form that a compiled loop can call: its address, settings and generators."""

    address: int
    needs: Needs
    numbers: Floats  # the rule's settings, then any state of its own
    rng: np.random.Generator
    spare_rng: np.random.Generator  # for estimating probabilities, which must not disturb the choices


RuleFunction = Callable[[Chooser, Beliefs, int, Floats, bool], int]
"""A function of (chooser, beliefs, round, p, fill) that returns a slot.

`p` has an entry for each option. It is scratch space, and must be left holding the probabilities if `fill` is true.
"""


class Rule(ABC):
    """A decision rule, which turns predictions into choices. Asking for probabilities must not change the choices."""

    needs = Needs()
    numbers: Floats = np.zeros(0)  # its settings and state, which are saved with the policy

    def chooser(self, probabilities: Floats) -> Chooser | None:
        """Return the rule in a form that a model's compiled loop can call, or None if it is not compiled.

        `probabilities` is the array that the loop will fill. It has no rows if none are wanted.
        """
        return None

    @abstractmethod
    def choose(
        self, prediction: Prediction, counts: Ints, rounds: Ints, slots: Ints, probabilities: Floats
    ) -> None:
        """Choose among the first `counts[i]` slots of each row i, and write the choices into `slots`.

        Also fill the (n, width) `probabilities`, unless that array has no rows.
        """


class CompiledRule(Rule):
    """A rule that is written as a compiled `RuleFunction`.

    `choice_only` is a version of `function` that makes the same choices but never fills in probabilities. A run that
    wants none uses it, and so avoids compiling the code for them.
    """

    def __init__(
        self,
        function: RuleFunction,
        numbers: list[float],
        needs: Needs,
        *generators: np.random.Generator,
        choice_only: RuleFunction | None = None,
    ) -> None:
        self.needs = needs
        self.numbers = np.array(numbers, dtype=np.float64)
        self._generators = generators
        self._function = function
        self._choice_only = choice_only or function
        self._boxed: dict[bool, Any] = {}  # results of `_box_chooser`, by whether probabilities are wanted

    def chooser(self, probabilities: Floats) -> Chooser:
        function = self._function if len(probabilities) else self._choice_only
        return Chooser(_compile_rule(function).address, self.needs, self.numbers, *self._generators)

    def choose(
        self, prediction: Prediction, counts: Ints, rounds: Ints, slots: Ints, probabilities: Floats
    ) -> None:
        fill = len(probabilities) > 0
        if fill not in self._boxed:
            self._boxed[fill] = _box_chooser(self.chooser(probabilities))
        _choose_rows(self._boxed[fill], prediction, counts, rounds, slots, probabilities)


NO_CHOOSER = Chooser(0, Needs(), np.zeros(0), np.random.default_rng(0), np.random.default_rng(0))
"""A placeholder for a block that asks for no choice. It must never be called."""

# numba would otherwise work out a chooser's type in Python at every call, which takes longer than a round.
Chooser._numba_type_ = numba.typeof(NO_CHOOSER)  # type: ignore[attr-defined]
_RULE_ARGUMENT_TYPES = tuple(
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
    return as_c_function(function, numba.int64(*_RULE_ARGUMENT_TYPES))


@intrinsic  # type: ignore[untyped-decorator]
def _call_address(typing: Any, address: Any, chooser: Any, beliefs: Any, t: Any, p: Any, fill: Any) -> Any:
    """Call the `RuleFunction` at `address`, by emitting an LLVM call through a function pointer."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(
            ir.IntType(64), [context.get_value_type(each) for each in _RULE_ARGUMENT_TYPES]
        )
        return builder.call(builder.inttoptr(values[0], function_type.as_pointer()), values[1:])

    return numba.int64(numba.int64, *_RULE_ARGUMENT_TYPES), generate


@inlined
def choose(chooser: Chooser, beliefs: Beliefs, t: int, p: Floats, fill: bool) -> int:
    """Call the chooser's rule from compiled code, and return the slot that it picks."""
    return int(_call_address(chooser.address, chooser, beliefs, t, p, fill))


@compiled
def _box_chooser(chooser: Chooser) -> Any:
    """Put a chooser in a typed list, which is quick to pass from Python.

    numba would otherwise take 5 µs to unpack each of its generators in every call.
    """
    boxed = numba.typed.List()
    boxed.append(chooser)
    return boxed


@compiled
def _choose_rows(
    boxed: Any, prediction: Prediction, counts: Ints, rounds: Ints, slots: Ints, probabilities: Floats
) -> None:
    """Carry out `Rule.choose` for a boxed chooser."""
    chooser = boxed[0]
    fill = len(probabilities) > 0
    scratch = np.empty(prediction.mean.shape[1])
    root = np.zeros((0, 0))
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
