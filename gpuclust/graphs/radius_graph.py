"""The graph that links each row to all others within a radius."""

from collections.abc import Mapping

import numpy as np

from gpuclust.backends import moves_to_cpu
from gpuclust.backends.base import Backend
from gpuclust.backends.families.radius import RadiusIndex
from gpuclust.backends.records import FLOAT64, Graph, Metric, Points
from gpuclust.estimator import check_number, check_option
from gpuclust.graphs.radius import open_rows, points_index, searching_within
from gpuclust.graphs.sparse import (
    BLOCK_CELLS,
    Matrix,
    as_distance_graph,
    edge_rows,
    from_edges,
    keep_edges,
    to_sparse,
    without_loops,
)
from gpuclust.host import threads
from gpuclust.host.types import Int64s
from gpuclust.neighbors.distances import prepare_pair, resolve_metric
from gpuclust.neighbors.precomputed import check_distances
from gpuclust.neighbors.scipy_metrics import MetricLike, ScipyMetric, ScipyTable
from gpuclust.rows.features import Features, widened
from gpuclust.rows.inputs import Sparse, is_sparse, require_memory

EDGE_BYTES = 40  # at the peak, while the edges are sorted and measured


@moves_to_cpu
def radius_neighbors_graph(
    X: Matrix,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float | None = 2,
    metric_params: Mapping[str, object] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    device: str = "auto",
) -> Sparse:
    """The graph that links each row to all rows within a radius.

    The edges are counted first, so a graph too large for memory is refused before it is built.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features); square if precomputed
    radius : float
        Inclusive. Distances are compared with it in float64.
    mode : {"connectivity", "distance"}
        An edge weighs 1, or its distance. Edges of weight zero are stored.
    metric, p, metric_params
        As for `nearest_neighbors`.
    include_self : bool or "auto"
        Whether each row is linked to itself. ``"auto"``: only for connectivity.
    n_jobs : int, optional
        The most threads to use.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Returns
    -------
    float64 CSR array of shape (n_samples, n_samples): SciPy's, or CuPy's for input on a GPU

    Examples
    --------
    >>> radius_neighbors_graph([[0], [3], [1]], 2, mode="distance").toarray()
    array([[0., 0., 1.],
           [0., 0., 2.],
           [1., 2., 0.]])
    """
    check_option("mode", mode, ("connectivity", "distance"))
    if include_self not in (False, True, "auto"):
        raise ValueError(f"include_self must be True, False or 'auto', not {include_self!r}")
    has_self = mode == "connectivity" if include_self == "auto" else bool(include_self)
    parsed = resolve_metric(metric, None if p == 2 else p, metric_params)
    radius, rows = check_number("radius", radius), open_rows(X, parsed)
    with searching_within(device, rows, rows.shape[0], parsed) as backend, threads.limited(n_jobs):
        if isinstance(parsed, Metric):
            points = prepare_pair(backend, rows, None, parsed)[0]
            index = points_index(backend, points, parsed, radius)
            graph = _links(backend, index, len(points), has_self)
            if mode == "distance":
                ends = edge_rows(backend, graph).astype(np.int64), graph.indices.astype(np.int64)
                lengths = backend.paired_distances(widened(backend, points), *ends, parsed)
                graph = graph._replace(weights=lengths)
        elif is_sparse(rows):
            graph = _pruned(backend, as_distance_graph(backend, rows), radius, has_self)
        else:
            graph = _from_table(backend, rows, parsed, radius, has_self)
        if mode == "connectivity":
            graph.weights.fill(1)
        return to_sparse(backend, graph, rows)


def _require_room(backend: Backend, n_edges: int, is_complete: bool = True) -> None:
    what = f"a graph of {'' if is_complete else 'at least '}{n_edges:,} edges"
    advice = "lower the radius, or use kneighbors_graph (DBSCAN needs neither)"
    require_memory(backend, n_edges * EDGE_BYTES, what, advice)


def _row_starts(backend: Backend, index: RadiusIndex, n: int) -> Int64s:
    """Count the edges, or refuse them. No pass counts many more than memory could hold."""
    xp, enough = backend.xp, 2 * backend.free_memory() // (EDGE_BYTES * n) + 2
    while True:
        counts = index.counts(enough)
        indptr = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(counts)])
        size, is_complete = int(indptr[-1]), int(counts.max()) < enough
        _require_room(backend, size, is_complete)
        if is_complete:
            return indptr
        enough *= 8


def _links(backend: Backend, index: RadiusIndex, n: int, has_self: bool) -> Graph:
    """Return the edges in order, with room for their weights."""
    xp, indptr = backend.xp, _row_starts(backend, index, n)
    graph = Graph(indptr, index.columns(indptr), xp.empty(0), n)
    rows = edge_rows(backend, graph)
    cells = rows.astype(np.int64) << 32 | graph.indices
    if not has_self:
        cells = cells[rows != graph.indices]
    cells = xp.sort(cells)
    indptr = xp.searchsorted(cells, xp.arange(n + 1, dtype=np.int64) << 32).astype(np.int64)
    return Graph(indptr, (cells & (2**32 - 1)).astype(np.int32), xp.empty(len(cells)), n)


def _from_table(
    backend: Backend, X: Features, metric: ScipyMetric | None, radius: float, has_self: bool
) -> Graph:
    """Return the graph of distances of a table, which is given or small enough for SciPy."""
    if metric is None:
        table = check_distances(backend, X, symmetric=False).data
    else:
        table = ScipyTable(metric, X).whole()
    xp, n, step = backend.xp, len(table), max(BLOCK_CELLS // len(table), 1)
    is_near = xp.empty(table.shape, bool)
    for rows in (slice(start, start + step) for start in range(0, n, step)):
        is_near[rows] = backend.read(Points(table[rows], FLOAT64)) <= radius
    is_near[xp.arange(n), xp.arange(n)] &= has_self
    _require_room(backend, int(xp.sum(is_near, dtype=np.int64)))
    down, across = xp.nonzero(is_near)
    return from_edges(backend, down, across, table[is_near], (n, n))


def _pruned(backend: Backend, given: Graph, radius: float, has_self: bool) -> Graph:
    xp, n = backend.xp, given.n_rows
    graph = without_loops(backend, keep_edges(backend, given, given.weights <= radius))
    if not has_self:
        return graph
    loops = xp.arange(n, dtype=np.int32), xp.arange(n, dtype=np.int32), xp.zeros(n)
    edges = zip((edge_rows(backend, graph), graph.indices, graph.weights), loops, strict=True)
    rows, columns, weights = map(xp.concatenate, edges)
    return from_edges(backend, rows, columns, weights, (n, n))
