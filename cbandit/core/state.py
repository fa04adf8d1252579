"""Converts what a policy has learned to plain data for saving, and checks and rebuilds it on loading.

State is a named tuple or a dataclass whose annotations declare each array's type, shape and range:

    class Tally(NamedTuple):
        counts: Annotated[Floats, Shape("K")]
        arms: Annotated[Ints, Shape("n"), Within(0, "K")]

Plain data is dicts, lists, numbers, text and arrays. Rebuilding follows the declared types and never a name in the
data, so a file cannot make code run. Compiled loops do not check their indices, so everything is checked here,
before they see it. A record that has a constraint which annotations cannot express defines a method `check`.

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
    """An annotation that gives the size of each axis of an array, or the length of a tuple or list.

    A named size takes its value from the first array that uses it, and later arrays in the record must agree.
    """

    def __init__(self, *axes: Size) -> None:
        self.axes = axes


@dataclass(frozen=True)
class Within:
    """An annotation that requires `low` <= value < `high` of every value."""

    low: Size
    high: Size | None = None


class Sizes:
    """An annotation that gives a nested record its own scope of named sizes.

    The names given here take these values inside the record, and names that the record binds are not seen outside.
    """

    def __init__(self, **sizes: Size) -> None:
        self.sizes = sizes


class Mark(Enum):
    """Annotations that change how a field is saved or checked."""

    SCRATCH = auto()
    """The field is not saved, as for working space. It is rebuilt as ones if it has a Shape, else as its default."""
    NOT_FINITE = auto()
    """The field may hold NaN or infinity, which anywhere else is a sign of damage."""


SCRATCH, NOT_FINITE = Mark.SCRATCH, Mark.NOT_FINITE


class _Field(NamedTuple):
    """A field's type, and the annotations that `Annotated` attaches to it."""

    kind: Any
    annotations: tuple[Any, ...]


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
    """Rebuild a value of type `kind` from what `plain` returned, given the named sizes that are already known.

    Raises ValueError if the data does not fit the declaration.
    """
    return _rebuilt(_parse_annotation(kind), saved, sizes, "its state")


def require(condition: object, fault: str = "its arrays do not fit together") -> None:
    """Raise ValueError unless a condition on restored state holds."""
    if not condition:
        raise ValueError(fault)


def _rebuilt(field: _Field, saved: Plain, sizes: dict[str, int], name: str) -> Any:
    """Rebuild one field, and add the names that its shape binds to `sizes`."""
    for annotation in field.annotations:
        if isinstance(annotation, Sizes):
            sizes = sizes | {size: _evaluate(given, sizes) for size, given in annotation.sizes.items()}
    kind = field.kind
    if get_origin(kind) is Union:
        if saved is None and NoneType in get_args(kind):
            return None
        kind = next((member for member in get_args(kind) if _has_form_of(member, saved)), NoneType)
    require(_has_form_of(kind, saved), f"{name} is not in its usual form")
    for annotation in field.annotations:
        if isinstance(annotation, Shape):
            _check_shape(
                annotation, saved.shape if isinstance(saved, np.ndarray) else (len(saved),), sizes, name
            )
    value = _converted(kind, saved, sizes, name)
    holds_floats = isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype.kind == "f")
    if holds_floats and kind is not Any and NOT_FINITE not in field.annotations:
        require(np.isfinite(value).all(), f"{name} holds numbers that are not finite")
    return value


def _converted(kind: Any, saved: Plain, sizes: dict[str, int], name: str) -> Any:
    """Convert plain data whose outer form has been checked to the type `kind`, rebuilding whatever it contains."""
    origin, arguments = get_origin(kind), get_args(kind)
    if _dtype(kind) is not None:
        return np.asarray(saved, order="C")
    if origin is dict:
        return {
            key: _rebuilt(_parse_annotation(arguments[1]), item, dict(sizes), name)
            for key, item in saved.items()
        }
    if origin in (list, tuple):
        kinds = arguments if origin is tuple and ... not in arguments else arguments[:1] * len(saved)
        pairs = zip(map(_parse_annotation, kinds), saved, strict=True)
        return origin(_rebuilt(field, item, dict(sizes), name) for field, item in pairs)
    if declared := _fields_of(kind):
        return _rebuilt_record(kind, declared, saved, sizes)
    return kind(saved) if kind is float or _is_enum(kind) else saved


