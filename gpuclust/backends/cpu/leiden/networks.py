"""Making a `Network`: from a graph, and from groups of another's nodes."""

import math

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.edges import csr_pointers, joined
from gpuclust.backends.cpu.leiden.moves import EDGE_COST, prefetch_rows
from gpuclust.backends.families.leiden import Network
from gpuclust.backends.records import Graph
from gpuclust.host.jit import kernel
from gpuclust.host.threads import Chunks, parallel, parallel_for
from gpuclust.host.types import Int32s, Int64s, Labels


def integer_weights(graph: Graph, largest: float, scale: float) -> tuple[Int64s, Int64s]:
    out = np.empty(len(graph.weights), np.int64), np.empty(graph.n_rows, np.int64)
    cost = 6 * len(graph.weights) / graph.n_rows
    parallel_for(_integer_weights, graph.n_rows, cost, graph, largest, scale, *out)
    return out


@kernel
def _integer_weights(
    start: int,
    stop: int,
    graph: Graph,
    largest: float,
    scale: float,
    out: Int64s,
    strengths: Int64s,
) -> None:
    (indptr, indices, weights), rounded = csr_pointers(graph), simd.pointer(out)
    for row in range(start, stop):
        strength = 0
        for at in range(indptr[row], indptr[row + 1]):
            weight = math.ceil(weights[at] / largest * scale)
            rounded[at], strength = weight if indices[at] != row else 0, strength + weight
        strengths[row] = strength


def aggregate(network: Network, groups: Labels, strengths: Int64s) -> Network:
    n = len(strengths)
    starts, members = np.zeros(n + 2, np.int64), np.empty(len(groups), np.int32)
    room = np.zeros(n + 1, np.int64)
    _list_members(network.indptr, groups, starts, members, room)
    lengths = np.zeros(n + 1, np.int64)
    merged: dict[int, tuple[Int32s, Int64s]] = {}

    def worker(chunks: Chunks) -> None:
        links = np.zeros(n, np.int64)
        for start, stop in chunks:
            most = room[stop] - room[start] + 1
            rows = np.empty(most, np.int32), np.empty(most, np.int64)
            size = _merge_rows(start, stop, network, groups, starts, members, links, lengths, *rows)
            merged[start] = rows[0][:size], rows[1][:size]

    parallel(worker, n, EDGE_COST * len(network.indices) / n, multiple=1)
    return Network(np.cumsum(lengths), *joined(merged), strengths)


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
    members, links = simd.pointer(sorted_nodes), simd.pointer(sums)
    seen, totals, size = simd.pointer(out_indices), simd.pointer(out_weights), 0
    for group in range(start, stop):
        links[group], first = 1, size  # as if it had been seen, so that the loop is not listed
        for i in range(starts[group], starts[group + 1]):
            prefetch_rows(network, members, i, starts[stop])
            for at in range(indptr[members[i]], indptr[members[i] + 1]):
                seen[size] = other = groups[indices[at]]
                before = links[other]
                links[other], size = before + weights[at], size + (before == 0)
        for at in range(first, size):
            totals[at], links[seen[at]] = links[seen[at]], 0
        links[group], lengths[group + 1] = 0, size - first
    return size
