"""Files as people save them give the values of the clean file, or a message with the cause."""

import bz2
import csv
import gzip
import io
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from cbandit.core.errors import InputError
from cbandit.tables.columns import find_column, natural_order, numbers
from cbandit.tables.reading.sheet import ReadOptions, read_sheet
from cbandit.tables.spreadsheet import guard, guard_column, unguard


def read_table(*arguments):
    return read_sheet(*arguments).frame


CLEAN = pd.DataFrame(
    {
        "age": [31.0, 45.0, 28.0, 60.0] * 3,
        "income": [1234.5, np.nan, -20.25, 98765.0] * 3,
        "city": ["Zürich", "São Paulo", None, "Leeds, UK"] * 3,
        "plan": ["café", "pro", "pro", "basic"] * 3,
    }
)
TEXT = CLEAN.to_csv(index=False, lineterminator="\n")
GERMAN = CLEAN.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
HEADER, BODY = TEXT.split("\n", 1)


@pytest.fixture
def save(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def archive(files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as packed:
        for name, content in files.items():
            packed.writestr(name, content)
    return stream.getvalue()


def assert_clean(frame):
    pd.testing.assert_frame_equal(frame.reset_index(drop=True), CLEAN)


SAVED = {
    "clean": TEXT,
    "semicolons and decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234,5", "1.234,5").replace("98765,0", "98.765"),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "spaces": CLEAN.to_csv(index=False, sep=" ", na_rep="NA"),
    "aligned with spaces": CLEAN.assign(city='"' + CLEAN.city + '"').to_string(index=False, na_rep="NA"),
    "all quoted": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "windows": GERMAN.encode("cp1252"),
    "utf-16": TEXT.encode("utf-16"),
    "old mac line ends": TEXT.replace("\n", "\r"),
    "no last line end": TEXT.rstrip(),
    "blank rows": TEXT.replace("basic\n", "basic\n\n  \n,,,\n"),
    "title": "Customers, by plan\n\nExported:,2024-01-31\n" + TEXT,
    "group names": "person,,place,\n" + TEXT,
    "excel's hint": "sep=;\r\n" + GERMAN,
    "padding": TEXT.replace(",", ", ").replace(",  UK", ", UK").replace("\n", " \n"),
    "empty column": TEXT.replace("\n", ",\n"),
    "rows end in a separator": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "header repeated": TEXT.replace("basic\n", f"basic\n{HEADER}\n", 1),
    "totals and a remark": TEXT + "Total,299937.75,,\n\nSource: the sales office\n",
    "words for missing": TEXT.replace("45.0,,", "45.0,#DIV/0!,").replace(",,pro", ",?,pro"),
    "null padding": TEXT.replace("pro", "pro\0\0"),
    "another spelling": TEXT.replace("pro", "PRO.", 1).replace("café", "cafe\u0301", 1),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(save, content):
    assert_clean(read_table(save(content)))


def test_every_format_gives_the_same_table(save, tmp_path):
    CLEAN.to_excel(tmp_path / "table.XLSX", index=False, startrow=2, startcol=1, engine="openpyxl")
    CLEAN.to_parquet(tmp_path / "table.parquet")
    save(gzip.compress(CLEAN.to_csv(index=False, sep="\t").encode()), "table.tsv.gz")
    for name in ("table.XLSX", "table.parquet", "table.tsv.gz"):
        assert_clean(read_table(tmp_path / name))


ARFF = "% made by hand\n@RELATION t\n@attribute age integer\n@attribute income real\n@attribute city string\n"
ARFF += "@attribute 'plan' {café, pro, basic}\n@data\n" + BODY.replace(",,", ",?,").replace(
    "São Paulo", "'São Paulo'"
)
SAVERS = {
    "t.csv.zip": lambda path: CLEAN.to_csv(path, index=False),
    "empty cells.txt": lambda path: CLEAN.to_csv(path, index=False, sep=" "),
    "t.csv.bz2": lambda path: CLEAN.to_csv(path, index=False),
    "t.csv.xz": lambda path: CLEAN.to_csv(path, index=False),
    "mac.zip": lambda path: path.write_bytes(archive({"d/": "", "d/t.csv": TEXT, "__MACOSX/d/._t.csv": "x"})),
    "columns.json": CLEAN.to_json,
    "records.json": lambda path: CLEAN.to_json(path, orient="records", indent=2),
    "split.json": lambda path: CLEAN.to_json(path, orient="split"),
    "wrapped.json": lambda path: CLEAN.to_json(path, orient="table", index=False),
    "lists.json": lambda path: path.write_text(json.dumps(CLEAN.to_dict("list"))),
    "t.jsonl.gz": lambda path: CLEAN.to_json(path, orient="records", lines=True),
    "t.dta": lambda path: CLEAN.astype({"plan": "category"}).to_stata(path, write_index=False, version=118),
    "t.arff": lambda path: path.write_text(ARFF, "utf-8"),
}


@pytest.mark.parametrize("name", SAVERS)
def test_other_formats_give_the_same_table(tmp_path, name):
    SAVERS[name](tmp_path / name)
    assert_clean(read_table(tmp_path / name))


def test_a_parquet_folder_is_read_in_order_with_all_its_columns(tmp_path):
    (tmp_path / "_SUCCESS").touch()
    for part in (10, 2, 1):
        (folder := tmp_path / f"week={part}").mkdir()
        pd.DataFrame({"x": [part / 2]} | ({"late": ["a"]} if part > 1 else {})).to_parquet(
            folder / "0.parquet"
        )
    assert read_table(tmp_path).fillna("-").to_dict("list") == {
        "x": [0.5, 1, 5],
        "week": [1, 2, 10],
        "late": ["-", "a", "a"],
    }


def test_json_records_may_nest_and_differ(save):
    text = '{"user": {"age": 31}, "id": 1234567890123456789}\n\n{"user": {"age": 4.5}, "tags": ["a"]}'
    assert read_table(save(text, "t.json")).fillna("-").to_dict("list") == {
        "user.age": [31, 4.5],
        "id": ["1234567890123456789", "-"],
        "tags": ["-", ("a",)],
    }


@pytest.mark.parametrize("separator", ["\t", " ", ","])
@pytest.mark.parametrize("columns", [list(CLEAN), ["age", "plan"]])
def test_r_s_row_names(save, separator, columns):
    sheet = read_sheet(save(CLEAN[columns].to_csv(sep=separator, index_label=False, na_rep="NA"), "t.txt"))
    pd.testing.assert_frame_equal(sheet.frame.iloc[:, 1:].reset_index(drop=True), CLEAN[columns])
    assert "row names" in sheet.notes[0]


def test_what_only_looks_like_row_names_or_spaces(save):
    assert list(read_table(save("Exported:,today\nid,x,y\n1,2,a\n2,5,b\n"))) == ["id", "x", "y"]
    assert read_table(save("city\nNew York\nSan Jose\n", "t.txt")).shape == (2, 1)
    assert read_table(save("Full name\nAnn Lee\nBo Wu\n")).shape == (2, 1)


def test_a_missing_header_is_suspected(save):
    with pytest.raises(InputError, match=r"no header, set environment.read.header to 0"):
        find_column(read_table(save("x,s,p\nb,s,e\nx,y,e\n")), "class", "target")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("-99.0 1.5 -99", [None, 1.5, None]),
        ("-99,00 1,5 2", [None, 1.5, 2]),
        ("-99.0 north south", [None, "north", "south"]),
        ("02134 -99.0 10001", ["02134", None, "10001"]),
    ],
)
def test_a_missing_code_matches_by_value(save, cells, expected):
    path = save("x;y\n" + "".join(f"{cell};a\n" for cell in cells.split()))
    column = read_table(path, ReadOptions(missing=("-99",)))["x"]
    assert [None if pd.isna(value) else value for value in column] == expected


