"""The classic baselines, each against a textbook loop, and users' own models and rules."""

import math
from dataclasses import replace

import building
import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import integrate, optimize, special, stats

import cbandit
from cbandit import InputError, Policy, RunError
from cbandit.agents.driver import Driver, Feedback
from cbandit.agents.rules.quadrature import beta_chances, student_chances
from cbandit.core.cache import Cache
from cbandit.core.offers import Catalogue, Logged, Offers, Rounds
from cbandit.core.streams import Streams
from cbandit.experiment.configs.bundled import bundled_config
from cbandit.experiment.configs.config import Config
from cbandit.problems.named import expand
from cbandit.problems.simulator.environment import CopulaSpec

N, K = 150, 4
RNG = np.random.default_rng(0)
CONTEXTS = RNG.standard_normal((N, 2))
CLICKS = (RNG.random((N, K)) < [0.1, 0.4, 0.5, 0.7]) * 1.0
ALLOWED = (RNG.random((N, K)) < 0.6) | np.eye(K, dtype=bool)[RNG.integers(K, size=N)]
CLASSIC = ["ucb1", "kl_ucb", "beta_thompson", "exp3"]


def best_of(scores):
    top = np.isclose(scores, np.max(scores), rtol=1e-9, atol=0)
    return top / top.sum()


def ucb1(seen, t, x):
    return best_of([np.mean(s.r) + math.sqrt(2 * math.log(t) / len(s.r)) if len(s.r) else 1e9 for s in seen])


def kl_ucb(seen, t, x, c=0):
    def bound(r):
        def excess(q):
            divergence = special.rel_entr(r.mean(), q) + special.rel_entr(1 - r.mean(), 1 - q)
            return len(r) * divergence - math.log(t) - c * math.log(max(math.log(t), 1))

        return 1 if r.all() else optimize.brentq(excess, r.mean(), 1 - 1e-15)

    return best_of([bound(s.r) if len(s.r) else 1e9 for s in seen])


def exp3(seen, t, x, eta=None, gamma=0):
    eta = eta or math.sqrt(math.log(len(seen)) / (t * len(seen)))
    return (1 - gamma) * special.softmax([-eta * ((1 - s.r) / s.p).sum() for s in seen]) + gamma / len(seen)


def shares(draws):
    return np.bincount(np.argmax(draws, axis=0), minlength=len(draws)) / len(draws[0])


def beta_thompson(seen, t, x, alpha=1, beta=1):
    rng = np.random.default_rng(t)
    return shares([rng.beta(alpha + s.r.sum(), beta + (1 - s.r).sum(), 4000) for s in seen])


def lin_full_post(seen, t, x, ridge=0.25, a0=6, b0=6):
    rng, draws = np.random.default_rng(t), []
    for s in seen:
        X = np.column_stack([s.x, np.ones(len(s.r))])
        V = ridge * np.eye(3) + X.T @ X
        theta = np.linalg.solve(V, X.T @ s.r)
        variance = (b0 + (s.r @ s.r - theta @ V @ theta) / 2) / rng.gamma(a0 + len(s.r) / 2, size=(4000, 1))
        noise = rng.standard_normal((4000, 3)) @ np.linalg.cholesky(np.linalg.inv(V)).T
        draws.append((theta + np.sqrt(variance) * noise) @ [*x, 1])
    return shares(draws)


class Seen:
    def __init__(self, rows, arm, chances):
        self.x, self.r, self.p = CONTEXTS[rows], CLICKS[rows, arm], chances[rows, arm]


