"""Assignment with a lower bound per group of nearby centres (as in Yinyang k-means).

A *panel* is one vector of centres, stored by feature. A group is one panel, or several where the
bounds would not fit in memory. A block of rows is read once; each group then lists the rows that
it might win, and runs them against its panels. Rows are broadcast, so a list costs no packing.

A bound is stored with its group's total drift so far added, so rows that are skipped need no write.
"""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from gpuclust.backends.bounds import DOWN, UP, bound_memory
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.assign.whole import WholeAssigner
from gpuclust.backends.cpu.read import read_listed
from gpuclust.backends.cpu.threads import round_up, scratch
from gpuclust.backends.cpu.tiles import line_squares, lower_bound, upper_bound
from gpuclust.backends.records import Points, SumGrid
from gpuclust.jit import helper, kernel

ROWS = 8 if simd.AVX512 else 4  # broadcast against a panel at once: as many as registers hold
MOST_GROUPS = 256  # more would push a block's lists out of the cache
BLOCK_BYTES = 384 * 1024  # a block's rows and scratch stay in the second-level cache
_NO_OFFSETS = (0,) * ROWS
_NO_LABEL = np.iinfo(np.int32).max


class GroupedAssigner(WholeAssigner):
    def __init__(
        self, points: Points, weights: np.ndarray | None, n_clusters: int, grid: SumGrid
    ) -> None:
        super().__init__(points, weights, n_clusters, grid)
        self.lanes, n = simd.LINE // points.dtype.itemsize, len(points)
        affordable = bound_memory(points.data.size * points.data.itemsize, n) // (
            simd.LINE * max(n, 1)
        )
        n_panels = math.ceil(n_clusters / self.lanes)
        self.span = math.ceil(n_panels / min(max(affordable, 1) * self.lanes, MOST_GROUPS))
        self.n_groups = math.ceil(n_panels / self.span)
        width = round_up(self.n_groups, self.lanes)
        self.stored = scratch(n * width, points.dtype)
        self.travelled = np.where(np.arange(width) < self.n_groups, 0, -np.inf).astype(points.dtype)
        self.members = np.full(n_panels * self.lanes, _NO_LABEL, np.int32)
        self.group_of = np.empty(0, np.int32)
        self.panels = scratch(len(self.members) * points.n_features, points.dtype)
        self.panels[:] = np.inf
        self.stride = round_up(points.n_features, self.lanes)
        self.padded = scratch(n_clusters * self.stride, points.dtype)

    def prepare(self) -> None:
        k = len(self.centres)
        if not len(self.group_of):
            self.members[:k] = _compact_order(self.centres, np.arange(k), self.lanes, self.span)
            self.group_of = (np.argsort(self.members[:k]) // (self.lanes * self.span)).astype(
                np.int32
            )
        _pack(self.centres, self.members, self.panels, self.padded)
        if self.has_bounds:
            starts = np.arange(0, k, self.lanes * self.span)
            self.travelled[: self.n_groups] += np.maximum.reduceat(
                self.drifts[self.members[:k]], starts
            )
            self.travelled *= self.margins[UP]

    def buffers(self) -> Any:
        dtype, width = self.points.dtype, len(self.travelled) + self.lanes
        block = max(BLOCK_BYTES // (dtype.itemsize * (self.stride + 2 * width)), 128)
        block = min(block, 1024, len(self.upper) + 1)
        return (
            np.empty(block, np.int64),
            scratch(block * self.stride, dtype),
            scratch(block * width + ROWS * self.lanes, dtype),
            np.empty(block, dtype),
            np.empty(block, np.int32),
            np.zeros((self.n_groups, block + ROWS + 1), np.int32),
        )

    def relabel(self, start: int, stop: int, buffers: Any) -> None:
        listed, x, squares, best, best_group, lists = buffers
        state = self.margins, self.labels, self.upper, self.lower, self.stored, self.travelled
        d, moves = self.points.n_features, (self.has_bounds, self.drifts, self.largest_drift)
        while start < stop:
            start, count = _collect(start, stop, *moves, *state, listed)
            rows = listed[:count]
            _list_groups(
                self.has_bounds, rows, self.source, self.padded, self.group_of, *state,
                x, squares, best, best_group, lists,
            )  # fmt: skip
            _scan_groups(
                rows, d, self.span, self.members, self.panels, *state,
                x, squares, best, best_group, lists,
            )  # fmt: skip


def _compact_order(centres: np.ndarray, indices: np.ndarray, lanes: int, span: int) -> np.ndarray:
    """Halve the centres along their main axis down to panels. It affects only the speed."""
    if len(indices) <= lanes:
        return np.sort(indices)  # rising within a panel, for ties
    spread = centres[indices].astype(np.float64)
    spread -= spread.mean(axis=0)
    spread /= np.abs(spread).max() or 1
    along = np.einsum("ij,j->i", spread, spread[np.einsum("ij,ij->i", spread, spread).argmax()])
    for _ in range(3):  # power iteration
        along = np.einsum("ij,j->i", spread, np.einsum("ij,i->j", spread, along))
    indices = indices[np.argsort(along)]
    unit = lanes * span if len(indices) > lanes * span else lanes
    cut = math.ceil(len(indices) / unit) // 2 * unit
    return np.concatenate(
        [_compact_order(centres, p, lanes, span) for p in np.split(indices, [cut])]
    )


@kernel
def _pack(all_centres: Any, members: Any, all_panels: Any, all_padded: Any) -> None:
    (k, d), centres, panels = all_centres.shape, simd.pointer(all_centres), simd.pointer(all_panels)
    lanes, padded, stride = simd.line_lanes(centres), simd.pointer(all_padded), len(all_padded) // k
    for i in range(k):
        centre, to = simd.pointer(members)[i], i // lanes * lanes * d + i % lanes
        for f in range(d):
            panels[to + f * lanes] = padded[centre * stride + f] = centres[centre * d + f]


@helper
def _least_bound(stored: Any, travelled: Any, width: int, down: float) -> Any:
    least = simd.load_line(stored, 0) - simd.load_line(travelled, 0)
    for at in range(simd.line_lanes(stored), width, simd.line_lanes(stored)):
        least = simd.minimum(least, simd.load_line(stored, at) - simd.load_line(travelled, at))
    return simd.lowest(simd.maximum(least, 0)) * down


@kernel
def _collect(
    start: int,
    stop: int,
    has_bounds: bool,
    drifts: Any,
    largest_drift: float,
    margins: Any,
    labels: Any,
    all_upper: Any,
    all_lower: Any,
    stored: Any,
    travelled: Any,
    listed: Any,
) -> tuple[int, int]:
    """Loosen bounds from row `start` on, until a block of rows has failed them."""
    uppers, lowers, width = simd.pointer(all_upper), simd.pointer(all_lower), len(travelled)
    up, down, row, count = margins[UP], margins[DOWN], start, 0
    while row < stop and count < len(listed):
        upper = (uppers[row] + simd.pointer(drifts)[simd.pointer(labels)[row]]) * up
        lower = (lowers[row] - largest_drift) * down
        if has_bounds and upper >= lower:
            bounds = simd.advance(simd.pointer(stored), row * width)
            lower = _least_bound(bounds, simd.pointer(travelled), width, down)
        uppers[row], lowers[row], simd.pointer(listed)[count] = upper, lower, row
        row, count = row + 1, count + ((upper >= lower) | (not has_bounds))
    return row, count


@kernel
def _list_groups(
    has_bounds: bool,
    listed: Any,
    source: Any,
    padded: Any,
    group_of: Any,
    all_margins: Any,
    all_labels: Any,
    upper: Any,
    lower: Any,
    stored: Any,
    travelled: Any,
    row_buffer: Any,
    all_squares: Any,
    best: Any,
    best_group: Any,
    all_lists: Any,
) -> None:
    """Read the block, tighten each upper bound, and add the row to the groups that it fails.

    A list starts with its length. In the row's `squares`, groups that pass are marked with -1.
    """
    x, margins, labels = (
        simd.pointer(row_buffer),
        simd.pointer(all_margins),
        simd.pointer(all_labels),
    )
    lanes, width, stride = simd.line_lanes(x), len(travelled), len(row_buffer) // len(best)
    lists, (n_groups, list_size) = simd.pointer(all_lists), all_lists.shape
    read_listed(source, simd.pointer(listed), len(listed), x, stride, 1)
    for group in range(n_groups):
        lists[group * list_size] = 0
    for i in range(len(listed)):
        row, reach = simd.pointer(listed)[i], simd.fill(x[0], np.inf)
        own, total = labels[row], simd.fill(simd.load_line(x, 0), 0)
        simd.pointer(best_group)[i] = -1
        if has_bounds:
            for f in range(0, stride, lanes):
                centre = simd.load_line(simd.pointer(padded), own * stride + f)
                step = simd.load_line(x, i * stride + f) - centre
                total = simd.fma(step, step, total)
            reach = simd.pointer(upper)[row] = upper_bound(simd.lane_sum(total), margins)
            if reach < simd.pointer(lower)[row]:
                continue
        labels[row], simd.pointer(best)[i] = _NO_LABEL, reach * reach * margins[UP]
        simd.pointer(best_group)[i] = width  # a spare column
        for at in range(0, width, lanes):
            bounds = simd.load_line(simd.pointer(stored), row * width + at)
            bounds = (bounds - simd.load_line(simd.pointer(travelled), at)) * margins[DOWN]
            groups = simd.lane_numbers(bounds) + at
            failed = ((bounds <= reach) | (groups == simd.pointer(group_of)[own])) & (
                groups < n_groups
            )
            marks = simd.where(failed, simd.fill(bounds, np.inf), -1)
            simd.store(simd.pointer(all_squares), i * (width + lanes) + at, marks)
            bits = simd.mask_bits(failed)
            while bits:
                head, bits = (at + simd.first_bit(bits)) * list_size, bits & (bits - 1)
                lists[head] += 1
                lists[head + lists[head]] = i


@kernel
def _scan_groups(
    listed: Any,
    d: int,
    span: int,
    members: Any,
    panels: Any,
    all_margins: Any,
    all_labels: Any,
    upper: Any,
    lower: Any,
    stored: Any,
    travelled: Any,
    row_buffer: Any,
    all_squares: Any,
    all_best: Any,
    all_best_group: Any,
    all_lists: Any,
) -> None:
    """Run each list against its group. `squares` takes each group's least, the winner apart."""
    x, margins, labels = (
        simd.pointer(row_buffer),
        simd.pointer(all_margins),
        simd.pointer(all_labels),
    )
    lanes, width, stride = simd.line_lanes(x), len(travelled), len(row_buffer) // len(all_best)
    squares, best, rows = simd.pointer(all_squares), simd.pointer(all_best), simd.pointer(listed)
    results = simd.advance(squares, len(all_best) * (width + lanes))
    best_group = simd.pointer(all_best_group)
    for panel in range(len(members) // lanes):
        group, tile = panel // span, simd.advance(simd.pointer(panels), panel * lanes * d)
        entries = simd.advance(simd.pointer(all_lists), group * all_lists.shape[1] + 1)
        for first in range(0, entries[-1], ROWS):
            offsets = _NO_OFFSETS  # entries past the list's end are stale, but within the block
            for j in range(ROWS):
                offsets = tuple_setitem(offsets, j, entries[first + j] * stride)
            found = line_squares(tile, x, offsets, d)
            for j in range(ROWS):
                simd.store(results, j * lanes, found[j])
            for j in range(min(ROWS, entries[-1] - first)):
                i, values = entries[first + j], simd.load_line(results, j * lanes)
                least, own = simd.lowest(values), simd.advance(squares, i * (width + lanes))
                if least <= best[i]:
                    lane = simd.first_bit(simd.mask_bits(values == least))
                    centre = simd.pointer(members)[panel * lanes + lane]
                    if least < best[i] or centre < labels[rows[i]]:
                        own[best_group[i]] = simd.minimum(own[best_group[i]], best[i])
                        best[i], best_group[i], labels[rows[i]] = least, group, centre
                        others = simd.where(simd.lane_numbers(values) == lane, np.inf, values)
                        least = simd.lowest(others)
                own[group] = simd.minimum(own[group], least)
    for i in range(len(listed)):
        if best_group[i] >= 0:
            bounds = simd.advance(simd.pointer(stored), rows[i] * width)
            for at in range(0, width, lanes):
                values = simd.load_line(squares, i * (width + lanes) + at)
                fresh = lower_bound(values, margins) + simd.load_line(simd.pointer(travelled), at)
                old = simd.load_line(bounds, at)
                simd.store(bounds, at, simd.where(values >= 0, fresh * margins[DOWN], old))
            simd.pointer(upper)[rows[i]] = upper_bound(best[i], margins)
            least = _least_bound(bounds, simd.pointer(travelled), width, margins[DOWN])
            simd.pointer(lower)[rows[i]] = least
