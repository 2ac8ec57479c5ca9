"""Lloyd's assignment step, which skips the distances that cannot change a label.

Each row keeps an upper bound on the distance to its centre, and lower bounds on the distance to the
others. When centres move, the bounds loosen by as much, and only rows whose bounds now overlap are
looked at again. There are three ways to keep the lower bounds:

- One for all other centres, as in Hamerly's method. A row that fails it meets every centre.
- The same, with *neighbourhoods*. Each centre lists its nearest centres, and its *clearance*: a
  lower bound on the distance to any that it does not list. A row at distance u from the centre is
  at least ``clearance - u`` from all of those. So only the neighbours' moves loosen its bound, and
  a neighbour that is nearer than this is the nearest of all.
- One for each *group* of nearby centres, as in Yinyang k-means. A row meets only the groups that it
  fails, first through the integer screen of `backends.quantised`. The defining distance settles
  what that leaves undecided.

This module makes every such choice for all back ends. None of them can change a label.
"""

import math

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.bounds import bound_memory
from gpuclust.backends.families.assign import (
    Assigner,
    GroupAssigner,
    GroupFormat,
    GroupPlan,
    Problem,
    assign_kernels,
)
from gpuclust.backends.families.kmeans import kmeans_kernels
from gpuclust.backends.families.sparse_centres import sparse_centre_kernels
from gpuclust.backends.quantised import Quantiser, example_rows
from gpuclust.backends.records import SumGrid
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.types import Float32s, Float64s, Floats, Indices, Int32s, Int64s, Labels, Mask

#: The typical shares of a dense pass that one bound and that group bounds leave, over a fit.
LEFT_BY_ONE_BOUND, LEFT_BY_GROUPS = 0.5, 0.3
#: A first step that moves centres by this share of their spread leaves hardly a bound standing.
VOIDING_MOVE = 0.55
SPLIT_ROUNDS = 3  # of two-means; more improve the groups by under a tenth


def start_assigner(backend: Backend, problem: Problem, centres: Floats) -> Assigner:
    """Return the assigner that should be fastest, with the rows assigned to `centres`."""
    kernels = assign_kernels(backend)
    costs = kernels.row_costs(problem.points, problem.n_clusters)
    one_bound = LEFT_BY_ONE_BOUND * min(costs.scan, costs.neighbours)
    if costs.group_bounds + LEFT_BY_GROUPS * costs.screen < one_bound:
        return GroupedAssignment(backend, problem, centres)
    assigner = kernels.hamerly_assigner(problem, with_neighbours=costs.neighbours < costs.scan)
    assigner.assign(centres)
    return assigner


class SparseAssignment:
    """An assigner of sparse rows, which takes their means too.

    Their centres have far more cells than the rows have entries, so a round must leave alone the
    clusters that have neither won nor lost a row.
    """

    def __init__(
        self,
        backend: Backend,
        points: SparsePoints,
        weights: Float64s | None,
        grid: SumGrid,
        centres: Floats,
    ) -> None:
        self._backend, self._points, self._weights, self._grid = backend, points, weights, grid
        self._kernels = sparse_centre_kernels(backend)
        self._tracker, self._centres = self._kernels.nearest_tracker(points), centres
        self._means: Floats | None = None  #: those that `means` last returned
        self._stale: Mask | None = None  #: the centres that may not be their clusters' means
        self.labels = self._tracker.nearest(centres, None)
        self.sums = backend.exact_sums(points, weights, self.labels, len(centres), grid)

    def assign(self, centres: Floats) -> None:
        follows, before, xp = centres is self._means, self.labels, self._backend.xp
        self.labels = after = self._tracker.nearest(centres, self._stale if follows else None)
        self._kernels.move_rows(self._points, self._weights, before, after, self.sums, self._grid)
        self._centres, self._means, self._stale = centres, None, None
        if follows:
            moved = xp.flatnonzero(before != after)
            self._stale = xp.zeros(len(centres), bool)
            self._stale[xp.concatenate([before[moved], after[moved]])] = True

    def means(self, unit: bool) -> tuple[Floats, Float64s]:
        """Return the `exact_means` of the rows as they are now assigned."""
        exact_means = kmeans_kernels(self._backend).exact_means
        self._means, shifts = exact_means(self.sums, self._grid, self._centres, unit, self._stale)
        return self._means, shifts


