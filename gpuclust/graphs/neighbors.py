"""Exact nearest neighbours, and the graphs that they make."""

import contextlib
import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from gpuclust.backends import deliver, moves_to_cpu, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.neighbors import FEW_FEATURES, Neighbors
from gpuclust.backends.records import FLOAT64, Array, Graph, Metric, Norm, Points
from gpuclust.graphs.distances import gaussian_metric, parse_metric, prepare_pair
from gpuclust.graphs.duplicates import stand_ins
from gpuclust.graphs.least import blockwise_neighbors, table_neighbors
from gpuclust.graphs.precomputed import check_distances
from gpuclust.graphs.sparse import check_node_count, symmetrize, to_sparse
from gpuclust.rows.inputs import as_matrix, require_memory

MODES = ("connectivity", "distance", "gaussian")
SYMMETRIES = ("directed", "symmetric", "mutual")

TREELESS_QUERIES = 24  # up to here, a row of distances each is cheaper than building an index
FEW_QUERIES = 256  # up to here, measuring equal rows is cheaper than finding them
LIST_COST = 20  # a search's sorted lists cost k² a query, which passes a table's row at k² = 20 n


def search_terms(n_queries: int, n_rows: int, n_features: int) -> float:
    """What a search costs the CPU, in the distance terms of `use_backend`: a rough guess."""
    return n_queries * min(float(n_rows) * n_features, 5000 * 1.4 ** min(n_features, 100))


def find_neighbors(
    backend: Backend, points: Points, metric: Metric, k: int, queries: Points | None = None
) -> Neighbors:
    """`SearchIndex.neighbors`, and other routes for the kinds of input that it is slow on."""
    xp, n, asking = backend.xp, len(points), points if queries is None else queries
    is_narrow = points.n_features <= FEW_FEATURES
    if (k > 32 and k * k > LIST_COST * n) or len(asking) <= TREELESS_QUERIES < n:
        return blockwise_neighbors(
            backend,
            lambda rows, columns: backend.distances(asking[rows], points[columns], metric),
            (len(asking), n),
            points.dtype,
            k,
            skip_self=queries is None,
        )
    tree_suffices = is_narrow and metric.norm != Norm.MINKOWSKI
    if tree_suffices or len(asking) <= FEW_QUERIES:
        return backend.search_index(points, metric).neighbors(queries, k)
    # The last copy that is kept has k others before it, so its answer suits the later ones too.
    chosen = stand_ins(backend, points, k + 1)
    is_kept = None if chosen is None else chosen == xp.arange(n)
    if is_kept is None or n - int(xp.count_nonzero(is_kept)) < n // 200:
        return backend.search_index(points, metric).neighbors(queries, k)
    kept = xp.flatnonzero(is_kept)
    distances, indices = backend.search_index(points[kept], metric).neighbors(queries, k)
    answers = slice(None) if queries is not None else (xp.cumsum(is_kept) - 1)[chosen]
    return Neighbors(distances[answers], kept.astype(np.int32)[indices[answers]])


def with_self(backend: Backend, found: Neighbors) -> Neighbors:
    """Each row's neighbours after the row itself."""
    xp, n = backend.xp, len(found.indices)
    firsts = xp.zeros((n, 1), found.distances.dtype), xp.arange(n, dtype=np.int32)[:, None]
    return Neighbors(*(xp.concatenate(pair, axis=1) for pair in zip(firsts, found, strict=True)))


def neighbor_graph(
    backend: Backend, found: Neighbors, n_columns: int, weights: Array | None = None
) -> Graph:
    """An edge to each neighbour, which weighs its distance unless there are `weights`."""
    xp, (m, k) = backend.xp, found.indices.shape
    keys = found.indices.astype(np.int64)  # a neighbour, above its place in the list
    keys <<= 32
    keys |= xp.arange(k)[None, :]
    keys = xp.sort(keys, axis=1)
    indices = (keys >> 32).astype(np.int32).reshape(-1)
    keys &= 2**32 - 1
    indptr = xp.arange(m + 1, dtype=np.int64) * k
    keys += indptr[:-1, None]
    values = (found.distances if weights is None else weights).reshape(-1)[keys.reshape(-1, 1)]
    if values.dtype != FLOAT64:
        values = backend.read(Points(values, FLOAT64))
    return Graph(indptr, indices, values.reshape(-1), n_columns)


