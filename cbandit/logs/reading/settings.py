"""The settings that say which column of a log does what."""

from fractions import Fraction

from pydantic import Field, field_validator

from cbandit.core.arrays import rounding_error
from cbandit.core.policy_names import is_baseline
from cbandit.core.settings import OneOrMore, Spec

ROLES = ("action", "reward", "propensity", "weight", "available", "group", "time")
"""The settings that can name a column, which then has that role and no other."""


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


class LogSettings(Spec):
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
    candidates: dict[str, str | dict[str, str]] = Field(default_factory=dict)
    """Your own policies, by name: a column of actions, or for each arm a column of probabilities."""
    baseline: str | None = None
    """The arm that stands for doing nothing."""
    budget: float | None = None
    """The greatest share of the rows that may get another arm than the baseline."""
    by: OneOrMore[str] = ()
    """Columns in whose segments the winner's gain is reported."""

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

    @field_validator("candidates")
    @classmethod
    def _own_names(cls, given: dict[str, object]) -> dict[str, object]:
        for name in given:
            if is_baseline(name):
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
