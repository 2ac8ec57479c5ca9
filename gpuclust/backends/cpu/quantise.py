"""Rounding rows to integer codes, by the rule of `backends.quantised`."""

from typing import NamedTuple, TypeAlias

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.read import N_FEATURES, read_rows, source_of
from gpuclust.backends.quantised import (
    CLAMP,
    ERROR,
    LEAST_ERROR,
    SLACK,
    SQUARE,
    STEP,
    Precision,
    Quantised,
    Quantiser,
)
from gpuclust.backends.records import Points
from gpuclust.host.jit import kernel
from gpuclust.host.threads import Chunks, parallel, round_up, scratch
from gpuclust.host.types import Float32s, Floats, Int64s, Integers

CodeType: TypeAlias = type[np.signedinteger] | np.dtype[np.signedinteger]
LANES = 16
#: Products add up in 32 bits. Rounding lengthens 2^16 codes by at most 128, and 46,128² < 2^31.
LONGEST, MOST_FEATURES = 46_000, 2**16


class _Rule(NamedTuple):
    """A `Quantiser` as the kernel takes it."""

    origin: Floats  #: padded with zeros, as the codes are
    scale: float
    levels: int
    length: int
    error_factor: float
    square_factor: float


def precision_of(code_type: CodeType) -> Precision:
    return Precision(min(int(np.iinfo(code_type).max), LONGEST), LONGEST)


def quantise(
    points: Points, quantiser: Quantiser, code_type: CodeType, multiple: int = LANES
) -> Quantised:
    """Return each row's codes, padded with zeros to a `multiple` of features, and its terms."""
    (n, d), length = points.data.shape, round_up(points.n_features, multiple)
    origin = scratch(length, points.dtype)
    origin[:d] = quantiser.origin
    rule = _Rule(origin, quantiser.scale, *quantiser.precision, *quantiser.slack_factors)
    codes = scratch(n * length, code_type).reshape(n, length)
    terms, source = scratch(4 * n, np.float32).reshape(n, 4), source_of(points)

    def worker(chunks: Chunks) -> None:
        buffers = scratch(length, points.dtype), scratch(length, np.float32)
        for start, stop in chunks:
            _quantise(start, stop, source, rule, *buffers, codes, terms)

    parallel(worker, n, 60 + d)
    return Quantised(codes, terms)


@kernel
def _quantise(
    start: int,
    stop: int,
    source: Int64s,
    rule: _Rule,
    row_buffer: Floats,
    scaled_buffer: Float32s,
    codes: Integers,
    terms: Float32s,
) -> None:
    x, scaled, length = simd.pointer(row_buffer), simd.pointer(scaled_buffer), len(row_buffer)
    origin, out = simd.pointer(rule.origin), simd.pointer(codes)
    zero = simd.fill(simd.load_sixteen(scaled, 0), 0)
    for row in range(start, stop):
        read_rows(source, row, 1, x, source[N_FEATURES], 1)
        peak = square = zero
        for f in range(0, length, LANES):
            moved = (simd.load_sixteen(x, f) - simd.load_sixteen(origin, f)) * rule.scale
            value = simd.convert(simd.maximum(simd.minimum(moved, CLAMP), -CLAMP), np.float32)
            simd.store(scaled, f, value)
            peak, square = simd.maximum(peak, simd.absolute(value)), simd.fma(value, value, square)
        widest = max(simd.highest(peak), LEAST_ERROR) / rule.levels
        step = np.float32(max(widest, np.sqrt(simd.lane_sum(square)) / rule.length))
        error = square = zero
        for f in range(0, length, LANES):
            value = simd.load_sixteen(scaled, f)
            code = simd.rint(value * (1 / step))
            lost = simd.fma(code, -step, value)
            error, square = simd.fma(lost, lost, error), simd.fma(code, code, square)
            simd.store(out, row * length + f, simd.convert(simd.convert(code, np.int32), out))
        total = np.float64(simd.lane_sum(square)) * step * step
        # The second term pays for centring and for float32, and the third for underflow.
        rho = np.sqrt(simd.lane_sum(error)) * 1.001 + np.sqrt(total) * 2.0**-22 + LEAST_ERROR
        terms[row, STEP], terms[row, SQUARE], terms[row, ERROR] = step, total, rho
        terms[row, SLACK] = rule.error_factor * rho * rho + rule.square_factor * total
