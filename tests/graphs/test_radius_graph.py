"""`radius_neighbors_graph` against the whole table of distances."""

import numpy as np
import pytest

import gpuclust
from tests.data import assert_same_bits

X = np.rint(np.random.default_rng(0).normal(0, 4, (300, 3))).astype(np.float32)


def assert_is_part_of(graph, table, radius, has_self):
    rows, columns = np.nonzero((table <= radius) & (has_self | ~np.eye(len(table), dtype=bool)))
    assert (graph.tocoo().row == rows).all()
    assert (graph.indices == columns).all()
    assert_same_bits(graph.data, table[rows, columns])


@pytest.mark.parametrize("has_self", [False, True])
@pytest.mark.parametrize(
    ("metric", "radius"), [("euclidean", 5**0.5), ("euclidean", 0), ("hamming", 0.5)]
)
def test_edges_are_the_pairs_within_the_radius(backend, metric, radius, has_self):
    table = gpuclust.pairwise_distances(X.astype(float), metric=metric, device="cpu")
    options = {"mode": "distance", "include_self": has_self, "device": backend.name}
    wider = gpuclust.radius_neighbors_graph(X, radius + 1, metric=metric, mode="distance")
    for given, name in (X, metric), (table, "precomputed"), (wider, "precomputed"):
        graph = gpuclust.radius_neighbors_graph(given, radius, metric=name, **options)
        assert_is_part_of(graph, table, radius, has_self)


def test_connectivity_weighs_one_and_may_be_empty(backend):
    graph = gpuclust.radius_neighbors_graph([[0], [1], [5]], 1, include_self="auto")
    assert graph.toarray().tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 1]]
    empty = gpuclust.radius_neighbors_graph([[0], [9]], 1, mode="distance", device=backend.name)
    assert empty.nnz == 0


def test_a_graph_too_large_is_refused(cpu, monkeypatch):
    monkeypatch.setattr(cpu, "free_memory", lambda: 10**8)
    rows = np.random.default_rng(0).random((100_000, 3), np.float32)
    with pytest.raises(MemoryError, match=r"at least [\d,]+ edges.*lower the radius"):
        gpuclust.radius_neighbors_graph(rows, 0.5)


def test_a_few_crowded_rows_are_counted_in_full(cpu, monkeypatch):
    monkeypatch.setattr(cpu, "free_memory", lambda: 10**5)
    assert gpuclust.radius_neighbors_graph(X, 100).nnz == 300 * 299
