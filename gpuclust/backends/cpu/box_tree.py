"""The CPU's box tree: a 16-way tree of bounding boxes, which can change one point at a time.

Node k of level 0 is a leaf, and holds the points from ``FAN * k`` on. Node k of a higher level
holds the boxes of the nodes from ``FAN * k`` on of the level below. So boxes are small if each
aligned run of 16^l points is compact in space, which the order of the points must see to.

A node is stored by feature, with a child in each lane of a vector: the low corners, then a weight
(a box has the least of those inside it), then the high corners. A point has no high corner. An
empty lane lies at infinity.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.read import read_listed, source_of
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.records import FLOAT64, Norm, Points
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import parallel_for, scratch
from gpuclust.host.types import Float64s, Floats, FloatType, Indices, Int64s, Integers

BITS = 4
FAN = 1 << BITS
LEVELS = 8  # enough for 2^32 points
EMPTY = 1e290  #: the weight of an empty lane. It is finite, so that no bound is NaN.
UNWEIGHTED = np.empty(0)
MIXED, VACANT = -1, 2**31 - 1  #: in `by_lane`: a node with several labels, and a lane with none
MOVE_COST = 20  #: cycles to take a value from its row to its slot, or back


class BoxTree(NamedTuple):
    cells: Floats
    starts: Indices  #: how many nodes come before each level, and how many there are in all
    d: int

    @classmethod
    def with_room(cls, n_points: int, d: int, dtype: FloatType = FLOAT64) -> "BoxTree":
        """Return memory for a tree. Pages that a smaller tree leaves untouched cost nothing."""
        starts = np.cumsum([0] + [-(-n_points // FAN ** (level + 1)) for level in range(LEVELS)])
        return cls(scratch((starts[-1] * (2 * d + 1) - starts[1] * d) * FAN, dtype), starts, d)

    @classmethod
    def over(cls, points: Points, order: Indices, weights: Float64s = UNWEIGHTED) -> "BoxTree":
        """Return the tree of ``points[order]``, without the rows whose weight is `EMPTY`."""
        tree = cls.with_room(len(order), points.n_features, points.dtype)
        n_leaves, cost = int(tree.starts[1]), FAN * (8 + points.n_features)
        parallel_for(_fill_leaves, n_leaves, cost, tree, source_of(points), order, weights)
        _enclose_leaves(tree, n_leaves)
        return tree

    def by_lane(
        self,
        order: Indices,
        values: Callable[[Indices], np.ndarray],
        dtype: DTypeLike = np.int32,
        must_agree: bool = False,
    ) -> np.ndarray:
        """Return the `values` of the rows in their slots, and after those their `summarise`."""
        lanes = np.empty(self.starts[-1] * FAN, dtype)
        lanes[len(order) :] = np.inf if lanes.dtype.kind == "f" else VACANT

        def fetch(start: int, stop: int) -> None:
            lanes[start:stop] = values(order[start:stop])

        parallel_for(fetch, len(order), MOVE_COST)
        summarise(self.starts, lanes.view(f"i{lanes.itemsize}"), must_agree)
        return lanes


def in_row_order(values: Callable[[slice], Integers], order: Indices, dtype: type) -> np.ndarray:
    """Return the `values` of the slots in the places of their rows."""
    out: np.ndarray = np.empty(len(order), dtype)
    parallel_for(lambda a, b: out.put(order[a:b], values(slice(a, b))), len(order), MOVE_COST)
    return out


@kernel
def summarise(starts: Indices, lanes: Integers, must_agree: bool) -> None:
    """Give each node the least value under it, or with `must_agree` its only one or `MIXED`.

    Floats that are not negative come as their bits, which order alike.
    """
    values, firsts = simd.pointer(lanes), simd.pointer(starts)
    for node in range(firsts[LEVELS - 1]):
        level = 0
        while node >= firsts[level + 1]:
            level += 1
        children = load(values, node)
        least = simd.lowest(children)
        is_mixed = must_agree and simd.mask_bits((children != least) & (children != VACANT)) != 0
        values[firsts[level + 1] * FAN + node - firsts[level]] = MIXED if is_mixed else least


@kernel
def _fill_leaves(
    start: int, stop: int, tree: BoxTree, source: Int64s, order: Indices, weights: Float64s
) -> None:
    for leaf in range(start, stop):
        rows, cells = simd.advance(simd.pointer(order), leaf * FAN), node_at(tree, 0, leaf)
        count = min(FAN, len(order) - leaf * FAN)
        read_listed(source, rows, count, cells, 1, FAN)
        for lane in range(0 if len(weights) else count, FAN):
            if lane >= count or weights[rows[lane]] == EMPTY:
                clear(tree, np.int64(0), leaf * FAN + lane)
            else:
                cells[tree.d * FAN + lane] = weights[rows[lane]]
        enclose(tree, np.int64(0), leaf)


@kernel
def _enclose_leaves(tree: BoxTree, n_leaves: int) -> None:
    enclose_from(tree, np.int64(1), np.int64(0), n_leaves)


@helper
def node_at(tree: BoxTree, level: int, node: int) -> Pointer:
    starts = simd.pointer(tree.starts)
    n_leaves = starts[1] if level else node
    rows = (starts[level] + node) * (2 * tree.d + 1) - n_leaves * tree.d
    return simd.advance(simd.pointer(tree.cells), rows * FAN)


@helper
def load(node: Pointer, row: int) -> Vector:
    return simd.load_sixteen(node, row * FAN)


@helper
def top_level(n_points: int) -> int:
    """Return the level of the root."""
    return max(simd.bit_length(n_points - 1) - 1, 0) // BITS


@helper
def put(tree: BoxTree, position: int, point: Pointer, weight: float) -> None:
    lane = simd.advance(node_at(tree, 0, position >> BITS), position & (FAN - 1))
    for f in range(tree.d):
        lane[f * FAN] = point[f]
    lane[tree.d * FAN] = weight


@helper
def clear(tree: BoxTree, level: int, position: int) -> None:
    d, lane = tree.d, simd.advance(node_at(tree, level, position >> BITS), position & (FAN - 1))
    for row in range(2 * d + 1 if level else d + 1):
        lane[row * FAN] = np.inf if row < d else -np.inf
    lane[d * FAN] = EMPTY


@helper
def enclose(tree: BoxTree, level: int, node: int) -> bool:
    """Write a node's box into its parent, and return whether it has changed."""
    d, child, changed = tree.d, node_at(tree, level, node), False
    lane = simd.advance(node_at(tree, level + 1, node >> BITS), node & (FAN - 1))
    for row in range(d + 1):
        low = simd.least(load(child, row))
        changed |= low != lane[row * FAN]
        lane[row * FAN] = low
    for row in range(d + 1, 2 * d + 1):
        highs = load(child, row if level else row - d - 1)
        high = -simd.least(simd.where(highs < np.inf, 0.0 - highs, np.inf))
        changed |= high != lane[row * FAN]
        lane[row * FAN] = high
    return changed


