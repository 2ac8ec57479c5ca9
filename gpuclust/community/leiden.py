"""The Leiden algorithm (Traag, Waltman and van Eck, 2019), in synchronous rounds.

Nodes move to the community where modularity gains most. Each community is then refined into
connected parts, which become the nodes of a smaller network and start there in the communities
that they came from. That repeats until every community is one node, and so is connected.
"""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple, cast

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.families.leiden import Mover, Network, Partition, leiden_kernels
from gpuclust.backends.records import Graph
from gpuclust.graphs.sparse import keep_edges
from gpuclust.host import progress
from gpuclust.host.types import Int64s, Labels
from gpuclust.rows.random import draw_seed

MOST_SWEEPS = 10  # on one level: borders that still creep by then move faster on the next
REFINEMENTS = 4  # that merge nothing, after which no merge is taken to gain anything
#: Runs differ most in how they group large parts. So once the network has shrunk to a share of its
#: size, or to a few thousand entries, it is searched afresh a few times, and the best is kept.
RESTARTS, RESTART_SHARE, RESTART_SIZE = 4, 0.1, 4096
LAUNCH_SIZE = 2**18  # below which the host is done sooner than a card is given its launches


class Communities(NamedTuple):
    labels: Labels
    volumes: Int64s  #: each community's total strength
    modularity: float = -math.inf


class Search(NamedTuple):
    resolution: float
    rng: np.random.Generator
    restart_size: float = 0  #: the first network of at most this size is searched afresh


def as_network(backend: Backend, graph: Graph) -> Network:
    """Return a symmetric graph with its weights rounded up to integers, whose sum fits 61 bits."""
    xp, size = backend.xp, len(graph.weights)
    largest = float(xp.max(graph.weights)) if size else 0.0
    scale = 2.0 ** (61 - size.bit_length())
    weights, strengths = leiden_kernels(backend).integer_weights(graph, largest or 1.0, scale)
    if xp.count_nonzero(weights) < size:
        graph, weights = keep_edges(backend, graph, weights > 0), weights[weights > 0]
    return Network(graph.indptr, graph.indices, weights, strengths)


def leiden(
    backend: Backend, network: Network, n_iterations: int, search: Search, groups: Labels | None
) -> Communities:
    """Return communities on the host, numbered by falling size and then by their first nodes.

    Each iteration starts from the best communities so far. If `n_iterations` is negative, they go
    on until one gains nothing. `groups`, on the host, number connected sets that must stay whole.
    """
    if groups is not None:
        strengths = np.zeros(groups.max() + 1, np.int64)
        np.add.at(strengths, groups, backend.to_host(network.strengths))
        merged = map(backend.to_device, (groups, strengths))
        network = leiden_kernels(backend).aggregate(network, *merged)
    best = singletons(backend, network)
    first = search._replace(restart_size=RESTART_SHARE * _size(network) + RESTART_SIZE)
    for iteration in itertools.count() if n_iterations < 0 else range(n_iterations):
        progress.report("communities", iteration, max(n_iterations, iteration + 1))
        found = _improve(backend, network, best, search if iteration else first)
        if found.modularity > best.modularity:
            best = found
        elif n_iterations < 0:
            break
    labels, volumes = backend.to_host(best.labels), backend.to_host(best.volumes)
    labels = labels if groups is None else labels[groups]
    firsts = np.full(len(volumes), len(labels))
    np.minimum.at(firsts, labels, np.arange(len(labels)))
    order = np.lexsort((firsts, -np.bincount(labels)))
    return Communities(np.argsort(order).astype(np.int32)[labels], volumes[order], best.modularity)


def _improve(backend: Backend, network: Network, start: Communities, search: Search) -> Communities:
    """Make one iteration: move nodes, refine, and go on with the network of the parts."""
    if not backend.on_host and _size(network) < LAUNCH_SIZE:
        network = Network._make(map(backend.to_host, cast(Iterable[np.ndarray], network)))
        start = Communities(backend.to_host(start.labels), backend.to_host(start.volumes))
        labels, volumes, modularity = _improve(cpu_backend(), network, start, search)
        return Communities(backend.to_device(labels), backend.to_device(volumes), modularity)
    if _size(network) <= search.restart_size:
        return _best_of_restarts(backend, network, start, search._replace(restart_size=0))
    kernels, total = leiden_kernels(backend), int(backend.xp.sum(network.strengths)) or 1
    mover = kernels.mover(network, search.resolution / total)
    communities = _move_nodes(backend, mover, start, search.rng)
    parts = _refine(backend, mover, network, communities, search.rng)
    del mover  # and its memory
    if parts is None:
        return _nodes_as_communities(backend, network, search.resolution)
    labels = backend.xp.empty(len(parts.volumes), np.int32)
    labels[parts.labels] = communities.labels  # the nodes of a part all write the same
    coarse = kernels.aggregate(network, parts.labels, parts.volumes)
    found = _improve(backend, coarse, communities._replace(labels=labels), search)
    return found._replace(labels=found.labels[parts.labels])


def _best_of_restarts(
    backend: Backend, network: Network, start: Communities, search: Search
) -> Communities:
    found = [_improve(backend, network, start, search)]
    for _ in range(RESTARTS):
        fresh = _improve(backend, network, singletons(backend, network), search)
        found.append(_improve(backend, network, fresh, search))
    return max(found, key=lambda communities: communities.modularity)


def _move_nodes(
    backend: Backend, mover: Mover, start: Communities, rng: np.random.Generator
) -> Communities:
    """Visit every node, and then those whose neighbours have moved."""
    partition, active = as_partition(backend, start), backend.xp.ones(len(start.labels), bool)
    for _ in range(MOST_SWEEPS):
        if not mover.sweep(partition, active, draw_seed(rng)):
            break
    return _compacted(backend, partition)


def _refine(
    backend: Backend, mover: Mover, network: Network, within: Communities, rng: np.random.Generator
) -> Communities | None:
    """Return connected parts of the communities, or None if no two nodes merge."""
    n = len(within.labels)
    for _ in range(REFINEMENTS if len(within.volumes) < n else 0):
        partition = as_partition(backend, singletons(backend, network))
        mover.refine(partition, within.labels, draw_seed(rng))
        if len((parts := _compacted(backend, partition)).volumes) < n:
            return parts
    return None


def _nodes_as_communities(backend: Backend, network: Network, resolution: float) -> Communities:
    strengths = backend.to_host(network.strengths)
    total, between = int(strengths.sum()), int(backend.xp.sum(network.weights))
    expected = math.fsum((strengths[strengths > 0] / total) ** 2)
    modularity = (total - between) / (total or 1) - resolution * expected
    return singletons(backend, network)._replace(modularity=modularity)


def singletons(backend: Backend, network: Network) -> Communities:
    return Communities(backend.xp.arange(len(network.strengths), dtype=np.int32), network.strengths)


def as_partition(backend: Backend, communities: Communities) -> Partition:
    """Return a copy that a `Mover` may change."""
    labels, volumes, _ = communities
    empty = backend.xp.zeros(2 * len(labels) - len(volumes), np.int64)
    return Partition(labels.copy(), backend.xp.concatenate([volumes, empty]))


def _compacted(backend: Backend, partition: Partition) -> Communities:
    """Return the communities that have members, in the same order."""
    is_used = backend.xp.zeros(len(partition.volumes), bool)
    is_used[partition.labels] = True
    numbers = backend.xp.cumsum(is_used, dtype=np.int32) - 1
    return Communities(numbers[partition.labels], partition.volumes[is_used])


def _size(network: Network) -> int:
    return len(network.strengths) + len(network.indices)
