import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn import neighbors as peer

from gpuclust import SpectralClustering, kneighbors_graph, nearest_neighbors, pairwise_distances
from gpuclust.backends.records import Points
from gpuclust.host import progress
from gpuclust.neighbors import least
from gpuclust.rows.random import row_uniforms
from tests.data import assert_same_bits, blobs, hard

X = blobs(120, 4, 3, dtype=np.float32)[0]


def assert_sorted_table(found, table, skip_self=True):
    table = table + np.diag(np.full(len(table), np.inf, table.dtype)) if skip_self else table
    want = np.argsort(table, axis=1, kind="stable")[:, : found.indices.shape[1]]
    assert_array_equal(found.indices, want)
    assert_same_bits(found.distances, np.take_along_axis(table, want, axis=1))


@pytest.mark.parametrize(
    "metric", ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation"]
)
def test_neighbours_are_scipys(backend, metric):
    found = nearest_neighbors(X[:90], 3, X[90:], metric=metric, device=backend.name)
    table = cdist(X[90:], X[:90], metric)
    assert_array_equal(found.indices, table.argsort(axis=1)[:, :3])
    assert_allclose(found.distances, np.sort(table)[:, :3], rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("k", [3, 299])
def test_features_and_their_table_give_the_same_neighbours(backend, k):
    tied = hard("near_ties", 300, 3)
    table = pairwise_distances(tied)
    assert_sorted_table(nearest_neighbors(tied, k, device=backend.name), table)
    assert_sorted_table(nearest_neighbors(tied, k, tied[:2], device=backend.name), table[:2], False)
    options = {"metric": "precomputed", "device": backend.name}
    assert_sorted_table(nearest_neighbors(table, k, **options), table)
    assert_sorted_table(nearest_neighbors(table, k, table[:9], **options), table[:9], False)


@pytest.mark.parametrize("k", [1, 70])
def test_a_table_in_blocks_keeps_last_bits_and_ties(backend, k):
    rng, shape = np.random.default_rng(0), (65, 8400)  # more than a block, both down and across
    table = rng.integers(0, 900, shape) * (1 + rng.integers(0, 3, shape) * 2.0**-52)
    given = Points.of(backend.to_device(np.asfortranarray(np.where(table > 0, table, -0.0))))
    found = least.table_neighbors(backend, given, k, skip_self=True)
    assert_sorted_table(
        found._make(map(backend.to_host, found)), np.where(np.eye(*shape), np.inf, table), False
    )


@pytest.mark.parametrize(("kind", "d", "metric"), [("ties", 20, "l2"), ("blobs", 9, "l1")])
def test_long_lists_are_exact_although_their_reach_is_estimated(backend, kind, d, metric):
    rows = hard(kind, 420, d)
    sampled = row_uniforms(np, 0, 0, len(rows)) < 1 / 16
    rows[sampled] = rows[0] + rows[sampled] / 128  # which misleads the rows near the first
    found = nearest_neighbors(rows, 64, rows[:70], metric=metric, device=backend.name)
    assert_sorted_table(found, pairwise_distances(rows[:70], rows, metric), skip_self=False)
    if backend.on_host:
        found = nearest_neighbors(rows, 70, metric=metric, device="cpu")
        assert_sorted_table(found, pairwise_distances(rows, metric=metric))


def test_a_few_queries_are_exact_in_a_roughly_sorted_tree():
    many = hard("ties", 6000, 3)
    queries = many[:40] + np.float32(0.25)
    assert_sorted_table(
        nearest_neighbors(many, 9, queries), pairwise_distances(queries, many), False
    )


def test_narrow_and_strided_input_is_read_in_place(backend):
    pixels = np.asfortranarray(hard("ties", 150, 6, np.float32).astype(np.uint8))[::-1]
    found = nearest_neighbors(pixels, 5, device=backend.name)
    assert_sorted_table(found, pairwise_distances(pixels))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_wide_rows_of_any_type_are_screened(backend, metric):
    pixels = np.random.default_rng(0).integers(0, 256, (340, 254), np.uint8)[:, ::2]
    rows, queries = pixels[:310], pixels[310:]
    found = nearest_neighbors(rows, 5, queries, metric=metric, device=backend.name)
    assert_sorted_table(found, pairwise_distances(queries, rows, metric), False)


def test_surplus_copies_are_set_aside_without_changing_the_answer(backend):
    wide = hard("blobs", 300, 20)
    wide[::3], wide[1::30] = 0, wide[1]
    table = pairwise_distances(wide)
    assert_sorted_table(nearest_neighbors(wide, 3, device=backend.name), table)
    assert_sorted_table(nearest_neighbors(wide, 3, wide, device=backend.name), table, False)


@pytest.mark.parametrize(("n", "d"), [(300_000, 2), (100_000, 32)])
def test_equal_rows_do_not_go_quadratic(n, d):
    distances, indices = nearest_neighbors(np.ones((n, d), np.float32), 3)
    assert not distances.any()
    assert indices[:3].tolist() == [[1, 2, 3], [0, 2, 3], [0, 1, 3]]
    assert (indices[3:] == [0, 1, 2]).all()


@pytest.mark.parametrize(
    ("n", "d", "metric"), [(200_000, 3, "euclidean"), (6000, 64, "cosine"), (800, 3, "hamming")]
)
def test_a_long_search_shows_progress_on_a_terminal(monkeypatch, capsys, n, d, metric):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setenv("TERM", "xterm")
    nearest_neighbors(np.random.default_rng(0).random((n, d)), 10, metric=metric)
    assert "━" in capsys.readouterr().err


def test_gpu_input_gives_gpu_output(gpu):
    found = nearest_neighbors(gpu.to_device(X), 2)
    assert_array_equal(gpu.to_host(found.indices), nearest_neighbors(X, 2).indices)


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize(("k", "include_self"), [(4, False), (4, "auto"), (1, True)])
def test_graphs_are_scikit_learns(backend, mode, k, include_self):
    options = {"mode": mode, "include_self": include_self}
    graph = kneighbors_graph(X, k, device=backend.name, **options)
    assert graph.has_canonical_format
    assert graph.nnz == k * len(X)
    assert_allclose(graph.toarray(), peer.kneighbors_graph(X, k, **options).toarray(), rtol=1e-6)


def test_symmetric_and_mutual_graphs_carry_gaussian_weights(backend):
    linked, table = peer.kneighbors_graph(X, 4).toarray() > 0, cdist(X, X)
    for symmetry, edges in ("symmetric", linked | linked.T), ("mutual", linked & linked.T):
        options = {"mode": "gaussian", "symmetry": symmetry}
        graph = kneighbors_graph(X, 4, gamma=0.3, device=backend.name, **options)
        assert_allclose(graph.toarray(), edges * np.exp(-0.3 * table**2), rtol=1e-5)
        assert_same_bits(graph.data, kneighbors_graph(X, 4, gamma=0.3, **options).data)


def test_the_automatic_gamma_ignores_the_unit_and_is_spectral_clusterings():
    small, large = (kneighbors_graph(X * unit, 4, mode="gaussian").data for unit in (1, 1024))
    assert_array_equal(small, large)
    squares = kneighbors_graph(X, 4, mode="distance").data ** 2
    assert_allclose(small, np.exp(-SpectralClustering(1).fit(X).gamma_ * squares), rtol=1e-5)


def test_a_duplicate_stays_linked_at_distance_zero(backend):
    twins = np.repeat(X[:5], 3, axis=0)
    graph = kneighbors_graph(twins, 2, mode="distance", symmetry="mutual", device=backend.name)
    rows, columns = graph.tocoo().coords
    assert len(rows) == 30
    assert (rows // 3 == columns // 3).all()
    assert (rows != columns).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": 120}, "120 rows, so each has only 119 others"),
        ({"n_neighbors": 2.5}, "whole number"),
        ({"mode": "rbf"}, "mode must be one of"),
        ({"symmetry": True}, "symmetry must be one of"),
        ({"gamma": 1.0}, "gamma goes with"),
        ({"mode": "gaussian", "gamma": -1}, "gamma must be"),
        ({"mode": "gaussian", "gamma": 1e9, "include_self": True}, "every similarity underflows"),
        ({"metric": "cosine", "p": 3}, "goes with metric='minkowski'"),
        ({"metric": "precomputed"}, "must be square"),
        ({"metric": "hamming", "n_jobs": 0}, "n_jobs must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        kneighbors_graph(X, **{"n_neighbors": 3, **options})


def test_bad_queries_are_named():
    with pytest.raises(ValueError, match="queries has NaN at row 0"):
        nearest_neighbors(X, 1, [[0, 0, 0, np.nan]])
    with pytest.raises(ValueError, match="X has 4 features, but queries has 2"):
        nearest_neighbors(X, 1, [[0, 0]])
    with pytest.raises(MemoryError, match="ask for fewer"):
        nearest_neighbors(np.zeros((10**6, 1)), 10**6 - 1)


@pytest.mark.large
def test_a_million_rows_agree_with_a_kd_tree():
    many = np.random.default_rng(0).random((1_000_000, 3))
    assert_array_equal(nearest_neighbors(many, 10).indices, KDTree(many).query(many, 11)[1][:, 1:])
