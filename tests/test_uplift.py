"""The policies that learn from a whole log, and how the others allow for its logger."""

from contextlib import nullcontext
from copy import deepcopy
from itertools import product

import building
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import cbandit
from cbandit import InputError, Policy
from cbandit.agents.leaves import leaf_table
from cbandit.agents.training import Trainer, balanced
from cbandit.core.offers import Logged, Offers
from cbandit.learn import tails
from cbandit.learn.regression import RegressionTask
from cbandit.learn.ridge import joint_ridge, ridge_by_arm
from cbandit.models.uplift import residuals
from cbandit.models.uplift.learner import learn_uplift
from cbandit.models.uplift.logging_policy import fit_logging_policy
from cbandit.models.uplift.rows import Rows
from cbandit.models.uplift.tree import LEAF, best_split, learn_tree
from cbandit.tables.encoding.encoder import Encoder

LEARNERS = {"uplift": learn_uplift, "tree": lambda rows, rng: learn_tree(3, rows, rng)}
both = pytest.mark.parametrize("name", LEARNERS)


def rng(seed=0):
    return np.random.default_rng(seed)


def normal(n, d=3):
    return rng(n).normal(size=(n, d))


def log_of(x, means, logger=None, noise=1.0):
    n, draws = len(x), rng(1)
    logger = np.full(means.shape, 1 / means.shape[1]) if logger is None else logger
    taken = np.arange(n), (draws.random((n, 1)) > logger.cumsum(axis=1)[:, :-1]).sum(axis=1)
    errors = noise(draws, n) if callable(noise) else draws.normal(0, noise, n)
    return Rows(x, taken[1], means[taken] + errors, logger[taken], logger > 0)


def regret(predicted, means):
    """0 for the best arm in every row, and 1 for a random one."""
    best = means.max(axis=1).mean()
    return (best - means[np.arange(len(means)), predicted.argmax(axis=1)].mean()) / (best - means.mean())


def confounded(n):
    """Arm 1 is the worst, and goes to those who do well anyway."""
    x = normal(n)
    risk = x[:, 0] ** 2 - 1
    means = risk[:, None] + np.c_[0 * risk, 0 * risk - 0.7, np.sign(x[:, 1])]
    return x, means, 0.05 + 0.85 * softmax(np.c_[0 * risk, 2 * risk, -risk], axis=1)


@both
@pytest.mark.parametrize("stated", [True, False])
def test_it_sees_through_a_confounded_log(name, stated):
    x, means, logger = confounded(2000)
    rows = log_of(x, means, logger, 0.5)
    fit = LEARNERS[name](rows if stated else rows._replace(propensities=np.full(2000, np.nan)), rng())
    assert regret(fit.predict(x), means) < 0.08
    np.testing.assert_allclose(fit.predict(x).mean(axis=0), means.mean(axis=0), atol=0.2)


def test_it_finds_what_no_line_can_in_any_units():
    x = normal(1500)
    means = np.c_[0 * x[:, 0], np.sign(x[:, 0] * x[:, 1]), np.abs(x[:, 2]) - 0.8]
    rows = log_of(x, means)
    predicted = learn_uplift(rows, rng()).predict(x)
    assert regret(predicted, means) < 0.08
    moved = learn_uplift(rows._replace(contexts=1e6 * x + 5, rewards=1e-9 * rows.rewards + 1), rng())
    assert np.mean(moved.predict(1e6 * x + 5).argmax(axis=1) == predicted.argmax(axis=1)) > 0.93


@both
@pytest.mark.parametrize("d", [0, 4])
def test_arms_that_differ_only_in_level_give_one_arm(name, d):
    x = normal(1500, d)
    fit = LEARNERS[name](log_of(x, x.sum(axis=1, keepdims=True) + np.array([0, 0.4, 0.1])), rng())
    assert set(fit.predict(x).argmax(axis=1)) == {1}


@both
def test_heavy_tails_and_a_wild_reward_do_not_hide_the_effect(name):
    x = normal(1500)
    means = np.c_[x[:, 0], x[:, 0] + np.sign(x[:, 1])]
    rows = log_of(x, means, noise=lambda draws, n: draws.standard_t(1.5, n))
    rows.rewards[0] = 1e9
    assert regret(LEARNERS[name](rows, rng()).predict(x), means) < 0.15


@both
def test_a_rare_loss_that_recurs_counts_against_its_arm(name):
    x = normal(1500)
    rows = log_of(x, np.tile([0.0, 0.5], (1500, 1)))
    rows.rewards[np.flatnonzero(rows.arms == 1)[:8]] = -200
    assert np.mean(LEARNERS[name](rows, rng()).predict(x).argmax(axis=1) == 0) > 0.95


def test_a_few_clicks_are_not_taken_for_outliers():
    clicks = 1.0 * (np.arange(10_000) < 20)
    size = tails.tail_size(clicks, np.zeros(10_000, int))
    np.testing.assert_array_equal(tails.winsorise(clicks, size), clicks)


