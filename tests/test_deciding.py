"""From a log to a decision: the winner, candidates, budgets, and what the run shows of them."""

import io
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import building
import numpy as np
import pandas as pd
import pytest
from coin_logs import concluded

import cbandit
from cbandit.agents.agent import Choices
from cbandit.core.budget import Budget
from cbandit.core.errors import InputError
from cbandit.core.offers import NO_ARM, Offers
from cbandit.experiment.configs.resolving import RawConfig
from cbandit.experiment.execution import evaluation
from cbandit.experiment.execution.sharing import SharedTasks
from cbandit.experiment.planning.plan import Plan
from cbandit.logs.comparisons import Study
from cbandit.logs.estimators import Evaluator
from cbandit.logs.intervals import Sample
from cbandit.logs.pooling import pool
from cbandit.serving.deciding import decide_within_budget


def campaign(n=1200, seed=0):
    """A coin decides who gets a mail, which adds x to the reward. x is uniform on (0, 1), and z does nothing."""
    rng = np.random.default_rng(seed)
    x, mailed = rng.random(n), rng.random(n) < 0.5
    columns = {"x": x, "z": rng.normal(size=n), "half": np.where(x > 0.5, "high", "low")}
    return pd.DataFrame(columns | {"arm": np.where(mailed, "mail", "none"), "y": rng.normal(mailed * x, 0.2)})


@pytest.fixture
def evaluate(tmp_path):
    usual = {"action": "arm", "reward": "y", "propensity": 0.5, "policies": ["greedy"], "folds": 3}
    return partial(cbandit.evaluate, out=tmp_path, jobs=1, report=False, **usual)


def table(result, title):
    return next(found.frame for found in result._findings.tables if title in found.title)


def coin_flips(means, rng):
    actions = rng.integers(2, size=len(means))
    rewards = rng.normal(means[np.arange(len(means)), actions])
    return Evaluator(Sample(rewards, None), actions, np.full(len(means), 0.5), np.zeros(means.shape))


@pytest.mark.parametrize(
    ("slips", "lift", "winner"), [(0.03, 0, "uplift"), (0.3, 0, "rival"), (0.5, 3, "always:b")]
)
def test_the_default_wins_unless_another_is_shown_to_beat_it(slips, lift, winner):
    rng = np.random.default_rng(1)
    suits = rng.integers(2, size=2000)
    study = Study(coin_flips(0.6 * np.eye(2)[suits] + [0, lift], rng), "ab")
    default = np.eye(2)[suits ^ (rng.random(2000) < slips)]
    reports = {"uplift": study.trained("uplift", default, 0, default=True)}
    reports["rival"] = study.trained("rival", np.eye(2)[suits], 0)
    pooled = pool(list((study.baselines | reports).items()))
    assert pooled.supported[0] != "uplift"
    assert concluded(pooled, reports, 2000).winner == winner


def test_as_many_rows_as_are_said_to_settle_a_comparison_do_so_four_times_in_five():
    rng = np.random.default_rng(3)
    first = coin_flips(np.zeros((400, 2)), rng)
    rewards = first.sample.rewards + 0.15 * first.actions
    rewards -= pd.Series(first.sample.rewards).groupby(first.actions).transform("mean").to_numpy()
    study = Study(replace(first, sample=Sample(rewards, None)), "ab")
    pooled = pool(list(study.baselines.items()))
    gap = pooled.gain("always:b", "always:a")["difference"]
    rows = int(pooled.rows_to_settle("always:b", "always:a", 400))
    assert 1000 < rows < 2000
    logs = (coin_flips(np.tile([0, gap], (rows, 1)), rng) for _ in range(150))
    gains = (log.sample.difference(*(log.doubly_robust_scores(arm)[0] for arm in np.eye(2))) for log in logs)
    assert np.mean([gain.p_value() < 0.05 for gain in gains]) == pytest.approx(0.8, abs=0.08)


def test_uplift_wins_and_the_run_shows_who_gets_what(evaluate):
    log = campaign()
    result = evaluate(log, policies=["uplift", "tree"], costs={"mail": 0.5}, drop="half", by=["half", "z"])
    assert result.winner == result.policy().name == "uplift"
    assert "replay" not in set(result.estimates.estimator)
    assert table(result, "What drives").feature.iloc[0] == "x"
    assert int(table(result, "share of the rows").iloc[0, 1][:-1]) == pytest.approx(50, abs=6)
    segments = pd.read_csv(result.folder / "segments.csv").query("policy == 'uplift'").set_index("segment")
    assert segments.arm[["high", "low"]].tolist() == ["mail", "none"]
    assert segments.low["high"] < 0.125 < segments.high["high"]  # half of those had the mail already
    assert segments.query("column == 'z'").rows.tolist() == [300] * 4
    printed = table(result, "The rules of tree").astype({"rows": int}).groupby("give").rows.sum()
    assert dict(printed) == dict(result.policy("tree").choose_many(log).action.value_counts())
    assert result.policy("lints").name == "lints"
    uses = dict(table(result, "each column").to_numpy())
    assert (uses["x"], uses["arm"]) == ("a feature: standardised", "the action")


