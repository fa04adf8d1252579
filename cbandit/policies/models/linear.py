"""Ridge regression, and logistic regression by a Laplace step for each reward, on any feature map."""

from collections.abc import Callable

import numpy as np

from cbandit.arrays import Floats
from cbandit.policies.base import Block, Observations, Problem
from cbandit.policies.composed import Chooser
from cbandit.policies.models.level import MEAN, VARIANCE, new_level
from cbandit.policies.models.potter import Design, State, learn_rows, play_block

_SMALLEST_RIDGE = 1e-12  # stands for none: unexplored directions get a vast but finite bonus
_FEATURES_AT_ONCE = 1 << 20


def plain_design(feature_map: Callable[[Floats], Floats]) -> Callable[[Floats], Design]:
    """The textbook model: unit noise, and nothing that the features miss."""
    return lambda contexts: Design(feature_map(contexts), np.ones(len(contexts)), np.zeros(len(contexts)))


class LinearModel:
    """θ = V⁻¹ Σ φ r with V = λ I + Σ φ φᵀ. The standard deviation is ‖φ‖ in V⁻¹, times the level's."""

    def __init__(
        self,
        problem: Problem,
        design: Callable[[Floats], Design],
        ridge: float,
        mean: float | None = 0.0,
        variance: float | None = 1.0,
        logistic: bool = False,
    ) -> None:
        self._design, self._n_arms, self._first_level = design, problem.n_arms, new_level(mean, variance)
        _, per_row, p = design(problem.sample[:1]).features.shape
        roots = np.empty((problem.n_arms // per_row, p + 2, p))
        self._state = State(
            roots, self._first_level.copy(), np.zeros(1), max(ridge, _SMALLEST_RIDGE), logistic
        )
        self.block_size = max(_FEATURES_AT_ONCE // (per_row * p), 2)
        # Looking further makes the matrix product more efficient, and each correction longer.
        self._look_ahead = int(np.clip(p // 4, 2, 32) if per_row > 1 else np.clip(p, 32, 128))
        self._reset()

    @property
    def weights(self) -> Floats:
        """θ: (K, p), or (1, p) where the arms share it."""
        roots = self._state.roots
        return np.asarray(roots[:, -2] - self._state.level[MEAN] * roots[:, -1])

    def _reset(self) -> None:
        state = self._state
        state.roots[:] = np.eye(*state.roots.shape[1:]) / np.sqrt(state.ridge)
        state.level[:], state.log_det[:] = self._first_level, 0

    def fit(self, seen: Observations) -> None:
        self._reset()
        for start in range(0, len(seen.arms), self.block_size):
            part = seen.take(slice(start, start + self.block_size))
            learn_rows(self._state, self._design(part.contexts), part.arms, part.rewards, part.weights)

    def predict(self, contexts: Floats) -> tuple[Floats, Floats]:
        """For the logistic model, these are log-odds."""
        roots, level = self._state.roots, self._state.level
        mean, variance = np.empty((2, len(contexts), self._n_arms))
        step = max(self.block_size // len(roots), 1)
        for start in range(0, len(contexts), step):
            rows = slice(start, start + step)
            features, _, unexplained = self._design(contexts[rows])
            p = features.shape[2]
            f = (features.reshape(-1, p) @ roots.reshape(-1, p).T).reshape(-1, self._n_arms, p + 2)
            mean[rows] = f[..., p] + level[MEAN] * (1 - f[..., p + 1])
            variance[rows] = np.einsum("nkp,nkp->nk", f[..., :p], f[..., :p]) + unexplained[:, None]
        return mean, np.sqrt(variance * level[VARIANCE])

    def play(self, block: Block, chooser: Chooser) -> None:
        play_block(self._state, self._design(block.contexts), block, self._look_ahead, *chooser)
