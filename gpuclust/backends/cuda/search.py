"""Exact searches: a tree of tiles with few features, and the tensor-core screen with many."""

import functools

import numpy as np

from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.cuda.screen import screen_is_sound
from gpuclust.backends.cuda.sweep import Screen, sweep
from gpuclust.backends.cuda.tree import Tree, tile_order, walk
from gpuclust.backends.neighbors import FEW_FEATURES, Neighbors, Query, SearchIndex
from gpuclust.backends.records import Array, Metric, Norm, Points

LEAST_SCREENED = 256  # rows: fewer would mostly be measured anyway


class CudaIndex(SearchIndex):
    def __init__(self, gpu: Gpu, points: Points, metric: Metric, like: SearchIndex | None) -> None:
        super().__init__(points, metric)
        self._gpu = gpu
        self._order: Array | None = like._order if isinstance(like, CudaIndex) else None

    @functools.cached_property
    def _tree(self) -> Tree:
        if self._order is None:
            self._order = tile_order(self._gpu, self.points)
        return Tree.fit(self._gpu, self.points, self._order)

    @functools.cached_property
    def _screen(self) -> Screen:
        return Screen.of(self._gpu, self.points)

    def search(self, query: Query) -> Neighbors:
        xp, shape = self._gpu.xp, (self.n_answers(query), query.k)
        out = Neighbors(xp.empty(shape, self.points.dtype), xp.empty(shape, np.int32))
        if not shape[0]:
            return out
        query = self._as_kernels_take(query)
        if not self._is_screened():
            walk(self._gpu, self, self._tree, query, out)
        elif len(failed := sweep(self._gpu, self, self._screen, query, out)):
            rest = Neighbors(*(part[failed] for part in out))
            query = query._replace(
                rows=failed if query.rows is None else query.rows[failed],
                limits=None if query.limits is None else query.limits[failed],
            )
            walk(self._gpu, self, self._tree, query, rest)
            out.distances[failed], out.indices[failed] = rest
        return out

    def _is_screened(self) -> bool:
        n, d = self.points.data.shape
        suits = self.metric.norm == Norm.SQUARED and d > FEW_FEATURES
        return suits and n >= LEAST_SCREENED and screen_is_sound(self._gpu)

    def _as_kernels_take(self, query: Query) -> Query:
        dtypes = {"labels": np.int32, "tags": np.int32, "sizes": np.float64}
        arrays = {
            name: self._gpu.xp.ascontiguousarray(array.astype(dtype, copy=False))
            for name, dtype in {**dtypes, "limits": self.points.dtype}.items()
            if (array := getattr(query, name)) is not None
        }
        return query._replace(**arrays)


def search_index(
    gpu: Gpu, points: Points, metric: Metric, like: SearchIndex | None = None
) -> SearchIndex:
    return CudaIndex(gpu, points, metric, like)
