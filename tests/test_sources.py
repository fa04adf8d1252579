"""Data frames and lists of files give what one CSV file of the same rows gives."""

import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

import cbandit
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.experiment.configs.resolving import RawConfig
from cbandit.experiment.planning.defaults import sized_plan
from cbandit.problems.table.settings import TableSpec
from cbandit.tables.columns import numbers
from cbandit.tables.reading.sheet import ReadOptions, read_sheet, sheet_from_frame

TYPED = pd.DataFrame(
    {
        "float": [0.1, np.nan, -99.0, 1e300],
        "single": np.float32([0.1, 2.5, np.nan, 1 / 3]),
        "int": [1, 2, 3, -99],
        "nullable": pd.array([1, None, 3, 4], "Int64"),
        "nullable float": pd.array([1.5, None, 3, 4], "Float32"),
        "long id": [1234567890123456789, 1234567890123456788, 1, 2],
        "bool": [True, False, True, True],
        "nullable bool": pd.array([True, None, False, True], "boolean"),
        "levels": pd.Categorical(["Köln", None, "köln ", "Köln"], ["unused", "Köln", "köln "]),
        "bands": pd.cut([1, 2, 3, 4], 2),
        "day": pd.to_datetime(["2024-01-31", None, "2024-02-01", "2024-02-02"]),
        "moment": pd.date_range("2024-01-31 09:30", periods=4, freq="h", tz="UTC"),
        "wait": pd.to_timedelta([1, 2, None, 4], "h"),
        "mixed": [1, 2.5, "?", None],
        "objects": pd.Series([1, 2.5, pd.NA, None], dtype=object),
        "words": ["a", 1, True, {"x": 1}],
        "money": [Decimal("1.234"), None, Decimal(2), Decimal(3)],
        "zip": ["02134", "10001", "", "00501"],
        "empty": None,
        7: pd.array(["a", None, "b", "=A1"], "string"),
    }
)


def customers(n=120):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    plan = np.where(x + rng.normal(size=n) > 0, "a", "b")
    towns, paid = rng.choice(["Hof", "Ulm"], n), rng.random(n) < 0.4
    return pd.DataFrame(
        {"x": x, "town": towns, "email": [f"c{i}@example.org" for i in range(n)], "plan": plan, "paid": paid}
    )


def config(data, **keys):
    environment = keys or {"kind": "table", "target": "plan"}
    return {"replications": 2, "environment": environment | {"data": data}, "policies": ["linucb"]}


def joined(*paths, **keys):
    return TableSpec(data=paths, target="plan", **keys).sheet(Cache(1))


@pytest.mark.parametrize(
    "options", [ReadOptions(), ReadOptions(missing=("-99",), categories=("int", "float"))]
)
def test_a_frame_reads_like_its_csv_file(tmp_path, options):
    before = TYPED.copy()
    TYPED.to_csv(tmp_path / "t.csv", index=False)
    typed, saved = sheet_from_frame(TYPED, options), read_sheet(tmp_path / "t.csv", options)
    pd.testing.assert_frame_equal(typed.frame.set_axis(saved.frame.index), saved.frame, check_exact=True)
    for name in ("int", "nullable", "float", "bool", "levels", "zip"):
        assert typed.labels(name).fillna("").tolist() == saved.labels(name).fillna("").tolist()
    pd.testing.assert_frame_equal(TYPED, before)


def test_stored_numbers_are_never_parsed(monkeypatch):
    monkeypatch.setattr("cbandit.tables.reading.sheet.as_text", None)
    assert sheet_from_frame(pd.DataFrame({"x": [1.234], "n": [5]})).frame.loc[1].tolist() == [1.234, 5]


def test_categorical_numbers_are_levels_that_can_still_be_rewards():
    column = sheet_from_frame(pd.DataFrame({"ward": pd.Categorical([3, 1, None])})).frame["ward"]
    assert column.tolist()[:2] == ["3", "1"]
    np.testing.assert_array_equal(numbers(column), [3, 1, np.nan])


def test_an_index_is_a_column_unless_it_only_numbers_the_rows():
    frame = customers(6)
    assert list(sheet_from_frame(frame.iloc[[3, 3, 1]]).frame) == list(frame)
    assert list(sheet_from_frame(frame.set_index(["town", "plan"])).frame)[:3] == ["town", "plan", "x"]
    assert list(sheet_from_frame(frame.set_index("town", drop=False)).frame) == list(frame)
    assert list(sheet_from_frame(frame.groupby("town").agg({"x": ["min"]})).frame) == ["town", "x min"]


