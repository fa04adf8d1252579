"""The configs that come with cbandit."""

from pathlib import Path

from cbandit.errors import InputError, suggest


def bundled_configs() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel carries the checkout's configs/ inside the package.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def bundled_config(name: str) -> Path:
    configs, name = bundled_configs(), name.removesuffix(".yaml")
    if name not in configs:
        raise InputError(f"there is no bundled config {name!r}. {suggest(name, configs)}")
    return configs[name]