def test_one_leading_zero_does_not_make_codes_of_measurements(save):
    assert read_table(save("x\n007\n" + "\n".join(map(str, range(30)))))["x"].dtype == float
    assert read_table(save("x\n00.5\n01\n"))["x"].tolist() == [0.5, 1]
    assert numbers(read_table(save("x\n030\n045\n"))["x"]).tolist() == [30, 45]


@pytest.mark.parametrize("seed", range(8))
def test_random_floats_come_back_exactly(save, tmp_path, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(30, 3)) * 10.0 ** rng.integers(-20, 20, size=(30, 3))
    frame = pd.DataFrame(values, columns=list("abc"))
    separator, decimal = [(",", "."), (";", ","), ("\t", ","), ("|", ".")][seed % 4]
    frame.to_parquet(tmp_path / "table.parquet")
    for path in (save(frame.to_csv(index=False, sep=separator, decimal=decimal)), tmp_path / "table.parquet"):
        np.testing.assert_array_equal(read_table(path), values)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("$1,234.50", 1234.5),
        ("1.234,50 €", 1234.5),
        ("1\u202f234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("12,34,567", 1234567),
        ("12.5%", 0.125),
        ("−3", -3),
        ("($3.50)", -3.5),
        ("+5.", 5),
        (".5", 0.5),
        ("1E-3", 0.001),
        ("0,123", 0.123),
    ],
)
def test_numbers_as_people_write_them(save, text, value):
    assert read_table(save(f"x;y\n{text};a\n7;b\n"))["x"].tolist() == [value, 7]


