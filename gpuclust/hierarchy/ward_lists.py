"""Each cluster's neighbours and their costs, for Ward's linkage under connectivity.

A merge moves a mean, and so changes the cost of every edge at the new cluster. It usually lists its
neighbours afresh. Around a *hub*, which has very many, that would take quadratic time. So a hub's
list is a heap, which the clusters that grow from it inherit. Its costs are those of the *anchor*,
the cluster that made it. If the mean has since moved by δ, and no neighbour was nearer than r, then
no cost has fallen by more than the factor (1 - δ/r)², since Ward's weight only grows with the size.
That leaves few to measure again. Once they add up to several times the list, it is made afresh.

A new cluster enters the heaps of the hubs that it touches. A hub does not do so as it grows, so
hubs hold each other under a negative key, and measure each other again at every merge.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.host import heap
from gpuclust.host.disjoint_sets import find_root
from gpuclust.host.jit import helper
from gpuclust.host.types import Float64s, Indices, Int32s

HUB = 256  #: neighbours
SPARE = 4  #: a hub's list has room for one new neighbour in so many
RENEWAL = 8  #: times its length: what may be measured again before a list is made afresh
ROUNDING = 1e-9  # far more than the relative error of a cost


class Clusters(NamedTuple):
    """By node of the tree."""

    parents: Int32s  #: a union-find, in which the clusters that are left hold -1
    homes: Int32s  #: the lowest row, under which the mean is kept
    sizes: Float64s
    means: Float64s  #: by row


class Lists(NamedTuple):
    """The lists, one after the other in the order of the nodes that made them."""

    starts: Indices
    neighbours: Int32s  #: as they were when they were listed
    costs: Float64s  #: half the squared heights
    listed_by: Int32s  #: by node: the last cluster to have listed it
    anchors: Int32s  #: by node: that of the heap which it uses, or 0 if it is no hub


class Hubs(NamedTuple):
    """By anchor."""

    lengths: Int32s  #: of the heap
    rows: Int32s  #: a spent row of `Clusters.means`, which keeps the anchor's
    least_squares: Float64s  #: r²
    credits: Float64s  #: what may yet be measured again; -∞ once a neighbour found no room


@helper
def _square(means: Float64s, i: int, j: int) -> float:
    total = 0.0
    for f in range(means.shape[1]):
        step = means[i, f] - means[j, f]
        total += step * step
    return total


@helper
def cost(clusters: Clusters, a: int, b: int) -> float:
    _, homes, sizes, means = clusters
    return _square(means, homes[a], homes[b]) * (sizes[a] * sizes[b] / (sizes[a] + sizes[b]))


@helper
def cheapest(parents: Int32s, lists: Lists, node: int) -> tuple[float, int]:
    """Return the least cost to a listed neighbour that has not merged since, and which it is."""
    least, partner = np.inf, -1
    for at in range(lists.starts[node], lists.starts[node + 1]):
        other = lists.neighbours[at]
        if heap.comes_before(lists.costs[at], other, least, partner) and parents[other] < 0:
            least, partner = lists.costs[at], other
    return least, partner


@helper
def cheapest_at_hub(
    clusters: Clusters, lists: Lists, hubs: Hubs, node: int
) -> tuple[float, int, int]:
    """Return the same for a hub, and how many entries it looked at."""
    anchor, parents = lists.anchors[node], clusters.parents
    keys, items = lists.costs[lists.starts[anchor] :], lists.neighbours[lists.starts[anchor] :]
    moved = _square(clusters.means, clusters.homes[node], hubs.rows[anchor])
    share = math.sqrt(moved / hubs.least_squares[anchor]) if moved else 0.0
    factor = max(1 - ROUNDING - share, 0.0) ** 2
    least, partner, at, seen = np.inf, -1, 0, 0
    while True:
        if at < hubs.lengths[anchor] and keys[at] * factor <= least:
            other, at, seen = items[at], 2 * at + 1, seen + 1
            if other < node and parents[other] < 0:
                value = cost(clusters, node, np.int64(other))
                if heap.comes_before(value, other, least, partner):
                    least, partner = value, other
            continue
        while at and at % 2 == 0:  # up from right children, and on to the next subtree
            at = (at - 1) >> 1
        if not at:
            hubs.credits[anchor] -= seen
            return least, partner, seen
        at += 1


@helper
def _add_to_hub(clusters: Clusters, lists: Lists, hubs: Hubs, anchor: int, other: int) -> None:
    start, length, sizes = lists.starts[anchor], np.int64(hubs.lengths[anchor]), clusters.sizes
    if start + length == lists.starts[anchor + 1]:
        hubs.credits[anchor] = -np.inf
        return
    key = -1.0
    if not lists.anchors[other]:
        square = _square(clusters.means, hubs.rows[anchor], clusters.homes[other])
        key = square * (sizes[anchor] * sizes[other] / (sizes[anchor] + sizes[other]))
        hubs.least_squares[anchor] = min(hubs.least_squares[anchor], square)
    keys, items = lists.costs[start:], lists.neighbours[start:]
    hubs.lengths[anchor] = heap.push(keys, items, length, key, other)


@helper
def _span(lists: Lists, hubs: Hubs, node: int) -> tuple[int, int]:
    anchor = lists.anchors[node]
    if anchor:
        return lists.starts[anchor], lists.starts[anchor] + hubs.lengths[anchor]
    return lists.starts[node], lists.starts[node + 1]


@helper
def _list(clusters: Clusters, lists: Lists, new: int, entry: int, to: int) -> int:
    """List the cluster that holds `entry` at `to`, unless it is listed. Return the next place."""
    other = find_root(clusters.parents, entry)
    if lists.listed_by[other] == new:
        return to
    lists.neighbours[to], lists.costs[to] = other, cost(clusters, new, other)
    lists.listed_by[other] = new
    return to + 1


@helper
def list_neighbours(
    clusters: Clusters, lists: Lists, hubs: Hubs, new: int, a: int, b: int, spent_row: int
) -> int:
    """Give the union of `a` and `b` its list, and return how many neighbours were measured."""
    starts, neighbours, costs, listed_by, anchors = lists
    longer, shorter = _span(lists, hubs, a), _span(lists, hubs, b)
    if longer[1] - longer[0] < shorter[1] - shorter[0]:
        a, longer, shorter = b, shorter, longer
    anchor, start = np.int64(anchors[a]), starts[new]
    joining, room = shorter[1] - shorter[0], starts[anchor + 1] - longer[1]
    inherits = anchor > 0 and hubs.credits[anchor] > 0 and joining <= room
    to, listed_by[new] = start, new
    for first, last in (shorter, (longer[0], longer[0] if inherits else longer[1])):
        for at in range(first, last):
            to = _list(clusters, lists, new, neighbours[at], to)
    n_touched, keys, items = to - start, costs[longer[0] :], neighbours[longer[0] :]
    while inherits and hubs.lengths[anchor] and (keys[0] < 0 or clusters.parents[items[0]] >= 0):
        to = _list(clusters, lists, new, items[0], to)
        hubs.lengths[anchor] = heap.pop(keys, items, np.int64(hubs.lengths[anchor]))
    starts[new + 1] = start if inherits else to
    if not inherits and to - start >= HUB:
        anchor, starts[new + 1] = np.int64(new), to + (to - start) // SPARE
        hubs.rows[new], hubs.least_squares[new] = spent_row, np.inf
        hubs.credits[new] = RENEWAL * (to - start)
        for f in range(clusters.means.shape[1]):
            clusters.means[spent_row, f] = clusters.means[clusters.homes[new], f]
    anchors[new] = anchor if inherits or anchor == new else 0
    for at in range(start, to):
        other = np.int64(neighbours[at])
        if anchors[other] and at < start + n_touched:
            _add_to_hub(clusters, lists, hubs, np.int64(anchors[other]), new)
        if anchors[new]:
            _add_to_hub(clusters, lists, hubs, anchor, other)
    return to - start


@helper
def compact(parents: Int32s, lists: Lists, n_nodes: int) -> None:
    """Drop the lists that no cluster uses. But for `SPARE`, the rest fit where the edges did."""
    starts, neighbours, costs, _, anchors = lists
    to = 0
    for node in range(n_nodes):
        start, starts[node] = starts[node], to
        if parents[node] < 0 or (anchors[node] and anchors[find_root(parents, node)] == node):
            for at in range(start, starts[node + 1]):
                neighbours[to], costs[to] = neighbours[at], costs[at]
                to += 1
    starts[n_nodes] = to
