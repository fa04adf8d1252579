"""The top-level settings of a config, their defaults, and the checks that its sections agree."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, ModelWrapValidatorHandler, PrivateAttr, model_validator

from cbandit.agents.kinds import ComposedSpec
from cbandit.agents.presets import DEFAULT_POLICIES, LOG_POLICIES, PolicySpec
from cbandit.agents.protocol import ProtocolSpec
from cbandit.core.code import FunctionName
from cbandit.core.errors import suggest
from cbandit.core.settings import Spec, default_kind, refuse, spell_out
from cbandit.core.yaml_text import unshared
from cbandit.experiment.configs.dotted import set_dotted
from cbandit.experiment.configs.metrics import MetricSpec, check_metric_name
from cbandit.models.features import FeaturesSpec
from cbandit.problems import named
from cbandit.problems.data import BUNDLED_TARGETS
from cbandit.problems.log import LogSpec
from cbandit.problems.logged import LoggedSpec
from cbandit.problems.simulator.environment import CopulaSpec
from cbandit.problems.table.settings import TableSpec
from cbandit.problems.twin.settings import TwinSpec
from cbandit.runs.appearance import PlotsSpec
from cbandit.runs.tuning import PER_ENVIRONMENT, TuningSpec

DEFAULT_REPLICATIONS = {
    "copula": 20,
    "table": 10,
    "twin": 10,
    "log": 1,
    "logged": 50,
}  # by kind of environment
MOST_REPLICATIONS = 1_000_000
_DEFAULT_POLICIES = {"log": LOG_POLICIES, "logged": ("linucb", "context_free", "random")}  # where they differ
SWEEPABLE = ("environment", "protocol", "policies")  # the sections whose keys can be swept
_NO_GRID_ON_A_LOG = (
    "a log is not swept. List each setting as a policy, and the verdict allows for their number."
)

Grid = dict[str, list[Any]]  # the values to try for each dotted key
# A name may hold anything but control characters.
Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]
_AnyEnvironment = CopulaSpec | TableSpec | TwinSpec | LogSpec | LoggedSpec


def _expand_name(given: Any) -> Any:
    """Replace a standard problem's name with its settings, and refuse an unknown kind of environment."""
    kinds = [*(spec.model_fields["kind"].default for spec in get_args(_AnyEnvironment)), *named.NAMED]
    kind = _kind_of(given)
    if kind in kinds:
        return named.expand(given)
    reason = f"unknown kind. {suggest(kind, kinds)}"
    raise refuse("kind", reason) if isinstance(given, dict) else ValueError(reason)


EnvironmentSpec = Annotated[
    _AnyEnvironment,
    Field(discriminator="kind"),
    default_kind("copula"),
    BeforeValidator(_expand_name),  # pydantic applies the last of these validators first
]


def names_as_mapping(given: Any) -> Any:
    """Turn a name or a list of names, of presets or standard problems, into `{name: name}`. Leave anything else."""
    listed = [given] if isinstance(given, str) else given
    if isinstance(listed, list | tuple) and all(isinstance(name, str) for name in listed):
        return {name: name for name in listed}
    return given


def _kind_of(environment: Any) -> str:
    """Return the kind of an unvalidated environment, with its shorthands expanded."""
    environment = spell_out(named.expand(environment))
    return str(environment.get("kind", "copula")) if isinstance(environment, dict) else "copula"


def given_policies(given: dict[str, Any]) -> Any:
    """Return an unvalidated config's policies by name, or the default policies if it lists none."""
    suite = names_as_mapping(given.get("environments"))
    first = next(iter(suite.values()), None) if isinstance(suite, dict) else given.get("environment")
    defaults = _DEFAULT_POLICIES.get(_kind_of(first), DEFAULT_POLICIES)
    return names_as_mapping(given.get("policies", defaults))


