"""Builds, checks and sizes the model that a spec stands for, adapting it if the arms are items."""

from dataclasses import replace

import numpy as np

from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS
from cbandit.core.outline import Outline
from cbandit.models.auto.model import AutoSpec
from cbandit.models.base import Model, ModelSpec, Setup
from cbandit.models.bayesian_linear import BayesianLinearSpec
from cbandit.models.items.keys import n_flags
from cbandit.models.items.linear import ItemLinearModel, reads_context, reads_ids
from cbandit.models.items.shared import ONE_ARM, SharedRegression
from cbandit.models.linear.model import LinearSpec, LogisticSpec
from cbandit.models.refitting import ForgettingSpec


def build_model(spec: ModelSpec, setup: Setup, rng: np.random.Generator) -> Model:
    """Build the spec's model for fixed arms, or its counterpart for items.

    On items, the linear and logistic models and `auto` have versions of their own, and any other model that cannot
    take items becomes a `SharedRegression`. On up to `MAX_ARMS` fixed arms that have features, `auto` stacks both of
    its versions.
    """
    if isinstance(spec, AutoSpec) and (setup.catalogue.items or setup.catalogue.features is not None):
        from cbandit.models.items.auto.arms import StackedModels
        from cbandit.models.items.auto.model import ItemAutoModel  # it loads scipy.sparse

        shared = ItemAutoModel(setup, rng)
        if setup.catalogue.items or setup.n_arms > MAX_ARMS:
            return shared
        return StackedModels(setup, [shared, spec.build(setup, rng)])
    if not setup.catalogue.items or spec.handles_items:
        return spec.build(setup, rng)
    if isinstance(spec, LinearSpec | LogisticSpec):
        return spec.with_refits(ItemLinearModel(spec, setup), setup)
    crossed = isinstance(spec, BayesianLinearSpec)
    if isinstance(spec, ForgettingSpec):  # the refits go outside, so that the ids' effects are forgotten too
        return spec.with_refits(
            SharedRegression(setup, lambda paired: spec.plain_model(paired, rng), crossed), setup
        )
    return SharedRegression(setup, lambda paired: spec.build(paired, rng), crossed)


def check_model(spec: ModelSpec, outline: Outline, cache: Cache) -> None:
    """Raise InputError if the model that `build_model` would build does not suit the problem."""
    if outline.items is None or spec.handles_items:
        spec.check(outline, cache)
    elif getattr(spec, "arm_features", None) is not None:
        raise InputError("the options bring their own features. Leave out arm_features.")
    elif isinstance(spec, LinearSpec | LogisticSpec) and not (reads_ids(spec) or outline.items.features):
        raise InputError("these features need the options to have some, and they have only ids.")
    else:
        spec.check(_paired_outline(outline), cache)


def model_memory(spec: ModelSpec, outline: Outline, rewards: int, trained: int) -> float:
    """Estimate the peak bytes of the model that `build_model` would build. See `ModelSpec.memory`."""
    items = outline.items
    if items is None or spec.handles_items:
        return spec.memory(outline, rewards, trained)
    paired = _paired_outline(outline)
    if isinstance(spec, AutoSpec):
        from cbandit.models.items.auto.model import item_auto_memory

        d = len(outline.features)
        return item_auto_memory(d, len(paired.features) - d, rewards + trained * items.offered)
    if isinstance(spec, LinearSpec | LogisticSpec):
        d = len(outline.features)
        q = len(paired.features) - d + 1
        p = q * (d + 1 if reads_context(spec) else 1)
        return 8.0 * p * (2 * p + 16 * q)
    if isinstance(spec, BayesianLinearSpec):
        d = len(outline.features)
        paired = replace(paired, features=paired.features + outline.features * (len(paired.features) - d))
    return spec.memory(paired, rewards, trained * items.offered)


def _paired_outline(outline: Outline) -> Outline:
    """Return the problem as a `SharedRegression` sees it: one arm, with the context's and the item's features."""
    items = outline.items
    assert items
    flags = items.ids[: n_flags(len(items.ids), items.anonymous)]
    return replace(outline, arms=ONE_ARM.ids, features=outline.features + items.features + flags, items=None)
