"""The simulator's kinds of reward. To add one, write its spec and name it in `RewardSpec`.

Each spec has a `reward_function`, which draws one replication's function from contexts to expected rewards, and a
`sampler`, which adds the noise.
"""

from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Discriminator, Field, NonNegativeFloat, PositiveFloat, Tag, model_validator
from scipy.special import expit

from cbandit.copulas.margins import MarginSpec, apply_margins
from cbandit.core.arrays import LARGEST, Floats
from cbandit.core.cache import Cache
from cbandit.core.code import CodeSpec
from cbandit.core.errors import InputError
from cbandit.core.settings import Spec, default_kind, refuse
from cbandit.models.features import FeaturesSpec
from cbandit.problems.simulator.beta_quantiles import beta_quantiles
from cbandit.problems.simulator.change import RandomWalk
from cbandit.problems.simulator.curved import Curve, curved
from cbandit.problems.simulator.noise import BernoulliNoiseSpec, GaussianNoiseSpec, NoiseSpec
from cbandit.problems.simulator.rounds import RewardFunction, RewardSampler
from cbandit.problems.simulator.user_reward import UserReward, wants_rng

_FOURIER_FEATURES = 512  # that approximate a draw from a Gaussian process

Parameter = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]


class RewardInputs(NamedTuple):
    """What one replication's reward function is built from."""

    n_arms: int
    d: int  # the number of context features
    arm_features: Floats | None
    cache: Cache
    rng: np.random.Generator


class _Reward(Spec):
    """The base of every kind of reward."""

    def check(self, n_arms: int, d: int) -> None:
        """Refuse settings that do not suit this many arms and features."""

    @property
    def binary(self) -> bool:
        """Whether every reward is 0 or 1."""
        return False


class _Noisy(_Reward):
    """A reward whose noise the user chooses."""

    noise: NoiseSpec = Field(default_factory=GaussianNoiseSpec)
    """The noise around the expected reward. A number, or a list by arm, is a Gaussian standard deviation."""

    def check(self, n_arms: int, d: int) -> None:
        sd = getattr(self.noise, "sd", None)
        if isinstance(sd, tuple) and len(sd) != n_arms:
            raise refuse("noise", f"give one standard deviation for all arms, or {n_arms}: one for each.")

    @property
    def binary(self) -> bool:
        return self.noise.kind == "bernoulli"

    def sampler(self) -> RewardSampler | None:
        """Return the function that draws rewards from their expected values, or None if there is no noise."""
        return None if getattr(self.noise, "sd", None) == 0 else self.noise.draw


class _Unbounded(_Noisy):
    """A reward whose expected value can leave [0, 1], and which therefore refuses Bernoulli and Beta noise."""

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        if self.noise.bounded:
            reason = f"{self.noise.kind.title()} noise needs rewards in [0, 1]."
            raise refuse("noise", f"{reason} Allowed here: gaussian, student, lognormal.")
        return self


class ArmsRewardSpec(_Noisy):
    """Each arm has one expected reward, whatever the context."""

    kind: Literal["arms"] = "arms"
    means: Annotated[
        Annotated[tuple[Parameter, ...], Tag("list")] | Annotated[MarginSpec, Tag("mapping")],
        Discriminator(lambda given: "list" if isinstance(given, list | tuple) else "mapping"),
    ] = Field(default_factory=MarginSpec)
    """The arms' expected rewards: a list with one for each arm, or a scipy.stats distribution to draw them from."""
    random_walk: Annotated[Parameter, Field(ge=0)] = 0.0
    """The standard deviation of the Gaussian step that each mean takes after every round."""

    def check(self, n_arms: int, d: int) -> None:
        super().check(n_arms, d)
        if isinstance(self.means, tuple) and len(self.means) != n_arms:
            raise refuse("means", f"give a number for each arm. K is {n_arms}.")
        if self.noise.bounded:
            extremes = self._means_at(np.array([0.0, 1.0]))
            if extremes.min() < 0 or extremes.max() > 1:
                raise refuse("means", f"{self.noise.kind.title()} noise needs means in [0, 1].")

    def _means_at(self, uniforms: Floats) -> Floats:
        """Return the listed means, or else the quantiles of their distribution at these probabilities."""
        if isinstance(self.means, tuple):
            return np.array(self.means)
        return apply_margins([self.means], uniforms[None]).ravel()

    def reward_function(self, inputs: RewardInputs) -> RewardFunction:
        walk = RandomWalk(self._means_at(inputs.rng.random(inputs.n_arms)), self.random_walk, inputs.rng)

        def expected(uniforms: Floats, contexts: Floats) -> Floats:
            means = walk.next(len(contexts))
            if self.random_walk and self.noise.bounded:
                return np.asarray(1 - np.abs(means % 2 - 1))  # reflected at 0 and 1
            return means

        return expected


