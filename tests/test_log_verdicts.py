"""What the verdict on a log says, and whom it names."""

import json

import numpy as np
import pandas as pd
import pytest
from coin_logs import concluded, rows, trial, winner
from scipy import stats

from cbandit.logs.comparisons import Study
from cbandit.logs.estimators import Evaluator
from cbandit.logs.intervals import Sample
from cbandit.logs.pooling import pool


def test_one_arm_wins_where_the_context_is_useless(evaluate):
    frame = trial(slope=0, lift=0.5)
    result = evaluate(frame, propensity=None)
    assert rows(result, "snips").value["always:b"] == pytest.approx(frame.y[frame.arm == "b"].mean())
    assert "The best single arm is 'b'" in result.verdict
    assert "Personalising is not shown to beat that arm" in result.verdict
    assert winner(result) == "always:b"


def test_a_trained_policy_is_corrected_for_every_policy(evaluate):
    pairs = evaluate(trial(slope=0.3)).comparisons.set_index(["policy", "other"])
    gain = pairs.loc["greedy", "logged"]

    # Four policies meet the log, so the interval is at 1 - 0.05 / 4 and the p-value is four times its own.
    z = gain.difference / ((gain.high - gain.low) / 2 / stats.norm.isf(0.05 / 8))
    assert stats.norm.isf(gain.p_value / 8) == pytest.approx(z, rel=0.03)


def findings(log, arms, expected=None, supported=None, trained=(), times=None, counts=None, sign=1):
    """The pooled tables and the verdict, below the level of a run. `log` has actions, propensities and rewards."""
    actions, propensities, rewards = log
    if expected is None:
        expected = np.full((len(actions), len(arms)), rewards.mean())
    sample = Sample(rewards, None, counts=counts)
    evaluator = Evaluator(sample, actions, np.broadcast_to(propensities, len(actions)), expected, supported)
    study = Study(evaluator, arms, times, "day {:.0f}".format)
    reports = study.baselines | {
        name: study.trained(name, policy, 0) for name, policy in dict(trained).items()
    }
    pooled = pool(list(json.loads(json.dumps(reports)).items()))
    verdict = concluded(pooled, dict(trained), len(actions), sign)
    return pooled, " ".join(verdict.verdict.splitlines()), verdict.winner


def coin_flips(means, rng, chances=None):
    """A log that ignores the row, from each row's (n, K) expected rewards."""
    n, n_arms = means.shape
    chances = np.full(n_arms, 1 / n_arms) if chances is None else np.array(chances)
    actions = rng.choice(n_arms, n, p=chances)
    return actions, chances[actions], means[np.arange(n), actions] + rng.normal(size=n)


@pytest.mark.parametrize(("n_arms", "pairs"), [(2, 1), (3, 3)])
@pytest.mark.parametrize("riders", [0, 6])
def test_arms_pay_for_their_pairs_and_not_for_the_policies_beside_them(n_arms, pairs, riders):
    rng = np.random.default_rng(1)
    actions, _, rewards = log = coin_flips(np.tile(0.2 * np.eye(n_arms)[1], (2000, 1)), rng)
    trained = {f"rider {k}": rng.dirichlet(np.ones(n_arms), 2000) for k in range(riders)}
    pooled, _, _ = findings(log, "abc"[:n_arms], trained=trained)
    test = stats.ttest_ind(rewards[actions == 0], rewards[actions == 1], equal_var=False)
    found = pooled.against("always:b").loc["always:a"]
    assert stats.norm.isf(found.p_value / pairs / 2) == pytest.approx(-test.statistic, rel=0.02)
    assert [found.low, found.high] == pytest.approx(test.confidence_interval(1 - 0.05 / pairs), abs=0.004)


