"""Copulas that are fitted to ranks, and the choice among them by held-out likelihood."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtr

from cbandit.copulas.flow import Flow, fit_flow
from cbandit.copulas.mixture import Mixture, fit_mixture
from cbandit.copulas.scores import LOG_ROOT_2PI, normal_scores
from cbandit.copulas.vine import FEWEST_VINE_ROWS, Vine
from cbandit.copulas.vine_settings import VineSettings
from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError

CopulaModel = Literal["gaussian", "vine", "mixture", "flow"]
MOST_COLUMNS = 300


@dataclass(frozen=True, eq=False)
class ScoreCopula:
    """The copula of a distribution, by Sklar's theorem: c(u) = g(x) / ∏ g_j(x_j), where u_j = G_j(x_j).

    A fit to normal scores has only roughly normal margins G_j. They are taken out through a table of their
    quantiles, with straight lines between its entries and beyond its ends.
    """

    distribution: Mixture | Flow
    scores: Floats  # (m,), increasing
    quantiles: Floats  # (d, m): G_j⁻¹(Φ(score)), increasing

    @property
    def width(self) -> int:
        return self.distribution.width

    def uniforms(self, normals: Floats) -> Floats:
        return self._to_uniforms(self.distribution.draw(normals))

    def rosenblatt(self, u: Floats) -> Floats:
        """(n, d) draws from the copula to independent uniforms, taking the columns in order."""
        return self.distribution.rosenblatt(self._from_scores(normal_scores(u))[0])

    def inverse_rosenblatt(self, w: Floats) -> Floats:
        return self._to_uniforms(self.distribution.inverse_rosenblatt(w))

    def log_density(self, u: Floats) -> Floats:
        z = normal_scores(u)
        x, slopes = self._from_scores(z)
        jacobian = (np.log(slopes) + z * z / 2 + LOG_ROOT_2PI).sum(axis=1)
        return np.asarray(self.distribution.log_density(x) + jacobian)

    def _from_scores(self, z: Floats) -> tuple[Floats, Floats]:
        return _piecewise_linear(z, np.broadcast_to(self.scores, self.quantiles.shape), self.quantiles)

    def _to_uniforms(self, x: Floats) -> Floats:
        scores = np.broadcast_to(self.scores, self.quantiles.shape)
        return ndtr(_piecewise_linear(x, self.quantiles, scores)[0])


def _piecewise_linear(x: Floats, knots: Floats, heights: Floats) -> tuple[Floats, Floats]:
    """The values and the slopes at (n, d) points, of a line for each column through its (m,) knots."""
    pieces = np.column_stack([own[1:-1].searchsorted(column) for own, column in zip(knots, x.T, strict=True)])
    pieces += np.arange(len(knots)) * (knots.shape[1] - 1)
    slopes = np.diff(heights) / np.diff(knots)
    intercepts = heights[:, :-1] - slopes * knots[:, :-1]
    slope = slopes.take(pieces)
    return intercepts.take(pieces) + slope * x, slope


def fit_score_copula(model: CopulaModel, u: Floats, rng: np.random.Generator) -> ScoreCopula:
    """For (n, d) ranks with no ties."""
    if len(u) < FEWEST_VINE_ROWS:
        raise InputError(
            f"a {model} needs at least {FEWEST_VINE_ROWS} rows to be fitted to, and got {len(u)}."
        )
    if u.shape[1] > MOST_COLUMNS:
        raise InputError(f"a {model} joins up to {MOST_COLUMNS} columns, and got {u.shape[1]:,}.")
    z = normal_scores(u)
    fitted: Mixture | Flow
    if model == "flow":
        fitted = fit_flow(z, rng)
    elif model == "mixture":
        fitted = fit_mixture(z, rng)
    else:
        fitted = Mixture.gaussian(z)
    return ScoreCopula(fitted, *fitted.margins(rng))


def fit_copula(
    model: CopulaModel, u: Floats, vine: VineSettings, rng: np.random.Generator
) -> ScoreCopula | Vine:
    return Vine.fit(u, vine) if model == "vine" else fit_score_copula(model, u, rng)