@pytest.mark.parametrize("keys", [{}, {"kind": "log", "action": "plan", "reward": "paid", "propensity": 0.5}])
def test_a_frame_a_file_and_several_give_one_result(run, tmp_path, keys):
    frame = customers()
    frame.to_csv(tmp_path / "all.csv", index=False)
    frame[:50].to_csv(tmp_path / "may.csv", sep=";", decimal=",")
    frame[50:].iloc[:, ::-1].rename(columns=str.upper).to_parquet(tmp_path / "june.parquet")
    sources = [
        tmp_path / "all.csv",
        frame,
        pa.table(frame),
        [tmp_path / "may.csv", tmp_path / "june.parquet"],
    ]
    first, *others = (run(config(data, **keys)) for data in [*sources, [frame[:50], frame[50:]]])
    name = "estimates" if keys else "replications"
    assert len(getattr(first, name))
    for other in others:
        pd.testing.assert_frame_equal(getattr(other, name), getattr(first, name))


def test_a_run_on_a_frame_keeps_its_hash_and_no_rows(run, cli, write):
    frame = customers()
    result = run(config(frame))
    saved = yaml.safe_load((result.folder / "config.yaml").read_text())["environment"]["data"]
    assert list(saved) == ["frame"]
    content = b"".join(path.read_bytes() for path in result.folder.rglob("*") if path.is_file())
    assert b"example.org" not in content
    assert repr(float(frame["x"][0])).encode()[:9] not in content
    assert cbandit.load(result.folder).verdict == result.verdict
    with pytest.raises(InputError, match="made from a data frame"):
        cbandit.resume(result.folder, replications=3)
    refusal = cli("recommend", result.folder, write("new.csv", "x,town\n1,Hof\n"))
    assert refusal.exit_code == 2
    assert "made from a data frame" in refusal.output


def test_the_hash_follows_the_content_and_workers_get_the_rows():
    frame = customers()
    frames = [frame, frame.copy(), frame[::-1], frame.rename(columns={"x": "z"}), frame.assign(town="Hof")]
    plans = [sized_plan(RawConfig(config(each)), print) for each in frames]
    digests = [plan.config.environment.data.frame for plan in plans]
    assert [digests.index(digest) for digest in digests] == [0, 0, 2, 3, 4]
    assert b"example.org" not in pickle.dumps(plans[0].config.environment.data)
    cache = pickle.loads(pickle.dumps(plans[0].cache))
    assert plans[0].config.environment.but(drop=("x",)).table(cache).encoder.columns == ("town", "paid")


def test_frames_can_be_swept(run):
    result = run(config(customers()) | {"sweep": {"environment.data": [customers(30), customers(60)]}})
    assert [
        cell["rounds"] for cell in json.loads((result.folder / "manifest.json").read_text())["cells"]
    ] == [30, 60]


def test_files_that_do_not_fit_together_are_named(write):
    may, june = write("may.csv", "x,plan,note\n1,a,n\n2,b,n\n"), write("june.csv", "x,plan\n3,a\noops,b\n")
    with pytest.raises(InputError, match=r"june.csv lacks the column 'note', which may.csv has"):
        joined(may, june)
    with pytest.raises(InputError, match=r"'x', row 3 of june.csv: 'oops'"):
        numbers(joined(may, june, drop="note").frame["x"])
    with pytest.raises(ValueError, match=r"may.csv is listed twice"):
        joined(may, june, may)


def test_each_file_keeps_its_own_decimal_mark(write):
    german, english = write("de.csv", "x;y;plan\n1.234;0,5;a\n"), write("en.csv", "x,y,plan\n1.234,0.5,b\n")
    assert joined(german, english).frame["x"].tolist() == [1234, 1.234]


def test_every_part_of_a_parquet_folder_is_checked_on_resume(run, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    for part in (0, 1):
        customers()[part::2].to_parquet(folder / f"{part}.parquet", index=False)
    result = run(config(folder))
    assert len(cbandit.resume(result.folder, replications=3, jobs=1).replications) == 3
    customers(20).to_parquet(folder / "1.parquet")
    with pytest.raises(InputError, match="parts has changed"):
        cbandit.resume(result.folder, replications=4)
