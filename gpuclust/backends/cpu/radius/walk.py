"""Taking a leaf of queries, the packet, to every leaf that is within the radius of one of them.

Sets of lanes are the bits of an integer. The box around the packet's open lanes rules out most of
a node's children at once, and each child's box then rules out lanes. With few features
mispredicted branches are the limit, and with many, arithmetic.

What happens on the way is up to a visitor. That is a module, since Numba's cache cannot recognise
functions in a closure. Its helpers return lanes:

    children(job, search, leaf, level, node)            those of a node that are worth a visit
    begin(job, leaf)                                    the packet's open lanes
    wants(job, search, norm, leaf, level, node, lanes)  those of the lanes that must enter a node
    meet(job, search, norm, leaf, other leaf, lanes)    the lanes that are done with the whole walk
"""

import functools
from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.box_tree import (
    BITS,
    FAN,
    BoxTree,
    add_term,
    least_norms,
    load,
    node_at,
)
from gpuclust.backends.cpu.microkernels import exp, log
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.families.radius import Reach
from gpuclust.backends.records import Norm
from gpuclust.host.jit import Compiled, helper, kernel
from gpuclust.host.types import Floats, Int64s, Labels

RUN = 32  # features between two looks at whether any lane is still in reach
_LANE_BITS = 1 << np.arange(FAN, dtype=np.int32)


class Search(NamedTuple):
    tree: BoxTree
    asking: BoxTree  #: of the queries, which may be the same
    reach: Reach


