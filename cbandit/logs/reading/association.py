"""How far the rows that share a level of a column also share an arm, or a reward."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from cbandit.core.arrays import Floats, Ints


def levels_of(column: pd.Series) -> Ints:
    """Each row's value as a number from 0, and -1 for a blank."""
    return column.factorize()[0].astype(np.int64)


def separate_blanks(levels: Ints) -> Ints:
    """With a level of its own for each blank row, and none left empty."""
    own = np.where(levels < 0, levels.max() + 1 + np.arange(len(levels)), levels)
    return pd.factorize(own)[0].astype(np.int64)


class Agreement(NamedTuple):
    kappa: float  # 0 if the rows of a level share an arm as chance would have it, and 1 if they always do
    z: float  # kappa over its standard error under chance


def agreement(levels: Ints, actions: Ints, counts: Floats, propensities: Floats | None = None) -> Agreement:
    """Fleiss's kappa, with levels of any size. Blanks, and levels with one row, take no part."""
    sizes = np.bincount(levels + 1, counts)[levels + 1]
    rows = (levels >= 0) & (sizes > 1)
    if not rows.any():
        return Agreement(0.0, 0.0)
    shares = np.bincount(actions, counts) / counts.sum()
    sizes, actions, counts = sizes[rows], actions[rows], counts[rows]
    cells = pd.factorize(levels[rows] * len(shares) + actions)[0]
    alike = (np.bincount(cells, counts)[cells] - 1) / (sizes - 1)
    chance = np.average(shares[actions], weights=counts)
    if propensities is not None:  # a logger that favours an arm for some customers makes their rows agree
        chance = max(chance, np.average(propensities[rows], weights=counts))
    if chance > 1 - 1e-9:
        return Agreement(0.0, 0.0)
    excess = np.average(alike, weights=counts) - chance
    variance = 2 * chance * (1 - chance) * np.sum(counts / (sizes - 1)) / counts.sum() ** 2
    return Agreement(float(excess / (1 - chance)), float(excess / np.sqrt(variance)))


def dependence(levels: Ints, values: Floats, counts: Floats) -> float:
    """How surely the mean of `values` differs between the levels, as a normal score: (n - 1) R² is about χ²."""
    deviations = values - np.average(values, weights=counts)
    sizes, totals = np.bincount(levels, counts), np.bincount(levels, counts * deviations)
    seen = sizes > 0
    if seen.sum() < 2 or not deviations.any():
        return 0.0
    explained = np.sum(totals[seen] ** 2 / sizes[seen]) / (counts @ deviations**2)
    return float(-ndtri(np.maximum(chdtrc(seen.sum() - 1, (counts.sum() - 1) * explained), 1e-300)))


def dependence_of_arms(levels: Ints, actions: Ints, counts: Floats) -> float:
    """The same for the arms' shares, by Pearson's χ²."""
    cells = pd.factorize(levels * (actions.max() + 1) + actions)[0]
    sizes, arms, total = np.bincount(levels, counts), np.bincount(actions, counts), counts.sum()
    ratios = np.bincount(cells, counts)[cells] / (sizes[levels] * arms[actions])
    freedom = (np.count_nonzero(sizes) - 1) * (np.count_nonzero(arms) - 1)
    if not freedom:
        return 0.0
    statistic = max(0.0, float((total - 1) * (counts @ ratios - 1)))
    return float(-ndtri(np.maximum(chdtrc(freedom, statistic), 1e-300)))
