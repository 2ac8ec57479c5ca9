"""Searches within a radius. Dense rows walk the box tree, and sparse ones an inverted index."""

import contextlib
from collections.abc import Iterator
from typing import cast

import numpy as np

from gpuclust.backends import select_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.families.radius import (
    NO_LABEL,
    UNLIMITED,
    RadiusIndex,
    Reach,
    radius_kernels,
)
from gpuclust.backends.neighbors import Query, SearchIndex
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.backends.sparse_distances import SparseIndex, Tally, Tallying
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.graphs.sparse import Matrix, as_features_or_graph, from_edges
from gpuclust.host.progress import Progress
from gpuclust.host.types import Indices, Int32s, Int64s, Labels, Mask
from gpuclust.neighbors.distances import use_metric_backend
from gpuclust.neighbors.scipy_metrics import ScipyMetric
from gpuclust.neighbors.search import search_terms
from gpuclust.rows.features import AnyPoints, Features, feature_cost, take_rows, widened
from gpuclust.rows.inputs import check_node_count, is_sparse

THINNING = 16  #: a sample has one in this many rows of the next
ROW_BYTES = 64  # beside the tree


def open_rows(X: Matrix, metric: Metric | ScipyMetric | None) -> Features:
    """Do as `as_features_or_graph`, in a precision that decides a radius as float64 does."""
    rows = as_features_or_graph(X, metric)
    if is_sparse(rows) and isinstance(metric, Metric) and metric.unit and rows.dtype != FLOAT64:
        return rows.astype(FLOAT64)  # float32 would round the unit rows themselves
    return rows


@contextlib.contextmanager
def searching_within(
    device: str,
    X: Features,
    n_others: int,
    metric: Metric | ScipyMetric | None,
    verbose: bool | int = False,
) -> Iterator[Backend]:
    """Open the back end and the progress bar. A given table is read on the host."""
    n, d = X.shape[0], feature_cost(X)
    check_node_count(n)
    if metric is None:
        select_backend(device)  # a wrong device is still an error
        device = "cpu"
    terms, n_bytes = search_terms(n, n_others, d), (n + n_others) * (8 * d + ROW_BYTES) // 2
    with (
        use_metric_backend(device, X, metric, n * n_others, terms, n_bytes) as backend,
        Progress(verbose),
    ):
        yield backend


def points_index(
    backend: Backend,
    points: AnyPoints,
    metric: Metric,
    radius: float,
    queries: AnyPoints | None = None,
) -> RadiusIndex:
    """Return the index of these rows. Only `least_labels` takes the `queries`."""
    if metric.unit or isinstance(points, SparsePoints):  # float32 would round rows or distances
        points, queries = widened(backend, points), queries and widened(backend, queries)
    if isinstance(points, SparsePoints):
        return SparseRadiusIndex(backend, points, metric, radius, cast(SparsePoints, queries))
    reach = Reach.of(radius, metric, points)
    return radius_kernels(backend).radius_tree(points, metric.norm, reach, cast(Points, queries))


class SparseRadiusIndex:
    """A `RadiusIndex` of float64 rows."""

    def __init__(
        self,
        backend: Backend,
        points: SparsePoints,
        metric: Metric,
        radius: float,
        queries: SparsePoints | None,
    ) -> None:
        self._backend, self._radius = backend, float(radius)
        self._index = cast(SparseIndex, backend.search_index(points, metric))
        self._queries = points if queries is None else queries  # so that a row meets itself

    def counts(self, enough: int, weights: Int64s | None = None) -> Int64s:
        xp, n = self._backend.xp, len(self._index.points)
        weights = xp.ones(n, np.int64) if weights is None else weights
        totals = self._tallied(Tally(Tallying.SUM, weights, enough, xp.zeros(n, np.int64)))
        return xp.minimum(totals, enough)

    def roots(self, is_core: Mask) -> Int32s:
        index, alone = self._index, self._backend.xp.arange(len(is_core), dtype=np.int32)
        return core_roots(self._backend, index.points, index.metric, self._radius, is_core, alone)

    def least_labels(self, labels: Labels, asks: Mask) -> Labels:
        xp, negated = self._backend.xp, -labels.astype(np.int64)
        rows, found = xp.flatnonzero(asks), xp.full(len(asks), NO_LABEL, np.int32)
        totals = xp.full(len(rows), -NO_LABEL, np.int64)
        tally = Tally(Tallying.GREATEST, negated, int(negated.max()), totals)
        found[rows] = (-self._tallied(tally, rows)).astype(np.int32)
        return found

    def columns(self, indptr: Int64s) -> Int32s:
        xp = self._backend.xp
        out, ones = xp.empty(int(indptr[-1]), np.int32), xp.ones(len(indptr) - 1, np.int64)
        self._tallied(Tally(Tallying.LIST, ones, UNLIMITED, indptr[:-1].copy(), out))
        return out

    def _tallied(self, tally: Tally, rows: Indices | None = None) -> Int64s:
        limits = self._backend.xp.full(len(tally.totals), self._radius)
        self._index.search(Query(1, cast(Points, self._queries), rows, limits=limits), tally)
        return tally.totals


def core_roots(
    backend: Backend, points: AnyPoints, metric: Metric, eps: float, is_core: Mask, known: Int32s
) -> Int32s:
    """Return what `RadiusIndex.roots` does, given such roots for some `known` links."""
    xp, roots = backend.xp, backend.xp.full(len(points), NO_LABEL, np.int32)
    if len(core := xp.flatnonzero(is_core)):
        rows = points if len(core) == len(points) else take_rows(backend, points, core)
        index, places = backend.search_index(rows, metric), xp.cumsum(is_core, dtype=np.int32) - 1
        roots[core] = core[_joined(backend, index, places[known[core]], eps)].astype(np.int32)
    return roots


def _joined(backend: Backend, index: SearchIndex, roots: Int32s, eps: float) -> Int32s:
    """Join sets until no two are within `eps`. A row that finds no other set never will.

    Samples of the rows go first, so that two sets with many links are not searched for all.
    """
    xp, n = backend.xp, len(roots)
    is_open, step = xp.ones(n, bool), THINNING**2
    while True:
        largest = xp.argmax(xp.bincount(roots))  # it would search most; others will come to it
        if not len(rows := xp.flatnonzero(is_open & (roots != largest))):
            return roots
        rows, step = rows[::step], max(step // THINNING, 1)
        partners = index.nearest_other(rows, roots, limits=xp.full(len(rows), eps)).indices
        is_open[rows] = has_partner = partners >= 0
        ends = roots[rows[has_partner]], roots[partners[has_partner]]
        links = from_edges(backend, *ends, xp.ones(len(ends[0])), (n, n))
        roots = backend.component_roots(links)[roots]
