"""A limit on the mean cost: spent where each unit gains most, and never exceeded."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import cbandit
from cbandit.core.savings import Savings
from cbandit.serving.spending import chances_within_limit, draw_evenly


def best_value(scores, costs, total, counts):
    """Solve the allocation as a linear programme."""
    n, k = scores.shape
    weighted = [(counts[:, None] * np.nan_to_num(table)).ravel() for table in (scores, costs)]
    bounds = [(0, 0 if np.isnan(cost) else 1) for cost in costs.ravel()]
    return -linprog(
        -weighted[0], [weighted[1]], [total], np.kron(np.eye(n), np.ones(k)), np.ones(n), bounds
    ).fun


@pytest.mark.parametrize("decimals", [0, 8])  # whole numbers make many ties
def test_the_allocation_is_that_of_a_linear_programme(decimals):
    rng = np.random.default_rng(0)
    scores, costs = rng.uniform(-1, 4, (2, 40, 5)).round(decimals)
    absent = (rng.random((40, 5)) < 0.2) & (np.arange(5) > 0)
    scores[absent] = costs[absent] = np.nan
    counts = rng.integers(1, 4, 40).astype(float)
    savings = Savings(np.eye(5)[np.nanargmax(scores, axis=1)], scores, costs, counts)

    for total in np.linspace(savings.least, savings.most + 10, 7):
        policy = savings.within(total)
        assert policy.sum(axis=1) == pytest.approx(1)
        assert policy.min() == policy[absent].max() == 0
        assert counts @ np.nansum(policy * costs, axis=1) <= total + 1e-9
        value = counts @ np.nansum(policy * scores, axis=1)
        assert value == pytest.approx(best_value(scores, costs, total, counts))


def test_no_draw_exceeds_the_limit_and_each_keeps_its_probability():
    rng = np.random.default_rng(1)
    costs = rng.exponential(size=(12, 4)) * [0, 1, 1, 2]
    costs[0, 0] = costs[1, 2] = np.nan
    agent = rng.dirichlet(np.ones(4), 12) * ~np.isnan(costs)
    chances = chances_within_limit(0.9, agent / agent.sum(axis=1, keepdims=True), np.sqrt(costs), costs, 0.2)

    arms = np.array([draw_evenly(chances, costs, rng) for _ in range(2000)])

    assert 0.8 < costs[np.arange(12), arms].mean(axis=1).max() <= 0.9
    errors = np.eye(4)[arms].mean(axis=0) - chances
    assert (np.abs(errors) <= 4 * np.sqrt(chances * (1 - chances) / 2000)).all()


def coupons(n, seed):
    """A small coupon adds x and costs 10. A large one adds 2x, and costs from 10 to 60. Returns the truth too."""
    rng = np.random.default_rng(seed)
    x, price, arm = rng.random(n), rng.uniform(10, 60, n), rng.integers(3, size=n)
    log = pd.DataFrame({"x": x, "price": price, "arm": np.take(["none", "small", "large"], arm)})
    costs = np.column_stack([np.zeros(n), np.full(n, 10), price])
    return log.assign(y=rng.normal(arm * x, 0.1)), x[:, None] * [0, 1, 2], costs


EVALUATE = "evaluate log.csv --action arm --reward y --propensity 1/3 --policy greedy --jobs 1"
COSTS = "--cost small=10 --cost large=price --cost-weight 0"


def test_a_limit_is_kept_from_the_log_to_the_list(cli, tmp_path):
    log, means, costs = coupons(450, 0)
    log.to_csv("log.csv", index=False)

    done = cli(*f"{EVALUATE} {COSTS} --cost-limit 6".split())

    (folder,) = (tmp_path / "results").glob("*/")
    assert "within the cost limit of 6" in done.stdout
    result = cbandit.load(folder)
    assert result.winner == "greedy"
    best = best_value(means, costs, 6 * 450, np.ones(450)) / 450
    assert result.estimates.query("policy == 'greedy'")["value"].iloc[0] == pytest.approx(best, abs=0.03)
    curve = pd.read_csv(folder / "spend_curve.csv")
    truths = [best_value(means, costs, 450 * spend, np.ones(450)) / 450 for spend in curve["spend"][1::5]]
    assert curve["gain"][1::5].tolist() == pytest.approx(truths, abs=0.04)
    assert list(folder.rglob("spend_curve.png"))

    new, means, costs = coupons(300, 1)
    new[["x", "price"]].to_csv("new.csv", index=False)
    cli("train", folder, "--output", "p.cbandit")
    assert "mean cost of at most 6" in cli("inspect", "p.cbandit").stdout
    lists = {
        "p.cbandit": (6, 0.98),
        f"{folder} --cost-limit 15": (15, 0.98),
        "p.cbandit --explore 0.1": (6, 0.85),
        "p.cbandit --cost-limit inf": (costs[:, 2].mean(), 0.98),
    }
    for number, (source, (limit, share)) in enumerate(lists.items()):
        cli("recommend", *source.split(), "new.csv", "--output", f"{number}.csv")
        arms = pd.Index(["none", "small", "large"]).get_indexer(pd.read_csv(f"{number}.csv")["action"])
        assert 0.9 * limit < costs[np.arange(300), arms].mean() <= limit + 1e-9
        assert means[np.arange(300), arms].sum() > share * best_value(means, costs, 300 * limit, np.ones(300))
    assert (pd.read_csv("0.csv")["propensity"] == 1).all()

    cli(
        "update",
        "p.cbandit",
        "log.csv",
        "--action",
        "arm",
        "--reward",
        "y",
        "--again",
        "--output",
        "q.cbandit",
    )
    policy = cbandit.Policy.load("q.cbandit")
    assert np.sum(policy.probabilities(new)[["none", "small", "large"]].to_numpy() * costs) <= 6 * 300
    with pytest.raises(cbandit.InputError, match="set_cost_limit"):
        policy.choose({"x": 0.5, "price": 20})
    with pytest.raises(cbandit.InputError, match="set_cost_limit"):
        cbandit.Deployment("q.cbandit")
    with pytest.raises(cbandit.InputError, match="cheapest arms"):
        policy.choose_many(new, exclude=["none"])
    policy.explore = 0.9
    with pytest.raises(cbandit.InputError, match="explore less"):
        policy.choose_many(new)
    policy.set_cost_limit(None)
    assert policy.choose({"x": 0.5, "price": 20}).propensity > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--cost-limit 5", "no arm has a cost"),
        (f"{COSTS} --cost none=2 --cost-limit 1", "cheapest arms"),
        (f"{COSTS} --cost-limit 5 --baseline none --budget 0.5", "one of them"),
        (f"{COSTS} --cost-limit nan", "--cost-limit"),
    ],
)
def test_bad_limits_are_refused(cli, options, message):
    coupons(60, 0)[0].to_csv("log.csv", index=False)
    done = cli(*f"{EVALUATE} {options}".split())
    assert done.exit_code == 2
    assert message in done.stderr
