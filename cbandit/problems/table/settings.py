"""A table's settings. Its loader needs pandas, which checking a simulation should not wait for."""

from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import (
    PositiveInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.outline import Outline
from cbandit.core.settings import OneOrMore, refuse
from cbandit.problems.base import PlayedSpec
from cbandit.problems.data import BUNDLED_TARGETS, DataSpec

if TYPE_CHECKING:
    from cbandit.core.streams import Streams
    from cbandit.problems.base import Environment
    from cbandit.problems.log.record import Log
    from cbandit.problems.table.loading import Table

BUNDLED_BINS = 3


class LabelledSpec(DataSpec, PlayedSpec):
    """A table that tells what every arm would pay in each row."""

    target: str | None = None
    """The column whose classes, or bins, are the arms."""
    rewards: OneOrMore[str] = ()
    """In place of a target: a column for each arm, with what it pays in each row."""
    bins: int | tuple[float, ...] | None = None
    """Cut the target into this many quantile bins, or at these edges."""
    features: OneOrMore[str] = ()
    """The only columns to serve as the context. By default, every other one."""

    @model_validator(mode="before")
    @classmethod
    def _bundled_target(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("rewards") or given.get("action"):
            return given
        target = BUNDLED_TARGETS.get(str(given.get("data")))
        if target is None or given.get("target", target) != target:
            return given
        return {"target": target, "bins": BUNDLED_BINS} | given

    @field_validator("bins", mode="wrap")
    @classmethod
    def _count_or_edges(cls, given: object, validate: ValidatorFunctionWrapHandler) -> object:
        with suppress(ValidationError):
            match bins := validate(given):
                case None:
                    return None
                case int() if bins >= 2:
                    return bins
                case (_, *_) if all(low < high for low, high in pairwise(bins)):
                    return bins
        raise ValueError("give a number of bins from 2 up, or a list of rising edges, such as [21, 49]")

    @model_validator(mode="after")
    def _check_arms(self) -> Self:
        if self.rewards and self.target is not None:
            raise refuse("rewards", "give either a target or reward columns, not both.")
        if len(self.rewards) == 1:
            raise refuse("rewards", "name one column for each arm, and at least two.")
        if self.bins is not None and self.target is None:
            raise refuse("bins", "bins cut a target, and none is given.")
        return self

    def plain(self, defaults: bool = True) -> dict[str, Any]:
        """A bundled table's own target and bins count as defaults, so that a sweep can change the table."""
        keys = super().plain(defaults)
        if defaults or self.target != BUNDLED_TARGETS.get(str(self.data)) or self.target is None:
            return keys
        del keys["target"]
        return {k: v for k, v in (keys | {"bins": self.bins}).items() if (k, v) != ("bins", BUNDLED_BINS)}

    def source(self, cache: Cache) -> "Table | Log":
        """The rows that a policy can be trained on."""
        return self.table(cache)

    def table(self, cache: Cache) -> "Table":
        from cbandit.problems.table.loading import load_table

        key = ("table", self.model_dump(include=set(LabelledSpec.model_fields)))
        return cache.once(
            key,
            lambda: load_table(
                self.sheet(cache), self.target, self.rewards, self.bins, self.drop, self.features
            ),
        )


class TableSpec(LabelledSpec):
    kind: Literal["table"] = "table"
    T: PositiveInt | None = None
    """The rounds to play. By default, all the rows."""
    shuffle: bool = True
    """Give each replication its own order. false keeps the file's."""

    @model_validator(mode="after")
    def _needs_arms(self) -> Self:
        if self.target is None and not self.rewards:
            raise refuse("target", "name the column of classes, or each arm's column under `rewards`.")
        return self

    @property
    def scope(self) -> str:
        if self.shuffle:
            return "The intervals cover shuffles of this table, not new data."
        return "The intervals cover only the policies' own draws, on these rows in this order, not new data."

    def outline(self, cache: Cache) -> Outline:
        table = self.table(cache)
        rows = len(table.contexts)
        if self.T is not None and rows < self.T:
            raise InputError(
                f"environment.T: {self.T:,} rounds, but {self.data_name} has {rows:,} usable rows, "
                "each played once. Lower T, or set environment.kind to twin, which draws new rows."
            )
        features = table.encoder.features
        return Outline(self.T or rows, table.arms, features, table.binary, table.notes, table.caveats)

    def open(self, cache: Cache, streams: "Streams", raw: bool = False) -> "Environment":
        from cbandit.problems.base import Environment

        table = self.table(cache)
        return Environment(table.chunks(self.T or len(table.contexts), self.shuffle, streams, raw))
