"""Assignment for very few features and many centres: try the old centre's neighbours first.

`gpuclust.kmeans.assignment` describes the method.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.bounds import DOWN
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.assign.hamerly import HamerlyAssigner
from gpuclust.backends.cpu.assign.scan import Labelling, Scan
from gpuclust.backends.cpu.nearest import keep_best, no_best, row_cost
from gpuclust.backends.cpu.read import N_FEATURES, read_listed
from gpuclust.backends.cpu.tiles import line_squares, lower_bound, upper_bound
from gpuclust.backends.families.assign import Problem
from gpuclust.backends.records import Points
from gpuclust.host.jit import kernel
from gpuclust.host.threads import Chunks, parallel, round_up, scratch
from gpuclust.host.types import Floats, Indices, Int32s, Int64s

MOST_FEATURES = 4  # with more, a centre has too many neighbours to list
BATCH = 256  # rows read at once
_NO_LABEL = np.iinfo(np.int32).max


class Lists(NamedTuple):
    """Each centre's neighbourhood, which includes itself."""

    members: Int32s  #: rising
    panels: Floats  #: the members' coordinates, in lanes
    clearances: Floats
    near_drifts: Floats  #: the largest move of a member, the centre apart


def neighbours_cost(points: Points) -> float:
    """Return a row's cycles, which are about those of a scan of 200 centres."""
    return row_cost(points, 199) if points.n_features <= MOST_FEATURES else math.inf


class NeighbourhoodAssigner(HamerlyAssigner):
    def __init__(self, problem: Problem, scan: Scan) -> None:
        super().__init__(problem, scan)
        k, d, dtype = problem.n_clusters, scan.points.n_features, scan.points.dtype
        self.lanes = simd.LINE // dtype.itemsize
        size = 16 if d <= 2 else 32  # about two rings of cells around a centre
        first = np.minimum(np.arange(k), k - size)
        members = (first[:, None] + np.arange(size)).astype(np.int32)  # any start will do
        near_drifts, clearances = self.reaches = np.zeros((2, k), dtype)
        self.lists = Lists(members, scratch(k * size * d, dtype), clearances, near_drifts)

    def prepare(self) -> None:
        super().prepare()
        if not self.has_bounds:
            return
        k, d = self.centres.shape
        padded = np.full((round_up(k, self.lanes), d), np.inf, self.centres.dtype)
        padded[:k] = self.centres
        tiles = padded.reshape(-1, self.lanes, d).transpose(0, 2, 1).flatten()

        def worker(chunks: Chunks) -> None:
            inputs = self.centres, tiles, self.drifts, self.margins
            buffer = scratch(len(padded) + self.lists.members.shape[1], padded.dtype)
            for start, stop in chunks:
                _list_neighbours(start, stop, *inputs, buffer, self.lists)

        parallel(worker, k, 300 + k / 4)

    def list_doubtful(self, start: int, stop: int, listed: Indices) -> int:
        count, state = (
            super().list_doubtful(start, stop, listed),
            (self.margins, self.state, listed),
        )
        buffer = np.empty(BATCH * (self.points.n_features + 3), self.points.dtype)
        return int(
            _try_neighbours(count, self.scan.source, self.centres, self.lists, buffer, *state)
        )


