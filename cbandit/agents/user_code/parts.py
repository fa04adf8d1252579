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
from cbandit.core.code import CodeSpec, as_floats, signature_of
from cbandit.core.draws import draw_slot
from cbandit.core.errors import InputError
from cbandit.core.offers import Logged, Offers
from cbandit.core.outline import Outline
from cbandit.core.own_code import describe_return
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


def _are_beliefs(answer: Floats) -> bool:
    """Return whether means, or a pair of means and standard deviations, are finite with no negative deviation."""
    return bool(np.isfinite(answer).all() and (answer.ndim == 1 or answer[1].min() >= 0))


class UserModel(Model):
    """Wraps a user's class with `predict(context)` and `update(context, arm, reward)`, calling it one row at a time."""

    def __init__(
        self, user_class: type, params: dict[str, Any], setup: Setup, rng: np.random.Generator
    ) -> None:
        super().__init__(setup.catalogue)
        self._new_instance = partial(instantiate, setup, user_class, params, rng)
        self.instance = self._new_instance()
        self._rng = rng
        self._n_features = setup.n_features

    def fit(self, logged: Logged) -> None:
        self.instance = self._new_instance()
        self.update(logged)

    def update(self, logged: Logged) -> None:
        for x, arm, reward in zip(
            logged.contexts, logged.arms.tolist(), logged.rewards.tolist(), strict=True
        ):
            self.instance.update(x.copy(), arm, reward)

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        n_arms = len(self.catalogue)
        shapes = [(2, n_arms)] if needs.sd else [(2, n_arms), (n_arms,)]
        means_and_sds = np.zeros((2, len(offers), n_arms))
        for row, context in enumerate(offers.contexts):
            returned = self.instance.predict(context.copy())
            answer = as_floats(returned)
            if answer is None or answer.shape not in shapes or not _are_beliefs(answer):
                pair = f"(means, sds), each of shape ({n_arms},), finite and with no negative sd"
                expected = f"{pair}, since the rule needs standard deviations"
                if not needs.sd:
                    expected = f"finite means of shape ({n_arms},), or {pair}"
                raise ValueError(describe_return(self.instance.predict, "predict", returned, expected))
            means_and_sds[: answer.ndim, row] = answer
        return Prediction(offers.by_slot(means_and_sds[0]), offers.by_slot(means_and_sds[1]))

    def to_state(self) -> UserModelState:
        return UserModelState(
            (len(self.catalogue), self._n_features), saved_attributes(self.instance, self._rng)
        )

    def adopt(self, state: UserModelState) -> None:
        require(state.shape == (len(self.catalogue), self._n_features))
        restore_attributes(self.instance, state.attributes, self._rng)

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
        raise TypeError("a user's rule is built by `build_for`, from the setup that holds its code")

    def build_for(self, setup: Setup, generators: Generators) -> UserRule:
        return UserRule(self.code(setup.cache), self.params, generators[0], setup.horizon)


def _optional_arguments(function: Callable[..., Any], params: dict[str, Any]) -> list[str]:
    """Return the arguments that a user's rule asks for besides the means, leaving out any that `params` sets.

    One of `counts`, `horizon` and `draw` that has a default other than None is the function's own setting.
    """
    after_first = list(signature_of(function).parameters.values())[1:]
    return [
        p.name
        for p in after_first
        if p.name not in params
        and (
            p.name in ("sd", "round", "rng")
            or (p.name in ("counts", "horizon", "draw") and (p.default is p.empty or p.default is None))
        )
    ]


def _posterior_draw(prediction: Prediction, row: int, count: int, rng: np.random.Generator) -> Floats:
    """Draw the expected rewards of a row's options jointly: mean + root z, plus each option's independent part."""
    mean = prediction.mean[row, :count]
    root = prediction.root[row, :count] if len(prediction.root) else np.zeros((count, 0))
    independent_variance = np.maximum(prediction.sd[row, :count] ** 2 - (root**2).sum(axis=1), 0)
    shared = root @ rng.standard_normal(root.shape[1])
    return np.asarray(mean + shared + np.sqrt(independent_variance) * rng.standard_normal(count))


class UserRule(Rule):
    """Wraps a user's function from the offered arms' means to a choice, calling it one row at a time."""

    def __init__(
        self,
        function: Callable[..., Any],
        params: dict[str, Any],
        rng: np.random.Generator,
        horizon: int | None,
    ) -> None:
        self._function = function
        self._params = deepcopy(params)
        self._rng = rng
        self._horizon = horizon
        self._optional_arguments = wanted = _optional_arguments(function, params)
        self.needs = Needs(sd="sd" in wanted or "draw" in wanted, joint="draw" in wanted)
        self.wants_counts = "counts" in wanted
        # (n, width). If the function wants counts, the agent sets them before each call of `choose`.
        self.reward_counts = np.zeros((0, 0), np.int64)

    def choose(
        self, prediction: Prediction, counts: Ints, rounds: Ints, slots: Ints, probabilities: Floats
    ) -> None:
        for row, (count, t) in enumerate(zip(counts.tolist(), rounds.tolist(), strict=True)):
            optional: dict[str, object] = {"round": t, "rng": self._rng, "horizon": self._horizon}
            if self.needs.sd:
                optional["sd"] = prediction.sd[row, :count].copy()
            if self.wants_counts:
                optional["counts"] = self.reward_counts[row, :count].copy()
            if self.needs.joint:
                optional["draw"] = _posterior_draw(prediction, row, count, self._rng)
            named = {name: optional[name] for name in self._optional_arguments}
            answer = self._function(prediction.mean[row, :count].copy(), **named, **self._params)
            slots[row], chances = self._read_answer(answer, count)
            if len(probabilities):
                # Probabilities that depend on a draw are not those of the whole rule, so they count as unknown.
                probabilities[row, :count] = math.nan if self.needs.joint else chances
                probabilities[row, count:] = 0

    def _read_answer(self, answer: object, count: int) -> tuple[int, Floats | float]:
        """Return the slot and the probabilities that the function's answer stands for.

        The probabilities of a bare index are NaN, since the function may have drawn it at random.
        """
        choice = read_choice(answer, count)
        if isinstance(choice, int):
            return choice, math.nan
        if choice is not None:
            return draw_slot(choice, self._rng), choice
        expected = f"an integer from 0 to {count - 1}, or probabilities of shape ({count},) that sum to 1"
        raise ValueError(describe_return(self._function, "the rule", answer, expected))
