"""Arms that have features and change every round: tables, the simulator, and the models' arithmetic."""

from copy import deepcopy
from dataclasses import replace

import building
import numpy as np
import pandas as pd
import pytest

from cbandit.agents.driver import Driver, Feedback
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.offers import NO_ARM, Catalogue, Logged, Offers, Rounds
from cbandit.core.prediction import Needs
from cbandit.core.streams import Streams
from cbandit.models.items.effects import add_errors, effects_at, new_effects, prior_variance, with_capacity
from cbandit.models.items.keys import keys_of
from cbandit.problems import named
from cbandit.problems.simulator.environment import CopulaSpec

ROLES = {"kind": "table", "round": "visit", "item": "sku", "reward": "paid"}
CHEAPEST = """
class Cheapest:
    def __init__(self, option_feature_names):
        self.price = option_feature_names.index("price")

    def choose(self, context, options, option_ids):
        self.chosen = option_ids[options[:, self.price].argmin()], options[:, self.price].min()
        return self.chosen[0]

    def update(self, context, reward, option_features, option_id):
        assert (option_id, option_features[self.price]) == self.chosen
"""


@pytest.fixture
def visits():
    """40 rounds of 2 to 4 options, whose rows are not adjacent."""
    rng = np.random.default_rng(0)
    rows = [
        {
            "visit": f"v{t}",
            "age": 20 + t % 7,
            "sku": f"s{sku}",
            "price": rng.uniform(1, 9),
            "paid": rng.normal(),
        }
        for t in range(40)
        for sku in rng.permutation(20)[: 2 + t % 3]
    ]
    return pd.DataFrame(rows).sample(frac=1, random_state=0, ignore_index=True)


def simulated(**keys):
    chunks = list(CopulaSpec.model_validate(named.expand(keys)).open(Cache(1), Streams(1, 1)).chunks)
    return replace(Rounds.joined(chunks), expected=np.concatenate([chunk.expected for chunk in chunks]))


def regret(spec, rounds):
    slots, _ = Driver(building.item_agent(spec, rounds.offers[:500]), Feedback()).play(rounds)
    return (rounds.best_expected - rounds.expected[np.arange(len(rounds)), slots]).sum()


def test_regret_on_a_long_table_is_against_the_best_option_offered(visits, run, write):
    visits["mean"] = visits["price"] % 1
    own = {"python": f"{write('own.py', CHEAPEST)}:Cheapest"}
    environment = ROLES | {"data": visits, "expected": "mean"}
    result = run({"environment": environment, "replications": 2, "policies": {"own": own}, "trace": True})
    rounds = visits.groupby("visit")
    cheapest = visits.loc[rounds["price"].idxmin()]
    for name, column in (("regret", "paid"), ("pseudo_regret", "mean")):
        np.testing.assert_allclose(
            result.replications[name], rounds[column].max().sum() - cheapest[column].sum()
        )
    assert "The context, which is the same within every round: age." in result.notes
    assert "The options' own columns: price." in result.notes
    trace = pd.read_csv(next(result.folder.glob("trace/*1.csv")))
    assert sorted(trace["action"]) == sorted(cheapest["sku"]) and "option:price" in trace


def test_realdata_plays_whole_rounds_with_every_default_policy(visits, cli, tmp_path):
    visits.to_csv(tmp_path / "visits.csv", index=False)
    arguments = "--round-by visit --item sku --reward paid --rounds 25 --keep-order --replications 1 --jobs 1"
    result = cli("realdata", "visits.csv", *arguments.split(), "--trace")
    assert result.exit_code == 0, result.output
    traces, offered = (
        list(tmp_path.glob("results/*/trace/*.csv")),
        set(zip(visits.visit, visits.sku, strict=True)),
    )
    assert len(traces) > 5
    for path in traces:
        assert set(zip(visits["visit"].unique()[:25], pd.read_csv(path)["action"], strict=True)) <= offered


def blanked(frame, rows, column):
    return frame.assign(**{column: frame[column].mask(rows)})


