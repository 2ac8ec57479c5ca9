"""A screen for scans of many centres: distances between points of a 16-bit integer lattice.

The lattice covers a ball around most rows. Integer products give the distance between two lattice
points exactly, and the true one differs by no more than rounding has moved the row and the centre.

Unlike the codes of `backends.quantised`, all points share one step. So a score is an integer, and
rows are rounded as they are read, which is what makes a screen pay with only a few features.

A centre outside the ball is first pulled in to its surface. That brings it nearer to every row
inside, so lower bounds still hold. Upper bounds do not, so a row that such a centre wins stays
undecided, as does a row outside the ball.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.bounds import FLOOR, GROW, SHRINK
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.assign.scan import Labelling, Scan
from gpuclust.backends.cpu.microkernels import HAS_PAIR_PRODUCTS, lattice_function, pair_products
from gpuclust.backends.cpu.nearest import REGISTER, keep_best, read_tile, write_lanes
from gpuclust.backends.cpu.read import N_FEATURES, read, read_rows, source_of
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.records import Points
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import lasting, round_up, scratch
from gpuclust.host.types import Floats, Indices, Int32s, Int64s

RADIUS = 32_000  # in steps: a coordinate fits 16 bits, and half a squared distance 31
MOST_FEATURES = 2**16  # up to here, rounding cannot carry a vector beyond 2^15 steps
# The ball holds all probed rows but a few, with room to spare.
PROBES, STRAYS, LEEWAY = 64, 2, 1.125
SET_UP = 150_000  # cycles to place the ball
LANES, PANEL = (32, 8) if simd.AVX512 else (16, 4)  # the rows and centres that registers hold
_FAR = 2**31 - 1
_load_lanes = simd.loader(lanes=LANES)
_score_panel = lattice_function(LANES, PANEL)  # half the squared distance, less the row's share


class Lattice(NamedTuple):
    """The ball, and the centres as points of its lattice."""

    origin: Floats
    factor: float
    slack: float
    n_centres: int
    tiles: Int32s
    strays: Floats


class LatticeScan(Scan):
    """Leaves undecided rows to the defining kernel, and all rows once it has stopped paying."""

    def __init__(self, points: Points, n_clusters: int) -> None:
        super().__init__(points, n_clusters)
        self._ball = _ball_around(points)
        self._saving = 1 - self.cost / Scan.row_cost(points, n_clusters)
        self._credit = float(LANES)  # the time saved so far, in rows for the defining kernel
        # By tile of centres: half of each squared length, then the negated coordinates in pairs.
        shape = math.ceil(n_clusters / LANES), 1 + math.ceil(points.n_features / 2), LANES
        self._tiles = lasting(shape, np.int32)
        self._strays = np.zeros(len(self._tiles) * LANES, points.dtype)  # infinity if pulled in

    @staticmethod
    def row_cost(points: Points, n_clusters: int) -> float:
        d = points.n_features
        if not HAS_PAIR_PRODUCTS or d > MOST_FEATURES:
            return math.inf
        reading = 9 + d * (0.15 + points.dtype.itemsize / 12)
        setting_up = (SET_UP + d * (500 + n_clusters)) / max(len(points), 1)
        return reading + setting_up + round_up(n_clusters, PANEL) * (d + 7) / REGISTER

    def set_centres(self, centres: Floats) -> None:
        super().set_centres(centres)
        inputs = source_of(Points.of(centres)), len(centres), *self._ball
        moved = _round_centres(*inputs, self.buffer(), self._tiles, self._strays)
        allowance = slack(self.points.n_features, moved)
        self._lattice = Lattice(*self._ball, allowance, len(centres), self._tiles, self._strays)

    def buffer(self) -> Floats:
        """It serves the defining kernel too."""
        d = self.points.n_features
        return scratch(
            max(LANES * (d + self._tiles.shape[1]), simd.WIDE // 4 * d), self.points.dtype
        )

    def run(self, start: int, stop: int, listed: Indices, buffer: Floats, out: Labelling) -> None:
        if self._credit > 0:
            left, rows = np.empty(stop - start, np.int64), (start, stop, listed, self.source)
            count = _scan_lattice(*rows, self._lattice, self.margins, buffer, out, left)
            self._credit += self._saving * len(left) - count  # a race would change no result
            start, stop, listed = 0, count, left
        if start < stop:
            super().run(start, stop, listed, buffer, out)


class Ball(NamedTuple):
    origin: Floats
    factor: float  #: steps per unit of length; exact in the working precision


def _ball_around(points: Points) -> Ball:
    probes = read(points[:: max(len(points) // PROBES, 1)]).astype(np.float64)
    origin = np.sort(probes[::2], axis=0)[len(probes) // 4]
    probes -= origin
    reach = LEEWAY * math.sqrt(np.sort(np.einsum("ij,ij->i", probes, probes))[-STRAYS - 1 :][0])
    limit = math.sqrt(np.finfo(points.dtype).max)
    factor = points.dtype.type(RADIUS / min(max(reach, 1 / limit), limit))
    return Ball(origin.astype(points.dtype), float(factor))


def slack(n_features: int, moved: float) -> float:
    """In steps: the centres' largest move, the halving of squares, and lengths taken in float32."""
    return moved + 2 + (n_features + 8) * RADIUS * 2.0**-24


