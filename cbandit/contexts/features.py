"""The feature maps φ(x, a) of linear models and linear rewards.

Each takes (n, d) contexts. It returns (n, K, p) features if all arms share one parameter vector. If each arm
has its own, it returns (n, 1, p): that is φ = e_a ⊗ x without its zeros.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from cbandit.arrays import Floats

FeatureMap = Callable[[Floats], Floats]


def _with_intercept(contexts: Floats, intercept: bool) -> Floats:
    return np.column_stack([contexts, np.ones(len(contexts))]) if intercept else contexts


def arms_alone() -> FeatureMap:
    """φ = e_a."""
    return lambda contexts: np.ones((len(contexts), 1, 1))


def per_arm(intercept: bool) -> FeatureMap:
    """φ = e_a ⊗ x."""
    return lambda contexts: np.ascontiguousarray(_with_intercept(contexts, intercept)[:, None])


def arm_features_alone(arm_features: Floats) -> FeatureMap:
    """φ = a, the arm's own features."""
    return lambda contexts: np.tile(arm_features, (len(contexts), 1, 1))


def interaction(arm_features: Floats, intercept: bool) -> FeatureMap:
    """φ = vec(a xᵀ)."""

    def features(contexts: Floats) -> Floats:
        products = _with_intercept(contexts, intercept)[:, None, :, None] * arm_features[:, None]
        return products.reshape(len(contexts), len(arm_features), -1)

    return features


def from_function(function: Callable[[Floats, int], object], n_arms: int) -> FeatureMap:
    """A user's φ(x, a), called for each context and each arm's index."""

    def features(contexts: Floats) -> Floats:
        rows = [[np.array(function(x.copy(), arm), dtype=float) for arm in range(n_arms)] for x in contexts]
        shapes = {vector.shape for row in rows for vector in row}
        if len(shapes) > 1 or len(shapes.pop()) != 1 or not rows[0][0].size or not np.isfinite(rows).all():
            raise ValueError(
                "the feature function must return a list of finite numbers, always of one length"
            )
        return np.array(rows)

    return features


def read_arm_features(path: Path, arms: tuple[str, ...]) -> Floats:
    """(K, m), from a file with a row for each arm."""
    from cbandit.contexts.items import read_items

    return read_items(path, arms).features
