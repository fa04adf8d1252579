"""Files and frames as pandas, polars, DuckDB and pyarrow really write them."""

import gc
from datetime import date, datetime, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import cbandit
from cbandit.core.errors import InputError
from cbandit.serving.lists import recommendations_writer
from cbandit.tables.columns import numbers
from cbandit.tables.reading.formats import read_grid
from cbandit.tables.reading.frames import as_pandas, frame_grid, materialized, sha256, with_columns_like
from cbandit.tables.reading.joining import join
from cbandit.tables.reading.sheet import ReadOptions, read_sheet, sheet_from_frame

CONNECTIONS = []


def connect(**settings):
    """A new DuckDB connection that stays open. Before version 2, a relation does not keep its own alive."""
    CONNECTIONS.append(duckdb.connect(config={"threads": 1} | settings))
    return CONNECTIONS[-1]


def relation(table, **settings):
    """A DuckDB relation over a table that only its own connection has."""
    connection = connect(**settings)
    connection.from_arrow(table).create("own")
    return connection.table("own")


# Each takes a pyarrow table.
FRAMES = {
    "pandas": lambda table: table.to_pandas(),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pyarrow": lambda table: table,
    "polars": pl.DataFrame,
    "lazy polars": lambda table: pl.DataFrame(table).lazy(),
    "duckdb": relation,
}
FILES = {
    "pandas.parquet": lambda table, path: table.to_pandas().to_parquet(path),
    "pandas.feather": lambda table, path: table.to_pandas().to_feather(path),
    "pandas.json": lambda table, path: table.to_pandas().to_json(path),
    "pyarrow.parquet": pq.write_table,
    "polars.parquet": lambda table, path: pl.DataFrame(table).write_parquet(path),
    "polars.arrow": lambda table, path: pl.DataFrame(table).write_ipc(path, compression="zstd"),
    "polars-stream.arrow": lambda table, path: pl.DataFrame(table).write_ipc_stream(path),
    "polars.ndjson": lambda table, path: pl.DataFrame(table).write_ndjson(path),
    "duckdb.parquet": lambda table, path: relation(table).write_parquet(str(path)),
    "duckdb.json": lambda table, path: duckdb.sql(f"COPY (FROM \"table\") TO '{path}'"),
}


@pytest.fixture(params=[*FRAMES, *FILES])
def read(request, tmp_path):
    """Read a pyarrow table as one of the tools holds it or saves it."""

    def through_tool(table, **options):
        if request.param in FRAMES:
            return sheet_from_frame(FRAMES[request.param](table), **options)
        FILES[request.param](table, tmp_path / request.param)
        return read_sheet(tmp_path / request.param, **options)

    return through_tool


def cells(column):
    return column.astype(object).where(column.notna(), None).tolist()


def log(arms=("a|b", "c", "d"), n=150):
    """Each row offers two of three arms, and gives one of them at random."""
    rng = np.random.default_rng(0)
    offers = [[arms[place] for place in rng.permutation(3)[:2]] for _ in range(n)]
    return pa.table(
        {
            "x": rng.normal(size=n).round(3),
            "town": rng.choice(["Hof", "Ulm"], n),
            "offers": offers,
            "arm": [offer[0] for offer in offers],
            "paid": rng.integers(2, size=n),
        }
    )


@pytest.fixture
def estimate(tmp_path):
    defaults = {"action": "arm", "reward": "paid", "propensity": 0.5, "policies": ["random"], "folds": 2}
    return lambda data, **keys: cbandit.evaluate(data, out=tmp_path, jobs=1, report=False, **defaults | keys)


# Lists

LISTS = pa.table({"x": [0.5, 1.5, 2.5], "names": [["a|b", "c"], None, []], "ids": [[1, 2], [3], None]})


def test_lists_stay_lists(read):
    sheet = read(LISTS)
    for frame in (sheet.frame, sheet.grid.cells):
        assert frame["names"].dtype == object and np.isnan(frame["names"].iloc[1])
        assert cells(frame["names"]) == [("a|b", "c"), None, ()]
        assert repr(cells(frame["ids"])) == "[(1, 2), (3,), None]"


def test_lists_are_written_back_as_lists_or_joined_by_bars(read, tmp_path):
    written = read(LISTS, keep_rows=True).written
    for name in ("out.parquet", "out.csv"):
        with recommendations_writer(tmp_path / name) as write:
            write(written)
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == LISTS.to_pydict()
    assert (tmp_path / "out.csv").read_text() == "x,names,ids\n0.5,a|b|c,1|2\n1.5,,3\n2.5,,\n"