def top_of(n_rows: int) -> int:
    """Return the level of the root, which holds boxes even if there is a single leaf."""
    return max(((n_rows - 1).bit_length() - 1) // BITS, 1)


@helper
def as_mask(lanes: int) -> Vector:
    return (load(simd.pointer(_LANE_BITS), 0) & lanes) != 0


@helper
def box_of(tree: BoxTree, level: int, node: int) -> Pointer:
    return simd.advance(node_at(tree, level + 1, node >> BITS), node & (FAN - 1))


@helper
def _gap(leaf: Pointer, low: Pointer, high: Pointer, f: int) -> Vector:
    """Return how far each lane lies outside a box in one feature, in float64."""
    x = simd.convert(load(leaf, f), np.float64)
    return simd.absolute(x - simd.minimum(simd.maximum(x, low[f * FAN]), high[f * FAN]))


@helper
def _exact(leaf: Pointer, low: Pointer, high: Pointer, d: int, norm: int, p: float) -> Vector:
    """Return the defining norm from each lane to the nearest point of a box."""
    total = powers = simd.fill(_gap(leaf, low, high, d - 1), 0)
    for f in range(d):
        total = add_term(norm, total, _gap(leaf, low, high, f))
    if norm != Norm.MINKOWSKI:
        return total
    for f in range(d):
        size = _gap(leaf, low, high, f)
        powers = powers + simd.where(size > 0, exp(log(size / total) * p), 0)
    return simd.where(total > 0, total * exp(log(powers) / p), 0)


@helper
def within(leaf: Pointer, point: Pointer, d: int, norm: int, reach: Reach) -> int:
    """Return the lanes of a leaf that are in reach of a point, which is a lane of another."""
    total, first = simd.fill(load(leaf, 0), 0), 0
    while first + RUN <= d:  # four sums at once hide each other's latency
        a = b = c = simd.fill(total, 0)
        for f in range(first, first + RUN, 4):
            a = add_term(norm, a, load(leaf, f) - point[f * FAN])
            b = add_term(norm, b, load(leaf, f + 1) - point[(f + 1) * FAN])
            c = add_term(norm, c, load(leaf, f + 2) - point[(f + 2) * FAN])
            total = add_term(norm, total, load(leaf, f + 3) - point[(f + 3) * FAN])
        if norm >= Norm.CHEBYSHEV:
            total = simd.maximum(simd.maximum(a, b), simd.maximum(c, total))
        else:
            total = (a + b) + (c + total)
        if not simd.mask_bits(total <= reach.maybe):
            return 0
        first += RUN
    for f in range(first, d):
        total = add_term(norm, total, load(leaf, f) - point[f * FAN])
    hits = simd.mask_bits(total <= reach.sure)
    if hits == simd.mask_bits(total <= reach.maybe):
        return hits
    return simd.mask_bits(_exact(leaf, point, point, d, norm, reach.p) <= reach.exact)


@helper
def covering(packet: Pointer, box: Pointer, d: int, norm: int, reach: Reach) -> int:
    """Return the lanes that surely reach all of a box."""
    total = simd.fill(load(packet, 0), 0)
    for f in range(d):
        x = load(packet, f)
        total = add_term(norm, total, simd.maximum(x - box[f * FAN], box[(d + 1 + f) * FAN] - x))
    return simd.mask_bits(total <= reach.sure)


@helper
def _touching(packet: Pointer, box: Pointer, d: int, norm: int, reach: Reach) -> int:
    """Return the lanes that may reach some of a box.

    Doubts are settled here too, or two boxes of copies just out of reach would meet pair by pair.
    """
    total = simd.fill(load(packet, 0), 0)
    for f in range(d):
        x = load(packet, f)
        nearest = simd.minimum(simd.maximum(x, box[f * FAN]), box[(d + 1 + f) * FAN])
        total = add_term(norm, total, x - nearest)
    lanes = simd.mask_bits(total <= reach.sure)
    if lanes == simd.mask_bits(total <= reach.maybe):
        return lanes
    bounds = _exact(packet, box, simd.advance(box, (d + 1) * FAN), d, norm, reach.p)
    return simd.mask_bits(bounds <= reach.of_boxes)


@helper
def _enclose(packet: Pointer, lanes: int, d: int, corners: Pointer) -> None:
    is_open = as_mask(lanes)
    for f in range(d):
        corners[f] = simd.least(simd.where(is_open, load(packet, f), np.inf))
        corners[d + f] = -simd.least(simd.where(is_open, 0.0 - load(packet, f), np.inf))


@helper
def _children(node: Pointer, corners: Pointer, d: int, norm: int, reach: Reach) -> int:
    bounds = least_norms(node, corners, simd.advance(corners, d), d, norm)
    return simd.mask_bits(bounds <= reach.maybe)


@helper
def lane_hits(search: Search, norm: int, leaf: int, lane: int, other: int) -> int:
    """Return the lanes of the other leaf that are in reach of one query."""
    point = simd.advance(node_at(search.asking, np.int64(0), leaf), lane)
    return within(
        node_at(search.tree, np.int64(0), other), point, search.tree.d, norm, search.reach
    )


@helper
def label_of(lanes: Labels, search: Search, level: int, node: int) -> int:
    return simd.pointer(lanes)[simd.pointer(search.tree.starts)[level + 1] * FAN + node]


@functools.cache
def walker(norm: int, visitor: ModuleType) -> Compiled:
    """Return the kernel for one norm and job, so that a search compiles no other."""

    def walk(
        start: int,
        stop: int,
        search: Search,
        first_top: int,
        stop_top: int,
        job: tuple,
        reals: Floats,
        integers: Int64s,
    ) -> None:
        """Take each packet below its ancestors on these levels. That on level 0 is its own leaf.

        New queries have no place in the tree, and any leaf will do as theirs.
        """
        tree, reach, d = search.tree, search.reach, search.tree.d
        corners, pending = simd.pointer(reals), simd.pointer(integers)  # by level: children left
        entered = simd.advance(pending, FAN)  # and the lanes that entered the node
        for leaf in range(start, stop):
            packet, enclosed = node_at(search.asking, np.int64(0), leaf), 0
            is_open, home = visitor.begin(job, leaf), min(leaf, tree.starts[1] - 1)
            for top in range(first_top, stop_top):
                if not is_open:
                    break
                level = ceiling = max(top, 1)
                node, own = home >> BITS * level, (home >> BITS * (level - 1)) & (FAN - 1)
                pending[level], entered[level] = 1 << own, is_open
                if top:
                    if is_open != enclosed:
                        _enclose(packet, is_open, d, corners)
                        enclosed = is_open
                    near = _children(node_at(tree, top, node), corners, d, norm, reach)
                    near &= visitor.children(job, search, leaf, top, node)
                    pending[top] = near & ~(1 << own)  # the walk goes outwards, so that is done
                while level <= ceiling and is_open:
                    left = pending[level]
                    if not left:
                        level, node = level + 1, node >> BITS
                        continue
                    child, pending[level] = node * FAN + simd.first_bit(left), left & (left - 1)
                    lanes = entered[level] & is_open
                    lanes = visitor.wants(job, search, norm, leaf, level - 1, child, lanes)
                    if lanes:
                        lanes &= _touching(packet, box_of(tree, level - 1, child), d, norm, reach)
                    if not lanes:
                        continue
                    if level == 1:
                        is_open &= ~visitor.meet(job, search, norm, leaf, child, lanes)
                        continue
                    level, node = level - 1, child
                    near = _children(node_at(tree, level, node), corners, d, norm, reach)
                    pending[level] = near & visitor.children(job, search, leaf, level, node)
                    entered[level] = lanes

    walk.__name__ = f"walk_{Norm(norm).name.lower()}"
    walk.__module__ = visitor.__name__  # whose source then names the cache too
    return kernel(walk)
