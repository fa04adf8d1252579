"""Saves declared state as plain data, and rebuilds and checks it.

State is a named tuple or a dataclass whose annotations declare each array's type, shape and range:

    class Tally(NamedTuple):
        counts: Annotated[Floats, Shape("K")]
        arms: Annotated[Ints, Shape("n"), Within(0, "K")]

Plain data is dicts, lists, numbers, text and arrays. Rebuilding goes by the declared types and never by names in
the data, so a file cannot make code run. Compiled loops do not check their indices, so everything is checked
here, before they see it. A record with a rule that annotations cannot express has a method `check`.

The fields' names are part of the format of a saved policy.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum, auto
from functools import cache
from types import NoneType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import numpy as np

from cbandit.core.arrays import Floats

Plain = Any
Size = int | str
"""A number, a size's name such as "K", or a sum of products such as "2 * K + 1"."""


class Shape:
    """The size of each axis of an array, or the length of a tuple or list.

    A name takes its value from the first array that has it, and later ones in the record must agree.
    """

    def __init__(self, *axes: Size) -> None:
        self.axes = axes


@dataclass(frozen=True)
class Within:
    """Every value is at least `low`, and below `high`."""

    low: Size
    high: Size | None = None


class Sizes:
    """For a nested record: these names have other values inside it, and the names that it binds stay inside."""

    def __init__(self, **sizes: Size) -> None:
        self.sizes = sizes


class Mark(Enum):
    SCRATCH = auto()
    """Working space or a note, which is not saved. It is rebuilt as ones if it has a Shape, else as its default."""
    NOT_FINITE = auto()
    """It may hold NaN or infinity, which anywhere else is a sign of damage."""


SCRATCH, NOT_FINITE = Mark.SCRATCH, Mark.NOT_FINITE


class _Field(NamedTuple):
    kind: Any
    notes: tuple[Any, ...]


def plain(value: Any) -> Plain:
    """Turn named tuples and dataclasses into dicts of their fields. Arrays are not copied."""
    if declared := _fields_of(type(value)):  # type: ignore[arg-type]
        return {name: plain(getattr(value, name)) for name in _saved_names(declared)}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Enum):
        return value.value
    return value.item() if isinstance(value, np.generic) else value


def rebuilt(kind: Any, saved: Plain, **sizes: int) -> Any:
    """The value of this type that `plain` was given. Data that does not fit the declaration raises ValueError."""
    return _rebuilt(_declared(kind), saved, sizes, "its state")


def require(condition: object, fault: str = "its arrays do not fit together") -> None:
    """Raise ValueError unless a condition on restored state holds."""
    if not condition:
        raise ValueError(fault)


def _rebuilt(field: _Field, saved: Plain, sizes: dict[str, int], name: str) -> Any:
    """Rebuild one field, and add the names that its shape binds to `sizes`."""
    for note in field.notes:
        if isinstance(note, Sizes):
            sizes = sizes | {size: _evaluate(given, sizes) for size, given in note.sizes.items()}
    kind = field.kind
    if get_origin(kind) is Union:
        if saved is None and NoneType in get_args(kind):
            return None
        kind = next((member for member in get_args(kind) if _suits(member, saved)), NoneType)
    require(_suits(kind, saved), f"{name} is not in its usual form")
    for note in field.notes:
        if isinstance(note, Shape):
            _bind(note, saved.shape if isinstance(saved, np.ndarray) else (len(saved),), sizes, name)
    value = _converted(kind, saved, sizes, name)
    holds_floats = isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype.kind == "f")
    if holds_floats and kind is not Any and NOT_FINITE not in field.notes:
        require(np.isfinite(value).all(), f"{name} holds numbers that are not finite")
    return value


