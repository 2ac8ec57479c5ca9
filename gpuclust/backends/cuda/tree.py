"""The tree of ``cuda_kernels/tree.cuh``: building it, and searching it."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import THREADS, Gpu
from gpuclust.backends.neighbors import Neighbors, Query, SearchIndex, tree_rows
from gpuclust.backends.records import Norm, Points
from gpuclust.host.progress import steps
from gpuclust.host.types import Float64s, Floats, Indices, Int32s, Integers, Labels

TREE = KernelFile("tree")
WALK = KernelFile("walk", NORM=tuple(norm.name for norm in Norm))
LEAF = 32  #: as in ``tree.cuh``
MOST_SHARED = 48 * 1024  # bytes that a block gets on every card without asking
LONG_LIST_BYTES = 256 * 2**20
CLIMBED = 64  # nodes of a level from which one block climbs
UNLUCKY = 1024  # times the usual rows: what a launch allows for each query


class Summary(NamedTuple):
    """The struct of ``tree.cuh``."""

    labels: Labels | None
    least_weights: Float64s | None
    least_cores: Floats | None


class Tree(NamedTuple):
    """The struct of ``tree.cuh``."""

    order: Int32s
    tiles: Floats
    boxes: Floats
    first_rows: Int32s
    n_rows: int
    n_features: int
    n_leaves: int

    @classmethod
    def fit(cls, gpu: Gpu, points: Points, order: Int32s) -> "Tree":
        (n, d), leaves = points.data.shape, _leaf_count(len(points))
        boxes = gpu.xp.empty((2 * leaves, d, 2), points.dtype)
        first_rows = gpu.xp.empty(2 * leaves, np.int32)
        tree = cls(order, tiles_of(gpu, points, order), boxes, first_rows, n, d, leaves)
        tree._climb(gpu, "fit")
        return tree

    def summary(
        self,
        gpu: Gpu,
        labels: Labels | None,
        sizes: Float64s | None,
        weights: Float64s | None,
        cores: Floats | None = None,
    ) -> Summary:
        """Return each node's one label, least core distance, and least weight of a sized row."""
        summary = Summary(
            None if labels is None else gpu.xp.empty(2 * self.n_leaves, np.int32),
            None if sizes is None else gpu.xp.empty(2 * self.n_leaves),
            None if cores is None else gpu.xp.empty(2 * self.n_leaves, cores.dtype),
        )
        if any(part is not None for part in summary):
            self._climb(gpu, "summarise", (labels, None, sizes, cores), weights, summary)
        return summary

    def _climb(self, gpu: Gpu, kernel: str, *arguments: object) -> None:
        """Run a kernel on all levels, from the leaves up. A level is known by its first node."""
        level = self.n_leaves
        while level:
            blocks = max(level // CLIMBED, 1)
            gpu.launch(TREE.variant(self.tiles.itemsize), kernel, blocks, self, level, *arguments)
            level = blocks // 2


def query_terms(n_rows: int, n_features: int, norm: int) -> float:
    """Return a generous cost of one query, for `Gpu.spans`. A walk has a quarter of its rate."""
    rows = min(n_rows, UNLUCKY * tree_rows(n_features))
    return 4 * rows * n_features * (30 if norm == Norm.MINKOWSKI else 1)


def _leaf_count(n_rows: int) -> int:
    return 1 << ((n_rows - 1) // LEAF).bit_length()


def tile_order(gpu: Gpu, points: Points) -> Int32s:
    """Return the row in each slot."""
    n, variant = len(points), TREE.variant(points.dtype.itemsize)
    order, keys = gpu.xp.arange(n, dtype=np.int32), gpu.xp.empty(n, np.int64)
    span = _leaf_count(n) * LEAF
    while span > LEAF:
        gpu.launch(variant, "split_keys", gpu.blocks(n), points, order, span, keys)
        order, span = order[gpu.xp.argsort(keys, kind="stable")], span // 2
    return order


def tiles_of(gpu: Gpu, points: Points, rows: Int32s) -> Floats:
    tiles = gpu.xp.empty((math.ceil(len(rows) / LEAF), points.n_features, LEAF), points.dtype)
    variant, blocks = TREE.variant(tiles.itemsize), gpu.blocks(tiles.size)
    gpu.launch(variant, "fill_tiles", blocks, points, rows, len(rows), tiles)
    return tiles


def walk(gpu: Gpu, index: SearchIndex, tree: Tree, query: Query, out: Neighbors) -> None:
    """Write the answers to `query` into `out`."""
    xp, asking, own = gpu.xp, index.asking(query), query.queries is None
    if query.rows is None:
        rows = places = tree.order if own else tile_order(gpu, asking)
    else:
        nearby = _by_slot(gpu, tree, query.rows) if own else tile_order(gpu, asking[query.rows])
        places = nearby.astype(np.int32, copy=False)
        rows = query.rows[places].astype(np.int32)
    tiles = tree.tiles if rows is tree.order else tiles_of(gpu, asking, rows)
    rules = query.labels, query.tags, query.sizes, query.cores
    summary = tree.summary(gpu, query.labels, query.sizes, query.sizes, query.cores)

    most_blocks, long_lists = gpu.blocks(len(rows)), None
    shared = query.k * THREADS * (tiles.itemsize + 4)
    if shared > MOST_SHARED:
        most_blocks = max(1, min(most_blocks, LONG_LIST_BYTES // shared))
        shared, long_lists = 0, xp.empty(most_blocks * shared, np.uint8)
    variant = WALK.variant(tiles.itemsize, index.metric.norm.name)
    how = rules, summary, index.metric.finish, float(index.metric.parameter), query.k, long_lists
    terms = query_terms(tree.n_rows, tree.n_features, index.metric.norm) + 40 * query.k**2
    for span in steps(gpu.spans(len(rows), terms, tiles.itemsize, LEAF), "searching", inner=True):
        count, taken = span.stop - span.start, xp.zeros(1, np.int64)
        queries = tiles[span.start // LEAF :], rows[span], places[span], query.limits, count, own
        blocks = min(most_blocks, gpu.blocks(count))
        gpu.launch(variant, "walk", blocks, tree, queries, *how, taken, out, shared=shared)


def _by_slot(gpu: Gpu, tree: Tree, rows: Indices) -> Integers:
    """Return the order in which some of the tree's own rows lie in it."""
    slots = gpu.xp.empty(tree.n_rows, np.int32)
    slots[tree.order] = gpu.xp.arange(tree.n_rows, dtype=np.int32)
    return gpu.xp.argsort(slots[rows], kind="stable")