class TestCandidates:
    cells = (
        ("u", "a", 0.8, 1),
        ("u", "a", 0.8, 1),
        ("u", "a", 0.8, 0),
        ("u", "a", 0.8, 0),
        ("u", "b", 0.2, 1),
    )
    cells += (
        ("v", "a", 0.5, 0),
        ("v", "b", 0.5, 1),
        ("v", "a", 0.5, 1),
        ("v", "b", 0.5, 0),
        ("v", "b", 0.5, 0),
    )
    log = pd.DataFrame(cells * 20, columns=["kind", "arm", "p", "y"])
    log = log.assign(rule=log.kind.map({"u": "b", "v": "a"}), pa=0.25, pb=0.75)

    def test_estimates_equal_those_worked_by_hand(self, evaluate):
        candidates = {"rule": "rule", "mix": {"a": "pa", "b": "pb"}}
        result = evaluate(self.log, propensity="p", candidates=candidates)
        values = result.estimates.set_index(["policy", "estimator"]).value
        # In ten rows the rule's weights are 5, 2 and 2, on rewards of 1, 0 and 1.
        assert values["rule"][["ips", "snips"]].tolist() == pytest.approx([7 / 10, 7 / 9])
        # The mix's are 5/16 four times, 15/4, 1/2 twice and 3/2 three times: 10.5 in all, and 6.375 on rewards.
        assert values["mix"][["ips", "snips"]].tolist() == pytest.approx([0.6375, 6.375 / 10.5])
        pairs = result.comparisons.set_index(["policy", "other"]).difference
        assert pairs["rule", "mix"] == pytest.approx(values["rule", "dr"] - values["mix", "dr"])
        assert pairs["rule", "logged"] == pytest.approx(values["rule", "dr"] - 0.5)
        assert result.policy("greedy").columns == ["kind"]
        with pytest.raises(InputError, match="cannot be trained"):
            result.policy("rule")

    @pytest.mark.parametrize(
        ("keys", "cause"),
        [
            ({"candidates": {"mine": "kind"}}, "row .*never shows the arm 'u'"),
            ({"candidates": {"mine": {"a": "pa", "b": "pa"}}}, "sum to 0.5, and not to 1"),
            ({"candidates": {"mine": {"a": "pa", "c": "pb"}}}, "never shows the arm 'c'"),
            ({"candidates": {"mine": "arm"}}, "already the action"),
            ({"candidates": {"logged": "rule"}}, "another name"),
            ({"candidates": {"greedy": "rule"}}, "a policy has that name"),
            ({"baseline": "c"}, "no such arm"),
            ({"budget": 0.2}, "needs a baseline"),
            ({"baseline": "a", "budget": 20}, "from 0 to 1"),
            ({"by": "y"}, "already the reward"),
        ],
    )
    def test_bad_input_is_refused_with_the_cause(self, evaluate, keys, cause):
        with pytest.raises(InputError, match=cause):
            evaluate(self.log, propensity="p", **keys)


def test_a_budget_goes_to_the_rows_that_gain_most(evaluate):
    result = evaluate(campaign(), baseline="none", budget=0.25, drop="half", report=True)
    values = result.estimates.query("estimator == 'dr'").set_index("policy")
    assert values.low["greedy"] < (1 - 0.75**2) / 2 < values.high["greedy"] < values.low["logged"]
    assert values.value["always:mail"] == pytest.approx(0.5, abs=0.04)
    assert result.winner == "greedy"
    curve = pd.read_csv(result.folder / "gain_curve.csv")
    np.testing.assert_allclose(curve.gain, (1 - (1 - curve.treated) ** 2) / 2, atol=0.03)
    np.testing.assert_allclose(curve.random, curve.treated / 2, atol=0.03)
    page = (result.folder / "report.html").read_text()
    parts = [
        "What to do",
        "Use the policy greedy",
        "against 25% at random",
        "Whom greedy treats",
        "25% (the budget)",
        "Doubly robust, and",
    ]
    assert [page.index(part) for part in parts] == sorted(map(page.index, parts))
    assert (result.folder / "gain_curve.png").is_file()

    policy, new = result.policy(), campaign(101, seed=1)
    mailed = policy.choose_many(new).query("action == 'mail'")
    assert set(mailed.index) == set(new.x.nlargest(25).index)
    with pytest.raises(InputError, match="share of a batch"):
        policy.choose(new.iloc[0])


