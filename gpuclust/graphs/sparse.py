"""Our `Graph` record: to and from sparse arrays, and the few operations on its structure."""

import math
import sys
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from gpuclust.backends import DeviceError, cuda_backend, deliver
from gpuclust.backends.base import Backend
from gpuclust.backends.interchange import gpu_index, is_cupy_sparse
from gpuclust.backends.neighbors import Neighbors
from gpuclust.backends.records import FLOAT64, Graph, Points
from gpuclust.host.types import Int32s, Integers, Labels, Mask, Numbers
from gpuclust.rows.features import Features, as_features, as_float64
from gpuclust.rows.inputs import (
    LARGEST,
    Sparse,
    as_matrix,
    check_node_count,
    check_shape,
    is_sparse,
    valid_csr,
)

Matrix: TypeAlias = Sparse | ArrayLike

BLOCK_CELLS = 2**22  # of a dense matrix, widened at once


def as_graph(backend: Backend, A: Matrix, name: str = "X") -> Graph:
    """The stored entries of a sparse matrix, or the cells of a dense one that are not zero.

    The graph may share memory with `A`, so it must not be changed in place.
    """
    if not is_sparse(A):
        return _from_dense(backend, backend.to_device(as_matrix(A, name)))
    return _from_sparse(backend, A, name)


def as_features_or_graph(X: Matrix, metric: object) -> Features:
    """Do as `as_features`, but keep a sparse table of distances: what it lacks is not zero."""
    if is_sparse(X) and metric is None:
        check_shape(X.shape, "X")
        return X
    return as_features(X, metric)


def as_distance_graph(backend: Backend, A: Sparse, square: bool = True) -> Graph:
    """`as_graph` of a sparse table of distances, once they are finite and not negative."""
    if square and A.shape[0] != A.shape[1]:
        raise ValueError(f"a precomputed distance matrix must be square, but X has shape {A.shape}")
    return checked_graph(backend, A, "X", "distance", sys.float_info.max)


def checked_graph(
    backend: Backend, A: Matrix, name: str, what: str = "affinity", most: float = LARGEST
) -> Graph:
    """`as_graph`, once every entry is from zero to `most`."""
    graph = as_graph(backend, A, name)
    for at in backend.xp.flatnonzero(~((graph.weights >= 0) & (graph.weights <= most)))[:1]:
        value, row = float(graph.weights[at]), int(edge_rows(backend, graph)[at])
        found = "NaN" if math.isnan(value) else "infinity" if math.isinf(value) else f"{value:g}"
        raise ValueError(
            f"{name} has {found} at row {row}, column {int(graph.indices[at])}; every {what} must "
            f"be finite, not negative and at most {most:g}"
        )
    return graph


def _from_sparse(backend: Backend, A: Sparse, name: str) -> Graph:
    if len(A.shape) != 2 or A.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a real matrix, but is {A.dtype} of shape {A.shape}")
    check_node_count(max(A.shape), name)
    if is_cupy_sparse(A) and not (A.format == "csr" and A.has_canonical_format):
        A = A.get()  # the GPU would add repeated entries in no fixed order
    if sparse.issparse(A):
        A = valid_csr(A, name)
        if not A.has_canonical_format:
            A = A.copy()
            A.sum_duplicates()
    indptr, indices, weights = (
        backend.xp.ascontiguousarray(backend.to_device(part))
        for part in (A.indptr, A.indices[: A.nnz], A.data[: A.nnz])
    )
    weights = as_float64(backend, weights)
    return Graph(indptr.astype(np.int64), indices.astype(np.int32, copy=False), weights, A.shape[1])


