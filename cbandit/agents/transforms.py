"""Transforms of the contexts, such as standardising, ranking and whitening.

Each is fitted to a sample once and then frozen, so that what a model has learned stays valid.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field

from cbandit.agents.user_code.transform import UserTransformSpec
from cbandit.copulas.fitted import ScoreCopula, fit_score_copula
from cbandit.copulas.scores import random_ranks
from cbandit.copulas.vine import Vine, columns_to_join, require_vines
from cbandit.copulas.vine_settings import VineFitSpec
from cbandit.core.arrays import Floats, Ints
from cbandit.core.cache import Cache
from cbandit.core.code import fill_in_kind
from cbandit.core.descent import require_extra
from cbandit.core.errors import InputError
from cbandit.core.features import OneHot
from cbandit.core.settings import Spec
from cbandit.core.state import Shape, require


class _BaseTransform:
    """A fitted transform of the contexts."""

    def __call__(self, contexts: Floats) -> Floats:
        """Transform (n, d) contexts into a C-ordered (n, d) array."""
        raise NotImplementedError

    def row(self, context: Floats) -> Floats:
        """Transform one context."""
        return np.asarray(self(context[None])[0])

    def output_names(self, features: tuple[str, ...]) -> tuple[str, ...]:
        """Return the names of its output's columns, given those that a built-in transform would have."""
        return features

    def training(self, contexts: Floats) -> Floats:
        """Transform training contexts. This differs from a call only under `test_rows_only`."""
        return self(contexts)

    @property
    def fitted(self) -> dict[str, Any]:
        """What was fitted, as JSON for the job's record."""
        return {}


@dataclass(frozen=True, eq=False)
class Identity(_BaseTransform):
    """Leaves the contexts as they are."""

    identity: bool = True  # a saved transform's type is recognised by its field names

    def __call__(self, contexts: Floats) -> Floats:
        return contexts

    def row(self, context: Floats) -> Floats:
        return context


@dataclass(frozen=True, eq=False)
class Standardize(_BaseTransform):
    """Gives each column a mean of 0 and a variance of 1. A constant column is only centred."""

    centre: Annotated[Floats, Shape("d")]
    spread: Annotated[Floats, Shape("d")]

    @classmethod
    def fit(cls, sample: Floats) -> Self:
        return cls(sample.mean(axis=0), np.where(np.ptp(sample, axis=0) > 0, sample.std(axis=0), 1.0))

    def __call__(self, contexts: Floats) -> Floats:
        return (contexts - self.centre) / self.spread


@dataclass(frozen=True, eq=False)
class NormalMargins(_BaseTransform):
    """Standardises each column and applies the normal CDF, as the paper in docs/paper.md does."""

    standardize: Standardize

    def __call__(self, contexts: Floats) -> Floats:
        from scipy.special import ndtr

        return ndtr(self.standardize(contexts))


@dataclass(frozen=True, eq=False)
class Ranks(_BaseTransform):
    """Maps each value to its mid-rank among the n sample values, divided by n + 1, interpolating between them."""

    knots: tuple[tuple[Floats, Floats], ...]  # for each column: its distinct values, and their scaled ranks

    @classmethod
    def fit(cls, sample: Floats) -> Self:
        columns = (np.unique(column, return_counts=True) for column in sample.T)
        return cls(tuple((x, (n.cumsum() - (n - 1) / 2) / (len(sample) + 1)) for x, n in columns))

    def __call__(self, contexts: Floats) -> Floats:
        ranks = np.empty(contexts.shape)
        for column, knots in enumerate(self.knots):
            ranks[:, column] = np.interp(contexts[:, column], *knots)
        return ranks


