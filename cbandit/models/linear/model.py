"""Fits ridge regression, or logistic regression by one Laplace step for each reward, on any feature map."""

from typing import Annotated, Any, Literal, Protocol, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from cbandit.core.arrays import Floats
from cbandit.core.blocks import Block
from cbandit.core.cache import Cache
from cbandit.core.growth import CannotGrow, Growth
from cbandit.core.offers import Logged, Offers
from cbandit.core.outline import Outline
from cbandit.core.prediction import Needs, Prediction, Rule, probabilities_from_log_odds
from cbandit.models.base import Model, Setup, fast_chooser
from cbandit.models.features import FeatureMap, FeaturesSpec, RandomArmFeaturesSpec
from cbandit.models.linear.inheriting import inherit_posterior
from cbandit.models.linear.potter import RIDGE, Design, Posterior, learn_rows, play_block, predict_first_row
from cbandit.models.prior import MEAN, VARIANCE, PriorMean, fixed, new_prior, tally_for
from cbandit.models.refitting import ForgettingSpec
from cbandit.models.tally import NO_TALLY, guarded_sds

_SMALLEST_RIDGE = 1e-12  # replaces a ridge of 0, so that unexplored directions get a vast but finite bonus
_FEATURES_AT_ONCE = 1 << 20  # the number of feature values in a block of rows


class _LinearInFeaturesSpec(ForgettingSpec, FeaturesSpec):
    """The settings that the linear and the logistic model share."""

    def check(self, outline: Outline, cache: Cache) -> None:
        self.check_arms(outline.arms, cache)

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        n_arms = len(outline.arms)
        p = len(outline.features) + 1
        if self.features == "per_arm":
            return 8.0 * n_arms * (p + 2) * (p + 256)
        if self.features == "interaction" and isinstance(self.arm_features, RandomArmFeaturesSpec):
            p *= self.arm_features.random
        return 8.0 * p * (p + 64 * n_arms) if self.features == "interaction" else 0.0

    def _basis(self, setup: Setup) -> Basis:
        if self.features == "per_arm":
            return ContextBasis(self.feature_map(setup.n_arms, None, setup.cache), setup.n_features)
        configured = self.draw_arm_features(setup.catalogue.ids, setup.cache, setup.streams)
        arm_features = setup.catalogue.features if configured is None else configured
        return Basis(self.feature_map(setup.n_arms, arm_features, setup.cache))


class LinearSpec(_LinearInFeaturesSpec):
    """Ridge regression."""

    kind: Literal["linear"] = "linear"
    ridge: NonNegativeFloat = 1.0
    """The ridge penalty λ on the weights."""
    mean: PriorMean = "zero"
    """The prior mean of the rewards: zero, a number, or pooled to estimate it from all arms."""
    variance: PositiveFloat | Literal["pooled"] = 1.0
    """The variance of the noise: a number, or pooled to estimate it from all arms."""

    def plain_model(self, setup: Setup, rng: np.random.Generator) -> Model:
        prior = new_prior(fixed(self.mean), fixed(self.variance))
        return LinearModel(setup, self._basis(setup), self.ridge, prior)


class LogisticSpec(_LinearInFeaturesSpec):
    """Logistic regression, for rewards of 0 or 1."""

    kind: Literal["logistic"] = "logistic"
    ridge: Annotated[float, Field(ge=1e-3)] = 1.0
    """The ridge penalty λ on the weights."""

    def binary(self, cache: Cache) -> str:
        return "the logistic model"

    def plain_model(self, setup: Setup, rng: np.random.Generator) -> Model:
        return LinearModel(setup, self._basis(setup), self.ridge, new_prior(0.0, 1.0), logistic=True)


class AnyBasis(Protocol):
    """Turns (n, d) contexts into a linear model's `Design`. `row` does so for one context, and may reuse its arrays."""

    def __call__(self, contexts: Floats) -> Design: ...

    def row(self, context: Floats) -> Design: ...


class Basis:
    """The basis of the textbook model: a feature map, with noise of variance 1 and no unexplained variance."""

    def __init__(self, features: FeatureMap) -> None:
        self._features = features

    def __call__(self, contexts: Floats) -> Design:
        return Design(self._features(contexts), np.ones(len(contexts)), np.zeros(len(contexts)))

    def row(self, context: Floats) -> Design:
        return self(context[None])


class ContextBasis(Basis):
    """A basis whose features start with the context itself, so that `row` can copy it in without allocating."""

    def __init__(self, features: FeatureMap, n_features: int) -> None:
        super().__init__(features)
        self._row = self(np.zeros((1, n_features)))
        self._context = self._row.features[0, 0, :n_features]

    def row(self, context: Floats) -> Design:
        self._context[:] = context
        return self._row


