"""Comparisons on logs: unmoved by columns from after the action, and as sharp as a regression's."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cbandit
from cbandit.core.cache import Cache
from cbandit.core.offers import Catalogue
from cbandit.core.streams import Streams
from cbandit.learn.nuisance.extremes import with_real_extremes
from cbandit.logs.comparisons import Study
from cbandit.logs.intervals import Sample, Scores
from cbandit.logs.reading.arms import Arms
from cbandit.logs.reading.balance import BalanceTest
from cbandit.logs.splitting import split_log
from cbandit.problems.log import LogSpec
from cbandit.tables.encoding.encoder import Encoder


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def split(tmp_path):
    def make(frame, propensity=0.5, **settings):
        frame.to_csv(tmp_path / "log.csv", index=False)
        spec = LogSpec(data=tmp_path / "log.csv", action="arm", reward="y", propensity=propensity, **settings)
        cache = Cache(1)
        return split_log(spec.log(cache), spec.support(cache), 5, Streams(1, 1))

    return make


@pytest.fixture
def evaluate(tmp_path):
    usual = {"action": "arm", "reward": "y", "policies": ["random"], "folds": 2}
    return partial(cbandit.evaluate, out=tmp_path, jobs=1, report=False, **usual)


def log_of(b, y, **columns):
    return pd.DataFrame({**columns, "arm": np.where(b, "b", "a"), "y": y})


def lift(split):
    """Arm b's gain over arm a: (estimate, low, high)."""
    a, b = (split.evaluator.doubly_robust_scores(arm)[0] for arm in np.eye(2))
    mean = split.evaluator.sample.difference(b, a)
    return mean.value, *mean.interval()


def regression_width(y, b, *covariates):
    """The width of the classical least-squares interval for the effect of b."""
    x = np.column_stack([b, np.ones(len(y)), *covariates])
    free = len(y) - np.linalg.matrix_rank(x)
    variance = np.sum((y - x @ np.linalg.lstsq(x, y)[0]) ** 2) / free
    return 2 * stats.t.ppf(0.975, free) * np.sqrt(variance * np.linalg.pinv(x.T @ x)[0, 0])


def browsing(rng, n=1200):
    """Arm b sells only by making people browse. It gains 0.12."""
    b = rng.random(n) < 0.5
    pages = rng.poisson(4 + 2 * b)
    return log_of(b, 1 * (rng.random(n) < 0.06 * pages), age=rng.integers(18, 80, n), pages=pages)


# Columns from after the action


def test_a_randomised_log_gives_the_answer_that_it_would_without_its_later_columns(rng, split):
    frame = browsing(rng)
    b = (frame.arm == "b").to_numpy()
    frame = frame.assign(
        served=np.where(b ^ (rng.random(1200) < 0.01), "new", "old"),
        unsubscribed=1 * (rng.random(1200) < 0.08 * b),
        basket=frame.y * rng.gamma(2, 20, 1200),
        landing_page=[f"p{k}" for k in rng.integers(0, 60, 1200) + 25 * b],
    )
    found = split(frame, by="pages")
    assert found.log.encoder.columns == ("age",)
    assert lift(found) == lift(split(frame[["age", "arm", "y"]]))
    assert all(repr(name) in " ".join(found.log.caveats) for name in frame.columns.drop(["age", "arm", "y"]))
    assert "after the action" in found.log.uses["pages"]
    assert not found.log.segments


def test_a_listed_feature_is_kept_with_a_doubt_and_a_few_towns_are_no_later_column(rng, split):
    log = split(browsing(rng), features=["age", "pages"]).log
    assert log.encoder.columns == ("age", "pages")
    assert "'pages' differs" in log.caveats[0]
    town = rng.integers(0, 6, 600)
    assert split(log_of(town < 3, rng.normal(town), town=[f"t{k}" for k in town])).log.encoder.columns == (
        "town",
    )


def balance(chances, columns, rng, shift=0.0, groups=None):
    """The p-value of each column of a frame, to which `shift` is added where the last arm is drawn."""
    draws = rng.random(len(chances)) if groups is None else rng.random(len(chances))[groups]
    actions = (chances.cumsum(axis=1)[:, :-1] < draws[:, None]).sum(axis=1)
    n_arms = chances.shape[1]
    arms = Arms(actions, Catalogue(tuple("abc"[:n_arms])))
    propensities = chances[np.arange(len(actions)), actions]
    test = BalanceTest.of(arms, np.ones(n_arms, bool), propensities, groups, np.ones(len(actions)))
    encoder, contexts = columns
    found = test.imbalances(encoder, contexts + shift * (actions == n_arms - 1)[:, None])
    return [imbalance.p_value for imbalance in found.values()]