@pytest.mark.parametrize("arms", [("a|b", "c", "d"), (7, 10, 200)])
def test_a_log_s_offers_may_be_lists(arms, estimate, tmp_path):
    table = log(arms)
    plain = dict(zip(arms, "123", strict=True))
    as_text = table.to_pandas().assign(
        offers=lambda t: ["|".join(map(plain.get, offer)) for offer in t.offers],
        arm=lambda t: t.arm.map(plain),
    )
    pl.DataFrame(table).rename({"offers": "available"}).write_parquet(tmp_path / "log.parquet")
    expected = estimate(as_text, available="offers").estimates["value"]
    for result in (estimate(table, available="offers"), estimate(tmp_path / "log.parquet")):
        assert result.estimates["value"].tolist() == expected.tolist()
        assert f"3 arms, with their rows: {arms[0]} (" in " ".join(result.notes)
        assert "Each row offers 2 of them" in " ".join(result.notes)


def test_recommendations_keep_to_a_list_of_offers(estimate, cli, tmp_path):
    pq.write_table(log(), tmp_path / "log.parquet")
    folder = estimate(tmp_path / "log.parquet", available="offers").folder
    done = cli("recommend", folder, "log.parquet", "--policy", "random", "--seed", 0, "--output", "o.parquet")
    assert done.exit_code == 0, done.output
    rows = pq.read_table(tmp_path / "o.parquet").to_pylist()
    assert all(row["action"] in row["offers"] for row in rows)
    assert {row["action"] for row in rows} == {"a|b", "c", "d"}


@pytest.mark.parametrize(
    ("offer", "cause"),
    [
        ([], "No arm is available"),
        (None, "no arm is available"),
        (["c", None], "holds None"),
        ([["c"]], "holds"),
    ],
)
def test_a_bad_list_of_offers_is_refused_with_its_row(offer, cause, estimate):
    frame = log().to_pandas().rename(columns={"offers": "available"})
    frame.at[4, "available"] = offer
    with pytest.raises(InputError, match=f"'available', row 5: .*{cause}"):
        estimate(frame)


@pytest.mark.parametrize(("role", "cause"), [("action", "holds lists"), ("reward", "is not a number")])
def test_a_list_cannot_be_an_action_or_a_reward(role, cause, estimate):
    with pytest.raises(InputError, match=f"'offers'.* {cause}"):
        estimate(log(), propensity=None, **{role: "offers"})


def test_lists_with_no_role_do_no_harm(estimate, run):
    rng = np.random.default_rng(1)
    table = log().append_column("vector", pa.array(rng.random((150, 3)).tolist()))
    table = table.append_column("nested", pa.array([[[1], [2, 3]], None, [[]]] * 50))
    items = pl.DataFrame({"name": ["a|b", "c", "d"], "price": [1.5, 2.5, 0.5], "tags": [["x"], [], None]})
    result = estimate(table, available="offers", items=items, drop="vector")
    assert np.isfinite(result.estimates["value"]).all()
    environment = {"kind": "table", "data": table, "target": "arm"}
    assert len(run({"replications": 1, "environment": environment, "policies": ["random"]}).summary) == 1


def test_the_hash_of_a_frame_tells_lists_apart():
    lists = [["a", "b"], ("a", "b"), ["a|b"], ["b", "a"], "a|b", [1], ["1"], [], None]
    digests = [sha256(frame_grid(pd.DataFrame({"offers": [["c"], offer]}))) for offer in lists]
    assert [digests.index(digest) for digest in digests] == [0, 0, 2, 3, 4, 5, 6, 7, 8]


def test_lists_join_with_lists_text_and_blanks(write):
    grids = {
        "typed": frame_grid(LISTS.select(["x", "names"])),
        "text": read_grid(write("text.csv", "x,names\n4,c | d\n5,\n"), ReadOptions()),
        "blank": frame_grid(pd.DataFrame({"x": [6.0], "names": [np.nan]})),
    }
    assert cells(join(grids, ReadOptions()).cells["names"]) == [
        ("a|b", "c"),
        None,
        (),
        ("c", "d"),
        None,
        None,
    ]


# Frames


@pytest.mark.parametrize("tool", ["polars", "lazy polars", "duckdb"])
def test_every_kind_of_frame_runs_and_resumes(tool, estimate):
    tables = [log(), pa.table({"arm": ["a|b", "c", "d"], "price": [1.5, 2.5, 0.5]})]
    data, items = map(FRAMES[tool], tables)
    result = estimate(data, items=items, available="offers")
    assert {"The items' features: price.", "One-hot encoded: town."} <= set(result.notes)
    assert cbandit.resume(result.folder, data=[data, items], jobs=1).verdict == result.verdict


