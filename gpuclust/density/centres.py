"""The centroids and medoids of clusters whose rows have weights. Noise takes no part."""

from collections.abc import Callable

import numpy as np

from gpuclust.backends import cpu_backend, moves_to_cpu, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import Finish, Metric, Norm, Points
from gpuclust.host.progress import steps
from gpuclust.host.types import Float64s, Indices, Labels
from gpuclust.metrics.dispersion import scatter
from gpuclust.metrics.means import cluster_means
from gpuclust.metrics.sparse_means import sparse_means
from gpuclust.neighbors.distances import HAVERSINE, use_metric_backend
from gpuclust.neighbors.scipy_metrics import ScipyMetric, ScipyTable
from gpuclust.rows.features import Features, prepare_features, take_rows, widened
from gpuclust.rows.inputs import is_sparse, prepare, require_memory
from gpuclust.rows.memory import ArrayRows
from gpuclust.rows.sparse import prepare_sparse
from gpuclust.rows.sphere import coordinates

CANDIDATES = 32  # rows whose mean distances are measured at once
MARGIN = 1e-6  # of a mean distance: far more than the rounding in a bound


@moves_to_cpu
def centroids(
    X: Features, metric: Metric | ScipyMetric, labels: Labels, weights: Float64s, device: str
) -> Float64s:
    """Return each cluster's weighted mean, on the host. That of places lies on the sphere."""
    if not (k := int(labels.max()) + 1):
        return np.empty((0, X.shape[1]))
    with use_backend(device, X, X.size) as backend:
        # Noise weighs nothing, so it may as well join the first cluster.
        codes, weights = backend.to_device(labels.clip(0)), backend.to_device(weights)
        if is_sparse(X):
            require_memory(backend, 8 * k * X.shape[1], f"{k:,} centroids", "ask for none")
            points = widened(backend, prepare_sparse(backend, X, Metric()).points)
            entries = ArrayRows(backend, points, weights=weights)
            means = sparse_means(entries, codes, k).dense(backend)
        elif metric == HAVERSINE:
            rows = ArrayRows(backend, *prepare(backend, X, HAVERSINE), weights)
            means = coordinates(backend, cluster_means(rows, codes, k, unit=True))
        else:
            rows = ArrayRows(backend, *prepare(backend, X, Metric()), weights)
            means = cluster_means(rows, codes, k)
        return backend.to_host(means)


@moves_to_cpu
def medoids(
    X: Features, metric: Metric | ScipyMetric, labels: Labels, weights: Float64s, device: str
) -> Float64s:
    """Return, on the host, each cluster's row of least weighted mean distance to its rows."""
    order, stops = np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels + 1))
    found = np.empty((len(stops) - 1, X.shape[1]))
    with use_metric_backend(device, X, metric, 0, X.size * CANDIDATES) as backend:
        X = X if is_sparse(X) else cpu_backend().to_device(X)
        for cluster in steps(range(len(found)), "medoids"):
            members = order[stops[cluster] : stops[cluster + 1]]
            row = X[members[[_medoid(backend, X[members], metric, weights[members])]]]
            found[cluster] = row.toarray() if is_sparse(row) else row
    return found


def _medoid(backend: Backend, X: Features, metric: Metric | ScipyMetric, weights: Float64s) -> int:
    if isinstance(metric, ScipyMetric):
        return _least_mean(backend, ScipyTable(metric, X).block, weights, is_metric=False)
    points = widened(backend, prepare_features(backend, X, metric)[0])
    if metric.norm == Norm.SQUARED and metric.finish in (Finish.NONE, Finish.HALF):
        # A mean square is the square to the mean, plus a constant.
        rows = ArrayRows(backend, points, weights=weights)
        return int(scatter(rows, backend.xp.zeros(len(points), np.int32), 1).squares.argmin())

    def distances_from(rows: Indices) -> Float64s:
        some = take_rows(backend, points, backend.to_device(rows))
        return backend.distances(some, points, metric)

    return _least_mean(backend, distances_from, weights, is_metric=True)


def _least_mean(
    backend: Backend,
    distances_from: Callable[[Indices], Float64s],
    weights: Float64s,
    is_metric: bool,
) -> int:
    """Return the first row of least weighted mean distance.

    By the triangle inequality, row j's mean is at least ``|mean(i) - d(i, j)|`` for any measured
    row i. Rows go in the order of that bound, so with few features most are never measured.
    """
    xp, n = backend.xp, len(weights)
    means, bounds, together = np.full(n, np.inf), np.zeros(n), xp.zeros(n, np.int32)
    left, resident_weights = np.arange(n), backend.to_device(weights)
    while len(left):
        left = left[np.argsort(bounds[left], kind="stable")]
        rows, left = left[:CANDIDATES], left[CANDIDATES:]
        table = distances_from(rows)
        columns = ArrayRows(backend, Points.of(table.T), weights=resident_weights)
        measured = cluster_means(columns, together, 1)
        means[rows] = backend.to_host(measured)[0]
        if is_metric:
            gaps = xp.abs(table - measured.T) - MARGIN * measured.T
            gaps = xp.where(table > 0, gaps, np.inf)  # a copy of a measured row is no better
            np.maximum(bounds, backend.to_host(xp.max(gaps, axis=0)), out=bounds)
            left = left[bounds[left] <= means.min() * (1 + MARGIN)]
    return int(means.argmin())
