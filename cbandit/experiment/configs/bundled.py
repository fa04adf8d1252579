"""Finds, describes and copies the example configs that come with cbandit."""

import shutil
from pathlib import Path

from cbandit.core.errors import InputError, suggest


def bundled_configs() -> dict[str, Path]:
    """Return the path of each bundled config, by name."""
    package = Path(__file__).parents[2]
    # A wheel carries the checkout's configs/ inside the package.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def bundled_config(name: str) -> Path:
    configs = bundled_configs()
    name = name.removesuffix(".yaml")
    if name not in configs:
        raise InputError(f"there is no bundled config {name!r}. {suggest(name, configs)}")
    return configs[name]


def describe_bundled() -> dict[str, str]:
    """Return each bundled config's description, which is the comment on its first line."""
    return {
        name: path.read_text("utf-8").splitlines()[0].lstrip("# ") for name, path in bundled_configs().items()
    }


def copy_bundled(name: str, folder: Path) -> list[Path]:
    """Copy a config, and the Python file of the same name if it has one. Nothing is overwritten."""
    config = bundled_config(name)
    sources = [path for path in (config, config.with_suffix(".py")) if path.is_file()]
    for source in sources:
        if (folder / source.name).exists():
            raise InputError(f"{folder / source.name} exists already. Move it, or work in another folder.")
    return [Path(shutil.copyfile(source, folder / source.name)) for source in sources]
