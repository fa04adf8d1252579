"""A whole config."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import BeforeValidator, Field, ModelWrapValidatorHandler, PrivateAttr, model_validator

from cbandit.agents.kinds import ComposedSpec
from cbandit.agents.presets import DEFAULT_POLICIES, LOG_POLICIES, PolicySpec
from cbandit.agents.protocol import ProtocolSpec
from cbandit.core.errors import suggest
from cbandit.core.settings import Spec, default_kind, refuse, spell_out
from cbandit.core.yaml_text import unshared
from cbandit.experiment.configs.dotted import set_dotted
from cbandit.models.features import FeaturesSpec
from cbandit.problems import named
from cbandit.problems.data import BUNDLED_TARGETS
from cbandit.problems.log import LogSpec
from cbandit.problems.simulator.environment import CopulaSpec
from cbandit.problems.table.settings import TableSpec
from cbandit.problems.twin.settings import TwinSpec
from cbandit.runs.appearance import PlotsSpec

DEFAULT_REPLICATIONS = {"copula": 20, "table": 10, "twin": 10, "log": 1}
MOST_REPLICATIONS = 1_000_000
SWEEPABLE = ("environment", "protocol", "policies")
_NO_GRID_ON_A_LOG = (
    "a log is not swept. List each setting as a policy, and the verdict allows for their number."
)

Grid = dict[str, list[Any]]
Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]
_AnyEnvironment = CopulaSpec | TableSpec | TwinSpec | LogSpec


def _expand_name(given: Any) -> Any:
    kinds = [*(spec.model_fields["kind"].default for spec in get_args(_AnyEnvironment)), *named.NAMED]
    if (kind := _kind_of(given)) in kinds:
        return named.expand(given)
    reason = f"unknown kind. {suggest(kind, kinds)}"
    raise refuse("kind", reason) if isinstance(given, dict) else ValueError(reason)


EnvironmentSpec = Annotated[
    _AnyEnvironment,
    Field(discriminator="kind"),
    default_kind("copula"),
    BeforeValidator(_expand_name),  # the last is applied first
]


def name_presets(given: Any) -> Any:
    """A list of presets, or of named problems, stands for a mapping from each to itself."""
    listed = [given] if isinstance(given, str) else given
    if isinstance(listed, list | tuple) and all(isinstance(name, str) for name in listed):
        return {name: name for name in listed}
    return given


def _kind_of(environment: Any) -> str:
    environment = spell_out(named.expand(environment))
    return str(environment.get("kind", "copula")) if isinstance(environment, dict) else "copula"


def given_policies(given: dict[str, Any]) -> Any:
    """An unvalidated config's policies, or its default ones."""
    defaults = LOG_POLICIES if _kind_of(given.get("environment")) == "log" else DEFAULT_POLICIES
    return name_presets(given.get("policies", defaults))


def _under(folder: Any, environment: Any) -> Any:
    """The environment, with its `data` looked for in the folder."""
    if folder is None or not isinstance(environment, dict) or "data" not in environment:
        return environment

    def placed(data: Any) -> Any:
        is_file = isinstance(data, str | PathLike) and data not in BUNDLED_TARGETS
        return str(Path(str(folder)) / Path(data).expanduser()) if is_file else data

    data = environment["data"]
    return environment | {"data": list(map(placed, data)) if isinstance(data, list) else placed(data)}


def _take_grids(policies: Any) -> tuple[Any, dict[str, Grid]]:
    """The policies, each at the first point of its grid, and their grids."""
    if not isinstance(policies, dict):
        return policies, {}
    policies, grids = dict(policies), {}
    for name, policy in policies.items():
        if not isinstance(policy, dict) or "grid" not in policy:
            continue
        policy = policies[name] = unshared(policy)
        grid = policy.pop("grid")
        if not isinstance(grid, dict) or not all(isinstance(v, list) and v for v in grid.values()):
            reason = "give each dotted key a list of values, as in {rule.alpha: [0.1, 1]}."
            raise refuse(f"policies.{name}.grid", reason)
        for key in sorted(grid, key=len):
            set_dotted(policy, key, grid[key][0])
        if grid:
            grids[str(name)] = grid
    return policies, grids


