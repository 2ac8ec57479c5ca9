"""The CPU's `PcaKernels`. Both are bound by arithmetic: one FMA for each term."""

import functools
import operator
import threading

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import (
    add_float_product,
    outer_product_function,
    tile_function,
)
from gpuclust.backends.cpu.read import N_FEATURES, read_rows, source_of
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.cpu.sums import deposit, rounders_of
from gpuclust.backends.cpu.tiles import PANEL, panel_offsets
from gpuclust.backends.families.pca import BLOCK, AffineMap
from gpuclust.backends.records import Points, SumGrid
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, round_up, scratch
from gpuclust.host.types import Float64s, Floats, Int64s

#: A strip is some columns of a block of rows. Its width and `LINES` fill half the registers.
STRIP_BYTES, LINES = (2 * simd.LINE, 8) if simd.AVX512 else (simd.LINE, 4)
STRIP_ROWS = BLOCK + 1  # a spare row keeps the strips from sharing the cache's sets
DEPTH = 128  # rows of two strips that stay in the first-level cache
PRIVATE_TABLE_BYTES = 2**24  # threads share a larger table, and take turns at each of its strips
READ_ROWS = 8  # read at once, into a buffer that stays there too

_add_products = outer_product_function(LINES, STRIP_BYTES)
_load_strip, _strip_width = simd.loader(STRIP_BYTES), simd.lane_counter(STRIP_BYTES)
_wide_products = tile_function(add_float_product, simd.WIDE)


def scatter(points: Points, origin: Floats, grid: SumGrid) -> Int64s:
    (n, d), width = points.data.shape, STRIP_BYTES // points.dtype.itemsize
    padded = scratch(round_up(d + 1, width), points.dtype)
    padded[: d + 1] = origin
    source, rounders, firsts = source_of(points), rounders_of(grid), range(0, d + 1, width)
    table = np.zeros(grid.shape(d + 1, d), np.int64)
    is_small, locks = table.nbytes <= PRIVATE_TABLE_BYTES, [threading.Lock() for _ in firsts]

    def worker(chunks: Chunks) -> Int64s:
        own, guards = (
            (np.zeros_like(table), [threading.Lock()] * len(firsts)) if is_small else (table, locks)
        )
        buffer = scratch(READ_ROWS * len(padded), points.dtype)
        strips = scratch(STRIP_ROWS * len(padded), points.dtype)
        tile = scratch(width * width, points.dtype)
        for start, stop in chunks:
            for first in range(start, stop, BLOCK):
                count = min(BLOCK, stop - first)
                _pack_strips(first, count, source, padded, buffer, strips)
                for f, guard in zip(firsts, guards, strict=True):
                    with guard:
                        _add_strip(f, count, strips, tile, rounders, own)
        return own

    tables = parallel(worker, n, len(padded) ** 2 / width / 2, BLOCK, "covariances")
    return functools.reduce(operator.iadd, tables) if is_small else table


@kernel
def _pack_strips(
    first: int, count: int, source: Int64s, origin: Floats, buffer: Floats, strips: Floats
) -> None:
    """Read and centre `count` rows, and store them strip by strip."""
    x, about, out, step = (
        simd.pointer(buffer),
        simd.pointer(origin),
        simd.pointer(strips),
        len(origin),
    )
    width = _strip_width(x)
    for start in range(0, count, READ_ROWS):
        n_rows = min(READ_ROWS, count - start)
        read_rows(source, first + start, n_rows, x, step, 1)
        for f in range(0, step, width):
            for i in range(n_rows):
                centred = _load_strip(x, i * step + f) - _load_strip(about, f)
                simd.store(out, f * STRIP_ROWS + (start + i) * width, centred)


@kernel
def _add_strip(
    f: int, count: int, strips: Floats, tile: Floats, rounders: Float64s, table: Int64s
) -> None:
    """Add to the table the products of the strip from column f on with itself and those before."""
    size, n_limbs, columns = table.shape
    x, sums, width = simd.pointer(strips), simd.pointer(tile), _strip_width(strips)
    n_lines, eight = min(width, size - f), simd.load_line(simd.pointer(table), 0)
    for g in range(0, f + 1, width):
        t, u = simd.advance(x, f * STRIP_ROWS), simd.advance(x, g * STRIP_ROWS)
        _multiply_strips(t, u, count, n_lines, sums)
        for i in range(n_lines):
            for j in range(0, min(width, columns - g), 8):
                values = simd.convert(simd.load_like(sums, i * width + j, eight), np.float64)
                at = (f + i) * n_limbs * columns + g + j
                deposit(values, rounders, simd.advance(simd.pointer(table), at), columns)


@helper
def _multiply_strips(t: Pointer, u: Pointer, count: int, n_lines: int, sums: Pointer) -> None:
    """Set the first `n_lines` of the square `sums` to those of ``t.T @ u``."""
    width = _strip_width(sums)
    for at in range(width * width):
        sums[at] = 0
    for start in range(0, count, DEPTH):
        right, depth = simd.advance(u, start * width), min(DEPTH, count - start)
        for line in range(0, n_lines, LINES):
            left = simd.advance(t, start * width + line)
            _add_products(simd.advance(sums, line * width), width, left, right, width, depth)


def project(points: Points, mapping: AffineMap) -> Floats:
    (d, k), lanes = mapping.matrix.shape, simd.WIDE // points.dtype.itemsize
    padded = np.pad(mapping.matrix, ((0, 0), (0, -k % lanes)))
    tiles = scratch(padded.size, points.dtype)
    tiles.reshape(-1, d, lanes)[:] = padded.reshape(d, -1, lanes).transpose(1, 0, 2)
    source, out = source_of(points), np.empty((len(points), k), points.dtype)
    origin, offset = mapping.origin.copy(), mapping.offset.copy()  # the model's may be read-only

    def worker(chunks: Chunks) -> None:
        buffers = scratch(PANEL * d, points.dtype), scratch(PANEL * lanes, points.dtype)
        for start, stop in chunks:
            _project(start, stop, source, origin, tiles, offset, *buffers, out)

    parallel(worker, len(points), tiles.size / 16, stage="projecting")
    return out


@kernel
def _project(
    start: int,
    stop: int,
    source: Int64s,
    origin: Floats,
    tiles: Floats,
    offset: Floats,
    buffer: Floats,
    images: Floats,
    out: Floats,
) -> None:
    d, k, lanes = source[N_FEATURES], len(offset), simd.wide_lanes(tiles)
    x, y, about = simd.pointer(buffer), simd.pointer(images), simd.pointer(origin)
    for first in range(start, stop, PANEL):
        count = min(PANEL, stop - first)
        read_rows(source, first, count, x, d, 1)
        for i in range(count):
            row = simd.advance(x, i * d)
            for f in range(d):
                row[f] -= about[f]
        for column in range(0, k, lanes):
            tile = simd.advance(simd.pointer(tiles), column * d)
            totals = _wide_products(tile, x, panel_offsets(0, count, d), d)
            for i in range(count):
                simd.store(y, i * lanes, totals[i])
                to = simd.advance(simd.pointer(out), (first + i) * k + column)
                for j in range(min(lanes, k - column)):
                    to[j] = y[i * lanes + j] + simd.pointer(offset)[column + j]
