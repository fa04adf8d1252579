"""Fits a twin's reward model, and chooses its kind by cross-validation so that it favours no one kind of policy.

Each `fit_` function returns the rewards, and a report with the chosen model's name and every candidate's score.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from cbandit.core.arrays import Floats, Ints
from cbandit.models.uplift.learner import learn_uplift_with_held_out
from cbandit.models.uplift.rows import Rows
from cbandit.problems.twin.models import CLASS_LEARNERS, LEARNERS, Learner, Predictor, predict_each
from cbandit.problems.twin.rewards import (
    ClassSurface,
    MeanSurface,
    OneClass,
    Residuals,
    Rewards,
    TwoValues,
    calibrate,
)

Report = dict[str, Any]
_FEWEST_ERRORS = 2000  # the fewest residuals to draw for each arm of a log


@dataclass(frozen=True)
class Candidate:
    """One learner with its best hyperparameter setting."""

    learner: Learner
    setting: Any
    predictions: Floats  # of each row, by a model that was fitted without its fold

    def fit(self, X: Floats, Y: Floats, seed: int) -> Predictor:
        return next(self.learner.fit(X, Y, [self.setting], seed))


def _candidates(
    learners: Mapping[str, Learner], X: Floats, Y: Floats, folds: Ints, seed: int
) -> dict[str, Candidate]:
    """Cross-validate each learner's settings, and return the one of least squared error for each learner."""
    candidates = {}
    for name, learner in learners.items():
        predictions = np.zeros((len(learner.settings), *Y.shape))
        for fold in np.unique(folds):
            train, test = folds != fold, folds == fold
            models = learner.fit(X[train], Y[train], learner.settings, seed)
            predictions[:, test] = list(predict_each(models, X[test]))
        best = int(np.argmin([np.square(Y - predicted).sum() for predicted in predictions]))
        candidates[name] = Candidate(learner, learner.settings[best], predictions[best].copy())
    return candidates


def _choose(predictions: Mapping[str, Floats], Y: Floats, baseline: float) -> Report:
    """Report each model's R², which is 1 - its squared error / `baseline`, and the best. Ties go to the first."""
    errors = {name: float(np.square(Y - predicted).sum()) for name, predicted in predictions.items()}
    scores = {name: 1 - error / baseline if baseline else 0.0 for name, error in errors.items()}
    model = max(scores, key=scores.__getitem__)
    return {"model": model, "score": scores[model], "scores": scores}


def _total_sum_of_squares(Y: Floats) -> float:
    return float(np.square(Y - Y.mean(axis=0)).sum())


def fit_classes(X: Floats, Y: Floats, folds: Ints, seed: int) -> tuple[Rewards[ClassSurface], Report]:
    """Fit the rewards of a table of classes, in which exactly one arm pays 1 in each row."""
    candidates = _candidates(CLASS_LEARNERS, X, Y, folds, seed)
    calibrations = {
        name: _fit_calibration(candidate.predictions, Y) for name, candidate in candidates.items()
    }
    probabilities = {
        name: calibrate(candidates[name].predictions, *calibrations[name]) for name in candidates
    }
    report = _choose(probabilities, Y, _total_sum_of_squares(Y))
    name = report["model"]
    report["accuracy"] = float(np.mean(probabilities[name].argmax(axis=1) == Y.argmax(axis=1)))
    return Rewards(ClassSurface(candidates[name].fit(X, Y, seed), *calibrations[name]), OneClass()), report


def _fit_calibration(scores: Floats, Y: Floats) -> tuple[float, float]:
    """Return the floor and the power for `calibrate` that minimise the log loss.

    Underconfident scores would make the twin noisier than the data.
    """
    truth = Y == 1

    def loss(log_parameters: Floats) -> float:
        return float(-np.log(calibrate(scores, *np.exp(log_parameters))[truth] + 1e-12).mean())

    floor, power = np.exp(minimize(loss, np.array([-4.0, 0.0]), bounds=[(-12, 2), (-3, 5)], tol=1e-6).x)
    return float(floor), float(power)


def fit_columns(X: Floats, Y: Floats, folds: Ints, seed: int) -> tuple[Rewards[MeanSurface], Report]:
    """Fit the rewards of a table that has a reward column for each arm."""
    offsets = Y.mean(axis=0)
    candidates = _candidates(LEARNERS, X, Y - offsets, folds, seed)
    predictions = {name: candidate.predictions for name, candidate in candidates.items()}
    report = _choose(predictions, Y - offsets, _total_sum_of_squares(Y))
    chosen = candidates[report["model"]]
    surface = MeanSurface(offsets, chosen.fit(X, Y - offsets, seed), Y.min(), Y.max())
    return Rewards(surface, _noise(Y, lambda: Y - chosen.predictions)), report


def fit_log(rows: Rows, rng: np.random.Generator) -> tuple[Rewards[MeanSurface], Report]:
    """Fit the rewards of a log with the `uplift` model, which corrects for the logging policy.

    The report names the model "main" if it found no effects that depend on the context, and otherwise "uplift".
    """
    model, seen, counts, held_out, without_effects = learn_uplift_with_held_out(rows, rng)
    errors = seen.rewards - held_out

    def squared_error(predicted: Floats) -> float:
        return float(counts @ np.square(seen.rewards - predicted))

    def arm_means(values: Floats) -> Floats:
        return np.asarray(
            np.bincount(seen.arms, counts * values)[seen.arms] / np.bincount(seen.arms, counts)[seen.arms]
        )

    def errors_by_arm() -> Floats:
        """Resample each arm's own residuals into columns of one length, so that the arms' noise is independent.

        An arm with no rows draws from all the residuals.
        """
        columns = []
        for arm in range(rows.n_arms):
            weights = counts * (seen.arms == arm) if arm in seen.arms else counts
            columns.append(rng.choice(errors, max(len(errors), _FEWEST_ERRORS), p=weights / weights.sum()))
        return np.column_stack(columns)

    baseline = squared_error(arm_means(seen.rewards))
    predictions = {"main": without_effects}
    if model.effects.experts:
        predictions["uplift"] = held_out
    scores = {
        name: 1 - squared_error(predicted) / baseline if baseline else 0.0
        for name, predicted in predictions.items()
    }
    chosen = list(scores)[-1]
    report = {"model": chosen, "score": scores[chosen], "scores": scores}
    # The model winsorises the rewards, which lowers its mean. Adding the mean residual restores the log's.
    offsets = np.full(rows.n_arms, np.average(errors, weights=counts))
    surface = MeanSurface(offsets, model.predict, rows.rewards.min(), rows.rewards.max())
    return Rewards(surface, _noise(rows.rewards, errors_by_arm)), report


def _noise(rewards: Floats, errors: Callable[[], Floats]) -> TwoValues | Residuals:
    """Return two-valued noise if the rewards take two values, and otherwise the centred `errors()` to resample."""
    if len(np.unique(rewards)) == 2:
        return TwoValues(rewards.min(), rewards.max())
    residuals = errors()
    return Residuals(residuals - residuals.mean(axis=0))
