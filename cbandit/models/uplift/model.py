"""The batch models `uplift` and `tree`, which keep their rows and are fitted to all of them at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from cbandit.core.arrays import Floats, Ints
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS, NO_ARM, Logged, Offers
from cbandit.core.outline import Outline
from cbandit.core.prediction import Needs, Prediction
from cbandit.core.state import Shape, Within, require
from cbandit.models.base import Model, ModelSpec, Setup
from cbandit.models.items.keys import flagged_keys
from cbandit.models.uplift.items import ItemUplift, expected_rewards, learn_item_uplift
from cbandit.models.uplift.learner import Uplift, learn_uplift
from cbandit.models.uplift.residuals import most_rows
from cbandit.models.uplift.rows import ItemRows, Rows
from cbandit.models.uplift.tree import PolicyTree, learn_tree

REFIT_GROWTH = 0.1
FEWEST_NEW_ROWS = 20
_DICTIONARY_BYTES = 2000  # for each row: two copies of every term

Learner = Callable[[Any, np.random.Generator], Any]


class _BatchSpec(ModelSpec):
    is_batch: ClassVar[bool] = True
    handles_items: ClassVar[bool] = True

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        d, n_arms = len(outline.features), len(outline.arms)
        fitted = min(rewards, most_rows(d, n_arms))
        return 8.0 * rewards * (2 * d + n_arms + 8) + fitted * (_DICTIONARY_BYTES + 32.0 * (d + 3 * n_arms))


class UpliftSpec(_BatchSpec):
    """Each arm's effect, from a stack of regressions that allow for the logging policy."""

    kind: Literal["uplift"] = "uplift"

    def build(self, setup: Setup, rng: np.random.Generator) -> Model:
        if setup.catalogue.items:
            return ItemUpliftModel(setup, rng)
        return BatchModel(setup, learn_uplift, Uplift, rng)


class TreeSpec(_BatchSpec):
    """A few rules that can be read, from doubly robust scores."""

    kind: Literal["tree"] = "tree"
    depth: Annotated[int, Field(ge=1, le=3)] = 3
    """The most conditions that lead to a leaf."""

    def check(self, outline: Outline, cache: Cache) -> None:
        if outline.items and len(outline.items.ids) > MAX_ARMS:
            raise InputError(
                f"each leaf names an arm, so it takes at most {MAX_ARMS} items, and there are "
                f"{len(outline.items.ids):,}. Use uplift."
            )

    def build(self, setup: Setup, rng: np.random.Generator) -> Model:
        model = ListedItems if setup.catalogue.items else BatchModel
        return model(setup, partial(learn_tree, self.depth), PolicyTree, rng)


@dataclass
class BatchState:
    rows: Rows | ItemRows
    waiting: Annotated[int, Within(0, "n + 1")]  # the latest rows, which the fit has not seen
    seed: Annotated[int, Within(0)]
    fit: Uplift | PolicyTree | ItemUplift | None
    flagged: Annotated[Ints, Shape("flags")]  # of items: see `flagged_keys`


