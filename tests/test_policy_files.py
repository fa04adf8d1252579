"""The file of a saved policy: sharing it, what it gives away, damage, and the earlier format."""

import io
import json
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_policy import ARMS, OSLO, log, people, taught

import cbandit
from cbandit import InputError, Policy
from cbandit.experiment.recommendation import update

FORMAT_1 = Path(__file__).parent / "policy-format-1"
ITEMS = pd.DataFrame({"action": ARMS, "price": [1.0, 4.0, 0.0]})


def test_a_save_that_would_lose_anothers_update_is_refused(tmp_path):
    taught().save(path := tmp_path / "p")
    first, second = Policy.load(path), Policy.load(path)
    for _ in range(2):
        first.update(OSLO, "mail", 1)
        first.save(path)
    with pytest.raises(InputError, match="has changed since"):
        second.save(path)
    assert Policy.load(path).rounds == 602
    second.save(path, overwrite=True)
    assert Policy.load(path).rounds == 600


def test_updates_at_once_all_count(tmp_path):
    taught().save(path := tmp_path / "p")

    def learn(seed):
        log(50, seed).to_csv(week := tmp_path / f"{seed}.csv", index=False)
        update(path, week, path, None, False, False, reward="reward", wait=None, missing_reward=None)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(learn, range(10, 14)))
    assert Policy.load(path).rounds == 800


def test_saving_keeps_permissions_and_follows_a_link(tmp_path):
    taught().save(path := tmp_path / "p")
    path.chmod(0o600)
    (link := tmp_path / "current").symlink_to(path)
    taught(n=5).save(link)
    assert link.is_symlink() and Policy.load(path).rounds == 5
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def members_of(policy, **how):
    policy.save(buffer := io.BytesIO(), **how)
    with zipfile.ZipFile(buffer) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def loaded_from(members, seed=None):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return Policy.load(buffer, seed)


def arrays_in(members):
    return {name: np.load(io.BytesIO(content)) for name, content in members.items() if name.endswith(".npy")}


@pytest.mark.parametrize("preset", ["linucb", "auto", "gp_thompson"])
def test_nan_in_any_array_is_refused(preset):
    members = members_of(taught(preset, 60))
    floats = {name: a for name, a in arrays_in(members).items() if a.dtype.kind == "f" and a.size}
    assert floats
    for name, array in floats.items():
        array.flat[0] = np.nan
        np.save(damaged := io.BytesIO(), array)
        with pytest.raises(InputError, match="is damaged"):
            loaded_from(members | {name: damaged.getvalue()})


