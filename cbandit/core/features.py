"""Tells a model which source column each feature comes from, and what kind of feature it is.

An encoder names its features with `Feature`, a string that also carries those facts. So they arrive wherever the names
do: in `Setup.feature_names` and `Outline.features` for the context, and in `Catalogue.feature_names` for items. A model
reads them with `Layout.of(setup.feature_names)`. A plain string, as a simulator gives, is a number.

A category with many levels is a single feature of the kind `CODE`. Only a model whose spec says that it `reads_codes`
is given codes. For any other, the agent first replaces them with flags: see `OneHot`.

Example:
    >>> names = [Feature("age"), Feature("city", kind=Kind.CODE, n_codes=152)]
    >>> names += [Feature(f"note[{k}]", "note", Kind.TEXT) for k in (1, 2, 3)]
    >>> layout = Layout.of(names)
    >>> layout.coded, layout.blocks, layout.mask(Kind.TEXT).tolist()
    ((1,), (slice(2, 5, None),), [False, False, True, True, True])
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import groupby
from typing import Annotated, NamedTuple, Self

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.state import Shape, Within

OTHER_CODE = 0
"""The code that all rare and unseen levels share."""
MISSING_CODE = 1
FIRST_LEVEL_CODE = 2
_NO_FLAG = -1


class Kind(Enum):
    """What a feature's values mean."""

    NUMBER = auto()
    """A measurement, of about unit variance."""
    FLAG = auto()
    """0 or 1: whether a row has some level, or lacks a value."""
    CODE = auto()
    """A whole number from 0 up that stands for a category's level. Its size means nothing.

    A policy may take up new levels, so a model must allow for codes from `n_codes` up.
    """
    VECTOR = auto()
    """One of a block of numbers whose variances add up to 1. Rescale the block as a whole, or not at all."""
    TEXT = auto()
    """One of a block, as for VECTOR, that sums up the words of a free text."""
    EMBEDDING = auto()
    """One of a block, as for VECTOR, that sums up a sentence embedding of a free text."""


BLOCK_KINDS = (Kind.VECTOR, Kind.TEXT, Kind.EMBEDDING)


class Feature(str):
    """A feature's name, with the column that it comes from and its kind."""

    column: str
    kind: Kind
    n_codes: int  # for a CODE: how many codes there are so far
    flags: Mapping[int, Feature]  # for a CODE: the codes that `OneHot` gives a flag, and the flags' names

    def __new__(
        cls,
        name: str,
        column: str | None = None,
        kind: Kind = Kind.NUMBER,
        n_codes: int = 0,
        flags: Mapping[int, Feature] | None = None,
    ) -> Self:
        feature = super().__new__(cls, name)
        feature.column = str(name) if column is None else column
        feature.kind = kind
        feature.n_codes = n_codes
        feature.flags = flags or {}
        return feature


@dataclass(frozen=True)
class Layout:
    """The features of a context or of an item, grouped by kind. The default stands for any number of plain numbers."""

    features: tuple[Feature, ...] = ()

    @classmethod
    def of(cls, names: Iterable[str]) -> Self:
        return cls(tuple(name if isinstance(name, Feature) else Feature(name) for name in names))

    def mask(self, *kinds: Kind) -> Bools:
        """Mark the features of these kinds, (d,)."""
        return np.array([feature.kind in kinds for feature in self.features], bool)

    @cached_property
    def coded(self) -> tuple[int, ...]:
        """The indices of the features that hold codes."""
        return tuple(np.flatnonzero(self.mask(Kind.CODE)).tolist())

    def codes(self, contexts: Floats) -> dict[int, Ints]:
        """Return the (n,) codes of each many-levelled category in these contexts, by the feature's index."""
        return {feature: contexts[:, feature].astype(np.int64) for feature in self.coded}

    @cached_property
    def blocks(self) -> tuple[slice, ...]:
        """The runs of features that are scaled as one: each vector, each text's words and each text's embedding."""
        blocks = []
        start = 0
        for (_, kind), run in groupby(self.features, lambda feature: (feature.column, feature.kind)):
            stop = start + len(list(run))
            if kind in BLOCK_KINDS:
                blocks.append(slice(start, stop))
            start = stop
        return tuple(blocks)

    @cached_property
    def one_hot_names(self) -> tuple[Feature, ...]:
        """The features that `OneHot` gives."""
        return tuple(name for feature in self.features for name in feature.flags.values() or [feature])


NUMBERS = Layout()


class OneHot(NamedTuple):
    """Replaces each code with the flags of its category's commonest levels, and copies the other features."""

    sources: Annotated[Ints, Shape("expanded"), Within(0)]  # the feature that each output comes from
    # The code that sets each output, or _NO_FLAG if the output is a copy.
    codes: Annotated[Ints, Shape("expanded"), Within(_NO_FLAG)]
    # By input feature: the highest code that has a flag. Higher ones count as OTHER_CODE.
    highest: Annotated[Ints, Shape("features"), Within(_NO_FLAG)]

    @classmethod
    def of(cls, layout: Layout) -> OneHot:
        codes = [list(feature.flags) or [_NO_FLAG] for feature in layout.features]
        return cls(
            np.repeat(np.arange(len(codes)), list(map(len, codes))),
            np.concatenate(codes),
            np.array(list(map(max, codes))),
        )

    def __call__(self, contexts: Floats) -> Floats:
        """Expand the last axis of an array of features."""
        is_rare = (self.highest != _NO_FLAG) & (contexts > self.highest)
        out = np.where(is_rare, OTHER_CODE, contexts).take(self.sources, axis=-1)
        np.copyto(out, out == self.codes, where=self.codes != _NO_FLAG)
        return out

    def for_one_row(self) -> Callable[[Floats], Floats]:
        """Return a function that expands a single context, several times sooner than the general one does."""
        is_copy = (self.codes == _NO_FLAG).astype(float)
        flags: dict[int, dict[float, int]] = {}  # by coded feature, the output that each code sets
        for output in np.flatnonzero(self.codes != _NO_FLAG).tolist():
            flags.setdefault(self.sources.item(output), {})[self.codes.item(output)] = output

        def expand(context: Floats) -> Floats:
            out: Floats = context.take(self.sources) * is_copy
            for feature, outputs in flags.items():
                code = context.item(feature)
                output = outputs.get(OTHER_CODE if code > self.highest.item(feature) else code)
                if output is not None:
                    out[output] = 1.0
            return out

        return expand
