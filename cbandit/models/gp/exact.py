"""Fits an exact Gaussian process for each arm (Rasmussen and Williams 2006, Algorithm 2.1), block by block."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block, reward_block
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

_PREDICTED_TOGETHER = 512  # the rows in one triangular solve, which bounds its memory


class GPSpec(KernelSpec):
    """An exact Gaussian process for each arm."""

    kind: Literal["gp"] = "gp"
    lengthscale: PositiveFloat | Literal["auto", "stretch", "learn"] = "auto"
    """The kernel's length scale. auto is the root mean square distance between two of the first contexts. learn
    maximises the marginal likelihood, and stretch does so only between 1 and 10 times auto's."""
    nugget: NonNegativeFloat | Literal["learn"] = DEFAULT_NUGGET
    """The noise variance divided by the signal variance, or learn to estimate that ratio."""
    variance: PositiveFloat | Literal["pooled", "profile"] = "pooled"
    """The signal variance: a number, pooled to estimate it from all arms, or profile to estimate it for each arm."""
    per_feature: bool = False
    """Learn a length scale for each feature."""
    per_arm: bool = False
    """Learn a separate length scale and nugget for each arm."""

    shareable: ClassVar[bool] = True
    if_too_large: ClassVar[str] = "Use sparse_gp, whose size does not grow with T."

    @property
    def learning(self) -> Learning | None:
        """Which hyperparameters are learned, or None if all are fixed."""
        learns_lengthscale = self.lengthscale in ("stretch", "learn")
        learns_nugget = self.nugget == "learn"
        if not (learns_lengthscale or learns_nugget):
            return None
        only_longer = self.lengthscale == "stretch"
        return Learning(learns_lengthscale, learns_nugget, self.per_feature, self.per_arm, only_longer)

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
        # At worst one arm gets every pull. A refit holds the whole kernel matrix beside the Cholesky factors.
        refit_multiple = 4 if self.remembered or self.learning else 1
        factor_bytes = 4.0 * refit_multiple * (trained + rewards) ** 2 + 4.0 * trained**2 * (
            2 + n_arms * self.per_arm
        )
        return factor_bytes + 8.0 * 256 * (n_arms * (256 + trained) + rewards)

    def plain_model(self, setup: Setup, rng: np.random.Generator) -> Model:
        return GaussianProcess(self, setup)


@dataclass(frozen=True, eq=False)
class Inputs:
    """An arm's contexts X, and the Cholesky factor L of their kernel matrix plus the nugget."""

    kernel: Kernel
    points: Annotated[Floats, Shape("n", "d + 2")]  # the contexts as `Kernel.embed` gives them
    factor: Cholesky

    @classmethod
    def of(cls, kernel: Kernel, logged: Logged) -> Inputs:
        points = kernel.embed(logged.contexts)
        factor = Cholesky()
        if len(points):
            matrix = kernel(points, points)
            matrix[np.diag_indices_from(matrix)] = 1 + kernel.nugget / logged.weights
            factor = factor.extended(np.empty((len(points), 0)), factorise(matrix))
        return cls(kernel, points, factor)

    @property
    def contexts(self) -> Floats:
        return np.asarray(self.kernel.centre + self.kernel.lengthscale * self.points[:, :-2])

    def whiten(self, points: Floats) -> Floats:
        """Return v = L⁻¹ k(X, points). The posterior mean is vᵀ L⁻¹ y, and vᵀ v is the variance explained."""
        return self.factor.solve(self.kernel(self.points, points))


class GPState(NamedTuple):
    first_kernel: Kernel  # the kernel from which each search for hyperparameters starts
    prior: Annotated[Floats, Shape(PRIOR_SIZE)]  # the shared prior mean and signal variance: see prior.py
    tally: Annotated[Floats, Shape("tallied", 6)]  # each arm's pulls and noise: see tally.py
    variances: Annotated[Floats, Shape("K")]  # each arm's signal variance, as a multiple of the shared one
    z: Annotated[list[Annotated[Floats, Shape("n", 2)]], Shape("K")]  # L⁻¹ (y, 1) for each arm
    inputs: list[Inputs]  # for each arm. Arms that were shown the same rows share one object