@dataclass(frozen=True, eq=False)
class Whiten(_BaseTransform):
    """Standardises, then multiplies by the inverse square root of the correlation matrix (ZCA whitening)."""

    standardize: Standardize
    matrix: Annotated[Floats, Shape("d", "d")]

    @classmethod
    def fit(cls, sample: Floats) -> Self:
        standardize = Standardize.fit(sample)
        z = standardize(sample)
        values, vectors = np.linalg.eigh(z.T @ z / len(z))
        # A direction in which the sample does not vary is left as it is, since scaling it would magnify rounding.
        return cls(standardize, (vectors / np.sqrt(np.where(values > 1e-8, values, 1.0))) @ vectors.T)

    def __call__(self, contexts: Floats) -> Floats:
        return self.standardize(contexts) @ self.matrix


@dataclass(frozen=True, eq=False)
class VineRosenblatt(_BaseTransform):
    """Makes each column uniform, then makes them independent by the Rosenblatt transform (1952) of a vine copula."""

    margins: Ranks | NormalMargins
    vine: dict[str, Any]  # as JSON
    test_rows_only: bool  # training rows get only the margins, which reproduces a fault in the paper

    @cached_property
    def _vine(self) -> Vine:
        return Vine.from_json(self.vine)

    def __call__(self, contexts: Floats) -> Floats:
        return self._vine.rosenblatt(self.margins(contexts))

    def training(self, contexts: Floats) -> Floats:
        return self.margins(contexts) if self.test_rows_only else self(contexts)

    @property
    def fitted(self) -> dict[str, Any]:
        return {"vine": self.vine}


@dataclass(frozen=True, eq=False)
class ScoreRosenblatt(_BaseTransform):
    """Ranks each column, then applies the Rosenblatt transform of a Gaussian mixture or a flow to some of them."""

    margins: Ranks
    columns: Ints  # those that the copula joins
    copula: ScoreCopula

    def __call__(self, contexts: Floats) -> Floats:
        u = self.margins(contexts)
        u[:, self.columns] = self.copula.rosenblatt(u[:, self.columns])
        return u


