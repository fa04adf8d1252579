"""Copulas, each a fixed map from independent standard normals to dependent uniforms."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import gammainccinv, ndtr, stdtr

from cbandit.arrays import Floats

if TYPE_CHECKING:
    from cbandit.contexts.vine import Vine


def block_correlation(d: int, block_size: int, within: float, between: float) -> Floats:
    block = np.arange(d) // min(block_size, d)
    R = np.where(block[:, None] == block, within, between)
    np.fill_diagonal(R, 1.0)
    return R


def partial_correlation(R: Floats, first: int, second: int, given: list[int]) -> float:
    """The correlation of two Gaussian variables given others, from the inverse of their joint matrix."""
    rows = [first, second, *given]
    P = np.linalg.inv(R[np.ix_(rows, rows)])
    return float(-P[0, 1] / np.sqrt(P[0, 0] * P[1, 1]))


@dataclass(frozen=True)
class Independent:
    width: int

    def uniforms(self, normals: Floats) -> Floats:
        return ndtr(normals)


class GaussianCopula:
    """u = Φ(L z), where L Lᵀ = R. Unlike an SVD, the Cholesky factor is the same on every BLAS."""

    def __init__(self, R: Floats) -> None:
        self.L = np.linalg.cholesky(R)
        self.width = len(R)

    def uniforms(self, normals: Floats) -> Floats:
        return ndtr(normals @ self.L.T)


class StudentCopula:
    """u = t_ν(L z / √(W / ν)), where L Lᵀ = R, and W ~ χ²_ν is made from one more normal."""

    def __init__(self, R: Floats, df: float) -> None:
        self.L = np.linalg.cholesky(R)
        self.df = df
        self.width = len(R) + 1

    def uniforms(self, normals: Floats) -> Floats:
        W = 2 * gammainccinv(self.df / 2, ndtr(normals[:, -1:]))
        W = np.maximum(W, np.finfo(float).tiny)
        x = normals[:, :-1] @ self.L.T * np.sqrt(self.df / W)
        return np.asarray(stdtr(self.df, x), dtype=np.float64)


@dataclass(frozen=True)
class VineCopula:
    """The inverse Rosenblatt transform of Φ(z). pyvinecopulib's own sampler cannot draw in chunks."""

    vine: "Vine"

    @property
    def width(self) -> int:
        return self.vine.dimension

    def uniforms(self, normals: Floats) -> Floats:
        return self.vine.inverse_rosenblatt(ndtr(normals))
