"""The costs of one tile of rows, which holds a row in each lane of a wide vector.

Bound by arithmetic: three operations a feature in the diagonal form, and about d / 2 FMAs a
feature in the triangular one.
"""

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.families.mixture import CENTRE, COLUMNS, OFFSET, SCALE
from gpuclust.host.jit import helper


@helper
def diagonal_squares(
    tile: Pointer, d: int, a: Pointer, b: Pointer, width: int
) -> tuple[Vector, ...]:
    """Two components at a time, so that enough sums are in flight."""
    centre, scale, offset = CENTRE * width, SCALE * width, OFFSET * width
    first = second = simd.fill(simd.load_wide(tile, 0), 0)
    for f in range(d):
        x = simd.load_wide(tile, f * simd.wide_lanes(tile))
        y = simd.fma(x - a[centre + f], a[scale + f], a[offset + f])
        first = simd.fma(y, y, first)
        y = simd.fma(x - b[centre + f], b[scale + f], b[offset + f])
        second = simd.fma(y, y, second)
    return first, second


@helper
def _four_columns(
    tile: Pointer, d: int, vectors: Pointer, width: int, factor: Pointer, j: int
) -> tuple[Vector, ...]:
    centre = simd.advance(vectors, CENTRE * width)
    offset = simd.advance(vectors, OFFSET * width + j)
    panel = simd.advance(factor, (j & -COLUMNS) * d + (j & (COLUMNS - 1)))
    like = simd.load_wide(tile, 0)
    y0, y1 = simd.fill(like, offset[0]), simd.fill(like, offset[1])
    y2, y3 = simd.fill(like, offset[2]), simd.fill(like, offset[3])
    for f in range(min(j + 4, d)):
        t = simd.load_wide(tile, f * simd.wide_lanes(tile)) - centre[f]
        y0 = simd.fma(t, panel[f * COLUMNS], y0)
        y1 = simd.fma(t, panel[f * COLUMNS + 1], y1)
        y2 = simd.fma(t, panel[f * COLUMNS + 2], y2)
        y3 = simd.fma(t, panel[f * COLUMNS + 3], y3)
    return y0, y1, y2, y3


@helper
def triangular_squares(
    tile: Pointer, d: int, vectors: Pointer, width: int, factor: Pointer
) -> Vector:
    total = simd.fill(simd.load_wide(tile, 0), 0)
    for j in range(0, d, 4):
        y0, y1, y2, y3 = _four_columns(tile, d, vectors, width, factor, j)
        total = simd.fma(y3, y3, simd.fma(y2, y2, simd.fma(y1, y1, simd.fma(y0, y0, total))))
    return total


@helper
def whiten(tile: Pointer, d: int, vectors: Pointer, width: int, factor: Pointer) -> None:
    """In place, from the last columns down: a column needs no feature past its own."""
    lanes = simd.wide_lanes(tile)
    for j in range((d - 1) & -4, -1, -4):
        y0, y1, y2, y3 = _four_columns(tile, d, vectors, width, factor, j)
        simd.store(tile, j * lanes, y0)
        simd.store(tile, (j + 1) * lanes, y1)
        simd.store(tile, (j + 2) * lanes, y2)
        simd.store(tile, (j + 3) * lanes, y3)
