"""The nearest centre of sparse rows, through a float32 screen of dot products.

A row x of m entries scores each centre c as ``|c|² - 2 x·c``, which is the squared distance less
``|x|²``. With u = 2^-24, rounding the inputs and m fused additions put a score within
``(m + 3)·u·(|c|² + 2|x||c|)`` of that, to first order. The defining distance is within
``(m + 5)·2^-42·(|x| + |c|)²`` of the true one, even over 2^31 features.

Only centres as near as the best-scored centre b matter. They have ``|c| <= 2|x| + |b|`` by the
triangle inequality, so a far-away centre widens no other row's margin. A centre whose score is
above the best by twice the error cannot win, and the defining distance settles the rest.

A row's *gap* is a lower bound on how far every other true score lies above its own. When centres
move, it shrinks by at most ``2·Σ |x[f]|·spread[f]``, where ``spread[f]`` is the range of their
moves in feature f, plus what the row's centre has gained on any other in ``|c|²``. A row is about
equally far from all centres, so the triangle inequality would skip few. This bound skips most,
since a centre moves mainly in the few features of the rows that it has won or lost.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.cpu.sparse_centres.distances import (
    Entries,
    fetch_row,
    first_within,
    least_of,
    nearest_two,
    one_distance,
    row_cost,
)
from gpuclust.backends.cpu.sparse_centres.packing import Packed, pack, repack
from gpuclust.backends.records import FLOAT32
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, parallel_for, scratch
from gpuclust.host.types import Float32s, Float64s, Floats, Indices, Labels, Mask

LONGEST = 2.0**60  # a row or centre beyond this length could overflow a score
MOST_ENTRIES = 2**20  # up to here, the error's higher orders are under a tenth of the first
MOST_CANDIDATES = 8  # a row with more meets all centres, in vector lanes
RUN_ENTRIES = 256  # about so many share a running sum; longer runs let the prefetching lapse
AHEAD = 2  # rows whose lines of the table are being fetched
CACHED_BYTES = 2**19  # a smaller table needs no such fetching


class Standing(NamedTuple):
    """What is known of each row."""

    lengths: Float64s
    labels: Labels  #: -1 while the screen has left it undecided
    gaps: Float64s  #: void unless above zero


class Sizes(NamedTuple):
    """Of the centres."""

    squares: Float32s  #: padded with infinity
    lengths: Float64s
    longest: float


class Moves(NamedTuple):
    """Of the centres, since the last round."""

    spread: Float64s  #: the range of their moves in each feature
    gains: Float64s  #: what each has gained in ``|c|²`` on the one that has gained least
    longest: float  #: the greatest length that any has or had


def nearest(points: SparsePoints, centres: Floats) -> Labels:
    return Screen(points).nearest(centres, None)


class Screen:
    """The CPU's `NearestTracker`."""

    def __init__(self, points: SparsePoints) -> None:
        n, self._points, self._rows = len(points), points, Entries.of(points)
        self._standing = Standing(np.empty(n), np.zeros(n, np.int32), np.zeros(n))
        self._last: tuple[Floats, Packed] | None = None
        self._run = max(RUN_ENTRIES * n // max(points.n_entries, n, 1), 1)  #: in rows
        edges = np.append(points.indptr[:: self._run], points.n_entries)
        self._run_entries = int(np.diff(edges).max())
        parallel_for(_lengths, n, row_cost(points, 2), self._rows, self._standing.lengths)

    def nearest(self, centres: Floats, moved: Mask | None) -> Labels:
        packed, moves = self._follow(centres, moved)
        rows, standing, lengths = self._rows, self._standing, np.sqrt(packed.high[: len(centres)])
        if lengths.max() >= LONGEST:
            standing.gaps[:] = 0
            return nearest_two(self._points, centres).labels
        sizes = Sizes((packed.high + packed.low).astype(np.float32), lengths, lengths.max())

        def worker(chunks: Chunks) -> int:
            scores, count = scratch(len(sizes.squares), FLOAT32), 0
            sums = np.zeros(self._run_entries + 1)
            for start, stop in chunks:
                listed = np.arange(start, stop)
                if moves is not None and len(listed):
                    listed = listed[: _narrow_gaps(listed, self._run, rows, moves, standing, sums)]
                count += _screen(listed, rows, centres, packed, sizes, scores, standing)
            return count

        cost = row_cost(self._points, 3 + len(sizes.squares) / 16)
        if any(parallel(worker, len(self._points), cost, self._run, "assigning")):
            undecided = np.flatnonzero(standing.labels < 0)
            standing.labels[undecided] = nearest_two(self._points, centres, undecided).labels
        return standing.labels.copy()

    def _follow(self, centres: Floats, moved: Mask | None) -> tuple[Packed, Moves | None]:
        """Bring the table up to date, and measure how far the centres have moved."""
        if self._last is None:
            packed, moves = pack(centres, FLOAT32, 16), None
        else:
            (previous, packed), k = self._last, len(centres)
            before = packed.high[:k] + packed.low[:k]
            spread = repack(packed, previous, centres, moved)
            after = packed.high[:k] + packed.low[:k]
            gains, longest = after - before, np.sqrt(max(before.max(), after.max()))
            moves = Moves(spread, gains - gains.min(), longest)
        self._last = centres, packed
        return packed, moves


@kernel
def _lengths(start: int, stop: int, rows: Entries, lengths: Float64s) -> None:
    values = simd.pointer(rows.values)
    for row in range(start, stop):
        total = 0.0
        for entry in range(rows.indptr[row], rows.indptr[row + 1]):
            total += np.float64(values[entry]) * values[entry]
        lengths[row] = np.sqrt(total)


@helper
def _margin(n_entries: int, length: float, reach: float, unit: float) -> float:
    """Twice the error of a row of this `length` against centres no longer than `reach`.

    `unit` is u, or zero for the defining distance alone. The last term is for underflow. The
    factors leave room for the rounding of whatever the margin is added to.
    """
    screen = unit * reach * (reach + 2 * length)
    defining = 2.0**-42 * (reach + length) * (reach + length)
    return 2.5 * (n_entries + 5) * (screen + defining + 2.0**-120 * (1 + reach + length))


@kernel
def _narrow_gaps(
    listed: Indices, run: int, rows: Entries, moves: Moves, standing: Standing, buffer: Float64s
) -> int:
    """Narrow some consecutive rows' gaps, list those that have none left first, and count those.

    A row's drift is a difference of running sums, since the end of a loop over each row's few
    entries is mispredicted, which takes twice as long. Each round also gives up the rounding of
    those sums, and the defining distance's error, which covers that of the rest.
    """
    indptr, indices = simd.pointer(rows.indptr), simd.pointer(rows.indices)
    values, spread = simd.pointer(rows.values), simd.pointer(moves.spread)
    gaps, lengths = simd.pointer(standing.gaps), simd.pointer(standing.lengths)
    labels, gains = simd.pointer(standing.labels), simd.pointer(moves.gains)
    count, start = 0, listed[0]
    for top in range(start, start + len(listed), run):
        end, total = min(top + run, start + len(listed)), 0.0
        sums = simd.advance(simd.pointer(buffer), -indptr[top])
        for entry in range(indptr[top], indptr[end]):
            sums[entry + 1] = total = total + abs(values[entry]) * spread[indices[entry]]
        for row in range(top, end):
            first, last = indptr[row], indptr[row + 1]
            drift = sums[last] - sums[first] + 2.0**-52 * (last - first) * sums[last]
            error = _margin(last - first, lengths[row], moves.longest, 0.0)
            gaps[row] -= 2 * drift + gains[labels[row]] + error
            simd.pointer(listed)[count] = row
            count += not gaps[row] > 0
    return count


@helper
def _score(rows: Entries, row: int, table: Pointer, step: int, scores: Vector) -> Vector:
    """Add the row's products to the `scores` of the centres whose columns start at `table`."""
    indices, values = simd.pointer(rows.indices), simd.pointer(rows.values)
    for entry in range(rows.indptr[row], rows.indptr[row + 1]):
        line = simd.load_like(table, indices[entry] * step, scores)
        scores = simd.fma(line, np.float32(-2 * values[entry]), scores)
    return scores


@helper
def _score_all(rows: Entries, row: int, packed: Packed, sizes: Sizes, scores: Pointer) -> None:
    table, squares = simd.pointer(packed.table), simd.pointer(sizes.squares)
    width, step, wide = len(packed.high), packed.table.shape[1], simd.wide_lanes(table)
    for j in range(0, width - wide + 1, wide):
        run = _score(rows, row, simd.advance(table, j), step, simd.load_wide(squares, j))
        simd.store(scores, j, run)
    for j in range(width - width % wide, width, 16):
        line = _score(rows, row, simd.advance(table, j), step, simd.load_line(squares, j))
        simd.store(scores, j, line)


@helper
def _fetch_lines(rows: Entries, row: int, packed: Packed) -> None:
    indices, table = simd.pointer(rows.indices), simd.pointer(packed.table)
    width = packed.table.shape[1]
    for entry in range(rows.indptr[row], rows.indptr[row + 1]):
        for j in range(0, width, 16):
            simd.prefetch(table, indices[entry] * width + j)


@helper
def _settle(
    rows: Entries, row: int, centres: Floats, packed: Packed, scores: Pointer, limit: float
) -> int:
    """Return the nearest of the centres whose scores are within `limit`, or -1 if they are many."""
    count, label, least = 0, -1, np.inf
    for j in range(0, len(packed.high), 16):
        count += simd.bit_count(simd.mask_bits(simd.load_line(scores, j) <= limit))
    for j in range(len(centres) if count <= MOST_CANDIDATES else 0):
        if scores[j] <= limit:
            square = one_distance(rows, row, centres, packed, j)
            if square < least:
                least, label = square, j
    return label


@kernel
def _screen(
    listed: Indices,
    rows: Entries,
    centres: Floats,
    packed: Packed,
    sizes: Sizes,
    buffer: Float32s,
    standing: Standing,
) -> int:
    """Give the listed rows new labels and gaps, and return how many are left undecided."""
    scores, width, n, n_undecided = simd.pointer(buffer), len(buffer), len(listed), 0
    for i in range(n):
        fetch_row(rows, listed, i)
        if 4 * packed.table.size > CACHED_BYTES and i + AHEAD < n:
            _fetch_lines(rows, listed[i + AHEAD], packed)
        row, label, gap = listed[i], -1, 0.0
        length, n_entries = standing.lengths[row], rows.indptr[row + 1] - rows.indptr[row]
        if length < LONGEST and n_entries <= MOST_ENTRIES:
            _score_all(rows, row, packed, sizes, scores)
            best = least_of(scores, width)
            label = first_within(scores, best)
            reach = min(sizes.longest, 2 * length + sizes.lengths[label])
            limit = np.float32(best + _margin(n_entries, length, reach, 2.0**-24))
            scores[label] = np.inf
            second = least_of(scores, width)
            if second > limit:
                gap = (
                    np.float64(second) - best - _margin(n_entries, length, sizes.longest, 2.0**-24)
                )
            else:
                scores[label] = best
                label = _settle(rows, row, centres, packed, scores, limit)
        standing.labels[row], standing.gaps[row] = label, gap
        n_undecided += label < 0
    return n_undecided
