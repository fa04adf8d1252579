"""Fits the linear and logistic models on items: one weight vector, on the products of item and context features."""

from copy import deepcopy
from typing import Annotated, NamedTuple, Self

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block
from cbandit.core.growth import Growth
from cbandit.core.offers import NO_ARM, Logged, Offers
from cbandit.core.prediction import NO_CHOOSER, Chooser, Needs, Prediction, Rule
from cbandit.core.state import Shape, require
from cbandit.models.base import Model, Setup
from cbandit.models.features import FeatureFunctionSpec
from cbandit.models.items.bilinear import Factors, Posterior, play_rounds, predict_rounds
from cbandit.models.items.effects import new_effects, with_capacity
from cbandit.models.items.keys import flagged_keys, keys_of, with_flags
from cbandit.models.linear.model import LinearSpec, LogisticSpec
from cbandit.models.prior import fixed, new_prior

# This replaces a ridge of 0. With less, rounding in the first updates would swamp the later ones.
_SMALLEST_RIDGE = 1e-6


def reads_ids(spec: LinearSpec | LogisticSpec) -> bool:
    """Return whether the model has an effect for each id. Other feature maps are used as written, with no ids."""
    return spec.features in ("per_arm", "arms")


def reads_context(spec: LinearSpec | LogisticSpec) -> bool:
    return spec.features in ("per_arm", "interaction")


class ItemLinearState(NamedTuple):
    posterior: Posterior
    flagged: Annotated[Ints, Shape("flags")]  # the keys of the ids that have a one-hot feature


