"""Clusters for rows that the fit did not see."""

import dataclasses

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.neighbors import Neighbors
from gpuclust.backends.records import FLOAT64, Metric
from gpuclust.host.types import Int32s, Labels
from gpuclust.neighbors.distances import prepare_pair
from gpuclust.neighbors.least import table_neighbors
from gpuclust.neighbors.precomputed import check_distances
from gpuclust.neighbors.scipy_metrics import ScipyMetric
from gpuclust.neighbors.search import find_neighbors, search_input
from gpuclust.rows.features import Features, widened
from gpuclust.rows.inputs import is_sparse
from gpuclust.spectral.affinity import Input, checked_graph, checked_table, stored_neighbors
from gpuclust.spectral.geometry import TABLE_ENTRIES
from gpuclust.spectral.labels import indicators


def fitted_neighbors(
    backend: Backend,
    queries: Features,
    known: Features,
    metric: Metric | ScipyMetric | None,
    k: int,
) -> Neighbors:
    """Return each query's nearest rows, in float64 so that no query sways another's precision.

    Without a metric, the queries are distances to the `known` rows, which are not needed.
    """
    if metric is None:
        return table_neighbors(backend, check_distances(backend, queries, square=False), k, False)
    if not isinstance(metric, Metric):
        return search_input(backend, known, queries, metric, k)
    pair = prepare_pair(backend, queries, known, metric, "the fitted X")
    new, old = (widened(backend, points) for points in pair)
    return find_neighbors(backend, old, metric, k, new)


def nearest_rows(
    backend: Backend, queries: Features, known: Features, metric: Metric | ScipyMetric | None
) -> Int32s:
    return fitted_neighbors(backend, queries, known, metric, 1).indices[:, 0]


def nearest_in_table(backend: Backend, distances: Input) -> Int32s:
    if is_sparse(distances):
        return stored_neighbors(backend, distances, 1, skip_self=False).indices[:, 0]
    table = check_distances(backend, distances, square=False)
    return table_neighbors(backend, table, 1, skip_self=False).indices[:, 0]


def by_affinity(backend: Backend, affinities: Input, labels: Labels) -> Labels:
    """Return the cluster with which each row has the largest total affinity, or -1 for none.

    `labels` has one entry for each column. Those that are -1 do not count.
    """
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
    return xp.where(xp.max(totals, axis=1) > 0, xp.argmax(totals, axis=1), -1).astype(np.int32)
