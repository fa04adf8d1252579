"""The linear, GP and tree models of a twin's rewards. A fitted model is a few arrays, and needs no scikit-learn.

Each `fit_` function takes (n, d) contexts X, (n, K) targets Y, a list of hyperparameter settings and a seed, and yields
one model for each setting.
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

CENTRES = 800  # the most inducing points of a GP
TREES = 50
LEAF_VALUES = 100_000  # the most values in one tree: its leaves times the arms
LEAVES = 3000  # the most leaves in one tree


@dataclass(frozen=True)
class LinearRegression:
    """The linear model X W + b."""

    W: Floats  # (d, K)
    b: Floats  # (K,)

    def __call__(self, X: Floats) -> Floats:
        return X @ self.W + self.b


@dataclass(frozen=True)
class SoftmaxRegression(LinearRegression):
    """Class probabilities softmax(X W + b)."""

    def __call__(self, X: Floats) -> Floats:
        return softmax(super().__call__(X), axis=1)


@dataclass(frozen=True)
class Trees:
    """A forest of regression trees, packed into arrays. It predicts the mean of its trees.

    A node of 0 or more is a split, and indexes the arrays of splits. A negative node is a leaf, with values[~node].
    """

    roots: Ints  # (trees,)
    feature: NDArray[np.int32]  # (splits,)
    threshold: Floats  # (splits,)
    children: NDArray[np.int32]  # (splits, 2)
    values: Floats  # (distinct leaves, K)

    def __call__(self, X: Floats) -> Floats:
        # scikit-learn fitted the thresholds in this precision.
        X32 = np.ascontiguousarray(X, dtype=np.float32)
        return _descend(X32, self.roots, self.feature, self.threshold, self.children, self.values)


Predictor = LinearRegression | SoftmaxRegression | KernelRegression | Trees


def predict_each(models: Iterable[Predictor], X: Floats) -> Iterator[Floats]:
    """Yield each model's predictions for X. Consecutive GPs that differ only in their nugget share a kernel matrix."""
    # GPs are grouped by their lengthscale, and any other model is a group of its own.
    for _, grouped in groupby(models, key=lambda model: getattr(model, "stretch", None) or object()):
        group = list(grouped)
        gps = [model for model in group if isinstance(model, KernelRegression)]
        model = _stack_outputs(gps) if gps else group[0]
        blocks = [model(X[start : start + CHUNK]) for start in range(0, len(X), CHUNK)]
        yield from np.hsplit(np.vstack(blocks), len(group))


def _stack_outputs(gps: Sequence[KernelRegression]) -> KernelRegression:
    """Combine GPs that have the same kernel and centres into one, with their outputs side by side."""
    kernel = gps[0].kernel._replace(weights=np.hstack([gp.kernel.weights for gp in gps], dtype=np.float64))
    return KernelRegression(gps[0].stretch, kernel, np.concatenate([gp.intercepts for gp in gps]))


@compiled
def _descend(X: Any, roots: Any, feature: Any, threshold: Any, children: Any, values: Any) -> Floats:
    """Return the mean over the trees of the leaf that each row reaches. The arrays are those of `Trees`."""
    total = np.zeros((len(X), values.shape[1]))
    for root in roots:  # one tree at a time, so that it stays in the processor's cache
        for row in range(len(X)):
            node = root
            while node >= 0:
                node = children[node, int(X[row, feature[node]] > threshold[node])]
            for arm in range(values.shape[1]):
                total[row, arm] += values[~node, arm]
    return total / len(roots)


def _ridge_path(gram: Floats, moments: Floats, ridges: Sequence[float]) -> Iterator[Floats]:
    """Yield the ridge solution (gram + ridge I)⁻¹ moments for each penalty."""
    return (cho_solve(cho_factor(gram + ridge * np.eye(len(gram))), moments) for ridge in ridges)


def fit_linear(X: Floats, Y: Floats, ridges: Sequence[float], seed: int) -> Iterator[Predictor]:
    """Fit a ridge regression for each penalty. The intercepts are not penalised."""
    centre = X.mean(axis=0)
    X = X - centre
    return (LinearRegression(W, Y.mean(axis=0) - centre @ W) for W in _ridge_path(X.T @ X, X.T @ Y, ridges))


