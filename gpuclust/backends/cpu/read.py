"""Reading `Points`: any input type and layout, widened and normalised a tile at a time.

Kernels take a `source`, a few integers that describe the input and hold the address of a small
reader for its type. So a kernel is compiled once per working precision, whatever the input.
"""

import functools

import numba
import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import (
    band_size,
    call_at,
    transpose_band,
    widen_eight,
    widen_one,
    widen_run,
)
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.records import FLOAT32, FLOAT64, Magnitudes, Points
from gpuclust.host.jit import Callback, callback, helper, kernel
from gpuclust.host.threads import Chunks, by_rows, parallel, parallel_for, scratch
from gpuclust.host.types import Float64s, Floats, FloatType, Int64s, Numbers

# The entries of a source. Steps are in elements; the norms' address is 0 if there are none.
# IN_VECTORS says that widening loses nothing, so that norms may be applied after it.
READER, DATA, ROW_STEP, FEATURE_STEP, N_FEATURES, NORMS, IS_HALF, IN_VECTORS = range(8)

BUFFER = 4096  # elements in a working buffer that stays in the first-level cache
_SLAB = 64  # features transposed between two rounds of prefetching
_IN_ORDER = np.arange(32, dtype=np.int64)  # the list of two bands of consecutive rows
_LONG_ROW = 48  # from here, rows read side by side defeat the hardware prefetcher
_AHEAD = 12  # listed rows are prefetched this far ahead


def source_of(points: Points) -> np.ndarray:
    """Describe `points` to a kernel. The caller must keep `points` alive."""
    data, size = points.data, points.data.itemsize
    reader, is_half, lossless = _format(data.dtype, points.dtype)
    d, (row_stride, stride) = data.shape[1], data.strides
    norms = 0 if points.norms is None else points.norms.ctypes.data
    steps = row_stride // size, stride // size if d > 1 else 1
    entries = reader, data.ctypes.data, *steps, d, norms, is_half, lossless if norms else 1
    return np.array(entries, np.int64)


@functools.cache
def _format(stored: np.dtype[np.number], working: FloatType) -> tuple[int, int, int]:
    """The reader's address, whether the data is float16, and whether widening loses nothing."""
    is_half = stored.char == "e"
    reader = _reader(np.dtype(np.uint16) if is_half else stored, working)
    return reader.address, int(is_half), int(np.can_cast(stored, working))


@helper
def read_rows(
    source: Int64s, start: int, count: int, out: Pointer, row_step: int, step: int
) -> None:
    """Write feature f of row ``start + i`` to ``out[i * row_step + f * step]``."""
    entries, first, n_rows = simd.pointer(source), np.int64(start), np.int64(count)
    steps = np.int64(row_step), np.int64(step)
    call_at(entries[READER], (entries[DATA], entries, 0, first, n_rows, out, *steps))


@helper
def read_listed(
    source: Int64s, rows: Pointer, count: int, out: Pointer, row_step: int, step: int
) -> None:
    """The same for the rows that an int64 pointer lists."""
    entries, steps = simd.pointer(source), (np.int64(row_step), np.int64(step))
    call_at(entries[READER], (entries[DATA], entries, rows, 0, np.int64(count), out, *steps))


@helper
def _normalise(
    norms: Pointer,
    listed: int,
    start: int,
    count: int,
    d: int,
    out: Pointer,
    row_step: int,
    step: int,
) -> None:
    """In place. Rows that are in lanes come in eights."""
    rows, eight = simd.pointer_at(listed, np.int64), simd.load_line(simd.pointer(_IN_ORDER), 0)
    if step == 1:
        for i in range(count):
            row, to = rows[i] if listed else start + i, simd.advance(out, i * row_step)
            shift, scale = norms[2 * row], norms[2 * row + 1]
            for f in range(d):
                to[f] = (np.float64(to[f]) - shift) * scale
        return
    for i in range(0, count, 8):
        own = (simd.load_line(rows, i) if listed else eight + (start + i)) * 2
        shifts, scales = simd.gather(norms, own), simd.gather(norms, own + 1)
        for at in range(i, d * step, step):
            values = simd.convert(simd.load_like(out, at, eight), np.float64)
            simd.store(out, at, simd.convert((values - shifts) * scales, out))


def _read(
    data: Pointer,
    source: Pointer,
    listed: int,
    start: int,
    count: int,
    out: Pointer,
    row_step: int,
    step: int,
) -> None:
    d, half = source[N_FEATURES], source[IS_HALF] != 0
    stride, feature_stride = source[ROW_STEP], source[FEATURE_STEP]
    rows, norms = simd.pointer_at(listed, np.int64), simd.pointer_at(source[NORMS], np.float64)
    done = 0  # rows that vectors have copied
    if not source[IN_VECTORS]:
        pass
    elif step == 1 and feature_stride == 1:
        length, runs = d, count
        if not listed and row_step == stride == d:  # one run without gaps
            length, runs = count * d, 1
        for i in range(runs):
            if listed and i + _AHEAD < count:
                simd.prefetch(data, rows[i + _AHEAD] * stride)
            first = (rows[i] if listed else start + i) * stride
            widen_run(data, first, length, half, simd.advance(out, i * row_step))
        done = count
    elif row_step == 1 and stride == 1 and not listed:
        done = count & ~7
        for f in range(d):
            for i in range(0, done, 8):
                at = start + i + f * feature_stride
                simd.store(out, f * step + i, widen_eight(data, at, half, out))
    elif row_step == 1 and feature_stride == 1:
        size = band_size(out)
        done, reach = count & -size, 2 * size if d >= _LONG_ROW else 0
        for band in range(0, done, size):
            numbers = simd.advance(rows, band) if listed else simd.pointer(_IN_ORDER)
            base = simd.advance(data, 0 if listed else (start + band) * stride)
            to = simd.advance(out, band)
            # The next band is fetched in the order of its addresses, a share before each slab.
            # Nested loops that issue the same prefetches are up to 1.8 times slower (Zen 5).
            coming, last, f = size, min(reach, count - band) if listed else reach, 0
            for slab in range(0, d, _SLAB):
                for _ in range(0, size * _SLAB if coming < last else 0, simd.line_lanes(data)):
                    if coming < last:
                        simd.prefetch(base, numbers[coming] * stride + f)
                        f += simd.line_lanes(data)
                        if f >= d:
                            coming, f = coming + 1, 0
                part, width = simd.advance(base, slab), min(_SLAB, d - slab)
                transpose_band(part, numbers, stride, width, half, to, step)
                to = simd.advance(to, _SLAB * step)
    if source[NORMS]:
        _normalise(norms, listed, start, done, d, out, row_step, step)
    for i in range(done, count):
        row, to = rows[i] if listed else start + i, simd.advance(out, i * row_step)
        shift, scale = (norms[2 * row], norms[2 * row + 1]) if source[NORMS] else (0.0, 1.0)
        for f in range(d):
            value = widen_one(data, row * stride + f * feature_stride, half, norms)
            to[f * step] = (value - shift) * scale


