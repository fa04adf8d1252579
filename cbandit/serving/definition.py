"""Defines a served policy, apart from what it has learned: its settings, its arms and its encoding."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from cbandit.agents.agent import Agent
from cbandit.agents.kinds import ComposedSpec, PolicyBase
from cbandit.agents.oracle import ORACLE_ONLY_IN_PLAY
from cbandit.agents.presets import PolicySpec
from cbandit.agents.transforms import Transform
from cbandit.core.arrays import Floats
from cbandit.core.budget import Budget
from cbandit.core.cache import Cache
from cbandit.core.code import CodeSpec
from cbandit.core.errors import InputError, warn
from cbandit.core.messages import describe
from cbandit.core.named_files import sha256
from cbandit.core.offers import Catalogue
from cbandit.core.settings import preload
from cbandit.core.state import Shape, Sizes, require
from cbandit.core.streams import Streams
from cbandit.core.wording import fold
from cbandit.logs.support import Support
from cbandit.models.base import Setup
from cbandit.models.features import FeaturesSpec
from cbandit.models.sklearn import SklearnSpec
from cbandit.serving.arms import Arms
from cbandit.serving.exploring import Explore, read_explore
from cbandit.tables.encoding.encoder import Encoder
from cbandit.tables.encoding.items import ItemEncoding


@dataclass(frozen=True)
class Definition:
    """Everything about a served policy but what its agent has learned. It is saved in the policy's file."""

    name: str
    settings: dict[str, Any]  # as a config would give them, with every default filled in
    # Each piece of Python that the settings name, with its file's SHA-256, or "" if it is not named by file.
    code: dict[str, str]
    arms: Arms
    encoder: Encoder
    support: Annotated[Support | None, Sizes()] = None  # where the training log supports each arm
    explore: float | str = 0.0  # the share of decisions that get an arm at random, or "auto"
    budget: Budget | None = None  # it applies to each batch separately
    horizon: int | None = None  # the number of rounds to come, for a user's class that asks for it
    lacks_example: bool = False  # the policy is contextual, but was given no contexts to fit an encoder to
    available: str | None = None  # the training log's column that listed each row's available arms
    weight: str | None = None  # the training log's column of weights
    items: ItemEncoding | None = None  # None unless the arms are items
    # None if the arms have no features, or if these change from round to round.
    item_features: Annotated[Floats | None, Shape("K", "m")] = None
    source: str = ""  # the names of the run and the data that it was trained on, without their folders
    frozen: bool = False  # it holds no training rows, and cannot learn
    agreement: float = 1.0  # the share of its choices that freezing left the same
    time: str | None = None  # the training log's column of times
    calendar: bool = True  # whether that column held dates, and not the user's own numbers
    unused_columns: tuple[str, ...] = ()  # of the training data. They never become features
    takes_seen_columns: bool = True  # false if training listed the only features that it may use
    first_encoder: Encoder | None = None  # the encoder from training, once `encoder` has grown from it
    outcome_weights: dict[str, float] = field(default_factory=dict)  # of the columns that count in the reward

    def __post_init__(self) -> None:
        object.__setattr__(self, "explore", read_explore(self.explore))

    @property
    def exploration(self) -> Explore:
        return read_explore(self.explore)

    @cached_property
    def added_columns(self) -> tuple[str, ...]:
        """The columns that it has gained since training. A context may lack them."""
        return self.encoder.columns[len((self.first_encoder or self.encoder).columns) :]

    def check(self) -> None:
        n_arms = len(self.arms.actions)
        require(n_arms > 1 and (not self.budget or 0 <= self.budget.baseline < n_arms))
        require(not self.support or len(self.support.scores) == len(self.encoder.features))
        if self.item_features is not None:
            require(self.items and self.item_features.shape[1] == len(self.items.encoder.features))

    @cached_property
    def availability_columns(self) -> list[tuple[str, bool]]:
        """The columns in which a row may list its available arms, as pairs (name, always_lists_arms).

        The training log's column always lists arms. A column named `available` counts only if it is not a feature,
        and the caller must check that its values name arms.
        """
        names = [(self.available, True)] if self.available else []
        is_feature = "available" in map(fold, self.encoder.columns)
        return names if is_feature else [*names, ("available", False)]

    @cached_property
    def catalogue(self) -> Catalogue:
        """Its own arms, as agents know them."""
        if self.items is None:
            return Catalogue(self.arms.names)
        anonymous = self.items.key is None
        return Catalogue(self.arms.names, self.item_features, self.items.encoder.features, True, anonymous)

    def setup(self, cache: Cache, streams: Streams, sample: Floats) -> Setup:
        """Return what an agent is built from. `sample` holds some encoded contexts."""
        return Setup(self.catalogue, sample, self.encoder.features, self.horizon, cache, streams)

    def blank_agent(self, spec: PolicyBase, transform: Transform) -> Agent:
        """Build an untrained agent of the right size, for saved state with this transform to be restored into."""
        features = transform.output_names(spec.features_seen(self.encoder.features, self.items is not None))
        setup = self.setup(Cache(0), Streams(0, 0), np.zeros((1, len(features))))
        return spec.build(replace(setup, feature_names=features), np.random.default_rng(0))


