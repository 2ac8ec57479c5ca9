import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph

from gpuclust import laplacian
from tests.data import assert_same_bits
from tests.spectral import oracles


@pytest.fixture
def affinity():
    """Directed, with self-loops, a node that has only that, and one that has nothing."""
    rng = np.random.default_rng(0)
    A = rng.random((30, 30)) * (rng.random((30, 30)) < 0.3)
    A[[4, 29]] = A[:, [4, 29]] = 0
    A[4, 4] = 2
    return A


@pytest.mark.parametrize("kind", oracles.KINDS)
def test_each_kind_follows_its_definition(backend, affinity, kind):
    want, before = oracles.laplacian(affinity, kind), affinity.copy()
    dense = laplacian(affinity, kind, device=backend.name)
    stored = laplacian(sparse.coo_array(affinity), kind, device=backend.name)
    np.testing.assert_allclose(dense, want, atol=1e-14)
    np.testing.assert_allclose(stored.toarray(), want, atol=1e-14)
    assert_same_bits(dense, laplacian(affinity, kind, device="cpu"))
    assert_same_bits(stored.toarray(), laplacian(sparse.csr_array(affinity), kind).toarray())
    assert_same_bits(affinity, before)


@pytest.mark.parametrize(
    "make", [np.asarray, sparse.csr_matrix, sparse.csc_array, sparse.lil_array]
)
@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float64])
def test_scipys_arguments_give_scipys_result_in_the_given_class(affinity, make, dtype):
    A = make((10 * affinity).astype(dtype))
    for normed, out_degree, symmetrized in itertools.product([False, True], repeat=3):
        got, want = (
            function(A, normed, True, out_degree, symmetrized=symmetrized)
            for function in (laplacian, csgraph.laplacian)
        )
        assert type(got[0]) is type(A)
        assert got[0].dtype == want[0].dtype
        np.testing.assert_allclose(got[0] @ np.eye(30), want[0] @ np.eye(30), rtol=1e-6)
        np.testing.assert_allclose(got[1], want[1], rtol=1e-6)


def test_the_laplacian_can_be_an_operator(affinity):
    operator = laplacian(sparse.csr_array(affinity), form="lo")
    np.testing.assert_allclose(operator @ np.eye(30), csgraph.laplacian(affinity), atol=1e-14)


def test_input_on_a_card_gives_output_there(gpu, affinity):
    got = laplacian(gpu.to_device(affinity), return_diag=True)
    for part, want in zip(got, laplacian(affinity, return_diag=True), strict=True):
        assert_same_bits(gpu.to_host(part), want)


def test_unsigned_and_boolean_weights_are_not_wrapped():
    for dtype in bool, np.uint8:
        assert laplacian(np.array([[0, 1], [1, 0]], dtype)).tolist() == [[1, -1], [-1, 1]]


def test_a_graph_without_edges_has_a_zero_laplacian():
    assert not laplacian(sparse.csr_array((3, 3)), "symmetric").toarray().any()


def test_contradicting_kinds_are_refused():
    with pytest.raises(ValueError, match="normed=True means"):
        laplacian(np.eye(2), kind="random_walk", normed=True)
