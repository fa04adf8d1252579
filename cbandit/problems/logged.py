"""The settings of `kind: logged`: many logs with a known truth, on which off-policy estimators are compared."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from cbandit.agents.presets import PolicySpec
from cbandit.core.cache import Cache
from cbandit.core.code import CodeSpec, FunctionName
from cbandit.core.errors import InputError
from cbandit.core.outline import Outline
from cbandit.core.settings import default_kind, refuse, spell_out
from cbandit.problems import named
from cbandit.problems.base import ProblemSpec
from cbandit.problems.simulator.environment import CopulaSpec
from cbandit.problems.table.settings import TableSpec
from cbandit.problems.twin.settings import TwinSpec


class EstimatorSpec(CodeSpec):
    """Your own function, from a log and a policy's probabilities to a value, or to (value, low, high)."""

    params: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the function."""

    def preload(self, cache: Cache) -> None:
        self.check_call(cache, "log", **self.params)


class LoggedSpec(ProblemSpec):
    """Logs with a known truth: in each replication a logging policy plays a problem, and its log is evaluated."""

    kind: Literal["logged"] = "logged"
    problem: Annotated[
        CopulaSpec | TableSpec | TwinSpec,
        Field(discriminator="kind"),
        default_kind("copula"),
        BeforeValidator(named.expand),
    ] = Field(default_factory=CopulaSpec)
    """What the logging policy plays: a simulator, a table, a twin, or a standard problem's name."""
    logging: PolicySpec
    """The policy that writes the logs, under the config's `protocol`. By default, `random`."""
    T: PositiveInt | None = None
    """Short for `problem.T`."""
    propensities: Literal["known", "estimated"] = "known"
    """Whether the estimators are given the true propensities, or those that are estimated from each log."""
    folds: Annotated[int, Field(ge=2, le=20)] | None = None
    """The number of folds for cross-fitting, as for a log."""
    estimators: dict[str, Annotated[EstimatorSpec, FunctionName]] = Field(default_factory=dict)
    """Your own estimators by name, each a function as file.py:name, to compare with the built-in ones."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        """Default the logging policy, and move `T` into the problem."""
        if not isinstance(given, dict):
            return given
        given = {"logging": "random"} | given
        problem = spell_out(given.get("problem", {}))
        if isinstance(given.get("T"), int) and given["T"] > 0 and isinstance(problem, dict):
            given["problem"] = problem | {"T": given.pop("T")}
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.T is not None:
            raise refuse("T", "write it as a whole number.")
        if self.logging.batch or self.logging.is_oracle:
            raise refuse(
                "logging", "this policy cannot write a log. Use one that plays, such as lints or random."
            )
        return self

    def preload(self, cache: Cache) -> None:
        from cbandit.logs.estimators import ESTIMATORS

        if taken := self.estimators.keys() & set(ESTIMATORS):
            raise InputError(f"environment.estimators.{min(taken)}: a built-in estimator has that name.")
        super().preload(cache)

    def plain(self, defaults: bool = True) -> dict[str, Any]:
        return {key: value for key, value in super().plain(defaults).items() if key != "T"}

    def reserving(self, test: int, cache: Cache) -> Self:
        return self.but(problem=self.problem.reserving(test, cache))

    def outline(self, cache: Cache) -> Outline:
        outline = self.problem.outline(cache)
        if outline.has_tasks:
            raise InputError("environment.problem: a log is of one task, and this problem has several.")
        return outline
