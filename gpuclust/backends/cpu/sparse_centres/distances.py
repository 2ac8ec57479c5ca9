"""The defining distance from sparse rows to centres, with the centres in vector lanes."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.search.ranking import finished
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.cpu.sparse_centres.packing import Packed, add_square, pack
from gpuclust.backends.records import Finish, NearestTwo
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, parallel_for
from gpuclust.host.types import Float64s, Floats, Indices, Int32s, Int64s, Labels


class Entries(NamedTuple):
    """`SparsePoints` as kernels take them."""

    indptr: Int64s
    indices: Int32s
    values: Floats

    @classmethod
    def of(cls, points: SparsePoints) -> "Entries":
        """Read-only views, so that one compiled kernel serves the user's arrays and ours."""
        views = points.indptr.view(), points.indices.view(), points.values.view()
        for view in views:
            view.flags.writeable = False
        return cls(*views)


def row_cost(points: SparsePoints, per_entry: float) -> float:
    """Return about the cycles that a row takes."""
    return 20 + per_entry * (1 + points.n_entries / max(len(points), 1))


@helper
def fetch_row(rows: Entries, listed: Indices, i: int) -> None:
    """Start to fetch what the rows a little after ``listed[i]`` will read."""
    if i + 16 < len(listed):
        simd.prefetch(simd.pointer(rows.indptr), listed[i + 16])
        first = rows.indptr[listed[i + 8]]
        simd.prefetch(simd.pointer(rows.indices), first)
        simd.prefetch(simd.pointer(rows.values), first)
        simd.prefetch(simd.pointer(rows.values), first + 7)


@helper
def one_distance(rows: Entries, row: int, centres: Floats, packed: Packed, j: int) -> float:
    """The defining squared distance to centre `j`, which needs no table."""
    centre = simd.advance(simd.pointer(centres), j * centres.shape[1])
    indices, values = simd.pointer(rows.indices), simd.pointer(rows.values)
    inside = high = low = 0.0
    for entry in range(rows.indptr[row], rows.indptr[row + 1]):
        value = np.float64(centre[indices[entry]])
        difference = values[entry] - value
        inside = simd.fma(difference, difference, inside)
        high, low = add_square(value, high, low)
    return inside + simd.maximum((packed.high[j] - high) + (packed.low[j] - low), 0.0)


@helper
def _all_distances(rows: Entries, row: int, packed: Packed, out: Pointer) -> None:
    """The same for every centre, eight at a time."""
    indices, values = simd.pointer(rows.indices), simd.pointer(rows.values)
    table, step = simd.pointer(packed.table), packed.table.shape[1]
    for j in range(0, len(packed.high), 8):
        total_high = simd.load_line(simd.pointer(packed.high), j)
        total_low = simd.load_line(simd.pointer(packed.low), j)
        inside = high = low = simd.fill(total_high, 0)
        for entry in range(rows.indptr[row], rows.indptr[row + 1]):
            at = indices[entry] * step + j
            simd.prefetch(table, at + 16)  # for the pass after the next
            value = simd.convert(simd.load_like(table, at, low), out)
            difference = values[entry] - value
            inside = simd.fma(difference, difference, inside)
            high, low = add_square(value, high, low)
        simd.store(out, j, inside + simd.maximum((total_high - high) + (total_low - low), 0))


def own_distances(points: SparsePoints, centres: Floats, labels: Labels) -> Floats:
    packed, out = pack(centres, points.dtype, 8, False), np.empty(len(points), points.dtype)
    arguments = Entries.of(points), centres, packed, labels, out
    parallel_for(_own_distances, len(points), row_cost(points, 10), *arguments)
    return out


@kernel
def _own_distances(
    start: int,
    stop: int,
    rows: Entries,
    centres: Floats,
    packed: Packed,
    labels: Labels,
    out: Floats,
) -> None:
    for row in range(start, stop):
        out[row] = one_distance(rows, row, centres, packed, np.int64(labels[row]))


def nearest_two(points: SparsePoints, centres: Floats, only: Indices | None = None) -> NearestTwo:
    listed = np.arange(len(points)) if only is None else only
    n, rows, packed = len(listed), Entries.of(points), pack(centres, points.dtype, 8)
    found = NearestTwo(np.empty(n, np.int32), np.empty(n, points.dtype), np.empty(n, points.dtype))

    def worker(chunks: Chunks) -> None:
        buffer = np.empty(len(packed.high))
        for start, stop in chunks:
            _nearest_two(start, stop, listed, rows, packed, buffer, found)

    parallel(worker, n, row_cost(points, len(packed.high)))
    return found


@kernel
def _nearest_two(
    start: int,
    stop: int,
    listed: Indices,
    rows: Entries,
    packed: Packed,
    buffer: Float64s,
    found: NearestTwo,
) -> None:
    squares = simd.pointer(buffer)
    for i in range(start, stop):
        _all_distances(rows, listed[i], packed, squares)
        best = least_of(squares, len(buffer))
        label = first_within(squares, best)
        squares[label] = np.inf
        found.labels[i], found.best[i] = label, best
        found.second[i] = least_of(squares, len(buffer))


@helper
def least_of(values: Pointer, count: int) -> float:
    """The least of some whole lines of values."""
    least = simd.load_line(values, 0)
    for at in range(simd.lanes_of(least), count, simd.lanes_of(least)):
        least = simd.minimum(least, simd.load_line(values, at))
    return simd.least(least)


@helper
def first_within(values: Pointer, limit: float) -> int:
    """The position of the first value that is at most `limit`. There must be one."""
    at = 0
    bits = simd.mask_bits(simd.load_line(values, at) <= limit)
    while not bits:
        at += simd.line_lanes(values)
        bits = simd.mask_bits(simd.load_line(values, at) <= limit)
    return at + simd.first_bit(bits)


def centre_distances(
    points: SparsePoints, centres: Floats, finish: Finish, by_centre: bool
) -> Floats:
    n, k = len(points), len(centres)
    out, steps = (
        np.empty((k, n) if by_centre else (n, k), points.dtype),
        (1, n) if by_centre else (k, 1),
    )
    rows, packed = Entries.of(points), pack(centres, points.dtype, 8)

    def worker(chunks: Chunks) -> None:
        buffer = np.empty(len(packed.high))
        for start, stop in chunks:
            _centre_distances(start, stop, rows, packed, int(finish), buffer[:k], out, steps)

    parallel(worker, n, row_cost(points, len(packed.high)))
    return out


@kernel
def _centre_distances(
    start: int,
    stop: int,
    rows: Entries,
    packed: Packed,
    finish: int,
    squares: Float64s,
    table: Floats,
    steps: tuple[int, int],
) -> None:
    """`squares` has a place for each centre, and room behind it for the padding."""
    out = simd.pointer(table)
    for row in range(start, stop):
        _all_distances(rows, row, packed, simd.pointer(squares))
        for j in range(len(squares)):
            out[row * steps[0] + j * steps[1]] = finished(squares[j], finish)
