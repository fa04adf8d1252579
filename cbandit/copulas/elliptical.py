"""Defines the independence, Gaussian and Student copulas, and their settings.

To add a kind, name its spec in `EllipticalSpec`. A spec's `check(d)` refuses settings that do not suit d features,
and its `build(d, cache)` returns the copula.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.special import gammainccinv, ndtr, stdtr

from cbandit.copulas.base import Copula
from cbandit.copulas.correlation import block_correlation, check_matrix, lowest_within, range_between
from cbandit.core.arrays import Floats
from cbandit.core.cache import Cache
from cbandit.core.settings import Spec, refuse

Correlation = Annotated[float, Field(gt=-1, lt=1)]
Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class IndependenceCopula:
    """The copula of independent features: u = Φ(z)."""

    width: int

    def uniforms(self, normals: Floats) -> Floats:
        return ndtr(normals)


class GaussianCopula:
    """The Gaussian copula with correlation matrix R: u = Φ(L z), where L Lᵀ = R.

    L is the Cholesky factor because that, unlike a root from an SVD, is the same on every BLAS.
    """

    def __init__(self, R: Floats) -> None:
        self.L = np.linalg.cholesky(R)
        self.width = len(R)

    def uniforms(self, normals: Floats) -> Floats:
        return ndtr(normals @ self.L.T)


class StudentCopula:
    """Student's t copula with correlation matrix R and ν = `df` degrees of freedom.

    u = t_ν(L z / √(W / ν)), where t_ν is Student's distribution function and L Lᵀ = R. W ~ χ²_ν is made from one
    extra normal, by the inverse of its survival function.
    """

    def __init__(self, R: Floats, df: float) -> None:
        self.L = np.linalg.cholesky(R)
        self.df = df
        self.width = len(R) + 1

    def uniforms(self, normals: Floats) -> Floats:
        W = 2 * gammainccinv(self.df / 2, ndtr(normals[:, -1:]))
        W = np.maximum(W, np.finfo(float).tiny)
        x = normals[:, :-1] @ self.L.T * np.sqrt(self.df / W)
        return np.asarray(stdtr(self.df, x), dtype=np.float64)


class IndependentSpec(Spec):
    kind: Literal["independent"] = "independent"
    """Independent features."""

    def check(self, d: int) -> None:
        """Any number of features can be independent."""

    def build(self, d: int, cache: Cache) -> Copula:
        return IndependenceCopula(d)


class _Blocks(Spec):
    """Settings for a block correlation matrix.

    It has one correlation within blocks of consecutive features, and another between blocks. The last block may be
    short.
    """

    block_size: Annotated[int, Field(ge=1)] = 5
    """How many consecutive features make a block."""
    rho_within: Annotated[float, Field(gt=-1, le=0.999999)] = 0.6
    """The correlation between two features in the same block."""
    rho_between: Correlation = 0.2
    """The correlation between two features in different blocks."""

    def check(self, d: int) -> None:
        invalid = f"this gives no valid correlation matrix. With {d} features in blocks of {self.block_size}"
        lowest = lowest_within(d, self.block_size)
        if self.rho_within <= lowest:
            raise refuse("rho_within", f"{invalid}, it must be above {lowest:.4g}.")
        low, high = range_between(d, self.block_size, self.rho_within)
        if not low < self.rho_between < high:
            allowed = f"strictly between {low:.4g} and {high:.4g}"
            raise refuse("rho_between", f"{invalid} and rho_within {self.rho_within}, it must be {allowed}.")

    def _correlation(self, d: int) -> Floats:
        return block_correlation(d, self.block_size, self.rho_within, self.rho_between)


class BlockSpec(_Blocks):
    kind: Literal["block"] = "block"
    """A Gaussian copula, with one correlation inside blocks and one between them."""

    def build(self, d: int, cache: Cache) -> Copula:
        return GaussianCopula(self._correlation(d))


class GaussianSpec(Spec):
    kind: Literal["gaussian"] = "gaussian"
    """A Gaussian copula with any correlation matrix."""
    matrix: Matrix
    """A d by d correlation matrix, as a list of rows."""

    def check(self, d: int) -> None:
        check_matrix(self.matrix, d)

    def build(self, d: int, cache: Cache) -> Copula:
        return GaussianCopula(np.array(self.matrix))


class StudentSpec(_Blocks):
    kind: Literal["student"] = "student"
    """A Student t copula, under which features tend to take extreme values together."""
    df: Annotated[float, Field(ge=1, le=1e6)] = 4.0
    """Degrees of freedom. Fewer give stronger tail dependence."""
    matrix: Matrix | None = None
    """A d by d correlation matrix, as a list of rows. It replaces block_size, rho_within and rho_between."""

    def unused_keys(self) -> dict[str, str]:
        reason = "`matrix` gives every correlation. Remove this key."
        return {} if self.matrix is None else dict.fromkeys(_Blocks.model_fields, reason)

    def check(self, d: int) -> None:
        if self.matrix is None:
            super().check(d)
        else:
            check_matrix(self.matrix, d)

    def build(self, d: int, cache: Cache) -> Copula:
        return StudentCopula(self._correlation(d) if self.matrix is None else np.array(self.matrix), self.df)


EllipticalSpec = IndependentSpec | BlockSpec | GaussianSpec | StudentSpec
