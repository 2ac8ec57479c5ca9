"""Each row's mean distance to its own cluster and to the nearest other: a silhouette's two halves.

There are three routes. A table, given or SciPy's, is summed as it is. Squared distances have a
closed form. Under a norm, a cluster is measured only where a bound cannot rule it out.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.bounds import FLOOR, margins
from gpuclust.backends.families.mean_distances import RowsByCluster, mean_distance_kernels
from gpuclust.backends.records import FLOAT64, Finish, Metric, Norm, Points
from gpuclust.host.types import Float64s, Floats, FloatType, Indices, Integers, Labels, Numbers
from gpuclust.metrics.dispersion import FAR, cluster_means, feature, mean_remainders, scatter
from gpuclust.metrics.labels import Encoded
from gpuclust.neighbors.distances import EUCLIDEAN, SQUARED
from gpuclust.neighbors.scipy_metrics import ScipyMetric, ScipyTable
from gpuclust.rows.memory import ArrayRows

TABLE_CELLS = 2**23  # rows times clusters, held at once
MOST_ROWS = 2**16  # in a block: enough to fill a GPU, and few enough to show progress


class Separation(NamedTuple):
    own: Float64s  #: the row itself counts, at distance zero
    other: Float64s


class Route(Protocol):
    block: int  #: rows to measure at once

    def __call__(self, rows: Indices) -> Separation:
        """Measure `rows`, which are listed cluster by cluster."""


def choose_route(
    backend: Backend, points: Points, metric: Metric | ScipyMetric | None, labels: Encoded
) -> Route:
    """Return the cheapest route. Without a metric, `points` is a symmetric table."""
    if metric is None:
        return _FromTable(backend, lambda rows: points.data[rows], points.dtype, labels)
    if isinstance(metric, ScipyMetric):
        return _FromTable(backend, ScipyTable(metric, points.data).block, FLOAT64, labels)
    if metric.norm == Norm.SQUARED and metric.finish in (Finish.NONE, Finish.HALF):
        return _ClosedForm(backend, points, labels)
    return _Bounded(backend, points, metric, labels)


def _block(n_clusters: int, cells: int = TABLE_CELLS) -> int:
    return min(MOST_ROWS, max(1, cells // n_clusters))


def _split(backend: Backend, means: Floats, codes: Labels) -> Separation:
    """Read a `Separation` from a table of clusters by rows, and overwrite the table."""
    cells = codes, backend.xp.arange(len(codes))
    own = means[cells]
    means[cells] = math.inf
    return Separation(own, backend.xp.min(means, axis=0))


def _widened(points: Points) -> Points:
    return dataclasses.replace(points, dtype=FLOAT64)


class _FromTable:
    """A row's mean distances are the means, over each cluster's rows, of the row's column."""

    def __init__(
        self,
        backend: Backend,
        rows_of: Callable[[Indices], Numbers],
        dtype: FloatType,
        labels: Encoded,
    ) -> None:
        self._backend, self._rows_of, self._dtype, self._labels = backend, rows_of, dtype, labels
        self.block = _block(len(labels.codes), TABLE_CELLS // 8)

    def __call__(self, rows: Indices) -> Separation:
        backend, (codes, _, counts) = self._backend, self._labels
        columns = ArrayRows(backend, Points(self._rows_of(rows).T, self._dtype))
        return _split(backend, cluster_means(columns, codes, len(counts)), codes[rows])


class _ClosedForm:
    """The mean of |x - y|² over a cluster is |x - μ|² plus the mean of |y - μ|².

    Cosine and correlation distances are half of that on unit rows, and a silhouette is a ratio.
    """

    def __init__(self, backend: Backend, points: Points, labels: Encoded) -> None:
        self._backend, self._points, self._codes = backend, _widened(points), labels.codes
        rows, xp = ArrayRows(backend, self._points), backend.xp
        means, self._variances = _moments(rows, labels)
        self._means = Points.of(means)
        self.block = _block(len(labels.counts), TABLE_CELLS // 8)
        reach, deviations = xp.max(xp.abs(means), axis=1), xp.sqrt(self._variances[:, 0])
        self._far = xp.flatnonzero((deviations > 0) & (reach > FAR * deviations))
        if len(self._far):
            self._remainders = mean_remainders(rows, labels.codes, means)[self._far]
        self._noise = None if points.norms is None else _direction_noise(points, points.norms)
        if self._noise is not None:
            noise = ArrayRows(backend, Points.of(self._noise[:, None]))
            self._cluster_noise = cluster_means(noise, labels.codes, len(labels.counts))

    def __call__(self, rows: Indices) -> Separation:
        points = self._points[rows]
        table = self._backend.distances(self._means, points, SQUARED)
        if len(self._far):
            table[self._far] += self._corrections(points)
        table += self._variances
        if self._noise is not None:  # parallel rows are at distance zero, however they round
            table *= table > self._cluster_noise + self._noise[rows]
        return _split(self._backend, table, self._codes[rows])

    def _corrections(self, points: Points) -> Float64s:
        """About a rounded mean m = μ - δ, the two terms lack -2 (x - m) · δ."""
        means = self._means.data[self._far]
        total = self._backend.xp.zeros((len(means), len(points)))
        for f in range(points.n_features):
            differences = feature(self._backend, points, f) - means[:, f, None]
            total += differences * (-2 * self._remainders[:, f, None])
        return total


def _direction_noise(points: Points, norms: Float64s) -> Float64s:
    """Return each row's share of the squared distance that rounding leaves between parallel rows.

    Storing a row turns it by up to its precision, and by more if centring then cancels digits.
    Normalising it in float64 adds about sqrt(d) roundings. Two such errors a and b leave at most
    2 a² + 2 b², and a further factor of two in each is a margin.
    """
    root_d = math.sqrt(points.n_features)
    precision = float(np.finfo(points.dtype).eps) + root_d * 2.0**-52
    errors = (1 + abs(norms[:, 0] * norms[:, 1]) * root_d) * precision
    return 8 * errors * errors


def _moments(rows: ArrayRows, labels: Encoded) -> tuple[Floats, Floats]:
    """Each cluster's mean, and a column of their rows' mean squared distances from it."""
    k = len(labels.counts)
    means, squares, _ = scatter(rows, labels.codes, k)
    column = ArrayRows(rows.backend, Points.of(squares[:, None]))
    return means, cluster_means(column, labels.codes, k)


class _Bounded:
    """A norm is convex, so a row's mean distance to a cluster is at least that to its mean.

    The most promising other cluster is measured first, and then those that could still beat it.
    """

    def __init__(self, backend: Backend, points: Points, metric: Metric, labels: Encoded) -> None:
        self._backend, self._points, self._metric = backend, points, metric
        self._codes, self._k = labels.codes, len(labels.counts)
        members = backend.xp.argsort(labels.codes, kind="stable").astype(np.int64, copy=False)
        starts = np.concatenate([[0], np.cumsum(labels.counts)])
        self._members = RowsByCluster(members, backend.to_device(starts))
        means, self._variances = _moments(ArrayRows(backend, points), labels)
        self._means = Points.of(means)
        self.block, d = _block(self._k), points.n_features
        # A computed mean falls short of the true one by less than the factor, and the floor for
        # underflow. The rounding of a cluster's mean moves it by less than the slack in any norm.
        self._factor = 1 + 4 * (d + 64) * float(np.finfo(points.dtype).eps)
        self._floor = float(margins(points.dtype, d)[FLOOR])
        self._slack = backend.xp.max(backend.xp.abs(means), axis=1)[:, None] * (d * 2.0**-51)

    def __call__(self, rows: Indices) -> Separation:
        backend, xp, m = self._backend, self._backend.xp, len(rows)
        codes, places = self._codes[rows], xp.arange(m)
        norm = EUCLIDEAN if self._metric.finish == Finish.ARC else self._metric  # arcs are longer
        bounds = backend.distances(self._means, _widened(self._points)[rows], norm)
        bounds -= self._slack
        bounds[codes, places] = math.inf
        promise = bounds * bounds
        promise += self._variances
        promising = xp.argmin(promise, axis=0)
        del promise
        order, other = xp.argsort(promising, kind="stable"), xp.empty(m, FLOAT64)
        other[order] = self._mean_distances(rows[order], promising[order])

        bounds[promising, places] = math.inf
        cells = xp.flatnonzero(bounds <= (other * self._factor + self._floor)[None, :])
        if len(cells):
            bounds.fill(math.inf)
            bounds.reshape(-1)[cells] = self._mean_distances(rows[cells % m], cells // m)
            other = xp.minimum(other, xp.min(bounds, axis=0))
        return Separation(self._mean_distances(rows, codes), other)

    def _mean_distances(self, rows: Indices, clusters: Integers) -> Float64s:
        """Return the mean distance from ``rows[i]`` to ``clusters[i]``, which are sorted."""
        xp, kernels = self._backend.xp, mean_distance_kernels(self._backend)
        starts = xp.searchsorted(clusters, xp.arange(self._k + 1, dtype=clusters.dtype))
        visitors = RowsByCluster(rows, starts.astype(np.int64, copy=False))
        return kernels.mean_distances(self._points, self._metric, self._members, visitors)