class WheelRewardSpec(_Unbounded):
    """The wheel of Riquelme, Tucker and Snoek. Arm 0 pays 1.2 and the rest 1, but on the rim one arm pays 50."""

    kind: Literal["wheel"] = "wheel"
    delta: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The radius at which the rim starts. A share of 1 - delta² of the contexts lie on it."""
    noise: NoiseSpec = Field(default_factory=lambda: GaussianNoiseSpec(sd=0.01))
    """The noise around the expected reward. A number, or a list by arm, is a Gaussian standard deviation."""

    def check(self, n_arms: int, d: int) -> None:
        super().check(n_arms, d)
        if (n_arms, d) != (5, 2):
            raise refuse("kind", "the wheel has 5 arms and 2 features. `environment: wheel` sets them.")

    @staticmethod
    def contexts(uniforms: Floats) -> Floats:
        """Map pairs of uniforms to points on the unit disc, which are uniform if the two are independent."""
        radius = np.sqrt(uniforms[:, 0])
        angle = 2 * np.pi * uniforms[:, 1]
        return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])

    def reward_function(self, inputs: RewardInputs) -> RewardFunction:
        def expected(uniforms: Floats, contexts: Floats) -> Floats:
            means = np.tile([1.2, 1, 1, 1, 1], (len(contexts), 1))
            rim = np.flatnonzero(np.hypot(*contexts.T) > self.delta)
            # Arms 1 to 4 pay 50 in the quadrants (+, +), (+, -), (-, +) and (-, -).
            means[rim, 1 + 2 * (contexts[rim, 0] < 0) + (contexts[rim, 1] < 0)] = 50
            return means

        return expected


class BetaRewardSpec(_Noisy):
    """The paper's reward: arm k pays the Beta quantile of the copula's k-th uniform. It needs K ≤ d."""

    kind: Literal["beta"] = "beta"
    alpha: PositiveFloat = 2.0
    """The Beta distribution's first shape parameter."""
    beta: PositiveFloat = 5.0
    """The Beta distribution's second shape parameter."""
    noise: NoiseSpec = Field(default_factory=lambda: GaussianNoiseSpec(sd=0))
    """The noise around the Beta quantile: none by default. A number is a Gaussian standard deviation."""

    def reward_function(self, inputs: RewardInputs) -> RewardFunction:
        quantiles = beta_quantiles(self.alpha, self.beta)
        return lambda uniforms, contexts: quantiles(uniforms[:, : inputs.n_arms])


def _is_nested(given: Any) -> bool:
    return isinstance(given, list | tuple) and any(isinstance(row, list | tuple) for row in given)


