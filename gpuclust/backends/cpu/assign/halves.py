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

A row that fails is first tried by its code, ``x - o`` rounded to one byte a feature, whose h is off
by at most the length of that rounding. Then the row itself is read, and the few that are still
within their doubt are settled by the defining distance.
"""

from typing import Any

import numpy as np

from gpuclust.backends.bounds import DOWN, FLOOR, GROW, bound_memory, margins
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.assign.route import Route
from gpuclust.backends.cpu.read import BUFFER, N_FEATURES, read_listed, source_of
from gpuclust.backends.cpu.tiles import upper_bound
from gpuclust.backends.records import Points, SumGrid
from gpuclust.host import workspace
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import round_up, scratch

# The rows of a plane. The last holds numbers: b, bounds on |Δn|, |Δb| and on the centres' distance
# from the origin, and the doubt's factors of R², R and 1.
ORIGIN, NORMAL, FIRST, SECOND, NUMBERS = range(5)
OFFSET, TURN, SLIDE, REACH, PER_SQUARE, PER_LENGTH, LEAST_DOUBT = range(7)
RADIUS, CLEARANCE, CODE_STEP, CODE_ERROR = range(4)  # what is kept for each row
LONGEST_NORMAL = 1.0625  # as rounded, even where squares underflow
STRETCH_VALUES = 2**21  # between calls; rows that move are summed while the cache holds them
LATER_COST = 0.15  # cycles for a value, after the first pass
AHEAD = 8  # listed rows whose codes are prefetched
LEAST_FEATURES, LEAST_BYTES = 128, 2**20  # with less, reading the rows is no bottleneck


def pays(points: Points) -> bool:
    (n, d), n_bytes = points.data.shape, points.data.nbytes
    is_wide = d >= LEAST_FEATURES and n_bytes >= LEAST_BYTES and points.data.itemsize >= 4
    return is_wide and bound_memory(n_bytes, n) >= n_bytes / 3


class HalvesAssigner(Route):
    def __init__(self, points: Points, weights: np.ndarray | None, grid: SumGrid) -> None:
        super().__init__(points, weights, 2, grid)
        (n, d), dtype = points.data.shape, points.dtype
        self._margins, self._is_first = margins(dtype, d), True
        self._width = width = round_up(d, 16)
        self._plane = scratch((NUMBERS + 1) * width, dtype).reshape(-1, width)
        self.stretch = round_up(STRETCH_VALUES // width + 1, 64)
        codes = scratch(n * width, np.int8)
        kept = workspace.zeros((4, round_up(n, 16)), dtype)
        self._state = source_of(points), self._margins, self._plane, kept, codes, self.labels

    def assign(self, centres: np.ndarray) -> None:
        _move_plane(centres, self._is_first, self._margins, self._plane)
        self.sweep(self._width * (2 if self._is_first else LATER_COST))
        self._is_first = False

    def buffers(self) -> Any:
        rows = scratch(max(BUFFER // self._width, 4) * self._width, self.points.dtype)
        return rows, np.empty(self.stretch + 16, np.int64)

    def relabel(self, start: int, stop: int, buffers: Any) -> None:
        _relabel(start, stop, self._is_first, *self._state, *buffers)


@kernel
def _move_plane(centres: Any, is_first: bool, margins: Any, plane: Any) -> None:
    d, numbers, square, near, far = centres.shape[1], plane[NUMBERS], 0.0, 0.0, 0.0
    for f in range(d):
        plane[FIRST, f], plane[SECOND, f] = centres[0, f], centres[1, f]
        first, second = np.float64(centres[0, f]), np.float64(centres[1, f])
        if is_first:
            plane[ORIGIN, f] = (first + second) / 2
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
def _doubt(radius: Any, numbers: Any) -> Any:
    """Infinite or NaN wherever a squared distance might overflow."""
    reach = radius + numbers[REACH]
    return reach * reach * numbers[PER_SQUARE] + reach * numbers[PER_LENGTH] + numbers[LEAST_DOUBT]


@helper
def _row_of(table: Any, row: int) -> Any:
    return simd.advance(simd.pointer(table), row * table.shape[1])


@helper
def _loosen(start: int, stop: int, plane: Any, margins: Any, kept: Any, listed: Any) -> int:
    """List the rows whose clearance the plane's move has used up."""
    radii, clearances = _row_of(kept, RADIUS), _row_of(kept, CLEARANCE)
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
def _try_codes(
    listed: Any, count: int, width: int, plane: Any, kept: Any, codes: Any, labels: Any
) -> int:
    """Strike off the listed rows whose codes prove their labels."""
    normal, numbers, n_left = _row_of(plane, NORMAL), _row_of(plane, NUMBERS), 0
    lanes = simd.line_lanes(normal)
    for at in range(count):
        row, coming = listed[at], listed[min(at + AHEAD, count - 1)]
        for f in range(0, width, simd.LINE):
            simd.prefetch(codes, coming * width + f)
        along = simd.fill(simd.load_line(normal, 0), 0)
        for f in range(0, width, lanes):
            code = simd.convert(simd.load_like(codes, row * width + f, along), normal)
            along = simd.fma(code, simd.load_line(normal, f), along)
        side = simd.lane_sum(along) * _row_of(kept, CODE_STEP)[row] + numbers[OFFSET]
        doubt = _doubt(_row_of(kept, RADIUS)[row], numbers) + _row_of(kept, CODE_ERROR)[row]
        clearance = side * simd.fill(side, 2 * labels[row] - 1) - doubt
        _row_of(kept, CLEARANCE)[row], listed[n_left] = clearance, row
        n_left += not clearance > 0
    return n_left


