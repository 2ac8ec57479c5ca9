"""Making graphs symmetric, and finding their pieces. Both are bound by memory."""

from typing import Any

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.neighbors import Merge
from gpuclust.backends.records import Graph
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import parallel_for


def symmetrized(graph: Graph, how: Merge) -> Graph:
    n, size = graph.n_rows, len(graph.indices)
    mirror = np.zeros(n + 2, np.int64), np.empty(size, np.int32), np.empty(size)
    _transpose(*graph[:3], *mirror)
    sides, cost = (*graph[:3], *mirror, int(how)), 16 * size / max(n, 1)
    indptr = np.zeros(n + 1, np.int64)
    parallel_for(_merge_rows, n, cost, *sides, indptr, np.empty(0, np.int32), np.empty(0))
    np.cumsum(indptr, out=indptr)
    out = Graph(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1]), n)
    if indptr[-1]:
        parallel_for(_merge_rows, n, cost, *sides, *out[:3])
    return out


@kernel
def _transpose(indptr: Any, indices: Any, weights: Any, starts: Any, rows: Any, out: Any) -> None:
    """A counting sort. `starts` runs one place ahead until each column has been filled."""
    columns, places = simd.pointer(indices), simd.pointer(starts)
    for entry in range(len(indices)):
        places[columns[entry] + 2] += 1
    for column in range(2, len(starts)):
        places[column] += places[column - 1]
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            at = places[columns[entry] + 1]
            places[columns[entry] + 1] = at + 1
            simd.pointer(rows)[at], simd.pointer(out)[at] = row, simd.pointer(weights)[entry]


@kernel
def _merge_rows(
    start: int,
    stop: int,
    a_indptr: Any,
    a_indices: Any,
    a_weights: Any,
    b_indptr: Any,
    b_indices: Any,
    b_weights: Any,
    how: int,
    indptr: Any,
    indices: Any,
    weights: Any,
) -> None:
    """Without room in `indices`, only count each row's edges, into ``indptr[row + 1]``."""
    firsts, seconds = simd.pointer(a_indices), simd.pointer(b_indices)
    xs, ys = simd.pointer(a_weights), simd.pointer(b_weights)
    columns, out, counting = simd.pointer(indices), simd.pointer(weights), len(indices) == 0
    for row in range(start, stop):
        a, a_end, b, b_end = a_indptr[row], a_indptr[row + 1], b_indptr[row], b_indptr[row + 1]
        if counting:
            shared, total = 0, a_end - a + b_end - b
            while a < a_end and b < b_end:
                i, j = firsts[a], seconds[b]
                a, b, shared = a + (i <= j), b + (j <= i), shared + (i == j)
            indptr[row + 1] = shared if how == Merge.MUTUAL else total - shared
            continue
        # Selections rather than branches, since nothing predicts which side comes next.
        at, end = indptr[row], indptr[row + 1]
        while at < end and a < a_end and b < b_end:
            i, j = firsts[a], seconds[b]
            x, y = simd.where(i <= j, xs[a], 0.0), simd.where(j <= i, ys[b], 0.0)
            columns[at], out[at] = min(i, j), _merged_weight(x, y, how)
            a, b, at = a + (i <= j), b + (j <= i), at + ((how != Merge.MUTUAL) | (i == j))
        rest, values, first = (firsts, xs, a) if a < a_end else (seconds, ys, b)
        for more in range(end - at):
            columns[at + more] = rest[first + more]
            out[at + more] = _merged_weight(values[first + more], 0.0, how)


@helper
def _merged_weight(x: float, y: float, how: int) -> float:
    if how == Merge.MEAN:
        return (x + y) / 2
    return (simd.maximum(x, y) if how == Merge.UNION else simd.minimum(x, y)) + 0.0  # never -0


def component_roots(graph: Graph) -> np.ndarray:
    parents = np.arange(graph.n_rows, dtype=np.int32)
    _join_edges(graph.indptr, graph.indices, parents)
    return parents


@helper
def _root(parents: Any, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@kernel
def _join_edges(indptr: Any, indices: Any, parents: Any) -> None:
    """Union-find in which the lower root wins, so a parent always precedes its child."""
    for row in range(len(parents)):
        root = _root(parents, row)
        for at in range(indptr[row], indptr[row + 1]):
            other = _root(parents, np.int64(indices[at]))
            parents[max(root, other)] = min(root, other)
            root = min(root, other)
    for row in range(len(parents)):
        parents[row] = parents[parents[row]]
