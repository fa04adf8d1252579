"""Choosing the reward surface by cross-validation, so that it flatters no one kind of policy."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from cbandit.core.arrays import Floats, Ints
from cbandit.problems.twin.models import (
    CLASS_LEARNERS,
    LEARNERS,
    Learner,
    Predictor,
    fit_linear,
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


@dataclass(frozen=True)
class Candidate:
    """The best setting of one learner."""

    learner: Learner
    setting: Any
    predictions: Floats  # of each row, by a model that was fitted without its fold

    def fit(self, X: Floats, Y: Floats, seed: int) -> Predictor:
        return next(self.learner.fit(X, Y, [self.setting], seed))


def _splits(folds: Ints, parts: Ints) -> Iterator[tuple[Ints, Ints]]:
    for part in np.unique(parts):
        for fold in np.unique(folds[parts == part]):
            train, test = (np.flatnonzero((parts == part) & side) for side in (folds != fold, folds == fold))
            if len(train):
                yield train, test


def _candidates(
    learners: Mapping[str, Learner], X: Floats, Y: Floats, folds: Ints, seed: int, parts: Ints | None = None
) -> dict[str, Candidate]:
    """Each learner at its least squared error. The rows of each part get a model of their own."""
    found = {}
    for name, learner in learners.items():
        predictions = np.zeros((len(learner.settings), *Y.shape))
        for train, test in _splits(folds, np.zeros_like(folds) if parts is None else parts):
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
    surface = MeanSurface(offsets, chosen.fit(X, Y - offsets, seed), (), Y.min(), Y.max())
    return Rewards(surface, _noise(Y, lambda: Y - chosen.predictions)), report


def fit_log(
    X: Floats, actions: Ints, rewards: Floats, folds: Ints, seed: int, step: int
) -> tuple[Rewards[MeanSurface], Report]:
    """For a log, which shows every arm at least once. The slow learners see every step-th row.

    What the context does to all arms alike is learned first, from all arms' rows. Then what it does to each arm
    is chosen on its own, since that part is all that policies can use, and is often weak or absent.
    """
    learners = {name: learner.thinned(1 if name == "linear" else step) for name, learner in LEARNERS.items()}
    arms = [np.flatnonzero(actions == arm) for arm in range(actions.max() + 1)]

    def arm_means(values: Floats) -> Floats:
        return np.array([values[rows].mean(axis=0) for rows in arms])

    # An analysis of covariance: an arm gets no credit for the contexts in which it was played.
    R = rewards[:, None]
    within = next(fit_linear(X - arm_means(X)[actions], R, [1.0], seed))
    offsets = arm_means(R - within(X))
    Y, baseline = R - offsets[actions], _spread(R - arm_means(R)[actions])
    shared = _candidates(learners, X, Y, folds, seed)
    report = _choose({name: c.predictions for name, c in shared.items()}, Y, baseline)
    common = shared[report["model"]]

    rest = Y - common.predictions
    offsets, rest = offsets + arm_means(rest), rest - arm_means(rest)[actions]
    own = _candidates(learners, X, rest, folds, seed, parts=actions)
    predictions = {"none": 0 * rest} | {
        name: c.predictions for name, c in own.items() if _beats_zero(c.predictions, rest)
    }
    differences = _choose(predictions, rest, baseline)
    name = differences["model"]
    report |= {"score": differences["score"], "differences": name}

    models = tuple(own[name].fit(X[rows], rest[rows], seed) for rows in arms) if name in own else ()
    surface = MeanSurface(offsets[:, 0], common.fit(X, Y, seed), models, R.min(), R.max())

    def errors() -> Floats:
        # Each arm's own errors, repeated to one length and shuffled, so that the arms are independent.
        rng, longest, left = np.random.default_rng(seed), max(map(len, arms)), rest - predictions[name]
        return np.column_stack([rng.permutation(np.resize(left[rows], longest)) for rows in arms])

    return Rewards(surface, _noise(R, errors)), report


def _beats_zero(predictions: Floats, Y: Floats) -> bool:
    """By a standard error: among many candidates, one would win by chance."""
    gains = Y**2 - (Y - predictions) ** 2
    return bool(gains.mean() > gains.std() / np.sqrt(gains.size))


def _noise(rewards: Floats, errors: Callable[[], Floats]) -> TwoValues | Residuals:
    if len(np.unique(rewards)) == 2:
        return TwoValues(rewards.min(), rewards.max())
    found = errors()
    return Residuals(found - found.mean(axis=0))
