"""Tables of distances."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.read import N_FEATURES, read_rows, source_of
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.cpu.tiles import PANEL, finished, panel_norms, panel_offsets, wide_squares
from gpuclust.backends.records import Finish, Metric, Norm, Points
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, parallel_for, scratch
from gpuclust.host.types import Floats, FloatType, Int64s

HUGE_PAGE = 2**21
BLOCK_BYTES = 256 * 1024  # a block of each side stays in the second-level cache
MOST_PACKED = 4096  # points in a block of tiles
MIRROR_BYTES = 768  # from rows this long, copying a distance is much cheaper than computing it
MIRROR_SIDE = 16  # of the squares that are copied, so that both sides use whole cache lines


class Measure(NamedTuple):
    """A `Metric` in plain numbers, as kernels take it."""

    norm: int
    finish: int
    parameter: float

    @classmethod
    def of(cls, metric: Metric) -> "Measure":
        return cls(int(metric.norm), int(metric.finish), float(metric.parameter))


class _Side(NamedTuple):
    """Rows `start` to `stop` of one set, and room for a block of them."""

    source: Int64s
    buffer: Floats
    start: int
    stop: int


def distances(rows: Points, columns: Points, metric: Metric) -> Floats:
    out = _new_table(len(rows), len(columns), rows.dtype)
    lanes, d = simd.WIDE // rows.dtype.itemsize, rows.n_features
    # Columns go in lanes, so that stores are whole vectors, unless they are too few to fill them.
    flipped = len(columns) < lanes // 2 and len(rows) > len(columns)
    packed, plain = (rows, columns) if flipped else (columns, rows)
    fitting = BLOCK_BYTES // (d * rows.dtype.itemsize)
    packed_block = lanes * max(1, min(fitting, MOST_PACKED, len(packed) + lanes - 1) // lanes)
    plain_block = min(max(fitting, 64), 256, max(len(plain), 1))
    split_packed = len(packed) >= len(plain)  # each thread transposes only its own share
    terms = d * (30 if metric.norm == Norm.MINKOWSKI else 1)
    is_symmetric = rows.data is columns.data and rows.norms is columns.norms
    halved = is_symmetric and terms * rows.dtype.itemsize >= MIRROR_BYTES
    sources = source_of(packed), source_of(plain)
    how = Measure.of(metric), flipped, halved

    def worker(chunks: Chunks) -> None:
        sizes = packed_block * d, plain_block * d, PANEL * lanes
        tiles, block, panel = (scratch(size, rows.dtype) for size in sizes)
        for chunk in chunks:
            spans = (chunk, (0, len(plain))) if split_packed else ((0, len(packed)), chunk)
            sides = _Side(sources[0], tiles, *spans[0]), _Side(sources[1], block, *spans[1])
            _distances(*sides, *how, panel, out)

    counts = sorted((len(packed), len(plain)))
    parallel(worker, counts[1], counts[0] * (1 + terms / 16) + d, stage="distances")
    if halved:
        parallel_for(_mirror, len(out), 2 * len(out), out)
    return out


def _new_table(m: int, n: int, dtype: FloatType) -> Floats:
    """Align a large table to huge pages, or the system would clear its ends in small ones."""
    size, spare = m * n, HUGE_PAGE // dtype.itemsize
    if size < 16 * spare:
        return np.empty((m, n), dtype)
    memory = np.empty(size + 2 * spare, dtype)
    return memory[-memory.ctypes.data % HUGE_PAGE // dtype.itemsize :][:size].reshape(m, n)


@kernel
def _mirror(start: int, stop: int, table: Floats) -> None:
    """Fill in these rows' entries above the diagonal."""
    n, out = len(table), simd.pointer(table)
    for top in range(start, stop, MIRROR_SIDE):
        for left in range(top, n, MIRROR_SIDE):
            for i in range(top, min(top + MIRROR_SIDE, stop)):
                for j in range(max(left, i + 1), min(left + MIRROR_SIDE, n)):
                    out[i * n + j] = out[j * n + i]


@kernel
def _distances(
    packed: _Side,
    plain: _Side,
    how: Measure,
    flipped: bool,
    halved: bool,
    panel_buffer: Floats,
    result: Floats,
) -> None:
    """Fill in part of the table, whose columns are the `packed` side unless it is `flipped`.

    If `halved`, entries above the diagonal may be left out.
    """
    packed_source, tile_buffer, start, stop = packed
    plain_source, row_buffer, plain_start, plain_stop = plain
    norm, finish, parameter = how
    tiles, rows, out = simd.pointer(tile_buffer), simd.pointer(row_buffer), simd.pointer(result)
    panel, lanes, d = simd.pointer(panel_buffer), simd.wide_lanes(tiles), plain_source[N_FEATURES]
    lane_step, row_step = (result.shape[1], 1) if flipped else (1, result.shape[1])
    is_euclidean = norm == Norm.SQUARED and finish == Finish.ROOT
    for block in range(start, stop, len(tile_buffer) // d):
        size = min(len(tile_buffer) // d, stop - block)
        for at in range(0, size, lanes):
            tile = simd.advance(tiles, at * d)
            read_rows(packed_source, block + at, min(lanes, size - at), tile, 1, lanes)
        for first in range(block if halved else plain_start, plain_stop, len(row_buffer) // d):
            count = min(len(row_buffer) // d, plain_stop - first)
            read_rows(plain_source, first, count, rows, d, 1)
            for i in range(0, count, PANEL):
                offsets, to, done = panel_offsets(i, count, d), (first + i) * row_step + block, 0
                below = first + i + PANEL - block  # columns up to the panel's last row
                end = min(size, (below + lanes - 1) & -lanes) if halved else size
                if is_euclidean and not flipped and i + PANEL <= count:
                    done = end - end % lanes
                    _euclidean_panels(
                        tiles, done, rows, offsets, d, simd.advance(out, to), row_step
                    )
                for at in range(done, end, lanes):
                    tile = simd.advance(tiles, at * d)
                    panel_norms(tile, rows, offsets, d, norm, parameter, panel)
                    for j in range(min(PANEL, count - i)):
                        values = finished(simd.load_wide(panel, j * lanes), finish, parameter)
                        to = (first + i + j) * row_step + (block + at) * lane_step
                        if lane_step == 1 and at + lanes <= size:
                            simd.store(out, to, values)
                        else:
                            simd.store(panel, j * lanes, values)
                            for lane in range(min(lanes, size - at)):
                                out[to + lane * lane_step] = panel[j * lanes + lane]


@helper
def _euclidean_panels(
    tiles: Pointer,
    size: int,
    rows: Pointer,
    offsets: tuple[int, ...],
    d: int,
    out: Pointer,
    step: int,
) -> None:
    """Keep whole panels in registers, which saves a tenth with few features."""
    for at in range(0, size, simd.wide_lanes(tiles)):
        a, b, c, e = wide_squares(simd.advance(tiles, at * d), rows, offsets, d)
        simd.store(out, at, simd.sqrt(a))
        simd.store(out, at + step, simd.sqrt(b))
        simd.store(out, at + 2 * step, simd.sqrt(c))
        simd.store(out, at + 3 * step, simd.sqrt(e))
