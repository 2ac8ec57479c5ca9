"""From each kind of input to a symmetric affinity, with its row sums and its components."""

import dataclasses
import functools
from typing import TypeAlias

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.spectral import spectral_kernels
from gpuclust.backends.neighbors import Merge, Neighbors
from gpuclust.backends.records import FLOAT64, Graph, Points
from gpuclust.graphs import knn_graph
from gpuclust.graphs import sparse as graphs
from gpuclust.graphs.sparse import checked_graph
from gpuclust.host.threads import by_rows
from gpuclust.host.types import Float64s, Labels, Mask, Numbers
from gpuclust.neighbors.precomputed import check_distances
from gpuclust.rows.inputs import as_matrix, require_memory
from gpuclust.spectral.geometry import Geometry, gaussian, symmetric_columns
from gpuclust.spectral.slabs import Slabs

Input: TypeAlias = Numbers | graphs.Sparse  #: features or a square matrix, on the host or a card

#: Every step of the eigensolver computes n² similarities, which is minutes in all at this size.
RBF_MOST_ROWS = 100_000
#: Beyond it, a row keeps its similarities to so many, twice as many as set the default width.
RBF_NEIGHBORS = 30
FAINTEST = 1e-30  # of those similarities, so that an outlier stays linked
#: Times the rest of its row. A row with a heavier loop would have an eigenvalue below 0.2.
HEAVIEST_LOOP = 4.0


@dataclasses.dataclass
class Affinity:
    backend: Backend
    graph: Graph  #: the affinity if it is sparse; or else a sample that has the same components
    slabs: Slabs | None  #: the affinity if it is dense
    degrees: Float64s  #: row sums without the diagonal
    loops: Float64s  #: the diagonal
    has_loop: Mask  #: whether each row of the graph stores its diagonal entry
    n_components: int
    components: Labels  #: numbered by their first rows

    def take_graph(self) -> Graph:
        """Return the graph and forget it, so that its memory is free for the eigensolver."""
        graph = self.graph
        del self.graph
        return graph

    def without_heavy_loops(self) -> "Affinity":
        """Drop the loops of outliers, each of which would otherwise be a cluster of its own."""
        is_heavy = self.loops > HEAVIEST_LOOP * self.degrees
        return dataclasses.replace(self, loops=self.backend.xp.where(is_heavy, 0.0, self.loops))


def as_square(A: graphs.Matrix, name: str) -> Input:
    """Return a sparse matrix as it is, and anything else as by `as_matrix`."""
    matrix = A if graphs.is_sparse(A) else as_matrix(A, name)
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ValueError(
            f"{name} must be a square matrix with a row and a column for each sample, but has "
            f"shape {matrix.shape}"
        )
    return matrix


def checked_table(backend: Backend, A: Numbers, name: str, square: bool = True) -> Points:
    return check_distances(
        backend, A, name, square=square, symmetric=False, zero_diagonal=False, what="affinity"
    )


def given_affinity(backend: Backend, A: Input, name: str) -> Affinity:
    """Return ``(A + Aᵀ) / 2`` of a square matrix."""
    if graphs.is_sparse(A):
        graph = backend.symmetrized(checked_graph(backend, A, name), Merge.MEAN)
        if not (graph.weights > 0).all():
            graph = graphs.keep_edges(backend, graph, graph.weights > 0)
        return sparse_affinity(backend, graph)
    columns = functools.partial(symmetric_columns, backend, checked_table(backend, A, name))
    return dense_affinity(Slabs(backend, len(A), columns))


