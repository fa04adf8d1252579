"""Measures how far the rows that share a level of a column also share an arm, or a reward."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from cbandit.core.arrays import Floats, Ints


def levels_of(column: pd.Series) -> Ints:
    """Return each row's level, numbered from 0, with -1 for a blank."""
    return column.factorize()[0].astype(np.int64)


def separate_blanks(levels: Ints) -> Ints:
    """Give each blank row a level of its own, and renumber the levels so that none is empty."""
    separated = np.where(levels < 0, levels.max() + 1 + np.arange(len(levels)), levels)
    return pd.factorize(separated)[0].astype(np.int64)


class Agreement(NamedTuple):
    """Fleiss's kappa and its z-score."""

    kappa: float  # 0 if the rows of a level share an arm only by chance, and 1 if they always do
    z: float  # kappa over its standard error under chance


def agreement(levels: Ints, actions: Ints, counts: Floats, propensities: Floats | None = None) -> Agreement:
    """Measure how far the rows of a level share an arm, by Fleiss's kappa for levels of any size.

    Blanks, and levels with one row, take no part.
    """
    sizes = np.bincount(levels + 1, counts)[levels + 1]
    rows = (levels >= 0) & (sizes > 1)
    if not rows.any():
        return Agreement(0.0, 0.0)
    shares = np.bincount(actions, counts) / counts.sum()
    sizes = sizes[rows]
    actions = actions[rows]
    counts = counts[rows]
    cells = pd.factorize(levels[rows] * len(shares) + actions)[0]
    # For each row, the share of the other rows in its level that have the same arm.
    alike = (np.bincount(cells, counts)[cells] - 1) / (sizes - 1)
    chance = np.average(shares[actions], weights=counts)
    # A logging policy that favours an arm for some customers makes their rows agree, even if each row is drawn alone.
    if propensities is not None:
        chance = max(chance, np.average(propensities[rows], weights=counts))
    if chance > 1 - 1e-9:
        return Agreement(0.0, 0.0)
    excess = np.average(alike, weights=counts) - chance
    variance = 2 * chance * (1 - chance) * np.sum(counts / (sizes - 1)) / counts.sum() ** 2
    return Agreement(float(excess / (1 - chance)), float(excess / np.sqrt(variance)))


def dependence(levels: Ints, values: Floats, counts: Floats, fitted: int = 1) -> float:
    """Test whether the mean of `values` differs between the levels, and return a z-score.

    If it does not, (n - 1) R² is about χ², with a degree of freedom for each level, less the `fitted` means that
    have been taken out of the values.
    """
    deviations = values - np.average(values, weights=counts)
    sizes = np.bincount(levels, counts)
    totals = np.bincount(levels, counts * deviations)
    seen = sizes > 0
    if seen.sum() <= fitted or not deviations.any():
        return 0.0
    explained = np.sum(totals[seen] ** 2 / sizes[seen]) / (counts @ deviations**2)
    return float(-ndtri(np.maximum(chdtrc(seen.sum() - fitted, (counts.sum() - 1) * explained), 1e-300)))


def dependence_of_arms(levels: Ints, actions: Ints, counts: Floats) -> float:
    """Test whether the arms' shares differ between the levels, by Pearson's χ², and return a z-score."""
    cells = pd.factorize(levels * (actions.max() + 1) + actions)[0]
    level_sizes = np.bincount(levels, counts)
    arm_sizes = np.bincount(actions, counts)
    total = counts.sum()
    ratios = np.bincount(cells, counts)[cells] / (level_sizes[levels] * arm_sizes[actions])
    degrees_of_freedom = (np.count_nonzero(level_sizes) - 1) * (np.count_nonzero(arm_sizes) - 1)
    if not degrees_of_freedom:
        return 0.0
    statistic = max(0.0, float((total - 1) * (counts @ ratios - 1)))
    return float(-ndtri(np.maximum(chdtrc(degrees_of_freedom, statistic), 1e-300)))