@pytest.mark.parametrize("untidy", [False, True])
@pytest.mark.parametrize(
    ("textbook", "part", "keys"),
    [
        (ucb1, "rule", {}),
        (kl_ucb, "rule", {}),
        (kl_ucb, "rule", {"c": 3}),
        (exp3, "rule", {}),
        (exp3, "rule", {"eta": 0.05, "gamma": 0.2}),
        (beta_thompson, "rule", {"alpha": 0.5, "beta": 4}),
        (lin_full_post, "model", {}),
        (lin_full_post, "model", {"ridge": 3, "a0": 1.5, "b0": 0.05}),
    ],
)
def test_every_round_has_the_textbooks_probabilities(textbook, part, keys, untidy):
    """Untidy: batches, delays that reach across chunks, and arms that come and go."""
    batch, delay, allowed = (3, 5, ALLOWED) if untidy else (1, 0, np.ones((N, K), bool))
    offers = Offers(CONTEXTS, building.catalogue(K)).only(allowed)
    rounds = Rounds(offers, offers.by_slot(CLICKS))
    agent = building.agent({"kind": textbook.__name__, part: keys, "initial_pulls": 0}, CONTEXTS, K)
    driver = Driver(agent, Feedback(batch=batch, delays=lambda n: np.full(n, delay)), True)
    slots, chances = map(np.concatenate, zip(driver.play(rounds[:40]), driver.play(rounds[40:]), strict=True))
    arms, chances = offers.arms_at(slots), offers.by_arm(chances)
    due = -(-(np.arange(1, N + 1) + delay) // batch) * batch
    sampled = textbook in (beta_thompson, lin_full_post)
    for row in range(1, N, 7 if sampled else 1):
        seen = [Seen((arms == a) & (due <= row), a, chances) for a in np.flatnonzero(allowed[row])]
        wanted = textbook(seen, row + 1, CONTEXTS[row], **keys)
        np.testing.assert_allclose(chances[row, allowed[row]], wanted, atol=0.03 if sampled else 1e-9)
    assert chances[np.arange(N), arms].min() > 0


@pytest.mark.parametrize("preset", [*CLASSIC, "lin_full_post"])
def test_draws_follow_their_probabilities_and_serving_equals_play(preset):
    spec = {"kind": preset, "initial_pulls": 0}
    arms, chances, _ = building.play(spec, CONTEXTS, CLICKS, probabilities=True)
    np.testing.assert_array_equal(arms, building.play(spec, CONTEXTS, CLICKS)[0])
    served = building.agent(spec, CONTEXTS, K)
    logged = building.pulled(CONTEXTS, arms[:30], CLICKS)
    served.update(replace(logged, propensities=chances[range(30), arms[:30]]))
    slots, told, _ = served.decide(Offers(np.tile(CONTEXTS[30], (1500, 1)), served.catalogue))
    np.testing.assert_allclose(told[0], chances[30], atol=1e-9)
    np.testing.assert_allclose(np.bincount(slots, minlength=K) / 1500, told[0], atol=0.04)


def exact_chances(distributions):
    def chance(own):
        def others_below(u):
            return np.prod([other.cdf(own.ppf(u)) for other in distributions if other is not own], axis=0)

        return integrate.tanhsinh(others_below, 0, 1, minlevel=7, maxlevel=9).integral

    return [chance(own) for own in distributions]


def test_thompsons_probabilities_are_scipys_integrals():
    p = np.empty(3)
    for shapes in (
        [[1, 1], [2, 1], [1, 9]],
        [[0.1, 0.5], [300, 700], [1, 4]],
        [[1e6, 1e8], [1e4, 1e6], [1, 99]],
    ):
        beta_chances(np.array(shapes, dtype=float), p)
        assert p == pytest.approx(exact_chances([stats.beta(*pair) for pair in shapes]), abs=1e-5)
    for arms in ([[0, 1, 2.1], [1, 0.1, 12], [-3, 5, 400]], [[1e6, 1, 1e6], [1e6 + 1, 2, 3], [0, 1e3, 12]]):
        student_chances(*np.array(arms, dtype=float).T.copy(), p)
        assert p == pytest.approx(exact_chances([stats.t(df, m, s) for m, s, df in arms]), abs=1e-5)


@pytest.mark.parametrize("preset", ["kl_ucb", "beta_thompson", "exp3"])
def test_rewards_beyond_0_and_1_are_rescaled(preset):
    agents = [building.agent(preset, CONTEXTS, K) for _ in range(2)]
    for agent, rewards in zip(agents, (CLICKS, 40 * CLICKS - 35), strict=True):
        agent.fit(building.rounds(CONTEXTS, rewards)[:6].revealed(), 6)
    plain, scaled = (agent.decide(Offers(CONTEXTS[:1], agent.catalogue)) for agent in agents)
    np.testing.assert_allclose(scaled.probabilities, plain.probabilities, atol=1e-9)
    np.testing.assert_allclose(scaled.scores[0], 40 * CLICKS[:6].mean(axis=0) - 35)


def play_testbed(environment, policies, replications):
    """(replications, policies, T) rewards, pseudo-regrets, and whether the best arm was taken."""
    results = []
    for replication in range(replications):
        (rounds,) = environment.open(Cache(1), Streams(1, replication)).chunks
        played = [
            building.play(p, rounds.offers.contexts, rounds.rewards, seed=replication)[0] for p in policies
        ]
        means = rounds.expected[0]
        results.append(
            [rounds.rewards[np.arange(len(rounds)), np.array(played)], means.max() - means[played]]
        )
    rewards, regrets = np.swapaxes(results, 0, 1)
    return rewards, regrets, regrets == 0


def test_ucb1_has_its_known_regret_on_ten_bernoulli_arms():
    environment = CopulaSpec.model_validate(expand({"kind": "bernoulli_testbed", "T": 500}))
    regrets = play_testbed(environment, CLASSIC[:3], 200)[1].sum(axis=2).mean(axis=0)
    assert regrets[0] == pytest.approx(88, abs=2.5)
    assert regrets[2] < regrets[1] < regrets[0]


def test_the_bundled_testbed_gives_sutton_and_bartos_figure():
    """Section 2.3 of their second edition states greedy's figures and the best reward. The rest are read off."""
    config = Config.model_validate(yaml.safe_load(bundled_config("sutton-barto").read_text("utf-8")))
    rewards, regrets, optimal = play_testbed(config.environment, config.policies.values(), 600)
    assert (rewards + regrets).mean() == pytest.approx(1.54, abs=0.06)
    assert rewards[..., -100:].mean(axis=(0, 2)) == pytest.approx([1.0, 1.3, 1.38], abs=0.08)
    assert optimal[..., -100:].mean(axis=(0, 2)) == pytest.approx([1 / 3, 0.6, 0.8], abs=0.06)


def test_the_oracle_takes_the_best_expected_reward_and_is_no_rival(run):
    environment = {"T": 300, "d": 0, "reward": {"kind": "arms", "means": [0, 1, 0.5], "noise": 3}}
    config = {"environment": environment, "policies": ["oracle", "always:1", "always:2"], "replications": 3}
    summary = run(config | {"protocol": {"train": 100, "delay": 4}}).summary.set_index("policy")
    assert summary.final_pseudo_regret.to_dict() == {"oracle": 0, "always:1": 0, "always:2": 100}
    assert summary.final_regret["oracle"] == summary.final_regret["always:1"] > 0


def test_the_oracle_is_never_trained_started_cold_or_used_on_a_log(run, tmp_path):
    result = run(
        {
            "environment": {"kind": "table", "data": "wine", "T": 50},
            "policies": ["oracle", "random"],
            "replications": 2,
        }
    )
    assert result.summary.set_index("policy").final_regret["oracle"] == 0
    log = pd.DataFrame({"x": CONTEXTS[:, 0], "arm": np.arange(N) % 2, "y": CLICKS[:, 2]})
    for attempt in (
        lambda: result.policy("oracle"),
        lambda: Policy("oracle", arms=[0, 1]),
        lambda: cbandit.evaluate(
            log, action="arm", reward="y", propensity=0.5, policies=["oracle"], out=tmp_path
        ),
    ):
        with pytest.raises(InputError, match="only a mark"):
            attempt()


@pytest.mark.parametrize("preset", ["greedy", "exp3", "always:3"])
def test_initial_pulls_come_first_even_when_rewards_are_late(preset):
    spec, feedback = {"kind": preset, "initial_pulls": 3}, Feedback(delays=lambda n: np.full(n, 7))
    arms, chances, agent = building.play(spec, CONTEXTS, CLICKS, feedback, probabilities=True)
    assert (np.sort(arms[:12].reshape(3, K)) == np.arange(K)).all()
    assert chances[range(12), arms[:12]] == pytest.approx([1 / 4, 1 / 3, 1 / 2, 1] * 3)
    if preset == "always:3":
        assert (arms[12:] == 3).all()
    if preset == "greedy":
        taught = building.agent(preset, CONTEXTS, K)
        taught.update(building.pulled(CONTEXTS, arms[:-7], CLICKS))
        np.testing.assert_allclose(*(building.predict(a.model, CONTEXTS) for a in (taught, agent.agent)))


def test_initial_pulls_are_served_and_saved(tmp_path):
    policy = Policy({"model": "average", "rule": "greedy", "initial_pulls": 1}, arms=["a", "b", "c"], seed=1)
    policy.update(None, "a", 5)
    policy.save(tmp_path / "p")
    policy = Policy.load(tmp_path / "p")
    assert policy.choose().propensity == 0.5
    assert [policy.choose(available=arms)[:2] for arms in ("a", "a|c")] == [("a", 1), ("c", 1)]
    policy.update_many(pd.DataFrame({"action": ["b", "c"], "reward": [9, 1]}))
    assert policy.choose() == ("b", 1, {"a": 5, "b": 9, "c": 1})


def test_a_served_exp3_needs_and_uses_the_propensity():
    policy = Policy({"kind": "exp3", "rule": {"eta": 1}}, arms=["a", "b"], seed=1)
    with pytest.raises(InputError, match="propensity"):
        policy.update(None, "a", 0)
    policy.update(None, "a", 0, propensity=0.25)
    assert policy.choose()[:2] == ("b", pytest.approx(special.expit(4)))


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"model": "linear", "rule": "kl_ucb"}, "needs the model `average`"),
        ({"model": "average", "rule": "exp3"}, "importance_weighted"),
        ({"kind": "oracle", "initial_pulls": 1}, "initial_pulls"),
    ],
)
def test_parts_that_do_not_go_together_are_refused(policy, words):
    with pytest.raises(InputError, match=words):
        Policy(policy, arms=[0, 1])


