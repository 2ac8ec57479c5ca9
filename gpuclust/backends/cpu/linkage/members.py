"""Average and complete linkage between a cluster that is held in lanes, and another's members.

Usually the query is held. A chain also holds its hub, a cluster far larger than the rest, for good:
new members are appended, and each outside row remembers its sum over those that it has seen.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import box_tree, simd, tiles
from gpuclust.backends.cpu.box_tree import BITS, FAN, LEVELS, BoxTree, load, node_at
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.families.linkage import ARCS, Link, Members, Rule
from gpuclust.backends.records import Norm
from gpuclust.host.jit import helper
from gpuclust.host.types import Float64s, Indices, Int32s, Int64s

STACK = LEVELS * (FAN + 1)  #: nodes that a depth-first walk can have pending
#: Which cluster a hub is, the members held, and the pairs that a table could have done meanwhile.
CLUSTER, COUNT, WORK = range(3)
HOLD_WORK = 12  # copying a member takes as long as so many pairs
POWER_SLACK = 1 + 1e-9  # far above the error of our exp and log


class Stack(NamedTuple):
    """The nodes that a walk has yet to visit, each as ``node * FAN + level``, and their bounds."""

    nodes: Indices
    bounds: Float64s

    @classmethod
    def empty(cls) -> "Stack":
        return cls(np.empty(STACK, np.int64), np.empty(STACK + FAN))


@helper
def push_children(stack: Stack, depth: int, entry: int, bounds: Vector, bits: int) -> int:
    """Push the children that `bits` names, the one of least bound on top. Return the depth."""
    pending, keys = simd.pointer(stack.nodes), simd.pointer(stack.bounds)
    least = simd.first_bit(simd.mask_bits(bounds == simd.lowest(bounds)))
    simd.store(keys, STACK, bounds)
    bits = (bits ^ (1 << least)) | (1 << (FAN + least))
    while bits:
        lane = simd.first_bit(bits) & (FAN - 1)
        pending[depth] = ((entry & -FAN) + lane) * FAN + (entry & (FAN - 1)) - 1
        keys[depth] = keys[STACK + lane]
        depth, bits = depth + 1, bits & (bits - 1)
    return depth


class Held(NamedTuple):
    """One thread's copy of a cluster's members, in a box tree."""

    members: Members
    boxes: BoxTree
    sums: Float64s  #: one for each held member; in a hub, one for each row
    seen: Int32s  #: in a hub: how many of its members each of those sums covers
    stack: Stack
    state: Int64s  #: see `CLUSTER`

    @classmethod
    def with_room(cls, members: Members, n: int) -> "Held":
        d = members.points.shape[1]
        counters = np.empty(n, np.int32), Stack.empty(), np.array([-1, 0, 0])
        return cls(members, BoxTree.with_room(n, d), np.empty(n + FAN), *counters)


@helper
def append(held: Held, first: int, link: int) -> None:
    """Hold a cluster's members too. They are listed in dendrogram order, so boxes are small."""
    members, d, member, start = held.members, held.boxes.d, first, held.state[COUNT]
    points, following, count = simd.pointer(members.points), simd.pointer(members.following), start
    while member >= 0:
        weight = simd.pointer(members.weights)[member]
        box_tree.put(held.boxes, count, simd.advance(points, member * d), weight)
        member, count = following[member], count + 1
    held.state[COUNT] = count
    held.state[WORK] += HOLD_WORK * (count - start)
    if link == Link.COMPLETE and count > FAN:
        box_tree.enclose_from(held.boxes, np.int64(0), start, count)


@helper
def _norms(leaf: Pointer, point: Pointer, d: int, norm: int, p: float) -> Vector:
    found = box_tree.point_norms(leaf, point, d, norm)
    return tiles.minkowski(leaf, point, d, found, p) if norm == Norm.MINKOWSKI else found


@helper
def _distances(held: Held, node: int, point: Pointer, norm: int, p: float) -> Vector:
    found = _norms(node_at(held.boxes, 0, node), point, held.boxes.d, norm, p)
    return tiles.lengths(found, norm, p == ARCS)


