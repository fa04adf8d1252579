"""Defines `Spec`, the base class of every section of a config, and the field types that specs share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError

from cbandit.core.cache import Cache
from cbandit.core.errors import suggest

Item = TypeVar("Item")


def refuse(key: str, reason: str) -> PydanticCustomError:
    """Return an error for a validator to raise about one dotted key below its spec.

    The message that the user sees puts the file, the whole key and its value before the reason.
    """
    return PydanticCustomError("refused", "{reason}", {"key": key, "reason": reason})


@contextmanager
def refusals_under(key: str) -> Iterator[None]:
    """Prefix `key` to the key of any `refuse` error raised inside, for a parent spec that runs a child's check."""
    try:
        yield
    except PydanticCustomError as error:
        context = error.context or {}
        raise refuse(f"{key}.{context['key']}".rstrip("."), context["reason"]) from None


def _takes_booleans(annotation: object) -> bool:
    return annotation in (bool, Any) or any(map(_takes_booleans, get_args(annotation)))


class Spec(BaseModel):
    """A frozen, validated part of a config."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        """Refuse unknown keys, and true or false where pydantic would silently read it as a number."""
        for key, value in given.items() if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise refuse(str(key), f"unknown key. {suggest(key, cls.model_fields)}")
            if isinstance(value, bool) and not _takes_booleans(cls.model_fields[key].annotation):
                raise refuse(key, "this key does not take true or false. Put a name in quotes.")
        return given

    @model_validator(mode="after")
    def _check_unused_keys(self) -> Self:
        for key, reason in self.unused_keys().items():
            if not self._is_default(key):
                raise refuse(key, reason)
        return self

    def unused_keys(self) -> dict[str, str]:
        """Return the keys that have no effect given the other keys, each with the reason. Setting one is an error."""
        return {}

    def _is_default(self, key: str) -> bool:
        return bool(getattr(self, key) == type(self).model_fields[key].get_default(call_default_factory=True))

    def plain(self, defaults: bool = True) -> dict[str, Any]:
        """Return the spec as plain data, as a config would write it, with `kind` first.

        Unused keys are left out, and so are all keys at their default if `defaults` is false.
        """

        def convert(value: Any) -> Any:
            if isinstance(value, Spec):
                return value.plain(defaults)
            if isinstance(value, dict):
                return {key: convert(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return [convert(item) for item in value]
            return str(value) if isinstance(value, Path) else value

        keys = sorted(type(self).model_fields, key=lambda key: key != "kind")
        hidden = self.unused_keys() if defaults else [k for k in keys if k != "kind" and self._is_default(k)]
        return {key: convert(getattr(self, key)) for key in keys if key not in hidden}

    def walk(self) -> Iterator[object]:
        """Yield this spec, and every value at any depth below it."""
        pending: list[object] = [self]
        while pending:
            value = pending.pop()
            yield value
            if isinstance(value, Spec):
                pending.extend(vars(value).values())
            elif isinstance(value, dict):
                pending.extend(value.values())
            elif isinstance(value, list | tuple):
                pending.extend(value)

    def preload(self, cache: Cache) -> None:
        """Load whatever this spec needs from files into the cache, or raise InputError.

        It is called for every spec of a config before the run's folder is made. Workers may have no access to the
        files, so `build` and `open` methods must find the same things through `cache.once`.
        """

    def files(self) -> list[Path]:
        """Return the files that this spec itself names. Their content is part of a job's key."""
        return [value for value in vars(self).values() if isinstance(value, Path)]

    def but(self, **changes: Any) -> Self:
        """Return a copy with these fields changed. The copy is not validated."""
        return self.model_copy(update=changes)


def preload(spec: Spec, cache: Cache) -> None:
    """Call `Spec.preload` on a spec and on every spec below it."""
    for part in spec.walk():
        if isinstance(part, Spec):
            part.preload(cache)


def spell_out(given: Any) -> Any:
    """Expand a bare word to `{"kind": word}`, and leave anything else as it is."""
    return {"kind": given} if isinstance(given, str) else given


BareWord = BeforeValidator(spell_out)
"""Lets `word` stand for `{kind: word}`: `Annotated[A | B, Field(discriminator="kind"), BareWord]`."""


def default_kind(kind: str) -> BeforeValidator:
    """Return a validator that acts as `BareWord` does, and also gives this kind to a mapping that has none."""
    return BeforeValidator(
        lambda given: {"kind": kind} | given if isinstance(given, dict) else spell_out(given)
    )


def with_changes(keys: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Merge a user's `changes` into the `keys` that a preset or a named problem stands for, at any depth.

    The top-level `kind` in `changes` is that name, so it is skipped. A nested part that gives another `kind`, or the
    user's own code, replaces the whole part instead of being merged.
    """

    def changed(part: Any, change: Any) -> Any:
        old, new = spell_out(part), spell_out(change)
        if not (isinstance(old, dict) and isinstance(new, dict)):
            return change
        if "python" in new or new.get("kind") not in (None, old.get("kind")):
            return change
        return part if isinstance(change, str) else with_changes(old, new)

    return keys | {key: changed(keys.get(key), change) for key, change in changes.items() if key != "kind"}


def _check_share(value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError("it should be from 0 to 1")
    return value


Share = Annotated[float, AfterValidator(_check_share)]

OneOrMore = Annotated[
    tuple[Item, ...], BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
]
"""A tuple, for which a config may give one item without a list."""


def beside_config(path: Path, info: ValidationInfo) -> Path:
    """Resolve a path relative to the config's folder."""
    folder: Path = (info.context or {}).get("folder", Path())
    return (folder / path.expanduser()).resolve()


def _existing_file(path: Path, info: ValidationInfo) -> Path:
    found = beside_config(path, info)
    if not found.is_file():
        raise ValueError(f"there is no file at {found}")
    return found


DataFile = Annotated[Path, AfterValidator(_existing_file)]
"""A file named relative to the config. The run records its SHA-256."""


def count_of(amount: float, total: int) -> int:
    """Read `amount` as a share of the total if it is below 1, rounding down, and otherwise as a count."""
    return int(amount * total + 1e-9 if amount < 1 else amount)
