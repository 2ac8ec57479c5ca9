"""Clusters in a tree of boxes: searched in parallel for a round, or one at a time for a chain."""

import itertools
from typing import Any

import numpy as np

from gpuclust.backends.clusters import Clusters, Link, Members, Merges, Rule, Slack
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.linkage import boxes, search
from gpuclust.backends.cpu.linkage.boxes import BITS, FAN, Boxes
from gpuclust.backends.cpu.linkage.members import CLUSTER, COUNT, WORK, Held, append
from gpuclust.backends.cpu.linkage.search import Forest, centre_of, extra_of
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel

CHAIN_CYCLES, CHAIN_STEPS = 50_000_000, 512  # the most for one call
HUB_RATIO = 16  # a hub has this many times the members of the mean cluster
# Work on members is counted in pairs of rows, at the speed of a table.
ENTRY_WORK = 4  # an entry of a table's row, with its share of replayed merges
ROWS_PER_MERGE = 2
HEAD_START = 0.25  # of the work of a whole table, before a chain may give up


def nearest_clusters(
    clusters: Clusters, members: Members, rule: Rule, queries: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    forest = _planted(clusters, members, rule)
    partners, values = np.empty(len(queries), np.int64), np.empty(len(queries))

    def worker(chunks: Chunks) -> None:
        room = _room(members, rule)
        for chunk in itertools.starmap(slice, chunks):
            _nearest(forest, *room, queries[chunk], partners[chunk], values[chunk])

    parallel(worker, len(queries), _search_cost(clusters, members, rule), multiple=4)
    return partners, values


def join_clusters(clusters: Clusters, members: Members, kept: np.ndarray, gone: np.ndarray) -> None:
    _join_all(clusters, members.following, kept, gone)


def follow_chains(clusters: Clusters, members: Members, rule: Rule, count: int) -> Merges:
    """See `backends.chains`."""
    forest, room = _planted(clusters, members, rule), _room(members, rule)
    merges = Merges.empty(count)
    n, m = len(members.weights), len(clusters.sizes)
    chain, state = (np.empty(m, np.int64), np.empty(m), np.zeros(m, bool)), np.zeros(3, np.int64)
    steps = min(int(CHAIN_CYCLES / _search_cost(clusters, members, rule)) + 1, CHAIN_STEPS)
    while state[0] < count:  # Ctrl-C is seen between calls
        _follow(forest, *room, members.following, *chain, state, steps, merges)
        by_table = n * n / 2 * HEAD_START + state[0] * ROWS_PER_MERGE * (n * n / m + ENTRY_WORK * m)
        if rule.link >= Link.AVERAGE and sum(held.state[WORK] for held in room[:2]) > by_table:
            break
    return Merges(*(field[: state[0]] for field in merges))


def _planted(clusters: Clusters, members: Members, rule: Rule) -> Forest:
    m, d = clusters.centres.shape
    forest = Forest(clusters, Boxes.with_room(m, d), rule, Slack.of(rule, len(members.weights), d))
    _plant(forest)
    return forest


def _search_cost(clusters: Clusters, members: Members, rule: Rule) -> float:
    """Rough cycles. The leaves that are visited double with each feature."""
    m, d = clusters.centres.shape
    cost = 200 + d * min(m, FAN << min(d, 20)) / 4
    return cost * (1 + len(members.weights) / m) if rule.link >= Link.AVERAGE else cost


def _room(members: Members, rule: Rule) -> tuple[Any, ...]:
    """One thread's scratch for `search.nearest`."""
    held = [Held.with_room(members) if rule.link >= Link.AVERAGE else None for _ in range(2)]
    return *held, np.empty(boxes.STACK, np.int64), np.empty(boxes.STACK + FAN)


@helper
def _place(forest: Any, cluster: int) -> None:
    if simd.pointer(forest.clusters.sizes)[cluster]:
        boxes.put(forest.boxes, cluster, centre_of(forest, cluster), extra_of(forest, cluster))
    else:
        boxes.clear(forest.boxes, np.int64(0), cluster)


@kernel
def _plant(forest: Any) -> None:
    m = len(forest.clusters.sizes)
    for cluster in range(m):
        _place(forest, cluster)
    boxes.enclose_from(forest.boxes, np.int64(0), m)


@kernel
def _nearest(
    forest: Any,
    held: Any,
    hub: Any,
    pending: Any,
    keys: Any,
    queries: Any,
    partners: Any,
    values: Any,
) -> None:
    for at, query in enumerate(queries):
        found = search.nearest(forest, held, hub, simd.pointer(pending), simd.pointer(keys), query)
        partners[at], values[at] = found


@helper
def _join(clusters: Any, following: Any, kept: int, gone: int) -> None:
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


@kernel
def _join_all(clusters: Any, following: Any, kept: Any, gone: Any) -> None:
    for i in range(len(kept)):
        _join(clusters, following, kept[i], gone[i])


@helper
def _feed_hub(forest: Any, hub: Any, kept: int, gone: int, n_clusters: int) -> None:
    """Before a merge. A cluster that has far outgrown the hub, and most others, takes its place."""
    clusters, former = forest.clusters, hub.state[CLUSTER]
    if former != kept and former != gone:
        count, n = clusters.counts[kept] + clusters.counts[gone], len(hub.seen)
        if count < max(2 * hub.state[COUNT], HUB_RATIO * n // n_clusters):
            return
        hub.state[COUNT] = 0
        for row in range(n):
            hub.sums[row], hub.seen[row] = 0.0, 0
    for cluster in (kept, gone):
        if cluster != former:
            append(hub, np.int64(clusters.first[cluster]), forest.rule.link)
    hub.state[CLUSTER] = kept


@kernel
def _follow(
    forest: Any,
    held: Any,
    hub: Any,
    pending: Any,
    keys: Any,
    following: Any,
    chain: Any,
    links: Any,
    on_chain: Any,
    state: Any,
    steps: int,
    merges: Any,
) -> None:
    """Extend the chain while its links get shorter; where they do not, merge its last two.

    ``links[i]`` is the value that led to ``chain[i]``. A step back onto the chain can seem shorter
    only by rounding, so it counts as a tie.
    """
    done, length, start = state[0], state[1], state[2]
    top = boxes.top_level(len(chain))
    for _ in range(steps):
        if done == len(merges.values):
            break
        if not length:  # starts take turns, so that clusters grow evenly
            while not forest.clusters.sizes[start]:
                start = start + 1 if start + 1 < len(chain) else 0
            chain[0], links[0], on_chain[start], length = start, np.inf, True, 1
            start = start + 1 if start + 1 < len(chain) else 0
        tip = chain[length - 1]
        partner, value = search.nearest(
            forest, held, hub, simd.pointer(pending), simd.pointer(keys), tip
        )
        if value < links[length - 1] and not on_chain[partner]:
            chain[length], links[length], on_chain[partner] = partner, value, True
            length += 1
            continue
        length -= 2
        kept, gone = min(tip, chain[length]), max(tip, chain[length])
        merges.kept[done], merges.gone[done], merges.values[done] = kept, gone, links[length + 1]
        on_chain[kept] = on_chain[gone] = False
        if hub is not None:
            _feed_hub(forest, hub, kept, gone, len(chain) - done)
        _join(forest.clusters, following, kept, gone)
        for position in (kept, gone):
            _place(forest, position)
            for level in range(top):
                if not boxes.enclose(forest.boxes, level, position >> (BITS * (level + 1))):
                    break
        done += 1
    state[0], state[1], state[2] = done, length, start
