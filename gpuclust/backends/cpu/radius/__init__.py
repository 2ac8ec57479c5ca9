"""Searches within a radius, on the box tree. Kernels see rows by their slots in it."""

from types import ModuleType

import numpy as np

from gpuclust.backends.cpu.box_tree import FAN, MOVE_COST, BoxTree, summarise
from gpuclust.backends.cpu.radius import count, join, least, listing
from gpuclust.backends.cpu.radius.walk import Search, top_of, walker
from gpuclust.backends.cpu.search.order import tile_order
from gpuclust.backends.cpu.search.walk import pair_cost
from gpuclust.backends.families.radius import NO_LABEL, Reach
from gpuclust.backends.neighbors import tree_rows
from gpuclust.backends.records import Norm, Points
from gpuclust.host.threads import Chunks, gather, parallel, parallel_for, round_up, scratch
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
        totals = np.zeros(round_up(n, FAN), np.int64)
        self._walk(count, count.Tally(totals, before, n, enough), "counting")
        return _by_row(totals, self._order, enough)

    def roots(self, is_core: Mask) -> Int32s:
        """Each round joins the children of one level's nodes, so most are then skipped whole."""
        n, tree = len(self._order), self._search.tree
        lanes = tree.by_lane(self._order, lambda rows: np.where(is_core.take(rows), rows, NO_LABEL))
        sets, n_leaves = join.Sets(lanes, np.full(n, -1, np.int32)), int(tree.starts[1])
        join_leaves = join.leaf_joiner(self._norm)
        parallel_for(join_leaves, n_leaves, FAN * (10 + tree.d), self._search, lanes)
        for level in range(1, self._top + 1):
            summarise(tree.starts, lanes, True)
            self._walk(join, sets, "linking", range(level, level + 1))
            parallel_for(join.find_leaf_roots, n_leaves, 4 * FAN, sets)
        return _by_row(lanes, self._order)

    def least_labels(self, labels: Labels, asks: Mask) -> Labels:
        lanes, order = self._search.tree.by_lane(self._order, labels.take), self._query_order
        waiting = np.zeros(round_up(len(order), FAN), bool)
        waiting[: len(order)] = gather(asks, order)
        job = least.Least(lanes, waiting.view(np.int8), np.full(len(waiting), NO_LABEL, np.int32))
        self._walk(least, job, "labelling", range(self._top, self._top + 1))
        return _by_row(job.found, order)

    def columns(self, indptr: Int64s) -> Int32s:
        job = listing.Lists(self._order, indptr[self._order], np.empty(indptr[-1], np.int32))
        self._walk(listing, job, "listing", range(self._top, self._top + 1))
        return job.columns

    def _walk(
        self, visitor: ModuleType, job: tuple, stage: str, levels: range | None = None
    ) -> None:
        tree, walk = self._search.tree, walker(self._norm, visitor)
        levels = levels or range(1, self._top + 1)

        def worker(chunks: Chunks) -> None:
            room = scratch(2 * tree.d, tree.cells.dtype), np.empty(2 * FAN, np.int64)
            for start, stop in chunks:
                walk(start, stop, self._search, levels.start, levels.stop, job, *room)

        parallel(worker, int(self._search.asking.starts[1]), self._leaf_cost, 1, stage)


def _by_row(values: Integers, order: Indices, most: int = NO_LABEL) -> np.ndarray:
    out = np.empty(len(order), values.dtype)

    def scatter(start: int, stop: int) -> None:
        out[order[start:stop]] = np.minimum(values[start:stop], most)

    parallel_for(scatter, len(order), MOVE_COST)
    return out


radius_tree = RadiusTree
