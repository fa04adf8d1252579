"""Defines `BatchModel`, which stores its rows and is fitted to all of them at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from cbandit.core.arrays import Floats, Ints
from cbandit.core.growth import Growth
from cbandit.core.offers import NO_ARM, Logged, Offers
from cbandit.core.prediction import Needs, Prediction
from cbandit.core.state import Shape, Sizes, Within, require
from cbandit.models.base import Model, Setup
from cbandit.models.uplift.forgetting import Tracking
from cbandit.models.uplift.items import ItemUplift
from cbandit.models.uplift.learner import Uplift
from cbandit.models.uplift.rows import ItemRows, Rows
from cbandit.models.uplift.timeline import Timeline
from cbandit.models.uplift.tree import PolicyTree
from cbandit.models.uplift.uncertainty import RowCounts

REFIT_GROWTH = 0.1  # a fit is stale once the rows have grown by this share
FEWEST_NEW_ROWS = 20  # and by at least this many

Learner = Callable[[Any, np.random.Generator], Any]
"""A function that fits `Rows` or `ItemRows`, and returns an `Uplift`, a `PolicyTree` or an `ItemUplift`."""


@dataclass
class BatchState:
    """What a batch model saves: its rows as well as its fit, so that it can be refitted later."""

    rows: Rows | ItemRows
    waiting: Annotated[int, Within(0, "n + 1")]  # how many of the latest rows the fit has not seen
    seed: Annotated[int, Within(0)]  # every refit starts from it, so the same rows give the same fit
    fit: Uplift | PolicyTree | ItemUplift | None
    flagged: Annotated[Ints, Shape("flags")]  # the keys of the items that have a one-hot feature
    counts: RowCounts | None
    # These two are kept by an `uplift` model that is served.
    timeline: Timeline | None = None
    tracking: Annotated[Tracking | None, Sizes()] = None


def joined(parts: list[Any]) -> Any:
    """Concatenate named tuples of arrays, field by field. A field that is None stays so."""
    if len(parts) == 1:
        return parts[0]
    fields = zip(*parts, strict=True)
    return parts[0]._make(None if field[0] is None else np.concatenate(field) for field in fields)


class BatchModel(Model):
    """A model that is fitted to all its rows at once. `update` only stores rows, and `refit` learns from them."""

    reads_propensities = True

    def __init__(self, setup: Setup, learn: Learner, fit_type: type, rng: np.random.Generator) -> None:
        """`fit_type` is the type that `learn` returns, against which a saved fit is checked."""
        super().__init__(setup.catalogue, d=setup.n_features, flags=0)
        self._learn = learn
        self._fit_type = fit_type
        self._seed = int(rng.integers(2**63))
        self._flagged = np.zeros(0, np.int64)
        self._batches: list[Any] = [Rows.empty(setup.n_features, setup.n_arms)]
        self._n_fitted = self._n_new = 0
        self.fitted: Any = None
        self._counts: RowCounts | None = None

    def _rows_of(self, logged: Logged) -> Any:
        return Rows.of(logged)

    def _expected_rewards(self, offers: Offers) -> Floats:
        return np.ascontiguousarray(offers.by_slot(self.fitted.predict(offers.contexts)))

    def _sds(self, offers: Offers) -> Floats:
        assert self._counts
        return self._counts.sds(offers.arms)

    def fit(self, logged: Logged) -> None:
        self._batches = [self._rows().take(np.arange(0))]
        self._n_fitted = self._n_new = 0
        self.fitted = None
        self.update(logged)
        self.refit()

    def inherit(self, smaller: Self, growth: Growth) -> None:
        self._seed = smaller._seed
        self._batches = [smaller._rows().widened(growth)]
        self._n_new = self._batches[0].size
        self.refit()

    def update(self, logged: Logged) -> None:
        # `take` makes a copy, since the caller may reuse its arrays.
        self._batches.append(self._rows_of(logged).take(np.arange(len(logged))))
        self._n_new += len(logged)

    def refit(self, only_if_stale: bool = False) -> None:
        """Fit all the rows again, if some are new.

        With `only_if_stale`, it waits until they have grown by a fixed share, so the amortised cost of a row is
        constant.
        """
        rows_needed = max(REFIT_GROWTH * self._n_fitted, FEWEST_NEW_ROWS) if only_if_stale else 1
        if self._n_new >= rows_needed:
            rows = self._rows()
            with threadpool_limits(1):  # so that a fit is the same on any number of cores
                self.fitted = self._fit_rows(rows, np.random.default_rng(self._seed))
            self._counts = RowCounts.of(rows.keys, rows.rewards)
            self._n_fitted = rows.size
            self._n_new = 0

    def _fit_rows(self, rows: Any, rng: np.random.Generator) -> Any:
        return self._learn(rows, rng)

    def _rows(self) -> Any:
        """Join the stored batches into one, and return it."""
        self._batches = [joined([batch for batch in self._batches if batch.size] or self._batches[:1])]
        return self._batches[0]

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        zeros = np.zeros((len(offers), offers.width))
        if self.fitted is None:
            return Prediction(zeros, zeros)
        return Prediction(self._expected_rewards(offers), self._sds(offers) if needs.sd else zeros)

    @property
    def novelty(self) -> Floats | None:
        return None if self.catalogue.items or not self._counts else self._counts.novelty(len(self.catalogue))

    def to_state(self) -> BatchState:
        return BatchState(self._rows(), self._n_new, self._seed, self.fitted, self._flagged, self._counts)

    def adopt(self, state: BatchState) -> None:
        require(type(state.rows) is type(self._batches[0]) and isinstance(state.fit, self._fit_type | None))
        self._batches = [state.rows]
        self._n_fitted = state.rows.size - state.waiting
        self._n_new = state.waiting
        self._seed = state.seed
        self._flagged = state.flagged
        self.fitted = state.fit
        self._counts = state.counts
        if state.fit is not None and state.counts is None:
            self._counts = RowCounts.of(state.rows.keys, state.rows.rewards)
        if self._counts and isinstance(state.rows, Rows):
            require(0 <= self._counts.keys.min() <= self._counts.keys.max() < len(self.catalogue))

    def training_rows(self) -> Floats:
        return np.asarray(self._rows().contexts)

    def freeze(self) -> None:
        rows = self._rows()
        if self.fitted is not None:
            self.fitted = self.fitted.without_rows(rows)
        self._batches = [rows.take(np.arange(0))]
        self._n_new = 0


class ItemsAsFixedArms(BatchModel):
    """A batch model that treats the items of its first catalogue as fixed arms.

    Any other item is predicted by the mean over those arms, and rows in which it was chosen are not learned from.
    """

    def _arms_of(self, offers: Offers) -> Ints:
        """Return the fixed arm of each offered item, (n, width). It is NO_ARM for a new item or an empty slot."""
        arms = [self.catalogue.places.get(name, NO_ARM) for name in offers.catalogue.ids]
        return np.asarray(np.append(arms, NO_ARM)[offers.arms])

    def _known(self, logged: Logged) -> Logged:
        """Keep the rows whose chosen item is a fixed arm, and express their offers in those arms."""
        chosen = self._arms_of(logged.offers)[np.arange(len(logged)), logged.slots]
        logged = logged[chosen != NO_ARM]
        return replace(logged, offers=Offers(logged.contexts, self.catalogue, self._arms_of(logged.offers)))

    def update(self, logged: Logged) -> None:
        super().update(self._known(logged))

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        by_arm = super().predict(Offers(offers.contexts, self.catalogue), Needs()).mean
        arms = self._arms_of(offers)
        # NO_ARM is -1, so it picks the extra last column.
        with_fallback = np.column_stack([by_arm, by_arm.mean(axis=1)])
        mean = np.take_along_axis(with_fallback, arms, axis=1)
        return Prediction(mean, self._counts.sds(arms) if self._counts else np.zeros(mean.shape))
