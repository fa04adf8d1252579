"""Runs a user's own transform of the contexts: a function, or a class with scikit-learn's `fit` and `transform`."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import Field

from cbandit.core.arrays import LARGEST, Floats
from cbandit.core.cache import Cache
from cbandit.core.code import CodeSpec, as_floats, seeded_global_generators, signature_of
from cbandit.core.errors import InputError
from cbandit.core.own_code import describe_return


class UserTransformSpec(CodeSpec):
    """Your own function of (n, d) contexts, or class with `fit` and `transform`. It may add or drop columns."""

    kind: Literal["python"] = "python"
    params: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the function or the class."""

    def __hash__(self) -> int:
        return hash(
            self.model_dump_json()
        )  # policies with equal transforms share one, and `params` has no hash

    def _wants_sample(self, cache: Cache) -> bool:
        code = self.code(cache)
        return isinstance(code, type) or (
            "sample" in signature_of(code).parameters and "sample" not in self.params
        )

    def preload(self, cache: Cache) -> None:
        code = self.code(cache)
        if not isinstance(code, type):
            sample = {"sample": None} if self._wants_sample(cache) else {}
            self.check_call(cache, "contexts", **sample, **self.params)
        elif hasattr(code, "fit") and hasattr(code, "transform"):
            self.check_call(cache, **self.params)
        else:
            raise InputError(
                f"{self.python} must be a function, or a class with `fit` and `transform` methods."
            )

    def function(self, sample: Floats, cache: Cache) -> Callable[[Floats], Floats]:
        """Fit the transform to a sample of contexts, and return it as a function that checks what it returns.

        The global generators are seeded for the fit, so that a class which draws from them is the same every time.
        """
        code = self.code(cache)
        params = deepcopy(self.params)
        if isinstance(code, type):
            with seeded_global_generators(0):
                instance = code(**params)
                instance.fit(sample.copy())
            code = call = instance.transform
        else:
            call = partial(code, **params, **({"sample": sample.copy()} if self._wants_sample(cache) else {}))
        width: int | None = None  # that of its first answer

        def checked(contexts: Floats) -> Floats:
            nonlocal width
            if width and not len(contexts):
                return np.zeros((0, width))
            returned = call(contexts.copy())
            answer = as_floats(returned)
            if answer is not None and answer.ndim == 2:
                width = width or answer.shape[1]
            if (
                answer is None
                or answer.shape != (len(contexts), width)
                or not (np.abs(answer) <= LARGEST).all()
            ):
                expected = (
                    f"finite numbers of shape ({len(contexts)}, {width or 'columns'}), a row for each context"
                )
                raise ValueError(describe_return(code, "the transform", returned, expected))
            return answer

        return checked
