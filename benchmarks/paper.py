"""One replication of the paper's simulation, beside a plain Python version of it."""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyvinecopulib as pv
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import cbandit
from benchmarks.measure import one_core, seconds, show
from cbandit.copulas.vine import fit_controls
from cbandit.copulas.vine_settings import VineFitSpec
from cbandit.core.cache import Cache
from cbandit.core.streams import Streams
from cbandit.experiment.configs.bundled import bundled_config
from cbandit.problems.simulator.environment import CopulaSpec

POLICIES = ("epsilon_greedy", "thompson", "ucb")
THOROUGH = {"families": "parametric", "method": "mle"}


def plain_replication(u: np.ndarray, controls: pv.FitControlsVinecop) -> float:
    """A GP for each arm, and a prediction for each round and policy. Returns the vine's log-likelihood."""
    rng = np.random.default_rng(0)
    vine = pv.Vinecop.from_data(u, controls)
    x = vine.rosenblatt(u)
    rewards = stats.beta.ppf(x[:, :10], 2, 5)
    gps = [
        GaussianProcessRegressor(RBF(0.5**0.5), alpha=1e-6, optimizer=None).fit(x[:800], y[:800])
        for y in rewards.T
    ]
    scales = np.sqrt([gp.y_train_ @ gp.alpha_ / 800 for gp in gps])
    regrets = dict.fromkeys(POLICIES, 0.0)
    for policy in POLICIES:
        for t in range(200):
            mean, sd = np.squeeze([gp.predict(x[[800 + t]], return_std=True) for gp in gps]).T
            bonus = {
                "epsilon_greedy": 0,
                "thompson": rng.standard_normal(10),
                "ucb": np.sqrt(2 * np.log(t + 1)),
            }
            arm = np.argmax(mean + bonus[policy] * sd * scales)
            if policy == "epsilon_greedy" and rng.random() < 0.1:
                arm = rng.integers(10)
            regrets[policy] += rewards[800 + t].max() - rewards[800 + t, arm]
    return float(vine.loglik())


def ours(vine: dict[str, str], further: int) -> tuple[float, float]:
    """The seconds of each further replication through the API, and the first one's log-likelihood."""
    with TemporaryDirectory() as out:

        def play(replications: int, vine: dict[str, str]) -> cbandit.Result:
            settings = {"replications": replications, "environment.vine": vine}
            return cbandit.run(
                bundled_config("sim"), out=out, settings=settings, policies=POLICIES, jobs=1, report=False
            )

        play(1, {})
        first = seconds(lambda: play(1, vine))
        start = time.perf_counter()
        job = min((play(1 + further, vine).folder / "jobs").iterdir())
        return (time.perf_counter() - start - first) / further, json.loads(job.read_text())["fitted"]["vine"][
            "loglik"
        ]


def run(data: Path | None) -> None:
    u = next(
        CopulaSpec().open(Cache(1), Streams(1, 1)).chunks
    ).offers.contexts  # our first replication's sample

    def plain(controls: pv.FitControlsVinecop) -> tuple[float, float]:
        start = time.perf_counter()
        loglik = plain_replication(u, controls)
        return time.perf_counter() - start, loglik

    with one_core():
        slow = plain(pv.FitControlsVinecop(family_set=pv.families.parametric, selection_criterion="aic"))
        quick = ours({}, 20)
        pairs = [
            ("each with its default vine", slow, quick),
            ("both with the quick vine", plain(fit_controls(VineFitSpec().settings(), 15)), quick),
            ("both with every parametric family", slow, ours(THOROUGH, 1)),
        ]
    rows = [
        [name, theirs[0], own[0], theirs[0] / own[0], f"{own[1] / theirs[1] - 1:+.2%}"]
        for name, theirs, own in pairs
    ]
    header = ["vine", "plain Python, s", "cbandit, s", "ratio", "log-likelihood"]
    show("One further replication of the paper's simulation", header, rows)
