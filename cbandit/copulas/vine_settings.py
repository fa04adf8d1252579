"""How a vine is fitted, and the pair-copula families that a config can name."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from cbandit.core.errors import suggest
from cbandit.core.settings import Spec, refuse


class Family(NamedTuple):
    bounds: tuple[tuple[float, float], ...]  # of each parameter
    largest_tau: float | None  # None where tau does not fix the parameters
    rotates: bool


# pyvinecopulib's limits, restated so that checking a config need not load it. A test compares the two.
FAMILIES = {
    "indep": Family((), 0.0, False),
    "gaussian": Family(((-0.9999, 0.9999),), 0.99, False),
    "student": Family(((-0.9999, 0.9999), (2, 50)), 0.99, False),
    "clayton": Family(((1e-10, 28),), 0.93, True),
    "gumbel": Family(((1, 50),), 0.98, True),
    "frank": Family(((-35, 35),), 0.89, False),
    "joe": Family(((1, 30),), 0.93, True),
    "bb1": Family(((0, 7), (1, 7)), None, True),
    "bb6": Family(((1, 6), (1, 8)), None, True),
    "bb7": Family(((1, 6), (0.01, 25)), None, True),
    "bb8": Family(((1, 8), (1e-4, 1)), None, True),
    "tawn": Family(((0, 1), (0, 1), (1, 60)), None, True),
}
BY_TAU = tuple(name for name, family in FAMILIES.items() if family.largest_tau is not None)
FAMILY_SETS = {
    "one_parameter": tuple(name for name, family in FAMILIES.items() if len(family.bounds) <= 1),
    "itau": BY_TAU,
    "parametric": tuple(FAMILIES),
    "nonparametric": ("indep", "tll"),
    "all": (*FAMILIES, "tll"),
}


@dataclass(frozen=True)
class VineSettings:
    """How to choose and estimate the pair copulas, in pyvinecopulib's words."""

    families: tuple[str, ...]
    method: str
    criterion: str
    truncation: int | None  # trees to fit; later ones are independent


class VineFitSpec(Spec):
    families: str | tuple[str, ...] = "one_parameter"
    """The pair copulas to choose from: a family, a set of families, or a list of either."""
    method: Literal["auto", "itau", "mle"] = "auto"
    """`itau` inverts Kendall's tau, and `mle` maximises the likelihood. `auto` is `itau` where it can be."""
    criterion: Literal["aic", "bic", "mbic", "loglik"] = "aic"
    """What chooses each edge's family."""
    truncation: Annotated[int, Field(ge=1)] | None = None
    """How many trees to fit. Later ones are independent. By default, all are fitted."""

    @field_validator("families", mode="before")
    @classmethod
    def _check_names(cls, given: Any) -> Any:
        known = [*FAMILY_SETS, *FAMILY_SETS["all"]]
        for name in given if isinstance(given, list | tuple) and given else [given]:
            if name not in known:
                raise ValueError(f"{name!r} is no family or set of families. {suggest(name, known)}")
        return given

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        # pyvinecopulib would drop such families without a word.
        if self.method == "itau" and (names := ", ".join(self._beyond_tau())):
            raise refuse("method", f"Kendall's tau does not fix the parameters of {names}. Use mle or auto.")
        return self

    def _beyond_tau(self) -> list[str]:
        return [name for name in self._names() if name not in BY_TAU]

    def _names(self) -> tuple[str, ...]:
        listed = (self.families,) if isinstance(self.families, str) else self.families
        return tuple(dict.fromkeys(name for item in listed for name in FAMILY_SETS.get(item, (item,))))

    def settings(self) -> VineSettings:
        quickest = "mle" if self._beyond_tau() else "itau"
        method = quickest if self.method == "auto" else self.method
        return VineSettings(self._names(), method, self.criterion, self.truncation)
