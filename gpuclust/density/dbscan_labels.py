"""The DBSCAN algorithm, in three passes that store no neighbourhoods: count, link and label."""

from typing import NamedTuple, cast

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.radius import NO_LABEL, UNLIMITED, RadiusIndex
from gpuclust.backends.records import Metric, Points
from gpuclust.backends.sparse_points import AnyPoints, SparsePoints
from gpuclust.density.dbscan_lists import (
    list_length,
    listed_roots,
    lists_are_cheaper,
    searched_labels,
)
from gpuclust.density.dbscan_weights import Density
from gpuclust.graphs.radius import points_index
from gpuclust.host.types import Indices, Int32s, Labels, Mask
from gpuclust.neighbors.distances import prepare_pair
from gpuclust.neighbors.duplicates import first_equal_rows, number_sets
from gpuclust.rows.features import Features, take_rows

NOISE = -1


class Clustering(NamedTuple):
    labels: Labels
    is_core: Mask


def cluster(
    backend: Backend, X: Features, metric: Metric, eps: float, density: Density
) -> Clustering:
    """Check `open_rows` input, and return scikit-learn's labels on the back end."""
    points = prepare_pair(backend, X, None, metric)[0]
    roots, is_core = _point_roots(backend, points, metric, eps, density)
    return Clustering(_numbered(backend, roots), is_core)


def _point_roots(
    backend: Backend, points: AnyPoints, metric: Metric, eps: float, density: Density
) -> tuple[Int32s, Mask]:
    """Only the tree meets copies of a row together. Other searches would compare each pair."""
    problem = backend, points, metric, eps
    by_lists = lists_are_cheaper(backend, points, points, metric, eps, list_length(density))
    if by_lists or isinstance(points, SparsePoints):
        firsts = first_equal_rows(backend, points)
        if (firsts != backend.xp.arange(len(points))).any():
            return _distinct_roots(*problem, density, firsts)
    if by_lists:
        return listed_roots(*problem, density)
    return _roots(backend, points_index(*problem), density)


def _distinct_roots(
    backend: Backend,
    points: AnyPoints,
    metric: Metric,
    eps: float,
    density: Density,
    firsts: Indices,
) -> tuple[Int32s, Mask]:
    """Let the first of each set of equal rows stand for them all, with their weight."""
    xp, (rows, places) = backend.xp, number_sets(backend, firsts)
    weights = np.zeros(len(rows), np.int64)
    np.add.at(weights, backend.to_host(places), 1 if density.weights is None else density.weights)
    distinct, density = take_rows(backend, points, rows), density._replace(weights=weights)
    roots, is_core = _point_roots(backend, distinct, metric, eps, density)
    names = xp.concatenate([rows.astype(np.int32), xp.full(1, NO_LABEL, np.int32)])
    return names[xp.minimum(roots, len(rows))][places], is_core[places]


def _roots(backend: Backend, index: RadiusIndex, density: Density) -> tuple[Int32s, Mask]:
    """Return the lowest core row of each row's cluster, or `NO_LABEL`, and which rows are core."""
    xp, (least, weights, _) = backend.xp, density
    if weights is None:
        counts = index.counts(least)
        may_border = (counts > 1) & (counts < least)
    else:
        counts = index.counts(
            least if weights.min() >= 0 else UNLIMITED, backend.to_device(weights)
        )
        may_border = counts < least
    is_core = counts >= least
    del counts
    roots = index.roots(is_core)
    if may_border.any():
        roots = xp.minimum(roots, index.least_labels(roots, may_border))
    return roots, is_core


def _numbered(backend: Backend, roots: Int32s) -> Labels:
    """Return clusters' numbers in the order of their roots. A row without a root is noise."""
    xp, n = backend.xp, len(roots)
    numbers = xp.full(n + 1, NOISE, np.int32)
    numbers[:n] += xp.cumsum(roots == xp.arange(n, dtype=np.int32), dtype=np.int32)
    return numbers.take(xp.minimum(roots, n))


def assign(
    backend: Backend, X: Features, cores: Features, labels: Labels, metric: Metric, eps: float
) -> Labels:
    """Check `open_rows` input, and return the lowest label of a core row in reach of each row."""
    labels = backend.to_device(labels)
    queries, points = prepare_pair(backend, X, cores, metric, "the fitted X")
    if isinstance(points, Points) and lists_are_cheaper(backend, points, queries, metric, eps, 1):
        found = searched_labels(backend, points, labels, cast(Points, queries), metric, eps)
    else:
        index = points_index(backend, points, metric, eps, queries)
        found = index.least_labels(labels, backend.xp.ones(len(queries), bool))
    return backend.xp.where(found == NO_LABEL, np.int32(NOISE), found)
