import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from sklearn import cluster
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import AgglomerativeClustering, cut_tree
from tests.data import assert_same_partition, blobs
from tests.hierarchy.linkage_oracle import METHODS


@parametrize_with_checks([AgglomerativeClustering()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("count", "threshold"), [(5, None), (None, 2.0)])
def test_attributes_are_scikit_learns(method, count, threshold):
    X = blobs(200, 3, 5)[0]
    options = {"linkage": method, "distance_threshold": threshold, "compute_distances": True}
    ours = AgglomerativeClustering(count, **options).fit(X)
    theirs = cluster.AgglomerativeClustering(count, **options).fit(X)
    assert_same_partition(ours.labels_, theirs.labels_)
    assert_array_equal(ours.children_, np.sort(theirs.children_, axis=1))
    assert_allclose(ours.distances_, theirs.distances_)
    for name in "n_clusters_", "n_leaves_", "n_connected_components_", "n_features_in_":
        assert getattr(ours, name) == getattr(theirs, name)
    assert_array_equal(cut_tree(ours.linkage_matrix_, ours.n_clusters_), ours.labels_)


@pytest.mark.parametrize("method", METHODS)
def test_four_blobs_are_found(method):
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 4, 1000)
    X = np.array([[5, 5], [5, -5], [-5, 5], [-5, -5]])[groups] + rng.normal(0, 0.5, (1000, 2))
    assert_same_partition(AgglomerativeClustering(4, linkage=method).fit_predict(X), groups)


def test_ward_does_not_follow_shapes():
    moons = make_moons(1000, noise=0.04, random_state=0)
    for X, shapes in moons, make_circles(1000, noise=0.04, factor=0.5, random_state=0):
        assert adjusted_rand_score(shapes, AgglomerativeClustering().fit_predict(X)) < 0.8


@pytest.mark.parametrize("method", METHODS)
def test_a_graph_in_very_many_pieces_ends_like_no_graph(method):
    X, groups = blobs(1100, 2, 3, spread=0.1)
    model = AgglomerativeClustering(3, linkage=method, connectivity=lambda X: sparse.eye(len(X)))
    assert_same_partition(model.fit_predict(X), groups)
    assert model.n_connected_components_ == 1100
    if method != "ward":
        assert_same_partition(
            model.set_params(metric="precomputed").fit_predict(squareform(pdist(X))), groups
        )


def test_a_matrix_of_distances_needs_precomputed():
    X, groups = blobs(30, 2, 3, spread=0.1)
    D = squareform(pdist(X))
    model = AgglomerativeClustering(3, metric="precomputed", linkage="average")
    assert_same_partition(model.fit_predict(D), groups)
    with pytest.warns(UserWarning, match="precomputed"):
        AgglomerativeClustering(3).fit(D)


def test_a_model_fitted_on_the_gpu_unpickles_on_the_host(gpu):
    X = blobs(30, 2, 3)[0]
    model = AgglomerativeClustering(3).fit(gpu.to_device(X))
    assert model.device_ == gpu.name
    want = AgglomerativeClustering(3, device="cpu").fit_predict(X)
    assert_array_equal(gpu.to_host(model.labels_), want)
    assert_array_equal(pickle.loads(pickle.dumps(model)).labels_, want)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distance_threshold": 1}, "both"),
        ({"n_clusters": None}, "neither"),
        ({"n_clusters": 4}, "too few rows"),
        ({"metric": "manhattan"}, "euclidean"),
        ({"metric": "precomputed"}, "euclidean"),
        ({"linkage": "centroid"}, "linkage must be one of"),
    ],
)
def test_bad_parameters_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        AgglomerativeClustering(**options).fit(np.eye(3))