@pytest.mark.parametrize("design", ["coin", "rare arm", "by the feature", "members only", "by customer"])
def test_an_innocent_column_is_seldom_unbalanced_and_a_moved_one_is(rng, design):
    groups = np.arange(900) // 10 if design == "by customer" else None
    x = rng.normal(size=900)[slice(None) if groups is None else groups]
    frame = pd.DataFrame({"x": x, "member": 1 * (x > 0), "rare": 1 * (x > 2)})
    columns = (encoder := Encoder.fit(frame)), encoder.encode(frame)
    chances = {
        "rare arm": np.tile([0.93, 0.07], (900, 1)),
        "by the feature": np.where(x[:, None] > 0, [0.15, 0.85], [0.85, 0.15]),
        "members only": np.where(x[:, None] > 0, [1 / 3] * 3, [0.5, 0.5, 0]),
    }.get(design, np.full((900, 2), 0.5))
    p_values = [balance(chances, columns, rng, groups=groups) for _ in range(60)]
    assert np.mean(np.less(p_values, 0.01)) <= 0.02
    assert balance(chances, columns, rng, 1.5, groups)[0] < 1e-3


def test_a_vector_is_tested_as_a_whole_and_named_as_a_column(rng, evaluate):
    b = rng.random(1500) < 0.5
    moved = rng.normal(size=(1500, 24)) + 0.16 * b[:, None]
    frame = log_of(b, rng.normal(b), reply=list(moved), taste=list(rng.normal(size=(1500, 24))))
    (doubt,) = evaluate(frame, propensity=0.5).doubts
    assert "after the action: 'reply'," in doubt


def test_without_propensities_a_deciding_column_is_named_with_both_answers(rng, evaluate):
    frame = browsing(rng)
    result = evaluate(frame)
    plain = 1000 * frame.groupby("arm").y.mean().diff().iloc[1]
    assert "only if 'pages' was known before the action" in result.advice
    afterwards = result.doubts[0].partition("the same comparison gives ")[2]
    assert float(afterwards.split()[0]) == pytest.approx(plain, abs=5)
    assert "the argument drop" in afterwards
    assert "pages" not in evaluate(frame.assign(y=rng.normal(frame.arm == "b"))).verdict


def test_nothing_is_claimed_that_rests_on_a_column_that_gives_the_action_away(rng, evaluate):
    b = rng.random(1500) < 0.5
    served = b ^ (rng.random(1500) < 0.025)
    result = evaluate(log_of(b, rng.normal(0.4 * served), served=1 * served))
    assert (result.winner, len(result.comparisons)) == (None, 0)
    assert "'served'" in result.verdict.splitlines()[0]


# Sharpness


@pytest.mark.parametrize("tail", ["lognormal", "whales"])
def test_last_months_figure_narrows_the_interval_as_in_a_regression(rng, split, tail):
    b, before = rng.random(600) < 0.5, rng.lognormal(3, 1, 600)
    if tail == "whales":
        before[:4] = 20_000, 25_000, 30_000, 35_000
    y = before + 2 * b + rng.normal(0, 5, 600)
    _, low, high = lift(split(log_of(b, y, before=before)))
    assert low < 2 < high < low + 1.15 * regression_width(y, b, before)


def test_a_code_for_unknown_is_not_extrapolated_to(rng):
    x = rng.normal(size=(2000, 2))
    x[:2] = [40, 0], [0, 40]
    y = x[:, 0] + x[:, 1].clip(max=3) + rng.normal(size=2000)
    assert with_real_extremes(x, {}, y).max(axis=0) == pytest.approx([30, 6], abs=1)


def test_a_test_on_thirty_towns_is_as_sharp_as_a_regression_by_town(rng, split):
    town, size, b = np.repeat(np.arange(30), 20), rng.normal(100, 25, 30), rng.permutation(30) < 15
    y = (size + rng.normal(0, 3, 30) + 4 * b)[town] + rng.normal(0, 5, 600)
    columns = {
        "town": [f"Town {k}" for k in town],
        "before": size[town],
        "rain": rng.random(30).round(1)[town],
    }
    _, low, high = lift(split(log_of(b[town], y, **columns)))
    assert low < 4 < high < low + 1.3 * regression_width(y.reshape(30, 20).mean(axis=1), b, size)


