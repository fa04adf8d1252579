"""Fits a copula to ranks: a Gaussian copula, a vine, or the copula of a Gaussian mixture or of a flow."""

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
    """The copula of a distribution g that was fitted to normal scores.

    By Sklar's theorem its density is c(u) = g(x) / ∏ g_j(x_j), where u_j = G_j(x_j). The fitted margins G_j are only
    roughly normal, so Φ cannot stand in for them. They are removed through a table of their quantiles, which is
    interpolated linearly between its entries and extrapolated linearly beyond them.
    """

    distribution: Mixture | Flow
    scores: Floats  # (m,): the normal scores at which the quantiles are tabulated, increasing
    quantiles: Floats  # (d, m): G_j⁻¹(Φ(score)), increasing

    @property
    def width(self) -> int:
        return self.distribution.width

    def uniforms(self, normals: Floats) -> Floats:
        return self._to_uniforms(self.distribution.draw(normals))

    def rosenblatt(self, u: Floats) -> Floats:
        """Map (n, d) draws from the copula to independent uniforms, conditioning each column on the earlier ones."""
        return self.distribution.rosenblatt(self._from_scores(normal_scores(u))[0])

    def inverse_rosenblatt(self, w: Floats) -> Floats:
        """Map (n, d) independent uniforms to draws from the copula."""
        return self._to_uniforms(self.distribution.inverse_rosenblatt(w))

    def log_density(self, u: Floats) -> Floats:
        z = normal_scores(u)
        x, slopes = self._from_scores(z)
        jacobian = (np.log(slopes) + z * z / 2 + LOG_ROOT_2PI).sum(axis=1)
        return np.asarray(self.distribution.log_density(x) + jacobian)

    def _from_scores(self, z: Floats) -> tuple[Floats, Floats]:
        """Map normal scores z to the distribution's own scale: x_j = G_j⁻¹(Φ(z_j)). Returns x and dx/dz."""
        return _piecewise_linear(z, np.broadcast_to(self.scores, self.quantiles.shape), self.quantiles)

    def _to_uniforms(self, x: Floats) -> Floats:
        """Apply the margins: u_j = G_j(x_j)."""
        scores = np.broadcast_to(self.scores, self.quantiles.shape)
        return ndtr(_piecewise_linear(x, self.quantiles, scores)[0])


def _piecewise_linear(x: Floats, knots: Floats, heights: Floats) -> tuple[Floats, Floats]:
    """Evaluate a piecewise linear function of each column of the (n, d) array x. Returns values and slopes.

    `knots` and `heights` are (d, m). The first and last segments extend beyond the knots.
    """
    segments = np.column_stack(
        [row[1:-1].searchsorted(column) for row, column in zip(knots, x.T, strict=True)]
    )
    # Turn them into indices of the flattened (d, m - 1) tables.
    segments += np.arange(len(knots)) * (knots.shape[1] - 1)
    slopes = np.diff(heights) / np.diff(knots)
    intercepts = heights[:, :-1] - slopes * knots[:, :-1]
    slope = slopes.take(segments)
    return intercepts.take(segments) + slope * x, slope


def fit_score_copula(model: CopulaModel, u: Floats, rng: np.random.Generator) -> ScoreCopula:
    """Fit a Gaussian, mixture or flow copula to (n, d) ranks, which are scaled to (0, 1) and have no ties."""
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
    """Fit the named model to (n, d) ranks. The settings in `vine` apply only if the model is a vine."""
    return Vine.fit(u, vine) if model == "vine" else fit_score_copula(model, u, rng)
