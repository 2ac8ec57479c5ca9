"""Scores from how rows scatter about their clusters' means. All of them work in float64."""

import contextlib
import math
from collections.abc import Hashable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpuclust.backends import moves_to_cpu, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT64, Magnitudes, Metric, Points
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.estimator import check_option
from gpuclust.host.types import Float64s, Floats, Labels
from gpuclust.metrics.labels import Encoded, check_label_count, encode, leave_out
from gpuclust.metrics.means import cluster_means, segment_means
from gpuclust.metrics.sparse_means import (
    near_origin,
    needs_sparse_means,
    own_squares,
    sparse_means,
    unit_means,
)
from gpuclust.neighbors.distances import EUCLIDEAN, parse_metric
from gpuclust.rows.features import (
    AnyPoints,
    as_features,
    feature_cost,
    prepare_features,
    take_rows,
    widened,
)
from gpuclust.rows.inputs import as_weights
from gpuclust.rows.memory import ArrayRows

TABLE_SIZE = 2**20  # distances between means that are held at once
#: Beyond this many deviations from the origin, the rounding of a mean would show in a score.
FAR = 2.0**16


class Scatter(NamedTuple):
    means: AnyPoints  #: of each cluster, in float64; sparse only for many clusters of sparse rows
    squares: Float64s  #: each row's squared distance to its cluster's mean
    inertia: Fraction


def scored_rows(
    backend: Backend,
    points: AnyPoints,
    metric: Metric,
    magnitudes: Magnitudes | None = None,
    weights: Float64s | None = None,
) -> ArrayRows:
    """Return the rows for `scatter`. Sparse ones may be shifted, unless they are at unit length."""
    if not isinstance(points, SparsePoints):
        return ArrayRows(backend, points, magnitudes, weights)
    wide = widened(backend, points)
    return ArrayRows(backend, wide if metric.unit else near_origin(backend, wide), weights=weights)


def scatter(rows: ArrayRows, codes: Labels, n_clusters: int, unit: bool = False) -> Scatter:
    """Return the clusters' means, at unit length if `unit`, and the rows' distances from them."""
    backend = rows.backend
    means: AnyPoints
    if needs_sparse_means(rows.points, n_clusters):
        means = sparse_means(rows, codes, n_clusters)
        means = unit_means(backend, means) if unit else means
        squares = own_squares(backend, rows.points, means, codes)
    else:
        means = Points.of(centres := cluster_means(rows, codes, n_clusters, unit))
        squares = backend.own_distances(widened(backend, rows.points), centres, codes)
    return Scatter(means, squares, backend.exact_total(squares, rows.weights))


def mean_remainders(rows: ArrayRows, codes: Labels, means: Floats) -> Float64s:
    """Return each true mean less its rounded value in `means`."""
    backend, columns = rows.backend, []
    for f in range(rows.n_features):
        differences = feature(backend, rows.points, f) - means[:, f][codes]
        columns.append(segment_means(backend, differences, codes, len(means)))
    return backend.xp.stack(columns, axis=1)


def feature(backend: Backend, points: Points, f: int) -> Float64s:
    """One column as kernels read it, in float64."""
    return backend.read(Points(points.data[:, f : f + 1], FLOAT64, points.norms))[:, 0]


def _far_means(rows: ArrayRows, codes: Labels, found: Scatter) -> tuple[Floats, Float64s] | None:
    """Return dense means and their `mean_remainders`, if their rounding would show in a score."""
    if isinstance(rows.points, SparsePoints) or isinstance(found.means, SparsePoints):
        return None
    if not 0 < FAR * math.sqrt(found.inertia / rows.n_rows) < rows.magnitudes.largest:
        return None
    means = rows.backend.read(found.means)
    return means, mean_remainders(rows, codes, means)


def _unrounded_distances(
    backend: Backend, means: Floats, remainders: Floats, block: slice
) -> Float64s:
    """Return the distances from a `block` of the means to all, with their remainders counted."""
    squares = 0.0
    for mean, remainder in zip(means.T, remainders.T, strict=True):
        difference = (mean[block, None] - mean) + (remainder[block, None] - remainder)
        squares += difference * difference
    return backend.xp.sqrt(squares)


