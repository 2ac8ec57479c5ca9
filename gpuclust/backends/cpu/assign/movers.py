"""Assignment for many centres: rows are compared with those that have moved most.

One lower bound per row falls by the largest move of any centre, so a single jump voids them all.
Measuring the distance to the few fast centres lets it fall by the largest move of the others.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.bounds import DOWN, UP
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.assign.hamerly import HamerlyAssigner
from gpuclust.backends.cpu.assign.scan import Labelling, Scan
from gpuclust.backends.cpu.nearest import ALL_ROWS, row_cost, scan_centres, tile_buffer
from gpuclust.backends.cpu.read import source_of
from gpuclust.backends.cpu.tiles import PANEL, lower_bound, upper_bound
from gpuclust.backends.families.assign import Problem
from gpuclust.host.jit import kernel
from gpuclust.host.types import Floats, Indices, Int32s


class MoversAssigner(HamerlyAssigner):
    """Chooses how many centres count as movers by the cost that it expects.

    The odds that a row fails its bounds are taken to grow in proportion to how far they loosen.
    """

    def __init__(self, problem: Problem, scan: Scan) -> None:
        super().__init__(problem, scan)
        self._counts = np.arange(0, problem.n_clusters // 2, PANEL)
        self._costs = np.array([0, *(row_cost(self.points, count) for count in self._counts[1:])])
        self._failures: list[int] = []  # by stretch, in the latest pass
        self._loosening = 0.0

    def prepare(self) -> None:
        super().prepare()
        if not self.has_bounds:
            return
        drifts = self.drifts.astype(np.float64)
        order = drifts.argsort()[::-1]
        loosenings = drifts[order[self._counts]] + drifts[order[len(order) // 2]]
        failed = sum(self._failures)
        odds = (failed + 1) / (len(self.labels) - failed + 1)
        even = self._loosening / odds or loosenings[-1]  # the loosening that half the rows fail
        best = int((self._costs + self.scan.cost * loosenings / (loosenings + even)).argmin())
        self._failures, self._loosening = [], loosenings[best]
        self._movers = order[: self._counts[best]].astype(np.int32)
        self._moved = self.centres[self._movers]
        self.largest_drift = float(drifts[order[len(self._movers)]])

    def list_doubtful(self, start: int, stop: int, listed: Indices) -> int:
        if len(self._movers):
            count = self._list_past_movers(start, stop, listed)
        else:
            count = super().list_doubtful(start, stop, listed)
        self._failures.append(count)
        return count

    def _list_past_movers(self, start: int, stop: int, listed: Indices) -> int:
        rows, size = self.points[start:stop], stop - start + 16
        tile = tile_buffer(rows)
        found = np.zeros(size, np.int32), np.zeros(size, rows.dtype), np.zeros(size, rows.dtype)
        scan_centres(0, len(rows), ALL_ROWS, source_of(rows), self._moved, tile[:0], tile, *found)
        moves = self.drifts, self.largest_drift, _Measured(self._movers, *found)
        return int(_loosen(start, stop, *moves, self.margins, self.state, listed))


class _Measured(NamedTuple):
    """The movers, and the two nearest of them to each row of a stretch."""

    movers: Int32s
    nearest: Int32s  #: a position in `movers`
    bests: Floats  #: squared distances
    seconds: Floats


@kernel
def _loosen(
    start: int,
    stop: int,
    drifts: Floats,
    others_drift: float,
    measured: _Measured,
    all_margins: Floats,
    state: Labelling,
    doubtful: Indices,
) -> int:
    """As `hamerly.loosen_bounds`, but the lower bound only falls by the move of the others."""
    uppers, lowers, count = simd.pointer(state.upper), simd.pointer(state.lower), 0
    margins, labels = simd.pointer(all_margins), state.labels
    movers, nearest, bests, seconds = measured
    for first in range(start, stop, simd.line_lanes(uppers)):
        upper, lower = simd.load_line(uppers, first), simd.load_line(lowers, first)
        own = simd.load_like(simd.pointer(labels), first, upper)
        mover = simd.load_like(simd.pointer(nearest), first - start, upper)
        best = simd.load_line(simd.pointer(bests), first - start)
        second = simd.load_line(simd.pointer(seconds), first - start)
        is_own = own == simd.gather(simd.pointer(movers), mover)
        upper = (upper + simd.gather(simd.pointer(drifts), own)) * margins[UP]
        upper = simd.where(is_own, upper_bound(best, margins), upper)
        rival = lower_bound(simd.where(is_own, second, best), margins)
        lower = simd.minimum((lower - others_drift) * margins[DOWN], rival)
        simd.store(uppers, first, upper)
        simd.store(lowers, first, lower)
        bits = simd.mask_bits((upper >= lower) & (simd.lane_numbers(upper) < min(stop - first, 64)))
        count += simd.append_lanes(simd.advance(simd.pointer(doubtful), count), bits, first, upper)
    return count
