import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

import gpuclust
from gpuclust import tables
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
        ({"missing": "median"}, "abcd", [[1, 2, 5], [3, 3, 6], [3, 3, 7], [8, 4, 9]], "median"),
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
        ("geonameid", np.arange(40) * 7919 % 100_003),
        ("FIPStxt", np.arange(40) * 2 + 1001 + np.arange(40) // 9 * 4000),
        ("rooms", ["1", "2", "3", "5+"] * 10),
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


@pytest.mark.parametrize(
    "name", ["number_of_rooms", "price index", "paid", "humid", "lactic acid", "hybrid", "steroid"]
)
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
    ("scale", "peer"),
    [("standard", StandardScaler), ("minmax", MinMaxScaler), ("robust", RobustScaler)],
)
def test_scaling_matches_scikit_learn(scale, peer):
    frame = shops()[FEATURES].assign(constant=0.1)
    assert_allclose(prepared(frame, scale=scale)[1], peer().fit_transform(frame), atol=1e-12)


def test_drowning_columns_stop_an_unscaled_run():
    with pytest.raises(ValueError, match=r"'sales' would drown.*standard.*log.*minmax.*none"):
        prepared(shops()[["sales", "margin"]], scale=None)
    with pytest.raises(ValueError, match="'sales', 'visits' would drown"):
        prepared(shops().assign(age=np.arange(12) % 5), scale=None)
    assert prepared(shops()[["sales", "visits"]].assign(one=1), scale=None)[1].shape == (12, 3)


def test_a_category_that_would_have_no_say_stops_an_unscaled_run():
    frame = shops()[["sales", "visits"]].assign(town=["Oslo", "Rome"] * 6)
    with pytest.raises(ValueError, match=r"'sales', 'visits' would drown.*'town=Oslo'"):
        prepared(frame, include="town", scale=None)


def test_the_row_weights_do_not_describe_the_clusters():
    result = tables.cluster(shops(), 2, columns="sales", row_weights="visits")
    assert list(result.other_profiles) == ["margin"]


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


def test_the_id_tells_all_rows_apart_whatever_the_order_of_columns():
    frame = shops(40).assign(
        opened=pd.date_range("2020", periods=40).astype(str),
        remark=[f"a rather longer remark, number {n}" for n in range(40)],
        town=[f"T{n % 39}" for n in range(40)],
    )
    for ordered in frame, frame[frame.columns[::-1]]:
        assert prepared(ordered)[0] == frame["shop"].tolist()
    result = tables.cluster(frame[["town", *FEATURES]], 3, scale="none")
    assert list(result.table) == ["row", "town", "cluster"]
    assert result.model.label(frame).table.equals(result.table)
    with pytest.raises(ValueError, match="both the --id and a feature"):
        prepared(frame, id="visits", columns="sales,visits")


def test_include_and_categories_add_to_the_default_features():
    frame = shops().assign(kind=list("ab") * 6, size=["1", "2", "5+"] * 4, floor=[1.0, 2, 2] * 4)
    features = prepared(frame, include="kind,size", categories="floor")[1]
    levels = ["floor=1", "floor=2", "kind=a", "kind=b", "size=1", "size=2", "size=5+"]
    assert sorted(features) == sorted(FEATURES + levels)
    assert_array_equal(features["size=5+"], frame["size"] == "5+")


def test_categories_match_where_a_new_file_has_numbers_only(tmp_path):
    frame = pd.DataFrame({"size": ["1", "2", "5+"] * 4})
    result = tables.cluster(frame, 3, columns="size")
    assert_array_equal(result.model.predict(pd.DataFrame({"size": [1.0, 2.0]})), result.labels[:2])


@pytest.mark.parametrize("scale", ["standard", "log"])
def test_a_category_weighs_as_one_column_and_a_rare_level_gets_no_boost(scale):
    frame = pd.DataFrame({"even": list("abcde") * 20, "rare": ["x"] * 97 + ["y"] * 2 + ["z"]})
    frame["member"] = frame.index == 0
    features = prepared(frame, columns=list(frame), scale=scale)[1]
    assert features.filter(like="even").var(ddof=0).sum() == pytest.approx(1)
    # Two even halves lie at -1 and 1.
    assert_allclose(pdist(features.filter(like="rare").drop_duplicates()), [2, 2, 2])
    assert np.ptp(features["member"]) == pytest.approx(2)


def test_true_and_false_are_one_feature_in_any_spelling(tmp_path):
    path = saved(tmp_path, "x,member\n1.5,True\n2,false\n3,TRUE\n4,NA\n5,true\n")
    features = prepared(path, include="member", missing="mean")[1]
    assert features["member"].tolist() == [1, 0, 1, 0.75, 1]
    assert prepared(path, where="member=true")[1]["x"].tolist() == [1.5, 3, 5]


