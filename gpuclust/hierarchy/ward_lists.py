"""Each cluster's neighbours and their costs, for Ward's linkage under connectivity.

A merge moves a mean, and so changes the cost of every edge at the new cluster. It usually lists its
neighbours afresh. Around a *hub*, which has very many, that would take quadratic time. So the
clusters that grow from a hub inherit its list, which is sorted only as far as quickselect would:
*fences* cut it into ever shorter runs of ever cheaper neighbours, with the cheapest at the end.

A fence keeps the mean at which it was set, and the least cost and distance r of all behind it. If
the mean has since moved by δ, no such cost has fallen by more than the factor (1 - δ/r)², since
Ward's weight only grows with the size. A search measures from the end of the list up to the first
fence that holds, and sets new fences in what it has measured. A run is thus measured the more
seldom the longer it is, and a merge costs about the logarithm of the list's length.

A new cluster joins the end of the list of each hub that it touches. A hub does not do so as it
grows, so hubs never put each other behind a fence.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.host import heap
from gpuclust.host.disjoint_sets import find_root
from gpuclust.host.jit import helper
from gpuclust.host.types import Float64s, Indices, Int32s, Mask

HUB = 256  #: neighbours
SPARE = 4  #: a hub's list has room for one new neighbour in so many
FRONT = 8  #: neighbours that are too few for a fence between them
MARGIN = 1.5  #: a long search passes a fence that would fall at this many times the move
MEASURED = -1  #: in `Lists.listed_by`, while a hub is searched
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
    #: As they were when listed. A fence is two entries of ``-1 - row``, for the row of its mean.
    neighbours: Int32s
    costs: Float64s  #: half the squared heights; a fence has its least distance and its least cost
    listed_by: Int32s  #: by node: the last cluster to have listed it
    anchors: Int32s  #: by node: the node whose list a hub has inherited, and else 0


class Hubs(NamedTuple):
    """By anchor."""

    lengths: Int32s  #: of the list
    rows: Int32s  #: a spent row of `Clusters.means`, which keeps the latest mean for its fences
    is_full: Mask  #: an entry found no room, so the next merge must list afresh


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
    starts, neighbours, costs, listed_by, anchors = lists
    anchor, least, partner, floor, reach = anchors[node], np.inf, -1, np.inf, np.inf
    at = stop = starts[anchor] + hubs.lengths[anchor]
    while at > starts[anchor]:
        if neighbours[at - 1] < 0:
            moved = _square(clusters.means, hubs.rows[anchor], np.int32(~neighbours[at - 1]))
            share = ROUNDING + math.sqrt(moved) / costs[at - 2]
            margin = share * (MARGIN if stop - at > 8 * FRONT else 1.0)
            if margin < 1 and costs[at - 1] * (1 - margin) ** 2 > least:
                floor, reach = costs[at - 1] * (1 - share) ** 2, costs[at - 2] * (1 - share)
                break
            at -= 2
            continue
        at -= 1
        other = np.int64(find_root(clusters.parents, np.int64(neighbours[at])))
        if other == node or listed_by[other] == MEASURED:
            neighbours[at] = -1
            continue
        value = cost(clusters, node, other)
        neighbours[at], listed_by[other] = other, MEASURED
        costs[at] = -1.0 if anchors[other] else value
        if other < node and heap.comes_before(value, other, least, partner):
            least, partner = value, int(other)
    to = at
    for i in range(at, stop):  # drop the fences that fell, and the repeats
        if neighbours[i] >= 0:
            neighbours[to], costs[to], listed_by[neighbours[i]] = neighbours[i], costs[i], 0
            to += 1
    hubs.lengths[anchor] = to - starts[anchor]
    _set_fences(clusters.sizes, lists, hubs, node, at, floor, reach)
    return least, partner, stop - at


@helper
def _set_fences(
    sizes: Float64s, lists: Lists, hubs: Hubs, node: int, at: int, floor: float, reach: float
) -> None:
    """Partition a hub's list from `at` on, given the least cost and distance of all before."""
    starts, neighbours, costs, _, anchors = lists
    anchor, square = np.int64(anchors[node]), reach * reach
    count = starts[anchor] + hubs.lengths[anchor] - at
    while count > FRONT:
        first, pivot = at, min(costs[at + count // 3], costs[at + 2 * count // 3])
        for i in range(first, first + count):
            other, value = neighbours[i], costs[i]
            if value > pivot:
                floor = min(floor, value)
                square = min(square, value / sizes[node] + value / sizes[other])
                neighbours[i], costs[i] = neighbours[at], costs[at]
                neighbours[at], costs[at], at = other, value, at + 1
        if at == first or not _has_room(lists, hubs, anchor, np.int64(2)):
            return
        count -= at - first
        for value in (math.sqrt(square), floor):
            _append(lists, hubs, anchor, np.int64(neighbours[at]), costs[at])
            neighbours[at], costs[at], at = ~hubs.rows[anchor], value, at + 1


@helper
def _has_room(lists: Lists, hubs: Hubs, anchor: int, count: int) -> bool:
    """Whether a hub's list can take more entries. Once it cannot, it is full for good."""
    if lists.starts[anchor] + hubs.lengths[anchor] + count > lists.starts[anchor + 1]:
        hubs.is_full[anchor] = True
    return not hubs.is_full[anchor]


@helper
def _append(lists: Lists, hubs: Hubs, anchor: int, other: int, value: float) -> None:
    at = lists.starts[anchor] + hubs.lengths[anchor]
    lists.neighbours[at], lists.costs[at] = other, value
    hubs.lengths[anchor] += 1


@helper
def _span(lists: Lists, hubs: Hubs, node: int) -> tuple[int, int]:
    anchor = lists.anchors[node]
    if anchor:
        return lists.starts[anchor], lists.starts[anchor] + hubs.lengths[anchor]
    return lists.starts[node], lists.starts[node + 1]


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
    inherits = anchor > 0 and _has_room(lists, hubs, anchor, shorter[1] - shorter[0])
    to, listed_by[new] = start, new
    for first, last in (shorter, (longer[0], longer[0] if inherits else longer[1])):
        for at in range(first, last):
            entry = np.int64(neighbours[at])
            other = np.int64(find_root(clusters.parents, entry)) if entry >= 0 else new
            if listed_by[other] != new:
                neighbours[to], costs[to], listed_by[other] = other, cost(clusters, new, other), new
                to += 1
    for at in range(start, to):
        other, theirs = np.int64(neighbours[at]), np.int64(anchors[neighbours[at]])
        if theirs and _has_room(lists, hubs, theirs, np.int64(1)):
            _append(lists, hubs, theirs, new, 0.0)
        if inherits:
            _append(lists, hubs, anchor, other, 0.0)
    starts[new + 1] = start if inherits else to
    if not inherits and to - start >= HUB:
        anchor, hubs.lengths[new] = np.int64(new), to - start
        starts[new + 1] = to + (to - start) // SPARE
    if inherits or anchor == new:
        anchors[new], hubs.rows[anchor] = anchor, spent_row
        for f in range(clusters.means.shape[1]):
            clusters.means[spent_row, f] = clusters.means[clusters.homes[new], f]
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
