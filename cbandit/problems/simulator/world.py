"""Runs a user's own environment: a class that draws contexts and rewards, with one instance for each replication."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

import numpy as np
from pydantic import Field

from cbandit.core.arrays import LARGEST, Floats
from cbandit.core.cache import Cache
from cbandit.core.code import CodeSpec, as_floats
from cbandit.core.errors import InputError, RunError
from cbandit.core.offers import Catalogue, Offers, Rounds, rounds_in_chunk
from cbandit.core.outline import Outline
from cbandit.core.own_code import Described, describe_error, describe_return
from cbandit.problems.base import CHUNK

_OPTIONAL_ARGUMENTS = ("rng", "n_arms", "n_features", "horizon")  # passed to a class that names them


class WorldSpec(CodeSpec):
    """Your own class, whose `draw(n)` returns contexts, rewards and, if it knows them, expected rewards.

    The contexts are (n, d), or (n, K, d) to give each arm its own features.
    """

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

    def instance(self, n_arms: int, d: int, horizon: int, cache: Cache, rng: np.random.Generator) -> Any:
        """Make an instance of the class, with its `params` and whichever facts about the problem it asks for."""
        available = dict(zip(_OPTIONAL_ARGUMENTS, (rng, n_arms, d, horizon), strict=True))
        with self._user_errors():
            arguments = {name: available[name] for name in self._wanted_arguments(cache)}
            return self.code(cache)(**arguments, **deepcopy(self.params))

    def has_arm_features(self, n_arms: int, d: int, horizon: int, cache: Cache) -> bool:
        """Return whether it draws features for each arm, (n, K, d). A spare instance draws two rounds to tell."""

        def probe() -> bool:
            with suppress(Exception, SystemExit):  # playing it reports the error
                world = self.instance(n_arms, d, horizon, cache, np.random.default_rng(0))
                return bool(np.ndim(world.draw(min(horizon, 2))[0]) == 3)
            return False

        return cache.once(("world's shape", self.plain(), n_arms, d), probe)

    def chunks(
        self, world: Any, outline: Outline, test: int, decode: Callable[[Floats], Any] | None
    ) -> Iterator[Rounds]:
        """Yield an instance's rounds, and then `test` more. `decode`, if given, makes raw rows from contexts."""
        items = outline.items
        catalogue = Catalogue.of_slots(outline.width, items.features) if items else Catalogue(outline.arms)
        step = rounds_in_chunk(outline.width, len(items.features)) if items else CHUNK
        reward_array_counts = set()
        for n in (
            min(step, total - start) for total in (outline.rounds, test) for start in range(0, total, step)
        ):
            with self._user_errors():
                drawn = world.draw(n)
            features, *rewards = self._checked_arrays(world, drawn, n, outline)
            reward_array_counts.add(len(rewards))
            if len(reward_array_counts) > 1:
                raise self._wrong_return(world, "expected rewards only sometimes", "them always, or never")
            contexts = np.zeros((n, 0)) if items else features
            raw = decode(contexts) if decode else None
            yield Rounds(Offers(contexts, catalogue, raw=raw, options=features if items else None), *rewards)

    @contextmanager
    def _user_errors(self) -> Iterator[None]:
        """Turn an error in the user's code into a RunError that names the class."""
        try:
            yield
        except (Exception, SystemExit) as error:
            raise RunError(f"the environment {self.python} failed: {describe_error(error)}.") from error

    def _wrong_return(self, world: Any, returned: str, expected: str) -> RunError:
        return RunError(describe_return(world.draw, f"{self.python}: draw", Described(returned), expected))

    def _checked_arrays(self, world: Any, drawn: object, n: int, outline: Outline) -> list[Floats]:
        """Check what `draw(n)` returned, and return copies of its arrays.

        They are copied because the class may reuse them while delayed rewards are still pending.
        """
        K = outline.width
        d = len((outline.items or outline).features)
        shapes = {
            "contexts": (n, K, d) if outline.items else (n, d),
            "rewards": (n, K),
            "expected rewards": (n, K),
        }
        if not isinstance(drawn, tuple | list) or len(drawn) not in (2, 3):
            returned = (
                f"{len(drawn)} values" if isinstance(drawn, tuple | list) else f"a {type(drawn).__name__}"
            )
            expected = (
                f"(contexts, rewards) or (contexts, rewards, expected), of shapes {(n, d)} and {(n, K)}"
            )
            raise self._wrong_return(world, returned, expected)
        arrays = []
        for array, (what, shape) in zip(map(as_floats, drawn), shapes.items(), strict=False):
            expected = f"{what} of shape {shape}, as environment.K is {K} and environment.d is {d}"
            if array is None:
                raise self._wrong_return(world, f"{what} that are not numbers", expected)
            if array.shape != shape:
                raise self._wrong_return(world, f"{what} of shape {array.shape}", expected)
            if not (np.abs(array) <= LARGEST).all():
                raise self._wrong_return(
                    world, f"{what} that are NaN or beyond ±{LARGEST:g}", "smaller numbers"
                )
            arrays.append(array)
        if self.binary and not np.isin(arrays[1], (0, 1)).all():
            raise self._wrong_return(
                world, "a reward that is not 0 or 1", "only those, since `binary` is set"
            )
        return arrays
