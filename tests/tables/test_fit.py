import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_score

import gpuclust
from gpuclust.methods import METHODS
from gpuclust.tables import cluster, separation
from tests.tables.samples import FEATURES, groups, shops

EUROSTAT = {"where": "TIME=2010", "pivot": "GEO,INDIC_ED,Value", "max_missing": 3}
STEERING = {"dbscan": {"eps": 0.5}, "hdbscan": {}, "leiden": {"neighbors": 9, "resolution": 0.05}}


@pytest.mark.parametrize(
    ("partition", "options"),
    [
        *[(0, {"k": 4, "missing": "drop-columns", "seed": seed}) for seed in (0, 1, 2)],
        (0, {"method": "complete", "threshold": 3, "missing": "drop-columns"}),
        (1, {"k": 3, "missing": "drop-columns", "scale": "standard"}),
        (2, {"k": 3, "missing": "mean", "scale": "standard"}),
    ],
)
def test_the_case_study_gives_the_books_groups(data_folder, partition, options):
    book = json.loads((data_folder / "eurostat/expected.json").read_text())
    expected = book["partitions"][partition]
    result = cluster(data_folder / "eurostat/educ_figdp_1_Data.csv", **EUROSTAT, **options)
    found = [sorted(result.members(number)) for number in range(result.n_clusters)]
    assert found == expected["groups"][::-1]
    assert sorted(result.table["GEO"][result.table["cluster"].isna()]) == book["dropped_rows"]
    assert result.silhouette.score == pytest.approx(expected["silhouette"])
    if "k" in options:
        assert result.inertia == pytest.approx(expected["inertia"])


@pytest.mark.parametrize("method", METHODS)
def test_every_method_numbers_by_size_and_its_saved_model_agrees(tmp_path, method):
    frame = shops(60)
    result = cluster(
        frame, method=method, scale="standard", distance=True, **STEERING.get(method, {"k": 3})
    )
    assert_array_equal(result.labels, groups(60))
    assert ("confidence" in result.table) == (method in ("gmm", "fuzzy"))
    gpuclust.save(result.model, tmp_path / "model")
    model = gpuclust.load(tmp_path / "model")
    pd.testing.assert_frame_equal(model.label(frame, distance=True).table, result.table)
    new = frame[["visits", "sales", "margin"]][:5].rename(columns=str.upper) + 0.5
    assert_array_equal(model.predict(new.assign(other=7.5)), groups(5))


def test_profiles_are_in_the_original_units_and_distances_in_the_scaled_ones():
    frame = shops()
    result = cluster(frame, 3, scale="minmax")
    assert_allclose(result.profiles, frame[FEATURES].groupby(groups()).mean())
    assert_allclose(result.overall, [frame[FEATURES].mean(), frame[FEATURES].std(ddof=0)])
    centres = pd.DataFrame(result.features).groupby(groups()).transform("mean")
    assert_allclose(result.distances, np.linalg.norm(result.features - centres, axis=1))
    scores = (frame[FEATURES] - frame[FEATURES].mean()) / frame[FEATURES].std(ddof=0)
    expected = scores[groups() == 2].mean().sort_values(key=abs, ascending=False)
    assert {t.column: t.deviations for t in result.traits(2)} == pytest.approx(expected.to_dict())
    assert [trait.column for trait in result.traits(2)] == list(expected.index)


def test_a_constant_column_sets_no_cluster_apart():
    result = cluster(shops().assign(constant=0.1), 3, scale="none")
    assert not [t for n in range(3) for t in result.traits(n, 4) if t.column == "constant"]


def test_equal_sizes_are_numbered_by_their_first_row():
    X = np.array([9.0, 0, 5, 0.1, 9.1, 5.1])
    for seed in range(4):
        assert cluster(X, 3, seed=seed).labels.tolist() == [0, 1, 2, 1, 0, 2]


def test_the_result_aligns_with_the_frame_and_leaves_it_alone():
    frame = shops().set_index("shop")
    frame.iloc[1, 1] = np.nan
    before = frame.copy()
    result = cluster(frame, 3, missing="drop-rows", scale="standard", keep_columns=True)
    pd.testing.assert_frame_equal(frame, before)
    assert list(result.table) == ["shop", "cluster", *FEATURES]
    assert frame.assign(c=result.table["cluster"])["c"].tolist() == [2, pd.NA, *groups()[2:]]
    assert result.model.predict(frame[1:2]).tolist() == [-1]


def test_new_rows_get_the_training_means_and_categories():
    frame = pd.DataFrame({"x": [0, 1, 0, 9, 10.0], "kind": list("aaabb")})
    model = cluster(frame, 2, columns="x,kind", missing="mean", scale="none").model
    new = pd.DataFrame({"kind": ["a", "c"], "x": [None, 100]})
    table, notes, _ = model.label(new, distance=True)
    assert table["cluster"].tolist() == [0, 1]
    assert_allclose(table["distance"], [4 - 1 / 3, np.hypot(90.5, 1)])
    assert "not seen these values of kind" in notes[0]


def test_words_named_like_an_earlier_result_are_still_categories():
    frame = pd.DataFrame({"cluster": [0] * 5, "confidence": ["low"] * 3 + ["high"] * 2})
    assert cluster(frame, 2, columns="confidence").labels.tolist() == [0, 0, 0, 1, 1]


def test_huge_floats_are_measurements_but_long_integers_are_ids():
    digits = np.random.default_rng(0).uniform(1, 9, 100)
    frame = pd.DataFrame({"mass": digits * 1e30, "parcel": (digits * 1e17).astype(np.int64)})
    assert cluster(frame, 2).values.columns.tolist() == ["mass"]


