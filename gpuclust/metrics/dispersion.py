"""Scores from how rows scatter about their clusters' means. All of them work in float64."""

import contextlib
import dataclasses
import math
from collections.abc import Hashable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpuclust.backends import moves_to_cpu, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.families.kmeans import kmeans_kernels
from gpuclust.backends.records import FLOAT64, Points
from gpuclust.estimator import check_option
from gpuclust.host.types import Float64s, Floats, Labels
from gpuclust.metrics.labels import Encoded, check_label_count, encode, leave_out
from gpuclust.neighbors.distances import EUCLIDEAN, parse_metric
from gpuclust.rows.inputs import as_matrix, as_weights, check_scale, prepare
from gpuclust.rows.memory import ArrayRows

TABLE_SIZE = 2**20  # distances between means that are held at once
#: Beyond this many deviations from the origin, the rounding of a mean would show in a score.
FAR = 2.0**16


class Scatter(NamedTuple):
    means: Floats  #: of each cluster
    squares: Float64s  #: each row's squared distance to its cluster's mean
    inertia: Fraction


def scatter(rows: ArrayRows, codes: Labels, n_clusters: int, unit: bool = False) -> Scatter:
    """Return the clusters' means, at unit length if `unit`, and the rows' distances from them."""
    backend, means = rows.backend, cluster_means(rows, codes, n_clusters, unit)
    squares = backend.own_distances(dataclasses.replace(rows.points, dtype=FLOAT64), means, codes)
    return Scatter(means, squares, backend.exact_total(squares, rows.weights))


def cluster_means(rows: ArrayRows, codes: Labels, n_clusters: int, unit: bool = False) -> Floats:
    backend = rows.backend
    sums = backend.exact_sums(rows.points, rows.weights, codes, n_clusters, rows.grid)
    fallback = backend.xp.zeros((n_clusters, rows.n_features), FLOAT64)
    if unit:  # where rows cancel, every direction is as good as any other
        fallback[:, 0] = 1
    return kmeans_kernels(backend).exact_means(sums, rows.grid, fallback, unit)[0]


def mean_remainders(rows: ArrayRows, codes: Labels, means: Floats) -> Float64s:
    """Return each true mean less its rounded value in `means`."""
    backend, columns = rows.backend, []
    for f in range(rows.n_features):
        differences = feature(backend, rows.points, f) - means[:, f][codes]
        column = ArrayRows(backend, Points.of(differences[:, None]))
        columns.append(cluster_means(column, codes, len(means)))
    return backend.xp.concatenate(columns, axis=1)


def feature(backend: Backend, points: Points, f: int) -> Float64s:
    """One column as kernels read it, in float64."""
    return backend.read(Points(points.data[:, f : f + 1], FLOAT64, points.norms))[:, 0]


def _is_far(rows: ArrayRows, found: Scatter) -> bool:
    return 0 < FAR * math.sqrt(found.inertia / rows.n_rows) < rows.magnitudes.largest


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
    matrix = as_matrix(X)
    weights = as_weights(sample_weight, len(matrix))
    with use_backend(device, matrix, matrix.size) as backend:
        encoded = encode(backend, labels, n_rows=len(matrix))
        points, magnitudes = prepare(backend, matrix, parsed)
        check_scale(magnitudes)
        kept, encoded = leave_out(backend, encoded, ignore_label)
        if kept is None:
            rows = ArrayRows(backend, points, magnitudes, weights)
        else:
            weights = None if weights is None else backend.to_device(weights)[kept]
            rows = ArrayRows(backend, points[kept], weights=as_weights(weights, len(kept)))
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
        if _is_far(rows, found):  # the farthest means decide, so any one serves as the origin
            means = means - means[0] + mean_remainders(rows, encoded.codes, means)
        weighted = ArrayRows(backend, Points.of(means), weights=encoded.counts.astype(FLOAT64))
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
        lengths = ArrayRows(backend, Points.of(xp.sqrt(found.squares)[:, None]))
        radii, means = cluster_means(lengths, encoded.codes, k)[:, 0], found.means
        remainders = mean_remainders(rows, encoded.codes, means) if _is_far(rows, found) else None
        worst, step = xp.empty(k, FLOAT64), max(1, TABLE_SIZE // k)
        for start in range(0, k, step):
            block = slice(start, start + step)
            if remainders is None:
                apart = backend.distances(Points.of(means[block]), Points.of(means), EUCLIDEAN)
            else:
                apart = _unrounded_distances(backend, means, remainders, block)
            ratios = (radii[block, None] + radii) / xp.where(apart > 0, apart, np.inf)
            worst[block] = xp.max(ratios, axis=1)
        return float(backend.exact_total(worst, None) / k)
