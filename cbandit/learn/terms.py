"""A dictionary of simple terms: lines, steps, kinks and curves of one column, and products of two."""

from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import compiled, inlined
from cbandit.learn.regression import RegressionTask

ONE, LINE, STEP, RISE, FALL, VALLEY, BOWL = range(7)
# A shape is a form and the place where it bends, with its prior probability among one column's shapes.
_SHAPES = [
    (ONE, 0.0, 0.0),
    (LINE, 0.0, 0.36),
    (STEP, 0.0, 0.08),
    *((STEP, place, 0.04) for place in (-1.3, -0.8, -0.4, 0.4, 0.8, 1.3)),
    *((RISE, place, 0.02) for place in (0.0, 0.6, 1.2, 1.9)),
    *((FALL, place, 0.02) for place in (0.0, -0.6, -1.2, -1.9)),
    (VALLEY, 0.0, 0.08),
    (BOWL, 0.0, 0.08),
]
_FORMS, _BENDS, _PRIORS = (np.array(part) for part in zip(*_SHAPES, strict=True))
N_SHAPES = len(_SHAPES)
_MIDDLE_STEP = 2  # its place among the shapes
_STEEPNESS = 6.0
_PRODUCTS_SHARE = 0.2  # of the prior

_MOST_SINGLES, _MOST_PRODUCTS, _MOST_PAIRED_COLUMNS = 180, 40, 40
_AT_ONCE = 128


class Dictionary(NamedTuple):
    terms: Ints  # (p, 4): a column and a shape, times another column and shape
    priors: Floats  # (p,): the probability of each among all the terms that were looked at


def evaluate(terms: Ints, z: Singles) -> Singles:
    """(p, n)."""
    return _evaluate(terms, np.ascontiguousarray(z.T))


@inlined
def _shape(form: int, z: np.float32) -> np.float32:
    if form == STEP:
        return min(max(np.float32(_STEEPNESS) * z, np.float32(-1)), np.float32(1))
    if form == RISE:
        return max(z, np.float32(0))
    if form == FALL:
        return min(z, np.float32(0))
    if form == VALLEY:
        return abs(z)
    return z * z if form == BOWL else z


@compiled
def _evaluate(terms: Ints, columns: Singles) -> Singles:
    out = np.ones((len(terms), columns.shape[1]), np.float32)
    for j in range(len(terms)):
        for factor in (0, 2):
            column, shape, own = columns[terms[j, factor]], terms[j, factor + 1], out[j]
            form, bend = _FORMS[shape], np.float32(_BENDS[shape])
            for i in range(len(own) if form != ONE else 0):
                own[i] *= _shape(form, column[i] - bend)
    return out


def single_terms(task: RegressionTask) -> Dictionary:
    """The terms of one column that go best with y. A column with two values has only its line."""
    z = task.z
    two_valued = ((z == z.min(axis=0)) | (z == z.max(axis=0))).all(axis=0)
    priors = np.where(two_valued[:, None], _FORMS == LINE, _PRIORS) * (1 - _PRODUCTS_SHARE) / z.shape[1]
    columns, shapes = np.nonzero(priors)
    found = Dictionary(np.column_stack([columns, shapes, columns, 0 * shapes]), priors[columns, shapes])
    if len(columns) <= _MOST_SINGLES:
        return found
    parts = np.split(found.terms, range(_AT_ONCE, len(columns), _AT_ONCE))
    by_column, pull = np.ascontiguousarray(z.T), (task.design * (task.w * task.y)[:, None]).astype(np.float32)
    merits = []
    for part in parts:
        values = _evaluate(part, by_column)
        values -= values.mean(axis=1, keepdims=True)
        merits.append(np.square(values @ pull).sum(axis=1) / (np.einsum("pn,pn->p", values, values) + 1e-3))
    unit = 2 * float(np.square(pull).mean()) or 1.0
    best = np.argsort(-np.concatenate(merits) / unit - np.log(found.priors), kind="stable")[:_MOST_SINGLES]
    return Dictionary(found.terms[best], found.priors[best])


def product_terms(task: RegressionTask, singles: Dictionary) -> Dictionary:
    """The products of two lines or steps that go best with y. All are scored, without writing any out."""
    columns = np.array(list(dict.fromkeys(singles.terms[:, 0]))[:_MOST_PAIRED_COLUMNS])
    if task.z.shape[1] <= _MOST_PAIRED_COLUMNS:
        columns = np.arange(task.z.shape[1])
    own = task.z[:, columns]
    graded = columns[((own > own.min(axis=0)) & (own < own.max(axis=0))).any(axis=0)]
    factors = np.array([(column, LINE) for column in columns] + [(column, _MIDDLE_STEP) for column in graded])
    values = evaluate(np.column_stack([factors, 0 * factors]), task.z)
    scores, common = np.zeros((2, len(factors), len(factors)))
    for arm in np.unique(task.arms):
        part = values[:, rows := task.arms == arm]
        score = (part * (task.w * task.y)[rows].astype(np.float32)) @ part.T
        scores, common = scores + score**2 / task.w[rows].sum(), common + score
    if task.q.any():
        scores -= common**2 / task.w.sum()
    first, second = np.nonzero(factors[:, None, 0] < factors[:, 0])
    squares, means = np.square(values) @ np.square(values).T, values @ values.T
    spread = (squares - means**2 / len(task))[first, second]
    best = np.argsort(-scores[first, second] / (spread + 1), kind="stable")[:_MOST_PRODUCTS]
    terms = np.column_stack([factors[first[best]], factors[second[best]]])
    return Dictionary(terms, np.full(len(terms), _PRODUCTS_SHARE / max(len(first), 1)))