def knn_graph(
    backend: Backend, points: Points, metric: Metric | None, k: int, include_self: bool = False
) -> Graph:
    """The directed graph of distances. Without a metric, `points` is a checked square table."""
    return neighbor_graph(
        backend, _own_neighbors(backend, points, metric, k, include_self), len(points)
    )


def _own_neighbors(
    backend: Backend, points: Points, metric: Metric | None, k: int, include_self: bool
) -> Neighbors:
    others, shape = k - include_self, (len(points), 0)
    if not others:
        found = Neighbors(backend.xp.empty(shape, points.dtype), backend.xp.empty(shape, np.int32))
    elif metric is None:
        found = table_neighbors(backend, points, others, skip_self=True)
    else:
        found = find_neighbors(backend, points, metric, others)
    return with_self(backend, found) if include_self else found


def check_neighbor_count(n_neighbors: Any, n_rows: int, skip_self: bool) -> int:
    if not isinstance(n_neighbors, Integral) or isinstance(n_neighbors, bool) or n_neighbors < 1:
        raise ValueError(f"n_neighbors must be a whole number of at least 1, not {n_neighbors!r}")
    if int(n_neighbors) > n_rows - skip_self:
        others = f", so each has only {n_rows - 1} others" if skip_self else ""
        raise ValueError(f"n_neighbors is {n_neighbors}, but X has {n_rows} rows{others}")
    return int(n_neighbors)


def metric_or_table(metric: str, p: float | None) -> Metric | None:
    """`parse_metric`, or None for ``"precomputed"``. A `p` that would be ignored is refused."""
    is_table = isinstance(metric, str) and metric == "precomputed"
    parsed = None if is_table else parse_metric(metric, p)
    if p not in (None, 2) and metric != "minkowski" and parsed != parse_metric("minkowski", p):
        raise ValueError(f"p={p!r} goes with metric='minkowski', but metric={metric!r}")
    return parsed


@contextlib.contextmanager
def _searching(
    device: str, X: Array, n_queries: int, k: int, metric: Metric | None, edge_bytes: int
) -> Iterator[Backend]:
    check_node_count(max(len(X), n_queries))
    terms = 0 if metric is None else search_terms(n_queries, *X.shape)
    n_bytes = n_queries * k * edge_bytes
    with use_backend(device, X, terms, extra_bytes=n_bytes) as backend:
        what = f"finding {k:,} neighbours for each of {n_queries:,} rows"
        require_memory(backend, n_bytes, what, "ask for fewer")
        yield backend


@moves_to_cpu
def nearest_neighbors(
    X: Any,
    n_neighbors: int = 5,
    queries: Any = None,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    device: str = "auto",
) -> Neighbors:
    """The exact nearest rows of `X`, to each of its other rows or to each of the `queries`.

    The answer is the start of a stable sort of `pairwise_distances`: nearest first, and ties to
    the lower index. A duplicate of a row is its neighbour, but the row itself is not.

    Parameters
    ----------
    X : array of shape (n_samples, n_features), or (n_samples, n_samples) if precomputed
    n_neighbors : int
    queries : array of shape (n_queries, n_features), or (n_queries, n_samples) if precomputed
    metric : str
        A distance that `pairwise_distances` knows, or ``precomputed``.
    p : float, default 2
        Minkowski's exponent.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Returns
    -------
    distances : array of shape (n_queries, n_neighbors), in the working precision
    indices : int32 array of the same shape

    Examples
    --------
    >>> distances, indices = nearest_neighbors([[0], [1], [5], [3]], 2)
    >>> indices.tolist(), distances[0].tolist()
    ([[1, 3], [0, 3], [3, 1], [1, 2]], [1.0, 3.0])
    """
    parsed, X = metric_or_table(metric, p), as_matrix(X)
    queries = None if queries is None else as_matrix(queries, "queries")
    k = check_neighbor_count(n_neighbors, len(X), skip_self=queries is None)
    with _searching(device, X, len(X if queries is None else queries), k, parsed, 12) as backend:
        if parsed is not None:
            points, asking = prepare_pair(backend, X, queries, parsed, "queries")
            found = find_neighbors(backend, points, parsed, k, None if queries is None else asking)
        elif queries is None:
            found = table_neighbors(backend, check_distances(backend, X), k, skip_self=True)
        elif queries.shape[1] == len(X):
            table = check_distances(backend, queries, "queries", square=False)
            found = table_neighbors(backend, table, k, skip_self=False)
        else:
            raise ValueError(
                f"precomputed queries need a column for each of the {len(X)} rows of X, "
                f"but have {queries.shape[1]}"
            )
        return Neighbors(*(deliver(backend, part, X) for part in found))


