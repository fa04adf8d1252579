"""An example of a user's own reward. own-reward.yaml runs it."""

import numpy as np


def dose_response(contexts: np.ndarray, doses: list[float], width: float) -> np.ndarray:
    """Expected rewards, a row for each context and a column for each arm: the nearer the ideal dose, the better."""
    ideal = contexts[:, :2].mean(axis=1, keepdims=True)
    return np.exp(-(((np.array(doses) - ideal) / width) ** 2))
