"""A binary tree of boxes over tiles of `LEAF` nearby rows.

Nodes are numbered in preorder, and node i covers the tiles ``spans[i, 0]`` to ``spans[i, 1]``. So
its left child is i + 1, and a subtree is a run of numbers. Every tile but the last is full.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.read import N_FEATURES, read_listed, source_of
from gpuclust.backends.records import Points
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import CHUNKS_PER_THREAD, parallel_for, thread_count

LEAF = 16
SAMPLE = 32  # rows that choose a node's split
LEAST_SHARE = 8  # a child has at least one part in this many, which limits the depth
MOST_DEPTH = 160  #: of such a tree over 2^31 rows
LONGEST_RUN = 2**14  # tiles that one call splits to the bottom; Ctrl-C is seen in between


class Tiling(NamedTuple):
    order: np.ndarray  #: int64: the row in each slot
    spans: np.ndarray  #: int32 (n_nodes, 2)


class Tree(NamedTuple):
    order: np.ndarray
    spans: np.ndarray
    rows: np.ndarray  #: by slot, in the working precision; the last row fills the last tile
    boxes: np.ndarray  #: (n_nodes, n_features, 2): lowest and highest
    first_rows: np.ndarray  #: int32: the lowest row under each node

    @classmethod
    def fit(cls, points: Points, tiling: Tiling) -> "Tree":
        (order, spans), d = tiling, points.n_features
        rows = np.empty((spans[0, 1] * LEAF, d), points.dtype)
        parallel_for(_gather, len(order), 8 + d, source_of(points), order, rows)
        rows[len(order) :] = rows[len(order) - 1]
        boxes, first_rows = np.empty((len(spans), d, 2), rows.dtype), np.empty(len(spans), np.int32)
        _fit_boxes(order, spans, rows, boxes, first_rows)
        return cls(order, spans, rows, boxes, first_rows)


@helper
def right_child(spans: Any, node: int) -> int:
    """`spans` is a pointer."""
    return node + 2 * (spans[2 * node + 3] - spans[2 * node + 2])


def tiling_cost(points: Points) -> float:
    """Cycles for each row."""
    return 300 + 6 * points.n_features


def tile_order(points: Points, grain: int = 1) -> Tiling:
    """Split each node near the mean of the feature that varies most in it.

    Nodes of up to `grain` tiles are halved as they lie, which costs nothing and prunes little.
    """
    n, n_tiles = len(points), -(-len(points) // LEAF)
    order, spans = np.arange(n, dtype=np.int64), np.empty((2 * n_tiles - 1, 2), np.int32)
    spans[0] = 0, n_tiles
    rows = points.data if _is_plain(points) else _read(points, order)
    shares = CHUNKS_PER_THREAD * thread_count() if thread_count() > 1 else 1
    small = min(LONGEST_RUN, max(256, n_tiles // shares))
    nodes = np.zeros(1, np.int64)
    while len(nodes):
        tiles = spans[nodes, 1] - spans[nodes, 0]
        cost = LEAF * float(np.where(tiles > small, 15 * tiles, 150 * tiles).mean())
        arguments = nodes, small, grain, rows, order, spans
        parallel_for(_split_nodes, len(nodes), cost, *arguments, multiple=1)
        left = nodes[tiles > small] + 1
        nodes = np.concatenate([left, left - 1 + 2 * (spans[left, 1] - spans[left, 0])])
    return Tiling(order, spans)


def _is_plain(points: Points) -> bool:
    data = points.data
    return points.norms is None and data.dtype == points.dtype and data.flags.carray


def _read(points: Points, order: np.ndarray) -> np.ndarray:
    rows = np.empty(points.data.shape, points.dtype)
    parallel_for(_gather, len(order), points.n_features, source_of(points), order, rows)
    return rows


@kernel
def _gather(start: int, stop: int, source: Any, order: Any, rows: Any) -> None:
    d, listed = source[N_FEATURES], simd.advance(simd.pointer(order), start)
    read_listed(source, listed, stop - start, simd.advance(simd.pointer(rows), start * d), d, 1)


@kernel
def _split_nodes(
    start: int,
    stop: int,
    nodes: Any,
    small: int,
    grain: int,
    all_rows: Any,
    order: Any,
    all_spans: Any,
) -> None:
    """Split the listed nodes: once if they have more than `small` tiles, or else to the bottom."""
    d, rows, spans = all_rows.shape[1], simd.pointer(all_rows), simd.pointer(all_spans)
    sums = np.empty(2 * d)
    for at in range(start, stop):
        top = nodes[at]
        size = spans[2 * top + 1] - spans[2 * top]
        for node in range(top, top + (1 if size > small else 2 * size - 1)):
            first, last = spans[2 * node], spans[2 * node + 1]
            if last - first > 1:
                keys = simd.advance(simd.pointer(order), first * LEAF)
                count = min(last * LEAF, len(order)) - first * LEAF
                middle = (first + last) // 2
                if last - first > grain:
                    middle = first + _split(rows, d, keys, count, last - first, simd.pointer(sums))
                spans[2 * node + 2], spans[2 * node + 3] = first, middle
                right = right_child(spans, node)
                spans[2 * right], spans[2 * right + 1] = middle, last
    sums[0] = 0  # keeps it alive


@helper
def _split(rows: Any, d: int, keys: Any, count: int, n_tiles: int, sums: Any) -> int:
    """Reorder a node's rows, and return how many tiles go left.

    A key is a float32 coordinate above the row's number. Keys are therefore distinct, and equal
    rows stay in order, which lets a search for the lowest of them end early.
    """
    feature, mean, scale = _widest(rows, d, keys, count, sums)
    below: Any = 0
    for i in range(count):
        row = keys[i]
        bits = np.int64(simd.as_bits(np.float32((rows[row * d + feature] - mean) * scale)))
        keys[i] = ((bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32) | row
        below += bits < 0
    least = max(1, n_tiles // LEAST_SHARE)
    left = min(max((below + LEAF // 2) // LEAF, least), n_tiles - least) if below else n_tiles // 2
    _select(keys, count, left * LEAF)
    for i in range(count):
        keys[i] &= 0xFFFFFFFF
    return left


@helper
def _widest(rows: Any, d: int, listed: Any, count: int, sums: Any) -> tuple[int, float, float]:
    """The feature that varies most in a sample, its mean, and the inverse of its spread."""
    size = min(count, SAMPLE if count < 64 * SAMPLE else 8 * SAMPLE)
    step, origin = count // size, simd.advance(rows, listed[0] * d)
    for f in range(2 * d):
        sums[f] = 0.0
    for i in range(1, size):
        row = simd.advance(rows, listed[i * step] * d)
        for f in range(d):
            t = np.float64(row[f] - origin[f])
            sums[f] += t
            sums[d + f] += t * t
    best, most = 0, 0.0
    for f in range(d):
        spread = sums[d + f] - sums[f] * sums[f] / size
        if spread > most:
            best, most = f, spread
    return best, origin[best] + sums[best] / size, 1 / np.sqrt(most) if most else 1.0


@helper
def _select(keys: Any, count: int, rank: int) -> None:
    """Put the `rank` lowest of distinct keys first: quickselect, without branches in its loop."""
    low, high, state = 0, count, np.uint64(count)
    while low < rank < high:
        # Of three keys at random, the one whose place best suits the rank.
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        size = high - low
        a = low + ((np.int64(state >> np.uint64(48)) * size) >> 16)
        b = low + (((np.int64(state >> np.uint64(32)) & 0xFFFF) * size) >> 16)
        c = low + (((np.int64(state >> np.uint64(16)) & 0xFFFF) * size) >> 16)
        a, b = (a, b) if keys[a] < keys[b] else (b, a)
        b, c = (b, c) if keys[b] < keys[c] else (c, b)
        a, b = (a, b) if keys[a] < keys[b] else (b, a)
        chosen = a if 4 * (rank - low) < size else c if 4 * (high - rank) < size else b
        pivot, keys[chosen] = keys[chosen], keys[high - 1]
        end = low
        for i in range(low, high - 1):
            key = keys[i]
            keys[i] = keys[end]
            keys[end] = key
            end += key < pivot
        keys[high - 1] = keys[end]
        keys[end] = pivot
        low, high = (end + 1, high) if end < rank else (low, end)


@kernel
def _fit_boxes(order: Any, all_spans: Any, all_rows: Any, all_boxes: Any, first_rows: Any) -> None:
    d, rows, spans = all_rows.shape[1], simd.pointer(all_rows), simd.pointer(all_spans)
    for node in range(len(first_rows) - 1, -1, -1):
        box, slot = simd.advance(simd.pointer(all_boxes), 2 * d * node), spans[2 * node] * LEAF
        if spans[2 * node + 1] - spans[2 * node] == 1:
            for f in range(d):
                low = high = rows[slot * d + f]
                for i in range(1, LEAF):
                    low = simd.minimum(low, rows[(slot + i) * d + f])
                    high = simd.maximum(high, rows[(slot + i) * d + f])
                box[2 * f], box[2 * f + 1] = low, high
            first = order[slot]
            for i in range(slot, min(slot + LEAF, len(order))):
                first = min(first, order[i])
            first_rows[node] = first
        else:
            right = right_child(spans, node)
            a, b = simd.advance(box, 2 * d), simd.advance(box, 2 * d * (right - node))
            for f in range(0, 2 * d, 2):
                box[f], box[f + 1] = simd.minimum(a[f], b[f]), simd.maximum(a[f + 1], b[f + 1])
            first_rows[node] = min(first_rows[node + 1], first_rows[right])
