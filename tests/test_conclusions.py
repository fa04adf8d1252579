"""The one conclusion that the terminal, the page and `Result` open with."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest

import cbandit
from cbandit.core.amounts import Units
from cbandit.core.audience import for_command, for_config, for_python
from cbandit.report.pages import _template


@pytest.fixture
def evaluate(tmp_path):
    usual = {"action": "arm", "reward": "y", "propensity": 0.5, "policies": ["greedy"], "folds": 2}
    return partial(
        cbandit.evaluate, out=tmp_path, jobs=1, report=False, settings={"protocol.learn": False}, **usual
    )


def trial(mean, n=900, clicks=False):
    """A coin decides who gets a mail over 30 days. `mean` is a function of the mail, x and the day."""
    rng = np.random.default_rng(0)
    mail, x, day = rng.random(n) < 0.5, rng.normal(size=n), np.arange(n) * 30 // n
    expected = mean(mail, x, day)
    y = 1 * (rng.random(n) < expected) if clicks else rng.normal(expected, 0.5)
    return pd.DataFrame({"x": x, "day": day, "arm": np.where(mail, "mail", "none"), "y": y})


def table(result, title):
    return next(found.frame for found in result._findings.tables if title in found.title)


def test_a_gain_is_worded_in_natural_units():
    visits = Units("visits", True, "customer", is_rate=True)
    assert visits.amount(0.027, 0.02, 0.034) == ("27 more visits for every 1,000 customers", "20 to 34 more")
    assert visits.amount(-4e-5, -7e-5, -1e-5) == (
        "40 fewer visits for every 1,000,000 customers",
        "10 to 70 fewer",
    )
    days = Units("in 'days'", False, sign=-1)
    assert days.amount(1.52, -0.2, 3.2) == ("1.5 less in 'days' for each row", "3.2 less to 0.2 more")


def test_a_setting_is_named_as_its_reader_knows_it():
    text = "environment.features: the row's '--drop' needs --time, or --group false. See environment.read.missing."
    assert for_command(text) == (
        "--feature: the row's '--drop' needs --time, or --group false. See --set environment.read.missing."
    )
    assert (
        for_python(text)
        == "features: the row's '--drop' needs the argument time, or group=False. See read['missing']."
    )
    assert "needs environment.time, or environment.group: false." in for_config(text)
    assert (
        for_python("--set 'environment.propensity={a: 0.2, b c: 0.8}'") == "propensity={'a': 0.2, 'b c': 0.8}"
    )


def test_the_terminal_opens_with_the_advice_and_has_one_table(cli, evaluate):
    frame = trial(lambda mail, x, day: 0.2 + 0.2 * mail, clicks=True).rename(columns={"y": "visited"})
    frame.assign(customer_id=range(900)).to_csv("log.csv", index=False)
    line = "evaluate log.csv --action arm --reward visited --propensity 0.5 --policy random --jobs 1"
    words = line.split()
    shown = cli(*words).stdout
    headline, gain = shown.split("\n\n")[:2]
    assert headline == "Give 'mail' to every customer."
    figure = re.match(
        r"Against 'none' for all: (\d+) more visits for every 1,000 customers.* That is proven", gain
    )
    assert int(figure[1]) == pytest.approx(-1000 * frame.groupby("arm").visited.mean().diff().iloc[1], abs=5)
    folder = shown.split("Saved in ")[1].split()[0]
    result = cbandit.load(folder)
    assert (result.advice, result.gains) == (headline, gain.splitlines())
    assert len(re.findall("(?m)^policy ", shown)) == 1
    assert len(re.findall("(?m)^policy ", cli("summarize", folder, "--verbose").stdout)) > 1
    assert "--budget" in cli(*words, "--budget", 0.2).stderr
    with pytest.raises(cbandit.InputError, match=r"^budget"):
        evaluate(frame, reward="visited", budget=0.2)


@pytest.mark.parametrize("personalised", [False, True])
def test_the_advice_and_the_policy_follow_the_recent_rows(evaluate, personalised):
    def mean(mail, x, day):
        return mail * np.where(day < 22, 1, -1) * (np.sign(x) if personalised else 1)

    frame = trial(mean)
    result = evaluate(frame, time="day")
    assert "going by the rows from day 22 on" in result.advice
    new = pd.DataFrame({"x": [1.0, -1.0]})
    now = ["none", "mail" if personalised else "none"]
    assert [result.policy(name).choose_many(new).action.tolist() for name in (None, "greedy")] == [now, now]
    recent = pd.read_csv(result.folder / "recent_estimates.csv").query("policy == 'logged'")
    assert recent.value.iloc[0] == pytest.approx(frame.y[frame.day >= 22].mean())
    whole = evaluate(frame, time="day", whole_log=True)
    assert whole.policy().choose({"x": 1.0}).action == "mail"
    assert "stopped working at about day 22" in whole.doubts[0]


def test_rewards_that_fade_in_every_arm_are_called_pending(evaluate):
    frame = trial(lambda mail, x, day: (0.4 + 0.3 * mail) * np.where(day < 24, 1, 0.15), clicks=True)
    result = evaluate(frame, time="day", policies=["random"])
    assert result.advice == "Give 'mail' to every row."
    assert re.search("from day 24 on .* may still be pending", result.doubts[0])


def test_a_steady_gain_under_a_rising_level_is_no_turn(evaluate):
    assert (
        evaluate(trial(lambda mail, x, day: day / 10 + 0.3 * mail), time="day", policies=["random"]).doubts
        == []
    )


def test_a_harmful_mail_is_said_to_harm_without_a_gain_of_nothing(evaluate):
    frame = trial(lambda mail, x, day: 0.4 - 0.2 * mail, clicks=True)
    result = evaluate(frame, baseline="none", budget=0.3, policies=["greedy", "context_free"])
    assert result.advice == "Treat nobody: give 'none' to every row."
    assert "proven to do harm" in result.gains[0]
    cells = " ".join(found.frame.to_csv() for found in result._findings.tables if "time" not in found.title)
    assert not re.search(r"\d\.\d{7}|\b0\.0* \(0\.0* to 0\.0*\)", cells + result.verdict)


def test_a_budget_shows_whom_to_treat_and_a_leaf_needs_rows_for_its_gain(evaluate):
    frame = trial(lambda mail, x, day: mail * np.where(x > 0.5, 1, -0.3)).drop(columns="day")
    result = evaluate(frame, baseline="none", budget=0.3, policies=["greedy", "tree"])
    trait, treated, others = table(result, "Whom").iloc[0]
    top = frame.x > frame.x.quantile(0.7)
    assert (trait, float(treated)) == ("mean x", pytest.approx(frame.x[top].mean(), abs=0.1))
    assert float(others) == pytest.approx(frame.x[~top].mean(), abs=0.1)
    assert "against 30% at random: 0.2" in result.gains[-1]
    best_leaf = table(result, "The rules").iloc[-1, -1]
    assert float(best_leaf.split()[0]) == pytest.approx(1, abs=0.15)
    few_clicks = frame.assign(y=1 * (frame.index < 4))
    assert set(table(evaluate(few_clicks, policies=["tree"]), "The rules").iloc[:, -1]) == {
        "cannot be judged"
    }


def test_a_better_candidate_is_the_headline(evaluate):
    frame = trial(lambda mail, x, day: mail * x, n=400)
    frame["mine"] = np.where(frame.x > 0, "mail", "none")
    assert evaluate(frame, candidates={"rule": "mine"}, policies=["random"]).verdict.startswith(
        "Use your candidate rule."
    )


def test_a_gap_is_called_small_only_if_it_is_well_measured(evaluate):
    spend = np.tile([0, 0, 0, 20, 80], 6)
    frame = pd.DataFrame({"arm": np.tile(["a", "b"], 30), "y": np.repeat(spend, 2) + np.tile([0, 0.1], 30)})
    verdicts = [evaluate(log, policies=["random"]).verdict for log in (frame, frame.assign(y=frame.y + 1000))]
    assert ["so small" in verdict for verdict in verdicts] == [False, True]


def test_a_tables_page_opens_with_the_advice_and_lists_every_column(run):
    frame = trial(lambda mail, x, day: x, n=200)
    frame = frame.assign(arm=np.where(frame.x > 0, "a", "b"), one=1)
    environment = {"kind": "table", "data": frame, "target": "arm", "drop": ["y"]}
    result = run({"environment": environment, "policies": ["greedy", "random"], "replications": 4})
    reward = result.replications.groupby("policy").reward.mean()
    assert result.advice.startswith("Use the policy greedy.")
    figure = re.search(r"(\d+) more right choices for every 1,000 rows", result.gains[0])
    assert int(figure[1]) == pytest.approx(5 * (reward["greedy"] - reward["random"]), abs=1)
    uses = dict(table(result, "each column").to_numpy())
    assert list(uses) == list(frame.columns)
    assert [uses[name] for name in ("arm", "y", "one")] == [
        "the target",
        "left out, as you asked",
        "not a feature (constant)",
    ]
    findings = result._findings
    findings.pictures.clear()
    page = _template(findings.page).render(findings=findings, data_notes=(), config="")
    assert page.index("Use the policy greedy.") < page.index("right choices") < page.index("<table")
