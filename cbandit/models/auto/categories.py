"""Learns what each level of a many-levelled category, such as each of 150 cities, adds to each arm's payoff.

The experts do not see such a category. Its levels explain the errors that the experts leave. A level's effect on an
arm is μ + u + v, where μ is the arm's mean over the levels, u ~ N(0, shared) is common to all arms in that level, and
v ~ N(0, own) is the arm's alone. Each refit estimates those two variances, and leaves them at 0 unless the errors
within a level clearly agree. So an id that tells nothing adds nothing, and causes no exploration.

A round costs O(K) for each category, however many levels it has.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import borrowing
from cbandit.core.state import Shape, Within, require

CODE_UNIT = 2.0**24
"""Scaling divides a code by this. It stays exact in single precision, and is too small for any expert to notice."""

_PULLS, _ERRORS, _SQUARES = range(
    3
)  # the sums in a cell: Σ w, Σ w e and Σ (w e)², for errors e with weights w
_SHARED, _OWN, _NOISE = range(3)  # a category's variances
_LEAST_Z = 2.0  # a variance counts only if its estimate is this many standard errors above 0


class Categories(NamedTuple):
    """The errors in each cell, which is one level of one category with one arm, and the prior on the cells' effects."""

    columns: Annotated[Ints, Shape("categories"), Within(0, "d")]  # the features that hold the codes
    sums: Annotated[Floats, Shape("categories", "codes", 3, "K")]
    variances: Annotated[Floats, Shape("categories", 3), Within(0)]
    means: Annotated[Floats, Shape("categories", "K")]  # each arm's μ

    def check(self) -> None:
        require(self.sums.shape[1])

    def with_space_for(self, contexts: Singles) -> Categories:
        """Return the categories with cells for all the codes in these scaled contexts.

        The last code of `sums` stays empty, and serves for any higher one.
        """
        missing = int(contexts[:, self.columns].max(initial=0) * CODE_UNIT) + 2 - self.sums.shape[1]
        if missing <= 0:
            return self
        return self._replace(sums=np.pad(self.sums, [(0, 0), (0, missing), (0, 0), (0, 0)]))

    def refit(self, factor: float) -> None:
        """Estimate each category's prior again, in place, after multiplying the errors so far by `factor`."""
        self.sums[:, :, _ERRORS] *= factor
        self.sums[:, :, _SQUARES] *= factor**2
        for category, sums in enumerate(self.sums):
            self.variances[category], self.means[category] = _fit_prior(*sums.transpose(1, 0, 2))


def new_categories(columns: Ints, n_arms: int) -> Categories:
    n = len(columns)
    return Categories(columns, np.zeros((n, 2, 3, n_arms)), np.zeros((n, 3)), np.zeros((n, n_arms)))


def _covariance(products: Floats, pairs: Floats, weights: Floats) -> tuple[float, float]:
    """Return the mean product of two errors, and its standard error, from each group's sum of them and its pairs."""
    total = (weights * pairs).sum()
    if total <= 0:
        return 0.0, math.inf
    mean = (weights * products).sum() / total
    # Measured from 0 and not from the mean, so that one group alone, as with two rare clicks, is never significant.
    return float(mean), float(np.linalg.norm(weights * products) / total)


def _fit_prior(pulls: Floats, errors: Floats, squares: Floats) -> tuple[Floats, Floats]:
    """Return one category's three variances and each arm's μ, by the method of moments on its (codes, K) sums.

    Two errors of one cell have the covariance shared + own, and two of one level but different arms have `shared`.
    """
    weights = 1 / (pulls + 1) ** 1.5  # so that a few busy cells do not decide
    both, both_error = _covariance(errors**2 - squares, (pulls * (pulls - 1)).clip(0), weights * (pulls > 1))
    weighted_errors, weighted_pulls = errors * np.sqrt(weights), pulls * np.sqrt(weights)
    shared, shared_error = _covariance(
        weighted_errors.sum(axis=1) ** 2 - (weighted_errors**2).sum(axis=1),
        weighted_pulls.sum(axis=1) ** 2 - (weighted_pulls**2).sum(axis=1),
        np.ones(len(pulls)),
    )
    shared *= shared > _LEAST_Z * shared_error
    own = (both - shared) * (both - shared > _LEAST_Z * both_error)
    if not shared + own:
        return np.zeros(3), np.zeros(pulls.shape[1])
    mean_square = squares.sum() / pulls.sum()
    within_cells = (squares - errors**2 / pulls.clip(1)).sum()
    noise = (max(within_cells, 0) + mean_square) / ((pulls - 1).clip(0).sum() + 1)
    # An arm is pulled most where it does well, so the experts overrate it elsewhere. Weighting each cell by its
    # precision, and not by its pulls, undoes that. The prior counts as one more cell.
    per_pull = 1 / (noise + pulls * (shared + own))
    means = (per_pull * errors).sum(axis=0) / ((per_pull * pulls).sum(axis=0) + 1 / (shared + own))
    return np.array([shared, own, noise]), means


@borrowing
def _code(categories: Categories, category: int, x: Singles) -> int:
    """Return the index in `sums` of a context's level."""
    code = int(x[categories.columns[category]] * CODE_UNIT)
    return min(max(code, 0), categories.sums.shape[1] - 1)


@borrowing
def level_effects(categories: Categories, x: Singles, effects: Floats, variances: Floats) -> None:
    """Write the posterior mean of each category's effect on each arm into `effects`, (categories + 1, K).

    Its last row gets their sum. The (K,) `variances` get the posterior variance of the sum of the arm's own parts, v.
    """
    sums = categories.sums
    n_arms = len(variances)
    for a in range(n_arms):
        effects[-1, a] = variances[a] = 0.0
    for c in range(len(categories.columns)):
        shared, own = categories.variances[c, _SHARED], categories.variances[c, _OWN]
        noise = categories.variances[c, _NOISE] or 1.0
        code = _code(categories, c, x)
        precision = 0.0
        total = 0.0
        for a in range(n_arms):
            pulls = sums[c, code, _PULLS, a]
            precision += pulls / (noise + pulls * own)
            total += (sums[c, code, _ERRORS, a] - pulls * categories.means[c, a]) / (noise + pulls * own)
        u = shared * total / (1 + shared * precision)
        for a in range(n_arms):
            pulls = sums[c, code, _PULLS, a]
            prior = categories.means[c, a] + u
            effects[c, a] = prior + own * (sums[c, code, _ERRORS, a] - pulls * prior) / (noise + pulls * own)
            effects[-1, a] += effects[c, a]
            variances[a] += own * noise / (noise + pulls * own)


@borrowing
def add_to_categories(
    categories: Categories, x: Singles, arm: int, error: float, weight: float, effects: Floats
) -> None:
    """Record the error of a prediction that included `effects`. Each category learns what the others left of it."""
    for c in range(len(categories.columns)):
        code = _code(categories, c, x)
        own_error = error + effects[c, arm]
        categories.sums[c, code, _PULLS, arm] += weight
        categories.sums[c, code, _ERRORS, arm] += weight * own_error
        categories.sums[c, code, _SQUARES, arm] += weight * weight * own_error * own_error
