"""`cbandit.Policy`: single decisions, frames, saving and threads."""

import json
import multiprocessing
import threading
import time
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import cbandit
from cbandit import InputError, Policy
from cbandit.agents.presets import PRESETS
from cbandit.core.cache import Cache
from cbandit.serving import file as archive
from cbandit.serving.definition import read_settings

ARMS = ["mail", "call", "none"]
OSLO = {"age": 31, "city": "Oslo"}


def people(n, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"age": rng.integers(18, 80, n), "city": rng.choice(["Oslo", "Lima", "Pune"], n)})


def best(rows):
    return np.where(rows.city == "Oslo", "mail", np.where(rows.age > 50, "call", "none"))


def log(n=600, seed=0):
    rows = people(n, seed).assign(action=np.random.default_rng(seed + 1).choice(ARMS, n))
    return rows.assign(reward=(rows.action == best(rows)) * 1)


def taught(spec="linucb", n=600, **options):
    policy = Policy(spec, arms=ARMS, example=people(200), **{"seed": 1} | options)
    policy.update_many(log(n).assign(propensity=1 / 3), propensity="propensity")
    return policy


def play(policy, rows):
    made = []
    for context, answer in zip(rows.to_dict("records"), best(rows), strict=True):
        made.append(decision := policy.choose(context))
        policy.update(context, decision.action, decision.action == answer, propensity=decision.propensity)
    return [(decision.action, pytest.approx(decision.propensity)) for decision in made]


def test_linucb_gives_the_textbook_choice_and_scores():
    rows, example = log(80), people(200)
    policy = taught(n=80)

    def phi(age, city):
        return np.array(
            [(age - example.age.mean()) / example.age.std(ddof=0), *(city == np.unique(example.city)), 1]
        )

    means, bounds, x = {}, {}, phi(**OSLO)
    for arm, own in rows.groupby("action"):
        design = np.array([phi(row.age, row.city) for row in own.itertuples()])
        inverse = np.linalg.inv(np.eye(5) + design.T @ design)
        means[arm] = x @ inverse @ design.T @ own.reward
        bounds[arm] = means[arm] + np.sqrt(x @ inverse @ x)
    assert policy.choose(OSLO) == (max(bounds, key=bounds.get), 1.0, pytest.approx(means))
    assert policy.choose(OSLO, available=["none", "call"]).scores == pytest.approx(
        {arm: means[arm] for arm in ("call", "none")}
    )


@pytest.mark.parametrize("preset", [name for name in PRESETS if name not in ("uplift", "tree", "oracle")])
def test_every_preset_learns_and_carries_on_from_a_file(preset, tmp_path):
    unbroken = taught(preset, 200)
    unbroken.save(tmp_path / "p")
    loaded = Policy.load(tmp_path / "p", seed="saved")
    assert play(loaded, people(40, 5)) == play(unbroken, people(40, 5))
    assert loaded.rounds == 240
    if read_settings(preset, Cache(0)).contextual:
        new = people(200, 6)
        assert np.mean(loaded.choose_many(new).action == best(new)) > 0.75


@pytest.mark.parametrize("transform", ["standardize", "ranks", "whiten", "vine", "mixture", "flow"])
def test_a_transform_is_saved_and_applied(transform, tmp_path):
    """The encoding standardises numbers by itself, so it takes a category to show what `standardize` does."""
    numbers = np.random.default_rng(0).lognormal(size=(99, 2)) @ [[1, 1], [0, 1]]
    example = pd.DataFrame(numbers, columns=["a", "b"]).assign(city=people(99).city)
    context, scores = {"a": 1.5, "b": 9, "city": "Oslo"}, []
    for name in (transform, "none"):
        spec = {"kind": "greedy", "transform": name, "model": {"ridge": 30}}
        policy = Policy(spec, arms=[0, 1], example=example[:60].round(3), seed=0)
        policy.update_many(
            example.assign(action=example.index % 2, reward=example.a + 5 * (example.city == "Oslo"))
        )
        scores.append(policy.choose(context).scores)
        policy.save(tmp_path / "p")
        assert Policy.load(tmp_path / "p").choose(context).scores == scores[-1]
    assert scores[0] != pytest.approx(scores[1], abs=0.05)