def neighbor_graph(
    backend: Backend, matrix: Input, geometry: Geometry | None, n_neighbors: int
) -> Graph:
    """Return ``(G + Gᵀ) / 2``, where G links each row to its `n_neighbors` nearest, itself first.

    Without a geometry, the distances are the stored entries of `matrix`.
    """
    xp, n = backend.xp, matrix.shape[0]
    if geometry is None:
        nearest = stored_neighbors(backend, matrix, n_neighbors - 1).indices
    else:
        what = f"a graph of {n_neighbors:,} neighbours for each of {n:,} rows"
        require_memory(backend, 80 * n * n_neighbors, what, "lower n_neighbors")
        nearest = geometry.neighbors(n_neighbors - 1).indices
    columns, weights = xp.empty((n, n_neighbors), np.int32), xp.empty((n, n_neighbors), np.float64)

    def link(rows: slice) -> None:
        own = xp.arange(rows.start, rows.stop, dtype=np.int32)[:, None]
        columns[rows] = xp.sort(xp.concatenate([own, nearest[rows]], axis=1), axis=1)
        weights[rows] = 1

    by_rows(link, columns, 16 * n_neighbors)
    indptr = xp.arange(n + 1, dtype=np.int64) * n_neighbors
    directed = Graph(indptr, columns.reshape(-1), weights.reshape(-1), n)
    return backend.symmetrized(directed, Merge.MEAN)


def gaussian_graph(geometry: Geometry, gamma: float, n_neighbors: int) -> Graph:
    """Return the similarities of the pairs in which either row is a neighbour of the other."""
    backend, found = geometry.backend, geometry.neighbors(n_neighbors)
    weights = gaussian(backend, backend.read(Points(found.distances, FLOAT64)), gamma)
    weights = backend.xp.maximum(weights, FAINTEST)
    directed = knn_graph.neighbor_graph(backend, found, len(weights), weights)
    return backend.symmetrized(directed, Merge.UNION)


def stored_neighbors(
    backend: Backend, distances: graphs.Sparse, k: int, skip_self: bool = True
) -> Neighbors:
    """Return the k smallest of the entries that each row stores."""
    graph = checked_graph(backend, distances, "X", "distance")
    graph = graphs.without_loops(backend, graph) if skip_self else graph
    counts = backend.xp.diff(graph.indptr)
    if int(counts.min()) < k:
        raise ValueError(
            f"each row of X must store at least {k} distances to other rows, but row "
            f"{int(counts.argmin())} has {int(counts.min())}"
        )
    return graphs.least_entries(backend, graph, k)


def gaussian_affinity(geometry: Geometry, gamma: float) -> Affinity:
    n = len(geometry.points)
    columns = functools.partial(geometry.similarities, gamma=gamma)
    affinity = dense_affinity(Slabs(geometry.backend, n, columns))
    if n > 1 and float(affinity.degrees.max()) < np.finfo(np.float64).tiny:
        raise ValueError(
            f"with gamma={gamma:g}, every similarity between two rows underflows; "
            "lower gamma, or pass gamma='auto'"
        )
    return affinity


def sparse_affinity(backend: Backend, graph: Graph) -> Affinity:
    """Return the `Affinity` of a symmetric graph with positive weights."""
    degrees, loops = spectral_kernels(backend).row_sums(graph)
    components = graphs.components(backend, graph)
    return Affinity(backend, graph, None, degrees, loops, loops > 0, *components)


def dense_affinity(slabs: Slabs) -> Affinity:
    """Sample the entries, and then those between the sample's components until none is left."""
    backend = slabs.backend
    graph, degrees = slabs.sample(backend.xp.arange(slabs.n, dtype=np.int32))
    n_components, components = graphs.components(backend, graph)
    while 1 < n_components < slabs.n:
        bridges = slabs.sample(components)[0]
        if not len(bridges.indices):
            break
        edges = [(graphs.edge_rows(backend, g), g.indices, g.weights) for g in (graph, bridges)]
        rows, columns, weights = map(backend.xp.concatenate, zip(*edges, strict=True))
        graph = graphs.from_edges(backend, rows, columns, weights, (slabs.n, slabs.n))
        n_components, components = graphs.components(backend, graph)
    has_loop = backend.xp.zeros(slabs.n, bool)
    return Affinity(
        backend, graph, slabs, degrees, slabs.diagonal, has_loop, n_components, components
    )
