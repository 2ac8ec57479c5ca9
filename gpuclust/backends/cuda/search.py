"""Exact searches: a tree of tiles with few features, and the tensor-core screen with many."""

import functools

import numpy as np

from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.cuda.tree import Tree, tile_order, walk
from gpuclust.backends.records import Array, Metric, Points
from gpuclust.backends.seam_graphs import Neighbors, Question, SearchIndex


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

    def search(self, question: Question) -> Neighbors:
        xp, shape = self._gpu.xp, (self.n_answers(question), question.k)
        out = Neighbors(xp.empty(shape, self.points.dtype), xp.empty(shape, np.int32))
        if shape[0]:
            walk(self._gpu, self, self._tree, self._as_kernels_take(question), out)
        return out

    def _as_kernels_take(self, question: Question) -> Question:
        dtypes = {"labels": np.int32, "tags": np.int32, "sizes": np.float64}
        arrays = {
            name: self._gpu.xp.ascontiguousarray(array.astype(dtype, copy=False))
            for name, dtype in {**dtypes, "limits": self.points.dtype}.items()
            if (array := getattr(question, name)) is not None
        }
        return question._replace(**arrays)


def search_index(
    gpu: Gpu, points: Points, metric: Metric, like: SearchIndex | None = None
) -> SearchIndex:
    return CudaIndex(gpu, points, metric, like)
