"""Clusters from a graph that has at least as many connected components."""

import heapq
import warnings

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.host.types import Int64s, Integers, Labels
from gpuclust.rows.features import as_float64
from gpuclust.spectral.geometry import Geometry


def join_components(
    backend: Backend, components: Labels, k: int, geometry: Geometry | None
) -> Labels:
    """Return labels from 0 to k - 1, numbered by their first rows as `components` are."""
    labels = backend.to_host(components)
    count = int(labels.max()) + 1
    if geometry is None and count > k > 1:
        warnings.warn(
            f"the affinity has {count} components with no edge between them, but n_clusters={k}: "
            f"the {count - k + 1} smallest share one cluster",
            stacklevel=7,
        )
    if geometry is None or k == 1:
        smallest = np.argsort(-np.bincount(labels), kind="stable")[k - 1 :]
        targets = np.arange(count)
        targets[smallest] = smallest.min()
        return backend.to_device(_renumbered(targets)[labels])
    while labels.max() >= k:  # the smallest component at least doubles each time
        sizes = np.bincount(labels)
        exits, beyond = _shortest_exits(geometry, labels, sizes, k)
        roots = _join_smallest(sizes.tolist(), exits.tolist(), beyond.tolist(), k)
        labels = _renumbered(roots)[labels]
    return backend.to_device(labels)


def _renumbered(targets: Integers) -> Labels:
    return np.unique(targets, return_inverse=True)[1].astype(np.int32)


def _shortest_exits(
    geometry: Geometry, labels: Labels, sizes: Int64s, k: int
) -> tuple[Int64s, Labels]:
    """Find the nearest outside row for each row of all components but the k largest.

    Returns each component's shortest exit (-1 for the largest) and the component that each exit
    leads to. Exits are numbered from the shortest on.
    """
    searched = np.argsort(sizes, kind="stable")[: len(sizes) - k]
    backend, rows = geometry.backend, np.flatnonzero(np.isin(labels, searched))
    distances, nearest = geometry.nearest_outside(*map(backend.to_device, (rows, labels)))
    lengths = backend.to_host(as_float64(backend, distances))
    order, exits = np.argsort(lengths, kind="stable"), np.full(len(sizes), -1)
    sources, shortest = np.unique(labels[rows[order]], return_index=True)
    exits[sources] = shortest
    return exits, labels[backend.to_host(nearest)[order]]


def _join_smallest(sizes: list[int], exits: list[int], targets: list[int], k: int) -> Int64s:
    """Join the smallest component to its nearest, for as long as `exits` tell which that is.

    Returns the lowest component that each is now joined with.
    """
    heap, parents = [(size, own) for own, size in enumerate(sizes)], list(range(len(sizes)))
    heapq.heapify(heap)
    remaining = len(sizes)
    while remaining > k:
        size, own = heapq.heappop(heap)
        if parents[own] != own or sizes[own] != size:
            continue
        other = targets[exits[own]] if exits[own] >= 0 else own
        while parents[other] != other:
            parents[other] = parents[parents[other]]  # halves the path
            other = parents[other]
        if other == own:  # the exit is unknown, or now leads inside
            break
        low, high = min(own, other), max(own, other)
        sizes[low], exits[low] = size + sizes[other], min(exits[own], exits[other])
        parents[high], remaining = low, remaining - 1
        heapq.heappush(heap, (sizes[low], low))
    for own, parent in enumerate(parents):  # a parent comes before its children
        parents[own] = parents[parent]
    return np.array(parents)