def _from_dense(backend: Backend, matrix: Numbers) -> Graph:
    xp, (n_rows, n_columns) = backend.xp, matrix.shape
    counts, indices, weights = [xp.zeros(1, np.int64)], [], []
    step = max(1, BLOCK_CELLS // n_columns)
    for start in range(0, n_rows, step):
        block = backend.read(Points(matrix[start : start + step], FLOAT64))
        stored = block != 0
        counts.append(xp.sum(stored, axis=1, dtype=np.int64))
        indices.append(xp.nonzero(stored)[1].astype(np.int32))
        weights.append(block[stored])
    indptr = xp.cumsum(xp.concatenate(counts))
    return Graph(indptr, xp.concatenate(indices), xp.concatenate(weights), n_columns)


def to_sparse(backend: Backend, graph: Graph, like: Matrix | None = None) -> Sparse:
    """SciPy's CSR array, or CuPy's CSR matrix if `like` is on a GPU."""
    shape = graph.n_rows, graph.n_columns
    index_type = np.int32 if len(graph.indices) < 2**31 else np.int64
    arrays = graph.weights, graph.indices, graph.indptr.astype(index_type)
    parts = tuple(deliver(backend, array, like) for array in arrays)
    if (index := gpu_index(like)) is None:
        return sparse.csr_array(parts, shape)
    try:
        from cupyx.scipy.sparse import csr_matrix

        with cuda_backend(index).active():
            return csr_matrix(parts, shape)
    except ImportError as error:
        raise DeviceError(
            f"CuPy's sparse matrices need cuSPARSE ({error}); pip install "
            '"cuda-toolkit[cusparse]", or pass a host array to get a SciPy one'
        ) from error


def from_edges(
    backend: Backend, rows: Integers, columns: Integers, weights: Numbers, shape: tuple[int, int]
) -> Graph:
    """Build a graph from distinct (row, column) pairs in any order."""
    xp = backend.xp
    cells = rows.astype(np.int64) * shape[1] + columns
    order = xp.argsort(cells, kind="stable")
    indptr = xp.searchsorted(cells[order], xp.arange(shape[0] + 1, dtype=np.int64) * shape[1])
    return Graph(
        indptr.astype(np.int64),
        columns[order].astype(np.int32, copy=False),
        as_float64(backend, weights[order]),
        shape[1],
    )


def edge_rows(backend: Backend, graph: Graph) -> Int32s:
    """The row of each stored entry."""
    xp = backend.xp
    starts = xp.bincount(graph.indptr, minlength=len(graph.indices) + 1)[:-1]
    return xp.cumsum(starts, dtype=np.int32) - 1


def keep_edges(backend: Backend, graph: Graph, mask: Mask) -> Graph:
    xp = backend.xp
    kept_before = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(mask, dtype=np.int64)])
    return Graph(
        kept_before[graph.indptr], graph.indices[mask], graph.weights[mask], graph.n_columns
    )


def without_loops(backend: Backend, graph: Graph) -> Graph:
    return keep_edges(backend, graph, edge_rows(backend, graph) != graph.indices)


def least_entries(backend: Backend, graph: Graph, k: int, missing: float = math.inf) -> Neighbors:
    """Return each row's `k` least entries, with ties to the lower column.

    Where a row has fewer, the rest are `missing` and -1.
    """
    xp, rows, weights = backend.xp, edge_rows(backend, graph), graph.weights + 0.0
    order = xp.lexsort(xp.stack([key.astype(np.float64) for key in (graph.indices, weights, rows)]))
    places = xp.arange(len(rows)) - graph.indptr[rows]
    kept, shape = places < k, (graph.n_rows, k)
    found = Neighbors(xp.full(shape, missing), xp.full(shape, -1, np.int32))
    cells, entries = (rows[kept], places[kept]), order[kept]
    found.distances[cells], found.indices[cells] = weights[entries], graph.indices[entries]
    return found


def components(backend: Backend, graph: Graph) -> tuple[int, Labels]:
    """Return a square graph's number of connected components, and each row's component.

    Components are numbered in the order of their lowest rows. Every stored entry is a link.
    """
    xp, roots = backend.xp, backend.component_roots(graph)
    seen = xp.cumsum(roots == xp.arange(graph.n_rows, dtype=np.int32), dtype=np.int32)
    return int(seen[-1]), seen[roots] - 1
