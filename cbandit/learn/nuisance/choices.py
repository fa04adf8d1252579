"""Estimates the logging policy of a log whose rows offer different arms, by a conditional logit (McFadden 1974).

Among a row's options, log p = (1, x) W f + b + β h, up to a constant. Here x is the context, f is the option's
features, and b is an effect of its id. h is a *hint*: the option's log-probability under a more flexible classifier,
which can see nonlinear effects but does not know what was on offer.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.isotonic import IsotonicRegression

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.offers import NO_ARM
from cbandit.learn.nuisance.folds import cross_fit
from cbandit.learn.nuisance.models import LoggingPolicy

_MOST_CELLS = 600_000  # a log with more rows × columns than this is subsampled for fitting
_LEAST_GAIN = 3.0  # the held-out log-likelihood that a model must gain over a simpler one

# The test for a deterministic logging policy. The share of the rows where the model is least sure count as near ties.
# In the other rows, the logged action may differ from the model's favourite at most this many times.
_NEAR_TIE_SHARE = 0.4
_MOST_MISSES = 10


class _Variant(NamedTuple):
    """One candidate model: how the context enters it, and how strongly it is regularised."""

    # "none" ignores the context and the hints. "shared" slopes act through the options' features, and "by arm" ones
    # are separate for each arm, as if f were one-hot.
    slopes: Literal["none", "shared", "by arm"]
    id_precision: float  # of the normal prior on b
    slope_precision: float = 3.0  # of the normal prior on W


_VARIANTS = (  # simplest first
    _Variant("none", 30.0),
    _Variant("none", 0.3),
    _Variant("shared", 30.0),
    _Variant("shared", 1.0),
    _Variant("by arm", 3.0, 20.0),
    _Variant("by arm", 0.3, 1.0),
)


@dataclass(frozen=True)
class ChoiceModel:
    """A log's offers and choices, from which to estimate its logging policy."""

    x: Floats  # (n, d): the standardised contexts
    layout: Ints  # (n, columns): the arm that each column offers, or NO_ARM
    taken: Ints  # (n,): the logged action's column
    features: Floats  # (K, m): the arms' features
    by_arm: bool  # whether column k is always arm k, so that each arm can have separate slopes
    hints: Floats | None  # (n, columns): h, from a classifier that was not trained on the row
    counts: Floats  # (n,): how many decisions each row stands for

    def estimate(self, folds: Ints, rng: np.random.Generator) -> LoggingPolicy:
        """Estimate the logging policy by cross-fitting.

        It starts from a uniform choice among the options, and moves to a more complex variant only if that predicts
        held-out rows clearly better.
        """
        rows = np.arange(len(self.taken))
        available = self.layout != NO_ARM
        n_offered = available.sum(axis=1)
        has_choice = n_offered > 1
        uniform = available / n_offered[:, None]
        sampled = rng.random(len(rows)) * max(self.layout.size / _MOST_CELLS, 1) < 1

        def held_out(variant: _Variant) -> Floats:
            return cross_fit(
                folds, available.shape[1], lambda train, test: self._fit(train & sampled, test, variant)
            )

        def loss(probabilities: Floats) -> float:
            return float(-self.counts @ np.log(probabilities[rows, self.taken] + 1e-300))

        is_possible = {"none": True, "shared": self.features.size > 0, "by arm": self.by_arm}
        best = uniform
        for variant in _VARIANTS:
            if is_possible[variant.slopes]:
                probabilities = held_out(variant)
                if loss(probabilities) < loss(best) - _LEAST_GAIN:
                    best = probabilities
        if best is uniform:
            return LoggingPolicy(uniform[rows, self.taken], None, follows_rule=False)
        # A model of a deterministic rule errs only near ties. A policy that explores also departs from the model's
        # favourite where the model is surest.
        confidence = best.max(axis=1)
        sure = has_choice & (confidence >= np.quantile(confidence[has_choice], _NEAR_TIE_SHARE))
        misses = self.counts[sure] @ (best.argmax(axis=1) != self.taken)[sure]
        if misses <= min(_MOST_MISSES, self.counts[sure].sum() / 200):
            return LoggingPolicy(np.ones(len(rows)), best, follows_rule=True)
        # Calibrate by an isotonic regression of whether each option was taken on its probability. Then the inverse
        # propensities sum to the number of options that were offered.
        was_taken = np.arange(available.shape[1]) == self.taken[:, None]
        weights = np.repeat(self.counts, n_offered)
        has_rival = np.repeat(has_choice, n_offered)
        curve = IsotonicRegression(out_of_bounds="clip")
        curve.fit(best[available][has_rival], 1.0 * was_taken[available][has_rival], weights[has_rival])
        propensities = np.where(has_choice, curve.predict(best[rows, self.taken]), 1.0)
        return LoggingPolicy(propensities, best, follows_rule=False)

    def _fit(self, train: Bools, test: Bools, variant: _Variant) -> Floats:
        """Fit a variant's posterior mode to the `train` rows, and return its probabilities for the `test` rows."""
        uses_context = variant.slopes != "none"
        features = None if variant.slopes == "by arm" else self.features
        n_arms = int(self.layout.max()) + 1
        x = np.column_stack([np.ones(len(self.x)), self.x if uses_context else self.x[:, :0]])
        hints = self.hints if uses_context and self.hints is not None else np.zeros(self.layout.shape)
        w_shape = x.shape[1], self.layout.shape[1] if features is None else features.shape[1]
        n_slopes = w_shape[0] * w_shape[1]
        # θ holds W, b and β end to end, each in units of its prior standard deviation.
        prior_sds = np.r_[
            np.full(n_slopes, variant.slope_precision**-0.5), np.full(n_arms, variant.id_precision**-0.5), 1.0
        ]

        def inputs_of(rows: Bools) -> tuple[Floats, Ints, Floats | None, Floats]:
            arms = self.layout[rows]
            return x[rows], arms, None if features is None else features[arms], hints[rows]

        def log_probabilities(θ: Floats, x: Floats, arms: Ints, f: Floats | None, h: Floats) -> Floats:
            θ = θ * prior_sds
            xw = x @ θ[:n_slopes].reshape(w_shape)
            utilities = xw if f is None else (f @ xw[:, :, None])[:, :, 0]
            utilities = utilities + θ[n_slopes:-1][arms] + θ[-1] * h
            return np.asarray(log_softmax(np.where(arms == NO_ARM, -np.inf, utilities), axis=1))

        training_inputs = inputs_of(train)
        counts = self.counts[train]
        taken = (np.arange(train.sum()), self.taken[train])

        def loss_and_gradient(θ: Floats) -> tuple[float, Floats]:
            x, arms, f, h = training_inputs
            log_p = log_probabilities(θ, x, arms, f, h)
            errors = np.exp(log_p) * counts[:, None]  # the gradient with respect to the utilities
            errors[taken] -= counts
            w_gradient = x.T @ (errors if f is None else (errors[:, None] @ f)[:, 0])
            b_gradient = np.bincount(arms.ravel() + 1, errors.ravel(), n_arms + 1)[1:]  # bin 0 is NO_ARM
            gradient = np.r_[w_gradient.ravel(), b_gradient, np.vdot(errors, h)]
            return float(θ @ θ / 2 - counts @ log_p[taken]), θ + prior_sds * gradient

        start = np.zeros(len(prior_sds))
        optimum = minimize(
            loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 40, "ftol": 1e-5}
        )
        return np.exp(log_probabilities(optimum.x, *inputs_of(test)))
