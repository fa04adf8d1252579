"""The three nonlinear reward functions on which NeuralUCB was tested (Zhou, Li and Gu, 2020, section 7.1)."""

from typing import Literal

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.problems.simulator.rounds import RewardFunction

Curve = Literal["h1", "h2", "h3"]


def on_sphere(rng: np.random.Generator, *shape: int) -> Floats:
    """Draw an array whose vectors along the last axis are uniform on the unit sphere."""
    normals = rng.standard_normal(shape)
    return np.asarray(normals / np.sqrt(np.einsum("...m,...m->...", normals, normals))[..., None])


def curved(curve: Curve, n_arms: int, d: int, rng: np.random.Generator) -> RewardFunction:
    """Draw a reward function: h1(x) = 10 (uᵀx)², h2(x) = |A x|², or h3(x) = cos(3 uᵀx).

    Each arm has its own random unit vector u, or its own matrix A of standard normals.
    """
    if curve == "h2":
        matrices = rng.standard_normal((n_arms, d, d))
        return lambda _, x: np.column_stack([((x @ A.T) ** 2).sum(axis=1) for A in matrices])
    u = on_sphere(rng, n_arms, d).T
    return (lambda _, x: 10 * (x @ u) ** 2) if curve == "h1" else (lambda _, x: np.cos(3 * x @ u))
