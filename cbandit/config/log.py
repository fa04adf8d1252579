"""A log of past decisions, to be evaluated."""

from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, field_validator

from cbandit.config.environment import Outline
from cbandit.config.shelf import Shelf
from cbandit.config.spec import OneOrMore
from cbandit.config.table import DataSpec

if TYPE_CHECKING:
    from cbandit.analysis.offpolicy.leaks import Leak
    from cbandit.environments.base import Environment
    from cbandit.environments.log import Log
    from cbandit.streams import Streams


class LogSpec(DataSpec):
    kind: Literal["log"] = "log"
    action: str
    reward: str
    propensity: float | str | None = None  # a constant or a column; estimated if neither
    features: OneOrMore[str] = ()  # every other column
    minimize: bool = False
    costs: dict[str, float] = Field(default_factory=dict)  # by arm, in the reward's units
    group: str | None = None
    folds: Annotated[int, Field(ge=2, le=20)] | None = None

    @field_validator("propensity")
    @classmethod
    def _number_or_column(cls, given: float | str | None) -> float | str | None:
        try:
            number = float(Fraction(str(given)))  # also 1/3, and a number typed on the command line
        except (ValueError, ArithmeticError):
            return given
        if not 0 < number <= 1:
            raise ValueError("a propensity must be above 0 and at most 1, or the name of a column")
        return number

    def n_folds(self, rows: int) -> int:
        """Two thirds of a long log train a policy about as well as four fifths, in half the time."""
        return self.folds or (5 if rows < 20_000 else 3)

    def log(self, shelf: Shelf) -> "Log":
        from cbandit.environments.log import load_log

        settings = self.model_dump(exclude={"kind", "data", "read", "folds"})
        key = ("log", self.model_dump(exclude={"folds"}))
        return shelf.once(key, lambda: load_log(self.sheet(shelf), **settings))

    def leaks(self, shelf: Shelf) -> "list[Leak]":
        """The features that all but determine the action or the reward."""
        from cbandit.analysis.offpolicy.leaks import find_leaks

        log = self.log(shelf)
        key = ("leaks", self.model_dump(exclude={"folds"}))
        return shelf.once(
            key,
            lambda: find_leaks(log.frame, log.actions, log.arms, log.outcomes, log.propensities, log.groups),
        )

    def outline(self, shelf: Shelf) -> Outline:
        log = self.log(shelf)
        notes = (*log.notes, *(leak.note for leak in self.leaks(shelf)))
        return Outline(len(log.actions), log.arms, log.encoder.features, log.binary, notes)

    def open(self, shelf: Shelf, streams: "Streams") -> "Environment":
        raise TypeError("A log shows one arm's reward in each row, so it has no rounds to play.")
