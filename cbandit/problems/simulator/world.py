"""Runs a user's own environment: a class that draws contexts and rewards, with one instance for each replication."""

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

_OPTIONAL_ARGUMENTS = ("rng", "n_arms", "n_features", "horizon")  # passed to a class that names them


class WorldSpec(CodeSpec):
    """Your own class, whose `draw(n)` returns contexts, rewards and, if it knows them, expected rewards."""

    params: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the class."""
    binary: bool = False
    """Whether every reward is 0 or 1, as some models need."""

    def _wanted_arguments(self, cache: Cache) -> list[str]:
        """Return the optional arguments that the class names and `params` does not set."""
        parameters = inspect.signature(self.code(cache)).parameters
        return [name for name in _OPTIONAL_ARGUMENTS if name in parameters and name not in self.params]

    def preload(self, cache: Cache) -> None:
        if not hasattr(self.code(cache), "draw"):
            raise InputError(f"{self.python} must be a class with a method `draw(n)`.")
        self.check_call(cache, **dict.fromkeys(self._wanted_arguments(cache)), **self.params)

    def chunks(
        self, outline: Outline, cache: Cache, rng: np.random.Generator, decode: Callable[[Floats], Any] | None
    ) -> Iterator[Rounds]:
        """Make an instance of the class, and yield its rounds. `decode`, if given, makes raw rows from contexts."""
        n_arms = len(outline.arms)
        d = len(outline.features)
        catalogue = Catalogue(outline.arms)
        available = dict(zip(_OPTIONAL_ARGUMENTS, (rng, n_arms, d, outline.rounds), strict=True))
        with self._user_errors():
            arguments = {name: available[name] for name in self._wanted_arguments(cache)}
            world = self.code(cache)(**arguments, **deepcopy(self.params))
        reward_array_counts = set()
        for start in range(0, outline.rounds, CHUNK):
            n = min(CHUNK, outline.rounds - start)
            with self._user_errors():
                drawn = world.draw(n)
            contexts, *rewards = self._checked_arrays(drawn, n, n_arms, d)
            reward_array_counts.add(len(rewards))
            if len(reward_array_counts) > 1:
                raise RunError(f"{self.python}: draw must return expected rewards always, or never.")
            yield Rounds(Offers(contexts, catalogue, raw=decode(contexts) if decode else None), *rewards)

    @contextmanager
    def _user_errors(self) -> Iterator[None]:
        """Turn an error in the user's code into a RunError that names the class."""
        try:
            yield
        except (Exception, SystemExit) as error:
            raise RunError(f"the environment {self.python} failed: {describe_error(error)}.") from error

    def _checked_arrays(self, drawn: object, n: int, n_arms: int, d: int) -> list[Floats]:
        """Check what `draw(n)` returned, and return copies of its arrays.

        They are copied because the class may reuse them while delayed rewards are still pending.
        """
        if not isinstance(drawn, tuple | list) or len(drawn) not in (2, 3):
            raise RunError(
                f"{self.python}: draw must return (contexts, rewards) or (contexts, rewards, expected)."
            )
        with self._user_errors():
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
