"""Searches within a radius among sparse rows, through their inverted index."""

from typing import cast

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.radius import NO_LABEL, UNLIMITED
from gpuclust.backends.neighbors import Query
from gpuclust.backends.records import Metric, Points
from gpuclust.backends.sparse_distances import SparseIndex, Tally, Tallying
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.graphs.linking import core_roots
from gpuclust.host.types import Indices, Int32s, Int64s, Labels, Mask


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