@pytest.mark.parametrize(
    ("spoil", "keys", "words"),
    [
        (
            lambda t: pd.concat([t, t[4:5]], ignore_index=True),
            {},
            r"row 121: .* already offers .* in row 6\.",
        ),
        (lambda t: blanked(t, t.index == 3, "visit"), {}, "row 5: the round is blank"),
        (lambda t: blanked(t, t.visit == t.visit[0], "sku"), {}, "row 2: the round 'v.*' offers no item"),
        (lambda t: blanked(t, t.duplicated("visit"), "paid"), {}, "this is a log"),
        (lambda t: t.assign(visit=t.index), {}, "no two rows share"),
        (lambda t: t.drop(columns=["sku", "price"]), {"item": None}, "nothing tells its options apart"),
        (lambda t: t, {"rewards": ["paid", "price"]}, "a row for each option"),
        (lambda t: t, {"target": "paid"}, "a row for each option"),
        (lambda t: t, {"T": 41}, "has 40"),
        (lambda t: t, {"item": "visit"}, "already the round"),
    ],
)
def test_a_bad_long_table_is_refused_with_its_row(spoil, keys, words, visits, run, tmp_path):
    spoil(visits).to_csv(tmp_path / "visits.csv", index=False)
    with pytest.raises(InputError, match=words):
        run({"environment": ROLES | {"data": str(tmp_path / "visits.csv")} | keys})


def test_a_round_that_lacks_a_reward_is_dropped_whole_and_a_leak_is_named(visits, run):
    table = blanked(visits.assign(score=visits["paid"] * 2), visits.index == 7, "paid")
    result = run({"environment": ROLES | {"data": table}, "replications": 1, "policies": ["random"]})
    notes = " ".join(result.notes)
    assert "1 of 40" in notes and "39 rounds" in notes and "'score' alone all but gives" in notes


def test_a_wide_table_with_expected_rewards_has_pseudo_regret(run):
    table = pd.DataFrame(np.random.default_rng(0).random((30, 5)), columns=["x", "a", "b", "ma", "mb"])
    environment = {"kind": "table", "data": table, "rewards": ["a", "b"], "expected": ["ma", "mb"]}
    result = run({"environment": environment, "replications": 1, "policies": ["always:a"]})
    assert result.replications["pseudo_regret"].item() == pytest.approx((table.mb - table.ma).clip(0).sum())
    assert "Standardised: x." in result.notes


def test_items_are_offered_evenly_and_only_while_they_live():
    offered = simulated(T=5000, K=10, d=1, items={"offered": 4, "lifetime": 100}).offers.offered
    ages = offered - np.arange(5000)[:, None] // 10
    assert (np.diff(np.sort(offered), axis=1) > 0).all() and (ages.min(), ages.max()) == (0, 9)
    np.testing.assert_allclose(np.bincount(ages.ravel()) / 5000, 0.4, atol=0.03)


@pytest.mark.parametrize("appeal", [0, 0.5])
def test_the_linear_reward_is_bilinear_but_for_each_items_appeal(appeal):
    rounds = simulated(T=200, K=300, d=2, items={"offered": 5, "features": 3, "appeal": appeal})
    x = np.column_stack([rounds.offers.contexts, np.ones(200)])
    products = np.einsum("nj,nwk->nwjk", x, rounds.offers.option_features).reshape(1000, 9)
    theta, (squares,), *_ = np.linalg.lstsq(products, rounds.expected.ravel())
    assert np.sqrt(squares / 1000) == pytest.approx(appeal, abs=0.06)
    assert appeal or np.linalg.norm(theta) == pytest.approx(1)


