"""Reading a list for an encoder, and writing it back."""

import csv
import io
import os

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cbandit import Policy
from cbandit.core.errors import DataWarning, InputError, UnfamiliarWarning
from cbandit.serving import lists as writing
from cbandit.serving.batches import read_batch
from cbandit.serving.lists import recommendations_writer
from cbandit.tables.encoding.encoder import Encoder
from cbandit.tables.reading.notation import notation_of
from cbandit.tables.reading.sheet import ReadOptions, read_sheet
from cbandit.tables.spreadsheet import to_csv

TRAINING = "age,region\n" + "".join(f"{20 + i % 50},{('Köln', 'Nürnberg')[i % 2]}\n" for i in range(100))
CELLS = [
    "+44 20 7946 0958",
    "@shop",
    "-1,234.50",
    "007",
    "1.50",
    " padded ",
    'a "b"\nc',
    "NA",
    "",
    "Sum",
    "30",
]
FORMULAS = ["=A1", "@SUM(A1:A9)", "-2+3+Sheet2!A1", "+cmd|x"]


def encoder_of(path):
    sheet = read_sheet(path)
    return Encoder.fit(sheet.frame).with_notation(notation_of(sheet))


@pytest.fixture
def read(write):
    def read_new(text, training=TRAINING, allow_new=(), **options):
        encoder = encoder_of(write("training.csv", training))
        return read_batch(write("new.csv", text), encoder, ReadOptions(**options), allow_new)

    return read_new


def save(frame, path):
    with recommendations_writer(path) as write:
        write(frame)
    return path


@pytest.fixture
def listed(read):
    text = pd.DataFrame({"note": CELLS + FORMULAS, "age": "30", "region": "Köln"}).to_csv(index=False)
    return read(text).grid.written.assign(action="-10%", propensity=1 / 3)


def test_csv_keeps_every_cell_and_guards_only_formulas(listed, tmp_path, read, monkeypatch):
    monkeypatch.setattr(writing, "CHUNK_CELLS", 20)
    text = save(listed, tmp_path / "list.csv").read_text("utf-8")
    _, *rows = csv.reader(io.StringIO(text))
    assert rows == [[cell, "30", "Köln", "-10%", repr(1 / 3)] for cell in CELLS + [f"'{f}" for f in FORMULAS]]
    assert to_csv(read(text).grid.written).decode() == text


def test_a_workbook_holds_text_as_text(listed, tmp_path):
    sheet = openpyxl.load_workbook(save(listed, tmp_path / "list.xlsx")).active
    assert [cell.value for cell in sheet["A"]] == ["note", *CELLS[:-3], None, "Sum", 30, *FORMULAS]
    assert {cell.data_type for cell in sheet["A"]} == {"s", "n"}
    assert [cell.value for cell in sheet[2]][1:] == [30, "Köln", "-10%", pytest.approx(1 / 3, abs=1e-15)]


def test_parquet_holds_text_as_text(listed, tmp_path):
    saved = pd.read_parquet(save(listed, tmp_path / "list.parquet"))
    assert (saved["note"].fillna("").tolist(), saved["propensity"][0]) == (CELLS + FORMULAS, 1 / 3)


@pytest.mark.parametrize("seed", range(3))
def test_csv_matches_pandas(seed):
    rng = np.random.default_rng(seed)
    texts = ["".join(rng.choice(list('aß ,"\n1'), rng.integers(4))) for _ in range(50)]
    numbers = np.where(rng.random(50) < 0.2, np.nan, 10.0 ** rng.integers(-20, 20, 50) / 4)
    frame = pd.DataFrame(
        {"a,b": texts, "x": numbers, "n": range(50), "on": True, "any": [None, 1, "x", 0.5, 2] * 10}
    )
    for rows in (frame, frame[:0]):
        assert to_csv(rows).decode() == rows.to_csv(index=False, lineterminator="\n")


def test_stored_types_come_back(tmp_path, write):
    table = pa.table(
        {
            "id": [2**60 + 1, None],
            "age": pa.array([30.1, None], pa.float32()),
            "region": pa.array(["Köln", None]).dictionary_encode(),
            "photo": [b"\xff", None],
        }
    )
    pq.write_table(table, tmp_path / "new.parquet")
    rows = read_batch(tmp_path / "new.parquet", encoder_of(write("training.csv", TRAINING)), ReadOptions())
    assert rows.values["age"].iloc[0] == 30.1
    assert pq.read_table(save(rows.grid.written, tmp_path / "list.parquet")).equals(table)
    assert f"{2**60 + 1},30.1,Köln," in save(rows.grid.written, tmp_path / "list.csv").read_text("utf-8")
    sheet = openpyxl.load_workbook(save(rows.grid.written, tmp_path / "list.xlsx")).active
    assert [cell.value for cell in sheet[2]][:3] == [str(2**60 + 1), 30.1, "Köln"]


