"""Tables as bandits, from the spec to the rounds."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.streams import Streams
from cbandit.experiment.configs.config import Config
from cbandit.problems.base import CHUNK
from cbandit.problems.table.settings import TableSpec
from cbandit.tables.arm_features import read_arm_features


@pytest.fixture
def spec(tmp_path):
    """The spec of a file that has a column x beside the given ones."""

    def build(columns, **settings):
        frame = pd.DataFrame(columns)
        frame.insert(0, "x", np.arange(len(frame)) + 0.5)
        frame.to_csv(tmp_path / "table.csv", index=False)
        settings = {"data": "table.csv", **({} if "rewards" in settings else {"target": "y"}), **settings}
        return TableSpec.model_validate(settings, context={"folder": tmp_path})

    return build


def load(spec):
    return spec.table(Cache(1))


def sizes(table):
    return dict(zip(table.arms, table.rewards.sum(axis=0), strict=True))


def play(spec, replication=1):
    chunks = list(spec.open(Cache(1), Streams(1, replication)).chunks)
    assert all(len(chunk) <= CHUNK and chunk.offers.contexts.flags.c_contiguous for chunk in chunks)
    return np.vstack([np.hstack([chunk.offers.contexts, chunk.rewards]) for chunk in chunks])


@pytest.mark.parametrize(
    ("data", "d", "rows"), [("wine", 11, [63, 681, 855]), ("boston", 13, [169, 167, 170])]
)
def test_the_paper_s_tertiles(data, d, rows):
    table = load(TableSpec(data=data))
    assert table.rewards.sum(axis=0).tolist() == rows
    assert table.contexts.shape == (sum(rows), d)
    assert table.labelled


def test_a_bundled_table_takes_other_settings():
    assert load(TableSpec(data="wine", bins=None)).arms == ("3", "4", "5", "6", "7", "8")
    table = load(TableSpec(data="boston", target="chas", drop="BLACK"))
    assert sizes(table) == {"0": 471, "1": 35}
    assert "black" not in table.frame


def test_classes_are_arms_under_their_own_names(spec):
    table = load(spec({"y": ["NA", "None", "$5 [red]", "=1+1", ""] * 4}))
    assert sizes(table) == {"$5 [red]": 4, "=1+1": 4, "NA": 4, "None": 4}
    assert table.rewards[:2].tolist() == [[0, 0, 1, 0], [0, 0, 0, 1]]
    assert "Rows dropped for lack of y: 4 of 20." in table.notes
    assert table.frame.index[:5].tolist() == [2, 3, 4, 5, 7]
    assert load(spec({"y": ["10", "01", "3", "NA"] * 4})).arms == ("01", "3", "10")


def test_a_measurement_is_cut_at_its_tertiles(spec):
    values = np.random.default_rng(0).normal(size=90)
    table = load(spec({"y": values}))
    np.testing.assert_array_equal(table.rewards.argmax(axis=1), pd.qcut(values, 3, labels=False))
    assert "tertiles" in table.notes[0]


def test_many_numbered_classes_are_known_by_their_name_or_a_setting(spec):
    codes = list(range(40)) * 3
    assert len(load(spec({"y": codes})).arms) == 3
    assert len(load(spec({"y": codes}, read={"categories": "y"})).arms) == 40
    assert len(load(spec({"label": codes}, target="label")).arms) == 40


def test_bins_are_closed_on_the_left(spec):
    table = load(spec({"y": [20, 21, 48, 49] * 3}, bins=[21, 49]))
    assert sizes(table) == {"under 21": 3, "21 to under 49": 6, "49 or more": 3}


def test_a_mass_of_zeros_is_a_bin_of_its_own(spec):
    table = load(spec({"y": [0] * 90 + list(range(5, 15))}, bins=4))
    assert sizes(table) == {"under 5": 90, "5 or more": 10}
    assert "no room for 4 bins" in table.notes[0]


@pytest.mark.parametrize("seed", range(10))
def test_quantile_bins_are_ordered_and_never_empty(spec, seed):
    rng = np.random.default_rng(seed)
    values = np.append(rng.geometric(0.5, size=40), 0) * rng.choice([-1, 1])
    rewards = load(spec({"y": values}, bins=int(rng.integers(2, 9)))).rewards
    assert rewards.shape[1] >= 2
    assert rewards.any(axis=0).all()
    assert (np.diff(rewards.argmax(axis=1)[values.argsort()]) >= 0).all()


def test_reward_columns(spec):
    paid = spec({"mail": [2.5, -1.0, None] * 6, "call": [0.0, 3.0, 1.0] * 6}, rewards=["Mail", "call"])
    table = load(paid)
    assert (table.arms, table.encoder.columns) == (("mail", "call"), ("x",))
    assert table.rewards.tolist() == [[2.5, 0], [-1, 3]] * 6
    assert not table.labelled
    assert not paid.outline(Cache(1)).binary
    clicks = spec({"a": [True, False] * 6, "b": [1, 0] * 6}, rewards=["a", "b"])
    assert clicks.outline(Cache(1)).binary
    assert not load(clicks).labelled


def test_a_stray_word_stops_the_run_only_where_it_is_used(spec):
    columns = {"dose": ["mg", *np.arange(20) / 8], "y": ["a", *"ab" * 10]}
    with pytest.raises(InputError, match="'dose', row 2: 'mg'"):
        load(spec(columns))
    assert load(spec(columns, drop="dose")).encoder.features == ("x",)
    assert "dose=(missing)" in load(spec(columns, read={"missing": "mg"})).encoder.features
    assert load(spec(columns | {"y": ["", *"ab" * 10]})).encoder.features == ("x", "dose")


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        (["a"] * 12, {}, "'a' in every row"),
        (list("ab") * 4, {}, "Too few rows"),
        ([""] * 12, {}, "Too few rows"),
        ([f"c{i}" for i in range(3000)] * 2, {}, "3,000 arms"),
        ([*range(11), "inf"], {}, "row 13: the value is infinite"),
        ([*range(11), "oops"], {}, "row 13: 'oops' is not a number"),
        (list("ab") * 6, {"bins": 2}, "'a' is not a number"),
        (range(12), {"bins": [5, 50]}, "no row has 'y' in the bin '50 or more'"),
        (range(12), {"bins": 10**12}, "environment.bins would make"),
        (list("ab") * 6, {"target": "yy"}, "Did you mean 'y'"),
        (list("ab") * 6, {"drop": "xx"}, "environment.drop.*Did you mean 'x'"),
        (list("ab") * 6, {"features": ["x", "Y"]}, "features: 'y' tells what the arms pay"),
        (list("ab") * 6, {"features": "xx"}, "environment.features.*Did you mean 'x'"),
        ([*range(11), -1e101], {"rewards": ["x", "y"]}, "'y', row 13: the reward is beyond"),
        (list("ab") * 6, {"T": 13}, "12 usable rows.*twin"),
        (range(12), {"rewards": ["y", "Y"]}, "twice"),
    ],
)
def test_an_unusable_table_is_refused(spec, y, settings, message):
    with pytest.raises(InputError, match=message):
        spec({"y": y}, **settings).outline(Cache(1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": "absent.csv"}, "there is no file"),
        ({"target": None}, "name the column"),
        ({"target": "y", "rewards": ["a", "b"]}, "not both"),
        ({"rewards": "a"}, "at least two"),
        ({"rewards": ["a", "b"], "bins": 3}, "bins cut a target"),
        *(({"bins": bins}, "rising edges") for bins in (1, 2.5, "many", [], [2, 1], [1, "inf"])),
        ({"read": {"separator": ";;"}}, "one character"),
        ({"read": {"encoding": "ansi-ish"}}, "unknown encoding"),
    ],
)
def test_a_bad_setting_gets_one_message(spec, settings, message):
    with pytest.raises(ValidationError, match=message) as refusal:
        spec({"y": [1]}, **settings)
    assert refusal.value.error_count() == 1


@pytest.mark.filterwarnings("error")
def test_a_spec_survives_being_written_out(spec):
    for original in (TableSpec(data="wine"), spec({"y": [1]}, bins=[1.5], read={"separator": "tab"})):
        assert TableSpec.model_validate(original.model_dump(mode="json")) == original


def test_replications_shuffle_without_replacement(spec):
    full = spec({"y": list("abc") * 2000})
    in_order = play(full.but(shuffle=False))
    np.testing.assert_array_equal(in_order[:, 1:], np.tile(np.eye(3), (2000, 1)))
    shuffled = play(full)
    np.testing.assert_array_equal(shuffled[shuffled[:, 0].argsort()], in_order)
    np.testing.assert_array_equal(play(full.but(T=CHUNK + 5)), shuffled[: CHUNK + 5])
    assert not np.array_equal(play(full, replication=2), shuffled)


def test_a_worker_needs_only_the_cache(spec):
    stocked, cache = spec({"y": list("ab") * 6}), Cache(1)
    stocked.preload(cache)
    stocked.path.unlink()
    cache = pickle.loads(pickle.dumps(cache))
    assert stocked.but(T=5, shuffle=False).table(cache) is stocked.table(cache)
    assert stocked.but(T=5).outline(cache).rounds == 5


def quick(environment, policies=("linucb",)):
    return {"replications": 2, "environment": {"kind": "table"} | environment, "policies": list(policies)}


def test_features_choose_the_context(spec):
    columns = {"u": [1.5, 2.5, 4.0] * 4, "v": ["oops", *np.arange(11) / 2], "y": list("ab") * 6}
    assert load(spec(columns, features=["U", "x"])).encoder.columns == ("x", "u")
    assert load(spec(columns, features=["u", "x"], drop="x")).encoder.columns == ("u",)


def test_a_table_needs_no_context(run):
    paid = pd.DataFrame(np.random.default_rng(0).random((300, 2)) < [0.1, 0.6], columns=["a", "b"])
    result = run(quick({"data": paid, "rewards": ["a", "b"]}, ["linucb", "lints", "random"]))
    regret = result.summary.set_index("policy")["final_regret"]
    assert max(regret["linucb"], regret["lints"]) < regret["random"] / 2


def test_rewards_too_small_to_square_are_refused(spec):
    with pytest.raises(InputError, match="differ by at most 2e-170"):
        load(spec({"a": [1e-170, 0] * 6, "b": [0, 2e-170] * 6}, rewards=["a", "b"]))


@pytest.mark.parametrize("seed", range(3))
def test_columns_that_give_the_target_away_are_named(spec, seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=400)
    honest = {
        "noise": rng.normal(size=400),
        "good": y + rng.normal(0, 0.4, 400),
        "town": rng.choice([*"abc"], 400),
    }
    assert spec(honest | {"y": y}).outline(Cache(1)).caveats == ()
    leaks = {"log_y": np.exp(y), "band": np.where(rng.random(400) < 0.01, "a", pd.qcut(y, 3, [*"abc"]))}
    (caveat,) = spec(honest | leaks | {"y": y}).outline(Cache(1)).caveats
    assert "columns 'log_y', 'band' all but gives y away" in caveat
    refund = {"refund": np.where(y > 1, rng.random(400), np.nan), "a": y > 1, "b": y <= 1}
    assert "'refund' alone all but gives the best arm" in load(spec(refund, rewards=["a", "b"])).caveats[0]


def test_postcodes_are_levels_and_padded_classes_are_arms(spec):
    table = load(spec({"zip": ["02134", "10001", "-", "00501"] * 5, "y": ["01", "02"] * 10}, features="zip"))
    assert table.encoder.features == ("zip=00501", "zip=02134", "zip=10001", "zip=(missing)")
    assert table.arms == ("01", "02")
    assert load(spec({"y": [f"{n:03}" for n in range(20)]}, bins=[5])).arms == ("under 5", "5 or more")


@pytest.mark.parametrize("unused", [{"drop": "client"}, {"features": "x"}])
@pytest.mark.parametrize(
    "roles", [{"kind": "table", "target": "y"}, {"kind": "log", "action": "y", "reward": "paid"}]
)
def test_unused_columns_stay_out_of_the_notes(write, roles, unused):
    rows = "".join(f"{n % 7 / 2},{'ab'[n % 2]},{n % 3},{'ACME' if n % 5 else 'Acme'}\n" for n in range(40))
    environment = {"data": write("t.csv", "x,y,paid,client\n" + rows)} | roles | unused
    outline = Config.model_validate({"environment": environment}).environment.outline(Cache(1))
    assert "acme" not in str(outline).lower()


@pytest.mark.parametrize(
    ("text", "arms"),
    [
        ("price,product\n3,tea\n9,gin\n1,Ale\n2,rum\n", ("ale", "rum", "tea")),
        (",item_id,price\n0,2.0,3\n1,0.0,1\n2,1.0,2\n", ("0", "1", "2")),
        (",price\n7,3\n5,1\n6,2\n", ("5", "6", "7")),
    ],
)
def test_arm_features_are_matched_by_name(write, text, arms):
    items = read_arm_features(write("arms.csv", text), arms)
    assert (items.features.tolist(), items.by_position) == ([[1], [2], [3]], False)


def test_arm_features_by_position_are_told(run, write):
    with pytest.raises(InputError, match="'product' must name each arm once, and 'rum' is not"):
        read_arm_features(write("arms.csv", "product,price\ntea,3\nrun,2\n"), ("rum", "tea"))
    path = write("arms.csv", "price\n2\n1\n")
    assert read_arm_features(path, ("1", "2")).features.tolist() == [[2], [1]]
    model = {"kind": "linear", "features": "arm_features", "arm_features": path}
    config = quick({"data": pd.DataFrame({"y": ["tea", "rum"] * 6}), "target": "y"})
    folder = run(config | {"policies": {"p": {"model": model, "rule": "ucb"}}}).folder
    assert "by position, in this order: rum, tea" in (folder / "manifest.json").read_text()
