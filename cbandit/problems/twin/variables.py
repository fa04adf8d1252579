"""Maps encoded contexts to the variables of a copula: one for each source column, however many features it has."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.tables.encoding.category import Category
from cbandit.tables.encoding.encoder import Encoder


@dataclass(frozen=True)
class Variables:
    """How encoded features combine into ordered variables. A category's one-hot features are one variable."""

    names: tuple[str, ...]
    owner: Ints  # (features,): the variable that each feature belongs to
    continuous: Bools  # (features,): whether it may take values between those that were seen
    weights: Floats  # (features,): a variable is the weighted sum of its features, which orders its values or levels
    direction: Floats  # (features,): the contexts' first principal component

    @classmethod
    def find(cls, frame: pd.DataFrame, encoder: Encoder, contexts: Floats) -> Self:
        """Group the features into variables, and order the levels of each. `frame` has the source columns."""
        d = contexts.shape[1]
        continuous = np.zeros(d, dtype=bool)
        weights = np.ones(d)
        direction = _first_component(contexts)
        names: list[str] = []
        blocks: list[list[int]] = []  # each variable's features
        categorical: list[bool] = []
        start = 0
        for part in encoder.parts:
            block = list(range(start, start + len(part.features)))
            start += len(block)
            is_indicator = isinstance(part, Category) or (
                len(block) == 1 and frame[part.column].nunique() <= 2
            )
            # A table may come with a category already one-hot encoded: adjacent columns, of which one at most is set.
            follows_indicator = bool(categorical) and categorical[-1]
            if (
                is_indicator
                and follows_indicator
                and _is_set(contexts[:, blocks[-1] + block]).sum(1).max() == 1
            ):
                blocks[-1] += block
                names[-1] = f"{encoder.features[blocks[-1][0]]} to {part.column}"
                continue
            if not is_indicator and len(block) == 1:
                continuous[block] = _is_continuous(part.read_column(frame[part.column]).astype(np.float64))
            elif not is_indicator:
                # The second feature is a flag, such as for missing values. Its weight puts those rows below the rest.
                weights[block[1]] = -1 - np.ptp(contexts[:, block[0]])
            names.append(part.column)
            blocks.append(block)
            categorical.append(is_indicator)
        trend = contexts @ direction
        for block, is_categorical in zip(blocks, categorical, strict=True):
            if is_categorical and len(block) > 1:
                weights[block] = _level_ranks(contexts[:, block], trend) / np.ptp(contexts[:, block], axis=0)
        owner = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
        return cls(tuple(names), owner, continuous, weights, direction)

    def values(self, contexts: Floats) -> Floats:
        """Return the (n, variables) values of these contexts. Rows with the same level or number tie exactly."""
        starts = np.searchsorted(self.owner, np.arange(len(self.names)))
        return np.add.reduceat(contexts * self.weights, starts, axis=1)


def _is_set(indicators: Floats) -> Bools:
    """Return where each two-valued feature has its higher value, however it was scaled."""
    return np.asarray(indicators > indicators.min(axis=0))


def _is_continuous(column: Floats) -> bool:
    """Return whether a column has fractional values, and most of its distinct values occur only once."""
    values, counts = np.unique(column, return_counts=True)
    return bool((values != np.round(values)).any() and np.mean(counts == 1) > 0.5)


def _first_component(contexts: Floats) -> Floats:
    """Return the first principal component of the contexts, clipped at ±3, with its largest entry made positive."""
    X = np.clip(contexts, -3, 3)
    X -= X.mean(axis=0)
    direction = np.linalg.eigh(X.T @ X).eigenvectors[:, -1]
    return np.asarray(direction * np.sign(direction[np.abs(direction).argmax()]))


def _level_ranks(indicators: Floats, trend: Floats) -> Ints:
    """Rank a category's levels from 1, by the mean `trend` of their rows.

    Levels with similar rows are then adjacent, so that a smooth copula can fit them.
    """
    members = _is_set(indicators)
    return 1 + np.argsort(np.argsort(trend @ members / members.sum(axis=0), kind="stable"))
