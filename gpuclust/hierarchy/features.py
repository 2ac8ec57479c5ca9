"""Linkage of features: which rule a method and a metric come to, and the steps around it."""

import math

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.clusters import Link, Merges, Rule
from gpuclust.backends.records import FLOAT64, Array, Finish, Metric, Norm, Points
from gpuclust.hierarchy.chains import merges_in_place
from gpuclust.hierarchy.merges import Report, clamp, joined, renamed
from gpuclust.hierarchy.rounds import FEW_FEATURES, is_quadratic, merge_clusters
from gpuclust.hierarchy.single import spanning_merges, table_merges
from gpuclust.neighbors.duplicates import distinct_rows

#: The table of so many rows is merged sooner than a search is set up. Each feature, up to
#: `FEW_FEATURES`, makes searches slower and allows some more.
FEW_ROWS = {Link.WARD: 300, Link.AVERAGE: 1200, Link.COMPLETE: 1200, Link.SINGLE: 400}
ROWS_PER_FEATURE = 100
FEW_TERMS = 1.5e8  # past this, it pays to measure each pair from one side only
MOST_SPANNED = 4000  # rows of a table for single linkage: 128 MB
MOST_TERMS = 1e13  #: rows² · features of a quadratic job: some minutes on one core, or an hour


def feature_merges(
    backend: Backend, points: Points, link: Link, metric: Metric, progress: Report
) -> Merges:
    wide = Points(points.data, FLOAT64, points.norms)
    if _is_small(len(points), points.n_features, link):
        return _table_merges(backend, wide, link, metric, progress)
    if link == Link.SINGLE and points.n_features <= FEW_FEATURES and metric.norm != Norm.MINKOWSKI:
        return _single_merges(backend, points, metric, progress)  # its tree skips equal rows
    distinct, points = distinct_rows(backend, wide), points if link == Link.SINGLE else wide
    gone, kept = (backend.to_host(part).astype(np.int32) for part in distinct.copies)
    among_copies = Merges(kept, gone, np.zeros(len(gone)))
    if len(distinct.rows) == 1:
        return among_copies
    if has_copies := len(distinct.rows) < len(points):
        points = points[distinct.rows]
    if link == Link.SINGLE:
        merges = _single_merges(backend, points, metric, progress)
    else:
        merges = _reducible_merges(backend, points, distinct.weights, link, metric, progress)
    if not has_copies:
        return merges
    names = backend.to_host(distinct.rows).astype(np.int32)
    return joined([among_copies, renamed(merges, names)])


def _is_small(n: int, d: int, link: Link) -> bool:
    if link == Link.SINGLE:  # with more features than rows, a screen discards too little
        return n <= min(FEW_ROWS[link] + d, MOST_SPANNED)
    return n <= FEW_ROWS[link] + ROWS_PER_FEATURE * min(d, FEW_FEATURES) and n * n * d <= FEW_TERMS


def _table_merges(
    backend: Backend, points: Points, link: Link, metric: Metric, progress: Report
) -> Merges:
    n, table = len(points), backend.to_host(backend.distances(points, points, metric))
    if link == Link.SINGLE:
        return table_merges(table, n, progress)
    if link == Link.WARD:
        table *= table
    merges = merges_in_place(table, link, progress)
    clamp(merges, n)
    return merges._replace(values=np.sqrt(merges.values)) if link == Link.WARD else merges


def _single_merges(backend: Backend, points: Points, metric: Metric, progress: Report) -> Merges:
    """Edges are measured again in float64, since in float32 many heights would tie."""
    merges = spanning_merges(backend, points, metric, progress)
    if points.dtype == FLOAT64:
        return merges
    first, second = (backend.to_device(side.astype(np.int64)) for side in merges[:2])
    wide = Points(points.data, FLOAT64, points.norms)
    lengths = backend.paired_distances(wide, first, second, metric)
    return merges._replace(values=backend.to_host(lengths))


def _reducible_merges(
    backend: Backend, points: Points, weights: Array, link: Link, metric: Metric, progress: Report
) -> Merges:
    if link == Link.AVERAGE and metric.norm == Norm.SQUARED and metric.finish != Finish.ROOT:
        link = Link.MEAN_SQUARE  # squared Euclidean, cosine and correlation have a closed form
    n, d = len(points), points.n_features
    if is_quadratic(link, d) and n * n * d > MOST_TERMS:
        raise ValueError(
            f"this linkage compares all pairs of rows, so with {d} features it takes at most "
            f"{math.isqrt(int(MOST_TERMS / d)):,} distinct rows, but X has {n:,}; use Ward's or "
            f"single linkage, complete linkage on at most {FEW_FEATURES} features, a connectivity "
            "graph from kneighbors_graph, or BisectingKMeans"
        )
    rows, rule = backend.read(points), Rule(int(link), int(metric.norm), float(metric.parameter))
    _shift_to_origin(backend, rows)
    merges = merge_clusters(backend, rows, weights, rule, progress)
    clamp(merges, len(rows))
    if metric.finish == Finish.HALF:
        merges.values[:] *= 0.5
    elif metric.finish == Finish.ROOT and link != Link.AVERAGE:
        np.sqrt(merges.values, out=merges.values)
    return merges


def _shift_to_origin(backend: Backend, rows: Array) -> None:
    """Keep the centres' digits in features that lie far from zero.

    Where all values are within a factor of two of the first, subtracting it is exact.
    """
    xp, first = backend.xp, rows[0].copy()
    sample = rows[:: len(rows) // 64 + 1]
    for f in xp.flatnonzero((2 * xp.abs(sample - first) < xp.abs(first)).all(axis=0)).tolist():
        shifted = rows[:, f] - first[f]
        if 2 * xp.abs(shifted).max() < xp.abs(first[f]):
            rows[:, f] = shifted
