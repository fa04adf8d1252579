"""Categories with hundreds of levels: their codes, their shrunk effects, and the people's ids that stay out."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest

import cbandit
from cbandit.core.features import OTHER_CODE, Kind, OneHot
from cbandit.learn.levels import fit_level_effects
from cbandit.learn.regression import RegressionTask
from cbandit.tables.encoding.column import LeftOut, Requests
from cbandit.tables.encoding.encoder import Encoder


def stores(rng, n, levels=120):
    """Rows, and the arm that pays 1 more in each: 'b' in the odd stores and 'a' in the even ones."""
    store = rng.integers(levels, size=n)
    frame = pd.DataFrame({"store": [f"S{k}" for k in store], "age": rng.normal(size=n)})
    return frame, np.where(store % 2, "b", "a")


def saved_and_loaded(policy, **options):
    policy.save(buffer := io.BytesIO(), **options)
    return cbandit.Policy.load(io.BytesIO(buffer.getvalue()), seed=0), zipfile.ZipFile(buffer).read(
        "policy.json"
    )


@pytest.mark.parametrize("levels", [30, 120])
def test_codes_expand_to_the_flags_of_the_one_hot_encoder(levels):
    frame, _ = stores(np.random.default_rng(0), 2000, levels)
    frame.loc[:30, "store"] = None
    encoder = Encoder.fit(frame)
    new = pd.concat([frame, pd.DataFrame({"store": ["new", " s3"], "age": 0.0})])
    codes = encoder.encode(new)
    assert [feature.kind for feature in encoder.features] == [Kind.CODE, Kind.NUMBER]
    assert len(np.unique(codes[:, 0])) == levels + 2
    np.testing.assert_array_equal(codes, [encoder.encode_row(row) for row in new.to_dict("records")])
    np.testing.assert_array_equal(OneHot.of(encoder.layout)(codes), encoder.one_hot().encode(new))
    assert encoder.layout.one_hot_names == encoder.one_hot().features


@pytest.mark.parametrize(
    ("name", "pattern", "levels", "is_kept"),
    [
        ("store_id", "{}", 1000, True),
        ("postcode", "AB{}", 1500, True),
        ("x", "level{}", 300, True),
        ("customer_city", "town {}", 300, True),
        ("customer_id", "{}", 100, False),
        ("userId", "u{}", 10, False),
        ("name", "Ada No{}", 100, False),
        ("where", "{} Elm Street", 100, False),
        ("wo", "Lindenweg {}", 100, False),
        ("fingerprint", "{:032x}", 600, False),
        ("tracker_id", "t{}", 600, False),
    ],
)
def test_people_stay_out_unless_they_are_named(name, pattern, levels, is_kept):
    frame = pd.DataFrame(
        {name: [pattern.format(k) for k in np.random.default_rng(0).integers(levels, size=6000)]}
    )
    assert Encoder.fit(frame).left_out == ({} if is_kept else {name: LeftOut.IDS})
    assert Encoder.fit(frame, Requests(named=[name])).columns == (name,)


def test_a_customers_number_is_no_measurement():
    numbers = np.random.default_rng(0).integers(500, size=3000).astype(float)
    assert Encoder.fit(pd.DataFrame({"Customer No": numbers, "customers": numbers})).columns == ("customers",)


def level_task(rng, effects, n):
    codes = rng.integers(len(effects), size=n)
    y = effects[codes] + rng.normal(size=n)
    return RegressionTask.plain(np.empty((n, 0), np.float32), y - y.mean(), np.ones(n)), codes


def test_gaussian_effects_are_as_good_as_the_posterior_mean_that_knows_their_variance():
    rng = np.random.default_rng(0)
    truth = 0.4 * rng.normal(size=500)
    task, codes = level_task(rng, truth, 5000)
    (fit,) = fit_level_effects(task, {0: codes})
    ideal = np.bincount(codes, task.y, 500) / (np.bincount(codes, minlength=500) + 1 / 0.4**2)
    assert np.mean((fit.fitted.effects[:500, 0] - truth) ** 2) < 1.05 * np.mean((ideal - truth) ** 2)
    assert not fit.fitted(np.array([[10_000.0]])).any()


def test_one_level_stands_out_from_many_that_have_no_effect():
    task, codes = level_task(np.random.default_rng(1), np.eye(200)[7], 12_000)
    (fit,) = fit_level_effects(task, {0: codes})
    assert fit.fitted.effects[7, 0] > 0.6
    assert np.delete(fit.fitted.effects, 7).std() < 0.02


@pytest.mark.parametrize("seed", range(5))
def test_an_id_that_tells_nothing_of_rare_clicks_is_shrunk_away(seed):
    rng = np.random.default_rng(seed)
    y = 1.0 * (rng.random(10_000) < 0.02)
    task = RegressionTask(
        np.empty((len(y), 0), np.float32),
        rng.integers(2, size=len(y)),
        np.full((len(y), 2), 0.5),
        y - y.mean(),
        np.ones(len(y)),
    )
    fits = fit_level_effects(task, {0: rng.integers(1000, size=len(y))})
    assert sum(fit.held_out.var() for fit in fits) < 0.002 * y.var()


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    """A log in which the store S1 never got the arm 'b', which is the better one there."""
    rng = np.random.default_rng(2)
    log, best = stores(rng, 4000)
    log.loc[:150, "store"] = "S1"
    best[:151] = "b"
    log["arm"] = np.where(log.store == "S1", "a", rng.choice(["a", "b"], len(log)))
    log["p"] = np.where(log.store == "S1", 1.0, 0.5)
    log["y"] = (log.arm == best) + 0.5 * rng.normal(size=len(log))
    log["customer_id"] = [f"person-{k}" for k in rng.integers(200, size=len(log))]
    folder = tmp_path_factory.mktemp("levels")
    options = {
        "policies": ["uplift", "linucb", "tree"],
        "folds": 2,
        "out": folder,
        "jobs": 1,
        "report": False,
    }
    return cbandit.evaluate(log, action="arm", reward="y", propensity="p", **options)


def test_uplift_learns_every_level_and_keeps_to_the_support_of_each(evaluated):
    policy, header = saved_and_loaded(evaluated.policy("uplift"), frozen=True)
    new, best = stores(np.random.default_rng(3), 500)
    chosen = policy.choose_many(new).action
    assert (chosen == np.where(new.store == "S1", "a", best)).mean() > 0.98
    assert policy.choose({"store": "S1", "age": 0}).action == "a"
    assert b"person-" not in header


def test_a_linear_policy_gets_flags_for_the_commonest_levels(evaluated):
    trained = evaluated.policy("linucb")
    policy, _ = saved_and_loaded(trained)
    new, best = stores(np.random.default_rng(3), 500)
    common = new.store.isin(policy._definition.encoder.parts[0].levels[:50]) & (new.store != "S1")
    assert (policy.choose_many(new).action == best)[common].mean() > 0.95
    assert policy.choose({"store": "S4", "age": 0}).scores == trained.choose({"store": "S4", "age": 0}).scores


def test_the_reward_model_adjusts_for_the_levels(evaluated):
    """The noise alone gives a standard error of about 0.011. A model that missed the stores would give 0.016."""
    row = evaluated.estimates.query("policy == 'uplift' and estimator == 'dr'").iloc[0]
    assert (row.high - row.low) / 4 < 0.014


def test_a_cold_policy_takes_levels_from_an_example_that_lists_each_once():
    example = pd.DataFrame({"city": [f"c{k}" for k in range(40)], "email_hash": [f"h{k}" for k in range(40)]})
    with pytest.warns(UserWarning, match="email_hash"):
        policy = cbandit.Policy("linucb", arms=["a", "b"], example=example, seed=0)
    for _ in range(20):
        for city, better in [("c5", "a"), ("c6", "b")]:
            for arm in "ab":
                policy.update({"city": city}, arm, float(arm == better))
    policy, _ = saved_and_loaded(policy)
    assert [policy.choose({"city": city}).action for city in ("c5", "c6")] == ["a", "b"]


def test_one_row_gets_the_flags_that_a_batch_does():
    one_hot = OneHot(np.array([0, 1, 1, 1, 2]), np.array([-1, OTHER_CODE, 2, 3, -1]), np.array([-1, 3, -1]))
    contexts = np.column_stack([np.linspace(-2, 9, 7), np.arange(7), np.arange(7)])
    expand = one_hot.for_one_row()
    np.testing.assert_array_equal([expand(context) for context in contexts], one_hot(contexts))
    assert expand(contexts[6]).tolist() == [9, 1, 0, 0, 6]
