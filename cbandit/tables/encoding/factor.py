"""Encodes a category that has many levels, such as a chain's stores, as a single feature that holds a code."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.features import FIRST_LEVEL_CODE, MISSING_CODE, OTHER_CODE, Feature, Kind
from cbandit.core.state import Within, require
from cbandit.tables.encoding.category import MAX_LEVELS, Category
from cbandit.tables.encoding.column import LeftOut, Requests

if TYPE_CHECKING:
    import pandas as pd

MOST_ONE_HOT = 20
"""A category with more levels than this is a factor."""


@dataclass(frozen=True)
class Factor(Category):
    """The encoding of a many-levelled category as a code, so that time and memory do not grow with its levels.

    Level i has the code FIRST_LEVEL_CODE + i. A model that cannot read codes gets the features of `one_hot`, which
    `pooled` and `flagged` describe. Levels can be appended without changing those, or any code.
    """

    n_common: Annotated[
        int, Within(1)
    ]  # the first levels, which are the commonest and have a flag in `one_hot`

    @classmethod
    def fit(cls, name: str, column: pd.Series, requests: Requests) -> Category | LeftOut:
        """Fit a factor, or a plain category if the levels are few."""
        category = Category.fit(name, column, requests)
        if isinstance(category, LeftOut) or len(category.levels) <= MOST_ONE_HOT:
            return category
        return cls(**vars(category), n_common=min(len(category.levels), MAX_LEVELS))

    def check(self) -> None:
        require(self.n_common <= len(self.levels))

    @cached_property
    def one_hot(self) -> Category:
        """The same column with a flag for each of its commonest levels."""
        levels = self.levels[: self.n_common]
        return Category(self.column, self.flagged, self.notation, levels, self.pooled, self.literal)

    @property
    def steps(self) -> list[str]:
        return [f"a category of {len(self.levels):,} levels"]

    @property
    def summaries(self) -> list[str]:
        return ["Categories with many levels", *(["Numbers taken as categories"] if self.numbered else [])]

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        codes = [*range(FIRST_LEVEL_CODE, FIRST_LEVEL_CODE + self.n_common)]
        codes += [OTHER_CODE] * self.pooled + [MISSING_CODE] * self.flagged
        flags = dict(zip(codes, self.one_hot.features, strict=True))
        return (Feature(self.column, self.column, Kind.CODE, FIRST_LEVEL_CODE + len(self.levels), flags),)

    @cached_property
    def _code_by_place(self) -> list[int]:
        """The code for each result of `read`. BLANK and UNSEEN index from the end."""
        return [*range(FIRST_LEVEL_CODE, FIRST_LEVEL_CODE + len(self.levels)), MISSING_CODE, OTHER_CODE]

    def encode_one(self, value: Any, out: Floats) -> None:
        out[0] = self._code_by_place[self.read(value)]

    def encode_many(self, column: pd.Series, out: Floats) -> None:
        out[:, 0] = np.array(self._code_by_place)[self.read_column(column)]

    def settings_by_level(self) -> dict[object, tuple[int, float]]:
        return {level: (0, float(FIRST_LEVEL_CODE + place)) for place, level in enumerate(self.levels)}

    def decode(self, features: Floats) -> list[Any]:
        level_by_code = {OTHER_CODE: "(other)", MISSING_CODE: None} | dict(
            enumerate(self.levels, FIRST_LEVEL_CODE)
        )
        return [level_by_code[code] for code in features[:, 0].astype(int).tolist()]
