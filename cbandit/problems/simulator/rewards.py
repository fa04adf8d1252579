"""The simulator's kinds of reward. To add one, write its spec and name it in `RewardSpec`."""

from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from scipy.special import expit

from cbandit.core.arrays import Floats
from cbandit.core.cache import Cache
from cbandit.core.code import CodeSpec
from cbandit.core.errors import RunError
from cbandit.core.settings import Spec, default_kind, refuse
from cbandit.models.features import FeaturesSpec
from cbandit.problems.simulator.beta_quantiles import beta_quantiles
from cbandit.problems.simulator.noise import GaussianNoiseSpec, NoiseSpec
from cbandit.problems.simulator.rounds import RewardFunction, RewardSampler

_FOURIER_FEATURES = 512


class RewardInputs(NamedTuple):
    """What one replication's reward function is built from."""

    n_arms: int
    d: int
    arm_features: Floats | None
    cache: Cache
    rng: np.random.Generator


class _Noisy(Spec):
    noise: NoiseSpec = Field(default_factory=GaussianNoiseSpec)
    """The noise about the expected reward. A number is the standard deviation of Gaussian noise."""

    def sampler(self) -> RewardSampler | None:
        if self.noise.kind == "gaussian" and self.noise.sd == 0:
            return None
        return self.noise.draw


class _Unbounded(_Noisy):
    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        if self.noise.kind == "beta":
            raise refuse("noise", "Beta noise needs rewards in [0, 1]. Allowed here: gaussian, student.")
        return self


class BetaRewardSpec(_Noisy):
    kind: Literal["beta"] = "beta"
    """The paper's reward: arm k pays the Beta quantile of the k-th uniform. It needs K ≤ d."""
    alpha: PositiveFloat = 2.0
    """The Beta distribution's first shape."""
    beta: PositiveFloat = 5.0
    """Its second shape."""
    noise: NoiseSpec = Field(default_factory=lambda: GaussianNoiseSpec(sd=0))
    """The noise about that quantile: none by default. A number is a Gaussian standard deviation."""

    def reward_function(self, inputs: RewardInputs) -> RewardFunction:
        quantiles = beta_quantiles(self.alpha, self.beta)
        return lambda uniforms, contexts: quantiles(uniforms[:, : inputs.n_arms])


class _LinearPredictor(FeaturesSpec):
    intercept: bool = False
    """Whether a constant 1 is added to the context."""

    @model_validator(mode="after")
    def _needs_arm_features(self) -> Self:
        if self.uses_arm_features and self.arm_features is None:
            raise refuse("arm_features", "give a list for each arm, a CSV file, or {random: COUNT}.")
        return self

    def reward_function(self, inputs: RewardInputs) -> RewardFunction:
        """θᵀφ(x, a), where θ, or each arm's θ, is a random direction of length 1."""
        n_arms = inputs.n_arms
        features = self.feature_map(n_arms, inputs.arm_features, inputs.cache)
        _, per_row, p = features(np.full((1, inputs.d), 0.5)).shape
        theta = inputs.rng.standard_normal((n_arms // per_row, p))
        if p > 1 or per_row > 1:  # arms alone would all have a mean of ±1
            theta /= np.linalg.norm(theta, axis=1, keepdims=True)
        step = max((1 << 20) // (per_row * p), 1)  # bounds the memory that wide features take

        def expected(uniforms: Floats, contexts: Floats) -> Floats:
            parts = [features(contexts[start : start + step]) for start in range(0, len(contexts), step)]
            return np.concatenate([(part.reshape(-1, p) @ theta.T).reshape(-1, n_arms) for part in parts])

        return expected


class LinearRewardSpec(_LinearPredictor, _Unbounded):
    kind: Literal["linear"] = "linear"
    """The expected reward is θᵀφ(x, a), for a random θ of length 1."""


class LogisticRewardSpec(_LinearPredictor):
    kind: Literal["logistic"] = "logistic"
    """Clicks, whose chance is the sigmoid of offset + scale θᵀφ(x, a)."""
    offset: float = -1.0
    """The log-odds of a click where θᵀφ is 0."""
    scale: NonNegativeFloat = 2.0
    """How far the context and the arm move the log-odds."""

    def reward_function(self, inputs: RewardInputs) -> RewardFunction:
        linear = super().reward_function(inputs)
        return lambda uniforms, contexts: expit(self.offset + self.scale * linear(uniforms, contexts))

    def sampler(self) -> RewardSampler:
        return lambda expected, rng: (rng.random(expected.shape) < expected).astype(float)


class GPRewardSpec(_Unbounded):
    kind: Literal["gp"] = "gp"
    """Each arm's expected reward is a draw from a Gaussian process of variance 1."""
    kernel: Literal["rbf", "matern32", "matern52"] = "rbf"
    """The process's kernel. `matern32` is the roughest, and `rbf` the smoothest."""
    lengthscale: PositiveFloat = 1.0
    """The distance between contexts over which rewards stay alike."""

    def reward_function(self, inputs: RewardInputs) -> RewardFunction:
        """Random Fourier features (Rahimi and Recht). A Matérn's frequencies are Student, with df = 2ν."""
        rng, m = inputs.rng, _FOURIER_FEATURES
        frequencies = rng.standard_normal((inputs.d, m)) / self.lengthscale
        if self.kernel != "rbf":
            nu = {"matern32": 1.5, "matern52": 2.5}[self.kernel]
            frequencies /= np.sqrt(rng.gamma(nu, 1 / nu, m))
        phases = rng.uniform(0, 2 * np.pi, m)
        weights = rng.standard_normal((inputs.n_arms, m)).T * np.sqrt(2 / m)
        # NumPy vectorises the cosine in single precision only, and these values are the truth by definition.
        return lambda uniforms, contexts: np.cos(contexts @ frequencies + phases, dtype=np.float32) @ weights


class PythonRewardSpec(CodeSpec, _Noisy):
    kind: Literal["python"] = "python"
    """Your own function, from (n, d) contexts to (n, K) expected rewards."""
    params: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the function."""

    def preload(self, cache: Cache) -> None:
        self.check_call(cache, "contexts", **self.params)

    def reward_function(self, inputs: RewardInputs) -> RewardFunction:
        function, name = self.code(inputs.cache), f"the reward function {self.python}"

        def expected(uniforms: Floats, contexts: Floats) -> Floats:
            try:
                means = np.array(function(contexts.copy(), **self.params), dtype=float)
            except Exception as error:
                raise RunError(f"{name} raised {type(error).__name__}: {error}") from error
            if means.shape != (shape := (len(contexts), inputs.n_arms)) or not np.isfinite(means).all():
                raise RunError(
                    f"{name} must return finite numbers of shape {shape}, "
                    f"a row for each context and a column for each arm. It returned shape {means.shape}."
                )
            return means

        return expected


RewardSpec = Annotated[
    BetaRewardSpec | LinearRewardSpec | LogisticRewardSpec | GPRewardSpec | PythonRewardSpec,
    Field(discriminator="kind"),
    default_kind("beta"),
]
