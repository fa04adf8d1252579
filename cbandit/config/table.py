"""Environments that come from a user's table."""

from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from cbandit.config.environment import EnvironmentSpec, Outline
from cbandit.config.shelf import Shelf
from cbandit.config.sources import Source, read_sources, source_names, validate_sources
from cbandit.config.spec import OneOrMore, Spec, refuse
from cbandit.errors import InputError

if TYPE_CHECKING:
    from cbandit.contexts.reading import ReadOptions, Sheet
    from cbandit.environments.base import Environment
    from cbandit.environments.log import Log
    from cbandit.environments.table import Table
    from cbandit.streams import Streams

BUNDLED_TARGETS = {"wine": "quality", "boston": "medv"}
BUNDLED_BINS = 3


class ReadSpec(Spec):
    """Settings for a file that can be read in more than one way."""

    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    header: NonNegativeInt | None = None
    sheet: str | None = None
    missing: OneOrMore[str] = ()
    categories: OneOrMore[str] = ()

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        separator = "\t" if given in ("tab", r"\t") else given
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ValueError("give one character, such as ';', or the word tab")
        return separator

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode("utf-8" if encoding is None else encoding)
        except LookupError:
            raise ValueError("unknown encoding. Common ones are utf-8, utf-16 and cp1252") from None
        return encoding

    def build(self) -> "ReadOptions":
        from cbandit.contexts.reading import ReadOptions

        return ReadOptions(**dict(self))


class DataSpec(EnvironmentSpec):
    """What tables, twins and logs share: the data, and how to read it."""

    data: Source | Literal["wine", "boston"] | tuple[Source, ...]
    """A file, a folder of Parquet files, a data frame, a list of those, or a bundled table's name."""
    drop: OneOrMore[str] = ()
    """Columns to leave out."""
    read: ReadSpec = Field(default_factory=ReadSpec)
    """Settings for a file that can be read in more than one way."""

    @field_validator("data", mode="wrap")
    @classmethod
    def _bundled_or_sources(cls, given: object, _: object, info: ValidationInfo) -> object:
        # Left to the union, a missing file would be reported once for each of its members.
        if isinstance(given, str) and given in BUNDLED_TARGETS:
            return given
        return validate_sources(given, info)

    @property
    def sources(self) -> tuple[Source, ...]:
        if isinstance(self.data, str):
            return (Path(__file__).parents[1] / "datasets" / f"{self.data}.csv",)
        return self.data if isinstance(self.data, tuple) else (self.data,)

    @property
    def data_name(self) -> str:
        """What a message calls the data."""
        return " + ".join(source_names(self.sources))

    @property
    def path(self) -> Path:
        """The first file, or a stand-in with a data frame's name."""
        return self.sources[0] if isinstance(self.sources[0], Path) else Path(self.data_name)

    def sheet(self, shelf: Shelf) -> "Sheet":
        """All the data, with the columns of `drop` still in it."""
        optional = self.drop if len(self.sources) > 1 else ()
        key = ("sheet", self.model_dump(include={"data", "read"}), optional)
        return shelf.once(key, lambda: read_sources(self.sources, self.read.build(), optional, shelf))


class LabelledSpec(DataSpec):
    """A table that tells what every arm would pay in each row."""

    target: str | None = None
    rewards: OneOrMore[str] = ()
    bins: int | tuple[float, ...] | None = None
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

    def source(self, shelf: Shelf) -> "Table | Log":
        """The rows that a policy can be trained on."""
        return self.table(shelf)

    def table(self, shelf: Shelf) -> "Table":
        from cbandit.environments.table import load_table

        key = ("table", self.model_dump(include=set(LabelledSpec.model_fields)))
        return shelf.once(
            key,
            lambda: load_table(
                self.sheet(shelf), self.target, self.rewards, self.bins, self.drop, self.features
            ),
        )


class TableSpec(LabelledSpec):
    kind: Literal["table"] = "table"
    T: PositiveInt | None = None  # all the rows
    shuffle: bool = True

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

    def outline(self, shelf: Shelf) -> Outline:
        table = self.table(shelf)
        rows = len(table.contexts)
        if self.T is not None and rows < self.T:
            raise InputError(
                f"environment.T: {self.T:,} rounds, but {self.data_name} has {rows:,} usable rows, "
                "each played once. Lower T, or set environment.kind to twin, which draws new rows."
            )
        features = table.encoder.features
        return Outline(self.T or rows, table.arms, features, table.binary, table.notes, table.caveats)

    def open(self, shelf: Shelf, streams: "Streams") -> "Environment":
        from cbandit.environments.base import Environment

        table = self.table(shelf)
        return Environment(table.chunks(self.T or len(table.contexts), self.shuffle, streams))
