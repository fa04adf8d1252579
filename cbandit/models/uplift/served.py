"""Defines the `uplift` models, for fixed arms and for items. Once served, they forget as far as the evidence says.

A model counts as served from its first `update`, or from a `fit` to rows that come with `times`. A log's evaluation
gives none, since it scores a policy on the early rows as well as on the late ones.
"""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.features import BLOCK_KINDS, Kind, Layout
from cbandit.core.growth import Growth
from cbandit.core.offers import Logged, Offers
from cbandit.core.state import require
from cbandit.models.base import Setup
from cbandit.models.items.keys import flagged_keys, keys_of
from cbandit.models.uplift.batch import BatchModel, BatchState, Learner, joined
from cbandit.models.uplift.forgetting import (
    Tracking,
    item_weights,
    learn_with_forgetting,
    linear_part,
    remainders,
)
from cbandit.models.uplift.items import ItemUplift, expected_rewards, learn_item_uplift
from cbandit.models.uplift.learner import Uplift, learn_uplift
from cbandit.models.uplift.logging_policy import reconstruct_own_policy
from cbandit.models.uplift.ramps import Ramps
from cbandit.models.uplift.rows import ItemRows, Rows
from cbandit.models.uplift.timeline import Timeline

_ROWS_AT_ONCE = 1 << 14


class _ForgettingModel(BatchModel):
    """A batch model that keeps a `Timeline` of its rows, once it is served."""

    def __init__(self, setup: Setup, learn: Learner, fit_type: type, rng: np.random.Generator) -> None:
        super().__init__(setup, learn, fit_type, rng)
        self._timelines: list[Timeline] = []  # of the same rows as `_batches`, or empty
        self._n_arms = 0 if setup.catalogue.items else setup.n_arms  # that the timeline has probabilities for

    @abstractmethod
    def _annotate(self, rows: Any, timeline: Timeline) -> None:
        """Write into the timeline of some new rows what the present fit, which has not seen them, makes of them."""

    @abstractmethod
    def _fit_with_forgetting(
        self, rows: Any, timeline: Timeline, rng: np.random.Generator
    ) -> tuple[Any, Floats]:
        """Return a new fit to the rows, and each row's weight in it."""

    def fit(self, logged: Logged) -> None:
        self._timelines = []
        super().fit(logged)

    def update(self, logged: Logged) -> None:
        if self.fitted is not None and not self._timelines:
            self._timelines = [Timeline.of(self._rows().size, None, self._n_arms)]
        if self._timelines or (logged.times is not None and not self._n_new):
            self._timelines.append(Timeline.of(len(logged), logged.times, self._n_arms))
        super().update(logged)

    def inherit(self, smaller: Self, growth: Growth) -> None:
        if smaller._timelines:
            self._timelines = [smaller._annotated_timeline().with_arms(self._n_arms)]
        super().inherit(smaller, growth)

    def _annotated_timeline(self) -> Timeline:
        """Return a copy of the timeline, in which any rows that wait for a refit have become a batch."""
        timeline = Timeline._make(field.copy() for field in joined(self._timelines))
        if self.fitted is not None and self._n_new:
            new = slice(self._n_fitted, None)
            timeline.batches[new] = timeline.batches.max() + 1
            self._annotate(self._rows().take(new), Timeline._make(field[new] for field in timeline))
        return timeline

    def _fit_rows(self, rows: Any, rng: np.random.Generator) -> Any:
        if not self._timelines:
            return super()._fit_rows(rows, rng)
        timeline = self._annotated_timeline()
        fit, weights = self._fit_with_forgetting(rows, timeline, rng)
        earlier = slice(self._n_fitted or None)
        self.kept_share = min(float(weights[earlier].sum() / (timeline.weights[earlier].sum() or 1.0)), 1.0)
        self._timelines = [timeline._replace(weights=weights)]
        return fit

    def to_state(self) -> BatchState:
        return replace(super().to_state(), timeline=joined(self._timelines) if self._timelines else None)

    def adopt(self, state: BatchState) -> None:
        super().adopt(state)
        require(not state.timeline or state.timeline.probabilities.shape[1] == self._n_arms)
        self._timelines = [state.timeline] if state.timeline else []

    def freeze(self) -> None:
        super().freeze()
        self._timelines = []


def _chunks(n_rows: int) -> list[slice]:
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, n_rows, _ROWS_AT_ONCE)]


