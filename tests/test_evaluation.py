"""Logs from the file to the verdict."""

import numpy as np
import pandas as pd
import pytest
from coin_logs import rows, trial, winner

import cbandit
from cbandit.core.errors import RunError

MEMORISER = """
class Memoriser:
    def __init__(self, n_arms, n_features, rng):
        self.seen = {}
    def choose(self, context):
        return self.seen.get(context.tobytes(), 0)
    def update(self, context, arm, reward):
        self.seen[context.tobytes()] = arm if reward > 0 else 1 - arm

class Broken(Memoriser):
    def choose(self, context):
        raise ZeroDivisionError("oops")
"""


def test_personalising_wins_where_it_should(evaluate):
    result = evaluate(trial(), report=True)
    truth = {
        "greedy": 10 + 1 / np.sqrt(2 * np.pi),
        "always:a": 10,
        "always:b": 10,
        "random": 10,
        "logged": 10,
    }
    for policy, value in truth.items():
        assert rows(result).low[policy] < value < rows(result).high[policy]
    assert "Personalising beats that arm" in result.verdict
    assert winner(result) == "greedy"
    replay = rows(result, "replay").loc["greedy"]
    assert replay.value > 10.2
    assert replay.effective_sample_size == pytest.approx(750, rel=0.1)
    written = pd.read_csv(result.folder / "estimates.csv")
    assert list(written.columns[:6]) == [
        "policy",
        "estimator",
        "value",
        "low",
        "high",
        "effective_sample_size",
    ]
    assert (result.folder / "estimates.png").is_file()


def test_lower_may_be_better_and_arms_may_cost(evaluate):
    frame = trial(slope=0, lift=-1)
    cheap, dear = (evaluate(frame, minimize=True, costs={"b": cost}) for cost in (0, 2))
    assert (winner(cheap), winner(dear)) == ("always:b", "always:a")
    assert rows(dear).low["always:b"] < 11 < rows(dear).high["always:b"]
    gain = cheap.comparisons.set_index(["policy", "other"]).loc["always:b", "logged"]
    assert gain.low < -0.5 < gain.high < 0


def test_replications_do_not_narrow_the_intervals(evaluate):
    one, many = (rows(evaluate(trial(400), replications=count)) for count in (1, 6))
    np.testing.assert_allclose((many.high - many.low)[one.index], one.high - one.low, rtol=0.15)


def test_a_deterministic_logger_gets_no_verdict(evaluate):
    frame = trial()
    frame["arm"] = np.where(frame.x > 0, "b", "a")
    for propensity in ("p", None, 0.5):
        result = evaluate(frame.assign(p=1), propensity=propensity)
        assert result.verdict.startswith("No verdict")
        assert "'x' all but determines the action" in result.verdict
        assert winner(result) is None
        assert rows(result, "replay").value.isna().all()


def test_a_few_clicks_are_said_to_tell_little(evaluate):
    frame = trial().assign(y=lambda frame: (frame.index % 100 == 0).astype(int))
    assert "in only 15 of 1,500 rows" in evaluate(frame).verdict


def test_a_customer_s_rows_never_train_the_policy_that_scores_them(evaluate, tmp_path):
    (tmp_path / "mine.py").write_text(MEMORISER)
    policies = {"memoriser": {"python": f"{tmp_path / 'mine.py'}:Memoriser"}}
    frame = trial(300, slope=0).assign(y=lambda frame: frame.y - 10, customer=range(300))
    frame = pd.concat([frame] * 5)
    assert rows(evaluate(frame, policies, drop="customer", group=False)).low["memoriser"] > 0.2
    assert rows(evaluate(frame, policies, group="customer")).low["memoriser"] < 0


def test_a_failing_policy_costs_the_others_nothing(evaluate, tmp_path):
    (tmp_path / "mine.py").write_text(MEMORISER)
    policies = {
        "broken": {"python": f"{tmp_path / 'mine.py'}:Broken"},
        "logged": "greedy",
        "greedy": "greedy",
    }
    with pytest.raises(RunError, match=r"oops.*belongs to a baseline"):
        evaluate(trial(400), policies)
    (written,) = tmp_path.glob("*/estimates.csv")
    alone = evaluate(trial(400))
    assert written.read_bytes() == (alone.folder / "estimates.csv").read_bytes()


