"""Cross-fitted models of the reward and of the logging policy."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import StandardScaler

from cbandit.analysis.offpolicy.folds import assign_folds, cross_fit
from cbandit.arrays import Bools, Floats, Ints

_PENALTIES = np.logspace(0, 7, 8)
_ROWS_FOR_A_LINE = 20
_ROWS_FOR_TREES = 500
_MOST_ROWS = 60_000  # for trees and classifiers, whose time grows faster than their rows
_TREES = {"max_leaf_nodes": 15, "learning_rate": 0.2, "l2_regularization": 1.0, "n_iter_no_change": 5}
_EVIDENCE = 3.0
"""The held-out log-likelihood that a model of the logging policy must gain over the arms' plain shares."""


@dataclass(frozen=True)
class Models:
    """Predictions for each row of a log, from the rows of the other folds."""

    contexts: Floats  # (n, d)
    actions: Ints  # (n,)
    n_arms: int
    groups: Ints | None
    folds: Ints  # (n,)

    def expected_rewards(self, rewards: Floats, rng: np.random.Generator) -> Floats:
        """(n, K): ridge regression shared by the arms, then for each arm, then trees on what is left."""
        scale = rewards.std() or 1.0
        predict = partial(self._regress, self._standardised(), rewards / scale, rng)
        return np.clip(scale * cross_fit(self.folds, self.n_arms, predict), rewards.min(), rewards.max())

    def propensities(self, rng: np.random.Generator) -> Floats:
        """(n,): the logged action's probability, from the best of three models on held-out rows."""
        rows = np.arange(len(self.actions))
        shares = np.bincount(self.actions)[self.actions] / len(rows)
        if not self.contexts.shape[1]:
            return shares
        x = self._standardised()
        candidates = [
            cross_fit(self.folds, self.n_arms, partial(self._classify, x, trees, rng))
            for trees in (False, True)
        ]
        # An arm with a single row is unknown to the model that scores it. That counts for neither side.
        chances = [np.where(c[rows, self.actions] > 0, c[rows, self.actions], shares) for c in candidates]
        gains = [np.log(chance / shares).sum() for chance in chances]
        if max(gains) < _EVIDENCE:
            return shares
        return _calibrate(candidates[int(np.argmax(gains))], self.actions)

    def _standardised(self) -> Floats:
        if not self.contexts.shape[1]:
            return np.zeros((len(self.contexts), 1))
        # One wild value would otherwise make a line's prediction wild.
        return np.asarray(np.clip(StandardScaler().fit_transform(self.contexts), -6, 6))

    def _regress(self, x: Floats, y: Floats, rng: np.random.Generator, train: Bools, test: Bools) -> Floats:
        seen, actions, wanted = x[train], self.actions[train], x[test]
        arms = np.eye(self.n_arms)
        inputs = np.hstack([seen, arms[actions]])
        shared = RidgeCV(_PENALTIES).fit(inputs, y[train])
        left = y[train] - shared.predict(inputs)
        slopes, levels = np.split(shared.coef_, [x.shape[1]])
        predictions: Floats = shared.intercept_ + (wanted @ slopes)[:, None] + levels

        for arm in range(self.n_arms):
            rows = actions == arm
            if rows.sum() >= _ROWS_FOR_A_LINE:
                own = RidgeCV(_PENALTIES).fit(seen[rows], left[rows])
                left[rows] -= own.predict(seen[rows])
                predictions[:, arm] += own.predict(wanted)

        if len(seen) >= _ROWS_FOR_TREES:
            trees = HistGradientBoostingRegressor(categorical_features=[0], **_TREES)
            some = _capped(train, rng)
            inputs = np.column_stack([self.actions[some], x[some]])
            self._grow(trees, inputs, left[some[train]], self._watched(some, rng), rng)
            if max(trees.validation_score_) > trees.validation_score_[0] * 0.995:
                for arm in range(self.n_arms):
                    predictions[:, arm] += trees.predict(np.column_stack([np.full(len(wanted), arm), wanted]))
        return predictions

    def _classify(
        self, x: Floats, trees: bool, rng: np.random.Generator, train: Bools, test: Bools
    ) -> Floats:
        train = _capped(train, rng)
        actions = self.actions[train]
        watched = self._watched(train, rng)
        watched &= np.isin(actions, actions[~watched])
        chances = np.zeros((test.sum(), self.n_arms))
        if np.ptp(actions) == 0:
            return chances
        if trees and watched.any():
            model = HistGradientBoostingClassifier(**_TREES)
            self._grow(model, x[train], actions, watched, rng)
        else:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model = LogisticRegression(C=0.3).fit(x[train], actions)
        chances[:, model.classes_] = model.predict_proba(x[test])
        return chances

    def _watched(self, train: Bools, rng: np.random.Generator) -> Bools:
        """The training rows that are kept back to decide when trees stop growing."""
        groups = None if self.groups is None else self.groups[train]
        return np.equal(assign_folds(self.actions[train], groups, 5, rng), 1)

    @staticmethod
    def _grow(trees: Any, x: Floats, y: Floats | Ints, watched: Bools, rng: np.random.Generator) -> None:
        trees.set_params(early_stopping=True, random_state=int(rng.integers(2**31)))
        trees.fit(x[~watched], y[~watched], X_val=x[watched], y_val=y[watched])


def _capped(rows: Bools, rng: np.random.Generator) -> Bools:
    """At most about _MOST_ROWS of the rows, at random."""
    count = int(rows.sum())
    return rows if count <= _MOST_ROWS else rows & (rng.random(len(rows)) < _MOST_ROWS / count)


def _calibrate(chances: Floats, actions: Ints) -> Floats:
    """Isotonic regression of each arm on its held-out chance, so that an arm's weights add up to the rows
    in which it is ever seen. Where it is never seen they fall short, and the overlap check says so."""
    calibrated = np.empty(len(actions))
    for arm in np.unique(actions):
        taken = actions == arm
        calibrated[taken] = IsotonicRegression().fit_transform(chances[:, arm], taken.astype(float))[taken]
    return calibrated
