"""Logs whose structure would mislead a plain analysis, each with a known truth."""

from statistics import fmean

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from scipy import stats
from scipy.special import expit

from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.streams import Streams
from cbandit.learn.nuisance.folds import expand_counts, split_into_folds
from cbandit.learn.nuisance.levels import fixed_effects
from cbandit.logs.reading.association import agreement, dependence_of_arms
from cbandit.logs.splitting import split_log
from cbandit.problems.log import LogSpec


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def spec(tmp_path):
    def write(frame, **settings):
        frame.to_csv(tmp_path / "log.csv", index=False)
        return LogSpec(data=tmp_path / "log.csv", action="arm", reward="y", **settings)

    return write


@pytest.fixture
def load(spec):
    return lambda frame, **settings: spec(frame, **settings).log(Cache(1))


@pytest.fixture
def split(spec):
    def make(frame, **settings):
        made, cache = spec(frame, **settings), Cache(1)
        return split_log(made.log(cache), made.support(cache), 3, Streams(1, 1))

    return make


def two_arms(rng, chance, base, lift=0.0, **columns):
    """Arm b is given with `chance`, and earns `lift` more than a, which earns `base`."""
    b = rng.random(len(chance)) < chance
    y = base + lift * b + rng.normal(size=len(b))
    return pd.DataFrame(
        {"age": rng.integers(18, 80, len(b)), **columns, "arm": np.where(b, "b", "a"), "y": y}
    )


def fair(rng, n=1000, **columns):
    return two_arms(rng, np.full(n, 0.5), 0, **columns)


def dates(days, pattern="%Y-%m-%d"):
    return (pd.Timestamp("2026-11-02") + pd.to_timedelta(days, "D")).strftime(pattern)


def check_lift(split, truth, within=0.25):
    a, b = (split.evaluator.assess(one) for one in np.eye(2))
    assert (a.overlap.fault, b.overlap.fault) == ("", "")
    lift = split.evaluator.sample.mean(b.scores - a.scores)
    low, high = lift.interval(0.01)
    assert low < truth < high
    assert lift.value == pytest.approx(truth, abs=within)


def customers(rng, n=60, visits=8):
    who = np.repeat(np.arange(n), visits)
    return two_arms(rng, (who % 2).astype(float), rng.normal(size=n)[who], customer_id=who * 7 + 100), who


# What is adjusted for


