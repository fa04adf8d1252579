"""The decorators that compile this package's loops with numba, and cache their machine code safely."""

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

from cbandit.core.linking import LinkingCompiler

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
_MATH = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}

_LONGEST_WAIT = 30  # seconds to wait for another process that is compiling the same function
_ROOT = Path(__file__).parents[2]
# A pattern is enough, because the package's imports are all absolute. Parsing its files would slow every start.
_IMPORT = re.compile(r"^ *(?:from|import) (cbandit[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


@cache
def _source_and_imports(module: str) -> tuple[str, list[str]]:
    """Return a module's source and the names that it imports from this package. Both are empty for a non-module."""
    path = _ROOT.joinpath(*module.split("."))
    for file in (path.with_suffix(".py"), path / "__init__.py"):
        with suppress(OSError):
            source = file.read_text("utf-8")
            imported = []
            for parent, names in _IMPORT.findall(source):
                imported.append(parent)
                if _ROOT.joinpath(*parent.split(".")).is_dir():
                    imported += [f"{parent}.{name}" for name in re.findall(r"\w+", names)]
            return source, imported
    return "", []


@cache
def _source_checksum(module: str) -> int:
    """Return a checksum of a module's source and of every module of this package that it imports, directly or not."""
    modules = [module]
    checksum = 0
    for name in modules:
        source, imported = _source_and_imports(name)
        checksum = zlib.crc32(source.encode(), checksum)
        modules += [other for other in dict.fromkeys(imported) if other not in modules]
    return checksum


class _PauseCollector(event.Listener):  # type: ignore[misc]
    """Pauses the garbage collector while numba compiles one of this package's functions.

    Compiling makes millions of objects, and searching them for cycles would add a quarter to its time.
    """

    _paused_for: object = None  # the outermost function being compiled, since compiling nests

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
    """Wrap a function in `numba.njit` with this package's options."""
    # numba checks only a function's own file for changes, though its machine code also holds the functions,
    # constants and NamedTuple layouts that it imports. So the cache entry is named after those files too.
    function.__qualname__ += f"_{_source_checksum(function.__module__):x}"
    return numba.njit(nogil=True, no_cfunc_wrapper=True, pipeline_class=LinkingCompiler, **_MATH, **options)(
        function
    )


def _compile_under_lock(
    compile_or_load: Callable[[Any], Any], folder: Path, name: str, signature: Any
) -> Any:
    """Compile or load a function, in one process at a time.

    A process that finds another compiling the same function waits and loads the result, which is quicker than
    compiling it again.
    """
    # The stopwatch stops while numba's lock is held, so the wait is not charged to a policy.
    with global_compiler_lock, ExitStack() as locks:
        if not any(folder.glob(f"*.{name}-*.nbc")):
            from filelock import FileLock

            with suppress(OSError):  # the folder has no locks, or the other process is stuck
                locks.enter_context(FileLock(folder / f"{name}.lock", _LONGEST_WAIT, fallback_to_soft=False))
        return _retry_if_cache_damaged(partial(compile_or_load, signature), folder, name)


def _retry_if_cache_damaged(compile_or_load: Callable[[], Any], folder: Path, name: str) -> Any:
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
    """Compile a function that Python calls, and cache its machine code across processes."""
    jitted = _jitted(function)
    if numba.extending.is_jitted(jitted):
        with suppress(RuntimeError):  # no folder can be written to, so each process compiles for itself
            jitted.enable_caching()
            jitted.compile = partial(
                _compile_under_lock, jitted.compile, Path(jitted.stats.cache_path), function.__qualname__
            )
    return cast(Function, jitted)


def inner[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    """Compile a function that only compiled code calls. Called from Python, it runs as plain Python.

    It is cached as part of its callers. It gets no wrapper to unpack arguments from Python, which can take longer to
    compile than the body. numba's own `register_jitable` also omits the wrapper, but its lookups cost as much time as
    that saves.
    """
    jitted = _jitted(function, no_cpython_wrapper=True, **options)
    if numba.extending.is_jitted(jitted):
        # `_jitted` keeps the compiled function alive, since its numba type holds only a weak reference.
        vars(function).update(_jitted=jitted, _numba_type_=numba.typeof(jitted))
    return function


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile as `inner` does, and inline. Use it for a small function whose call would cost more than its body."""
    return inner(function, forceinline=True)


def borrowing[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile as `inner` does, but count no references to arrays. The function must not allocate or return one.

    numba counts a reference whenever a function slices an array or takes one out of a record. Where the state has
    dozens of arrays, that is much of the time that a loop takes both to compile and to run.
    """
    return inner(function, _nrt=False)


def as_c_function(function: Callable[..., Any], signature: Any) -> Any:
    """Build a `@compiled` function as a C function, which other compiled code can call through its `address`."""
    jitted = cast(Any, function)
    folder = jitted.stats.cache_path
    build = partial(numba.cfunc(signature, cache=folder is not None, **_MATH), jitted.py_func)
    if folder is None:
        return build()
    return _retry_if_cache_damaged(build, Path(folder), jitted.py_func.__qualname__)
