"""The nearest centre of sparse rows, through a float32 screen of dot products.

A row x of m entries scores each centre c as ``|c|² - 2 x·c``, which is the squared distance less
``|x|²``. With u = 2^-24, rounding the inputs and m fused additions put a score within
``(m + 3)·u·(|c|² + 2|x||c|)`` of that, to first order. The defining distance is within
``(m + 5)·2^-42·(|x| + |c|)²`` of the true one, even over 2^31 features.

Only centres as near as the best-scored centre b matter. They have ``|c| <= 2|x| + |b|`` by the
triangle inequality, so a far-away centre widens no other row's margin. A centre whose score is
above the best by twice the error cannot win, and the defining distance settles the rest.
"""

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.cpu.sparse_centres.distances import (
    Entries,
    Packed,
    first_within,
    least_of,
    nearest_two,
    one_distance,
    pack,
    row_cost,
)
from gpuclust.backends.records import FLOAT32
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, scratch
from gpuclust.host.types import Float32s, Float64s, Floats, Labels

LONGEST = 2.0**60  # a row or centre beyond this length could overflow a score
MOST_ENTRIES = 2**20  # up to here, the error's higher orders are under a tenth of the first
MOST_CANDIDATES = 8  # a row with more meets all centres, in vector lanes
AHEAD = 12  # entries whose lines of the table are being fetched
CACHED_BYTES = 2**19  # a smaller table needs no such fetching


def nearest(points: SparsePoints, centres: Floats) -> Labels:
    rows, packed = Entries.of(points), pack(centres, FLOAT32, 16)
    lengths, labels = np.sqrt(packed.high[: len(centres)]), np.empty(len(points), np.int32)
    if not (longest := float(lengths.max())) < LONGEST:
        return nearest_two(points, centres).labels
    norms = (packed.high + packed.low).astype(np.float32)

    def worker(chunks: Chunks) -> None:
        scores = scratch(len(norms), FLOAT32)
        for start, stop in chunks:
            _screen(start, stop, rows, centres, packed, norms, lengths, longest, scores, labels)

    parallel(worker, len(points), row_cost(points, len(norms) / 6), stage="assigning")
    undecided = np.flatnonzero(labels < 0)
    if 2 * len(undecided) > len(
        points
    ):  # copying so many would cost more memory than it saves time
        return nearest_two(points, centres).labels
    if len(undecided):
        labels[undecided] = nearest_two(points.take(cpu_backend(), undecided), centres).labels
    return labels


@helper
def _score(rows: Entries, row: int, table: Pointer, width: int, scores: Vector) -> Vector:
    """Add the row's products to the `scores` of the centres whose columns start at `table`."""
    indices, values = simd.pointer(rows.indices), simd.pointer(rows.values)
    for entry in range(rows.indptr[row], rows.indptr[row + 1]):
        line = simd.load_like(table, indices[entry] * width, scores)
        scores = simd.fma(line, np.float32(-2 * values[entry]), scores)
    return scores


@helper
def _row_length(rows: Entries, row: int, packed: Packed) -> float:
    """The row's length. The same loop fetches the table's lines for the entries that follow."""
    indices, values = simd.pointer(rows.indices), simd.pointer(rows.values)
    table, width, total = simd.pointer(packed.table), len(packed.high), 0.0
    fetched = width if 4 * packed.table.size > CACHED_BYTES else 0
    for entry in range(rows.indptr[row], rows.indptr[row + 1]):
        total += np.float64(values[entry]) * values[entry]
        coming = indices[min(entry + AHEAD, len(rows.indices) - 1)]
        for j in range(0, fetched, 16):
            simd.prefetch(table, coming * width + j)
    return np.sqrt(total)


@helper
def _margin(n_entries: int, length: float, reach: float) -> float:
    """Twice the error of a row of this `length` against centres no longer than `reach`.

    The last term is for underflow. The factors leave room to round the margin and the limit.
    """
    screen = 2.0**-24 * reach * (reach + 2 * length)
    defining = 2.0**-42 * (reach + length) * (reach + length)
    return 2.5 * (n_entries + 5) * (screen + defining + 2.0**-120 * (1 + reach + length))


@kernel
def _screen(
    start: int,
    stop: int,
    rows: Entries,
    centres: Floats,
    packed: Packed,
    all_norms: Float32s,
    lengths: Float64s,
    longest: float,
    buffer: Float32s,
    labels: Labels,
) -> None:
    """Label the rows, with -1 for those that have too many candidates."""
    table, norms, scores = simd.pointer(packed.table), simd.pointer(all_norms), simd.pointer(buffer)
    width, wide = len(all_norms), simd.wide_lanes(table)
    for row in range(start, stop):
        length, n_entries = _row_length(rows, row, packed), rows.indptr[row + 1] - rows.indptr[row]
        if length > LONGEST or n_entries > MOST_ENTRIES:
            labels[row] = -1
            continue
        for j in range(0, width - wide + 1, wide):
            run = _score(rows, row, simd.advance(table, j), width, simd.load_wide(norms, j))
            simd.store(scores, j, run)
        for j in range(width - width % wide, width, 16):
            line = _score(rows, row, simd.advance(table, j), width, simd.load_line(norms, j))
            simd.store(scores, j, line)
        best = least_of(scores, width)
        label = first_within(scores, best)
        reach = min(longest, 2 * length + lengths[label])
        limit, count = np.float32(best + _margin(n_entries, length, reach)), 0
        for j in range(0, width, 16):
            count += simd.bit_count(simd.mask_bits(simd.load_line(scores, j) <= limit))
        if count > MOST_CANDIDATES:
            label = -1
        elif count > 1:
            least = np.inf
            for j in range(len(centres)):
                if scores[j] <= limit:
                    square = one_distance(rows, row, centres, packed, j)
                    if square < least:
                        least, label = square, j
        labels[row] = label