@pytest.mark.parametrize("pattern", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
def test_a_rollout_by_date_does_not_reverse_the_arms(rng, split, pattern):
    day = rng.integers(0, 14, 1200)
    frame = two_arms(rng, np.where(day < 7, 0.15, 0.8), 2.0 * (day >= 7), -0.5, day=dates(day, pattern))
    assert frame.y[frame.arm == "b"].mean() > frame.y[frame.arm == "a"].mean() + 0.5
    check_lift(split(frame), -0.5)


def test_weekends_are_found_among_thin_days(rng, split):
    day = rng.integers(0, 700, 1500)
    check_lift(split(two_arms(rng, np.where(day % 7 > 4, 0.8, 0.3), 2.0 * (day % 7 > 4), day=dates(day))), 0)


@pytest.mark.parametrize(("name", "count"), [("store_id", 300), ("town", 70)])
def test_busy_stores_give_no_false_winner(rng, load, split, name, count):
    store = rng.integers(0, count, 2400)
    frame = two_arms(
        rng, np.where(store % 2, 0.8, 0.2), 1.5 * (store % 2), **{name: [f"s{s}" for s in store]}
    )
    log = load(frame)
    assert (log.confounders.columns, log.groups) == ((name,), None)
    assert any("adjusted for" in note and name in note for note in log.notes)
    check_lift(split(frame), 0)
    assert load(frame, drop=name).confounders.columns == ()


@pytest.mark.parametrize("spelling", ["{}", "High Street {}"])
def test_a_store_is_an_id_under_any_name(rng, load, spelling):
    store = rng.integers(0, 300, 2400)
    chance = rng.choice([0.2, 0.8], 300)[store]
    assert load(two_arms(rng, chance, 0, shop=list(map(spelling.format, store)))).confounders.columns == (
        "shop",
    )
    assert load(two_arms(rng, 0.1 + store / 375, 0, spent=store)).confounders.columns == ()


def test_what_may_follow_the_action_is_never_adjusted_for(rng, load):
    day = np.sort(rng.integers(0, 60, 2000))
    frame = two_arms(rng, np.full(2000, 0.5), 0, 1.0, day=dates(day))
    bought, b = frame.y > 1, frame.arm == "b"
    frame = frame.assign(
        y=bought.astype(int),
        basket_id=pd.Series(rng.integers(0, 300, 2000)).where(bought),
        first_order=np.where(bought, dates(rng.integers(0, 9, 2000)), "1900-01-01"),
        sent_on=frame.day.where(b),
        arrival=dates(day + np.where(b, 1, 12)),
        updated_at=dates(rng.integers(0, 9, 2000) + 5 * b.to_numpy()),
        remark=[f"said {arm} {k}" for arm, k in zip(frame.arm, rng.integers(0, 400, 2000), strict=True)],
    )
    found = load(frame, group=False).confounders
    assert found.columns == ()
    assert set(found.suspects) == {"basket_id", "first_order", "sent_on", "arrival", "updated_at"}


def test_a_row_number_is_no_confounder(rng, split):
    check_lift(split(fair(rng, lift=0.5).sort_values("arm").assign(id=range(1000))), 0.5)


def test_fixed_effects_are_least_squares(rng):
    factors, y, counts = rng.integers(0, 6, (2, 200)), rng.normal(size=(200, 1)), rng.integers(1, 5, 200)
    dummies, root = np.hstack(np.eye(6)[factors]), np.sqrt(counts)[:, None]
    expected = dummies @ np.linalg.lstsq(root * dummies, root * y)[0]
    np.testing.assert_allclose(
        fixed_effects(list(factors), y, 1.0 * counts, np.ones(200, bool)), expected, atol=1e-8
    )


def test_the_test_of_a_level_s_sway_is_pearson_s(rng):
    levels, actions = rng.integers(0, 8, 5000), rng.integers(0, 3, 5000)
    p = stats.chi2_contingency(pd.crosstab(levels, actions)).pvalue
    assert dependence_of_arms(levels, actions, np.ones(5000)) == pytest.approx(stats.norm.isf(p), abs=0.01)


# The unit of assignment


def test_kappa_is_the_square_of_a_lean(rng):
    levels = np.repeat(np.arange(2000), 10)
    actions = (rng.random(20_000) < np.where(levels % 2, 0.8, 0.2)).astype(int)
    assert agreement(levels, actions, np.ones(20_000)).kappa == pytest.approx(0.6**2, abs=0.02)
    scores = [agreement(levels[:500], rng.integers(0, 2, 500), np.ones(500)).z for _ in range(200)]
    assert np.std(scores) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("settings", [{}, {"propensity": 0.5}, {"drop": "customer_id"}])
def test_customers_who_keep_an_arm_are_grouped_unasked(rng, load, settings):
    frame, who = customers(rng)
    log = load(frame, **settings)
    np.testing.assert_array_equal(log.groups, who)
    assert "customer_id" in log.caveats[0]
    assert log.encoder.columns == ("age",)
    assert load(frame, group=False, **settings).groups is None


def test_the_coarsest_unit_within_the_limits_is_taken(rng, load):
    frame, who = customers(rng)
    frame = frame.assign(store=[f"s{k}" for k in who % 20], region_id=who % 4)
    np.testing.assert_array_equal(load(frame, propensity=0.5).groups, who % 20)
    few = load(frame.drop(columns=["store", "customer_id"]), propensity=0.5)
    assert few.groups is None
    assert "region_id" in few.caveats[0]


@pytest.mark.parametrize("group", [None, "customer_id"])
def test_a_blank_id_is_its_own_group(rng, load, group):
    frame, _ = customers(rng)
    frame["customer_id"] = frame.customer_id.where(frame.index % 8 > 0)
    assert load(frame, group=group).groups.max() + 1 == 60 + 60


def test_guests_do_not_hide_the_unit(rng, load):
    frame = pd.concat([customers(rng)[0], fair(rng, 400, customer_id=0)])
    assert load(frame, propensity=0.5).groups.max() + 1 == 60 + 400


def test_days_that_switch_at_random_are_units_and_a_threshold_is_not(rng, load):
    day = np.repeat(np.arange(40), 20)
    switching = two_arms(rng, rng.permutation(40)[day] % 2, 0, day=dates(day))
    np.testing.assert_array_equal(load(switching, propensity=0.5).groups, day)
    assert load(two_arms(rng, day >= 20, 0, score=day), propensity=0.5).groups is None
    assert load(fair(rng, 800, customer_id=day), propensity=0.5).groups is None


# Where an arm can be judged


@pytest.mark.parametrize("propensity", ["p", None])
def test_a_segment_that_never_gets_an_arm_is_closed_to_it(rng, spec, split, propensity):
    vip = rng.random(1500) < 0.06
    frame = two_arms(rng, np.where(vip, 0, 0.5), 0, vip=1 * vip, p=np.where(vip, 1, 0.5))
    settings = {"propensity": propensity, "features": ["age", "vip"]}
    found = split(frame, **settings)
    np.testing.assert_array_equal(found.supported, np.c_[np.ones(1500, bool), ~vip])
    assert "'b' in" in found.caveats[0]
    made, cache = spec(frame, **settings), Cache(1)
    new = made.log(cache).encoder.encode(pd.DataFrame({"age": [30, 30], "vip": [0, 1]}))
    assert made.support(cache).unsupported(new).tolist() == [[False, False], [False, True]]


def test_a_segment_may_have_a_slanting_edge(rng, spec):
    x = rng.normal(size=(2000, 3))
    barred = x.sum(axis=1) > 2
    made, cache = spec(two_arms(rng, np.where(barred, 0, 0.5), 0, u=x[:, 0], v=x[:, 1], w=x[:, 2])), Cache(1)
    allowed = ~made.support(cache).unsupported(made.log(cache).contexts)
    assert allowed[:, 0].all()
    assert allowed[~barred, 1].mean() > 0.99
    assert allowed[barred, 1].mean() < 0.3


def test_a_propensity_of_one_closes_its_row_whatever_the_features(rng, split):
    held = rng.random(600) < 0.1
    found = split(two_arms(rng, np.where(held, 0, 0.5), 0, p=np.where(held, 1, 0.5)), propensity="p")
    np.testing.assert_array_equal(found.supported[:, 1], ~held)


def test_one_slip_does_not_open_a_segment(rng, split):
    member = rng.random(4000) < 0.5
    frame = two_arms(rng, 0.5 * member, 0, member=1 * member)
    frame.loc[np.flatnonzero(~member)[0], "arm"] = "b"
    np.testing.assert_array_equal(split(frame).supported[:, 1], member)


@pytest.mark.parametrize("known", [True, False])
def test_a_chance_that_only_fades_closes_nothing(rng, split, known):
    x = rng.normal(size=1500)
    frame = two_arms(rng, chance := expit(2 * x), x, x=x)
    if known:
        frame["p"] = np.where(frame.arm == "b", chance, 1 - chance)
    assert split(frame, propensity="p" if known else None).supported.all()


def test_an_arm_launched_late_is_closed_before_then_and_open_for_new_rows(rng, spec, split):
    day = np.sort(rng.integers(0, 20, 1000))
    frame = two_arms(rng, np.where(day < 8, 0, 0.5), 0, day=dates(day))
    np.testing.assert_array_equal(split(frame).supported[:, 1], day >= 8)
    assert not spec(frame).support(Cache(1)).unsupported(np.zeros((1, 1))).any()


@pytest.mark.parametrize("propensity", [None, 0.5])
def test_before_against_after_judges_nothing(rng, load, split, propensity):
    day = np.repeat(np.arange(20), 30)
    frame = two_arms(rng, day >= 10, day / 10, day=dates(day))
    assert (split(frame, propensity=propensity).supported.sum(axis=1) == 1).all()
    assert "'day' all but settles the action" in load(frame, propensity=propensity).caveats[0]


@pytest.mark.parametrize("rule", [lambda x: (x**2).sum(axis=1) > 2.4, lambda x: x.sum(axis=1) > 0.5])
def test_a_rule_is_caught_without_propensities(rng, split, rule):
    x = rng.normal(size=(1000, 3))
    found = split(two_arms(rng, rule(x), 0, u=x[:, 0], v=x[:, 1], w=x[:, 2]))
    assert (found.supported.sum(axis=1) == 1).all()
    assert "fixed rule" in found.caveats[0]


@pytest.mark.parametrize("propensity", [None, 0.5, {"a": 0.5, "b": 0.5}])
def test_a_stray_arm_is_closed_and_spoils_nothing(rng, split, propensity):
    frame = fair(rng, 400)
    frame.loc[17, "arm"] = "test"
    found = split(frame, propensity=propensity)
    assert (found.supported == [True, True, False]).all()
    assert found.evaluator.assess(np.eye(3)[1]).overlap.fault == ""


# Propensities


@pytest.mark.parametrize("propensity", [0.5, "p", {"a": 0.5, "b": "1/2"}])
def test_counts_that_refute_the_design_are_told_and_answered(rng, load, split, propensity):
    frame = two_arms(rng, np.full(2000, 0.42), 0, 0.5)
    frame = frame.assign(p=0.5) if propensity == "p" else frame
    assert "The counts do not fit the design" in load(frame, propensity=propensity).caveats[0]
    check_lift(split(frame, propensity=propensity), 0.5)


def test_each_arm_may_have_its_own_probability(rng, load):
    frame = two_arms(rng, np.full(1000, 0.85), 0).replace({"arm": {"a": "0.0", "b": "1.0"}})
    log = load(frame, propensity={0: 0.15, 1: 0.85}, costs={"1": 2})
    np.testing.assert_array_equal(log.propensities, np.where(frame.arm == "1.0", 0.85, 0.15))
    np.testing.assert_allclose(log.rewards, frame.y - 2 * (frame.arm == "1.0"))
    assert log.caveats == ()
    with pytest.raises(InputError, match=r"far from 1/2.*propensity=\{0.0: 0.1\d, 1.0: 0.8\d\}"):
        load(frame, propensity=0.85)
    with pytest.raises(InputError, match=r"'1\.0', which has no probability"):
        load(frame, propensity={0: 0.15, 2: 0.85})
    with pytest.raises(ValidationError, match=r"add up to 1\.35"):
        load(frame, propensity={0: 0.5, 1: 0.85})


@pytest.mark.parametrize(("low", "high"), [(0.3, 0.7), (0.05, 0.4), (0.3, 0.3)])
def test_the_chance_of_one_arm_is_read_so_only_where_the_actions_say(rng, load, low, high):
    chance = rng.uniform(low, high, 3000)
    frame = two_arms(rng, chance, 0, of_b=chance, of_a=1 - chance)
    frame["own"] = np.where(frame.arm == "b", chance, 1 - chance)
    for column, said in {"own": [], "of_b": ["'b'"], "of_a": ["'a'"]}.items():
        log = load(frame, propensity=column, features="age")
        np.testing.assert_allclose(log.propensities, frame.own)
        assert [caveat.split("chance of ")[1][:3] for caveat in log.caveats] == said


def test_a_column_that_fits_no_reading_is_pointed_out(rng, load):
    log = load(fair(rng, p=rng.uniform(0.1, 0.3, 1000)), propensity="p")
    assert "do not fit 'p'" in log.caveats[0]


def test_right_propensities_seldom_raise_an_alarm(rng, load):
    def alarmed():
        chance = expit(rng.normal(0, 3, 200))
        frame = two_arms(rng, chance, 0)
        log = load(frame.assign(p=np.where(frame.arm == "b", chance, 1 - chance)), propensity="p")
        return any("fit" in caveat for caveat in log.caveats)

    assert fmean(alarmed() for _ in range(30)) == 0


# Weights and times


def test_four_rows_may_stand_for_ten_million(split):
    frame = pd.DataFrame(
        {"arm": list("aabbc"), "y": [1, 0, 1, 0, 1], "n": [100_000, 4_900_000, 101_500, 4_898_500, 0]}
    )
    found = split(frame, weight="n", propensity=0.5)
    assert len(found.rows) == 12
    estimate = found.evaluator.assess(np.eye(2)[1]).estimates[0]
    assert estimate.value == pytest.approx(0.0203, abs=1e-6)
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * np.sqrt(0.0203 * 0.9797 / 5e6), rel=0.01)


