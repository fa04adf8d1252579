"""An example of a user's own policy. own-policy.yaml runs it."""

import numpy as np


class ExploreThenCommit:
    """Pulls arms at random for a while, then follows a least-squares fit for each arm."""

    def __init__(self, n_arms: int, n_features: int, rng: np.random.Generator, explore: int = 300) -> None:
        self.rounds_to_explore = explore
        self.gram = np.tile(np.eye(n_features), (n_arms, 1, 1))
        self.moments = np.zeros((n_arms, n_features))
        self.weights = np.zeros((n_arms, n_features))

    def choose(self, context: np.ndarray) -> np.ndarray:
        """An arm's index would do. Probabilities let --trace record true propensities."""
        self.rounds_to_explore -= 1
        scores = np.zeros(len(self.weights)) if self.rounds_to_explore >= 0 else self.weights @ context
        best = scores == scores.max()
        return best / best.sum()

    def update(self, context: np.ndarray, arm: int, reward: float) -> None:
        self.gram[arm] += np.outer(context, context)
        self.moments[arm] += reward * context
        self.weights[arm] = np.linalg.solve(self.gram[arm], self.moments[arm])
