"""Factorises kernel matrices, and stores a Cholesky factor so that rows can be added without copying it."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from cbandit.core.arrays import Floats
from cbandit.core.errors import RunError
from cbandit.core.state import Shape, require

_PANEL_ROWS = 96  # a panel with fewer rows than this is merged with the next one


def factorise(matrix: Floats) -> Floats:
    """Return the lower Cholesky factor of a symmetric C-ordered matrix. The matrix is overwritten."""
    upper, failed = lapack.dpotrf(matrix.T, lower=0, clean=1, overwrite_a=1)
    if failed:
        raise RunError("the kernel matrix is singular to rounding error. Raise the model's nugget.")
    return np.asarray(upper.T)


class Panel(NamedTuple):
    """A run of m rows of a Cholesky factor L, which starts at row k."""

    left: Annotated[Floats, Shape("m", "k")]  # the entries to the left of the diagonal block
    # The inverse of the diagonal block, since BLAS multiplies by a triangular matrix faster than it solves with one.
    inverse: Annotated[Floats, Shape("m", "m")]


@dataclass(frozen=True, eq=False)
class Cholesky:
    """A lower triangular factor L, stored as panels of rows. It is immutable, so arms with the same rows share one."""

    panels: tuple[Panel, ...] = ()

    def __len__(self) -> int:
        return sum(len(panel.inverse) for panel in self.panels)

    def check(self) -> None:
        """Require that each panel starts at the row where the previous one ends."""
        starts = accumulate((len(panel.inverse) for panel in self.panels), initial=0)
        require(all(panel.left.shape[1] == start for panel, start in zip(self.panels, starts, strict=False)))

    def solve(self, columns: Floats) -> Floats:
        """Overwrite a C-ordered (n, b) array with L⁻¹ times it, by blocked forward substitution."""
        v = columns.T  # BLAS is column-major, so it takes the transpose, and slices of it, without a copy
        for left, inverse in self.panels:
            m, k = left.shape
            if k:
                blas.dgemm(-1.0, v[:, :k], left.T, beta=1.0, c=v[:, k : k + m], overwrite_c=1)
            blas.dtrmm(1.0, inverse.T, v[:, k : k + m], side=1, lower=0, overwrite_b=1)
        return columns

    def times(self, vector: Floats) -> Floats:
        """Return L times a vector, which undoes `solve`."""
        product = np.empty(len(vector))
        for left, inverse in self.panels:
            m, k = left.shape
            product[k : k + m] = left @ vector[:k] + np.linalg.solve(np.tril(inverse), vector[k : k + m])
        return product

    def extended(self, left: Floats, corner: Floats) -> Cholesky:
        """Return the larger factor [[L, 0], [left, corner]], where `corner` is lower triangular."""
        panels = list(self.panels)
        for start in range(0, len(corner), _PANEL_ROWS):
            rows = slice(start, start + _PANEL_ROWS)
            inverse = lapack.dtrtri(corner[rows, rows].T, lower=0)[0].T
            panel = Panel(np.hstack([left[rows], corner[rows, :start]]), inverse)
            last_is_short = panels and len(panels[-1].inverse) < _PANEL_ROWS
            panels.append(_merge(panels.pop(), panel) if last_is_short else panel)
        return Cholesky(tuple(panels))


def _merge(top: Panel, bottom: Panel) -> Panel:
    """Join two consecutive panels, using [[A, 0], [B, C]]⁻¹ = [[A⁻¹, 0], [-C⁻¹ B A⁻¹, C⁻¹]]."""
    m, k = top.left.shape
    size = m + len(bottom.inverse)
    inverse = np.zeros((size, size))
    inverse[:m, :m] = top.inverse
    inverse[m:, m:] = bottom.inverse
    inverse[m:, :m] = -bottom.inverse @ bottom.left[:, k:] @ top.inverse
    return Panel(np.vstack([top.left, bottom.left[:, :k]]), inverse)
