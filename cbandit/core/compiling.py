"""The one way that this package compiles a loop."""

import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}

_ROOT = Path(__file__).parents[2]
# The package's imports are all absolute. Parsing its files in full would slow every start.
_IMPORT = re.compile(r"^ *(?:from|import) (cbandit[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


@cache
def _read(module: str) -> tuple[str, list[str]]:
    """A module's source, and the names in the package that it imports. Nothing, for a name that is no module."""
    path = _ROOT.joinpath(*module.split("."))
    for file in (path.with_suffix(".py"), path / "__init__.py"):
        with suppress(OSError):
            source, imported = file.read_text("utf-8"), []
            for parent, names in _IMPORT.findall(source):
                imported.append(parent)
                if _ROOT.joinpath(*parent.split(".")).is_dir():
                    imported += [f"{parent}.{name}" for name in re.findall(r"\w+", names)]
            return source, imported
    return "", []


@cache
def _stamp(module: str) -> int:
    """A checksum of a module, and of the package's modules that it imports, directly or not."""
    modules, stamp = [module], 0
    for name in modules:
        source, imported = _read(name)
        stamp = zlib.crc32(source.encode(), stamp)
        modules += [other for other in dict.fromkeys(imported) if other not in modules]
    return stamp


def _compile(function: Function, inline: bool) -> Function:
    # numba checks only a function's own file for changes, though its machine code also holds the functions,
    # constants and NamedTuple layouts that it imports. So the cache entry is named after those files too.
    function.__qualname__ += f"_{_stamp(function.__module__):x}"
    jitted = numba.njit(nogil=True, error_model="numpy", fastmath=_FAST_MATH, forceinline=inline)(function)
    if not inline and numba.extending.is_jitted(jitted):
        with suppress(RuntimeError):  # no folder can be written to, so each process compiles for itself
            jitted.enable_caching()
    return cast(Function, jitted)


def compiled(function: Function) -> Function:
    """Compile with numba, and cache the machine code across processes."""
    return _compile(function, inline=False)


def inlined(function: Function) -> Function:
    """The same, for a small function in an inner loop, where a call would cost more than its body.

    It is cached only as part of its callers.
    """
    return _compile(function, inline=True)


def pointed_to(function: Callable[..., Any], signature: Any) -> Any:
    """A compiled function as a C function, which other compiled code can call through its `address`."""
    jitted = cast(Any, function)
    cached = jitted.stats.cache_path is not None
    return numba.cfunc(signature, cache=cached, error_model="numpy", fastmath=_FAST_MATH)(jitted.py_func)
