"""Ward's linkage between clusters that share an edge, on the host.

A merge moves a mean, and so changes the cost of every edge at the new cluster. Each cluster lists
its neighbours and their costs once, when it is made, and waits in a heap under its least cost. An
edge to a cluster made later is that one's to list. So a cluster's costs only ever drop out, and its
key stays a lower bound, which is checked when it reaches the top.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.hierarchy.edge_merges import HEAP_SIZE, N_MERGES, N_TAKEN, WORK_PER_CALL, Edges
from gpuclust.host import heap
from gpuclust.host.disjoint_sets import find_root
from gpuclust.host.jit import helper, kernel
from gpuclust.host.progress import report
from gpuclust.host.types import Float64s, Indices, Int32s, Int64s


class _Clusters(NamedTuple):
    """By node of the tree."""

    parents: Int32s  #: a union-find, in which the clusters that are left hold -1
    homes: Int32s  #: the lowest row, under which the mean is kept
    sizes: Float64s
    means: Float64s  #: by row


class _Lists(NamedTuple):
    """The clusters' neighbours, one list after the other in the order of the nodes."""

    starts: Indices
    neighbours: Int32s  #: as they were when the list was made
    costs: Float64s  #: half the squared heights
    listed_by: Int32s  #: by node: the last cluster to have listed it


def merge_by_ward(edges: Edges, means: Float64s) -> Float64s:
    """Return rows of a linkage matrix, until no edge is left. Ties go to the older clusters.

    `means` starts as the rows, and ends with each remaining cluster's mean at its lowest row.
    """
    n, n_halves = len(means), 2 * len(edges.first)
    nodes, room = np.arange(2 * n - 1, dtype=np.int32), n_halves + n_halves // 2 + 2 * n
    starts = np.zeros(2 * n, np.int64)
    starts[1 : n + 1] = np.cumsum(sum(np.bincount(end, minlength=n) for end in edges))
    clusters = _Clusters(np.full_like(nodes, -1), nodes, np.ones(len(nodes)), means)
    lists = _Lists(starts, np.empty(room, np.int32), np.empty(room), np.zeros_like(nodes))
    state = clusters, lists, np.empty(n), np.empty(n, np.int32)
    merges, place = np.empty((n - 1, 4)), np.zeros(3, np.int64)
    _list_rows(*edges, starts[:n].copy(), *state[:2])
    while _merge(*state, merges, place):
        report("merging", place[N_MERGES], n - 1)
    return merges[: place[N_MERGES]]


@helper
def _cost(clusters: _Clusters, a: int, b: int) -> float:
    _, homes, sizes, means = clusters
    i, j, squares = homes[a], homes[b], 0.0
    for f in range(means.shape[1]):
        step = means[i, f] - means[j, f]
        squares += step * step
    return squares * (sizes[a] * sizes[b] / (sizes[a] + sizes[b]))


@helper
def _cheapest(parents: Int32s, lists: _Lists, node: int) -> tuple[float, int]:
    """Return the least cost to a listed neighbour that has not merged since, and which it is."""
    starts, neighbours, costs, _ = lists
    least, partner = np.inf, -1
    for at in range(starts[node], starts[node + 1]):
        other = neighbours[at]
        if heap.comes_before(costs[at], other, least, partner) and parents[other] < 0:
            least, partner = costs[at], other
    return least, partner


@helper
def _compact(parents: Int32s, lists: _Lists, n_nodes: int) -> None:
    """Drop the lists of clusters that have merged. No merge makes the rest longer in all."""
    starts, neighbours, costs, _ = lists
    to = 0
    for node in range(n_nodes):
        start, starts[node] = starts[node], to
        if parents[node] < 0:
            for at in range(start, starts[node + 1]):
                neighbours[to], costs[to] = neighbours[at], costs[at]
                to += 1
    starts[n_nodes] = to


@kernel
def _list_rows(
    first: Indices, second: Indices, free: Indices, clusters: _Clusters, lists: _Lists
) -> None:
    _, neighbours, costs, _ = lists
    for edge in range(len(first)):
        a, b = first[edge], second[edge]
        neighbours[free[a]], neighbours[free[b]] = b, a
        costs[free[a]] = costs[free[b]] = _cost(clusters, a, b)
        free[a] += 1
        free[b] += 1


@kernel
def _merge(
    clusters: _Clusters,
    lists: _Lists,
    keys: Float64s,
    items: Int32s,
    merges: Float64s,
    place: Int64s,
) -> bool:
    """Merge for a while, and say whether there is more to do."""
    parents, homes, sizes, means = clusters
    starts, neighbours, costs, listed_by = lists
    step, queued, size, work = place[N_MERGES], place[N_TAKEN], place[HEAP_SIZE], 0
    while work < WORK_PER_CALL:
        new = len(means) + step
        if queued < new:
            a, key, queued = queued, -1.0, queued + 1
        elif size:
            a, key = np.int64(items[0]), keys[0]
            size = heap.pop(keys, items, size)
        else:
            break
        if parents[a] >= 0:
            continue
        least, b = _cheapest(parents, lists, a)
        work += 1 + starts[a + 1] - starts[a]
        if least > key:
            if b >= 0:
                size = heap.push(keys, items, size, least, a)
            continue
        if starts[new] + len(means) > len(costs):
            _compact(parents, lists, new)
        merges[step, 0], merges[step, 1] = min(a, b), max(a, b)
        if homes[b] < homes[a]:
            a, b = b, a
        parents[a] = parents[b] = new
        homes[new], sizes[new] = homes[a], sizes[a] + sizes[b]
        merges[step, 2], merges[step, 3], step = np.sqrt(2 * least), sizes[new], step + 1
        i, j, share = homes[a], homes[b], sizes[b] / sizes[new]
        for f in range(means.shape[1]):
            means[i, f] += (means[j, f] - means[i, f]) * share
        to, listed_by[new] = starts[new], new
        for child in (a, b):
            for at in range(starts[child], starts[child + 1]):
                other = find_root(parents, neighbours[at])
                if listed_by[other] != new:
                    neighbours[to], costs[to] = other, _cost(clusters, new, other)
                    listed_by[other], to = new, to + 1
        starts[new + 1] = to
        work += (to - starts[new]) * (means.shape[1] // 16)
    place[N_MERGES], place[N_TAKEN], place[HEAP_SIZE] = step, queued, size
    return work >= WORK_PER_CALL