@pytest.mark.parametrize(
    "content", ["x;y\n987;a\n1.234;b\n", 'x,y\n987,a\n"1,234",b\n', "x\ty\n987\ta\n1.234\tb\n"]
)
def test_a_mark_that_could_be_either_is_not_guessed(save, content):
    path = save(content)
    with pytest.raises(InputError, match=r"'x', row 3: '1.234'.*environment.read.decimal"):
        numbers(read_table(path)["x"])
    assert {read_table(path, ReadOptions(decimal=mark))["x"][3] for mark in ".,"} == {1.234, 1234}


def test_other_columns_settle_the_mark(save):
    assert read_table(save("x;y\n1.234;0,5\n"))["x"][2] == 1234
    assert read_table(save("x;y\n1.234;0.5\n"))["x"][2] == 1.234
    assert read_table(save("x,y\n1.234,a\n"))["x"][2] == 1.234


def test_a_workbook_s_numbers_are_not_mistaken_for_its_text(save):
    path = save(workbook(data=[["stored", "typed", "share"], [1.234, "5.678", "0,5"]]), "table.xlsx")
    assert read_table(path).loc[2].tolist() == [1.234, 5678, 0.5]


def test_the_largest_sheet_is_read_unless_one_is_named(save):
    path = save(workbook(about=[["key", "x"], ["a", 1]], data=[["x", "y"], [2, 3], [4, 5]]), "table.xlsx")
    sheet = read_sheet(path)
    assert sheet.frame["x"].tolist() == [2, 4]
    assert "'data'" in sheet.notes[0]
    assert read_table(path, ReadOptions(sheet="about"))["x"].tolist() == [1]
    with pytest.raises(InputError, match="Did you mean 'data'"):
        read_table(path, ReadOptions(sheet="date"))


def test_a_merged_cell_fills_its_rows(tmp_path):
    index = pd.MultiIndex.from_product([["north", "south"], [1, 2]], names=["region", "week"])
    pd.DataFrame({"y": range(4)}, index).to_excel(tmp_path / "table.xlsx", merge_cells=True)
    assert read_table(tmp_path / "table.xlsx")["region"].tolist() == ["north", "north", "south", "south"]


def test_a_last_row_with_only_a_name_is_not_a_remark(save):
    assert len(read_table(save("name,town,y\nAnn Lee,York,a\nBo Wu,,\n"))) == 2


def test_rows_are_numbered_as_in_an_editor(save):
    frame = read_table(save('Title\n\nx,y\n1,"two\nlines"\n\n2,b\n'))
    assert frame["y"].to_dict() == {4: "two\nlines", 7: "b"}


def test_cells_survive_as_written(save):
    sheet = read_sheet(save("code,id,note\n007,1234567890123456789,NA\n1.50,1234567890123456788,=1+1\n"))
    assert sheet.cells.to_numpy().tolist() == [
        ["007", "1234567890123456789", "NA"],
        ["1.50", "1234567890123456788", "=1+1"],
    ]
    assert sheet.labels("id").nunique() == 2


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["NA", "EU", "?", "Na"], ["NA", "EU", None, "Na"]),
        (["NA", "None", "01", "3"], ["NA", "None", "01", "3"]),
        (["NA", "None"], ["NA", "None"]),
        (["sí", "si\u0301"], ["sí", "sí"]),
        (["NA", "1", "1.0", "01", ""], [None, "1", "1", "01", None]),
        (["Aa", "aa", "No", "no", "no"], ["Aa", "aa", "no", "no", "no"]),
    ],
)
def test_labels_keep_their_names(save, written, labels):
    sheet = read_sheet(save("x,y\n" + "".join(f"a,{label}\n" for label in written)))
    assert [None if pd.isna(label) else label for label in sheet.labels("y")] == labels


def test_settings_override_what_is_found(save):
    path = save("1 pro -99\n2 PRO 5\n3 ? 6\n".encode("cp037"))
    options = ReadOptions(" ", encoding="cp037", header=0, missing=("-99",), categories=("Unnamed: 1",))
    frame = read_table(path, options)
    assert frame["Unnamed: 1"].tolist() == ["pro", "PRO", "?"]
    np.testing.assert_array_equal(frame["Unnamed: 2"], [np.nan, 5, 6])
    assert list(read_table(save("a,b\nx,y\n1,2\n"), ReadOptions(header=2))) == ["x", "y"]


