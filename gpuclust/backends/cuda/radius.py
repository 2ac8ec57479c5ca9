"""Searches within a radius, on the box tree."""

import math

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.edges import EDGES
from gpuclust.backends.cuda.launch import THREADS, Gpu
from gpuclust.backends.cuda.tree import LEAF, Tree, query_terms, tile_order, tiles_of
from gpuclust.backends.families.radius import NO_LABEL, Reach, leaf_ranks
from gpuclust.backends.records import Norm, Points
from gpuclust.host.progress import steps
from gpuclust.host.types import Float64s, Int32s, Int64s, Labels, Mask

__all__ = ["radius_tree"]

RADIUS = KernelFile("radius", NORM=tuple(norm.name for norm in Norm))
LEVELS_A_ROUND = 4  # that are joined before the nodes' sets are summed up again


class RadiusTree:
    def __init__(
        self, gpu: Gpu, points: Points, norm: Norm, reach: Reach, queries: Points | None
    ) -> None:
        self._gpu, self._variant = gpu, RADIUS.variant(points.dtype.itemsize, norm.name)
        self._tree = tree = Tree.fit(gpu, points, tile_order(gpu, points))
        self._rows = tree.order if queries is None else tile_order(gpu, queries)
        self._tiles = tree.tiles if queries is None else tiles_of(gpu, queries, self._rows)
        self._reach = gpu.driver.to_device(np.array(reach))
        self._terms = query_terms(tree.n_rows, tree.n_features, norm)

    def counts(self, enough: int, weights: Int64s | None = None) -> Int64s:
        xp, before = self._gpu.xp, None
        if weights is not None:
            before = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(weights[self._tree.order])])
        out = xp.empty(self._tree.n_rows, np.int64)
        self._walk("count", "counting", before, enough, out)
        return out

    def roots(self, is_core: Mask) -> Int32s:
        """Each round joins the nodes of a few levels, so that most are then skipped whole."""
        gpu, xp, n = self._gpu, self._gpu.xp, self._tree.n_rows
        parents, height = xp.arange(n, dtype=np.int32), self._tree.n_leaves.bit_length() - 1
        found, sizes, level = parents.copy(), is_core.astype(np.float64), -1
        ranks = self._least(self._row_ranks(), sizes)
        for stop in (*range(0, height, LEVELS_A_ROUND), height):
            roots = xp.where(is_core, found, np.int32(NO_LABEL))
            summary = roots, self._least(roots, sizes), self._least(-roots, sizes)
            self._walk("join", "linking", summary, ranks, level, stop, parents)
            gpu.launch(EDGES.variant(8), "find_roots", gpu.blocks(n), n, parents, found)
            level = stop
        return xp.where(is_core, found, np.int32(NO_LABEL))

    def least_labels(self, labels: Labels, asks: Mask) -> Labels:
        least = self._least(labels, (labels != NO_LABEL).astype(np.float64))
        out = self._gpu.xp.empty(len(asks), np.int32)
        self._walk("least_labels", "labelling", labels, least, asks, out)
        return out

    def columns(self, indptr: Int64s) -> Int32s:
        out = self._gpu.xp.empty(int(indptr[-1]), np.int32)
        longest = int(self._gpu.xp.diff(indptr).max())
        self._walk("list_columns", "listing", indptr, out, more_terms=100 * longest)
        return out

    def _row_ranks(self) -> Int32s:
        xp, tree = self._gpu.xp, self._tree
        boxes = tree.boxes[tree.n_leaves :][: len(tree.tiles)]
        ranks = leaf_ranks(xp, xp.max(boxes[:, :, 1] - boxes[:, :, 0], axis=1))
        out = xp.empty(tree.n_rows, np.int32)
        out[tree.order] = ranks[xp.arange(tree.n_rows) // LEAF]
        return out

    def _least(self, labels: Labels, sizes: Float64s) -> Float64s | None:
        """Return the least label under each node, among the rows whose size is not zero."""
        return self._tree.summary(self._gpu, None, sizes, labels.astype(np.float64)).least_weights

    def _walk(self, kernel: str, stage: str, *arguments: object, more_terms: float = 0) -> None:
        gpu, terms = self._gpu, self._terms + more_terms
        for span in steps(
            gpu.spans(len(self._rows), terms, self._tiles.itemsize, LEAF), stage, True
        ):
            search = self._tiles, self._rows, self._reach, span.start, span.stop
            blocks = math.ceil((span.stop - span.start) / THREADS)
            gpu.launch(self._variant, kernel, blocks, self._tree, search, *arguments)


radius_tree = RadiusTree
