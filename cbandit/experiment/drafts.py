"""From a YAML file, with overrides, to a validated config and the cells of its sweep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cbandit.core.code import CodeSpec
from cbandit.core.errors import InputError
from cbandit.core.messages import describe
from cbandit.core.yaml_text import parse_yaml, unshared
from cbandit.experiment.config import Config
from cbandit.experiment.overrides import override, select_policies, set_key

MOST_CELLS = 10_000


@dataclass(frozen=True)
class Draft:
    """A config as it was written."""

    content: dict[str, Any]
    source: str = "config"  # for messages
    folder: Path = Path()  # where its relative paths start

    @classmethod
    def read(cls, path: Path) -> "Draft":
        try:
            content = parse_yaml(path.read_bytes(), str(path))
        except OSError as error:
            raise InputError(
                f"{path}: {error.strerror}. `cbandit init` lists the bundled configs."
            ) from error
        if not isinstance(content, dict):
            raise InputError(f"{path}: a config is a mapping with keys such as `environment` and `policies`.")
        return cls({"name": path.stem} | content, str(path), path.parent)

    def changed(self, settings: Mapping[str, Any], policies: Sequence[str] = ()) -> "Draft":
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
    """One point of a sweep's grid. A config with no sweep is one cell with no values."""

    values: dict[str, Any]
    config: Config


def resolve(draft: Draft) -> tuple[Config, list[Cell]]:
    """The config with every default and path filled in, and its cells."""
    config = draft.validate()
    if not config.sweep:
        return config, [Cell({}, config)]
    if (size := prod(map(len, config.sweep.values()))) > MOST_CELLS:
        raise InputError(
            f"{draft.source}: sweep: the grid has {size:,} cells. At most {MOST_CELLS:,} are allowed."
        )
    for key, values in config.sweep.items():
        if any(value in values[:index] for index, value in enumerate(values)):
            raise draft.refusal(f"sweep.{key} = {values}: a value is listed twice.")
    # Cells start from the resolved config, so that a run's config.yaml gives the same ones.
    base, points, cells = (
        config.but(sweep={}).plain(defaults=False),
        list(product(*config.sweep.values())),
        [],
    )
    for point in points:
        content = unshared(base)
        for key, value in sorted(zip(config.sweep, point, strict=True), key=lambda pair: len(pair[0])):
            set_key(content, key, value)
        cells.append(Draft(content, f"{draft.source or 'config'}, in its sweep", draft.folder).validate())

    named = _named_files(cells)
    sweep = {key: _anchored(values, draft.folder, named) for key, values in config.sweep.items()}
    grid = [dict(zip(sweep, point, strict=True)) for point in product(*sweep.values())]
    return config.but(sweep=sweep), [Cell(values, cell) for values, cell in zip(grid, cells, strict=True)]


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