def test_an_action_keeps_its_stored_type(read):
    stored = {"text": ["0", "1"], "whole": [0, 1], "flag": [False, True], "dose": [0.5, 1.5]}
    sheet = read(pa.table(stored))
    for name, values in stored.items():
        assert repr(sheet.actions(name, sheet.labels(name).tolist())) == repr(tuple(values))


def typed_frames():
    """The rarer types of polars and DuckDB, each with a value, a missing one, and the first again."""
    polars_columns = {
        "text": ("a", pl.String),
        "enum": ("a", pl.Enum(["b", "a"])),
        "categorical": ("a", pl.Categorical),
        "money": (Decimal("1.10"), pl.Decimal(10, 2)),
        "nested": ([["a"], []], pl.List(pl.List(pl.String))),
        "levels": (["a"], pl.List(pl.Categorical)),
        "array": ([1, 2], pl.Array(pl.Int8, 2)),
        "record": ({"a": "b"}, pl.Struct({"a": pl.String})),
        "records": ([{"a": "b"}], pl.List(pl.Struct({"a": pl.String}))),
        "bytes": (b"a\xff", pl.Binary),
        "day": (date(2024, 1, 31), pl.Date),
        "wait": (timedelta(hours=1), pl.Duration),
        "flag": (True, pl.Boolean),
    }
    frame = pl.DataFrame([pl.Series(name, [v, None, v], kind) for name, (v, kind) in polars_columns.items()])
    frame = frame.with_columns(nan=pl.Series([1.5, np.nan, 1.5]))
    duckdb_columns = {
        "enum": "'a'::ENUM('b', 'a')",
        "money": "1.10",
        "nested": "[['a'], []]",
        "long id": "123456789012345678901234567890::HUGEINT",
        "uuid": "'00000000-0000-0000-0000-000000000001'::UUID",
        "a.map": "MAP {'a': 1}",
        "wait": "INTERVAL 1 DAY",
        "clock": "TIME '10:00'",
    }
    selected = ", ".join(
        f'CASE WHEN range != 1 THEN {v} END AS "{name}"' for name, v in duckdb_columns.items()
    )
    return [frame, frame.lazy(), pa.table(frame), connect().sql(f"SELECT {selected} FROM range(3)")]


@pytest.mark.parametrize("table", typed_frames(), ids=lambda table: type(table).__name__)
def test_every_type_can_be_factorized_read_and_written(table, tmp_path):
    frame = as_pandas(table)
    sheet = sheet_from_frame(table, keep_rows=True)
    for name in frame.columns:
        assert frame[name].factorize()[0].tolist() == [0, -1, 0], name
        assert sheet.frame[name].factorize()[0].tolist() == [0, -1, 0], name
    assert frame.loc[0, ["enum", "money", "nested"]].tolist() == ["a", 1.1, (("a",), ())]
    for name in ("out.xlsx", "out.parquet"):
        with recommendations_writer(tmp_path / name) as write:
            write(sheet.written.iloc[[2, 0]])
        assert read_sheet(tmp_path / name).frame["money"].tolist() == [1.1, 1.1]

    extended = with_columns_like(table, {"action": np.arange(3)})
    pd.testing.assert_frame_equal(as_pandas(extended).drop(columns="action"), frame, check_categorical=False)


def test_the_caller_s_pandas_frame_is_left_alone():
    frame = pd.DataFrame({"offers": [["a"], {"c", "b"}, np.array(["d"]), pd.NA]}, index=[9, 9, 2, 0])
    assert cells(as_pandas(frame)["offers"]) == [("a",), ("b", "c"), ("d",), None]
    extended = with_columns_like(frame, {"action": pd.Series([1, 2, 3, 4])})
    assert extended["action"].tolist() == [1, 2, 3, 4]
    assert list(frame) == ["offers"] and frame["offers"].iloc[0] == extended["offers"].iloc[0] == ["a"]


@pytest.mark.parametrize("rows", [2, 0])
@pytest.mark.parametrize("tool", FRAMES)
def test_columns_are_added_in_the_caller_s_type(tool, rows):
    table = FRAMES[tool](pa.table({"x": [1, 2], "town": ["Hof", "Ulm"]}).slice(0, rows))
    added = {
        "x": np.array([0.5, 1.5]),
        "score:a b": np.array([3, 4]),
        "flag": pd.array([True, False]),
        "objects": np.array(["a", "b"], object),
        "unicode": np.array(["a", "b"]),
        "action": pd.Series(["0", "1"], index=[5, 3]),
    }
    extended = with_columns_like(table, {name: values[:rows] for name, values in added.items()})
    gc.collect()
    assert type(extended) is type(table)
    assert list(as_pandas(table)) == ["x", "town"]
    expected = {"x": [], "town": ["Hof", "Ulm"]} | added
    assert list(as_pandas(extended).to_dict("list").items()) == [
        (name, list(values)[:rows]) for name, values in expected.items()
    ]


