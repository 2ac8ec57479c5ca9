"""Assignment with one lower bound per row (Hamerly's), on which other routes build."""

from typing import Any

import numpy as np
from numba.extending import intrinsic

from gpuclust.backends.bounds import DOWN, UP
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.assign.route import Route
from gpuclust.backends.cpu.assign.scan import Labelling, Scan
from gpuclust.backends.cpu.nearest import ALL_ROWS
from gpuclust.backends.cpu.simd import Vector
from gpuclust.backends.cpu.tiles import upper_bound
from gpuclust.backends.records import SumGrid
from gpuclust.host import workspace
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import round_up

WORTH_BOUNDS = 10_000  # cycles for a scan of all rows: below this, a call costs more than it saves


class WholeAssigner(Route):
    def __init__(
        self, scan: Scan, weights: np.ndarray | None, n_clusters: int, grid: SumGrid
    ) -> None:
        super().__init__(scan.points, weights, n_clusters, grid)
        self.scan, self.margins = scan, scan.margins
        (n, d), dtype = self.points.data.shape, self.points.dtype
        self.upper, self.lower = workspace.zeros((2, round_up(n, 16)), dtype)
        self.state = Labelling(self.labels, self.upper, self.lower)
        self.centres = workspace.zeros((n_clusters, d), dtype)
        self.drifts = np.zeros(round_up(n_clusters, 16), dtype)  #: each centre's latest move
        self.largest_drift, self.has_bounds = 0.0, False

    def assign(self, centres: np.ndarray) -> None:
        self.largest_drift = _follow(centres, self.centres, self.margins, self.drifts)
        self.prepare()
        self.sweep(3 + self.scan.cost / 4 if self.has_bounds else self.scan.cost + 10)
        self.has_bounds = len(self.labels) * self.scan.cost >= WORTH_BOUNDS

    def prepare(self) -> None:
        """Derive what a route needs from the new centres."""
        self.scan.aim(self.centres)

    def buffers(self) -> Any:
        return np.empty(min(self.stretch, len(self.upper)) + 16, np.int64), self.scan.buffers()

    def relabel(self, start: int, stop: int, buffers: Any) -> None:
        listed, tiles = buffers
        if not self.has_bounds:
            self.scan.run(start, stop, ALL_ROWS, tiles, self.state)
        elif count := self.list_doubtful(start, stop, listed):
            self.scan.run(0, count, listed, tiles, self.state)

    def list_doubtful(self, start: int, stop: int, listed: np.ndarray) -> int:
        """Loosen the rows' bounds, and list the rows whose label they no longer prove."""
        nothing = self.drifts[:0]
        moves = self.drifts, self.largest_drift, nothing, nothing
        return int(loosen_bounds(start, stop, *moves, self.margins, *self.state, listed))


@kernel
def _follow(centres: Any, copy: Any, margins: Any, drifts: Any) -> float:
    """Update the copy, bound each centre's move, and return the largest."""
    new, old, (k, d) = simd.pointer(centres), simd.pointer(copy), copy.shape
    largest = simd.fill(old[0], 0)
    for j in range(k):
        total = simd.fill(largest, 0)
        for f in range(j * d, (j + 1) * d):
            total = simd.fma(new[f] - old[f], new[f] - old[f], total)
            old[f] = new[f]
        drifts[j] = upper_bound(total, simd.pointer(margins))
        largest = simd.maximum(largest, drifts[j])
    return largest


@intrinsic
def _look_up(_: Any, table: Any, indices: Any) -> Any:
    """``table[indices]`` for a vector `table`, which LLVM does with one permutation."""
    vector = Vector(table.dtype, indices.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = context.get_value_type(vector)(None)
        for lane in (context.get_constant(indices.dtype, i) for i in range(indices.lanes)):
            element = builder.extract_element(values[0], builder.extract_element(values[1], lane))
            result = builder.insert_element(result, element, lane)
        return result

    return vector(table, indices), emit


@helper
def _own_drifts(drifts: Any, labels: Any) -> Any:
    if len(drifts) == 16:
        return _look_up(simd.load_sixteen(simd.pointer(drifts), 0), labels)
    return simd.gather(simd.pointer(drifts), labels)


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
        upper = (upper + _own_drifts(drifts, own)) * up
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
