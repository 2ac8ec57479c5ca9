"""Assignment with a lower bound per group of centres; see ``cuda_kernels/groups.cu``.

The records here are that file's structs. Rows go through a pass a *slab* at a time, which bounds
the memory of the lists and the length of a launch.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.bounds import FLOOR, GROW, SHRINK, bound_memory, margins
from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import THREADS, Gpu, Tape
from gpuclust.backends.cuda.quantise import CHUNK, COLUMNS, Codes, Rule, quantise
from gpuclust.backends.cuda.sums import Sums, count_rows
from gpuclust.backends.families.assign import GroupPlan, Problem
from gpuclust.backends.quantised import Quantiser
from gpuclust.backends.records import Points
from gpuclust.host.types import Float32s, Floats, Int32s, Int64s, Labels

GROUPS = KernelFile("groups")
MOST_GROUPS = 64
SLAB_BYTES = 192 * 2**20  #: enough rows that a slab's launches cost little beside its work
CACHED_BYTES = 24 * 2**20  #: what the second-level cache of a recent card keeps
RESIDENT_BLOCKS = 2  # of the screen, on a processor; a larger grid would reload each group's codes


class Groups(NamedTuple):
    members: Int32s
    group_of: Int32s
    drifts: Float32s
    travelled: Float32s
    before: Float32s
    n_centres: int
    n_groups: int
    span: int


class Bounds(NamedTuple):
    labels: Labels
    upper: Float32s
    stored: Float32s
    stride: int

    def starting_at(self, row: int) -> "Bounds":
        return Bounds(self.labels[row:], self.upper[row:], self.stored[row:], self.stride)


class Slab(NamedTuple):
    n_rows: int
    lists: Int32s
    lengths: Int32s
    winners: Int64s
    contenders: Int64s
    findings: Int64s
    undecided: Int64s
    tally: Int64s

    @classmethod
    def empty(cls, gpu: Gpu, n_rows: int, n_groups: int) -> "Slab":
        xp = gpu.xp
        lists, lengths = xp.empty((n_groups, n_rows), np.int32), xp.zeros(n_groups, np.int32)
        winners, contenders, undecided = xp.empty((3, n_rows + 1), np.int64)
        findings, tally = xp.empty((n_groups, n_rows, 2), np.int64), xp.zeros(2, np.int64)
        return cls(n_rows, lists, lengths, winners, contenders, findings, undecided, tally)


def widening(quantiser: Quantiser, points: Points) -> Float32s:
    """Return the floor and the two factors that turn the screen's squares into bounds."""
    own, tolerance = margins(points.dtype, points.n_features).tolist(), quantiser.tolerance
    grow = own[GROW] * math.sqrt(1 + tolerance) * (1 + 1e-6)
    shrink = own[SHRINK] * math.sqrt(1 - tolerance) * (1 - 1e-6)
    return np.array([max(own[FLOOR] * quantiser.scale, 1e-30), grow, shrink], np.float32)


