"""Tasks, and what policies carry between them."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

from cbandit import Policy
from cbandit.agents.driver import Driver, Feedback
from cbandit.agents.tasks import TaskAgent, carried_model
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.offers import Catalogue, Logged, Offers, Rounds
from cbandit.core.streams import Streams
from cbandit.models.base import Setup
from cbandit.models.carried.departure import LEVEL_SPREADS, SPREADS, Departure, evidence
from cbandit.problems.simulator.environment import CopulaSpec
from cbandit.problems.table.settings import TableSpec
from cbandit.serving.definition import read_settings

ARMS = Catalogue(("a", "b", "c"))
LEARNED = {"kind": "lints", "carry": "learned"}
SIMULATED = {"K": 3, "d": 3, "margins": "norm", "reward": {"kind": "linear", "noise": 0.5}}


def setup_for(x):
    return Setup(ARMS, x, tuple("uvw"[: x.shape[1]]), None, Cache(0), Streams(0, 0))


def agent_for(policy, x, seed=0):
    return read_settings(policy, Cache(0)).build(setup_for(x), np.random.default_rng(seed))


def campaigns(count=5, rows=60, spread=0.1):
    """Each arm's reward, and a random logger's choice."""
    rng = np.random.default_rng(0)
    theta = (np.array([[1, -1, 0], [0, 0, 1]]) + spread * rng.normal(size=(count, 2, 3))).repeat(rows, axis=0)
    x, arm = rng.normal(size=(count * rows, 2)), rng.integers(3, size=count * rows)
    paid = np.einsum("nd,ndk->nk", x, theta) + 0.3 * rng.normal(size=(len(x), 3))
    frame = pd.DataFrame(np.column_stack([x, paid]), columns=list("uvabc"))
    names = np.repeat([f"c{count - task}" for task in range(count)], rows)
    return frame.assign(campaign=names, action=np.array(ARMS.ids)[arm], reward=paid[np.arange(len(x)), arm])


def table(write, frame, **keys):
    path = write("campaigns.csv", frame.drop(columns=["action", "reward"]).to_csv(index=False))
    return {"kind": "table", "data": str(path), "rewards": list("abc"), "task": "campaign"} | keys


def test_marginal_likelihood_matches_the_dense_gaussian():
    rng = np.random.default_rng(1)
    rows = np.concatenate([rng.normal(size=(2, 9, 3)), np.ones((2, 9, 1)), rng.normal(1, 2, (2, 9, 1))], 2)
    found, y, gaps = evidence(rows.mT @ rows, 0.7), rows[..., 4].ravel(), []
    for a, b, c in [(0, 0, 0), (5, 12, 3), (19, 3, 1), (10, 10, 5)]:
        costs, noise, level = (part[a, b, c] for part in found)
        arms = block_diag(*(np.eye(9) + SPREADS[a] * z @ z.T + SPREADS[b] for z in rows[..., :3]))
        covariance = arms + LEVEL_SPREADS[c]
        assert level == pytest.approx(LEVEL_SPREADS[c] * np.linalg.solve(covariance, y).sum())
        prior = 4 * (np.log(noise) + 0.7 / noise)  # four rows' worth
        gaps.append(costs + 2 * multivariate_normal(cov=noise * covariance).logpdf(y) - prior)
    assert np.ptp(gaps) < 1e-8


@pytest.mark.parametrize(("slopes", "intercept"), [(0.1, 2.0), (1.0, 0.0)])
def test_the_departure_finds_each_spread_and_is_the_textbook_posterior(slopes, intercept):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(150, 3))
    departure = Departure(setup_for(x), True, rng)
    z, arms = departure.features(x), np.arange(150) % 3
    for _ in range(8):
        departure.next_task(predicted=True)
        theta = rng.normal(size=(3, 4)) * [slopes, slopes, slopes, intercept]
        residuals = (z * theta[arms]).sum(axis=1) + rng.normal(10 * rng.normal(), 0.2, 150)
        for row in zip(z, arms, residuals, strict=True):
            departure.update(*row)
    scales, noise = departure.state.scales, departure.state.noise
    assert noise**0.5 == pytest.approx(0.2, rel=0.2)
    assert scales[-2:] * noise**0.5 == pytest.approx([slopes, intercept], rel=0.5, abs=0.04)
    own, (mean, sd) = z[arms == 1], departure.predict(z[:5])
    covariance = np.linalg.inv(own.T @ own + np.diag(scales**-2))
    level = departure.state.level
    assert mean[:, 1] - level == pytest.approx(z[:5] @ covariance @ own.T @ (residuals[arms == 1] - level))
    assert sd[:, 1] ** 2 == pytest.approx(noise * np.diag(z[:5] @ covariance @ z[:5].T))


@pytest.mark.parametrize(("tasks", "most"), [({"spread": 0.1}, 0.4), ({"spread": 1, "common": 0}, 1.15)])
def test_a_learned_prior_helps_on_alike_tasks_and_is_safe_on_others(run, tasks, most):
    policies = {carry: {"kind": "lints", "carry": carry} for carry in ("none", "all", "learned")}
    environment = SIMULATED | {"T": 1500, "tasks": tasks | {"count": 10}}
    summary = run({"environment": environment, "policies": policies, "replications": 3}).summary
    cold, pooled, learned = summary.set_index("policy").loc[list(policies), "final_pseudo_regret"]
    assert learned < most * cold
    assert pooled > 2 * cold if "common" in tasks else pooled < most * cold


def test_tasks_that_differ_only_in_what_every_arm_pays_are_alike(run, write):
    frame = campaigns(8, 100)
    frame[list("abc")] += np.random.default_rng(0).normal(0, 50, (8, 1)).repeat(100, axis=0)
    policies = {"cold": "lints", "learned": LEARNED}
    result = run({"environment": table(write, frame), "policies": policies, "replications": 1})
    regret = result.summary.set_index("policy").final_regret
    assert regret["learned"] < 0.6 * regret["cold"]


@pytest.mark.parametrize("reward", ["linear", "gp", {"kind": "logistic", "offset": 0, "scale": 1}])
def test_simulated_tasks_share_the_common_part_and_change_where_they_start(reward):
    def drawn(**tasks):
        keys = {"T": 6000, "K": 2, "d": 2, "reward": reward} | ({"tasks": tasks} if tasks else {})
        environment = CopulaSpec.model_validate(keys).open(Cache(0), Streams(3, 1))
        chunks = list(environment.chunks)
        means = np.concatenate([chunk.expected for chunk in chunks])
        means = np.log(means / (1 - means)) if isinstance(reward, dict) else means
        return environment.task_starts, np.concatenate([chunk.offers.contexts for chunk in chunks]), means

    starts, x, own = drawn(count=3, common=0, spread=1)
    assert starts.tolist() == [2000, 4000]
    assert drawn(count=3, spread=0.25)[2] == pytest.approx(drawn()[2] + 0.25 * own, abs=1e-6)
    if reward != "gp":
        thetas = np.linalg.pinv(x.reshape(3, -1, 2)) @ own.reshape(3, -1, 2)
        assert (x.reshape(3, -1, 2) @ thetas).reshape(-1, 2) == pytest.approx(own, abs=1e-6)
        assert np.abs(np.diff(thetas, axis=0)).max(axis=(1, 2)).min() > 0.1


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_tables_tasks_stay_together_and_are_no_feature(write, shuffle):
    frame = campaigns(4, 10).assign(a=np.arange(40), b=np.arange(40) // 10).sample(frac=1, random_state=0)
    spec, cache = TableSpec.model_validate(table(write, frame, shuffle=shuffle)), Cache(0)
    assert spec.outline(cache).features == ("u", "v")
    for spelling in ("campaign", "Campaign"):
        assert len(spec.but(features=("u", spelling)).outline(cache).features) > 2
    orders = set()
    for replication in range(1, 5):
        environment = spec.open(cache, Streams(0, replication))
        rows, tasks, _ = next(environment.chunks).rewards.T
        assert environment.task_starts.tolist() == [10, 20, 30] == list(np.flatnonzero(np.diff(tasks)) + 1)
        in_file_order = [row for _, own in frame.groupby("b", sort=False) for row in own.a]
        assert sorted(rows) == list(range(40)) and (rows.tolist() == in_file_order) != shuffle
        orders.add(tuple(tasks))
    assert (len(orders) > 1) == shuffle


def test_a_long_table_has_tasks_too(write):
    wide = campaigns(3, 10).drop(columns=["action", "reward"]).reset_index()
    long = wide.melt(["index", "campaign", "u", "v"], var_name="arm", value_name="paid")
    keys = {"round": "index", "item": "arm", "reward": "paid", "task": "campaign"}
    spec = TableSpec.model_validate(keys | {"data": write("long.csv", long.to_csv(index=False))})
    assert spec.open(Cache(0), Streams(0, 1)).task_starts.tolist() == [10, 20]
    long.loc[40, "campaign"] = "c1"
    write("long.csv", long.to_csv(index=False))
    with pytest.raises(InputError, match="row 42: the task changes within a round"):
        spec.outline(Cache(0))


def test_carrying_all_is_playing_without_tasks(run, write):
    def regret(environment, carry):
        config = {"environment": environment, "protocol": {"delay": 7, "batch": 4}, "replications": 1}
        return run(
            config | {"policies": {"p": {"kind": "lints", "carry": carry}}}
        ).summary.final_regret.item()

    with_tasks = table(write, campaigns(), shuffle=False)
    without = with_tasks | {"task": None, "drop": "campaign"}
    assert regret(with_tasks, "all") == regret(without, "none") < regret(with_tasks, "none")


def test_late_rewards_are_never_taken_for_the_new_tasks():
    """Round t pays t. With a delay of 3 and batches of 4, rounds 6 to 10 are shown after their task has ended."""
    x, agents = np.zeros((20, 1)), []
    rounds = Rounds(Offers(x, ARMS), np.arange(1.0, 21).repeat(3).reshape(20, 3))

    def shown(policy):
        def cold(task):
            agents.append(agent_for(policy, x))
            return agents[-1]

        driver = Driver(TaskAgent(cold(0), np.array([10]), cold), Feedback(True, 4, lambda n: np.full(n, 3)))
        driver.play(rounds[:7])
        driver.play(rounds[7:])

    remembering = {"kind": "lints", "model": {"window": 100}}
    shown(remembering)
    assert [a.saved()["model"]["state"]["rewards"].tolist() for a in agents] == [
        [*range(1, 6)],
        [*range(11, 18)],
    ]
    shown(remembering | {"carry": "learned"})
    saved = agents[-1].saved()["model"]
    assert saved["fresh"]["state"]["rewards"].tolist() == [*range(11, 18)]
    assert saved["prior"]["state"]["rewards"].tolist() == [*range(1, 6)]
    assert saved["pooled"]["state"]["rewards"][:10].tolist() == [*range(1, 11)]
    assert len(saved["pooled"]["state"]["rewards"]) == 17


def test_play_learns_as_updates_do_in_any_unit():
    frame = campaigns(3, 40)
    x, paid = frame[["u", "v"]].to_numpy().copy(), frame[list("abc")].to_numpy().copy()

    def played(rewards):
        agent = agent_for(LEARNED, x)
        driver = Driver(TaskAgent(agent, np.array([40, 80]), None), Feedback())
        return agent, driver.play(Rounds(Offers(x, ARMS), rewards))[0]

    (player, slots), taught = played(paid), agent_for(LEARNED, x)
    logged = Logged(Offers(x, ARMS), slots, paid[np.arange(120), slots])
    for start in (0, 40, 80):
        carried_model(taught).next_task()
        taught.update(logged[start : start + 40])
    scores = player.decide(logged.offers).scores
    assert taught.decide(logged.offers).scores == pytest.approx(scores)
    scaled, logged = agent_for(LEARNED, x), Logged(logged.offers, slots, 1e6 + 1e3 * logged.rewards)
    for start in (0, 40, 80):
        carried_model(scaled).next_task()
        scaled.update(logged[start : start + 40])
    assert (scaled.decide(logged.offers).scores - 1e6) / 1e3 == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize(
    "keys",
    [{"kind": "auto"}, {"kind": "gp_ucb"}, {"model": "logistic", "rule": "thompson", "initial_pulls": 1}],
)
def test_a_policy_starts_from_earlier_campaigns_and_carries_on_when_loaded(keys, tmp_path):
    frame = campaigns(4, 60).assign(reward=lambda own: (own.reward > 0.3) * 1)
    earlier, now = frame[:180], frame[180:]
    policy = Policy(keys | {"carry": "learned"}, arms=list("abc"), example=frame[["u", "v"]], seed=1)
    policy.update_many(earlier, task="campaign")
    best = now[list("abc")].idxmax(axis=1)
    assert (policy.choose_many(now[["u", "v"]]).action == best).mean() > 0.55
    policy.update_many(now[:10])
    policy.save(tmp_path / "p.cbandit")
    decisions = []
    for one in (policy, Policy.load(tmp_path / "p.cbandit", seed="saved")):
        for row in now[10:30].to_dict("records"):
            one.update(row, row["action"], row["reward"])
        one.next_task()
        one.update_many(now[30:])
        decisions.append(one.choose({"u": 1, "v": 0}, available=["a", "c"]))
    assert decisions[0] == decisions[1] and policy.rounds == 240


def test_a_policy_trained_on_a_tables_tasks_is_quick_to_learn_an_unlike_one(run, write):
    frame = campaigns(5, 60, spread=3)
    policies = {"learned": LEARNED, "all": {"kind": "lints", "carry": "all"}}
    result = run({"environment": table(write, frame[:240]), "policies": policies, "replications": 1})
    errors = {}
    for name in policies:
        policy = result.policy(name, seed=0)
        assert policy.rounds == 240
        policy.update_many(frame[240:270])
        scores = policy.choose_many(frame[["u", "v"]][270:], scores=True).filter(like="score:")
        errors[name] = np.abs(scores.to_numpy() - frame[list("abc")][270:].to_numpy()).mean()
    assert errors["learned"] < errors["all"] / 3


def test_the_command_ends_a_campaign(cli, write):
    frame = campaigns(1)
    policy = Policy(LEARNED, arms=list("abc"), example=frame[["u", "v"]])
    policy.save("p.cbandit")
    write("list.csv", frame.to_csv(index=False))
    done = cli(
        "update", "p.cbandit", "list.csv", "--reward", "reward", "--output", "p.cbandit", "--next-task"
    )
    assert done.exit_code == 0
    policy.update_many(frame, task="campaign")
    assert Policy.load("p.cbandit").choose({"u": 1, "v": 2}).scores == pytest.approx(
        policy.choose({"u": 1, "v": 2}).scores
    )


def test_your_own_model_takes_a_learned_prior(run, write):
    code = """