def test_blanks_can_be_a_category_beside_filled_numbers():
    frame = pd.DataFrame({"x": [1, None, 2, 9], "kind": ["a", "a", None, "b"]})
    result = tables.cluster(frame, 2, include="kind", missing="median,category", scale="none")
    assert list(result.model.preparation.names) == ["x", "kind=(missing)", "kind=a", "kind=b"]
    assert result.features.tolist() == [[1, 0, 1, 0], [2, 0, 1, 0], [2, 1, 0, 0], [9, 0, 0, 1]]
    assert_array_equal(result.model.predict(frame), result.labels)


def test_log_evens_out_skewed_amounts_whatever_their_unit(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"spend": rng.lognormal(4, 1.2, 400), "age": rng.uniform(18, 80, 400)})
    frame.loc[:9, "spend"] = 0, 0, 0, 0, 0, 0, 0, 0, 0, -20
    features = prepared(frame, scale="log")[1]
    assert abs(features["spend"].skew()) < 0.5 < 2 < frame["spend"].skew()
    assert features["spend"].corr(frame["spend"], "spearman") == pytest.approx(1)
    assert_allclose(features["age"], StandardScaler().fit_transform(frame)[:, 1])
    assert_allclose(prepared(frame * 100, scale="log")[1], features, atol=1e-9)
    result = tables.cluster(frame, 3, scale="log")
    assert_allclose(result.profiles, frame.groupby(result.labels).mean())
    gpuclust.save(result.model, tmp_path / "model")
    assert_array_equal(gpuclust.load(tmp_path / "model").predict(frame), result.labels)


def test_robust_scales_a_column_that_is_mostly_zero():
    frame = pd.DataFrame({"fuel": [0.0] * 18 + [300, 500]})
    assert_allclose(prepared(frame, scale="robust")[1], prepared(frame / 100, scale="robust")[1])


@pytest.mark.parametrize("weights", ["sales=3,visits=0.5", {"SALES": 3, "visits": 0.5}])
def test_a_column_weight_counts_as_that_many_columns(weights):
    plain = prepared(shops(), scale="standard")[1]
    weighted = prepared(shops(), scale="standard", column_weights=weights)[1]
    assert_allclose(pdist(weighted), pdist(plain, w=[3, 1, 0.5]))


def test_row_weights_scale_and_fill_as_repeated_rows_would():
    frame = shops().assign(n=[1, 2, 3] * 4)
    frame.loc[4, "sales"] = np.nan
    options = {"scale": "standard", "missing": "mean"}
    repeated = prepared(frame.loc[frame.index.repeat(frame["n"])], exclude="n", **options)[1]
    weighted = prepared(frame, row_weights="n", **options)[1]
    assert_allclose(weighted, repeated.drop_duplicates(), atol=1e-12)


def test_a_declared_code_is_missing_in_training_and_afterwards(tmp_path):
    path = saved(tmp_path, "x,y\n1.5,ND\n-200,2\n2.5,4\n-200.0,6\n")
    result = tables.cluster(path, 2, na=["-200", "ND"], missing="mean")
    assert result.features.tolist() == [[1.5, 4], [2, 2], [2.5, 4], [2, 6]]
    assert result.model.predict(pd.DataFrame({"x": [-200], "y": [6]})) == result.labels[3]


def test_one_error_lists_every_problem_and_ends_with_a_call_that_runs():
    data = shops(40).astype({"margin": object}).assign(day=["02/01/1970", "01/03/1970"] * 20)
    data.loc[3, "margin"], data.loc[5, "sales"] = "tbd", np.nan
    with pytest.raises(ValueError, match="5 problems") as caught:
        tables.cluster(data, 3, include="day", exclude="visit")
    *problems, call = str(caught.value).splitlines()
    for part in "did you mean 'visits'", "--date-format", "'tbd'", "2 missing values", "drown":
        assert any(part in problem for problem in problems)
    assert eval(call, {"tables": tables, "data": data}).n_clusters == 3


def test_row_weights_move_the_median():
    frame = pd.DataFrame({"x": [1, 2, 30, None], "y": [None, 1.5, 2.5, 9], "n": [1, 1, 5, 1]})
    features = prepared(frame, row_weights="n", missing="median")[1]
    assert (features["x"][3], features["y"][0]) == (30, 2.5)
    assert prepared(frame, row_weights="n", missing="median", scale="robust")[1]["x"][2] == 0
