"""A deployment, and learning from its database. tests/servers runs `OnAnyDatabase` on PostgreSQL too."""

import hashlib
import os
import shutil
import sqlite3
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deploying import ARMS, EXAMPLE, cold, scores, serve, sql

import cbandit
from cbandit import DataWarning, InputError, LogUnavailable, Policy
from cbandit.agents.agent import Agent
from cbandit.deployment import live as live_module
from cbandit.deployment import reading, reloading, schema
from cbandit.deployment.database import open_database
from cbandit.deployment.waiting import read_wait

VISITOR = EXAMPLE[0]
CATALOGUE = [{"sku": f"s{n}", "price": 10.0 + 3 * n, "kind": "ab"[n % 2]} for n in range(12)]


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'decisions.db'}"


@pytest.fixture
def deploy(url, tmp_path, monkeypatch):
    """Save a policy as shop.cbandit in the current folder, and deploy it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reloading, "POLL_SECONDS", 0.01)
    with ExitStack() as stack:

        def start(policy=None, **options):
            (policy or cold()).save("shop.cbandit")
            return stack.enter_context(cbandit.Deployment("shop.cbandit", url, **options))

        yield start


def soon(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def backdate(url, id, **age):
    """Make a decision older, as if it had been made earlier and had taken this long to arrive."""
    with closing(open_database(url)) as database, database.connect() as connection:
        row = schema.decisions.update().where(schema.decisions.c.id == id)
        connection.execute(row.values(time=datetime.now(UTC) - timedelta(**age)))


def rewarded(live, **arguments):
    id = live.choose(VISITOR, **arguments).id
    live.reward(id, 1)
    return id


class OnAnyDatabase:
    def test_an_update_learns_what_the_users_own_log_would_teach(self, deploy, url, monkeypatch):
        monkeypatch.setattr(reading, "_ROWS_AT_ONCE", 7)
        live = deploy(cold(costs={"call": 0.1}))
        rows = serve(live, 30) + serve(live, 20, seed=1, available=ARMS[:2])
        from_log = cold(costs={"call": 0.1})
        from_log.update_many(rows)
        policy = Policy.load("shop.cbandit")
        assert cbandit.update(policy, url, wait="0s") == 50
        np.testing.assert_allclose(scores(policy), scores(from_log))
        logged = cbandit.read_decisions(url)
        pd.testing.assert_frame_equal(logged[list(rows[0])].fillna(0.0), pd.DataFrame(rows))
        assert logged["available"].tolist() == [None] * 30 + [ARMS[:2]] * 20

    def test_each_decision_is_learned_once_also_by_a_restored_file(self, deploy, url, cli):
        live = deploy()
        update = ["update", "shop.cbandit", url, "--wait", "0s", "--output", "shop.cbandit"]
        rows = serve(live, 25)
        assert cli(*update).exit_code == 0
        shutil.copy("shop.cbandit", "older.cbandit")
        rows += serve(live, 25, seed=1)
        assert cli(*update).exit_code == 0
        assert "nothing to learn" in cli(*update).stderr
        assert Policy.load("shop.cbandit").rounds == 50

        shutil.copy("older.cbandit", "shop.cbandit")
        rows += serve(live, 10, seed=2)
        assert cli(*update, "--frozen", "served.cbandit").exit_code == 0
        from_log = cold()
        from_log.update_many(rows)
        np.testing.assert_allclose(scores(Policy.load("served.cbandit")), scores(from_log))
        assert cli(*update, "--again").exit_code == 0
        assert Policy.load("shop.cbandit").rounds == 120

    def test_batches_that_only_look_alike_are_both_learned(self, deploy, url):
        live = deploy(Policy("always:mail", arms=ARMS))
        policy = Policy("ucb1", arms=ARMS)
        for _ in range(2):
            for _ in range(25):
                live.reward(live.choose().id, 1)
            cbandit.update(policy, url, wait=0)
        assert policy.rounds == 50

    def test_the_wait_leaves_young_decisions_and_no_straggler_is_missed(self, deploy, url):
        live = deploy()
        policy = cold()
        young, old = rewarded(live), rewarded(live)
        backdate(url, young, days=2)
        backdate(url, old, days=4)
        assert cbandit.update(policy, url, wait="3d") == 1
        backdate(url, rewarded(live), days=9)
        assert cbandit.update(policy, url, wait="1w") == 1
        assert cbandit.update(policy, url, wait="3d") == 0
        assert cbandit.update(policy, url, wait=timedelta(days=1)) == 1
        assert policy.rounds == 3
        assert cbandit.update(cold(), url, wait="3d") == 2  # another policy has its own cursor

    def test_rewards_that_come_twice_or_late_or_for_no_decision(self, deploy, url):
        live = deploy()
        first, second, third = (live.choose(VISITOR).id for _ in range(3))
        assert [live.reward(first, "yes"), live.reward(uuid.UUID(first), 5)] == ["recorded", "duplicate"]
        policy = cold()
        cbandit.update(policy, url, wait=0)
        assert [live.reward(second, 2), live.reward(second, 3)] == ["late", "duplicate"]
        with pytest.warns(DataWarning, match="1 reward came for decisions that had been learned"):
            assert cbandit.update(policy, url, wait=0) == 0
        for id in (str(uuid.uuid7()), None, "'; DROP TABLE cbandit_rewards; --\0"):
            with pytest.raises(InputError, match="decision"):
                live.reward(id, 1)
        with pytest.raises(InputError, match="not a number"):
            live.reward(third, float("nan"))
        np.testing.assert_equal(cbandit.read_decisions(url)["reward"].to_numpy(), [1, 2, np.nan])

    def test_decisions_with_no_reward_at_all_are_refused_and_kept(self, deploy, url, cli):
        live = deploy()
        ids = [live.choose(VISITOR).id for _ in range(3)]
        update = ["update", "shop.cbandit", url, "--wait", "0", "--output", "new.cbandit"]
        refused = cli(*update, "--missing-reward", "0")
        assert refused.exit_code == 2 and "None of the 3 decisions" in refused.stderr
        assert live.reward(ids[0], 1) == "recorded"
        assert cli(*update).exit_code == 0
        assert Policy.load("new.cbandit").rounds == 3

    def test_a_policy_that_minimises_must_be_told_the_missing_reward(self, deploy, url, cli):
        live = deploy(Policy("greedy", arms=ARMS, minimize=True))
        live.reward(live.choose(available="mail").id, 2)
        live.choose(available=iter(["call"]))
        update = ["update", "shop.cbandit", url, "--wait", "0", "--output", "new.cbandit"]
        for command in (update, ["evaluate", url, "--wait", "0"]):
            refused = cli(*command)
            assert refused.exit_code == 2 and "--missing-reward" in refused.stderr
        assert cli(*update, "--missing-reward", 30).exit_code == 0
        by_hand = Policy("greedy", arms=ARMS, minimize=True)
        by_hand.update(None, "mail", 2)
        by_hand.update(None, "call", 30)
        assert Policy.load("new.cbandit").choose().scores == pytest.approx(by_hand.choose().scores)

    def test_untidy_contexts_are_kept_and_learned_as_they_were_seen(self, deploy, url):
        live = deploy(cold(arms=[0, 1, 2]))
        others = {"action": "x", "reward": 9, "time": date(2026, 1, 2), "note": "a\0'", "tags": {"a": [1]}}
        contexts = [
            {"age": np.float32(31.5), "city": "Oslo", "available": "1|2"} | others,
            {"AGE": Decimal("40"), "City": None, (1, 2): np.array([1.0, np.inf])},
            {"age": float("nan"), "city": np.str_("Rome"), "when": pd.NaT},
            {"age": "44", "city": pd.NA},
            pd.Series({"age": np.int64(60), "city": "Rome"}),
        ]
        by_hand = cold(arms=[0, 1, 2])
        for reward, context in enumerate(contexts):
            decision = live.choose(context)
            live.reward(decision.id, reward)
            by_hand.update(context, decision.action, reward, decision.propensity)
        policy = cold(arms=[0, 1, 2])
        cbandit.update(policy, url, wait=0)
        np.testing.assert_allclose(scores(policy), scores(by_hand))
        first = cbandit.read_decisions(url).iloc[0]
        assert first[list(others)].tolist() == ["x", 9, "2026-01-02", "a\0'", {"a": [1]}]
        assert first["logged_action"] in (1, 2) and first["logged_available"] == ["1", "2"]

    @pytest.mark.parametrize("change", [0.0, 0.5])
    def test_items_are_learned_with_the_features_that_they_had(self, deploy, url, change):
        def fresh():
            return cold(arms=None, items=CATALOGUE, item="sku")

        live = deploy(fresh())
        by_hand = fresh()
        for n, context in enumerate(EXAMPLE[:24]):
            on_sale = [*CATALOGUE[n % 5 :][:4], {"sku": "new", "price": 20.0, "kind": "a"}]
            items = [item | {"price": item["price"] + change * n} for item in on_sale]
            call = [{"items": items}, {"items": pd.DataFrame(items)}, {"available": ["s1", "s7"]}, {}][n % 4]
            decision = live.choose(context, **call)
            live.reward(decision.id, n % 3)
            by_hand.update(context, decision.action, n % 3, decision.propensity, **call)
        policy = fresh()
        cbandit.update(policy, url, wait=0)
        np.testing.assert_allclose(scores(policy, items=on_sale), scores(by_hand, items=on_sale), atol=1e-6)

    def test_a_policy_trained_from_an_evaluation_learns_only_later_decisions(self, deploy, url, cli):
        live = deploy(cold(explore=1, costs={"call": 0.25}))
        rows = pd.DataFrame(serve(live, 150))
        unrewarded = cbandit.read_decisions(url).query("reward != reward")["id"].iloc[0]
        ran = cli("evaluate", url, "--wait", "0s", "--policy", "linucb", "--jobs", 1)
        assert ran.exit_code == 0 and "Read 150 decisions" in ran.output
        (run,) = Path("results").iterdir()
        result = cbandit.load(run)
        keys = {"propensity": "propensity", "costs": {"call": 0.25}, "policies": ["linucb"]}
        from_log = cbandit.evaluate(rows, action="action", reward="reward", jobs=1, report=False, **keys)
        pd.testing.assert_frame_equal(result.estimates, from_log.estimates)

        # The run reads the same rows again, whatever has arrived since.
        assert live.reward(unrewarded, 1) == "recorded"
        serve(live, 10, seed=1)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PGPASSWORD", "open sesame")
            assert cli("train", run, "--policy", "linucb", "--output", "trained.cbandit").exit_code == 0
            policy = Policy.load("trained.cbandit")
            with pytest.warns(DataWarning, match="1 reward came"):
                assert cbandit.update(policy, url, wait=0) == 10
            sql(url, "DELETE FROM cbandit_decisions WHERE number = 3")
            assert "no longer holds" in cli("train", run, "--output", "other.cbandit").stderr
        assert policy.rounds == 160

    def test_a_database_that_is_put_back_from_a_backup_loses_no_new_decision(self, deploy, url):
        live = deploy()
        policy = cold()
        serve(live, 8)
        cbandit.update(policy, url, wait=0)
        sql(url, "DELETE FROM cbandit_decisions WHERE number > 3")
        if url.startswith("postgresql"):
            sql(url, "SELECT setval('cbandit_decisions_number_seq', 3)")
        serve(live, 4)
        assert cbandit.update(policy, url, wait=0) == 4

    def test_threads_share_a_deployment(self, deploy, url):
        live = deploy()
        with ThreadPoolExecutor(8) as threads:
            ids = list(threads.map(lambda _: rewarded(live), range(200)))
        assert sorted(cbandit.read_decisions(url).dropna(subset="reward")["id"]) == sorted(set(ids))
        assert len(set(ids)) == 200

    @pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
    def test_a_forked_child_logs_its_own_decisions(self, deploy, url):
        live = deploy(cold(explore=1))
        live.choose(VISITOR)
        if not (child := os.fork()):
            try:
                serve(live, 30)
            finally:
                os._exit(0)
        serve(live, 30)
        os.waitpid(child, 0)
        logged = cbandit.read_decisions(url)
        assert len(logged) == 61
        assert (logged.groupby(["age", "city"])["action"].nunique() > 1).any()  # the two drew apart

    def test_another_kind_of_decision_is_kept_out(self, deploy, url):
        rewarded(deploy())
        other = Policy("ucb1", arms=["red", "blue"])
        other.save("colours.cbandit")
        for call in (
            lambda: cbandit.Deployment("colours.cbandit", url),
            lambda: cbandit.update(other, url, wait=0),
        ):
            with pytest.raises(InputError, match="a database of its own"):
                call()

    def test_a_newer_format_is_refused(self, deploy, url):
        deploy()
        assert sql(url, "SELECT format FROM cbandit_about") == [(1,)]
        sql(url, "UPDATE cbandit_about SET format = 2")
        for call in (
            deploy,
            lambda: cbandit.update(cold(), url, wait=0),
            lambda: cbandit.read_decisions(url),
        ):
            with pytest.raises(InputError, match="format 2, and needs a newer cbandit"):
                call()


class TestSQLite(OnAnyDatabase):
    def test_the_default_database_is_beside_the_policy(self, tmp_path):
        folder = tmp_path / "odd ?#%20 name"
        cold().save(folder / "shop.cbandit")
        with cbandit.Deployment(folder / "shop.cbandit") as live:
            id = live.choose(VISITOR).id
        for log in (folder / "shop.decisions.db", live.log):
            assert cbandit.read_decisions(log)["id"].tolist() == [id]

    def test_a_locked_file_fails_in_time_and_recovers(self, deploy, url, monkeypatch, caplog):
        strict = deploy(timeout=0.05)
        lenient = deploy(timeout=0.05, if_down="serve")
        id = strict.choose(VISITOR).id
        lenient.reload()
        with closing(sqlite3.connect("decisions.db", autocommit=True)) as other:
            other.execute("BEGIN IMMEDIATE")
            for call in (lambda: strict.choose(VISITOR), lambda: lenient.reward(id, 1)):
                with pytest.raises(LogUnavailable, match="locked"):
                    call()
            unlogged = lenient.choose(VISITOR)
        assert unlogged.id is None and unlogged.action in ARMS and "served unlogged" in caplog.text
        assert lenient.reward(unlogged.id, 1) == "unlogged"
        assert lenient.choose(VISITOR).id is None  # it leaves the database alone for a while
        later = time.monotonic() + live_module.PAUSE_SECONDS
        monkeypatch.setattr(time, "monotonic", lambda: later)
        ids = [id, strict.choose(VISITOR).id, lenient.choose(VISITOR).id]
        assert cbandit.read_decisions(url)["id"].tolist() == ids

    def test_no_decision_goes_to_a_file_that_was_deleted(self, deploy):
        live = deploy()
        live.choose(VISITOR)
        Path("decisions.db").unlink()
        with pytest.raises(LogUnavailable):
            live.choose(VISITOR)

    def test_a_full_disk_loses_no_logged_decision(self, deploy, url):
        live = deploy()
        ids = [live.choose(VISITOR).id]
        with live._writer.database.connect() as connection:
            connection.exec_driver_sql(
                "PRAGMA max_page_count = 1"
            )  # no more than it has, for this connection
        with pytest.raises(LogUnavailable, match="full"):
            for _ in range(1000):
                ids.append(live.choose(VISITOR).id)
        ids.append(live.choose(VISITOR).id)
        assert cbandit.read_decisions(url)["id"].tolist() == ids

    def test_format_1_is_still_read(self, tmp_path):
        with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
            connection.executescript((Path(__file__).parent / "decisions-format-1.sql").read_text())
        policy = cold(arms=None, items=CATALOGUE, item="sku")
        assert cbandit.update(policy, tmp_path / "old.db", wait="1d") == 3
        logged = cbandit.read_decisions(tmp_path / "old.db").fillna({"reward": -1})
        assert logged[["age", "action", "reward"]].to_numpy().tolist() == [
            [20, "s1", 2],
            [21, "x", -1],
            [22, "s7", 0],
        ]


def test_a_decision_has_the_files_version_and_is_still_a_decision(deploy):
    decision = deploy().choose(VISITOR)
    action, propensity, scores = decision
    assert isinstance(decision, cbandit.Decision) and action in scores and 0 < propensity <= 1
    assert decision.version == hashlib.sha256(Path("shop.cbandit").read_bytes()).hexdigest()[:12]
    assert decision.id in repr(decision)


def test_a_new_file_is_taken_up_and_a_bad_one_leaves_the_old_serving(deploy, url, caplog):
    live = deploy(cold("always:mail", explore=0))
    first = live.choose(VISITOR)
    needs_more = cold(example=[row | {"income": row["age"] % 7} for row in EXAMPLE])
    rationed = cold()
    rationed.set_budget(0.5, "none")
    whole = Path("shop.cbandit").read_bytes()
    faults = {
        "damaged": lambda: Path("shop.cbandit").write_bytes(whole[:-40]),
        "cannot be read": Path("shop.cbandit").unlink,
        "income": lambda: needs_more.save("shop.cbandit"),
        "has a budget": lambda: rationed.save("shop.cbandit"),
        "of its own": lambda: cold(arms=["red", "blue"]).save("shop.cbandit"),
    }
    for cause, spoil in faults.items():
        spoil()
        with pytest.raises(InputError, match=cause):
            live.reload()
        assert live.choose(VISITOR).version == first.version
    Path("shop.cbandit").write_text("nothing")
    soon(lambda: "not a saved policy" in caplog.text)

    cold("always:call", explore=0).save("shop.cbandit", frozen=True)
    soon(lambda: live.version != first.version)
    assert live.choose(VISITOR).action == "call"
    assert cbandit.read_decisions(url)["version"].tolist() == [first.version] * 6 + [live.version]


def test_a_link_that_is_pointed_at_a_new_file_is_followed(deploy, url):
    deploy()
    Path("current").symlink_to("shop.cbandit")
    with cbandit.Deployment("current", url) as live:
        cold("always:call", explore=0).save("v2.cbandit")
        Path("next").symlink_to("v2.cbandit")
        Path("next").replace("current")
        soon(lambda: live.choose(VISITOR).propensity == 1)


def test_a_slow_load_holds_up_no_request(deploy, monkeypatch):
    live = deploy()
    old = live.version
    served_meanwhile = []
    read_policy = reloading.read_policy

    def read_while_serving(*arguments):
        with ThreadPoolExecutor(1) as thread:
            served_meanwhile.append(thread.submit(live.choose, VISITOR).result(20).version)
        return read_policy(*arguments)

    monkeypatch.setattr(reloading, "read_policy", read_while_serving)
    cold(explore=0.1).save("shop.cbandit")
    soon(lambda: live.version != old)
    assert served_meanwhile == [old]


def test_an_item_that_changes_is_still_one_item(deploy, url):
    """`auto` gives each id an effect of its own, which a negligible change of price must not split."""
    learned = []
    for change in (0.0, 1e-9):
        live = deploy(cold("auto", arms=None, items=CATALOGUE, item="sku"))
        for n, context in enumerate(EXAMPLE[:24]):
            items = [item | {"price": item["price"] + change * n} for item in CATALOGUE[:4]]
            live.reward(live.choose(context, available=[f"s{n % 4}"], items=items).id, n % 4 == 2)
        policy = Policy.load("shop.cbandit")
        cbandit.update(policy, url, wait=0)
        learned.append(scores(policy))
        sql(url, "DELETE FROM cbandit_decisions")
    np.testing.assert_allclose(*learned, atol=1e-4)


def test_options_without_ids_are_learned_and_cannot_be_evaluated(deploy, url):
    options = [{"price": item["price"], "kind": item["kind"]} for item in CATALOGUE]
    table = pd.DataFrame(options * 5).assign(round=np.arange(60) // 3, y=np.arange(60) % 4)
    table["price"] += np.arange(60) / 7
    config = {"environment": {"kind": "table", "data": table, "round": "round", "reward": "y"}}
    result = cbandit.run(config | {"replications": 1}, policies=["linucb"], jobs=1, report=False)
    live = deploy(result.policy("linucb", explore=0.5))
    by_hand, policy = Policy.load("shop.cbandit"), Policy.load("shop.cbandit")
    for n in range(9):
        decision = live.choose(items=options[n:][:3])
        live.reward(decision.id, n % 2)
        by_hand.update(None, decision.action, n % 2, decision.propensity, items=options[n:][:3])
    cbandit.update(policy, url, wait=0)
    assert policy.choose(items=options).scores == pytest.approx(by_hand.choose(items=options).scores)
    with pytest.raises(InputError, match="options with no ids"):
        cbandit.evaluate(url, wait=0)


def test_an_evaluation_has_the_items_and_each_versions_arms(deploy, url):
    live = deploy(cold(arms=None, items=CATALOGUE[:4], item="sku", explore=1))
    dearer = [item | {"price": 2 * item["price"]} for item in CATALOGUE[3:6]]
    for n in range(120):
        decision = live.choose(EXAMPLE[n % 60], items=None if n < 60 else dearer)
        live.reward(decision.id, decision.action == "s3")
    result = cbandit.evaluate(url, wait=0, policies=["linucb"], jobs=1, report=False)
    assert {name for name in result.estimates["policy"] if name.startswith("always:")} == {"always:s3"}
    assert any("as it was first offered" in note and "price" in note for note in result.notes)
    trained = result.policy("linucb")
    assert trained.arms == [f"s{n}" for n in range(6)]
    expected = trained.choose(VISITOR, items=CATALOGUE[:8]).scores
    assert len(expected) == 8 and expected["s3"] > expected["s0"]


def test_an_update_takes_up_the_arms_levels_and_columns_that_servers_met(deploy, url, cli):
    live = deploy(cold(explore=1))
    with pytest.warns(DataWarning, match="no arm 'gift'"):
        for n, visitor in enumerate(EXAMPLE * 2):
            context = visitor | {"city": ["Oslo", "Bern"][n % 2], "time": n % 7, "available": "mail|gift"}
            decision = live.choose(context)
            live.reward(decision.id, (decision.action == "gift") * context["time"])
    update = ["update", "shop.cbandit", url, "--wait", "0", "--output", "shop.cbandit"]
    assert "the arm gift, the column time and Bern in city" in cli(*update).stderr
    assert "no new decisions" in cli(*update, "--add-column", "income").stderr
    assert cli(*update, "--add-arm", "visit=2").exit_code == 0
    policy = Policy.load("shop.cbandit")
    assert policy.arms == [*ARMS, "gift", "visit"] and policy.columns == ["age", "city", "time"]
    assert policy.choose(VISITOR | {"time": 5}).scores["gift"] == pytest.approx(5, abs=0.5)

    # A context may lack that column, and the decision's own time must not stand in for it.
    live.reload()
    by_hand = Policy.load("shop.cbandit")
    rewarded(live, available="gift")
    by_hand.update(VISITOR, "gift", 1)
    cbandit.update(policy, url, wait=0)
    np.testing.assert_allclose(scores(policy), scores(by_hand))


def test_an_update_passes_on_each_decisions_time(deploy, url, monkeypatch):
    live = deploy()
    for days in (1, 3):
        backdate(url, rewarded(live), days=days)
    times = []
    monkeypatch.setattr(Agent, "update", lambda agent, logged: times.extend(logged.times))
    cbandit.update(cold(), url, wait=0)
    assert (time.time() - np.array(times)) / 86_400 == pytest.approx([3, 1], abs=0.01)


def test_an_update_with_nothing_to_learn_changes_no_file(deploy, url, cli):
    live = deploy()
    update = [
        "update",
        "shop.cbandit",
        url,
        "--wait",
        "1d",
        "--output",
        "shop.cbandit",
        "--frozen",
        "f.cbandit",
    ]
    for _ in range(2):
        backdate(url, rewarded(live), days=2)
        cli(*update)
    files = {path: path.read_bytes() for path in Path().glob("*.cbandit")}
    rewarded(live)
    assert "nothing to learn" in cli(*update).stderr
    assert len(files) == 4 and files == {path: path.read_bytes() for path in files}


def test_a_reward_that_would_block_updates_is_refused_at_once(deploy):
    live = deploy(Policy({"kind": "greedy", "model": "logistic"}, arms=ARMS))
    with pytest.raises(InputError, match="needs 0 or 1"):
        live.reward(live.choose().id, 2.5)


def test_an_outlier_is_refused_by_its_id_and_nothing_is_learned(deploy, url, cli):
    live = deploy()
    update = ["update", "shop.cbandit", url, "--wait", "0", "--output", "shop.cbandit"]
    serve(live, 30)
    cli(*update)
    id = live.choose(VISITOR).id
    live.reward(id, 1e6)
    refused = cli(*update)
    assert refused.exit_code == 2 and id in refused.stderr
    assert cli(*update, "--allow-new", "reward").exit_code == 0
    assert Policy.load("shop.cbandit").rounds == 31
    assert "1 row from decisions.db" in Policy.load("shop.cbandit").describe()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sqlite:///decisions.db"], "needs --wait"),
        (["sqlite:///decisions.db", "--wait", "3"], "a number and a unit"),
        (["sqlite:///decisions.db", "--wait", "3d", "--reward", "bought"], "Leave it out|leave it out"),
        (["sqlite:///other.db", "--wait", "3d"], "no such file"),
        (["sqlite://", "--wait", "3d"], "names a file"),
        (["mysql://ann:sesame@127.0.0.1/shop", "--wait", "3d"], "SQLite or PostgreSQL"),
        (["postgresql://ann:open@sesame@127.0.0.1/shop", "--wait", "3d"], "%40"),
        (["postgresql://127.0.0.1:1/shop?password=open@sesame", "--wait", "3d"], "%40"),
        (["postgresql://ann:sesame/shop", "--wait", "3d"], "cannot be read"),
        (["host=127.0.0.1 password=sesame", "--wait", "3d"], "cannot be read"),
        (["shop.cbandit", "--wait", "3d"], "not a SQLite database"),
        (["shop.cbandit", "--missing-reward", "1"], "goes with --wait"),
    ],
)
def test_bad_input_is_refused_without_the_password(deploy, url, cli, arguments, cause):
    live = deploy()
    backdate(url, rewarded(live), days=5)
    for command in (["update", "shop.cbandit", "--output", "new"], ["evaluate"]):
        refused = cli(*command, *arguments)
        assert refused.exit_code == 2 and "sesame" not in refused.output
        assert any(words in refused.stderr for words in cause.split("|"))
    assert not Path("other.db").exists()


def test_a_url_in_place_of_a_file_is_not_quoted_with_its_password(deploy, cli, write):
    deploy()
    url = "postgresql://ann:sesame@127.0.0.1/shop"
    config = write("run.yaml", {"environment": {"kind": "table", "data": url, "target": "y"}})
    for command in (["recommend", "shop.cbandit", url], ["inspect", url], ["simulate", config]):
        refused = cli(*command)
        assert refused.exit_code == 2 and "ann:***@" in refused.stderr and "sesame" not in refused.output


def test_waits_are_read_in_their_units():
    waits = ["0", "90s", "1.5m", "12h", "3 days", "2w"]
    assert [read_wait(wait).total_seconds() for wait in waits] == [0, 90, 90, 43_200, 259_200, 1_209_600]
    for wait in ("-1d", "3M", "1e9w", "99999999999w", timedelta(days=-1), 3):
        with pytest.raises(InputError, match="--wait"):
            read_wait(wait)
