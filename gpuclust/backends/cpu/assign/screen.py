"""Bounds on squared distances from 16-bit integer products, which x86 adds two per lane.

A vector v, measured from a common origin, is stored as the integers q nearest to ``v · LENGTH /
|v|``. That is off by at most ``δ = sqrt(d) / 2 / LENGTH`` of its length, whatever its size, so
outliers do no harm. The integer product is exact, and with X and C the squared lengths of a row
and a centre,

    |X + C - 2 x̂·ĉ - D²|  <=  2 (2δ + δ²) |x||c| + rounding  <=  κ (X + C).

Vectors too short to square are stored as zero, which the absolute term `tiny` covers.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import tile_function
from gpuclust.backends.cpu.read import N_FEATURES, read_rows, source_of
from gpuclust.backends.cpu.simd import emit_joined, emit_pieces
from gpuclust.backends.records import Points
from gpuclust.host.jit import kernel
from gpuclust.host.threads import Chunks, parallel, round_up, scratch

AVAILABLE = "+avx2" in simd.FEATURES.split(",")
LENGTH = 32_000  # each coordinate fits 16 bits, and a product 32
_WHOLE_LINE = "+avx512bw" in simd.FEATURES.split(",")
_I32 = ir.IntType(32)


class Quantised(NamedTuple):
    pairs: np.ndarray  #: (n, stride) int32, each two int16 coordinates; zero beyond the features
    squares: np.ndarray  #: |v|²
    scales: np.ndarray  #: v is about q times this

    @classmethod
    def empty(cls, n_rows: int, n_features: int, dtype: np.dtype[Any]) -> "Quantised":
        stride = pair_stride(n_features)
        pairs = scratch(n_rows * stride, np.int32).reshape(n_rows, stride)
        return cls(pairs, scratch(n_rows, dtype), scratch(n_rows, dtype))

    def fill(self, points: Points, origin: np.ndarray) -> "Quantised":
        """`origin` is padded with zeros to twice the stride."""
        source, least = source_of(points), _least_square(points.dtype)

        def worker(chunks: Chunks) -> None:
            buffer = scratch(len(origin), points.dtype)
            for start, stop in chunks:
                _quantise(start, stop, source, origin, least, buffer, *self)

        parallel(worker, len(points), 40 + points.n_features)
        return self


def pair_stride(n_features: int) -> int:
    return round_up(n_features, 32) // 2


def _least_square(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(dtype).tiny) * 2.0**26


def error_terms(dtype: np.dtype[Any], n_features: int) -> np.ndarray:
    """κ and `tiny`."""
    delta = math.sqrt(n_features) / 2 / LENGTH
    kappa = 2.1 * delta + delta * delta + (n_features + 32) * float(np.finfo(dtype).eps)
    return np.array([kappa, 4 * _least_square(dtype) / kappa], dtype)


def emit_pair_products(builder: Any, total: Any, x: Any, y: Any) -> Any:
    if not AVAILABLE:  # never run, but it has to compile
        return total
    lanes, name = (16, "avx512.pmaddw.d.512") if _WHOLE_LINE else (8, "avx2.pmadd.wd")
    shorts, words = ir.VectorType(ir.IntType(16), 2 * lanes), ir.VectorType(_I32, lanes)
    shape = ir.FunctionType(words, [shorts, shorts])
    multiply = cgutils.get_or_insert_function(builder.module, shape, f"llvm.x86.{name}")
    sums = [
        builder.add(part, builder.call(multiply, [builder.bitcast(v, shorts) for v in operands]))
        for part, *operands in zip(
            *(emit_pieces(builder, v, lanes) for v in (total, x, y)), strict=True
        )
    ]
    return emit_joined(builder, sums)


panel_products = tile_function(emit_pair_products, lanes=16)


@intrinsic
def add_pair_products(_: Any, total: Any, x: Any, y: Any) -> Any:
    return total(total, x, y), lambda c, builder, s, values: emit_pair_products(builder, *values)


@kernel
def _quantise(
    start: int,
    stop: int,
    source: Any,
    origin: Any,
    least: float,
    buffer: Any,
    pairs: Any,
    squares: Any,
    scales: Any,
) -> None:
    x, shorts = simd.pointer(buffer), simd.pointer(pairs.view(np.int16))
    for row in range(start, stop):
        read_rows(source, row, 1, x, source[N_FEATURES], 1)
        even = odd = simd.fill(simd.load_sixteen(x, 0), 0)
        for f in range(0, len(buffer), 16):
            centred = simd.load_sixteen(x, f) - simd.load_sixteen(simd.pointer(origin), f)
            simd.store(x, f, centred)
            even, odd = odd, simd.fma(centred, centred, even)
        square = simd.lane_sum(even + odd)
        factor = simd.fill(square, LENGTH / simd.sqrt(square) if square >= least else 0)
        for f in range(0, len(buffer), 16):
            rounded = simd.convert(simd.rint(simd.load_sixteen(x, f) * factor), np.int32)
            simd.store(shorts, row * len(buffer) + f, simd.convert(rounded, np.int16))
        squares[row], scales[row] = square, 1 / factor if factor else 0