def slab_rows(gpu: Gpu, points: Points, n_clusters: int, n_groups: int, code_bytes: int) -> int:
    """Return how many rows a slab holds. At worst, every centre is every row's candidate."""
    n, size = len(points), points.dtype.itemsize
    room = min(SLAB_BYTES, bound_memory(points.data.nbytes, n) // 2)
    fitting = max(room // (20 * n_groups + 24 + code_bytes), THREADS)
    spans = gpu.spans(n, n_clusters * points.n_features, size, multiple=THREADS)
    return max(min(fitting, spans[0].stop), 1) if n else 1


class GroupScreen:
    """Keeps each row's label. Every pass but a grouping's first makes the same launches."""

    def __init__(self, gpu: Gpu, points: Points, n_clusters: int, plan: GroupPlan) -> None:
        xp, (n, d), k, n_groups = gpu.xp, points.data.shape, n_clusters, plan.n_groups
        self._gpu, self._points, self._plan = gpu, points, plan
        self._variant, self._rule = (
            GROUPS.variant(points.dtype.itemsize),
            Rule.of(gpu, plan.quantiser),
        )
        slab_codes = 0 if plan.keeps_codes else self._rule.n_chunks * CHUNK + 16
        self._slab = Slab.empty(gpu, slab_rows(gpu, points, k, n_groups, slab_codes), n_groups)
        self.tally = self._slab.tally  #: the pairs screened and the pairs rechecked so far
        self._codes = Codes.for_rows(gpu, n if plan.keeps_codes else self._slab.n_rows, self._rule)
        if plan.keeps_codes:
            quantise(gpu, points, self._rule, self._codes)
        self._centres = xp.empty((k, d), points.dtype)
        self._centre_codes = Codes.for_columns(gpu, k, self._rule)
        self._margins = gpu.driver.to_device(margins(points.dtype, d))
        self._widening = gpu.driver.to_device(widening(plan.quantiser, points))
        self.labels = xp.empty(n, np.int32)
        self._bounds = Bounds(
            self.labels, xp.empty(n, np.float32), xp.empty(n_groups * n, np.float32), n
        )

    def set_groups(self, members: Int32s) -> None:
        gpu, k, (span, n_groups, _, _) = self._gpu, len(members), self._plan
        orders = np.stack([members, members])
        orders[1, members] = np.arange(k) // (span * COLUMNS)
        travelled, before = gpu.xp.zeros((2, n_groups), np.float32)
        members, group_of = gpu.driver.to_device(orders)
        moves = gpu.xp.empty(k, np.float32), travelled, before
        self._groups = Groups(members, group_of, *moves, k, n_groups, span)
        self._has_bounds = False
        self._later_pass: Tape | None = None

    def assign(self, centres: Floats) -> None:
        gpu, codes = self._gpu, self._centre_codes
        inputs = centres, centres.shape[1], self._centres, self._has_bounds, self._margins
        scaling = self._widening, self._plan.quantiser.scale
        arguments = *inputs, *scaling, self._groups, self._rule, codes
        gpu.launch(self._variant, "follow_groups", 32 * codes.n_vectors // THREADS, *arguments)
        if not self._has_bounds:
            self._relabel(gpu)
            self._has_bounds = True
            return
        if not self._later_pass:
            self._later_pass = Tape(gpu)
            self._relabel(self._later_pass)
        self._later_pass.play()

    def _relabel(self, gpu: Gpu) -> None:
        size = self._slab.n_rows
        if not self._has_bounds and self._plan.n_groups > 1:  # every group reads every row
            size = min(size, CACHED_BYTES // (self._rule.n_chunks * CHUNK))
        for first in range(0, len(self._points), size):
            points = self._points[first : first + size]
            if self._plan.keeps_codes:
                words, terms = self._codes.words[first:], self._codes.terms[first:]
                codes = self._codes._replace(words=words, terms=terms)
            else:
                codes = quantise(
                    gpu, points, self._rule, self._codes._replace(n_vectors=len(points))
                )
            self._relabel_slab(gpu, points, codes, self._bounds.starting_at(first))

    def _relabel_slab(self, gpu: Gpu, points: Points, codes: Codes, bounds: Bounds) -> None:
        n, variant = len(points), self._variant
        state, blocks = (self._groups, bounds, self._slab._replace(n_rows=n)), gpu.blocks(n)
        gpu.launch(variant, "list_failures", blocks, *state, self._has_bounds)
        jobs = gpu.blocks(2 * n * self._plan.n_groups)  # a warp for 16 rows and a group
        resident = min(jobs, RESIDENT_BLOCKS * gpu.driver.card.processors)
        gpu.launch(
            variant, "screen_groups", resident, codes, self._centre_codes, self._widening, *state
        )
        gpu.launch(variant, "settle_rows", blocks, *state)
        defining = points, self._centres, self._margins, self._widening, self._plan.quantiser.scale
        gpu.launch(variant, "recheck_rows", blocks, *defining, *state)


class GroupAssigner(GroupScreen):
    """Keeps the clusters' sums too."""

    def __init__(self, gpu: Gpu, problem: Problem, plan: GroupPlan) -> None:
        points, weights, k, grid = problem
        super().__init__(gpu, points, k, plan)
        self.sums = gpu.xp.zeros(grid.shape(k, points.n_features), np.int64)
        self._sums = Sums.over(self.sums, weights, grid).staged()
        self._counted = gpu.xp.full(len(points), -1, np.int32)

    def _relabel(self, gpu: Gpu) -> None:
        super()._relabel(gpu)
        count_rows(gpu, self._points, self.labels, self._counted, self._sums)
