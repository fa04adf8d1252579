import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cbandit.core.wording import figure
from cbandit.regret.paired import alpha_at_look, compare, mean_interval, paired_test, replications_to_settle
from cbandit.regret.verdict import judge, pick_setting

TABLES = 2000
MARGIN = 3 * np.sqrt(0.05 * 0.95 / TABLES)


def tables(means, n=12, seed=0):
    """Replications differ far more than policies do, and policies differ in their noise."""
    rng = np.random.default_rng(seed)
    for _ in range(TABLES):
        noise = rng.standard_normal((n, len(means))) * np.linspace(1, 2, len(means))
        yield pd.DataFrame(
            100 + rng.normal(0, 20, (n, 1)) + means + noise, columns=list("abcdefgh"[: len(means)])
        )


def test_a_comparison_is_scipys_paired_test_with_bonferronis_correction():
    table = next(tables([0, 1, 2]))
    row, reference = compare(table).iloc[1], stats.ttest_rel(table["a"], table["c"])
    assert (row["policy"], row["other"]) == ("a", "c")
    np.testing.assert_allclose([row["low"], row["high"]], reference.confidence_interval(1 - 0.05 / 3))
    assert row["p_value"] == pytest.approx(min(3 * reference.pvalue, 1))


def test_a_means_interval_covers_in_95_of_100():
    _, low, high = mean_interval(np.random.default_rng(0).normal(7, 3, (5, TABLES)))
    assert np.mean((low < 7) & (high > 7)) == pytest.approx(0.95, abs=MARGIN)


def test_the_intervals_of_all_pairs_cover_at_once():
    truth = np.array([-1, -3, -3, -2, -2, 0])
    covered = [((c["low"] < truth) & (truth < c["high"])).all() for c in map(compare, tables([0, 1, 3, 3]))]
    assert 0.95 - MARGIN < np.mean(covered) < 0.98


def test_identical_policies_give_a_false_winner_in_5_of_100_at_most():
    assert np.mean([judge(table).winner is not None for table in tables([0, 0])]) == pytest.approx(
        0.05, abs=MARGIN
    )
    assert np.mean([judge(table).winner is not None for table in tables([0] * 5)]) < 0.05


def test_adding_replications_until_there_is_a_winner_gains_little():
    def peek(table):
        gaps = (table["a"] - table["b"]).to_numpy()
        levels = {n: alpha_at_look(look) for look, n in enumerate((5, 10, 20, 40), 1)}
        return any(paired_test(gaps[:n], alpha)[3] < alpha for n, alpha in levels.items())

    assert np.mean([peek(table) for table in tables([0, 0], n=40)]) < 0.075


def test_the_replications_that_it_asks_for_settle_it_four_times_in_five():
    rng = np.random.default_rng(0)
    n = int(replications_to_settle(0.4 + stats.zscore(rng.standard_normal(10), ddof=1), 0.01, 1000))
    assert np.mean(stats.ttest_1samp(rng.normal(0.4, 1, (n, TABLES)), 0).pvalue < 0.01) == pytest.approx(
        0.8, abs=0.035
    )


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        (
            {"a": [5, 6, 7], "b": [15, 16.1, 16.9]},
            r"^a is best: its regret of 6.00 is 10.0 below that of b \(95% ",
        ),
        ({"a": [5, 9, 7], "b": [8, 6, 9]}, r"^Too close to call between a and b.* About \d+ replications"),
        ({"a": [60, 80], "b": [1478, 3478]}, "^Not settled by 2 replications between a and b"),
        ({"a": [5], "b": [50]}, "^No verdict: one replication"),
        ({"a": [5, 6]}, "^No verdict: only a ran"),
        ({"a": [5, 6], "b": [5, 6]}, "did alike in every replication"),
        ({"a": [5, 6], "b": [8, 9]}, "^Not settled by 2"),  # two equal differences prove nothing
    ],
)
def test_sentences(columns, words):
    assert re.search(words, judge(pd.DataFrame(columns)).verdict)


def test_the_best_setting_is_reported_on_replications_that_did_not_pick_it():
    tuning = pd.DataFrame({"lucky": [1, 2, 3], "steady": [6, 7, 5]})
    verdict = pick_setting(
        pd.DataFrame({"lucky": [10, 12, 11], "steady": [6, 7, 5.5]}), "regret", 0.05, tuning
    )
    assert verdict.winner is None
    assert re.search("replications: lucky. .* is 11.0 .* overturns", verdict.verdict)


def test_figures_keep_three_digits():
    values = (0, 0.012345, 9.996, 99.96, 12345.6, -2.5e-7)
    assert list(map(figure, values)) == ["0", "0.0123", "10.0", "100", "12,346", "-2.5e-07"]