def test_weights_count_in_the_models_too(split):
    """Simpson's paradox: b is 0.1 worse in both segments, and is given mostly to the good one."""
    cells = [("low", "a", 9e5, 0.3), ("low", "b", 1e5, 0.2), ("high", "a", 2e5, 0.8), ("high", "b", 8e5, 0.7)]
    rows = [(*cell, y, round(n * (rate if y else 1 - rate))) for *cell, n, rate in cells for y in (0, 1)]
    found = split(pd.DataFrame(rows, columns=["segment", "arm", "y", "n"]), weight="n")
    check_lift(found, -0.1, within=1e-4)
    assert found.evaluator.propensities.min() == pytest.approx(0.1, abs=0.002)


def test_a_short_weighted_log_is_the_log_written_out(rng, split):
    frame = fair(rng, 100, n_=rng.integers(1, 6, 100)).assign(id=range(100))
    long = frame.loc[frame.index.repeat(frame.n_)].drop(columns=["n_", "id"])
    both = split(frame, weight="n_", propensity=0.5), split(long, propensity=0.5, group=False, features="age")
    np.testing.assert_allclose(*(found.evaluator.assess(np.eye(2)[1]).estimates[0][1:] for found in both))


def test_weighted_rows_fall_into_folds_by_chance_and_are_sampled_in_proportion(rng):
    counts = np.full(400, 10_000)
    rows, dealt, _ = split_into_folds(np.zeros(400, int), None, counts, 4, rng)
    np.testing.assert_array_equal(np.bincount(rows, dealt), counts)
    assert dealt.var() == pytest.approx(10_000 * 0.25 * 0.75, rel=0.15)
    assert np.bincount(expand_counts(np.array([10**6, 3 * 10**6]), 400)).tolist() == [100, 300]