@pytest.mark.parametrize(("name", "mean"), [("h1", 0.5), ("h2", 20), ("h3", np.exp(-9 / 40))])
def test_the_curved_problems_have_their_means(name, mean):
    rounds = simulated(kind=name, T=2000)
    assert rounds.offers.options.shape == (2000, 4, 20)
    assert rounds.expected.mean() == pytest.approx(mean, rel=0.15)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"K": 20_000, "items": "fresh"}, "at most 10,000"),
        ({"K": 5, "items": {"offered": 6}}, "at most 5"),
        ({"K": 5000, "T": 10**6, "items": {"offered": 5, "lifetime": 100}}, "the limit is 1,000,000"),
        ({"items": "fresh", "reward": "beta"}, "for fixed arms"),
        ({"items": "fresh", "drift": "switch"}, "no next arm"),
    ],
)
def test_a_simulation_past_the_limits_is_refused(keys, words, run):
    with pytest.raises(InputError, match=words):
        run({"environment": keys})


def test_nothing_that_is_saved_grows_with_the_catalogue(run):
    environment = {"T": 300, "K": 100_000, "d": 2, "items": {"offered": 30, "features": 2}}
    protocol = {"train": 5, "delay": 7}
    config = {"environment": environment, "protocol": protocol, "policies": ["linucb", "auto", "random"]}
    result = run(config | {"replications": 1})
    linucb, auto, random = result.replications["pseudo_regret"]
    assert max(linucb, auto) < random / 4
    assert sum(path.stat().st_size for path in result.folder.rglob("*.json")) < 100_000


@pytest.mark.parametrize("ridge", [2, 0])
def test_linucb_is_the_textbooks_after_many_rounds_with_delays(ridge):
    rounds = building.item_world(20_000, width=3)
    spec = {"model": {"kind": "linear", "features": "interaction", "ridge": ridge}, "rule": "ucb"}
    agent, rows = building.item_agent(spec, rounds.offers), np.arange(len(rounds))
    slots, _ = Driver(agent, Feedback(delays=lambda n: (rows % 3) * (rows < 19_990))).play(rounds)
    x = np.column_stack([rounds.offers.contexts, np.ones(len(rounds))])
    features = np.einsum("nj,nwk->nwjk", x, rounds.offers.option_features).reshape(len(rounds), 3, -1)
    chosen = features[rows, slots]
    inverse = np.linalg.inv(ridge * np.eye(6) + chosen.T @ chosen)
    mean, sd, root, *_ = agent.model.predict(rounds.offers[:30], Needs(sd=True, joint=True))
    first = features[:30, :2]
    np.testing.assert_allclose(
        mean[:, :2], first @ inverse @ chosen.T @ rounds.rewards[rows, slots], atol=1e-6
    )
    np.testing.assert_allclose(root[:, :2] @ root[:, :2].mT, first @ inverse @ first.mT, atol=1e-9)
    np.testing.assert_allclose(sd[:, :2] ** 2, np.einsum("nwi,ij,nwj->nw", first, inverse, first), rtol=1e-5)


@pytest.mark.parametrize("spread", [0, 1 / 3, 1])
def test_ids_effects_are_shrunk_means_and_their_variance_is_learned(spread):
    rng = np.random.default_rng(0)
    keys, ids = keys_of(building.catalogue(300)), rng.integers(300, size=9000)
    errors = 5 * (rng.normal(0, spread, 300)[ids] + rng.standard_normal(9000))
    effects = new_effects()
    for part in np.split(np.arange(9000), 9):
        effects = with_capacity(effects, 300)
        add_errors(effects, keys[ids[part]], errors[part], np.ones(1000))
    variance = prior_variance(effects)
    assert variance == pytest.approx(spread**2, abs=0.005)
    means, variances = effects_at(effects, keys)
    np.testing.assert_allclose(means, np.bincount(ids, errors) / (np.bincount(ids) + 1 / variance))
    np.testing.assert_allclose(variances, 25 / (np.bincount(ids) + 1 / variance), rtol=0.1)


SPARSE = {"model": {"kind": "sparse_gp", "inducing": 5}, "rule": "ucb"}


@pytest.mark.parametrize("spec", ["linucb", "lints", "auto", SPARSE])
def test_ids_tell_apart_items_whose_features_do_not(spec):
    offers = building.item_world(500, n_items=20).offers
    offers = replace(offers, catalogue=replace(offers.catalogue, features=np.ones((20, 2))))
    expected = np.random.default_rng(0).standard_normal(20)[offers.arms]
    rounds = Rounds(offers, np.random.default_rng(1).normal(expected, 0.3), expected)
    assert regret(spec, rounds) < regret("random", rounds) / 5


