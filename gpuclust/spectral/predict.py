"""Clusters for rows that the fit did not see."""

import dataclasses
from typing import Any

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT64, Array, Metric
from gpuclust.graphs.sparse import is_sparse
from gpuclust.neighbors.distances import prepare_pair
from gpuclust.neighbors.least import table_neighbors
from gpuclust.neighbors.precomputed import check_distances
from gpuclust.neighbors.search import find_neighbors
from gpuclust.spectral.affinity import checked_graph, checked_table, nearest_stored
from gpuclust.spectral.geometry import TABLE_ENTRIES
from gpuclust.spectral.labels import indicators


def nearest_rows(backend: Backend, queries: Array, known: Array, metric: Metric) -> Array:
    """In float64, so that no row's magnitude sways the precision of the others."""
    pair = prepare_pair(backend, queries, known, metric, "the fitted X")
    new, old = (dataclasses.replace(points, dtype=FLOAT64) for points in pair)
    return find_neighbors(backend, old, metric, 1, new).indices[:, 0]


def nearest_in_table(backend: Backend, distances: Any) -> Array:
    if is_sparse(distances):
        graph = checked_graph(backend, distances, "X", "distance")
        return nearest_stored(backend, graph, 1).indices[:, 0]
    table = check_distances(backend, distances, square=False)
    return table_neighbors(backend, table, 1, skip_self=False).indices[:, 0]


def by_affinity(backend: Backend, affinities: Any, labels: Array) -> Array:
    """The cluster with which each row has the largest total affinity."""
    xp, m = backend.xp, affinities.shape[0]
    members = indicators(backend, labels, int(labels.max()) + 1)
    totals = xp.empty((m, members.shape[1]), np.float64)
    if is_sparse(affinities):
        backend.sparse_product(checked_graph(backend, affinities, "X"), members, totals)
    else:
        table = checked_table(backend, affinities, "X", square=False)
        step = max(1, TABLE_ENTRIES // len(labels))
        for at in range(0, m, step):
            rows = backend.read(dataclasses.replace(table[at : at + step], dtype=FLOAT64))
            backend.block_update([rows], members, [totals[at : at + step]])
    if len(alone := xp.flatnonzero(xp.max(totals, axis=1) == 0)):
        raise ValueError(f"row {int(alone[0])} of X has no affinity with any row of the fit")
    return xp.argmax(totals, axis=1).astype(np.int32)
