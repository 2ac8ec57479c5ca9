"""DBCV, the density-based validity of a clustering (Moulavi and others, 2014)."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpuclust.backends import moves_to_cpu, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT64, Metric
from gpuclust.graphs.boruvka import graph_spanning_forest, spanning_tree
from gpuclust.graphs.merges import Merges, joined
from gpuclust.host.progress import Progress, steps
from gpuclust.host.types import Float64s, Indices, Mask
from gpuclust.metrics.labels import encode, leave_out
from gpuclust.neighbors.distances import parse_metric
from gpuclust.rows.features import (
    AnyPoints,
    as_features,
    feature_cost,
    prepare_features,
    take_rows,
    widened,
)

CELLS = {True: 2**16, False: 2**24}  # of a table at once: on the host, and on a card
UNIT = 2.0**32  # terms of at most 1 are summed as integers, which is exact in any order


class _Cluster(NamedTuple):
    inner: Indices  #: the rows that are no leaves of its spanning tree
    cores: Float64s  #: theirs
    sparseness: float  #: the longest edge between two of them


@moves_to_cpu
def dbcv_score(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    ignore_label: Hashable = -1,
    device: str = "auto",
) -> float:
    """How much denser clusters are within than between, whatever their shape: from -1 to 1.

    A cluster scores ``(separation - sparseness) / max(separation, sparseness)``. Its sparseness is
    the longest inner edge of its spanning tree under mutual reachability, and its separation is
    the least such distance to another cluster. The result is the mean over all rows, in which
    noise and clusters of one row count as 0. Time grows with the squares of the clusters' sizes.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
    labels : array of shape (n_samples,)
        At least two clusters must have two rows or more.
    metric : str
        One of the built-in distances of `pairwise_distances`.
    p : float, default 2
        Minkowski's exponent.
    ignore_label : int or str, default -1
        The label of noise.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Examples
    --------
    >>> dbcv_score([[0], [1], [11], [12], [99]], [0, 0, 1, 1, -1])
    0.72
    """
    parsed = parse_metric(metric, p)
    X = as_features(X, parsed)
    (n, d), terms = X.shape, float(X.shape[0]) ** 2 * feature_cost(X)
    with use_backend(device, X, terms, least=FLOAT64) as backend, Progress():
        kept, (codes, _, counts) = leave_out(
            backend, encode(backend, labels, n_rows=n), ignore_label
        )
        if (n_clusters := np.count_nonzero(counts > 1)) < 2:
            raise ValueError(
                f"DBCV needs 2 clusters of at least 2 rows, but there are {n_clusters}"
            )
        points = widened(backend, prepare_features(backend, X, parsed)[0])
        order = np.argsort(backend.to_host(codes), kind="stable")
        order = order if kept is None else backend.to_host(kept)[order]
        members = [rows for rows in np.split(order, np.cumsum(counts)[:-1]) if len(rows) > 1]
        clusters = [_measure(backend, points, rows, parsed, d) for rows in steps(members, "DBCV")]
        apart = _separations(backend, points, clusters, parsed)
        within = np.array([cluster.sparseness for cluster in clusters])
        greater = np.maximum(apart, within)
        scores = (apart - within) / np.where(greater > 0, greater, 1)
        sizes = counts[counts > 1].astype(np.float64)
        return float(backend.exact_total(*map(backend.to_device, (scores, sizes))) / n)


def _measure(
    backend: Backend, points: AnyPoints, rows: Indices, metric: Metric, d: int
) -> _Cluster:
    """Measure one cluster. Where its tree has no inner row or edge, all of them count."""
    cores = _all_points_cores(
        backend, take_rows(backend, points, backend.to_device(rows)), metric, d
    )
    order = np.argsort(cores, kind="stable")
    rows, cores = rows[order], cores[order]
    first, second, lengths = _tree(
        backend, take_rows(backend, points, backend.to_device(rows)), metric, cores
    )
    is_inner = _or_all(np.bincount(np.concatenate([first, second])) > 1)
    sparseness = lengths[_or_all(is_inner[first] & is_inner[second])].max()
    return _Cluster(rows[is_inner], cores[is_inner], sparseness)


def _tree(backend: Backend, points: AnyPoints, metric: Metric, cores: Float64s) -> Merges:
    """Return the spanning tree of rows that come in the order of their cores.

    Most edges tie, and the choice among them decides which rows are leaves. So a row links to the
    densest row within its core distance, which is a shortest edge, in whatever order rows came.
    """
    xp, n, reach = backend.xp, len(points), backend.to_device(cores)
    partners = xp.empty(n, np.int32)
    for rows in _blocks(backend, n):
        some, denser = (take_rows(backend, points, part) for part in (rows, slice(rows.stop)))
        table = backend.distances(some, denser, metric)
        partners[rows] = xp.argmax(table <= reach[rows, None], axis=1)
    own = np.arange(n, dtype=np.int32)
    forest, labels = graph_spanning_forest(own, backend.to_host(partners), cores.copy(), n)
    if not labels.any():
        return forest
    index = backend.search_index(points, metric)
    return joined([forest, spanning_tree(backend, index, labels, cores)])


def _blocks(backend: Backend, n: int) -> Iterator[slice]:
    step = max(CELLS[backend.on_host] // n, 4)
    return steps([slice(at, at + step) for at in range(0, n, step)], "distances", inner=True)


def _or_all(mask: Mask) -> Mask:
    return mask if mask.any() else ~mask


def _all_points_cores(backend: Backend, points: AnyPoints, metric: Metric, d: int) -> Float64s:
    """Return, on the host, ``mean(distance ** -d) ** (-1 / d)`` over each row's others.

    Equal rows add nothing. Each row's distances are divided into its least, so no power overflows.
    """
    xp, n = backend.xp, len(points)
    nearest, totals = xp.empty(n), xp.empty(n, np.int64)
    for rows in _blocks(backend, n):
        table = backend.distances(take_rows(backend, points, rows), points, metric)
        table[table == 0] = np.finfo(np.float64).max
        nearest[rows] = xp.min(table, axis=1)
        terms = _power(nearest[rows, None] / table, d)
        terms *= UNIT
        totals[rows] = xp.sum(terms.astype(np.int64), axis=1)
    shares = totals / (UNIT * (n - 1))
    roots = backend.elementary("exp", backend.elementary("log", shares) / d)
    return backend.to_host(xp.where(nearest < np.finfo(np.float64).max, nearest, 0.0) / roots)


def _power(values: Float64s, exponent: int) -> Float64s:
    """By squaring, which rounds alike on every back end."""
    result = values
    for bit in f"{exponent:b}"[1:]:
        result = result * result
        if bit == "1":
            result *= values
    return result


def _separations(
    backend: Backend, points: AnyPoints, clusters: list[_Cluster], metric: Metric
) -> Float64s:
    """Return each cluster's least mutual reachability from an inner row to one of another."""
    inner, cores = (np.concatenate(parts) for parts in list(zip(*clusters, strict=True))[:2])
    counts = np.array([len(cluster.inner) for cluster in clusters])
    labels = np.arange(len(clusters), dtype=np.int32).repeat(counts)
    index = backend.search_index(take_rows(backend, points, backend.to_device(inner)), metric)
    found = index.nearest_other(labels=backend.to_device(labels), cores=backend.to_device(cores))
    lengths = np.maximum(backend.to_host(found.distances), cores)
    return np.minimum.reduceat(lengths, np.cumsum(counts) - counts)
