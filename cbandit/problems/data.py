"""The settings that tables, twins and logs share: where the data is, and how to read it."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field, ValidationInfo, field_validator

from cbandit.core.cache import Cache
from cbandit.core.settings import OneOrMore, Spec
from cbandit.problems.base import ProblemSpec
from cbandit.problems.sources import Source, read_sources, source_names, validate_sources
from cbandit.tables.reading.settings import ReadSpec

if TYPE_CHECKING:
    from cbandit.tables.reading.sheet import Sheet

BUNDLED_TARGETS = {"wine": "quality", "boston": "medv"}  # each bundled table's target column


class RowsSpec(Spec):
    """The settings of anything that reads rows of data."""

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
        """The files or data frames to read. A bundled table's name gives its CSV file."""
        if isinstance(self.data, str):
            return (Path(__file__).parents[1] / "datasets" / f"{self.data}.csv",)
        return self.data if isinstance(self.data, tuple) else (self.data,)

    @property
    def data_name(self) -> str:
        """The data's name in messages."""
        return " + ".join(source_names(self.sources))

    @property
    def path(self) -> Path:
        """The path of the first file. For a data frame, a stand-in made from `data_name`."""
        return self.sources[0] if isinstance(self.sources[0], Path) else Path(self.data_name)

    def sheet(self, cache: Cache) -> Sheet:
        """Read all the data, once for each cache. The columns of `drop` are still in it."""
        optional = self.drop if len(self.sources) > 1 else ()
        key = ("sheet", self.model_dump(include={"data", "read"}), optional)
        return cache.once(key, lambda: read_sources(self.sources, self.read.build(), optional, cache))


class DataSpec(RowsSpec, ProblemSpec):
    """A problem that is made from rows."""
