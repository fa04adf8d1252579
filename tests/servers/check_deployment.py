"""Deployments on a real PostgreSQL server, and in several processes. `make server-test` runs these."""

import json
import re
import shlex
import signal
import subprocess
import sys
import time
import traceback
import urllib.error
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import psycopg
import pytest
from deploying import EXAMPLE, cold, scores, serve, sql
from postgres_server import Server, free_port
from test_deployment import VISITOR, OnAnyDatabase, deploy, rewarded, soon  # noqa: F401

import cbandit
from cbandit import LogUnavailable, Policy

# ruff: noqa: F811
GUIDE = Path(__file__).parents[2] / "docs" / "deployment.md"
on_both = pytest.mark.parametrize("url", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture(scope="module")
def server():
    started = Server()
    yield started
    started.remove()


@pytest.fixture
def url(request, tmp_path):
    if getattr(request, "param", None) == "sqlite":
        return f"sqlite:///{tmp_path / 'decisions.db'}"
    return request.getfixturevalue("server").emptied()


@contextmanager
def running(*arguments, **options):
    """Run Python in another process, and end that and its children afterwards."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in [process, *psutil.Process(process.pid).children(recursive=True)]:
                    each.kill()


class TestPostgreSQL(OnAnyDatabase):
    def test_a_decision_that_commits_out_of_order_is_not_missed(self, deploy, url):
        live = deploy()
        rewarded(live)
        policy = cold()
        with psycopg.connect(url) as slow, ThreadPoolExecutor(1) as thread:
            slow.execute(
                "INSERT INTO cbandit_decisions (id, time, version, context, action, propensity) "
                "SELECT 'slow', time, version, context, action, propensity FROM cbandit_decisions"
            )
            rewarded(live)
            update = thread.submit(cbandit.update, policy, url, wait=0)
            soon(
                lambda: sql(
                    url, "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'SELECT virtualtransaction%'"
                )
            )
            rewarded(live)  # servers are not held up meanwhile
            assert not update.done()
            slow.commit()
            assert update.result() == 3
        assert cbandit.update(policy, url, wait=0) == 1

    def test_a_crash_loses_nothing_and_service_resumes(self, deploy, url, server, cli):
        live = deploy()
        idle = deploy()
        ids = [live.choose(VISITOR).id, idle.choose(VISITOR).id]
        server.crash()
        try:
            for call in (lambda: live.choose(VISITOR), lambda: live.reward(ids[0], 1), deploy):
                with pytest.raises(LogUnavailable) as raised:
                    call()
                assert "sesame" not in "".join(traceback.format_exception(raised.value))
            lenient = deploy(if_down="serve")
            assert lenient.choose(VISITOR).id is None
            failed = cli("update", "shop.cbandit", url, "--wait", "0", "--output", "new.cbandit")
            assert failed.exit_code == 1 and "cannot be used" in failed.stderr
        finally:
            server.start()
        assert live.reward(ids[0], 1) == "recorded"
        ids.append(idle.choose(VISITOR).id)  # its connection had gone stale
        soon(lambda: lenient.choose(VISITOR).id)
        assert cbandit.read_decisions(url)["id"].tolist()[:-1] == ids

    def test_a_frozen_server_holds_up_one_request_at_a_time(self, deploy, server):
        live = deploy(timeout=0.5)
        live.choose(VISITOR)

        def seconds_to_fail(_):
            started = time.monotonic()
            with pytest.raises(LogUnavailable):
                live.choose(VISITOR)
            return time.monotonic() - started

        processes = server.processes()
        try:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            assert seconds_to_fail(None) < 4
            with ThreadPoolExecutor(8) as threads:
                waits = sorted(threads.map(seconds_to_fail, range(8)))
            assert waits[-2] < 1 < waits[-1] < 5
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()
        assert live.choose(VISITOR).id

    def test_a_decision_that_timed_out_is_not_logged_afterwards(self, deploy, url):
        live = deploy(timeout=0.3)
        with psycopg.connect(url) as other:
            other.execute("LOCK TABLE cbandit_decisions")
            with pytest.raises(LogUnavailable, match="timeout"):
                live.choose(VISITOR)
        id = live.choose(VISITOR).id
        assert cbandit.read_decisions(url)["id"].tolist() == [id]

    @pytest.mark.parametrize("in_query", [False, True])
    def test_the_password_reaches_no_message_and_no_file(self, deploy, url, cli, monkeypatch, in_query):
        live = deploy(cold(explore=1))
        serve(live, 100)
        if in_query:
            url = (
                url.replace(":open%20sesame", "").replace("postgresql", "postgres")
                + "?password=open%20sesame"
            )
        evaluate = ["--wait", "0", "--policy", "linucb", "--jobs", "1"]
        outputs = [
            cli("evaluate", url, *evaluate),
            cli("update", "shop.cbandit", url, "--wait", "0", "--output", "new.cbandit"),
            cli("evaluate", url.replace("open", "wrong"), *evaluate),
        ]
        (run,) = Path("results").iterdir()
        train = ["train", run, "--policy", "linucb", "--output", "trained.cbandit"]
        outputs.append(cli(*train))
        assert "PGPASSWORD" in outputs[-1].stderr
        monkeypatch.setenv("PGPASSWORD", "open sesame")
        outputs.append(cli(*train))
        assert [each.exit_code for each in outputs] == [0, 0, 1, 1, 0]
        texts = [repr(live), live.log, *(each.output for each in outputs)]
        for path in filter(Path.is_file, Path().rglob("*")):
            is_policy = zipfile.is_zipfile(path)
            content = zipfile.ZipFile(path).read("policy.json") if is_policy else path.read_bytes()
            texts += [str(path), content.decode(errors="ignore")]
        assert not [text for text in texts if "sesame" in text]

    def test_each_schema_is_a_log_of_its_own(self, deploy, url):
        rewarded(deploy())
        sql(url, "CREATE SCHEMA banners")
        banners = f"{url}?options=-csearch_path=banners"
        cold(arms=["red", "blue"]).save("banners.cbandit")
        with cbandit.Deployment("banners.cbandit", banners) as live:
            ids = [rewarded(live), rewarded(live)]
        assert cbandit.read_decisions(banners)["id"].tolist() == ids
        assert len(cbandit.read_decisions(url)) == 1


WORKER = """
import cbandit, os, sys
cbandit.Policy.load("shop.cbandit").choose({"age": 1, "city": "Oslo"})
from cbandit import Deployment
print("ready", flush=True)
sys.stdin.readline()
live = Deployment("shop.cbandit", sys.argv[1], timeout=30)
while True:
    decision = live.choose({"age": 30, "city": "Oslo"})
    live.reward(decision.id, 1)
    os.write(1, f"{decision.id}\\n".encode())
"""


@on_both
@pytest.mark.filterwarnings("ignore:Since the last update")
def test_workers_that_start_together_and_are_killed_lose_nothing(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cold().save("shop.cbandit")
    policy = cold()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        running("-c", WORKER, url, **pipes) as first,
        running("-c", WORKER, url, **pipes) as second,
        running("-c", WORKER, url, **pipes) as third,
    ):
        workers = [first, second, third]
        for worker in workers:
            assert worker.stdout.readline() == "ready\n"
        for worker in workers:
            print(file=worker.stdin, flush=True)
        reported = []
        for _ in range(5):  # updates run while the workers write
            reported += [worker.stdout.readline().strip() for worker in workers for _ in range(40)]
            with suppress(cbandit.InputError):  # the only new decisions may still lack their rewards
                cbandit.update(policy, url, wait=0)
        for worker in workers:
            assert worker.poll() is None
            worker.kill()
            reported += worker.stdout.read().split()
    with cbandit.Deployment("shop.cbandit", url) as live:
        rewarded(live)
    cbandit.update(policy, url, wait=0)
    logged = cbandit.read_decisions(url)
    assert set(reported) <= set(logged.dropna(subset="reward")["id"])
    assert len(reported) < policy.rounds == len(logged) <= len(reported) + 4


KILLED_UPDATE = """
import os, pathlib, signal, sys
from cbandit.cli import main
replace, fatal = pathlib.Path.replace, sys.argv.pop(1)
def replace_or_die(self, target):
    if pathlib.Path(target).name == fatal:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)
