"""Average and complete linkage between one cluster, held in lanes, and the members of another."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.clusters import Link, Members
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.linkage import boxes
from gpuclust.backends.cpu.linkage.boxes import BITS, FAN, Boxes
from gpuclust.backends.records import Norm
from gpuclust.jit import helper

HOLD_WORK = 12  # copying a member takes as long as so many pairs
POWER_SLACK = 1 + 1e-9  # far above the error of our exp and log


class Held(NamedTuple):
    """One thread's copy of a cluster's members, whose extras are their weights."""

    members: Members
    boxes: Boxes
    sums: Any  #: one for each held member
    pending: Any  #: a stack of nodes
    work: Any  #: one number: the pairs of rows that a table could have compared meanwhile

    @classmethod
    def with_room(cls, members: Members) -> "Held":
        n, d = members.points.shape
        counters = np.empty(boxes.STACK, np.int64), np.zeros(1, np.int64)
        return cls(members, Boxes.with_room(n, d), np.empty(n + FAN), *counters)


@helper
def hold(held: Any, first: int, count: int, link: int) -> None:
    """Members follow the order of the dendrogram, so runs of them have small boxes."""
    members, d, member = held.members, held.boxes.d, first
    points, following = simd.pointer(members.points), simd.pointer(members.following)
    held.work[0] += HOLD_WORK * count
    for position in range(count):
        weight = simd.pointer(members.weights)[member]
        boxes.put(held.boxes, position, simd.advance(points, member * d), weight)
        member = following[member]
    if link == Link.COMPLETE and count > FAN:
        boxes.enclose_all(held.boxes, count)


@helper
def _distances(held: Any, node: int, point: Any, rule: Any) -> Any:
    found = boxes.norms(boxes.node_at(held.boxes, 0, node), point, held.boxes.d, rule.norm, rule.p)
    return simd.sqrt(found) if rule.norm == Norm.SQUARED else found


@helper
def total_to_point(held: Any, count: int, point: Any, norm: int) -> float:
    """The weighted sum of the held members' distances to a point, in any order."""
    d, total = held.boxes.d, simd.fill(boxes.load(simd.pointer(held.sums), 0), 0)
    for node in range((count + FAN - 1) >> BITS):
        leaf = boxes.node_at(held.boxes, 0, node)
        found = boxes.plain_norms(leaf, point, d, norm)
        found = (simd.sqrt(found) if norm == Norm.SQUARED else found) * boxes.load(leaf, d)
        total = total + simd.where(simd.lane_numbers(found) < count - node * FAN, found, 0)
    held.work[0] += count + FAN
    return simd.lane_sum(total)


@helper
def total_to_cluster(held: Any, count: int, first: int, rule: Any) -> float:
    """The total of `Link.AVERAGE`, with the held members as the outer sum."""
    members, d, sums, other = held.members, held.boxes.d, simd.pointer(held.sums), first
    n_leaves = (count + FAN - 1) >> BITS
    for node in range(n_leaves):
        simd.store(sums, node * FAN, simd.fill(boxes.load(sums, 0), 0))
    while other >= 0:
        point = simd.advance(simd.pointer(members.points), other * d)
        weight = simd.pointer(members.weights)[other]
        for node in range(n_leaves):
            found = _distances(held, node, point, rule)
            simd.store(sums, node * FAN, simd.fma(found, weight, boxes.load(sums, node)))
        held.work[0] += n_leaves * FAN
        other = simd.pointer(members.following)[other]
    total = 0.0
    for i in range(count):
        total += boxes.node_at(held.boxes, 0, i >> BITS)[d * FAN + (i & (FAN - 1))] * sums[i]
    return total


@helper
def farthest(held: Any, count: int, first: int, rule: Any, limit: float) -> float:
    """The greatest norm to a cluster's members, or any of those norms that exceeds `limit`."""
    d, pending, top = held.boxes.d, simd.pointer(held.pending), boxes.top_level(count)
    is_power = rule.norm == Norm.MINKOWSKI  # which is at most Manhattan's
    box_norm, slack = (Norm.MANHATTAN.value, POWER_SLACK) if is_power else (rule.norm, 1.0)
    greatest, other = 0.0, first
    while other >= 0 and greatest <= limit:
        point = simd.advance(simd.pointer(held.members.points), other * d)
        pending[0], depth = top, 1
        while depth:
            depth -= 1
            node, level = pending[depth] >> BITS, pending[depth] & (FAN - 1)
            cells = boxes.node_at(held.boxes, level, node)
            held.work[0] += FAN
            if level == 0:
                found = boxes.norms(cells, point, d, rule.norm, rule.p)
                found = simd.where(simd.lane_numbers(found) < count - node * FAN, found, 0)
                greatest = max(greatest, simd.highest(found))
                continue
            bits = simd.mask_bits(boxes.spans(cells, point, d, box_norm) * slack > greatest)
            while bits:
                pending[depth] = (node * FAN + simd.first_bit(bits)) * FAN + level - 1
                depth, bits = depth + 1, bits & (bits - 1)
        other = simd.pointer(held.members.following)[other]
    return greatest
