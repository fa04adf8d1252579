"""Defines the settings of the batch models `uplift` and `tree`."""

from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.features import Layout
from cbandit.core.offers import MAX_ARMS
from cbandit.core.outline import Outline
from cbandit.models.base import Model, ModelSpec, Setup
from cbandit.models.uplift.batch import BatchModel, ItemsAsFixedArms
from cbandit.models.uplift.residuals import most_rows
from cbandit.models.uplift.served import ItemUpliftModel, UpliftModel
from cbandit.models.uplift.tree import PolicyTree, learn_tree

_DICTIONARY_BYTES = 2000  # the sparse regression's memory for each row: two copies of every candidate term


class _BatchSpec(ModelSpec):
    """What the settings of `uplift` and `tree` have in common."""

    is_batch: ClassVar[bool] = True
    handles_items: ClassVar[bool] = True

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        d, n_arms = len(outline.features), len(outline.arms)
        stored_bytes = 8.0 * rewards * (2 * d + n_arms + 8)
        fitting_bytes = min(rewards, most_rows(d, n_arms)) * (_DICTIONARY_BYTES + 32.0 * (d + 3 * n_arms))
        return stored_bytes + fitting_bytes


class UpliftSpec(_BatchSpec):
    """A blend of regressions that learns each arm's effect, allowing for how the log chose its arms."""

    kind: Literal["uplift"] = "uplift"

    def build(self, setup: Setup, rng: np.random.Generator) -> Model:
        if setup.catalogue.items:
            return ItemUpliftModel(setup, rng)
        return UpliftModel(setup, rng)

    def reads_codes(self, on_items: bool) -> bool:
        return not on_items


class TreeSpec(_BatchSpec):
    """A small decision tree, whose few rules say which arm to give."""

    kind: Literal["tree"] = "tree"
    depth: Annotated[int, Field(ge=1, le=3)] = 3
    """The tree's greatest depth, which is the most conditions that one rule can have."""

    def check(self, outline: Outline, cache: Cache) -> None:
        if outline.items and len(outline.items.ids) > MAX_ARMS:
            raise InputError(
                f"each leaf names an arm, so it takes at most {MAX_ARMS} items, and there are "
                f"{len(outline.items.ids):,}. Use uplift."
            )

    def build(self, setup: Setup, rng: np.random.Generator) -> Model:
        model = ItemsAsFixedArms if setup.catalogue.items else BatchModel
        return model(
            setup, partial(learn_tree, self.depth, layout=Layout.of(setup.feature_names)), PolicyTree, rng
        )
