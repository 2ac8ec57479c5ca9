import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.spatial.distance import cdist
from sklearn import manifold

from gpuclust import spectral_embedding
from gpuclust.linalg import lobpcg
from gpuclust.spectral import slabs
from tests.data import assert_same_bits, blobs
from tests.spectral import oracles


def solve(A, count, kind="random_walk", **options):
    options = {"drop_first": False, "return_eigenvalues": True, "random_state": 0, **options}
    return spectral_embedding(A, n_components=count, laplacian=kind, **options)


def gaussian(X, gamma):
    return np.exp(-gamma * cdist(X, X, "sqeuclidean"))


def example(name, n):
    rng = np.random.default_rng(n)
    if name in ("sheet", "many features"):
        return oracles.neighbor_affinity(rng.random((n, 2 if name == "sheet" else 40)), 8)
    if name == "components":
        parts = [example("sheet", size) for size in (n // 2, n // 4, n // 4)]
        return linalg.block_diag(np.zeros((1, 1)), *parts, np.ones((1, 1)))
    if name == "twins":
        return np.kron(np.eye(2), example("sheet", n // 2))
    if name == "wild weights":
        A = example("sheet", n) * 10 ** rng.uniform(-9, 0, (n, n))
        return A + A.T
    if name == "star":
        A = np.zeros((n, n))
        A[0, 1:] = A[1:, 0] = 1
        return A
    gamma = {"complete": 0, "wide kernel": 1e-3, "kernel": 20, "narrow kernel": 3000}[name]
    return gaussian(rng.random((n, 2)), gamma)


EXAMPLES = ["sheet", "many features", "components", "twins", "wild weights", "star"]
EXAMPLES += ["complete", "wide kernel", "kernel", "narrow kernel"]


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("n", [40, 440])
def test_eigenpairs_match_a_dense_solver(name, n):
    A = example(name, n)
    for kind in oracles.KINDS:
        L, want = oracles.laplacian(A, kind), oracles.eigenvalues(A, kind, 8)
        sums = A.sum(axis=1)
        mass = np.where(sums > 0, sums, 1) if kind == "random_walk" else np.ones(len(A))
        unit = sums.max() if kind == "unnormalized" else 1
        for form in np.asarray, sparse.csr_array:
            vectors, values, residuals = solve(form(A), 8, kind)
            np.testing.assert_allclose(values, want, rtol=1e-9, atol=1e-13 * unit)
            np.testing.assert_allclose(vectors.T * mass @ vectors, np.eye(8), atol=1e-9)
            measured = np.sqrt(mass @ (L @ vectors - vectors * values) ** 2)
            np.testing.assert_allclose(residuals, measured, rtol=1e-3, atol=1e-13 * unit)
            assert (residuals <= 1e-6 * values + 1e-13 * unit).all()


@pytest.mark.parametrize("shape", [oracles.path, oracles.cycle, oracles.grid, oracles.cube])
@pytest.mark.parametrize("n", [15_625, pytest.param(10**6, marks=pytest.mark.large)])
def test_tiny_and_repeated_eigenvalues_match_their_closed_forms(monkeypatch, shape, n):
    monkeypatch.setattr(lobpcg, "MOST_STEPS", 60)
    graph, want = shape(n)
    found = solve(graph, 6, "unnormalized").eigenvalues
    np.testing.assert_allclose(found, want[:6], rtol=1e-8, atol=1e-15)


@pytest.mark.parametrize(
    ("name", "form"),
    [("components", sparse.csr_array), ("many features", sparse.csr_array), ("kernel", np.asarray)],
)
def test_the_gpu_gives_the_same_bits(gpu, name, form):
    A = form(example(name, 270))
    for got, want in zip(
        *(solve(A, 7, device=d, eigen_tol=1e-2) for d in (gpu.name, "cpu")), strict=True
    ):
        assert_same_bits(got, want)


def test_the_workspace_does_not_change_the_bits(monkeypatch):
    A = example("kernel", 1100)
    want = solve(A, 4)
    monkeypatch.setattr(slabs, "WORKSPACE", 8 * 1100 * 400)
    assert_same_bits(solve(A, 4).embedding, want.embedding)


def test_defaults_give_scikit_learns_embedding():
    A = example("sheet", 300)
    np.fill_diagonal(A, 0)
    want = manifold.spectral_embedding(A, n_components=3, random_state=0)
    np.testing.assert_allclose(spectral_embedding(A, n_components=3), want, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1e120])
@pytest.mark.parametrize("kind", oracles.KINDS)
def test_the_scale_of_the_affinity_does_not_matter(scale, kind):
    A = sparse.csr_array(example("sheet", 300))
    want = solve(A, 4, kind).eigenvalues * (scale if kind == "unnormalized" else 1)
    np.testing.assert_allclose(solve(A * scale, 4, kind).eigenvalues, want, rtol=1e-9)


@pytest.mark.parametrize("n", [60, 400])
def test_a_barely_attached_node_lies_with_its_neighbours(backend, n):
    A = np.pad(gaussian(blobs(n, 2, 2, spread=2)[0], 0.1), (0, 1))
    A[-1, 0] = A[0, -1] = 1e-90
    vectors, values, _ = solve(sparse.csr_array(A * (A != 1)), 2, device=backend.name)
    np.testing.assert_allclose(vectors[-1] * (1 - values), vectors[0], rtol=1e-5)


@pytest.mark.parametrize("link", [1e-6, 1e-11, 1e-30])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_more_equal_tiny_eigenvalues_than_the_block_holds_converge(monkeypatch, link, form):
    monkeypatch.setattr(lobpcg, "MOST_STEPS", 100)
    A = np.kron(np.eye(30), example("sheet", 20))
    A[::20, ::20] += link
    want, found = oracles.eigenvalues(A, "symmetric", 8), solve(form(A), 8)
    np.testing.assert_allclose(found.eigenvalues, want, rtol=1e-8, atol=1e-14)
    assert found.residuals.max() < 2e-8


def test_every_eigenvector_can_be_asked_for():
    graph, want = oracles.path(300)
    np.testing.assert_allclose(solve(graph, 300, "unnormalized").eigenvalues, want, atol=1e-13)
    with pytest.raises(ValueError, match="needs 301 eigenvectors"):
        spectral_embedding(graph, n_components=300)


def test_an_unconverged_answer_is_never_returned(monkeypatch):
    monkeypatch.setattr(lobpcg, "MOST_STEPS", 4)
    with pytest.raises(RuntimeError, match="did not converge"):
        solve(oracles.grid(900)[0], 3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_eigenvalues_that_crowd_near_the_mean_still_converge(seed, form, monkeypatch):
    monkeypatch.setattr(lobpcg, "MOST_STEPS", 200)
    X = blobs(600, 1, 4, seed, spread=1e-3)[0] / 10
    A = np.exp(-cdist(X, X, "sqeuclidean"))
    want = linalg.eigvalsh(np.diag(A.sum(axis=1)) - A)[:15]
    found = solve(form(A), 15, "unnormalized").eigenvalues
    np.testing.assert_allclose(found, want, rtol=1e-5, atol=1e-9)
