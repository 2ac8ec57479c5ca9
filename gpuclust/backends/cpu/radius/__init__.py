"""Searches within a radius, on the box tree. Kernels see rows by their slots in it."""

from collections.abc import Callable
from types import ModuleType

import numpy as np

from gpuclust.backends.cpu.box_tree import FAN, MOVE_COST, VACANT, BoxTree, in_row_order, summarise
from gpuclust.backends.cpu.radius import join, tally
from gpuclust.backends.cpu.radius.walk import Search, top_of, walker
from gpuclust.backends.cpu.search.order import tile_order
from gpuclust.backends.cpu.search.walk import pair_cost
from gpuclust.backends.families.radius import NO_LABEL, UNLIMITED, Reach, leaf_ranks
from gpuclust.backends.neighbors import tree_rows
from gpuclust.backends.records import Norm, Points
from gpuclust.backends.sparse_distances import Tallying
from gpuclust.host.threads import Chunks, parallel, parallel_for, round_up, scratch
from gpuclust.host.types import Indices, Int32s, Int64s, Integers, Labels, Mask


class RadiusTree:
    def __init__(self, points: Points, norm: Norm, reach: Reach, queries: Points | None) -> None:
        (n, d), self._norm = points.data.shape, int(norm)
        self._order = self._query_order = tile_order(points)
        tree = asking = BoxTree.over(points, self._order)
        if queries is not None:
            self._query_order = tile_order(queries)
            asking = BoxTree.over(queries, self._query_order)
        self._search, self._top = Search(tree, asking, reach), top_of(n)
        self._leaf_cost = FAN * (100 + min(n, 4 * tree_rows(d)) * pair_cost(points))

    def counts(self, enough: int, weights: Int64s | None = None) -> Int64s:
        n, before = len(self._order), np.empty(0, np.int64)
        if weights is not None:
            before = np.concatenate([[0], np.cumsum(weights[self._order])])
        job = tally.Tally(
            int(Tallying.SUM), _totals(self._order, np.zeros_like, enough), enough, n, before
        )
        self._walk(tally, job, "counting")
        return in_row_order(
            lambda slots: np.minimum(job.totals[slots], enough), self._order, np.int64
        )

    def roots(self, is_core: Mask) -> Int32s:
        """Each round joins the children of one level's nodes, so most are then skipped whole."""
        n, tree = len(self._order), self._search.tree
        lanes = tree.by_lane(self._order, lambda rows: np.where(is_core.take(rows), rows, NO_LABEL))
        sets, n_leaves = (
            join.Sets(lanes, np.full(n, -1, np.int32), _ranks(tree)),
            int(tree.starts[1]),
        )
        join_leaves = join.leaf_joiner(self._norm)
        parallel_for(join_leaves, n_leaves, FAN * (10 + tree.d), self._search, lanes)
        for level in range(1, self._top + 1):
            summarise(tree.starts, lanes, True)
            self._walk(join, sets, "linking", range(level, level + 1))
            parallel_for(join.find_leaf_roots, n_leaves, 4 * FAN, sets)
        return in_row_order(lambda slots: lanes[slots], self._order, np.int32)

    def least_labels(self, labels: Labels, asks: Mask) -> Labels:
        lanes, order = self._search.tree.by_lane(self._order, labels.take), self._query_order
        totals = _totals(order, lambda rows: np.where(asks.take(rows), -NO_LABEL, NO_LABEL), 0)
        self._walk(
            tally, tally.Tally(int(Tallying.GREATEST), totals, 0, 0, lanes=lanes), "labelling"
        )
        return in_row_order(lambda slots: np.abs(totals[slots]), order, np.int32)

    def columns(self, indptr: Int64s) -> Int32s:
        totals = _totals(self._order, indptr.take, UNLIMITED)
        rows, out = self._order.astype(np.int32), np.empty(indptr[-1], np.int32)
        job = tally.Tally(int(Tallying.LIST), totals, UNLIMITED, 0, lanes=rows, columns=out)
        self._walk(tally, job, "listing")
        return out

    def _walk(
        self, visitor: ModuleType, job: tuple, stage: str, levels: range | None = None
    ) -> None:
        tree, walk = self._search.tree, walker(self._norm, visitor)
        levels = levels or range(self._top + 1)

        def worker(chunks: Chunks) -> None:
            room = scratch(2 * tree.d, tree.cells.dtype), np.empty(2 * FAN, np.int64)
            for start, stop in chunks:
                walk(start, stop, self._search, levels.start, levels.stop, job, *room)

        parallel(worker, int(self._search.asking.starts[1]), self._leaf_cost, 1, stage)


def _ranks(tree: BoxTree) -> Int32s:
    n_leaves, d, starts = tree.starts[1], tree.d, tree.starts[1:] - tree.starts[1]
    boxes = tree.cells[n_leaves * (d + 1) * FAN :].reshape(-1, 2 * d + 1, FAN)[: starts[1]]
    sides = (boxes[:, d + 1 :] - boxes[:, :d]).max(axis=1).reshape(-1)[:n_leaves]
    ranks = np.full((starts[-1] + 1) * FAN, VACANT, np.int32)
    ranks[:n_leaves] = leaf_ranks(np, sides)
    summarise(starts, ranks, False)
    return ranks


def _totals(order: Indices, initial: Callable[[Indices], Integers], enough: int) -> Int64s:
    """Return the rows' `initial` totals by slot, in whole packets whose spare lanes have enough."""
    totals = np.empty(round_up(len(order), FAN), np.int64)
    totals[len(order) :] = enough

    def gather(start: int, stop: int) -> None:
        totals[start:stop] = initial(order[start:stop])

    parallel_for(gather, len(order), MOVE_COST)
    return totals


radius_tree = RadiusTree
