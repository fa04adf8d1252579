"""Reward surfaces, and the noise about them."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from cbandit.arrays import Floats
from cbandit.contexts.features import FeatureMap
from cbandit.environments.beta_quantiles import beta_quantiles
from cbandit.environments.parts import Noise, Surface
from cbandit.errors import RunError

_WAVES = 512


def beta_surface(n_arms: int, alpha: float, beta: float) -> Surface:
    """The paper's: arm k pays the Beta quantile of the k-th uniform."""
    quantiles = beta_quantiles(alpha, beta)
    return lambda uniforms, contexts: quantiles(uniforms[:, :n_arms])


def linear_surface(features: FeatureMap, n_arms: int, d: int, rng: np.random.Generator) -> Surface:
    """θᵀφ(x, a), where θ, or each arm's θ, is a random direction of length 1."""
    _, per_row, p = features(np.full((1, d), 0.5)).shape
    theta = rng.standard_normal((n_arms // per_row, p))
    if p > 1 or per_row > 1:  # arms alone would all have a mean of ±1
        theta /= np.linalg.norm(theta, axis=1, keepdims=True)
    step = max((1 << 20) // (per_row * p), 1)  # bounds the memory that wide features take

    def surface(uniforms: Floats, contexts: Floats) -> Floats:
        parts = [features(contexts[start : start + step]) for start in range(0, len(contexts), step)]
        return np.concatenate([(part.reshape(-1, p) @ theta.T).reshape(-1, n_arms) for part in parts])

    return surface


def logistic_surface(linear: Surface, offset: float, scale: float) -> Surface:
    return lambda uniforms, contexts: expit(offset + scale * linear(uniforms, contexts))


def gp_surface(
    n_arms: int, d: int, smoothness: float, lengthscale: float, rng: np.random.Generator
) -> Surface:
    """For each arm, a draw from a GP prior of variance 1, by random Fourier features (Rahimi and Recht).

    The frequencies of a Matérn kernel are Student with 2ν degrees of freedom; ν = ∞ is the RBF kernel.
    """
    frequencies = rng.standard_normal((d, _WAVES)) / lengthscale
    if np.isfinite(smoothness):
        frequencies /= np.sqrt(rng.gamma(smoothness, 1 / smoothness, _WAVES))
    phases = rng.uniform(0, 2 * np.pi, _WAVES)
    weights = rng.standard_normal((n_arms, _WAVES)).T * np.sqrt(2 / _WAVES)
    # NumPy vectorises the cosine in single precision only, and these values are the truth by definition.
    return lambda uniforms, contexts: np.cos(contexts @ frequencies + phases, dtype=np.float32) @ weights


def function_surface(function: Callable[[Floats], object], name: str, n_arms: int) -> Surface:
    def surface(uniforms: Floats, contexts: Floats) -> Floats:
        try:
            expected = np.array(function(contexts.copy()), dtype=float)
        except Exception as error:
            raise RunError(f"the reward function {name} raised {type(error).__name__}: {error}") from error
        if expected.shape != (len(contexts), n_arms) or not np.isfinite(expected).all():
            raise RunError(
                f"the reward function {name} must return finite numbers of shape {(len(contexts), n_arms)}, "
                f"a row for each context and a column for each arm. It returned shape {expected.shape}."
            )
        return expected

    return surface


def gaussian_noise(sd: float) -> Noise:
    return lambda expected, rng: expected + sd * rng.standard_normal(expected.shape)


def student_noise(sd: float, df: float) -> Noise:
    return lambda expected, rng: expected + sd * np.sqrt(1 - 2 / df) * rng.standard_t(df, expected.shape)


def beta_noise(concentration: float) -> Noise:
    """Beta(c μ, c (1 - μ)), whose variance is μ (1 - μ) / (1 + c)."""

    def noise(expected: Floats, rng: np.random.Generator) -> Floats:
        if expected.min() < 0 or expected.max() > 1:
            raise RunError(
                "Beta noise needs expected rewards in [0, 1], and the reward function left that range."
            )
        mean = expected.clip(1e-12, 1 - 1e-12)
        return np.asarray(rng.beta(concentration * mean, concentration * (1 - mean)))

    return noise


def clicks(expected: Floats, rng: np.random.Generator) -> Floats:
    return (rng.random(expected.shape) < expected).astype(float)
