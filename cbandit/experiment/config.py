"""A whole config."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from cbandit.core.settings import Spec, default_kind, refuse, spell_out
from cbandit.models.features import FeaturesSpec
from cbandit.policies.kinds import ComposedSpec
from cbandit.policies.presets import DEFAULT_POLICIES, PolicySpec
from cbandit.policies.protocol import ProtocolSpec
from cbandit.problems import named
from cbandit.problems.log.settings import LogSpec
from cbandit.problems.simulator.environment import CopulaSpec
from cbandit.problems.table.settings import TableSpec
from cbandit.problems.twin.settings import TwinSpec

DEFAULT_REPLICATIONS = {"copula": 20, "table": 10, "twin": 10, "log": 1}
MOST_REPLICATIONS = 1_000_000
SWEEPABLE = ("environment", "protocol", "policies")

Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]
EnvironmentSpec = Annotated[
    CopulaSpec | TableSpec | TwinSpec | LogSpec,
    Field(discriminator="kind"),
    default_kind("copula"),
    BeforeValidator(named.expand),  # the last is applied first
]


def name_presets(given: Any) -> Any:
    """A list of presets stands for a mapping from each to itself."""
    listed = [given] if isinstance(given, str) else given
    if isinstance(listed, list | tuple) and all(isinstance(name, str) for name in listed):
        return {name: name for name in listed}
    return given


def _kind_of_environment(given: dict[str, Any]) -> str:
    environment = spell_out(named.expand(given.get("environment")))
    return str(environment.get("kind", "copula")) if isinstance(environment, dict) else "copula"


def given_policies(given: dict[str, Any]) -> Any:
    """An unvalidated config's policies, or its default ones. Logs are long, and an exact GP's cost is cubic."""
    left_out = "gp_thompson" if _kind_of_environment(given) == "log" else None
    return name_presets(given.get("policies", [name for name in DEFAULT_POLICIES if name != left_out]))


class Config(Spec):
    name: Name = "experiment"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 1
    replications: Annotated[int, Field(ge=1, le=MOST_REPLICATIONS)]
    environment: EnvironmentSpec = Field(default_factory=CopulaSpec)
    protocol: ProtocolSpec = Field(default_factory=ProtocolSpec)
    policies: Annotated[dict[Name, PolicySpec], Field(min_length=1)]
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    trace: bool = False

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        replications = DEFAULT_REPLICATIONS.get(_kind_of_environment(given), 1)
        return {"replications": replications} | given | {"policies": given_policies(given)}

    def unused_keys(self) -> dict[str, str]:
        if self.environment.kind != "log":
            return {}
        return {
            "trace": "a log has no simulated rounds to trace.",
            "sweep": "a log is not swept. List each setting as a policy, and the verdict allows for their number.",
        }

    @model_validator(mode="after")
    def _check_parts_agree(self) -> Self:
        for key in self.sweep:
            if key.split(".")[0] not in SWEEPABLE:
                raise refuse(f"sweep.{key}", f"a swept key starts with one of: {', '.join(SWEEPABLE)}.")
        environment, is_log = self.environment, self.environment.kind == "log"
        if is_log and self.protocol.train:
            raise refuse("protocol.train", "a log shows one arm's reward a row. Policies train on its folds.")
        if not (is_log or self.protocol.learn or self.protocol.train):
            raise refuse("protocol.learn", "with no training rounds, nothing would be learned. Set `train`.")
        reward = environment.reward if isinstance(environment, CopulaSpec) else None
        has_arm_features = isinstance(reward, FeaturesSpec) and reward.uses_arm_features
        for name, policy in self.policies.items():
            model, key = policy.model if isinstance(policy, ComposedSpec) else None, f"policies.{name}.model"
            if model and model.kind == "gp" and model.variance == "profile" and not self.protocol.train:
                reason = (
                    "`profile` needs training rounds: from a cold start one zero reward would starve an arm."
                )
                raise refuse(f"{key}.variance", f"{reason} Allowed: pooled, or a number.")
            needs_arm_features = isinstance(model, FeaturesSpec) and model.uses_arm_features
            if needs_arm_features and not has_arm_features and getattr(model, "arm_features", None) is None:
                reason = (
                    "the environment has none, so give a list for each arm, a CSV file, or {random: COUNT}."
                )
                raise refuse(f"{key}.arm_features", reason)
        return self
