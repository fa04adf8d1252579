"""Reads a config, applies overrides, validates it, and expands its sweep, suite and grids into cells."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path, PurePath
from typing import Any

from pydantic import ValidationError

from cbandit.core.code import CodeSpec
from cbandit.core.errors import InputError
from cbandit.core.messages import describe
from cbandit.core.named_files import with_file_names
from cbandit.core.yaml_text import parse_yaml, unshared
from cbandit.experiment.configs.config import Config, Grid
from cbandit.experiment.configs.overrides import override, select_policies, set_key
from cbandit.runs.appearance import PlotsSpec
from cbandit.runs.records import ENVIRONMENT, Label, short_paths

MOST_CELLS = 10_000  # in one run


@dataclass(frozen=True)
class RawConfig:
    """A config as it was written: not yet validated, and with no defaults filled in."""

    content: dict[str, Any]
    source: str = "config"  # what error messages call it
    folder: Path = Path()  # where its relative paths start

    @classmethod
    def read(cls, path: Path) -> RawConfig:
        """Read a YAML config. Unless it has a `name`, it is named after the file."""
        try:
            content = parse_yaml(path.read_bytes(), str(path))
        except OSError as error:
            raise InputError(
                f"{path}: {error.strerror}. `cbandit init` lists the bundled configs."
            ) from error
        if not isinstance(content, dict):
            raise InputError(f"{path}: a config is a mapping with keys such as `environment` and `policies`.")
        return cls({"name": path.stem} | content, str(path), path.parent)

    def changed(self, settings: Mapping[str, Any], policies: Sequence[str] = ()) -> RawConfig:
        """Return a copy with these dotted keys set and, if any `policies` are named, with only those."""
        content = unshared(self.content)
        for key, value in settings.items():
            override(content, key, value)
        if policies:
            select_policies(content, policies)
        return RawConfig(content, self.source, self.folder)

    def refusal(self, reason: object) -> InputError:
        """Return an InputError whose message starts with the config's source."""
        return InputError(f"{self.source}: {reason}" if self.source else str(reason))

    def validate(self) -> Config:
        try:
            return Config.model_validate(self.content, context={"folder": self.folder})
        except ValidationError as error:
            raise self.refusal(describe(error, self.content)) from None


@dataclass(frozen=True)
class Cell:
    """One environment at one point of the sweep, with policies that have no grids.

    A config with no sweep, suite or grid is a single cell with no `values`.
    """

    values: dict[str, Label]  # a label for each varied key's value, and in a suite the environment's label
    config: Config


def resolve(raw_config: RawConfig) -> tuple[Config, list[Cell]]:
    """Validate a config. Returns it with every default and path filled in, and its cells."""
    config = raw_config.validate()
    if not (config.sweep or config.is_suite):
        return config, [Cell({}, config)]
    _check_sweep_and_grids(raw_config, config)
    # Cells start from the resolved config, so that a run's config.yaml gives the same ones.
    base = config.but(sweep={}, environments={}, plots=PlotsSpec()).with_grids({}).plain(defaults=False)
    suite = config.environments or {config.name: config.environment}
    coordinates = []  # of each cell: its environment's label, and the index of each varied key's value
    cell_configs = []
    for (label, environment), sweep_point in product(suite.items(), _grid_points(config.sweep)):
        problem = base | {"environment": environment.plain(defaults=False)}
        problem = _at_point(problem, config.sweep, sweep_point)
        for policies, grid, grid_point in _policies_of_cells(config, problem):
            content = _at_point(problem | {"policies": policies}, grid, grid_point)
            source = [raw_config.source or "config"]
            if config.environments:
                source.append(f"in {label}")
            if sweep_point:
                source.append("in its sweep")
            if grid:
                source.append("in a grid")
            cell_configs.append(RawConfig(content, ", ".join(source), raw_config.folder).validate())
            coordinates.append((label, sweep_point | grid_point))

    if len({each.environment.kind == "logged" for each in cell_configs}) > 1:
        raise raw_config.refusal(
            "a `logged` environment compares estimators, and the others policies. Run them apart."
        )
    files = _named_files(cell_configs)
    grids = {name: _with_full_paths(grid, raw_config.folder, files) for name, grid in config.grids.items()}
    config = config.but(sweep=_with_full_paths(config.sweep, raw_config.folder, files)).with_grids(grids)
    varied = dict(config.sweep)
    for name in grids:
        varied |= _policy_grid(config, name)
    value_labels = {key: labels(values) for key, values in varied.items()}

    cells = []
    for (label, point), cell_config in zip(coordinates, cell_configs, strict=True):
        values: dict[str, Label] = {ENVIRONMENT: label} if config.is_suite else {}
        values |= {key: value_labels[key][index] for key, index in point.items()}
        cells.append(Cell(values, cell_config))
    return config, cells


