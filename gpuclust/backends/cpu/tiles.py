"""The defining distance, on register tiles.

One side is stored by feature with a point in each lane; the other side's coordinates are broadcast
from ordinary rows. Each lane adds its own pair's terms in feature order, so the shape of a tile
never shows in a result. The loop is bound by arithmetic: a subtraction and an FMA per term.
"""

from gpuclust.backends.bounds import FLOOR, GROW, SHRINK
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import (
    add_absolute,
    add_square,
    arc,
    exp,
    log,
    max_absolute,
    tile_function,
)
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.records import Finish, Norm
from gpuclust.host.jit import helper

PANEL = 4  #: rows broadcast against a wide vector: enough independent sums to hide FMA latency


wide_squares = tile_function(add_square, simd.WIDE)
line_squares = tile_function(add_square, simd.LINE)
sixteen_squares = tile_function(add_square, lanes=16)
wide_manhattan = tile_function(add_absolute, simd.WIDE)
wide_chebyshev = tile_function(max_absolute, simd.WIDE)


@helper
def minkowski(tile: Pointer, row: Pointer, d: int, reach: Vector, p: float) -> Vector:
    """From the Chebyshev norms `reach`, for a tile of as many lanes."""
    total = simd.fill(reach, 0)
    for f in range(d):
        size = simd.absolute(simd.load_like(tile, f * simd.lanes_of(reach), reach) - row[f])
        total = total + simd.where(size > 0, exp(log(size / reach) * p), 0)
    return simd.where(reach > 0, reach * exp(log(total) / p), 0)


@helper
def panel_norms(
    tile: Pointer,
    rows: Pointer,
    offsets: tuple[int, ...],
    d: int,
    norm: int,
    p: float,
    out: Pointer,
) -> None:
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
def panel_offsets(first: int, count: int, step: int) -> tuple[int, int, int, int]:
    """Where rows `first` to ``first + PANEL`` start; past `count`, the last row repeats."""
    last = count - 1
    return (
        first * step,
        min(first + 1, last) * step,
        min(first + 2, last) * step,
        min(first + 3, last) * step,
    )


@helper
def finished(norms: Vector, finish: int, parameter: float) -> Vector:
    """Apply a `Finish` to a vector of norms."""
    if finish == Finish.ROOT:
        return simd.sqrt(norms)
    if finish == Finish.HALF:
        return simd.fill(norms, 0.5) * norms
    if finish == Finish.GAUSSIAN:
        return exp(norms * -parameter)
    return arc(norms) if finish == Finish.ARC else norms


@helper
def lengths(norms: Vector, norm: int, in_arcs: bool) -> Vector:
    """Return the distances that average linkage adds up."""
    if norm != Norm.SQUARED:
        return norms
    return arc(norms) if in_arcs else simd.sqrt(norms)


@helper
def upper_bound(squared: Vector, margins: Pointer) -> Vector:
    """A bound on the distance behind a computed square; see `backends.bounds`."""
    return simd.sqrt(squared) * margins[GROW] + margins[FLOOR]


@helper
def lower_bound(squared: Vector, margins: Pointer) -> Vector:
    return simd.sqrt(squared) * margins[SHRINK] - margins[FLOOR]