@contextlib.contextmanager
def _labelled(
    X: ArrayLike,
    labels: ArrayLike,
    ignore_label: Hashable,
    device: str,
    sample_weight: ArrayLike | None = None,
    metric: str = "euclidean",
) -> Iterator[tuple[ArrayRows, Encoded, Scatter]]:
    parsed = parse_metric(check_option("metric", metric, ("euclidean", "cosine", "correlation")))
    matrix = as_features(X, parsed)
    n, weights = matrix.shape[0], as_weights(sample_weight, matrix.shape[0])
    with use_backend(device, matrix, n * feature_cost(matrix)) as backend:
        encoded = encode(backend, labels, n_rows=n)
        points, magnitudes = prepare_features(backend, matrix, parsed)
        kept, encoded = leave_out(backend, encoded, ignore_label)
        if kept is not None:
            weights = None if weights is None else backend.to_device(weights)[kept]
            points, weights = take_rows(backend, points, kept), as_weights(weights, len(kept))
        rows = scored_rows(backend, points, parsed, magnitudes if kept is None else None, weights)
        yield rows, encoded, scatter(rows, encoded.codes, len(encoded.classes), parsed.unit)


@moves_to_cpu
def inertia(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    metric: str = "euclidean",
    ignore_label: Hashable = None,
    device: str = "auto",
) -> float:
    """The weighted sum of squared distances from each row to the mean of its cluster.

    Under ``metric="cosine"`` or ``"correlation"``, rows and means are normalised, as in `KMeans`.

    >>> inertia([[0], [2], [10], [14]], ["a", "a", "b", "b"])
    10.0
    """
    with _labelled(X, labels, ignore_label, device, sample_weight, metric) as (_, _, found):
        return float(found.inertia)


@moves_to_cpu
def quantization_error(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    metric: str = "euclidean",
    ignore_label: Hashable = None,
    device: str = "auto",
) -> float:
    """The mean squared distance from a row to its cluster's mean, or `inertia` per weight.

    >>> quantization_error([[0], [2], [10], [14]], ["a", "a", "b", "b"])
    2.5
    """
    with _labelled(X, labels, ignore_label, device, sample_weight, metric) as (rows, _, found):
        if rows.weights is None:
            return float(found.inertia / rows.n_rows)
        return float(found.inertia / rows.backend.exact_total(rows.weights, None))


@moves_to_cpu
def calinski_harabasz_score(
    X: ArrayLike, labels: ArrayLike, *, ignore_label: Hashable = None, device: str = "auto"
) -> float:
    """The variance between clusters over that within them. Higher is better.

    As in scikit-learn, it is 1 where there is no variance within clusters.

    >>> calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    50.0
    """
    with _labelled(X, labels, ignore_label, device) as (rows, encoded, found):
        backend, n, k = rows.backend, rows.n_rows, len(encoded.classes)
        check_label_count(k, n, "the Calinski-Harabasz score")
        means = found.means
        if far := _far_means(rows, encoded.codes, found):
            rounded, remainders = far  # the farthest means decide, so any one serves as the origin
            means = Points.of(rounded - rounded[0] + remainders)
        weighted = scored_rows(backend, means, EUCLIDEAN, weights=encoded.counts.astype(FLOAT64))
        between = scatter(weighted, backend.xp.zeros(k, np.int32), 1).inertia
    if not found.inertia:
        return 1.0
    return float(between / (k - 1)) / float(found.inertia) * (n - k)


@moves_to_cpu
def davies_bouldin_score(
    X: ArrayLike, labels: ArrayLike, *, ignore_label: Hashable = None, device: str = "auto"
) -> float:
    """The mean over clusters of the worst ``(radius + other radius) / distance``. Lower is better.

    A radius is the mean distance of a cluster's rows to their mean. As in scikit-learn, clusters
    whose means coincide are not compared.

    >>> davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.2
    """
    with _labelled(X, labels, ignore_label, device) as (rows, encoded, found):
        backend, xp, k = rows.backend, rows.backend.xp, len(encoded.classes)
        check_label_count(k, rows.n_rows, "the Davies-Bouldin score")
        radii = segment_means(backend, xp.sqrt(found.squares), encoded.codes, k)
        means, far = found.means, _far_means(rows, encoded.codes, found)
        worst, step = xp.empty(k, FLOAT64), max(1, TABLE_SIZE // k)
        for start in range(0, k, step):
            block = slice(start, start + step)
            if far is None:
                apart = backend.distances(take_rows(backend, means, block), means, EUCLIDEAN)
            else:
                apart = _unrounded_distances(backend, *far, block)
            ratios = (radii[block, None] + radii) / xp.where(apart > 0, apart, np.inf)
            worst[block] = xp.max(ratios, axis=1)
        return float(backend.exact_total(worst, None) / k)
