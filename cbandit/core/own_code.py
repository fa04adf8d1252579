"""Tells a user's own Python from what is installed: the modules that it imports, and its line in an error."""

import ast
import importlib.util
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

_NOT_OWN = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))


def _is_own(path: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return path.is_absolute() and not installed and not any(map(path.is_relative_to, _NOT_OWN))


def describe_error(error: BaseException) -> str:
    """Its kind and message, and the last line of the user's own code that it passed through."""
    if isinstance(error, SystemExit):
        what = f"it called sys.exit({'' if error.code is None else repr(error.code)})"
    else:
        what = f"{type(error).__name__}: {str(error).rstrip('.')}".removesuffix(": ")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if _is_own(Path(frame.filename)):
            return f"{what} ({frame.filename}, line {frame.lineno})"
    return what


@lru_cache
def _imported_names(source: bytes, package: str) -> list[str]:
    """Whatever an import statement could load, even inside a function that has not run yet."""
    names: list[str] = []
    with suppress(SyntaxError, ValueError):  # the import itself reports that
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(package):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{module}.{alias.name}" for alias in node.names]
    return names


def _modules_along(name: str) -> Iterator[tuple[str, ModuleSpec]]:
    """`a`, `a.b` and `a.b.c`, for as long as they are modules. None of them is run."""
    found, *rest = name.split(".")
    try:
        spec = importlib.util.find_spec(found)
    except ImportError, ValueError:
        return
    while spec:
        yield found, spec
        if not rest or not spec.submodule_search_locations:
            return
        # By its last name alone: the full name of a folder with no __init__.py needs its parent imported.
        spec = PathFinder.find_spec(rest[0], list(spec.submodule_search_locations))
        found += f".{rest.pop(0)}"


def own_imports(file: Path, package: str = "") -> dict[str, Path]:
    """The user's own modules that a file imports, directly or through each other, by name."""
    found: dict[str, Path] = {}
    pending = [(file, package)]
    while pending:
        file, package = pending.pop()
        for imported in _imported_names(file.read_bytes(), package):
            for name, spec in _modules_along(imported):
                path = Path(spec.origin or "")
                if name not in found and path.suffix == ".py" and _is_own(path) and path.is_file():
                    found[name] = path
                    pending.append((path, name if path.stem == "__init__" else name.rpartition(".")[0]))
    return found
