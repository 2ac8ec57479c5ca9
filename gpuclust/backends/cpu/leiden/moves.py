"""Sweeps that move nodes. They wait for memory, so they prefetch rows and avoid branches."""

import itertools
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.families.leiden import ROUNDS, Network, Partition
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, thread_count
from gpuclust.host.types import Int8s, Int32s, Int64s, Labels, Mask

EDGE_COST = 16  # cycles
AHEAD = 6  # a listed node's edges are prefetched this many nodes before its turn
BATCH = 256  # edges whose communities are fetched together
MOVING = -1  # the part of a node while it may leave, so that no other joins it
FEWEST_CLAIMED = 32  # nodes, so that their prefetches get ahead
PATIENCE = 2**14  # looks for work, and one for each node, after which a helping thread gives up
#: A sweep's counters, a cache line apart: the listed nodes that no thread has claimed, which is -1
#: at the end, and those that have chosen.
UNCLAIMED, CHOSEN = 0, 8
_NO_COMMUNITIES = np.empty(0, np.int32)


class Batch(NamedTuple):
    """One thread's memory for a batch of nodes."""

    starts: Int64s  #: of each node's edges to other communities, in the next two arrays
    others: Labels
    weights: Int64s
    own_links: Int64s  #: each node's weight to its own community
    links: Int64s  #: one node's weight to each community; zero between two nodes
    neighbors: Int32s

    @classmethod
    def of(cls, n_nodes: int) -> "Batch":
        """Only the start of an array for edges is ever touched, unless a node is a hub."""
        starts, own_links = np.zeros((2, BATCH + 1), np.int64)
        others, weights = np.empty(n_nodes + BATCH, np.int32), np.empty(n_nodes + BATCH, np.int64)
        links = np.zeros(2 * n_nodes, np.int64)
        return cls(starts, others, weights, own_links, links, np.empty(n_nodes, np.int32))


class Sweep(NamedTuple):
    labels: Labels
    volumes: Int64s
    active: Int8s
    communities: Labels  #: that hold the parts of a refinement; otherwise empty
    nodes: Int32s  #: of the current round
    targets: Labels  #: the choice of each of them
    penalty: float
    seed: int


