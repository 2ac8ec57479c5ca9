"""The smallest eigenpairs of an affinity's Laplacian."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.spectral import spectral_kernels
from gpuclust.host.threads import by_rows, gather
from gpuclust.host.types import Float64s, Indices, Labels
from gpuclust.linalg.eigensolver import smallest_eigenpairs
from gpuclust.linalg.lobpcg import Solution, Target, block_width
from gpuclust.linalg.operator import SHIFT, Operator, SparseOperator
from gpuclust.rows.inputs import require_memory
from gpuclust.spectral.affinity import Affinity
from gpuclust.spectral.operators import DenseLaplacian, sparse_laplacian
from gpuclust.spectral.slabs import WORKSPACE

LAPLACIANS = ("random_walk", "symmetric", "unnormalized")
LIGHT = 1e-8  # of the mean mass; see `_settle_light_rows`


class Eigenpairs(NamedTuple):
    values: Float64s  #: rising, on the host
    vectors: Float64s  #: (n_rows, len(values)), on the back end
    residuals: Float64s  #: ``|L v - λ v|`` for the unit vectors of the symmetric form
    determined: bool = True  #: False if more eigenvalues than these are zero to rounding


def solver_cost(n: int, n_entries: int, count: int, is_sparse: bool) -> tuple[float, int]:
    """Return the work in distance terms, and the bytes, as `use_backend` takes them."""
    width = block_width(count)
    if is_sparse:
        return 200.0 * (n_entries + n * width) * width, 60 * n_entries + 8 * n * (5 * width + count)
    return 50.0 * n_entries * width, min(8 * n_entries, WORKSPACE) + 8 * n * (12 * width + 500)


def laplacian_eigenpairs(
    affinity: Affinity, kind: str, count: int, tolerance: float, seed: int
) -> Eigenpairs:
    """Return the `count` smallest. The first are the components' null vectors, largest first."""
    backend, xp = affinity.backend, affinity.backend.xp
    sums = affinity.degrees + affinity.loops
    n, n_null, largest = len(sums), min(affinity.n_components, count), float(sums.max()) or 1.0
    n_bytes = 8 * n * (count + n_null + (5 * block_width(count - n_null) if count > n_null else 0))
    what = f"finding {count:,} eigenvectors of {n:,} rows"
    require_memory(backend, n_bytes, what, "ask for fewer")
    if kind == "unnormalized":  # a constant mass only divides the eigenvalues
        mass, unit = xp.full(n, largest, np.float64), largest
    else:
        mass, unit = xp.where(sums > 0, sums, min(largest, 1.0)), 1.0
    vectors = _null_vectors(backend, affinity.components, mass, n_null)
    values, residuals, determined = np.zeros(count), np.zeros(count), True
    if count > n_null:
        found = _solve(affinity, mass, Target(vectors, count - n_null, tolerance, seed))
        vectors = found.vectors
        values[n_null:] = np.maximum.accumulate(np.maximum(found.values - SHIFT, 0)) * unit
        residuals[n_null:], determined = found.residuals * unit, found.following > 2 * SHIFT
    if kind == "random_walk":
        vectors /= xp.sqrt(mass)[:, None]
    return Eigenpairs(values, vectors, residuals, bool(determined))


def _null_vectors(backend: Backend, components: Labels, mass: Float64s, count: int) -> Float64s:
    """Return a unit vector for each of the `count` largest components: the root of its masses."""
    xp = backend.xp
    largest = xp.argsort(-xp.bincount(components), kind="stable")[:count]
    volumes = [backend.exact_total(mass[components == label], None) for label in largest.tolist()]
    lengths = backend.to_device(np.array([math.sqrt(volume) for volume in volumes]))
    return xp.where(components[:, None] == largest, xp.sqrt(mass)[:, None], 0.0) / lengths


def _solve(affinity: Affinity, mass: Float64s, target: Target) -> Solution:
    """Solve the symmetric form. The vectors are the null ones, and then those of `target`."""
    backend, xp, graph = affinity.backend, affinity.backend.xp, affinity.take_graph()
    if affinity.slabs is None:  # in this order, a row's neighbours are in the cache
        nodes = spectral_kernels(backend).breadth_first_order(graph)
    else:
        nodes = xp.arange(len(mass), dtype=np.int32)
    n_null, count = target.null.shape[1], target.n_pairs
    mass, target = gather(mass, nodes), target._replace(null=gather(target.null, nodes))
    matrix = sparse_laplacian(backend, graph, affinity.has_loop, nodes, mass)
    del graph
    operator: Operator
    if affinity.slabs is None:
        operator = SparseOperator(backend, matrix)
    else:
        operator = DenseLaplacian(affinity.slabs, affinity.degrees, mass)
    found = smallest_eigenpairs(operator, matrix, xp.sqrt(mass / mass.max()), target)
    light = xp.flatnonzero(mass < LIGHT * float(backend.exact_total(mass, None) / len(mass)))
    if len(light):
        found = _settle_light_rows(operator, found, light)
    signs = _signs(backend, found.vectors)[:count]
    vectors = xp.empty((len(mass), n_null + count), np.float64)

    def put_back(rows: slice) -> None:
        parts = target.null[rows], found.vectors[rows, :count] * signs
        vectors[nodes[rows]] = xp.concatenate(parts, axis=1)

    by_rows(put_back, vectors, 60 + 4 * count)
    return found._replace(vectors=vectors)


def _signs(backend: Backend, vectors: Float64s) -> Float64s:
    """Return the factors that make each column's largest entry positive, since its sign is free."""
    xp, extremes = backend.xp, []

    def measure(rows: slice) -> None:
        columns = xp.ascontiguousarray(vectors[rows].T)
        extremes.append(xp.stack([xp.max(columns, axis=1), -xp.min(columns, axis=1)]))

    by_rows(measure, vectors, 4 * vectors.shape[1])
    above, below = xp.max(xp.stack(extremes), axis=0)
    return xp.where(above < below, -1.0, 1.0)


def _settle_light_rows(operator: Operator, found: Solution, rows: Indices) -> Solution:
    """Recompute, from their neighbours, the entries of `rows`, which have almost no mass.

    Such an entry is smaller than the solver's error, and the random-walk vector divides it by the
    root of the mass, which would turn that error into a far outlier.
    """
    backend, vectors = operator.backend, found.vectors
    count, width = len(found.values), vectors.shape[1]
    values, errors = (np.pad(a, (0, width - count)) for a in (found.values, found.residuals))
    gaps = backend.to_host(operator.diagonal[rows])[:, None] - values
    steps = backend.to_device(1 / np.where(gaps > np.maximum(values, 0.01), gaps, np.inf))
    shifts, noise = map(backend.to_device, (-values, np.maximum(errors, SHIFT)))
    vectors[rows] = backend.xp.where(abs(vectors[rows]) > noise, vectors[rows], 0.0)
    residuals = backend.xp.empty_like(vectors)
    operator.apply(vectors, residuals, vectors, shifts)
    for _ in range(4):
        vectors[rows] -= residuals[rows] * steps
        operator.apply(vectors, residuals, vectors, shifts)
    squares = backend.to_host(backend.block_gram([residuals], residuals))
    return found._replace(residuals=np.sqrt(np.diag(squares))[:count])
