"""Rows rounded to short integers, whose products are exact and several times cheaper.

A row x is coded as ``x̂ = step · q``, near ``clamp((x - origin) · scale)``, with its own step.
The length ρ of that rounding is measured. Clamping moves no two points apart, so in scaled units

    |x - y|  >=  |x̂ - ŷ| - ρx - ρy.

A 32-bit word holds four coordinates where the host multiplies bytes, two on other x86, else one.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.assign import screen as pairs
from gpuclust.backends.cpu.microkernels import tile_function
from gpuclust.backends.cpu.read import N_FEATURES, read, read_listed, source_of
from gpuclust.backends.cpu.search.ranking import REGISTER
from gpuclust.backends.cpu.simd import emit_joined, emit_pieces
from gpuclust.backends.records import Points
from gpuclust.host.jit import kernel
from gpuclust.host.threads import round_up, scratch

_BYTES = bool({"+avx512vnni", "+avxvnni"} & set(simd.FEATURES.split(",")))
CODE: np.dtype[Any] = np.dtype(np.int8 if _BYTES else np.int16 if pairs.AVAILABLE else np.int32)
BIAS = (
    128 * _BYTES
)  #: added to a tile's coordinates, since one factor of a byte product is unsigned
TILE = simd.WIDE // 4  #: rows in lanes
TERMS_PER_CYCLE = 1.6 * REGISTER / CODE.itemsize

STEP, SQUARE, ERROR, TOTAL = range(4)  #: a coded row's facts: its step, |x̂|², ρ and Σq
CLAMP, LEAST_ERROR = 2.0**40, 2.0**-40  # between these, squares stay within float32


def _add_byte_products(builder: Any, total: Any, x: Any, y: Any) -> Any:
    name = f"llvm.x86.avx512.vpdpbusd.{32 * total.type.count}"
    shape = ir.FunctionType(total.type, [total.type] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), [total, x, y])


def _add_products(builder: Any, total: Any, x: Any, y: Any) -> Any:
    if np.int32 == CODE:
        return builder.add(total, builder.mul(x, y))
    add = _add_byte_products if _BYTES else pairs.emit_pair_products
    size = 8 if _BYTES and not simd.AVX512 else 16
    pieces = zip(*(emit_pieces(builder, vector, size) for vector in (total, x, y)), strict=True)
    return emit_joined(builder, [add(builder, *terms) for terms in pieces])


tile_products = tile_function(_add_products, lanes=TILE)


class Coded(NamedTuple):
    words: np.ndarray  #: int32 (n_rows, n_words)
    facts: np.ndarray  #: float64 (n_rows, 4)


class Frame(NamedTuple):
    """Where rows are measured from. Any frame is right; a good one discards more."""

    origin: np.ndarray  #: float64, padded with zeros to whole vectors
    scale: float  #: a power of two

    @classmethod
    def around(cls, points: Points) -> "Frame":
        """From a trimmed mean and a median, so that outliers do not sway it."""
        some = np.sort(read(points[:: math.ceil(len(points) / 128)]).astype(np.float64), axis=0)
        origin = np.zeros(round_up(points.n_features, 16))
        origin[: points.n_features] = some[len(some) // 8 : len(some) - len(some) // 8].mean(axis=0)
        spread = float(np.median(np.abs(some - origin[: points.n_features]).max(axis=1)))
        return cls(origin, 2.0 ** -max(math.frexp(spread)[1], -500))

    def code(self, points: Points, rows: np.ndarray) -> Coded:
        length = len(self.origin)
        codes, facts = np.empty((len(rows), length), CODE), np.empty((len(rows), 4))
        levels = min(np.iinfo(CODE).max, math.isqrt((2**31 - 1) // length))  # no product overflows
        _code(source_of(points), rows, *self, levels, scratch(length, points.dtype), codes, facts)
        return Coded(codes.view(np.int32), facts)


@kernel
def _code(
    source: Any,
    rows: Any,
    origin: Any,
    scale: float,
    levels: int,
    buffer: Any,
    codes: Any,
    facts: Any,
) -> None:
    x, length = simd.pointer(buffer), len(buffer)
    for i in range(len(rows)):
        read_listed(source, simd.advance(simd.pointer(rows), i), 1, x, source[N_FEATURES], 1)
        reach = total = square = error = simd.fill(simd.load_sixteen(simd.pointer(origin), 0), 0)
        for f in range(0, length, 16):
            moved = simd.convert(simd.load_sixteen(x, f), np.float64)
            moved = (moved - simd.load_sixteen(simd.pointer(origin), f)) * scale
            moved = simd.maximum(simd.minimum(moved, CLAMP), -CLAMP)
            simd.store(x, f, simd.convert(moved, x))
            reach = simd.maximum(reach, simd.absolute(moved))
        step = np.float64(np.float32(max(simd.highest(reach), LEAST_ERROR) / levels))
        for f in range(0, length, 16):
            moved = simd.convert(simd.load_sixteen(x, f), np.float64)
            q = simd.rint(moved * (1 / step))
            lost = moved - q * step
            total, square, error = total + q, simd.fma(q, q, square), simd.fma(lost, lost, error)
            whole = simd.convert(simd.convert(q, np.int32), simd.pointer(codes))
            simd.store(simd.pointer(codes), i * length + f, whole)
        facts[i, STEP], facts[i, TOTAL] = step, simd.lane_sum(total)
        facts[i, SQUARE] = simd.lane_sum(square) * step * step
        # The second term pays for centring and for the buffer's precision.
        rounding = np.sqrt(simd.lane_sum(error)) * 1.000001 + np.sqrt(facts[i, SQUARE]) * 2.0**-22
        facts[i, ERROR] = rounding + LEAST_ERROR
