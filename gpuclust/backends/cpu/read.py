"""Reading `Points`: any input type and layout, widened and normalised a tile at a time.

Kernels take a `source`, a few integers that describe the input and hold the address of a small
reader for its type. So a kernel is compiled once per working precision, whatever the input.
"""

import functools
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.threads import Chunks, parallel, parallel_for, scratch
from gpuclust.backends.records import FLOAT64, Magnitudes, Points
from gpuclust.jit import callback, helper, kernel

# The entries of a source. Steps are in elements; the norms' address is 0 if there are none.
READER, DATA, ROW_STEP, FEATURE_STEP, N_FEATURES, NORMS, IS_HALF = range(7)

BUFFER = 4096  # elements in a working buffer that stays in the first-level cache
_BAND = 8  # rows transposed at once: more would evict each other at power-of-two strides
_AHEAD = 12  # listed rows are prefetched this far ahead


def source_of(points: Points) -> np.ndarray:
    """Describe `points` to a kernel. The caller must keep `points` alive."""
    data = points.data
    is_half = data.dtype == np.float16
    reader = _reader(np.dtype(np.uint16) if is_half else data.dtype, points.dtype)
    row_step, feature_step = (stride // data.itemsize for stride in data.strides)
    norms = 0 if points.norms is None else points.norms.ctypes.data
    entries = (
        reader.address,
        data.ctypes.data,
        row_step,
        feature_step,
        data.shape[1],
        norms,
        is_half,
    )
    return np.array(entries, np.int64)


@helper
def read_rows(source: Any, start: int, count: int, out: Any, row_step: int, step: int) -> None:
    """Write feature f of row ``start + i`` to ``out[i * row_step + f * step]``."""
    _call_reader(simd.pointer(source), 0, start, count, out, row_step, step)


@helper
def read_listed(source: Any, rows: Any, count: int, out: Any, row_step: int, step: int) -> None:
    """The same for the rows that an int64 pointer lists."""
    _call_reader(simd.pointer(source), rows, 0, count, out, row_step, step)


@intrinsic
def _call_reader(
    _: Any, source: Any, rows: Any, start: Any, count: Any, out: Any, row_step: Any, step: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        values = list(values)
        if not isinstance(values[1].type, ir.IntType):
            values[1] = builder.ptrtoint(values[1], cgutils.intp_t)
        data = builder.load(builder.gep(values[0], [cgutils.intp_t(DATA)]))
        values.insert(0, builder.inttoptr(data, cgutils.voidptr_t))
        shape = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(builder.load(values[1]), shape.as_pointer()), values)

    index = types.intp
    return types.none(source, types.unliteral(rows), index, index, out, index, index), emit


@intrinsic
def _pointer_at(_: Any, address: Any, dtype: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.dtype)(types.intp, dtype), emit


@intrinsic
def _decode(_: Any, stored: Any, is_half: Any) -> Any:
    """A stored element's value. Numba has no float16, so those arrive as uint16."""
    if stored != types.uint16:
        return stored(stored, is_half), lambda c, b, s, values: values[0]

    def decode(bits: Any, half: Any) -> Any:
        if not half:
            return np.float32(bits)
        magnitude = (bits & 0x7FFF) << 13
        value = simd.from_bits(np.int32(magnitude)) * np.float32(2.0**112)  # rebias the exponent
        if magnitude >= 0x7C00 << 13:  # infinity or NaN
            value = simd.from_bits(np.int32(magnitude | 0x7F800000))
        return -value if bits & 0x8000 else value

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.compile_internal(builder, decode, signature, values)

    return types.float32(stored, is_half), emit


def _read(
    data: Any, source: Any, listed: int, start: int, count: int, out: Any, row_step: int, step: int
) -> None:
    d, half = source[N_FEATURES], source[IS_HALF] != 0
    stride, feature_stride = source[ROW_STEP], source[FEATURE_STEP]
    rows, norms = _pointer_at(listed, np.int64), _pointer_at(source[NORMS], np.float64)
    if source[NORMS]:
        for i in range(count):
            row = rows[i] if listed else start + i
            shift, scale = norms[2 * row], norms[2 * row + 1]
            for f in range(d):
                value = _decode(data[row * stride + f * feature_stride], half)
                out[i * row_step + f * step] = (np.float64(value) - shift) * scale
    elif (
        step == 1 and feature_stride == 1 and (d >= 16 or (not listed and row_step == stride == d))
    ):
        if not listed and row_step == stride == d:
            count, d = 1, count * d
        for i in range(count):
            first = (rows[i] if listed else start + i) * stride
            for f in range(d):
                out[i * row_step + f] = _decode(data[first + f], half)
    elif listed:
        for band in range(0, count, _BAND):
            for i in range(band + _AHEAD, min(band + _AHEAD + _BAND, count)):
                simd.prefetch(data, rows[i] * stride)
            size = min(_BAND, count - band)
            for f in range(d):
                for i in range(_BAND):  # a fixed count unrolls; a short band repeats its last row
                    at = band + min(i, size - 1)
                    value = _decode(data[rows[at] * stride + f * feature_stride], half)
                    out[at * row_step + f * step] = value
    else:
        for band in range(0, count, _BAND):
            size = min(_BAND, count - band)
            for f in range(d):
                for i in range(_BAND):
                    at = band + min(i, size - 1)
                    value = _decode(data[(start + at) * stride + f * feature_stride], half)
                    out[at * row_step + f * step] = value


@functools.cache
def _reader(stored: np.dtype[Any], working: np.dtype[Any]) -> Any:
    data, out = (types.CPointer(numba.from_dtype(dtype)) for dtype in (stored, working))
    index = types.int64
    signature = types.void(data, types.CPointer(index), index, index, index, out, index, index)
    return callback(_read, signature)


def read(points: Points) -> np.ndarray:
    out = np.empty(points.data.shape, points.dtype)
    parallel_for(_read_chunk, len(points), points.n_features, source_of(points), out)
    return out


@kernel
def _read_chunk(start: int, stop: int, source: Any, out: Any) -> None:
    d = source[N_FEATURES]
    read_rows(source, start, stop - start, simd.advance(simd.pointer(out), start * d), d, 1)


def magnitudes(points: Points) -> Magnitudes:
    source, d = source_of(points), points.n_features
    if points.data.flags.f_contiguous and points.norms is None and d > 1:
        return magnitudes(Points(points.data.T.reshape(-1, 1), points.dtype))

    def worker(chunks: Chunks) -> Magnitudes:
        buffer, found = scratch(max(BUFFER, d) + 16, points.dtype), Magnitudes(np.inf, 0.0)
        for start, stop in chunks:
            found = found.merge(Magnitudes(*_magnitudes(start, stop, source, buffer)))
        return found

    return functools.reduce(Magnitudes.merge, parallel(worker, len(points), d))


@kernel
def _magnitudes(start: int, stop: int, source: Any, buffer: Any) -> tuple[float, float]:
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
def _row_norms(start: int, stop: int, source: Any, centred: bool, buffer: Any, norms: Any) -> None:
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