def _policy_grid(config: Config, name: str) -> Grid:
    """Return a policy's grid, with keys that are dotted from the top of the config."""
    return {f"policies.{name}.{key}": values for key, values in config.grids[name].items()}


def _check_sweep_and_grids(raw_config: RawConfig, config: Config) -> None:
    """Refuse a value that is listed twice, a swept key that clashes with a grid, and too many cells."""
    lists = {f"sweep.{key}": values for key, values in config.sweep.items()}
    for name, grid in config.grids.items():
        lists |= {f"policies.{name}.grid.{key}": values for key, values in grid.items()}
    for key, values in lists.items():
        if len(values) <= MOST_CELLS and any(value in values[:i] for i, value in enumerate(values)):
            raise raw_config.refusal(f"{key} = {values}: a value is listed twice.")
    for key in config.sweep:
        if config.grids and (key == ENVIRONMENT or key.startswith("policies")):
            advice = (
                "these under `environments`" if key == ENVIRONMENT else "its values in its policy's `grid`"
            )
            raise raw_config.refusal(f"sweep.{key}: this key cannot be swept beside a grid. List {advice}.")
    n_grid_points = sum(prod(map(len, grid.values())) for grid in config.grids.values()) or 1
    size = prod(map(len, config.sweep.values())) * (len(config.environments) or 1) * n_grid_points
    if size > MOST_CELLS:
        key = "sweep" if config.sweep else "policies"
        raise raw_config.refusal(f"{key}: the grid has {size:,} cells. At most {MOST_CELLS:,} are allowed.")


def _grid_points(grid: Grid) -> list[dict[str, int]]:
    """Return every combination of a grid's values, each as a mapping from key to the index of its value."""
    return [dict(zip(grid, point, strict=True)) for point in product(*(range(len(v)) for v in grid.values()))]


def _at_point(content: dict[str, Any], grid: Grid, point: dict[str, int]) -> dict[str, Any]:
    """Return a copy of a config's content, with the grid's keys set to their values at this point."""
    changed: dict[str, Any] = unshared(content)
    for key in sorted(point, key=len):  # outer keys first, so that they do not overwrite inner ones
        set_key(changed, key, grid[key][point[key]])
    return changed


def _policies_of_cells(config: Config, problem: dict[str, Any]) -> Iterator[tuple[Any, Grid, dict[str, int]]]:
    """Yield the policies, the grid and the grid point of each cell of one problem.

    With no grids, all the policies share one cell. Otherwise each policy, in the config's order, has a cell for each
    point of its grid.
    """
    if not config.grids:
        yield problem["policies"], {}, {}
        return
    for name, policy in problem["policies"].items():
        grid = _policy_grid(config, name) if name in config.grids else {}
        for point in _grid_points(grid):
            yield {name: policy}, grid, point


def _named_files(cells: list[Config]) -> set[str]:
    """Return the full path of every file that the cells name. Code is named as `path:attribute`."""
    parts = [part for cell in cells for part in cell.walk()]
    code = {part.python for part in parts if isinstance(part, CodeSpec)}
    return code | {str(part) for part in parts if isinstance(part, Path)}


def _with_full_paths(value: Any, folder: Path, files: set[str]) -> Any:
    """Replace each swept value that names one of `files` with its full path, as elsewhere in a resolved config."""
    if isinstance(value, dict):
        return {key: _with_full_paths(item, folder, files) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_full_paths(item, folder, files) for item in value]
    if not isinstance(value, str):
        return value
    module, colon, attribute = value.rpartition(":")
    # The text may be a file, `file.py:attribute` or `package.module:attribute`.
    spellings = [
        (value, ""),
        (module, colon + attribute),
        (module.replace(".", "/") + ".py", colon + attribute),
    ]
    full_names = (f"{(folder / Path(path).expanduser()).resolve()}{suffix}" for path, suffix in spellings)
    return next((name for name in full_names if name in files), value)


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)


def labels(values: Sequence[Any]) -> list[Label]:
    """Return a short label for each value of a swept key.

    Paths are cut to the last parts that tell them apart. Environments that each have a different data file are labelled
    by that file alone.
    """
    names = short_paths(text for text in _strings_in(list(values)) if PurePath(text).is_absolute())
    short = [with_file_names(value, names) for value in values]
    files = [value.get("data") if isinstance(value, dict) else None for value in short]
    if all(isinstance(file, str) for file in files) and len(set(files)) == len(files):
        short = files
    return [v if isinstance(v, Label) else json.dumps(v, ensure_ascii=False).replace('"', "") for v in short]
