"""The statistics of suites, on made-up regrets whose truth is known."""

import numpy as np
import pytest
from scipy import stats

from cbandit.regret.standings import Standings, log_scores
from cbandit.regret.suite import Picking, Problem, entrants
from cbandit.regret.suite_verdict import judge_suite, worse_than_random
from cbandit.report.suite_findings import with_error

TRIALS = 500
MARGIN = 3 * np.sqrt(0.05 * 0.95 / TRIALS)


def problem(label, uniform=100.0, oracles=(), **regrets):
    grids = {name: own if isinstance(own, dict) else {"": own} for name, own in regrets.items()}
    grids = {name: {s: np.array(r, float) for s, r in grid.items()} for name, grid in grids.items()}
    n = len(next(iter(next(iter(grids.values())).values())))
    return Problem(
        label, "regret", grids, np.array([np.broadcast_to(uniform, n), np.full(n, 25.0)]), set(oracles)
    )


def tuned(label, uniform, reported, tuning):
    """A problem whose one policy has a grid, and enters both ways."""
    played = problem(label, uniform, tuned=reported)
    played.tuning["tuned"] = {s: np.array([r, np.full(len(r), uniform)]) for s, r in tuning.items()}
    played.picking["tuned"] = Picking(second_entry=" (per environment)")
    return played


def noisy(rng, means, replications):
    """Skewed, on very different scales, and with luck that the problems of a replication share."""
    luck = rng.gamma(40, 1 / 40, max(replications))
    for place, n in enumerate(replications):
        scale = 10.0**place
        regrets = {name: scale * mean * luck[:n] * rng.gamma(8, 1 / 8, n) for name, mean in means.items()}
        yield problem(str(place), 100 * scale * rng.gamma(100, 1 / 100, n), **regrets)


def test_a_score_is_the_geometric_mean_of_shares_with_a_floor():
    problems = [problem("x", 100, a=[10, 30], b=[0, 0]), problem("y", [900, 1100], a=[40, 60], b=[390, 410])]
    scores = Standings([*problems, problem("flat", 0, a=[0, 0], b=[0, 0])]).scores
    assert list(scores["policy"]) == ["b", "a"]
    np.testing.assert_allclose(scores["score"], [stats.gmean([0.001, 0.4]), stats.gmean([0.2, 0.05])])


def test_a_scores_standard_error_is_the_jackknifes():
    problems = list(noisy(np.random.default_rng(0), {"a": 20}, [200] * 3))
    own, uniform = (
        np.array(x) for x in zip(*((p.regrets["a"][""], p.reference_regrets) for p in problems), strict=True)
    )
    left_out = [
        np.log(np.delete(own, r, 1).sum(1) / np.delete(uniform, r, 1).sum(1)).mean() for r in range(200)
    ]
    assert stats.sem(log_scores(list(own), list(uniform))) == pytest.approx(
        np.sqrt(199 * np.var(left_out)), rel=0.01
    )


@pytest.mark.parametrize("replications", [[10] * 4, [5, 20, 7]])
def test_a_scores_interval_covers_in_95_of_100(replications):
    rng = np.random.default_rng(1)
    found = [Standings(list(noisy(rng, {"a": 20}, replications))).scores.iloc[0] for _ in range(TRIALS)]
    assert np.mean([row["low"] < 0.2 < row["high"] for row in found]) == pytest.approx(0.95, abs=MARGIN)


def test_equal_policies_seldom_have_a_leader_and_a_better_one_leads():
    rng = np.random.default_rng(2)

    def leaders(means, trials):
        return [judge_suite(Standings(list(noisy(rng, means, [8] * 4)))).winner for _ in range(trials)]

    assert leaders({"a": 20, "b": 20}, TRIALS).count(None) / TRIALS == pytest.approx(0.95, abs=MARGIN)
    assert leaders({"a": 20, "b": 10, "c": 30}, 20) == ["b"] * 20


def test_picking_among_equal_settings_flatters_none():
    """The lowest of twelve means on all replications would be a fifth too low."""
    rng, scores = np.random.default_rng(3), []
    for _ in range(100):
        grids = [{str(s): 20 * rng.gamma(8, 1 / 8, 8) for s in range(12)} for _ in range(6)]
        table = Standings([tuned(str(n), 100, grids[n], grids[n + 3]) for n in range(3)]).scores
        scores.append(table.set_index("policy")["score"][["tuned", "tuned (per environment)"]])
    np.testing.assert_allclose(np.mean(scores, axis=0), 0.2, rtol=0.04)


def test_one_setting_for_all_is_picked_by_shares_and_on_tuning_replications():
    small = tuned("small", 10, {"s=1": [7, 9], "s=2": [2, 2]}, {"s=1": [1, 1], "s=2": [5, 5]})
    large = tuned("large", 1000, {"s=1": [10, 30], "s=2": [40, 60]}, {"s=1": [600, 600], "s=2": [500, 500]})
    standings = Standings([small, large])
    assert list(standings.picks["setting"]) == ["s=1", "s=1", "s=1", "s=2"]
    assert standings.means.to_dict("list") == {"tuned": [8, 20], "tuned (per environment)": [8, 50]}


def test_wins_count_the_environments_that_a_pair_shares_and_marks_have_none():
    low, high, mixed = [10, 12, 11, 13], [50, 53, 50, 55], [5, 20, 8, 15]
    standings = Standings(
        [
            problem("x", oracles=["oracle"], a=low, b=high, last=[90, 91, 93, 92], oracle=[0] * 4),
            problem("y", a=high, b=low),
            problem("z", a=low, b=mixed),
        ]
    )
    wins = {(a, b): tuple(counts) for a, b, *counts in standings.wins.itertuples(index=False)}
    assert (wins["a", "b"], wins["last", "a"], len(wins)) == ((1, 1, 1), (0, 1, 0), 6)
    assert set(standings.scores["policy"]) == {"a", "b"}
    assert "It is a tie between" in judge_suite(standings).verdict


def test_one_bad_replication_is_told_and_the_luck_of_random_play_is_not():
    rng = np.random.default_rng(4)

    def told(regrets):
        return worse_than_random(problems := [problem("x", a=regrets)], entrants(problems))

    assert told([*[5] * 29, 230]).startswith(
        "a did worse than random play in 1 of 30 replications, with up to 2.30"
    )
    assert "30 of 30" in told([106] * 30)
    assert np.mean([bool(told(rng.normal(100, 5, 30))) for _ in range(TRIALS)]) < 0.03


def test_a_standard_error_has_the_places_of_its_mean():
    assert [with_error(np.array(x)) for x in ([1200.0, 1300], [1.0, 1.5], [7.0])] == [
        "1,250 ± 50",
        "1.25 ± 0.25",
        "7.00",
    ]
