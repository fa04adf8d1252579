"""Loads the classes and functions that a config names as `module:name` or `file.py:name`."""

import importlib
import inspect
import random
import sys
from annotationlib import Format
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from cbandit.core.arrays import Floats
from cbandit.core.cache import Cache, fingerprint
from cbandit.core.errors import InputError, suggest
from cbandit.core.own_code import describe_error, own_imports
from cbandit.core.settings import Spec, beside_config, spell_out


def locate(name: str, info: ValidationInfo) -> str:
    """Validate the name of a user's class or function.

    A module that lies beside the config is rewritten as its file's full path, so that the resolved config works from
    any folder.
    """
    module, _, attribute = name.rpartition(":")
    if not module or not attribute.isidentifier():
        raise ValueError("write it as module:name or file.py:name")
    is_file = module.endswith(".py")
    file = beside_config(Path(module if is_file else module.replace(".", "/") + ".py"), info)
    if is_file and not file.is_file():
        raise ValueError(f"there is no file at {file}")
    return f"{file}:{attribute}" if file.is_file() else name


PythonName = Annotated[str, AfterValidator(locate)]
FunctionName = BeforeValidator(lambda given: {"python": given} if isinstance(given, str) else given)
"""Lets `file.py:name` stand for `{python: file.py:name}`, in the annotation of a `CodeSpec`."""


def fill_in_kind(given: Any) -> Any:
    """Give a model, a rule or a transform its `kind`, where a config writes only a word or a `python` key."""
    if isinstance(given, dict) and "python" in given:
        return {"kind": "python"} | given
    return spell_out(given)


# What loading users' files has added to sys.path and sys.modules, so that they can import the modules beside them.
_added_folders: set[str] = set()
_added_modules: set[str] = set()


def _forget_earlier_runs() -> None:
    """Unload the users' modules that earlier runs imported.

    Python imports a module only once, but it may have been edited since, or the same name may belong to another
    project's module.
    """
    sys.path[:] = [folder for folder in sys.path if folder not in _added_folders]
    for name in list(sys.modules):
        if name.partition(".")[0] in _added_modules:
            del sys.modules[name]
    _added_folders.clear()
    _added_modules.clear()
    importlib.invalidate_caches()


def _run_file(file: Path) -> ModuleType:
    """Execute a user's file as a new module, whose name is unique to its path and content."""
    import cloudpickle

    source = file.read_bytes()
    spec = spec_from_file_location(f"{file.stem}_{fingerprint([file, source])}", file)
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
        _added_folders.add(str(file.parent))
    neighbours = [
        name for name, path in own_imports(file).items() if path.resolve().is_relative_to(file.parent)
    ]
    _added_modules.update({name.partition(".")[0] for name in neighbours} - sys.modules.keys())
    exec(compile(source, file, "exec"), vars(module))
    cloudpickle.register_pickle_by_value(module)  # a cluster's workers may not have the file
    return module


def _load(name: str) -> Any:
    """Import the class or function that `name` gives, or raise InputError."""
    source, _, attribute = name.rpartition(":")
    try:
        module = _run_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} cannot be imported: {describe_error(error)}") from error
    found = getattr(module, attribute, None)
    if not callable(found):
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise InputError(f"{source} has no class or function {attribute!r}. {suggest(attribute, known)}")
    return found


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of a user's function, even if its annotations name things that are not defined."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


@contextmanager
def seeded_global_generators(seed: int) -> Iterator[None]:
    """Seed NumPy's and Python's global generators within the block, and then restore the caller's states."""
    numpy_state = np.random.get_state()  # noqa: NPY002
    python_state = random.getstate()
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)


def as_floats(returned: object) -> Floats | None:
    """Return a C-ordered copy of what a user's function returned, as floats, or None if it is no array of numbers."""
    try:
        return None if returned is None else np.array(returned, dtype=float, order="C")
    except TypeError, ValueError:
        return None


class CodeSpec(Spec):
    """Settings that name a class or function of your own."""

    python: PythonName
    """Your class or function, as file.py:name or module:name."""

    def code(self, cache: Cache) -> Any:
        """Return the class or function, which is loaded afresh once for each run."""
        cache.once("fresh modules", _forget_earlier_runs)
        return cache.once(("code", self.python), lambda: _load(self.python))

    def preload(self, cache: Cache) -> None:
        self.code(cache)

    def files(self) -> list[Path]:
        """Return the code's own file, and those of the user's modules that it imports."""
        source = self.python.rpartition(":")[0]
        module = sys.modules.get(source)
        file = source if source.endswith(".py") else getattr(module, "__file__", None)
        if not file or not Path(file).is_file():
            return []
        return [Path(file), *own_imports(Path(file), getattr(module, "__package__", None) or "").values()]

    def check_call(self, cache: Cache, *arguments: str, **params: Any) -> None:
        """Raise InputError unless the code's signature accepts these arguments. The code is not called."""
        try:
            signature_of(self.code(cache)).bind(*arguments, **params)
        except TypeError as error:
            call = ", ".join([*arguments, *(f"{key}=..." for key in params)])
            raise InputError(f"{self.python} cannot be called with ({call}): {error}") from error
