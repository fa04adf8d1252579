"""Wraps a user's reward function, which is called once for each chunk of rounds and must not change between calls."""

import inspect
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.code import as_floats, seeded_global_generators
from cbandit.core.errors import RunError
from cbandit.core.own_code import describe_error, describe_return


def wants_rng(function: Callable[..., Any], params: Container[str]) -> bool:
    """Return whether the function has an argument `rng` that neither `params` nor a default value fills.

    A default of None counts as unfilled.
    """
    after_contexts = list(inspect.signature(function).parameters.values())[1:]
    return "rng" not in params and any(
        p.name == "rng" and (p.default is p.empty or p.default is None) for p in after_contexts
    )


class UserReward:
    """A user's function from contexts to expected rewards, as a `RewardFunction` for one replication.

    Every call finds `rng` and the global generators in the same state, so parameters drawn from them stay fixed. To
    catch any other source of change, the first chunk is evaluated again at the second call, and must match.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        params: dict[str, Any],
        n_arms: int,
        rng: np.random.Generator,
    ) -> None:
        self._function = function
        self._name = f"the reward function {name}"
        self._params = params
        self._n_arms = n_arms
        self._seed = int(rng.integers(2**32))
        self._wants_rng = wants_rng(function, params)
        self._calls = 0
        self._first: tuple[Floats, Floats]  # the first call's contexts and expected rewards

    def __call__(self, uniforms: Floats, contexts: Floats) -> Floats:
        means = self._evaluate(contexts)
        self._calls += 1
        if self._calls == 1:
            self._first = contexts, means
        elif self._calls == 2:
            self._require_repeatable(*self._first)
        return means

    def _evaluate(self, contexts: Floats) -> Floats:
        rng = {"rng": np.random.default_rng(self._seed)} if self._wants_rng else {}
        try:
            with seeded_global_generators(self._seed):
                returned = self._function(contexts.copy(), **rng, **self._params)
        except Exception as error:
            raise RunError(f"{self._name} raised {describe_error(error)}") from error
        means = as_floats(returned)
        shape = (len(contexts), self._n_arms)
        if means is None or means.shape != shape or not np.isfinite(means).all():
            expected = f"finite numbers of shape {shape}: a row for each context and a column for each arm"
            raise RunError(describe_return(self._function, self._name, returned, expected))
        return means

    def _require_repeatable(self, contexts: Floats, means: Floats) -> None:
        """Raise RunError unless the function gives these means again for these contexts.

        The rows are reversed, which also exposes random draws for each row. Those would repeat in every chunk.
        """
        again = self._evaluate(contexts[::-1])[::-1]
        tolerance = 1e-4 * np.ptp(means) + 1e-6 * np.abs(means).max()
        if np.abs(again - means).max() > tolerance:
            raise RunError(
                f"{self._name} gave other expected rewards when it was shown the same contexts again, so its "
                f"world would change every {len(contexts):,} rounds. Give it an argument `rng` to draw its "
                "parameters from, and leave the noise to `noise`. For rewards that change with time, write a "
                "class and name it in environment.world."
            )
