"""Assignment with a lower bound per group of nearby centres; see `gpuclust.kmeans.assignment`.

A *panel* is 16 centres, stored by feature. Rows that fail their bounds are taken a block at a time:
each group lists the rows that it might win, and runs them against its panels. That is done twice,
where memory allows: first on the shortest codes that tell the centres apart, and then by the
defining distance for the rows that those leave undecided. First bounds may come from a `sketch`.

A bound is stored with its group's total drift so far added, so rows that are skipped need no write.
"""

import numpy as np

from gpuclust.backends.bounds import UP, margins
from gpuclust.backends.cpu.assign.codes import Coder
from gpuclust.backends.cpu.assign.group_kernels import (
    NO_LABEL,
    PANEL,
    ROWS,
    STRIP,
    Block,
    Bounds,
    Groups,
    list_doubtful,
    settle,
    transpose_panels,
)
from gpuclust.backends.cpu.assign.hamerly import follow_centres
from gpuclust.backends.cpu.assign.passes import PassRunner
from gpuclust.backends.cpu.assign.sketch import sketcher_for
from gpuclust.backends.cpu.microkernels import HAS_BYTE_PRODUCTS, HAS_PAIR_PRODUCTS
from gpuclust.backends.cpu.nearest import row_cost
from gpuclust.backends.cpu.quantise import MOST_FEATURES
from gpuclust.backends.cpu.read import source_of
from gpuclust.backends.families.assign import GroupPlan, Problem
from gpuclust.backends.records import Points
from gpuclust.host import workspace
from gpuclust.host.threads import round_up, scratch
from gpuclust.host.types import Floats, Indices, Int32s

MOST_GROUPS = 256  #: more would push a block's scores out of the cache
BLOCK_BYTES = 384 * 1024  # a block's rows and scratch stay in the second-level cache
ROW_PANELS = 2  # fetching a row costs as much as meeting this many panels
BYTE_CENTRES = 512  # with fewer, what bytes leave undecided costs more than they save


def code_size(points: Points, n_clusters: int) -> int:
    """Return the bytes in the shortest codes that are worth trying, or else in a coordinate."""
    if not HAS_PAIR_PRODUCTS or points.n_features > MOST_FEATURES:
        return points.dtype.itemsize
    return 1 if HAS_BYTE_PRODUCTS and n_clusters >= BYTE_CENTRES else 2


