"""From each kind of input to a symmetric affinity, with its row sums and its pieces."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.spectral import spectral_kernels
from gpuclust.backends.neighbors import Merge, Neighbors
from gpuclust.backends.records import FLOAT64, Array, Graph, Points
from gpuclust.graphs import sparse as graphs
from gpuclust.neighbors.precomputed import check_distances
from gpuclust.rows.inputs import LARGEST, as_matrix, require_memory
from gpuclust.spectral.geometry import Geometry, symmetric_columns
from gpuclust.spectral.slabs import Slabs

#: Every step of the eigensolver computes n² similarities, which is minutes in all at this size.
RBF_MOST_ROWS = 100_000
#: Times the rest of its row. An outlier's eigenvalue is then 0.2, above those of real groups.
HEAVIEST_LOOP = 4.0


@dataclasses.dataclass
class Affinity:
    backend: Backend
    _graph: Graph  #: the affinity if it is sparse; or else a sample that has the same pieces
    slabs: Slabs | None  #: the affinity if it is dense
    degrees: np.ndarray  #: row sums without the diagonal
    loops: np.ndarray  #: the diagonal
    has_loop: Array  #: whether each row of the graph stores its diagonal entry
    n_components: int
    components: Array  #: int32, numbered by their first rows

    def take_graph(self) -> Graph:
        """Once only, so that its memory is free again before the eigensolver needs it."""
        graph = self._graph
        del self._graph
        return graph

    def cap_loops(self) -> None:
        """A row that is far more like itself than like all others would be a cluster of its own."""
        self.loops = self.backend.xp.minimum(self.loops, HEAVIEST_LOOP * self.degrees)


def as_square(A: Any, name: str) -> Any:
    """A sparse matrix as it is, and anything else as by `as_matrix`."""
    matrix = A if graphs.is_sparse(A) else as_matrix(A, name)
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ValueError(
            f"{name} must be a square matrix with a row and a column for each sample, but has "
            f"shape {matrix.shape}"
        )
    return matrix


def checked_graph(backend: Backend, A: Any, name: str, what: str = "affinity") -> Graph:
    graph = graphs.as_graph(backend, A, name)
    bad = backend.xp.flatnonzero(~((graph.weights >= 0) & (graph.weights <= LARGEST)))
    if len(bad):
        at = int(bad[0])
        value, row = float(graph.weights[at]), int(graphs.edge_rows(backend, graph)[at])
        found = "NaN" if math.isnan(value) else "infinity" if math.isinf(value) else f"{value:g}"
        raise ValueError(
            f"{name} has {found} at row {row}, column {int(graph.indices[at])}; every {what} must "
            f"be finite, not negative and at most {LARGEST:g}"
        )
    return graph


def checked_table(backend: Backend, A: Array, name: str, square: bool = True) -> Points:
    return check_distances(
        backend, A, name, square=square, symmetric=False, zero_diagonal=False, what="affinity"
    )


def given_affinity(backend: Backend, A: Any, name: str) -> Affinity:
    """``(A + Aᵀ) / 2`` of an `as_square` matrix."""
    if graphs.is_sparse(A):
        graph = backend.symmetrized(checked_graph(backend, A, name), Merge.MEAN)
        if not (graph.weights > 0).all():
            graph = graphs.keep_edges(backend, graph, graph.weights > 0)
        return sparse_affinity(backend, graph)
    columns = functools.partial(symmetric_columns, backend, checked_table(backend, A, name))
    return _dense_affinity(Slabs(backend, len(A), columns))


def nearest_others(backend: Backend, matrix: Any, geometry: Geometry | None, k: int) -> Neighbors:
    """Each row's `k` nearest others; without a geometry, among the stored entries of `matrix`."""
    if geometry is None:
        graph = checked_graph(backend, matrix, "X", "distance")
        graph = graphs.keep_edges(backend, graph, graphs.edge_rows(backend, graph) != graph.indices)
        return nearest_stored(backend, graph, k)
    n = len(geometry.points)
    what = f"a graph of {k + 1:,} neighbours for each of {n:,} rows"
    require_memory(backend, 80 * n * (k + 1), what, "lower n_neighbors")
    return geometry.neighbors(k)