@helper
def _encode(x: Any, row: int, d: int, origin: Any, margins: Any, kept: Any, code: Any) -> None:
    lanes = simd.line_lanes(x)
    largest = square = error = simd.fill(simd.load_line(x, 0), 0)
    for f in range(0, d, lanes):
        y = simd.load_line(x, f) - simd.load_line(origin, f)
        largest, square = simd.maximum(largest, simd.absolute(y)), simd.fma(y, y, square)
    step = simd.maximum(simd.highest(largest), margins[FLOOR]) / simd.fill(x[0], 127)
    inverse = simd.fill(step, 1) / step
    for f in range(0, d, lanes):
        y = simd.load_line(x, f) - simd.load_line(origin, f)
        whole = simd.rint(y * inverse)
        simd.store(code, f, simd.convert(whole, code))
        lost = simd.fma(whole, -step, y)
        error = simd.fma(lost, lost, error)
    _row_of(kept, RADIUS)[row] = upper_bound(simd.lane_sum(square), margins)
    _row_of(kept, CODE_STEP)[row] = step
    _row_of(kept, CODE_ERROR)[row] = upper_bound(simd.lane_sum(error), margins) * LONGEST_NORMAL


@helper
def _label(x: Any, row: int, d: int, plane: Any, kept: Any) -> bool:
    origin, normal = _row_of(plane, ORIGIN), _row_of(plane, NORMAL)
    numbers, along = _row_of(plane, NUMBERS), simd.fill(simd.load_line(x, 0), 0)
    for f in range(0, d, simd.line_lanes(x)):
        y = simd.load_line(x, f) - simd.load_line(origin, f)
        along = simd.fma(y, simd.load_line(normal, f), along)
    side = simd.lane_sum(along) + numbers[OFFSET]
    clearance = abs(side) - _doubt(_row_of(kept, RADIUS)[row], numbers)
    _row_of(kept, CLEARANCE)[row] = clearance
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
    is_first: bool,
    source: Any,
    all_margins: Any,
    plane: Any,
    kept: Any,
    all_codes: Any,
    all_labels: Any,
    row_buffer: Any,
    list_buffer: Any,
) -> None:
    """Past their features, rows, codes and the plane are padded with zeros."""
    d, width, margins = source[N_FEATURES], plane.shape[1], simd.pointer(all_margins)
    codes, labels = simd.pointer(all_codes), simd.pointer(all_labels)
    rows, listed = simd.pointer(row_buffer), simd.pointer(list_buffer)
    count, batch = _loosen(start, stop, plane, margins, kept, listed), len(row_buffer) // width
    if not is_first:
        count = _try_codes(listed, count, width, plane, kept, codes, labels)
    for at in range(0, count, batch):
        read_listed(source, simd.advance(listed, at), min(batch, count - at), rows, width, 1)
        for i in range(min(batch, count - at)):
            row, x = listed[at + i], simd.advance(rows, i * width)
            if is_first:
                code = simd.advance(codes, row * width)
                _encode(x, row, d, _row_of(plane, ORIGIN), margins, kept, code)
            labels[row] = _label(x, row, d, plane, kept)
