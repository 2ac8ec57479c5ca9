"""The Leiden algorithm (Traag, Waltman and van Eck, 2019), in synchronous rounds.

Nodes move to the community where modularity gains most. Each community is then refined into
connected parts, which become the nodes of a smaller network and start there in the communities
that they came from. That repeats until every community is one node, and so is connected.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.families.leiden import Mover, Network, Partition, leiden_kernels
from gpuclust.backends.records import Graph
from gpuclust.graphs.sparse import edge_rows, keep_edges
from gpuclust.host import progress
from gpuclust.host.types import Int64s, Labels
from gpuclust.rows.random import draw_seed

MOST_SWEEPS = 20  # on one level; whatever is still moving by then moves faster on the next
IDLE_LEVELS = 4  # that merge nothing, after which no merge is taken to gain anything
LAUNCH_EDGES = 2**17  # below which the host is done sooner than a card is given its launches


class Communities(NamedTuple):
    labels: Labels
    volumes: Int64s  #: each community's total strength
    modularity: float


def as_network(backend: Backend, graph: Graph) -> Network:
    """Return a symmetric graph with its weights rounded up to integers, whose sum has 61 bits."""
    xp, size = backend.xp, len(graph.weights)
    scaled = graph.weights / (float(xp.max(graph.weights)) or 1.0 if size else 1.0)
    scaled *= -(2.0 ** (61 - size.bit_length()))
    weights = -xp.floor(scaled).astype(np.int64)
    before = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(weights)])
    strengths, graph = xp.diff(before[graph.indptr]), graph._replace(weights=weights)
    is_edge = (weights > 0) & (edge_rows(backend, graph) != graph.indices)
    if not is_edge.all():
        graph = keep_edges(backend, graph, is_edge)
    return Network(graph.indptr, graph.indices, graph.weights, strengths)


def leiden(
    backend: Backend,
    network: Network,
    resolution: float,
    n_iterations: int,
    rng: np.random.Generator,
) -> Communities:
    """Return communities on the host, numbered by falling size and then by their first nodes.

    Each iteration starts from the best communities so far. If `n_iterations` is negative, they go
    on until one gains nothing.
    """
    xp, n = backend.xp, len(network.strengths)
    best = Communities(xp.arange(n, dtype=np.int32), network.strengths, -math.inf)
    for iteration in itertools.count() if n_iterations < 0 else range(n_iterations):
        progress.report("communities", iteration, max(n_iterations, iteration + 1))
        found = _iterate(backend, network, best, resolution, rng)
        if found.modularity > best.modularity:
            best = found
        elif n_iterations < 0:
            break
    labels = backend.to_host(best.labels)
    firsts = np.empty(len(best.volumes), np.int64)
    firsts[labels[::-1]] = np.arange(n)[::-1]
    order = np.lexsort((firsts, -np.bincount(labels)))
    ranks = np.argsort(order).astype(np.int32)
    return Communities(ranks[labels], backend.to_host(best.volumes)[order], best.modularity)


def _iterate(
    backend: Backend,
    network: Network,
    start: Communities,
    resolution: float,
    rng: np.random.Generator,
) -> Communities:
    """Move, refine and aggregate, level by level."""
    home, total = backend, int(backend.xp.sum(network.strengths))
    labels, volumes, merges, idle = start.labels.copy(), start.volumes, [], 0
    while idle < IDLE_LEVELS:
        if not backend.on_host and len(network.indices) < LAUNCH_EDGES:
            network = Network(*map(backend.to_host, network))
            labels, volumes, backend = (
                backend.to_host(labels),
                backend.to_host(volumes),
                cpu_backend(),
            )
        xp, n, kernels = backend.xp, len(labels), leiden_kernels(backend)
        mover, partition = (
            kernels.mover(network, resolution / (total or 1)),
            _partition(backend, labels, volumes),
        )
        _move_nodes(backend, mover, partition, rng)
        labels, volumes = _compacted(backend, partition)
        if len(volumes) == n:
            break
        parts = singletons(backend, network)
        mover.refine(parts, labels, draw_seed(rng))
        labels = labels[parts.labels == xp.arange(n, dtype=np.int32)]
        groups, strengths = _compacted(backend, parts)
        network, idle = kernels.aggregate(network, groups, strengths), idle + (len(strengths) == n)
        merges.append(groups)
    labels = home.xp.arange(len(network.strengths), dtype=np.int32)
    for groups in reversed(merges):
        labels = labels[home.to_device(groups)]
    shares = backend.to_host(network.strengths) / (total or 1)
    inside = (total - int(backend.xp.sum(network.weights))) / (total or 1)
    modularity = inside - resolution * math.fsum(shares * shares)
    return Communities(labels, home.to_device(network.strengths), modularity)


def _move_nodes(
    backend: Backend, mover: Mover, partition: Partition, rng: np.random.Generator
) -> None:
    """Visit every node, and then those whose neighbours have moved."""
    active = backend.xp.ones(len(partition.labels), bool)
    for _ in range(MOST_SWEEPS):
        if not mover.sweep(partition, active, draw_seed(rng)):
            break


def singletons(backend: Backend, network: Network) -> Partition:
    nodes = backend.xp.arange(len(network.strengths), dtype=np.int32)
    return _partition(backend, nodes, network.strengths)


def _partition(backend: Backend, labels: Labels, volumes: Int64s) -> Partition:
    empty = backend.xp.zeros(2 * len(labels) - len(volumes), np.int64)
    return Partition(labels, backend.xp.concatenate([volumes, empty]))


def _compacted(backend: Backend, partition: Partition) -> tuple[Labels, Int64s]:
    """Return the labels and the volumes without the empty communities."""
    is_used = backend.xp.zeros(len(partition.volumes), bool)
    is_used[partition.labels] = True
    numbers = backend.xp.cumsum(is_used, dtype=np.int32) - 1
    return numbers[partition.labels], partition.volumes[is_used]
