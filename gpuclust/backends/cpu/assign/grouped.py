"""Assignment with a lower bound per group of nearby centres (as in Yinyang k-means).

A *panel* is 16 centres, stored by feature. A group is one panel, or several where the bounds would
not fit in memory. Rows that fail their bounds are taken a block at a time: each group lists the
rows that it might win, and runs them against its panels. That is done twice, where memory allows:
first on the integer `screen`, and then by the defining distance for the rows that it leaves
undecided.

A bound is stored with its group's total drift so far added, so rows that are skipped need no write.
"""

import math
from typing import Any

import numpy as np

from gpuclust.backends.bounds import UP, bound_memory
from gpuclust.backends.cpu.assign import screen
from gpuclust.backends.cpu.assign.group_kernels import (
    NO_LABEL,
    PANEL,
    ROWS,
    Block,
    Bounds,
    Groups,
    Screen,
    list_doubtful,
    settle,
    transpose_panels,
)
from gpuclust.backends.cpu.assign.scan import Scan
from gpuclust.backends.cpu.assign.whole import WholeAssigner
from gpuclust.backends.records import Points, SumGrid
from gpuclust.host.threads import round_up, scratch

MOST_GROUPS = 256  # more would push a block's lists out of the cache
BLOCK_BYTES = 384 * 1024  # a block's rows and scratch stay in the second-level cache


class GroupedAssigner(WholeAssigner):
    def __init__(
        self, scan: Scan, weights: np.ndarray | None, n_clusters: int, grid: SumGrid
    ) -> None:
        super().__init__(scan, weights, n_clusters, grid)
        points = scan.points
        (n, d), dtype, k = points.data.shape, points.dtype, n_clusters
        room = bound_memory(points.data.size * points.data.itemsize, n) // max(n, 1)  # per row
        packed = 4 * screen.pair_stride(d) + 2 * dtype.itemsize
        self.screening = screen.AVAILABLE and packed + 128 <= room
        self.tally = [(0, 0)]  # of rows screened, and of those left undecided
        affordable = max((room - packed * self.screening) // (PANEL * dtype.itemsize), 1) * PANEL
        n_panels = math.ceil(k / PANEL)
        span = math.ceil(n_panels / min(affordable, MOST_GROUPS))
        self.n_groups = math.ceil(n_panels / span)
        width = round_up(self.n_groups, PANEL)
        travelled = np.where(np.arange(width) < self.n_groups, 0, -np.inf).astype(dtype)
        state = self.margins, self.labels, self.upper, self.lower
        self.bounds = Bounds(*state, scratch(n * width, dtype), travelled)
        members, panels = (
            np.full(n_panels * PANEL, NO_LABEL, np.int32),
            scratch(n_panels * PANEL * d, dtype),
        )
        panels[:] = np.inf
        padded = scratch(k * round_up(d, PANEL), dtype).reshape(k, -1)
        self.groups = Groups(span, members, np.zeros(k, np.int32), panels, padded)
        self.origin = scratch(2 * screen.pair_stride(d), dtype)
        self.rows = screen.Quantised.empty(n * self.screening, d, dtype)
        self.columns = screen.Quantised.empty(k * self.screening, d, dtype)
        self.screen = Screen(
            screen.error_terms(dtype, d),
            *self.rows,
            *self.columns[:2],
            scratch(len(members) * screen.pair_stride(d) * self.screening, np.int32),
            np.full(len(members), np.inf, dtype),
            np.zeros(len(members), dtype),
        )

    def prepare(self) -> None:
        (k, d), groups = self.centres.shape, self.groups
        members, size = groups.members[:k], PANEL * groups.span
        if self.has_bounds:
            drifts = np.maximum.reduceat(self.drifts[members], np.arange(0, k, size))
            self.bounds.travelled[: self.n_groups] += drifts
            self.bounds.travelled[:] *= self.margins[UP]
        elif members[0] == NO_LABEL:
            members[:] = _compact_order(self.centres, np.arange(k), size)
            groups.slot_of[members] = np.arange(k)
            if self.screening:
                self.origin[:d] = np.median(self.centres[:: math.ceil(k / 64)], axis=0)
                self.rows.fill(self.points, self.origin)
        groups.centres[:, :d] = self.centres
        transpose_panels(self.centres, d, members, groups.panels)
        screened, undecided = map(sum, zip(*self.tally, strict=True))
        self.screening, self.tally = self.screening and undecided <= screened / 2, [(0, 0)]
        if self.screening:
            self.columns.fill(Points.of(self.centres), self.origin)
            transpose_panels(self.columns.pairs, (d + 1) // 2, members, self.screen.panels)
            self.screen.panel_bases[:k] = self.columns.squares[members] * (
                1 - self.screen.errors[0]
            )
            self.screen.panel_scales[:k] = self.columns.scales[members]

    def buffers(self) -> Any:
        dtype, stride = self.points.dtype, self.groups.centres.shape[1]
        width = len(self.bounds.travelled) + PANEL
        size = max(BLOCK_BYTES // (dtype.itemsize * (stride + 2 * width)), 128)
        size = min(size, 1024, len(self.upper) + 1)
        return np.empty(min(self.stretch, len(self.upper)) + 1, np.int64), Block(
            scratch(size * stride, dtype).reshape(size, stride),
            scratch(size * width, dtype).reshape(size, width),
            scratch(ROWS * PANEL, dtype),
            np.zeros(size, np.int64),
            np.empty(size, dtype),
            np.empty(size, np.int32),
            np.zeros((self.n_groups, size + 1), np.int32),
        )

    def relabel(self, start: int, stop: int, buffers: Any) -> None:
        listed, block = buffers
        moves = self.has_bounds, self.drifts, self.largest_drift
        rows = listed[: list_doubtful(start, stop, *moves, self.bounds, listed)]
        state = self.scan.source, self.groups, self.screen, self.bounds, block
        if self.screening:
            settle(rows, self.has_bounds, True, *state)
            n_screened, rows = len(rows), rows[self.upper[rows] >= self.lower[rows]]
            self.tally.append((n_screened, len(rows)))
        settle(rows, self.has_bounds or self.screening, False, *state)


def _compact_order(centres: np.ndarray, indices: np.ndarray, group_size: int) -> np.ndarray:
    """Halve the centres along their main axis down to panels. It affects only the speed."""
    if len(indices) <= PANEL:
        return np.sort(indices)  # rising within a panel, for ties
    spread = centres[indices].astype(np.float64)
    spread -= spread.mean(axis=0)
    spread /= np.abs(spread).max() or 1
    along = np.einsum("ij,j->i", spread, spread[np.einsum("ij,ij->i", spread, spread).argmax()])
    for _ in range(3):  # power iteration
        along = np.einsum("ij,j->i", spread, np.einsum("ij,i->j", spread, along))
    unit = group_size if len(indices) > group_size else PANEL
    halves = np.split(indices[np.argsort(along)], [math.ceil(len(indices) / unit) // 2 * unit])
    return np.concatenate([_compact_order(centres, half, group_size) for half in halves])
