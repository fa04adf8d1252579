"""Reads the rankings: the user's own scores of who gains most over the baseline, written as columns of the log."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbandit.core.arrays import Bools, Floats
from cbandit.core.budget import Budget
from cbandit.core.errors import InputError
from cbandit.logs.reading.cells import logged_arm
from cbandit.tables.arms import ArmNames
from cbandit.tables.columns import find_column, numbers
from cbandit.tables.outcomes import refuse_rows

RankingColumns = str | Mapping[str, str]
"""One column of scores for being treated at all, or a column for each treatment."""


class Ranking(NamedTuple):
    """A user's scores. Only their order matters, and a higher one is treated sooner."""

    scores: Floats  # (n, K): -inf for the baseline, and for a treatment that has no column

    def targeting(self, supported: Bools, baseline: int) -> tuple[Floats, Floats]:
        """Return what each row gets if it is treated, as (n, K) probabilities, and its (n,) priority.

        A row gets its highest-scoring supported treatment, or an even mix of those that tie. A row that has none keeps
        the baseline.
        """
        scores = np.where(supported, self.scores, -np.inf)
        priorities = scores.max(axis=1)
        is_best = (scores == priorities[:, None]) & np.isfinite(scores)
        is_best[:, baseline] = ~is_best.any(axis=1)
        return is_best / is_best.sum(axis=1, keepdims=True), priorities


def ranking_columns(frame: pd.DataFrame, name: str, given: RankingColumns) -> list[str]:
    """Return the columns of the log that hold a ranking."""
    written = [given] if isinstance(given, str) else given.values()
    return [find_column(frame, column, f"environment.rankings.{name}") for column in written]


def read_ranking(
    frame: pd.DataFrame, name: str, given: RankingColumns, arms: tuple[str, ...], budget: Budget | None
) -> Ranking:
    """Read one ranking. It needs a baseline, which `budget` holds, and a score in every row."""
    key = f"environment.rankings.{name}"
    if budget is None:
        raise InputError(
            f"{key}: a ranking says who gains most over doing nothing. Name the arm for that with --baseline."
        )
    treatments = [[arm for arm in range(len(arms)) if arm != budget.baseline]]
    if not isinstance(given, str):
        treatments = [[logged_arm(arm, ArmNames(arms), key)] for arm in given]
        if not treatments or [budget.baseline] in treatments:
            raise InputError(
                f"{key}: give a column for each treatment, with its gain over {arms[budget.baseline]!r}, and none "
                "for the baseline itself."
            )
    scores = np.full((len(frame), len(arms)), -np.inf)
    for places, column in zip(treatments, ranking_columns(frame, name, given), strict=True):
        values = numbers(frame[column])
        remedy = f"The ranking {name!r} needs one in every row."
        refuse_rows(frame[column], np.isnan(values), "the score is missing", remedy)
        scores[:, places] = values[:, None]
    return Ranking(scores)
