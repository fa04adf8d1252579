"""Builds correlation matrices, and checks that a user's correlations give a positive definite one."""

from collections.abc import Sequence
from math import sqrt
from operator import mul

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.settings import refuse

SLACK = 1e-9  # a matrix this close to singular may have no Cholesky factor in floating point


def block_correlation(d: int, block_size: int, within: float, between: float) -> Floats:
    """Return a d by d matrix with one correlation within blocks of consecutive features, and another between."""
    block = np.arange(d) // min(block_size, d)
    R = np.where(block[:, None] == block, within, between)
    np.fill_diagonal(R, 1.0)
    return R


def partial_correlation(R: Floats, first: int, second: int, given: list[int]) -> float:
    """Return the correlation of two Gaussian variables conditional on others, from their precision matrix P."""
    rows = [first, second, *given]
    P = np.linalg.inv(R[np.ix_(rows, rows)])
    return float(-P[0, 1] / np.sqrt(P[0, 0] * P[1, 1]))


def lowest_within(d: int, block_size: int) -> float:
    """Return the bound that the correlation within a block must exceed: -1 / (s - 1), for blocks of size s."""
    return -1 / max(min(block_size, d) - 1, 1) + SLACK


def range_between(d: int, block_size: int, within: float) -> tuple[float, float]:
    """Return the open range of between-block correlations b for which the matrix is positive definite.

    Contrasts inside a block have variance 1 - within whatever b is, so only the blocks' means matter. The mean of
    a block of size s has variance v(s) = within + (1 - within) / s, and any two means have covariance b.

    With m > 1 full blocks of size s, that needs -v(s) / (m - 1) < b < v(s). With a last block of size r, the
    covariance matrix of its mean and the full blocks' average must also have a positive determinant:
    (v(s) + (m - 1) b) v(r) > m b².
    """
    if d <= block_size:
        return -1.0, 1.0
    m, r = divmod(d, block_size)
    v_s = within + (1 - within) / block_size
    low, high = (-v_s / (m - 1), v_s) if m > 1 else (-1.0, 1.0)
    if r:
        v_r = within + (1 - within) / r
        root = sqrt(((m - 1) * v_r) ** 2 + 4 * m * v_s * v_r)
        low = max(low, ((m - 1) * v_r - root) / (2 * m))
        high = min(high, ((m - 1) * v_r + root) / (2 * m))
    return low + SLACK, high - SLACK


def check_matrix(R: Sequence[Sequence[float]], d: int) -> None:
    """Refuse R unless it is a positive definite d by d correlation matrix.

    The Cholesky factor L is built entry by entry. So the error can name the first impossible entry, and the range
    that the entries before it allow.
    """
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
        L_i: list[float] = []
        unexplained = 1.0  # the variance of feature i given the features before j
        for j in range(i):
            key = f"matrix.{i}.{j}"
            entry = f"row {i + 1}, column {j + 1}"
            if abs(row[j] - R[j][i]) > SLACK:
                raise refuse(key, f"{entry} must equal row {j + 1}, column {i + 1}, which is {R[j][i]}.")
            centre = sum(map(mul, L_i, L[j], strict=False))
            radius = L[j][j] * sqrt(unexplained)
            L_i.append((row[j] - centre) / L[j][j])
            unexplained -= L_i[j] * L_i[j]
            if unexplained < SLACK:
                allowed = f"strictly between {centre - radius:.4g} and {centre + radius:.4g}"
                reason = f"the matrix is not positive definite. Given the entries before it, {entry} must be"
                raise refuse(key, f"{reason} {allowed}.")
        L.append([*L_i, sqrt(unexplained)])
