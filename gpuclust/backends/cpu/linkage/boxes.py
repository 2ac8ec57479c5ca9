"""A tree of boxes over consecutive points, which can change one point at a time.

Node k of level 0 holds points ``FAN * k`` on, and node k of a higher level the boxes of the nodes
``FAN * k`` on of the level below. A node is stored by feature with a child in each lane: the low
corners, then one extra number (a box keeps the least of those inside it), then the high corners.
Points have no high corner. An empty lane lies at infinity.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import exp, log
from gpuclust.backends.cpu.simd import Vector, emit_load
from gpuclust.backends.records import Norm
from gpuclust.host.jit import helper

BITS = 4
FAN = 1 << BITS  #: two vectors of doubles, whose sums hide each other's latency
LEVELS = 8  # enough for 2^32 points
STACK = LEVELS * (FAN + 1)  #: nodes that a depth-first walk can have pending
EMPTY_EXTRA = 1e290  # above any size or spread, and finite, so that no bound is NaN


class Boxes(NamedTuple):
    cells: Any
    starts: Any  #: where each level begins in `cells`
    d: int

    @classmethod
    def with_room(cls, n_points: int, d: int) -> "Boxes":
        """Pages that a smaller tree leaves untouched cost nothing. Zeros keep spare lanes fast."""
        nodes = np.array([-(-n_points // FAN ** (level + 1)) for level in range(LEVELS)])
        sizes = nodes * FAN * np.array([d + 1] + [2 * d + 1] * (LEVELS - 1))
        cells = np.zeros(sizes.sum() + 8)
        return cls(cells[-cells.ctypes.data % 64 // 8 :], np.cumsum(sizes) - sizes, d)


@intrinsic
def load(_: Any, base: Any, row: Any) -> Any:
    """One row of a node."""
    vector = Vector(types.float64, FAN)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        offset = builder.mul(values[1], values[1].type(FAN))
        return emit_load(builder, values[0], offset, context.get_value_type(vector))

    return vector(base, types.intp), emit


@intrinsic
def least(_: Any, vector: Any) -> Any:
    """The least lane, of either sign."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rest, index = values[0], ir.IntType(32)
        while half := rest.type.count // 2:
            halves = [ir.VectorType(index, half)(list(range(at, at + half))) for at in (0, half)]
            a, b = (builder.shuffle_vector(rest, rest, lanes) for lanes in halves)
            rest = builder.select(builder.fcmp_ordered("<", a, b), a, b)
        return builder.extract_element(rest, index(0))

    return types.float64(vector), emit


@helper
def node_at(boxes: Any, level: int, node: int) -> Any:
    rows = 2 * boxes.d + 1 if level else boxes.d + 1
    start = simd.pointer(boxes.starts)[level]
    return simd.advance(simd.pointer(boxes.cells), start + node * rows * FAN)


@helper
def top_level(n_points: int) -> int:
    return max(simd.bit_length(n_points - 1) - 1, 0) // BITS


@helper
def put(boxes: Any, position: int, point: Any, extra: float) -> None:
    lane = simd.advance(node_at(boxes, 0, position >> BITS), position & (FAN - 1))
    for f in range(boxes.d):
        lane[f * FAN] = point[f]
    lane[boxes.d * FAN] = extra


@helper
def clear(boxes: Any, level: int, position: int) -> None:
    d, lane = boxes.d, simd.advance(node_at(boxes, level, position >> BITS), position & (FAN - 1))
    for row in range(2 * d + 1 if level else d + 1):
        lane[row * FAN] = np.inf if row < d else -np.inf
    lane[d * FAN] = EMPTY_EXTRA


@helper
def enclose(boxes: Any, level: int, node: int) -> bool:
    """Write a node's box into its parent. Returns whether that changed."""
    d, child, changed = boxes.d, node_at(boxes, level, node), False
    lane = simd.advance(node_at(boxes, level + 1, node >> BITS), node & (FAN - 1))
    for row in range(d + 1):
        low = least(load(child, row))
        changed |= low != lane[row * FAN]
        lane[row * FAN] = low
    for row in range(d + 1, 2 * d + 1):
        highs = load(child, row if level else row - d - 1)
        high = -least(simd.where(highs < np.inf, 0.0 - highs, np.inf))
        changed |= high != lane[row * FAN]
        lane[row * FAN] = high
    return changed


@helper
def enclose_from(boxes: Any, start: int, n_points: int) -> None:
    """Make the boxes over points that have been `put`. Those before `start` had theirs already."""
    level, count = 0, n_points
    while True:
        n_nodes = (count + FAN - 1) >> BITS
        for position in range(count, n_nodes * FAN):
            clear(boxes, level, position)
        if n_nodes == 1:
            return
        start = (start - 1) >> BITS if start > 0 else 0  # a former root had no box
        for node in range(start, n_nodes):
            enclose(boxes, level, node)
        level, count = level + 1, n_nodes


@helper
def _add(norm: int, total: Any, t: Any) -> Any:
    if norm == Norm.SQUARED:
        return simd.fma(t, t, total)
    if norm == Norm.MANHATTAN:
        return total + simd.absolute(t)
    return simd.maximum(simd.absolute(t), total)


@helper
def plain_norms(leaf: Any, point: Any, d: int, norm: int) -> Any:
    """From a point to each point of a leaf. Minkowski's gives Chebyshev's, which it starts from."""
    total = simd.fill(load(leaf, 0), 0)
    for f in range(d):
        total = _add(norm, total, load(leaf, f) - point[f])
    return total


@helper
def norms(leaf: Any, point: Any, d: int, norm: int, p: float) -> Any:
    """The defining `Norm`, as in `tiles`."""
    reach = plain_norms(leaf, point, d, norm)
    if norm != Norm.MINKOWSKI:
        return reach
    total = simd.fill(reach, 0)
    for f in range(d):
        size = simd.absolute(load(leaf, f) - point[f])
        total = total + simd.where(size > 0, exp(log(size / reach) * p), 0)
    return simd.where(reach > 0, reach * exp(log(total) / p), 0)


@helper
def gaps(node: Any, point: Any, d: int, norm: int) -> Any:
    """At most `plain_norms` to any point in each box, even as rounded: rounding is monotonic."""
    total = simd.fill(load(node, 0), 0)
    for f in range(d):
        outside = simd.maximum(load(node, f) - point[f], point[f] - load(node, d + 1 + f))
        total = _add(norm, total, simd.maximum(outside, 0))
    return total


@helper
def spans(node: Any, point: Any, d: int, norm: int) -> Any:
    """At least `plain_norms` to any point in each box; 0 for an empty one."""
    total = simd.fill(load(node, 0), 0)
    for f in range(d):
        across = simd.maximum(point[f] - load(node, f), load(node, d + 1 + f) - point[f])
        total = _add(norm, total, simd.maximum(across, 0))
    return total
