import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph

from gpuclust.backends.families.spectral import LINK_SLOTS, Links, spectral_kernels
from gpuclust.graphs.sparse import as_graph
from gpuclust.linalg.operator import SHIFT, dense_on_host
from gpuclust.spectral.operators import sparse_laplacian
from tests.data import assert_same_bits
from tests.spectral import oracles


def shuffled_union(*graphs):
    whole = sparse.block_diag(graphs, format="csr")
    order = np.random.default_rng(0).permutation(whole.shape[0])
    return sparse.csr_array(whole[order][:, order]).sorted_indices()


def star(n):
    spokes = sparse.csr_array((np.ones(n - 1), (np.zeros(n - 1, int), np.arange(1, n))), (n, n))
    return spokes + spokes.T


def random_graph(n, density):
    half = sparse.random_array((n, n), density=density, random_state=0)
    return (half + half.T).tocsr()


@pytest.mark.parametrize(
    "graph",
    [
        shuffled_union(oracles.path(30)[0], sparse.csr_array((2, 2)), oracles.grid(100)[0]),
        shuffled_union(star(5000), star(3)),
        random_graph(1200, 0.01),
    ],
    ids=["components", "hub", "wide levels"],
)
def test_nodes_come_in_the_order_of_a_serial_search(backend, graph):
    want = []
    while len(unseen := np.setdiff1d(np.arange(graph.shape[0]), want)):
        want += csgraph.breadth_first_order(graph, unseen[0], return_predecessors=False).tolist()
    found = spectral_kernels(backend).breadth_first_order(as_graph(backend, graph))
    assert backend.to_host(found).tolist() == want


def test_the_laplacian_is_scaled_and_reordered(backend, cpu):
    rng, graph = np.random.default_rng(0), random_graph(80, 0.1)
    nodes, mass = rng.permutation(80).astype(np.int32), 1 + rng.random(80)

    def run(on):
        stored = as_graph(on, graph)
        degrees, loops = spectral_kernels(on).row_sums(stored)
        np.testing.assert_allclose(on.to_host(degrees + loops), graph.sum(axis=1))
        assert_same_bits(on.to_host(loops), graph.diagonal())
        matrix = sparse_laplacian(on, stored, loops > 0, on.to_device(nodes), on.to_device(mass))
        return dense_on_host(on, matrix)

    want = csgraph.laplacian(graph.toarray())[nodes][:, nodes] / np.sqrt(np.outer(mass, mass))
    np.testing.assert_allclose(run(backend), want + SHIFT * np.eye(80), rtol=1e-14)
    assert_same_bits(run(backend), run(cpu))


def test_links_are_drawn_by_weight_among_other_labels(backend):
    rng, n = np.random.default_rng(0), 90
    table = rng.random((n, n)) * (rng.random((n, n)) < 0.4)
    labels, keys = rng.integers(0, 4, n, np.int32), rng.integers(0, 2**64, n, np.uint64)
    want = Links(np.zeros((n, LINK_SLOTS), np.int32), np.zeros((n, LINK_SLOTS)))
    got = Links(*(backend.to_device(part.copy()) for part in want))
    for i, j in np.argwhere(labels[:, None] != labels):
        want.weights[i, j % LINK_SLOTS] += table[i, j]
        draw = (int(keys[i]) * int(keys[j]) % 2**64 >> 11) / 2**53
        if draw * want.weights[i, j % LINK_SLOTS] < table[i, j]:
            want.columns[i, j % LINK_SLOTS] = j
    for first, last in (0, 37), (37, n):
        slab = backend.to_device(table[:, first:last].copy())
        spectral_kernels(backend).sample_links(
            slab, first, backend.to_device(labels), backend.to_device(keys), got
        )
    for found, expected in zip(got, want, strict=True):
        assert_same_bits(backend.to_host(found), expected)