PARTS = """
import numpy as np
class Ridge:
    def __init__(self, n_arms, n_features, ridge):
        self.V = np.tile(ridge * np.eye(n_features + 1), (n_arms, 1, 1))
        self.b = np.zeros((n_arms, n_features + 1))
    def predict(self, context):
        z = np.linalg.solve(self.V, x := np.append(context, 1))
        return (z * self.b).sum(axis=1), np.sqrt(z @ x)
    def update(self, context, arm, reward):
        self.V[arm] += np.outer(x := np.append(context, 1), x)
        self.b[arm] += reward * x
class Means(Ridge):
    def predict(self, context): return super().predict(context)[0]
def bound(mean, sd, round, factor): return np.eye(len(mean))[np.argmax(mean + np.sqrt(factor * np.log(round)) * sd)]
def first(mean): return 0
def beyond(mean): return len(mean)
"""


def test_a_users_model_or_rule_equals_the_built_in_one(write, run, tmp_path):
    file = write("parts.py", PARTS)
    model, rule = {"kind": "linear", "ridge": 2}, {"kind": "ucb", "alpha": "log"}
    own_model = {"python": f"{file}:Ridge", "params": {"ridge": 2}}
    own_rule = {"python": f"{file}:bound", "params": {"factor": 2}}
    policies = {
        "usual": {"model": model, "rule": rule},
        "model": {"model": own_model, "rule": rule},
        "rule": {"model": model, "rule": own_rule},
        "both": {"model": own_model, "rule": own_rule},
    }
    environment = {"T": 100, "K": 3, "d": 2, "reward": {"kind": "linear", "noise": 1}}
    config = {"environment": environment, "replications": 1, "protocol": {"train": 2, "batch": 2}}
    assert run(config | {"policies": policies}).summary.final_regret.nunique() == 1

    policy = Policy(policies["both"], arms=["a", "b", "c"], example=pd.DataFrame({"x": [0.5, 1.5, 4.1]}))
    policy.update({"x": 1}, "c", 9)
    policy.save(tmp_path / "p")
    with pytest.raises(InputError, match="allow_code"):
        Policy.load(tmp_path / "p")
    loaded = Policy.load(tmp_path / "p", allow_code=True)
    assert loaded.choose({"x": 1}, available="b|c")[:2] == ("c", 1)
    assert loaded.choose({"x": 2}) == policy.choose({"x": 2})
    bare = Policy({"model": "average", "rule": {"python": f"{file}:first"}}, arms=["a", "b"]).choose(
        available="b"
    )
    assert bare.action == "b" and math.isnan(bare.propensity)
    for part, name, words in (
        ("model", "Means", "needs standard deviations"),
        ("rule", "beyond", "returned 3"),
    ):
        own = {"python": f"{file}:{name}", "params": {"ridge": 1} if part == "model" else {}}
        with pytest.raises(RunError, match=words):
            run(config | {"policies": {"bad": policies["usual"] | {part: own}}})


def test_averages_and_initial_pulls_follow_items_by_id():
    spec = building.POLICIES.validate_python({"model": "average", "rule": "greedy", "initial_pulls": 1})
    first, later = (Catalogue(ids, items=True) for ids in (("a", "b"), ("new", "b", "a")))
    agents = [spec.build(replace(building.setup(CONTEXTS, 2), catalogue=c), RNG) for c in (first, later)]
    agents[0].update(Logged(Offers(CONTEXTS[:2], first), np.array([0, 1]), np.array([3.0, 1.0])))
    agents[1].restore(agents[0].saved())
    for agent in agents:
        choices = agent.decide(Offers(CONTEXTS[:2], later, np.array([[0, 1, 2], [1, 2, -1]])))
        assert choices.slots.tolist() == [0, 1] and choices.scores[0].tolist() == [0, 1, 3]
