"""How good a policy is learned from a log, beside other learners. 0 is the best that can be done, and 1 is random.

    python -m benchmarks.offline [--data FOLDER] [--seeds 5] [--policies uplift,tree]

offline-peers.csv has, for the very same logs, the values of econml's two forests and of a doubly robust learner.
It also has each table's ceiling: a supervised model that saw every arm's reward.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from threadpoolctl import threadpool_limits

from benchmarks.measure import cpu_timed, show
from cbandit.agents.training import Trainer
from cbandit.core.cache import Cache
from cbandit.core.offers import Catalogue, Logged, Offers
from cbandit.core.streams import Streams
from cbandit.models.base import Setup
from cbandit.serving.definition import read_settings
from cbandit.tables.encoding.encoder import Encoder

SIZES, NEW_ROWS = (2000, 20_000), 5000
POLICIES = ("uplift", "tree", "linucb")
PEERS = ("causal_forest", "policy_forest", "dr_both", "best_arm")


class Trial(NamedTuple):
    contexts: pd.DataFrame
    arms: np.ndarray
    rewards: np.ndarray
    propensities: np.ndarray
    new: pd.DataFrame
    truth: np.ndarray  # (new rows, K)


def _log(rng, means, logger, noise):
    taken = np.arange(len(means)), (rng.random((len(means), 1)) > logger.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return taken[1], noise(rng, means[taken]), logger[taken]


def _gaussian(rng, mean):
    return mean + rng.normal(size=len(mean))


def _click(rng, mean):
    return 1.0 * (rng.random(len(mean)) < mean)


def _student(rng, mean):
    return mean + rng.standard_t(2, len(mean))


def _purchase(rng, mean):
    return _click(rng, mean) * rng.lognormal(-0.5, 1, len(mean))


def _arms(common, *effects):
    """Expected rewards, where the first arm has no effect."""
    return common[:, None] + np.column_stack(np.broadcast_arrays(0 * common, *effects))


def _nuisance(x):
    common = 2 * np.sin(2 * x[0]) + 1.5 * x[1] * x[2] + 1.5 * x[3] ** 2 + x[4]
    return _arms(common, 0.05 + 0.3 * np.sign(x[5]) + 0.25 * x[0])


def _clicks(x):
    return expit(_arms(0.6 * x[0] + 0.3 * x[1] - 4.3, 0.5 * x[2], 0.8 * (x[3] > 0) - 0.3, 0.1 - 0.4 * x[2]))


def _risk(x):
    return 1.5 * (x[0] ** 2 + x[1] * x[2] - 1)


def _confounded(x):
    return _arms(_risk(x), 0.5 * x[3] - 0.3, 0.6 * (x[4] > 0) - 0.2)


def _by_risk(x):
    return 0.03 + 0.91 * softmax(np.outer(_risk(x), [0, 1, -1]), axis=1)


def _many_arms(x):
    angles = np.arange(12) * np.pi / 6
    effects = np.outer(x[0], np.cos(angles)) + np.outer(np.tanh(2 * x[1]), np.sin(angles))
    return _arms(np.sin(2 * x[2]) + x[3] + x[4] ** 2 / 2) + 0.4 * effects + 0.1 * np.cos(3 * angles)


def _nonlinear(x):
    return _arms(x[3] / 2, np.sign(x[0] * x[1]) / 2, 0.6 * (np.abs(x[2]) - 0.8))


def _levels(x):
    return _arms(x[0] + np.abs(x[1]) + 0.7 * x[2] * (x[3] > 0), 0.05, 0.2, 0.1)


def _segments(x):
    return _arms(np.exp(x[0]) / 2 + x[1], 0.8 * (x[2] > 0.5) - 0.3, 0.9 * (x[3] > 0) * (x[4] < 0) - 0.2)


def _buying(x):
    return expit(_arms(0.5 * x[0] - 2.8, 0.7 * (x[1] > 0) - 0.3, 0.3 * x[2]))


def _forty_arms(x):
    return _arms(x[0]) + np.c_[np.ones_like(x[0]), x[1], x[2] > 0] @ np.random.default_rng(0).normal(
        0, 0.2, (3, 40)
    )


def _simulated(key, means, noise=_gaussian, logger=None):
    def draw(size, seed, data):
        rng = np.random.default_rng([seed, size, key])
        x, new = (pd.DataFrame(rng.normal(size=(n, 10)).round(4)).add_prefix("x") for n in (size, NEW_ROWS))
        own = means(x.to_numpy().T)
        chances = logger(x.to_numpy().T) if logger else np.full(own.shape, 1 / own.shape[1])
        return Trial(x, *_log(rng, own, chances, noise), new, means(new.to_numpy().T))

    return draw


def _table(key, file, features):
    """Three rows in ten are new. The logger follows random lines in the columns' ranks, seven times in ten."""

    def draw(size, seed, data):
        table = pd.read_csv(data / file)
        x, means = table.filter(regex=features), table.filter(regex="^reward_").to_numpy()
        noise = _click if "class" in table else lambda rng, mean: mean
        if "class" in table:
            means = 0.1 + 0.3 * pd.get_dummies(table["class"]).to_numpy()
        rng, n_arms = np.random.default_rng([seed, key]), means.shape[1]
        new, old = np.split(rng.permutation(len(x)), [len(x) * 3 // 10])
        ranks, old = x.rank(pct=True).to_numpy(), old[:size]
        lines = (ranks - ranks.mean(axis=0)) @ rng.normal(size=(ranks.shape[1], n_arms))
        logger = 0.3 / n_arms + 0.7 * softmax(lines / lines.std(axis=0) + rng.normal(size=n_arms) / 2, axis=1)
        return Trial(x.iloc[old], *_log(rng, means[old], logger[old], noise), x.iloc[new], means[new])

    return draw


SIMULATED = {
    "nuisance": _simulated(0, _nuisance),
    "clicks": _simulated(1, _clicks, _click),
    "confounded": _simulated(2, _confounded, logger=_by_risk),
    "many_arms": _simulated(3, _many_arms),
    "nonlinear": _simulated(4, _nonlinear),
    "levels": _simulated(5, _levels),
}
TABLES = {
    "jester": _table(6, "jester.csv.gz", "^rated_"),
    "aslib": _table(7, "aslib-graphs.csv.gz", r"^(cheap|distance|lad)\."),
    "satimage": _table(8, "satimage.csv", "^(?!class$)"),
}
UNTIDY = {
    "heavy_tails": _simulated(9, _segments, _student),
    "purchases": _simulated(10, _buying, _purchase),
    "forty_arms": _simulated(11, _forty_arms),
}


def _value(preset: str, trial: Trial) -> tuple[float, float]:
    """The mean reward on the new rows, and the CPU seconds of training."""
    encoder, catalogue = Encoder.fit(trial.contexts), Catalogue(tuple(map(str, range(trial.truth.shape[1]))))
    offers, cache = Offers(encoder.encode(trial.contexts), catalogue), Cache(1)
    trainer = Trainer(Setup(catalogue, offers.contexts, encoder.features, None, cache, Streams(1, 0)))
    spec, logged = read_settings(preset, cache), Logged(offers, *trial[1:4])
    agent, seconds = cpu_timed(lambda: trainer.agent(preset, spec, logged))
    chosen = agent.decide(Offers(encoder.encode(trial.new), catalogue)).slots
    return trial.truth[np.arange(len(chosen)), chosen].mean(), seconds


def _rows(
    problems: dict[str, Callable],
    policies: Sequence[str],
    peers: Sequence[str],
    seeds: int,
    data: Path | None,
) -> Iterator[list[object]]:
    recorded = pd.read_csv(Path(__file__).with_name("offline-peers.csv"), index_col=[0, 1, 2])
    cells = []
    for name, draw in problems.items():
        for size in SIZES:
            values, times = [], []
            for seed in range(seeds):
                trial = draw(size, seed, data)
                own = {"ceiling": trial.truth.max(axis=1).mean(), "random": trial.truth.mean()}
                if peers:
                    known = recorded.loc[name, size, seed].to_dict()
                    assert np.isclose(known["random"], own["random"]), "the peers met another log"
                    own = known
                measured = [_value(preset, trial) for preset in policies]
                values.append(
                    own | {preset: value for preset, (value, _) in zip(policies, measured, strict=True)}
                )
                times.append(measured[0][1])
            mean = pd.DataFrame(values).mean()
            cells.append((mean.ceiling - mean[[*policies, *peers]]) / (mean.ceiling - mean.random))
            yield [name, f"{len(trial.arms):,}", *cells[-1].map("{:z.2f}".format), f"{min(times):.1f}"]
    yield ["mean", "", *pd.DataFrame(cells).mean().map("{:.3f}".format), ""]


def run(data: Path | None, seeds: int = 5, policies: Sequence[str] = POLICIES) -> None:
    if data is None:
        print("Three of the problems need public tables: give their folder as DATA.")
    with threadpool_limits(1):
        for title, problems, peers in (
            ("Regret of a policy learned from a log", SIMULATED | (TABLES if data else {}), PEERS),
            ("The same on untidy logs", UNTIDY, ()),
        ):
            header = ("problem", "rows", *policies, *peers, f"{policies[0]}'s seconds")
            show(title, header, _rows(problems, policies, peers, seeds, data))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=5, choices=range(1, 6))
    parser.add_argument("--policies", default=",".join(POLICIES))
    arguments = parser.parse_args()
    run(arguments.data, arguments.seeds, arguments.policies.split(","))