def _with_data_folder(folder: Any, environment: Any) -> Any:
    """Return an unvalidated environment with the relative paths in its `data` placed under `folder`."""
    if isinstance(environment, dict) and "problem" in environment:
        return environment | {"problem": _with_data_folder(folder, environment["problem"])}
    if folder is None or not isinstance(environment, dict) or "data" not in environment:
        return environment

    def locate(data: Any) -> Any:
        is_file = isinstance(data, str | PathLike) and data not in BUNDLED_TARGETS
        return str(Path(str(folder)) / Path(data).expanduser()) if is_file else data

    data = environment["data"]
    return environment | {"data": list(map(locate, data)) if isinstance(data, list) else locate(data)}


def _extract_grids(policies: Any) -> tuple[Any, dict[str, Grid]]:
    """Take the `grid` out of each unvalidated policy. Returns the policies, and the grids by policy name.

    Each policy is set to the first point of its grid, so that it can be validated.
    """
    if not isinstance(policies, dict):
        return policies, {}
    policies = dict(policies)
    grids = {}
    for name, policy in policies.items():
        if not isinstance(policy, dict) or "grid" not in policy:
            continue
        policy = policies[name] = unshared(policy)
        grid = policy.pop("grid")
        if not isinstance(grid, dict) or not all(isinstance(v, list) and v for v in grid.values()):
            reason = "give each dotted key a list of values, as in {rule.alpha: [0.1, 1]}."
            raise refuse(f"policies.{name}.grid", reason)
        for key in sorted(grid, key=len):  # outer keys first, so that they do not overwrite inner ones
            set_dotted(policy, key, grid[key][0])
        if grid:
            grids[str(name)] = grid
    return policies, grids


