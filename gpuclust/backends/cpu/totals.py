"""Exact sums of one value per row."""

from fractions import Fraction

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.cpu.sums import NO_WEIGHTS
from gpuclust.backends.totals import TOTAL_LIMBS, total_from_limbs
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel
from gpuclust.host.types import Float64s, Floats, Int64s

# A block's terms, two for each weighted row, are rounded so that floating point adds them exactly.
BLOCK_BITS = 8
DIGIT_BITS = 51 - BLOCK_BITS
# Biased exponents. Beyond them a rounder could overflow, or be too coarse for a subnormal.
_LEAST_EXPONENT, _LARGEST_EXPONENT = 1, 2000


def exact_total(values: Floats, weights: Float64s | None) -> Fraction:
    totals, factors = [], NO_WEIGHTS if weights is None else weights

    def worker(chunks: Chunks) -> None:
        buffer = np.empty((2 << BLOCK_BITS) + 8)
        for start, stop in chunks:
            limbs = np.zeros(TOTAL_LIMBS, np.int64)
            _exact_total(start, stop, values, factors, buffer, limbs)
            totals.append(total_from_limbs(limbs))

    parallel(worker, len(values), 2)
    return sum(totals[1:], totals[0])


@helper
def _add_float(value: float, limbs: Pointer) -> None:
    bits = simd.as_bits(value)
    exponent, mantissa = (bits >> 52) & 0x7FF, bits & ((1 << 52) - 1)
    if exponent:
        exponent, mantissa = exponent - 1, mantissa | (1 << 52)
    if bits < 0:
        mantissa = -mantissa
    limb, shift = exponent >> 5, exponent & 31
    upper = mantissa >> (32 - shift)
    limbs[limb] += (mantissa << shift) & 0xFFFFFFFF
    limbs[limb + 1] += upper & 0xFFFFFFFF
    limbs[limb + 2] += upper >> 32


@helper
def _add_block(values: Pointer, count: int, limbs: Pointer) -> None:
    """Add the values' leading digits, which share a unit, and so on with what is left of them."""
    zero = simd.fill(simd.load_line(values, 0), 0)
    simd.store(values, count, zero)
    while True:
        sizes = simd.as_bits(zero)
        for at in range(0, count, 8):
            sizes = simd.maximum(sizes, simd.as_bits(simd.absolute(simd.load_line(values, at))))
        largest = simd.highest(sizes)
        if largest == 0:
            return
        if not _LEAST_EXPONENT <= largest >> 52 <= _LARGEST_EXPONENT:
            for i in range(count):
                _add_float(values[i], limbs)
            return
        rounder, total = simd.from_bits(((largest >> 52) + 53 - DIGIT_BITS) << 52) * 1.5, zero
        for at in range(0, count, 8):
            rest = simd.load_line(values, at)
            digits = (rest + rounder) - rounder
            simd.store(values, at, rest - digits)
            total = total + digits
        _add_float(simd.lane_sum(total), limbs)


@kernel
def _exact_total(
    start: int, stop: int, values: Floats, weights: Float64s, buffer: Float64s, limbs: Int64s
) -> None:
    terms = simd.pointer(buffer)
    for first in range(start, stop, 1 << BLOCK_BITS):
        some, count = simd.advance(simd.pointer(values), first), min(1 << BLOCK_BITS, stop - first)
        for i in range(count):
            terms[i] = some[i]
        if len(weights):  # the rounded product and its error are the exact product
            for i in range(count):
                value, weight = terms[i], simd.pointer(weights)[first + i]
                terms[i], terms[count + i] = (
                    value * weight,
                    simd.fma(value, weight, value * -weight),
                )
            count *= 2
        _add_block(terms, count, simd.pointer(limbs))
