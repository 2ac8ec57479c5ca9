"""The tree of ``cuda_kernels/tree.cuh``: building it, and searching it."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import THREADS, Gpu
from gpuclust.backends.neighbors import Neighbors, Query, SearchIndex
from gpuclust.backends.records import Array, Norm, Points

TREE = KernelFile("tree")
WALK = KernelFile("walk", NORM=tuple(norm.name for norm in Norm))
LEAF = 32  #: as in ``tree.cuh``
MOST_SHARED = 48 * 1024  # bytes that a block gets on every card without asking
LONG_LIST_BYTES = 256 * 2**20


class Tree(NamedTuple):
    """The struct of ``tree.cuh``."""

    order: Array
    tiles: Array
    boxes: Array
    first_rows: Array
    n_rows: int
    n_features: int
    n_leaves: int

    @classmethod
    def fit(cls, gpu: Gpu, points: Points, order: Array) -> "Tree":
        (n, d), leaves = points.data.shape, _leaf_count(len(points))
        boxes = gpu.xp.empty((2 * leaves, d, 2), points.dtype)
        first_rows = gpu.xp.empty(2 * leaves, np.int32)
        tree = cls(order, _tiles(gpu, points, order), boxes, first_rows, n, d, leaves)
        tree.climb(gpu, "fit", d)
        return tree

    def climb(self, gpu: Gpu, kernel: str, threads_per_node: int, *arguments: Any) -> None:
        """Run a kernel on each level, from the leaves up. A level is known by its first node."""
        variant, level, blocks = TREE.variant(self.tiles.itemsize), self.n_leaves, 0
        while level and blocks != 1:
            blocks = gpu.blocks(level * threads_per_node)
            gpu.launch(variant, kernel, blocks, self, level, *arguments)
            level //= 2


def _leaf_count(n_rows: int) -> int:
    return 1 << ((n_rows - 1) // LEAF).bit_length()


def tile_order(gpu: Gpu, points: Points) -> Array:
    """The row in each slot, as int32."""
    n, variant = len(points), TREE.variant(points.dtype.itemsize)
    order, keys = gpu.xp.arange(n, dtype=np.int32), gpu.xp.empty(n, np.int64)
    span = _leaf_count(n) * LEAF
    while span > LEAF:
        gpu.launch(variant, "split_keys", gpu.blocks(n), points, order, span, keys)
        order, span = order[gpu.xp.argsort(keys, kind="stable")], span // 2
    return order


def _tiles(gpu: Gpu, points: Points, rows: Array) -> Array:
    tiles = gpu.xp.empty((math.ceil(len(rows) / LEAF), points.n_features, LEAF), points.dtype)
    variant, blocks = TREE.variant(tiles.itemsize), gpu.blocks(tiles.size)
    gpu.launch(variant, "fill_tiles", blocks, points, rows, len(rows), tiles)
    return tiles


def walk(gpu: Gpu, index: SearchIndex, tree: Tree, query: Query, out: Neighbors) -> None:
    xp, asking, own = gpu.xp, index.asking(query), query.queries is None
    if query.rows is None:
        rows = places = tree.order if own else tile_order(gpu, asking)
    else:
        places = _nearby_order(gpu, tree, asking, query).astype(np.int32, copy=False)
        rows = query.rows[places].astype(np.int32)
    tiles = tree.tiles if rows is tree.order else _tiles(gpu, asking, rows)
    queries = tiles, rows, places, query.limits, len(rows), own

    rules = query.labels, query.tags, query.sizes
    summary = tuple(
        None if rule is None else xp.empty(2 * tree.n_leaves, rule.dtype)
        for rule in (query.labels, query.sizes)
    )
    if any(part is not None for part in summary):
        tree.climb(gpu, "summarise", 1, rules, summary)

    blocks, long_lists = gpu.blocks(len(rows)), None
    shared = query.k * THREADS * (tiles.itemsize + 4)
    if shared > MOST_SHARED:
        blocks = max(1, min(blocks, LONG_LIST_BYTES // shared))
        shared, long_lists = 0, xp.empty(blocks * shared, np.uint8)
    variant = WALK.variant(tiles.itemsize, index.metric.norm.name)
    how = index.metric.finish, float(index.metric.parameter), query.k
    arguments = tree, queries, rules, summary, *how, long_lists, xp.zeros(1, np.int64), *out
    gpu.launch(variant, "walk", blocks, *arguments, shared=shared)


def _nearby_order(gpu: Gpu, tree: Tree, asking: Points, query: Query) -> Array:
    """An order of `query.rows` that keeps neighbours close."""
    if query.queries is not None:
        return tile_order(gpu, asking[query.rows])
    slots = gpu.xp.empty(tree.n_rows, np.int32)
    slots[tree.order] = gpu.xp.arange(tree.n_rows, dtype=np.int32)
    return gpu.xp.argsort(slots[query.rows], kind="stable")
