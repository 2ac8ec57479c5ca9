"""What a result says of its clusters, and what its model says of new rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.stats import mannwhitneyu

import gpuclust
from gpuclust.tables import cluster
from gpuclust.tables.findings import compare, verdict
from gpuclust.tables.profiles import Profiles
from tests.tables.samples import customers

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def result():
    options = {"scale": "standard", "missing": "mean", "exclude": "profit", "names": True}
    return cluster(customers(), 2, **options)


def test_profiles_count_observed_values_only_and_say_how_many(result):
    by_cluster = customers()[["spend", "visits", "rating"]].groupby(result.labels)
    assert_allclose(result.profiles, by_cluster.mean())
    assert_allclose(result.observed, by_cluster.count())
    assert result.overall["rating"].tolist() == pytest.approx(
        [customers()["rating"].mean(), customers()["rating"].std(ddof=0)]
    )
    (rating,) = (trait for trait in result.traits(1) if trait.column == "rating")
    assert compare(rating, 100).remark == "known for only 20 of 100 rows"


@pytest.mark.parametrize("seed", range(3))
def test_a_weight_counts_as_repeated_rows_and_leads_are_mann_whitneys(seed):
    rng = np.random.default_rng(seed)
    labels, repeats = rng.integers(3, size=200, dtype=np.int32), rng.integers(1, 4, 200)
    values = np.where(rng.random(200) < 0.2, np.nan, rng.poisson(1 + 4 * labels))
    profiles = Profiles(pd.DataFrame({"x": values}), labels, repeats.astype(float))
    values, labels = np.repeat(values, repeats), np.repeat(labels, repeats)
    known = ~np.isnan(values)
    for number in 0, 2:
        own, rest = values[known & (labels == number)], values[known & (labels != number)]
        (trait,) = profiles.traits(number)
        assert trait.lead == pytest.approx(
            2 * mannwhitneyu(own, rest)[0] / own.size / rest.size - 1
        )
        assert trait.median == np.quantile(own, 0.5, method="inverted_cdf")
        assert trait.deviations == pytest.approx(
            (own.mean() - np.nanmean(values)) / np.nanstd(values)
        )


@pytest.mark.parametrize("n_rows", [2000, 40_000])
def test_a_large_low_cluster_of_a_skewed_column_has_its_trait(n_rows):
    spend = np.random.default_rng(0).lognormal(4, 1.5, n_rows)
    labels = (spend > np.quantile(spend, 0.7)).astype(np.int32)
    (trait,) = Profiles(pd.DataFrame({"spend": spend}), labels).traits(0)
    assert abs(trait.deviations) < 0.5
    assert compare(trait, n_rows).side == "low"


def test_one_outlier_does_not_make_its_cluster_high():
    labels = np.repeat(np.int32([0, 1]), [180, 20])
    spend = np.r_[np.linspace(50, 60, 180), np.linspace(1, 2, 19), 1e6]
    (trait,) = Profiles(pd.DataFrame({"spend": spend}), labels).traits(1)
    assert compare(trait, 20)[1:5] == ("low", "spend", "median 1.5", "54.5")


def test_columns_that_were_not_clustered_describe_the_clusters(result):
    assert_allclose(result.shares_of_total["profit"], [0.25, 0.75])
    assert_allclose(result.other_profiles["card=gold"], [0.1, 0.8])
    assert [trait.column for trait in result.other_traits(1, 9)] == ["profit", "card=gold"]
    assert "customer" not in result.others


def test_an_unreadable_column_that_is_not_clustered_is_no_obstacle():
    frame = customers().assign(age=["about 40", *map(str, np.arange(399) / 8)])
    assert "age" not in cluster(frame, 2, columns="spend").others


def test_names_come_from_traits_and_can_be_replaced(result, tmp_path):
    assert result.cluster_names == ["low visits, low spend", "high visits, high spend"]
    assert result.table["cluster_name"][3] == "high visits, high spend"
    result.rename({1: "Regulars"})
    assert result.table["cluster_name"][3] == "Regulars"
    gpuclust.save(result, tmp_path / "model")
    table = gpuclust.load(tmp_path / "model").label(customers(), names=True).table
    pd.testing.assert_frame_equal(table, result.table)
    with pytest.raises(ValueError, match="no cluster 2, only 0 to 1"):
        result.rename({0: "kept out", 2: "none"})
    assert result.cluster_names[0] == "low visits, low spend"


def test_names_are_distinct_and_say_none_and_categories():
    names = cluster(np.arange(90.0) // 10, 9).cluster_names
    assert len(set(names)) == 9
    assert "high x1 (about 8.00)" in names
    frame = pd.DataFrame({"fuel": [0, 0, 0, 0, 5, 6.5], "home": list("aaaabb")})
    names = cluster(frame, 2, columns="fuel,home", scale="standard").cluster_names
    assert [set(name.split(", ")) for name in names] == [
        {"no fuel", "home=a"},
        {"high fuel", "home=b"},
    ]


def test_the_verdict_names_the_clusters_not_to_rely_on():
    rng = np.random.default_rng(0)
    result = cluster(np.vstack([rng.normal(size=(200, 20)), rng.normal(30, 0.1, (150, 20))]), 3)
    assert result.stability[0] == 1
    assert "Do not rely on clusters 1, 2" in " ".join(verdict(result, None))


@pytest.mark.parametrize("code", [-200, 9999])
def test_a_cluster_of_one_repeated_extreme_value_is_pointed_out(code):
    frame = customers()[["spend", "visits"]]
    frame.loc[::20, "visits"] = code
    (caution,) = (result := cluster(frame, 3, scale="standard")).cautions
    assert f"20 rows with one extreme value, {code:,}, in visits" in caution
    assert f"--na={code}" in caution
    assert caution in result.notes


def test_a_lone_row_that_dwarfs_the_rest_is_pointed_out():
    people = np.random.default_rng(0).lognormal(10, 1, 300).round()
    frame = pd.DataFrame({"area": [f"county {n}" for n in range(300)], "people": people})
    frame.loc[0] = "The nation", people.sum()
    (caution,) = cluster(frame, 3).cautions
    assert "lone row, 'The nation', that dwarfs the rest" in caution


def test_zeros_flags_and_ratings_are_no_extreme_values(result):
    rng = np.random.default_rng(0)
    is_set = np.arange(300) % 2
    frame = pd.DataFrame(
        {"fuel": is_set * rng.lognormal(3, 1, 300), "flag": is_set, "stars": 1 + np.arange(300) % 5}
    )
    frame["rare"] = np.where(np.arange(300) % 30, 0, rng.uniform(6, 8, 300))
    assert not cluster(frame, 6, scale="standard").cautions
    assert not result.cautions


def test_new_rows_in_other_units_are_told_by_column_and_by_share(result):
    in_cents = customers().assign(spend=lambda frame: 100 * frame["spend"])
    far, *shifted = (note for note in result.model.label(in_cents).notes if "training" in note)
    assert far.startswith("spend lies far outside the training data in 400 of 400 rows")
    assert "holds 100% of these rows, against 25% in training" in " ".join(shifted)
    with pytest.warns(UserWarning, match="spend lies far outside"):
        result.model.predict(in_cents)


def test_rows_like_the_training_rows_raise_no_doubt(result):
    for rows in customers(), customers()[3:4], customers()[:40]:
        assert not [note for note in result.model.label(rows).notes if "training data" in note]
        assert not [note for note in result.model.label(rows).notes if "in training" in note]


def test_a_rate_has_no_share_of_its_total():
    frame = customers().assign(margin_pct=np.linspace(1, 9, 400), Age=np.linspace(20.5, 70, 400))
    result = cluster(frame, 2, columns="spend,visits,rating", missing="mean", scale="standard")
    assert list(result.shares_of_total) == ["profit"]
    assert {"margin_pct", "Age"} <= set(result.other_profiles)


def test_a_long_column_name_is_kept_whole_and_alone():
    columns = [
        f"Public spending on {what} education, as % of GDP" for what in ("primary", "higher")
    ]
    names = cluster(
        pd.DataFrame([[1, 5.0], [2, 5], [8, 9], [9, 20]], columns=columns), 2
    ).cluster_names
    assert [name.partition(" ")[2] in columns for name in names] == [True, True]


def test_text_as_polars_hands_it_over_gives_the_same_result(result):
    table = pa.table(customers())
    views = {name: table[name].cast(pa.string_view()) for name in ("customer", "weekday")}
    views["card"] = pa.DictionaryArray.from_arrays(
        pa.array(customers()["card"] == "plain").cast(pa.uint32()),
        pa.array(["gold", "plain"], pa.string_view()),
    )
    table = pa.table({name: views.get(name, table[name]) for name in table.column_names})
    same = cluster(table, 2, scale="standard", missing="mean", exclude="profit")
    assert same.members(1) == result.members(1)
    pd.testing.assert_frame_equal(same.other_profiles, result.other_profiles)
