"""Cross-fitted models of the reward and of the logging policy."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.learn.nuisance.folds import assign_folds, cross_fit
from cbandit.learn.nuisance.levels import arm_leanings, fixed_effects

_PENALTIES = np.logspace(0, 7, 8)
_ROWS_FOR_A_LINE = 20
_ROWS_FOR_TREES = 500
_MOST_ROWS = 60_000  # for trees and classifiers, whose time grows faster than their rows
_TREES = {"max_leaf_nodes": 15, "learning_rate": 0.2, "l2_regularization": 1.0, "n_iter_no_change": 5}
_ROW_WEIGHT = 0.3  # in logistic regression. It sets the penalty, whose keyword differs between versions
_MOST_PRODUCTS = 600  # arms times columns squared
_EVIDENCE = 3.0
"""The held-out log-likelihood that a model of the logging policy must gain over the arms' plain shares."""
_STILL_LEARNING = 1.25
"""A logger is taken for a rule if a quarter of the rows leave its model with this many times the loss."""


class Logger(NamedTuple):
    """An estimate of the logging policy."""

    propensities: Floats  # (n,): the logged action's probability
    chances: Floats | None  # (n, K), held out and not calibrated. None if no model beats the arms' shares
    follows_rule: bool


@dataclass(frozen=True)
class Models:
    """Predictions for each row of a log, from the rows of the other folds."""

    contexts: Floats  # (n, d)
    actions: Ints  # (n,)
    n_arms: int
    groups: Ints | None
    folds: Ints  # (n,)
    factors: Sequence[Ints] = ()  # each (n,): further columns to adjust for, with many levels
    counts: Ints | None = None  # (n,): how many identical rows each stands for

    def expected_rewards(self, rewards: Floats, rng: np.random.Generator) -> Floats:
        """(n, K): ridge regression shared by the arms, then for each arm, then trees on what is left."""
        scale = rewards.std() or 1.0
        predict = partial(self._regress, rewards / scale, rng)
        predictions = scale * cross_fit(self.folds, self.n_arms, predict)
        # A level's effect is noisy and unbiased, which clipping would undo.
        return predictions if self.factors else np.clip(predictions, rewards.min(), rewards.max())

    def propensities(self, rng: np.random.Generator) -> Floats:
        return self.logger(rng).propensities

    def logger(self, rng: np.random.Generator) -> Logger:
        """The best on held-out rows: the arms' shares, logistic regression with or without products, or trees."""
        if not self.contexts.shape[1] and not self.factors:
            return Logger(self._shares, None, False)
        classifiers = [partial(self._classify, self.x, rng, trees) for trees in (False, True)]
        if 0 < self.n_arms * self.contexts.shape[1] ** 2 <= _MOST_PRODUCTS:
            # They are many times the size of the log, so they are not kept.
            products = np.clip(PolynomialFeatures(include_bias=False).fit_transform(self.x), -12, 12)
            classifiers.append(partial(self._classify, products, rng, False))
        candidates = [cross_fit(self.folds, self.n_arms, partial(each, 1.0)) for each in classifiers]
        losses = [self._loss(chances) for chances in candidates]
        best, plain = int(np.argmin(losses)), -self.weights @ np.log(self._shares)
        if plain - losses[best] < _EVIDENCE:
            return Logger(self._shares, None, False)
        # A model of a random logger stops gaining from more rows. One of a rule goes on gaining, and what it
        # takes for chance is only its own ignorance. With fewer rows it could always fall back on the shares.
        follows_rule = plain > _STILL_LEARNING * losses[best] and (
            min(self._loss(cross_fit(self.folds, self.n_arms, partial(each, 0.25))) for each in classifiers)
            > _STILL_LEARNING * losses[best]
        )
        return Logger(self._calibrate(candidates[best]), candidates[best], bool(follows_rule))

    @cached_property
    def weights(self) -> Floats:
        return np.ones(len(self.actions)) if self.counts is None else self.counts.astype(np.float64)

    @cached_property
    def _shares(self) -> Floats:
        return np.asarray(np.bincount(self.actions, self.weights)[self.actions] / self.weights.sum())

    @cached_property
    def x(self) -> Floats:
        if not self.contexts.shape[1]:
            return np.zeros((len(self.contexts), 1))
        # One wild value would otherwise make a line's prediction wild.
        return np.asarray(np.clip(StandardScaler().fit_transform(self.contexts), -6, 6))

    def _regress(self, y: Floats, rng: np.random.Generator, train: Bools, test: Bools) -> Floats:
        x, weights, actions = self.x, self.weights[train], self.actions[train]
        seen, wanted = x[train], x[test]
        columns = np.column_stack([seen, np.eye(self.n_arms)[actions], y[train]])
        columns -= (centre := np.average(columns, axis=0, weights=weights))
        # With the levels' means taken out of both sides, the line is that of the joint fit (Frisch and Waugh).
        effects = fixed_effects(self.factors, columns, self.weights, train)
        columns -= effects[train]
        shared = self._line(columns[:, :-1], columns[:, -1], weights)
        left = columns[:, -1] - shared.predict(columns[:, :-1])
        slopes, levels = np.split(shared.coef_, [x.shape[1]])
        base = shared.intercept_ + (centre + effects[test]) @ np.append(-shared.coef_, 1)
        predictions: Floats = (base + wanted @ slopes)[:, None] + levels

        for arm in range(self.n_arms):
            rows = actions == arm
            if weights[rows].sum() >= _ROWS_FOR_A_LINE:
                own = self._line(seen[rows], left[rows], weights[rows])
                left[rows] -= own.predict(seen[rows])
                predictions[:, arm] += own.predict(wanted)

        if weights.sum() >= _ROWS_FOR_TREES and self.contexts.shape[1]:
            trees = HistGradientBoostingRegressor(categorical_features=[0], **_TREES)
            some = _capped(train, rng)
            inputs = np.column_stack([self.actions[some], x[some]])
            counts = self.weights[some]
            if (watched := self._watched(some, counts, rng)).any():
                self._grow(trees, inputs, left[some[train]], counts, watched, rng)
                if max(trees.validation_score_) > trees.validation_score_[0] * 0.995:
                    for arm in range(self.n_arms):
                        predictions[:, arm] += trees.predict(
                            np.column_stack([np.full(len(wanted), arm), wanted])
                        )
        return predictions

    def _line(self, x: Floats, y: Floats, weights: Floats) -> Any:
        if self.counts is None:
            return RidgeCV(_PENALTIES).fit(x, y)
        # Leaving one row out would leave out all that it stands for. So many rows need little shrinking.
        return Ridge(_PENALTIES[1], solver="svd").fit(x, y, weights)

    def _classify(
        self, columns: Floats, rng: np.random.Generator, trees: bool, share: float, train: Bools, test: Bools
    ) -> Floats:
        """From a share of the training rows."""
        train, weights = _capped(train, rng), self.weights
        if share < 1:
            weights = rng.binomial(weights.astype(np.int64), share).astype(np.float64)
            train = train & (weights > 0)
        actions, counts = self.actions[train], weights[train]
        chances = np.zeros((test.sum(), self.n_arms))
        if len(np.unique(actions)) < 2:
            return chances
        # Halves stand in for the folds where only one fold trains.
        parts = self.folds if self.folds.max() > 1 else self.folds + 2 * rng.integers(2, size=len(train))
        leanings = [arm_leanings(f, self.actions, self.n_arms, weights, parts, train) for f in self.factors]
        x = np.hstack([columns, *leanings])
        watched = self._watched(train, counts, rng)
        watched *= np.isin(actions, actions[watched < counts])
        if trees and watched.any():
            model = HistGradientBoostingClassifier(**_TREES)
            self._grow(model, x[train], actions, counts, watched, rng)
        else:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model = LogisticRegression().fit(x[train], actions, _ROW_WEIGHT * counts)
        chances[:, model.classes_] = model.predict_proba(x[test])
        return chances

    def _watched(self, train: Bools, counts: Floats, rng: np.random.Generator) -> Floats:
        """How much of each training row's count is kept back to decide when trees stop growing."""
        if self.counts is not None and self.groups is None:
            return rng.binomial(counts.astype(np.int64), 0.2).astype(np.float64)
        groups = None if self.groups is None else self.groups[train]
        return counts * np.equal(assign_folds(self.actions[train], groups, 5, rng), 1)

    def _grow(
        self,
        trees: Any,
        x: Floats,
        y: Floats | Ints,
        counts: Floats,
        watched: Floats,
        rng: np.random.Generator,
    ) -> None:
        trees.set_params(early_stopping=True, random_state=int(rng.integers(2**31)))
        fit, watch, weights = watched < counts, watched > 0, {}
        if self.counts is not None:
            trees.set_params(min_samples_leaf=int(np.ceil(trees.min_samples_leaf / counts.mean())))
            weights = {"sample_weight": (counts - watched)[fit], "sample_weight_val": watched[watch]}
        trees.fit(x[fit], y[fit], X_val=x[watch], y_val=y[watch], **weights)

    def _loss(self, chances: Floats) -> float:
        """An arm with a single row is unknown to the model that scores it. That row counts as under the shares."""
        own = chances[np.arange(len(chances)), self.actions]
        return float(-self.weights @ np.log(np.where(own > 0, own, self._shares)))

    def _calibrate(self, chances: Floats) -> Floats:
        """Isotonic regression of each arm on its held-out chance, so that an arm's weights add up to the rows
        in which it is ever seen."""
        calibrated = np.empty(len(self.actions))
        for arm in np.unique(self.actions):
            taken = self.actions == arm
            rates = IsotonicRegression().fit_transform(
                chances[:, arm], 1.0 * taken, sample_weight=self.weights
            )
            calibrated[taken] = rates[taken]
        return calibrated


def _capped(rows: Bools, rng: np.random.Generator) -> Bools:
    """At most about _MOST_ROWS of the rows, at random."""
    count = int(rows.sum())
    return rows if count <= _MOST_ROWS else rows & (rng.random(len(rows)) < _MOST_ROWS / count)
