import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph

from gpuclust.backends.cuda import multigrid as on_card
from gpuclust.backends.families.multigrid import STEP, multigrid_kernels
from gpuclust.graphs.sparse import as_graph
from gpuclust.linalg.multigrid import Multigrid
from gpuclust.linalg.operator import dense_on_host
from tests.data import assert_same_bits
from tests.spectral import oracles


def level(name):
    """A definite matrix with a few rows that have no edge, and its smooth vector."""
    rng = np.random.default_rng(0)
    if name == "path":
        graph = oracles.path(300)[0].toarray()
    else:
        graph = oracles.neighbor_affinity(rng.random((300, 2)), 6)
        graph *= 10 ** rng.uniform(-2, 0, graph.shape)
    graph = np.pad(graph + graph.T, (2, 1))
    smooth = 1 + rng.random(len(graph))
    matrix = csgraph.laplacian(graph) / np.outer(smooth, smooth) + 1e-9 * np.eye(len(graph))
    return matrix, smooth


@pytest.mark.parametrize(("name", "rounds"), [("weighted", 1024), ("path", 1024), ("path", 5)])
def test_aggregates_are_founded_in_row_order(backend, cpu, monkeypatch, name, rounds):
    monkeypatch.setattr(on_card, "MOST_ROUNDS", rounds)
    matrix, smooth = level(name)

    def run(on):
        kernels, inputs = multigrid_kernels(on), (as_graph(on, matrix), on.to_device(smooth))
        smoother = kernels.smoother(*inputs)
        labels = kernels.aggregate(*inputs, smoother.heaviest, 0.25)
        return [on.to_host(part) for part in (*smoother, labels)]

    steps, weights, heaviest, labels = found = run(backend)
    np.testing.assert_allclose(steps, STEP * smooth / (abs(matrix) @ smooth))
    relaxation = np.eye(len(steps)) - steps[:, None] * matrix
    np.testing.assert_allclose(weights, relaxation[matrix != 0], atol=1e-14)
    edges = -matrix * np.outer(smooth, smooth)
    np.testing.assert_allclose(heaviest, edges.max(axis=1).clip(0))
    founded = np.full(len(labels), -1)
    for row, is_strong in enumerate(edges > 0.25 * np.maximum.outer(heaviest, heaviest)):
        members = [row, *np.flatnonzero(is_strong)]
        if len(members) > 1 and founded[members].max() < 0:
            founded[members] = founded.max() + 1
    np.testing.assert_array_equal(labels[founded >= 0], founded[founded >= 0])
    np.testing.assert_array_equal(labels >= 0, heaviest > 0)
    for got, want in zip(found, run(cpu), strict=True):
        assert_same_bits(got, want)


@pytest.mark.parametrize("shape", [(150, 90, 70), (3, 400, 5), (20, 9, 0), (0, 9, 4)])
def test_products_and_transposes_match_scipys(backend, cpu, monkeypatch, shape):
    monkeypatch.setattr(on_card, "PRODUCT_TERMS", 2000)
    left, right = (
        sparse.random_array(sides, density=0.1, format="csr", random_state=0)
        for sides in (shape[:2], shape[1:])
    )

    def run(on):
        return multigrid_kernels(on).multiply(as_graph(on, left), as_graph(on, right))

    product, want = run(backend), (left @ right).toarray()
    np.testing.assert_allclose(dense_on_host(backend, product), want, rtol=1e-14)
    transpose = multigrid_kernels(backend).transposed(product)
    np.testing.assert_allclose(dense_on_host(backend, transpose), want.T, rtol=1e-14)
    for got, expected in zip(product[:3], run(cpu)[:3], strict=True):
        assert_same_bits(backend.to_host(got), expected)


def test_a_hub_does_not_fill_the_coarse_matrix(cpu):
    n = 4000
    spokes = sparse.csr_array((np.full(n - 1, 0.1), (np.zeros(n - 1), np.arange(1, n))), (n, n))
    graph = sparse.eye_array(n, k=1) + spokes
    matrix = sparse.csr_array(csgraph.laplacian(graph + graph.T) + 1e-9 * sparse.eye_array(n))
    levels = Multigrid(cpu, as_graph(cpu, matrix), np.ones(n), 4).levels
    assert sum(len(level.relax.indices) for level in levels) < 4 * matrix.nnz
