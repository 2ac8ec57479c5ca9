"""Distance tables, and each row's distance to its own centre."""

from typing import Any

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.read import N_FEATURES, read_rows, source_of
from gpuclust.backends.cpu.threads import Chunks, parallel, scratch
from gpuclust.backends.cpu.tiles import PANEL, finished, panel_norms, panel_offsets
from gpuclust.backends.records import Metric, Norm, Points
from gpuclust.jit import kernel

BLOCK_BYTES = 256 * 1024  # a block of each side stays in the second-level cache
MOST_PACKED = 4096  # points in a block of tiles


def distances(rows: Points, columns: Points, metric: Metric) -> np.ndarray:
    out = np.empty((len(rows), len(columns)), rows.dtype)
    lanes, d = simd.WIDE // rows.dtype.itemsize, rows.n_features
    # Columns go in lanes, so that stores are whole vectors, unless they are too few to fill them.
    flipped = len(columns) < lanes // 2 and len(rows) > len(columns)
    packed, plain = (rows, columns) if flipped else (columns, rows)
    fitting = BLOCK_BYTES // (d * rows.dtype.itemsize)
    packed_block = lanes * max(1, min(fitting, MOST_PACKED, len(packed) + lanes - 1) // lanes)
    plain_block = min(max(fitting, 64), 256, max(len(plain), 1))
    split_packed = len(packed) >= len(plain)  # each thread transposes only its own share
    sources = source_of(packed), source_of(plain)
    how = int(metric.norm), int(metric.finish), float(metric.parameter), flipped

    def worker(chunks: Chunks) -> None:
        sizes = packed_block * d, plain_block * d, PANEL * lanes
        buffers = [scratch(size, rows.dtype) for size in sizes]
        for chunk in chunks:
            ranges = (*chunk, 0, len(plain)) if split_packed else (0, len(packed), *chunk)
            _distances(*ranges, *sources, *how, *buffers, out)

    pair_cost = 1 + d * (30 if metric.norm == Norm.MINKOWSKI else 1) / 16
    counts = sorted((len(packed), len(plain)))
    parallel(worker, counts[1], counts[0] * pair_cost + d)
    return out


@kernel
def _distances(
    start: int,
    stop: int,
    plain_start: int,
    plain_stop: int,
    packed_source: Any,
    plain_source: Any,
    norm: int,
    finish: int,
    parameter: float,
    flipped: bool,
    tile_buffer: Any,
    row_buffer: Any,
    panel_buffer: Any,
    result: Any,
) -> None:
    tiles, rows, out = simd.pointer(tile_buffer), simd.pointer(row_buffer), simd.pointer(result)
    panel, lanes, d = simd.pointer(panel_buffer), simd.wide_lanes(tiles), plain_source[N_FEATURES]
    lane_step, row_step = (result.shape[1], 1) if flipped else (1, result.shape[1])
    for block in range(start, stop, len(tile_buffer) // d):
        size = min(len(tile_buffer) // d, stop - block)
        for at in range(0, size, lanes):
            tile = simd.advance(tiles, at * d)
            read_rows(packed_source, block + at, min(lanes, size - at), tile, 1, lanes)
        for first in range(plain_start, plain_stop, len(row_buffer) // d):
            count = min(len(row_buffer) // d, plain_stop - first)
            read_rows(plain_source, first, count, rows, d, 1)
            for i in range(0, count, PANEL):
                offsets = panel_offsets(i, count, d)
                for at in range(0, size, lanes):
                    panel_norms(
                        simd.advance(tiles, at * d), rows, offsets, d, norm, parameter, panel
                    )
                    for j in range(min(PANEL, count - i)):
                        values = finished(simd.load_wide(panel, j * lanes), finish, parameter)
                        to = (first + i + j) * row_step + (block + at) * lane_step
                        if lane_step == 1 and at + lanes <= size:
                            simd.store(out, to, values)
                        else:
                            simd.store(panel, j * lanes, values)
                            for lane in range(min(lanes, size - at)):
                                out[to + lane * lane_step] = panel[j * lanes + lane]


def own_distances(points: Points, centres: np.ndarray, labels: np.ndarray) -> np.ndarray:
    out, source, d = np.empty(len(points), points.dtype), source_of(points), points.n_features

    def worker(chunks: Chunks) -> None:
        buffer = np.empty(max(4, 1024 // d) * d, points.dtype)
        for start, stop in chunks:
            _own_distances(start, stop, source, centres, labels, buffer, out)

    parallel(worker, len(points), 2 + 1.5 * d)
    return out


@kernel
def _own_distances(
    start: int, stop: int, source: Any, centres: Any, all_labels: Any, buffer: Any, result: Any
) -> None:
    """Four rows at once: each sum is a chain of dependent FMAs."""
    d, x, c = source[N_FEATURES], simd.pointer(buffer), simd.pointer(centres)
    for first in range(start, stop, len(buffer) // d):
        count = min(len(buffer) // d, stop - first)
        read_rows(source, first, count, x, d, 1)
        labels = simd.advance(simd.pointer(all_labels), first)
        out = simd.advance(simd.pointer(result), first)
        for i in range(0, count, 4):
            i0, i1, i2, i3 = panel_offsets(i, count, 1)
            c0, c1, c2, c3 = labels[i0] * d, labels[i1] * d, labels[i2] * d, labels[i3] * d
            s0 = s1 = s2 = s3 = simd.fill(x[0], 0)
            for f in range(d):
                t0, t1 = x[i0 * d + f] - c[c0 + f], x[i1 * d + f] - c[c1 + f]
                t2, t3 = x[i2 * d + f] - c[c2 + f], x[i3 * d + f] - c[c3 + f]
                s0, s1 = simd.fma(t0, t0, s0), simd.fma(t1, t1, s1)
                s2, s3 = simd.fma(t2, t2, s2), simd.fma(t3, t3, s3)
            out[i0], out[i1], out[i2], out[i3] = s0, s1, s2, s3
