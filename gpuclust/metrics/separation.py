"""Each row's mean distance to its own cluster and to the nearest other: a silhouette's two halves.

A table, given or SciPy's, is summed as it is. Squared distances have a closed form. Under a norm,
a cluster of dense rows is measured only where a bound cannot rule it out. Sparse rows lie so far
from their means that no such bound holds off a cluster, so all their pairs are measured.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, cast

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.blocks import padded_width
from gpuclust.backends.bounds import FLOOR, margins
from gpuclust.backends.families.mean_distances import RowsByCluster, mean_distance_kernels
from gpuclust.backends.families.sparse_centres import sparse_centre_kernels
from gpuclust.backends.records import FLOAT64, Finish, Graph, Metric, Norm, Points
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.types import Float64s, Floats, FloatType, Indices, Integers, Labels, Numbers
from gpuclust.metrics.dispersion import FAR, feature, mean_remainders, scatter, scored_rows
from gpuclust.metrics.labels import Encoded
from gpuclust.metrics.means import cluster_means, segment_means
from gpuclust.neighbors.distances import EUCLIDEAN, SQUARED
from gpuclust.neighbors.scipy_metrics import ScipyMetric, ScipyTable
from gpuclust.rows.features import AnyPoints, widened
from gpuclust.rows.inputs import CELLS_PER_ENTRY
from gpuclust.rows.memory import ArrayRows

TABLE_CELLS = 2**23  # rows times clusters, held at once
MOST_ROWS = 2**16  # in a block: enough to fill a GPU, and few enough to show progress
#: Members and visiting rows in a table of sparse distances. A power of two would share cache sets.
TILE = 4096, 240


class Separation(NamedTuple):
    own: Float64s  #: the row itself counts, at distance zero
    other: Float64s


class Route(Protocol):
    block: int  #: rows to measure at once

    def __call__(self, rows: Indices) -> Separation:
        """Measure `rows`, which are listed cluster by cluster."""


def choose_route(
    backend: Backend, points: AnyPoints, metric: Metric | ScipyMetric | None, labels: Encoded
) -> Route:
    """Return the cheapest route. Without a metric, `points` is a symmetric table."""
    if isinstance(points, SparsePoints):
        assert isinstance(metric, Metric)
        if has_closed_form(metric):
            return _SparseClosedForm(backend, points, metric, labels)
        if len(points) * points.n_features > CELLS_PER_ENTRY * points.n_entries:
            return _SparsePairs(backend, points, metric, labels)
        points = Points.of(points.dense(backend))  # they are not very sparse, so bounds will serve
    if metric is None:
        return _FromTable(backend, lambda rows: points.data[rows], points.dtype, labels)
    if isinstance(metric, ScipyMetric):
        return _FromTable(backend, ScipyTable(metric, points.data).block, FLOAT64, labels)
    if has_closed_form(metric):
        return _ClosedForm(backend, points, labels)
    return _Bounded(backend, points, metric, labels)


def has_closed_form(metric: Metric) -> bool:
    return metric.norm == Norm.SQUARED and metric.finish in (Finish.NONE, Finish.HALF)


def _block(n_clusters: int, cells: int = TABLE_CELLS) -> int:
    return min(MOST_ROWS, max(1, cells // n_clusters))


def _split(backend: Backend, means: Floats, codes: Labels) -> Separation:
    """Read a `Separation` from a table of clusters by rows, and overwrite the table."""
    cells = codes, backend.xp.arange(len(codes))
    own = means[cells]
    means[cells] = math.inf
    return Separation(own, backend.xp.min(means, axis=0))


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
        self._backend, self._points, self._codes = backend, widened(backend, points), labels.codes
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
            noise = segment_means(backend, self._noise, labels.codes, len(labels.counts))
            self._cluster_noise = noise[:, None]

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


class _SparseClosedForm:
    """`_ClosedForm` for sparse rows. Each entry of a row meets each mean once at most."""

    def __init__(
        self, backend: Backend, points: SparsePoints, metric: Metric, labels: Encoded
    ) -> None:
        rows, k = scored_rows(backend, points, SQUARED), len(labels.counts)
        self._backend, self._points, self._codes = backend, rows.points, labels.codes
        self._means, squares, _ = scatter(rows, labels.codes, k)
        self._variances = segment_means(backend, squares, labels.codes, k)[:, None]
        self._noise = 16 * _precision(points) ** 2 if metric.unit else 0.0
        self.block = _block(k, TABLE_CELLS // 4)

    def __call__(self, rows: Indices) -> Separation:
        backend, points = self._backend, self._points.take(self._backend, rows)
        if isinstance(self._means, SparsePoints):
            table = backend.distances(self._means, points, SQUARED)
        else:
            centres, kernels = cast(Floats, self._means.data), sparse_centre_kernels(backend)
            table = kernels.centre_distances(points, centres, Finish.NONE, by_centre=True)
        table += self._variances
        table *= table > self._noise  # see `_direction_noise`
        return _split(backend, table, self._codes[rows])


class _SparsePairs:
    """Tiles of distances, whose sums over each cluster run on in member order from tile to tile."""

    def __init__(
        self, backend: Backend, points: SparsePoints, metric: Metric, labels: Encoded
    ) -> None:
        self._backend, self._metric, self._labels = backend, metric, labels
        self._points = widened(backend, points)
        members = backend.xp.argsort(labels.codes, kind="stable").astype(np.int64, copy=False)
        self._members = self._points.take(backend, members)
        self.block = min(TILE[1], _block(len(labels.counts)))

    def __call__(self, rows: Indices) -> Separation:
        backend, xp, (codes, _, counts) = self._backend, self._backend.xp, self._labels
        padded = rows[xp.minimum(xp.arange(padded_width(len(rows))), len(rows) - 1)]
        visitors, sums = self._points.take(backend, padded), xp.zeros((len(counts), len(padded)))
        starts = np.concatenate([[0], np.cumsum(counts)])
        for first in range(0, len(codes), TILE[0]):
            m = min(TILE[0], len(codes) - first)
            table = backend.distances(
                self._members.between(first, first + m), visitors, self._metric
            )
            low, high = starts.searchsorted(first, "right") - 1, starts.searchsorted(first + m)
            indptr = backend.to_device(np.clip(starts[low : high + 1] - first, 0, m))
            clusters = Graph(indptr, xp.arange(m, dtype=np.int32), xp.ones(m), m)
            backend.sparse_product(clusters, table, sums[low:high], sums[low:high])
        means = sums[:, : len(rows)] / backend.to_device(counts.astype(FLOAT64))[:, None]
        return _split(backend, means, codes[rows])


def _precision(points: AnyPoints) -> float:
    """Return how far storing and normalising a row may turn it."""
    return float(np.finfo(points.dtype).eps) + math.sqrt(points.n_features) * 2.0**-52


def _direction_noise(points: Points, norms: Float64s) -> Float64s:
    """Return each row's share of the squared distance that rounding leaves between parallel rows.

    Storing a row turns it by up to its precision, and by more if centring then cancels digits.
    Normalising it in float64 adds about sqrt(d) roundings. Two such errors a and b leave at most
    2 a² + 2 b², and a further factor of two in each is a margin.
    """
    errors = (1 + abs(norms[:, 0] * norms[:, 1]) * math.sqrt(points.n_features)) * _precision(
        points
    )
    return 8 * errors * errors


def _moments(rows: ArrayRows, labels: Encoded) -> tuple[Floats, Floats]:
    """Each cluster's mean, and a column of their rows' mean squared distances from it."""
    k = len(labels.counts)
    means, squares, _ = scatter(rows, labels.codes, k)
    variances = segment_means(rows.backend, squares, labels.codes, k)
    return cast(Floats, cast(Points, means).data), variances[:, None]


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
        bounds = backend.distances(self._means, widened(backend, self._points)[rows], norm)
        bounds -= self._slack
        bounds[codes, places] = math.inf
        promise = bounds * bounds
        promise += self._variances
        best = xp.flatnonzero(promise == xp.min(promise, axis=0))
        del promise

        # Measured cells replace their bounds. The bounds that stay exceed a measured cell's mean.
        cells = bounds.reshape(-1)
        cells[best] = self._mean_distances(rows[best % m], best // m)
        reached = cells[best[xp.unique(best % m, return_index=True)[1]]]  # of a tie, the first
        is_open = bounds <= reached * self._factor + self._floor
        is_open.reshape(-1)[best] = False
        if len(rest := xp.flatnonzero(is_open)):
            cells[rest] = self._mean_distances(rows[rest % m], rest // m)
        return Separation(self._mean_distances(rows, codes), xp.min(bounds, axis=0))

    def _mean_distances(self, rows: Indices, clusters: Integers) -> Float64s:
        """Return the mean distance from ``rows[i]`` to ``clusters[i]``, which are sorted."""
        xp, kernels = self._backend.xp, mean_distance_kernels(self._backend)
        starts = xp.searchsorted(clusters, xp.arange(self._k + 1, dtype=clusters.dtype))
        visitors = RowsByCluster(rows, starts.astype(np.int64, copy=False))
        return kernels.mean_distances(self._points, self._metric, self._members, visitors)