@kernel
def _list_neighbours(
    start: int,
    stop: int,
    all_centres: Floats,
    tiles: Floats,
    drifts: Floats,
    margins: Floats,
    buffer: Floats,
    lists: Lists,
) -> None:
    """Repair each centre's list: while an outsider is nearer than the farthest member, swap."""
    all_members, panels, clearances, near_drifts = lists
    centres, d, size = simd.pointer(all_centres), all_centres.shape[1], all_members.shape[1]
    outside, lanes, padded = simd.pointer(buffer), simd.line_lanes(centres), len(buffer) - size
    inside = simd.advance(outside, padded)  # squared distances; a member is infinitely far outside
    for centre in range(start, stop):
        members = simd.advance(simd.pointer(all_members), centre * size)
        for at in range(0, padded, lanes):
            tile = simd.advance(simd.pointer(tiles), at * d)
            simd.store(outside, at, line_squares(tile, centres, (centre * d,), d)[0])
        farthest = 0
        for i in range(size):
            inside[i], outside[members[i]] = outside[members[i]], np.inf
            farthest = i if inside[i] > inside[farthest] else farthest
        for at in range(0, padded, lanes):
            bits = simd.mask_bits(simd.load_line(outside, at) < inside[farthest])
            while bits:
                other, bits = at + simd.first_bit(bits), bits & (bits - 1)
                if outside[other] < inside[farthest]:
                    outside[members[farthest]] = inside[farthest]
                    members[farthest], inside[farthest], outside[other] = (
                        other,
                        outside[other],
                        np.inf,
                    )
                    for i in range(size):
                        farthest = i if inside[i] > inside[farthest] else farthest
        nearest_outside = simd.load_line(outside, 0)
        for at in range(lanes, padded, lanes):
            nearest_outside = simd.minimum(nearest_outside, simd.load_line(outside, at))
        clearances[centre] = lower_bound(simd.lowest(nearest_outside), simd.pointer(margins))
        for i in range(1, size):  # in rising order, for ties
            while i and members[i] < members[i - 1]:
                members[i], members[i - 1] = members[i - 1], members[i]
                i -= 1
        panel, drift = (
            simd.advance(simd.pointer(panels), centre * size * d),
            simd.fill(inside[0], 0),
        )
        for i in range(size):
            if members[i] != centre:
                drift = simd.maximum(drift, simd.pointer(drifts)[members[i]])
            for f in range(d):
                panel[(i // lanes * d + f) * lanes + i % lanes] = centres[members[i] * d + f]
        near_drifts[centre] = drift


@kernel
def _try_neighbours(
    n_listed: int,
    source: Int64s,
    all_centres: Floats,
    lists: Lists,
    buffer: Floats,
    all_margins: Floats,
    state: Labelling,
    doubtful: Indices,
) -> int:
    """Settle the listed rows that the neighbours decide, list the others again, and count those."""
    (members, panels, clearances, _), (all_labels, upper, lower) = lists, state
    d, size, listed = source[N_FEATURES], members.shape[1], simd.pointer(doubtful)
    near, labels, margins = (
        simd.pointer(buffer),
        simd.pointer(all_labels),
        simd.pointer(all_margins),
    )
    far, reach, x = (
        simd.advance(near, BATCH),
        simd.advance(near, 2 * BATCH),
        simd.advance(near, 3 * BATCH),
    )
    lanes, n_left, centres = simd.line_lanes(x), 0, simd.pointer(all_centres)
    for first in range(0, n_listed, BATCH):
        count, rows = min(BATCH, n_listed - first), simd.advance(listed, first)
        read_listed(source, rows, count, x, d, 1)
        for i in range(count):
            own = labels[rows[i]]
            label, best_bits, second_bits = no_best(simd.load_line(near, 0))
            for at in range(own * size, (own + 1) * size, lanes):
                panel = simd.advance(simd.pointer(panels), at * d)
                squares = simd.as_bits(line_squares(panel, x, (i * d,), d)[0])
                names = simd.load_like(simd.pointer(members), at, label)
                label, best_bits, second_bits = keep_best(
                    label, best_bits, second_bits, squares, names
                )
            best, second = simd.from_bits(best_bits), simd.from_bits(second_bits)
            least = simd.lowest(best)
            winner = simd.lowest(simd.where(best == least, label, _NO_LABEL))
            total = simd.fill(least, 0)
            for f in range(d):
                step = x[i * d + f] - centres[own * d + f]
                total = simd.fma(step, step, total)
            labels[rows[i]], near[i] = winner, least
            far[i] = simd.lowest(simd.where(label == winner, second, best))
            reach[i] = simd.pointer(clearances)[own] - upper_bound(total, margins)
        for i in range(0, count, lanes):
            outer = simd.load_line(reach, i) * margins[DOWN]
            simd.store(reach, i, outer)
            simd.store(near, i, upper_bound(simd.load_line(near, i), margins))
            simd.store(far, i, simd.minimum(lower_bound(simd.load_line(far, i), margins), outer))
        for i in range(count):
            row = rows[i]
            simd.pointer(upper)[row], simd.pointer(lower)[row], listed[n_left] = (
                near[i],
                far[i],
                row,
            )
            n_left += near[i] >= reach[i]
    return n_left
