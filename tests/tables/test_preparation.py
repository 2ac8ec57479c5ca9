import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from tests.tables.samples import FEATURES, prepared, saved, shops

GAPS = pd.DataFrame(
    {"name": list("abcd"), "x": [1, ":", 3, 8], "y": [2, None, "n/a", 4], "z": [5, 6, 7, 9]}
)
LONG = pd.DataFrame(
    [(year, city, kind, year - 2000 + n) for year in (2010, 2011) for n, (city, kind) in enumerate(
        [("Oslo", "rain"), ("Oslo", "sun"), ("Rome", "sun"), ("Rome", "rain")]
    )],
    columns=["year", "city", "kind", "value"],
)  # fmt: skip


def test_missing_values_are_an_error_with_counts():
    with pytest.raises(ValueError, match=r"3 missing values.*row 1, column 'x'.*x \(1\), y \(2\)"):
        prepared(GAPS)


@pytest.mark.parametrize(
    ("options", "ids", "values", "note"),
    [
        ({"missing": "mean"}, "abcd", [[1, 2, 5], [4, 3, 6], [3, 3, 7], [8, 4, 9]], "Filled 3"),
        (
            {"missing": "drop-rows"},
            "ad",
            [[1, 2, 5], [8, 4, 9]],
            "2 rows with missing values: b, c",
        ),
        ({"missing": "drop-columns"}, "abcd", [[5], [6], [7], [9]], "values: x, y"),
        (
            {"missing": "drop-columns", "max_missing": 1},
            "acd",
            [[1, 5], [3, 7], [8, 9]],
            "value: b",
        ),
    ],
)
def test_missing_values_are_treated_as_asked_and_noted(options, ids, values, note):
    found_ids, features, notes = prepared(GAPS, **options)
    assert (found_ids, features.to_numpy().tolist()) == (list(ids), values)
    assert note in notes


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("customerId", np.arange(40) * 37 % 101),
        ("zip", np.arange(40) % 3 + 10115),
        ("n", np.arange(40) + 1),
        ("n", np.random.default_rng(0).permutation(40) + 500),
        ("n", [f"{n % 7:03}" for n in range(40)]),
        ("cluster", np.arange(40) % 3),
        ("joined", ["2024-01-31", "2023-05-02"] * 20),
        ("joined", pd.date_range("2024", periods=40)),
        ("joined", [45352, 44306] * 20),
        ("colour", ["red", "blue"] * 20),
    ],
)
def test_ids_text_and_dates_are_left_out_and_listed(name, values):
    _, features, notes = prepared(shops(40).assign(**{name: values}))
    assert list(features) == FEATURES
    assert name in notes


@pytest.mark.parametrize("name", ["number_of_rooms", "price index", "paid", "humid"])
def test_counts_are_not_taken_for_ids(name):
    assert name in prepared(shops(40).assign(**{name: np.arange(40) * 37 % 101}))[1]


def test_chosen_categories_are_one_hot_and_dates_are_days():
    frame = pd.DataFrame(
        {"land": ["NA", "DE", "NA"], "day": ["31/01/1970", "2/1/1970", "1/2/1970"]}
    )
    features = prepared(frame, columns="land,day")[1]
    assert features.to_dict("list") == {
        "land=DE": [0, 1, 0],
        "land=NA": [1, 0, 1],
        "day": [30, 1, 31],
    }


def test_an_ambiguous_date_is_not_guessed():
    frame = pd.DataFrame({"day": ["02/01/1970", "01/03/1970"]})
    with pytest.raises(ValueError, match=r"row 0, column 'day'.*--date-format"):
        prepared(frame, columns="day")
    assert prepared(frame, columns="day", date_format="%m/%d/%Y")[1]["day"].tolist() == [31, 2]


def test_columns_are_found_despite_case_and_misspellings_get_a_hint():
    assert list(prepared(shops(), columns=["Visits ", "sales"])[1]) == ["visits", "sales"]
    assert list(prepared(shops(), exclude="margin")[1]) == ["sales", "visits"]
    with pytest.raises(ValueError, match="did you mean 'margin'"):
        prepared(shops(), columns="margn")


def test_repeated_column_names_are_both_kept(tmp_path):
    features = prepared(saved(tmp_path, "x,x\n1.5,2\n3,4.5\n"))[1]
    assert features.to_dict("list") == {"x": [1.5, 3], "x (2)": [2, 4.5]}


@pytest.mark.parametrize(
    ("scale", "peer"), [("standard", StandardScaler), ("minmax", MinMaxScaler)]
)
def test_scaling_matches_scikit_learn(scale, peer):
    frame = shops()[FEATURES].assign(constant=0.1)
    assert_allclose(prepared(frame, scale=scale)[1], peer().fit_transform(frame), atol=1e-12)


def test_drowning_columns_stop_an_unscaled_run():
    with pytest.raises(ValueError, match=r"'sales' would drown.*standard.*minmax.*none"):
        prepared(shops()[["sales", "margin"]], scale=None)
    with pytest.raises(ValueError, match="'sales', 'visits' would drown"):
        prepared(shops().assign(age=np.arange(12) % 5), scale=None)
    assert prepared(shops()[["sales", "visits"]].assign(one=1), scale=None)[1].shape == (12, 3)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("year=2010.0", [0, 1, 2, 3]),
        ({"year": 2011, "city": "Rome"}, [6, 7]),
        (["value=10", "value=14"], [0, 7]),
        (["value >= 12", "kind!=sun"], [3, 7]),
    ],
)
def test_where_keeps_the_matching_rows(where, rows):
    assert prepared(LONG.assign(id=range(8)), where=where)[0] == rows


def test_a_filter_that_matches_nothing_shows_the_values():
    with pytest.raises(ValueError, match="no row has city=Paris; city holds Oslo, Rome"):
        prepared(LONG, where="city=Paris")


def test_pivot_gives_a_row_for_each_key():
    ids, features, _ = prepared(LONG, where="year=2010", pivot="city,kind,value")
    assert (ids, features.to_dict("list")) == (
        ["Oslo", "Rome"],
        {"rain": [10, 13], "sun": [11, 12]},
    )
    assert prepared(LONG, pivot="year,city,kind,value")[1]["sun"].tolist() == [11, 12, 12, 13]


def test_repeated_pivot_keys_are_named_not_averaged():
    with pytest.raises(ValueError, match=r"row 0 and row 4.*'Oslo'.*'rain'.*differ in year"):
        prepared(LONG, pivot="city,kind,value")


ATLAS = {
    "full": ",a,b,c\na,0,3,4\nb,3,0,5\nc,4,5,0\n",
    "triangle": "town,a,b,c\na,-,,\nb,3,-,\nc,4,5,-\n",
    "columns in another order": ",c,a,b\na,4,0,3\nb,5,3,0\nc,0,4,5\n",
    "bare": "0,3,4\n3,0,5\n4,5,0\n",
}


@pytest.mark.parametrize("form", ATLAS)
def test_a_table_of_distances_must_be_declared(tmp_path, form):
    path = saved(tmp_path, ATLAS[form])
    with pytest.raises(ValueError, match="--metric precomputed"):
        prepared(path)
    assert_array_equal(prepared(path, metric="precomputed")[1], [[0, 3, 4], [3, 0, 5], [4, 5, 0]])


def test_a_square_table_may_be_declared_as_features(tmp_path):
    assert prepared(saved(tmp_path, ATLAS["full"]), metric="euclidean")[1].shape == (3, 3)
    with pytest.raises(ValueError, match="12 rows and 4 columns"):
        prepared(shops(), metric="precomputed")
