"""LinUCB beside its peers, and what each rule, feature map and protocol costs."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import yaml

from benchmarks.measure import command, one_core, policy_seconds, seconds, show
from cbandit.experiment.configs.bundled import bundled_config

K, D = 10, 15
PEER_ROUNDS = 2000


def config(
    policy: Any = "linucb", rounds: int = 200_000, protocol: Any = None, **environment: Any
) -> dict[str, Any]:
    world = {"T": rounds, "K": K, "d": D, "reward": "linear"} | environment
    return {
        "replications": 3,
        "environment": world,
        "protocol": protocol or {},
        "policies": {"timed": policy},
    }


def labelled(rounds: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    contexts = rng.standard_normal((rounds, D))
    return contexts, (contexts @ rng.standard_normal((D, K))).argmax(axis=1)


def vowpal_wabbit(folder: Path) -> float:
    """Its own C++ loop over a file, parsing included."""
    from vowpalwabbit import Workspace

    contexts, labels = labelled(rounds := 500_000)
    row_format = "%d | " + " ".join(f"{j}:%.4f" for j in range(D))
    np.savetxt(folder / "rows.vw", np.column_stack([labels + 1, contexts]), row_format)
    arguments = ["--cbify", str(K), "--epsilon", "0.05", "--quiet", "-d", str(folder / "rows.vw")]
    return seconds(lambda: Workspace(arg_list=arguments).finish(), 3) / rounds


def mabwiser() -> float:
    from mabwiser.mab import MAB, LearningPolicy

    contexts, labels = labelled(PEER_ROUNDS)
    bandit = MAB(list(range(K)), LearningPolicy.LinUCB(alpha=1))
    bandit.fit([0], [0], contexts[:1])

    def play() -> None:
        for x, label in zip(contexts[:, None], labels, strict=True):
            arm = bandit.predict(x)
            bandit.partial_fit([arm], [int(arm == label)], x)

    return seconds(play) / PEER_ROUNDS


def coba() -> float:
    """One-hot arms crossed with the context and a constant: the same model as ours."""
    from coba import LinUCBLearner

    contexts, labels = labelled(PEER_ROUNDS)
    learner, arms = LinUCBLearner(alpha=1, features=["a", "ax"]), [tuple(row) for row in np.eye(K).tolist()]

    def play() -> None:
        for x, label in zip(contexts.tolist(), labels, strict=True):
            arm, probability, *_ = learner.predict(x, arms)
            learner.learn(x, arm, arm[label], probability)

    return seconds(play) / PEER_ROUNDS


def whole_command(folder: Path) -> float:
    """Each further round of `cbandit simulate`, with drawing and recording."""
    times = []
    for rounds in (100_000, 5_100_000):
        (folder / "run.yaml").write_text(yaml.safe_dump(config(rounds=rounds) | {"replications": 1}))
        times.append(
            min(command("simulate", folder / "run.yaml", "--out", folder, "--jobs", 1)[0] for _ in range(2))
        )
    return (times[1] - times[0]) / 5_000_000


def beside_peers() -> Iterator[list[object]]:
    own = policy_seconds(config(rounds=1_000_000)) / 1_000_000
    with TemporaryDirectory() as folder:
        wabbit = vowpal_wabbit(Path(folder))
        for work, peer, theirs, ours in (
            ("time in the policy", "Vowpal Wabbit", wabbit, own),
            ("whole command", "Vowpal Wabbit", wabbit, whole_command(Path(folder))),
            ("time in the policy", "MABWiser", mabwiser(), own),
            ("time in the policy", "coba", coba(), own),
        ):
            yield [
                work,
                peer,
                theirs * 1e6,
                ours * 1e6,
                theirs / ours,
            ]


def variations() -> dict[str, dict[str, Any]]:
    def linear(rule: Any = "ucb", **model: Any) -> dict[str, Any]:
        return {"model": {"kind": "linear"} | model, "rule": rule}

    own_class = {"python": f"{bundled_config('own-policy').with_suffix('.py')}:ExploreThenCommit"}
    with_arms = {"arm_features": {"random": 4}}
    return {
        "linucb": config(),
        "K=2": config(K=2),
        "K=100": config(K=100, rounds=50_000),
        "d=200": config(d=200, rounds=10_000),
        **{
            rule: config(linear(rule))
            for rule in ("greedy", "epsilon_greedy", "thompson", "softmax", "squarecb")
        },
        "ucb, ellipsoid": config(linear({"kind": "ucb", "alpha": "ellipsoid"})),
        "features: arms": config(linear(features="arms")),
        "features: arm_features (4)": config(linear(features="arm_features", **with_arms)),
        "features: interaction (4 by 16)": config(linear(features="interaction", **with_arms), 50_000),
        "logistic": config({"model": "logistic", "rule": "ucb"}, reward="logistic"),
        "window: 2000": config(linear(window=2000), 50_000),
        "batch: 100": config(protocol={"batch": 100}),
        "delay: 100": config(protocol={"delay": 100}),
        "delay: geometric, mean 100": config(protocol={"delay": {"kind": "geometric", "mean": 100}}),
        "lints with --trace": config("lints", 20_000) | {"trace": True},
        "the example Python policy": config(own_class, 20_000),
    }


def run(data: Path | None) -> None:
    with one_core():
        if all(map(find_spec, ("vowpalwabbit", "mabwiser", "coba"))):
            header = ["work", "peer", "peer, µs a round", "cbandit, µs a round", "ratio"]
            show(f"LinUCB, K={K}, d={D}", header, beside_peers())
        else:
            print("\nThe peers are not installed: install cbandit with its `bench` extra.")
        times = {name: policy_seconds(c) / c["environment"]["T"] for name, c in variations().items()}
    rows = [[name, time * 1e6, time / times["linucb"]] for name, time in times.items()]
    show("Linear policies: time in the policy", ["variation", "µs a round", "over linucb"], rows)
