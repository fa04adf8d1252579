"""The encoder against scikit-learn, and on the columns that it must leave out or refuse."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from cbandit.contexts import encoding
from cbandit.contexts.columns import numbers
from cbandit.contexts.encoding import MAX_LEVELS, Encoder
from cbandit.errors import InputError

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
    encoder = Encoder.fit(frame)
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
