"""Approximate neighbours: the recall that is asked for, reported, and repeated."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust import SpectralClustering, kneighbors_graph, nearest_neighbors
from gpuclust.host import threads
from gpuclust.neighbors import nndescent
from tests.data import assert_same_bits


def sheet(n, d, rank, dtype=np.float32):
    """Rows that vary in only `rank` directions, as real ones do."""
    rng = np.random.default_rng(0)
    return (rng.standard_normal((n, rank)) @ rng.standard_normal((rank, d))).astype(dtype)


def true_recall(X, found, metric="euclidean"):
    k = found.indices.shape[1]
    return np.mean(found.distances <= nearest_neighbors(X, k, metric=metric).distances[:, -1:])


def assert_well_formed(X, found, metric="euclidean"):
    distances, indices = found
    listed = np.sort(np.column_stack([np.arange(len(X)), indices]))
    assert listed.min() >= 0
    assert np.diff(listed).all(), "a row lists itself, or another twice"
    steps, is_rising = np.diff(distances), np.diff(indices) > 0
    assert ((steps > 0) | (steps == 0) & is_rising).all()
    some = np.arange(0, len(X), 199)
    table = np.take_along_axis(cdist(X[some], X, metric), indices[some], axis=1)
    assert_allclose(distances[some], table, rtol=1e-4, atol=1e-6)


@pytest.fixture
def dear_exact_search(monkeypatch):
    """So that small inputs take the route of large ones."""
    monkeypatch.setattr(nndescent, "_exact_cycles", lambda n, d, k: 3e6)
    monkeypatch.setattr(nndescent, "MARGIN", 1)


def test_a_large_input_gets_the_recall_that_it_reports_on_any_number_of_threads():
    X = sheet(20_001, 256, 12, np.float16)
    found = nearest_neighbors(X, 10, recall="auto")
    assert 0.95 <= found.recall < 1
    truth = nearest_neighbors(X, 11, X[::10]).distances[:, -1:]
    assert abs(found.recall - np.mean(found.distances[::10] <= truth)) < 0.01
    with threads.limited(1):
        alone = nearest_neighbors(X, 10, recall=0.95)
    assert_array_equal(alone.indices, found.indices)
    assert alone.recall == found.recall == pickle.loads(pickle.dumps(found)).recall


@pytest.mark.parametrize(
    ("k", "recall", "metric", "dtype"),
    [
        (1, 0.9, "euclidean", np.float32),
        (15, 0.995, "sqeuclidean", np.float64),  # which takes several stages
        (15, 0.8, "cosine", np.float32),
        (40, 0.95, "correlation", np.float32),
    ],
)
def test_the_search_goes_on_until_the_recall_is_reached(
    dear_exact_search, k, recall, metric, dtype
):
    X = sheet(8000, 40, 30, dtype)
    found = nearest_neighbors(X, k, recall=recall, metric=metric)
    truth = true_recall(X, found, metric)
    assert recall <= truth < 1
    assert abs(found.recall - truth) < 0.01
    assert_well_formed(X, found, metric)


def test_every_back_end_finds_the_same_neighbours(backend, dear_exact_search):
    X = sheet(600, 20, 8)
    X[:20] = X[77]
    found, want = (nearest_neighbors(X, 7, recall=0.9, device=d) for d in (backend.name, "cpu"))
    assert found.recall == want.recall < 1
    assert_array_equal(found.indices, want.indices)
    assert_same_bits(found.distances, want.distances)


HARD = {
    "constant columns": lambda X: np.where(np.arange(20) % 2, X, 7),
    "one row repeated": np.ones_like,
    "half are copies": lambda X: np.where(np.arange(len(X))[:, None] % 2, X, X[1]),
    "each row five times": lambda X: X[np.arange(len(X)) // 5],
    "ties": np.sign,
    "hubs": lambda X: X * np.exp(2 * X[::-1, :1] / X.std()),
    "sentinels": lambda X: np.where(np.arange(len(X))[:, None] % 64, X, X * 1e12),
    "finer than the codes": lambda X: X + 1e5 * (np.arange(len(X))[:, None] % 2),
    "tiny": lambda X: X * 1e-12,
}


@pytest.mark.parametrize("kind", HARD)
def test_hard_rows_get_the_recall_too(dear_exact_search, kind):
    X = HARD[kind](sheet(3000, 20, 16)).astype(np.float32)
    found = nearest_neighbors(X, 7, recall=0.95)
    truth = true_recall(X, found)
    assert truth >= 0.95
    assert abs(found.recall - truth) < 0.01
    assert_well_formed(X, found)


def test_copies_of_a_row_stay_linked_to_each_other(dear_exact_search):
    X = sheet(4000, 20, 16)
    X[1500:] = X[1500]
    found = nearest_neighbors(X, 5, recall=0.9)
    assert found.recall < 1
    assert (found.indices[1505:] == np.arange(1500, 1505)).all()


@pytest.mark.parametrize(
    ("X", "options"),
    [
        (sheet(6, 300, 3), {}),
        (sheet(30_000, 2, 2), {}),
        (sheet(300, 20, 8), {"metric": "manhattan"}),
        (sheet(300, 20, 8), {"queries": sheet(9, 20, 8)}),
        (cdist(*[sheet(30, 4, 4)] * 2), {"metric": "precomputed"}),
    ],
)
def test_the_search_is_exact_where_that_is_cheaper_or_the_only_way(X, options):
    found, exact = (nearest_neighbors(X, 5, recall=recall, **options) for recall in (0.5, None))
    assert found.recall == exact.recall == 1
    assert_array_equal(found.indices, exact.indices)


@pytest.mark.parametrize("recall", [0, -1, 1.5, 95, np.nan, True, "high", [0.9]])
def test_a_wrong_recall_is_refused(recall):
    X = sheet(20, 3, 3)
    for call in nearest_neighbors, kneighbors_graph:
        with pytest.raises(ValueError, match="recall must be above 0 and at most 1"):
            call(X, 2, recall=recall, metric="hamming")
    with pytest.raises(ValueError, match="recall must be"):
        SpectralClustering(2, recall=recall).fit(X)


def test_graphs_and_spectral_clustering_use_the_search_and_report_it(dear_exact_search):
    X = sheet(3000, 20, 16) + 40 * (np.arange(3000)[:, None] % 2).astype(np.float32)
    found, graph = nearest_neighbors(X, 9, recall=0.9), kneighbors_graph(X, 9, recall=0.9)
    assert_array_equal(graph.indices.reshape(-1, 9), np.sort(found.indices))
    model = SpectralClustering(2, affinity="nearest_neighbors", recall=0.9).fit(X)
    assert model.recall_ == graph.recall == found.recall < 1
    assert_array_equal(model.labels_, np.arange(3000) % 2)
    assert model.set_params(recall=None).fit(X).recall_ == kneighbors_graph(X, 9).recall == 1