def _converted(kind: Any, saved: Plain, sizes: dict[str, int], name: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if _dtype(kind) is not None:
        return np.asarray(saved, order="C")
    if origin is dict:
        return {
            key: _rebuilt(_declared(arguments[1]), item, dict(sizes), name) for key, item in saved.items()
        }
    if origin in (list, tuple):
        kinds = arguments if origin is tuple and ... not in arguments else arguments[:1] * len(saved)
        pairs = zip(map(_declared, kinds), saved, strict=True)
        return origin(_rebuilt(field, item, dict(sizes), name) for field, item in pairs)
    if declared := _fields_of(kind):
        return _record(kind, declared, saved, sizes)
    return kind(saved) if kind is float or _is_enum(kind) else saved


def _record(kind: type, declared: Mapping[str, _Field], saved: Plain, sizes: dict[str, int]) -> Any:
    values = {name: _rebuilt(declared[name], saved[name], sizes, name) for name in _saved_names(declared)}
    for name, field in declared.items():  # only now, since a later field may bind a name that these use
        for note in field.notes:
            if isinstance(note, Within) and values[name] is not None:
                high = math.inf if note.high is None else _evaluate(note.high, sizes)
                inside = (values[name] >= _evaluate(note.low, sizes)) & (values[name] < high)
                require(np.all(inside), f"{name} is out of range")
            elif isinstance(note, Shape) and SCRATCH in field.notes:
                values[name] = np.ones([_evaluate(axis, sizes) for axis in note.axes], _dtype(field.kind))
    record = kind(**values)
    if hasattr(record, "check"):
        record.check()
    return record


def _bind(shape: Shape, lengths: tuple[int, ...], sizes: dict[str, int], name: str) -> None:
    require(len(lengths) == len(shape.axes), f"{name} has the wrong shape")
    for axis, length in zip(shape.axes, lengths, strict=True):
        if isinstance(axis, str) and axis.isidentifier():
            sizes.setdefault(axis, length)
        require(_evaluate(axis, sizes) == length, f"{name} has the wrong shape")


def _evaluate(size: Size, sizes: Mapping[str, int]) -> int:
    terms = (map(str.strip, term.split("*")) for term in str(size).split("+"))
    return sum(
        math.prod(sizes[part] if part.isidentifier() else int(part) for part in term) for term in terms
    )


def _suits(kind: Any, saved: Plain) -> bool:
    """Whether plain data has the outer form of this type. Records in a union are told apart by their fields."""
    if (dtype := _dtype(kind)) is not None:
        return isinstance(saved, np.ndarray) and saved.dtype == dtype
    origin = get_origin(kind) or kind
    if declared := _fields_of(origin):
        return isinstance(saved, dict) and saved.keys() == set(_saved_names(declared))
    stored = {tuple: list, float: int | float, Any: object}.get(origin, str if _is_enum(origin) else origin)
    return isinstance(saved, stored)


def _is_enum(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Enum)


def _dtype(kind: Any) -> Any:
    """The element type of an `NDArray[...]`, or None for any other type."""
    origin = get_origin(kind)
    if hasattr(origin, "__value__"):  # NDArray is an alias in newer versions of NumPy
        return get_args(kind)[0]
    return get_args(get_args(kind)[1])[0] if origin is np.ndarray else None


def _declared(annotation: Any) -> _Field:
    kind, *notes = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    return _Field(kind, tuple(notes))


def _saved_names(declared: Mapping[str, _Field]) -> list[str]:
    return [name for name, field in declared.items() if SCRATCH not in field.notes]


@cache
def _fields_of(kind: Any) -> dict[str, _Field]:
    """The declaration of each field of a named tuple or a dataclass. Any other type has none."""
    names = (
        [field.name for field in fields(kind) if field.init]
        if is_dataclass(kind)
        else getattr(kind, "_fields", ())
    )
    hints = get_type_hints(kind, include_extras=True) if names else {}
    return {name: _declared(hints[name]) for name in names}


class Stateful:
    """Something that learns, and so has declared state to save. It may have parts that do too."""

    state: Any
    sizes: dict[str, int]
    """The sizes that its settings fix, by the names that its state's shapes use."""

    @property
    def parts(self) -> Mapping[str, Stateful]:
        return {}

    def to_state(self) -> Any:
        """The declared record to save, if that is not `state` itself."""
        return self.state

    def adopt(self, state: Any) -> None:
        """Carry on from a record like that of `to_state`, whose declaration has been checked."""
        self.state = state

    def saved(self) -> Plain:
        return {"state": plain(self.to_state())} | {name: part.saved() for name, part in self.parts.items()}

    def restore(self, saved: Plain) -> None:
        """Carry on from what `saved` gave, in an object with the same settings. Bad data raises ValueError."""
        self.adopt(rebuilt(type(self.to_state()), saved["state"], **self.sizes))
        for name, part in self.parts.items():
            part.restore(saved[name])

    def training_rows(self) -> Floats:
        """The (n, d) contexts that its state holds."""
        return max((part.training_rows() for part in self.parts.values()), key=len, default=np.zeros((0, 0)))

    def freeze(self) -> None:
        """Drop the training rows, after which it can predict but not learn. Raises InputError if it needs them."""
        for part in self.parts.values():
            part.freeze()
