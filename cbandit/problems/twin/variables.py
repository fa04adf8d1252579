"""Encoded contexts as the variables of a copula: one for each source column, however many features it has."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.tables.encoding.category import Category
from cbandit.tables.encoding.encoder import Encoder


@dataclass(frozen=True)
class Variables:
    names: tuple[str, ...]
    owner: Ints  # (features,): the variable that each feature belongs to
    continuous: Bools  # (features,): it may take values between those that were seen
    weights: Floats  # (features,): their weighted sum puts a variable's values, or levels, in order
    direction: Floats  # (features,): the contexts' first principal component

    @classmethod
    def find(cls, frame: pd.DataFrame, encoder: Encoder, contexts: Floats) -> Self:
        d = contexts.shape[1]
        continuous, weights, direction = np.zeros(d, dtype=bool), np.ones(d), _first_component(contexts)
        names: list[str] = []
        blocks: list[list[int]] = []
        levelled: list[bool] = []
        start = 0
        for part in encoder.parts:
            block = list(range(start, start := start + len(part.features)))
            indicator = isinstance(part, Category) or (len(block) == 1 and frame[part.column].nunique() <= 2)
            # A table may come with a category already spread over columns, of which one at most is set.
            if (
                indicator
                and any(levelled[-1:])
                and _is_set(contexts[:, blocks[-1] + block]).sum(1).max() == 1
            ):
                blocks[-1] += block
                names[-1] = f"{encoder.features[blocks[-1][0]]} to {part.column}"
                continue
            if not indicator and len(block) == 1:
                continuous[block] = _is_continuous(frame[part.column].to_numpy(np.float64))
            elif not indicator:  # the flag puts missing values below the rest
                weights[block[1]] = -1 - np.ptp(contexts[:, block[0]])
            names.append(part.column)
            blocks.append(block)
            levelled.append(indicator)
        trend = contexts @ direction
        for block, indicator in zip(blocks, levelled, strict=True):
            if indicator and len(block) > 1:
                weights[block] = _level_ranks(contexts[:, block], trend) / np.ptp(contexts[:, block], axis=0)
        owner = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
        return cls(tuple(names), owner, continuous, weights, direction)

    def values(self, contexts: Floats) -> Floats:
        """(n, variables). Rows with the same level or number tie exactly."""
        starts = np.searchsorted(self.owner, np.arange(len(self.names)))
        return np.add.reduceat(contexts * self.weights, starts, axis=1)


def _is_set(indicators: Floats) -> Bools:
    return np.asarray(indicators > indicators.min(axis=0))


def _is_continuous(column: Floats) -> bool:
    """Not whole numbers, and not on a grid so coarse that most values come again."""
    values, counts = np.unique(column, return_counts=True)
    return bool((values != np.round(values)).any() and np.mean(counts == 1) > 0.5)


def _first_component(contexts: Floats) -> Floats:
    X = np.clip(contexts, -3, 3)
    X -= X.mean(axis=0)
    direction = np.linalg.eigh(X.T @ X).eigenvectors[:, -1]
    return np.asarray(direction * np.sign(direction[np.abs(direction).argmax()]))


def _level_ranks(indicators: Floats, trend: Floats) -> Ints:
    """Ranks from 1 that put levels with like rows side by side, so that a smooth copula can follow them."""
    members = _is_set(indicators)
    return 1 + np.argsort(np.argsort(trend @ members / members.sum(axis=0), kind="stable"))
