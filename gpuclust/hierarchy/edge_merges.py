"""Single, complete and average linkage along the edges of a graph, on the host.

The shortest edge merges its two clusters. Where both had an edge to a third, those become one: the
shorter, the longer, or their mean weighted by the two clusters' sizes. Other edges keep their
lengths, so only the cluster with fewer edges is walked, and the whole costs O(E log E).
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.families.linkage import Link
from gpuclust.graphs.merges import stable_order
from gpuclust.host import heap
from gpuclust.host.disjoint_sets import find_root, unite
from gpuclust.host.jit import helper, kernel
from gpuclust.host.progress import report
from gpuclust.host.types import Float64s, Floats, Indices, Int32s, Int64s

WORK_PER_CALL = 2**21  # edges looked at between chances to see Ctrl-C
GONE = -1

# A loop's place between calls.
N_MERGES, N_TAKEN, HEAP_SIZE = range(3)


class Edges(NamedTuple):
    """Distinct pairs of distinct nodes."""

    first: Indices
    second: Indices


class _Adjacency(NamedTuple):
    """Edge e has the halves 2e and 2e + 1. A cluster goes by the number of one of its nodes."""

    ends: Int32s  #: each half's cluster, or `GONE`
    links: Int32s  #: the next half at the same cluster
    heads: Int32s  #: each cluster's first half
    degrees: Int32s  #: how many halves it lists, among them some that are gone
    buckets: Int32s  #: the first edge whose two clusters have a given hash
    chains: Int32s  #: the next edge in the same bucket


class _Tree(NamedTuple):
    nodes: Int32s  #: each cluster's number in the linkage matrix
    sizes: Float64s
    merges: Float64s


class _Queue(NamedTuple):
    """Edges wait in their first order, or in a heap once their length has changed."""

    order: Indices
    first_lengths: Float64s
    keys: Float64s
    items: Int32s


def merge_by_edges(edges: Edges, n: int, lengths: Floats, link: Link) -> Float64s:
    """Return rows of a linkage matrix, until no edge is left. Ties go to the earlier edge."""
    lengths = lengths.astype(np.float64) + 0.0  # a negative zero would sort by its sign
    n_edges, order = len(lengths), stable_order(lengths)
    merges, place = np.empty((n - 1, 4)), np.zeros(3, np.int64)
    ends = np.stack(edges, axis=1, dtype=np.int32).ravel()
    tree = _Tree(np.arange(n, dtype=np.int32), np.ones(n), merges)
    if link == Link.SINGLE:
        return merges[: _kruskal(order, lengths, ends, np.full(n, -1, np.int32), tree)]
    counts = 2 * n_edges, n, 2 << n_edges.bit_length(), n_edges
    links, heads, buckets, chains = (np.full(count, GONE, np.int32) for count in counts)
    adjacency = _Adjacency(ends, links, heads, np.zeros(n, np.int32), buckets, chains)
    queue = _Queue(order, lengths[order], np.empty(n_edges), np.empty(n_edges, np.int32))
    _index_edges(adjacency)
    while _merge(link == Link.AVERAGE, lengths, adjacency, queue, tree, place):
        report("merging", place[N_MERGES], n - 1)
    return merges[: place[N_MERGES]]


@helper
def _record(tree: _Tree, step: int, kept: int, lost: int, height: float) -> None:
    nodes, sizes, merges = tree
    sizes[kept] += sizes[lost]
    merges[step, 0], merges[step, 1] = min(nodes[kept], nodes[lost]), max(nodes[kept], nodes[lost])
    merges[step, 2], merges[step, 3] = height, sizes[kept]
    nodes[kept] = len(nodes) + step


@kernel
def _kruskal(order: Indices, lengths: Floats, ends: Int32s, parents: Int32s, tree: _Tree) -> int:
    step = 0
    for edge in order:
        a, b = find_root(parents, ends[2 * edge]), find_root(parents, ends[2 * edge + 1])
        if a != b:
            kept = unite(parents, a, b)
            _record(tree, step, kept, a + b - kept, lengths[edge])
            step += 1
    return step


@helper
def _bucket(buckets: Int32s, a: int, b: int) -> np.int64:
    mixed = (np.int64(min(a, b)) << 32 | max(a, b)) * -0x61C8864680B583EB
    return ((mixed ^ (mixed >> 32)) * -0x61C8864680B583EB >> 32) & (len(buckets) - 1)


@helper
def _list_half(adjacency: _Adjacency, half: int, cluster: int) -> None:
    ends, links, heads, degrees, _, _ = adjacency
    ends[half], links[half], heads[cluster] = cluster, heads[cluster], half
    degrees[cluster] += 1


@helper
def _hash(adjacency: _Adjacency, edge: int) -> None:
    ends, _, _, _, buckets, chains = adjacency
    bucket = _bucket(buckets, ends[2 * edge], ends[2 * edge + 1])
    chains[edge], buckets[bucket] = buckets[bucket], edge


@helper
def _unhash(adjacency: _Adjacency, edge: int) -> None:
    ends, _, _, _, buckets, chains = adjacency
    bucket = _bucket(buckets, ends[2 * edge], ends[2 * edge + 1])
    before = buckets[bucket]
    if before == edge:
        buckets[bucket] = chains[edge]
    else:
        while chains[before] != edge:
            before = chains[before]
        chains[before] = chains[edge]


@helper
def _edge_between(adjacency: _Adjacency, a: int, b: int) -> int:
    ends, _, _, _, buckets, chains = adjacency
    edge = int(buckets[_bucket(buckets, a, b)])
    while edge != GONE:
        first, second = ends[2 * edge], ends[2 * edge + 1]
        if (first == a and second == b) or (first == b and second == a):
            break
        edge = chains[edge]
    return edge


@kernel
def _index_edges(adjacency: _Adjacency) -> None:
    ends = adjacency.ends
    for half in range(len(ends)):
        _list_half(adjacency, half, ends[half])
        if half & 1:
            _hash(adjacency, half >> 1)


@kernel
def _merge(
    is_average: bool,
    lengths: Floats,
    adjacency: _Adjacency,
    queue: _Queue,
    tree: _Tree,
    place: Int64s,
) -> bool:
    """Merge for a while, and say whether there is more to do."""
    ends, links, heads, degrees, _, _ = adjacency
    (order, first_lengths, keys, items), sizes = queue, tree.sizes
    step, taken, size, work = place[N_MERGES], place[N_TAKEN], place[HEAP_SIZE], 0
    while work < WORK_PER_CALL and (size or taken < len(order)):
        work += 1
        if taken == len(order) or (
            size and heap.comes_before(keys[0], items[0], first_lengths[taken], order[taken])
        ):
            height, edge = keys[0], np.int64(items[0])
            size = heap.pop(keys, items, size)
        else:
            height, edge, taken = first_lengths[taken], order[taken], taken + 1
        kept, lost = ends[2 * edge], ends[2 * edge + 1]
        if kept == GONE or lengths[edge] != height:
            continue
        if degrees[kept] < degrees[lost]:
            kept, lost = lost, kept
        share, following = sizes[lost] / (sizes[kept] + sizes[lost]), heads[lost]
        _record(tree, step, kept, lost, height)
        step, work = step + 1, work + degrees[lost]
        while following != GONE:
            half, following = following, links[following]
            edge, other = half >> 1, ends[half ^ 1]
            if other == GONE:
                continue
            _unhash(adjacency, edge)
            twin = GONE if other == kept else _edge_between(adjacency, kept, other)
            if other != kept and twin == GONE:
                _list_half(adjacency, half, kept)
                _hash(adjacency, edge)
                continue
            ends[half] = ends[half ^ 1] = GONE
            if twin != GONE:
                old, new = lengths[twin], lengths[edge]
                new = max(old + (new - old) * share, min(old, new)) if is_average else max(old, new)
                if new != old:
                    lengths[twin], size = new, heap.push(keys, items, size, new, twin)
    place[N_MERGES], place[N_TAKEN], place[HEAP_SIZE] = step, taken, size
    return work >= WORK_PER_CALL
