"""Assignment with a lower bound per group of nearby centres; see `gpuclust.kmeans.assignment`.

A *panel* is 16 centres, stored by feature. Rows that fail their bounds are taken a block at a time:
each group lists the rows that it might win, and runs them against its panels. That is done twice,
where memory allows: first on the rows' codes, and then by the defining distance for the rows that
those leave undecided.

A bound is stored with its group's total drift so far added, so rows that are skipped need no write.
"""

import math

import numpy as np

from gpuclust.backends.bounds import UP, margins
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
from gpuclust.backends.cpu.assign.hamerly import follow_centres
from gpuclust.backends.cpu.assign.passes import PassRunner
from gpuclust.backends.cpu.microkernels import HAS_BYTE_PRODUCTS, HAS_PAIR_PRODUCTS
from gpuclust.backends.cpu.nearest import row_cost
from gpuclust.backends.cpu.quantise import MOST_FEATURES, precision_of, quantise
from gpuclust.backends.cpu.read import source_of
from gpuclust.backends.families.assign import GroupPlan, Problem
from gpuclust.backends.quantised import SLACK, SQUARE, STEP, Quantised, Quantiser, example_rows
from gpuclust.backends.records import Points
from gpuclust.host import workspace
from gpuclust.host.threads import Chunks, limited, parallel, round_up, scratch
from gpuclust.host.types import Floats, Indices, Int32s, Labels

MOST_GROUPS = 256  #: more would push a block's lists out of the cache
BLOCK_BYTES = 384 * 1024  # a block's rows and scratch stay in the second-level cache
ROW_PANELS = 2  # fetching a row costs as much as meeting this many panels
BYTE_CENTRES = 128  # with fewer, what bytes leave undecided costs more than they save
SLAB_ROWS, PROBES = (
    4096,
    64,
)  # `nearest` takes this many rows at once, and first tries codes on these
_NO_CODES = Quantised(np.empty((0, 0), np.int32), np.empty((0, 4), np.float32))


def code_size(points: Points, n_clusters: int) -> int:
    """Return the bytes in the shortest codes that are worth trying, or else in a coordinate."""
    if not HAS_PAIR_PRODUCTS or points.n_features > MOST_FEATURES:
        return points.dtype.itemsize
    return 1 if HAS_BYTE_PRODUCTS and n_clusters >= BYTE_CENTRES else 2