@helper
def enclose_from(tree: BoxTree, level: int, start: int, count: int) -> None:
    """Make the boxes above the `count` entries of a level. Those before `start` have theirs."""
    while True:
        n_nodes = (count + FAN - 1) >> BITS
        for position in range(count, n_nodes * FAN):
            clear(tree, level, position)
        if n_nodes == 1:
            return
        start = (start - 1) >> BITS if start > 0 else 0  # a former root had no box
        for node in range(start, n_nodes):
            enclose(tree, level, node)
        level, count = level + 1, n_nodes


@helper
def add_term(norm: int, total: Vector, difference: Vector) -> Vector:
    """Add a feature to a norm. Minkowski's gets Chebyshev's, which it starts from and exceeds."""
    if norm == Norm.SQUARED:
        return simd.fma(difference, difference, total)
    if norm == Norm.MANHATTAN:
        return total + simd.absolute(difference)
    return simd.maximum(simd.absolute(difference), total)


@helper
def point_norms(leaf: Pointer, point: Pointer, d: int, norm: int) -> Vector:
    """Return the norm, by `add_term`, from a point to each point of a leaf."""
    total = simd.fill(load(leaf, 0), 0)
    for f in range(d):
        total = add_term(norm, total, load(leaf, f) - point[f])
    return total


@helper
def least_norms(node: Pointer, low: Pointer, high: Pointer, d: int, norm: int) -> Vector:
    """Return a lower bound on `point_norms` between the box of two corners and each of a node's.

    It needs no margin, since it is made by the norm's own operations, and rounding is monotonic.
    """
    total = simd.fill(load(node, 0), 0)
    for f in range(d):
        outside = simd.maximum(load(node, f) - high[f], low[f] - load(node, d + 1 + f))
        total = add_term(norm, total, simd.maximum(outside, 0))
    return total


@helper
def greatest_norms(node: Pointer, point: Pointer, d: int, norm: int) -> Vector:
    """Return an upper bound on `point_norms` from a point into each box; 0 for an empty one."""
    total = simd.fill(load(node, 0), 0)
    for f in range(d):
        across = simd.maximum(point[f] - load(node, f), load(node, d + 1 + f) - point[f])
        total = add_term(norm, total, simd.maximum(across, 0))
    return total
