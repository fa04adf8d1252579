"""Choosing the reward surface by cross-validation, so that it flatters no one kind of policy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from cbandit.core.arrays import Floats, Ints
from cbandit.models.uplift.learner import checked_uplift
from cbandit.models.uplift.rows import Rows
from cbandit.problems.twin.models import (
    CLASS_LEARNERS,
    LEARNERS,
    Learner,
    Predictor,
    predict_each,
)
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
_FEWEST_ERRORS = 2000


@dataclass(frozen=True)
class Candidate:
    """The best setting of one learner."""

    learner: Learner
    setting: Any
    predictions: Floats  # of each row, by a model that was fitted without its fold

    def fit(self, X: Floats, Y: Floats, seed: int) -> Predictor:
        return next(self.learner.fit(X, Y, [self.setting], seed))


def _candidates(
    learners: Mapping[str, Learner], X: Floats, Y: Floats, folds: Ints, seed: int
) -> dict[str, Candidate]:
    """Each learner at its least squared error."""
    found = {}
    for name, learner in learners.items():
        predictions = np.zeros((len(learner.settings), *Y.shape))
        for fold in np.unique(folds):
            train, test = folds != fold, folds == fold
            models = learner.fit(X[train], Y[train], learner.settings, seed)
            predictions[:, test] = list(predict_each(models, X[test]))
        best = int(np.argmin([np.square(Y - predicted).sum() for predicted in predictions]))
        found[name] = Candidate(learner, learner.settings[best], predictions[best].copy())
    return found


def _choose(predictions: Mapping[str, Floats], Y: Floats, baseline: float) -> Report:
    """A score is the share of the baseline's squared error that a model removes. Ties go to the first."""
    errors = {name: float(np.square(Y - predicted).sum()) for name, predicted in predictions.items()}
    scores = {name: 1 - error / baseline if baseline else 0.0 for name, error in errors.items()}
    model = max(scores, key=scores.__getitem__)
    return {"model": model, "score": scores[model], "scores": scores}


def _spread(Y: Floats) -> float:
    return float(np.square(Y - Y.mean(axis=0)).sum())


def fit_classes(X: Floats, Y: Floats, folds: Ints, seed: int) -> tuple[Rewards[ClassSurface], Report]:
    """For a table in which one arm pays 1 in each row."""
    candidates = _candidates(CLASS_LEARNERS, X, Y, folds, seed)
    links = {name: _fit_link(candidate.predictions, Y) for name, candidate in candidates.items()}
    chances = {name: calibrate(candidates[name].predictions, *link) for name, link in links.items()}
    report = _choose(chances, Y, _spread(Y))
    name = report["model"]
    report["accuracy"] = float(np.mean(chances[name].argmax(axis=1) == Y.argmax(axis=1)))
    return Rewards(ClassSurface(candidates[name].fit(X, Y, seed), *links[name]), OneClass()), report


def _fit_link(scores: Floats, Y: Floats) -> tuple[float, float]:
    """The floor and the power with the least log loss. Unsure scores would make the twin too noisy."""
    truth = Y == 1

    def loss(logs: Floats) -> float:
        return float(-np.log(calibrate(scores, *np.exp(logs))[truth] + 1e-12).mean())

    floor, power = np.exp(minimize(loss, np.array([-4.0, 0.0]), bounds=[(-12, 2), (-3, 5)], tol=1e-6).x)
    return float(floor), float(power)


def fit_columns(X: Floats, Y: Floats, folds: Ints, seed: int) -> tuple[Rewards[MeanSurface], Report]:
    """For a table with a column of rewards for each arm."""
    offsets = Y.mean(axis=0)
    candidates = _candidates(LEARNERS, X, Y - offsets, folds, seed)
    report = _choose({name: c.predictions for name, c in candidates.items()}, Y - offsets, _spread(Y))
    chosen = candidates[report["model"]]
    surface = MeanSurface(offsets, chosen.fit(X, Y - offsets, seed), Y.min(), Y.max())
    return Rewards(surface, _noise(Y, lambda: Y - chosen.predictions)), report


def fit_log(rows: Rows, rng: np.random.Generator) -> tuple[Rewards[MeanSurface], Report]:
    """For a log. The surface is the fit of the `uplift` model, which allows for the logging policy."""
    model, seen, counts, held_out, without_effects = checked_uplift(rows, rng)
    errors = seen.rewards - held_out

    def squared_error(predicted: Floats) -> float:
        return float(counts @ np.square(seen.rewards - predicted))

    def arm_means(values: Floats) -> Floats:
        return np.asarray(
            np.bincount(seen.arms, counts * values)[seen.arms] / np.bincount(seen.arms, counts)[seen.arms]
        )

    def errors_by_arm() -> Floats:
        """Each arm's own errors, drawn to one length, so that the arms are independent."""
        columns = []
        for arm in range(rows.n_arms):
            weights = counts * (seen.arms == arm) if arm in seen.arms else counts
            columns.append(rng.choice(errors, max(len(errors), _FEWEST_ERRORS), p=weights / weights.sum()))
        return np.column_stack(columns)

    baseline = squared_error(arm_means(seen.rewards))
    predictions = {"main": without_effects} | ({"uplift": held_out} if model.effects.experts else {})
    scores = {
        name: 1 - squared_error(own) / baseline if baseline else 0.0 for name, own in predictions.items()
    }
    chosen = list(scores)[-1]
    report = {"model": chosen, "score": scores[chosen], "scores": scores}
    # The model cuts the tails of the rewards, which lowers its mean. A twin must keep the log's.
    offsets = np.full(rows.n_arms, np.average(errors, weights=counts))
    surface = MeanSurface(offsets, model.predict, rows.rewards.min(), rows.rewards.max())
    return Rewards(surface, _noise(rows.rewards, errors_by_arm)), report


def _noise(rewards: Floats, errors: Callable[[], Floats]) -> TwoValues | Residuals:
    if len(np.unique(rewards)) == 2:
        return TwoValues(rewards.min(), rewards.max())
    found = errors()
    return Residuals(found - found.mean(axis=0))
