"""Transposes, symmetric graphs and connected components. All are bound by memory."""

import itertools
from collections.abc import Mapping
from typing import TypeVar, cast

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.neighbors import Merge
from gpuclust.backends.records import Graph
from gpuclust.host.disjoint_sets import find_root, find_roots
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Int32s, Int64s, Numbers

Weights = TypeVar("Weights", bound=Numbers)

_PAST = 2**31 - 1  # the column that stands for the end of a row


@helper
def csr_pointers(graph: Graph) -> tuple[simd.Pointer, simd.Pointer, simd.Pointer]:
    """Return `indptr`, `indices` and `weights`. Pointers compile far sooner than arrays."""
    return simd.pointer(graph.indptr), simd.pointer(graph.indices), simd.pointer(graph.weights)


def transposed(graph: Graph) -> Graph:
    """Return the transpose, with rising columns."""
    found = graph.as_scipy().tocsc()
    indices = found.indices.astype(np.int32, copy=False)
    return Graph(found.indptr.astype(np.int64), indices, found.data, graph.n_rows)


def symmetrized(graph: Graph, how: Merge) -> Graph:
    n, size, mirror = graph.n_rows, len(graph.indices), transposed(graph)
    indptr, cost = np.zeros(n + 1, np.int64), 16 * size / max(n, 1)
    counts = Graph(indptr, np.empty(0, np.int32), np.empty(0), n)
    parallel_for(_merge_rows, n, cost, graph, mirror, int(how), counts)
    np.cumsum(indptr, out=indptr)
    out = Graph(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1]), n)
    parallel_for(_merge_rows, n, cost, graph, mirror, int(how), out)
    return out


@kernel
def _merge_rows(start: int, stop: int, first: Graph, second: Graph, how: int, out: Graph) -> None:
    """Fill in the rows of `out`. If it has no room, write their lengths to ``indptr[1:]``."""
    (a_starts, firsts, xs), (b_starts, seconds, ys) = csr_pointers(first), csr_pointers(second)
    indptr, columns, weights = csr_pointers(out)
    for row in range(start, stop):
        a, a_end, b, b_end = a_starts[row], a_starts[row + 1], b_starts[row], b_starts[row + 1]
        if not len(out.indices):
            shared, total = 0, a_end - a + b_end - b
            while a < a_end and b < b_end:
                i, j = firsts[a], seconds[b]
                a, b, shared = a + (i <= j), b + (j <= i), shared + (i == j)
            indptr[row + 1] = shared if how == Merge.MUTUAL else total - shared
            continue
        at, end = indptr[row], indptr[row + 1]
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


def joined(chunks: Mapping[int, tuple[Int32s, Weights]]) -> tuple[Int32s, Weights]:
    """Join the columns and the weights of chunks of rows, whose keys are their first rows."""
    indices, weights = zip(*(chunks[start] for start in sorted(chunks)), strict=True)
    starts = [0, *itertools.accumulate(map(len, indices))]
    out = np.empty(starts[-1], np.int32), np.empty(starts[-1], weights[0].dtype)

    def copy(start: int, stop: int) -> None:
        for parts, whole in zip((indices, weights), out, strict=True):
            np.concatenate(parts[start:stop], out=whole[starts[start] : starts[stop]])

    parallel_for(copy, len(chunks), 8 * starts[-1] / len(chunks), multiple=1)
    return out[0], cast(Weights, out[1])


def component_roots(graph: Graph) -> Int32s:
    n, parents = graph.n_rows, np.full(graph.n_rows, -1, np.int32)
    cost = 8 * len(graph.indices) / max(n, 1)
    parallel_for(_join_edges, n, cost, graph.indptr, graph.indices, parents)
    return find_roots(parents)


@kernel
def _join_edges(start: int, stop: int, indptr: Int64s, indices: Int32s, parents: Int32s) -> None:
    for row in range(start, stop):
        root = find_root(parents, row)
        for at in range(indptr[row], indptr[row + 1]):
            if parents[np.uint32(indices[at])] != root:
                root = unite_atomically(parents, root, np.int64(indices[at]))


@helper
def unite_atomically(parents: Int32s, a: int, b: int) -> int:
    """Join two items' sets while other threads join others. Return the root, the lowest item.

    `parents` is as in `host.disjoint_sets`, but without sizes: a root's entry is -1.
    """
    while True:
        a, b = find_root(parents, a), find_root(parents, b)
        low, high = min(a, b), max(a, b)
        if low == high or simd.replace_if(simd.advance(simd.pointer(parents), high), -1, low):
            return low
