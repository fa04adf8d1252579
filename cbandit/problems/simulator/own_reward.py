"""A user's reward function. It is called for each chunk of rounds, and must describe the same world each time."""

import inspect
import random
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.errors import RunError


def wants_rng(function: Callable[..., Any], params: Container[str]) -> bool:
    later = list(inspect.signature(function).parameters.values())[1:]
    return "rng" not in params and any(
        p.name == "rng" and (p.default is p.empty or p.default is None) for p in later
    )


@contextmanager
def _global_generators_at(seed: int) -> Iterator[None]:
    """They are put back afterwards, since they are the caller's."""
    numpys, pythons = np.random.get_state(), random.getstate()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpys)  # noqa: NPY002
        random.setstate(pythons)


class OwnReward:
    """Within a replication, every call finds `rng` and the global generators in the same state.

    So parameters drawn from them stay fixed. Any other source of change is found, and refused.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        params: dict[str, Any],
        n_arms: int,
        rng: np.random.Generator,
    ) -> None:
        self._function, self._name = function, f"the reward function {name}"
        self._params, self._n_arms = params, n_arms
        self._seed, self._wants_rng = int(rng.integers(2**32)), wants_rng(function, params)
        self._calls = 0
        self._first: tuple[Floats, Floats]

    def __call__(self, uniforms: Floats, contexts: Floats) -> Floats:
        means = self._evaluate(contexts)
        self._calls += 1
        if self._calls == 1:
            self._first = contexts, means
        elif self._calls == 2:
            self._require_same_world(*self._first)
        return means

    def _evaluate(self, contexts: Floats) -> Floats:
        rng = {"rng": np.random.default_rng(self._seed)} if self._wants_rng else {}
        try:
            with _global_generators_at(self._seed):
                means = np.array(self._function(contexts.copy(), **rng, **self._params), dtype=float)
        except Exception as error:
            raise RunError(f"{self._name} raised {type(error).__name__}: {error}") from error
        if means.shape != (shape := (len(contexts), self._n_arms)) or not np.isfinite(means).all():
            raise RunError(
                f"{self._name} must return finite numbers of shape {shape}, "
                f"a row for each context and a column for each arm. It returned shape {means.shape}."
            )
        return means

    def _require_same_world(self, contexts: Floats, means: Floats) -> None:
        """In reverse order, which also shows up draws for each row: those would repeat in every chunk."""
        again = self._evaluate(contexts[::-1])[::-1]
        rounding = 1e-4 * np.ptp(means) + 1e-6 * np.abs(means).max()
        if np.abs(again - means).max() > rounding:
            raise RunError(
                f"{self._name} gave other expected rewards when it was shown the same contexts again, so its "
                f"world would change every {len(contexts):,} rounds. Give it an argument `rng` to draw its "
                "parameters from, and leave the noise to `noise`. For rewards that change with time, write a "
                "class and name it in environment.world."
            )