def test_a_log_needs_no_features(evaluate):
    assert winner(evaluate(trial(400, slope=0, lift=1).drop(columns="x"))) == "always:b"


def test_a_trace_is_a_log(tmp_path):
    logger = {"model": "linear", "rule": {"kind": "epsilon_greedy", "epsilon": 0.3}}
    world = {"kind": "copula", "T": 2000, "K": 3, "d": 3, "reward": {"kind": "beta", "alpha": 2, "beta": 5}}
    config = {"environment": world, "policies": {"logger": logger}, "replications": 1, "trace": True}
    (trace,) = cbandit.run(config, out=tmp_path, jobs=1, report=False).folder.glob("trace/*.csv")
    log = {"kind": "log", "data": str(trace), "action": "action", "reward": "reward"}
    result = cbandit.run({"environment": log, "policies": ["random"]}, out=tmp_path, jobs=1, report=False)
    for estimator in ("ips", "dr"):
        assert rows(result, estimator).low["random"] < 2 / 7 < rows(result, estimator).high["random"]
    assert rows(result).low["logged"] > 2 / 7


def test_replay_thins_the_log_until_the_arms_are_equally_likely(evaluate):
    """Arm b earns x, and is given mostly where x is high. Unthinned, the rows kept by `random` would earn 0.32."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    chance = np.where(x > 0, 0.9, 0.1)
    b = rng.random(3000) < chance
    frame = pd.DataFrame(
        {"x": x, "arm": np.where(b, "b", "a"), "y": b * x, "p": np.where(b, chance, 1 - chance)}
    )
    replay = rows(evaluate(frame, ["random"], propensity="p"), "replay").loc["random"]
    assert replay.low < 0 < replay.high < 0.2
    assert replay.effective_sample_size == pytest.approx(300, rel=0.2)


def test_replay_learns_nothing_from_the_customer_that_it_is_scored_on(evaluate, tmp_path):
    (tmp_path / "mine.py").write_text(MEMORISER)
    policies = {"memoriser": {"python": f"{tmp_path / 'mine.py'}:Memoriser"}}
    frame = trial(200, slope=0).assign(y=lambda frame: frame.y - 10, customer_id=range(200))
    frame = pd.concat([frame] * 8)
    replay = rows(evaluate(frame, policies), "replay").loc["memoriser"]
    assert replay.value == pytest.approx(frame.y[frame.arm == "a"].mean())


def test_a_members_only_offer_goes_to_members(evaluate):
    rng = np.random.default_rng(0)
    member = rng.random(1500) < 0.5
    arm = rng.integers(0, 2 + member)
    frame = pd.DataFrame({"member": 1 * member, "arm": arm, "p": 1 / (2 + member), "y": rng.normal(arm)})
    result = evaluate(frame, propensity="p")
    assert rows(result).overlap[["greedy", "always:2", "random"]].tolist() == ["ok", *["unseen actions"] * 2]
    assert rows(result).value["greedy"] == pytest.approx(1.5, abs=0.15)
    assert winner(result) == "greedy"


@pytest.mark.parametrize("forgetting", [{"window": 100}, {"discount": 0.95}])
def test_a_policy_that_forgets_keeps_the_latest_rows(evaluate, forgetting):
    """Arm b is far better until the last fifth of the log, and worse from then on."""
    frame = trial(1000, slope=0).assign(when=range(1000))
    frame["y"] += np.where(frame.when < 800, 3, -3) * (frame.arm == "b")
    policies = {"recent": {"kind": "greedy", "model": forgetting}}
    for log, keys in [(frame.drop(columns="when"), {}), (frame[::-1], {"time": "when"})]:
        values = rows(evaluate(log, policies, **keys)).value
        assert values["recent"] == pytest.approx(values["always:a"], abs=0.2)


def test_the_verdict_counts_weighted_rows_and_carries_the_log_s_caveats(evaluate):
    frame = pd.DataFrame({"arm": list("aabb"), "y": [0, 1, 0, 1], "n": [5_300_000, 40, 4_700_000, 45]})
    verdict = evaluate(frame, weight="n").verdict
    assert "85 of 10,000,085 rows" in verdict
    assert "The counts do not fit the design" in verdict
