"""Means from the fixed-point sums of `sums`, rounded once."""

import math

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import Pointer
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
        live = np.empty(d + 8, np.int64)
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
def _leading_bits(limbs: Pointer, n_limbs: int, step: int, width: int) -> tuple[float, float, int]:
    """A sum's top 62 bits as ``(high + low) · 2^exponent``; the last bit records any below it.

    These depend on the sum alone, not on the grid, and `high` is the sum correctly rounded.
    """
    carry = 0
    for limb in range(n_limbs):
        carry = (carry + limbs[limb * step]) >> width
    sign = -1 if carry < 0 else 1
    carry = window = exponent = limb = 0
    while limb < n_limbs or carry:
        if limb < n_limbs:
            carry += sign * limbs[limb * step]
        digit, carry = carry & ((1 << width) - 1), carry >> width
        if digit:
            room = 62 - simd.bit_length(digit)
            drop = min(limb * width - room - exponent, 62) if window else 0
            window = (digit << room) | (window >> drop) | ((window & ((1 << drop) - 1)) != 0)
            exponent = limb * width - room
        limb += 1
    high = np.float64(window)
    return sign * high, np.float64(sign * (window - np.int64(high))), exponent


@helper
def _scale(value: float, exponent: int) -> float:
    half = max(exponent >> 1, -1022)
    rest = max(exponent - half, -1022)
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
    for j in range(start, stop):
        table = simd.advance(simd.pointer(sums), j * n_limbs * columns)
        previous = simd.advance(simd.pointer(all_previous), j * d)
        mean = simd.advance(simd.pointer(all_means), j * d)
        weight, weight_low, weight_exponent = _leading_bits(
            simd.advance(table, d), n_limbs, columns, width
        )
        if len(stale) and not stale[j]:
            for f in range(d):
                mean[f] = previous[f]
            simd.pointer(shifts)[j] = 0 if weight else -1
            continue
        length, count = 0.0, _list_live(table, n_limbs, columns, previous, d, live)
        for f in range(d):
            mean[f] = 0
        for i in range(count if weight else 0):
            f = live[i]
            high, rest, exponent = _leading_bits(simd.advance(table, f), n_limbs, columns, width)
            quotient = high / weight  # one Newton step makes the mean of equal rows exact
            remainder = simd.fma(-quotient, weight_low, simd.fma(-quotient, weight, high) + rest)
            mean[f] = _scale(quotient + remainder / weight, exponent - weight_exponent)
            if tolerance < np.inf:
                length = simd.fma(np.float64(mean[f]), mean[f], length)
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
