"""The encoder against scikit-learn, and on the columns that it must leave out or refuse."""

import ast
import dataclasses
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from cbandit.core.errors import InputError
from cbandit.tables.columns import numbers
from cbandit.tables.encoding import encoder as encoding
from cbandit.tables.encoding.category import MAX_LEVELS
from cbandit.tables.encoding.column import Notation
from cbandit.tables.encoding.encoder import Encoder

N = 400


def draw():
    return np.random.default_rng(0)


def mixed(seed=0):
    rng = np.random.default_rng(seed)
    size = np.where(rng.random(N) < 0.1, np.nan, rng.lognormal(size=N))
    return pd.DataFrame({"size": size, "colour": rng.choice(["red", "green", "blue"], N)})


@pytest.mark.parametrize("seed", range(3))
def test_encoding_matches_scikit_learn(seed):
    frame = mixed(seed)
    encoder = pickle.loads(pickle.dumps(Encoder.fit(frame)))
    filled = SimpleImputer(strategy="median").fit_transform(frame[["size"]])
    hot = OneHotEncoder(sparse_output=False).fit_transform(frame[["colour"]])
    contexts = encoder.encode(frame)
    expected = np.column_stack([StandardScaler().fit_transform(filled), frame["size"].isna(), hot])
    np.testing.assert_allclose(contexts, expected, atol=1e-12)
    assert contexts.flags.c_contiguous
    assert encoder.features == ("size", "size=(missing)", "colour=blue", "colour=green", "colour=red")


def test_new_rows_are_encoded_as_the_fitted_ones_were():
    frame = mixed()
    encoder = Encoder.fit(frame)
    new = pd.DataFrame({"extra": 1.0, "COLOUR": frame["colour"].str.upper(), "size": frame["size"]})
    np.testing.assert_array_equal(encoder.encode(new[:7]), encoder.encode(frame)[:7])
    with pytest.raises(InputError, match="no column 'size'"):
        encoder.encode(new.drop(columns="size"))


def test_unseen_and_missing_values_in_new_rows():
    encoder = Encoder.fit(pd.DataFrame({"x": [1.0, 2.0, 6.0], "c": ["a", "b", "a"]}))
    encoded = encoder.encode(pd.DataFrame({"x": [np.nan, 2.0], "c": ["new", None]}))
    np.testing.assert_allclose(encoded, [[-1 / np.std([1, 2, 6]), 0, 0]] * 2)


def test_levels_that_look_like_numbers_in_a_new_file():
    encoder = Encoder.fit(pd.DataFrame({"rooms": ["01", "2", "3+"] * 10}))
    assert encoder.encode(pd.DataFrame({"rooms": [2.0, 1.0]})).tolist() == [[0, 1, 0], [1, 0, 0]]
    assert "Numbers taken as categories: rooms." in encoder.notes


def test_rare_and_unseen_levels_are_pooled():
    frame = pd.DataFrame({"town": [f"t{i}" for i in range(80) for _ in range(100 - i)]})
    encoder = Encoder.fit(frame).one_hot()
    assert encoder.features == (*(f"town=t{i}" for i in range(MAX_LEVELS)), "town=(other)")
    assert (encoder.encode(frame).sum(axis=1) == 1).all()
    assert encoder.encode(pd.DataFrame({"town": ["t79", "new"]}))[:, -1].tolist() == [1, 1]