def _rebuilt_record(kind: type, declared: Mapping[str, _Field], saved: Plain, sizes: dict[str, int]) -> Any:
    """Rebuild a named tuple or a dataclass, check its ranges, and allocate its scratch arrays."""
    values = {name: _rebuilt(declared[name], saved[name], sizes, name) for name in _saved_names(declared)}
    # This takes a second pass, because a range or a scratch shape may use a size that a later field binds.
    for name, field in declared.items():
        for annotation in field.annotations:
            if isinstance(annotation, Within) and values[name] is not None:
                high = math.inf if annotation.high is None else _evaluate(annotation.high, sizes)
                inside = (values[name] >= _evaluate(annotation.low, sizes)) & (values[name] < high)
                require(np.all(inside), f"{name} is out of range")
            elif isinstance(annotation, Shape) and SCRATCH in field.annotations:
                values[name] = np.ones(
                    [_evaluate(axis, sizes) for axis in annotation.axes], _dtype(field.kind)
                )
    record = kind(**values)
    if hasattr(record, "check"):
        record.check()
    return record


def _check_shape(shape: Shape, lengths: tuple[int, ...], sizes: dict[str, int], name: str) -> None:
    """Check an array's lengths against its declared shape, adding any new named sizes to `sizes`."""
    require(len(lengths) == len(shape.axes), f"{name} has the wrong shape")
    for axis, length in zip(shape.axes, lengths, strict=True):
        if isinstance(axis, str) and axis.isidentifier():
            sizes.setdefault(axis, length)
        require(_evaluate(axis, sizes) == length, f"{name} has the wrong shape")


def _evaluate(size: Size, sizes: Mapping[str, int]) -> int:
    """Evaluate a size such as "2 * K + 1"."""
    terms = (map(str.strip, term.split("*")) for term in str(size).split("+"))
    return sum(
        math.prod(sizes[part] if part.isidentifier() else int(part) for part in term) for term in terms
    )


def _has_form_of(kind: Any, saved: Plain) -> bool:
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
    """Return the element type of an `NDArray[...]`, or None for any other type."""
    origin = get_origin(kind)
    if hasattr(origin, "__value__"):  # NDArray is an alias in newer versions of NumPy
        return get_args(kind)[0]
    return get_args(get_args(kind)[1])[0] if origin is np.ndarray else None


def _parse_annotation(annotation: Any) -> _Field:
    kind, *annotations = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    return _Field(kind, tuple(annotations))


def _saved_names(declared: Mapping[str, _Field]) -> list[str]:
    return [name for name, field in declared.items() if SCRATCH not in field.annotations]


@cache
def _fields_of(kind: Any) -> dict[str, _Field]:
    """Return the declaration of each field of a named tuple or a dataclass. Any other type has none."""
    names = (
        [field.name for field in fields(kind) if field.init]
        if is_dataclass(kind)
        else getattr(kind, "_fields", ())
    )
    hints = get_type_hints(kind, include_extras=True) if names else {}
    return {name: _parse_annotation(hints[name]) for name in names}


class Stateful:
    """The base class of anything that learns, and so has state to save. Its `parts` are saved with it."""

    state: Any
    sizes: dict[str, int]
    """The sizes that its settings fix, by the names that its state's shapes use."""

    @property
    def parts(self) -> Mapping[str, Stateful]:
        """The objects inside it that have state of their own, by the name that each is saved under."""
        return {}

    def to_state(self) -> Any:
        """Return the record to save. Override this if that is not `state` itself."""
        return self.state

    def adopt(self, state: Any) -> None:
        """Take over a record of the type that `to_state` returns, which has been checked against its declaration."""
        self.state = state

    def saved(self) -> Plain:
        """Return its state, and that of its parts, as plain data."""
        return {"state": plain(self.to_state())} | {name: part.saved() for name, part in self.parts.items()}

    def restore(self, saved: Plain) -> None:
        """Load what `saved` returned into an object with the same settings. Bad data raises ValueError."""
        self.adopt(rebuilt(type(self.to_state()), saved["state"], **self.sizes))
        for name, part in self.parts.items():
            part.restore(saved[name])

    def training_rows(self) -> Floats:
        """Return the (n, d) training contexts that its state holds: by default, those of the part with the most."""
        return max((part.training_rows() for part in self.parts.values()), key=len, default=np.zeros((0, 0)))

    def freeze(self) -> None:
        """Drop the training rows, after which it can predict but not learn. Raises InputError if it needs them."""
        for part in self.parts.values():
            part.freeze()