def test_a_weighted_average_is_pointed_out(load):
    rates = pd.DataFrame({"arm": ["a", "b"], "y": [0.021, 0.022], "n": [5000, 5000]})
    assert "If it is an average" in load(rates, weight="n").caveats[0]


@pytest.mark.parametrize("weight", [-1, 0.5, None])
def test_a_weight_is_a_count(rng, load, weight):
    with pytest.raises(InputError, match="row 2: the weight"):
        load(fair(rng, 20, w=[weight] + [1] * 19), weight="w")


def test_a_date_is_the_time_unasked_only_if_whole_and_in_order(rng, load):
    day = np.arange(100) // 5
    frame = fair(rng, 100, day=dates(day, "%d/%m/%Y"))
    times = load(frame).times
    assert times.label(times.values[0]) == "2026-11-02"
    assert load(frame.assign(day=frame.day.where(day > 0))).times is None
    shuffled = frame.sample(frac=1, random_state=0)
    assert load(shuffled).times is None
    assert any("--time" in note for note in load(shuffled).notes)
    assert (np.diff(day[shuffled.index][load(shuffled, time="day").order]) >= 0).all()
    with pytest.raises(InputError, match="row 2: 'soon' is not a date"):
        load(frame.assign(day=frame.day.where(frame.index > 0, "soon")), time="day")


def test_a_named_time_is_hidden_from_policies_and_adjusted_for(rng, load):
    week = rng.integers(0, 6, 1000)
    log = load(two_arms(rng, 0.2 + week / 10, week, week=week), time="week")
    assert (log.encoder.columns, log.confounders.columns) == (("age",), ("week",))
