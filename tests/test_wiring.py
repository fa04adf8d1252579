"""What a config asks for reaches the policies, and what a run found reaches the caller."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cbandit
from cbandit.experiment import runner
from cbandit.problems.base import CHUNK
from cbandit.problems.table.settings import TableSpec
from cbandit.regret.paired import alpha_at_look
from cbandit.report import sweep_findings

COUNTER = """
class Counter:
    \"""Pulls the arm whose number is that of the rewards that it has been shown.\"""

    def __init__(self, n_arms, n_features, rng):
        self.shown = 0

    def choose(self, context):
        return self.shown

    def update(self, context, arm, reward):
        self.shown += 1
"""
QUITTER = """import sys

class Quitter:
    def __init__(self, n_arms, n_features, rng):
        {start}

    def choose(self, context):
        return {answer}

    def update(self, context, arm, reward):
        pass
"""
WORLD = {"T": 200, "K": 3, "d": 2, "reward": "linear"}


@pytest.mark.parametrize(
    ("protocol", "shown"),
    [
        ({}, [0, 1, 2, 3, 4, 5, 6, 7]),
        ({"batch": 3}, [0, 0, 0, 3, 3, 3, 6, 6]),
        ({"delay": 2}, [0, 0, 0, 1, 2, 3, 4, 5]),
        ({"batch": 3, "delay": 2}, [0, 0, 0, 1, 1, 1, 4, 4]),
        ({"batch": 3, "delay": {"kind": "uniform", "low": 2, "high": 2}}, [0, 0, 0, 1, 1, 1, 4, 4]),
    ],
)
def test_batch_and_delay_decide_what_a_policy_has_been_shown(protocol, shown, run, write):
    policies = {"counter": {"python": f"{write('counter.py', COUNTER)}:Counter"}}
    config = {"replications": 1, "environment": WORLD | {"T": 8, "K": 8}, "policies": policies}
    folder = run(config | {"protocol": protocol, "trace": True}).folder
    actions = pd.read_csv(folder / "trace" / "counter_1.csv")["action"]
    assert (actions - actions[0]).tolist() == shown


@pytest.mark.parametrize("train", [100, CHUNK + 100])
def test_every_round_after_training_is_scored_once(train, run):
    config = {"replications": 1, "environment": WORLD | {"T": 2 * CHUNK + 500}, "policies": ["random"]}
    every, scored = (
        pd.read_csv(run(config | {"protocol": {"train": n}, "trace": True}).folder / "trace" / "random_1.csv")
        for n in (0, train)
    )
    np.testing.assert_array_equal(scored["x1"], every["x1"][train:])


@pytest.mark.parametrize(
    ("start", "answer", "cause"),
    [
        ("sys.exit()", "0", r"sys\.exit\(\) \(.*quitter\.py, line 5\)"),
        ("pass", "sys.exit(0)", r"sys\.exit\(0\) \(.*quitter\.py, line 8\)"),
        ("rng.integers(0)", "0", r"ValueError: .*quitter\.py, line 5\)"),
        ("pass", "{}['arm']", r"in round 1: KeyError: 'arm' \(.*quitter\.py, line 8\)"),
    ],
)
def test_a_policy_that_exits_or_raises_has_failed_at_a_named_line(start, answer, cause, run, write):
    file = write("quitter.py", QUITTER.format(start=start, answer=answer))
    policies = {"quitter": {"python": f"{file}:Quitter"}, "random": "random"}
    with pytest.raises(cbandit.RunError, match=f"quitter failed .*{cause}.* results are kept"):
        run({"replications": 1, "environment": WORLD, "policies": policies})


def test_a_reward_function_that_exits_ends_the_run_with_an_error(run, write):
    file = write("reward.py", "import sys\ndef means(contexts):\n    sys.exit()\n")
    world = WORLD | {"reward": {"kind": "python", "python": f"{file}:means"}}
    with pytest.raises(cbandit.RunError, match=r"reward\.py, line 3"):
        run({"replications": 1, "environment": world, "policies": ["random"]})


def test_the_result_has_the_winner_the_notes_and_the_caveats(run, write, monkeypatch):
    outline = TableSpec.outline
    monkeypatch.setattr(TableSpec, "outline", lambda *given: replace(outline(*given), caveats=("Beware.",)))
    rows = "".join(f"{x:.3f},{'ab'[int(x > 0.5)]}\n" for x in np.random.default_rng(0).random(200))
    table = {"kind": "table", "data": str(write("t.csv", "x,y\n" + rows)), "target": "y"}
    config = {"replications": 4, "environment": table, "policies": ["random", "linucb"]}
    first = run(config)
    for result in (first, cbandit.load(first.folder)):
        assert (result.winner, result.verdict.splitlines()[-1]) == ("linucb", "Beware.")
        assert all(any(part in note for note in result.notes) for part in ("2 arms", "shuffles", "Beware."))
    assert run(config | {"replications": 1}).winner is None


def widths(result):
    """Of the intervals in the verdict's lines, which name one lead each."""
    spans = re.findall(r"95% interval (\S+) to (\S+)\)", result.verdict.replace(",", ""))
    return [float(high) - float(low) for low, high in spans]


def expected_width(replications, alpha):
    totals = replications.pivot(index="replication", columns="policy", values="pseudo_regret")
    low, high = stats.ttest_rel(totals["random"], totals["linucb"]).confidence_interval(1 - alpha)
    return pytest.approx(high - low, rel=0.03)


@pytest.mark.parametrize("sweep", [{}, {"environment.K": [3]}])
def test_the_verdict_pays_for_every_earlier_look(sweep, run):
    config = {"replications": 2, "environment": WORLD, "policies": ["random", "linucb"], "sweep": sweep}
    folder = run(config).folder
    for look, replications in ((2, 3), (3, 4), (3, 4)):  # resuming with none added is no new look
        runner.resume(folder, replications, runner.Options(jobs=1, report=False))
        result = cbandit.load(folder)
        assert widths(result) == [expected_width(result.replications, alpha_at_look(look))]


def test_a_sweep_pays_for_every_problem(run):
    config = {"replications": 4, "environment": WORLD, "policies": ["random", "linucb"]}
    result = run(config | {"sweep": {"environment.K": [2, 3, 4]}})
    problems = [part for _, part in result.replications.groupby("environment.K")]
    assert widths(result) == [expected_width(part, 0.05 / 3) for part in problems]
    ranges = result.comparisons["pseudo_regret_high"] - result.comparisons["pseudo_regret_low"]
    assert ranges.tolist() == [expected_width(part, 0.05 / 3) for part in problems]


def test_picking_a_setting_pays_for_every_problem_and_look(run, monkeypatch):
    alphas, pick = [], sweep_findings.pick_setting
    monkeypatch.setattr(
        sweep_findings, "pick_setting", lambda *given: alphas.append(given[2]) or pick(*given)
    )
    sweep = {"environment.K": [2, 3, 4], "policies.linucb.rule.alpha": [0.1, 1]}
    folder = run({"replications": 4, "environment": WORLD, "policies": ["linucb"], "sweep": sweep}).folder
    runner.resume(folder, 5, runner.Options(jobs=1, report=False))
    assert alphas == pytest.approx([0.05 / 3] * 3 + [alpha_at_look(2) / 3] * 3)
