"""The three nonlinear rewards on which NeuralUCB was tried (Zhou, Li and Gu, 2020, section 7.1)."""

from typing import Literal

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.problems.simulator.rounds import RewardFunction

Curve = Literal["h1", "h2", "h3"]


def on_sphere(rng: np.random.Generator, *shape: int) -> Floats:
    """Vectors of length 1 along the last axis, in uniformly random directions."""
    normals = rng.standard_normal(shape)
    return np.asarray(normals / np.sqrt(np.einsum("...m,...m->...", normals, normals))[..., None])


def curved(curve: Curve, n_arms: int, d: int, rng: np.random.Generator) -> RewardFunction:
    """Each arm has a direction u, or a matrix A of standard normals, of its own."""
    if curve == "h2":
        matrices = rng.standard_normal((n_arms, d, d))
        return lambda _, x: np.column_stack([((x @ A.T) ** 2).sum(axis=1) for A in matrices])
    u = on_sphere(rng, n_arms, d).T
    return (lambda _, x: 10 * (x @ u) ** 2) if curve == "h1" else (lambda _, x: np.cos(3 * x @ u))