def test_an_arm_beats_a_coin_flip_only_if_it_beats_the_other_arm():
    rng = np.random.default_rng(10)
    actions, _, noise = coin_flips(np.zeros((400, 2)), rng)
    x = rng.normal(size=400)
    claims = set()
    for lift in np.linspace(-0.3, 0.6, 19):  # a model that is better for one arm sets the two tests apart
        pooled, _, _ = findings((actions, 0.5, noise + x + lift * actions), "ab", np.outer(x, [-1, 1]))
        sure = pooled.comparisons.query("policy != 'random' and (low > 0 or high < 0)")
        claims.add(tuple(sorted(set(sure.other == "logged"))))
    assert (True,) not in claims
    assert {(), (False, True)} <= claims


def test_a_stray_arm_costs_the_others_nothing():
    actions, propensities, rewards = coin_flips(np.tile([0, 0.3], (1000, 1)), np.random.default_rng(2))
    actions[0], propensities[0] = 2, 0.001
    supported = np.tile([True, True, False], (1000, 1))
    pooled, verdict, name = findings((actions, propensities, rewards), "abc", supported=supported)
    assert (name, pooled.families.arm_with_arm, pooled.families.arm_with_log) == ("always:b", 1, 1)
    assert set(pooled.supported) == {"always:a", "always:b", "logged"}
    assert "The best single arm of the 2 that the log supports is 'b'" in verdict


def test_the_findings_say_what_is_corrected(evaluate):
    result = evaluate(trial(400), report=True)
    summary = (result.folder / "summary.md").read_text()
    assert (
        "plain 95% intervals, as has the gain of an arm against the best arm and an arm against the log"
        in summary
    )
    assert "5 for other policies against the best arm and 4 for other policies against the log" in summary
    assert "corrected for" in (result.folder / "report.html").read_text()


@pytest.mark.parametrize(("chances", "better"), [([0.5, 0.5], []), ([0.495, 0.505], ["random"])])
def test_random_never_wins_and_beats_a_blind_logger_only_if_the_arms_differ(chances, better):
    """The logger leans to the worse arm. A good reward model makes `random` differ from it by almost no noise."""
    rng = np.random.default_rng(3)
    means = np.tile([0, 0.03], (4000, 1))
    actions, _, rewards = coin_flips(means, rng, [0.55, 0.45])
    pooled, verdict, name = findings((actions, np.tile(chances, 2000), rewards), "ab", expected=means)
    assert list(pooled.against("logged").query("low > 0").index) == better
    assert name == pooled.best_arm
    assert "random is better" not in verdict


def test_no_winner_where_the_best_arm_is_worse_than_the_log():
    rng = np.random.default_rng(4)
    suits = rng.integers(2, size=3000)
    right = rng.random(3000) < 0.85
    log = np.where(right, suits, 1 - suits), np.where(right, 0.85, 0.15), right + rng.normal(size=3000)
    pooled, verdict, name = findings(log, "ab")
    assert name is None
    assert f"keep the logging policy: {pooled.best_arm} is shown to be worse than it" in verdict
    assert pooled.families.arm_with_log == 2
    assert findings(log, "ab", trained={"right": np.eye(2)[suits]})[2] == "right"


def test_a_logger_that_has_learned_its_best_arm_is_told_to_keep_it():
    log = coin_flips(np.tile([0, 0.2, 0.5], (2000, 1)), np.random.default_rng(5), [0.005, 0.005, 0.99])
    _, verdict, name = findings(log, "abc", trained={"learner": np.eye(3)[2]})
    assert "The best attempt, learner, gives it to every row" in verdict
    assert name == "always:c"
    assert "keep that one" in verdict
    assert "No verdict" not in verdict


def test_a_policy_can_win_where_no_arm_is_open_to_every_row():
    rng = np.random.default_rng(6)
    closed = rng.integers(3, size=3000)
    actions = (closed + rng.integers(1, 3, 3000)) % 3
    log, supported = (actions, 0.5, actions + rng.normal(size=3000)), np.eye(3)[closed] == 0
    highest = np.eye(3)[np.where(closed == 2, 1, 2)]
    pooled, verdict, name = findings(log, "abc", supported=supported, trained={"highest": highest})
    assert (name, pooled.supported) == ("highest", ["highest", "logged"])
    assert "No single arm can be judged in every row" in verdict


