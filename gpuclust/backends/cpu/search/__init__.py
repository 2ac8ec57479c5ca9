"""Exact searches: a tree of tiles where that prunes, and an integer screen where it does not."""

import functools

import numpy as np

from gpuclust.backends.cpu.quantise import MOST_FEATURES
from gpuclust.backends.cpu.search.screen import Screen, ScreenedSearch, query_cost
from gpuclust.backends.cpu.search.tree import LEAF, Tiling, Tree, tile_order, tiling_cost
from gpuclust.backends.cpu.search.walk import Walk, pair_cost
from gpuclust.backends.neighbors import FEW_FEATURES, Neighbors, Query, SearchIndex
from gpuclust.backends.records import Metric, Norm, Points

PROBES = 6  # packets or panels of queries that try a route
PROBE_SHARE = 0.05  # of a screened search's time that trying the tree may add
GRAIN = 32.0  # queries that may share an unsorted node; each feature takes a third off
MARGIN = 1.5  # a screen this much dearer than usual has failed to discard


class CpuIndex(SearchIndex):
    def __init__(self, points: Points, metric: Metric, like: SearchIndex | None = None) -> None:
        super().__init__(points, metric)
        self._tiling: Tiling | None = like._tiling if isinstance(like, CpuIndex) else None

    @functools.cached_property
    def _tree(self) -> Tree:
        self._tiling = self._tiling or tile_order(self.points)
        return Tree.fit(self.points, self._tiling)

    def _tree_for(self, query: Query) -> Tree:
        """Few queries visit few nodes, so they cannot repay sorting the rows to the last level."""
        (n, d), queries = self.points.data.shape, query.queries
        grain = 0 if queries is None else int(n / LEAF / len(queries) * GRAIN / 1.5 ** min(d, 99))
        if grain < 2 or self._tiling:
            return self._tree
        return Tree.fit(self.points, tile_order(self.points, grain))

    @functools.cached_property
    def _screen(self) -> Screen:
        return Screen.of(self.points)

    def search(self, query: Query) -> Neighbors:
        shape = self.n_answers(query), query.k
        out = Neighbors(np.empty(shape, self.points.dtype), np.empty(shape, np.int32))
        if shape[0]:
            route, cost = self._route(query, out)
            route.run(cost)
        return out

    def _route(self, query: Query, out: Neighbors) -> tuple[Walk | ScreenedSearch, float]:
        """The cheaper route, and its cycles per query. Both give the same answer.

        Whether either prunes depends on the data, so a long search tries them on a few queries.
        """
        (n, d), m = self.points.data.shape, len(out.indices)
        walk = functools.cache(lambda: Walk(self, self._tree_for(query), query, out))
        walk_cost = functools.cache(lambda: walk().probe(PROBES))
        unpruned, usual = n * pair_cost(self.points), query_cost(n, d, query.k)
        building = n * tiling_cost(self.points)
        if (
            d <= FEW_FEATURES
            or d > MOST_FEATURES
            or self.metric.norm != Norm.SQUARED
            or building + m * unpruned < m * usual
        ):
            return walk(), min(40 * 1.7 ** min(d, 40), unpruned) + query.k * (30 + query.k)
        if building + 16 * PROBES * unpruned < PROBE_SHARE * m * usual and walk_cost() < usual:
            return walk(), walk_cost()
        screened = ScreenedSearch(self, self._screen, query, out)
        cost = screened.probe(PROBES) if m > 64 * PROBES else usual
        if cost > MARGIN * usual and walk_cost() < cost:
            return walk(), walk_cost()
        return screened, cost
