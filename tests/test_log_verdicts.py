"""What the verdict on a log says, and whom it names."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cbandit
from cbandit.results.folder import Run, RunFolder
from cbandit.results.log_findings import log_findings


def trial(n=1500, slope=1.0, lift=0.0):
    """A fair coin picks the arm. Arm b earns lift + slope * x more than arm a, which earns 10."""
    rng = np.random.default_rng(0)
    x, b = rng.normal(size=n), rng.random(n) < 0.5
    reward = 10 + b * (lift + slope * x) + rng.normal(size=n)
    return pd.DataFrame({"x": x, "arm": np.where(b, "b", "a"), "y": reward})


@pytest.fixture
def evaluate(tmp_path):
    def run(frame, policies=("greedy",), replications=1, report=False, **keys):
        frame.to_csv(tmp_path / "log.csv", index=False)
        log = {"kind": "log", "data": str(tmp_path / "log.csv"), "action": "arm", "reward": "y"}
        config = {"environment": log | {"propensity": 0.5} | keys, "policies": policies}
        return cbandit.run(config | {"replications": replications}, out=tmp_path, jobs=1, report=report)

    return run


def rows(result, estimator="dr"):
    return result.estimates[result.estimates.estimator == estimator].set_index("policy")


def winner(result):
    folder = RunFolder(result.folder)
    return log_findings(Run.read(folder, folder.manifest())).best


def test_one_arm_wins_where_the_context_is_useless(evaluate):
    frame = trial(slope=0, lift=0.5)
    result = evaluate(frame, propensity=None)
    assert rows(result, "snips").value["always:b"] == pytest.approx(frame.y[frame.arm == "b"].mean())
    assert "The best single arm is 'b'" in result.verdict
    assert "Personalising does not beat that arm" in result.verdict
    assert winner(result) == "always:b"


def test_the_correction_counts_every_policy(evaluate):
    pairs = evaluate(trial(lift=0.3)).comparisons.set_index(["policy", "other"])
    gain = pairs.loc["always:b", "logged"]

    # Four policies meet the log, so the interval is at 1 - 0.05 / 4 and the p-value is four times its own.
    z = gain.difference / ((gain.high - gain.low) / 2 / stats.norm.isf(0.05 / 8))
    assert stats.norm.isf(gain.p_value / 8) == pytest.approx(z, rel=0.03)
