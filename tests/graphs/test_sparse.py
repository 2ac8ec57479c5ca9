import sys
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gpuclust.backends.neighbors import Merge
from gpuclust.graphs import sparse as graphs


def random_matrix(n, m, density, seed=0):
    rng = np.random.default_rng(seed)
    return rng.random((n, m)) * (rng.random((n, m)) < density)


def dense(backend, graph):
    matrix = graphs.to_sparse(backend, graph)
    assert matrix.has_canonical_format
    assert (graph.indptr.dtype, graph.indices.dtype, graph.weights.dtype) == ("i8", "i4", "f8")
    return matrix.toarray()


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_array, sparse.lil_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, bool])
def test_every_format_makes_the_same_graph(backend, form, dtype):
    A = random_matrix(9, 14, 0.2).astype(dtype)
    A[0], A[-1] = 0, 0
    graph = graphs.as_graph(backend, form(A))
    assert_array_equal(dense(backend, graph), A)
    assert_array_equal(backend.to_host(graphs.edge_rows(backend, graph)), A.nonzero()[0])


def test_repeated_entries_are_added_without_changing_the_input(backend):
    A = sparse.csr_array(([1.0, 2, 4, 0], [1, 0, 1, 0], [0, 3, 4]), (2, 2))
    graph = graphs.as_graph(backend, A)
    assert graph.weights.tolist() == [2, 5, 0]
    assert (A.data.tolist(), A.indices.tolist()) == ([1, 2, 4, 0], [1, 0, 1, 0])


@pytest.mark.parametrize("column", [-1, 2])
def test_a_column_out_of_range_is_refused(cpu, column):
    A = sparse.csr_array(([1.0, 2], [0, column], [0, 1, 2]), (2, 2))
    for read in graphs.as_graph, graphs.as_distance_graph:
        with pytest.raises(ValueError, match="not a valid sparse matrix"):
            read(cpu, A)


def test_edges_in_any_order_can_be_filtered(backend):
    A = random_matrix(12, 7, 0.3)
    rows, columns = np.random.default_rng(0).permutation(np.argwhere(A)).T
    parts = map(backend.to_device, (rows, columns, A[rows, columns]))
    graph = graphs.from_edges(backend, *parts, A.shape)
    assert_array_equal(dense(backend, graph), A)
    kept = graphs.keep_edges(backend, graph, graph.weights > 0.5)
    assert_array_equal(dense(backend, kept), A * (A > 0.5))


@pytest.mark.parametrize("density", [0, 0.1, 0.9])
def test_symmetrizing_follows_the_definitions(backend, density):
    A = random_matrix(40, 40, density)
    wanted = {"mean": (A + A.T) / 2, "union": np.maximum(A, A.T), "mutual": np.minimum(A, A.T)}
    for how, want in wanted.items():
        graph = backend.symmetrized(graphs.as_graph(backend, A), Merge[how.upper()])
        assert_array_equal(dense(backend, graph), want)
        assert len(graph.indices) == np.count_nonzero(want)


@pytest.mark.parametrize("density", [0, 0.001, 0.003, 0.02])
def test_components_are_scipys(backend, density):
    A = random_matrix(300, 300, density)
    count, labels = graphs.components(backend, graphs.as_graph(backend, A))
    want = connected_components(A > 0, directed=False)
    assert count == want[0]
    assert_array_equal(backend.to_host(labels), want[1])


def test_gpu_input_gets_cupys_matrix(emulated, monkeypatch):
    stand_in = types.SimpleNamespace(csr_matrix=lambda parts, shape: (parts, shape))
    monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse", stand_in)
    A = emulated.to_device(np.array([[0, 2.0, 0], [3, 0, 4]]))
    parts, shape = graphs.to_sparse(emulated, graphs.as_graph(emulated, A), A)
    assert shape == (2, 3)
    assert [emulated.to_host(part).tolist() for part in parts] == [[2, 3, 4], [1, 0, 2], [0, 1, 3]]


def test_threads_transpose_and_find_components_as_scipy_does(cpu, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    monkeypatch.setattr("gpuclust.host.threads.WORTH_A_THREAD", 1000)
    A = sparse.random_array((5000, 5000), density=3e-4, format="csr", random_state=0)
    graph = graphs.as_graph(cpu, A)
    assert (graphs.to_sparse(cpu, cpu.symmetrized(graph, Merge.MEAN)) != (A + A.T) / 2).nnz == 0
    assert_array_equal(graphs.components(cpu, graph)[1], connected_components(A, False)[1])
