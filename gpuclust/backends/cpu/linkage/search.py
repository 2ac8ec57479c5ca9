"""Joining clusters, and finding one's nearest by a walk up from its leaf in the tree of centres.

Under `Link.WARD` and `Link.MEAN_SQUARE` a leaf gives the values themselves. Otherwise it gives
bounds (see `Slack`), and the members of the clusters that pass are compared.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import box_tree, simd
from gpuclust.backends.cpu.box_tree import BITS, EMPTY, FAN, BoxTree
from gpuclust.backends.cpu.linkage import members
from gpuclust.backends.cpu.linkage.members import CLUSTER, COUNT, Held, Stack
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.families.linkage import FLOOR, Clusters, Link, Members, Rule, Slack
from gpuclust.backends.neighbors import tree_cycles
from gpuclust.backends.records import Norm, Points
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, parallel_for
from gpuclust.host.types import Float64s, Indices, Int32s

ANYWHERE = 1e308  # a reach that leaves out only empty lanes
FACTOR_SLACK = 1 + 2.0**-48  # as rounded, Ward's factor need not grow with the size


class CentreTree(NamedTuple):
    """Clusters, and the box tree over their centres."""

    clusters: Clusters
    boxes: BoxTree
    weights: Float64s  #: the clusters' sizes under Ward's linkage, and else their spreads
    rule: Rule
    slack: Slack

    @classmethod
    def of(cls, clusters: Clusters, members: Members, rule: Rule) -> "CentreTree":
        m, d = clusters.centres.shape
        weights = clusters.sizes if rule.link == Link.WARD else clusters.spreads
        present = np.empty(m)

        def mark_gone(start: int, stop: int) -> None:
            present[start:stop] = np.where(clusters.sizes[start:stop], weights[start:stop], EMPTY)

        parallel_for(mark_gone, m, 5)
        boxes = BoxTree.over(Points.of(clusters.centres), np.arange(m), present)
        return cls(clusters, boxes, weights, rule, Slack.of(rule, len(members.weights), d))


def search_scratch(members: Members, rule: Rule, n: int) -> tuple[Held | None, Held | None, Stack]:
    """Return one thread's `held`, `hub` and `stack` for `nearest`, with room for `n` members."""
    is_needed = rule.link >= Link.AVERAGE
    held, hub = (Held.with_room(members, n) if is_needed else None for _ in range(2))
    return held, hub, Stack.empty()


def search_cycles(clusters: Clusters, members: Members, rule: Rule) -> float:
    m, d = clusters.centres.shape
    cycles = 200 + tree_cycles(m, d)
    return cycles * (1 + len(members.weights) / m) if rule.link >= Link.AVERAGE else cycles


def nearest_clusters(
    clusters: Clusters, members: Members, rule: Rule, queries: Indices
) -> tuple[Indices, Float64s]:
    tree = CentreTree.of(clusters, members, rule)
    partners, values = np.empty(len(queries), np.int64), np.empty(len(queries))
    largest = int(clusters.counts.argmax()) if rule.link >= Link.AVERAGE else 0

    def worker(chunks: Chunks) -> None:
        held, hub, stack = search_scratch(members, rule, int(clusters.counts[largest]))
        if hub and rule.link == Link.COMPLETE:  # under a mean, a hub would change the rounding
            _hold(hub, clusters, largest, rule.link)
        for start, stop in chunks:
            _search(tree, held, hub, stack, queries[start:stop], partners[start:], values[start:])

    parallel(worker, len(queries), search_cycles(clusters, members, rule), 1, "searching")
    return partners, values


@kernel
def _hold(hub: Held, clusters: Clusters, cluster: int, link: int) -> None:
    hub.state[CLUSTER] = cluster
    members.append(hub, np.int64(clusters.first[cluster]), link)


@kernel
def _search(
    tree: CentreTree,
    held: Held | None,
    hub: Held | None,
    stack: Stack,
    queries: Indices,
    partners: Indices,
    values: Float64s,
) -> None:
    for at, query in enumerate(queries):
        partners[at], values[at] = nearest(tree, held, hub, stack, query)


def join_clusters(clusters: Clusters, members: Members, kept: Indices, gone: Indices) -> None:
    cost = 100 + 2 * clusters.centres.shape[1]
    parallel_for(_join_pairs, len(kept), cost, clusters, members.following, kept, gone)


@kernel
def _join_pairs(
    start: int, stop: int, clusters: Clusters, following: Int32s, kept: Indices, gone: Indices
) -> None:
    for i in range(start, stop):
        join(clusters, following, kept[i], gone[i])


@helper
def join(clusters: Clusters, following: Int32s, kept: int, gone: int) -> None:
    d, centres = clusters.centres.shape[1], simd.pointer(clusters.centres)
    sizes, spreads = simd.pointer(clusters.sizes), simd.pointer(clusters.spreads)
    size, square = sizes[kept] + sizes[gone], 0.0
    stays, moves = sizes[kept] / size, sizes[gone] / size
    centre, other = simd.advance(centres, kept * d), simd.advance(centres, gone * d)
    for f in range(d):
        step = other[f] - centre[f]
        square = simd.fma(step, step, square)
        centre[f] = simd.fma(moves, step, centre[f])
    spreads[kept] = stays * spreads[kept] + moves * spreads[gone] + stays * moves * square
    sizes[kept], sizes[gone] = size, 0.0
    following[clusters.last[kept]] = clusters.first[gone]
    clusters.last[kept] = clusters.last[gone]
    clusters.counts[kept] += clusters.counts[gone]


