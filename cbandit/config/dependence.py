"""The copula and the margins of simulated contexts."""

from math import isfinite
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cbandit.config.correlation import check_matrix, lowest_within, range_between
from cbandit.config.shelf import Shelf
from cbandit.config.spec import BareWord, Spec, refuse, spell_out
from cbandit.config.vine_dependence import VineSpec
from cbandit.errors import suggest

if TYPE_CHECKING:
    from cbandit.arrays import Floats
    from cbandit.environments.parts import Dependence, Margins

Correlation = Annotated[float, Field(gt=-1, lt=1)]
Matrix = tuple[tuple[float, ...], ...]
LARGEST_CONTEXT = 1e100  # models square and sum contexts


class IndependentSpec(Spec):
    kind: Literal["independent"] = "independent"

    def check(self, d: int) -> None:
        """Any number of features can be independent."""

    def build(self, d: int, shelf: Shelf) -> "Dependence":
        from cbandit.environments.dependence import Independent

        return Independent(d)


class _Blocks(Spec):
    """One correlation inside blocks of consecutive features, and one between them. The last may be short."""

    block_size: Annotated[int, Field(ge=1)] = 5
    rho_within: Annotated[float, Field(gt=-1, le=0.999999)] = 0.6
    rho_between: Correlation = 0.2

    def check(self, d: int) -> None:
        invalid = f"this gives no valid correlation matrix. With {d} features in blocks of {self.block_size}"
        if self.rho_within <= (lowest := lowest_within(d, self.block_size)):
            raise refuse("rho_within", f"{invalid}, it must be above {lowest:.4g}.")
        low, high = range_between(d, self.block_size, self.rho_within)
        if not low < self.rho_between < high:
            allowed = f"strictly between {low:.4g} and {high:.4g}"
            raise refuse("rho_between", f"{invalid} and rho_within {self.rho_within}, it must be {allowed}.")

    def _correlation(self, d: int) -> "Floats":
        from cbandit.environments.dependence import block_correlation

        return block_correlation(d, self.block_size, self.rho_within, self.rho_between)


class BlockSpec(_Blocks):
    kind: Literal["block"] = "block"

    def build(self, d: int, shelf: Shelf) -> "Dependence":
        from cbandit.environments.dependence import GaussianCopula

        return GaussianCopula(self._correlation(d))


class GaussianSpec(Spec):
    kind: Literal["gaussian"] = "gaussian"
    matrix: Matrix

    def check(self, d: int) -> None:
        check_matrix(self.matrix, d)

    def build(self, d: int, shelf: Shelf) -> "Dependence":
        import numpy as np

        from cbandit.environments.dependence import GaussianCopula

        return GaussianCopula(np.array(self.matrix))


class StudentSpec(_Blocks):
    kind: Literal["student"] = "student"
    df: Annotated[float, Field(ge=1, le=1e6)] = 4.0
    matrix: Matrix | None = None

    def unused_keys(self) -> dict[str, str]:
        reason = "`matrix` gives every correlation. Remove this key."
        return {} if self.matrix is None else dict.fromkeys(_Blocks.model_fields, reason)

    def check(self, d: int) -> None:
        if self.matrix is None:
            super().check(d)
        else:
            check_matrix(self.matrix, d)

    def build(self, d: int, shelf: Shelf) -> "Dependence":
        import numpy as np

        from cbandit.environments.dependence import StudentCopula

        return StudentCopula(self._correlation(d) if self.matrix is None else np.array(self.matrix), self.df)


DependenceSpec = Annotated[
    IndependentSpec | BlockSpec | GaussianSpec | StudentSpec | VineSpec, Field(discriminator="kind"), BareWord
]


class MarginSpec(Spec):
    """A scipy.stats distribution, by its name and its keyword arguments."""

    kind: str = "uniform"
    params: dict[str, float] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, given: Any) -> Any:
        return spell_out(given)

    @model_validator(mode="after")
    def _check(self) -> Self:
        common = self.kind in ("uniform", "norm")
        shapes, optional = ([], ["loc", "scale"]) if common else _parameters(self.kind)
        for name in self.params.keys() - {*shapes, *optional}:
            raise refuse(f"params.{name}", f"unknown parameter. {suggest(name, shapes + optional)}")
        if missing := [name for name in shapes if name not in self.params]:
            raise refuse("params", f"{self.kind} needs a value for {' and '.join(missing)} under `params`.")
        if self.params.get("scale", 1) <= 0:
            raise refuse("params.scale", "it must be above 0.")
        extremes = list(self.params.values()) if common else self._extremes()
        if not all(isfinite(value) and abs(value) < LARGEST_CONTEXT for value in extremes):
            reason = (
                f"with these parameters {self.kind} is not defined, or reaches beyond {LARGEST_CONTEXT:g}"
            )
            raise refuse("params", f"{reason}. See scipy.stats.{self.kind} for their ranges.")
        return self

    def _extremes(self) -> list[float]:
        import numpy as np

        try:
            with np.errstate(all="ignore"):
                return list(build_margins((self,))(np.array([[0.0], [1.0]])).ravel())
        except (ArithmeticError, RuntimeError, TypeError, ValueError):
            return [np.nan]


def _parameters(name: str) -> tuple[list[str], list[str]]:
    """The required and the optional parameters of a scipy.stats distribution."""
    from scipy import stats

    known = {k: v for k, v in vars(stats).items() if isinstance(v, stats.rv_continuous | stats.rv_discrete)}
    if name not in known:
        raise refuse(
            "kind", f"scipy.stats has no such distribution of one variable. {suggest(name, sorted(known))}"
        )
    optional = ["loc", "scale"] if isinstance(known[name], stats.rv_continuous) else ["loc"]
    return (known[name].shapes or "").replace(",", " ").split(), optional


def build_margins(specs: tuple[MarginSpec, ...]) -> "Margins":
    """The margins for one spec that serves all columns, or for one spec a column."""
    from cbandit.environments.margins import Quantiles, quantile_function

    return Quantiles([quantile_function(spec.kind, spec.params) for spec in specs])