class GroupedAssignment:
    """An assigner with group bounds. It reads the centres on the host in its first two passes."""

    def __init__(self, backend: Backend, problem: Problem, centres: Floats) -> None:
        kernels, first = assign_kernels(backend), backend.to_host(centres).copy()
        self._backend, self._first = backend, first
        self._format = kernels.group_format(problem.points)
        self._plan = plan_groups(problem, self._format, first)
        self._is_second_pass, self.n_groupings = self._plan.n_groups > 1, 0
        self.assigner: GroupAssigner = kernels.group_assigner(problem, self._plan)
        self._group(first)
        self.assigner.assign(centres)

    @property
    def labels(self) -> Labels:
        return self.assigner.labels

    @property
    def sums(self) -> Int64s:
        return self.assigner.sums

    def assign(self, centres: Floats) -> None:
        """Centres that start as single rows are noisy, and their first means group far better.

        New groups need new bounds, so they are only formed if the old bounds are void anyway.
        """
        if self._is_second_pass:
            self._is_second_pass, second = False, self._backend.to_host(centres)
            some, origin = example_rows(len(second)), self._plan.quantiser.origin
            moves = _median_length(second[some] - self._first[some])
            if moves > VOIDING_MOVE * _median_length(self._first[some] - origin):
                self._group(second)
        self.assigner.assign(centres)

    def _group(self, centres: Floats) -> None:
        panel, self.n_groupings = self._format.panel, self.n_groupings + 1
        self.assigner.set_groups(compact_order(centres, panel, panel * self._plan.span))


def plan_groups(problem: Problem, needs: GroupFormat, centres: Floats) -> GroupPlan:
    """Return the smallest groups whose bounds fit in memory, beside the rows' codes if those do."""
    data = problem.points.data
    room = bound_memory(data.size * data.itemsize, len(data)) // max(len(data), 1)  # for each row
    keeps_codes = needs.code_bytes + 16 * needs.bound_bytes <= room
    affordable = max((room - needs.code_bytes * keeps_codes) // needs.bound_bytes, 1)
    n_panels = math.ceil(len(centres) / needs.panel)
    span = math.ceil(n_panels / min(affordable, needs.most_groups))
    quantiser = Quantiser.around(centres[example_rows(len(centres))], needs.precision)
    return GroupPlan(span, math.ceil(n_panels / span), quantiser, keeps_codes)


def compact_order(centres: Floats, panel: int, group_size: int) -> Int32s:
    """Return an order of the centres in which each group and each panel lies close together.

    The centres are halved again and again by two-means with sides of fixed sizes.
    """
    spread = centres - centres[0]
    spread /= max(spread.max(), -spread.min()) or 1
    spread = spread.astype(np.float32, copy=False)
    order, room = np.arange(len(centres), dtype=np.int32), np.empty_like(spread)
    parts = [order]  # views, each of which is reordered in place
    while parts:
        members = parts.pop()
        if len(members) <= panel:
            members.sort()
            continue
        unit = group_size if len(members) > group_size else panel
        n_first = math.ceil(len(members) / unit) // 2 * unit
        vectors = spread.take(members, axis=0, out=room[: len(members)], mode="clip")
        members[:] = members[_split_order(vectors, n_first)]
        parts += members[:n_first], members[n_first:]
    return order


def _split_order(vectors: Float32s, n_first: int) -> Indices:
    """Return an order that puts `n_first` of the vectors on one side of a plane."""
    n = len(vectors)
    normal, weights = vectors[-1] - vectors[0], np.empty(n, np.float32)
    for _ in range(SPLIT_ROUNDS):  # no matrix product, for which BLAS would wake threads of its own
        weights.fill(1 / (n - n_first))
        weights[np.vecdot(vectors, normal).argpartition(n_first)[:n_first]] = -1 / n_first
        normal = np.einsum("ij,i->j", vectors, weights)  # from one side's mean to the other's
    return np.vecdot(vectors, normal).argpartition(n_first)


def _median_length(vectors: Floats) -> float:
    return float(np.sort(np.linalg.norm(vectors.astype(np.float64), axis=1))[len(vectors) // 2])