class Panels:
    """The centres in their groups, and in the shortest codes that tell them apart."""

    def __init__(self, points: Points, k: int, plan: GroupPlan) -> None:
        d, dtype, n_slots = points.n_features, points.dtype, round_up(k, PANEL)
        self._plan, self._dtype = plan, dtype
        self._code_size = code_size(points, k) if plan.keeps_codes else dtype.itemsize
        self._work = [(0, 0)]  #: in panels, by the screen and by the defining kernel after it
        members, panels = np.full(n_slots, NO_LABEL, np.int32), scratch(n_slots * d, dtype)
        panels[-PANEL * d :] = np.inf
        padded = scratch(k * round_up(d, PANEL), dtype).reshape(k, -1)
        self.groups = Groups(plan.span, members, np.zeros(k, np.int32), panels, padded)
        self._choose_codes()

    def _choose_codes(self) -> None:
        self._is_screening, size = self._code_size <= 2, min(self._code_size, 2)
        self._quantiser = self._plan.quantiser.at(precision_of(np.dtype(f"i{size}")))
        n_words, n_slots = (
            math.ceil(len(self._quantiser.origin) * size / 4),
            len(self.groups.members),
        )
        self._screen = Screen(
            size == 1,
            n_words,
            1 / self._quantiser.scale,
            self._quantiser.tolerance,
            *_NO_CODES,
            *_NO_CODES,
            scratch(n_slots * n_words * self._is_screening, np.int32),
            np.full(n_slots, np.inf, self._dtype),
            np.zeros(n_slots, self._dtype),
        )

    def lengthen_codes(self) -> bool:
        """Double the codes' size if they have lately left more work undone than that would add.

        Returns whether it did. Beyond two bytes, rows go straight to the defining kernel.
        """
        (screened, left), self._work = map(sum, zip(*self._work, strict=True)), [(0, 0)]
        if left * self._dtype.itemsize <= screened * self._code_size:
            return False
        self._code_size *= 2
        self._choose_codes()
        return True

    def codes(self, points: Points) -> Quantised:
        if not self._is_screening:
            return _NO_CODES
        code_type, multiple = np.dtype(f"i{self._code_size}"), 4 * PANEL // self._code_size
        codes, terms = quantise(points, self._quantiser, code_type, multiple)
        return Quantised(codes.view(np.int32), terms)

    def set_groups(self, members: Int32s) -> None:
        self.groups.members[: len(members)] = members
        self.groups.slot_of[members] = np.arange(len(members))

    def set_centres(self, centres: Floats) -> None:
        (k, d), groups, screen = centres.shape, self.groups, self._screen
        members, groups.centres[:, :d] = groups.members[:k], centres
        transpose_panels(groups.centres, d, members, groups.panels)
        if self._is_screening:
            words, terms = self.codes(Points.of(centres))
            self._screen = screen._replace(centre_words=words, centre_terms=terms)
            transpose_panels(words, screen.n_words, members, screen.panels)
            screen.panel_lows[:k] = (terms[:, SQUARE] - terms[:, SLACK])[members]
            screen.panel_steps[:k] = terms[members, STEP]

    def bounds(self, labels: Labels) -> Bounds:
        """Return room for the bounds of as many rows."""
        n, dtype, width = len(labels), self._dtype, round_up(self._plan.n_groups, PANEL)
        travelled = np.where(np.arange(width) < self._plan.n_groups, 0, -np.inf).astype(dtype)
        rows = labels, *workspace.zeros((2, n), dtype), scratch(n * width, dtype)
        return Bounds(margins(dtype, len(self._quantiser.origin)), *rows, travelled)

    def block(self, n_rows: int) -> Block:
        """Return one thread's scratch."""
        dtype, stride = self._dtype, self.groups.centres.shape[1]
        width = round_up(self._plan.n_groups, PANEL) + PANEL
        size = max(BLOCK_BYTES // (self._code_size * stride + 2 * dtype.itemsize * width), 128)
        size = round_up(min(size, 1024, n_rows + 1), PANEL)
        return Block(
            scratch(size * stride, dtype).reshape(size, stride),
            scratch(size * width, dtype).reshape(size, width),
            scratch(ROWS * (PANEL + 1), dtype),
            np.zeros(size, np.int64),
            np.empty(size, np.int32),
            np.empty(size, dtype),
            np.empty(size, dtype),
            np.empty(size, np.int32),
            np.empty(size * width // PANEL, np.int32),
            np.zeros(size + PANEL, np.int64),
        )

    def relabel(
        self,
        rows: Indices,
        has_bounds: bool,
        points: Points,
        codes: Quantised,
        bounds: Bounds,
        block: Block,
    ) -> None:
        """Give each listed row its nearest centre and new bounds."""
        screen = self._screen._replace(words=codes.codes, terms=codes.terms)
        state = source_of(points), self.groups, screen, bounds, block
        if not self._is_screening:
            settle(rows, has_bounds, False, *state)
            return
        screened = settle(rows, has_bounds, True, *state) + ROW_PANELS * len(rows)
        rows = rows[bounds.upper[rows] >= bounds.lower[rows]]
        rows = rows[self.groups.slot_of[bounds.labels[rows]].argsort()]  # so they fail alike
        self._work.append((screened, settle(rows, True, False, *state) + ROW_PANELS * len(rows)))


class GroupAssigner(PassRunner[tuple[Indices, Block]]):
    def __init__(self, problem: Problem, plan: GroupPlan) -> None:
        super().__init__(problem)
        points, k = problem.points, problem.n_clusters
        self.panels = Panels(points, k, plan)
        self.codes, self.bounds = self.panels.codes(points), self.panels.bounds(self.labels)
        self.centres = workspace.zeros((k, points.n_features), points.dtype)
        self.drifts = np.zeros(k, points.dtype)

    def set_groups(self, members: Int32s) -> None:
        self.panels.set_groups(members)
        self.has_bounds = False

    def assign(self, centres: Floats) -> None:
        k, groups, bounds = len(centres), self.panels.groups, self.bounds
        self.largest_drift = follow_centres(centres, self.centres, bounds.margins, self.drifts)
        if self.has_bounds:
            firsts = np.arange(0, k, PANEL * groups.span)
            bounds.travelled[: len(firsts)] += np.maximum.reduceat(
                self.drifts[groups.members[:k]], firsts
            )
            bounds.travelled[:] *= bounds.margins[UP]
        if self.panels.lengthen_codes():
            self.codes = _NO_CODES  # so that two sets are never held
            self.codes = self.panels.codes(self.points)
        self.panels.set_centres(self.centres)
        self.run_pass(row_cost(self.points, k) / (4 if self.has_bounds else 1))
        self.has_bounds = True

    def buffers(self) -> tuple[Indices, Block]:
        n = len(self.labels)
        return np.empty(min(self.stretch, n) + 1, np.int64), self.panels.block(n)

    def relabel(self, start: int, stop: int, buffers: tuple[Indices, Block]) -> None:
        listed, block = buffers
        moves = self.has_bounds, self.drifts, self.largest_drift
        rows = listed[: list_doubtful(start, stop, *moves, self.bounds, listed)]
        self.panels.relabel(rows, self.has_bounds, self.points, self.codes, self.bounds, block)


def nearest(points: Points, centres: Floats, cost: float) -> Labels:
    """Return each row's nearest centre, at about `cost` cycles a row.

    Groups only narrow down where an undecided row's candidates are, so any will do.
    """
    (n, k), labels = (len(points), len(centres)), np.empty(len(points), np.int32)
    span = math.ceil(k / PANEL / 64)
    quantiser = Quantiser.around(centres[example_rows(k)], precision_of(np.int16))
    panels = Panels(points, k, GroupPlan(span, math.ceil(k / PANEL / span), quantiser, True))
    panels.set_groups(np.arange(k, dtype=np.int32))
    panels.set_centres(centres)

    def label(some: Points, bounds: Bounds, block: Block) -> Labels:
        with limited(1):  # the other threads have rows of their own
            panels.relabel(np.arange(len(some)), False, some, panels.codes(some), bounds, block)
        return bounds.labels[: len(some)]

    def room(n_rows: int) -> tuple[Bounds, Block]:
        return panels.bounds(np.zeros(n_rows, np.int32)), panels.block(n_rows)

    def worker(chunks: Chunks) -> None:
        buffers = room(min(n, SLAB_ROWS))
        for start, stop in chunks:
            for first in range(start, stop, SLAB_ROWS):
                slab = slice(first, min(first + SLAB_ROWS, stop))
                labels[slab] = label(points[slab], *buffers)

    label(points[:: math.ceil(n / PROBES)], *room(PROBES))
    if panels.lengthen_codes():
        panels.set_centres(centres)
    parallel(worker, n, cost, multiple=512)
    return labels