def test_a_ticked_box_is_its_flag():
    frame = pd.DataFrame({"ticked": [0.1, np.nan, 0.1]})
    assert Encoder.fit(frame).encode(frame).tolist() == [[0], [1], [0]]


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_extreme_scales_standardise(scale):
    frame = pd.DataFrame({"x": draw().normal(size=N) * scale})
    assert Encoder.fit(frame).encode(frame).std() == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("x", [7.0] * N, "constant"),
        ("x", [np.nan] * N, "empty"),
        ("x", np.arange(N) + 1000.0, "ids"),
        ("x", draw().permutation(3 * N)[:N].astype(float), "ids"),
        ("Unnamed: 0", np.arange(N) * 1000.0, "ids"),
        ("pidnum", np.arange(N) * 1000.0, "ids"),
        ("customer_id", draw().integers(200, size=N).astype(float), "ids"),
        ("x", [f"PA{i}" for i in range(N)], "ids"),
        ("x", [f"note number {i // 2}" for i in range(N)], "free text"),
        ("x", ["2024-01-31 10:00:00+00:00", "2024-02-01 10:00:00+00:00"] * (N // 2), "dates or times"),
        ("x", ["31/01/2024", "1 Feb 2024"] * (N // 2), "dates or times"),
        ("created_at", 1.7e9 + draw().random(N) * 1e6, "dates or times"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_useless_columns_are_left_out_with_a_note(name, values, reason):
    encoder = Encoder.fit(mixed().assign(**{name: values}))
    assert encoder.columns == ("size", "colour")
    assert f"Left out as {reason}: {name}." in encoder.notes
    assert encoder.left_out == {name: reason}


def test_measurements_that_never_repeat_are_not_ids():
    rng = draw()
    whole = np.sort(rng.choice(10**6, N, replace=False)).astype(float)
    frame = pd.DataFrame({"weight": rng.normal(size=N), "population": whole, "acid": rng.random(N)})
    assert Encoder.fit(frame).features == ("weight", "population", "acid")


def test_an_id_with_few_values_is_a_category():
    assert Encoder.fit(pd.DataFrame({"store_id": [10.0, 9.0] * 10})).features == ("store_id=9", "store_id=10")


@pytest.mark.parametrize(
    "values",
    [["0", "1"] * 6, [f"{i / 7:.2f}" for i in range(N)], [str(i) for i in range(20)] + ["oops"] * 10],
    ids=["binary", "continuous", "a common word"],
)
def test_a_stray_word_never_makes_categories(values):
    frame = pd.DataFrame({"x": [*values[:3], "oops", *values[3:]]})
    with pytest.raises(InputError, match=r"'x', row 3: 'oops' is not a number.*environment.read.missing"):
        Encoder.fit(frame)


def test_declared_categories_are_taken_at_their_word():
    frame = pd.DataFrame({"x": ["0", "1"] * 6 + ["oops"]}, dtype="category")
    assert Encoder.fit(frame).features == ("x=0", "x=1", "x=oops")


def test_infinite_values_and_words_are_refused_in_new_rows_too():
    encoder = Encoder.fit(pd.DataFrame({"x": [0.5, 2.0]}))
    with pytest.raises(InputError, match="row 1: the value is infinite"):
        encoder.encode(pd.DataFrame({"x": [1.0, -np.inf]}))
    with pytest.raises(InputError, match="row 1: 'two' is not a number"):
        encoder.encode(pd.DataFrame({"x": ["1", "two"]}))


def test_yes_and_no_serve_as_numbers():
    np.testing.assert_array_equal(numbers(pd.Series(["Yes", "FALSE", None, "-"])), [1, 0, np.nan, np.nan])


def test_too_many_values_are_refused(monkeypatch):
    monkeypatch.setattr(encoding, "MAX_VALUES", N)
    with pytest.raises(InputError, match="400 rows of 5 features"):
        Encoder.fit(mixed()).encode(mixed())


def ages(wild=()):
    return pd.DataFrame({"age": [*draw().integers(18, 80, N).astype(float), *wild]})


@pytest.mark.parametrize("wild", [[999999999], [-9999], [1e300, 99999, -1e6], [999]])
def test_a_wild_value_is_named_and_counts_as_the_end_of_the_range(wild):
    encoder, tame = Encoder.fit(ages(wild)), ages(wild).clip(18, 79)
    np.testing.assert_array_equal(encoder.encode(ages(wild)), Encoder.fit(tame).encode(tame))
    assert encoder.notes[-1].startswith(f"Wild value in age: {wild[0]} in row {N}")


def test_a_common_wild_code_gets_a_flag_and_leaves_the_rest_their_spread():
    frame = ages([999] * 100)
    encoder = Encoder.fit(frame)
    contexts = encoder.encode(frame)
    assert encoder.features == ("age", "age=(wild)")
    assert contexts[:N, 0].std() > 0.8
    np.testing.assert_array_equal(contexts[:, 1], frame["age"] == 999)


def test_a_wild_value_among_zeros_and_ones():
    frame = pd.DataFrame({"member": [0.0, 0.0, 1.0] * 20 + [999999999]})
    assert np.ptp(Encoder.fit(frame).encode(frame)[:60]) > 2


@pytest.mark.parametrize("seed", range(10))
def test_long_tails_and_masses_at_zero_are_not_wild(seed):
    rng = np.random.default_rng(seed)
    columns = {
        "income": rng.lognormal(10, 1.2, N),
        "spend": np.where(rng.random(N) < 0.02, rng.lognormal(5, 1, N), 0),
        "change": rng.standard_t(3, N),
        "dose": rng.choice([0.0, 1.0, 50.0], N),
        "visits": rng.poisson(0.1, N).astype(float),
    }
    frame = pd.DataFrame(columns)
    np.testing.assert_allclose(
        Encoder.fit(frame).encode(frame), StandardScaler().fit_transform(frame), atol=1e-9
    )


@pytest.fixture(scope="module")
def varied():
    columns = {
        "age": [*ages([999] * 9)["age"][-N + 1 :], np.nan],
        "ticked": [1.0, 0.0] * (N // 2),
        "town": ["Oslo", "St. Ives", "Bern", None] * (N // 4 - 1) + ["Oslo", "Rare", "Bern", "Bern"],
        "member": ["True", "False"] * (N // 2),
        "zip": pd.Categorical(["02134", "10001", "NA", "00501"] * (N // 4)),
    }
    return Encoder.fit(pd.DataFrame(columns)).with_notation(Notation(",", ("-99", "unknown")))


ROW = {"age": 31, "ticked": 1, "town": "Oslo", "member": "True", "zip": "02134"}
BLANKS = [None, np.nan, pd.NA, np.float32("nan"), "", " ", "N/A", "unknown", -99, "-99.0"]
SPELLINGS = [
    ("age", [31.5, np.float32(31.5), "31.5", " 31,5 ", "€31,50", Decimal("31.5")]),
    ("age", [100, np.int8(100), "1e2"]),
    ("age", [1234, "1.234", 1e300]),
    ("age", [*BLANKS, "-"]),
    ("ticked", [1, True, np.True_, "yes", "TRUE", "1.0"]),
    ("ticked", [0, False, "N"]),
    ("town", ["St. Ives", "st.  ives.", np.str_("St. Ives"), " St. Ives"]),
    ("town", ["Rare", "Lima", 7]),
    ("town", BLANKS),
    ("member", ["True", True, 1, 1.0, np.True_, "1", "yes", "Y", "true"]),
    ("member", ["False", False, 0, "0.0", "no"]),
    ("zip", ["00501", 501, 501.0, np.int64(501), "501"]),
    ("zip", ["NA"]),
    ("zip", [None, "99999"]),
]


def test_spellings_of_one_value_agree_and_other_values_differ(varied):
    seen = set()
    for name, values in SPELLINGS:
        (encoded,) = {tuple(varied.encode_row(ROW | {name: value})) for value in values}
        seen.add((name, encoded))
    assert len(seen) == len(SPELLINGS)


@pytest.mark.parametrize("seed", range(5))
def test_one_row_equals_a_frame(varied, seed):
    rng = np.random.default_rng(seed)
    pools = {name: [value for key, values in SPELLINGS if key == name for value in values] for name in ROW}
    if seed < 2:  # columns that pandas gives a type
        kind = (str, int | float)[seed]
        pools = {name: [value for value in pool if isinstance(value, kind)] for name, pool in pools.items()}
    rows = [{name.upper(): pool[rng.integers(len(pool))] for name, pool in pools.items()} for _ in range(60)]
    np.testing.assert_array_equal(varied.encode(pd.DataFrame(rows)), [varied.encode_row(row) for row in rows])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({name: ROW[name] for name in list(ROW)[1:]}, "no column 'age'"),
        (ROW | {"age": "old"}, "'age': 'old' is not a number"),
        (ROW | {"age": "yes"}, "'age': 'yes' is not a number"),
        (ROW | {"age": [1, 2]}, r"'age': \[1, 2\] is not a number"),
        (ROW | {"age": -np.inf}, "'age': the value is infinite"),
        (ROW | {"age": "inf"}, "'age': the value is infinite"),
        (ROW | {"town": ["Oslo"]}, "'town'.* is not a single value"),
    ],
)
def test_a_bad_row_is_refused_by_name(varied, row, message):
    with pytest.raises(InputError, match=message):
        varied.encode_row(row)


def test_a_comma_that_could_be_either_mark_is_refused():
    with pytest.raises(InputError, match="decimal mark or a thousands mark"):
        Encoder.fit(ages()).encode_row({"age": "1,234"})


def test_levels_are_not_confused_by_their_aliases():
    frame = pd.DataFrame({"gene": ["Aa", "aa"] * 9, "deck": ["F", "T", "A"] * 6, "v": ["1.1", "2", "x"] * 6})
    assert not Encoder.fit(frame).encode_row({"gene": "AA", "deck": "N", "v": "1.10"}).any()


def test_an_encoder_is_plain_values(varied):
    varied.encode_row(ROW)
    saved = dataclasses.asdict(varied)
    assert ast.literal_eval(repr(saved)) == saved
