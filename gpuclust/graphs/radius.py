"""Searches within a radius: the choice of route, and the route that serves any table of distances.

Dense rows under our own metrics walk the box tree, and sparse rows have an inverted index. Anything
else is measured a tile at a time.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from gpuclust.backends import select_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.families.radius import NO_LABEL, RadiusIndex, Reach, radius_kernels
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.graphs.sparse import Matrix, from_edges
from gpuclust.graphs.sparse_radius import SparseRadiusIndex
from gpuclust.host.progress import Progress, steps
from gpuclust.host.types import Float64s, Int32s, Int64s, Labels, Mask
from gpuclust.neighbors.distances import use_metric_backend
from gpuclust.neighbors.scipy_metrics import ScipyMetric
from gpuclust.neighbors.search import search_terms
from gpuclust.rows.features import AnyPoints, Features, as_features, feature_cost, widened
from gpuclust.rows.inputs import check_node_count, check_shape, is_sparse

TILE_ROWS, TILE_COLUMNS = 256, 4096  # a callable takes a few seconds for these
ROW_BYTES = 64  # beside the tree


def open_rows(X: Matrix, metric: Metric | ScipyMetric | None) -> Features:
    """Do as `as_features`, but keep a sparse table of distances: what it lacks is not zero."""
    if is_sparse(X) and metric is None:
        check_shape(X.shape, "X")
        return X
    rows = as_features(X, metric)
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


class TiledIndex:
    """A `RadiusIndex` over ``block(rows, columns)``, which gives float64 distances by slices.

    The table has a row for each query. `roots` takes it to be symmetric.
    """

    def __init__(
        self,
        backend: Backend,
        block: Callable[[slice, slice], Float64s],
        shape: tuple[int, int],
        radius: float,
    ) -> None:
        self._backend, self._block, self._shape, self._radius = backend, block, shape, radius

    def _tiles(
        self, stage: str, is_needed: Callable[[slice, slice], object]
    ) -> Iterator[tuple[slice, slice, Mask]]:
        """Yield which pairs are in reach, for each tile that is still needed at its turn."""
        m, n = self._shape
        for top in steps(range(0, m, TILE_ROWS), stage):
            for left in range(0, n, TILE_COLUMNS):
                rows = slice(top, min(top + TILE_ROWS, m))
                columns = slice(left, min(left + TILE_COLUMNS, n))
                if is_needed(rows, columns):
                    yield rows, columns, self._block(rows, columns) <= self._radius

    def counts(self, enough: int, weights: Int64s | None = None) -> Int64s:
        xp = self._backend.xp
        totals = xp.zeros(self._shape[0], np.int64)
        for rows, columns, hits in self._tiles("counting", lambda r, _: totals[r].min() < enough):
            found = hits if weights is None else hits * weights[None, columns]
            totals[rows] += xp.sum(found, axis=1, dtype=np.int64)
        return xp.minimum(totals, enough)

    def roots(self, is_core: Mask) -> Int32s:
        backend, xp, n = self._backend, self._backend.xp, len(is_core)
        roots = xp.arange(n, dtype=np.int32)

        def apart(rows: slice, columns: slice) -> Mask:
            are_core = is_core[rows, None] & is_core[None, columns]
            return are_core & (roots[rows, None] != roots[None, columns])

        for rows, columns, hits in self._tiles(
            "linking", lambda r, c: c.start < r.stop and apart(r, c).any()
        ):
            while (hits := hits & apart(rows, columns)).any():  # each turn halves the sets
                down, across = xp.flatnonzero(hits.any(axis=1)), xp.flatnonzero(hits.any(axis=0))
                firsts = xp.concatenate([down, hits.argmax(axis=0)[across]])
                seconds = xp.concatenate([hits.argmax(axis=1)[down], across])
                ends = roots[rows][firsts], roots[columns][seconds]
                links = from_edges(backend, *ends, xp.ones(len(firsts)), (n, n))
                roots = backend.component_roots(links)[roots]
        return xp.where(is_core, roots, np.int32(NO_LABEL))

    def least_labels(self, labels: Labels, asks: Mask) -> Labels:
        xp, none = self._backend.xp, np.int32(NO_LABEL)
        found = xp.where(asks, none, np.int32(-1))
        for rows, columns, hits in self._tiles(
            "labelling", lambda r, c: found[r].max() > labels[c].min()
        ):
            least = xp.where(hits, labels[None, columns], none).min(axis=1)
            found[rows] = xp.minimum(found[rows], least)
        return xp.where(asks, found, none)

    def columns(self, indptr: Int64s) -> Int32s:
        xp = self._backend.xp
        out, cursors = xp.empty(int(indptr[-1]), np.int32), indptr[:-1].copy()
        for rows, columns, hits in self._tiles("listing", lambda *_: True):
            (down, across), counts = xp.nonzero(hits), xp.sum(hits, axis=1, dtype=np.int64)
            cursors[rows] += counts
            places = (cursors[rows] - xp.cumsum(counts))[down] + xp.arange(len(down))
            out[places] = (across + columns.start).astype(np.int32)
        return out
