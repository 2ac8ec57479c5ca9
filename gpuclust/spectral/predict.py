"""Clusters for rows that the fit did not see."""

import dataclasses

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.multigrid import multigrid_kernels
from gpuclust.backends.neighbors import Neighbors
from gpuclust.backends.records import FLOAT64, Graph, Metric
from gpuclust.graphs.sparse import checked_graph, keep_edges, least_entries
from gpuclust.host.types import Labels
from gpuclust.neighbors.distances import prepare_pair
from gpuclust.neighbors.least import table_neighbors
from gpuclust.neighbors.precomputed import check_distances
from gpuclust.neighbors.scipy_metrics import ScipyMetric
from gpuclust.neighbors.search import find_neighbors, search_input
from gpuclust.rows.features import Features, widened
from gpuclust.rows.inputs import is_sparse
from gpuclust.spectral.affinity import Input, checked_table, stored_neighbors
from gpuclust.spectral.geometry import TABLE_ENTRIES
from gpuclust.spectral.labels import indicators

FEW_CLUSTERS = 256  # up to which a dense table is quicker to multiply than to list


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
    if metric is None and is_sparse(queries):
        return stored_neighbors(backend, queries, k, skip_self=False)
    if metric is None:
        return table_neighbors(backend, check_distances(backend, queries, square=False), k, False)
    if not isinstance(metric, Metric):
        return search_input(backend, known, queries, metric, k)
    pair = prepare_pair(backend, queries, known, metric, "the fitted X")
    new, old = (widened(backend, points) for points in pair)
    return find_neighbors(backend, old, metric, k, new)


def by_affinity(backend: Backend, affinities: Input, labels: Labels) -> Labels:
    """Return what `vote` does for a matrix, or raise if a row has no affinity at all."""
    winners = most_similar(backend, affinities, labels)
    if int(winners.min()) < 0:
        raise ValueError(
            f"row {int(winners.argmin())} of X has no affinity with any row of the fit"
        )
    return winners


def most_similar(backend: Backend, affinities: Input, labels: Labels) -> Labels:
    """Return what `vote` does for a dense or sparse matrix."""
    xp, m, k = backend.xp, affinities.shape[0], int(labels.max()) + 1
    if is_sparse(affinities) or k > FEW_CLUSTERS:
        return vote(backend, checked_graph(backend, affinities, "X"), labels)
    table, members = checked_table(backend, affinities, "X", False), indicators(backend, labels, k)
    totals, step = xp.empty((m, members.shape[1]), np.float64), max(1, TABLE_ENTRIES // len(labels))
    for at in range(0, m, step):
        rows = backend.read(dataclasses.replace(table[at : at + step], dtype=FLOAT64))
        backend.block_update([rows], members, [totals[at : at + step]])
    return xp.where(xp.max(totals, axis=1) > 0, xp.argmax(totals, axis=1), -1).astype(np.int32)


def vote(backend: Backend, ties: Graph, labels: Labels) -> Labels:
    """Return the label whose columns weigh most in each row, or -1 if none has any weight.

    Of equal labels the lowest wins. Columns with the label -1 do not count.
    """
    xp, n = backend.xp, len(labels)
    members = Graph(xp.arange(n + 1, dtype=np.int64), labels, xp.ones(n), int(labels.max()) + 1)
    totals = multigrid_kernels(backend).multiply(ties, keep_edges(backend, members, labels >= 0))
    totals = keep_edges(backend, totals, totals.weights > 0)
    return least_entries(backend, totals._replace(weights=-totals.weights), 1).indices[:, 0]
