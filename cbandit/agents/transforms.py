"""Maps of the contexts. Each is fitted to a sample once and then frozen, so a model's coordinates never move."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from cbandit.copulas.fitted import ScoreCopula, fit_score_copula
from cbandit.copulas.scores import random_ranks
from cbandit.copulas.vine import Vine, columns_to_join, require_vines
from cbandit.copulas.vine_settings import VineFitSpec
from cbandit.core.arrays import Floats, Ints
from cbandit.core.cache import Cache
from cbandit.core.descent import require_extra
from cbandit.core.settings import BareWord, Spec
from cbandit.core.state import Shape


class _Map:
    def __call__(self, contexts: Floats) -> Floats:
        """(n, d) to C-ordered (n, d)."""
        raise NotImplementedError

    def row(self, context: Floats) -> Floats:
        return np.asarray(self(context[None])[0])

    def training(self, contexts: Floats) -> Floats:
        """The map for training rounds. It differs only to reproduce the paper's mismatch."""
        return self(contexts)

    @property
    def fitted(self) -> dict[str, Any]:
        """JSON for the job's record."""
        return {}


@dataclass(frozen=True, eq=False)
class Identity(_Map):
    identity: bool = True  # saved state is told apart by its fields

    def __call__(self, contexts: Floats) -> Floats:
        return contexts

    def row(self, context: Floats) -> Floats:
        return context


@dataclass(frozen=True, eq=False)
class Standardize(_Map):
    centre: Annotated[Floats, Shape("d")]
    spread: Annotated[Floats, Shape("d")]

    @classmethod
    def fit(cls, sample: Floats) -> Self:
        return cls(sample.mean(axis=0), np.where(np.ptp(sample, axis=0) > 0, sample.std(axis=0), 1.0))

    def __call__(self, contexts: Floats) -> Floats:
        return (contexts - self.centre) / self.spread


@dataclass(frozen=True, eq=False)
class NormalMargins(_Map):
    """The paper's margins: standardise, then the normal CDF."""

    standardize: Standardize

    def __call__(self, contexts: Floats) -> Floats:
        from scipy.special import ndtr

        return ndtr(self.standardize(contexts))


@dataclass(frozen=True, eq=False)
class Ranks(_Map):
    """Each column's mid-rank in the sample over n + 1, interpolated between the sample's values."""

    knots: tuple[tuple[Floats, Floats], ...]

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
class Whiten(_Map):
    """Standardise, then multiply by the inverse square root of the correlation matrix."""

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
class VineRosenblatt(_Map):
    """The margins, then the Rosenblatt transform under a vine."""

    margins: Ranks | NormalMargins
    vine: dict[str, Any]
    test_rows_only: bool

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
class ScoreRosenblatt(_Map):
    """The ranks, then the Rosenblatt transform of some columns under a mixture or a flow."""

    margins: Ranks
    columns: Ints
    copula: ScoreCopula

    def __call__(self, contexts: Floats) -> Floats:
        u = self.margins(contexts)
        u[:, self.columns] = self.copula.rosenblatt(u[:, self.columns])
        return u


Transform = Identity | Standardize | Ranks | Whiten | VineRosenblatt | ScoreRosenblatt


class PlainTransformSpec(Spec):
    kind: Literal["none", "standardize", "ranks", "whiten"] = "none"

    def fit(self, sample: Floats) -> Transform:
        if self.kind == "none":
            return Identity()
        if self.kind == "standardize":
            return Standardize.fit(sample)
        return Ranks.fit(sample) if self.kind == "ranks" else Whiten.fit(sample)


class VineTransformSpec(VineFitSpec):
    """Independent uniform features, under a vine copula that is fitted to the first contexts."""

    kind: Literal["vine"] = "vine"
    margins: Literal["ranks", "normal"] = "ranks"
    """How each feature is made uniform: by its ranks, or by standardising and the normal CDF."""
    test_rows_only: bool = False
    """Copy the paper's fault of leaving the training rows untransformed."""

    def preload(self, cache: Cache) -> None:
        require_vines("transform = vine: a vine")

    def fit(self, sample: Floats) -> Transform:
        margins = Ranks.fit(sample) if self.margins == "ranks" else NormalMargins(Standardize.fit(sample))
        # The paper as written also takes few-valued columns for continuous, which otherwise pass around the vine.
        discrete = np.zeros(sample.shape[1], bool) if self.test_rows_only else None
        vine = Vine.fit(margins(sample), self.settings(), discrete)
        return VineRosenblatt(margins, vine.to_json(), self.test_rows_only)


class ScoreTransformSpec(Spec):
    """Independent uniform features, under a Gaussian mixture or a neural flow that is fitted to the first contexts."""

    kind: Literal["mixture", "flow"] = "mixture"

    def preload(self, cache: Cache) -> None:
        if self.kind == "flow":
            require_extra("transform = flow: a flow")

    def fit(self, sample: Floats) -> Transform:
        margins, columns = Ranks.fit(sample), columns_to_join(sample)
        if len(columns) < 2:
            return margins
        rng = np.random.default_rng(0)  # policies share a transform, so it depends on the sample alone
        copula = fit_score_copula(self.kind, random_ranks(sample[:, columns], rng), rng)
        return ScoreRosenblatt(margins, columns, copula)


TransformSpec = Annotated[
    PlainTransformSpec | VineTransformSpec | ScoreTransformSpec, Field(discriminator="kind"), BareWord
]
