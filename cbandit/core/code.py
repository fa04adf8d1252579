"""Users' own Python, named as `module:name` or `file.py:name`."""

import importlib
import inspect
import sys
from annotationlib import Format
from collections.abc import Callable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo

from cbandit.core.cache import Cache, fingerprint
from cbandit.core.errors import InputError, suggest
from cbandit.core.own_code import describe_error, own_imports
from cbandit.core.settings import Spec, beside_config


def locate(name: str, info: ValidationInfo) -> str:
    """Spell a module that lies beside the config as its file, so the resolved config works from anywhere."""
    module, _, attribute = name.rpartition(":")
    if not module or not attribute.isidentifier():
        raise ValueError("write it as module:name or file.py:name")
    is_file = module.endswith(".py")
    file = beside_config(Path(module if is_file else module.replace(".", "/") + ".py"), info)
    if is_file and not file.is_file():
        raise ValueError(f"there is no file at {file}")
    return f"{file}:{attribute}" if file.is_file() else name


PythonName = Annotated[str, AfterValidator(locate)]


_added_folders: set[str] = set()  # to sys.path, for the modules beside a user's file
_added_modules: set[str] = set()


def _forget_earlier_runs() -> None:
    """Python imports a module once. It may have been edited since, or be another project's of the same name."""
    sys.path[:] = [folder for folder in sys.path if folder not in _added_folders]
    for name in list(sys.modules):
        if name.partition(".")[0] in _added_modules:
            del sys.modules[name]
    _added_folders.clear()
    _added_modules.clear()
    importlib.invalidate_caches()


def _run_file(file: Path) -> ModuleType:
    import cloudpickle

    source = file.read_bytes()
    spec = spec_from_file_location(f"{file.stem}_{fingerprint([file, source])}", file)
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
        _added_folders.add(str(file.parent))
    beside = [name for name, path in own_imports(file).items() if path.resolve().is_relative_to(file.parent)]
    _added_modules.update({name.partition(".")[0] for name in beside} - sys.modules.keys())
    exec(compile(source, file, "exec"), vars(module))
    cloudpickle.register_pickle_by_value(module)  # a cluster's workers may not have the file
    return module


def _load(name: str) -> Any:
    source, _, attribute = name.rpartition(":")
    try:
        module = _run_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} cannot be imported: {describe_error(error)}") from error
    if not callable(found := getattr(module, attribute, None)):
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise InputError(f"{source} has no class or function {attribute!r}. {suggest(attribute, known)}")
    return found


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """The signature of a user's function. Its annotations are not evaluated, since they may name anything."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


class CodeSpec(Spec):
    python: PythonName
    """Your class or function, as file.py:name or module:name."""

    def code(self, cache: Cache) -> Any:
        cache.once("fresh modules", _forget_earlier_runs)
        return cache.once(("code", self.python), lambda: _load(self.python))

    def preload(self, cache: Cache) -> None:
        self.code(cache)

    def files(self) -> list[Path]:
        """Its file, and the user's own modules that it imports."""
        source = self.python.rpartition(":")[0]
        module = sys.modules.get(source)
        file = source if source.endswith(".py") else getattr(module, "__file__", None)
        if not file or not Path(file).is_file():
            return []
        return [Path(file), *own_imports(Path(file), getattr(module, "__package__", None) or "").values()]

    def check_call(self, cache: Cache, *arguments: str, **params: Any) -> None:
        """Refuse code that cannot be called as it will be."""
        try:
            signature_of(self.code(cache)).bind(*arguments, **params)
        except TypeError as error:
            call = ", ".join([*arguments, *(f"{key}=..." for key in params)])
            raise InputError(f"{self.python} cannot be called with ({call}): {error}") from error
