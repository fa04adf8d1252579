"""Dates, durations and vectors: their features against pandas and NumPy, and their way into a saved policy."""

import io
from datetime import date, datetime, timedelta

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cbandit
from cbandit.agents.leaves import leaf_table
from cbandit.core.errors import InputError
from cbandit.models.uplift.rows import Rows
from cbandit.models.uplift.tree import learn_tree
from cbandit.tables.encoding.column import LeftOut, Requests
from cbandit.tables.encoding.encoder import Encoder
from cbandit.tables.reading.sheet import read_sheet, sheet_from_frame

RNG = np.random.default_rng(0)
MOMENTS = pd.Series(pd.Timestamp("2025-01-01") + pd.to_timedelta(RNG.integers(500 * 1440, size=200), "min"))
SPANS = pd.Series(pd.to_timedelta(RNG.integers(-5 * 86_400, 90 * 86_400, size=200), "s"))
VECTORS = RNG.normal(size=(200, 3)) * [1, 5, 0.1] + 7


def encoded(table, **requests):
    """Read a table as a run would, and return its encoder and its features by name."""
    frame = sheet_from_frame(table).frame
    encoder = Encoder.fit(frame, Requests(**requests))
    return encoder, pd.DataFrame(encoder.encode(frame), columns=list(map(str, encoder.features)))


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"x": SPANS}),
        pa.table({"x": SPANS}),
        pd.DataFrame({"x": [str(span.to_pytimedelta()) for span in SPANS]}),
        pd.DataFrame({"x": [span.isoformat() for span in SPANS]}),
        duckdb.sql(f"SELECT to_seconds(unnest({SPANS.dt.total_seconds().tolist()})) AS x").to_arrow_table(),
    ],
    ids=["pandas", "arrow", "python", "iso", "duckdb"],
)
def test_a_duration_is_its_number_of_days(table):
    encoder, features = encoded(table)
    days = SPANS.dt.total_seconds()
    np.testing.assert_allclose(features.x, (days - days.mean()) / days.std(ddof=0), atol=1e-9)
    spellings = [
        timedelta(hours=36),
        np.timedelta64(36, "h"),
        "1 days 12:00:00",
        "36 hours",
        "1d 12h",
        "PT36H",
    ]
    assert len({encoder.encode_row({"x": value}).item() for value in spellings}) == 1
    with pytest.raises(InputError, match="'x': 36 is not a duration"):
        encoder.encode_row({"x": 36})


def test_age_groups_and_times_of_day_are_no_durations():
    encoder, _ = encoded(pd.DataFrame({"age": ["20s", "30s"] * 9, "slot": ["09:00", "18:30"] * 9}))
    assert encoder.features == ("age=20s", "age=30s", "slot=09:00", "slot=18:30")


@pytest.mark.parametrize(
    "column",
    [
        MOMENTS,
        MOMENTS.dt.tz_localize("Asia/Tokyo"),
        MOMENTS.dt.strftime("%d/%m/%Y %H:%M"),
        MOMENTS.dt.strftime("%m/%d/%Y %I:%M %p"),
        (MOMENTS - pd.Timestamp(0)).dt.total_seconds(),
    ],
    ids=["naive", "zoned", "day first", "month first", "unix"],
)
def test_a_named_date_gives_its_weekday_hour_and_season(column):
    table = pd.DataFrame({"sent_at": column})
    assert encoded(table)[0].left_out == {"sent_at": LeftOut.DATES}
    encoder, features = encoded(table, named=["sent_at"])
    assert (features.iloc[:, :7].idxmax(axis=1) == "sent_at=" + MOMENTS.dt.day_name()).all()
    hours = MOMENTS.dt.hour + MOMENTS.dt.minute / 60
    np.testing.assert_allclose(features["sent_at[hour sin 1]"], np.sin(2 * np.pi * hours / 24), atol=1e-9)
    np.testing.assert_allclose(
        features["sent_at[season cos 1]"], np.cos(2 * np.pi * MOMENTS.dt.day_of_year / 365), atol=0.05
    )
    np.testing.assert_allclose([encoder.encode_row(row) for row in table.to_dict("records")], features)
    assert encoder.encode_row({"sent_at": date(2026, 11, 16)})[0] == 1  # a Monday
    with pytest.raises(InputError, match="'soon' is not a date"):
        encoder.encode_row({"sent_at": "soon"})


def spark(vector):
    return {"type": 1, "size": None, "indices": None, "values": list(vector)}


@pytest.mark.parametrize(
    "write", [list, np.float64, spark, lambda v: str(v.tolist()), lambda v: np.array2string(v, precision=15)]
)
def test_a_vector_is_centred_and_scaled_as_one(write, tmp_path):
    pq.write_table(pa.table({"v": [*map(write, VECTORS), None]}), tmp_path / "t.parquet")
    frame = read_sheet(tmp_path / "t.parquet", keep_rows=True).frame
    encoder = Encoder.fit(frame)
    features = encoder.encode(frame)
    np.testing.assert_allclose(
        features[:-1, :3], (VECTORS - VECTORS.mean(0)) / np.sqrt(VECTORS.var(0).sum()), atol=1e-9
    )
    assert features[-1].tolist() == [0, 0, 0, 1]
    np.testing.assert_allclose(encoder.encode_row({"v": VECTORS[0]}), features[0], atol=1e-9)
    with pytest.raises(InputError, match="'v': the list has 2 numbers, and training had 3"):
        encoder.encode_row({"v": [1, 2]})


