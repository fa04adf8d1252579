"""All that a policy in use is, but for what it has learned."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from cbandit.agents.kinds import ComposedSpec, PolicyBase
from cbandit.agents.oracle import ONLY_A_MARK
from cbandit.agents.presets import PolicySpec
from cbandit.core.arrays import Floats
from cbandit.core.budget import Budget
from cbandit.core.cache import Cache
from cbandit.core.code import CodeSpec
from cbandit.core.errors import InputError
from cbandit.core.messages import describe
from cbandit.core.named_files import sha256
from cbandit.core.offers import Catalogue
from cbandit.core.settings import preload
from cbandit.core.state import require
from cbandit.core.streams import Streams
from cbandit.logs.support import Support
from cbandit.models.base import Setup
from cbandit.models.features import FeaturesSpec
from cbandit.models.sklearn import SklearnSpec
from cbandit.serving.arms import Terms
from cbandit.tables.encoding.encoder import Encoder
from cbandit.tables.encoding.items import ItemEncoding


@dataclass(frozen=True)
class Blueprint:
    name: str
    settings: dict[str, Any]  # as a config would say them, with every default
    code: dict[str, str]  # the code that they name, each with its file's SHA-256 if it has one
    terms: Terms
    encoder: Encoder
    support: Support | None = None  # where a log could judge each arm
    explore: float = 0.0  # the share of decisions that get an arm at random
    budget: Budget | None = None  # for each list
    horizon: int | None = None
    lacks_example: bool = False  # it would use a context, but was given none to fix its encoding
    taught: tuple[str, ...] = ()  # the SHA-256 of each file that `cbandit update` has shown it
    available: str | None = None  # the column in which its log listed each row's arms
    items: ItemEncoding | None = None  # where the arms are items
    item_features: Floats | None = None  # (K, m), unless they change from round to round

    def __post_init__(self) -> None:
        if not (isinstance(self.explore, Real) and 0 <= self.explore <= 1):
            raise InputError(f"explore = {self.explore}: it should be from 0 to 1.")

    def setup(self, cache: Cache, streams: Streams, sample: Floats | None = None) -> Setup:
        """Without a sample, for a policy whose state is about to be restored."""
        features = self.encoder.features
        sample = np.zeros((1, len(features))) if sample is None else sample
        catalogue = Catalogue(self.terms.names)
        if self.items is not None:
            names, anonymous = self.items.encoder.features, self.items.key is None
            catalogue = Catalogue(self.terms.names, self.item_features, names, True, anonymous)
        return Setup(catalogue, sample, features, self.horizon, cache, streams)

    def check(self) -> None:
        """Raise ValueError unless the parts of a saved one fit together."""
        n_arms = len(self.terms.actions)
        require(len(self.terms.costs) == n_arms > 1)
        require(not self.budget or 0 <= self.budget.baseline < n_arms)
        if self.item_features is not None:
            require(self.items and self.item_features.shape == (n_arms, len(self.items.encoder.features)))


def draw_up(
    name: str, spec: PolicyBase, terms: Terms, encoder: Encoder, cache: Cache, streams: Streams, **rest: Any
) -> tuple[Blueprint, PolicyBase]:
    """A blueprint, and its settings, which then need no file but the user's code."""
    if spec.is_mark:
        raise InputError(f"{name}: {ONLY_A_MARK}. It cannot be trained, saved or served.")
    if isinstance(spec, ComposedSpec):
        terms = replace(terms, binary=spec.model.binary(cache))
        if isinstance(spec.model, FeaturesSpec) and spec.model.uses_arm_features and not rest.get("items"):
            features = spec.model.draw_arm_features(terms.names, cache, streams)
            if features is None:
                raise InputError(
                    "model.arm_features: give a list for each arm, a CSV file, or {random: COUNT}."
                )
            spec = spec.but(model=spec.model.but(arm_features=tuple(map(tuple, features.tolist()))))
    return Blueprint(name, spec.plain(), _named_code(spec), terms, encoder, **rest), spec


def read_settings(given: Any, cache: Cache) -> PolicyBase:
    """A preset's name, or a policy's keys as in a config."""
    preload(spec := _validated(given), cache)
    return spec


def saved_settings(blueprint: Blueprint, path: Path, allow_code: bool) -> PolicyBase:
    """Code is looked for beside the policy's file, and then where it was when the policy was made."""

    def refuse_code(names: Mapping[str, str]) -> None:
        if names and not allow_code:
            raise InputError(
                f"{path} names Python code, which loading it would run: {', '.join(names)}. If you trust both, "
                "give --allow-code, or allow_code=True."
            )

    def found(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: found(item) for key, item in value.items()}
        if isinstance(value, str) and value in blueprint.code:
            file, _, attribute = value.rpartition(":")
            if (beside := path.parent / Path(file).name).is_file():
                return f"{beside.resolve()}:{attribute}"
        return value

    refuse_code(blueprint.code)
    spec = _validated(found(blueprint.settings))
    refuse_code(code := _named_code(spec))
    for name, digest in code.items():
        if digest not in blueprint.code.values():
            warnings.warn(f"{name} has changed since the policy {path} was trained.", stacklevel=3)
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
    code = {}
    for part in spec.walk():
        if isinstance(part, CodeSpec):
            file = Path(part.python.rpartition(":")[0])
            code[part.python] = sha256(file) if file.suffix == ".py" else ""
        elif isinstance(part, SklearnSpec):
            code |= dict.fromkeys(part.named_code(), "")
    return code
