"""Adapts a user's own model to work with the built-in rules, and a user's own rule with the built-in models."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from cbandit.agents.rules.basic import Generators, RuleBase
from cbandit.agents.user_code.policy import CANNOT_FREEZE, check_class, instantiate, read_choice
from cbandit.agents.user_code.state import restore_attributes, saved_attributes
from cbandit.core.arrays import Floats, Ints
from cbandit.core.cache import Cache
from cbandit.core.code import CodeSpec, signature_of
from cbandit.core.draws import draw_slot
from cbandit.core.errors import InputError
from cbandit.core.offers import Logged, Offers
from cbandit.core.outline import Outline
from cbandit.core.prediction import Needs, Prediction, Rule
from cbandit.core.state import Plain, require
from cbandit.models.base import Model, ModelSpec, Setup


class UserModelSpec(CodeSpec, ModelSpec):
    """Your own class, with `predict` and `update` methods."""

    kind: Literal["python"] = "python"
    params: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the class."""

    def preload(self, cache: Cache) -> None:
        check_class(self, self.params, "predict", cache)

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        return 0.0

    def build(self, setup: Setup, rng: np.random.Generator) -> Model:
        return UserModel(self.code(setup.cache), self.params, setup, rng)


class UserModelState(NamedTuple):
    """What is saved of a user's model."""

    shape: tuple[int, int]  # the numbers of arms and of features
    attributes: Plain  # the instance's, from `saved_attributes`


class UserModel(Model):
    """Wraps a user's class with `predict(context)` and `update(context, arm, reward)`, calling it one row at a time."""

    def __init__(
        self, user_class: type, params: dict[str, Any], setup: Setup, rng: np.random.Generator
    ) -> None:
        super().__init__(setup.catalogue)
        self._new_instance = partial(instantiate, setup, user_class, params, rng)
        self._instance = self._new_instance()
        self._rng = rng
        self._n_features = setup.n_features

    def fit(self, logged: Logged) -> None:
        self._instance = self._new_instance()
        self.update(logged)

    def update(self, logged: Logged) -> None:
        for x, arm, reward in zip(
            logged.contexts, logged.arms.tolist(), logged.rewards.tolist(), strict=True
        ):
            self._instance.update(x.copy(), arm, reward)

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        n_arms = len(self.catalogue)
        means_and_sds = np.zeros((2, len(offers), n_arms))
        for row, context in enumerate(offers.contexts):
            returned = self._instance.predict(context.copy())
            answer = np.asarray(returned, dtype=float)
            if answer.shape not in ((n_arms,), (2, n_arms)) or not np.isfinite(answer).all():
                raise ValueError(
                    f"predict returned {returned!r}. Allowed: {n_arms} finite means, or a pair of those and "
                    f"{n_arms} standard deviations."
                )
            if needs.sd and answer.ndim == 1:
                raise ValueError("this rule needs standard deviations, so predict must return (means, sds).")
            means_and_sds[: answer.ndim, row] = answer
        if (means_and_sds[1] < 0).any():
            raise ValueError("predict returned a negative standard deviation.")
        return Prediction(offers.by_slot(means_and_sds[0]), offers.by_slot(means_and_sds[1]))

    def to_state(self) -> UserModelState:
        return UserModelState(
            (len(self.catalogue), self._n_features), saved_attributes(self._instance, self._rng)
        )

    def adopt(self, state: UserModelState) -> None:
        require(state.shape == (len(self.catalogue), self._n_features))
        restore_attributes(self._instance, state.attributes, self._rng)

    def freeze(self) -> None:
        raise InputError(CANNOT_FREEZE)


class UserRuleSpec(CodeSpec, RuleBase):
    """Your own function, from the offered arms' means to a choice or to the probability of each."""

    kind: Literal["python"] = "python"
    params: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the function."""

    def preload(self, cache: Cache) -> None:
        optional = _optional_arguments(self.code(cache), self.params)
        self.check_call(cache, "mean", **dict.fromkeys(optional), **self.params)

    def build(self, generators: Generators) -> Rule:
        raise TypeError("a user's rule is built with the cache that holds its code")

    def build_from(self, cache: Cache, generators: Generators) -> Rule:
        return UserRule(self.code(cache), self.params, generators[0])


def _optional_arguments(function: Callable[..., Any], params: dict[str, Any]) -> list[str]:
    """Return which of `sd`, `round` and `rng` a user's rule asks for, leaving out any that `params` sets."""
    after_first = list(signature_of(function).parameters)[1:]
    return [name for name in ("sd", "round", "rng") if name in after_first and name not in params]


class UserRule(Rule):
    """Wraps a user's function from the offered arms' means to a choice, calling it one row at a time."""

    def __init__(
        self, function: Callable[..., Any], params: dict[str, Any], rng: np.random.Generator
    ) -> None:
        self._function = function
        self._params = deepcopy(params)
        self._rng = rng
        self._optional_arguments = _optional_arguments(function, params)
        self.needs = Needs(sd="sd" in self._optional_arguments)

    def choose(
        self, prediction: Prediction, counts: Ints, rounds: Ints, slots: Ints, probabilities: Floats
    ) -> None:
        for row, (count, t) in enumerate(zip(counts.tolist(), rounds.tolist(), strict=True)):
            optional = {"sd": prediction.sd[row, :count].copy(), "round": t, "rng": self._rng}
            named = {name: optional[name] for name in self._optional_arguments}
            answer = self._function(prediction.mean[row, :count].copy(), **named, **self._params)
            slots[row], chances = self._read_answer(answer, count)
            if len(probabilities):
                probabilities[row, :count], probabilities[row, count:] = chances, 0

    def _read_answer(self, answer: object, count: int) -> tuple[int, Floats | float]:
        """Return the slot and the probabilities that the function's answer stands for.

        The probabilities of a bare index are NaN, since the function may have drawn it at random.
        """
        choice = read_choice(answer, count)
        if isinstance(choice, int):
            return choice, math.nan
        if choice is not None:
            return draw_slot(choice, self._rng), choice
        raise ValueError(
            f"the rule returned {answer!r}. Allowed: an integer from 0 to {count - 1}, "
            f"or {count} probabilities that sum to 1."
        )