class SavedGP(NamedTuple):
    """`GPState` as it is saved, with inputs that several arms share written only once."""

    shared: GPState  # its `inputs` are the distinct ones
    places: Annotated[Ints, Shape("K")]  # each arm's index into `shared.inputs`

    def check(self) -> None:
        for place, z in zip(self.places, self.shared.z, strict=True):
            inputs = self.shared.inputs[place]
            require(len(inputs.points) == len(inputs.factor) == len(z))


class GaussianProcess(Model):
    """An exact GP for each arm. Rewards extend its Cholesky factors, which only `fit` computes from scratch."""

    block_size = 256
    state: GPState

    def __init__(self, spec: GPSpec, setup: Setup) -> None:
        super().__init__(setup.catalogue, d=setup.n_features)
        self._spec = spec
        kernel = spec.first_kernel(setup.sample, spec.lengthscale, spec.nugget)
        no_rounds = Rounds(Offers(setup.sample[:0], self.catalogue), np.empty((0, setup.n_arms)))
        self._fit(kernel, no_rounds.revealed())
        self.sizes["tallied"] = len(self.state.tally)

    @property
    def kernels(self) -> list[Kernel]:
        return [inputs.kernel for inputs in self.state.inputs]

    def fit(self, logged: Logged) -> None:
        self._fit(self.state.first_kernel, logged)

    def _fit(self, first_kernel: Kernel, logged: Logged) -> None:
        spec = self._spec
        n_arms = len(self.catalogue)
        mean = fixed(spec.mean)
        variance = fixed(spec.variance)
        profile = spec.variance == "profile"
        by_arm = [logged[logged.arms == arm] for arm in range(n_arms)]
        kernels = [first_kernel] * n_arms
        if spec.learning:
            kernels = learn_kernels(first_kernel, by_arm, spec.learning, mean, variance, profile)
        prior = new_prior(mean, 1.0 if profile else variance)
        self.state = state = GPState(first_kernel, prior, tally_for(prior, n_arms), np.ones(n_arms), [], [])
        for arm, (kernel, rows) in enumerate(zip(kernels, by_arm, strict=True)):
            # Training shows every arm the same contexts, so one factor serves them all.
            shares_inputs = arm and kernel is kernels[0] and rows.same_rows(by_arm[0])
            state.inputs.append(state.inputs[0] if shares_inputs else Inputs.of(kernel, rows))
            state.z.append(
                state.inputs[arm].factor.solve(np.column_stack([rows.rewards, np.ones(len(rows))]))
            )
            absorb_all(state.prior, rows.rewards, rows.weights, state.z[arm])
        errors = [z[:, 0] - prior[MEAN] * z[:, 1] for z in state.z]
        for rows, error in zip(by_arm, errors, strict=True):
            if len(rows):
                add_all_to_tally(state.tally, rows.arms, rows.rewards, error, rows.weights)
        if profile:  # laGP's τ² = yᵀ (K + g I)⁻¹ y / n
            state.variances[:] = [np.mean(e**2) if len(e) else 1.0 for e in errors]

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        state = self.state
        prior_mean = self.state.prior[MEAN]
        mean, variance = np.empty((2, len(offers), len(self.catalogue)))
        for start in range(0, len(offers), _PREDICTED_TOGETHER):
            rows = slice(start, start + _PREDICTED_TOGETHER)
            for inputs in dict.fromkeys(state.inputs):
                v = inputs.whiten(inputs.kernel.embed(offers.contexts[rows]))
                arms = [arm for arm, arm_inputs in enumerate(state.inputs) if arm_inputs is inputs]
                errors = np.column_stack([state.z[arm] @ [1, -prior_mean] for arm in arms])
                mean[rows, arms] = prior_mean + v.T @ errors
                variance[rows, arms] = 1 - np.einsum("ij,ij->j", v, v)[:, None]
        sd = guarded_sds(
            state.tally if needs.joint else NO_TALLY,
            variance.clip(0) * state.variances,
            state.prior[VARIANCE],
        )
        return Prediction(offers.by_slot(mean), offers.by_slot(sd))

    def update(self, logged: Logged) -> None:
        for start in range(0, len(logged), self.block_size):
            part = logged[start : start + self.block_size]
            self._condition(part.contexts, reward_block(part), NO_CHOOSER, np.unique(part.arms).tolist())

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        if chooser := fast_chooser(offers, block, rule):
            self._condition(offers.contexts, block, chooser, list(range(len(self.catalogue))))
        else:
            super().play(offers, block, rule)

    def _condition(self, contexts: Floats, block: Block, chooser: Chooser, arms: list[int]) -> None:
        """Play a block in which only these arms can be chosen or shown, and add its rewards to the model.

        One triangular solve for each arm gives both its joint posterior over the block and the new rows of its
        Cholesky factor.
        """
        state = self.state
        n = len(contexts)
        n_arms = len(self.catalogue)
        distinct = dict.fromkeys(state.inputs[arm] for arm in arms)
        points = {
            kernel: kernel.embed(contexts) for kernel in dict.fromkeys(each.kernel for each in distinct)
        }
        prior_covariances = {kernel: kernel(x, x) for kernel, x in points.items()}
        whitened = {inputs: inputs.whiten(points[inputs.kernel]) for inputs in distinct}
        means, covariances = np.empty((n_arms, n, 2)), np.empty((n_arms, n, n))
        for arm in arms:
            v = whitened[state.inputs[arm]]
            np.matmul(v.T, state.z[arm], out=means[arm])
            np.subtract(prior_covariances[state.inputs[arm].kernel], v.T @ v, out=covariances[arm])
        nuggets = np.array([kernel.nugget for kernel in self.kernels])

        joint = JointGaussians(means, covariances, nuggets, state.variances)
        shown = condition(block, joint, state.prior, state.tally, chooser)

        pulled = block.slots[shown.rows]
        for arm in np.unique(pulled):
            of_arm = np.flatnonzero(pulled == arm)
            inputs = state.inputs[arm]
            rows = shown.rows[of_arm]
            corner = np.tril(shown.columns[of_arm][:, rows].T)
            factor = inputs.factor.extended(whitened[inputs].T[rows], corner)
            all_points = np.vstack([inputs.points, points[inputs.kernel][rows]])
            state.inputs[arm] = Inputs(inputs.kernel, all_points, factor)
            state.z[arm] = np.vstack([state.z[arm], shown.z[of_arm]])

    def to_state(self) -> SavedGP:
        distinct = list(dict.fromkeys(self.state.inputs))
        places = np.array([distinct.index(inputs) for inputs in self.state.inputs])
        return SavedGP(self.state._replace(inputs=distinct), places)

    def adopt(self, state: SavedGP) -> None:
        self.state = state.shared._replace(inputs=[state.shared.inputs[place] for place in state.places])

    def training_rows(self) -> Floats:
        distinct = dict.fromkeys(self.state.inputs)
        return np.vstack([inputs.contexts for inputs in distinct])

    def held_rows(self) -> Logged:
        state = self.state
        contexts = np.vstack([inputs.contexts for inputs in state.inputs])
        arms = np.repeat(np.arange(len(state.z)), list(map(len, state.z)))
        rewards = [inputs.factor.times(z[:, 0]) for inputs, z in zip(state.inputs, state.z, strict=True)]
        return Logged(Offers(contexts, self.catalogue), arms, np.concatenate(rewards))

    def freeze(self) -> None:
        raise InputError("an exact Gaussian process needs its rows to choose. Use sparse_gp or auto.")
