"""Cross-fits a log's nuisance models: a regression of the rewards, and a classifier that estimates the propensities."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.preprocessing import PolynomialFeatures

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.learn.levels import fit_shared_and_by_arm
from cbandit.learn.nuisance.extremes import standardised, with_real_extremes
from cbandit.learn.nuisance.folds import assign_folds, cross_fit
from cbandit.learn.nuisance.levels import encode_by_arm_shares, fixed_effects

_PENALTIES = np.logspace(0, 7, 8)  # the ridge penalties that cross-validation compares
_PENALTY_FOLDS = 12  # in which whole groups are held out to choose a ridge penalty
_ROWS_FOR_ARM_RIDGE = 20  # an arm with fewer training rows gets no regression of its own
_ROWS_FOR_TREES = 500  # with fewer training rows, the reward model has no trees
_MOST_ROWS = 60_000  # for trees and classifiers, whose time grows faster than their rows
_BOOSTING = {"max_leaf_nodes": 15, "learning_rate": 0.2, "l2_regularization": 1.0, "n_iter_no_change": 5}
# Logistic regression's penalty is set by this weight on every row, since its keyword differs between versions.
_ROW_WEIGHT = 0.3
_MOST_PRODUCTS = 600  # products of features are tried only if arms × features² is at most this
_LEAST_GAIN = 3.0
"""The held-out log-likelihood that a model of the logging policy must gain over the arms' overall shares."""
_RULE_LOSS_RATIO = 1.25
"""The logging policy counts as deterministic if training on a quarter of the rows multiplies the loss by over this."""


class LoggingPolicy(NamedTuple):
    """An estimate of the logging policy."""

    propensities: Floats  # (n,): the logged action's probability
    # (n, K): every arm's held-out probability, before calibration. None if no model beats the arms' overall shares.
    probabilities: Floats | None
    follows_rule: bool  # whether the policy seems to be deterministic


