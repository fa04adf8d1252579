"""The base of every spec, and the field types that specs share."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError

from cbandit.config.shelf import Shelf
from cbandit.errors import suggest

Item = TypeVar("Item")


def refuse(key: str, reason: str) -> PydanticCustomError:
    """An error for a validator to raise about one dotted key below its spec.

    The message that the user sees adds the file, the whole key and its value before the reason.
    """
    return PydanticCustomError("refused", "{reason}", {"key": key, "reason": reason})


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
        for key, value in given.items() if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise refuse(str(key), f"unknown key. {suggest(key, cls.model_fields)}")
            if isinstance(value, bool) and not _takes_booleans(cls.model_fields[key].annotation):
                raise refuse(key, "this key does not take true or false. Put a name in quotes.")
        return given

    def walk(self) -> Iterator[object]:
        """This spec, and every value at any depth below it."""
        pending: list[object] = [self]
        while pending:
            yield (value := pending.pop())
            if isinstance(value, Spec):
                pending.extend(vars(value).values())
            elif isinstance(value, dict):
                pending.extend(value.values())
            elif isinstance(value, list | tuple):
                pending.extend(value)

    def stock(self, shelf: Shelf) -> None:
        """Put on the shelf whatever this spec needs from files, or raise InputError.

        It is called for every spec of a config before the run's folder is made. Workers may have no
        access to the files, so `build` and `open` methods must find the same things through `shelf.once`.
        """

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def _spell_out(given: Any) -> Any:
    return {"kind": given} if isinstance(given, str) else given


BareWord = BeforeValidator(_spell_out)
"""Lets `word` stand for `{kind: word}`: `Annotated[A | B, Field(discriminator="kind"), BareWord]`."""

OneOrMore = Annotated[
    tuple[Item, ...], BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
]


def beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return (folder / path.expanduser()).resolve()


def _existing_file(path: Path, info: ValidationInfo) -> Path:
    found = beside_config(path, info)
    if not found.is_file():
        raise ValueError(f"there is no file at {found}")
    return found


DataFile = Annotated[Path, AfterValidator(_existing_file)]
"""A file named relative to the config. The run records the SHA-256 of every Path in its config."""
