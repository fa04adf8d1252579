"""An exact Gaussian process for each arm (Rasmussen and Williams, Algorithm 2.1), updated block by block."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block, showing
from cbandit.core.errors import InputError
from cbandit.core.offers import Logged, Offers, Rounds
from cbandit.core.outline import Outline
from cbandit.core.prediction import NO_CHOOSER, Chooser, Needs, Prediction, Rule
from cbandit.core.state import Shape, require
from cbandit.learn.cholesky import Cholesky, factorise
from cbandit.learn.kernels import Kernel
from cbandit.models.base import Model, Setup, fast_chooser
from cbandit.models.gp.conditioning import JointGaussians, condition
from cbandit.models.gp.hyperparameters import Learning, learn_kernels
from cbandit.models.gp.settings import DEFAULT_NUGGET, KernelSpec
from cbandit.models.prior import MEAN, PRIOR_SIZE, VARIANCE, absorb_all, fixed, new_prior, tally_for
from cbandit.models.tally import NO_TALLY, add_all_to_tally, guarded_sds

_PREDICTED_TOGETHER = 512


class GPSpec(KernelSpec):
    """An exact Gaussian process for each arm."""

    kind: Literal["gp"] = "gp"
    lengthscale: PositiveFloat | Literal["auto", "stretch", "learn"] = "auto"
    """ℓ. auto is the root mean square distance between two of the first contexts. stretch learns a longer one."""
    nugget: NonNegativeFloat | Literal["learn"] = DEFAULT_NUGGET
    """The noise variance over the signal variance."""
    variance: PositiveFloat | Literal["pooled", "profile"] = "pooled"
    """The signal variance: a number, pooled over the arms, or profile for each arm's own estimate."""
    per_feature: bool = False
    """Learn a length scale for each feature."""
    per_arm: bool = False
    """Learn each arm's length scale and nugget apart."""

    shareable: ClassVar[bool] = True
    if_too_large: ClassVar[str] = "Use sparse_gp, whose size does not grow with T."

    @property
    def learning(self) -> Learning | None:
        learned = self.lengthscale in ("stretch", "learn"), self.nugget == "learn"
        return (
            Learning(*learned, self.per_feature, self.per_arm, self.lengthscale == "stretch")
            if any(learned)
            else None
        )

    def unused_keys(self) -> dict[str, str]:
        unused = {} if self.lengthscale == "learn" else {"per_feature": "it needs `lengthscale: learn`."}
        if self.learning:
            return unused
        return unused | {"per_arm": "it needs `lengthscale: learn` or `nugget: learn`."}

    @property
    def refit_growth(self) -> tuple[float, int] | None:
        return (1.0, 50) if self.learning else None

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        n_arms = len(outline.arms)
        rewards = min(rewards, self.remembered or rewards)
        # At worst one arm gets every pull. A refit holds the whole kernel matrix beside the triangles.
        refits = 4 if self.remembered or self.learning else 1
        factors = 4.0 * refits * (trained + rewards) ** 2 + 4.0 * trained**2 * (2 + n_arms * self.per_arm)
        return factors + 8.0 * 256 * (n_arms * (256 + trained) + rewards)

    def plain_model(self, setup: Setup, rng: np.random.Generator) -> Model:
        return GaussianProcess(self, setup)


@dataclass(frozen=True, eq=False)
class Inputs:
    """An arm's contexts, and the factor L of their kernel matrix plus the nugget."""

    kernel: Kernel
    points: Annotated[Floats, Shape("n", "d + 2")]
    factor: Cholesky

    @classmethod
    def of(cls, kernel: Kernel, logged: Logged) -> Inputs:
        points, factor = kernel.embed(logged.contexts), Cholesky()
        if len(points):
            matrix = kernel(points, points)
            matrix[np.diag_indices_from(matrix)] = 1 + kernel.nugget / logged.weights
            factor = factor.extended(np.empty((len(points), 0)), factorise(matrix))
        return cls(kernel, points, factor)

    def whiten(self, points: Floats) -> Floats:
        """v = L⁻¹ k(X, points). The posterior mean is vᵀ L⁻¹ y, and vᵀ v is the variance explained."""
        return self.factor.solve(self.kernel(self.points, points))


class GPState(NamedTuple):
    first_kernel: Kernel  # where learning starts
    prior: Annotated[Floats, Shape(PRIOR_SIZE)]
    tally: Annotated[Floats, Shape("tallied", 6)]
    variances: Annotated[Floats, Shape("K")]  # each arm's signal variance, over the prior's
    z: Annotated[list[Annotated[Floats, Shape("n", 2)]], Shape("K")]  # L⁻¹ (y, 1) for each arm
    inputs: list[Inputs]  # for each arm. Arms that were shown the same rows share one object


class SavedGP(NamedTuple):
    shared: GPState  # with each of its inputs once
    places: Annotated[Ints, Shape("K")]  # of each arm's inputs among those

    def check(self) -> None:
        for place, z in zip(self.places, self.shared.z, strict=True):
            inputs = self.shared.inputs[place]
            require(len(inputs.points) == len(inputs.factor) == len(z))


