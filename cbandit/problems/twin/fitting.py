"""Fitting a twin to a table or a log, and checking it on rows that it has not seen."""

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

MOST_FEATURES = 2000
MOST_VARIABLES = 300
HELD_OUT_ROWS = 3000
# Larger tables are sampled: to so many rows, or fewer if they are wide.
VINE_ROWS, VINE_CELLS = 8000, 300_000
SURFACE_ROWS, SURFACE_CELLS = 20_000, 1_500_000


@dataclass(frozen=True)
class Twin:
    mixture: VineMixture
    rewards: Rewards[ClassSurface | MeanSurface]
    fidelity: dict[str, Any]


def fit_twin(source: Table | Log, streams: Streams) -> Twin:
    variables = _variables(source)
    # One thread gives the same bytes whatever the cores. Rough clusters and weights are good enough.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings(
            "ignore", "The number of unique classes"
        )  # the table's reader has judged that
        groups = groups_of_copies(source.contexts, streams("twin rows"))
        mixture, report = fit_contexts(source.contexts, _classes(source), groups, variables, streams)
        rewards, surface = _fit_rewards(source, groups, streams("twin rewards"))
    return Twin(mixture, rewards, {"verdict": fidelity.verdict(report["auc"]), "surface": surface, **report})


def _variables(source: Table | Log) -> Variables:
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
    if isinstance(source, Table) and source.labelled:
        return np.asarray(source.rewards.argmax(axis=1))
    return np.zeros(len(source.contexts), dtype=np.int64)


def fit_contexts(
    contexts: Floats, classes: Ints, groups: Ints, variables: Variables, streams: Streams
) -> tuple[VineMixture, dict[str, Any]]:
    """Check a mixture that is fitted without half the groups, and then fit one to as many rows as allowed."""
    rng = streams("twin contexts")
    most = min(VINE_ROWS, VINE_CELLS // len(variables.names))
    order = np.argsort(groups, kind="stable")
    cut = groups[order[min(HELD_OUT_ROWS, len(order) // 2)]]
    held_out, trial = order[groups[order] < cut], order[groups[order] >= cut][:most]
    mixture = VineMixture.fit(contexts[trial], classes[trial], variables, rng)
    drawn = mixture.contexts(mixture.uniforms(rng.standard_normal((len(held_out), mixture.width))))
    samples = variables.values(contexts[held_out]), variables.values(drawn)
    report = fidelity.compare(*samples, groups[held_out], variables.names, int(rng.integers(2**31)))
    if len(trial) < most:
        mixture = VineMixture.fit(contexts[order[-most:]], classes[order[-most:]], variables, rng)
    return mixture, report


def _fit_rewards(
    source: Table | Log, groups: Ints, rng: np.random.Generator
) -> tuple[Rewards[Any], dict[str, Any]]:
    X = source.contexts
    if isinstance(source, Log):
        propensities = np.full(len(X), np.nan) if source.propensities is None else source.propensities
        offered = np.ones((len(X), len(source.arms)), bool)
        return selection.fit_log(Rows(X, source.actions, source.rewards, propensities, offered), rng)
    rows = np.argsort(groups, kind="stable")[: min(SURFACE_ROWS, SURFACE_CELLS // X.shape[1])]
    folds = np.unique(groups, return_inverse=True)[1] % (5 if len(X) < 3000 else 3)
    fit = selection.fit_classes if source.labelled else selection.fit_columns
    return fit(X[rows], source.rewards[rows], folds[rows], int(rng.integers(2**31)))