@dataclass(eq=False)
class UserTransform(_BaseTransform):
    """A user's own transform. Code cannot be saved, so it keeps its sample, and `refit` restores it after loading."""

    sample: Annotated[Floats, Shape("rows", "inputs")]
    first_output: Annotated[Floats, Shape("outputs")]  # what the sample's first row became
    function: Callable[[Floats], Floats] = field(init=False)

    @classmethod
    def fit(cls, spec: UserTransformSpec, sample: Floats, cache: Cache) -> Self:
        function = spec.function(sample, cache)
        transform = cls(sample.copy(), function(sample[:1])[0])
        transform.function = function
        return transform

    def refit(self, spec: UserTransformSpec, cache: Cache) -> None:
        """Fit the user's code to the saved sample. Raises InputError unless it then transforms as it did."""
        self.function = spec.function(self.sample, cache)
        output = self.function(self.sample[:1])[0]
        if output.shape != self.first_output.shape or not np.allclose(output, self.first_output, rtol=1e-6):
            raise InputError(
                f"The transform {spec.python} gives other numbers than when the policy was trained. Restore its "
                "code. If it draws at random, give it a seed and train the policy again."
            )

    def __call__(self, contexts: Floats) -> Floats:
        return self.function(contexts)

    def output_names(self, features: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(f"z{j + 1}" for j in range(len(self.first_output)))


TransformOfNumbers = (
    Identity | Standardize | Ranks | Whiten | VineRosenblatt | ScoreRosenblatt | UserTransform
)


@dataclass(frozen=True, eq=False)
class OfSomeColumns(_BaseTransform):
    """Transforms the columns that a policy was trained with, and leaves those that it gained later as they are."""

    transform: TransformOfNumbers
    columns: Ints

    def __call__(self, contexts: Floats) -> Floats:
        transformed = contexts.copy()
        transformed[:, self.columns] = self.transform(np.ascontiguousarray(contexts[:, self.columns]))
        return transformed


@dataclass(frozen=True, eq=False)
class OneHotFirst(_BaseTransform):
    """Replaces the codes of many-levelled categories with flags, and then applies another transform."""

    one_hot: OneHot
    then: TransformOfNumbers | OfSomeColumns

    def __call__(self, contexts: Floats) -> Floats:
        return self.then(self.one_hot(contexts))

    def row(self, context: Floats) -> Floats:
        return self.then.row(self._expand_row(context))

    @cached_property
    def _expand_row(self) -> Callable[[Floats], Floats]:
        return self.one_hot.for_one_row()

    def __getstate__(self) -> dict[str, Any]:
        return {"one_hot": self.one_hot, "then": self.then}  # the cached function cannot be pickled

    def training(self, contexts: Floats) -> Floats:
        return self.then.training(self.one_hot(contexts))

    def output_names(self, features: tuple[str, ...]) -> tuple[str, ...]:
        return self.then.output_names(features)

    @property
    def fitted(self) -> dict[str, Any]:
        return self.then.fitted


Transform = TransformOfNumbers | OfSomeColumns | OneHotFirst


class PlainTransformSpec(Spec):
    """Leave the features as they are, or standardise, rank or whiten them."""

    kind: Literal["none", "standardize", "ranks", "whiten"] = "none"

    def fit(self, sample: Floats) -> TransformOfNumbers:
        if self.kind == "none":
            return Identity()
        if self.kind == "standardize":
            return Standardize.fit(sample)
        return Ranks.fit(sample) if self.kind == "ranks" else Whiten.fit(sample)


class VineTransformSpec(VineFitSpec):
    """Make the features independent and uniform, with a vine copula that is fitted to the first contexts."""

    kind: Literal["vine"] = "vine"
    margins: Literal["ranks", "normal"] = "ranks"
    """How each feature is made uniform: by its ranks, or by standardising and the normal CDF."""
    test_rows_only: bool = False
    """Reproduce a fault in the paper: apply the vine to the scored rows, but not to the training rows."""

    def preload(self, cache: Cache) -> None:
        require_vines("transform = vine: a vine")

    def fit(self, sample: Floats) -> TransformOfNumbers:
        margins = Ranks.fit(sample) if self.margins == "ranks" else NormalMargins(Standardize.fit(sample))
        # The paper also treats columns with few values as continuous. Otherwise such columns bypass the vine.
        discrete = np.zeros(sample.shape[1], bool) if self.test_rows_only else None
        vine = Vine.fit(margins(sample), self.settings(), discrete)
        return VineRosenblatt(margins, vine.to_json(), self.test_rows_only)


class ScoreTransformSpec(Spec):
    """Make the features independent and uniform, with a Gaussian mixture or a flow fitted to the first contexts."""

    kind: Literal["mixture", "flow"] = "mixture"

    def preload(self, cache: Cache) -> None:
        if self.kind == "flow":
            require_extra("transform = flow: a flow")

    def fit(self, sample: Floats) -> TransformOfNumbers:
        margins = Ranks.fit(sample)
        columns = columns_to_join(sample)
        if len(columns) < 2:
            return margins
        rng = np.random.default_rng(0)  # policies share a transform, so it must depend on the sample alone
        copula = fit_score_copula(self.kind, random_ranks(sample[:, columns], rng), rng)
        return ScoreRosenblatt(margins, columns, copula)


AnyTransformSpec = PlainTransformSpec | VineTransformSpec | ScoreTransformSpec | UserTransformSpec
TransformSpec = Annotated[AnyTransformSpec, Field(discriminator="kind"), BeforeValidator(fill_in_kind)]


def fit_transform(spec: AnyTransformSpec, sample: Floats, cache: Cache) -> TransformOfNumbers:
    """Fit any kind of transform to a sample of contexts."""
    return UserTransform.fit(spec, sample, cache) if isinstance(spec, UserTransformSpec) else spec.fit(sample)


def restore_code(transform: Transform, spec: AnyTransformSpec) -> None:
    """Give a transform that was loaded from a file the user's code that its settings name, if they name any."""
    inner = transform.then if isinstance(transform, OneHotFirst) else transform
    require(isinstance(inner, UserTransform) == isinstance(spec, UserTransformSpec))
    if isinstance(inner, UserTransform) and isinstance(spec, UserTransformSpec):
        inner.refit(spec, Cache(0))