class CpuMover:
    def __init__(self, network: Network, penalty: float) -> None:
        self._network, self._penalty, n = network, penalty, len(network.strengths)
        self._round = np.empty(n // ROUNDS + 1, np.int32), np.empty(n // ROUNDS + 1, np.int32)
        self._cost = EDGE_COST * (4 + len(network.indices) / n)
        self._batches: dict[int, Batch] = {}

    def sweep(self, partition: Partition, active: Mask, seed: int) -> int:
        state = *partition, active.view(np.int8), _NO_COMMUNITIES
        return self._run(Sweep(*state, *self._round, self._penalty, seed))

    def refine(self, parts: Partition, communities: Labels, seed: int) -> None:
        alone = np.ones(len(communities), np.int8)
        self._run(Sweep(*parts, alone, communities, *self._round, self._penalty, seed))

    def _run(self, sweep: Sweep) -> int:
        counters, arrivals = np.zeros(2 * CHOSEN, np.int64), itertools.count()
        n_active, shares = int(np.count_nonzero(sweep.active)), 2 * thread_count() - 1

        def worker(_: Chunks) -> int:
            if (thread := next(arrivals)) not in self._batches:
                self._batches[thread] = Batch.of(len(sweep.labels))
            return _sweep(self._network, sweep, self._batches[thread], counters, shares, thread > 0)

        return sum(parallel(worker, n_active, self._cost))


@kernel
def _sweep(
    network: Network, sweep: Sweep, batch: Batch, counters: Int64s, shares: int, helps: bool
) -> int:
    """Run all rounds, or only help with their choices, and return how many nodes this call moved.

    A round is shorter than it takes to wake a thread, so the threads stay here and poll. They
    claim one of so many `shares` of the nodes at a time, and none waits for one that has no claim.
    """
    unclaimed = simd.advance(simd.pointer(counters), UNCLAIMED)
    chosen = simd.advance(simd.pointer(counters), CHOSEN)
    turn = count = moved = idle = 0
    while True:
        stop = simd.fetch_add(unclaimed, 0)
        if stop < 0 or idle > PATIENCE + len(sweep.labels):
            return moved
        if stop:
            start = max(stop - max(stop // shares, FEWEST_CLAIMED), 0)
            if simd.replace_if(unclaimed, stop, start):
                _choose(start, stop, network, sweep, batch)
                simd.fetch_add(chosen, stop - start)
                idle = 0
        elif helps:
            idle += 1
        elif simd.replace_if(chosen, count, 0):
            moved += _move(np.int64(count), network.strengths, sweep)
            count = _list_round(np.int64(turn), sweep) if turn < ROUNDS else -1
            simd.exchange(unclaimed, count)
            turn += 1


@helper
def _list_round(turn: int, sweep: Sweep) -> int:
    """List the active nodes of a round, make them inactive, and return their number."""
    n, count = len(sweep.labels), 0
    active, nodes = simd.pointer(sweep.active), simd.pointer(sweep.nodes)
    for first in range(0, n, ROUNDS):
        mixed = np.uint64(first + sweep.seed) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
        node = first + (np.int64(mixed >> np.uint64(32)) + turn & ROUNDS - 1)
        if node < n:
            nodes[count] = node
            count += active[node]
            active[node] = 0
    for i in range(count if len(sweep.communities) else 0):
        sweep.labels[nodes[i]] = MOVING
    return count


@helper
def prefetch_rows(network: Network, nodes: Pointer, i: int, stop: int) -> None:
    """Fetch the first 32 edges of a node that is listed after place i, and a later one's start."""
    indptr = simd.pointer(network.indptr)
    simd.prefetch(indptr, nodes[min(i + 2 * AHEAD, stop - 1)])
    at = indptr[nodes[min(i + AHEAD, stop - 1)]]
    for line in range(2):
        simd.prefetch(simd.pointer(network.indices), at + 16 * line)
    for line in range(4):
        simd.prefetch(simd.pointer(network.weights), at + 8 * line)


@helper
def _choose(start: int, stop: int, network: Network, sweep: Sweep, batch: Batch) -> None:
    """Set the targets of listed nodes, and activate the neighbours of those that will move."""
    labels, volumes, n = simd.pointer(sweep.labels), simd.pointer(sweep.volumes), len(sweep.labels)
    nodes, targets = simd.pointer(sweep.nodes), simd.pointer(sweep.targets)
    strengths, refining = simd.pointer(network.strengths), len(sweep.communities) > 0
    while start < stop:
        count = _gather_batch(start, stop, network, sweep, batch)
        for i in range(count):
            node = nodes[start + i]
            own, rate = node if refining else labels[node], sweep.penalty * strengths[node]
            staying = batch.own_links[i] - rate * (volumes[own] - strengths[node])
            best, target = _best_other(batch, i, volumes, rate)
            if staying < 0 and best < 0 and volumes[n + node] == 0:
                best, target = 0.0, n + node
            targets[start + i] = target if best > staying else own
            if best > staying and not refining:
                _activate_neighbors(node, target, network, sweep, simd.pointer(batch.neighbors))
        start += count


@helper
def _gather_batch(start: int, stop: int, network: Network, sweep: Sweep, batch: Batch) -> int:
    """Fill the batch with listed nodes from `start` on, and return their number.

    No branch here waits for a label, so the cache misses overlap. That halves a sweep's time.
    """
    indptr, indices = simd.pointer(network.indptr), simd.pointer(network.indices)
    weights, labels = simd.pointer(network.weights), simd.pointer(sweep.labels)
    nodes, communities = simd.pointer(sweep.nodes), simd.pointer(sweep.communities)
    others, other_weights = simd.pointer(batch.others), simd.pointer(batch.weights)
    count = size = n_read = 0
    while start + count < stop and n_read < BATCH:
        prefetch_rows(network, nodes, start + count, stop)
        node, own_links = nodes[start + count], 0
        first, end = indptr[node], indptr[node + 1]
        simd.prefetch(simd.pointer(network.strengths), node)
        if len(sweep.communities):
            home = communities[node]
            for at in range(first, end):
                part = labels[indices[at]]
                others[size], other_weights[size] = part, weights[at]
                size += (communities[indices[at]] == home) & (part != MOVING)
        else:
            home = labels[node]
            for at in range(first, end):
                community, weight = labels[indices[at]], weights[at]
                others[size], other_weights[size] = community, weight
                size += community != home
                own_links += weight * (community == home)
        batch.starts[count + 1], batch.own_links[count] = size, own_links
        count, n_read = count + 1, n_read + 1 + end - first
    for at in range(size):
        simd.prefetch(simd.pointer(batch.links), others[at])
        simd.prefetch(simd.pointer(sweep.volumes), others[at])
    return count


@helper
def _best_other(batch: Batch, i: int, volumes: Pointer, rate: float) -> tuple[float, np.int64]:
    """Return the greatest gain of a batch's node i in another community, and that community."""
    others, weights = simd.pointer(batch.others), simd.pointer(batch.weights)
    links, best, target = simd.pointer(batch.links), -np.inf, np.int64(0)
    first, end = batch.starts[i], batch.starts[i + 1]
    for at in range(first, end):
        links[others[at]] += weights[at]
    for at in range(first, end):  # a community that comes again has no links left, and so loses
        community = np.int64(others[at])
        gain, links[community] = links[community] - rate * volumes[community], 0
        is_better = (gain > best) | ((gain == best) & (community < target))
        target += (community - target) & -np.int64(is_better)  # a branch would often miss
        best = simd.maximum(best, gain)
    return best, target


@helper
def _activate_neighbors(
    node: int, target: int, network: Network, sweep: Sweep, listed: Pointer
) -> None:
    indices, labels, count = simd.pointer(network.indices), simd.pointer(sweep.labels), 0
    for at in range(network.indptr[node], network.indptr[node + 1]):
        listed[count] = indices[at]
        count += labels[indices[at]] != target
    for i in range(count):
        simd.pointer(sweep.active)[listed[i]] = 1


@helper
def _move(count: int, strengths: Int64s, sweep: Sweep) -> int:
    """Put the listed nodes in their targets, and return how many that moves."""
    labels, volumes, moved = simd.pointer(sweep.labels), simd.pointer(sweep.volumes), 0
    for i in range(count):
        node, target = sweep.nodes[i], sweep.targets[i]
        own = node if labels[node] == MOVING else labels[node]
        labels[node] = target
        if target != own:
            volumes[own] -= strengths[node]
            volumes[target] += strengths[node]
            moved += 1
            if len(sweep.communities):
                sweep.active[target] = 0
    return moved
