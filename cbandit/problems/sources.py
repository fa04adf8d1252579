"""Validates and reads the sources of rows: files and data frames. A config holds only a data frame's hash."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

from pydantic import Field, ValidationInfo

from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.settings import Spec, beside_config
from cbandit.problems.decisions import DecisionsSpec

if TYPE_CHECKING:
    from cbandit.tables.reading.grid import Grid, ReadOptions
    from cbandit.tables.reading.sheet import Sheet


class FrameSpec(Spec):
    """A data frame that was given in Python. Its rows are kept in memory for the run, and are never saved."""

    frame: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    """The SHA-256 of its content."""

    def grid(self, cache: Cache) -> Grid:
        """Return the frame's cells, which `preload_frame` must have put in the cache."""

        def refuse() -> NoReturn:
            raise InputError(
                "environment.data: this run was made from a data frame, and its folder keeps only the frame's "
                "hash, not its rows. Pass the frame to cbandit in Python again, or save it as a file and "
                "run that."
            )

        return cache.once(("frame", self.frame), refuse)


Source = Path | FrameSpec | DecisionsSpec


def detach_frames(content: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Grid]]:
    """Replace each data frame in a config with `{frame: HASH}`. Returns that config, and the frames' cells by hash."""
    grids = {}

    def detach(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: detach(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [detach(item) for item in value]
        # Eager frames and DuckDB's relations have the first method, and polars' lazy frames the second.
        if not (hasattr(value, "__arrow_c_stream__") or hasattr(value, "collect_schema")):
            return value
        from cbandit.tables.reading.frames import frame_grid, sha256

        grid = frame_grid(value)
        digest = sha256(grid)
        grids[digest] = grid
        return {"frame": digest}

    return detach(content), grids


def preload_frame(cache: Cache, digest: str, grid: Grid) -> None:
    """Put a data frame's cells in the cache, where `FrameSpec.grid` looks for them."""
    cache.once(("frame", digest), lambda: grid)


def validate_sources(given: object, info: ValidationInfo) -> Source | tuple[Source, ...]:
    """Validate one source or a list of them. A list of one is returned as that source."""
    if not isinstance(given, list | tuple):
        return _validate_source(given, info)
    sources = tuple(_validate_source(each, info) for each in given)
    if not sources:
        raise ValueError("name at least one file")
    for index, source in enumerate(sources):
        if source in sources[:index]:
            raise ValueError(f"{source_names([source])[0]} is listed twice, which would count its rows twice")
    return sources if len(sources) > 1 else sources[0]


def _validate_source(given: object, info: ValidationInfo) -> Source:
    if isinstance(given, DecisionsSpec) or (isinstance(given, dict) and "database" in given):
        return DecisionsSpec.model_validate(given)
    if isinstance(given, FrameSpec) or (isinstance(given, dict) and "frame" in given):
        return FrameSpec.model_validate(given)
    if not isinstance(given, str | PathLike):
        raise ValueError("give a file, a data frame, or a list of those")
    path = beside_config(Path(given), info)
    if not (path.is_file() or path.is_dir()):
        raise ValueError(f"there is no file at {path}")
    return path


def source_names(sources: Sequence[Source]) -> list[str]:
    """Return a short name for each source. Sources that would share a name are numbered."""
    names = ["the data frame" if isinstance(source, FrameSpec) else source.name for source in sources]
    return [
        name if names.count(name) == 1 else f"{name} (number {number})"
        for number, name in enumerate(names, 1)
    ]


def read_sources(
    sources: Sequence[Source],
    options: ReadOptions,
    optional: Sequence[str],
    cache: Cache,
    align: Callable[[dict[str, Grid]], dict[str, Grid]] | None = None,
) -> Sheet:
    """Read the sources, and stack their rows into one table. Only the `optional` columns may be absent from some.

    If `align` is given, it checks and adjusts the sources' cells by name, and any column may then be absent.
    """
    from cbandit.tables.reading.formats import read_grid
    from cbandit.tables.reading.joining import join
    from cbandit.tables.reading.sheet import Sheet

    grids = [read_grid(each, options) if isinstance(each, Path) else each.grid(cache) for each in sources]
    if len(grids) == 1:
        return Sheet.interpret(grids[0], options)
    named = dict(zip(source_names(sources), grids, strict=True))
    if align:
        named = align(named)
        optional = [column for grid in grids for column in grid.cells.columns]
    return Sheet.interpret(join(named, options, optional), options)