@moves_to_cpu
def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: str = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, float] | None = None,
    include_self: bool | str = False,
    symmetry: str = "directed",
    gamma: float | str = "auto",
    n_jobs: int | None = None,
    device: str = "auto",
) -> Any:
    """The graph that links each row to its exact nearest neighbours.

    Parameters
    ----------
    X : array of shape (n_samples, n_features), or (n_samples, n_samples) if precomputed
    n_neighbors : int
    mode : {"connectivity", "distance", "gaussian"}
        An edge weighs 1, its distance d, or ``exp(-gamma · d²)``. Edges of weight zero are stored.
    metric, p
        As for `nearest_neighbors`.
    metric_params : dict, optional
        May hold ``p``.
    include_self : bool or "auto"
        Whether a row is the first of its own `n_neighbors`. ``"auto"``: only for connectivity.
    symmetry : {"directed", "symmetric", "mutual"}
        Link i to j if j is a neighbour of i; if either is of the other; or if both are.
    gamma : float or "auto"
        ``"auto"`` is 1 / m², with m the median distance to the last neighbour, zeros left out.
    n_jobs : int, optional
        Has no effect; ``OMP_NUM_THREADS`` sets the threads.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Returns
    -------
    float64 CSR array of shape (n_samples, n_samples): SciPy's, or CuPy's for input on a GPU

    Examples
    --------
    >>> kneighbors_graph([[0], [3], [1]], 1, mode="distance", symmetry="symmetric").toarray()
    array([[0., 0., 1.],
           [0., 0., 2.],
           [1., 2., 0.]])
    """
    _check_choice("mode", mode, MODES)
    _check_choice("symmetry", symmetry, SYMMETRIES)
    _check_choice("include_self", include_self, (False, True, "auto"))
    if gamma != "auto":
        if mode != "gaussian":
            raise ValueError(f"gamma goes with mode='gaussian', but mode={mode!r}")
        gaussian_metric(gamma)  # type: ignore[arg-type]
    if set(metric_params or ()) - {"p"}:
        raise ValueError(f"metric_params may only hold p, not {metric_params!r}")
    parsed, X = metric_or_table(metric, (metric_params or {}).get("p", p)), as_matrix(X)
    has_self = mode == "connectivity" if include_self == "auto" else bool(include_self)
    k = check_neighbor_count(n_neighbors, len(X), skip_self=not has_self)
    with _searching(device, X, len(X), k, parsed, 48) as backend:
        if parsed is None:
            points = check_distances(backend, X)
        else:
            points, _ = prepare_pair(backend, X, None, parsed)
        found = _own_neighbors(backend, points, parsed, k, has_self)
        graph = neighbor_graph(
            backend, found, len(X), _weights(backend, found, mode, gamma, has_self)
        )
        del found
        if symmetry != "directed":
            graph = symmetrize(backend, graph, "mutual" if symmetry == "mutual" else "union")
        return to_sparse(backend, graph, X)


def _check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def _weights(
    backend: Backend, found: Neighbors, mode: str, gamma: float | str, has_self: bool
) -> Array | None:
    xp = backend.xp
    if mode != "gaussian":
        return xp.ones(found.indices.shape, np.float64) if mode == "connectivity" else None
    distances = backend.read(Points(found.distances, FLOAT64))
    if gamma == "auto":
        last = xp.sort(distances[:, -1][distances[:, -1] > 0])
        scaled = distances / (float(last[len(last) // 2]) if len(last) else 1.0)
    else:
        scaled = distances * math.sqrt(float(gamma))
    scaled = xp.minimum(scaled, 100.0)  # far past underflow, and its square cannot overflow
    weights = backend.elementary("exp", -(scaled * scaled))
    others = weights[:, int(has_self) :]
    if others.size and not others.any():
        raise ValueError(
            f"with gamma={gamma:g} every similarity underflows to zero, since the nearest rows "
            f"are {float(distances[:, int(has_self)].min()):g} apart; lower it, or use 'auto'"
        )
    return weights