class BatchModel(Model):
    """`update` only keeps its rows. The next `refit` learns from them."""

    reads_propensities = True

    def __init__(self, setup: Setup, learn: Learner, kind: type, rng: np.random.Generator) -> None:
        """`kind` is the type of what `learn` returns."""
        super().__init__(setup.catalogue, d=setup.n_features, flags=0)
        self._learn = learn
        self._kind = kind
        self._seed = int(rng.integers(2**63))
        self._flagged = np.zeros(0, np.int64)
        self._batches: list[Any] = [Rows.none(setup.n_features, setup.n_arms)]
        self._n_fitted = self._waiting = 0
        self.fitted: Any = None

    def _rows_of(self, logged: Logged) -> Any:
        return Rows.of(logged)

    def _expected(self, offers: Offers) -> Floats:
        return np.ascontiguousarray(offers.by_slot(self.fitted.predict(offers.contexts)))

    def fit(self, logged: Logged) -> None:
        self._batches = [self._rows_of(logged)]
        self._waiting = len(logged)
        self.refit()

    def update(self, logged: Logged) -> None:
        self._batches.append(
            self._rows_of(logged).take(np.arange(len(logged)))
        )  # a copy, safe from the caller
        self._waiting += len(logged)

    def refit(self, only_if_stale: bool = False) -> None:
        """A fit is stale once its rows have grown by a share, so that refits cost a constant time for each row."""
        if self._waiting >= (max(REFIT_GROWTH * self._n_fitted, FEWEST_NEW_ROWS) if only_if_stale else 1):
            rows = self._rows()
            with threadpool_limits(1):  # so that a fit is the same on any number of cores
                self.fitted = self._learn(rows, np.random.default_rng(self._seed))
            self._n_fitted, self._waiting = rows.size, 0

    def _rows(self) -> Any:
        if len(self._batches) > 1:
            self._batches = [self._batches[0]._make(map(np.concatenate, zip(*self._batches, strict=True)))]
        return self._batches[0]

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        nothing = np.zeros((len(offers), offers.width))
        return Prediction(nothing if self.fitted is None else self._expected(offers), nothing)

    def to_state(self) -> BatchState:
        return BatchState(self._rows(), self._waiting, self._seed, self.fitted, self._flagged)

    def adopt(self, state: BatchState) -> None:
        require(type(state.rows) is type(self._batches[0]) and isinstance(state.fit, self._kind | None))
        self._batches = [state.rows]
        self._n_fitted, self._waiting = state.rows.size - state.waiting, state.waiting
        self._seed = state.seed
        self._flagged = state.flagged
        self.fitted = state.fit

    def training_rows(self) -> Floats:
        return np.asarray(self._rows().contexts)

    def freeze(self) -> None:
        rows = self._rows()
        if self.fitted is not None:
            self.fitted = self.fitted.without_rows(rows)
        self._batches = [rows.take(np.arange(0))]
        self._waiting = 0


class ItemUpliftModel(BatchModel):
    """`uplift` where the arms are items, which it knows by their features and ids."""

    def __init__(self, setup: Setup, rng: np.random.Generator) -> None:
        super().__init__(setup, learn_item_uplift, ItemUplift, rng)
        self._flagged = flagged_keys(setup.catalogue)
        d, m = setup.n_features, setup.catalogue.n_features + len(self._flagged)
        self.sizes |= {"m": m, "flags": len(self._flagged)}
        self._batches = [
            ItemRows(np.empty((0, d)), np.empty((0, m)), np.empty(0, np.int64), np.empty(0), np.empty(0))
        ]

    def _rows_of(self, logged: Logged) -> ItemRows:
        return ItemRows.of(logged, self._flagged)

    def _expected(self, offers: Offers) -> Floats:
        return expected_rewards(self.fitted, offers, self._flagged)


class ListedItems(BatchModel):
    """A model of fixed arms, used on items. A new item gets the mean score, and its outcomes are not learned."""

    def _places(self, offers: Offers) -> Ints:
        own = [self.catalogue.places.get(name, NO_ARM) for name in offers.catalogue.ids]
        return np.asarray(np.append(own, NO_ARM)[offers.arms])

    def _known(self, logged: Logged) -> Logged:
        logged = logged[self._places(logged.offers)[np.arange(len(logged)), logged.slots] != NO_ARM]
        return replace(logged, offers=Offers(logged.contexts, self.catalogue, self._places(logged.offers)))

    def fit(self, logged: Logged) -> None:
        super().fit(self._known(logged))

    def update(self, logged: Logged) -> None:
        super().update(self._known(logged))

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        every = super().predict(Offers(offers.contexts, self.catalogue), needs).mean
        mean = np.take_along_axis(np.column_stack([every, every.mean(axis=1)]), self._places(offers), axis=1)
        return Prediction(mean, np.zeros(mean.shape))
