"""Defines the settings that say what each column of a log means, and how the log is to be evaluated."""

from fractions import Fraction
from typing import Literal

from pydantic import Field, ValidationInfo, field_validator

from cbandit.core.arrays import rounding_error
from cbandit.core.policy_names import is_baseline
from cbandit.core.settings import OneOrMore
from cbandit.tables.encoding.settings import TextSettings

ROLES = ("action", "reward", "propensity", "weight", "available", "group", "time")
"""The settings that can name a column, which then has that role and no other."""


def _number(given: object) -> float | None:
    """Parse a number, which may be text or a fraction such as 1/3. Return None if it is not one."""
    try:
        return float(Fraction(str(given)))
    except ValueError, ArithmeticError:
        return None


def _probability(given: object) -> float:
    number = _number(given)
    if number is None or not 0 < number <= 1:
        raise ValueError("a propensity must be above 0 and at most 1")
    return number


class LogSettings(TextSettings):
    action: str
    """The column of actions. Its values are the arms."""
    reward: str
    """The column of rewards: numbers, or yes and no."""
    propensity: float | str | dict[str, float] | None = None
    """The probability with which each row's action was taken.

    Give a column, one number for all arms, or a number for each arm. If left out, it is estimated from the log.
    """
    features: OneOrMore[str] = ()
    """The only columns that policies may see. By default, all columns that have no other role."""
    minimize: bool = False
    """Set this if a lower reward is better."""
    outcomes: dict[str, float | Literal["lower", "higher"] | None] = Field(default_factory=dict)
    """Other outcomes to estimate for every policy: a list of columns, or a mapping from columns to weights.

    With a weight, weight × outcome is added to the reward. In its place, `lower` or `higher` says which is better.
    """
    costs: dict[str, float | str] = Field(default_factory=dict)
    """The cost of giving an arm, by the arm's name: a number, or a column of what it would cost in each row."""
    cost_weight: float = Field(1.0, ge=0)
    """What a unit of cost takes from the reward."""
    group: str | bool | None = None
    """A column of ids, such as customers, whose rows stay together in folds and count as one unit in intervals.

    If left out, such a column is looked for. Write false to treat every row as independent.
    """
    weight: str | None = None
    """A column that says how many identical rows each row stands for."""
    time: str | None = None
    """The column that says when each decision was made. By default, a date column by which the file is sorted."""
    available: str | None = None
    """A column that lists the arms on offer in each row, joined by |. By default, the column called "available"."""
    candidates: dict[str, str | dict[str, str]] = Field(default_factory=dict)
    """Your own policies to evaluate, by name. Each is a column of actions, or a column of probabilities per arm."""
    baseline: str | None = None
    """The arm that stands for doing nothing. Each policy is also compared with giving it to every row."""
    budget: float | None = None
    """The greatest share of the rows that may get an arm other than the baseline."""
    cost_limit: float | None = None
    """The greatest mean cost for each row. It is spent where each unit gains most."""
    rankings: dict[str, str | dict[str, str]] = Field(default_factory=dict)
    """Your own scores of who gains most over the baseline, by name. Each is a column, or a column per treatment."""
    by: OneOrMore[str] = ()
    """Columns to break the winner's gain down by. It is reported for each segment of each column."""
    sequential: bool = False
    """Set this for a growing log that is evaluated again and again. Its intervals are wider, and hold at every look."""
    whole_log: bool = False
    """Set this to have the advice and the policies follow the whole log, even if its winner has stopped working."""

    @field_validator("propensity", mode="plain")
    @classmethod
    def _number_column_or_mapping(cls, given: object) -> float | str | dict[str, float] | None:
        if isinstance(given, dict):
            probabilities = {str(arm): _probability(probability) for arm, probability in given.items()}
            total = sum(probabilities.values())
            if abs(total - 1) > rounding_error(len(probabilities)):
                raise ValueError(f"the arms' probabilities add up to {total:g}, and not to 1")
            return probabilities
        if given is None or (isinstance(given, str) and _number(given) is None):
            return given
        return _probability(given)

    @field_validator("candidates", "rankings")
    @classmethod
    def _check_names(cls, given: dict[str, object], info: ValidationInfo) -> dict[str, object]:
        noun = str(info.field_name).removesuffix("s")
        for name in given:
            if is_baseline(name):
                raise ValueError(f"{name!r} is a policy that every log has. Give the {noun} another name")
            if not name.strip() or not name.isprintable():
                raise ValueError(f"{name!r} cannot be a {noun}'s name")
        return given

    @field_validator("costs", mode="before")
    @classmethod
    def _numbers_or_columns(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        for arm, cost in given.items():
            if _number(cost) is None and not isinstance(cost, str):
                raise ValueError(f"the cost of {arm!r} must be a finite number or a column")
        return {arm: cost if _number(cost) is None else _number(cost) for arm, cost in given.items()}

    @field_validator("outcomes", mode="before")
    @classmethod
    def _columns_or_weights(cls, given: object) -> object:
        if isinstance(given, str | list | tuple):
            return dict.fromkeys(map(str, [given] if isinstance(given, str) else given))
        for name, value in given.items() if isinstance(given, dict) else ():
            if value not in (None, "lower", "higher") and _number(value) is None:
                raise ValueError(f"give {name!r} a weight, lower or higher")
        return given

    @field_validator("group", mode="before")
    @classmethod
    def _column_or_false(cls, given: object) -> object:
        if given is True:
            raise ValueError("name a column, or write false. Left out, the unit of assignment is looked for")
        return False if given == "false" else given  # --group passes it as text