def test_a_lone_return_does_not_end_the_row():
    assert to_csv(pd.DataFrame({"x": ["a\rb"], "y": 1})) == b'x,y\n"a\rb",1\n'


@pytest.mark.parametrize("name", ["list.csv", "list.xlsx", "list.parquet"])
def test_a_failed_write_leaves_no_file(name, listed, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=f"No space.*{name}"):
        save(listed, tmp_path / "out" / name)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("name", "frame", "message"),
    [
        ("list.xlsx", pd.DataFrame({"review": ["x" * 40_000]}), "'review', row 0 has more than"),
        ("list.xlsx", pd.DataFrame({"x": np.zeros(1 << 20)}), "a sheet holds"),
        ("list.parquet", pd.DataFrame([[1, 2]], columns=["x", "x"]), "two columns named 'x'"),
        ("list.xls", None, "can be written as"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(name, frame, message, tmp_path):
    with pytest.raises(InputError, match=message):
        save(frame, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_added_columns_replace_none():
    written = pd.DataFrame({" Action": ["a"], "new_propensity": ["b"]})
    added = Policy("random", arms=[0, 1]).choose_many(written)
    assert list(added)[2:] == ["new_new_action", "new_new_propensity"]


@pytest.mark.parametrize("last", ["Sum,50,Köln", "Delta Air,,", "name,,"])
def test_no_row_is_taken_for_a_footer(last, read):
    assert len(read(f"name,age,region\nA,30,Köln\nB,40,Köln\nC,41,Köln\n{last}\n").values) == 4


@pytest.mark.parametrize(
    ("row", "column"),
    [("30,CGN", "region"), ("30,KÃ¶ln", "region"), ("360,Köln", "age"), ("0.3,Köln", "age")],
)
def test_a_column_that_is_nearly_all_unfamiliar_is_warned_of(row, column, read, notes):
    def text(odd, usual):
        return "age,region\n" + f"{row}\n" * odd + "75,Köln\n" * usual

    with pytest.warns(UnfamiliarWarning, match=f"in {column}: 19 of 20.*--allow-new '{column}'"):
        read(text(19, 1))
    for odd, usual, allowed in ((19, 1, [column]), (18, 2, []), (19, 0, [])):
        read(text(odd, usual), allow_new=allowed)
        (note,) = notes()
        assert f"in {column}: {odd} of {odd + usual}" in note


def test_a_column_with_pooled_levels_expects_new_ones(read):
    with pytest.warns(DataWarning, match="rare or unseen level in region: 20 of 20") as warned:
        read("age,region\n" + "30,Ulm\n" * 20, TRAINING + "30,Hof\n")
    assert [warning.category for warning in warned] == [DataWarning]  # the commands do not stop for it


@pytest.mark.parametrize(
    ("trained", "new", "options", "value"),
    [
        ("1,5", "1.234", {}, 1234),
        ("1.5", "1,234", {}, 1234),
        ("1.5", "1.234", {}, 1.234),
        ("1,5", "1.234\n;2.5", {}, 1.234),  # the new file's own numbers come first
        ("1,5", "1.234", {"decimal": "."}, 1.234),
        ("7", "05", {}, 5),
    ],
)
def test_numbers_follow_the_training_file(trained, new, options, value, read):
    rows = read(f"id;x\n;{new}\n", f"c;x\na;{trained}\na;2\n", separator=";", **options)
    assert rows.values["x"].iloc[0] == value


def test_a_mark_that_nothing_settles_is_refused(read):
    with pytest.raises(InputError, match=r"'age', row 2: '1.234' may have.*read.decimal"):
        read("age;region\n1.234;Köln\n30;Köln\n")


@pytest.mark.parametrize(
    ("trained", "new"), [("True False", "1 0"), ("1 0", "yes no"), ("Y N", "TRUE FALSE")]
)
def test_true_and_false_in_any_words(trained, new, read, tmp_path, notes):
    rows = read("on\n" + new.replace(" ", "\n"), "on\n" + trained.replace(" ", "\n"))
    fitted = read("on\n" + trained.replace(" ", "\n"), "on\n" + trained.replace(" ", "\n"))
    encoder = encoder_of(tmp_path / "training.csv")
    np.testing.assert_array_equal(encoder.encode(rows.values), encoder.encode(fitted.values))
    assert not notes()


def test_stored_numbers_keep_their_point(tmp_path, write):
    sheet = read_sheet(write("training.csv", "c;x\na;1,5\na;2\n"))
    pd.DataFrame({"x": [1.234]}).to_parquet(tmp_path / "new.parquet")
    encoder = Encoder.fit(sheet.frame).with_notation(notation_of(sheet))
    assert read_batch(tmp_path / "new.parquet", encoder, ReadOptions()).values["x"].tolist() == [1.234]


def test_the_reader_s_notes_are_passed_on(read, notes):
    read("Customers in May\n\nage,region,id\n30,Köln,1\n40,Köln,2\n")
    assert notes() == ["Took row 3 as the header."]