def test_a_relation_stays_on_its_connection():
    own = relation(pa.table({"id": [1, 2]}))
    extended = with_columns_like(own, {"action": np.array(["a", "b"])})
    again = with_columns_like(extended, {"reward": np.array([0, 1])})
    assert sorted(again.join(own, "id").fetchall()) == [(1, "a", 0), (2, "b", 1)]
    assert extended.fetchall() == [(1, "a"), (2, "b")]
    closed = relation(pa.table({"id": [1]}), python_enable_replacements=False)
    assert with_columns_like(closed, {"action": np.array(["a"])}).fetchall() == [(1, "a")]


def test_a_materialized_query_gives_the_same_rows_each_time():
    connection = connect()
    connection.sql("CREATE SEQUENCE counter")
    counter = iter(range(100))
    queries = [
        connection.sql("SELECT nextval('counter') AS x"),
        pl.LazyFrame({"x": [0]}).map_batches(lambda rows: rows + next(counter)),
        pa.table({"x": [1]}).to_reader(),
    ]
    for query in map(materialized, queries):
        seen = as_pandas(query)["x"]
        assert as_pandas(with_columns_like(query, {"seen": seen})).values.tolist() == [[seen[0], seen[0]]]


@pytest.mark.parametrize("value", [pl.Series([1]), pd.Series([1]), pa.chunked_array([[1]]), np.eye(2), [1]])
def test_what_is_not_a_table_is_refused(value):
    with pytest.raises(InputError, match="is not a table"):
        as_pandas(value)


# Files


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_a_file_from_pandas_reads_like_its_frame(suffix, tmp_path):
    frame = pd.DataFrame(
        {
            "month": pd.period_range("2024-01", periods=3, freq="M"),
            "wait": pd.to_timedelta([1, None, 30], "h"),
            "band": pd.interval_range(0, 3),
            "ward": pd.Categorical([3, 1, 3]),
        },
        index=pd.RangeIndex(100, 130, 10, name="id"),
    )
    getattr(frame, f"to_{suffix}")(tmp_path / f"t.{suffix}")
    # A process that has written no period does not know the type.
    pa.unregister_extension_type("pandas.period")
    try:
        saved = read_sheet(tmp_path / f"t.{suffix}").frame
    finally:
        pa.register_extension_type(pa.array(frame["month"]).type)
    pd.testing.assert_frame_equal(saved, sheet_from_frame(frame).frame)
    assert saved.iloc[0].tolist() == [100, "2024-01", "0 days 01:00:00", "(0, 1]", "3"]


PARTITIONERS = {
    "pandas": lambda table, path: table.to_pandas().to_parquet(path, partition_cols=["zip", "arm"]),
    "pyarrow": lambda table, path: pq.write_to_dataset(table, path, ["zip", "arm"]),
    "polars": lambda table, path: pl.DataFrame(table).write_parquet(path, partition_by=["zip", "arm"]),
    "duckdb": lambda table, path: relation(table).write_parquet(str(path), partition_by=["zip", "arm"]),
}


@pytest.mark.parametrize("tool", PARTITIONERS)
def test_a_partitioned_folder_keeps_its_keys(tool, tmp_path):
    table = pa.table(
        {"x": [0.5, 1.5, 2.5, 3.5], "zip": ["00123", "10001", None, "a/b c"], "arm": [1, 0, 1, 0]}
    )
    for rows in (2, 4):
        PARTITIONERS[tool](table.slice(0, rows), tmp_path / str(rows))
        sheet = read_sheet(tmp_path / str(rows))
        assert cells(sheet.frame.sort_values("x")["zip"]) == table["zip"].to_pylist()[:rows]
        assert sheet.actions("arm", ["0", "1"]) == (0, 1)


