"""One cluster's nearest other, by a walk over boxes of centres that starts at its own leaf.

Under `Link.WARD` and `Link.MEAN_SQUARE` a leaf gives the values themselves. Otherwise it gives
bounds (see `Slack`), and the members of the clusters that pass are compared.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.clusters import FLOOR, Clusters, Link, Rule, Slack
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.linkage import boxes, members
from gpuclust.backends.cpu.linkage.boxes import BITS, FAN, Boxes
from gpuclust.backends.cpu.linkage.members import CLUSTER, COUNT
from gpuclust.backends.records import Norm
from gpuclust.host.jit import helper

ANYWHERE = 1e308  # a reach that leaves out only empty lanes
FACTOR_SLACK = 1 + 2.0**-48  # as rounded, Ward's factor need not grow with the size


class Forest(NamedTuple):
    """Clusters, and the boxes over their centres. The extra is Ward's size, or else the spread."""

    clusters: Clusters
    boxes: Boxes
    rule: Rule
    slack: Slack


@helper
def extra_of(forest: Any, cluster: int) -> float:
    is_ward = forest.rule.link == Link.WARD
    return simd.pointer(forest.clusters.sizes if is_ward else forest.clusters.spreads)[cluster]


@helper
def centre_of(forest: Any, cluster: int) -> Any:
    return simd.advance(simd.pointer(forest.clusters.centres), cluster * forest.boxes.d)


@helper
def scramble(position: int) -> int:
    """A bijection of 32-bit numbers that leaves no trace of their order."""
    mixed = (position * 0x2C1B3C6D) & 0xFFFFFFFF
    mixed = ((mixed ^ (mixed >> 15)) * 0x297A2D39) & 0xFFFFFFFF
    return mixed ^ (mixed >> 15)


@helper
def _bound_norm(rule: Any) -> int:
    return Norm.SQUARED.value if rule.norm == Norm.MINKOWSKI else rule.norm


@helper
def _bounds(forest: Any, level: int, node: int, query: int) -> Any:
    """For each child of a node. The one that holds the query is left out."""
    d, link, norm = forest.boxes.d, forest.rule.link, _bound_norm(forest.rule)
    cells, centre = boxes.node_at(forest.boxes, level, node), centre_of(forest, query)
    found = (
        boxes.gaps(cells, centre, d, norm) if level else boxes.plain_norms(cells, centre, d, norm)
    )
    own, extras = extra_of(forest, query), boxes.load(cells, d)
    if link == Link.WARD:
        found = found * (extras * (2 * own) / (extras + own))
    elif link != Link.AVERAGE and norm == Norm.SQUARED:
        found = found + (extras + own)
    own_lane = (query >> (BITS * level)) - node * FAN
    return simd.where(simd.lane_numbers(found) == own_lane, np.inf, found)


@helper
def _radius(forest: Any, query: int, best: float) -> float:
    """The distance of `Slack`."""
    is_square = forest.rule.link == Link.COMPLETE and forest.rule.norm == Norm.SQUARED
    height, magnitude = np.sqrt(best) if is_square else best, 0.0
    for f in range(forest.boxes.d):
        magnitude += abs(centre_of(forest, query)[f])
    return (height + forest.slack.tolerance * (height + magnitude) + FLOOR) * forest.slack.stretch


@helper
def _member_value(
    forest: Any, held: Any, hub: Any, query: int, other: int, best: float, radius: float
) -> float:
    """The pair's value, or anything above `best` if it is."""
    clusters, rule = forest.clusters, forest.rule
    counts, sizes = simd.pointer(clusters.counts), simd.pointer(clusters.sizes)
    has_hub = hub.state[CLUSTER] == query or hub.state[CLUSTER] == other
    first = np.int64(simd.pointer(clusters.first)[query if hub.state[CLUSTER] == other else other])
    if rule.link == Link.COMPLETE:
        return members.farthest(hub if has_hub else held, first, rule, best)
    if has_hub:
        return members.total_to_hub(hub, first, rule) / (sizes[query] * sizes[other])
    if counts[query] > 1 and counts[other] > 1:  # by convexity, one side may stand in its centre
        centre, norm = centre_of(forest, other), _bound_norm(rule)
        if members.total_to_point(held, np.int64(0), centre, norm, 0.0) > radius * sizes[query]:
            return np.inf
    return members.total_to_cluster(held, first, rule) / (sizes[query] * sizes[other])


@helper
def nearest(
    forest: Any, held: Any, hub: Any, pending: Any, keys: Any, query: int
) -> tuple[int, float]:
    """`held` and `hub` are None where centres suffice. `pending` and `keys` are a stack's room."""
    if held is not None:  # noqa: SIM102 (Numba drops this branch only if it stands alone)
        if hub.state[CLUSTER] != query:
            held.state[COUNT] = 0
            members.append(held, np.int64(forest.clusters.first[query]), forest.rule.link)
    depth = 0
    for level in range(boxes.top_level(len(forest.clusters.sizes)), -1, -1):
        pending[depth], keys[depth] = (query >> (BITS * (level + 1))) * FAN + level, 0.0
        depth += 1
    partner, best, radius, reach, tag = -1, np.inf, np.inf, ANYWHERE, scramble(query)
    while depth:
        depth -= 1
        if keys[depth] > reach:
            continue
        node, level = pending[depth] >> BITS, pending[depth] & (FAN - 1)
        bounds = _bounds(forest, level, node, query)
        bits = simd.mask_bits(bounds <= reach)
        if level and bits:  # the nearest child goes on top
            closest = simd.first_bit(simd.mask_bits(bounds == simd.lowest(bounds)))
            simd.store(keys, boxes.STACK, bounds)
            bits = (bits ^ (1 << closest)) | (1 << (FAN + closest))
            while bits:
                lane = simd.first_bit(bits) & (FAN - 1)
                pending[depth] = (node * FAN + lane) * FAN + level - 1
                keys[depth] = keys[boxes.STACK + lane]
                depth, bits = depth + 1, bits & (bits - 1)
        while bits:
            value = simd.lowest(bounds)
            lane = simd.first_bit(simd.mask_bits(bounds == value))
            other = node * FAN + lane
            if held is not None:
                value = _member_value(forest, held, hub, query, other, best, radius)
            if value < best or (value == best and tag ^ scramble(other) < tag ^ scramble(partner)):
                partner, best, reach = other, value, value * FACTOR_SLACK
                if held is not None:
                    radius = _radius(forest, query, best)
                    reach = radius * radius if _bound_norm(forest.rule) == Norm.SQUARED else radius
            bounds = simd.where(simd.lane_numbers(bounds) == lane, np.inf, bounds)
            bits = simd.mask_bits(bounds <= reach)
    return partner, best
