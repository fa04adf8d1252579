"""The one way that this package compiles a loop."""

import gc
import re
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaError

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
_MATH = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}

_LONGEST_WAIT = 30  # seconds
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


class _PauseCollector(event.Listener):  # type: ignore[misc]
    """Compiling makes millions of objects, and searching them for cycles would add a quarter to its time."""

    _paused_for: object = None

    def on_start(self, compiling: Any) -> None:
        dispatcher = compiling.data["dispatcher"]
        if gc.isenabled() and str(dispatcher.py_func.__module__).startswith("cbandit."):
            self._paused_for = dispatcher
            gc.disable()

    def on_end(self, compiling: Any) -> None:
        if compiling.data["dispatcher"] is self._paused_for:
            self._paused_for = None
            gc.enable()


event.register("numba:compile", _PauseCollector())


def _jitted(function: Callable[..., Any], **options: bool) -> Any:
    # numba checks only a function's own file for changes, though its machine code also holds the functions,
    # constants and NamedTuple layouts that it imports. So the cache entry is named after those files too.
    function.__qualname__ += f"_{_stamp(function.__module__):x}"
    return numba.njit(nogil=True, no_cfunc_wrapper=True, **_MATH, **options)(function)


def _in_turn(compile_or_load: Callable[[Any], Any], folder: Path, name: str, signature: Any) -> Any:
    """A process that finds another compiling this function waits for that, which is sooner than starting anew."""
    with global_compiler_lock, ExitStack() as held:  # under numba's lock, the wait is not charged to a policy
        if not any(folder.glob(f"*.{name}-*.nbc")):
            from filelock import FileLock

            with suppress(OSError):  # the folder has no locks, or the other process is stuck
                held.enter_context(FileLock(folder / f"{name}.lock", _LONGEST_WAIT, fallback_to_soft=False))
        return _past_damaged_cache(partial(compile_or_load, signature), folder, name)


def _past_damaged_cache(compile_or_load: Callable[[], Any], folder: Path, name: str) -> Any:
    """Compile or load a function. If that fails, delete its cache files and try once more.

    A power cut can leave those files empty or garbled, and numba would fail on them in every later process.
    """
    try:
        return compile_or_load()
    except NumbaError:  # the function itself does not compile
        raise
    except Exception:  # unpickling a damaged file can raise any error
        for file in folder.glob(f"*.{name}-*.nb[ic]"):
            file.unlink(missing_ok=True)
    return compile_or_load()


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with numba, and cache the machine code across processes."""
    if numba.extending.is_jitted(jitted := _jitted(function)):
        with suppress(RuntimeError):  # no folder can be written to, so each process compiles for itself
            jitted.enable_caching()
            jitted.compile = partial(
                _in_turn, jitted.compile, Path(jitted.stats.cache_path), function.__qualname__
            )
    return cast(Function, jitted)


def inner[Function: Callable[..., Any]](function: Function, inline: bool = False) -> Function:
    """For a function that compiled code calls. It is cached as part of its callers, and from Python is plain Python.

    That spares the code that unpacks its arguments from Python, which can take longer to compile than its body.
    numba's own `register_jitable` does the same, but its lookups take back what is saved.
    """
    jitted = _jitted(function, no_cpython_wrapper=True, forceinline=inline)
    if numba.extending.is_jitted(jitted):
        vars(function).update(
            _jitted=jitted, _numba_type_=numba.typeof(jitted)
        )  # the type holds it only weakly
    return function


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """The same, for a small function in an inner loop, where a call would cost more than its body."""
    return inner(function, inline=True)


def pointed_to(function: Callable[..., Any], signature: Any) -> Any:
    """A compiled function as a C function, which other compiled code can call through its `address`."""
    jitted = cast(Any, function)
    folder = jitted.stats.cache_path
    build = partial(numba.cfunc(signature, cache=folder is not None, **_MATH), jitted.py_func)
    return (
        build() if folder is None else _past_damaged_cache(build, Path(folder), jitted.py_func.__qualname__)
    )
