"""Fits a twin to a table or a log, and checks it on held-out rows."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from cbandit.copulas.vine import FEWEST_VINE_ROWS
from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.streams import Streams
from cbandit.logs.reading.log import Log
from cbandit.models.uplift.rows import Rows
from cbandit.problems.copies import groups_of_copies
from cbandit.problems.table.loading import Table
from cbandit.problems.twin import fidelity, selection
from cbandit.problems.twin.mixture import VineMixture
from cbandit.problems.twin.rewards import ClassSurface, MeanSurface, Rewards
from cbandit.problems.twin.variables import Variables

MOST_FEATURES = 2000  # after encoding
MOST_VARIABLES = 300  # of the copula: about one for each source column
HELD_OUT_ROWS = 3000  # the most rows that the fidelity check holds out
# A large table is sampled, for the contexts' vines and for the reward model. Each sample has at most this many
# rows, and at most this many cells (rows times columns).
VINE_ROWS, VINE_CELLS = 8000, 300_000
SURFACE_ROWS, SURFACE_CELLS = 20_000, 1_500_000


@dataclass(frozen=True)
class Twin:
    """A fitted twin: the model of its contexts, the model of its rewards, and its fidelity as JSON."""

    mixture: VineMixture
    rewards: Rewards[ClassSurface | MeanSurface]
    fidelity: dict[str, Any]


def fit_twin(source: Table | Log, streams: Streams) -> Twin:
    """Fit the twin's contexts and rewards, and measure its fidelity."""
    variables = _variables(source)
    # One thread gives the same bytes on any number of cores.
    with threadpool_limits(1), warnings.catch_warnings():
        # Rough clusters and weights are good enough.
        warnings.simplefilter("ignore", ConvergenceWarning)
        # The table's loader has already decided that the target holds classes.
        warnings.filterwarnings("ignore", "The number of unique classes")
        groups = groups_of_copies(source.contexts, streams("twin rows"))
        mixture, report = fit_contexts(source.contexts, _classes(source), groups, variables, streams)
        rewards, surface = _fit_rewards(source, groups, streams("twin rewards"))
    return Twin(mixture, rewards, {"verdict": fidelity.verdict(report["auc"]), "surface": surface, **report})


def _variables(source: Table | Log) -> Variables:
    """Return the copula's variables. Raises InputError if the data is too short, too wide or has no context."""
    rows, features = source.contexts.shape
    if rows < 2 * FEWEST_VINE_ROWS:
        raise InputError(
            f"environment.data: a twin needs at least {2 * FEWEST_VINE_ROWS} rows, and there are {rows}."
        )
    if not features:
        raise InputError("environment.data: no column is left to serve as the twin's context.")
    if features <= MOST_FEATURES:
        variables = Variables.find(source.frame, source.encoder, source.contexts)
        if len(variables.names) <= MOST_VARIABLES:
            return variables
    raise InputError(
        f"environment.data: {source.frame.shape[1]:,} columns give {features:,} features. A twin takes up to "
        f"{MOST_VARIABLES} columns and {MOST_FEATURES:,} features: list some under environment.drop."
    )


def _classes(source: Table | Log) -> Ints:
    """Return each row's class, or zeros if the data has no classes."""
    if isinstance(source, Table) and source.labelled:
        return np.asarray(source.rewards.argmax(axis=1))
    return np.zeros(len(source.contexts), dtype=np.int64)


def fit_contexts(
    contexts: Floats, classes: Ints, groups: Ints, variables: Variables, streams: Streams
) -> tuple[VineMixture, dict[str, Any]]:
    """Fit the mixture of vines. Returns it, and a comparison of draws with held-out rows.

    The comparison uses a fit without half the rows, or without HELD_OUT_ROWS if that is fewer. Duplicates, which share
    a number in `groups`, stay on one side. If that fit had fewer rows than are allowed, the mixture is fitted again.
    """
    rng = streams("twin contexts")
    most_rows = min(VINE_ROWS, VINE_CELLS // len(variables.names))
    order = np.argsort(groups, kind="stable")
    cut = groups[order[min(HELD_OUT_ROWS, len(order) // 2)]]
    held_out = order[groups[order] < cut]
    train = order[groups[order] >= cut][:most_rows]
    mixture = VineMixture.fit(contexts[train], classes[train], variables, rng)
    drawn = mixture.contexts(mixture.uniforms(rng.standard_normal((len(held_out), mixture.width))))
    samples = variables.values(contexts[held_out]), variables.values(drawn)
    report = fidelity.compare(*samples, groups[held_out], variables.names, int(rng.integers(2**31)))
    if len(train) < most_rows:
        rows = order[-most_rows:]
        mixture = VineMixture.fit(contexts[rows], classes[rows], variables, rng)
    return mixture, report


def _fit_rewards(
    source: Table | Log, groups: Ints, rng: np.random.Generator
) -> tuple[Rewards[Any], dict[str, Any]]:
    """Fit the reward model that suits the data. Returns it, and its scores under cross-validation."""
    X = source.contexts
    if isinstance(source, Log):
        propensities = np.full(len(X), np.nan) if source.propensities is None else source.propensities
        offered = np.ones((len(X), len(source.arms)), bool)
        return selection.fit_log(Rows(X, source.actions, source.rewards, propensities, offered), rng)
    rows = np.argsort(groups, kind="stable")[: min(SURFACE_ROWS, SURFACE_CELLS // X.shape[1])]
    folds = np.unique(groups, return_inverse=True)[1] % (5 if len(X) < 3000 else 3)
    fit = selection.fit_classes if source.labelled else selection.fit_columns
    return fit(X[rows], source.rewards[rows], folds[rows], int(rng.integers(2**31)))
