"""The two nearest centres of each row, by comparing it with every centre.

Rows are in lanes and centres are broadcast, so the best and second best stay in registers.
"""

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.read import read_listed, read_rows, source_of
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.cpu.tiles import PANEL, lower_bound, panel_offsets, upper_bound, wide_squares
from gpuclust.backends.records import NearestTwo, Points
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, scratch
from gpuclust.host.types import Floats, Indices, Int64s, Labels, Numbers

REGISTER = 64 if simd.AVX512 else 32  # bytes
ALL_ROWS = np.empty(0, np.int64)  #: in place of a list of rows


def row_cost(points: Points, n_clusters: int) -> float:
    """Cycles to compare one row with every centre."""
    d, size = points.n_features, points.dtype.itemsize
    return 4 + d * size / 12 + n_clusters * (d + 3) * size / (2 * REGISTER)


def nearest_two(points: Points, centres: np.ndarray) -> NearestTwo:
    n, dtype, source = len(points), points.dtype, source_of(points)
    found = NearestTwo(np.empty(n, np.int32), np.empty(n, dtype), np.empty(n, dtype))

    def worker(chunks: Chunks) -> None:
        tile = tile_buffer(points)
        for start, stop in chunks:
            scan_centres(start, stop, ALL_ROWS, source, centres, tile[:0], tile, *found)

    parallel(worker, n, row_cost(points, len(centres)))
    return found


def tile_buffer(points: Points) -> np.ndarray:
    """The scratch that `scan_centres` needs."""
    return scratch(simd.WIDE // points.dtype.itemsize * points.n_features, points.dtype)


@helper
def keep_best(
    label: Vector, best: Vector, second: Vector, scores: Vector, centre: int
) -> tuple[Vector, Vector, Vector]:
    """Offer a centre to each lane. Offered in rising order, the lower index keeps a tie.

    Squares come `simd.as_bits`: integers order alike, and run on more pipes.
    """
    second = simd.minimum(second, simd.maximum(scores, best))
    return simd.where(scores < best, centre, label), simd.minimum(scores, best), second


@helper
def no_best(like: Vector) -> tuple[Vector, Vector, Vector]:
    """What `keep_best` starts from, for squares of the type of `like`."""
    far = simd.as_bits(simd.fill(like, np.inf))
    return simd.fill(simd.lane_numbers(like), 0), far, far


@helper
def read_tile(
    source: Int64s, listed: Indices, first: int, count: int, out: Pointer, row_step: int, step: int
) -> None:
    """`read_rows`, or ``listed[first:]`` if there is a list."""
    if len(listed):
        read_listed(source, simd.advance(simd.pointer(listed), first), count, out, row_step, step)
    else:
        read_rows(source, first, count, out, row_step, step)


@helper
def write_lanes(
    out: Numbers, listed: Indices, first: int, count: int, values: Vector, spare: Pointer
) -> None:
    """Store a value for each row of a `read_tile`, unless `out` is empty."""
    if not len(out):
        return
    to = simd.pointer(out)
    if count == simd.lanes_of(values) and not len(listed):
        simd.store(to, first, values)
        return
    lanes = simd.pointer_like(spare, to)
    simd.store(lanes, 0, values)
    for i in range(count):
        to[simd.pointer(listed)[first + i] if len(listed) else first + i] = lanes[i]


@kernel
def scan_centres(
    start: int,
    stop: int,
    listed: Indices,
    source: Int64s,
    all_centres: Floats,
    margins: Floats,
    buffer: Floats,
    labels: Labels,
    bests: Floats,
    seconds: Floats,
) -> None:
    """Fill in rows `start` to `stop`, or rows ``listed[start:stop]`` if there is a list.

    With `margins`, the distances are written as an upper and a lower bound instead of as squares.
    """
    (k, d), centres, tile = all_centres.shape, simd.pointer(all_centres), simd.pointer(buffer)
    lanes = simd.wide_lanes(tile)
    for first in range(start, stop, lanes):
        count = min(lanes, stop - first)
        read_tile(source, listed, first, count, tile, 1, lanes)
        label, best, second = no_best(simd.load_wide(tile, 0))
        for j in range(0, k - 2, PANEL):
            s0, s1, s2, s3 = wide_squares(tile, centres, panel_offsets(j, k, d), d)
            label, best, second = keep_best(label, best, second, simd.as_bits(s0), j)
            label, best, second = keep_best(label, best, second, simd.as_bits(s1), j + 1)
            label, best, second = keep_best(label, best, second, simd.as_bits(s2), j + 2)
            if j + 3 < k:
                label, best, second = keep_best(label, best, second, simd.as_bits(s3), j + 3)
        if 0 < k % PANEL <= 2:  # half a panel does for the rest
            j = k - k % PANEL
            s0, s1 = wide_squares(tile, centres, (j * d, (k - 1) * d), d)
            label, best, second = keep_best(label, best, second, simd.as_bits(s0), j)
            if j + 1 < k:
                label, best, second = keep_best(label, best, second, simd.as_bits(s1), j + 1)
        near, far = simd.from_bits(best), simd.from_bits(second)
        if len(margins):
            near = upper_bound(near, simd.pointer(margins))
            far = lower_bound(far, simd.pointer(margins))
        write_lanes(labels, listed, first, count, label, tile)
        write_lanes(bests, listed, first, count, near, tile)
        write_lanes(seconds, listed, first, count, far, tile)
