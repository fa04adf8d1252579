"""A user's own environment: a class that draws contexts and rewards, and lives for a whole replication."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
from pydantic import Field

from cbandit.core.arrays import LARGEST, Floats
from cbandit.core.cache import Cache
from cbandit.core.code import CodeSpec
from cbandit.core.errors import InputError, RunError
from cbandit.core.offers import Catalogue, Offers, Rounds
from cbandit.core.outline import Outline
from cbandit.core.own_code import describe_error
from cbandit.problems.base import CHUNK

_OFFERED = ("rng", "n_arms", "n_features", "horizon")


class WorldSpec(CodeSpec):
    """Your own class, whose `draw(n)` returns contexts, rewards and, if it knows them, expected rewards."""

    params: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the class."""
    binary: bool = False
    """Whether every reward is 0 or 1, as some models need."""

    def _wanted(self, cache: Cache) -> list[str]:
        named = inspect.signature(self.code(cache)).parameters
        return [name for name in _OFFERED if name in named and name not in self.params]

    def preload(self, cache: Cache) -> None:
        if not hasattr(self.code(cache), "draw"):
            raise InputError(f"{self.python} must be a class with a method `draw(n)`.")
        self.check_call(cache, **dict.fromkeys(self._wanted(cache)), **self.params)

    def chunks(
        self, outline: Outline, cache: Cache, rng: np.random.Generator, decode: Callable[[Floats], Any] | None
    ) -> Iterator[Rounds]:
        n_arms, d, catalogue = len(outline.arms), len(outline.features), Catalogue(outline.arms)
        offered = dict(zip(_OFFERED, (rng, n_arms, d, outline.rounds), strict=True))
        with self._explaining():
            named = {name: offered[name] for name in self._wanted(cache)}
            world = self.code(cache)(**named, **deepcopy(self.params))
        sizes = set()
        for start in range(0, outline.rounds, CHUNK):
            n = min(CHUNK, outline.rounds - start)
            with self._explaining():
                drawn = world.draw(n)
            contexts, *rewards = self._checked(drawn, n, n_arms, d)
            sizes.add(len(rewards))
            if len(sizes) > 1:
                raise RunError(f"{self.python}: draw must return expected rewards always, or never.")
            yield Rounds(Offers(contexts, catalogue, raw=decode(contexts) if decode else None), *rewards)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            raise RunError(f"the environment {self.python} failed: {describe_error(error)}.") from error

    def _checked(self, drawn: object, n: int, n_arms: int, d: int) -> list[Floats]:
        """Copies, since the class may reuse its arrays while rewards are still on their way."""
        if not isinstance(drawn, tuple | list) or len(drawn) not in (2, 3):
            raise RunError(
                f"{self.python}: draw must return (contexts, rewards) or (contexts, rewards, expected)."
            )
        with self._explaining():
            arrays = [np.array(part, dtype=float, order="C") for part in drawn]
        columns = (("contexts", "d", d), ("rewards", "K", n_arms), ("expected rewards", "K", n_arms))
        for array, (what, key, width) in zip(arrays, columns, strict=False):
            if array.shape != (n, width):
                raise RunError(
                    f"{self.python}: draw({n}) returned {what} of shape {array.shape}. "
                    f"environment.{key} is {width}, so it should be {(n, width)}."
                )
            if not (np.abs(array) <= LARGEST).all():
                raise RunError(f"{self.python}: draw returned {what} that are NaN or beyond ±{LARGEST:g}.")
        if self.binary and not np.isin(arrays[1], (0, 1)).all():
            raise RunError(f"{self.python}: `binary` is set, and draw returned a reward that is not 0 or 1.")
        return arrays