def test_a_copy_of_the_logger_is_not_better_than_it():
    rng = np.random.default_rng(7)
    actions = rng.integers(2, size=1000)
    log, copy = (actions, 1.0, rng.random(1000) / 1000), np.eye(2)[actions]
    pooled, verdict, name = findings(log, "ab", np.full((1000, 2), 1e-3 / 3), copy > 0, {"copy": copy})
    assert pooled.against("logged").p_value["copy"] == 1
    assert (name, verdict[:10]) == (None, "No verdict")


class TestChangeOverTime:
    days = np.arange(6000.0) // 100

    def change(self, lead, seed=0, **keys):
        """Arm b earns `lead` more than arm a, while both rise with time. The rows are in no order."""
        rng = np.random.default_rng(seed)
        order = rng.permutation(6000)
        means = (self.days[:, None] / 60 + np.outer(lead, [0, 1]))[order]
        actions, _, rewards = log = coin_flips(means, rng)
        self.rows = pd.DataFrame({"day": self.days[order], "arm": actions, "reward": rewards})
        pooled, verdict, _ = findings(log, "ab", times=self.days[order], **keys)
        return pooled.change, verdict

    @pytest.mark.parametrize("day", [20, 30, 50])
    def test_a_reversal_is_told_with_each_period_s_values(self, day):
        change, verdict = self.change(np.where(self.days < day, 0.5, -0.5))
        early, late = change["periods"]
        assert [early[key] for key in ("start", "end", "leader")] == ["day 0", f"day {day - 1}", "always:b"]
        assert [late[key] for key in ("start", "end", "leader")] == [f"day {day}", "day 59", "always:a"]
        values = [period["values"][arm][0] for period in (early, late) for arm in ("always:a", "always:b")]
        plain = self.rows.groupby([self.rows.day >= day, "arm"]).reward.mean()
        assert values == pytest.approx(list(plain), abs=0.02)
        assert f"In the rows of day {day} to day 59, 'a' at {values[2]:.2f}"[:-1] in verdict

    def test_a_passing_reversal_is_found_and_told_in_the_user_s_sign(self):
        _, verdict = self.change(np.where((self.days >= 20) & (self.days < 40), -0.5, 0.5), sign=-1)
        assert "day 20 to day 39, 'a' at -0." in verdict

    def test_a_lead_that_only_fades_is_seldom_called_a_reversal(self):
        found = [self.change(0.5 * (self.days < 10), seed)[0] for seed in range(30)]
        assert sum(change is not None for change in found) <= 3

    def test_an_arm_is_not_judged_before_its_launch(self):
        rng = np.random.default_rng(8)
        launched = self.days >= 30
        actions = launched * rng.integers(2, size=6000)
        log = actions, np.where(launched, 0.5, 1), 0.5 * actions + rng.normal(size=6000)
        wrong = np.tile([0.0, -1.0], (6000, 1))
        assert findings(log, "ab", wrong, times=self.days)[0].change is None

    def test_counts_equal_copies(self):
        rng = np.random.default_rng(9)
        log = coin_flips(np.outer(np.where(self.days < 30, 0.3, -0.3), [0, 1]), rng)
        counts = rng.integers(1, 4, 6000) + 3 * (self.days < 10)
        counted = findings(log, "ab", times=self.days, counts=counts, expected=np.zeros((6000, 2)))[1]
        copies = [np.repeat(column, counts) for column in log]
        copied = findings(copies, "ab", np.zeros((counts.sum(), 2)), times=np.repeat(self.days, counts))[1]
        assert "order changed" in counted
        assert counted == copied
