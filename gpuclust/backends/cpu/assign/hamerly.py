"""Assignment with one lower bound per row (Hamerly's), on which other assigners build."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.bounds import DOWN, UP
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.assign.passes import PassRunner
from gpuclust.backends.cpu.assign.scan import Labelling, Scan
from gpuclust.backends.cpu.nearest import ALL_ROWS
from gpuclust.backends.cpu.tiles import upper_bound
from gpuclust.backends.families.assign import Problem
from gpuclust.host import workspace
from gpuclust.host.jit import kernel
from gpuclust.host.threads import round_up
from gpuclust.host.types import Floats, Indices, Labels

WORTH_BOUNDS = 10_000  # cycles for a scan of all rows: below this, a call costs more than it saves


class Buffers(NamedTuple):
    listed: Indices  #: the rows that have failed their bounds
    tile: Floats


class HamerlyAssigner(PassRunner[Buffers]):
    def __init__(self, problem: Problem, scan: Scan) -> None:
        super().__init__(problem)
        n_clusters = problem.n_clusters
        self.scan, self.margins = scan, scan.margins
        (n, d), dtype = self.points.data.shape, self.points.dtype
        self.upper, self.lower = workspace.zeros((2, round_up(n, 16)), dtype)
        self.state = Labelling(self.labels, self.upper, self.lower)
        self.centres = workspace.zeros((n_clusters, d), dtype)
        self.drifts = np.zeros(n_clusters, dtype)  #: each centre's latest move
        self.largest_drift, self.has_bounds = 0.0, False
        #: With neighbourhoods, the largest move among each centre's neighbours, and its clearance.
        self.reaches = np.zeros((2, 0), dtype)

    def assign(self, centres: Floats) -> None:
        self.largest_drift = follow_centres(centres, self.centres, self.margins, self.drifts)
        self.prepare()
        self.run_pass(3 + self.scan.cost / 4 if self.has_bounds else self.scan.cost + 10)
        self.has_bounds = len(self.labels) * self.scan.cost >= WORTH_BOUNDS

    def prepare(self) -> None:
        """Derive what a pass needs from the new centres."""
        self.scan.set_centres(self.centres)

    def buffers(self) -> Buffers:
        listed = np.empty(min(self.stretch, len(self.upper)) + 16, np.int64)
        return Buffers(listed, self.scan.buffer())

    def relabel(self, start: int, stop: int, buffers: Buffers) -> None:
        listed, tiles = buffers
        if not self.has_bounds:
            self.scan.run(start, stop, ALL_ROWS, tiles, self.state)
        elif count := self.list_doubtful(start, stop, listed):
            self.scan.run(0, count, listed, tiles, self.state)

    def list_doubtful(self, start: int, stop: int, listed: Indices) -> int:
        """Loosen the rows' bounds, and list the rows whose label they no longer prove."""
        moves = self.drifts, self.largest_drift, self.reaches
        return int(loosen_bounds(start, stop, *moves, self.margins, *self.state, listed))


@kernel
def follow_centres(centres: Floats, copy: Floats, margins: Floats, drifts: Floats) -> float:
    """Update the copy, which may be padded, bound each centre's move, and return the largest."""
    (k, d), largest = centres.shape, simd.fill(margins[0], 0)
    for j in range(k):
        new = simd.advance(simd.pointer(centres), j * d)
        old = simd.advance(simd.pointer(copy), j * copy.shape[1])
        squares = simd.fill(simd.load_sixteen(old, 0), 0)
        for f in range(0, d - 15, 16):
            step = simd.load_sixteen(new, f) - simd.load_sixteen(old, f)
            squares = simd.fma(step, step, squares)
            simd.store(old, f, simd.load_sixteen(new, f))
        total = simd.lane_sum(squares)
        for f in range(d & -16, d):
            total = simd.fma(new[f] - old[f], new[f] - old[f], total)
            old[f] = new[f]
        drifts[j] = upper_bound(total, simd.pointer(margins))
        largest = simd.maximum(largest, drifts[j])
    return largest


@kernel
def loosen_bounds(
    start: int,
    stop: int,
    drifts: Floats,
    largest_drift: float,
    reaches: Floats,
    margins: Floats,
    labels: Labels,
    all_upper: Floats,
    all_lower: Floats,
    doubtful: Indices,
) -> int:
    """Loosen the rows' bounds, list those that no longer prove their label, and count them.

    It takes no records, since passing them would add a tenth to a pass over a few thousand rows.
    """
    uppers, lowers = simd.pointer(all_upper), simd.pointer(all_lower)
    listed, near_drifts = simd.pointer(doubtful), simd.pointer(reaches)
    clearances = simd.advance(near_drifts, reaches.shape[1])
    up, down, count = margins[UP], margins[DOWN], 0
    for first in range(start, stop, simd.line_lanes(uppers)):
        upper, lower = simd.load_line(uppers, first), simd.load_line(lowers, first)
        own = simd.load_like(simd.pointer(labels), first, upper)
        upper = (upper + simd.gather(simd.pointer(drifts), own)) * up
        if reaches.size:
            lower = lower - simd.gather(near_drifts, own)
            lower = simd.minimum(lower, simd.gather(clearances, own) - upper) * down
        else:
            lower = (lower - largest_drift) * down
        simd.store(uppers, first, upper)
        simd.store(lowers, first, lower)
        bits = simd.mask_bits((upper >= lower) & (simd.lane_numbers(upper) < min(stop - first, 64)))
        count += simd.append_lanes(simd.advance(listed, count), bits, first, upper)
    return count
