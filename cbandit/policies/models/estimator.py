"""Any scikit-learn estimator as a model: one for each arm, with uncertainty from an ensemble."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import config_context, ensemble
from sklearn.base import is_classifier

from cbandit.arrays import Floats
from cbandit.policies.base import Block, Observations
from cbandit.policies.composed import Chooser
from cbandit.policies.rules import choose_rows

_FORESTS = (
    ensemble.RandomForestRegressor,
    ensemble.RandomForestClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.ExtraTreesClassifier,
)
_FEWEST_ROWS = 5  # below this an arm is predicted by its average
_ENOUGH_ROWS = 100  # below this an estimator may reject its data, as k neighbours does with fewer than k rows


class EstimatorModel:
    """A forest's trees are its ensemble. Any other estimator is fitted to `resamples` bootstrap samples."""

    block_size = 8192

    def __init__(
        self, n_arms: int, make: Callable[[], Any], resamples: int, rng: np.random.Generator
    ) -> None:
        self._make, self._resamples, self._rng = make, resamples, rng
        self._members: list[list[Any]] = [[] for _ in range(n_arms)]
        self._averages, self._doubts = np.zeros(n_arms), np.ones(n_arms)

    def fit(self, seen: Observations) -> None:
        pooled, spread = seen.rewards.mean(), seen.rewards.std() or 1.0
        for arm in range(len(self._members)):
            x, y = seen.contexts[seen.arms == arm], seen.rewards[seen.arms == arm]
            self._averages[arm] = (pooled + y.sum()) / (1 + len(y))
            # An ensemble agrees with itself when an arm's few rewards do, which alone would starve that arm.
            self._doubts[arm] = spread / np.sqrt(1 + len(y))
            self._members[arm] = []
            if len(y) >= _FEWEST_ROWS and np.ptp(y) > 0:
                try:
                    self._members[arm] = self._fit_members(x, y)
                except ValueError:
                    if len(y) >= _ENOUGH_ROWS:
                        raise

    def _fit_members(self, x: Floats, y: Floats) -> list[Any]:
        def fitted(rows: Any) -> Any:
            estimator = self._make()
            unseeded = [
                k for k, v in estimator.get_params().items() if k.endswith("random_state") and v is None
            ]
            estimator.set_params(**{key: int(self._rng.integers(2**31)) for key in unseeded})
            if is_classifier(estimator) and np.ptp(y[rows]) == 0:
                rows = slice(None)  # a classifier needs both outcomes
            return estimator.fit(x[rows], y[rows])

        if isinstance(self._make(), _FORESTS):
            return list(fitted(slice(None)).estimators_)
        members = [fitted(self._rng.integers(len(y), size=len(y))) for _ in range(self._resamples)]
        _estimate(members[0], x[:1])  # some estimators reject too few rows only when they predict
        return members

    def predict(self, contexts: Floats) -> tuple[Floats, Floats]:
        mean, variance = (
            np.tile(self._averages, (len(contexts), 1)),
            np.tile(self._doubts**2, (len(contexts), 1)),
        )
        with config_context(assume_finite=True):
            for arm, members in enumerate(self._members):
                if members:
                    votes = np.array([_estimate(member, contexts) for member in members])
                    mean[:, arm] = votes.mean(axis=0)
                    variance[:, arm] += votes.var(axis=0)
        return mean, np.sqrt(variance)

    def play(self, block: Block, chooser: Chooser) -> None:
        """It learns only when it is refitted."""
        choose_rows(block, *self.predict(block.contexts), chooser.rule, chooser.rng)


def _estimate(member: Any, contexts: Floats) -> Floats:
    return np.ravel(
        member.predict_proba(contexts)[:, 1] if is_classifier(member) else member.predict(contexts)
    )