@pytest.mark.parametrize("available", [None, ["call", "none"]])
def test_propensities_are_true_with_exploring(available):
    policy = taught("lints", 12, explore=0.3)
    single = pd.DataFrame(
        [policy.choose(OSLO, available)[:2] for _ in range(2500)], columns=["action", "propensity"]
    )
    for made in (single, policy.choose_many(pd.DataFrame([OSLO] * 2500), available)):
        stated = made.groupby("action").propensity.mean()
        assert set(stated.index) == set(available or ARMS) and stated.sum() == pytest.approx(1)
        np.testing.assert_allclose(made.action.value_counts(normalize=True)[stated.index], stated, atol=0.035)


def test_each_row_has_its_own_available_arms():
    rows = pd.DataFrame([OSLO] * 3, index=[7, 7, 2]).assign(
        open=["call", "none | mail", ["none"]], action="old"
    )
    chosen = taught().choose_many(rows, available="open", scores=True)
    assert chosen.new_action.tolist() == ["call", "mail", "none"]
    assert chosen["score:mail"].isna().tolist() == [True, False, True]
    pd.testing.assert_frame_equal(chosen[list(rows)], rows)


def test_outcomes_may_come_late_and_in_any_order():
    shuffled = Policy("linucb", arms=ARMS, example=people(200))
    for row in log().sample(frac=1, random_state=0).to_dict("records"):
        shuffled.update(row, row["action"], row["reward"])
    assert shuffled.choose(OSLO).scores == pytest.approx(taught().choose(OSLO).scores)


def test_lower_may_be_better_and_arms_may_cost():
    policy = Policy("greedy", arms=[1, 2, 3], minimize=True, costs={2: 5})
    for arm, days in [(1, 6), ("2", 3), (3.0, 7)] * 99:
        policy.update(None, arm, days)
    assert policy.choose() == (1, 1, pytest.approx({1: 6, 2: 8, 3: 7}, abs=0.05))
    assert policy.choose(available=[2, 3]) == (3, 1, pytest.approx({2: 8, 3: 7}, abs=0.05))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.choose({"age": 3}), "no column 'city'"),
        (lambda p: p.choose([31, "Oslo"]), "A context is a dict"),
        (lambda p: p.choose(OSLO, available=[]), "No arm is available"),
        (lambda p: p.update(OSLO, "mali", 1), "Did you mean 'mail'"),
        (lambda p: p.update(OSLO, "post", 1), "no arm 'post'"),
        (lambda p: p.update(OSLO, "mail", float("nan")), "not a number"),
        (lambda p: p.update(OSLO, "mail", 0.5), "needs 0 or 1"),
        (lambda p: p.update(OSLO, "mail", 1, propensity=0), r"\(0, 1\]"),
        (lambda p: p.update_many(log().assign(reward=[1] * 599 + [None])), "row 599: the reward is missing"),
        (lambda p: p.update_many(log().assign(age=[1] * 599 + ["old"])), "row 599: 'old' is not a number"),
        (
            lambda p: p.update_many(log().assign(action=["mail"] * 599 + ["post"])),
            "row 599: .* no arm 'post'",
        ),
    ],
)
def test_bad_input_is_named_and_teaches_nothing(call, message, monkeypatch):
    monkeypatch.setattr("cbandit.serving.options._VALUES_AT_ONCE", 700)
    policy = taught({"model": "logistic", "rule": "ucb"})
    before = policy.choose(OSLO)
    with pytest.raises(InputError, match=message):
        call(policy)
    assert (policy.choose(OSLO), policy.rounds) == (before, 600)


def test_an_example_may_list_each_value_once_and_no_context_is_ignored_in_silence():
    example = pd.DataFrame({"age": range(20, 28), "city": list("abcdefgh"), "customer_id": range(8)})
    with pytest.warns(UserWarning, match="ignore 'customer_id'"):
        assert Policy("linucb", arms=ARMS, example=example).columns == ["age", "city"]
    with pytest.raises(InputError, match="no `example`"):
        Policy("linucb", arms=ARMS).choose(OSLO)
    assert Policy("context_free", arms=ARMS).choose(OSLO).action in ARMS


