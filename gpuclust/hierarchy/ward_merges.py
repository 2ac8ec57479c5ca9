"""Ward's linkage between clusters that share an edge, on the host.

Each cluster lists its neighbours when it is made (`ward_lists`), and waits in a heap under its
least cost. An edge to a cluster made later is that one's to list. So a cluster's costs only ever
drop out, and its key stays a lower bound, which is checked when it reaches the top.
"""

import numpy as np

from gpuclust.hierarchy import ward_lists
from gpuclust.hierarchy.edge_merges import HEAP_SIZE, N_MERGES, N_TAKEN, WORK_PER_CALL, Edges
from gpuclust.hierarchy.ward_lists import Clusters, Hubs, Lists
from gpuclust.host import heap
from gpuclust.host.jit import kernel
from gpuclust.host.progress import report
from gpuclust.host.types import Float64s, Indices, Int32s, Int64s


def merge_by_ward(edges: Edges, means: Float64s) -> Float64s:
    """Return rows of a linkage matrix, until no edge is left. Ties go to the older clusters.

    `means` starts as the rows, and ends with each remaining cluster's mean at its lowest row.
    """
    n, n_halves = len(means), 2 * len(edges.first)
    nodes, room = np.arange(2 * n - 1, dtype=np.int32), n_halves + n_halves // 2 + 2 * n
    starts = np.zeros(2 * n, np.int64)
    starts[1 : n + 1] = np.cumsum(sum(np.bincount(end, minlength=n) for end in edges))
    clusters = Clusters(np.full_like(nodes, -1), nodes, np.ones(len(nodes)), means)
    listed_by, anchors, lengths, rows = np.zeros((4, len(nodes)), np.int32)
    lists = Lists(starts, np.empty(room, np.int32), np.empty(room), listed_by, anchors)
    hubs = Hubs(lengths, rows, np.zeros(len(nodes), bool))
    state = clusters, lists, hubs, np.empty(n), np.empty(n, np.int32)
    merges, place = np.empty((n - 1, 4)), np.zeros(3, np.int64)
    _list_rows(*edges, starts[:n].copy(), *state[:2])
    while _merge(*state, merges, place):
        report("merging", place[N_MERGES], n - 1)
    return merges[: place[N_MERGES]]


@kernel
def _list_rows(
    first: Indices, second: Indices, free: Indices, clusters: Clusters, lists: Lists
) -> None:
    neighbours, costs = lists.neighbours, lists.costs
    for edge in range(len(first)):
        a, b = first[edge], second[edge]
        neighbours[free[a]], neighbours[free[b]] = b, a
        costs[free[a]] = costs[free[b]] = ward_lists.cost(clusters, a, b)
        free[a] += 1
        free[b] += 1


@kernel
def _merge(
    clusters: Clusters,
    lists: Lists,
    hubs: Hubs,
    keys: Float64s,
    items: Int32s,
    merges: Float64s,
    place: Int64s,
) -> bool:
    """Merge for a while, and say whether there is more to do."""
    parents, homes, sizes, means = clusters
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
        if lists.anchors[a]:
            least, b, seen = ward_lists.cheapest_at_hub(clusters, lists, hubs, a)
        else:
            least, b = ward_lists.cheapest(parents, lists, a)
            seen = lists.starts[a + 1] - lists.starts[a]
        work += 1 + seen
        if least > key:
            if b >= 0:
                size = heap.push(keys, items, size, least, a)
            continue
        if lists.starts[new] + len(means) + len(means) // ward_lists.SPARE > len(lists.costs):
            ward_lists.compact(parents, lists, new)
        merges[step, 0], merges[step, 1] = min(a, b), max(a, b)
        if homes[b] < homes[a]:
            a, b = b, a
        parents[a] = parents[b] = new
        homes[new], sizes[new] = homes[a], sizes[a] + sizes[b]
        merges[step, 2], merges[step, 3], step = np.sqrt(2 * least), sizes[new], step + 1
        i, j, share = homes[a], homes[b], sizes[b] / sizes[new]
        for f in range(means.shape[1]):
            means[i, f] += (means[j, f] - means[i, f]) * share
        measured = ward_lists.list_neighbours(clusters, lists, hubs, new, a, b, np.int64(j))
        work += measured * (means.shape[1] // 16)
    place[N_MERGES], place[N_TAKEN], place[HEAP_SIZE] = step, queued, size
    return work >= WORK_PER_CALL
