"""Linear, GP and tree models of rewards. Each is a few arrays, and predicts without scikit-learn.

A learner maps (n, d) contexts, (n, K) targets and some settings to one model for each setting.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.special import softmax

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import compiled
from cbandit.learn.nystrom import nystrom_features
from cbandit.learn.ridge import KernelRegression
from cbandit.problems.base import CHUNK

CENTRES = 800
TREES = 50
LEAF_VALUES = 100_000  # in one tree: its leaves times the arms
LEAVES = 3000


@dataclass(frozen=True)
class LinearRegression:
    W: Floats  # (d, K)
    b: Floats  # (K,)

    def __call__(self, X: Floats) -> Floats:
        return X @ self.W + self.b


@dataclass(frozen=True)
class SoftmaxRegression(LinearRegression):
    def __call__(self, X: Floats) -> Floats:
        return softmax(super().__call__(X), axis=1)


@dataclass(frozen=True)
class Trees:
    """The mean of some trees. A node below zero is a leaf, whose value is values[~node]."""

    roots: Ints
    feature: NDArray[np.int32]  # (splits,)
    threshold: Floats  # (splits,)
    children: NDArray[np.int32]  # (splits, 2)
    values: Floats  # (distinct leaves, K)

    def __call__(self, X: Floats) -> Floats:
        X32 = np.ascontiguousarray(X, dtype=np.float32)  # as scikit-learn saw them
        return _descend(X32, self.roots, self.feature, self.threshold, self.children, self.values)


Predictor = LinearRegression | SoftmaxRegression | KernelRegression | Trees


def predict_each(models: Iterable[Predictor], X: Floats) -> Iterator[Floats]:
    """One learner's models on the same rows. GPs that differ only in their nugget share a kernel matrix."""
    for _, group in groupby(models, key=lambda model: getattr(model, "stretch", None) or object()):
        alike = list(group)
        gps = [model for model in alike if isinstance(model, KernelRegression)]
        model = _side_by_side(gps) if gps else alike[0]
        blocks = [model(X[start : start + CHUNK]) for start in range(0, len(X), CHUNK)]
        yield from np.hsplit(np.vstack(blocks), len(alike))


def _side_by_side(gps: Sequence[KernelRegression]) -> KernelRegression:
    """One GP with the outputs of all these, which have the same kernel and centres."""
    kernel = gps[0].kernel._replace(weights=np.hstack([gp.kernel.weights for gp in gps], dtype=np.float64))
    return KernelRegression(gps[0].stretch, kernel, np.concatenate([gp.intercepts for gp in gps]))


@compiled
def _descend(X: Any, roots: Any, feature: Any, threshold: Any, children: Any, values: Any) -> Floats:
    total = np.zeros((len(X), values.shape[1]))
    for root in roots:  # a tree at a time stays in the cache
        for row in range(len(X)):
            node = root
            while node >= 0:
                node = children[node, int(X[row, feature[node]] > threshold[node])]
            for arm in range(values.shape[1]):
                total[row, arm] += values[~node, arm]
    return total / len(roots)


def _ridge_path(gram: Floats, moments: Floats, ridges: Sequence[float]) -> Iterator[Floats]:
    return (cho_solve(cho_factor(gram + ridge * np.eye(len(gram))), moments) for ridge in ridges)


def fit_linear(X: Floats, Y: Floats, ridges: Sequence[float], seed: int) -> Iterator[Predictor]:
    centre = X.mean(axis=0)
    X = X - centre
    return (LinearRegression(W, Y.mean(axis=0) - centre @ W) for W in _ridge_path(X.T @ X, X.T @ Y, ridges))


