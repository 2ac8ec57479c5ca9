"""Exact searches: a box tree where that prunes, and an integer screen where it does not."""

import functools

import numpy as np

from gpuclust.backends.cpu.box_tree import FAN
from gpuclust.backends.cpu.distances import distances
from gpuclust.backends.cpu.quantise import MOST_FEATURES
from gpuclust.backends.cpu.search.order import ordering_cost
from gpuclust.backends.cpu.search.screen import Screen, ScreenedSearch, query_cost
from gpuclust.backends.cpu.search.walk import RowTree, Walk, pair_cost
from gpuclust.backends.neighbors import (
    BOX_REACH,
    Neighbors,
    Query,
    SearchIndex,
    tree_is_cheaper,
    tree_list_cycles,
    tree_rows,
)
from gpuclust.backends.records import FLOAT64, Finish, Metric, Norm, Points

PROBES = 6  # packets or panels of queries that try a route
PROBE_SHARE = 0.05  # of a screened search's time that trying the tree may add
HOPEFUL_SHARE = 0.5  # and if the rows are clumped, so that it will likely win
NEAR_SHARE = 0.25  # clumped rows have fewer of the others nearby
SAMPLED_ROWS, SAMPLED_COLUMNS = 8, 512
GRAIN = 1000  # an unsorted cell may hold this many times the rows for each query, over `tree_rows`
LINEAR_LIST = 64  # from this length on, the tree's merged lists cost about the same for each entry
MARGIN = 1.5  # a screen this much dearer than usual has failed to discard


class CpuIndex(SearchIndex):
    @functools.cached_property
    def _tree(self) -> RowTree:
        return RowTree(self.points)

    def _tree_for(self, query: Query) -> RowTree:
        """Few queries visit few leaves, so they cannot repay sorting the rows to the last level."""
        (n, d), queries = self.points.data.shape, query.queries
        grain = 0 if queries is None else int(GRAIN * n / len(queries) / tree_rows(d))
        is_built = "_tree" in vars(self)
        return self._tree if is_built or grain < 2 * FAN else RowTree(self.points, grain)

    @functools.cached_property
    def _screen(self) -> Screen:
        return Screen.of(self.points)

    @functools.cached_property
    def _is_clumped(self) -> bool:
        """Whether most rows of a sample are too far from a row for their boxes to reach it."""
        n, wide = len(self.points), Points(self.points.data, FLOAT64, self.points.norms)
        rows, columns = wide[:: n // SAMPLED_ROWS + 1], wide[:: n // SAMPLED_COLUMNS + 1]
        table = distances(rows, columns, Metric(finish=Finish.ROOT))
        nearest = np.where(table > 0, table, np.inf).min(axis=1, keepdims=True)
        return bool((table <= (1 + BOX_REACH) * nearest).mean() < NEAR_SHARE)

    def search(self, query: Query, may_screen: bool = True) -> Neighbors:
        """The tree answers the queries that the screen gives up."""
        shape = self.n_answers(query), query.k
        out = Neighbors(np.empty(shape, self.points.dtype), np.empty(shape, np.int32))
        if shape[0]:
            route, cost = self._route(query, out, may_screen)
            if isinstance(route, Walk):
                route.run(cost)
            elif len(left := route.run(cost)):
                out.distances[left], out.indices[left] = self.search(query.only(left), False)
        return out

    def _route(
        self, query: Query, out: Neighbors, may_screen: bool
    ) -> tuple[Walk | ScreenedSearch, float]:
        """The cheaper route, and its cycles per query. Both give the same answer.

        Whether either prunes depends on the data, so a long search tries them on a few queries.
        """
        (n, d), m = self.points.data.shape, len(out.indices)
        lists = tree_list_cycles(d, min(query.k, LINEAR_LIST)) * max(query.k / LINEAR_LIST, 1)
        walk = functools.cache(lambda: Walk(self, self._tree_for(query), query, out))
        walk_cost = functools.cache(lambda: walk().probe(PROBES) + lists)
        unpruned, usual = n * pair_cost(self.points), query_cost(n, d, query.k)
        building = n * ordering_cost(self.points)
        if (
            not may_screen
            or tree_is_cheaper(n, d, query.k)
            or d > MOST_FEATURES
            or self.metric.norm != Norm.SQUARED
            or building + m * (unpruned + lists) < m * usual
        ):
            return walk(), unpruned * min(1, tree_rows(d) / n) + lists
        trial = (building + 16 * PROBES * unpruned) / (m * usual)
        is_tried = trial < PROBE_SHARE or (trial < HOPEFUL_SHARE and self._is_clumped)
        if is_tried and walk_cost() < usual:
            return walk(), walk_cost()
        screened = ScreenedSearch(self, self._screen, query, out, patience=unpruned + lists)
        cost = screened.probe(PROBES) if m > 256 * PROBES else usual
        if cost > MARGIN * usual and walk_cost() < cost:
            return walk(), walk_cost()
        return screened, cost
