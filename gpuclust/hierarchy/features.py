"""Linkage of features: which rule a method and a metric come to, and the steps around it."""

import math

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.families.linkage import ARCS, Link, Rule
from gpuclust.backends.neighbors import tree_is_cheaper
from gpuclust.backends.records import FLOAT64, Finish, Metric, Norm, Points
from gpuclust.graphs.boruvka import spanning_tree
from gpuclust.graphs.merges import Merges, joined, renamed
from gpuclust.hierarchy import routes
from gpuclust.hierarchy.matrix import matrix_merges, table_merges
from gpuclust.hierarchy.rounds import merge_clusters
from gpuclust.host.types import Float64s, Labels
from gpuclust.neighbors.distances import distance_table
from gpuclust.neighbors.duplicates import distinct_rows
from gpuclust.rows.features import AnyPoints, take_rows, widened

MOST_TERMS = 1e13  #: rows² · features of a quadratic job: some minutes on one core, or an hour


def feature_merges(backend: Backend, points: Points, link: Link, metric: Metric) -> Merges:
    """Return all merges of the rows, at their heights. Each side is named by one of its rows."""
    (n, d), wide = points.data.shape, Points(points.data, FLOAT64, points.norms)
    if routes.is_small(n, d, link):
        return table_merges(backend.to_host(backend.distances(wide, wide, metric)), link)
    if link == Link.SINGLE and tree_is_cheaper(n, d) and metric.norm != Norm.MINKOWSKI:
        return single_merges(backend, points, metric)  # its tree skips equal rows
    return _merges_with_copies(backend, points if link == Link.SINGLE else wide, link, metric)


def sparse_merges(backend: Backend, points: AnyPoints, link: Link, metric: Metric) -> Merges:
    """Do as `feature_merges` for sparse rows. Only single linkage needs no table of them."""
    wide = widened(backend, points)
    if link == Link.SINGLE:
        return _merges_with_copies(backend, wide, link, metric)
    return matrix_merges(backend.to_host(distance_table(backend, wide, wide, metric)), link)


def _merges_with_copies(backend: Backend, points: AnyPoints, link: Link, metric: Metric) -> Merges:
    """Merge equal rows first, and then the distinct ones."""
    distinct = distinct_rows(backend, points)
    gone, kept = (backend.to_host(part).astype(np.int32) for part in distinct.copies)
    among_copies = Merges(kept, gone, np.zeros(len(gone)))
    if len(distinct.rows) == 1:
        return among_copies
    if has_copies := len(distinct.rows) < len(points):
        points = take_rows(backend, points, distinct.rows)
    if link == Link.SINGLE or not isinstance(points, Points):
        merges = single_merges(backend, points, metric)
    else:
        merges = reducible_merges(backend, points, distinct.weights, link, metric)
    if not has_copies:
        return merges
    names = backend.to_host(distinct.rows).astype(np.int32)
    return joined([among_copies, renamed(merges, names)])


def single_merges(
    backend: Backend, points: AnyPoints, metric: Metric, labels: Labels | None = None
) -> Merges:
    """Return the `spanning_tree`, measured again in float64: in float32 many heights would tie."""
    merges = spanning_tree(backend, backend.search_index(points, metric), labels)
    if points.dtype == FLOAT64:
        return merges
    first, second = (backend.to_device(side.astype(np.int64)) for side in merges[:2])
    lengths = backend.paired_distances(widened(backend, points), first, second, metric)
    return merges._replace(values=backend.to_host(lengths))


def link_for(link: Link, metric: Metric) -> Link:
    """Average linkage has a closed form under squared Euclidean, cosine and correlation."""
    is_squared = metric.norm == Norm.SQUARED and metric.finish in (Finish.NONE, Finish.HALF)
    return Link.MEAN_SQUARE if link == Link.AVERAGE and is_squared else link


def reducible_merges(
    backend: Backend,
    points: Points,
    weights: Float64s,
    link: Link,
    metric: Metric,
    labels: Labels | None = None,
) -> Merges:
    """Return the merges of weighted rows. Those that share one of the `labels` start as one."""
    link, d = link_for(link, metric), points.n_features
    n = len(points) if labels is None else len(np.unique(labels))
    route = routes.choose_route(n, routes.effective_features(backend, points), link)
    if route.is_quadratic(link) and n * n * d > MOST_TERMS:
        raise ValueError(
            f"this linkage compares all pairs of rows, so with {d} features it takes at most "
            f"{math.isqrt(int(MOST_TERMS / d)):,} distinct rows, but X has {n:,}; use Ward's or "
            "single linkage, complete linkage on at most 16 features, a connectivity "
            "graph from kneighbors_graph, or BisectingKMeans"
        )
    p = ARCS if metric.finish == Finish.ARC else float(metric.parameter)
    rows, rule = backend.read(points), Rule(int(link), int(metric.norm), p)
    _shift_to_origin(backend, rows)
    merges = merge_clusters(backend, rows, weights, rule, route, labels)
    if metric.finish == Finish.HALF:
        merges.values[:] *= 0.5
    elif metric.finish == Finish.ROOT and link != Link.AVERAGE:
        np.sqrt(merges.values, out=merges.values)
    elif metric.finish == Finish.ARC and link != Link.AVERAGE:
        merges.values[:] = cpu_backend().elementary("arc", merges.values)
    return merges


def _shift_to_origin(backend: Backend, rows: Float64s) -> None:
    """Keep the centres' digits in features that lie far from zero.

    Where all values are within a factor of two of the first, subtracting it is exact.
    """
    xp, first = backend.xp, rows[0].copy()
    sample = rows[:: len(rows) // 64 + 1]
    for f in xp.flatnonzero((2 * xp.abs(sample - first) < xp.abs(first)).all(axis=0)).tolist():
        shifted = rows[:, f] - first[f]
        if 2 * xp.abs(shifted).max() < xp.abs(first[f]):
            rows[:, f] = shifted