class _LinearPredictor(FeaturesSpec, _Reward):
    """The linear predictor θᵀφ(x, a), which the linear and logistic rewards share."""

    intercept: bool = False
    """Whether a constant 1 is added to the context."""
    theta: (
        Annotated[
            Annotated[tuple[tuple[Parameter, ...], ...], Tag("rows")]
            | Annotated[tuple[Parameter, ...], Tag("list")],
            Discriminator(lambda given: "rows" if _is_nested(given) else "list"),
        ]
        | None
    ) = None
    """The weights θ: a list for each arm, or one list if the arms share it. By default, random unit vectors."""
    random_walk: Annotated[Parameter, Field(ge=0)] = 0.0
    """The standard deviation of the Gaussian step that each entry of θ takes after every round."""

    @model_validator(mode="after")
    def _needs_arm_features(self) -> Self:
        if self.uses_arm_features and self.arm_features is None:
            raise refuse("arm_features", "give a list for each arm, a CSV file, or {random: COUNT}.")
        return self

    def given_theta(self, inputs: RewardInputs) -> Floats | None:
        """Return the config's θ, or None if it has none. Raises InputError if θ does not suit the features.

        Its shape is (K, p), or (1, p) if the arms share it.
        """
        if self.theta is None:
            return None
        n_rows, p = self._theta_shape(inputs)
        rows = self.theta if _is_nested(self.theta) else (self.theta,)
        if [np.size(row) for row in rows] != [p] * n_rows:
            wanted = (
                "one list, which the arms share," if n_rows == 1 else f"{n_rows} lists, one for each arm,"
            )
            raise InputError(f"environment.reward.theta: these features need {wanted} of length {p}.")
        return np.array(rows)

    def _theta_shape(self, inputs: RewardInputs) -> tuple[int, int]:
        """Return (K, p) if all arms see one feature vector, or (1, p) if each has its own and they share θ."""
        features = self.feature_map(inputs.n_arms, inputs.arm_features, inputs.cache)
        _, vectors_per_round, p = features(np.full((1, inputs.d), 0.5)).shape
        return inputs.n_arms // vectors_per_round, p

    def check(self, n_arms: int, d: int) -> None:
        super().check(n_arms, d)
        if not (d or self.intercept) and self.features in ("per_arm", "interaction"):
            raise refuse("features", "with d: 0 these are empty. Set `intercept`, or use the reward `arms`.")

    def reward_function(self, inputs: RewardInputs) -> RewardFunction:
        """Return the function θᵀφ(x, a). Unless it is given, θ, or each arm's θ, is a random unit vector."""
        n_arms = inputs.n_arms
        n_rows, p = self._theta_shape(inputs)
        features = self.feature_map(n_arms, inputs.arm_features, inputs.cache)
        theta = self.given_theta(inputs)
        if theta is None:
            theta = inputs.rng.standard_normal((n_rows, p))
            if p > 1 or n_rows == 1:  # otherwise each arm has one weight, which normalising would make ±1
                theta /= np.linalg.norm(theta, axis=1, keepdims=True)
        walk = RandomWalk(theta, self.random_walk, inputs.rng)
        # Rounds are taken `step` at a time, so that their features, or a θ for each, hold about 2²⁰ numbers.
        step = max((1 << 20) // ((n_arms if self.random_walk else n_arms // n_rows) * p), 1)

        def predictor(contexts: Floats) -> Floats:
            if self.random_walk:
                return np.asarray((features(contexts) * walk.next(len(contexts))).sum(axis=2))
            return (features(contexts).reshape(-1, p) @ theta.T).reshape(-1, n_arms)

        return lambda uniforms, contexts: np.concatenate(
            [predictor(contexts[start : start + step]) for start in range(0, len(contexts), step)]
        )


class LinearRewardSpec(_LinearPredictor, _Unbounded):
    """The expected reward is θᵀφ(x, a), for a given or a random θ."""

    kind: Literal["linear"] = "linear"


class LogisticRewardSpec(_LinearPredictor):
    """Clicks: the reward is 1 with probability sigmoid(offset + scale θᵀφ(x, a)), and otherwise 0."""

    kind: Literal["logistic"] = "logistic"
    offset: float = -1.0
    """The log-odds of a click where θᵀφ is 0."""
    scale: NonNegativeFloat = 2.0
    """The factor on θᵀφ, which sets how far the context and the arm move the log-odds."""

    def reward_function(self, inputs: RewardInputs) -> RewardFunction:
        linear = self.predictor(inputs)
        return lambda uniforms, contexts: self.click_probabilities(linear(uniforms, contexts))

    def predictor(self, inputs: RewardInputs) -> RewardFunction:
        """Return the function θᵀφ(x, a), before the offset, the scale and the sigmoid."""
        return super().reward_function(inputs)

    def click_probabilities(self, predicted: Floats) -> Floats:
        return expit(self.offset + self.scale * predicted)

    @property
    def binary(self) -> bool:
        return True

    def sampler(self) -> RewardSampler:
        return BernoulliNoiseSpec().draw


class GPRewardSpec(_Unbounded):
    """Each arm's expected reward is a draw from a Gaussian process of variance 1."""

    kind: Literal["gp"] = "gp"
    kernel: Literal["rbf", "matern32", "matern52"] = "rbf"
    """The process's kernel. `matern32` is the roughest, and `rbf` the smoothest."""
    lengthscale: PositiveFloat = 1.0
    """The kernel's lengthscale: the distance between contexts over which rewards stay similar."""

    def reward_function(self, inputs: RewardInputs) -> RewardFunction:
        """Draw each arm's function from the GP prior, with random Fourier features (Rahimi and Recht, 2007).

        The frequencies are Gaussian for the RBF kernel, and Student's t with 2ν degrees of freedom for a Matérn.
        """
        rng = inputs.rng
        m = _FOURIER_FEATURES
        frequencies = rng.standard_normal((inputs.d, m)) / self.lengthscale
        if self.kernel != "rbf":
            nu = {"matern32": 1.5, "matern52": 2.5}[self.kernel]
            frequencies /= np.sqrt(rng.gamma(nu, 1 / nu, m))
        phases = rng.uniform(0, 2 * np.pi, m)
        weights = rng.standard_normal((inputs.n_arms, m)).T * np.sqrt(2 / m)
        # NumPy vectorises the cosine only in single precision. That loses nothing, as these values define the truth.
        return lambda uniforms, contexts: np.cos(contexts @ frequencies + phases, dtype=np.float32) @ weights


class CurvedRewardSpec(_Unbounded):
    """One of the three nonlinear rewards on which NeuralUCB was tested."""

    kind: Literal["curved"] = "curved"
    curve: Curve = "h1"
    """h1 is 10 (uᵀx)², h2 is |A x|², and h3 is cos(3 uᵀx), for a random direction u or Gaussian matrix A."""

    def reward_function(self, inputs: RewardInputs) -> RewardFunction:
        return curved(self.curve, inputs.n_arms, inputs.d, inputs.rng)


class PythonRewardSpec(CodeSpec, _Noisy):
    """Your own function, from (n, d) contexts to (n, K) expected rewards."""

    kind: Literal["python"] = "python"
    params: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the function."""

    def preload(self, cache: Cache) -> None:
        rng = {"rng": None} if wants_rng(self.code(cache), self.params) else {}
        self.check_call(cache, "contexts", **rng, **self.params)

    def reward_function(self, inputs: RewardInputs) -> RewardFunction:
        return UserReward(self.code(inputs.cache), self.python, self.params, inputs.n_arms, inputs.rng)


RewardSpec = Annotated[
    BetaRewardSpec
    | ArmsRewardSpec
    | WheelRewardSpec
    | LinearRewardSpec
    | LogisticRewardSpec
    | GPRewardSpec
    | CurvedRewardSpec
    | PythonRewardSpec,
    Field(discriminator="kind"),
    default_kind("beta"),
]
