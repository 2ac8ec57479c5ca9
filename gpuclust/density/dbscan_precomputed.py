"""DBSCAN of given distances, or of those that SciPy measures, on the host.

Such a table need not be symmetric: a graph of nearest neighbours is not. A row's own entries say
what it reaches, as in scikit-learn, so clusters grow one after another from their lowest rows.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.families.radius import NO_LABEL
from gpuclust.density.dbscan_labels import NOISE, Clustering
from gpuclust.density.dbscan_weights import Density
from gpuclust.graphs.sparse import as_distance_graph
from gpuclust.host.jit import helper, kernel
from gpuclust.host.progress import steps
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Int32s, Int64s, Labels, Mask
from gpuclust.neighbors.precomputed import check_distances
from gpuclust.neighbors.scipy_metrics import ScipyTable
from gpuclust.rows.features import Features
from gpuclust.rows.inputs import is_sparse


class _Table(NamedTuple):
    """Which pairs are within `eps`, in CSR form."""

    indptr: Int64s
    indices: Int32s
    is_near: Mask
    is_dense: bool  #: then each row has every column, and `indices` is empty

    @classmethod
    def of(cls, X: Features | ScipyTable, eps: float, square: bool) -> "_Table":
        host = cpu_backend()
        if isinstance(X, ScipyTable):
            is_near = np.empty(X.shape, bool)
            for rows in steps(X.strips(), "distances"):
                is_near[rows] = X.block(rows) <= eps
        elif is_sparse(X):
            graph = as_distance_graph(host, X, square)
            return cls(graph.indptr, graph.indices, graph.weights <= eps, False)
        else:
            table = check_distances(host, X, square=square, symmetric=False, zero_diagonal=False)
            is_near = np.less_equal(table.data, np.float64(eps), order="C")
        indptr = np.arange(len(is_near) + 1, dtype=np.int64) * is_near.shape[1]
        return cls(indptr, np.empty(0, np.int32), is_near.reshape(-1), True)

    @property
    def row_cost(self) -> float:
        return 2 * len(self.is_near) / (len(self.indptr) - 1)


def cluster_table(X: Features | ScipyTable, eps: float, density: Density) -> Clustering:
    """Return the clusters of a square table. A sparse one's missing entries are out of reach."""
    table, n = _Table.of(X, eps, square=True), X.shape[0]
    weights = np.ones(n, np.int64) if density.weights is None else density.weights
    counts, labels = np.empty(n, np.int64), np.full(n, NOISE, np.int32)
    parallel_for(_count, n, table.row_cost, table, weights, counts, stage="counting")
    is_core = counts >= density.least
    _expand(table, is_core, labels, np.empty(n, np.int64))
    return Clustering(labels, is_core)


def assign_table(X: Features | ScipyTable, eps: float, labels: Labels) -> Labels:
    """Return the least of the columns' `labels` in reach of each row, or `NOISE`."""
    table, out = _Table.of(X, eps, square=False), np.empty(X.shape[0], np.int32)
    parallel_for(_least_labels, len(out), table.row_cost, table, labels, out)
    return out


@helper
def _column(table: _Table, row: int, at: int) -> int:
    return at - table.indptr[row] if table.is_dense else table.indices[at]


@kernel
def _count(start: int, stop: int, table: _Table, weights: Int64s, out: Int64s) -> None:
    """A row counts itself, unless the table says that it is farther than `eps` from itself."""
    for row in range(start, stop):
        total = weights[row]
        for at in range(table.indptr[row], table.indptr[row + 1]):
            column = _column(table, row, at)
            total += weights[column] * (np.int64(table.is_near[at]) - (column == row))
        out[row] = total


@kernel
def _expand(table: _Table, is_core: Mask, labels: Labels, stack: Int64s) -> None:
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
                if table.is_near[at] & (labels[column] == NOISE):
                    labels[column], stack[depth] = n_clusters, column
                    depth += int(is_core[column])
        n_clusters += 1


@kernel
def _least_labels(start: int, stop: int, table: _Table, labels: Labels, out: Labels) -> None:
    for row in range(start, stop):
        least = NO_LABEL
        for at in range(table.indptr[row], table.indptr[row + 1]):
            if table.is_near[at]:
                least = min(least, int(labels[_column(table, row, at)]))
        out[row] = NOISE if least == NO_LABEL else least
