"""Assignment with one lower bound per row (Hamerly's), and what the other routes build on."""

from typing import Any

import numpy as np

from gpuclust.backends import workspace
from gpuclust.backends.bounds import DOWN, UP, margins
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.nearest import ALL_ROWS, row_cost, scan_centres, tile_buffers
from gpuclust.backends.cpu.read import source_of
from gpuclust.backends.cpu.sums import RunningSums
from gpuclust.backends.cpu.threads import Chunks, is_shared, parallel, round_up
from gpuclust.backends.cpu.tiles import upper_bound
from gpuclust.backends.records import Points, SumGrid
from gpuclust.jit import kernel

STRETCH = 16_384  # rows whose state stays in cache from the bounds test to the sums
WORTH_BOUNDS = 10_000  # cycles for a scan of all rows: below this, a call costs more than it saves


class WholeAssigner:
    def __init__(
        self, points: Points, weights: np.ndarray | None, n_clusters: int, grid: SumGrid | None
    ) -> None:
        """Without a grid there are labels, but no sums."""
        self.points, self.source = points, source_of(points)
        self.margins = margins(points.dtype, points.n_features)
        padded = round_up(len(points), 16)  # whole vectors
        self.upper, self.lower = workspace.zeros((2, padded), points.dtype)
        self.labels = workspace.zeros(padded, np.int32)[: len(points)]
        self.centres = workspace.zeros((n_clusters, points.n_features), points.dtype)
        self.drifts = np.zeros(n_clusters, points.dtype)  #: how far each centre has just moved
        self.largest_drift = points.dtype.type(0)
        self.has_bounds = False
        self.cost = row_cost(points.n_features, n_clusters)
        self._running = RunningSums(points, weights, n_clusters, grid) if grid else None
        self._spare: list[Any] = []
        self.sums = self._running.table if self._running else None

    def assign(self, centres: np.ndarray) -> None:
        n = len(self.labels)
        if n * self.cost < WORTH_BOUNDS:
            self.has_bounds = False
        largest = _follow(centres, self.centres, self.margins, self.drifts)
        self.largest_drift = self.drifts[largest]
        self.prepare()
        cost = 3 + self.cost / 4 if self.has_bounds else self.cost + 10
        alone = not is_shared(n, cost)

        def worker(chunks: Chunks) -> None:
            try:
                buffers = self._spare.pop()
            except IndexError:
                buffers = self.buffers()
            for start, stop in chunks:
                for first in range(start, stop, STRETCH):
                    last = min(first + STRETCH, stop)
                    self.relabel(first, last, buffers)
                    if self._running:
                        self._running.update(first, last, self.labels, alone)
            self._spare.append(buffers)

        parallel(worker, n, cost)
        self.has_bounds = True
        if workspace.current().is_limited:  # every shard would hold scratch for every thread
            self._spare.clear()
            if self._running:
                self._running.spare.clear()

    def prepare(self) -> None:
        """Derive what a route needs from the new centres."""

    def buffers(self) -> Any:
        """One thread's scratch."""
        return np.empty(min(STRETCH, len(self.upper)) + 16, np.int64), tile_buffers(self.points)

    def relabel(self, start: int, stop: int, buffers: Any) -> None:
        listed, tiles = buffers
        if self.has_bounds:
            start, stop = 0, self.list_doubtful(start, stop, listed)
        else:
            listed = ALL_ROWS
        state = self.labels, self.upper, self.lower
        scan_centres(start, stop, listed, self.source, self.centres, self.margins, *tiles, *state)

    def list_doubtful(self, start: int, stop: int, listed: np.ndarray) -> int:
        """Loosen the rows' bounds, and list the rows whose label they no longer prove."""
        state, nothing = (self.labels, self.upper, self.lower), self.drifts[:0]
        moves = self.drifts, self.largest_drift, nothing, nothing
        return int(loosen_bounds(start, stop, *moves, self.margins, *state, listed))


@kernel
def _follow(centres: Any, copy: Any, margins: Any, drifts: Any) -> int:
    """Update the copy, bound each centre's move, and return the centre that moved most."""
    new, old, (k, d), largest = simd.pointer(centres), simd.pointer(copy), copy.shape, 0
    for j in range(k):
        total = simd.fill(old[0], 0)
        for f in range(j * d, (j + 1) * d):
            total = simd.fma(new[f] - old[f], new[f] - old[f], total)
            old[f] = new[f]
        drifts[j] = upper_bound(total, simd.pointer(margins))
        if drifts[j] > drifts[largest]:
            largest = j
    return largest


@kernel
def loosen_bounds(
    start: int,
    stop: int,
    drifts: Any,
    largest_drift: float,
    near_drifts: Any,
    clearances: Any,
    margins: Any,
    labels: Any,
    all_upper: Any,
    all_lower: Any,
    doubtful: Any,
) -> int:
    """With neighbourhoods, only a centre's neighbours count: the rest lie beyond its clearance."""
    uppers, lowers, listed = (
        simd.pointer(all_upper),
        simd.pointer(all_lower),
        simd.pointer(doubtful),
    )
    up, down, count = margins[UP], margins[DOWN], 0
    for first in range(start, stop, simd.line_lanes(uppers)):
        upper, lower = simd.load_line(uppers, first), simd.load_line(lowers, first)
        own = simd.load_like(simd.pointer(labels), first, upper)
        upper = (upper + simd.gather(simd.pointer(drifts), own)) * up
        if len(clearances):
            lower = lower - simd.gather(simd.pointer(near_drifts), own)
            lower = simd.minimum(lower, simd.gather(simd.pointer(clearances), own) - upper) * down
        else:
            lower = (lower - largest_drift) * down
        simd.store(uppers, first, upper)
        simd.store(lowers, first, lower)
        bits = simd.mask_bits((upper >= lower) & (simd.lane_numbers(upper) < min(stop - first, 64)))
        count += simd.append_lanes(simd.advance(listed, count), bits, first, upper)
    return count