@helper
def refit(tree: CentreTree, kept: int, gone: int) -> None:
    """Bring the boxes up to date after a `join`."""
    box_tree.put(tree.boxes, kept, centre_of(tree, kept), tree.weights[kept])
    box_tree.clear(tree.boxes, np.int64(0), gone)
    for position in (kept, gone):
        for level in range(box_tree.top_level(len(tree.weights))):
            if not box_tree.enclose(tree.boxes, level, position >> (BITS * (level + 1))):
                break


@helper
def centre_of(tree: CentreTree, cluster: int) -> Pointer:
    return simd.advance(simd.pointer(tree.clusters.centres), cluster * tree.boxes.d)


@helper
def scramble(position: int) -> int:
    """A bijection of 32-bit numbers that leaves no trace of their order."""
    mixed = (position * 0x2C1B3C6D) & 0xFFFFFFFF
    mixed = ((mixed ^ (mixed >> 15)) * 0x297A2D39) & 0xFFFFFFFF
    return mixed ^ (mixed >> 15)


@helper
def _bound_norm(rule: Rule) -> int:
    return Norm.SQUARED.value if rule.norm == Norm.MINKOWSKI else rule.norm


@helper
def _bounds(tree: CentreTree, level: int, node: int, query: int) -> Vector:
    """Return a lower bound for each child of a node, leaving out the one that holds the query."""
    d, link, norm = tree.boxes.d, tree.rule.link, _bound_norm(tree.rule)
    cells, centre = box_tree.node_at(tree.boxes, level, node), centre_of(tree, query)
    if level:
        found = box_tree.least_norms(cells, centre, centre, d, norm)
    else:
        found = box_tree.point_norms(cells, centre, d, norm)
    own, weights = simd.pointer(tree.weights)[query], box_tree.load(cells, d)
    if link == Link.WARD:
        found = found * (weights * (2 * own) / (weights + own))
    elif link != Link.AVERAGE and norm == Norm.SQUARED:
        found = found + (weights + own)
    own_lane = (query >> (BITS * level)) - node * FAN
    return simd.where(simd.lane_numbers(found) == own_lane, np.inf, found)


@helper
def _reach(tree: CentreTree, query: int, best: float) -> float:
    """Return the bound beyond which no cluster can beat `best`; see `Slack`."""
    is_square = tree.rule.link == Link.COMPLETE and tree.rule.norm == Norm.SQUARED
    height, magnitude = np.sqrt(best) if is_square else best, 0.0
    for f in range(tree.boxes.d):
        magnitude += abs(centre_of(tree, query)[f])
    radius = (height + tree.slack.tolerance * (height + magnitude) + FLOOR) * tree.slack.stretch
    return radius * radius if _bound_norm(tree.rule) == Norm.SQUARED else radius


@helper
def _member_value(
    tree: CentreTree, held: Held, hub: Held, query: int, other: int, best: float
) -> float:
    """Return the pair's value, or anything above `best` if it is."""
    clusters, rule = tree.clusters, tree.rule
    sizes = simd.pointer(clusters.sizes)
    has_hub = hub.state[CLUSTER] == query or hub.state[CLUSTER] == other
    first = np.int64(simd.pointer(clusters.first)[query if hub.state[CLUSTER] == other else other])
    if rule.link == Link.COMPLETE:
        return members.farthest(hub if has_hub else held, first, rule, best)
    if has_hub:
        return members.total_to_hub(hub, first, rule) / (sizes[query] * sizes[other])
    return members.total_to_cluster(held, first, rule) / (sizes[query] * sizes[other])


@helper
def nearest(
    tree: CentreTree, held: Held | None, hub: Held | None, stack: Stack, query: int
) -> tuple[int, float]:
    """Return a cluster's nearest other, and their value. Centres alone need no `held` or `hub`."""
    pending, keys = simd.pointer(stack.nodes), simd.pointer(stack.bounds)
    if held is not None:  # noqa: SIM102 (Numba drops this branch only if it stands alone)
        if hub.state[CLUSTER] != query:  # type: ignore[union-attr]
            held.state[COUNT] = 0
            members.append(held, np.int64(tree.clusters.first[query]), tree.rule.link)
    depth = 0
    for level in range(box_tree.top_level(len(tree.clusters.sizes)), -1, -1):
        pending[depth], keys[depth] = (query >> (BITS * (level + 1))) * FAN + level, 0.0
        depth += 1
    partner, best, reach, tag = -1, np.inf, ANYWHERE, scramble(query)
    while depth:
        depth -= 1
        if keys[depth] > reach:
            continue
        node, level = pending[depth] >> BITS, pending[depth] & (FAN - 1)
        bounds = _bounds(tree, level, node, query)
        bits = simd.mask_bits(bounds <= reach)
        if level and bits:
            depth = members.push_children(stack, depth, pending[depth], bounds, bits)
            continue
        while bits:
            value = simd.lowest(bounds)
            lane = simd.first_bit(simd.mask_bits(bounds == value))
            other = node * FAN + lane
            if held is not None:
                value = _member_value(tree, held, hub, query, other, best)
            if value < best or (value == best and tag ^ scramble(other) < tag ^ scramble(partner)):
                partner, best, reach = other, value, value * FACTOR_SLACK
                if held is not None:
                    reach = _reach(tree, query, best)
            bounds = simd.where(simd.lane_numbers(bounds) == lane, np.inf, bounds)
            bits = simd.mask_bits(bounds <= reach)
    return partner, best
