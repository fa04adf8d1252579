"""A log of past decisions, to be evaluated."""

from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from cbandit.core.arrays import rounding_error
from cbandit.core.cache import Cache
from cbandit.core.outline import ItemsOutline, Outline
from cbandit.core.settings import OneOrMore
from cbandit.problems.data import DataSpec
from cbandit.problems.sources import Source, read_sources, validate_sources

if TYPE_CHECKING:
    from cbandit.logs.leaks import Leak
    from cbandit.logs.reading.log import Log
    from cbandit.logs.support import Support
    from cbandit.tables.reading.sheet import Sheet


def _number(given: object) -> float | None:
    """Also 1/3, and a number typed on the command line."""
    try:
        return float(Fraction(str(given)))
    except ValueError, ArithmeticError:
        return None


def _probability(given: object) -> float:
    if (number := _number(given)) is None or not 0 < number <= 1:
        raise ValueError("a propensity must be above 0 and at most 1")
    return number


class LogSpec(DataSpec):
    kind: Literal["log"] = "log"
    action: str
    """The column of actions. Its values are the arms."""
    reward: str
    """The column of rewards: numbers, or yes and no."""
    propensity: float | str | dict[str, float] | None = None
    """The probability with which each row's action was taken: a column, one number for every arm, or a number
    for each arm. Estimated if left out."""
    features: OneOrMore[str] = ()
    """The only columns that policies may see. By default, all that have no other role."""
    minimize: bool = False
    """A lower reward is better."""
    costs: dict[str, float] = Field(default_factory=dict)
    """A cost for any arm, in the reward's units."""
    group: str | bool | None = None
    """An id whose rows stay together in folds and intervals. Unless false, one is looked for."""
    weight: str | None = None
    """A column that says how many identical rows each row stands for."""
    time: str | None = None
    """The column that says when each decision was made. By default, a date by which the file is sorted."""
    available: str | None = None
    """A column of the arms that could be chosen in each row, joined by |. By default, one of that name."""
    items: Source | None = None
    """A file with a row of features for each arm, matched by the action's column."""
    candidates: dict[str, str | dict[str, str]] = Field(default_factory=dict)
    """Your own policies, by name: a column of actions, or for each arm a column of probabilities."""
    baseline: str | None = None
    """The arm that stands for doing nothing."""
    budget: float | None = None
    """The greatest share of the rows that may get another arm than the baseline."""
    by: OneOrMore[str] = ()
    """Columns in whose segments the winner's gain is reported."""
    folds: Annotated[int, Field(ge=2, le=20)] | None = None
    """Each row is scored by what was trained on the other folds. By default 5, or 3 from 20,000 rows."""

    @field_validator("propensity", mode="plain")
    @classmethod
    def _number_column_or_mapping(cls, given: object) -> float | str | dict[str, float] | None:
        if isinstance(given, dict):
            chances = {str(arm): _probability(chance) for arm, chance in given.items()}
            if abs((total := sum(chances.values())) - 1) > rounding_error(len(chances)):
                raise ValueError(f"the arms' probabilities add up to {total:g}, and not to 1")
            return chances
        if given is None or (isinstance(given, str) and _number(given) is None):
            return given
        return _probability(given)

    @field_validator("items", mode="wrap")
    @classmethod
    def _one_source(cls, given: object, _: object, info: ValidationInfo) -> object:
        if isinstance(given, list | tuple):
            raise ValueError("give one file or data frame")
        return None if given is None else validate_sources(given, info)

    @field_validator("candidates")
    @classmethod
    def _own_names(cls, given: dict[str, object]) -> dict[str, object]:
        for name in given:
            if name in ("logged", "random") or name.startswith("always:"):
                raise ValueError(f"{name!r} is a policy that every log has. Give the candidate another name")
            if not name.strip() or not name.isprintable():
                raise ValueError(f"{name!r} cannot be a candidate's name")
        return given

    @field_validator("group", mode="before")
    @classmethod
    def _column_or_false(cls, given: object) -> object:
        if given is True:
            raise ValueError("name a column, or write false. Left out, the unit of assignment is looked for")
        return False if given == "false" else given  # as --group hands it over

    def n_folds(self, rows: int) -> int:
        """Two thirds of a long log train a policy about as well as four fifths, in half the time."""
        return self.folds or (5 if rows < 20_000 else 3)

    def log(self, cache: Cache) -> Log:
        from cbandit.logs.reading.loading import load_log

        settings = self.model_dump(exclude={"kind", "data", "read", "folds", "items"})
        key = ("log", self.model_dump(exclude={"folds"}))
        return cache.once(key, lambda: load_log(self.sheet(cache), items=self._items(cache), **settings))

    def _items(self, cache: Cache) -> Sheet | None:
        if self.items is None:
            return None
        return read_sources([self.items], self.read.build().for_another_file(), (), cache)

    def support(self, cache: Cache) -> Support:
        """Where each arm can be judged, by the features alone."""
        from cbandit.logs.regions import Assignments
        from cbandit.logs.support import Support

        log = self.log(cache)
        if log.on_offer.by_slot:  # too few rows for each item to show where it was never given
            return Support.anywhere(log.tried, len(log.encoder.features))

        def find() -> Support:
            available = log.on_offer.available
            return Assignments(log.actions, log.tried, log.draws, log.propensities, available).support(
                log.contexts
            )

        return cache.once(("support", self.model_dump(exclude={"folds"})), find)

    def leaks(self, cache: Cache) -> list[Leak]:
        """The features that all but determine the action or the reward."""
        from cbandit.logs.folds import single_rows
        from cbandit.logs.leaks import find_leaks

        def find() -> list[Leak]:
            log = self.log(cache)
            rows = slice(None) if log.counts is None else single_rows(log.counts)
            known = None if log.propensities is None else log.propensities[rows]
            groups = None if log.groups is None else log.groups[rows]
            return find_leaks(
                log.frame.iloc[rows], log.actions[rows], log.arms, log.outcomes[rows], known, groups
            )

        return cache.once(("leaks", self.model_dump(exclude={"folds"})), find)

    def outline(self, cache: Cache) -> Outline:
        from cbandit.logs.folds import single_rows

        log = self.log(cache)
        notes = (*log.notes, *(leak.note for leak in self.leaks(cache)))
        rounds = len(log.actions if log.counts is None else single_rows(log.counts))
        own = log.on_offer.catalogue
        items = ItemsOutline(own.ids, own.feature_names, log.on_offer.width) if own.items else None
        arms = items.tallied if items else log.arms
        return Outline(rounds, arms, log.encoder.features, log.binary, notes, items=items)
