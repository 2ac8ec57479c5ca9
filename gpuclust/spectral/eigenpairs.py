"""The smallest eigenpairs of an affinity's Laplacian."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Array
from gpuclust.host.progress import silent
from gpuclust.linalg import eigensolver
from gpuclust.linalg.lobpcg import Solution, Target, block_width
from gpuclust.linalg.multigrid import upload
from gpuclust.linalg.operator import SHIFT, Operator, SparseOperator
from gpuclust.rows.inputs import require_memory
from gpuclust.spectral.affinity import Affinity, host_arrays
from gpuclust.spectral.operators import DenseOperator, scaled_laplacian
from gpuclust.spectral.slabs import WORKSPACE

LAPLACIANS = ("random_walk", "symmetric", "unnormalized")
LIGHT = 1e-8  # of the mean mass; see `_settle_light_rows`


class Eigenpairs(NamedTuple):
    values: np.ndarray  #: rising
    vectors: Array  #: (n_rows, len(values)), on the back end
    residuals: np.ndarray  #: ``|L v - λ v|`` for the unit vectors of the symmetric form
    determined: bool = True  #: False if more eigenvalues than these are zero to rounding


def solver_cost(n: int, n_entries: int, count: int, is_sparse: bool) -> tuple[float, int]:
    """For `use_backend`: the work in distance terms, and the bytes."""
    width = block_width(count)
    if is_sparse:
        return 200.0 * (n_entries + n * width) * width, 60 * n_entries + 8 * n * (5 * width + count)
    return 50.0 * n_entries * width, min(8 * n_entries, WORKSPACE) + 8 * n * (12 * width + 500)


def smallest_eigenpairs(
    backend: Backend,
    affinity: Affinity,
    kind: str,
    count: int,
    tolerance: float,
    seed: int,
    progress: Callable[[str, float, float], None] = silent,
) -> Eigenpairs:
    """First a null vector for each piece, larger pieces first; then the rest."""
    xp, mass = backend.xp, _masses(affinity.degrees + affinity.loops, kind)
    n, n_null = len(mass), min(affinity.n_pieces, count)
    n_bytes = 8 * n * (count + n_null + (5 * block_width(count - n_null) if count > n_null else 0))
    require_memory(
        backend, n_bytes, f"finding {count:,} eigenvectors of {n:,} rows", "ask for fewer"
    )
    vectors = _null_vectors(backend, backend.to_host(affinity.pieces), mass, n_null)
    values, residuals, determined = np.zeros(count), np.zeros(count), True
    if count > n_null:
        found = _solve(backend, affinity, mass, vectors, count - n_null, tolerance, seed, progress)
        vectors = xp.concatenate([vectors, _with_positive_peaks(xp, found.vectors)], axis=1)
        unit = mass[0] if kind == "unnormalized" else 1
        values[n_null:] = np.maximum.accumulate(np.maximum(found.values - SHIFT, 0)) * unit
        residuals[n_null:], determined = found.residuals * unit, found.following > 2 * SHIFT
    if kind == "random_walk":
        vectors /= backend.to_device(np.sqrt(mass)[:, None])
    return Eigenpairs(values, vectors, residuals, bool(determined))


def _masses(sums: np.ndarray, kind: str) -> np.ndarray:
    """M. For ``D - A`` it is constant, which only scales the eigenvalues."""
    largest = sums.max() or 1.0
    if kind == "unnormalized":
        return np.full(len(sums), largest)
    return np.where(sums > 0, sums, min(largest, 1.0))


def _null_vectors(backend: Backend, pieces: np.ndarray, mass: np.ndarray, count: int) -> Array:
    """The unit vectors of the `count` largest pieces."""
    sizes = np.bincount(pieces)
    # Rounding in a long sum is corrected by a second one, of the remainders.
    rough = np.bincount(pieces, mass) / sizes
    volumes = rough * sizes + np.bincount(pieces, mass - rough[pieces])
    entries = np.sqrt(mass) / np.sqrt(volumes)[pieces]
    largest = np.argsort(-sizes, kind="stable")[:count]
    inside = backend.to_device(pieces[:, None]) == backend.to_device(largest)
    return inside * backend.to_device(entries[:, None])


def _solve(
    backend: Backend,
    affinity: Affinity,
    mass: np.ndarray,
    null: Array,
    count: int,
    tolerance: float,
    seed: int,
    progress: Callable[[str, float, float], None],
) -> Solution:
    """The `count` smallest eigenpairs beside `null`, without spare columns."""
    graph = host_arrays(backend, affinity.take_graph())
    matrix, order = scaled_laplacian(graph, mass, reorder=affinity.slabs is None)
    graph = upload(backend, matrix)
    operator: Operator
    if affinity.slabs is None:
        operator = SparseOperator(backend, graph)
    else:
        operator = DenseOperator(backend, affinity.slabs, affinity.degrees, mass)
    places, mass = backend.to_device(order), mass[order]
    target, smooth = Target(null[places], count, tolerance, seed), np.sqrt(mass / mass.max())
    found = eigensolver.smallest_eigenpairs(operator, graph, smooth, target, progress)
    found = _settle_light_rows(operator, found, mass < LIGHT * mass.mean())
    vectors = backend.xp.empty((len(mass), count), np.float64)
    vectors[places] = found.vectors[:, :count]
    return found._replace(vectors=vectors)


def _settle_light_rows(operator: Operator, found: Solution, light: np.ndarray) -> Solution:
    """Recompute, from their neighbours, the entries of rows with almost no mass.

    Such an entry is smaller than the solver's error, and the random-walk vector divides it by the
    root of the mass, which would turn that error into a far outlier.
    """
    if not light.any():
        return found
    backend, vectors, rows = operator.backend, found.vectors, np.flatnonzero(light)
    count, width = len(found.values), vectors.shape[1]
    values, errors = (np.pad(a, (0, width - count)) for a in (found.values, found.residuals))
    gaps = backend.to_host(operator.diagonal)[rows, None] - values
    steps = backend.to_device(1 / np.where(gaps > np.maximum(values, 0.01), gaps, np.inf))
    rows, shifts, noise = map(backend.to_device, (rows, -values, np.maximum(errors, SHIFT)))
    vectors[rows] = backend.xp.where(abs(vectors[rows]) > noise, vectors[rows], 0.0)
    residuals = backend.xp.empty_like(vectors)
    operator.apply(vectors, residuals, vectors, shifts)
    for _ in range(4):
        vectors[rows] -= residuals[rows] * steps
        operator.apply(vectors, residuals, vectors, shifts)
    squares = backend.to_host(backend.block_gram([residuals], residuals))
    return found._replace(residuals=np.sqrt(np.diag(squares))[:count])


def _with_positive_peaks(xp: Any, vectors: Array) -> Array:
    """The sign of an eigenvector is free: make its largest entry positive."""
    vectors *= xp.where(xp.max(vectors, axis=0) < -xp.min(vectors, axis=0), -1.0, 1.0)
    return vectors