class GroupAssigner(PassRunner[tuple[Indices, Block]]):
    def __init__(self, problem: Problem, plan: GroupPlan) -> None:
        super().__init__(problem)
        points, k = problem.points, problem.n_clusters
        (n, d), dtype, n_slots = points.data.shape, points.dtype, round_up(k, PANEL)
        self.source, self.plan = source_of(points), plan
        self.drifts = np.zeros(k, dtype)
        width = round_up(plan.n_groups, PANEL)
        travelled = np.where(np.arange(width) < plan.n_groups, 0, -np.inf).astype(dtype)
        upper, lower = workspace.zeros((2, n), dtype)
        stored = scratch(n * width, dtype).reshape(n, width)
        self.bounds = Bounds(margins(dtype, d), self.labels, upper, lower, stored, travelled)
        members, panels = np.full(n_slots, NO_LABEL, np.int32), scratch(n_slots * d, dtype)
        panels[-PANEL * d :] = np.inf
        padded = scratch(k * round_up(d, PANEL), dtype).reshape(k, -1)
        self.groups = Groups(plan.span, members, np.zeros(k, np.int32), panels, padded)
        self.coder = Coder(plan.quantiser, code_size(points, k) if plan.keeps_codes else 4)
        self.codes = self.coder.codes(points)
        self.tally = [(0, 0)]  #: the panels met by the screen, and by the defining kernel after it

    def set_groups(self, members: Int32s) -> None:
        self.groups.members[: len(members)] = members
        self.groups.slot_of[members] = np.arange(len(members))
        self.has_bounds = False

    def assign(self, centres: Floats) -> None:
        (k, d), groups, bounds = centres.shape, self.groups, self.bounds
        members = groups.members[:k]
        self.largest_drift = follow_centres(centres, groups.centres, bounds.margins, self.drifts)
        if self.has_bounds:
            drifts = np.maximum.reduceat(self.drifts[members], np.arange(0, k, PANEL * groups.span))
            bounds.travelled[: len(drifts)] += drifts
            bounds.travelled[:] *= bounds.margins[UP]
        transpose_panels(groups.centres, d, members, groups.panels)
        self._lengthen_codes()
        codes = self.coder.codes(Points.of(centres))
        self.screen = self.coder.screen(codes, members).for_rows(self.codes)
        self.sketcher = None if self.has_bounds else sketcher_for(self.coder, codes, members)
        cost = row_cost(self.points, k) * self.coder.size / 6
        self.run_pass(cost / 2 if self.has_bounds or self.sketcher else cost)
        self.has_bounds = True

    def _lengthen_codes(self) -> None:
        """Double the codes' size if, in the latest pass, they left more work than that adds."""
        (screened, left), self.tally = map(sum, zip(*self.tally, strict=True)), [(0, 0)]
        if left * self.points.dtype.itemsize > screened * self.coder.size:
            del self.codes, self.screen  # so that two sets are never held
            self.coder = Coder(self.plan.quantiser, 2 * self.coder.size)
            self.codes = self.coder.codes(self.points)

    def buffers(self) -> tuple[Indices, Block]:
        n, dtype, stride = len(self.labels), self.points.dtype, self.groups.centres.shape[1]
        width = len(self.bounds.travelled) + PANEL
        size = max(BLOCK_BYTES // (self.coder.size * stride + 2 * dtype.itemsize * width), 128)
        size = round_up(min(size, 1024, n + 1), PANEL)
        return np.empty(min(self.stretch, n) + 1, np.int64), Block(
            rows=scratch(size * stride, dtype).reshape(size, stride),
            least=scratch(size * width, dtype).reshape(size, width),
            scores=scratch(STRIP * ROWS * PANEL, dtype),
            lowest=scratch(ROWS * PANEL, dtype),
            offsets=np.zeros(size, np.int64),
            biases=np.empty(size, np.int32),
            factors=np.empty(size, dtype),
            best=np.empty(size, dtype),
            best_group=np.empty(size, np.int32),
            failures=np.empty(size * width // PANEL, np.int32),
            visitors=np.zeros(size + PANEL, np.int64),
        )

    def relabel(self, start: int, stop: int, buffers: tuple[Indices, Block]) -> None:
        (listed, block), bounds, has_bounds = buffers, self.bounds, self.has_bounds
        state = self.source, self.groups, bounds, block
        if has_bounds:
            rows = listed[
                : list_doubtful(start, stop, self.drifts, self.largest_drift, bounds, listed)
            ]
        else:
            rows = np.arange(start, stop)
        if self.sketcher:
            some = slice(start, stop)
            screen = self.sketcher.screen(self.codes, some)
            settle(
                rows - start, False, True, screen, self.source, self.groups, bounds.of(some), block
            )
            rows, has_bounds = self._by_slot(rows), True
        if not self.coder.makes_codes:
            settle(rows, has_bounds, False, self.screen, *state)
            return
        screened = settle(rows, has_bounds, True, self.screen, *state) + ROW_PANELS * len(rows)
        rows = self._by_slot(rows[bounds.upper[rows] >= bounds.lower[rows]])
        left = settle(rows, True, False, self.screen, *state) + ROW_PANELS * len(rows)
        self.tally.append((screened, left))

    def _by_slot(self, rows: Indices) -> Indices:
        """Order rows that will meet few panels, so that those of a block meet the same ones."""
        return rows[self.groups.slot_of[self.labels[rows]].argsort()]
