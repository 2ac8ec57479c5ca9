"""The two nearest centres of each row, by comparing it with every centre.

Rows are in lanes and centres are broadcast, so the best and second best stay in registers.
"""

from typing import Any

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.read import N_FEATURES, read_listed, read_rows, source_of
from gpuclust.backends.cpu.threads import Chunks, parallel, scratch
from gpuclust.backends.cpu.tiles import PANEL, lower_bound, panel_offsets, upper_bound, wide_squares
from gpuclust.backends.records import NearestTwo, Points
from gpuclust.jit import helper, kernel

ALL_ROWS = np.empty(0, np.int64)  #: in place of a list of rows


def row_cost(n_features: int, n_clusters: int) -> float:
    """Cycles to compare one row with every centre."""
    return 4 + n_features / 2 + n_clusters * (n_features + 3) / 32


def nearest_two(points: Points, centres: np.ndarray) -> NearestTwo:
    n, source = len(points), source_of(points)
    found = NearestTwo(np.empty(n, np.int32), np.empty(n, points.dtype), np.empty(n, points.dtype))

    def worker(chunks: Chunks) -> None:
        buffers, no_margins = tile_buffers(points), np.empty(0, points.dtype)
        for start, stop in chunks:
            scan_centres(start, stop, ALL_ROWS, source, centres, no_margins, *buffers, *found)

    parallel(worker, n, row_cost(points.n_features, len(centres)))
    return found


def tile_buffers(points: Points) -> tuple[np.ndarray, np.ndarray]:
    """The scratch that `scan_centres` needs."""
    lanes = simd.WIDE // points.dtype.itemsize
    return scratch(lanes * max(points.n_features, 2), points.dtype), np.empty(lanes, np.int32)


@helper
def keep_best(label: Any, best: Any, second: Any, squares: Any, centre: Any) -> Any:
    """Offer a centre to each lane. Offered in rising order, the lower index keeps a tie."""
    new, old = simd.as_bits(squares), simd.as_bits(best)  # integers order alike, on more pipes
    second = simd.from_bits(simd.minimum(simd.as_bits(second), simd.maximum(new, old)))
    return simd.where(new < old, centre, label), simd.from_bits(simd.minimum(new, old)), second


@kernel
def scan_centres(
    start: int,
    stop: int,
    listed: Any,
    source: Any,
    centres: Any,
    margins: Any,
    tile_buffer: Any,
    label_buffer: Any,
    all_labels: Any,
    all_best: Any,
    all_second: Any,
) -> None:
    """Fill in rows `start` to `stop`, or rows ``listed[start:stop]`` if there is a list.

    With `margins`, the distances are written as an upper and a lower bound instead of as squares.
    """
    d, k, tile = source[N_FEATURES], len(centres), simd.pointer(tile_buffer)
    lanes, rows, tile_labels = (
        simd.wide_lanes(tile),
        simd.pointer(listed),
        simd.pointer(label_buffer),
    )
    labels, bests, seconds = (
        simd.pointer(all_labels),
        simd.pointer(all_best),
        simd.pointer(all_second),
    )
    for first in range(start, stop, lanes):
        count = min(lanes, stop - first)
        if len(listed):
            read_listed(source, simd.advance(rows, first), count, tile, 1, lanes)
        else:
            read_rows(source, first, count, tile, 1, lanes)
        best = second = simd.fill(simd.load_wide(tile, 0), np.inf)
        label = simd.fill(simd.lane_numbers(best), 0)
        for j in range(0, k, PANEL):
            s0, s1, s2, s3 = wide_squares(tile, simd.pointer(centres), panel_offsets(j, k, d), d)
            label, best, second = keep_best(label, best, second, s0, j)
            if j + 1 < k:
                label, best, second = keep_best(label, best, second, s1, j + 1)
            if j + 2 < k:
                label, best, second = keep_best(label, best, second, s2, j + 2)
            if j + 3 < k:
                label, best, second = keep_best(label, best, second, s3, j + 3)
        if len(margins):
            best = upper_bound(best, simd.pointer(margins))
            second = lower_bound(second, simd.pointer(margins))
        if count == lanes and not len(listed):
            simd.store(labels, first, label)
            simd.store(bests, first, best)
            simd.store(seconds, first, second)
            continue
        simd.store(tile_labels, 0, label)
        simd.store(tile, 0, best)
        simd.store(tile, lanes, second)
        for i in range(count):
            row = rows[first + i] if len(listed) else first + i
            labels[row], bests[row], seconds[row] = tile_labels[i], tile[i], tile[lanes + i]
