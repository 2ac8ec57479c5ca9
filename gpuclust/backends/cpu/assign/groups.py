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
from gpuclust.backends.cpu.microkernels import HAS_PAIR_PRODUCTS
from gpuclust.backends.cpu.nearest import row_cost
from gpuclust.backends.cpu.quantise import MOST_FEATURES, quantise
from gpuclust.backends.cpu.read import source_of
from gpuclust.backends.families.assign import GroupPlan, Problem
from gpuclust.backends.quantised import SLACK, SQUARE, STEP
from gpuclust.backends.records import Points
from gpuclust.host import workspace
from gpuclust.host.threads import round_up, scratch
from gpuclust.host.types import Float32s, Floats, Indices, Int32s

MOST_GROUPS = 256  #: more would push a block's lists out of the cache
BLOCK_BYTES = 384 * 1024  # a block's rows and scratch stay in the second-level cache


def can_screen(points: Points) -> bool:
    return HAS_PAIR_PRODUCTS and points.n_features <= MOST_FEATURES


class GroupAssigner(PassRunner[tuple[Indices, Block]]):
    def __init__(self, problem: Problem, plan: GroupPlan) -> None:
        super().__init__(problem)
        points, k = problem.points, problem.n_clusters
        (n, d), dtype, n_slots = points.data.shape, points.dtype, round_up(k, PANEL)
        self.plan, self.source = plan, source_of(points)
        self.centres, self.drifts = workspace.zeros((k, d), dtype), np.zeros(k, dtype)
        width = round_up(plan.n_groups, PANEL)
        travelled = np.where(np.arange(width) < plan.n_groups, 0, -np.inf).astype(dtype)
        upper, lower = workspace.zeros((2, n), dtype)
        rows = self.labels, upper, lower, scratch(n * width, dtype)
        self.bounds = Bounds(margins(dtype, d), *rows, travelled)
        members, panels = np.full(n_slots, NO_LABEL, np.int32), scratch(n_slots * d, dtype)
        panels[:] = np.inf
        padded = scratch(k * round_up(d, PANEL), dtype).reshape(k, -1)
        self.groups = Groups(plan.span, members, np.zeros(k, np.int32), panels, padded)
        self.screening = plan.keeps_codes and can_screen(points)
        self.tally = [(0, 0)]  #: of the latest pass: rows screened, and those left undecided
        pairs, terms = self._quantised(points if self.screening else points[:0])
        self.screen = Screen(
            1 / plan.quantiser.scale,
            plan.quantiser.tolerance,
            pairs,
            terms,
            pairs,
            terms,
            scratch(n_slots * pairs.shape[1] * self.screening, np.int32),
            np.full(n_slots, np.inf, dtype),
            np.zeros(n_slots, dtype),
        )

    def set_groups(self, members: Int32s) -> None:
        self.groups.members[: len(members)] = members
        self.groups.slot_of[members] = np.arange(len(members))
        self.has_bounds = False

    def assign(self, centres: Floats) -> None:
        (k, d), groups, bounds = centres.shape, self.groups, self.bounds
        members = groups.members[:k]
        self.largest_drift = follow_centres(centres, self.centres, bounds.margins, self.drifts)
        if self.has_bounds:
            drifts = np.maximum.reduceat(self.drifts[members], np.arange(0, k, PANEL * groups.span))
            bounds.travelled[: len(drifts)] += drifts
            bounds.travelled[:] *= bounds.margins[UP]
        groups.centres[:, :d] = centres
        transpose_panels(self.centres, d, members, groups.panels)
        screened, undecided = map(sum, zip(*self.tally, strict=True))
        self.screening, self.tally = self.screening and undecided <= screened / 2, [(0, 0)]
        if self.screening:
            pairs, terms = self._quantised(Points.of(self.centres))
            self.screen = self.screen._replace(centre_pairs=pairs, centre_terms=terms)
            transpose_panels(pairs, math.ceil(d / 2), members, self.screen.panels)
            self.screen.panel_lows[:k] = (terms[:, SQUARE] - terms[:, SLACK])[members]
            self.screen.panel_steps[:k] = terms[members, STEP]
        self.run_pass(row_cost(self.points, k) / (4 if self.has_bounds else 1))
        self.has_bounds = True

    def _quantised(self, points: Points) -> tuple[Int32s, Float32s]:
        codes, terms = quantise(points, self.plan.quantiser, np.int16, multiple=2 * PANEL)
        return codes.view(np.int32), terms

    def buffers(self) -> tuple[Indices, Block]:
        dtype, stride = self.points.dtype, self.groups.centres.shape[1]
        width = len(self.bounds.travelled) + PANEL
        size = max(BLOCK_BYTES // (dtype.itemsize * (stride + 2 * width)), 128)
        size = min(size, 1024, len(self.labels) + 1)
        return np.empty(min(self.stretch, len(self.labels)) + 1, np.int64), Block(
            scratch(size * stride, dtype).reshape(size, stride),
            scratch(size * width, dtype).reshape(size, width),
            scratch(ROWS * PANEL, dtype),
            np.zeros(size, np.int64),
            np.empty(size, dtype),
            np.empty(size, np.int32),
            np.zeros((self.plan.n_groups, size + 1), np.int32),
        )

    def relabel(self, start: int, stop: int, buffers: tuple[Indices, Block]) -> None:
        listed, block = buffers
        moves = self.has_bounds, self.drifts, self.largest_drift
        rows = listed[: list_doubtful(start, stop, *moves, self.bounds, listed)]
        state = self.source, self.groups, self.screen, self.bounds, block
        if self.screening:
            settle(rows, self.has_bounds, True, *state)
            n_screened, rows = len(rows), rows[self.bounds.upper[rows] >= self.bounds.lower[rows]]
            self.tally.append((n_screened, len(rows)))
        settle(rows, self.has_bounds or self.screening, False, *state)