def test_lists_are_never_over_the_budget_and_their_propensities_are_true():
    rng = np.random.default_rng(0)
    own, scores = rng.dirichlet(np.ones(3), 20), rng.integers(3, size=(20, 3)).astype(float)
    available = np.ones((20, 3), bool)
    available[0, 1], own[0] = False, [0.5, 0, 0.5]
    offers = Offers(np.zeros((20, 0)), building.catalogue(3)).only(available)
    choices = Choices(
        np.zeros(20, int), offers.by_slot(own) * (offers.arms != NO_ARM), offers.by_slot(scores)
    )
    explorer = SimpleNamespace(agent=SimpleNamespace(rng=rng), decide=lambda _: choices, random_share=0.2)
    seen, stated = np.zeros((2, 20, 3))
    for _ in range(3000):
        arms, propensities, _ = decide_within_budget(explorer, Budget(1, 0.33), [(offers, offers)])
        assert (arms != 1).sum() == 6
        seen[range(20), arms] += 1 / 3000
        stated[range(20), arms] = propensities
    np.testing.assert_allclose(seen, stated, atol=0.03)
    assert (stated[1:] > 0.06).all()
    assert stated[0, 1] == 0
    explorer.random_share = 0.5
    with pytest.raises(InputError, match=r"explore at most 0\.394"):
        decide_within_budget(explorer, Budget(1, 0.33), [(offers, offers)])


def test_the_commands_take_candidates_and_budgets(cli):
    log = campaign(300)
    log.assign(mine=np.where(log.x > 0.5, "mail", "none")).to_csv("log.csv", index=False)
    run = "evaluate log.csv --action arm --reward y --propensity 0.5 --policy greedy --jobs 1"
    shown = cli(
        *run.split(), "--candidate", "rule=mine", "--baseline", "none", "--budget", 0.1, "--by", "half"
    )
    assert "Your candidate rule" in shown.stdout
    assert "greedy by half" in shown.stdout
    folder = shown.stdout.split("Saved in ")[1].split()[0]
    cli("train", folder, "--policy", "linucb", "--output", "v1.cbandit")
    for source, options, mails in [
        (folder, [], 30),
        ("v1.cbandit", [], 30),
        ("v1.cbandit", ["--budget", 0.2], 60),
    ]:
        listed = cli("recommend", source, "log.csv", "--explore", 0.1, *options).stdout
        assert (pd.read_csv(io.StringIO(listed)).action == "mail").sum() == mails
    assert cli("recommend", folder, "log.csv", "--baseline", "post").exit_code == 2


def test_a_policy_trained_on_the_past_is_scored_on_the_future(evaluate):
    """The mail suits high x, and in the last third low x."""
    log = campaign().assign(day=np.arange(1200) // 10)
    effect = np.where(log.day < 80, 2, -1) * (log.x - 0.5)
    log["y"] += (log.arm == "mail") * (effect - log.x)
    result = evaluate(log[::-1], time="day")
    later = pd.read_csv(result.folder / "future.csv").set_index("policy").loc["greedy"]
    assert later.rows == 400
    assert later.low < -0.125 < later.high < 0
    assert "In the rows after 79, and trained only on the earlier ones" in result.verdict


def test_replay_keeps_to_the_arms_that_can_be_judged(evaluate):
    rng = np.random.default_rng(0)
    member = rng.random(1500) < 0.5
    arm = rng.integers(0, 2 + member)
    log = pd.DataFrame({"member": 1 * member, "arm": arm, "p": 1 / (2 + member), "y": rng.normal(arm)})
    estimates = evaluate(log, propensity="p", policies=["lints", "random"]).estimates
    replay = estimates.query("estimator == 'replay'").set_index("policy")
    assert replay.low["lints"] < 1.5 < replay.high["lints"]
    assert np.isnan(replay.value["random"])


def test_a_spare_core_changes_no_number(tmp_path, monkeypatch):
    class Patient(SharedTasks):
        def result(self, key):
            while self._spare_cores and self._waiting:  # until the worker has taken every task
                time.sleep(0.05)
            return super().result(key)

    monkeypatch.setattr(evaluation, "SharedTasks", Patient)
    monkeypatch.setattr(evaluation, "_ROWS_FOR_SPARE_CORES", 0)
    campaign(300).to_csv(tmp_path / "log.csv", index=False)
    log = {
        "kind": "log",
        "data": str(tmp_path / "log.csv"),
        "action": "arm",
        "reward": "y",
        "propensity": 0.5,
    }
    plan = Plan(RawConfig({"environment": log | {"folds": 2}, "policies": ["uplift", "lints"]}))
    (job,) = plan.jobs()
    alone, helped = (evaluation.evaluate_job(replace(job, spare_cores=n), plan.cache).record for n in (0, 1))
    assert len(alone.policies) == 2
    for key, record in alone.policies.items():
        assert repr(record.results) == repr(helped.policies[key].results)
