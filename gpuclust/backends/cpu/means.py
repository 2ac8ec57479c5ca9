"""Means from the fixed-point sums of `sums`, rounded once."""

import math

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.records import SumGrid
from gpuclust.backends.totals import unit_tolerance
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel
from gpuclust.host.types import Float64s, Floats, Indices, Int64s, Mask

_ALL_STALE = np.empty(0, bool)


def exact_means(
    sums: Int64s, grid: SumGrid, previous: Floats, unit: bool, stale: Mask | None = None
) -> tuple[Floats, Float64s]:
    means, shifts, (k, d) = np.empty_like(previous), np.empty(len(previous)), previous.shape
    tolerance = unit_tolerance(previous.dtype, d) if unit else math.inf

    marks = _ALL_STALE if stale is None else stale

    def worker(chunks: Chunks) -> None:
        live = np.empty(d + 16, np.int64)
        for start, stop in chunks:
            _exact_means(
                start, stop, sums, grid.width, tolerance, marks, previous, means, shifts, live
            )

    parallel(worker, k, 40 * d, multiple=1)
    return means, shifts


@helper
def _list_live(
    table: Pointer, n_limbs: int, columns: int, previous: Pointer, d: int, live: Pointer
) -> int:
    """List the features whose sum or previous value may not be zero, and return how many.

    The others add nothing to a length or a shift, and they are most of those of sparse rows.
    """
    count = 0
    for f in range(0, d - 7, 8):
        digits = simd.load_line(table, f)
        for limb in range(1, n_limbs):
            digits = digits | simd.load_line(table, limb * columns + f)
        bits = simd.mask_bits(digits != 0) | simd.mask_bits(
            simd.load_like(previous, f, digits) != 0
        )
        count += simd.append_lanes(simd.advance(live, count), bits, f, digits)
    for f in range(d & ~7, d):
        live[count] = f
        count += 1
    return count


@helper
def _leading_bits(
    table: Pointer, cells: Vector, n_limbs: int, step: int, width: int
) -> tuple[Vector, Vector, Vector]:
    """Each sum's top 62 bits as ``(high + low) · 2^exponent``; the last bit records any below it.

    These depend on the sum alone, not on the grid, and `high` is the sum correctly rounded.
    """
    carry = window = exponent = zero = simd.fill(cells, 0)
    for at in range(0, n_limbs * step, step):
        carry = (carry >> width) + simd.gather(simd.advance(table, at), cells)
    is_negative, carry = carry < 0, zero
    for limb in range(n_limbs):
        digit = simd.gather(simd.advance(table, limb * step), cells)
        carry = (carry >> width) + simd.where(is_negative, 0 - digit, digit)
        digit = carry & ((1 << width) - 1 if limb + 1 < n_limbs else -1)
        room = 62 - simd.bit_length(digit)
        unit = limb * width - room
        drop = simd.minimum(simd.maximum(unit - exponent, 0), 62)
        sticky = simd.minimum(window & ((1 << drop) - 1), 1)
        window = simd.where(digit != 0, (digit << room) | (window >> drop) | sticky, window)
        exponent = simd.where(digit != 0, unit, exponent)
    window = simd.where(is_negative, 0 - window, window)
    high = simd.convert(window, np.float64)
    return high, simd.convert(window - simd.convert(high, table), np.float64), exponent


@helper
def _scale(value: Vector, exponent: Vector) -> Vector:
    half = simd.maximum(exponent >> 1, -1022)
    rest = simd.maximum(exponent - half, -1022)
    return value * simd.from_bits((half + 1023) << 52) * simd.from_bits((rest + 1023) << 52)


@kernel
def _exact_means(
    start: int,
    stop: int,
    sums: Int64s,
    width: int,
    tolerance: float,
    stale: Mask,
    all_previous: Floats,
    all_means: Floats,
    shifts: Float64s,
    buffer: Indices,
) -> None:
    live = simd.pointer(buffer)
    (_, n_limbs, columns), d = sums.shape, all_means.shape[1]
    lanes = simd.pointer_like(simd.advance(live, d + 8), np.float64)
    last = simd.fill(simd.load_line(live, 0), d)  # the column of the weights, in every lane
    for j in range(start, stop):
        table = simd.advance(simd.pointer(sums), j * n_limbs * columns)
        previous = simd.advance(simd.pointer(all_previous), j * d)
        mean = simd.advance(simd.pointer(all_means), j * d)
        weights, weight_low, weight_exponent = _leading_bits(table, last, n_limbs, columns, width)
        weight = simd.highest(weights)
        if len(stale) and not stale[j]:
            for f in range(d):
                mean[f] = previous[f]
            simd.pointer(shifts)[j] = 0 if weight else -1
            continue
        length, count = 0.0, _list_live(table, n_limbs, columns, previous, d, live)
        for f in range(d):
            mean[f] = 0
        simd.store(live, count, last)
        for i in range(0, count if weight else 0, 8):
            cells = simd.load_line(live, i)
            high, rest, exponent = _leading_bits(table, cells, n_limbs, columns, width)
            quotient = high / weight  # one Newton step makes the mean of equal rows exact
            remainder = simd.fma(-weight, quotient, high) + rest
            remainder = simd.fma(quotient * -1, weight_low, remainder)
            simd.store(lanes, 0, _scale(quotient + remainder / weight, exponent - weight_exponent))
            for lane in range(min(8, count - i)):
                mean[live[i + lane]] = lanes[lane]
        for i in range(count if tolerance < np.inf else 0):
            length = simd.fma(np.float64(mean[live[i]]), mean[live[i]], length)
        keep = weight == 0 or (length == 0 and tolerance < np.inf)
        shift = 0.0
        for i in range(count):
            f = live[i]
            if keep:
                mean[f] = previous[f]
            elif abs(length - 1) > tolerance:
                mean[f] = mean[f] / simd.sqrt(length)
            step = np.float64(mean[f]) - previous[f]
            shift = simd.fma(step, step, shift)
        simd.pointer(shifts)[j] = shift if weight else -1