class LinearModel(Model):
    """Bayesian linear or logistic regression on a basis, updated one reward at a time.

    In the linear case the weights are θ = V⁻¹ Σ φ r, with V = λ I + Σ φ φᵀ.
    A prediction's standard deviation is √(φᵀ V⁻¹ φ) times that of the noise.
    """

    state: Posterior

    def __init__(
        self, setup: Setup, basis: AnyBasis, ridge: float, prior: Floats, logistic: bool = False
    ) -> None:
        super().__init__(setup.catalogue)
        self._basis = basis
        self._first_prior = prior
        ellipsoid = np.array([max(ridge, _SMALLEST_RIDGE), 0.0])
        _, arms_per_group, p = basis(setup.sample[:1]).features.shape
        roots = np.empty((p, setup.n_arms // arms_per_group, p + 2))
        tally = tally_for(prior, setup.n_arms)
        self.sizes |= {"p": p, "groups": roots.shape[1], "tallied": len(tally)}
        self._set_state(Posterior(roots, prior.copy(), ellipsoid, logistic, tally))
        self._reset()
        # `update_row` reuses these, so that it allocates nothing.
        self._row_arm = np.zeros(1, np.int64)
        self._row_reward = np.zeros(1)
        self._row_weight = np.ones(1)

    def adopt(self, state: Any) -> None:
        self._set_state(state)

    def _set_state(self, state: Posterior) -> None:
        """Take this posterior as the state, and size the blocks and buffers to suit it."""
        self.state = state
        n_arms = len(self.catalogue)
        p, n_groups, _ = state.roots.shape
        self._shared = n_groups == 1
        self.block_size = max(_FEATURES_AT_ONCE // (n_arms // n_groups * p), 2)
        # See `play_block`. Looking further ahead makes its matrix product more efficient, but leaves more
        # projections to correct after each reward.
        self._look_ahead = int(np.clip(p // 4, 2, 32) if self._shared else np.clip(p, 32, 128))
        self._row = Prediction(np.zeros((1, n_arms)), np.zeros((1, n_arms)), ellipsoid=state.ellipsoid)

    def _reset(self) -> None:
        roots, prior, ellipsoid, _, tally = self.state
        roots[:] = np.eye(len(roots), len(roots) + 2)[:, None] / np.sqrt(ellipsoid[RIDGE])
        prior[:] = self._first_prior
        ellipsoid[1:] = 0
        tally[:] = 0

    @property
    def weights(self) -> Floats:
        """The weights θ, of shape (K, p), or (1, p) where the arms share them."""
        roots = self.state.roots
        return np.asarray(roots[..., -2] - self.state.prior[MEAN] * roots[..., -1]).T

    def fit(self, logged: Logged) -> None:
        self._reset()
        self.update(logged)

    def update(self, logged: Logged) -> None:
        for start in range(0, len(logged), self.block_size):
            part = logged[start : start + self.block_size]
            learn_rows(self.state, self._basis(part.contexts), part.arms, part.rewards, part.weights)

    def inherit(self, smaller: Self, growth: Growth) -> None:
        if len(growth.added) and not isinstance(self._basis, ContextBasis):
            raise CannotGrow("its feature map has no place for more columns.")
        inherit_posterior(self.state, smaller.state, growth)

    def update_row(self, context: Floats, arm: int, reward: float) -> None:
        self._row_arm[0], self._row_reward[0] = arm, reward
        learn_rows(self.state, self._basis.row(context), self._row_arm, self._row_reward, self._row_weight)

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        """Predict each offered arm's expected reward.

        A logistic model gives log-odds to a rule that needs standard deviations, and probabilities to any other.
        """
        roots, prior, ellipsoid, logistic, tally = self.state
        n, n_arms, p = len(offers), len(self.catalogue), len(roots)
        needed_columns = np.ascontiguousarray(roots if needs.sd else roots[..., p:]).reshape(p, -1)
        mean, variance = np.zeros((2, n, n_arms))
        root = np.empty((n if needs.joint and self._shared else 0, n_arms, p))
        step = max(self.block_size // roots.shape[1], 1)
        for start in range(0, n, step):
            rows = slice(start, start + step)
            features, _, unexplained = self._basis(offers.contexts[rows])
            # For each row and arm: Sᵀφ if it is needed, then the predictions from the rewards and from ones.
            f = (features.reshape(-1, p) @ needed_columns).reshape(len(features), n_arms, -1)
            mean[rows] = f[..., -2] + prior[MEAN] * (1 - f[..., -1])
            variance[rows] = np.einsum("nkp,nkp->nk", f[..., :-2], f[..., :-2]) + unexplained[:, None]
            if len(root):
                root[rows] = f[..., :-2]
        if logistic and not needs.sd:
            mean = probabilities_from_log_odds(mean)
        sd = guarded_sds(tally if needs.joint else NO_TALLY, variance.copy(), prior[VARIANCE])
        if len(root):  # rescale the covariance's root to match the guarded standard deviations
            root = offers.by_slot(root * (sd / np.sqrt(np.where(variance > 0, variance, 1)))[..., None])
        return Prediction(offers.by_slot(mean), offers.by_slot(sd), root, ellipsoid, logistic and needs.sd)

    def predict_row(self, context: Floats, needs: Needs) -> Prediction:
        if self.state.logistic or (needs.joint and self._shared):
            return super().predict_row(context, needs)
        row = self._row
        predict_first_row(
            self.state,
            self.state.tally if needs.joint else NO_TALLY,
            self._basis.row(context),
            row.mean,
            row.sd,
        )
        return row

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        if chooser := fast_chooser(offers, block, rule):
            play_block(self.state, self._basis(offers.contexts), block, self._look_ahead, chooser)
        else:
            super().play(offers, block, rule)