def test_threads_lose_no_outcome():
    policy = Policy("linucb", arms=ARMS, example=people(200))

    def serve(row):
        assert policy.choose(row).action in ARMS
        policy.update(row, row["action"], row["reward"])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, log(3000).to_dict("records")))
    assert policy.choose(OSLO).scores == pytest.approx(taught(n=3000).choose(OSLO).scores)


def test_loaded_policies_and_forked_ones_draw_apart(tmp_path):
    taught("random").save(tmp_path / "p")

    def draws(policy):
        return [policy.choose(OSLO).action for _ in range(40)]

    assert draws(Policy.load(tmp_path / "p")) != draws(Policy.load(tmp_path / "p"))
    assert draws(Policy.load(tmp_path / "p", seed=3)) == draws(Policy.load(tmp_path / "p", seed=3))
    parent = Policy.load(tmp_path / "p")
    assert in_a_fork(lambda: draws(parent)) != draws(parent)
    seeded = Policy.load(tmp_path / "p", seed=3)
    assert in_a_fork(lambda: draws(seeded)) == draws(seeded)


def in_a_fork(call):
    """What a call returns in a forked child. It fails if the child hangs."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(call()), daemon=True)
    with warnings.catch_warnings(action="ignore"):  # about forking with threads
        child.start()
    try:
        assert ours.poll(30), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


def test_a_fork_during_another_threads_choice_does_not_hang():
    has_begun = threading.Event()

    class Slow:
        def choose(self, context):
            has_begun.set()
            time.sleep(0.2)
            return 0

        def update(self, context, arm, reward): ...

    policy = Policy(Slow, arms=ARMS)
    (thread := threading.Thread(target=policy.choose)).start()
    has_begun.wait()
    assert in_a_fork(lambda: policy.choose().action) == "mail"
    thread.join()


def rewritten(path, change):
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    header = json.loads(members["policy.json"])
    change(header)
    with zipfile.ZipFile(path, "w") as new:
        for name, content in (members | {"policy.json": json.dumps(header)}).items():
            new.writestr(name, content)


def test_a_damaged_foreign_newer_or_oversized_file_is_refused(tmp_path, monkeypatch):
    taught("auto", 50).save(path := tmp_path / "p")
    content = path.read_bytes()
    middle = len(content) // 2
    for bad, message in [
        (content[:middle], "is damaged"),
        (content[:middle] + b"damaged!" * 5 + content[middle + 40 :], "is damaged"),
        (b"age,city\n", "not a saved policy"),
        (b"", "not a saved policy"),
    ]:
        path.write_bytes(bad)
        with pytest.raises(InputError, match=message):
            Policy.load(path)
    for change, message in [
        (lambda header: header.update(format=3), "needs a newer cbandit"),
        (lambda header: header["definition"]["encoder"]["parts"].pop(), "is damaged"),
        (lambda header: header.pop("agent"), "lacks 'agent'"),
    ]:
        path.write_bytes(content)
        rewritten(path, change)
        with pytest.raises(InputError, match=message):
            Policy.load(path)
    monkeypatch.setattr(archive, "usable_memory", lambda: 1e6)
    with pytest.raises(InputError, match="too large"):
        Policy.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    taught().save(tmp_path / "p")
    monkeypatch.setattr(np, "save", lambda *given, **named: signal_interrupt())
    with pytest.raises(KeyboardInterrupt):
        taught(n=5).save(tmp_path / "p")
    assert Policy.load(tmp_path / "p").rounds == 600 and len(list(tmp_path.iterdir())) == 1


def signal_interrupt():
    raise KeyboardInterrupt


COUNTER = """
import pathlib
import numpy as np
pathlib.Path(__file__).with_suffix(".ran").touch()

class Counter:
    def __init__(self, n_arms, n_features, rng):
        self.rng, self.wins, self.seen = rng, np.ones(n_arms), {(0, "a"): {1}}
    def choose(self, context):
        return int(self.rng.choice(len(self.wins), p=self.wins / self.wins.sum()))
    def update(self, context, arm, reward):
        self.wins[arm] += reward
