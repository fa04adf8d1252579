"""Defines the settings for fitting a vine, and the pair-copula families that a config can name."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from cbandit.core.errors import suggest
from cbandit.core.settings import Spec, refuse


class Family(NamedTuple):
    """The limits of one family of pair copulas."""

    bounds: tuple[tuple[float, float], ...]  # the lowest and the highest value of each parameter
    largest_tau: float | None  # the largest |Kendall's tau|, or None if tau does not determine the parameters
    rotates: bool  # whether it can be rotated by 90, 180 and 270 degrees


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
# The families that can be fitted by inverting Kendall's tau.
BY_TAU = tuple(name for name, family in FAMILIES.items() if family.largest_tau is not None)
FAMILY_SETS = {
    "one_parameter": tuple(name for name, family in FAMILIES.items() if len(family.bounds) <= 1),
    "itau": BY_TAU,
    "parametric": tuple(FAMILIES),
    "nonparametric": ("indep", "tll"),  # tll is the transformation local likelihood estimator
    "all": (*FAMILIES, "tll"),
}


@dataclass(frozen=True)
class VineSettings:
    """How to select and estimate a vine's pair copulas, under pyvinecopulib's names for the choices."""

    families: tuple[str, ...]
    method: str
    criterion: str
    truncation: int | None  # trees to fit; later ones are independent


class VineFitSpec(Spec):
    """Settings for fitting a vine copula."""

    families: str | tuple[str, ...] = "one_parameter"
    """The pair copulas to choose from: a family such as `clayton`, a named set such as `all`, or a list of either."""
    method: Literal["auto", "itau", "mle"] = "auto"
    """How parameters are estimated. `itau` inverts Kendall's tau, and `mle` maximises the likelihood.

    `auto` is `itau` if all the families allow it, and otherwise `mle`.
    """
    criterion: Literal["aic", "bic", "mbic", "loglik"] = "aic"
    """The criterion by which each edge's family is selected."""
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
        # pyvinecopulib would drop such families silently.
        names = ", ".join(self._families_needing_mle())
        if self.method == "itau" and names:
            raise refuse("method", f"Kendall's tau does not fix the parameters of {names}. Use mle or auto.")
        return self

    def _families_needing_mle(self) -> list[str]:
        return [name for name in self._family_names() if name not in BY_TAU]

    def _family_names(self) -> tuple[str, ...]:
        """Return the chosen families, with named sets expanded and repeats dropped."""
        listed = (self.families,) if isinstance(self.families, str) else self.families
        return tuple(dict.fromkeys(name for item in listed for name in FAMILY_SETS.get(item, (item,))))

    def settings(self) -> VineSettings:
        """Return the settings with the sets of families expanded, and with `auto` resolved to a method."""
        quickest = "mle" if self._families_needing_mle() else "itau"
        method = quickest if self.method == "auto" else self.method
        return VineSettings(self._family_names(), method, self.criterion, self.truncation)