@pytest.mark.parametrize("design", ["paired", "independent"])
def test_arms_are_compared_within_an_id_that_gets_several(rng, split, design):
    who = np.repeat(np.arange(120), 2 if design == "paired" else 4)
    b = (
        (np.arange(240) % 2 == 0) ^ (rng.random(120) < 0.5)[who]
        if design == "paired"
        else rng.random(480) < 0.5
    )
    y = rng.normal(100, 12, 120)[who] + 2 * b + rng.normal(0, 3, len(who))
    found = split(log_of(b, y, patient_id=[f"P{k}" for k in who]))
    _, low, high = lift(found)
    assert low < 2 < high < low + 1.2 * regression_width(y, b, np.eye(120)[who])
    assert "compared within each" in found.log.caveats[0]


@pytest.mark.parametrize(
    ("name", "spread", "is_unit"), [("lot", 0, False), ("lot", 1, True), ("template", 1, False)]
)
def test_a_column_that_only_subdivides_the_arms_is_no_unit(rng, split, name, spread, is_unit):
    level = rng.integers(0, 12, 400)
    y = rng.normal(spread * rng.normal(size=12)[level])
    log = split(log_of(level < 6, y, **{name: [f"v{k}" for k in level]})).log
    assert (log.groups is not None, log.encoder.columns) == (is_unit, ())


def test_a_few_ids_that_hold_much_of_the_log_are_pointed_out(rng, split):
    who = np.r_[np.arange(300), np.repeat([0, 1], 60)]
    frame = log_of(rng.random(420) < 0.5, rng.normal(size=420), user_id=[f"u{k}" for k in who])
    assert "2 of the 300 values of 'user_id' have 29% of the rows" in split(frame).log.caveats[-1]


def test_residuals_leave_room_for_the_clicks_that_an_arm_lacks():
    b = np.arange(2000) % 2
    clicks = 1.0 * (np.arange(2000) < 12) * b
    scores = Scores(2 * clicks, 2.0 * b), Scores(np.zeros(2000), 2.0 * (1 - b))
    sample = Sample(clicks, None)
    narrowed = sample.with_residuals(clicks - 0.006 * b).difference(*scores).interval()
    assert narrowed == pytest.approx(sample.difference(*scores).interval(), rel=0.02)


def test_an_arm_that_an_adaptive_log_gave_up_gets_an_interval(rng, split):
    chance = 0.5 / (1 + np.arange(1500) / 10)
    b = rng.random(1500) < chance
    y = 1.0 - b + rng.uniform(-1, 1, 1500)
    found = split(log_of(b, y, p=np.where(b, chance, 1 - chance)), "p")
    report = Study(found.evaluator, "ab", x=found.models.x).baselines["always:b"]
    estimates = {row["estimator"]: row for row in report["estimates"]}
    assert (report["overlap"]["fault"], report["comparisons"]) == ("given up", [])
    assert -0.6 < estimates["dr"]["low"] < 0 < estimates["dr"]["high"] < 0.6
    assert estimates["dr"]["value"] == pytest.approx(np.average(y[b], weights=chance[b] ** -0.5), abs=0.06)
    assert estimates["ips"]["value"] == pytest.approx(np.sum(y[b] / chance[b]) / 1500)


# Looking again and again


def test_a_confidence_sequence_has_the_published_width_and_a_matching_p_value(rng):
    y = rng.normal(0.06, 1, 5000)
    mean = Sample(y, None, sequential=True).mean(Scores(y, np.ones(5000)))
    v = 5000 * 0.008
    radius = y.std() * np.sqrt(2 * (v + 1) / (5000 * v) * np.log(np.sqrt(v + 1) / 0.05))
    assert np.ptp(mean.interval()) == pytest.approx(2 * radius, rel=0.02)
    assert mean.interval(mean.p_value())[0] == pytest.approx(0, abs=1e-4)


def test_twenty_looks_seldom_give_a_false_claim(rng):
    def ever_claims(y, sequential):
        looks = (y[:n] for n in range(50, 1001, 50))
        return any(
            Sample(z, None, sequential=sequential).mean(Scores(z, np.ones(len(z)))).p_value() < 0.05
            for z in looks
        )

    logs = rng.choice([-1.0, 0, 0, 1], (50, 1000))
    assert sum(ever_claims(y, True) for y in logs) <= 2 < 6 <= sum(ever_claims(y, False) for y in logs)


def test_the_setting_sequential_widens_every_interval(rng, evaluate):
    frame = log_of(rng.random(400) < 0.5, rng.normal(size=400))
    once, often = (evaluate(frame, propensity=0.5, sequential=setting) for setting in (False, True))
    for table in ("estimates", "comparisons"):
        narrow, wide = (getattr(result, table).eval("high - low").dropna() for result in (once, often))
        assert (wide > 1.25 * narrow).all()
    assert ("sequential" in once.advice, "sequential" in often.advice) == (True, False)
