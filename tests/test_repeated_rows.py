"""A policy learns each row of a log once, however often and in whatever form the log is given."""

import io

import pytest
from test_policy import ARMS, OSLO, log, people

import cbandit
from cbandit import Policy
from cbandit.core.errors import DataWarning

pytestmark = pytest.mark.filterwarnings("error::cbandit.core.errors.DataWarning")
ROWS = log(300)


@pytest.fixture
def policy():
    return Policy("linucb", arms=ARMS, example=people(200), seed=0)


def reloaded(policy):
    policy.save(buffer := io.BytesIO())
    return Policy.load(buffer)


def test_a_growing_log_teaches_what_the_whole_log_does_once(policy):
    at_once = reloaded(policy)
    at_once.update_many(ROWS)
    policy.update_many(ROWS[:100])
    for learned, size in ((100, 105), (105, 220), (220, 300)):
        policy = reloaded(policy)
        with pytest.warns(DataWarning, match=f"already learned the first {learned} of these {size} rows"):
            policy.update_many(ROWS[:size])
    assert policy.rounds == 300
    assert policy.choose(OSLO).scores == pytest.approx(at_once.choose(OSLO).scores)


def test_weeks_that_were_learned_apart_are_recognised_together(policy):
    for start in (0, 100):
        policy.update_many(ROWS[start : start + 100])
    with pytest.warns(DataWarning, match="the first 200"):
        policy.update_many(ROWS)
    assert policy.rounds == 300


def test_rows_are_recognised_by_their_values(policy, tmp_path):
    rows = ROWS.assign(age=ROWS.age + 1 / 3)
    policy.update_many(rows)
    rows.to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    rows.to_parquet(tmp_path / "log.parquet")
    reordered = rows[rows.columns[::-1]].assign(note="sent", reward=rows.reward == 1).set_axis(range(5, 305))
    for same in (tmp_path / "log.csv", tmp_path / "log.parquet", reordered, rows.to_dict("records")):
        with pytest.warns(DataWarning, match="all of these 300 rows"):
            policy.update_many(same)
    assert policy.rounds == 300


def test_what_always_counts(policy):
    policy.update_many(ROWS)
    policy.update_many(ROWS, again=True)
    policy.update_many(ROWS.assign(reward=1 - ROWS.reward))
    for _ in range(2):
        policy.update_many(ROWS[:19])
        policy.update(OSLO, "mail", 1)
    assert policy.rounds == 900 + 2 * 20


@pytest.mark.parametrize("keys", [{}, {"minimize": True, "costs": {"call": 0.1}}])
def test_the_training_log_is_not_learned_twice(keys, tmp_path):
    options = {"policies": ["linucb"], "out": tmp_path, "jobs": 1, "report": False}
    policy = cbandit.evaluate(ROWS[:200], action="action", reward="reward", **keys, **options).policy(
        "linucb"
    )
    with pytest.warns(DataWarning, match="the first 200"):
        policy.update_many(ROWS)
    assert policy.rounds == 300


def test_the_command_skips_them_too_unless_told_again(policy, cli):
    policy.save("p")
    for size, extra, rounds in ((100, [], 100), (300, [], 300), (300, ["--again"], 600)):
        ROWS[:size].to_csv("log.csv", index=False)
        done = cli("update", "p", "log.csv", "--reward", "reward", "--output", "p", *extra)
        assert (done.exit_code, Policy.load("p").rounds) == (0, rounds)
        assert ("already learned the first 100" in done.stderr) == (rounds == 300)


def test_a_weighted_row_teaches_what_its_copies_do(policy, cli):
    written_out = reloaded(policy)
    counted = ROWS[:40].assign(n=[0, 1, 5, 30] * 10)
    written_out.update_many(counted.loc[counted.index.repeat(counted.n)])
    policy.save("p")
    counted.to_csv("log.csv", index=False)
    cli("update", "p", "log.csv", "--reward", "reward", "--weight", "n", "--output", "p")
    assert Policy.load("p").choose(OSLO).scores == pytest.approx(written_out.choose(OSLO).scores)