@functools.cache
def _reader(stored: np.dtype[np.number], working: FloatType) -> Callback:
    data, out = (Pointer(numba.from_dtype(dtype)) for dtype in (stored, working))
    index = numba.int64
    return callback(_read, numba.void(data, Pointer(index), index, index, index, out, index, index))


def read(points: Points) -> np.ndarray:
    out = np.empty(points.data.shape, points.dtype)
    data, cost = points.data, points.n_features
    if points.norms is None and data.dtype in (FLOAT32, FLOAT64) and data.flags.c_contiguous:
        by_rows(lambda rows: _convert(data[rows], out[rows]), out, cost)  # compiles nothing
    else:
        parallel_for(_read_chunk, len(points), cost, source_of(points), out)
    return out


@np.errstate(all="ignore")
def _convert(values: Numbers, out: Floats) -> None:
    out[:] = values


@kernel
def _read_chunk(start: int, stop: int, source: Int64s, out: Floats) -> None:
    d = source[N_FEATURES]
    read_rows(source, start, stop - start, simd.advance(simd.pointer(out), start * d), d, 1)


def magnitudes(points: Points) -> Magnitudes:
    if points.data.flags.f_contiguous and points.norms is None:
        points = Points(points.data.T.reshape(-1, 1), points.dtype)
    source, (n, d), found = source_of(points), points.data.shape, []

    def worker(chunks: Chunks) -> None:
        buffer = scratch(max(min(BUFFER, n * d), d) + 16, points.dtype)
        for start, stop in chunks:
            found.append(Magnitudes(*_magnitudes(start, stop, source, buffer)))

    parallel(worker, n, d)
    return functools.reduce(Magnitudes.merge, found)


@kernel
def _magnitudes(start: int, stop: int, source: Int64s, buffer: Floats) -> tuple[float, float]:
    # What the buffer holds past a short read is zero or was read before, so it does no harm.
    d, values = source[N_FEATURES], simd.pointer(buffer)
    smallest = simd.fill(simd.load_line(values, 0), np.inf)
    largest = simd.as_bits(simd.fill(smallest, 0))  # as bits, NaN sorts above infinity
    step = (len(buffer) - 16) // d
    for first in range(start, stop, step):
        count = min(step, stop - first)
        read_rows(source, first, count, values, d, 1)
        for at in range(0, count * d, simd.line_lanes(values)):
            size = simd.absolute(simd.load_line(values, at))
            largest = simd.maximum(largest, simd.as_bits(size))
            smallest = simd.minimum(simd.where(size > 0, size, np.inf), smallest)
    return simd.lowest(smallest), simd.from_bits(simd.highest(largest))


def row_norms(data: np.ndarray, centred: bool) -> np.ndarray:
    points, norms = Points(data, FLOAT64), np.empty((len(data), 2))
    source = source_of(points)

    def worker(chunks: Chunks) -> None:
        tile = scratch(8 * points.n_features, FLOAT64)
        for start, stop in chunks:
            _row_norms(start, stop, source, centred, tile, norms)

    parallel(worker, len(points), 4 * points.n_features)
    return norms


@kernel
def _row_norms(
    start: int, stop: int, source: Int64s, centred: bool, buffer: Float64s, norms: Float64s
) -> None:
    """Eight rows in lanes, so that each row's sums run in feature order."""
    d, tile = source[N_FEATURES], simd.pointer(buffer)
    for first in range(start, stop, 8):
        count = min(8, stop - first)
        read_rows(source, first, count, tile, 1, 8)
        origin = simd.load_line(tile, 0)
        shift = reach = total = simd.fill(origin, 0)
        if centred:  # about the first feature, so that a constant row centres to exactly zero
            for f in range(d):
                shift = shift + (simd.load_line(tile, 8 * f) - origin)
            shift = origin + shift / d
        for f in range(d):
            reach = simd.maximum(reach, simd.absolute(simd.load_line(tile, 8 * f) - shift))
        usable = reach > 1e-300
        inverse = simd.where(usable, 1.0 / reach, 0)  # keeps the squares in range
        for f in range(d):
            value = (simd.load_line(tile, 8 * f) - shift) * inverse
            total = simd.fma(value, value, total)
        simd.store(tile, 0, shift)
        for i in range(count):
            norms[first + i, 0] = tile[i]
        simd.store(tile, 0, simd.where(usable, inverse / simd.sqrt(total), 0))
        for i in range(count):
            norms[first + i, 1] = tile[i]
