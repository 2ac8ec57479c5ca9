"""The graph that links each row to its nearest neighbours."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from gpuclust.backends import moves_to_cpu
from gpuclust.backends.base import Backend
from gpuclust.backends.neighbors import Merge, Neighbors
from gpuclust.backends.records import FLOAT64, Graph, Points
from gpuclust.estimator import check_option
from gpuclust.graphs.sparse import to_sparse
from gpuclust.graphs.width import default_width
from gpuclust.host import threads
from gpuclust.host.types import Float64s
from gpuclust.neighbors.distances import gaussian_metric, resolve_metric
from gpuclust.neighbors.recall import recall_of
from gpuclust.neighbors.scipy_metrics import MetricLike
from gpuclust.neighbors.search import check_neighbor_count, search_input, searching
from gpuclust.rows.features import as_features, as_float64
from gpuclust.rows.inputs import Sparse

MODES = ("connectivity", "distance", "gaussian")
SYMMETRIES = ("directed", "symmetric", "mutual")


@moves_to_cpu
def kneighbors_graph(
    X: ArrayLike,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float | None = 2,
    metric_params: Mapping[str, object] | None = None,
    include_self: bool | str = False,
    symmetry: str = "directed",
    gamma: float | str = "auto",
    recall: float | str | None = None,
    n_jobs: int | None = None,
    device: str = "auto",
) -> Sparse:
    """The graph that links each row to its nearest neighbours.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features); square if precomputed
    n_neighbors : int
    mode : {"connectivity", "distance", "gaussian"}
        An edge weighs 1, its distance d, or ``exp(-gamma · d²)``. Edges of weight zero are stored.
    metric, p, metric_params, recall
        As for `nearest_neighbors`.
    include_self : bool or "auto"
        Whether a row is the first of its own `n_neighbors`. ``"auto"``: only for connectivity.
    symmetry : {"directed", "symmetric", "mutual"}
        Link i to j if j is a neighbour of i; if either is of the other; or if both are.
    gamma : float or "auto"
        ``"auto"`` is the default of `SpectralClustering`, which comes from the data.
    n_jobs : int, optional
        The most threads to use.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Returns
    -------
    float64 CSR array of shape (n_samples, n_samples): SciPy's, or CuPy's for input on a GPU
        Its attribute ``recall`` is that of the search.

    Examples
    --------
    >>> kneighbors_graph([[0], [3], [1]], 1, mode="distance", symmetry="symmetric").toarray()
    array([[0., 0., 1.],
           [0., 0., 2.],
           [1., 2., 0.]])
    """
    check_option("mode", mode, MODES)
    check_option("symmetry", symmetry, SYMMETRIES)
    if include_self not in (False, True, "auto"):
        raise ValueError(f"include_self must be True, False or 'auto', not {include_self!r}")
    if gamma != "auto":
        if mode != "gaussian":
            raise ValueError(f"gamma goes with mode='gaussian', but mode={mode!r}")
        gaussian_metric(gamma)  # type: ignore[arg-type]
    X = as_features(X, parsed := resolve_metric(metric, None if p == 2 else p, metric_params))
    has_self = mode == "connectivity" if include_self == "auto" else bool(include_self)
    k = check_neighbor_count(n_neighbors, X.shape[0], skip_self=not has_self)
    with searching(device, X, X.shape[0], k, parsed, 48) as backend, threads.limited(n_jobs):
        found = search_input(backend, X, None, parsed, k - has_self, recall)
        measured = recall_of(found)
        found = _with_self(backend, found) if has_self else found
        weights = None if mode == "distance" else backend.xp.ones(found.indices.shape, np.float64)
        if mode == "gaussian":
            is_default = gamma == "auto"
            scale = 1 / default_width(backend, X, parsed) if is_default else math.sqrt(float(gamma))
            weights = _gaussian_weights(backend, found, scale, has_self)
        graph = neighbor_graph(backend, found, X.shape[0], weights)
        del found, weights
        if symmetry != "directed":
            graph = backend.symmetrized(
                graph, Merge.MUTUAL if symmetry == "mutual" else Merge.UNION
            )
        matrix = to_sparse(backend, graph, X)
    vars(matrix)["recall"] = measured
    return matrix


def _gaussian_weights(backend: Backend, found: Neighbors, scale: float, has_self: bool) -> Float64s:
    xp, distances = backend.xp, backend.read(Points(found.distances, FLOAT64))
    scaled = distances * scale
    scaled = xp.minimum(scaled, 100.0)  # far past underflow, and its square cannot overflow
    weights = backend.elementary("exp", -(scaled * scaled))
    others = weights[:, int(has_self) :]
    if others.size and not others.any():
        raise ValueError(
            f"with gamma={scale * scale:g} every similarity underflows to zero, since the nearest "
            f"rows are {float(distances[:, int(has_self)].min()):g} apart; lower it, or use 'auto'"
        )
    return weights


def _with_self(backend: Backend, found: Neighbors) -> Neighbors:
    """Each row's neighbours after the row itself."""
    xp, n = backend.xp, len(found.indices)
    firsts = xp.zeros((n, 1), found.distances.dtype), xp.arange(n, dtype=np.int32)[:, None]
    return Neighbors(*(xp.concatenate(pair, axis=1) for pair in zip(firsts, found, strict=True)))


def neighbor_graph(
    backend: Backend, found: Neighbors, n_columns: int, weights: Float64s | None
) -> Graph:
    """An edge to each neighbour, which weighs its distance unless there are `weights`."""
    xp, (m, k) = backend.xp, found.indices.shape
    values = found.distances if weights is None else weights
    columns, moved = xp.empty((m, k), np.int32), xp.empty((m, k), values.dtype)

    def sort(rows: slice) -> None:  # by keys that hold a neighbour above its place in the lists
        keys = found.indices[rows].astype(np.int64)
        keys <<= 32
        keys |= xp.arange(k)
        keys = xp.sort(keys, axis=1)
        columns[rows] = keys >> 32
        keys &= 2**32 - 1
        keys += xp.arange(len(keys))[:, None] * k
        moved[rows] = xp.take(values[rows].reshape(-1), keys)

    threads.by_rows(sort, columns, 40 * k)
    indptr = xp.arange(m + 1, dtype=np.int64) * k
    return Graph(indptr, columns.reshape(-1), as_float64(backend, moved.reshape(-1)), n_columns)
