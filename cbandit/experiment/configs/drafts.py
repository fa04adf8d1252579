"""From a YAML file, with overrides, to a validated config and the cells of its sweep."""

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
from cbandit.core.named_files import respelled
from cbandit.core.yaml_text import parse_yaml, unshared
from cbandit.experiment.configs.config import Config, Grid
from cbandit.experiment.configs.overrides import override, select_policies, set_key
from cbandit.runs.appearance import PlotsSpec
from cbandit.runs.records import ENVIRONMENT, Label, short_paths

MOST_CELLS = 10_000


@dataclass(frozen=True)
class Draft:
    """A config as it was written."""

    content: dict[str, Any]
    source: str = "config"  # for messages
    folder: Path = Path()  # where its relative paths start

    @classmethod
    def read(cls, path: Path) -> Draft:
        try:
            content = parse_yaml(path.read_bytes(), str(path))
        except OSError as error:
            raise InputError(
                f"{path}: {error.strerror}. `cbandit init` lists the bundled configs."
            ) from error
        if not isinstance(content, dict):
            raise InputError(f"{path}: a config is a mapping with keys such as `environment` and `policies`.")
        return cls({"name": path.stem} | content, str(path), path.parent)

    def changed(self, settings: Mapping[str, Any], policies: Sequence[str] = ()) -> Draft:
        content = unshared(self.content)
        for key, value in settings.items():
            override(content, key, value)
        if policies:
            select_policies(content, policies)
        return Draft(content, self.source, self.folder)

    def refusal(self, reason: object) -> InputError:
        return InputError(f"{self.source}: {reason}" if self.source else str(reason))

    def validate(self) -> Config:
        try:
            return Config.model_validate(self.content, context={"folder": self.folder})
        except ValidationError as error:
            raise self.refusal(describe(error, self.content)) from None


@dataclass(frozen=True)
class Cell:
    """One environment at one point of the sweep, with plain policies. A plain config is one cell with no values."""

    values: dict[str, Label]
    config: Config


def resolve(draft: Draft) -> tuple[Config, list[Cell]]:
    """The config with every default and path filled in, and its cells."""
    config = draft.validate()
    if not (config.sweep or config.is_suite):
        return config, [Cell({}, config)]
    _check_lists(draft, config)
    # Cells start from the resolved config, so that a run's config.yaml gives the same ones.
    base = config.but(sweep={}, environments={}, plots=PlotsSpec()).with_grids({}).plain(defaults=False)
    suite = config.environments or {config.name: config.environment}
    places, configs = [], []
    for (label, environment), swept in product(suite.items(), _points(config.sweep)):
        problem = _at(base | {"environment": environment.plain(defaults=False)}, config.sweep, swept)
        for policies, grid, point in _line_ups(config, problem):
            content = _at(problem | {"policies": policies}, grid, point)
            within = {f"in {label}": config.environments, "in its sweep": swept, "in a grid": grid}
            source = ", ".join([draft.source or "config", *filter(within.get, within)])
            configs.append(Draft(content, source, draft.folder).validate())
            places.append((label, swept | point))

    named = _named_files(configs)
    grids = {name: _anchored(grid, draft.folder, named) for name, grid in config.grids.items()}
    config = config.but(sweep=_anchored(config.sweep, draft.folder, named)).with_grids(grids)
    lists = config.sweep | {key: values for name in grids for key, values in _own(config, name).items()}
    shown = {key: labels(values) for key, values in lists.items()}
    return config, [
        Cell(
            ({ENVIRONMENT: label} if config.is_suite else {}) | {k: shown[k][i] for k, i in point.items()},
            cell,
        )
        for (label, point), cell in zip(places, configs, strict=True)
    ]


def _own(config: Config, name: str) -> Grid:
    """A policy's grid, by its keys in the whole config."""
    return {f"policies.{name}.{key}": values for key, values in config.grids[name].items()}


def _check_lists(draft: Draft, config: Config) -> None:
    lists = {f"sweep.{key}": values for key, values in config.sweep.items()}
    for name, grid in config.grids.items():
        lists |= {f"policies.{name}.grid.{key}": values for key, values in grid.items()}
    for key, values in lists.items():
        if len(values) <= MOST_CELLS and any(value in values[:i] for i, value in enumerate(values)):
            raise draft.refusal(f"{key} = {values}: a value is listed twice.")
    for key in config.sweep:
        if config.grids and (key == ENVIRONMENT or key.startswith("policies")):
            way = "these under `environments`" if key == ENVIRONMENT else "its values in its policy's `grid`"
            raise draft.refusal(f"sweep.{key}: this key cannot be swept beside a grid. List {way}.")
    settings = sum(prod(map(len, grid.values())) for grid in config.grids.values()) or 1
    size = prod(map(len, config.sweep.values())) * (len(config.environments) or 1) * settings
    if size > MOST_CELLS:
        key = "sweep" if config.sweep else "policies"
        raise draft.refusal(f"{key}: the grid has {size:,} cells. At most {MOST_CELLS:,} are allowed.")


def _points(grid: Grid) -> list[dict[str, int]]:
    """Every combination, as the place of each key's value in its list."""
    return [dict(zip(grid, point, strict=True)) for point in product(*(range(len(v)) for v in grid.values()))]


def _at(content: dict[str, Any], grid: Grid, point: dict[str, int]) -> dict[str, Any]:
    changed: dict[str, Any] = unshared(content)
    for key in sorted(point, key=len):
        set_key(changed, key, grid[key][point[key]])
    return changed


def _line_ups(config: Config, problem: dict[str, Any]) -> Iterator[tuple[Any, Grid, dict[str, int]]]:
    """The policies of each cell of one problem, in their order. Each point of a grid is a cell of its own."""
    if not config.grids:
        yield problem["policies"], {}, {}
        return
    for name, policy in problem["policies"].items():
        grid = _own(config, name) if name in config.grids else {}
        for point in _points(grid):
            yield {name: policy}, grid, point


def _named_files(cells: list[Config]) -> set[str]:
    parts = [part for cell in cells for part in cell.walk()]
    code = {part.python for part in parts if isinstance(part, CodeSpec)}
    return code | {str(part) for part in parts if isinstance(part, Path)}


def _anchored(value: Any, folder: Path, named: set[str]) -> Any:
    """Swept values with the files among them spelt in full, as every other path of a resolved config is."""
    if isinstance(value, dict):
        return {key: _anchored(item, folder, named) for key, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, folder, named) for item in value]
    if not isinstance(value, str):
        return value
    module, colon, attribute = value.rpartition(":")
    spellings = [
        (value, ""),
        (module, colon + attribute),
        (module.replace(".", "/") + ".py", colon + attribute),
    ]
    full = (f"{(folder / Path(path).expanduser()).resolve()}{suffix}" for path, suffix in spellings)
    return next((name for name in full if name in named), value)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def labels(values: Sequence[Any]) -> list[Label]:
    """One for each value of a key. Environments that each have data of their own go by its name."""
    names = short_paths(text for text in _texts(list(values)) if PurePath(text).is_absolute())
    short = [respelled(value, names) for value in values]
    files = [value.get("data") if isinstance(value, dict) else None for value in short]
    if all(isinstance(file, str) for file in files) and len(set(files)) == len(files):
        short = files
    return [v if isinstance(v, Label) else json.dumps(v, ensure_ascii=False).replace('"', "") for v in short]
