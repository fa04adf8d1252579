"""Builds the dictionary of candidate terms from which the sparse regression chooses.

A term is a simple function of one column (linear, a step, a hinge, an absolute value or a square), or a product of two
such factors. The columns should be on the scale of normal scores, since the knots are fixed. There are too many terms
to keep, so they are screened by their association with the target.
"""

from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import compiled, inlined
from cbandit.learn.regression import RegressionTask

CONSTANT, LINEAR, STEP, UPPER_HINGE, LOWER_HINGE, ABSOLUTE, SQUARE = range(7)  # the forms: see `_apply_form`
# A shape is a form, its knot, and its prior probability among one column's shapes.
# Saved policies refer to shapes by their index in this list.
_SHAPES = [
    (CONSTANT, 0.0, 0.0),
    (LINEAR, 0.0, 0.36),
    (STEP, 0.0, 0.08),
    *((STEP, knot, 0.04) for knot in (-1.3, -0.8, -0.4, 0.4, 0.8, 1.3)),
    *((UPPER_HINGE, knot, 0.02) for knot in (0.0, 0.6, 1.2, 1.9)),
    *((LOWER_HINGE, knot, 0.02) for knot in (0.0, -0.6, -1.2, -1.9)),
    (ABSOLUTE, 0.0, 0.08),
    (SQUARE, 0.0, 0.08),
]
_FORMS, _KNOTS, _PRIORS = (np.array(part) for part in zip(*_SHAPES, strict=True))
N_SHAPES = len(_SHAPES)
_LINEAR_SHAPE = 1  # the index of the linear shape
_MIDDLE_STEP_SHAPE = 2  # the index of the step at 0
_STEEPNESS = 6.0  # a step is a ramp from -1 to 1 with this slope
_PRODUCTS_SHARE = 0.2  # the prior probability that a term is a product

_MOST_SINGLES = 180  # the one-column terms that are kept after screening
_MOST_PRODUCTS = 40  # the products that are kept after screening
_MOST_PAIRED_COLUMNS = 40  # the columns whose products are screened
_BATCH_TERMS = 128  # the terms that are evaluated at once during screening, which bounds the memory


class Dictionary(NamedTuple):
    """A set of p candidate terms."""

    # (p, 4): the column and shape of one factor, then those of another. A one-column term's second is the constant.
    terms: Ints
    priors: Floats  # (p,): each term's prior probability among all the terms that were screened


def evaluate(terms: Ints, z: Singles) -> Singles:
    """Return the (p, n) values of the terms at the rows of z."""
    return _evaluate(terms, np.ascontiguousarray(z.T))


@inlined
def _apply_form(form: int, z: np.float32) -> np.float32:
    """Evaluate any form but the constant, at a distance z above its knot."""
    if form == STEP:
        return min(max(np.float32(_STEEPNESS) * z, np.float32(-1)), np.float32(1))
    if form == UPPER_HINGE:
        return max(z, np.float32(0))
    if form == LOWER_HINGE:
        return min(z, np.float32(0))
    if form == ABSOLUTE:
        return abs(z)
    return z * z if form == SQUARE else z


@compiled
def _evaluate(terms: Ints, columns: Singles) -> Singles:
    """Do the work of `evaluate`, given the (d, n) transpose of z."""
    out = np.ones((len(terms), columns.shape[1]), np.float32)
    for j in range(len(terms)):
        for factor in (0, 2):
            column = columns[terms[j, factor]]
            shape = terms[j, factor + 1]
            values = out[j]
            form = _FORMS[shape]
            knot = np.float32(_KNOTS[shape])
            if form != CONSTANT:
                for i in range(len(values)):
                    values[i] *= _apply_form(form, column[i] - knot)
    return out


def single_terms(task: RegressionTask) -> Dictionary:
    """Return the one-column terms that are most associated with y. A two-valued column has only its linear term."""
    z = task.z
    two_valued = ((z == z.min(axis=0)) | (z == z.max(axis=0))).all(axis=0)
    priors = np.where(two_valued[:, None], _FORMS == LINEAR, _PRIORS) * (1 - _PRODUCTS_SHARE) / z.shape[1]
    columns, shapes = np.nonzero(priors)
    candidates = Dictionary(np.column_stack([columns, shapes, columns, 0 * shapes]), priors[columns, shapes])
    if len(columns) <= _MOST_SINGLES:
        return candidates
    by_column = np.ascontiguousarray(z.T)
    row_scores = (task.design * (task.w * task.y)[:, None]).astype(np.float32)
    gains = []
    for batch in np.split(candidates.terms, range(_BATCH_TERMS, len(columns), _BATCH_TERMS)):
        values = _evaluate(batch, by_column)
        values -= values.mean(axis=1, keepdims=True)
        squared_norms = np.einsum("pn,pn->p", values, values)
        gains.append(np.square(values @ row_scores).sum(axis=1) / (squared_norms + 1e-3))
    # A gain divided by twice the noise variance is about the log-likelihood that the term would add on its own.
    twice_noise = 2 * float(np.square(row_scores).mean()) or 1.0
    log_posteriors = np.concatenate(gains) / twice_noise + np.log(candidates.priors)
    best = np.argsort(-log_posteriors, kind="stable")[:_MOST_SINGLES]
    return Dictionary(candidates.terms[best], candidates.priors[best])


def product_terms(task: RegressionTask, singles: Dictionary) -> Dictionary:
    """Return the products of two columns that are most associated with y. Each factor is linear, or a step at 0.

    Matrix products score every pair without evaluating it. If there are too many columns, only those that come first
    in `singles` are paired.
    """
    columns = np.array(list(dict.fromkeys(singles.terms[:, 0]))[:_MOST_PAIRED_COLUMNS])
    if task.z.shape[1] <= _MOST_PAIRED_COLUMNS:
        columns = np.arange(task.z.shape[1])
    z = task.z[:, columns]
    many_valued = columns[((z > z.min(axis=0)) & (z < z.max(axis=0))).any(axis=0)]
    linear_factors = [(column, _LINEAR_SHAPE) for column in columns]
    step_factors = [(column, _MIDDLE_STEP_SHAPE) for column in many_valued]
    factors = np.array(linear_factors + step_factors)
    values = evaluate(np.column_stack([factors, 0 * factors]), task.z)
    gains, pooled_scores = np.zeros((2, len(factors), len(factors)))
    for arm in np.unique(task.arms):
        rows = task.arms == arm
        arm_values = values[:, rows]
        arm_scores = (arm_values * (task.w * task.y)[rows].astype(np.float32)) @ arm_values.T
        gains = gains + arm_scores**2 / task.w[rows].sum()
        pooled_scores = pooled_scores + arm_scores
    if task.q.any():  # the R-loss sees only differences between arms, so what they share does not count
        gains -= pooled_scores**2 / task.w.sum()
    first, second = np.nonzero(factors[:, None, 0] < factors[:, 0])
    sums_of_squares = np.square(values) @ np.square(values).T
    sums = values @ values.T
    squared_norms = (sums_of_squares - sums**2 / len(task))[first, second]  # of each product, once centred
    best = np.argsort(-gains[first, second] / (squared_norms + 1), kind="stable")[:_MOST_PRODUCTS]
    terms = np.column_stack([factors[first[best]], factors[second[best]]])
    return Dictionary(terms, np.full(len(terms), _PRODUCTS_SHARE / max(len(first), 1)))
