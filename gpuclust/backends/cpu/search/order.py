"""An order of rows in which each node of a `BoxTree` is a cell of a k-d tree."""

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.box_tree import BITS, FAN, LEVELS, top_level
from gpuclust.backends.cpu.read import read
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.records import Points
from gpuclust.host.jit import allocating_kernel, helper
from gpuclust.host.threads import CHUNKS_PER_THREAD, parallel_for, thread_count
from gpuclust.host.types import Floats, Indices

SAMPLE = 32  # rows that choose a cell's split
LEAST_SHARE = 8  # a half has at least one part in this many, which limits the depth
LONGEST_RUN = 2**18  # rows that one call splits to the bottom; Ctrl-C is seen in between


def ordering_cost(points: Points) -> float:
    """Return the cycles that `tile_order` spends on each row."""
    return 300 + 6 * points.n_features


def tile_order(points: Points, grain: int = FAN) -> Indices:
    """Return the row in each slot. A cell of over `grain` rows is split near a feature's mean."""
    n, data = len(points), points.data
    is_plain = points.norms is None and data.dtype == points.dtype and data.flags.carray
    rows, order = data if is_plain else read(points), np.arange(n, dtype=np.int64)
    shares = CHUNKS_PER_THREAD * thread_count() if thread_count() > 1 else 1
    small, cells = max(min(LONGEST_RUN, n // shares), 4096, grain), np.array([[0, 0, n]])
    while len(cells):
        sizes = cells[:, 2] - cells[:, 0]
        cost = float(np.where(sizes > small, 15 * sizes, 150 * sizes).mean())
        parallel_for(_split_cells, len(cells), cost, cells, small, grain, rows, order, multiple=1)
        cells = cells[sizes > small]
        cells = np.concatenate([cells.take([0, 0, 1], axis=1), cells.take([1, 1, 2], axis=1)])
    return order


@allocating_kernel
def _split_cells(
    start: int, stop: int, cells: Indices, small: int, grain: int, rows: Floats, order: Indices
) -> None:
    """Split cells of up to `small` rows down to `grain`, and larger ones once.

    A cell is its first slot, the middle that is written here, and its end.
    """
    d, sums, ends = rows.shape[1], np.empty(2 * rows.shape[1]), np.empty(LEVELS * FAN, np.int64)
    for cell in cells[start:stop]:
        first, ends[0], depth = cell[0], cell[2], 1
        while depth:
            count, keys = ends[depth - 1] - first, simd.advance(simd.pointer(order), first)
            if count <= grain:
                first, depth = first + count, depth - 1
                continue
            cell[1] = ends[depth] = first + _split(simd.pointer(rows), d, keys, count, sums)
            depth = 0 if count > small else depth + 1


@helper
def _split(rows: Pointer, d: int, keys: Pointer, count: int, sums: Floats) -> int:
    """Reorder a cell's rows, and return how many go left: a number of whole nodes.

    A key is a float32 coordinate above the row's number. Keys are therefore distinct, and equal
    rows stay in order, which lets a search for the lowest of them end early.
    """
    feature, mean, scale = _widest(rows, d, keys, count, simd.pointer(sums))
    below = np.int64(0)
    for i in range(count):
        row = keys[i]
        bits = np.int64(simd.as_bits(np.float32((rows[row * d + feature] - mean) * scale)))
        keys[i] = ((bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32) | row
        below += bits < 0
    shift = BITS * top_level(count)
    n_nodes, nearest = ((count - 1) >> shift) + 1, ((2 * below >> shift) + 1) // 2
    least = max(1, n_nodes // LEAST_SHARE)
    left = (min(max(nearest, least), n_nodes - least) if below else n_nodes // 2) << shift
    _select(keys, count, left)
    for i in range(count):
        keys[i] &= 0xFFFFFFFF
    return left


@helper
def _widest(
    rows: Pointer, d: int, listed: Pointer, count: int, sums: Pointer
) -> tuple[int, float, float]:
    """Return the feature that varies most in a sample, its mean, and 1 / its spread.

    The spread is the absolute deviation, which a long tail misleads less than it does a variance.
    """
    size = min(count, SAMPLE if count < 64 * SAMPLE else 8 * SAMPLE)
    step, means, spreads, best = count // size, sums, simd.advance(sums, d), 0
    for f in range(2 * d):
        sums[f] = 0.0
    for i in range(size):
        row = simd.advance(rows, listed[i * step] * d)
        for f in range(d):
            means[f] += row[f]
    for i in range(size):
        row = simd.advance(rows, listed[i * step] * d)
        for f in range(d):
            spreads[f] += abs(np.float64(row[f]) * size - means[f])
    for f in range(d):
        best = f if spreads[f] > spreads[best] else best
    return best, means[best] / size, 1 / spreads[best] if spreads[best] else 1.0


@helper
def _select(keys: Pointer, count: int, rank: int) -> None:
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
