"""Clusters in a tree of boxes: searched in parallel for a round, or one at a time for a chain."""

from typing import Any

import numpy as np

from gpuclust.backends.clusters import Clusters, Link, Members, Merges, Rule, Slack
from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.linkage import boxes, search
from gpuclust.backends.cpu.linkage.boxes import BITS, FAN, Boxes
from gpuclust.backends.cpu.linkage.members import Held
from gpuclust.backends.cpu.linkage.search import Forest, centre_of, extra_of
from gpuclust.backends.cpu.threads import LONGEST_CHUNK, Chunks, parallel
from gpuclust.jit import helper, kernel


class ClusterTree:
    def __init__(self, clusters: Clusters, members: Members, rule: Rule) -> None:
        m, d = clusters.centres.shape
        slack = Slack.of(rule, len(members.weights), d)
        self.forest, self._members = Forest(clusters, Boxes.with_room(m, d), rule, slack), members
        self._spare: list[Held | None] = []
        _plant(self.forest)
        # Rough cycles for a search: the leaves visited double with each feature.
        self.cost = 200.0 + d * min(m, FAN << min(d, 20)) / 4
        if rule.link >= Link.AVERAGE:
            self.cost *= 1 + len(members.weights) / m

    def borrow(self) -> Held | None:
        """Room for one thread's members, if the rule compares members."""
        try:
            return self._spare.pop()
        except IndexError:
            return Held.with_room(self._members) if self.forest.rule.link >= Link.AVERAGE else None

    def nearest(self, queries: np.ndarray, partners: np.ndarray, values: np.ndarray) -> None:
        def worker(chunks: Chunks) -> None:
            held, stack = self.borrow(), _stack()
            for start, stop in chunks:
                _nearest(self.forest, held, queries[start:stop], *stack, partners, values)
            self._spare.append(held)

        parallel(worker, len(queries), self.cost, multiple=4)

    def merge(self, kept: np.ndarray, gone: np.ndarray) -> None:
        _merge(self.forest, self._members.following, kept, gone)


def _stack() -> tuple[np.ndarray, np.ndarray]:
    return np.empty(boxes.STACK, np.int64), np.empty(boxes.STACK + FAN)


def merge_chains(clusters: Clusters, members: Members, rule: Rule, count: int) -> Merges:
    tree, merges, m = ClusterTree(clusters, members, rule), Merges.empty(count), len(clusters.sizes)
    chain, state = (np.empty(m, np.int64), np.empty(m), np.zeros(m, bool)), np.zeros(3, np.int64)
    held, stack, steps = tree.borrow(), _stack(), int(LONGEST_CHUNK / tree.cost) + 1
    while state[0] < count:  # Ctrl-C is seen between calls
        _follow(tree.forest, held, members.following, *stack, *chain, state, steps, merges)
    return merges


@kernel
def _plant(forest: Any) -> None:
    m = len(forest.clusters.sizes)
    for cluster in range(m):
        boxes.put(forest.boxes, cluster, centre_of(forest, cluster), extra_of(forest, cluster))
    boxes.enclose_all(forest.boxes, m)


@kernel
def _nearest(
    forest: Any, held: Any, queries: Any, pending: Any, keys: Any, partners: Any, values: Any
) -> None:
    for query in queries:
        found = search.nearest(forest, held, query, simd.pointer(pending), simd.pointer(keys))
        partners[query], values[query] = found


@helper
def _join(forest: Any, following: Any, kept: int, gone: int) -> None:
    clusters = forest.clusters
    sizes, spreads = simd.pointer(clusters.sizes), simd.pointer(clusters.spreads)
    size, square = sizes[kept] + sizes[gone], 0.0
    stays, moves = sizes[kept] / size, sizes[gone] / size
    centre, other = centre_of(forest, kept), centre_of(forest, gone)
    for f in range(forest.boxes.d):
        step = other[f] - centre[f]
        square = simd.fma(step, step, square)
        centre[f] = simd.fma(moves, step, centre[f])
    spreads[kept] = stays * spreads[kept] + moves * spreads[gone] + stays * moves * square
    sizes[kept], sizes[gone] = size, 0.0
    following[clusters.last[kept]] = clusters.first[gone]
    clusters.last[kept] = clusters.last[gone]
    clusters.counts[kept] += clusters.counts[gone]
    boxes.put(forest.boxes, kept, centre, extra_of(forest, kept))
    boxes.clear(forest.boxes, np.int64(0), gone)


@kernel
def _merge(forest: Any, following: Any, kept: Any, gone: Any) -> None:
    for i in range(len(kept)):
        _join(forest, following, kept[i], gone[i])
    boxes.enclose_all(forest.boxes, len(forest.clusters.sizes))


@kernel
def _follow(
    forest: Any,
    held: Any,
    following: Any,
    pending: Any,
    keys: Any,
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
            forest, held, tip, simd.pointer(pending), simd.pointer(keys)
        )
        if value < links[length - 1] and not on_chain[partner]:
            chain[length], links[length], on_chain[partner] = partner, value, True
            length += 1
            continue
        length -= 2
        kept, gone = min(tip, chain[length]), max(tip, chain[length])
        merges.kept[done], merges.gone[done], merges.values[done] = kept, gone, links[length + 1]
        on_chain[kept] = on_chain[gone] = False
        _join(forest, following, kept, gone)
        for position in (kept, gone):
            for level in range(top):
                if not boxes.enclose(forest.boxes, level, position >> (BITS * (level + 1))):
                    break
        done += 1
    state[0], state[1], state[2] = done, length, start
