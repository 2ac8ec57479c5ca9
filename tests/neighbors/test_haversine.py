"""The haversine metric, everywhere that takes a metric."""

import numpy as np
import pytest
import sklearn.metrics
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.metrics.pairwise import haversine_distances

import gpuclust
from gpuclust.rows.sphere import coordinates, unit_vectors
from tests.data import assert_same_bits


def places(n):
    """Everywhere on the globe, and crowded on both sides of the date line and around a pole."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arcsin(rng.uniform(-1, 1, n)), rng.uniform(-np.pi, np.pi, n)])
    X[::3, 0] = np.pi / 2 - rng.random(len(X[::3])) / 100
    X[1::3] = rng.normal([0.5, np.pi], 0.01, X[1::3].shape)
    X[:, 1] = (X[:, 1] + np.pi) % (2 * np.pi) - np.pi
    return X


def test_arcs_are_scikit_learns_with_the_same_bits_everywhere(backend):
    X = places(90)
    found = gpuclust.pairwise_distances(X, metric="haversine", device=backend.name)
    np.testing.assert_allclose(found, haversine_distances(X), rtol=1e-13, atol=1e-15)
    assert_same_bits(found, gpuclust.pairwise_distances(X, metric="haversine", device="cpu"))


def test_known_arcs():
    X = np.radians([[0, 0], [90, 0], [90, 77], [0, 180], [0, -180], [0, 270]])
    found = gpuclust.pairwise_distances(X, metric="haversine")
    np.testing.assert_allclose(found[0], np.radians([0, 90, 90, 180, 180, 90]), atol=3e-8)
    assert max(found[1, 2], found[3, 4]) < 1e-15


def test_a_longer_chord_never_has_a_shorter_arc(cpu):
    starts = np.array([1e-300, 1e-12, 0.3, 1, 2, 3.9, 4 - 1e-13]).view(np.int64)
    squares = np.append((starts[:, None] + np.arange(2000)).view(np.float64), np.inf)
    assert (np.diff(cpu.elementary("arc", squares)) >= 0).all()


def test_coordinates_undo_unit_vectors(backend):
    X = places(90)
    vectors = unit_vectors(backend, backend.to_device(X), "X")
    np.testing.assert_allclose(backend.to_host(coordinates(backend, vectors)), X, atol=1e-14)
    assert backend.to_host(coordinates(backend, backend.to_device(np.eye(3)[2:])))[0, 1] == 0


def test_neighbours_start_the_sorted_table(backend):
    X = places(300).round(2)
    table = gpuclust.pairwise_distances(X, metric="haversine", device="cpu")
    np.fill_diagonal(table, np.inf)
    distances, indices = gpuclust.nearest_neighbors(X, 9, metric="haversine", device=backend.name)
    assert_same_bits(distances, np.sort(table, axis=1)[:, :9])
    assert (indices == np.argsort(table, axis=1, kind="stable")[:, :9]).all()


@pytest.mark.parametrize("method", ["single", "average", "complete"])
def test_linkage_has_scipys_heights(backend, method):
    X = places(1500)
    expected = hierarchy.linkage(squareform(haversine_distances(X), checks=False), method)
    found = gpuclust.linkage(X, method, "haversine", device=backend.name)
    np.testing.assert_allclose(found[:, 2], expected[:, 2], rtol=1e-9)
    assert_same_bits(found, gpuclust.linkage(X, method, "haversine", device="cpu"))


def test_silhouette_is_scikit_learns(backend):
    X, labels = places(200), np.arange(200) % 6
    found = gpuclust.metrics.silhouette_samples(X, labels, metric="haversine", device=backend.name)
    expected = sklearn.metrics.silhouette_samples(X, labels, metric="haversine")
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[0, 0], [48.9, 2.3]], "latitude of 48.9 at row 1.*radians"),
        ([[0, 0], [1.3, 103.8]], "longitude of 103.8 at row 1.*radians"),
        ([[0, 0, 0]], "two columns"),
        ([[0, np.nan]], "NaN at row 0"),
    ],
)
def test_bad_coordinates_are_named(backend, X, message):
    with pytest.raises(ValueError, match=message):
        gpuclust.pairwise_distances(X, metric="haversine", device=backend.name)


@pytest.mark.parametrize("name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans"])
def test_k_means_centres_are_places_on_the_date_line_and_at_the_pole(name, tmp_path):
    X = places(300)[np.arange(300) % 3 < 2]
    model = getattr(gpuclust, name)(2, metric="haversine", random_state=0).fit(X)
    arcs = haversine_distances([[np.pi / 2, 0], [0.5, np.pi]], model.cluster_centers_)
    assert arcs.min(axis=1).max() < 0.003
    np.testing.assert_allclose(model.transform(X), haversine_distances(X, model.cluster_centers_))
    assert model.score(X) == pytest.approx(-model.inertia_)
    gpuclust.save(model, tmp_path / "model.gpuclust")
    assert (gpuclust.load(tmp_path / "model.gpuclust").predict(X) == model.labels_).all()
    assert (model.set_params(metric="euclidean").fit_predict(X) == model.predict(X)).all()


def test_k_means_of_places_is_the_same_from_a_file_and_on_a_card(backend, tmp_path):
    X, options = places(200), {"metric": "haversine", "init": places(4)}
    np.save(tmp_path / "places.npy", X)
    streamed = gpuclust.KMeans(4, **options, device="cpu").fit(tmp_path / "places.npy")
    found = gpuclust.KMeans(4, **options, device=backend.name).fit(X)
    assert_same_bits(found.cluster_centers_, streamed.cluster_centers_)


def test_k_means_of_places_follows_centres_that_were_put_in_another_order():
    model = gpuclust.KMeans(3, metric="haversine", random_state=0).fit(places(60))
    model.cluster_centers_ = model.cluster_centers_[::-1]
    assert (model.predict(places(60)) == 2 - model.labels_).all()


def test_batches_of_places_go_on_from_the_last():
    model = gpuclust.MiniBatchKMeans(3, metric="haversine", random_state=0)
    assert model.partial_fit(places(50)).partial_fit(places(60)).n_steps_ == 2
    assert model.cluster_centers_.shape == (3, model.n_features_in_)