def test_ids_are_restored_only_to_the_rows_that_had_them(tmp_path):
    frame = pd.DataFrame({"key": list("baba"), "x": range(4)}, pd.RangeIndex(10, 14, name="id"))
    frame.to_parquet(tmp_path / "shuffled", partition_cols=["key"])
    assert "id" not in read_sheet(tmp_path / "shuffled").frame
    (tmp_path / "parts").mkdir()
    frame[:2].to_parquet(tmp_path / "parts/0.parquet")
    frame[2:].to_parquet(tmp_path / "parts/1.parquet")
    assert read_sheet(tmp_path / "parts").frame["id"].tolist() == [10, 11, 12, 13]


@pytest.mark.parametrize("named", ["", "orders", "orders/data", "orders/data/day=1"])
@pytest.mark.parametrize(
    ("kind", "log_file"),
    [
        ("Delta Lake", "_delta_log/00000000000000000000.json"),
        ("Iceberg", "metadata/00001-5f2c.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ],
)
def test_a_versioned_table_is_refused(kind, log_file, named, tmp_path):
    pq.write_to_dataset(pa.table({"x": [1], "day": [1]}), tmp_path / "orders/data", ["day"])
    assert len(read_sheet(tmp_path / named).frame) == 1
    (tmp_path / "orders" / log_file).parent.mkdir()
    (tmp_path / "orders" / log_file).touch()
    with pytest.raises(InputError, match=f"orders is an? {kind} table"):
        read_sheet(tmp_path / named)


def test_spark_s_last_date_does_not_overflow(tmp_path):
    table = pa.table({"until": [datetime(9999, 12, 31)]})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_sheet(tmp_path / "t.parquet").frame["until"][1].startswith("9999-12-31")


def test_stata_s_labels_apply_only_where_they_cover_the_values(tmp_path):
    frame = pd.DataFrame({"age": [31, -9, 45], "sex": [1, 2, 1]})
    labels = {"age": {-9: "Refused"}, "sex": {1: "male", 2: "female", 3: "other"}}
    frame.to_stata(tmp_path / "t.dta", write_index=False, value_labels=labels)
    sheet = read_sheet(tmp_path / "t.dta")
    assert sheet.frame.to_dict("list") == {"age": [31, -9, 45], "sex": ["male", "female", "male"]}
    assert "have labels: age." in sheet.notes[0]


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_formulas_that_were_never_calculated_are_not_read_as_values(engine, tmp_path):
    frame = pd.DataFrame({"price": [1, 2], "zero": [0, 0], "paid": ["=A2*2", "=A3*2"]})
    frame.to_excel(tmp_path / "t.xlsx", index=False, engine=engine)
    sheet = read_sheet(tmp_path / "t.xlsx")
    assert sheet.notes[0].startswith("Formulas were never calculated in: paid.")
    with pytest.raises(InputError, match="'paid', row 2: '#UNCALCULATED' is not a number"):
        numbers(sheet.frame["paid"])


def test_formulas_with_results_and_those_among_the_totals_pass(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        page = book.add_worksheet()
        for row, values in enumerate([["name", "price", "paid"], ["a", 0], ["b", 2], ["Total", "=B2+B3"]]):
            page.write_row(row, 0, values)
        page.write_formula("C2", "=B2*2", value=0)
        page.write_formula("C3", "=B3*2", value=4)
    sheet = read_sheet(tmp_path / "t.xlsx")
    assert sheet.frame["paid"].tolist() == [0, 4]
    assert not any("Formulas" in note for note in sheet.notes)


def test_zstandard_is_read_and_a_truncated_file_is_refused(tmp_path):
    table = log().drop_columns("offers")
    relation(table).write_csv(str(path := tmp_path / "t.csv.zst"), compression="zstd")
    assert read_sheet(path).frame.to_dict("list") == table.to_pydict()
    pl.DataFrame(table).write_ipc(tmp_path / "t.feather")
    for damaged in (path, tmp_path / "t.feather"):
        damaged.write_bytes(damaged.read_bytes()[:-20])
        with pytest.raises(InputError, match="cannot be read"):
            read_sheet(damaged)


def test_a_tsv_file_gets_tabs_and_other_formats_get_no_csv(tmp_path):
    frame = pd.DataFrame({"town, county": ["Leeds, UK", "a\tb"], "x": [1, 2]})
    with recommendations_writer(tmp_path / "out.TSV") as write:
        write(frame)
    assert (tmp_path / "out.TSV").read_text() == 'town, county\tx\nLeeds, UK\t1\n"a\tb"\t2\n'
    assert pl.read_csv(tmp_path / "out.TSV", separator="\t").to_dict(as_series=False) == frame.to_dict("list")
    for name in ("out.feather", "out.csv.zst"):
        with pytest.raises(InputError, match=r"as \.csv, \.tsv"), recommendations_writer(tmp_path / name):
            pass
