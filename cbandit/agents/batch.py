"""The policies that learn from a whole log at once."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from cbandit.agents.agent import Agent, ModelAgent
from cbandit.agents.kinds import PolicyBase
from cbandit.agents.leaves import leaf_table
from cbandit.agents.rules.basic import GreedySpec, generators_from
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS
from cbandit.core.outline import Outline
from cbandit.models.base import Setup
from cbandit.models.items.listed import ListedItems
from cbandit.models.items.uplift import ItemUpliftModel
from cbandit.models.uplift.learner import Uplift, learn_uplift
from cbandit.models.uplift.model import BatchModel, Fit, Learner
from cbandit.models.uplift.residuals import most_rows
from cbandit.models.uplift.tree import PolicyTree, learn_tree
from cbandit.tables.encoding.encoder import Encoder

_DICTIONARY_BYTES = 2000  # for each row: two copies of every term


class BatchAgent(ModelAgent):
    """Takes the arm with the highest expected reward. Rows wait for `refit`, or until there are many."""

    model: BatchModel

    def refit(self, only_if_stale: bool = False) -> None:
        if self.model.stale or not only_if_stale:
            self.model.refit()


class _BatchSpec(PolicyBase):
    @abstractmethod
    def _learner(self) -> tuple[Learner, type[Fit]]: ...

    def _model(self, setup: Setup, seed: int) -> BatchModel:
        return (ListedItems if setup.catalogue.items else BatchModel)(setup, *self._learner(), seed)

    def build(self, setup: Setup, rng: np.random.Generator) -> Agent:
        generators = generators_from(rng)
        model = self._model(setup, int(rng.integers(2**63)))
        return BatchAgent(model, GreedySpec().build(generators), generators)

    def unused_keys(self) -> dict[str, str]:
        return {
            "transform": "this policy looks only at the order of each column's values.",
            "initial_pulls": "this policy never explores.",
            "carry": "this policy learns from a whole log at once.",
        }

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        d, n_arms = len(outline.features), len(outline.arms)
        fitted = min(rewards, most_rows(d, n_arms))
        return 8.0 * rewards * (2 * d + n_arms + 8) + fitted * (_DICTIONARY_BYTES + 32.0 * (d + 3 * n_arms))

    @property
    def batch(self) -> bool:
        return True


class UpliftSpec(_BatchSpec):
    """The arm with the largest estimated effect, from a stack of models that allow for the logger."""

    kind: Literal["uplift"] = "uplift"

    def _learner(self) -> tuple[Learner, type[Fit]]:
        return learn_uplift, Uplift

    def _model(self, setup: Setup, seed: int) -> BatchModel:
        return ItemUpliftModel(setup, seed) if setup.catalogue.items else super()._model(setup, seed)


class TreeSpec(_BatchSpec):
    """A few rules that can be read, from doubly robust scores."""

    kind: Literal["tree"] = "tree"
    depth: Annotated[int, Field(ge=1, le=3)] = 3
    """The most conditions that lead to a leaf."""

    def _learner(self) -> tuple[Learner, type[Fit]]:
        return partial(learn_tree, self.depth), PolicyTree

    def check(self, outline: Outline, cache: Cache) -> None:
        if outline.items and len(outline.items.ids) > MAX_ARMS:
            raise InputError(
                f"kind = tree: each leaf names an arm, so it takes at most {MAX_ARMS} items, and there are "
                f"{len(outline.items.ids):,}. Use uplift."
            )

    def rules(self, agent: Agent, encoder: Encoder, arms: Sequence[Any]) -> list[dict[str, Any]] | None:
        tree = agent.model.fitted if isinstance(agent, BatchAgent) else None
        return leaf_table(tree, encoder, arms) if isinstance(tree, PolicyTree) else None