@pytest.mark.parametrize("spec", ["linucb", "lints", "greedy", "lin_full_post"])
def test_linear_presets_cross_the_option_with_the_context(spec):
    offers = building.item_world(400).offers
    expected = offers.option_features[..., 0] * offers.contexts[:, :1]
    rounds = Rounds(offers, np.random.default_rng(1).normal(expected, 0.1), expected)
    assert regret(spec, rounds) < regret("context_free", rounds) / 4


def test_the_textbooks_features_need_no_arm_features_where_there_are_items(run):
    policies = {
        "own": {"model": {"kind": "linear", "features": "arm_features"}, "rule": "ucb"},
        "random": "random",
    }
    result = run(
        {"environment": {"T": 300, "d": 0, "items": "fresh"}, "replications": 1, "policies": policies}
    )
    own, random = result.replications["pseudo_regret"]
    assert own < random / 4


def test_thompson_sampling_draws_for_an_items_own_effect():
    """The options' features are equal, so a draw of the weights alone would always pick the same one."""
    shop = Catalogue(tuple(map(str, range(20))), np.ones((20, 1)), ("a",), items=True)
    offers = Offers(np.zeros((400, 1)), shop, np.tile([0, 1, NO_ARM], (400, 1)))
    agent = building.item_agent({"model": "linear", "rule": "thompson"}, offers)
    agent.update(Logged(offers[:2], np.array([0, 1]), np.array([0.1, 0.0])))
    assert 0.3 < agent.decide(offers).slots.mean() < 0.6


def test_auto_learns_a_curve_beside_a_large_context_effect_and_heavy_tails():
    rng, offers = (
        np.random.default_rng(0),
        simulated(T=1200, K=8, d=3, items={"kind": "fresh", "features": 4}).offers,
    )
    x, a = offers.contexts[:, None], offers.options
    expected = 4 * a[..., 0] * a[..., 1] + 10 * np.sin(4 * x[..., 0])
    rounds = Rounds(offers, expected + 0.3 * rng.standard_t(2, expected.shape), expected)
    assert regret("auto", rounds) < min(regret("linucb", rounds), regret("random", rounds)) / 3


def test_autos_choices_do_not_depend_on_the_rewards_unit_or_origin():
    rounds = building.item_world(100)
    assert regret("auto", replace(rounds, rewards=1e6 + 1024 * rounds.rewards)) == pytest.approx(
        regret("auto", rounds), rel=0.05
    )


def test_auto_uses_the_features_of_fixed_arms(run):
    reward = {"kind": "linear", "features": "interaction", "arm_features": {"random": 3}}
    environment = {"T": 400, "K": 150, "d": 3, "reward": reward}
    result = run({"environment": environment, "replications": 1, "policies": ["auto", "random"]})
    auto, random = result.replications["pseudo_regret"]
    assert auto < random / 8  # trying each arm once would cost 150 / 400 of random's


def test_auto_loses_little_to_arm_features_that_say_nothing_and_is_saved_with_them():
    contexts, expected = building.linear_world(600, 20, 3, noise=0)
    plain = building.rounds(contexts, np.random.default_rng(1).normal(expected, 0.3), expected)
    shop = replace(plain.offers.catalogue, features=np.random.default_rng(2).standard_normal((20, 2)))
    rounds = replace(plain, offers=Offers(contexts, shop))
    assert regret("auto", rounds) < 1.7 * regret("auto", plain)

    agent, restored = (building.item_agent("auto", rounds.offers, seed) for seed in (0, 1))
    agent.fit(rounds[:13].revealed(), 13)
    restored.restore(deepcopy(agent.saved()))
    np.testing.assert_array_equal(*(Driver(a, Feedback()).play(rounds[13:60])[0] for a in (agent, restored)))