import numpy as np
class Means:
    def __init__(self, n_arms): self.sums, self.counts = np.zeros(n_arms), np.ones(n_arms)
    def predict(self, x): return self.sums / self.counts, self.counts ** -0.5
    def update(self, x, arm, reward): self.sums[arm] += reward; self.counts[arm] += 1
"""
    own = {"model": {"python": f"{write('means.py', code)}:Means"}, "rule": "ucb"}
    environment = {"T": 400, "K": 8, "d": 0, "reward": {"kind": "linear", "features": "arms", "noise": 0.1}}
    config = {"environment": environment | {"tasks": {"spread": 0.05}}, "replications": 1}
    summary = run(config | {"policies": {"cold": own, "learned": own | {"carry": "learned"}}}).summary
    regret = summary.set_index("policy").final_pseudo_regret
    assert regret["learned"] < regret["cold"] / 2


def test_a_policy_without_a_carry_keeps_what_it_has_learned():
    policy = Policy("lints", arms=list("abc"), example=campaigns()[["u", "v"]])
    for end in (policy.next_task, lambda: policy.update_many(campaigns(), task="campaign")):
        with pytest.raises(InputError, match="carries nothing"):
            end()
    assert policy.rounds == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"environment": SIMULATED}, "no tasks to carry"),
        ({"environment": {"tasks": {}, "reward": "beta"}}, "Allowed: linear, logistic, gp"),
        ({"environment": {"tasks": {"count": 11}, "T": 10}}, "T is 10"),
        ({"protocol": {"train": 10}}, "starts from what it carries"),
        ({"policies": {"p": {"kind": "ucb1", "carry": "learned"}}}, "averages take no prior"),
        ({"policies": {"p": {"kind": "lin_full_post", "carry": "learned"}}}, "own statistics"),
        ({"policies": {"p": {"python": "collections:Counter", "carry": "learned"}}}, "only choices"),
        ({"policies": {"p": {"kind": "random", "carry": "all"}}}, "learns nothing"),
    ],
)
def test_what_cannot_work_is_refused(run, changes, message):
    with pytest.raises(InputError, match=message):
        run({"environment": {"tasks": {}}, "policies": {"p": LEARNED}} | changes)


@pytest.mark.parametrize(
    ("labels", "keys", "message"),
    [
        (["x", None] * 10, {}, "row 3: the task is blank"),
        (["x"] * 20, {}, "two tasks or more"),
        (range(20), {}, "20 tasks from 20 rounds"),
        (["x", "y"] * 10, {"T": 10}, "within the first task"),
        (["x", "y"] * 10, {"task": "campain"}, "environment.task"),
    ],
)
def test_a_bad_task_column_is_refused(run, write, labels, keys, message):
    with pytest.raises(InputError, match=message):
        run({"environment": table(write, campaigns(2, 10).assign(campaign=labels), **keys)})
