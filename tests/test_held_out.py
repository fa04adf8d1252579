"""No row of a log is scored by anything that has seen its reward."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cbandit.core.cache import Cache
from cbandit.core.stopwatch import Stopwatch
from cbandit.core.streams import Streams
from cbandit.experiment.configs.resolving import RawConfig
from cbandit.experiment.execution.evaluation import _Evaluation
from cbandit.experiment.execution.jobs import Entry
from cbandit.logs.splitting import split_log

N = 700
KINDS = {
    "stated propensities": {"propensity": "p"},
    "estimated propensities": {},
    "groups": {"propensity": "p", "group": "customer"},
    "weighted groups": {"propensity": "p", "group": "customer", "weight": "visits"},
    "a budget": {"propensity": "p", "baseline": "s0", "budget": 0.3},
    "arms that come and go": {"propensity": "p", "available": "stock"},
    "items": {"propensity": "p", "available": "stock", "items": "items.csv"},
    "many items": {"propensity": "p", "available": "stock", "items": "items.csv"},
}


def logged(kind, folder):
    """A log of this kind, with a column `day`, as the config that evaluates it."""
    rng, keys = np.random.default_rng(0), KINDS[kind]
    n_arms = 300 if kind == "many items" else 6 if "available" in keys else 3
    names, sizes = np.array([f"s{arm}" for arm in range(n_arms)]), rng.normal(size=n_arms)
    offered = rng.random((N, n_arms)).argsort(axis=1)[:, :3]
    x = rng.normal(size=N)
    frame = {
        "x": x,
        "arm": names[offered[:, 0]],
        "y": x * sizes[offered[:, 0]] + rng.normal(size=N),
        "day": np.arange(N) // 20,
        "p": 1 / 3,
        "stock": ["|".join(row) for row in names[offered]],
        "customer": rng.integers(150, size=N),
        "visits": rng.integers(20, 60, N),
    }
    pd.DataFrame(frame).to_csv(folder / "log.csv", index=False)
    pd.DataFrame({"arm": names, "size": sizes}).to_csv(folder / "items.csv", index=False)
    log = {"kind": "log", "data": "log.csv", "action": "arm", "reward": "y", "time": "day", "features": "x"}
    return RawConfig({"environment": log | keys, "policies": ["uplift", "linucb"]}, folder=folder).validate()


def split(config, shuffled=None):
    """The log in three folds, with the rewards of some rows swapped among those rows."""
    cache = Cache(1)
    log = config.environment.log(cache)
    if shuffled is not None:
        rewards = log.rewards.copy()
        rewards[shuffled] = np.roll(rewards[shuffled], 1)
        log = replace(log, rewards=rewards)
    return split_log(log, config.environment.support(cache), 3, Streams(1, 1))


def choices(config, of, task):
    evaluation = _Evaluation(of, Cache(1))
    entries = [Entry(name, policy, config.protocol, name) for name, policy in config.policies.items()]
    return np.array([evaluation.tasks(entry)[task](Stopwatch()).probabilities for entry in entries])


@pytest.mark.parametrize("kind", KINDS)
def test_a_folds_rewards_change_no_prediction_or_choice_in_that_fold(kind, tmp_path):
    config = logged(kind, tmp_path)
    usual = split(config)
    fold = usual.folds == 0
    changed = split(config, usual.rows[fold])

    assert np.array_equal(changed.folds, usual.folds)
    assert np.array_equal(changed.propensities, usual.propensities)
    if usual.counts is None:  # weights make the rewards' spread, which is only a unit, depend on the swap
        assert changed.evaluator.expected[fold] == pytest.approx(usual.evaluator.expected[fold], abs=1e-6)
    assert not np.allclose(changed.evaluator.expected[~fold], usual.evaluator.expected[~fold])
    assert np.array_equal(choices(config, changed, ("fold", 0)), choices(config, usual, ("fold", 0)))


@pytest.mark.parametrize("kind", ["stated propensities", "groups", "items"])
def test_the_later_rows_rewards_change_no_choice_in_the_trial_on_those_rows(kind, tmp_path):
    config = logged(kind, tmp_path)
    usual = split(config)
    made = choices(config, usual, ("future", 0))

    later, earlier = np.arange(N * 3 // 4, N), np.arange(N // 2)
    assert np.array_equal(choices(config, split(config, later), ("future", 0)), made)
    assert not np.array_equal(choices(config, split(config, earlier), ("future", 0)), made)


def test_a_rows_fold_says_nothing_of_its_item(tmp_path):
    """If an item's rows were spread evenly, its absence from the training folds would predict the logged action."""
    found = split(logged("many items", tmp_path))
    by_item = pd.Series(found.folds).groupby(found.log.actions[found.rows])
    together = (by_item.nunique() == 1)[by_item.size() == 2]
    assert together.mean() == pytest.approx(1 / 3, abs=0.15)
