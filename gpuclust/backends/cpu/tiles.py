"""The defining distance, on register tiles.

One side is stored by feature with a point in each lane; the other side's coordinates are broadcast
from ordinary rows. Each lane adds its own pair's terms in feature order, so the shape of a tile
never shows in a result. The loop is bound by arithmetic: a subtraction and an FMA per term.
"""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic

from gpuclust.backends.bounds import FLOOR, GROW, SHRINK
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.elementary import exp, log
from gpuclust.backends.cpu.vector import Vector, emit_call, emit_load, emit_splat, vector_of
from gpuclust.backends.records import Finish, Norm
from gpuclust.host.jit import helper

PANEL = 4  #: rows broadcast against a wide vector: enough independent sums to hide FMA latency


def _square(builder: Any, total: Any, x: Any, y: Any) -> Any:
    t = builder.fsub(x, y)
    return emit_call(builder, "fma", [t, t, total])


def _add_absolute(builder: Any, total: Any, x: Any, y: Any) -> Any:
    return builder.fadd(total, emit_call(builder, "fabs", [builder.fsub(x, y)]))


def _max_absolute(builder: Any, total: Any, x: Any, y: Any) -> Any:
    size = emit_call(builder, "fabs", [builder.fsub(x, y)])
    return builder.select(builder.fcmp_ordered(">", size, total), size, total)


def tile_function(accumulate: Callable[..., Any], n_bytes: int = 0, lanes: int = 0) -> Any:
    """A loop over features that emits ``total = accumulate(builder, total, lanes, broadcast)``."""

    @intrinsic
    def norms(_: Any, tile: Any, rows: Any, offsets: Any, n_features: Any) -> Any:
        """One vector per offset: the norms between the tile's lanes and ``rows[offset:]``."""
        vector = Vector(tile.dtype, lanes) if lanes else vector_of(tile.dtype, n_bytes)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kind = context.get_value_type(vector)
            starts = [
                builder.gep(values[1], [at]) for at in cgutils.unpack_tuple(builder, values[2])
            ]
            totals = [cgutils.alloca_once_value(builder, kind(None)) for _ in starts]
            with cgutils.for_range(builder, values[3]) as loop:
                offset = builder.mul(loop.index, loop.index.type(vector.lanes))
                x = emit_load(builder, values[0], offset, kind)
                for start, total in zip(starts, totals, strict=True):
                    y = builder.load(builder.gep(start, [loop.index]))
                    y = emit_splat(builder, y, vector.lanes)
                    builder.store(accumulate(builder, builder.load(total), x, y), total)
            return context.make_tuple(builder, signature.return_type, map(builder.load, totals))

        shape = types.UniTuple(types.intp, len(offsets))
        return types.UniTuple(vector, len(offsets))(tile, rows, shape, types.intp), emit

    return norms


wide_squares = tile_function(_square, simd.WIDE)
line_squares = tile_function(_square, simd.LINE)
sixteen_squares = tile_function(_square, lanes=16)
wide_manhattan = tile_function(_add_absolute, simd.WIDE)
wide_chebyshev = tile_function(_max_absolute, simd.WIDE)
line_manhattan = tile_function(_add_absolute, simd.LINE)
line_chebyshev = tile_function(_max_absolute, simd.LINE)


@helper
def minkowski(tile: Any, row: Any, d: int, reach: Any, p: float) -> Any:
    """From the Chebyshev norms `reach`, for a tile of as many lanes."""
    total = simd.fill(reach, 0)
    for f in range(d):
        size = simd.absolute(simd.load_like(tile, f * simd.lanes_of(reach), reach) - row[f])
        total = total + simd.where(size > 0, exp(log(size / reach) * p), 0)
    return simd.where(reach > 0, reach * exp(log(total) / p), 0)


@helper
def panel_norms(tile: Any, rows: Any, offsets: Any, d: int, norm: int, p: float, out: Any) -> None:
    """Store `PANEL` wide vectors of any `Norm` at `out`, one per offset."""
    lanes = simd.wide_lanes(tile)
    if norm == Norm.SQUARED:
        totals = wide_squares(tile, rows, offsets, d)
    elif norm == Norm.MANHATTAN:
        totals = wide_manhattan(tile, rows, offsets, d)
    else:
        totals = wide_chebyshev(tile, rows, offsets, d)
    simd.store(out, 0, totals[0])
    simd.store(out, lanes, totals[1])
    simd.store(out, 2 * lanes, totals[2])
    simd.store(out, 3 * lanes, totals[3])
    if norm == Norm.MINKOWSKI:
        for j in range(PANEL):
            reach = simd.load_wide(out, j * lanes)
            simd.store(out, j * lanes, minkowski(tile, simd.advance(rows, offsets[j]), d, reach, p))


@helper
def panel_offsets(first: int, count: int, step: int) -> Any:
    """Where rows `first` to ``first + PANEL`` start; past `count`, the last row repeats."""
    last = count - 1
    return (
        first * step,
        min(first + 1, last) * step,
        min(first + 2, last) * step,
        min(first + 3, last) * step,
    )


@helper
def finished(norms: Any, finish: int, parameter: float) -> Any:
    """Apply a `Finish` to a vector of norms."""
    if finish == Finish.ROOT:
        return simd.sqrt(norms)
    if finish == Finish.HALF:
        return norms * 0.5
    if finish == Finish.GAUSSIAN:
        return exp(norms * -parameter)
    return norms


@helper
def upper_bound(squared: Any, margins: Any) -> Any:
    """A bound on the distance behind a computed square; see `backends.bounds`."""
    return simd.sqrt(squared) * margins[GROW] + margins[FLOOR]


@helper
def lower_bound(squared: Any, margins: Any) -> Any:
    return simd.sqrt(squared) * margins[SHRINK] - margins[FLOOR]
