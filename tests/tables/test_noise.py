"""Methods that need no k, their noise, and places on the Earth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.metrics.pairwise import haversine_distances

import gpuclust
from gpuclust.tables import cluster
from tests.tables.samples import PLACES, places, strays

KM = 6371.0088


@pytest.mark.parametrize("options", [{"method": "dbscan", "eps": 1}, {"method": "hdbscan"}])
def test_noise_is_no_cluster_and_is_not_a_dropped_row(tmp_path, options):
    frame = strays()
    frame.loc[0, "x"] = np.nan
    result = cluster(frame, missing="drop-rows", names=True, distance=True, **options)
    assert (result.sizes.tolist(), result.n_noise, result.n_rows) == ([29, 20], 4, 53)
    table = result.table
    assert table["cluster"].tolist() == [pd.NA, *[0] * 29, *[1] * 20, *[-1] * 4]
    assert table["cluster_name"][50:].tolist() == ["noise"] * 4
    assert table["distance"].isna().tolist() == [True, *[False] * 49, *[True] * 4]
    assert result.members(-1) == ["s50", "s51", "s52", "s53"]
    assert result.silhouette.score == pytest.approx(
        silhouette_score(result.features[:49], result.labels[:49])
    )
    assert_allclose(result.profiles.loc[-1], frame[["x", "y"]][50:].mean())
    assert_array_equal(result.stability, [1, 1])

    gpuclust.save(result.model, tmp_path / "model")
    model = gpuclust.load(tmp_path / "model")
    assert model.predict(frame).tolist() == [-2, *result.labels]
    pd.testing.assert_frame_equal(model.label(frame, names=True, distance=True).table, table)
    said = " ".join(model.label(pd.concat([frame[50:]] * 9)).notes)
    assert "Noise holds 100% of these rows, against 8% in training." in said


def test_all_noise_is_a_result_that_says_what_to_change():
    result = cluster(strays(), method="dbscan", eps=1e-6, distance=True, names=True)
    assert (result.n_clusters, result.cluster_names, result.silhouette) == (0, [], None)
    assert "raise --eps" in result.cautions[0]
    assert set(result.table["cluster"]) == set(result.model.predict(strays())) == {-1}


def test_hdbscan_does_not_shatter_a_large_table_by_default():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 2)) + 7 * rng.integers(2, size=(10_000, 2))
    result = cluster(X, method="hdbscan")
    assert result.n_clusters == 4
    assert result.n_noise < 500
    assert "A cluster has at least 50 rows; --min-size changes that." in result.notes
    assert cluster(X[:500], method="hdbscan", min_samples=3).estimator.min_samples_ == 3


def test_dbscan_leaves_no_specks_by_default_whatever_the_rows_weigh():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 2)) + 9 * rng.integers(2, size=(10_000, 2))
    frame = pd.DataFrame(X, columns=["x", "y"])
    result = cluster(frame, method="dbscan")
    assert result.n_clusters == 4
    weighted = cluster(frame.assign(w=300), method="dbscan", row_weights="w")
    assert_array_equal(weighted.labels, result.labels)
    assert cluster(frame, method="dbscan", eps=0.5).estimator.min_samples == 5


def test_the_options_reach_the_estimators():
    given = cluster(strays(), method="hdbscan", min_size=9, min_samples=3, eps=0.5).estimator
    assert (given.min_cluster_size, given.min_samples, given.cluster_selection_epsilon) == (
        9,
        3,
        0.5,
    )
    given = cluster(strays(), method="leiden", resolution=0.5, neighbors=7).estimator
    assert (given.resolution, given.n_neighbors) == (0.5, 7)
    result = cluster(strays(), method="dbscan")
    assert f"within {result.estimator.eps_:.4g}, the knee" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "dbscan", "k": 3}, "leave out -k, and steer it with --eps, --min-samples"),
        ({"method": "dbscan", "eps": 0}, "--eps must be a number above 0"),
        ({"method": "dbscan", "min_size": 4}, "--min-size goes with --method hdbscan"),
        ({"method": "hdbscan", "min_samples": 55}, "--min-samples 55 is more than the 54 rows"),
        ({"method": "leiden", "resolution": -1}, "--resolution must be"),
        ({"k": 2, "eps": 1}, "--eps goes with"),
        ({"k": 2, "reduce": "pca"}, "--reduce must be pca:N or umap:N"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        cluster(strays(), **options)


def test_places_take_degrees_and_give_kilometres_across_the_date_line_and_at_a_pole():
    frame = places()
    result = cluster(frame, method="dbscan", metric="haversine", eps=40, distance=True)
    radians = np.radians(frame[["lat", "lon"]])
    peer = DBSCAN(40 / KM, metric="haversine").fit(radians).labels_
    assert (adjusted_rand_score(peer, result.labels), result.sizes.tolist()) == (1, [30, 20, 10])
    centres = np.radians(result.profiles[:3])
    assert (KM * haversine_distances(centres, np.radians(PLACES)).diagonal() < 10).all()
    own = haversine_distances(radians[:60], centres)[np.arange(60), result.labels[:60]]
    assert_allclose(result.distances[:60], KM * own, rtol=1e-6)
    assert result.cluster_names[2].startswith("around 48.8")
    assert list(result.other_profiles) == ["visits"]
    assert_array_equal(result.model.predict(frame.assign(lon=frame["lon"] % 360)), result.labels)


def test_a_tree_of_places_is_cut_in_kilometres():
    unnamed = places()[["lat", "lon"]].to_numpy()
    result = cluster(unnamed, method="average", metric="haversine", threshold=200)
    assert result.sizes.tolist() == [30, 20, 10, 1]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"lat": 91}, {}, "row 0, column 'lat' holds 91, but a latitude lies between"),
        ({"lon": -999}, {}, "a longitude lies between"),
        ({"home_lat": 1.5}, {}, "--columns LATITUDE,LONGITUDE"),
        ({}, {"scale": "standard"}, "takes places as they are, and no --scale"),
        ({}, {"missing": "mean"}, "would invent places"),
    ],
)
def test_what_is_no_place_is_refused(change, options, message):
    with pytest.raises(ValueError, match=message):
        cluster(places().assign(**change), method="dbscan", metric="haversine", **options)