def fit_logistic(X: Floats, Y: Floats, ridges: Sequence[float], seed: int) -> Iterator[Predictor]:
    """Fit a multinomial logistic regression to one-hot classes, for each ridge penalty.

    Least squares would be unfair to linear models here, since it masks classes that lie between others.
    """
    from sklearn.linear_model import LogisticRegression

    labels = Y.argmax(axis=1)
    seen = np.unique(labels)
    for ridge in ridges:
        W = np.zeros((X.shape[1], Y.shape[1]))
        b = np.full(Y.shape[1], -100.0)  # a class that these rows lack gets a probability of almost 0
        b[seen] = 0
        if len(seen) > 1:
            # Sample weights set the penalty in every version of scikit-learn, and `C` does not.
            fitted = LogisticRegression().fit(X, labels, sample_weight=np.full(len(X), 1 / ridge))
            weighted = seen[-len(fitted.coef_) :]  # of two classes, only the second has weights
            W[:, weighted] = fitted.coef_.T
            b[weighted] = fitted.intercept_
        yield SoftmaxRegression(W, b)


def fit_gp(X: Floats, Y: Floats, settings: Sequence[tuple[float, float]], seed: int) -> Iterator[Predictor]:
    """Fit a Matérn 3/2 GP for each (lengthscale, nugget). Lengthscales are in units of the contexts' spread.

    This is the subset of regressors approximation (Rasmussen and Williams, 2006, section 8.3.1) on CENTRES random rows.
    Its mean is exact if there are no more rows than that.
    """
    Z = X[np.random.default_rng(seed).permutation(len(X))[:CENTRES]]
    spread = float(np.sqrt(X.var(axis=0).sum())) or 1.0
    b = Y.mean(axis=0)
    for scale, group in groupby(settings, key=lambda setting: setting[0]):
        stretch = 1 / (scale * spread)
        nystrom = nystrom_features("matern32", Z * stretch, 1e-6)
        features = nystrom(X * stretch)
        for V in _ridge_path(features.T @ features, features.T @ (Y - b), [nugget for _, nugget in group]):
            yield KernelRegression(stretch, nystrom._replace(weights=nystrom.weights @ V), b)


def fit_trees(X: Floats, Y: Floats, leaf_sizes: Sequence[int], seed: int) -> Iterator[Predictor]:
    """Fit extremely randomised trees (Geurts, Ernst and Wehenkel, 2006) for each minimum leaf size."""
    from sklearn.tree import ExtraTreeRegressor

    X32 = np.asfortranarray(X, dtype=np.float32)
    leaves = min(LEAVES, LEAF_VALUES // Y.shape[1])
    scale = Y.std() or 1.0  # scikit-learn does not split targets whose variance is tiny
    for leaf_size in leaf_sizes:
        learner = ExtraTreeRegressor(min_samples_leaf=leaf_size, max_features=0.5, max_leaf_nodes=leaves)
        learner.set_params(random_state=np.random.RandomState(seed))
        yield pack_trees((learner.fit(X32, Y / scale).tree_ for _ in range(TREES)), scale)


def pack_trees(trees: Iterator[Any], scale: float) -> Trees:
    """Pack scikit-learn's regression trees into arrays, with their values multiplied by `scale`.

    Leaves of one tree that have the same value are stored once.
    """
    roots, features, thresholds, children, values = [], [], [], [], []
    n_splits = 0
    n_leaves = 0
    for tree in trees:
        is_split = tree.children_left >= 0
        distinct, value_index = np.unique(tree.value[~is_split, :, 0], axis=0, return_inverse=True)
        nodes = n_splits + np.cumsum(is_split) - 1  # each of scikit-learn's nodes, as `Trees` numbers it
        nodes[~is_split] = ~(n_leaves + value_index)
        roots.append(nodes[0])
        features.append(tree.feature[is_split].astype(np.int32))
        thresholds.append(tree.threshold[is_split])
        children.append(nodes[np.c_[tree.children_left, tree.children_right][is_split]].astype(np.int32))
        values.append(scale * distinct)
        n_splits += is_split.sum()
        n_leaves += len(distinct)
    return Trees(np.array(roots), *map(np.concatenate, (features, thresholds, children, values)))


class Learner(NamedTuple):
    """A `fit_` function, and the hyperparameter settings to try with it."""

    fit: Callable[[Floats, Floats, Sequence[Any], int], Iterator[Predictor]]
    settings: Sequence[Any]


LEARNERS = {
    "linear": Learner(fit_linear, (1, 30, 1e3, 3e4)),
    "gp": Learner(fit_gp, tuple(product((0.5, 1.5, 5), (0.01, 0.1, 1, 10, 300)))),
    "trees": Learner(fit_trees, (1, 6, 40)),
}
CLASS_LEARNERS = LEARNERS | {"linear": Learner(fit_logistic, (0.1, 10))}  # for a target of classes
