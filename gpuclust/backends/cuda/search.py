"""Exact searches: a box tree with few features, and the tensor-core screen with many."""

import functools

import numpy as np

from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.cuda.quantise import MOST_FEATURES
from gpuclust.backends.cuda.screened_search import Screen, ScreenedSearch, list_capacity
from gpuclust.backends.cuda.tree import Tree, tile_order, walk
from gpuclust.backends.neighbors import Neighbors, Query, SearchIndex, tree_is_cheaper
from gpuclust.backends.records import Metric, Norm, Points


class CudaIndex(SearchIndex):
    def __init__(self, gpu: Gpu, points: Points, metric: Metric) -> None:
        super().__init__(points, metric)
        self._gpu = gpu

    @functools.cached_property
    def _tree(self) -> Tree:
        return Tree.fit(self._gpu, self.points, tile_order(self._gpu, self.points))

    @functools.cached_property
    def _screen(self) -> Screen:
        return Screen.of(self._gpu, self.points)

    def search(self, query: Query) -> Neighbors:
        n, d = self.points.data.shape
        suits = self.metric.norm == Norm.SQUARED and d <= MOST_FEATURES
        screened = suits and not tree_is_cheaper(n, d, query.k)
        return self._search(self._as_kernels_take(query), screened)

    def _search(self, query: Query, screened: bool) -> Neighbors:
        """Queries that overflow the screen's lists get longer ones if few, or else the tree."""
        xp, n, m, k = self._gpu.xp, len(self.points), self.n_answers(query), query.k
        out = Neighbors(xp.empty((m, k), self.points.dtype), xp.empty((m, k), np.int32))
        if not m:
            return out
        if not screened:
            walk(self._gpu, self, self._tree, query, out)
        elif len(failed := ScreenedSearch(self._gpu, self, self._screen, query, out).run()):
            has_room = list_capacity(len(failed), n, k) > 4 * list_capacity(m, n, k)
            out.distances[failed], out.indices[failed] = self._search(query.only(failed), has_room)
        return out

    def _as_kernels_take(self, query: Query) -> Query:
        dtypes = {"labels": np.int32, "tags": np.int32, "sizes": np.float64}
        real = self.points.dtype
        arrays = {
            name: self._gpu.xp.ascontiguousarray(array.astype(dtype, copy=False))
            for name, dtype in {**dtypes, "limits": real, "cores": real}.items()
            if (array := getattr(query, name)) is not None
        }
        return query._replace(**arrays)