class GaussianProcess(Model):
    block_size = 256
    state: GPState

    def __init__(self, spec: GPSpec, setup: Setup) -> None:
        super().__init__(setup.catalogue, d=setup.n_features)
        self._spec, kernel = spec, spec.first_kernel(setup.sample, spec.lengthscale, spec.nugget)
        self._fit(
            kernel, Rounds(Offers(setup.sample[:0], self.catalogue), np.empty((0, setup.n_arms))).revealed()
        )
        self.sizes["tallied"] = len(self.state.tally)

    @property
    def kernels(self) -> list[Kernel]:
        return [inputs.kernel for inputs in self.state.inputs]

    def fit(self, logged: Logged) -> None:
        self._fit(self.state.first_kernel, logged)

    def _fit(self, first: Kernel, logged: Logged) -> None:
        spec, n_arms = self._spec, len(self.catalogue)
        mean, variance, profile = fixed(spec.mean), fixed(spec.variance), spec.variance == "profile"
        by_arm = [logged[logged.arms == arm] for arm in range(n_arms)]
        kernels = [first] * n_arms
        if spec.learning:
            kernels = learn_kernels(first, by_arm, spec.learning, mean, variance, profile)
        prior = new_prior(mean, 1.0 if profile else variance)
        self.state = state = GPState(first, prior, tally_for(prior, n_arms), np.ones(n_arms), [], [])
        for arm, (kernel, own) in enumerate(zip(kernels, by_arm, strict=True)):
            # Training shows every arm the same contexts, so one factor serves them all.
            same = arm and kernel is kernels[0] and own.same_rows(by_arm[0])
            state.inputs.append(state.inputs[0] if same else Inputs.of(kernel, own))
            state.z.append(state.inputs[arm].factor.solve(np.column_stack([own.rewards, np.ones(len(own))])))
            absorb_all(state.prior, own.rewards, own.weights, state.z[arm])
        errors = [z[:, 0] - prior[MEAN] * z[:, 1] for z in state.z]
        for own, error in zip(by_arm, errors, strict=True):
            if len(own):
                add_all_to_tally(state.tally, own.arms, own.rewards, error, own.weights)
        if profile:  # laGP's τ² = yᵀ (K + g I)⁻¹ y / n
            state.variances[:] = [np.mean(e**2) if len(e) else 1.0 for e in errors]

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        state, prior_mean = self.state, self.state.prior[MEAN]
        mean, left = np.empty((2, len(offers), len(self.catalogue)))
        for start in range(0, len(offers), _PREDICTED_TOGETHER):
            rows = slice(start, start + _PREDICTED_TOGETHER)
            for inputs in dict.fromkeys(state.inputs):
                v = inputs.whiten(inputs.kernel.embed(offers.contexts[rows]))
                arms = [arm for arm, own in enumerate(state.inputs) if own is inputs]
                errors = np.column_stack([state.z[arm] @ [1, -prior_mean] for arm in arms])
                mean[rows, arms] = prior_mean + v.T @ errors
                left[rows, arms] = 1 - np.einsum("ij,ij->j", v, v)[:, None]
        sd = guarded_sds(
            state.tally if needs.joint else NO_TALLY, left.clip(0) * state.variances, state.prior[VARIANCE]
        )
        return Prediction(offers.by_slot(mean), offers.by_slot(sd))

    def update(self, logged: Logged) -> None:
        for start in range(0, len(logged), self.block_size):
            part = logged[start : start + self.block_size]
            self._condition(part.contexts, showing(part), NO_CHOOSER, np.unique(part.arms).tolist())

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        if chooser := fast_chooser(offers, block, rule):
            self._condition(offers.contexts, block, chooser, list(range(len(self.catalogue))))
        else:
            super().play(offers, block, rule)

    def _condition(self, contexts: Floats, block: Block, chooser: Chooser, arms: list[int]) -> None:
        """One solve for each arm in play gives its joint posterior over the block, and its factor's new rows."""
        state, n, n_arms = self.state, len(contexts), len(self.catalogue)
        distinct = dict.fromkeys(state.inputs[arm] for arm in arms)
        points = {kernel: kernel.embed(contexts) for kernel in dict.fromkeys(own.kernel for own in distinct)}
        priors = {kernel: kernel(x, x) for kernel, x in points.items()}
        whitened = {inputs: inputs.whiten(points[inputs.kernel]) for inputs in distinct}
        means, covariances = np.empty((n_arms, n, 2)), np.empty((n_arms, n, n))
        for arm in arms:
            v = whitened[state.inputs[arm]]
            np.matmul(v.T, state.z[arm], out=means[arm])
            np.subtract(priors[state.inputs[arm].kernel], v.T @ v, out=covariances[arm])
        nuggets = np.array([kernel.nugget for kernel in self.kernels])

        shown = condition(
            block,
            JointGaussians(means, covariances, nuggets, state.variances),
            state.prior,
            state.tally,
            chooser,
        )

        pulled = block.slots[shown.rows]
        for arm in np.unique(pulled):
            own = np.flatnonzero(pulled == arm)
            inputs, rows = state.inputs[arm], shown.rows[own]
            corner = np.tril(shown.columns[own][:, rows].T)
            factor = inputs.factor.extended(whitened[inputs].T[rows], corner)
            grown = np.vstack([inputs.points, points[inputs.kernel][rows]])
            state.inputs[arm] = Inputs(inputs.kernel, grown, factor)
            state.z[arm] = np.vstack([state.z[arm], shown.z[own]])

    def to_state(self) -> SavedGP:
        distinct = list(dict.fromkeys(self.state.inputs))
        places = np.array([distinct.index(inputs) for inputs in self.state.inputs])
        return SavedGP(self.state._replace(inputs=distinct), places)

    def adopt(self, state: SavedGP) -> None:
        self.state = state.shared._replace(inputs=[state.shared.inputs[place] for place in state.places])

    def training_rows(self) -> Floats:
        distinct = dict.fromkeys(self.state.inputs)
        return np.vstack(
            [own.kernel.centre + own.kernel.lengthscale * own.points[:, :-2] for own in distinct]
        )

    def freeze(self) -> None:
        raise InputError("an exact Gaussian process needs its rows to choose. Use sparse_gp or auto.")
