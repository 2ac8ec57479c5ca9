"""The CPU's `SpectralKernels`. All but the sampling wait for memory."""

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.edges import csr_pointers
from gpuclust.backends.families.spectral import LINK_SLOTS, Links, Ordering
from gpuclust.backends.records import Graph
from gpuclust.host.jit import kernel
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Float64s, Int8s, Int32s, Integers, Labels

AHEAD = 8  # listed nodes, whose rows are fetched early


def row_sums(graph: Graph) -> tuple[Float64s, Float64s]:
    n = graph.n_rows
    degrees, loops = np.empty(n), np.empty(n)
    parallel_for(_row_sums, n, 4 * len(graph.indices) / n, graph, degrees, loops)
    return degrees, loops


@kernel
def _row_sums(start: int, stop: int, graph: Graph, degrees: Float64s, loops: Float64s) -> None:
    indptr, indices, weights = csr_pointers(graph)
    for row in range(start, stop):
        degree = loop = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            degree += weights[entry] if indices[entry] != row else 0.0
            loop += weights[entry] if indices[entry] == row else 0.0
        degrees[row], loops[row] = degree, loop


def breadth_first_order(graph: Graph) -> Int32s:
    nodes = np.zeros(graph.n_rows + 1, np.int32)
    _breadth_first_order(graph, nodes, np.ones(graph.n_rows, np.int8))
    return nodes[:-1]


@kernel
def _breadth_first_order(graph: Graph, queue: Int32s, flags: Int8s) -> None:
    """Rows are fetched ahead of their turn, and no branch waits for a flag."""
    indptr, indices = simd.pointer(graph.indptr), simd.pointer(graph.indices)
    nodes, is_unseen, n = simd.pointer(queue), simd.pointer(flags), len(flags)
    seed = n_queued = 0
    for head in range(n):
        if head == n_queued:  # a component is complete
            while not is_unseen[seed]:
                seed += 1
            nodes[head], is_unseen[seed], n_queued = seed, 0, n_queued + 1
        simd.prefetch(indptr, nodes[min(head + 2 * AHEAD, n)])
        later = indptr[nodes[min(head + AHEAD, n)]]
        simd.prefetch(indices, later)
        simd.prefetch(indices, later + 12)
        for entry in range(indptr[nodes[head]], indptr[nodes[head] + 1]):
            nodes[n_queued] = other = indices[entry]
            n_queued, is_unseen[other] = n_queued + is_unseen[other], 0


def fill_laplacian(
    graph: Graph, ordering: Ordering, mass: Float64s, shift: float, out: Graph
) -> None:
    arguments = graph, ordering, mass, 1 / np.sqrt(mass), shift, out
    parallel_for(_fill_laplacian, len(mass), 20 * len(graph.indices) / len(mass), *arguments)


@kernel
def _fill_laplacian(
    start: int,
    stop: int,
    graph: Graph,
    ordering: Ordering,
    mass: Float64s,
    scales: Float64s,
    shift: float,
    out: Graph,
) -> None:
    (indptr, indices, weights), (starts, columns, values) = csr_pointers(graph), csr_pointers(out)
    nodes, places = simd.pointer(ordering.nodes), simd.pointer(ordering.places)
    scale = simd.pointer(scales)
    for row in range(start, stop):
        node, at, degree = nodes[row], starts[row], 0.0
        simd.prefetch(indptr, nodes[min(row + 2 * AHEAD, stop - 1)])
        later = indptr[nodes[min(row + AHEAD, stop - 1)]]
        for offset in range(0, 24, 8):
            simd.prefetch(indices, later + offset)
            simd.prefetch(weights, later + offset)
        for entry in range(indptr[node], indptr[node + 1]):
            if indices[entry] != node:
                at += 1
                columns[at] = column = places[indices[entry]]
                values[at] = -weights[entry] * scale[row] * scale[column]
                degree += weights[entry]
        columns[starts[row]], values[starts[row]] = row, degree / mass[row] + shift


def sample_links(table: Float64s, first: int, labels: Labels, keys: Integers, links: Links) -> None:
    parallel_for(_sample_links, len(table), 3 * table.shape[1], table, first, labels, keys, links)


@kernel
def _sample_links(
    start: int, stop: int, table: Float64s, first: int, labels: Labels, keys: Integers, links: Links
) -> None:
    label, key, width = simd.pointer(labels), simd.pointer(keys), table.shape[1]
    for row in range(start, stop):
        entries = simd.advance(simd.pointer(table), row * width - first)
        picks = simd.advance(simd.pointer(links.columns), row * LINK_SLOTS)
        totals = simd.advance(simd.pointer(links.weights), row * LINK_SLOTS)
        own_label, own_key = label[row], key[row]
        for j in range(first, first + width):
            slot, weight = j & (LINK_SLOTS - 1), entries[j] if label[j] != own_label else 0.0
            total, pick = totals[slot] + weight, picks[slot]
            draw = np.int64((own_key * key[j]) >> np.uint64(11)) * 2.0**-53
            totals[slot], picks[slot] = total, j if draw * total < weight else pick