def test_what_was_assumed_is_noted(save):
    notes = read_sheet(save("Title\nx,y,z\n1,café,3\n1,Café\nTotal,,3\n".encode("cp1252"))).notes_on(["y"])
    for expected in (
        "row 2 as the header",
        "from row 5 on",
        "1, from row 4",
        "Windows-125",
        "'Café' as 'café'",
    ):
        assert any(expected in note for note in notes), expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "x,y\n", "no rows"),
        ("a.csv", "x,y\n1,2\n3,4,5\n6,7\n", "row 3: 3 cells"),
        ("a.csv", "x,y\na,2\nLeeds, UK,\nb,7\n", "row 3: 3 cells"),
        ("a.csv", 'x,y\n1,a\n2,"b\n3,c\n', "row 3: a quote"),
        ("a.csv", 'w,x,y,z\n1,"a,1,1\n2,b,2,2\n3,"c,3,3\n', "row 2: a quote"),
        ("a.csv", "x,y,x\n1,2,3\n", "two different columns named 'x'"),
        ("a.csv", "5.1,3.5,a\n4.9,3.0,b\n", "environment.read.header"),
        ("a.csv", workbook(data=[["x"], [1]]), "is not text"),
        ("a.csv.gz", gzip.compress(TEXT.encode())[:-20], "cannot be read"),
        ("a.xlsx", TEXT, "not a readable workbook"),
        ("a.parquet", TEXT, "as Parquet"),
        ("a.csv.bz2", bz2.compress(TEXT.encode())[:-20], "cannot be read"),
        ("a.csv.xz", TEXT, "cannot be read"),
        ("a.zip", TEXT, "cannot be read"),
        ("a.zip", archive({"a.csv": TEXT, "b.csv": TEXT}), "holds 'a.csv', 'b.csv'"),
        ("a.dta", TEXT, "as Stata"),
        ("a.dta", "", "as Stata"),
        ("a.arff", "@relation r\n@attribute x {a}\n@data\nb\n", "as ARFF.*line 4"),
        ("a.jsonl", '{"x": 1}\n{"x": }\n', "line 2: not valid JSON"),
        ("a.json", "[1, 2]", "no records"),
        ("a.json", '{"x": [1], "y": [1, 2]}', "not a table"),
        ("a.txt", "x y z\n1 New York 2\n3 Hof 4\n", "row 2: spaces divide it into 4 cells"),
        ("a.csv", "name,x,y\nLee, Ann,3,1\nWu, Bo,4,5\n", "row 2: 4 cells"),
        ("a9a", "+1 3:1 11:0.5 \n-1 5:1\n", "libsvm"),
        ("train.txt", "1:2:0.4 | a c\n3:0.5:0.2 | b d\n", "Vowpal Wabbit"),
        ("train.txt", "shared |user age:31\n0:1:0.5 |item a\n", "Vowpal Wabbit"),
        ("a.sas7bdat", b"\0\1", "SAS"),
        ("a.sav", "$FL2", "SPSS"),
        ("a.data", "x,s,x,p\nb,s,y,e\n", "environment.read.header to 0"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_broken_file_is_refused_with_the_cause(save, name, content, message):
    with pytest.raises(InputError, match=message):
        read_table(save(content, name))


def test_a_column_is_found_by_a_near_name():
    frame = pd.DataFrame(columns=["Body Mass", "dose", "Dose"])
    assert find_column(frame, " body  mass", "key") == "Body Mass"
    assert find_column(frame, "Dose", "key") == "Dose"
    with pytest.raises(InputError, match="could be 'dose' or 'Dose'"):
        find_column(frame, "DOSE", "key")
    with pytest.raises(InputError, match=r"key: there is no column 'bodymas'. Did you mean 'Body Mass'"):
        find_column(frame, "bodymas", "key")


def test_labels_sort_as_people_expect():
    assert natural_order(["arm10", "10", "Arm2", "-1", "2", "2"]) == ("-1", "2", "10", "Arm2", "arm10")


@pytest.mark.parametrize("words", ["Y N", "t f", "Yes no", "TRUE False"])
def test_words_for_one_and_zero(words):
    assert numbers(pd.Series(words.split())).tolist() == [1, 0]


@pytest.mark.parametrize(
    "cell", ["Flat 2, 10 High St,\nLeeds, UK", 'a, "b"\r\nc', "long " * 40_000 + "."], ids=len
)
def test_a_quoted_cell_may_hold_anything(save, cell):
    assert read_table(save(CLEAN.assign(note=cell).to_csv(index=False)))["note"].tolist() == [cell] * 12


def test_a_list_keeps_every_row_as_written(save):
    rows = [
        [" Ann ", "030", "a", "", "b"],
        [""] * 5,
        ["Sum", "50", "", "", ""],
        ["Delta Air", "", "", "", ""],
    ]
    text = "name,age,x,,x\n" + "".join(",".join(row) + "\n\n" for row in rows)
    sheet = read_sheet(save(text), keep_rows=True)
    assert list(sheet.written) == ["name", "age", "x", "", "x"]
    assert sheet.written.to_numpy().tolist() == rows
    assert list(sheet.frame) == ["name", "age", "x (1)", "x (2)"]
    lone = read_sheet(save('age\n1\n\n3\n""\n\n'), keep_rows=True)
    np.testing.assert_array_equal(lone.frame["age"], [1, np.nan, 3, np.nan])


def test_the_formula_guard_is_read_back(save):
    calls = ["=A1", "@SUM(A1)", "-2+Sheet2!A1", "+cmd|x", "-1\n+f(2)"]
    harmless = ["+44 (0)20", "-10%", "@shop", "'tis", "'-5", "a=b"]
    cells = pd.Series(calls + harmless, name="x")
    assert guard_column(cells).tolist() == [*map(guard, cells)] == [f"'{call}" for call in calls] + harmless
    assert [unguard(guard(cell)) for cell in cells] == cells.tolist()
    text = pd.DataFrame({"'=x": guard_column(cells), "y": 1}).to_csv(index=False)
    assert read_table(save(text))["=x"].tolist() == cells.tolist()


def test_notes_quote_only_the_columns_asked_for(save):
    sheet = read_sheet(save("client,town\nAcme,York\nAcme,York\nACME,YORK\n"))
    assert sheet.notes == ()
    assert sheet.notes_on(["town"]) == ("Merged spellings: town ('YORK' as 'York').",)


WEKA = r"""@relation 'a table'  % with a comment
@ATTRIBUTE 'dose (mg)' INTEGER
@attribute day date "yyyy-MM-dd HH:mm"
@attribute note string
@attribute plan{'10% off', "a,b", none}
@data
0.7, "2024-01-31 09:30", 'it\'s, 5%', '10% off' % another
?,?,?,none
{0 2, 2 'a b', 3 "a,b"}
{}
"""


def test_arff_has_fractions_dates_quotes_and_sparse_rows(save):
    assert read_table(save(WEKA, "t.arff")).astype(object).fillna("-").to_dict("list") == {
        "dose (mg)": [0.7, "-", 2, 0],
        "day": ["2024-01-31 09:30", "-", "-", "-"],
        "note": ["it's, 5%", "-", "a b", "-"],
        "plan": ["10% off", "none", "a,b", "10% off"],
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1,?,a", "3 values for 4 attributes"),
        ("x,?,a,none", "is numeric, and holds 'x'"),
        ("1,?,'a,none", "a quote is not closed"),
        ("{4 1}", "an index below 4"),
    ],
)
def test_a_bad_row_of_arff_is_refused_with_its_line(save, line, cause):
    with pytest.raises(InputError, match=f"line 11: .*{cause}"):
        read_table(save(WEKA + line, "t.arff"))


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("x,available\n1,a|b|c\n2,a|b|d\n3,b|c|d\n", ["x", "available"]),
        ("x,available,y\n1,a|b,2\n2,a|b\n3,b|c,4\n", ["x", "available", "y"]),
        ("Prices, 2024\nnet;gross\n1,5;2,5\n3,5;4,5\n", ["net", "gross"]),
        ("price, net;count\n1,5;2\n3,5;4\n", ["price, net", "count"]),
        ("name|y\nLee, Ann|1\nWu, Bo|2\n", ["name", "y"]),
        ("note\na;b\nc\nd\ne;f\ng\n", ["note"]),
    ],
)
def test_a_mark_inside_cells_is_not_taken_for_the_separator(save, text, columns):
    assert list(read_table(save(text))) == columns


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["São Paulo", "Logroño", "Tromsø", "Forlì"]),
        ("cp1251", ["Москва", "Казань", "Самара", "Омск"]),
        ("cp932", ["東京", "さいたま", "名古屋", "プラン"]),
        ("gb18030", ["北京", "上海", "广州", "深圳"]),
        ("utf-16-le", ["Москва", "Казань", "Hof", "Ulm"]),
        ("utf-8", ["é", "à", "ü", "ö"]),
    ],
)
def test_common_encodings_are_detected(save, encoding, words):
    text = CLEAN.assign(city=words * 3).drop(columns="plan").to_csv(index=False)
    assert read_table(save(text.encode(encoding)))["city"].tolist() == words * 3