def customers(n, seed):
    """Every row has its own five numbers, and the best arm depends on them along a curve."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.standard_normal((n, 5)), columns=list("vwxyz")).assign(action=rng.choice(ARMS, n))
    best = np.where(rows.x**2 + rows.y**2 < 1, "mail", np.where(rows.x * rows.y > 0, "call", "none"))
    return rows.assign(reward=(rows.action == best) + rng.normal(0, 0.2, n))


FREEZABLE = {
    "auto": ("auto", {}),
    "uplift": ("uplift", {}),
    "tree": ("tree", {}),
    "window": ({"kind": "linucb", "model": {"window": 500}}, {}),
    "carried": ({"kind": "auto", "carry": "learned"}, {}),
    "auto on items": ("auto", {"items": ITEMS}),
    "uplift on items": ("uplift", {"items": ITEMS}),
}


@pytest.mark.parametrize(("spec", "keys"), FREEZABLE.values(), ids=FREEZABLE)
def test_a_frozen_file_holds_no_row_and_chooses_as_before(spec, keys, notes, tmp_path):
    rows, new = customers(900, 0), customers(400, 1)[list("vwxyz")]
    if spec in ("uplift", "tree"):
        options = {"policies": [spec], "out": tmp_path, "jobs": 1, "report": False, "folds": 2}
        policy = cbandit.evaluate(rows, action="action", reward="reward", **keys, **options).policy(spec)
    else:
        policy = Policy(spec, **keys or {"arms": ARMS}, example=new, seed=0)
        policy.update_many(rows)
    whole, frozen = members_of(policy), members_of(policy, frozen=True)
    assert "of its choices stay the same" in notes()[-1]

    # The whole file shows the rows, and the kernels' centres, in whatever units the model keeps them.
    held = rows_in(whole, fewest=100)
    assert len(held) >= 500 and not held & rows_in(frozen)

    before, after = (loaded_from(members, seed=1) for members in (whole, frozen))
    assert np.mean(before.choose_many(new).action == after.choose_many(new).action) >= 0.9
    assert before.rows_held >= 500 and after.rows_held == 0
    with pytest.raises(InputError, match="frozen"):
        after.update(new.iloc[0], "mail", 1)


def test_a_frozen_sparse_gp_has_no_inducing_point_that_is_a_row():
    rows = customers(40, 0)
    features = rows[list("vwxyz")]
    policy = Policy({"model": "sparse_gp", "rule": "greedy"}, arms=ARMS, example=features, seed=0)
    assert policy.rows_held == 40
    assert len(rows_in(members_of(policy), 40) & rows_in(members_of(policy, frozen=True))) == 0


def rows_in(members, fewest=1):
    """The rows of each array that is as wide as the five features, or one wider, and has at least so many."""
    tables = [a for a in arrays_in(members).values() if a.dtype.kind == "f" and a.shape[-1:] in ((5,), (6,))]
    tables = [table[..., :5].reshape(-1, 5).astype(np.float32) for table in tables]
    return {tuple(row) for table in tables if len(table) >= fewest for row in table.tolist() if any(row)}


def test_a_model_that_needs_its_rows_cannot_be_frozen(tmp_path):
    with pytest.raises(InputError, match="cannot be frozen"):
        taught("gp_thompson", 60).save(tmp_path / "p", frozen=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("pattern", ["user{}@example.org", "+47 555 010 {:02}", "192.0.2.{}"])
def test_no_file_holds_personal_details_as_levels(pattern, tmp_path):
    rows = log(600).assign(contact=[pattern.format(row % 12) for row in range(600)])
    options = {"policies": ["linucb"], "out": tmp_path, "jobs": 1, "report": False}
    policy = cbandit.evaluate(rows, action="action", reward="reward", **options).policy("linucb")
    assert pattern.format(11).encode() not in b"".join(members_of(policy).values())


def test_train_and_inspect_say_which_rows_a_file_holds(cli):
    log(300).to_csv("log.csv", index=False)
    cli("evaluate", "log.csv", "--action", "action", "--reward", "reward", "--policy", "uplift", "--jobs", 1)
    (run,) = Path("results").glob("*/")
    assert "300" in cli("train", run, "--policy", "uplift", "--output", "whole").stderr
    assert "choices stay" in cli("train", run, "--policy", "uplift", "--output", "frozen", "--frozen").stderr
    whole, frozen = (" ".join(cli("inspect", name).stdout.split()) for name in ("whole", "frozen"))
    assert "Rows held: 300" in whole and "Rows held: none" in frozen
    assert all(part in whole for part in ("call, mail, none", "age", "300 rows from log.csv"))


def test_a_deleted_experts_weight_goes_to_the_others():
    """In this file of format 1, some of the weight is on a linear expert that auto does not have."""
    policy = Policy.load(FORMAT_1 / "auto-drifting.cbandit", seed="saved")
    before = json.loads((FORMAT_1 / "choices.json").read_text())["auto-drifting"]
    assert np.mean(policy.choose_many(people(200, 5)).action.str[0] == list(before)) >= 0.9
    assert policy._agent.model.state.experts.mixture.weights.sum() == pytest.approx(1)
    policy.update_many(log(1000))
    assert policy.rounds == 3600


@pytest.mark.parametrize("name", json.loads((FORMAT_1 / "scores.json").read_text()))
def test_policies_of_format_1_choose_as_they_did_and_go_on_learning(name):
    """The scores and choices were recorded by the version that wrote the files."""
    path = FORMAT_1 / f"{name}.cbandit"
    scores = json.loads((FORMAT_1 / "scores.json").read_text())[name]
    choices = json.loads((FORMAT_1 / "choices.json").read_text())[name]
    policy = Policy.load(path, seed="saved")
    made = [action[0] for action in policy.choose_many(people(200, 5)).action]
    assert "".join(made) == choices
    assert Policy.load(path, seed="saved").choose(OSLO).scores == pytest.approx(scores, abs=1e-5, nan_ok=True)

    before = policy.rounds
    policy.update_many(log(60, 3).assign(p=1 / 3), propensity="p")
    again = loaded_from(members_of(policy), seed="saved")
    assert (again.rounds, again.choose(OSLO).action) == (before + 60, policy.choose(OSLO).action)