pathlib.Path.replace = replace_or_die
main()
"""


@on_both
@pytest.mark.parametrize("while_saving", ["shop.cbandit", "served.cbandit"])
def test_an_update_that_is_killed_is_finished_by_the_next(deploy, url, cli, while_saving):
    rows = serve(deploy(), 40)
    update = [
        "update",
        "shop.cbandit",
        url,
        "--wait",
        "0",
        "--output",
        "shop.cbandit",
        "--frozen",
        "served.cbandit",
    ]
    with running("-c", KILLED_UPDATE, while_saving, *update) as killed:
        assert killed.wait() == -signal.SIGKILL
    assert cli(*update).exit_code == 0
    once = cold()
    once.update_many(rows)
    for name in ("shop.cbandit", "served.cbandit"):
        np.testing.assert_allclose(scores(Policy.load(name)), scores(once))


@on_both
def test_two_updates_at_once_learn_each_decision_once(deploy, url):
    serve(deploy(), 40)
    update = ["-m", "cbandit", "update", "shop.cbandit", url, "--wait", "0", "--output", "shop.cbandit"]
    with running(*update) as first, running(*update) as second:
        assert [first.wait(), second.wait()] == [0, 0]
    assert Policy.load("shop.cbandit").rounds == 40


@on_both
def test_the_guide_runs_with_three_workers(url, cli):
    guide = GUIDE.read_text().replace("sqlite:///decisions.db", url)
    app = re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1]
    # The one addition names the process that answered.
    Path("app.py").write_text(app.replace('{"id"', '{"pid": __import__("os").getpid(), "id"'))
    update, evaluate = (
        shlex.split(line.replace("3d", "0s"))[1:]
        for line in re.findall(r"^cbandit .*--wait.*", guide, re.MULTILINE)
    )
    cold().save("shop.cbandit")
    cold().save("served.cbandit", frozen=True)
    port = free_port()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(path, content=None):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}{path}", json.dumps(content).encode(), headers
        )
        with opener.open(request, timeout=60) as response:
            return json.load(response)

    def visit(visitor):
        answer = post("/offer", visitor)
        if answer["offer"] == ("call" if visitor["age"] > 50 else "mail"):
            assert post(f"/bought/{answer['id']}") == "recorded"
        return answer

    def visit_every_worker(is_wanted):
        answers = []
        deadline = time.monotonic() + 120
        while len({answer["pid"] for answer in answers if is_wanted(answer)}) < 3 or len(answers) < 600:
            assert time.monotonic() < deadline
            answers += threads.map(visit, EXAMPLE)
        return answers

    serving = shlex.split(re.search(r"`(uvicorn .*?)`", guide)[1])
    options = ["--host", "127.0.0.1", "--port", port, "--log-level", "warning"]
    with running("-m", *serving, *options) as uvicorn, ThreadPoolExecutor(6) as threads:
        while not any(
            each.status == psutil.CONN_LISTEN for each in psutil.Process(uvicorn.pid).net_connections()
        ):
            assert uvicorn.poll() is None
            time.sleep(0.1)
        before = visit_every_worker(lambda answer: True)
        assert cli(*update).exit_code == 0
        assert Policy.load("shop.cbandit").rounds == len(before)
        after = visit_every_worker(lambda answer: answer["version"] != before[0]["version"])
        for path, content in (("/bought/nobody", None), ("/offer", {"age": 31})):
            with pytest.raises(urllib.error.HTTPError, match="422"):
                post(path, content)

    logged = cbandit.read_decisions(url)
    assert sorted(logged["id"]) == sorted(answer["id"] for answer in before + after)
    first, second = logged.fillna({"reward": 0}).groupby("version", sort=False)["reward"].mean()
    assert second > first + 0.15
    assert cli(*update).exit_code == 0
    assert Policy.load("shop.cbandit").rounds == len(logged)
    assert cli(*evaluate, "--policy", "linucb", "--jobs", "1").exit_code == 0
