"""An example of a user's own environment. own-world.yaml runs it."""

import numpy as np


class Seasons:
    """Each arm's chance of a click depends on the customer, and rises and falls with the season."""

    def __init__(self, rng: np.random.Generator, n_arms: int, n_features: int, period: int) -> None:
        self.rng, self.period, self.played = rng, period, 0
        self.weights = rng.normal(size=(n_features, n_arms))
        self.phases = rng.uniform(0, 2 * np.pi, n_arms)

    def draw(self, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next n rounds: contexts, every arm's reward, and every arm's expected reward."""
        rounds = self.played + np.arange(n)
        self.played += n
        contexts = self.rng.normal(size=(n, len(self.weights)))
        season = np.sin(2 * np.pi * rounds[:, None] / self.period + self.phases)
        chances = 1 / (1 + np.exp(-contexts @ self.weights - season))
        return contexts, self.rng.binomial(1, chances), chances