@dataclass(frozen=True)
class NuisanceModels:
    """A log's nuisance models. Each row is predicted by models that were trained on the other folds."""

    contexts: Floats  # (n, d)
    actions: Ints  # (n,)
    n_arms: int
    groups: Ints | None  # (n,): the rows of a group are held out together
    folds: Ints  # (n,)
    factors: Sequence[Ints] = ()  # each (n,): further columns to adjust for, which have many levels
    counts: Ints | None = None  # (n,): how many identical rows each stands for
    coded: Sequence[int] = ()  # the columns of `contexts` that hold the codes of many-levelled categories
    # The values, (n,), of any feature that was winsorised in `contexts`, as they were before. The key is its column.
    originals: Mapping[int, Floats] = field(default_factory=dict)

    def subset(self, rows: Ints) -> NuisanceModels:
        """Return the models of some of the rows, which keep their folds."""
        return NuisanceModels(
            self.contexts[rows],
            self.actions[rows],
            self.n_arms,
            None if self.groups is None else self.groups[rows],
            self.folds[rows],
            [levels[rows] for levels in self.factors],
            None if self.counts is None else self.counts[rows],
            self.coded,
            {feature: values[rows] for feature, values in self.originals.items()},
        )

    def expected_rewards(self, rewards: Floats, rng: np.random.Generator) -> Floats:
        """Predict every arm's reward in each row, (n, K).

        The model has three stages, each fitted to the residuals of the last: a ridge regression that the arms share, a
        ridge regression for each arm, and boosted trees.
        """
        scale = rewards.std() or 1.0
        x = self.x
        if measured := [column for column in range(self.contexts.shape[1]) if column not in self.coded]:
            originals = {measured.index(column): values for column, values in self.originals.items()}
            x = with_real_extremes(self.contexts[:, measured], originals, rewards / scale)
        predict = partial(self._regress, x, rewards / scale, rng)
        predictions = scale * cross_fit(self.folds, self.n_arms, predict)
        # The factors' fixed effects are noisy but unbiased, and clipping would bias them.
        return predictions if self.factors else np.clip(predictions, rewards.min(), rewards.max())

    def logging_policy(self, rng: np.random.Generator) -> LoggingPolicy:
        """Estimate the logging policy with the model that best predicts held-out actions.

        The candidates are the arms' overall shares, logistic regression with or without products of features, and
        boosted trees.
        """
        context_free = LoggingPolicy(self._shares, None, follows_rule=False)
        if not self.contexts.shape[1] and not self.factors:
            return context_free
        classifiers = [partial(self._classify, self.x, rng, use_trees) for use_trees in (False, True)]
        if 0 < self.n_arms * self.contexts.shape[1] ** 2 <= _MOST_PRODUCTS:
            # The products take many times the memory of the log, so they are not cached.
            products = np.clip(PolynomialFeatures(include_bias=False).fit_transform(self.x), -12, 12)
            classifiers.append(partial(self._classify, products, rng, False))

        def held_out(classifier: Callable[[float, Bools, Bools], Floats], share: float) -> Floats:
            return cross_fit(self.folds, self.n_arms, partial(classifier, share))

        candidates = [held_out(classifier, 1.0) for classifier in classifiers]
        losses = [self._log_loss(probabilities) for probabilities in candidates]
        best = int(np.argmin(losses))
        context_free_loss = -self.weights @ np.log(self._shares)
        if context_free_loss - losses[best] < _LEAST_GAIN:
            return context_free
        # A model of a random policy stops gaining from more rows. A model of a deterministic rule goes on gaining,
        # because what it takes for chance is only its ignorance of the rule. A model with fewer rows could always fall
        # back on the shares, so their loss must be over the threshold too.
        threshold = _RULE_LOSS_RATIO * losses[best]
        follows_rule = False
        if context_free_loss > threshold:
            loss_on_quarter = min(self._log_loss(held_out(classifier, 0.25)) for classifier in classifiers)
            follows_rule = loss_on_quarter > threshold
        return LoggingPolicy(self._calibrate(candidates[best]), candidates[best], follows_rule)

    @cached_property
    def weights(self) -> Floats:
        """How many decisions each row stands for, (n,)."""
        return np.ones(len(self.actions)) if self.counts is None else self.counts.astype(np.float64)

    @cached_property
    def _shares(self) -> Floats:
        """The share of the log that has each row's action, (n,)."""
        return np.asarray(np.bincount(self.actions, self.weights)[self.actions] / self.weights.sum())

    @cached_property
    def x(self) -> Floats:
        """The standardised contexts without their codes, or one column of zeros if there are no other features."""
        if self.contexts.shape[1] == len(self.coded):
            return np.zeros((len(self.contexts), 1))
        return standardised(np.delete(self.contexts, list(self.coded), axis=1))

    @cached_property
    def _codes(self) -> dict[int, Ints]:
        return {column: self.contexts[:, column].astype(np.int64) for column in self.coded}

    def _regress(self, x: Floats, y: Floats, rng: np.random.Generator, train: Bools, test: Bools) -> Floats:
        """Fit the reward model to the `train` rows, and predict every arm in the `test` rows."""
        weights = self.weights[train]
        actions = self.actions[train]
        groups = None if self.groups is None else self.groups[train]
        x_train, x_test = x[train], x[test]
        columns = np.column_stack([x_train, np.eye(self.n_arms)[actions], y[train]])
        centre = np.average(columns, axis=0, weights=weights)
        columns -= centre
        # Removing the fixed effects from both the inputs and y gives the slopes of the joint fit (Frisch and Waugh).
        effects = fixed_effects(self.factors, columns, self.weights, train)
        columns -= effects[train]
        shared = self._fit_ridge(columns[:, :-1], columns[:, -1], weights, groups)
        residuals = columns[:, -1] - shared.predict(columns[:, :-1])
        slopes, arm_effects = np.split(shared.coef_, [x.shape[1]])
        intercepts = shared.intercept_ + (centre + effects[test]) @ np.append(-shared.coef_, 1)
        predictions: Floats = (intercepts + x_test @ slopes)[:, None] + arm_effects

        if self.coded:
            codes = {column: levels[train] for column, levels in self._codes.items()}
            fits, residuals = fit_shared_and_by_arm(codes, actions, self.n_arms, residuals, weights)
            predictions += sum(fit(self.contexts[test]) for fit in fits)

        for arm in range(self.n_arms):
            rows = actions == arm
            if weights[rows].sum() >= _ROWS_FOR_ARM_RIDGE:
                arm_groups = None if groups is None else groups[rows]
                arm_ridge = self._fit_ridge(x_train[rows], residuals[rows], weights[rows], arm_groups)
                residuals[rows] -= arm_ridge.predict(x_train[rows])
                predictions[:, arm] += arm_ridge.predict(x_test)

        if weights.sum() >= _ROWS_FOR_TREES and self.contexts.shape[1]:
            trees = HistGradientBoostingRegressor(categorical_features=[0], **_BOOSTING)
            sampled = _subsample(train, rng)
            inputs = np.column_stack([self.actions[sampled], x[sampled]])
            counts = self.weights[sampled]
            validation_counts = self._validation_counts(sampled, counts, rng)
            if validation_counts.any():
                self._fit_trees(trees, inputs, residuals[sampled[train]], counts, validation_counts, rng)
                # A score is minus the validation loss, so the trees are used if they cut that loss by 0.5%.
                if max(trees.validation_score_) > trees.validation_score_[0] * 0.995:
                    for arm in range(self.n_arms):
                        arm_inputs = np.column_stack([np.full(len(x_test), arm), x_test])
                        predictions[:, arm] += trees.predict(arm_inputs)
        return predictions

    def _fit_ridge(self, x: Floats, y: Floats, weights: Floats, groups: Ints | None) -> Any:
        """Fit a ridge regression. Its penalty is chosen by the error on held-out groups, or on held-out rows."""
        if groups is not None:
            return Ridge(_penalty_for_groups(x, y, weights, groups)).fit(x, y, weights)
        if self.counts is None:
            return RidgeCV(_PENALTIES).fit(x, y)
        # Leaving out one weighted row would leave out every decision that it stands for. A log with so many decisions
        # needs little shrinkage, so a small fixed penalty will do.
        return Ridge(_PENALTIES[1], solver="svd").fit(x, y, weights)

    def _classify(
        self,
        columns: Floats,
        rng: np.random.Generator,
        use_trees: bool,
        share: float,
        train: Bools,
        test: Bools,
    ) -> Floats:
        """Fit a classifier of the actions to a random `share` of the `train` rows, and predict the `test` rows.

        It is boosted trees or a logistic regression. An arm that it never saw gets probability 0, and so does every
        arm if it saw only one.
        """
        train = _subsample(train, rng)
        weights = self.weights
        if share < 1:
            weights = rng.binomial(weights.astype(np.int64), share).astype(np.float64)
            train = train & (weights > 0)
        actions = self.actions[train]
        counts = weights[train]
        probabilities = np.zeros((test.sum(), self.n_arms))
        if len(np.unique(actions)) < 2:
            return probabilities
        # Target encoding needs two folds among the training rows. If they have only one, each fold is halved at random.
        folds = self.folds if self.folds.max() > 1 else self.folds + 2 * rng.integers(2, size=len(train))
        encoded_factors = [
            encode_by_arm_shares(levels, self.actions, self.n_arms, weights, folds, train)
            for levels in (*self.factors, *self._codes.values())
        ]
        x = np.hstack([columns, *encoded_factors])
        validation_counts = self._validation_counts(train, counts, rng)
        # An arm whose rows would all go to validation is trained on instead.
        validation_counts *= np.isin(actions, actions[validation_counts < counts])
        if use_trees and validation_counts.any():
            model = HistGradientBoostingClassifier(**_BOOSTING)
            self._fit_trees(model, x[train], actions, counts, validation_counts, rng)
        else:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model = LogisticRegression().fit(x[train], actions, _ROW_WEIGHT * counts)
        probabilities[:, model.classes_] = model.predict_proba(x[test])
        return probabilities

    def _validation_counts(self, train: Bools, counts: Floats, rng: np.random.Generator) -> Floats:
        """Set aside a fifth of the training data for early stopping. Returns how much of each row's count that is."""
        if self.counts is not None and self.groups is None:
            return rng.binomial(counts.astype(np.int64), 0.2).astype(np.float64)
        groups = None if self.groups is None else self.groups[train]
        return counts * np.equal(assign_folds(self.actions[train], groups, 5, rng), 1)

    def _fit_trees(
        self,
        trees: Any,
        x: Floats,
        y: Floats | Ints,
        counts: Floats,
        validation_counts: Floats,
        rng: np.random.Generator,
    ) -> None:
        """Fit boosted trees in place, with early stopping on the part of each row's count that is set aside."""
        trees.set_params(early_stopping=True, random_state=int(rng.integers(2**31)))
        train = validation_counts < counts
        validation = validation_counts > 0
        weights = {}
        if self.counts is not None:
            trees.set_params(min_samples_leaf=int(np.ceil(trees.min_samples_leaf / counts.mean())))
            weights = {
                "sample_weight": (counts - validation_counts)[train],
                "sample_weight_val": validation_counts[validation],
            }
        trees.fit(x[train], y[train], X_val=x[validation], y_val=y[validation], **weights)

    def _log_loss(self, probabilities: Floats) -> float:
        """Return the total log loss of the logged actions.

        An arm with a single row is unknown to the model that predicts that row, and gets probability 0. Such a row is
        scored by its arm's overall share instead.
        """
        propensities = probabilities[np.arange(len(probabilities)), self.actions]
        return float(-self.weights @ np.log(np.where(propensities > 0, propensities, self._shares)))

    def _calibrate(self, probabilities: Floats) -> Floats:
        """Return the logged actions' propensities, calibrated by an isotonic regression for each arm.

        Then an arm's inverse propensities sum to the number of rows in which its calibrated probability is above 0.
        """
        calibrated = np.empty(len(self.actions))
        for arm in np.unique(self.actions):
            taken = self.actions == arm
            rates = IsotonicRegression().fit_transform(
                probabilities[:, arm], 1.0 * taken, sample_weight=self.weights
            )
            calibrated[taken] = rates[taken]
        return calibrated