class Config(Spec):
    name: Name = "experiment"
    """Ends the name of the run's folder."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 1
    """Every random stream comes from this, the replication and the stream's name."""
    replications: Annotated[int, Field(ge=1, le=MOST_REPLICATIONS)]
    """How many times to repeat: by default 20, or 10 on a table or a twin, or 1 on a log."""
    environment: EnvironmentSpec = Field(default_factory=CopulaSpec)
    """The problem: a simulator, a table, a twin, a log, or a standard problem's name."""
    environments: dict[Name, EnvironmentSpec] = Field(default_factory=dict)
    """In place of `environment`, a suite: a label for each problem."""
    data_folder: str | None = None
    """Where each environment's `data` is looked for, if not beside the config."""
    protocol: ProtocolSpec = Field(default_factory=ProtocolSpec)
    """What policies are shown, and when."""
    policies: Annotated[dict[Name, PolicySpec], Field(min_length=1)]
    """A name for each policy, or a list of presets. A policy's `grid` lists settings to pick among."""
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """A list of values for each dotted key. Every combination is run."""
    trace: bool = False
    """Save every round as a log."""
    plots: PlotsSpec = Field(default_factory=PlotsSpec)
    """How the plots look."""
    _grids: dict[str, Grid] = PrivateAttr(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _fill_defaults(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(given, dict):
            return validate(given)
        given = dict(given)
        folder, suite = given.pop("data_folder", None), name_presets(given.get("environments"))
        members = [given.get("environment")]
        if "environment" in given:
            if "environments" in given:
                raise refuse("environments", "give either this or `environment`, not both.")
            given["environment"] = _under(folder, given["environment"])
        if isinstance(suite, dict):
            if not suite:
                raise refuse("environments", "it should not be empty.")
            given["environments"] = {label: _under(folder, member) for label, member in suite.items()}
            members = list(suite.values())
        given.setdefault("replications", min(DEFAULT_REPLICATIONS.get(_kind_of(m), 20) for m in members))
        given["policies"], grids = _take_grids(given_policies(given))
        config = validate(given)
        if grids and config.environment.kind == "log":
            raise refuse(f"policies.{next(iter(grids))}.grid", _NO_GRID_ON_A_LOG)
        config._grids = grids
        return config

    @property
    def grids(self) -> dict[str, Grid]:
        """By policy. They are kept apart from the specs, each of which is one policy that can be built."""
        return self._grids

    def with_grids(self, grids: dict[str, Grid]) -> Self:
        config = self.but()
        config._grids = grids
        return config

    @property
    def is_suite(self) -> bool:
        """A grid on one environment is a suite of one."""
        return bool(self.environments or self.grids)

    def plain(self, defaults: bool = True) -> dict[str, Any]:
        keys = super().plain(defaults)
        for key in ("data_folder", "environment" if self.environments else "environments"):
            keys.pop(key, None)
        for name, grid in self.grids.items():
            keys["policies"][name]["grid"] = grid
        return keys

    def unused_keys(self) -> dict[str, str]:
        if self.environment.kind != "log":
            return {}
        return {
            "trace": "a log has no simulated rounds to trace.",
            "sweep": _NO_GRID_ON_A_LOG,
            "plots": "these settings are for curves of regret, which a log does not have.",
        }

    @model_validator(mode="after")
    def _check_parts_agree(self) -> Self:
        if self.environments and "environment" in self.sweep:
            raise refuse("sweep.environment", "list these under `environments`, with the others.")
        for key in self.sweep:
            if key.split(".")[0] not in SWEEPABLE:
                raise refuse(f"sweep.{key}", f"a swept key starts with one of: {', '.join(SWEEPABLE)}.")
        self.plots.check(list(self.policies), list(self.environments))
        for label, environment in self.environments.items():
            if environment.kind == "log":
                raise refuse(
                    f"environments.{label}.kind", "a log has no regret to compare. Evaluate it alone."
                )
        if not self.environments:  # each of a suite's cells is checked as a config of its own
            self._check_environment()
        return self

    def _check_environment(self) -> None:
        environment, is_log = self.environment, self.environment.kind == "log"
        if is_log and self.protocol.train:
            raise refuse("protocol.train", "a log shows one arm's reward a row. Policies train on its folds.")
        if not (is_log or self.protocol.learn or self.protocol.train):
            raise refuse("protocol.learn", "with no training rounds, nothing would be learned. Set `train`.")
        reward = environment.reward if isinstance(environment, CopulaSpec) else None
        has_arm_features = isinstance(reward, FeaturesSpec) and reward.uses_arm_features
        has_arm_features |= any(getattr(environment, key, None) for key in ("items", "round"))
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
