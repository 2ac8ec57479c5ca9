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
    assert_same_bits(stored.data, laplacian(sparse.csr_array(affinity), kind, device="cpu").data)
    assert_same_bits(affinity, before)


@pytest.mark.parametrize("normed", [False, True])
def test_scipys_arguments_give_scipys_result(normed):
    A = oracles.cycle(9)[0] * 3
    got = laplacian(A, normed=normed, return_diag=True)
    want = csgraph.laplacian(A, normed=normed, return_diag=True)
    np.testing.assert_allclose(got[0].toarray(), want[0].toarray())
    np.testing.assert_allclose(got[1], want[1])


def test_a_graph_without_edges_has_a_zero_laplacian():
    assert not laplacian(sparse.csr_array((3, 3)), "symmetric").toarray().any()


def test_contradicting_kinds_are_refused():
    with pytest.raises(ValueError, match="normed=True means"):
        laplacian(np.eye(2), "random_walk", normed=True)
