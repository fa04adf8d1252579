"""How a simulated world changes over time."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from cbandit.config.spec import OneOrMore, Spec, count_of, default_kind, refuse

if TYPE_CHECKING:
    from cbandit.environments.change import Change, Phase


class SwitchSpec(Spec):
    kind: Literal["switch"] = "switch"
    at: Annotated[OneOrMore[PositiveFloat], Field(min_length=1)] = (0.5,)

    def phase(self, n_rounds: int) -> "Phase":
        from cbandit.environments.change import switches

        return switches([count_of(point, n_rounds) for point in self.at])


class GradualSpec(Spec):
    kind: Literal["gradual"] = "gradual"
    period: PositiveInt | None = None  # the whole run

    def phase(self, n_rounds: int) -> "Phase":
        from cbandit.environments.change import gradual

        return gradual(self.period or n_rounds)


class SwitchShiftSpec(SwitchSpec):
    size: float = 1.0


class GradualShiftSpec(GradualSpec):
    size: float = 1.0


class ChangeSpec(Spec):
    """The keys that the copula and the twin share."""

    T: Annotated[int, Field(ge=1, le=10**12)] = 1000
    serial: Annotated[float, Field(gt=-1, lt=1)] = 0.0
    shift: (
        Annotated[SwitchShiftSpec | GradualShiftSpec, Field(discriminator="kind"), default_kind("switch")]
        | None
    ) = None
    drift: Annotated[SwitchSpec | GradualSpec, Field(discriminator="kind"), default_kind("switch")] | None = (
        None
    )

    @model_validator(mode="after")
    def _check_change_points(self) -> Self:
        for key, timing in (("shift", self.shift), ("drift", self.drift)):
            if isinstance(timing, SwitchSpec) and max(timing.at) >= self.T:
                raise refuse(f"{key}.at", f"give shares below 1, or rounds below T, which is {self.T}.")
        return self

    def change(self) -> "Change":
        from cbandit.environments.change import Change

        drift = self.drift.phase(self.T) if self.drift else None
        if self.shift is None:
            return Change(self.serial, drift=drift)
        return Change(self.serial, self.shift.phase(self.T), self.shift.size, drift)
