"""Exact searches: a tree of tiles where that prunes, and an integer screen where it does not."""

import functools

import numpy as np

from gpuclust.backends.cpu.search.tree import Tree, tile_order
from gpuclust.backends.cpu.search.walk import Walk
from gpuclust.backends.records import Metric, Points
from gpuclust.backends.seam_graphs import Neighbors, Question, SearchIndex


class CpuIndex(SearchIndex):
    def __init__(self, points: Points, metric: Metric, like: SearchIndex | None = None) -> None:
        super().__init__(points, metric)
        self._tiling = like._tiling if isinstance(like, CpuIndex) else None

    @functools.cached_property
    def _tree(self) -> Tree:
        self._tiling = self._tiling or tile_order(self.points)
        return Tree.fit(self.points, self._tiling)

    def search(self, question: Question) -> Neighbors:
        shape = self.n_answers(question), question.k
        out = Neighbors(np.empty(shape, self.points.dtype), np.empty(shape, np.int32))
        if shape[0]:
            Walk(self, self._tree, question, out).run()
        return out
