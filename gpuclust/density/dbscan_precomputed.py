"""DBSCAN of given distances, on the host.

Such a table need not be symmetric: a graph of nearest neighbours is not. A row's own entries say
what it reaches, as in scikit-learn, so clusters grow one after another from their lowest rows.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.families.radius import NO_LABEL
from gpuclust.backends.records import FLOAT32, FLOAT64
from gpuclust.density.dbscan_labels import NOISE, Clustering
from gpuclust.density.dbscan_weights import Density
from gpuclust.graphs.sparse import as_distance_graph
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Floats, Int32s, Int64s, Labels, Mask
from gpuclust.neighbors.precomputed import check_distances
from gpuclust.rows.features import Features
from gpuclust.rows.inputs import is_sparse


class _Table(NamedTuple):
    """Distances in CSR form."""

    indptr: Int64s
    indices: Int32s
    values: Floats
    is_dense: bool  #: then each row has every column, and `indices` is empty

    @classmethod
    def of(cls, X: Features, square: bool) -> "_Table":
        host = cpu_backend()
        if is_sparse(X):
            return cls(*as_distance_graph(host, X, square)[:3], False)
        table = check_distances(host, X, square=square, symmetric=False, zero_diagonal=False).data
        values: Floats = np.ascontiguousarray(table, FLOAT32 if table.dtype == FLOAT32 else FLOAT64)
        indptr = np.arange(len(table) + 1, dtype=np.int64) * table.shape[1]
        return cls(indptr, np.empty(0, np.int32), values.reshape(-1), True)

    @property
    def row_cost(self) -> float:
        return 2 * len(self.values) / (len(self.indptr) - 1)


def cluster_table(X: Features, eps: float, density: Density) -> Clustering:
    """Return the clusters of a square table. A sparse one's missing entries are out of reach."""
    table, n = _Table.of(X, square=True), X.shape[0]
    weights = np.ones(n, np.int64) if density.weights is None else density.weights
    counts, labels = np.empty(n, np.int64), np.full(n, NOISE, np.int32)
    parallel_for(_count, n, table.row_cost, table, eps, weights, counts, stage="counting")
    is_core = counts >= density.least
    _expand(table, eps, is_core, labels, np.empty(n, np.int64))
    return Clustering(labels, is_core)


def assign_table(X: Features, eps: float, labels: Labels) -> Labels:
    """Return the least of the columns' `labels` in reach of each row, or `NOISE`."""
    table, out = _Table.of(X, square=False), np.empty(X.shape[0], np.int32)
    parallel_for(_least_labels, len(out), table.row_cost, table, eps, labels, out)
    return out


@helper
def _column(table: _Table, row: int, at: int) -> int:
    return at - table.indptr[row] if table.is_dense else table.indices[at]


@kernel
def _count(start: int, stop: int, table: _Table, eps: float, weights: Int64s, out: Int64s) -> None:
    """A row counts itself, unless the table says that it is farther than `eps` from itself."""
    for row in range(start, stop):
        total = weights[row]
        for at in range(table.indptr[row], table.indptr[row + 1]):
            column = _column(table, row, at)
            total += weights[column] * (np.int64(table.values[at] <= eps) - (column == row))
        out[row] = total


@kernel
def _expand(table: _Table, eps: float, is_core: Mask, labels: Labels, stack: Int64s) -> None:
    n_clusters = 0
    for seed in range(len(labels)):
        if labels[seed] != NOISE or not is_core[seed]:
            continue
        labels[seed], stack[0], depth = n_clusters, seed, 1
        while depth:
            depth -= 1
            row = stack[depth]
            for at in range(table.indptr[row], table.indptr[row + 1]):
                column = _column(table, row, at)
                if (table.values[at] <= eps) & (labels[column] == NOISE):
                    labels[column], stack[depth] = n_clusters, column
                    depth += int(is_core[column])
        n_clusters += 1


@kernel
def _least_labels(
    start: int, stop: int, table: _Table, eps: float, labels: Labels, out: Labels
) -> None:
    for row in range(start, stop):
        least = NO_LABEL
        for at in range(table.indptr[row], table.indptr[row + 1]):
            if table.values[at] <= eps:
                least = min(least, int(labels[_column(table, row, at)]))
        out[row] = NOISE if least == NO_LABEL else least
