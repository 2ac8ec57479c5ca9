import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.metrics import silhouette_samples

from gpuclust import kneighbors_graph, metrics, nearest_neighbors, pairwise_distances
from gpuclust.neighbors.scipy_metrics import BOOLEAN_NAMES, SCIPY_NAMES, condensed_distances

X = np.random.default_rng(0).integers(0, 4, (800, 12))  # more than one strip of the table
LABELS = np.arange(len(X)) % 3


def capped(a, b, cap=2):
    return np.minimum(np.abs(a - b), cap).sum()


@pytest.mark.parametrize("metric", SCIPY_NAMES)
def test_every_function_follows_scipys_table(metric):
    rows = X > 0 if metric in BOOLEAN_NAMES else X
    table = squareform(pdist(rows, metric))
    found = pairwise_distances(X, metric=metric)
    assert_allclose(found, table, rtol=1e-12)
    assert_array_equal(condensed_distances(X, metric), squareform(found))
    assert_allclose(pairwise_distances(X[:9], X, metric), cdist(rows[:9], rows, metric), 1e-12)
    want = silhouette_samples(table, LABELS, metric="precomputed")
    assert_allclose(metrics.silhouette_samples(X, LABELS, metric=metric), want, atol=1e-12)
    np.fill_diagonal(table, np.inf)
    assert_allclose(nearest_neighbors(X, 3, metric=metric).distances, np.sort(table)[:, :3], 1e-12)


@pytest.mark.parametrize(
    ("metric", "parameters"),
    [(capped, {"cap": 1}), ("minkowski", {"p": 3, "w": np.arange(12)}), ("l1", {"w": X[0]})],
)
def test_parameters_reach_the_metric(metric, parameters):
    rows, labels = X[:40].astype(np.uint8), LABELS[:40]
    table = cdist(X[:40], X[:40], "cityblock" if metric == "l1" else metric, **parameters)
    assert_array_equal(pairwise_distances(rows, metric=metric, **parameters), table)
    found = nearest_neighbors(rows, 4, rows[:7], metric=metric, metric_params=parameters)
    assert_array_equal(found.indices, np.argsort(table[:7], kind="stable")[:, :4])
    graph = kneighbors_graph(rows, 39, mode="distance", metric=metric, metric_params=parameters)
    assert_array_equal(graph.toarray(), table)
    score = metrics.silhouette_score(rows, labels, metric=metric, n_jobs=1, **parameters)
    assert score == metrics.silhouette_score(table, labels, metric="precomputed")


def test_gpu_input_comes_back_to_the_gpu(gpu):
    found = nearest_neighbors(gpu.to_device(X[:50]), 2, metric="hamming", device=gpu.name)
    want = nearest_neighbors(X[:50], 2, metric="hamming")
    assert not isinstance(found.indices, np.ndarray)
    assert_array_equal(gpu.to_host(found.indices), want.indices)


def test_the_size_limit_counts_the_pairs_that_are_needed():
    rows, labels = np.arange(20_001)[:, None] % 2, np.arange(20_001) % 2
    with pytest.raises(ValueError, match="up to 20,000 x 20,000 pairs"):
        metrics.silhouette_score(rows, labels, metric="hamming")
    assert metrics.silhouette_score(rows, labels, metric="hamming", sample_size=50) == 1
    assert metrics.silhouette_estimate(rows, labels, metric="hamming", sample_size=50).score == 1


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([[1, 1], [0, 0], [0, 0]], {"metric": "braycurtis"}, "nan between rows 1 and 2"),
        ([[1], [2]], {"metric": lambda a, b: -1.0}, "gives -1 between rows 0 and 1"),
        ([[1], [np.nan]], {"metric": "hamming"}, "NaN at row 1"),
        ([[1, 2], [2, 4], [3, 6]], {"metric": "mahalanobis"}, "can be inverted"),
        ([[1], [2]], {"metric": "euclidean", "njobs": 2}, "no parameter 'njobs'"),
        ([[1], [2]], {"metric": None}, "or a callable"),
    ],
)
def test_bad_input_is_named(rows, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pairwise_distances(rows, **options)
