"""Nearest neighbours: exact ones, or a stated share of them."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from gpuclust.backends import deliver, moves_to_cpu
from gpuclust.backends.base import Backend
from gpuclust.backends.neighbors import LONG_LIST, Neighbors, Query, tree_is_cheaper
from gpuclust.backends.records import FLOAT64, Metric, Norm, Points
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.progress import Progress
from gpuclust.host.types import Floats, Indices
from gpuclust.neighbors.distances import prepare_pair, resolve_metric, use_metric_backend
from gpuclust.neighbors.duplicates import Copies, find_copies
from gpuclust.neighbors.least import blockwise_neighbors, table_neighbors
from gpuclust.neighbors.nndescent import approximate_neighbors, descent_is_cheaper
from gpuclust.neighbors.precomputed import check_distances
from gpuclust.neighbors.recall import MeasuredNeighbors, RecallSample, recall_of, required_recall
from gpuclust.neighbors.scipy_metrics import MetricLike, ScipyMetric, ScipyTable
from gpuclust.rows.features import AnyPoints, Features, as_features, feature_cost, take_rows
from gpuclust.rows.inputs import check_node_count, require_memory
from gpuclust.rows.random import row_uniforms

# What an index costs, in cells of a table of distances: for each row, for each neighbour of a
# query, and for each pair of its neighbours.
BUILD_COST, NEIGHBOR_COST, LIST_COST = 24, 2, 1 / 2000


def search_terms(n_queries: int, n_rows: int, n_features: int) -> float:
    """Estimate what a search costs the CPU, in the distance terms of `use_backend`."""
    return n_queries * min(float(n_rows) * n_features, 5000 * 1.4 ** min(n_features, 100))


def find_neighbors(
    backend: Backend, points: AnyPoints, metric: Metric, k: int, queries: AnyPoints | None = None
) -> Neighbors:
    """Return each query's `k` nearest rows, or without `queries` each row's nearest others."""
    n, asking = len(points), points if queries is None else queries
    if not k or len(asking) * (n - k * (NEIGHBOR_COST + LIST_COST * k)) <= BUILD_COST * n:
        return blockwise_neighbors(
            backend,
            lambda rows, columns: backend.distances(
                take_rows(backend, asking, rows), take_rows(backend, points, columns), metric
            ),
            (len(asking), n),
            points.dtype,
            k,
            skip_self=queries is None,
        )
    # Equal rows cost a tree nothing, but a screen and Minkowski's bounds cannot tell them apart.
    has_tree = isinstance(points, Points) and tree_is_cheaper(n, points.n_features, k)
    if has_tree and metric.norm != Norm.MINKOWSKI:
        return backend.search_index(points, metric).neighbors(queries, k)
    return _search_without(backend, points, metric, k, queries, _surplus_copies(backend, points, k))


def neighbors_at_recall(
    backend: Backend, points: AnyPoints, metric: Metric, k: int, recall: float | str | None
) -> MeasuredNeighbors:
    """Return each row's `k` nearest others, at least a share `recall` of them the true ones.

    `recall` is the user's: None, ``"auto"`` or a number. Distances are always the defining ones,
    in (distance, index) order. The result's own `recall` is 1 if the search was exact.
    """
    wanted = required_recall(recall, len(points))
    if not (isinstance(points, Points) and descent_is_cheaper(points, metric, k, wanted)):
        return MeasuredNeighbors.of(find_neighbors(backend, points, metric, k))
    surplus = _surplus_copies(backend, points, k + 1)  # a sampled row finds itself too

    def kth_distances(rows: Indices) -> Floats:
        found = _search_without(backend, points, metric, k + 1, points[rows], surplus)
        return found.distances[:, k]

    sample = RecallSample(backend, len(points), kth_distances)
    found = approximate_neighbors(backend, points, metric, k, wanted, sample, surplus)
    return found or MeasuredNeighbors.of(_search_without(backend, points, metric, k, None, surplus))


def _search_without(
    backend: Backend,
    points: AnyPoints,
    metric: Metric,
    k: int,
    queries: AnyPoints | None,
    surplus: Copies,
) -> Neighbors:
    """Search exactly, and leave the `surplus` copies out of the index if there are many."""
    xp, n = backend.xp, len(points)
    if len(surplus.rows) <= n // 200:
        return _search_within_limits(backend, points, metric, k, queries)
    is_kept = xp.ones(n, bool)
    is_kept[surplus.rows] = False
    kept, places = xp.flatnonzero(is_kept), xp.cumsum(is_kept) - 1
    places[surplus.rows] = places[surplus.originals]
    distinct = take_rows(backend, points, kept)
    distances, indices = _search_within_limits(backend, distinct, metric, k, queries)
    answers = places if queries is None else slice(None)
    return Neighbors(distances[answers], kept.astype(np.int32)[indices[answers]])


def _search_within_limits(
    backend: Backend, points: AnyPoints, metric: Metric, k: int, queries: AnyPoints | None
) -> Neighbors:
    """Search an index, after a sample of the rows has shown how far a long list will reach.

    Otherwise about ``k · ln(n / k)`` rows enter each list only to be pushed out again. The few
    queries whose limit proves too tight are searched again without one.
    """
    xp, n, index = backend.xp, len(points), backend.search_index(points, metric)
    if k < LONG_LIST or not isinstance(points, Points) or isinstance(queries, SparsePoints):
        return index.neighbors(queries, k)
    expected = min(k / 16, LONG_LIST / 2)  # of a query's neighbours are in the sample
    sample = points[xp.flatnonzero(row_uniforms(xp, 0, 0, n) < expected / k)]
    rank = int(expected + 3 * math.sqrt(expected)) + 3
    if len(sample) < rank:
        return index.neighbors(queries, k)
    nearest = find_neighbors(backend, sample, metric, rank, points if queries is None else queries)
    found = index.search(Query(k, queries, limits=xp.ascontiguousarray(nearest.distances[:, -1])))
    short = xp.flatnonzero((found.indices[:, -1] < 0) | (found.indices[:, -1] >= n))
    found.distances[short], found.indices[short] = index.search(Query(k, queries, short))
    return found


def _surplus_copies(backend: Backend, points: AnyPoints, k: int) -> Copies:
    """Return the copies of a row after its k-th, each with that k-th copy as its original.

    Ties go to the lower index, so they are nobody's neighbours. The k-th copy has k equal rows
    before it, so its neighbours are theirs too.
    """
    xp, (rows, originals) = backend.xp, find_copies(backend, points)
    surplus = xp.flatnonzero(originals[k:] == originals[: max(len(rows) - k, 0)]) + k
    if not len(surplus):
        return Copies(surplus, surplus)
    starts = xp.concatenate([xp.ones(1, bool), originals[1:] != originals[:-1]])
    run_starts = xp.flatnonzero(starts)[xp.cumsum(starts) - 1]
    return Copies(rows[surplus], rows[run_starts[surplus] + (k - 1)])


def search_input(
    backend: Backend,
    X: Features,
    queries: Features | None,
    metric: Metric | ScipyMetric | None,
    k: int,
    recall: float | str | None = None,
) -> Neighbors:
    """Check `as_features` input and find its neighbours. Without a metric, it holds distances."""
    required_recall(recall, X.shape[0])
    if isinstance(metric, ScipyMetric):
        sets = (X, None, ("X", "X")) if queries is None else (queries, X, ("queries", "X"))
        table = ScipyTable(metric, *sets)
        return blockwise_neighbors(backend, table.block, table.shape, FLOAT64, k, queries is None)
    if metric is not None:
        points, asking = prepare_pair(backend, X, queries, metric, "queries")
        if queries is None:
            return neighbors_at_recall(backend, points, metric, k, recall)
        return find_neighbors(backend, points, metric, k, asking)
    if queries is None:
        return table_neighbors(backend, check_distances(backend, X), k, skip_self=True)
    if queries.shape[1] != len(X):
        raise ValueError(
            f"precomputed queries need a column for each of the {len(X)} rows of X, "
            f"but have {queries.shape[1]}"
        )
    given = check_distances(backend, queries, "queries", square=False)
    return table_neighbors(backend, given, k, skip_self=False)


def check_neighbor_count(n_neighbors: int, n_rows: int, skip_self: bool) -> int:
    if not isinstance(n_neighbors, Integral) or isinstance(n_neighbors, bool) or n_neighbors < 1:
        raise ValueError(f"n_neighbors must be a whole number of at least 1, not {n_neighbors!r}")
    if int(n_neighbors) > n_rows - skip_self:
        others = f", so each has only {n_rows - 1} others" if skip_self else ""
        raise ValueError(f"n_neighbors is {n_neighbors}, but X has {n_rows} rows{others}")
    return int(n_neighbors)


@contextlib.contextmanager
def searching(
    device: str,
    X: Features,
    n_queries: int,
    k: int,
    metric: Metric | ScipyMetric | None,
    edge_bytes: int,
) -> Iterator[Backend]:
    """Open the back end and the progress bar for a search.

    Its result takes `edge_bytes` for each neighbour.
    """
    check_node_count(max(n := X.shape[0], n_queries))
    n_pairs, terms = n_queries * n, search_terms(n_queries, n, feature_cost(X))
    n_bytes = n_queries * k * edge_bytes
    with use_metric_backend(device, X, metric, n_pairs, terms, n_bytes) as backend, Progress():
        what = f"finding {k:,} neighbours for each of {n_queries:,} rows"
        require_memory(backend, n_bytes, what, "ask for fewer")
        yield backend


@moves_to_cpu
def nearest_neighbors(
    X: ArrayLike,
    n_neighbors: int = 5,
    queries: ArrayLike | None = None,
    *,
    metric: MetricLike = "euclidean",
    p: float | None = None,
    metric_params: Mapping[str, object] | None = None,
    recall: float | str | None = None,
    device: str = "auto",
) -> MeasuredNeighbors:
    """The nearest rows of `X`, to each of its other rows or to each of the `queries`.

    The exact answer is the start of a stable sort of `pairwise_distances`: nearest first, and ties
    to the lower index. A duplicate of a row is its neighbour, but the row itself is not.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features); square if precomputed
    n_neighbors : int
    queries : array of shape (n_queries, n_features), or (n_queries, n_samples) if precomputed
    metric : str or callable
        A distance that `pairwise_distances` knows, or ``precomputed``.
    p : float, default 2
        Minkowski's exponent.
    metric_params : dict, optional
        For a metric that SciPy runs, such as ``w``, ``V`` or ``VI``.
    recall : float or "auto", optional
        Accept an approximate answer that holds at least this share of the true neighbours, if that
        is faster. It is as repeatable as the exact one. ``"auto"`` is exact up to 20,000 rows, and
        0.95 above. A search for `queries` is always exact.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Returns
    -------
    distances : array of shape (n_queries, n_neighbors), in the working precision
    indices : int32 array of the same shape
        The pair also has the attribute ``recall``: the share that was measured, or 1 if exact.

    Examples
    --------
    >>> distances, indices = nearest_neighbors([[0], [1], [5], [3]], 2)
    >>> indices.tolist(), distances[0].tolist()
    ([[1, 3], [0, 3], [3, 1], [1, 2]], [1.0, 3.0])
    """
    X = as_features(X, parsed := resolve_metric(metric, p, metric_params))
    queries = None if queries is None else as_features(queries, parsed, "queries")
    k = check_neighbor_count(n_neighbors, X.shape[0], skip_self=queries is None)
    n_queries = (X if queries is None else queries).shape[0]
    with searching(device, X, n_queries, k, parsed, 12) as backend:
        found = search_input(backend, X, queries, parsed, k, recall)
        delivered = Neighbors(*(deliver(backend, part, X) for part in found))
        return MeasuredNeighbors.of(delivered, recall_of(found))