@helper
def _total_to_point(held: Held, start: int, point: Pointer, norm: int, p: float) -> float:
    """Return the weighted sum of distances to a point, over the held members from `start` on."""
    count, total = held.state[COUNT], simd.fill(load(simd.pointer(held.sums), 0), 0)
    for node in range(start >> BITS, (count + FAN - 1) >> BITS):
        weights = load(node_at(held.boxes, 0, node), held.boxes.d)
        found, lanes = _distances(held, node, point, norm, p) * weights, simd.lane_numbers(total)
        is_wanted = (lanes >= start - node * FAN) & (lanes < count - node * FAN)
        total = total + simd.where(is_wanted, found, 0)
    held.state[WORK] += count - start + 2 * FAN
    return simd.lane_sum(total)


@helper
def total_to_hub(hub: Held, first: int, rule: Rule) -> float:
    """Return the total of `Link.AVERAGE`, up to rounding. No pair of rows is compared twice."""
    members, sums, seen = hub.members, simd.pointer(hub.sums), simd.pointer(hub.seen)
    total, other = 0.0, first
    while other >= 0:
        if seen[other] < hub.state[COUNT]:
            point = simd.advance(simd.pointer(members.points), other * hub.boxes.d)
            sums[other] += _total_to_point(hub, np.int64(seen[other]), point, rule.norm, rule.p)
            seen[other] = hub.state[COUNT]
        total += simd.pointer(members.weights)[other] * sums[other]
        hub.state[WORK] += FAN
        other = simd.pointer(members.following)[other]
    return total


@helper
def total_to_cluster(held: Held, first: int, rule: Rule) -> float:
    """Return the total of `Link.AVERAGE`, with the held members as the outer sum."""
    members, d, sums, other = held.members, held.boxes.d, simd.pointer(held.sums), first
    count = held.state[COUNT]
    n_leaves = (count + FAN - 1) >> BITS
    for node in range(n_leaves):
        simd.store(sums, node * FAN, simd.fill(load(sums, 0), 0))
    while other >= 0:
        point = simd.advance(simd.pointer(members.points), other * d)
        weight = simd.pointer(members.weights)[other]
        for node in range(n_leaves):
            found = _distances(held, node, point, rule.norm, rule.p)
            simd.store(sums, node * FAN, simd.fma(found, weight, load(sums, node)))
        held.state[WORK] += n_leaves * FAN
        other = simd.pointer(members.following)[other]
    total = 0.0
    for i in range(count):
        total += node_at(held.boxes, 0, i >> BITS)[d * FAN + (i & (FAN - 1))] * sums[i]
    return total


@helper
def farthest(held: Held, first: int, rule: Rule, limit: float) -> float:
    """Return the greatest norm to a cluster's members, or any of them that exceeds `limit`.

    Most clusters exceed it, so a trial pass first opens only the boxes that reach so far.
    """
    count, d = held.state[COUNT], held.boxes.d
    pending, keys = simd.pointer(held.stack.nodes), simd.pointer(held.stack.bounds)
    is_power = rule.norm == Norm.MINKOWSKI  # which is at most Manhattan's
    box_norm, slack = (Norm.MANHATTAN.value, POWER_SLACK) if is_power else (rule.norm, 1.0)
    other, top = first, box_tree.top_level(count)
    is_trial = top > 0 and limit < np.inf
    greatest = limit if is_trial else 0.0
    while other >= 0 and greatest <= limit:
        point = simd.advance(simd.pointer(held.members.points), other * d)
        pending[0], keys[0], depth = top, -np.inf, 1
        while depth and greatest <= limit:
            depth -= 1
            if -keys[depth] <= greatest:
                continue
            node, level = pending[depth] >> BITS, pending[depth] & (FAN - 1)
            cells = node_at(held.boxes, level, node)
            held.state[WORK] += FAN
            if level == 0:
                found = _norms(cells, point, d, rule.norm, rule.p)
                found = simd.where(simd.lane_numbers(found) < count - node * FAN, found, 0)
                greatest = max(greatest, simd.highest(found))
                continue
            negated = box_tree.greatest_norms(cells, point, d, box_norm) * -slack
            bits = simd.mask_bits(negated < -greatest)
            if bits:
                depth = push_children(held.stack, depth, pending[depth], negated, bits)
        other = simd.pointer(held.members.following)[other]
        if other < 0 and is_trial and greatest <= limit:
            greatest, other, is_trial = 0.0, first, False
    return greatest
