"""The one way that this package compiles a loop."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def _compile(function: Function, inline: bool) -> Function:
    # numba checks only a function's own file for changes, though its code includes what it calls. So the
    # cache entry is also named after the source of each compiled function that its module imports by name.
    stamp = 0
    for value in function.__globals__.values():
        if numba.extending.is_jitted(value) and value.py_func.__module__ != function.__module__:
            source = Path(value.py_func.__code__.co_filename).read_bytes()
            stamp = zlib.crc32(source + value.py_func.__qualname__.encode(), stamp)
    function.__qualname__ += f"_{stamp:x}"
    jit = numba.njit(
        cache=not inline, nogil=True, error_model="numpy", fastmath=_FAST_MATH, forceinline=inline
    )
    return cast(Function, jit(function))


def compiled(function: Function) -> Function:
    """Compile with numba, and cache the machine code across processes."""
    return _compile(function, inline=False)


def inlined(function: Function) -> Function:
    """The same, for a small function in an inner loop, where a call would cost more than its body.

    It is cached only as part of its callers.
    """
    return _compile(function, inline=True)