class ItemLinearModel(Model):
    """A linear or logistic regression on φ = a ⊗ x, for an item's features a and the context x.

    If the model reads ids, a ends with a 1 and each id has a random effect. The loops are in bilinear.py.
    """

    state: ItemLinearState

    def __init__(self, spec: LinearSpec | LogisticSpec, setup: Setup) -> None:
        super().__init__(setup.catalogue)
        self._spec = spec
        self._reads_ids = reads_ids(spec)
        self._function = (
            spec.features.code(setup.cache) if isinstance(spec.features, FeatureFunctionSpec) else None
        )
        flagged = flagged_keys(setup.catalogue) if spec.features == "per_arm" else np.empty(0, np.int64)
        factors = self._factors(setup.offers[:1], flagged)
        self._start(factors.table.shape[1] + self._reads_ids, factors.contexts.shape[1], flagged)

    def _start(self, q: int, d: int, flagged: Ints) -> None:
        """Reset the state to the prior, for an a of length q and an x of length d."""
        spec = self._spec
        ridge = max(self._spec.ridge, _SMALLEST_RIDGE)
        mean, variance = (fixed(spec.mean), fixed(spec.variance)) if spec.kind == "linear" else (0.0, 1.0)
        posterior = Posterior(
            np.eye(q * d).reshape(q, d, q * d) / ridge,
            np.zeros((2, q * d)),
            new_prior(mean, variance),
            np.array([ridge, 0.0]),
            new_effects(spec.kind == "logistic"),
            spec.kind == "logistic",
        )
        self.state = ItemLinearState(posterior, flagged)
        self.sizes |= {"q": q, "x": d, "flags": len(flagged)}

    def _factors(self, offers: Offers, flagged: Ints) -> Factors:
        """Return these rounds' x and a, laid out for the compiled loops."""
        contexts = np.ones((len(offers), 1))
        if reads_context(self._spec) and offers.contexts.shape[1]:
            contexts = np.hstack([offers.contexts, contexts]) if self._spec.intercept else offers.contexts
        arms = offers.arms
        table = offers.catalogue.features
        has_keys = self._reads_ids and not offers.catalogue.anonymous
        keys = keys_of(offers.catalogue) if has_keys else np.empty(0, np.int64)
        # Unless the catalogue's own table of features will do, make one with a row for each slot of each round.
        if table is None or offers.options is not None or len(flagged) or self._function:
            options = self._user_features(offers) if self._function else with_flags(offers, flagged)
            table = options.reshape(arms.size, options.shape[2])
            keys = keys[arms].ravel() if has_keys else keys
            places = np.arange(arms.size).reshape(arms.shape)
            if offers.offered is not None:
                places[arms == NO_ARM] = NO_ARM
        else:
            places = np.require(arms, None, ["C", "W"])
        return Factors(np.ascontiguousarray(contexts), np.require(table, None, ["C", "W"]), places, keys)

    def _user_features(self, offers: Offers) -> Floats:
        """Return (n, width, p) features from the user's φ(x, a), which gets each offered item's features as a."""
        assert self._function
        rows, slots = np.nonzero(offers.arms != NO_ARM)
        pairs = zip(offers.contexts[rows], offers.option_features[rows, slots], strict=True)
        features = np.array([self._function(x, a) for x, a in pairs], dtype=float)
        if features.ndim != 2 or not features.size or not np.isfinite(features).all():
            raise ValueError("the feature function must return a list of finite numbers")
        mapped = np.zeros((*offers.arms.shape, features.shape[1]))
        mapped[rows, slots] = features
        return mapped

    def fit(self, logged: Logged) -> None:
        q, d, _ = self.state.posterior.covariance.shape
        self._start(q, d, self.state.flagged)
        self.update(logged)

    def update(self, logged: Logged) -> None:
        for start in range(0, len(logged), self.block_size):
            part = logged[start : start + self.block_size].chosen()
            rows = np.arange(len(part))
            block = Block(~rows, part.rewards[:, None].copy(), rows, part.slots, np.empty((0, 1)))
            self._play(part.offers, block, part.weights, NO_CHOOSER)

    def inherit(self, smaller: Self, growth: Growth) -> None:
        """Widen the posterior to more context features, whose weights start at the prior."""
        state = deepcopy(smaller.state)
        old = state.posterior
        q, d, p = self.state.posterior.covariance.shape
        if d == old.covariance.shape[1]:
            self.state = state
            return
        has_intercept = d > len(growth.missing)
        from_old, from_new = (np.kron(np.eye(q), each) for each in growth.weight_maps(has_intercept))
        if not from_old.size:  # with no context and no intercept, x was a constant 1, which is now gone
            from_old = np.zeros((p, q))
        covariance = from_old @ old.covariance.reshape(from_old.shape[1], -1) @ from_old.T
        covariance += from_new @ from_new.T / old.ellipsoid[0]
        posterior = old._replace(covariance=covariance.reshape(q, d, p), weights=old.weights @ from_old.T)
        self.state = state._replace(posterior=posterior)

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        if chooser := rule.chooser(block.probabilities):
            self._play(offers, block, np.ones(len(offers)), chooser)
        else:
            super().play(offers, block, rule)

    def _play(self, offers: Offers, block: Block, importance: Floats, chooser: Chooser) -> None:
        posterior = self.state.posterior
        factors = self._checked_factors(offers)
        most_new_ids = min(len(offers), len(factors.keys))
        posterior = posterior._replace(effects=with_capacity(posterior.effects, most_new_ids))
        self.state = self.state._replace(posterior=posterior)
        play_rounds(posterior, factors, block, importance, chooser)

    def _checked_factors(self, offers: Offers) -> Factors:
        factors = self._factors(offers, self.state.flagged)
        shape = factors.table.shape[1] + self._reads_ids, factors.contexts.shape[1]
        require(shape == self.state.posterior.covariance.shape[:2], "the number of features has changed")
        return factors

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        posterior = self.state.posterior
        n, width = offers.arms.shape
        mean, sd = np.zeros((2, n, width))
        root = np.zeros((n if needs.joint else 0, width, len(posterior.covariance)))
        prediction = Prediction(mean, sd, root, posterior.ellipsoid, posterior.logistic and needs.sd)
        predict_rounds(posterior, self._checked_factors(offers), needs, prediction)
        return prediction