def _penalty_for_groups(x: Floats, y: Floats, weights: Floats, groups: Ints) -> float:
    """Return the ridge penalty that best predicts groups that are held out whole.

    Leaving out single rows would take each town's own level for a pattern, since its other rows share it.
    """
    folds = np.unique(groups, return_inverse=True)[1] % _PENALTY_FOLDS
    if not folds.any():
        return float(_PENALTIES[-1])
    table = np.column_stack([np.ones(len(y)), x, y - y.mean()])
    grams = [
        table[folds == fold].T * weights[folds == fold] @ table[folds == fold] for fold in np.unique(folds)
    ]
    total = np.sum(grams, axis=0)
    losses = np.zeros(len(_PENALTIES))
    for held_out in grams:
        gram = total - held_out
        means = gram[0, 1:] / gram[0, 0]
        scatter = gram[1:, 1:] - gram[0, 0] * np.outer(means, means)
        eigenvalues, vectors = np.linalg.eigh(scatter[:-1, :-1])
        slopes = (scatter[-1, :-1] @ vectors / (eigenvalues.clip(0) + _PENALTIES[:, None])) @ vectors.T
        # Each row of this, applied to a row of the table, gives one penalty's prediction error.
        errors = np.column_stack([means[-1] - slopes @ means[:-1], slopes, -np.ones(len(slopes))])
        losses += (errors @ held_out * errors).sum(axis=1)
    return float(_PENALTIES[losses.argmin()])


def _subsample(rows: Bools, rng: np.random.Generator) -> Bools:
    """Return the rows or, if there are more than _MOST_ROWS, a random sample of about that many."""
    count = int(rows.sum())
    return rows if count <= _MOST_ROWS else rows & (rng.random(len(rows)) < _MOST_ROWS / count)