def test_the_training_file_is_read_again_as_it_was(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        shops(18).to_excel(book, sheet_name="old", index=False)
        shops(12).to_excel(book, sheet_name="new", index=False)
    model = cluster(path, 3, sheet="new", scale="standard").model
    assert_array_equal(model.predict(path), groups(12))
    assert_array_equal(model.predict(path, sheet="old"), groups(18))


@pytest.mark.parametrize(
    "options",
    [
        {"method": "spectral", "neighbors": 5},
        {"method": "average", "metric": "minkowski", "p": 3, "neighbors": 5},
        {"method": "gmm", "covariance": "diag"},
        {"method": "fuzzy", "fuzziness": 1.5},
        {"method": "bisecting", "metric": "cosine"},
    ],
)
def test_a_methods_options_reach_its_estimator(options):
    result = cluster(shops(60), 3, scale="standard", **options)
    assert_array_equal(result.labels, groups(60))
    assert_array_equal(result.model.predict(shops(60)), groups(60))
    given = result.estimator.get_params()
    for option, name in ("p", "p"), ("covariance", "covariance_type"), ("fuzziness", "m"):
        assert given.get(name) == options.get(option)
    if "neighbors" in options:
        assert given.get("n_neighbors") == 5 or given["connectivity"].nnz == 5 * 60


def test_new_rows_must_have_the_models_columns():
    model = cluster(shops(), 3, scale="standard").model
    with pytest.raises(ValueError, match="lacks 1 column that the model needs: margin"):
        model.predict(shops().drop(columns="margin"))
    with pytest.raises(ValueError, match="4 columns and no header"):
        model.predict(np.ones((2, 4)))


@pytest.mark.parametrize("method", ["average", "spectral", "divisive"])
def test_distances_are_clustered_and_predicted(method):
    frame = shops(30).set_index("shop")
    table = pd.DataFrame(cdist(frame, frame), frame.index, frame.index)
    result = cluster(table, 3, method=method, metric="precomputed")
    assert_array_equal(result.labels, groups(30))
    assert_array_equal(result.model.predict(table.iloc[:, ::-1]), groups(30))
    assert np.count_nonzero(result.distances == 0) == 3


def test_k_auto_finds_groups_or_says_that_there_are_none():
    assert_array_equal(cluster(shops(60), "auto", scale="standard", max_k=5).labels, groups(60))
    result = cluster(np.random.default_rng(0).random((200, 2)), "auto", max_k=4)
    assert (result.sweep.best_k, result.n_clusters) == (1, result.sweep.best_k_above_one)
    assert "cut one continuous cloud" in result.notes[0]


def test_the_criterion_reaches_the_sweep():
    result = cluster(shops(60), "auto", scale="standard", max_k=4, criterion="silhouette")
    assert (result.sweep.criterion, result.n_clusters) == ("silhouette", 3)


def test_the_silhouette_of_many_rows_is_sampled(monkeypatch):
    monkeypatch.setattr(separation, "SILHOUETTE_TERMS", 1)
    result = cluster(shops(3000), 3, scale="standard")
    score, _, rows, sampled = result.silhouette
    assert (sampled, len(rows)) == (True, 1000)
    assert score == pytest.approx(silhouette_score(result.features[rows], result.labels[rows]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "say how many clusters"),
        ({"k": 13}, "more than the 12 rows"),
        ({"k": 0}, "-k must be"),
        ({"k": 2, "criterion": "gap"}, "--criterion goes with -k auto"),
        ({"k": "auto", "criterion": "luck"}, "--criterion must be one of"),
        ({"threshold": 2}, "--threshold goes with"),
        ({"k": 2, "threshold": 2, "method": "ward"}, "not both"),
        ({"k": 2, "method": "ward", "metric": "cosine"}, "--metric cosine goes with"),
        ({"k": 2, "metric": "precomputed"}, "--metric precomputed goes with"),
        ({"k": 2, "method": "luck"}, "--method must be one of"),
        ({"k": 2, "missing": "zero"}, "--missing must be one of"),
        ({"k": 2, "metric": "correlation", "columns": "sales"}, "row 0 is constant"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        cluster(shops(), scale="none", **options)


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="no option 'scaling'"):
        cluster(shops(), 2, scaling="standard")


def test_rows_that_are_sampled_alone_do_not_lower_the_silhouette(monkeypatch):
    monkeypatch.setattr("gpuclust.tables.separation.SILHOUETTE_TERMS", 0)
    X = np.repeat(np.arange(800.0), 4)[:, None]
    silhouette = cluster(X, 800, method="single").silhouette
    assert (silhouette.score, silhouette.sampled) == (1, True)


def test_fewer_clusters_than_were_asked_for_are_noted():
    result = cluster(np.repeat([[0.0], [1.0]], 5, axis=0), 4, method="ward")
    assert "Found only 2 of the 4 clusters asked for." in result.notes


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("options", [{"reduce": "pca:3"}, {"scale": "standard"}])
def test_a_row_at_the_mean_has_no_direction_and_gets_no_cluster(options, metric):
    offsets = np.array([[4, 0, 1, 2], [0, 2, 4, 1], [1, 4, 0, 0]])
    frame = pd.DataFrame(np.add([9.0, 5, 7, 6], [*offsets, [0, 0, 0, 0], *-offsets]))
    result = cluster(frame, 2, metric=metric, **options)
    assert np.flatnonzero(result.table["cluster"].isna()).tolist() == [3]
    assert "Gave no cluster to 1 row without a direction" in " ".join(result.notes)
    assert len(result.values) == len(result.labels) == 6
    assert result.model.predict(frame).tolist() == np.insert(result.labels, 3, -1).tolist()
    assert result.model.predict(frame[3:4]).tolist() == [-1]
