"""Correlation matrices: building them, and whether given numbers make one."""

from collections.abc import Sequence
from math import sqrt
from operator import mul

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.settings import refuse

SLACK = 1e-9  # a matrix this close to singular may have no Cholesky factor in floating point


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


def lowest_within(d: int, block_size: int) -> float:
    """The correlation inside a block must be above this."""
    return -1 / max(min(block_size, d) - 1, 1) + SLACK


def range_between(d: int, block_size: int, within: float) -> tuple[float, float]:
    """The open range of correlations b between blocks for which the matrix is positive definite.

    Contrasts inside a block have variance 1 - within, so only the blocks' means matter. With m full blocks
    of size s and a last one of size r, the means have variances v(s) and v(r), and covariances b. That needs
    b < v(s) if m > 1, and a positive determinant for the average of the full blocks and the last one:
    (v(s) + (m - 1) b) v(r) > m b².
    """
    if d <= block_size:
        return -1.0, 1.0
    m, r = divmod(d, block_size)
    full = within + (1 - within) / block_size
    low, high = (-full / (m - 1), full) if m > 1 else (-1.0, 1.0)
    if r:
        last = within + (1 - within) / r
        root = sqrt(((m - 1) * last) ** 2 + 4 * m * full * last)
        low, high = max(low, ((m - 1) * last - root) / (2 * m)), min(high, ((m - 1) * last + root) / (2 * m))
    return low + SLACK, high - SLACK


def check_matrix(R: Sequence[Sequence[float]], d: int) -> None:
    """Refuse the first entry that rules out a d by d correlation matrix, by building its Cholesky factor."""
    if len(R) != d:
        raise refuse("matrix", f"it has {len(R)} rows, and d is {d}. Give one row for each feature.")
    for i, row in enumerate(R):
        if len(row) != d:
            raise refuse(f"matrix.{i}", f"row {i + 1} has {len(row)} entries, and d is {d}.")
    L: list[list[float]] = []
    for i, row in enumerate(R):
        if abs(row[i] - 1) > SLACK:
            raise refuse(
                f"matrix.{i}.{i}", f"row {i + 1}, column {i + 1} is on the diagonal, so it must be 1."
            )
        factor: list[float] = []
        unexplained = 1.0
        for j in range(i):
            key, entry = f"matrix.{i}.{j}", f"row {i + 1}, column {j + 1}"
            if abs(row[j] - R[j][i]) > SLACK:
                raise refuse(key, f"{entry} must equal row {j + 1}, column {i + 1}, which is {R[j][i]}.")
            centre, radius = sum(map(mul, factor, L[j], strict=False)), L[j][j] * sqrt(unexplained)
            factor.append((row[j] - centre) / L[j][j])
            unexplained -= factor[j] * factor[j]
            if unexplained < SLACK:
                allowed = f"strictly between {centre - radius:.4g} and {centre + radius:.4g}"
                reason = f"the matrix is not positive definite. Given the entries before it, {entry} must be"
                raise refuse(key, f"{reason} {allowed}.")
        L.append([*factor, sqrt(unexplained)])
