"""Clusters from a graph that has at least as many pieces."""

import heapq
import warnings

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT64, Array, Points
from gpuclust.spectral.geometry import Geometry


def join_pieces(backend: Backend, pieces: Array, k: int, geometry: Geometry | None) -> Array:
    """Labels from 0 to k - 1, numbered by their first rows as `pieces` are."""
    labels = backend.to_host(pieces)
    n_pieces = int(labels.max()) + 1
    if geometry is None and n_pieces > k > 1:
        warnings.warn(
            f"the affinity has {n_pieces} pieces with no edge between them, but n_clusters={k}: "
            f"the {n_pieces - k + 1} smallest share one cluster",
            stacklevel=5,
        )
    if geometry is None or k == 1:
        smallest = np.argsort(-np.bincount(labels), kind="stable")[k - 1 :]
        targets = np.arange(n_pieces)
        targets[smallest] = smallest.min()
        return backend.to_device(_renumbered(targets)[labels])
    while labels.max() >= k:
        labels = _renumbered(_join_smallest(geometry, labels, k))[labels]
    return backend.to_device(labels)


def _renumbered(targets: np.ndarray) -> np.ndarray:
    return np.unique(targets, return_inverse=True)[1].astype(np.int32)


def _join_smallest(geometry: Geometry, labels: np.ndarray, k: int) -> np.ndarray:
    """Join the smallest piece to its nearest, for as long as one search tells which that is.

    Returns each piece's lowest partner. The smallest piece at least doubles from call to call.
    """
    counts = np.bincount(labels)
    searched = np.argsort(counts, kind="stable")[: len(counts) - k]
    exits = _exits(geometry, labels, searched)
    sizes, parents = counts.tolist(), list(range(len(counts)))

    def root(piece: int) -> int:
        while parents[piece] != piece:
            parents[piece] = parents[parents[piece]]
            piece = parents[piece]
        return piece

    heap = sorted(zip(sizes, parents, strict=True))
    remaining = len(counts)
    while remaining > k:
        size, piece = heapq.heappop(heap)
        if parents[piece] != piece or sizes[piece] != size:
            continue
        other = root(exits[piece][2]) if piece in exits else piece
        if other == piece:
            break
        low, high = sorted((piece, other))
        parents[high], sizes[low], remaining = low, size + sizes[other], remaining - 1
        # The nearer of two exits is the union's too, unless it now leads inside.
        ways = [exits.pop(part) for part in (low, high) if part in exits]
        if len(ways) == 2:
            exits[low] = min(ways)
        heapq.heappush(heap, (sizes[low], low))
    return np.array([root(piece) for piece in range(len(counts))])


def _exits(
    geometry: Geometry, labels: np.ndarray, searched: np.ndarray
) -> dict[int, tuple[float, int, int]]:
    """For each searched piece, its shortest way out: the distance, the row, and the piece there."""
    backend, rows = geometry.backend, np.flatnonzero(np.isin(labels, searched))
    distances, nearest = geometry.nearest_outside(*map(backend.to_device, (rows, labels)))
    distances = backend.to_host(backend.read(Points(distances[:, None], FLOAT64)))[:, 0]
    order = np.lexsort((distances, labels[rows]))
    best = order[np.flatnonzero(np.diff(labels[rows][order], prepend=-1))]
    columns = distances[best], rows[best], labels[backend.to_host(nearest)[best]]
    ways = zip(*(column.tolist() for column in columns), strict=True)
    return dict(zip(labels[rows[best]].tolist(), ways, strict=True))
