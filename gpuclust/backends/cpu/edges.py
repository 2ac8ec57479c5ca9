"""Making graphs symmetric, and finding their connected components. Both are bound by memory."""

import numpy as np
from scipy import sparse

from gpuclust.backends.cpu import simd
from gpuclust.backends.neighbors import Merge
from gpuclust.backends.records import Graph
from gpuclust.host.disjoint_sets import attach, find_root, find_roots
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Int32s, Int64s

_PAST = 2**31 - 1  # the column that stands for the end of a row


def transposed(graph: Graph) -> Graph:
    """Return the transpose, with rising columns. A SciPy matrix keeps its indices in 32 bits."""
    shape = graph.n_rows, graph.n_columns
    out = sparse.csr_matrix((graph.weights, graph.indices, graph.indptr), shape).tocsc()
    indices = out.indices.astype(np.int32, copy=False)
    return Graph(out.indptr.astype(np.int64), indices, out.data, graph.n_rows)


def symmetrized(graph: Graph, how: Merge) -> Graph:
    n, size, mirror = graph.n_rows, len(graph.indices), transposed(graph)
    indptr, cost = np.zeros(n + 1, np.int64), 16 * size / max(n, 1)
    parallel_for(_count_merged, n, cost, graph, mirror, int(how), indptr)
    np.cumsum(indptr, out=indptr)
    out = Graph(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1]), n)
    parallel_for(_merge_rows, n, cost, graph, mirror, int(how), out)
    return out


@kernel
def _count_merged(
    start: int, stop: int, first: Graph, second: Graph, how: int, out: Int64s
) -> None:
    """Write the number of each merged row's edges to ``out[row + 1]``."""
    firsts, seconds = simd.pointer(first.indices), simd.pointer(second.indices)
    for row in range(start, stop):
        a, a_end = first.indptr[row], first.indptr[row + 1]
        b, b_end = second.indptr[row], second.indptr[row + 1]
        shared, total = 0, a_end - a + b_end - b
        while a < a_end and b < b_end:
            i, j = firsts[a], seconds[b]
            a, b, shared = a + (i <= j), b + (j <= i), shared + (i == j)
        out[row + 1] = shared if how == Merge.MUTUAL else total - shared


@kernel
def _merge_rows(start: int, stop: int, first: Graph, second: Graph, how: int, out: Graph) -> None:
    """Fill in the rows of `out`, whose ``indptr`` is complete."""
    firsts, seconds = simd.pointer(first.indices), simd.pointer(second.indices)
    xs, ys = simd.pointer(first.weights), simd.pointer(second.weights)
    columns, weights = simd.pointer(out.indices), simd.pointer(out.weights)
    for row in range(start, stop):
        a, a_end = first.indptr[row], first.indptr[row + 1]
        b, b_end = second.indptr[row], second.indptr[row + 1]
        at, end = out.indptr[row], out.indptr[row + 1]
        while at < end:
            i, j = firsts[a] if a < a_end else _PAST, seconds[b] if b < b_end else _PAST
            if how != Merge.MUTUAL or i == j:
                x, y = xs[a] if i <= j else 0.0, ys[b] if j <= i else 0.0
                columns[at], weights[at] = min(i, j), _merged_weight(x, y, how)
                at += 1
            a, b = a + (i <= j), b + (j <= i)


@helper
def _merged_weight(x: float, y: float, how: int) -> float:
    if how == Merge.MEAN:
        return (x + y) / 2
    if how == Merge.FUZZY:
        return x + y - x * y
    return (simd.maximum(x, y) if how == Merge.UNION else simd.minimum(x, y)) + 0.0  # never -0


def component_roots(graph: Graph) -> Int32s:
    parents = np.full(graph.n_rows, -1, np.int32)
    _join_edges(graph.indptr, graph.indices, parents)
    return find_roots(parents)


@kernel
def _join_edges(indptr: Int64s, indices: Int32s, parents: Int32s) -> None:
    """Join the sets of each edge's rows. The lower root stays, so it ends as the lowest row."""
    for row in range(len(parents)):
        root = find_root(parents, row)
        for at in range(indptr[row], indptr[row + 1]):
            other = find_root(parents, np.int64(indices[at]))
            if other != root:
                attach(parents, min(root, other), max(root, other))
                root = min(root, other)
