"""The CPU's `LeidenKernels`. They wait for memory, so they prefetch rows and avoid branches."""

import itertools
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.families.leiden import ROUNDS, Network, Partition
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, is_shared, parallel
from gpuclust.host.types import Int8s, Int32s, Int64s, Labels, Mask

EDGE_COST = 8  # cycles
AHEAD = 6  # a listed node's edges are prefetched this many nodes before its turn
MOVING = -1  # the part of a node while it may leave, so that no other joins it
_NO_COMMUNITIES = np.empty(0, np.int32)


class Tally(NamedTuple):
    """One thread's sums of weights by community. They are zero between two nodes."""

    links: Int64s
    seen: Int32s  #: the communities whose sums are not zero

    @classmethod
    def of(cls, size: int) -> "Tally":
        return cls(np.zeros(size, np.int64), np.empty(size + 1, np.int32))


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
        self._round = [np.empty(n // ROUNDS + 1, np.int32) for _ in range(2)]
        self._cost = EDGE_COST * (4 + len(network.indices) / n)
        self._tallies = [Tally.of(2 * n)]

    def sweep(self, partition: Partition, active: Mask, seed: int) -> int:
        return self._run(
            Sweep(
                *partition, active.view(np.int8), _NO_COMMUNITIES, *self._round, self._penalty, seed
            )
        )

    def refine(self, parts: Partition, communities: Labels, seed: int) -> None:
        alone = np.ones(len(communities), np.int8)
        self._run(Sweep(*parts, alone, communities, *self._round, self._penalty, seed))

    def _run(self, sweep: Sweep) -> int:
        network, moved = self._network, 0
        if not is_shared(np.count_nonzero(sweep.active) // ROUNDS, self._cost):
            return _whole_sweep(network, sweep, self._tallies[0])

        def worker(chunks: Chunks) -> None:
            try:
                tally = self._tallies.pop()
            except IndexError:
                tally = Tally.of(len(sweep.volumes))
            for start, stop in chunks:
                _choose(start, stop, network, sweep, tally)
            self._tallies.append(tally)

        for turn in range(ROUNDS):
            count = _list_round(turn, sweep)
            parallel(worker, count, self._cost)
            moved += _move(count, network.strengths, sweep)
        return moved


mover = CpuMover


@kernel
def _whole_sweep(network: Network, sweep: Sweep, tally: Tally) -> int:
    """Spare a short sweep the calls from Python, which would take longer than its work."""
    moved = 0
    for turn in range(ROUNDS):
        count = _list_round(turn, sweep)
        _choose(np.int64(0), count, network, sweep, tally)
        moved += _move(count, network.strengths, sweep)
    return moved


@kernel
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
def _prefetch_row(indptr: Pointer, indices: Pointer, weights: Pointer, node: int) -> None:
    at = indptr[node]
    for line in range(2):
        simd.prefetch(indices, at + 16 * line)
    for line in range(4):
        simd.prefetch(weights, at + 8 * line)


@helper
def _add_link(links: Pointer, seen: Pointer, count: int, community: int, weight: int) -> int:
    """Add to a `Tally` that has seen `count` communities, and return how many it has seen now."""
    before = links[community]
    links[community], seen[count] = before + weight, community
    return count + (before == 0)


@kernel
def _choose(start: int, stop: int, network: Network, sweep: Sweep, tally: Tally) -> None:
    """Set the targets of listed nodes, and activate the neighbours of those that will move."""
    indptr, indices = simd.pointer(network.indptr), simd.pointer(network.indices)
    weights, strengths = simd.pointer(network.weights), simd.pointer(network.strengths)
    labels, volumes = simd.pointer(sweep.labels), simd.pointer(sweep.volumes)
    nodes, active = simd.pointer(sweep.nodes), simd.pointer(sweep.active)
    links, seen = simd.pointer(tally.links), simd.pointer(tally.seen)
    communities, refining = simd.pointer(sweep.communities), len(sweep.communities) > 0
    n = len(sweep.labels)
    for i in range(start, stop):
        simd.prefetch(indptr, nodes[min(i + 2 * AHEAD, stop - 1)])
        _prefetch_row(indptr, indices, weights, nodes[min(i + AHEAD, stop - 1)])
        node, count = np.int64(nodes[i]), 0
        own, first, end = node if refining else labels[node], indptr[node], indptr[node + 1]
        rate, best, target = sweep.penalty * strengths[node], -np.inf, own
        if refining:
            for at in range(first, end):
                part = labels[indices[at]]
                is_open = (communities[indices[at]] == communities[node]) & (part != MOVING)
                count = _add_link(links, seen, count, part if is_open else own, weights[at])
            staying = 0.0
        else:
            for at in range(first, end):
                count = _add_link(links, seen, count, labels[indices[at]], weights[at])
            staying = links[own] - rate * (volumes[own] - strengths[node])
        links[own] = -(2**62)
        for j in range(count):
            community = seen[j]
            gain = links[community] - rate * volumes[community]
            is_better = (gain > best) | ((gain == best) & (community < target))
            best, target = (gain, community) if is_better else (best, target)
            links[community] = 0
        links[own] = 0
        if best < 0 and not refining and volumes[n + node] == 0:
            best, target = 0.0, n + node
        sweep.targets[i] = target = target if best > staying else own
        if target != own and not refining:
            for at in range(first, end):
                if labels[indices[at]] != target:
                    active[indices[at]] = 1


@kernel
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


def aggregate(network: Network, groups: Labels, strengths: Int64s) -> Network:
    n = len(strengths)
    starts, members = np.zeros(n + 2, np.int64), np.empty(len(groups), np.int32)
    room = np.zeros(n + 1, np.int64)
    _list_members(network.indptr, groups, starts, members, room)
    lengths = np.zeros(n + 1, np.int64)

    def worker(chunks: Chunks) -> list[tuple[int, Int32s, Int64s]]:
        links, blocks = np.zeros(n, np.int64), []
        for start, stop in chunks:
            most = room[stop] - room[start] + 1
            rows = np.empty(most, np.int32), np.empty(most, np.int64)
            size = _merge_rows(start, stop, network, groups, starts, members, links, lengths, *rows)
            blocks.append((start, rows[0][:size], rows[1][:size]))
        return blocks

    found = parallel(worker, n, EDGE_COST * len(network.indices) / n, multiple=1)
    _, indices, weights = zip(*sorted(itertools.chain(*found)), strict=True)
    return Network(np.cumsum(lengths), np.concatenate(indices), np.concatenate(weights), strengths)


@kernel
def _list_members(
    indptr: Int64s, groups: Labels, starts: Int64s, members: Int32s, room: Int64s
) -> None:
    """Sort the nodes by group, and count the members and their edges before each group."""
    for node in range(len(groups)):
        starts[groups[node] + 2] += 1
        room[groups[node] + 1] += indptr[node + 1] - indptr[node]
    for group in range(1, len(room)):
        starts[group + 1] += starts[group]
        room[group] += room[group - 1]
    for node in range(len(groups)):
        members[starts[groups[node] + 1]] = node
        starts[groups[node] + 1] += 1


@kernel
def _merge_rows(
    start: int,
    stop: int,
    network: Network,
    node_groups: Labels,
    starts: Int64s,
    sorted_nodes: Int32s,
    sums: Int64s,
    lengths: Int64s,
    out_indices: Int32s,
    out_weights: Int64s,
) -> int:
    """Write the rows of some groups one after another, and return their total length."""
    indptr, indices = simd.pointer(network.indptr), simd.pointer(network.indices)
    weights, groups = simd.pointer(network.weights), simd.pointer(node_groups)
    members, links, last = simd.pointer(sorted_nodes), simd.pointer(sums), starts[stop] - 1
    seen, totals, size = simd.pointer(out_indices), simd.pointer(out_weights), 0
    for group in range(start, stop):
        links[group], first = 1, size  # as if it had been seen, so that the loop is not listed
        for i in range(starts[group], starts[group + 1]):
            simd.prefetch(indptr, members[min(i + 2 * AHEAD, last)])
            _prefetch_row(indptr, indices, weights, members[min(i + AHEAD, last)])
            for at in range(indptr[members[i]], indptr[members[i] + 1]):
                size = _add_link(links, seen, size, groups[indices[at]], weights[at])
        for at in range(first, size):
            totals[at], links[seen[at]] = links[seen[at]], 0
        links[group], lengths[group + 1] = 0, size - first
    return size
