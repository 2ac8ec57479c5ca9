"""Assignment to two centres among many features, where reading the rows is the whole cost.

A row's signed distance from the plane between the centres is one dot product, which may be summed
in any order. With o a fixed origin, n the plane's unit normal and r = |x - o|, it is
``h = (x - o)·n + b``. When the plane moves, h changes by at most ``r·|Δn| + |Δb|``. So each row
keeps r and a lower bound on |h|, its clearance, and is looked at again only when that is used up.

With L the distance between the centres, the two squared distances differ by 2·L·h. With R at least
the distance to either centre, each is computed to within ``e·R²/2 + floor²/16``, where e is the
relative error of `backends.bounds`. And h itself, with n and b as rounded, is computed to within
``2·e·R + floor``. So the sign of h is the label wherever |h| exceeds the row's doubt,

    (e·R² + floor²) / L + 4·e·R + floor.

A row that fails is first tried by its codes, one byte a feature (`backends.quantised`), whose h
is off by at most the length of their rounding. Then the row itself is read, and the few that are
still within their doubt are settled by the defining distance.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.bounds import DOWN, FLOOR, GROW, bound_memory, margins
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.assign.hamerly import Buffers
from gpuclust.backends.cpu.assign.passes import PassRunner
from gpuclust.backends.cpu.quantise import precision_of, quantise
from gpuclust.backends.cpu.read import BUFFER, N_FEATURES, read, read_listed, source_of
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.families.assign import Problem
from gpuclust.backends.quantised import ERROR, SQUARE, STEP, UNCLAMPED, Quantiser, example_rows
from gpuclust.backends.records import Points
from gpuclust.host import workspace
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import round_up, scratch
from gpuclust.host.types import Floats, Int64s, Integers, Labels

# The rows of a plane. The last holds numbers: b, bounds on |Δn|, |Δb| and on the centres' distance
# from the origin, and the doubt's factors of R², R and 1.
ORIGIN, NORMAL, FIRST, SECOND, NUMBERS = range(5)
OFFSET, TURN, SLIDE, REACH, PER_SQUARE, PER_LENGTH, LEAST_DOUBT = range(7)
LONGEST_NORMAL = 1.0625  # as rounded, even where squares underflow
STRETCH_VALUES = 2**21  # between calls; rows that move are summed while the cache holds them
LATER_COST = 0.15  # cycles for a value, after the first pass
AHEAD = 8  # listed rows whose codes are prefetched
LEAST_FEATURES, LEAST_BYTES = 128, 2**20  # with less, reading the rows is no bottleneck


def pays(points: Points) -> bool:
    (n, d), n_bytes = points.data.shape, points.data.nbytes
    is_wide = d >= LEAST_FEATURES and n_bytes >= LEAST_BYTES and points.data.itemsize >= 4
    return is_wide and bound_memory(n_bytes, n) >= n_bytes / 3


class Kept(NamedTuple):
    """What is kept for each row."""

    radii: Floats
    clearances: Floats
    codes: Integers
    code_steps: Floats
    code_errors: Floats
    labels: Labels


class BisectorAssigner(PassRunner[Buffers]):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        points = problem.points
        (n, d), dtype = points.data.shape, points.dtype
        self._source, self._margins = source_of(points), margins(dtype, d)
        quantiser = Quantiser.around(read(points[example_rows(n)]), precision_of(np.int8))
        codes, terms = quantise(points, quantiser, np.int8)
        self._width = width = codes.shape[1]
        self._plane = scratch((NUMBERS + 1) * width, dtype).reshape(-1, width)
        self._plane[ORIGIN, :d] = quantiser.origin
        self.stretch = round_up(STRETCH_VALUES // width + 1, 64)
        radii, clearances, steps, errors = workspace.zeros((4, round_up(n, 16)), dtype)
        step, square, error = (terms[:, at].astype(np.float64) for at in (STEP, SQUARE, ERROR))
        radius = np.where(square < UNCLAMPED, np.sqrt(square) * 1.001 + error, np.inf)
        radii[:n], steps[:n] = radius / quantiser.scale, step / quantiser.scale
        errors[:n] = error * LONGEST_NORMAL / quantiser.scale
        self._kept = Kept(radii, clearances, codes, steps, errors, self.labels)
        self._cost = 2.0 * width  # the first pass adds up every row

    def assign(self, centres: Floats) -> None:
        _move_plane(centres, self._margins, self._plane)
        self.run_pass(self._cost)
        self._cost = LATER_COST * self._width

    def buffers(self) -> Buffers:
        rows = scratch(max(BUFFER // self._width, 4) * self._width, self.points.dtype)
        return Buffers(np.empty(self.stretch + 16, np.int64), rows)

    def relabel(self, start: int, stop: int, buffers: Buffers) -> None:
        _relabel(start, stop, self._source, self._margins, self._plane, self._kept, buffers)


@kernel
def _move_plane(centres: Floats, margins: Floats, plane: Floats) -> None:
    d, numbers, square, near, far = centres.shape[1], plane[NUMBERS], 0.0, 0.0, 0.0
    for f in range(d):
        plane[FIRST, f], plane[SECOND, f] = centres[0, f], centres[1, f]
        first, second = np.float64(centres[0, f]), np.float64(centres[1, f])
        square += (second - first) * (second - first)
        first, second = first - plane[ORIGIN, f], second - plane[ORIGIN, f]
        near, far = near + first * first, far + second * second
    grow, floor = np.float64(margins[GROW]), np.float64(margins[FLOOR])
    inverse = 1 / np.sqrt(square) if np.sqrt(square) > floor else 0.0
    offset = turn = 0.0
    for f in range(d):
        first, second = np.float64(centres[0, f]), np.float64(centres[1, f])
        former, plane[NORMAL, f] = np.float64(plane[NORMAL, f]), (second - first) * inverse
        offset -= ((first - plane[ORIGIN, f]) + (second - plane[ORIGIN, f])) * plane[NORMAL, f]
        turn += (plane[NORMAL, f] - former) * (plane[NORMAL, f] - former)
    former, numbers[OFFSET] = np.float64(numbers[OFFSET]), offset / 2
    numbers[TURN] = np.sqrt(turn) * grow + floor
    numbers[SLIDE] = abs(numbers[OFFSET] - former) * grow + floor
    numbers[REACH] = np.sqrt(max(near, far)) * grow + floor
    numbers[PER_SQUARE], numbers[PER_LENGTH] = (grow - 1) * inverse, 4 * (grow - 1)
    numbers[LEAST_DOUBT] = floor * inverse * floor + floor if inverse else np.inf


@helper
def _doubt(radius: Vector, numbers: Pointer) -> Vector:
    """Infinite or NaN wherever a squared distance might overflow."""
    reach = radius + numbers[REACH]
    return reach * reach * numbers[PER_SQUARE] + reach * numbers[PER_LENGTH] + numbers[LEAST_DOUBT]


@helper
def _row_of(table: Floats, row: int) -> Pointer:
    return simd.advance(simd.pointer(table), row * table.shape[1])


@helper
def _loosen(
    start: int, stop: int, plane: Floats, margins: Pointer, kept: Kept, listed: Pointer
) -> int:
    """List the rows whose clearance the plane's move has used up."""
    radii, clearances = simd.pointer(kept.radii), simd.pointer(kept.clearances)
    numbers, lanes, count = _row_of(plane, NUMBERS), simd.line_lanes(radii), 0
    for first in range(start, stop, lanes):
        radius = simd.load_line(radii, first)
        loss = radius * numbers[TURN] + numbers[SLIDE]
        clearance = (simd.load_line(clearances, first) - loss) * margins[DOWN]
        simd.store(clearances, first, clearance)
        bits = ~simd.mask_bits(clearance > _doubt(radius, numbers))
        bits &= (1 << min(lanes, stop - first)) - 1
        count += simd.append_lanes(simd.advance(listed, count), bits, first, radius)
    return count