class Config(Spec):
    """An experiment: the problem, the policies to compare on it, and how often to repeat it."""

    name: Name = "experiment"
    """The experiment's name, which ends the name of the run's folder."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 1
    """The random seed. Each random stream is derived from it, the replication and the stream's name."""
    replications: Annotated[int, Field(ge=1, le=MOST_REPLICATIONS)]
    """How often to repeat the experiment: by default 20, 10 on a table or a twin, 1 on a log, 50 if logged."""
    environment: EnvironmentSpec = Field(default_factory=CopulaSpec)
    """The problem: a simulator, a table, a twin, a log, logs with a known truth, or a standard problem's name."""
    environments: dict[Name, EnvironmentSpec] = Field(default_factory=dict)
    """Several problems, each under a label, to run as a suite in place of `environment`."""
    data_folder: str | None = None
    """The folder in which to look for each environment's `data`. By default, the config's folder."""
    protocol: ProtocolSpec = Field(default_factory=ProtocolSpec)
    """Which rewards the policies are shown, and when."""
    policies: Annotated[dict[Name, PolicySpec], Field(min_length=1)]
    """The policies by name, or a list of presets. A policy's `grid` lists settings, of which the best is picked."""
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """The values to try for each dotted key. Every combination is run."""
    tuning: TuningSpec = Field(default_factory=TuningSpec)
    """How the best setting is picked from a policy's grid, or from its swept keys."""
    metrics: dict[str, Annotated[MetricSpec, FunctionName]] = Field(default_factory=dict)
    """Your own measures by name, each a function of the finished policy and the problem, as file.py:name."""
    timings: Literal["fused", "apart"] = "fused"
    """With `apart`, no compiled loop both chooses and learns, so each can be timed. That is slower."""
    trace: bool = False
    """Whether to save every round, as a log in a CSV file."""
    plots: PlotsSpec = Field(default_factory=PlotsSpec)
    """How the plots look."""
    _grids: dict[str, Grid] = PrivateAttr(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _fill_defaults(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Validate a config, after applying `data_folder` and the defaults that depend on the environment."""
        if not isinstance(given, dict):
            return validate(given)
        given = dict(given)
        folder = given.pop("data_folder", None)
        suite = names_as_mapping(given.get("environments"))
        environments = [given.get("environment")]
        if "environment" in given:
            if "environments" in given:
                raise refuse("environments", "give either this or `environment`, not both.")
            given["environment"] = _with_data_folder(folder, given["environment"])
        if isinstance(suite, dict):
            if not suite:
                raise refuse("environments", "it should not be empty.")
            given["environments"] = {label: _with_data_folder(folder, each) for label, each in suite.items()}
            environments = list(suite.values())
        default_replications = min(DEFAULT_REPLICATIONS.get(_kind_of(each), 20) for each in environments)
        given.setdefault("replications", default_replications)
        given["policies"], grids = _extract_grids(given_policies(given))
        config = validate(given)
        if grids and config.environment.kind == "log":
            raise refuse(f"policies.{next(iter(grids))}.grid", _NO_GRID_ON_A_LOG)
        config._grids = grids
        return config

    @property
    def grids(self) -> dict[str, Grid]:
        """The grids by policy name. They are kept out of `policies`, so that each spec there is one policy."""
        return self._grids

    def with_grids(self, grids: dict[str, Grid]) -> Self:
        config = self.but()
        config._grids = grids
        return config

    @property
    def is_suite(self) -> bool:
        """Whether the run is a suite. A single environment counts as one if a policy has a grid."""
        return bool(self.environments or self.grids)

    def plain(self, defaults: bool = True) -> dict[str, Any]:
        keys = super().plain(defaults)
        for key in ("data_folder", "environment" if self.environments else "environments"):
            keys.pop(key, None)
        for name, grid in self.grids.items():
            keys["policies"][name]["grid"] = grid
        return keys

    def unused_keys(self) -> dict[str, str]:
        if all(each.kind == "logged" for each in self.environments.values() or [self.environment]):
            reason = "this is for policies that play, and `logged` compares estimators."
            return dict.fromkeys(("trace", "metrics", "timings", "tuning"), reason)
        if self.environment.kind != "log":
            return {}
        return {
            "trace": "a log has no simulated rounds to trace.",
            "sweep": _NO_GRID_ON_A_LOG,
            "metrics": "they measure a policy that has played, and a log is only evaluated.",
            "timings": "on a log, a policy's time is not split.",
            "tuning": _NO_GRID_ON_A_LOG,
            "plots": "these settings are for curves of regret, which a log does not have.",
        }

    @model_validator(mode="after")
    def _check_parts_agree(self) -> Self:
        if self.environments and "environment" in self.sweep:
            raise refuse("sweep.environment", "list these under `environments`, with the others.")
        for key in self.sweep:
            if key.split(".")[0] not in SWEEPABLE:
                raise refuse(f"sweep.{key}", f"a swept key starts with one of: {', '.join(SWEEPABLE)}.")
        for name in self.metrics:
            check_metric_name(name)
        second_entries = [name + PER_ENVIRONMENT for name in self.policies if self.tuning.pick == "both"]
        self.plots.check(list(self.policies), list(self.environments), second_entries)
        for label, environment in self.environments.items():
            if environment.kind == "log":
                raise refuse(
                    f"environments.{label}.kind", "a log has no regret to compare. Evaluate it alone."
                )
        if not self.environments:  # each of a suite's cells is checked as a config of its own
            self._check_environment()
        return self

    def _check_environment(self) -> None:
        """Refuse a protocol or a policy that does not suit the environment."""
        environment = self.environment
        is_log = environment.kind == "log"
        if is_log and self.protocol.train:
            raise refuse("protocol.train", "a log shows one arm's reward a row. Policies train on its folds.")
        if is_log and self.protocol.test:
            raise refuse("protocol.test", "a log has no new rounds. Policies are scored on its folds.")
        if not (is_log or self.protocol.learn or self.protocol.train):
            raise refuse("protocol.learn", "with no training rounds, nothing would be learned. Set `train`.")
        is_played = environment.kind not in ("log", "logged")
        if isinstance(environment, LoggedSpec):
            environment = environment.problem
        reward = environment.reward if isinstance(environment, CopulaSpec) else None
        has_arm_features = isinstance(reward, FeaturesSpec) and reward.uses_arm_features
        has_arm_features |= any(getattr(environment, key, None) for key in ("items", "round", "world"))
        for name, policy in self.policies.items():
            model = policy.model if isinstance(policy, ComposedSpec) else None
            key = f"policies.{name}.model"
            if (
                model
                and model.kind == "gp"
                and model.variance == "profile"
                and not (is_played and self.protocol.train)
            ):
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