@both
def test_rows_whose_arm_was_certain_say_nothing_about_the_others(name):
    x = normal(1200)
    favoured = rng(3).random(1200) < 0.3  # for a reason that the contexts do not show
    logger = np.where(favoured[:, None], [0.0, 1.0], 0.5)
    rows = log_of(x, 3 * favoured[:, None] + np.array([0.5, 0.0]), logger)._replace(offered=logger >= 0)
    assert np.mean(LEARNERS[name](rows, rng()).predict(x).argmax(axis=1) == 0) > 0.95


def test_weighted_rows_look_as_if_the_fitted_logger_had_logged_them():
    x, means, logger = confounded(4000)
    logger[x[:, 2] > 1, 2] = 0
    rows = log_of(x, means, logger / logger.sum(axis=1, keepdims=True))
    q, w = fit_logging_policy(rows, x.astype(np.float32), rng())
    assert not q[~rows.offered].any() and np.mean(w**2) < 1.15
    imbalance = (w * x[:, 0] ** 2) @ (np.eye(3)[rows.arms] - q) / 4000
    np.testing.assert_allclose(imbalance, 0, atol=0.04)


def test_a_sample_of_a_long_log_keeps_its_means(monkeypatch):
    monkeypatch.setattr(residuals, "MOST_ROWS", 2000)
    arms = rng().integers(2, size=40_000)
    clicks = 1.0 * (rng(1).random(40_000) < 0.01 + 0.01 * arms)
    rows = Rows(np.zeros((40_000, 0)), arms, clicks, np.full(40_000, 0.5), np.ones((40_000, 2), bool))
    assert residuals.residuals(rows, rng()).rows.size < 2200
    means = [clicks[arms == arm].mean() for arm in (0, 1)]
    np.testing.assert_allclose(learn_uplift(rows, rng()).predict(rows.contexts[:1])[0], means, atol=0.002)