@helper
def _try_codes(listed: Pointer, count: int, plane: Floats, kept: Kept) -> int:
    """Label the listed rows by their codes. Keep listed, and count, those that are not proved."""
    normal, numbers, n_left = _row_of(plane, NORMAL), _row_of(plane, NUMBERS), 0
    codes, width = simd.pointer(kept.codes), plane.shape[1]
    lanes = simd.line_lanes(normal)
    for at in range(count):
        row, coming = listed[at], listed[min(at + AHEAD, count - 1)]
        for f in range(0, width, simd.LINE):
            simd.prefetch(codes, coming * width + f)
        along = simd.fill(simd.load_line(normal, 0), 0)
        for f in range(0, width, lanes):
            code = simd.convert(simd.load_like(codes, row * width + f, along), normal)
            along = simd.fma(code, simd.load_line(normal, f), along)
        side = simd.lane_sum(along) * simd.pointer(kept.code_steps)[row] + numbers[OFFSET]
        doubt = _doubt(simd.pointer(kept.radii)[row], numbers) + simd.pointer(kept.code_errors)[row]
        clearance, simd.pointer(kept.labels)[row] = abs(side) - doubt, side > 0
        simd.pointer(kept.clearances)[row], listed[n_left] = clearance, row
        n_left += not clearance > 0
    return n_left


@helper
def _label(x: Pointer, row: int, d: int, plane: Floats, kept: Kept) -> bool:
    origin, normal = _row_of(plane, ORIGIN), _row_of(plane, NORMAL)
    numbers, along = _row_of(plane, NUMBERS), simd.fill(simd.load_line(x, 0), 0)
    for f in range(0, d, simd.line_lanes(x)):
        y = simd.load_line(x, f) - simd.load_line(origin, f)
        along = simd.fma(y, simd.load_line(normal, f), along)
    side = simd.lane_sum(along) + numbers[OFFSET]
    clearance = abs(side) - _doubt(simd.pointer(kept.radii)[row], numbers)
    simd.pointer(kept.clearances)[row] = clearance
    if clearance > 0:
        return side > 0
    first, second = _row_of(plane, FIRST), _row_of(plane, SECOND)
    near = far = simd.fill(side, 0)
    for f in range(d):
        near = simd.fma(x[f] - first[f], x[f] - first[f], near)
        far = simd.fma(x[f] - second[f], x[f] - second[f], far)
    return far < near


@kernel
def _relabel(
    start: int,
    stop: int,
    source: Int64s,
    margins: Floats,
    plane: Floats,
    kept: Kept,
    buffers: Buffers,
) -> None:
    """Past their features, rows, codes and the plane are padded with zeros."""
    d, width = source[N_FEATURES], plane.shape[1]
    rows, listed, batch = (
        simd.pointer(buffers.tile),
        simd.pointer(buffers.listed),
        len(buffers.tile) // width,
    )
    count = _loosen(start, stop, plane, simd.pointer(margins), kept, listed)
    count = _try_codes(listed, count, plane, kept)
    for at in range(0, count, batch):
        read_listed(source, simd.advance(listed, at), min(batch, count - at), rows, width, 1)
        for i in range(min(batch, count - at)):
            row = listed[at + i]
            kept.labels[row] = _label(simd.advance(rows, i * width), row, d, plane, kept)