def fit_logistic(X: Floats, Y: Floats, ridges: Sequence[float], seed: int) -> Iterator[Predictor]:
    """For classes, where least squares would sell linear models short: it hides the middle ones."""
    from sklearn.linear_model import LogisticRegression

    labels = Y.argmax(axis=1)
    seen = np.unique(labels)
    for ridge in ridges:
        W, b = np.zeros((X.shape[1], Y.shape[1])), np.full(Y.shape[1], -100.0)
        b[seen] = 0
        if len(seen) > 1:
            # Weighing the rows sets the penalty in every version of scikit-learn, and `C` does not.
            fitted = LogisticRegression().fit(X, labels, sample_weight=np.full(len(X), 1 / ridge))
            scored = seen[-len(fitted.coef_) :]  # of two classes, only the second has weights
            W[:, scored], b[scored] = fitted.coef_.T, fitted.intercept_
        yield SoftmaxRegression(W, b)


def fit_gp(X: Floats, Y: Floats, settings: Sequence[tuple[float, float]], seed: int) -> Iterator[Predictor]:
    """The subset of regressors (Rasmussen and Williams, 8.3.1), which is exact for up to CENTRES rows."""
    Z = X[np.random.default_rng(seed).permutation(len(X))[:CENTRES]]
    spread, b = float(np.sqrt(X.var(axis=0).sum())) or 1.0, Y.mean(axis=0)
    for scale, group in groupby(settings, key=lambda setting: setting[0]):
        stretch = 1 / (scale * spread)
        nystrom = nystrom_features("matern32", Z * stretch, 1e-6)
        features = nystrom(X * stretch)
        for V in _ridge_path(features.T @ features, features.T @ (Y - b), [nugget for _, nugget in group]):
            yield KernelRegression(stretch, nystrom._replace(weights=nystrom.weights @ V), b)


def fit_trees(X: Floats, Y: Floats, leaf_sizes: Sequence[int], seed: int) -> Iterator[Predictor]:
    """Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006)."""
    from sklearn.tree import ExtraTreeRegressor

    X32, leaves = np.asfortranarray(X, dtype=np.float32), min(LEAVES, LEAF_VALUES // Y.shape[1])
    scale = Y.std() or 1.0  # scikit-learn does not split targets whose variance is tiny
    for leaf_size in leaf_sizes:
        learner = ExtraTreeRegressor(min_samples_leaf=leaf_size, max_features=0.5, max_leaf_nodes=leaves)
        learner.set_params(random_state=np.random.RandomState(seed))
        yield pack_trees((learner.fit(X32, Y / scale).tree_ for _ in range(TREES)), scale)


def pack_trees(trees: Iterator[Any], scale: float) -> Trees:
    """scikit-learn's regression trees as arrays, with their values multiplied by `scale`."""
    roots, features, thresholds, children, values = [], [], [], [], []
    splits = leaves = 0
    for tree in trees:
        split = tree.children_left >= 0
        distinct, which = np.unique(tree.value[~split, :, 0], axis=0, return_inverse=True)
        place = splits + np.cumsum(split) - 1
        place[~split] = ~(leaves + which)
        roots.append(place[0])
        features.append(tree.feature[split].astype(np.int32))
        thresholds.append(tree.threshold[split])
        children.append(place[np.c_[tree.children_left, tree.children_right][split]].astype(np.int32))
        values.append(scale * distinct)
        splits, leaves = splits + split.sum(), leaves + len(distinct)
    return Trees(np.array(roots), *map(np.concatenate, (features, thresholds, children, values)))


class Learner(NamedTuple):
    fit: Callable[[Floats, Floats, Sequence[Any], int], Iterator[Predictor]]
    settings: Sequence[Any]


LEARNERS = {
    "linear": Learner(fit_linear, (1, 30, 1e3, 3e4)),
    "gp": Learner(fit_gp, tuple(product((0.5, 1.5, 5), (0.01, 0.1, 1, 10, 300)))),
    "trees": Learner(fit_trees, (1, 6, 40)),
}
CLASS_LEARNERS = LEARNERS | {"linear": Learner(fit_logistic, (0.1, 10))}