@helper
def _steps(tile: Pointer, origin: Pointer, factor: Vector | float, f: int) -> Vector:
    steps = (_load_lanes(tile, f * LANES) - origin[f]) * factor
    return simd.minimum(simd.maximum(steps, 1 - 2**15), 2**15 - 1)


@helper
def _round_tile(
    tile: Pointer, d: int, origin: Pointer, factor: Vector | float, pairs: Pointer
) -> tuple[Vector, Vector, Vector]:
    """Returns half of each squared length, how far it has moved, and if it is inside the ball."""
    square = error = simd.fill(_load_lanes(tile, 0), 0)
    total = simd.fill(_load_lanes(pairs, 0), 0)
    for f in range(0, d, 2):
        low = _steps(tile, origin, factor, f)
        high = _steps(tile, origin, factor, f + 1) if f + 1 < d else simd.fill(low, 0)
        square = square + simd.fma(low, low, high * high)
        first, second = simd.rint(low), simd.rint(high)
        error = error + simd.fma(low - first, low - first, (high - second) * (high - second))
        pair = simd.convert(first, np.int32) & 0xFFFF | simd.convert(second, np.int32) * 0x10000
        simd.store(pairs, f // 2 * LANES, pair)
        total = pair_products(total, pair, pair)
    return total / 2, simd.sqrt(error), square <= RADIUS * RADIUS


@kernel
def _round_centres(
    source: Int64s,
    k: int,
    origin: Floats,
    factor: float,
    buffer: Floats,
    tiles: Int32s,
    strays: Floats,
) -> float:
    d, tile, largest = source[N_FEATURES], simd.pointer(buffer), 0.0
    for first in range(0, k, LANES):
        read_rows(source, first, min(LANES, k - first), tile, 1, LANES)
        zero = simd.fill(_load_lanes(tile, 0), 0)
        square = simd.convert(zero, np.float64)
        for f in range(d):
            step = simd.convert(_load_lanes(tile, f * LANES), np.float64) - origin[f]
            square = simd.fma(step, step, square)
        scale = simd.convert(simd.minimum(RADIUS / simd.sqrt(square), factor), tile)
        simd.store(simd.pointer(strays), first, simd.where(scale < factor, np.inf, zero))
        used = simd.lane_numbers(zero) < k - first
        out = simd.advance(simd.pointer(tiles), first * tiles.shape[1])
        negated = simd.where(used, zero - scale, 0)
        pairs = simd.advance(out, LANES)
        halves, moved, _ = _round_tile(tile, d, simd.pointer(origin), negated, pairs)
        simd.store(out, 0, simd.where(used, halves, _FAR))
        largest = simd.maximum(largest, simd.highest(moved))
    return largest


@helper
def _nearest_points(pairs: Pointer, k: int, tiles: Int32s) -> tuple[Vector, Vector, Vector]:
    best = second = simd.fill(_load_lanes(pairs, 0), _FAR)
    label, length = simd.fill(best, 0), tiles.shape[1]
    for j in range(0, k, PANEL):
        panel = simd.advance(simd.pointer(tiles), (j & -LANES) * length + j % LANES)
        scores = _score_panel(pairs, panel, length - 1)
        for i in range(PANEL):
            label, best, second = keep_best(label, best, second, scores[i], j + i)
    return label, best, second


@helper
def _distance(score: Vector, half_square: Vector, like: Pointer) -> Vector:
    return simd.sqrt(simd.convert(simd.maximum(score + half_square, 0), like) * 2)


@kernel
def _scan_lattice(
    start: int,
    stop: int,
    listed: Indices,
    source: Int64s,
    lattice: Lattice,
    margins: Floats,
    buffer: Floats,
    out: Labelling,
    undecided: Indices,
) -> int:
    """As `scan_centres`. It lists the rows whose bounds overlap, and returns their number."""
    (origin, factor, slack, k, tiles, strays), (labels, uppers, lowers) = lattice, out
    d, tile, n_left = source[N_FEATURES], simd.pointer(buffer), 0
    pairs = simd.pointer_like(simd.advance(tile, d * LANES), np.int32)
    grow, shrink, floor = margins[GROW] / factor, margins[SHRINK] / factor, margins[FLOOR]
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        read_tile(source, listed, first, count, tile, 1, LANES)
        halves, moved, inside = _round_tile(tile, d, simd.pointer(origin), factor, pairs)
        label, best, second = _nearest_points(pairs, k, tiles)
        upper = (_distance(best, halves, tile) + (moved + slack)) * grow + floor
        upper = simd.where(inside, upper + simd.gather(simd.pointer(strays), label), np.inf)
        lower = (_distance(second, halves, tile) - (moved + slack)) * shrink - floor
        write_lanes(labels, listed, first, count, label, tile)
        write_lanes(uppers, listed, first, count, upper, tile)
        write_lanes(lowers, listed, first, count, lower, tile)
        bits = ~simd.mask_bits(upper < lower) & ((1 << count) - 1)
        while bits:
            at, bits = first + simd.first_bit(bits), bits & (bits - 1)
            simd.pointer(undecided)[n_left] = simd.pointer(listed)[at] if len(listed) else at
            n_left += 1
    return n_left
