"""The logger's propensities where each row offers its own arms: a conditional logit (McFadden 1974).

Among a row's options, log p = (x, 1) W f + b + β h, less a constant. Here f is the option's features, b is an
effect of its id, and h is a hint from a model that can see more than straight lines.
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
from cbandit.learn.nuisance.models import Logger

_MOST_CELLS = 600_000  # rows times columns, in one fit

_UNSURE, _MOST_STRAYS = (
    0.4,
    10,
)  # the share of rows that count as near ties, and the errors allowed in the rest
_EVIDENCE = 3.0  # the held-out log-likelihood that a model must gain over a simpler one


class _Form(NamedTuple):
    slopes: Literal["none", "shared", "own"]  # shared ones go by features, and own ones by arm
    on_ids: float  # the precision of b's prior
    on_slopes: float = 3.0  # and of W's


_FORMS = (  # simplest first
    _Form("none", 30.0),
    _Form("none", 0.3),
    _Form("shared", 30.0),
    _Form("shared", 1.0),
    _Form("own", 3.0, 20.0),
    _Form("own", 0.3, 1.0),
)


@dataclass(frozen=True)
class ChoiceModel:
    x: Floats  # (n, d), standardised
    layout: Ints  # (n, columns): the arm in each, or NO_ARM
    taken: Ints  # (n,): the logged action's column
    features: Floats  # (K, m)
    by_arm: bool  # each arm has a column, which may have slopes of its own
    hints: Floats | None  # (n, columns), held out
    counts: Floats  # (n,)

    def estimate(self, folds: Ints, rng: np.random.Generator) -> Logger:
        """The simplest that does best on held-out rows, from uniform choice up."""
        rows, available = np.arange(len(self.taken)), self.layout != NO_ARM
        n_offered = available.sum(axis=1)
        uniform, choice = available / n_offered[:, None], n_offered > 1
        draws = rng.random(len(rows)) * max(self.layout.size / _MOST_CELLS, 1)

        def held_out(form: _Form) -> Floats:
            return cross_fit(
                folds, available.shape[1], lambda train, test: self._fit(train & (draws < 1), test, *form)
            )

        def loss(chances: Floats) -> float:
            return float(-self.counts @ np.log(chances[rows, self.taken] + 1e-300))

        best = uniform
        for form in _FORMS:
            if (form.slopes == "own" and not self.by_arm) or (
                form.slopes == "shared" and not self.features.size
            ):
                continue
            if loss(chances := held_out(form)) < loss(best) - _EVIDENCE:
                best = chances
        if best is uniform:
            return Logger(uniform[rows, self.taken], None, False)
        # A model of a rule errs only near ties. A logger that explores also strays where the model is surest.
        top = best.max(axis=1)
        sure = choice & (top >= np.quantile(top[choice], _UNSURE))
        strays = self.counts[sure] @ (best.argmax(axis=1) != self.taken)[sure]
        if strays <= min(_MOST_STRAYS, self.counts[sure].sum() / 200):
            return Logger(np.ones(len(rows)), best, True)
        # Isotonic regression of being taken on the chance, so that the weights add up to the options.
        taken = np.arange(available.shape[1]) == self.taken[:, None]
        weights = np.repeat(self.counts, n_offered)
        free = np.repeat(choice, n_offered)
        curve = IsotonicRegression(out_of_bounds="clip")
        curve.fit(best[available][free], 1.0 * taken[available][free], weights[free])
        propensities = np.where(choice, curve.predict(best[rows, self.taken]), 1.0)
        return Logger(propensities, best, False)

    def _fit(self, train: Bools, test: Bools, slopes: str, on_ids: float, on_slopes: float) -> Floats:
        sloped, features = slopes != "none", None if slopes == "own" else self.features
        n_arms, width = int(self.layout.max()) + 1, self.layout.shape[1]
        x = np.column_stack([np.ones(len(self.x)), self.x[:, : None if sloped else 0]])
        shape = x.shape[1], width if features is None else features.shape[1]
        n_slopes = shape[0] * shape[1]
        # Each parameter is in units of its prior's standard deviation.
        scales = np.r_[np.full(n_slopes, on_slopes**-0.5), np.full(n_arms, on_ids**-0.5), 1.0]
        hints = np.zeros(self.layout.shape) if self.hints is None or not sloped else self.hints

        def parts(rows: Bools) -> tuple[Floats, Ints, Floats | None, Floats]:
            arms = self.layout[rows]
            return x[rows], arms, None if features is None else features[arms], hints[rows]

        def log_chances(θ: Floats, x: Floats, arms: Ints, f: Floats | None, h: Floats) -> Floats:
            θ = θ * scales
            tastes = x @ θ[:n_slopes].reshape(shape)
            scores = tastes if f is None else (f @ tastes[:, :, None])[:, :, 0]
            scores = scores + θ[n_slopes:-1][arms] + θ[-1] * h
            return np.asarray(log_softmax(np.where(arms == NO_ARM, -np.inf, scores), axis=1))

        seen, counts, taken = parts(train), self.counts[train], (np.arange(train.sum()), self.taken[train])

        def cost(θ: Floats) -> tuple[float, Floats]:
            (x, arms, f, h), logs = seen, log_chances(θ, *seen)
            pull = np.exp(logs) * counts[:, None]
            pull[taken] -= counts
            pulls = x.T @ (pull if f is None else (pull[:, None] @ f)[:, 0])
            ids = np.bincount(arms.ravel() + 1, pull.ravel(), n_arms + 1)[1:]
            return float(θ @ θ / 2 - counts @ logs[taken]), θ + scales * np.r_[
                pulls.ravel(), ids, np.vdot(pull, h)
            ]

        found = minimize(
            cost, np.zeros(len(scales)), jac=True, method="L-BFGS-B", options={"maxiter": 40, "ftol": 1e-5}
        )
        return np.exp(log_chances(found.x, *parts(test)))