class UpliftModel(_ForgettingModel):
    """The `uplift` model for fixed arms. See forgetting.py for what it predicts once it is served."""

    def __init__(self, setup: Setup, rng: np.random.Generator) -> None:
        self._layout = Layout.of(setup.feature_names)
        super().__init__(setup, partial(learn_uplift, layout=self._layout), Uplift, rng)
        self._tracking: Tracking | None = None
        self._ramps = Ramps.none(setup.n_features)

    def fit(self, logged: Logged) -> None:
        self._tracking = None
        self._ramps = Ramps.none(self.sizes["d"])
        super().fit(logged)

    def inherit(self, smaller: Self, growth: Growth) -> None:
        self._ramps = smaller._ramps.widened(growth)
        super().inherit(smaller, growth)

    def _extended_ramps(self) -> Ramps:
        """Return the terms, with any for new features. Those come from the new rows, which alone have them."""
        new = self._rows().take(slice(self._n_fitted if self._ramps.considered.any() else 0, None))
        # Codes have no order, and the components of texts and vectors are too many and too weak to track one by one.
        usable = np.ones(self.sizes["d"], bool)
        usable[np.flatnonzero(self._layout.mask(Kind.CODE, *BLOCK_KINDS))] = False
        return self._ramps.extended(new.contexts, new.arms, new.rewards, new.n_arms, usable)

    def _predict_in_parts(self, fit: Uplift, ramps: Ramps, rows: Rows) -> tuple[Floats, Floats]:
        """Return a fit's (n, K) predictions for some rows, and their `Timeline.remainders`.

        The linear part is found afresh, since at a new level or column any of the prediction may be linear.
        """
        weights = linear_part(fit, ramps, self._rows().contexts)
        predictions, by_arm = np.empty((2, *rows.offered.shape))
        for chunk in _chunks(rows.size):
            predictions[chunk] = fit.predict(rows.contexts[chunk])
            by_arm[chunk] = predictions[chunk] - ramps(rows.contexts[chunk]) @ weights
        return predictions, remainders(by_arm, fit.mix, rows.arms)

    def _annotate(self, rows: Rows, timeline: Timeline) -> None:
        if not self._tracking:
            return
        means, timeline.remainders[:] = self._predict_in_parts(self.fitted, self._extended_ramps(), rows)
        sds = np.empty(means.shape)
        for chunk in _chunks(rows.size):
            means[chunk] += self._tracking.shifts(rows.contexts[chunk])
            sds[chunk] = self._tracking.sds(rows.contexts[chunk])
        novelty = self.novelty
        assert novelty is not None
        timeline.probabilities[:] = reconstruct_own_policy(rows, means, sds, novelty)

    def _fit_with_forgetting(
        self, rows: Rows, timeline: Timeline, rng: np.random.Generator
    ) -> tuple[Uplift, Floats]:
        self._ramps = self._extended_ramps()
        fit, self._tracking, weights = learn_with_forgetting(rows, timeline, self._ramps, self._layout, rng)
        if not timeline.batches.any():  # no earlier fit has predicted these rows, so this one has to
            timeline.remainders[:, 0] = weights * self._predict_in_parts(fit, self._ramps, rows)[1].sum(
                axis=1
            )
        return fit, weights

    def _expected_rewards(self, offers: Offers) -> Floats:
        means = super()._expected_rewards(offers)
        return means + offers.by_slot(self._tracking.shifts(offers.contexts)) if self._tracking else means

    def _sds(self, offers: Offers) -> Floats:
        if not self._tracking:
            return super()._sds(offers)
        return np.ascontiguousarray(offers.by_slot(self._tracking.sds(offers.contexts)))

    def to_state(self) -> BatchState:
        return replace(super().to_state(), tracking=self._tracking)

    def adopt(self, state: BatchState) -> None:
        super().adopt(state)
        self._tracking = state.tracking
        if state.tracking:
            self._ramps = state.tracking.ramps


class ItemUpliftModel(_ForgettingModel):
    """The `uplift` model where the arms are items, which it knows by their features and ids."""

    def __init__(self, setup: Setup, rng: np.random.Generator) -> None:
        layout = Layout.of(setup.feature_names)
        item_layout = Layout.of(setup.catalogue.feature_names)
        super().__init__(
            setup, partial(learn_item_uplift, layout=layout, item_layout=item_layout), ItemUplift, rng
        )
        self._flagged = flagged_keys(setup.catalogue)
        d, m = setup.n_features, setup.catalogue.n_features + len(self._flagged)
        self.sizes |= {"m": m, "flags": len(self._flagged)}
        self._batches = [
            ItemRows(np.empty((0, d)), np.empty((0, m)), np.empty(0, np.int64), np.empty(0), np.empty(0))
        ]

    def _rows_of(self, logged: Logged) -> ItemRows:
        return ItemRows.of(logged, self._flagged)

    def _annotate(self, rows: ItemRows, timeline: Timeline) -> None:
        fit = self.fitted
        for chunk in _chunks(rows.size):
            part = rows.take(chunk)
            shared = fit.main_effect(part.contexts)
            predicted = fit.predict(part.contexts, part.options[:, None], part.keys[:, None])[:, 0]
            timeline.remainders[chunk] = np.column_stack([shared, predicted - shared])

    def _fit_with_forgetting(
        self, rows: ItemRows, timeline: Timeline, rng: np.random.Generator
    ) -> tuple[ItemUplift, Floats]:
        weights = item_weights(rows.rewards, timeline)
        return self._learn(rows._replace(relevance=weights).take(np.flatnonzero(weights)), rng), weights

    def _expected_rewards(self, offers: Offers) -> Floats:
        return expected_rewards(self.fitted, offers, self._flagged)

    def _sds(self, offers: Offers) -> Floats:
        assert self._counts
        return self._counts.sds(keys_of(offers.catalogue)[offers.arms])
