"""The centroids and medoids of clusters whose rows have weights. Noise takes no part."""

from collections.abc import Callable

import numpy as np

from gpuclust.backends import moves_to_cpu, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT64, Finish, Metric, Norm, Points
from gpuclust.host.progress import steps
from gpuclust.host.types import Float64s, Indices, Labels, Numbers
from gpuclust.metrics.dispersion import cluster_means
from gpuclust.neighbors.distances import use_metric_backend
from gpuclust.neighbors.scipy_metrics import ScipyMetric, ScipyTable
from gpuclust.rows.inputs import prepare
from gpuclust.rows.memory import ArrayRows

CANDIDATES = 32  # rows whose mean distances are measured at once
MARGIN = 1e-6  # of a mean distance: far more than the rounding in a bound


@moves_to_cpu
def centroids(
    X: Numbers, metric: Metric | ScipyMetric | None, labels: Labels, weights: Float64s, device: str
) -> Float64s:
    """Return each cluster's weighted mean, on the host."""
    if labels.max() < 0:
        return np.empty((0, X.shape[1]))
    with use_backend(device, X, X.size) as backend:
        rows = ArrayRows(backend, *prepare(backend, X, Metric()), weights)
        return backend.to_host(cluster_means(rows, backend.to_device(labels), labels.max() + 1))


@moves_to_cpu
def medoids(
    X: Numbers, metric: Metric | ScipyMetric | None, labels: Labels, weights: Float64s, device: str
) -> Float64s:
    """Return, on the host, each cluster's row of least weighted mean distance to its rows."""
    assert metric is not None
    order, stops = np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels + 1))
    with use_metric_backend(device, X, metric, 0, X.size * CANDIDATES) as backend:
        data, found = backend.to_device(X), np.empty(len(stops) - 1, np.int64)
        for cluster in steps(range(len(found)), "medoids"):
            members = order[stops[cluster] : stops[cluster + 1]]
            rows = data[backend.to_device(members)]
            found[cluster] = members[_medoid(backend, rows, metric, weights[members])]
        return backend.to_host(data[backend.to_device(found)]).astype(np.float64)


def _medoid(backend: Backend, X: Numbers, metric: Metric | ScipyMetric, weights: Float64s) -> int:
    if isinstance(metric, ScipyMetric):
        return _least_mean(backend, ScipyTable(metric, X).block, weights, is_metric=False)
    prepared = prepare(backend, X, metric).points
    points = Points(prepared.data, FLOAT64, prepared.norms)
    if metric.norm == Norm.SQUARED and metric.finish in (Finish.NONE, Finish.HALF):
        # A mean square is the square to the mean, plus a constant.
        together = backend.xp.zeros(len(points), np.int32)
        mean = cluster_means(ArrayRows(backend, points, weights=weights), together, 1)
        return int(backend.own_distances(points, mean, together).argmin())

    def distances_from(rows: Indices) -> Float64s:
        return backend.distances(points[backend.to_device(rows)], points, metric)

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
