"""Tells a user's own Python from installed code, to list the modules that it imports and find its line in an error."""

import ast
import importlib.util
import inspect
import sysconfig
import textwrap
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

_LIBRARY_FOLDERS = (
    Path(__file__).parents[1],
    Path(sysconfig.get_path("stdlib")),
)  # cbandit's and Python's own


def _is_user_file(path: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return path.is_absolute() and not installed and not any(map(path.is_relative_to, _LIBRARY_FOLDERS))


def describe_error(error: BaseException) -> str:
    """Return an error's type and message, with the last line of the user's own code that it passed through."""
    if isinstance(error, SystemExit):
        description = f"it called sys.exit({'' if error.code is None else repr(error.code)})"
    else:
        description = f"{type(error).__name__}: {str(error).rstrip('.')}".removesuffix(": ")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if _is_user_file(Path(frame.filename)):
            return f"{description} ({frame.filename}, line {frame.lineno})"
    return description


def _return_place(function: Callable[..., Any]) -> str:
    """Return " (file, line N)" for a function's `return`, or for its `def` if it has several. It is "" if unknown."""
    function = inspect.unwrap(function)
    code = getattr(function, "__code__", None)
    if code is None:
        return ""
    line = code.co_firstlineno
    with suppress(OSError, SyntaxError):  # a cluster's worker may not have the file
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
        returns = [node for node in ast.walk(tree) if isinstance(node, ast.Return)]
        if len(returns) == 1:
            line += returns[0].lineno - 1
    return f" ({code.co_filename}, line {line})"


def describe_return(function: Callable[..., Any], name: str, value: object, expected: str) -> str:
    """Say that a user's function returned a wrong value, what was `expected`, and where the function is.

    `name` is what the sentence calls the function. A `value` that is a `Described` is shown as it is.
    """
    shown = str(value) if isinstance(value, Described) else repr(value)
    if getattr(value, "ndim", 0):
        shape = getattr(value, "shape", ())
        shown = (
            f"an array of shape {shape}" if len(shown) > 80 or "\n" in shown else f"{shown}, of shape {shape}"
        )
    elif len(shown) > 80 and not isinstance(value, Described):
        shown = f"{shown[:77]}..."
    return f"{name} returned {shown}. It should return {expected}{_return_place(function)}."


class Described(str):
    """Words that stand for a returned value in `describe_return`."""


@lru_cache
def _imported_names(source: bytes, package: str) -> list[str]:
    """Return every dotted name that the source could import, even inside a function that has not run yet."""
    names: list[str] = []
    package_depth = len(package.split(".")) if package else 0  # a relative import cannot climb further
    with suppress(SyntaxError, ValueError):  # the import itself reports that
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.level <= package_depth:
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{module}.{alias.name}" for alias in node.names]
    return names


def _modules_along(name: str) -> Iterator[tuple[str, ModuleSpec]]:
    """Yield `a`, `a.b` and `a.b.c` with their specs, for as long as they are modules. None of them is run."""
    prefix, *rest = name.split(".")
    try:
        spec = importlib.util.find_spec(prefix)
    except ImportError, ValueError:
        return
    while spec:
        yield prefix, spec
        if not rest or not spec.submodule_search_locations:
            return
        # Search by the last name alone. By its full name, a folder with no __init__.py needs its parent imported.
        spec = PathFinder.find_spec(rest[0], list(spec.submodule_search_locations))
        prefix += f".{rest.pop(0)}"


def own_imports(file: Path, package: str = "") -> dict[str, Path]:
    """Return the file of each user module that `file` imports, directly or not, by the module's name."""
    found: dict[str, Path] = {}
    pending = [(file, package)]
    while pending:
        file, package = pending.pop()
        for imported in _imported_names(file.read_bytes(), package):
            for name, spec in _modules_along(imported):
                path = Path(spec.origin or "")
                if name not in found and path.suffix == ".py" and _is_user_file(path) and path.is_file():
                    found[name] = path
                    pending.append((path, name if path.stem == "__init__" else name.rpartition(".")[0]))
    return found