def test_sparks_sparse_vectors_are_filled_with_zeros():
    cells = [{"type": 0, "size": 3, "indices": [1], "values": [2.0]}, spark([1.0, 0.0, 3.0])]
    assert sheet_from_frame(pa.table({"v": cells})).frame.v.tolist() == [(0, 2, 0), (1, 0, 3)]


def test_other_lists_are_left_out():
    table = pd.DataFrame(
        {"tags": [["a"], ["b"]] * 9, "ragged": [[1.0], [1.0, 2.0]] * 9, "seen_ids": [[1, 2], [3, 4]] * 9}
    )
    assert encoded(table)[0].left_out == dict.fromkeys(table, LeftOut.LISTS)


@pytest.fixture(scope="module")
def log():
    """The arm 'b' pays 1 more at weekends, to those who joined over 100 days ago, and to those with a high v[0]."""
    rng = np.random.default_rng(1)
    n = 1500
    sent = pd.Timestamp("2026-01-05") + pd.to_timedelta(np.sort(rng.integers(600 * 24, size=n)), "h")
    tenure = rng.uniform(0, 200, n)
    vectors = rng.normal(size=(n, 4))
    arm = rng.choice(["a", "b"], n)
    lift = 1.0 * (sent.day_of_week >= 5) + (tenure > 100) + (vectors[:, 0] > 0) - 1.5
    columns = {
        "sent": sent,
        "joined": sent - pd.to_timedelta(tenure, "D").round("s"),
        "v": list(vectors),
        "arm": arm,
    }
    return pd.DataFrame(columns).assign(
        y=(arm == "b") * lift + 0.2 * rng.normal(size=n), wait=pd.to_timedelta(tenure, "h")
    )


def test_a_saved_policy_uses_the_weekday_the_time_since_and_a_vector(log, tmp_path):
    keys = {"propensity": 0.5, "time": "sent", "features": ["sent", "joined", "v"], "folds": 2}
    result = cbandit.evaluate(
        log, action="arm", reward="y", policies=["uplift"], out=tmp_path, jobs=1, report=False, **keys
    )
    result.policy("uplift").save(buffer := io.BytesIO(), frozen=True)
    policy = cbandit.Policy.load(io.BytesIO(buffer.getvalue()))
    saturday, monday = datetime(2026, 6, 6, 12), datetime(2026, 6, 8, 12)
    cases = [(saturday, 160, -1, "b"), (monday, 160, -1, "a"), (monday, 160, 1, "b"), (monday, 30, 1, "a")]
    rows = [{"sent": sent, "joined": sent - timedelta(days), "v": [v, 0, 0, 0]} for sent, days, v, _ in cases]
    pd.DataFrame(rows).to_csv(tmp_path / "new.csv")
    pd.DataFrame(rows).to_parquet(tmp_path / "new.parquet")
    best = [case[-1] for case in cases]
    assert [policy.choose(row).action for row in rows] == best
    for source in (rows, tmp_path / "new.csv", tmp_path / "new.parquet"):
        assert policy.choose_many(source).action.tolist() == best


@pytest.mark.parametrize(
    ("features", "condition"),
    [(["joined", "v"], r"days since joined > (99|10\d)"), (["wait"], r"wait in days > (3\.9|4)")],
)
def test_a_trees_rules_are_in_the_columns_own_words(log, features, condition):
    frame = sheet_from_frame(log).frame
    encoder = Encoder.fit(frame[features], Requests(named=features, time=frame.sent))
    arms = (log.arm == "b").to_numpy(np.int64)
    rows = Rows(
        encoder.encode(frame),
        arms,
        arms * np.sign(log.wait.dt.total_seconds().to_numpy() - 360_000),
        np.full(len(log), 0.5),
        np.ones((len(log), 2), bool),
    )
    tree = learn_tree(2, rows, np.random.default_rng(0), encoder.layout)
    rules = pd.DataFrame(leaf_table(tree, encoder, "ab")).conditions
    assert rules.str.contains(condition.replace("(", "(?:")).any()
    assert not rules.str.contains("v[", regex=False).any()


def test_a_rule_on_a_wave_is_worded_as_hours_or_months():
    (part,) = encoded(pd.DataFrame({"t": MOMENTS}), named=["t"])[0].parts
    assert part.describe_wave("t[hour cos 1]", 0.6, np.inf) == "t is about 21:00 to 3:00"
    assert part.describe_wave("t[season cos 1]", -np.inf, -0.5) == "t is about May to August"


def test_a_duration_that_gives_the_reward_away_is_left_out_of_a_log(log, evaluate):
    rows = log[:400]
    table = rows[["arm", "wait"]].assign(x=np.sin(range(400)), y=1 * (rows.wait > pd.Timedelta(hours=100)))
    assert "'wait', which gives the reward away" in evaluate(table, folds=2).verdict
