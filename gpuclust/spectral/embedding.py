"""Coordinates for a graph's nodes from its Laplacian's eigenvectors."""

from typing import NamedTuple

from gpuclust.backends import deliver, moves_to_cpu, use_backend
from gpuclust.estimator import check_integer, check_number, check_option
from gpuclust.graphs.sparse import Matrix
from gpuclust.host.progress import Progress
from gpuclust.host.types import Float64s, Seed
from gpuclust.rows.inputs import is_sparse
from gpuclust.rows.random import draw_seed, generator
from gpuclust.spectral.affinity import as_square, given_affinity
from gpuclust.spectral.eigenpairs import LAPLACIANS, laplacian_eigenpairs, solver_cost

TOLERANCE = 1e-6


class Embedding(NamedTuple):
    embedding: Float64s  #: (n_samples, n_components)
    eigenvalues: Float64s  #: rising
    residuals: Float64s  #: each eigenvalue lies within its residual of a true one


def check_solver(eigen_solver: str | None, eigen_tol: float | str, default: float) -> float:
    """Return the tolerance. Zero asks for all that rounding allows."""
    if eigen_solver is not None:
        check_option("eigen_solver", eigen_solver, ("arpack", "lobpcg", "amg"))
    if isinstance(eigen_tol, str) and eigen_tol == "auto":
        return default
    return min(check_number("eigen_tol", eigen_tol), 0.1)


@moves_to_cpu
def spectral_embedding(
    adjacency: Matrix,
    *,
    n_components: int = 8,
    laplacian: str | None = None,
    eigen_solver: str | None = None,
    random_state: Seed = None,
    eigen_tol: float | str = "auto",
    norm_laplacian: bool = True,
    drop_first: bool = True,
    return_eigenvalues: bool = False,
    device: str = "auto",
) -> Float64s | Embedding:
    """The eigenvectors of a graph's Laplacian that have the smallest eigenvalues.

    Each component of the graph gives one vector with eigenvalue 0, larger ones first. The result is
    converged, or else a `RuntimeError` is raised.

    Parameters
    ----------
    adjacency : array or sparse matrix of shape (n_samples, n_samples)
        Affinities, not negative. ``(A + Aᵀ) / 2`` is used.
    n_components : int, default 8
    laplacian : {"random_walk", "symmetric", "unnormalized"}, default "random_walk"
        Random-walk vectors have ``xᵀ D x = 1``, and the others have unit length.
    eigen_solver : str, optional
        Accepted for scikit-learn's sake, with no effect.
    random_state : int, RandomState, Generator or None
    eigen_tol : float, default 1e-6
        The residual allowed, as a share of its eigenvalue.
    norm_laplacian : bool, default True
        False is scikit-learn's spelling of ``laplacian="unnormalized"``.
    drop_first : bool, default True
        Leave out the first vector, which says nothing about a connected graph.
    return_eigenvalues : bool, default False
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Returns
    -------
    A float64 array of shape (n_samples, n_components); or with `return_eigenvalues`, the named
    tuple ``(embedding, eigenvalues, residuals)``.

    Examples
    --------
    >>> path = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    >>> spectral_embedding(
    ...     path, n_components=2, laplacian="unnormalized", return_eigenvalues=True
    ... ).eigenvalues
    array([1., 3.])
    """
    if not norm_laplacian and laplacian not in (None, "unnormalized"):
        raise ValueError(f"norm_laplacian=False means laplacian='unnormalized', not {laplacian!r}")
    default = "random_walk" if norm_laplacian else "unnormalized"
    kind = check_option("laplacian", default if laplacian is None else laplacian, LAPLACIANS)
    tolerance = check_solver(eigen_solver, eigen_tol, TOLERANCE)
    matrix, first = as_square(adjacency, "adjacency"), int(bool(drop_first))
    n, count = matrix.shape[0], check_integer("n_components", n_components) + first
    if count > n:
        raise ValueError(
            f"n_components={n_components} with drop_first={drop_first} needs {count} eigenvectors, "
            f"but the graph has {n} nodes"
        )
    seed = draw_seed(generator(random_state))
    cost = solver_cost(n, matrix.nnz if is_sparse(matrix) else n * n, count, is_sparse(matrix))
    with use_backend(device, matrix, *cost) as backend, Progress():
        affinity = given_affinity(backend, matrix, "adjacency")
        found = laplacian_eigenpairs(affinity, kind, count, tolerance, seed)
        vectors = deliver(backend, backend.xp.ascontiguousarray(found.vectors[:, first:]), matrix)
    if not return_eigenvalues:
        return vectors
    return Embedding(vectors, found.values[first:], found.residuals[first:])