def define(
    name: str,
    spec: PolicyBase,
    arms: Arms,
    encoder: Encoder,
    cache: Cache,
    streams: Streams,
    **other_fields: Any,
) -> tuple[Definition, PolicyBase]:
    """Make a policy's definition. `other_fields` are passed on to `Definition`.

    Also returns the spec with any arm features written into it, so that it needs no file but the user's code.
    """
    if spec.is_oracle:
        raise InputError(f"{name}: {ORACLE_ONLY_IN_PLAY}. It cannot be trained, saved or served.")
    if isinstance(spec, ComposedSpec):
        arms = replace(arms, needs_binary=spec.model.binary(cache))
        has_items = other_fields.get("items")
        if isinstance(spec.model, FeaturesSpec) and spec.model.uses_arm_features and not has_items:
            features = spec.model.draw_arm_features(arms.names, cache, streams)
            if features is None:
                raise InputError(
                    "model.arm_features: give a list for each arm, a CSV file, or {random: COUNT}."
                )
            spec = spec.but(model=spec.model.but(arm_features=tuple(map(tuple, features.tolist()))))
    return Definition(name, spec.plain(), _named_code(spec), arms, encoder, **other_fields), spec


def read_settings(given: Any, cache: Cache) -> PolicyBase:
    """Validate a preset's name, or a policy's keys as in a config, and load any code that they name."""
    spec = _validated(given)
    preload(spec, cache)
    return spec


def saved_settings(definition: Definition, path: str, folder: Path | None, allow_code: bool) -> PolicyBase:
    """Validate a saved policy's settings, refusing any that name Python code unless `allow_code` is set.

    A file of code is looked for in `folder`, and then where it was when the policy was trained. `path` is what
    messages call the policy.
    """

    def refuse_code(names: Mapping[str, str]) -> None:
        if names and not allow_code:
            raise InputError(
                f"{path} names Python code, which loading it would run: {', '.join(names)}. If you trust both, "
                "give --allow-code, or allow_code=True."
            )

    def with_code_relocated(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: with_code_relocated(item) for key, item in value.items()}
        if isinstance(value, str) and value in definition.code:
            file, _, attribute = value.rpartition(":")
            if folder and (beside := folder / Path(file).name).is_file():
                return f"{beside.resolve()}:{attribute}"
        return value

    refuse_code(definition.code)
    spec = _validated(with_code_relocated(definition.settings))
    # The file's own list of code may be incomplete, so the settings are checked too.
    code = _named_code(spec)
    refuse_code(code)
    for name, digest in code.items():
        if digest not in definition.code.values():
            warn(f"{name} has changed since the policy {path} was trained.")
    return spec


def _validated(given: Any) -> PolicyBase:
    try:
        return _adapter().validate_python({"policy": given})["policy"]
    except ValidationError as error:
        raise InputError(describe(error, {"policy": given})) from None


@lru_cache
def _adapter() -> TypeAdapter[dict[str, PolicySpec]]:
    return TypeAdapter(dict[str, PolicySpec])


def _named_code(spec: PolicyBase) -> dict[str, str]:
    """Return each piece of Python that the settings name, with its file's SHA-256, or "" if it is not named by file."""
    code = {}
    for part in spec.walk():
        if isinstance(part, CodeSpec):
            file = Path(part.python.rpartition(":")[0])
            code[part.python] = sha256(file) if file.suffix == ".py" else ""
        elif isinstance(part, SklearnSpec):
            code |= dict.fromkeys(part.named_code(), "")
    return code