def neighbor_links(backend: Backend, nearest: Array) -> Graph:
    """``(G + Gᵀ) / 2``, where G links each row to itself and to its `nearest` others."""
    xp, n, n_neighbors = backend.xp, len(nearest), nearest.shape[1] + 1
    rows = xp.arange(n, dtype=np.int32)[:, None]
    columns = xp.sort(xp.concatenate([rows, nearest], axis=1), axis=1).reshape(-1)
    indptr = xp.arange(n + 1, dtype=np.int64) * n_neighbors
    return backend.symmetrized(Graph(indptr, columns, xp.ones(len(columns)), n), Merge.MEAN)


def first_copies(backend: Backend, found: Neighbors) -> Array:
    """For each row, the first at distance zero from it, which may be itself."""
    xp, rows = backend.xp, backend.xp.arange(len(found.indices), dtype=np.int32)
    is_copy = backend.read(Points(found.distances[:, :1], FLOAT64))[:, 0] == 0
    return xp.where(is_copy, xp.minimum(found.indices[:, 0], rows), rows)


def nearest_stored(backend: Backend, graph: Graph, k: int) -> Neighbors:
    """The k smallest entries in each row."""
    xp, counts = backend.xp, backend.xp.diff(graph.indptr)
    if int(counts.min()) < k:
        raise ValueError(
            f"each row of X must store at least {k} distances to other rows, but row "
            f"{int(counts.argmin())} has {int(counts.min())}"
        )
    order = xp.argsort(graph.weights, kind="stable")
    order = order[xp.argsort(graphs.edge_rows(backend, graph)[order], kind="stable")]
    entries = order[graph.indptr[:-1, None] + xp.arange(k)]
    return Neighbors(graph.weights[entries], graph.indices[entries])


def gaussian_affinity(geometry: Geometry, gamma: float) -> Affinity:
    n = len(geometry.points)
    columns = functools.partial(geometry.similarities, gamma=gamma)
    affinity = _dense_affinity(Slabs(geometry.backend, n, columns))
    if n > 1 and float(affinity.degrees.max()) < np.finfo(np.float64).tiny:
        raise ValueError(
            f"with gamma={gamma:g}, every similarity between two rows underflows; "
            "lower gamma, or pass gamma='auto'"
        )
    return affinity


def automatic_gamma(geometry: Geometry) -> float:
    """``1 / (2 σ²)``, with σ the mean distance from a row to its ⌈ln n⌉-th neighbour."""
    backend, n = geometry.backend, len(geometry.points)
    if n == 1:
        return 1.0
    found = geometry.neighbors(min(math.ceil(math.log(n)), n - 1))
    reach = backend.to_host(backend.read(Points(found.distances[:, -1:], FLOAT64)))[:, 0]
    if not reach.any():  # every row has that many duplicates: measure to the other rows
        everyone = backend.xp.arange(n, dtype=np.int32)
        first = first_copies(backend, found)
        if not first.any():
            return 1.0
        distances = geometry.nearest_outside(everyone, first)[0]
        reach = backend.to_host(backend.read(Points(distances[:, None], FLOAT64)))[:, 0]
    sigma = max(math.fsum(reach) / max(int(np.count_nonzero(reach)), 1), 1e-150)
    return 0.5 / sigma / sigma


def sparse_affinity(backend: Backend, graph: Graph) -> Affinity:
    """Of a symmetric graph with positive weights."""
    degrees, loops = spectral_kernels(backend).row_sums(graph)
    components = graphs.components(backend, graph)
    return Affinity(backend, graph, None, degrees, loops, loops > 0, *components)


def host_arrays(backend: Backend, graph: Graph) -> list[np.ndarray]:
    """Writable, since Numba would compile its kernels again for read-only ones."""
    return [np.require(backend.to_host(part), requirements="W") for part in graph[:3]]


def _dense_affinity(slabs: Slabs) -> Affinity:
    backend = slabs.backend
    graph, degrees = slabs.sample(backend.xp.arange(slabs.n, dtype=np.int32))
    n_pieces, pieces = graphs.components(backend, graph)
    while 1 < n_pieces < slabs.n and len((bridges := slabs.sample(pieces)[0]).indices):
        edges = [(graphs.edge_rows(backend, g), g.indices, g.weights) for g in (graph, bridges)]
        rows, columns, weights = map(backend.xp.concatenate, zip(*edges, strict=True))
        graph = graphs.from_edges(backend, rows, columns, weights, (slabs.n, slabs.n))
        n_pieces, pieces = graphs.components(backend, graph)
    has_loop = backend.xp.zeros(slabs.n, bool)
    return Affinity(backend, graph, slabs, degrees, slabs.diagonal, has_loop, n_pieces, pieces)
