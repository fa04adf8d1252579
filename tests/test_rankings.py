"""The user's own scores: their gain curve, its area and interval, the paired test, and the deciles."""

import numpy as np
import pandas as pd
import pytest

import cbandit
from cbandit.core.budget import Budget
from cbandit.logs.estimators import Evaluator
from cbandit.logs.intervals import Sample
from cbandit.logs.rankings import Order
from cbandit.logs.reading.rankings import Ranking


def order_of(evaluator, scores):
    n = len(scores)
    return Order(evaluator, Budget(0), np.tile([0.0, 1.0], (n, 1)), scores, np.zeros(n, int))


def test_the_curve_the_area_and_the_deciles_are_those_worked_by_hand():
    """Four equal segments gain 4, 2, 0 and -2, and each has 200 treated rows and 200 others."""
    segment, actions = np.repeat(np.arange(4), 2), np.tile([0, 1], 4)
    rewards = 1.0 + actions * np.array([4, 2, 0, -2])[segment]
    sample = Sample(rewards, None, counts=np.full(8, 200))
    order = order_of(Evaluator(sample, actions, np.full(8, 0.5), np.zeros((8, 2))), -1.0 * segment)

    curve = pd.DataFrame(order.curve())
    judged = order.judged({})

    assert curve["gain"].tolist() == pytest.approx([0, 0.4, 0.8, 1.1, 1.3, 1.5, 1.5, 1.5, 1.4, 1.2, 1])
    # The curve is straight between 0, 1, 1.5, 1.5 and 1, so its mean is 1.125. Random targeting's is 0.5.
    assert judged["areas"][0]["area"] == pytest.approx(0.625)
    assert [row["gain"] for row in judged["deciles"]] == pytest.approx([4, 4, 3, 2, 2, 0, 0, -1, -2, -2])
    assert [row["rows"] for row in judged["deciles"]] == pytest.approx([160] * 10)


def coverage(logs, n, shared_gain, binary):
    """Return how often the intervals hold the true area, and the true lead over a score that is noise.

    The gain is `shared_gain` + 0.12 x, with x uniform on (0, 1), so the area in the order of x is 0.12 / 12.
    """
    rng = np.random.default_rng(0)
    held = []
    for _ in range(logs):
        x, actions = rng.random(n), 1 * (rng.random(n) < 0.3)
        means = 0.05 + actions * (shared_gain + 0.12 * x)
        rewards = 1.0 * (rng.random(n) < means) if binary else rng.normal(means, 0.1)
        expected = np.tile([0.05, 0.11 + shared_gain], (n, 1))
        sample = Sample(rewards, None).with_residuals(rewards - expected[0, actions])
        evaluator = Evaluator(sample, actions, np.where(actions, 0.3, 0.7), expected)
        mine = order_of(evaluator, x)
        found = [mine._area_over(rival) for rival in (None, order_of(evaluator, rng.random(n)))]
        held.append([row["low"] <= 0.01 <= row["high"] for row in found])
    return np.mean(held, axis=0)


@pytest.mark.parametrize(("shared_gain", "binary"), [(0.0, True), (3.0, False)])
def test_the_intervals_cover_and_a_gain_that_all_share_does_not_widen_them(shared_gain, binary):
    held = coverage(100, 400, shared_gain, binary)
    assert held.min() >= 0.9
    assert held.mean() < 0.995


def test_a_row_gets_its_best_supported_treatment():
    scores = np.array([[-np.inf, 1, 2], [-np.inf, 1, 2], [-np.inf, 3, 3], [-np.inf, 1, 2]])
    supported = np.array([[1, 1, 1], [1, 1, 0], [1, 1, 1], [1, 0, 0]], bool)
    treatments, priorities = Ranking(scores).targeting(supported, 0)
    assert treatments.tolist() == [[0, 0, 1], [0, 1, 0], [0, 0.5, 0.5], [1, 0, 0]]
    assert priorities.tolist() == [2, 1, 3, -np.inf]


def campaign(n=1000):
    """A mail adds x to the reward, so the best order has an area of 1/12."""
    rng = np.random.default_rng(1)
    x, mailed = rng.random(n), rng.random(n) < 0.5
    columns = {"x": x, "good": x**3, "backwards": -x, "arm": np.where(mailed, "mail", "none")}
    return pd.DataFrame(columns | {"y": rng.normal(mailed * x, 0.2)})


EVALUATE = "evaluate log.csv --action arm --reward y --propensity 0.5 --policy greedy --jobs 1"


def test_the_command_judges_scores_beside_a_trained_policy(cli, tmp_path):
    campaign().assign(y=lambda log: -log["y"]).to_csv("log.csv", index=False)

    done = cli(*f"{EVALUATE} --minimize --baseline none --ranking good --ranking <b>bad=backwards".split())

    (folder,) = (tmp_path / "results").glob("*/")
    areas = cbandit.load(folder).rankings.set_index("policy")
    expected = {"good": 1 / 12, "<b>bad": -1 / 12, "greedy": 1 / 12}
    assert areas["area"].to_dict() == pytest.approx(expected, abs=0.012)
    curve = pd.read_csv(folder / "gain_curve.csv").set_index(["policy", "treated"])["gain"]
    assert [curve["good", 0.5], curve["<b>bad", 0.5]] == pytest.approx([3 / 8, 1 / 8], abs=0.03)
    pairs = pd.read_csv(folder / "ranking_comparisons.csv").set_index(["policy", "other"])["p_value"]
    assert pairs["greedy", "<b>bad"] < 1e-6 < 0.05 < pairs["greedy", "good"]
    assert len(pd.read_csv(folder / "deciles.csv")) == 30
    said = {line.split(",")[0]: line for line in done.stdout.splitlines()}
    assert "proven better" in said["Your ranking good against random targeting"]
    assert "proven worse" in said["Your ranking <b>bad against greedy's"]
    page = (folder / "report.html").read_text()
    assert page.count("by decile of good") == page.count("by decile of greedy") > 0
    assert "<b>bad" not in page
    assert cbandit.load(folder).policy("greedy").columns == ["x"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ranking good", "--baseline"),
        ("--baseline none --ranking mine=gaps", "'gaps', row 7: the score is missing"),
        ("--baseline none --ranking mine=absent", "no column 'absent'"),
        ("--baseline none --ranking mine=y", "already the reward"),
        ("--baseline none --ranking greedy=good", "a policy has that name"),
        ("--baseline none --ranking random=good", "another name"),
        ("--baseline none --set environment.rankings.mine.none=good", "none for the baseline"),
    ],
)
def test_bad_rankings_are_refused(cli, options, message):
    campaign(60).assign(gaps=lambda log: log["x"].mask(log.index == 5)).to_csv("log.csv", index=False)
    done = cli(*f"{EVALUATE} {options}".split())
    assert done.exit_code == 2
    assert message in done.stderr


def test_uplift_ranks_the_rows_though_the_treatment_helps_them_all(tmp_path):
    log = campaign(400).assign(y=lambda log: log["y"] + (log["arm"] == "mail"))
    keys = {"propensity": 0.5, "features": ["x"], "baseline": "none", "budget": 0.5, "policies": ["random"]}
    result = cbandit.evaluate(log, action="arm", reward="y", out=tmp_path, jobs=1, report=False, **keys)

    chosen = result.policy("uplift").choose_many(pd.DataFrame({"x": [0.1, 0.2, 0.8, 0.9] * 5}))

    assert chosen["action"].tolist() == ["none", "none", "mail", "mail"] * 5