"""


def test_a_users_class_is_saved_and_its_code_runs_only_if_allowed(write, tmp_path):
    policy = taught({"python": f"{write('old/mine.py', COUNTER)}:Counter"})
    policy.save(tmp_path / "old/p")
    (tmp_path / "old/mine.ran").unlink()
    moved = (tmp_path / "old").rename(tmp_path / "new")
    with pytest.raises(InputError, match="allow_code=True"):
        Policy.load(moved / "p")
    assert not (moved / "mine.ran").exists()
    loaded = Policy.load(moved / "p", seed="saved", allow_code=True)
    assert loaded.choose_many(people(30)).action.equals(policy.choose_many(people(30)).action)
    write("new/mine.py", COUNTER + "# edited")
    with pytest.warns(UserWarning, match="has changed"):
        Policy.load(moved / "p", allow_code=True)


def test_a_file_cannot_hide_the_code_that_it_names(tmp_path):
    taught().save(tmp_path / "p")
    rewritten(tmp_path / "p", lambda header: header["definition"].update(settings={"python": "this:s"}))
    with pytest.raises(InputError, match="names Python code"):
        Policy.load(tmp_path / "p")


class ByAge:
    told = None

    def __init__(self, arm_names, feature_names, horizon, limit=99):
        ByAge.told = {"arms": arm_names, "features": feature_names, "horizon": horizon, "updates": []}
        self.limit = limit

    def choose(self, row):
        return [0.1, 0.9] if row["age"] > self.limit else [0.9, 0.1]

    def update(self, x, a, r, *, propensity, round):
        self.told["updates"].append((round, a, r, propensity))


@pytest.mark.parametrize("kind", ["table", "twin"])
def test_a_users_class_gets_what_its_signature_names(run, kind):
    rows = people(200).assign(plan=lambda rows: np.where(rows.age > 34, "senior", "junior"))
    policies = {"mine": {"python": f"{__name__}:ByAge", "params": {"limit": 34}}}
    table = {"kind": kind, "data": rows, "target": "plan", "T": 150}
    result = run({"replications": 1, "environment": table, "protocol": {"delay": 3}, "policies": policies})
    told = ByAge.told
    assert (told["arms"], told["features"][0], told["horizon"]) == (["junior", "senior"], "age", 150)
    assert [update[0] for update in told["updates"]] == list(range(1, 148))
    agreement = np.mean(
        [propensity == (0.9 if reward else 0.1) for _, _, reward, propensity in told["updates"]]
    )
    assert agreement >= (1 if kind == "table" else 0.95)
    served = result.policy("mine").choose_many(pd.DataFrame({"city": "Lima", "age": ["34", "35"]}))
    assert ((served.action == ["junior", "senior"]) == (served.propensity == 0.9)).all()


def test_a_class_keeps_its_own_default_for_a_name_that_could_be_filled_in():
    class Patient(ByAge):
        def __init__(self, k, d, generator, horizon=100, arm_names=None):
            ByAge.told = (k, d, horizon, arm_names)

    Policy(Patient, arms=ARMS, example=people(50), horizon=7)
    assert ByAge.told == (3, 4, 100, ARMS)


def test_a_run_on_a_frame_keeps_it_for_its_policy_and_shows_in_a_notebook(tmp_path):
    rows = log(900).assign(days=lambda rows: 5 - 3 * rows.pop("reward"))
    rows["action"] = rows.action.replace("none", "<b>none")
    options = {"policies": ["greedy"], "out": tmp_path, "jobs": 1, "report": False}
    result = cbandit.evaluate(
        rows, action="action", reward="days", minimize=True, costs={"mail": 1}, **options
    )
    decision = result.policy(explore=0.3, seed=1).choose(OSLO, available=["mail"])
    assert result.winner == "greedy"
    assert decision == ("mail", 1, pytest.approx({"mail": 3}, abs=0.1))
    assert "&lt;b&gt;none" in result._repr_html_() and "<b>" not in result._repr_html_()
    with pytest.raises(InputError, match="data frame"):
        cbandit.load(result.folder).policy()


def test_an_example_that_lists_each_rows_arms_has_no_such_feature():
    rows = people(40).assign(available=["a|b", "c"] * 20)
    policy = Policy("linucb", arms=["a", "b", "c"], example=rows, seed=1)
    assert "available" not in policy.columns
    assert policy.choose_many(rows).action.eq("c").tolist() == [False, True] * 20
    assert list(policy.choose(rows.iloc[0]).scores) == ["a", "b"]