@pytest.mark.parametrize("solve", [joint_ridge, ridge_by_arm])
def test_a_ridge_s_held_out_values_are_those_of_a_fit_without_the_row(solve):
    z, w = normal(40).astype(np.float32), rng().uniform(0.5, 1.5, 40)
    y = z @ [1.0, -1, 0] + rng(2).normal(0, 0.5, 40)
    (slopes, _), held_out = solve(RegressionTask.plain(z, y, w), z)
    x = z - np.average(z, axis=0, weights=w if solve is joint_ridge else None)
    # The penalty that the fit implies: a matrix, where it is an average over several.
    values, vectors = np.linalg.eigh((x.T * w) @ x)
    penalty = (vectors * ((w * y) @ x @ vectors / (slopes[:, 0] @ vectors) - values)) @ vectors.T
    for row in range(5):
        others = w * (np.arange(40) != row)
        refitted = np.linalg.solve((x.T * others) @ x + penalty, (others * y) @ x)
        assert held_out[row, 0] == pytest.approx(x[row] @ refitted, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_the_best_tree_of_two_levels(seed):
    bins, scores = rng(seed).integers(4, size=(3, 60)).astype(np.uint8), rng(seed).normal(size=(60, 3))

    def best(rows, splits):
        sides = [bins[j] <= cut for j, cut in splits]
        return max(scores[rows & s].sum(axis=0).max() + scores[rows & ~s].sum(axis=0).max() for s in sides)

    every = list(product(range(3), range(3)))
    values = {(j, cut): best(bins[j] <= cut, every) + best(bins[j] > cut, every) for j, cut in every}
    sums = np.column_stack([np.ones(60), np.zeros(60), scores])
    assert values[best_split(bins, sums, 1.0, True)] == pytest.approx(max(values.values()))
    assert best_split(bins, sums + np.eye(5)[1] * 100, 1.0, True)[0] == LEAF


def customers(n=1200):
    draws = rng(4)
    rows = pd.DataFrame(
        {"age": draws.integers(18, 50, n) * 1.0, "city": draws.choice(["Oslo", "Lima", "Pune"], n)}
    )
    rows = rows.assign(member=draws.integers(2, size=n), arm=draws.choice(["mail", "none"], n))
    pays = (rows.city == "Oslo") | ((rows.age > 33) & (rows.member == 1))
    return rows.assign(y=(rows.arm == "mail") * np.where(pays, 1, -1) + draws.normal(0, 0.2, n))


def test_a_tree_s_leaves_are_in_the_data_s_names_and_units():
    frame = customers()
    encoder = Encoder.fit(frame[["age", "city", "member"]])
    arms, everything = (frame.arm == "none").to_numpy(np.int64), np.ones((1200, 2), bool)
    rows = Rows(encoder.encode(frame), arms, frame.y.to_numpy(), np.full(1200, 0.5), everything)
    leaves = leaf_table(learn_tree(3, rows, rng()), encoder, ["mail", "none"])
    assert sum(leaf["rows"] for leaf in leaves) == 1200
    assert all(
        any(word in leaf["conditions"] for leaf in leaves) for word in ("age > 33", "member = 1", "is Oslo")
    )
    for leaf in leaves:
        query = leaf["conditions"].replace(" = ", " == ").replace("is not Oslo", "!= 'Oslo'")
        own = frame.query(query.replace("is Oslo", "== 'Oslo'"))
        means = own.groupby("arm").y.mean()
        assert (leaf["rows"], leaf["action"]) == (len(own), means.idxmax())
        assert leaf["gain"] == pytest.approx(means.max() - own.y.mean(), abs=0.12)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    roles = {"action": "arm", "reward": "y", "propensity": 0.5, "folds": 2}
    return cbandit.evaluate(
        customers(300), **roles, out=tmp_path_factory.mktemp("runs"), jobs=1, report=False
    )


def test_uplift_leads_a_log_s_default_policies(result):
    assert result.winner == "uplift"
    assert {"uplift", "tree"} <= set(result.estimates.policy) and "auto" not in set(result.estimates.policy)


@both
def test_it_loads_with_no_refit_and_refits_when_updated(name, result, tmp_path, monkeypatch):
    trained, rows, oslo = result.policy(name), customers(), {"age": 20, "city": "Oslo", "member": 0}
    trained.save(tmp_path / "p")
    refits = []  # each fit limits its threads, once
    monkeypatch.setattr(
        "cbandit.models.uplift.batch.threadpool_limits", lambda n: nullcontext(refits.append(n))
    )
    loaded = Policy.load(tmp_path / "p")
    assert loaded.choose(oslo) == trained.choose(oslo) and loaded.choose(oslo).action == "mail"
    for _ in range(29):
        loaded.update(oslo, "mail", 1.0, 0.5)
    loaded.save(tmp_path / "p")
    loaded = Policy.load(tmp_path / "p")
    assert not refits
    loaded.update(oslo, "mail", 1.0, 0.5)  # with this row they have grown by a tenth
    assert len(refits) == 1
    loaded.update_many(rows.assign(y=-rows.y), action="arm", reward="y")
    assert (len(refits), loaded.rounds, loaded.choose(oslo | {"age": 45}).action) == (2, 1530, "none")


@both
def test_damaged_state_is_refused(name):
    x = normal(300)
    rows = log_of(x, np.c_[0 * x[:, 0], 2 * np.sign(x[:, 0])])
    agent = building.agent(name, x, 2)
    agent.fit(building.logged(x, rows.arms, rows.rewards, 2), 300)
    for other in (building.agent(name, normal(1, 5), 2), building.agent(name, x, 3)):
        with pytest.raises(ValueError):
            other.restore(deepcopy(agent.saved()))
    saved = deepcopy(agent.saved())
    fit = saved["model"]["state"]["fit"]
    (fit if name == "tree" else fit["effects"]["experts"][-1])["features"][0] = 99
    with pytest.raises(ValueError):
        building.agent(name, x, 2).restore(saved)


@both
def test_it_is_refused_cold_and_in_a_simulation(name, run):
    with pytest.raises(InputError, match="cannot start cold"):
        Policy(name, arms=["a", "b"])
    with pytest.raises(InputError, match="whole log at once"):
        run({"policies": [name]})


@pytest.mark.parametrize("preset", ["linucb", "lints", "greedy", "context_free", "auto"])
def test_online_learners_allow_for_the_logger(preset):
    x, means, logger = confounded(1500)
    rows = log_of(x, means, logger)
    offers = Offers(x, building.catalogue(3))
    trainer, spec = Trainer(building.setup(x, 3)), building.POLICIES.validate_python(preset)
    agent = trainer.agent(preset, spec, Logged(offers, rows.arms, rows.rewards, rows.propensities))
    assert np.mean(agent.decide(offers).slots == 1) < 0.15


def test_balancing_repeats_rows_by_their_weights_and_leaves_a_randomised_log_alone():
    offers, arms = Offers(np.arange(6.0)[:, None], building.catalogue(2)), np.array([0, 1, 0, 1, 0, 0])
    uneven = Logged(offers, arms, np.arange(6.0), np.array([0.3, 0.2, 0.9, 0.2, 0.9, 0.9]))
    samples = [balanced(uneven, rng(seed)).rewards for seed in range(300)]
    assert all((np.diff(sample) >= 0).all() for sample in samples)
    copies = np.bincount(np.concatenate(samples).astype(int)) / 300
    np.testing.assert_allclose(copies, [2, 1, 2 / 3, 1, 2 / 3, 2 / 3], atol=0.09)
    even = Logged(offers, arms, np.arange(6.0), np.where(arms, 0.2, 0.8))
    assert balanced(even, rng()) is even
