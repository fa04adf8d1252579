"""State as plain data: dicts, lists, numbers, text and arrays. Rebuilding it goes by declared types, never by
names in the data, so a file cannot make code run."""

from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

Plain = Any


def plain(value: Any) -> Plain:
    """Named tuples and dataclasses become dicts of their fields. Arrays are not copied."""
    if names := _field_types(type(value)):  # type: ignore[arg-type]
        return {name: plain(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def rebuilt(kind: Any, saved: Plain) -> Any:
    """The value of this type that `plain` was given. Data of another shape raises ValueError."""
    origin, arguments = get_origin(kind), get_args(kind)
    if hasattr(origin, "__value__"):  # NumPy's NDArray is an alias
        return rebuilt(origin.__value__[arguments], saved)
    if origin in (Union, UnionType):
        members = [member for member in arguments if member is not NoneType]
        if saved is None and len(members) < len(arguments):
            return None
        return rebuilt(next((member for member in members if _suits(member, saved)), members[0]), saved)
    require(_suits(kind, saved), f"a {getattr(kind, '__name__', 'value')} is not in its usual form")
    if origin is np.ndarray:
        (wanted,) = get_args(arguments[1])
        require(wanted is Any or saved.dtype == wanted, f"an array holds {saved.dtype}")
        return np.asarray(saved, order="C")
    if origin is dict:
        return {key: rebuilt(arguments[1], item) for key, item in saved.items()}
    if origin in (list, tuple, frozenset):
        kinds = arguments if origin is tuple and ... not in arguments else arguments[:1] * len(saved)
        return origin(rebuilt(*pair) for pair in zip(kinds, saved, strict=True))
    if types := _field_types(kind):
        return kind(**{name: rebuilt(own, saved[name]) for name, own in types.items()})
    return float(saved) if kind is float else saved


def require(condition: object, fault: str = "its arrays do not fit together") -> None:
    """Compiled loops do not check their indices, so restored state is checked before they see it."""
    if not condition:
        raise ValueError(fault)


def same_shapes(state: tuple[Any, ...], model: tuple[Any, ...]) -> bool:
    return all(np.shape(part) == np.shape(own) for part, own in zip(state, model, strict=True))


def _suits(kind: Any, saved: Plain) -> bool:
    origin = get_origin(kind) or kind
    if types := _field_types(origin):
        return isinstance(saved, dict) and saved.keys() == types.keys()
    if hasattr(origin, "__value__"):
        return isinstance(saved, np.ndarray)
    stored = {tuple: list, frozenset: list, float: int | float, Any: object}.get(origin, origin)
    return not isinstance(stored, type | UnionType) or isinstance(saved, stored)


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    if is_dataclass(kind):
        return {field.name: get_type_hints(kind)[field.name] for field in fields(kind) if field.init}
    return get_type_hints(kind) if hasattr(kind, "_fields") else {}
