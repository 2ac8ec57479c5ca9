"""`linkage`: the whole tree of agglomerative clustering, as SciPy's linkage matrix."""

from typing import Any

import numpy as np

from gpuclust.backends import cpu_backend, deliver, moves_to_cpu, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.families.linkage import Link
from gpuclust.backends.neighbors import tree_rows
from gpuclust.backends.records import FLOAT32, FLOAT64, Array, Metric
from gpuclust.estimator import check_option
from gpuclust.hierarchy.connected import connected_linkage
from gpuclust.hierarchy.features import feature_merges
from gpuclust.hierarchy.leaves import check_leaf_count, order_leaves
from gpuclust.hierarchy.matrix import check_matrix, matrix_merges, matrix_rows
from gpuclust.hierarchy.merges import linkage_matrix
from gpuclust.hierarchy.pairs import pairs_of
from gpuclust.host.progress import Progress
from gpuclust.neighbors.distances import EUCLIDEAN, METRIC_NAMES, parse_metric
from gpuclust.neighbors.precomputed import looks_like_distances
from gpuclust.rows.inputs import as_array, as_matrix, check_scale, prepare

LINKS = {
    "ward": Link.WARD,
    "average": Link.AVERAGE,
    "complete": Link.COMPLETE,
    "single": Link.SINGLE,
}
SEARCHES_PER_ROW = 40  # a row's rounds take as long as measuring `tree_rows` this many times


def linkage(
    X: Any,
    method: str = "single",
    metric: str | None = None,
    optimal_ordering: bool = False,
    *,
    p: float | None = None,
    connectivity: Any = None,
    verbose: bool = False,
    device: str = "auto",
) -> Array:
    """Merge the two closest clusters until one is left, and return the tree.

    Parameters
    ----------
    X : array of shape (n_samples, n_features), (n_samples, n_samples) or (n_pairs,)
        Features, a square matrix of distances, or a condensed one as from SciPy's ``pdist``.
    method : {"single", "ward", "average", "complete"}
        Ward needs Euclidean distances; a matrix is taken to hold them.
    metric : str, optional
        A metric of `pairwise_distances`, or ``"precomputed"`` for a square matrix. The default is
        Euclidean, but a square, symmetric table with a zero diagonal needs the metric stated.
    optimal_ordering : bool
        Let SciPy turn the branches so that neighbouring leaves are close. That needs all
        distances, and up to cubic time.
    p : float, default 2
        Minkowski's exponent, at least 1.
    connectivity : sparse matrix, array or callable, optional
        A graph over the rows. Only clusters that it links may merge; its pieces are joined last.
    verbose : bool
        Show progress at once, and not only on a terminal after two seconds.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Returns
    -------
    float64 array of shape (n_samples - 1, 4)
        Row i holds the two clusters that form cluster ``n_samples + i``, its height and its size.

    Examples
    --------
    >>> linkage([[0], [1], [5]], "average")
    array([[0. , 1. , 1. , 2. ],
           [2. , 3. , 4.5, 3. ]])
    """
    check_option("method", method, LINKS)
    data = as_array(X)
    parsed = check_metric(method, "euclidean" if metric is None else metric, p)
    if data.ndim == 1:
        parsed = None
    else:
        data = as_matrix(data)
    if metric is None and parsed is not None and is_distance_table(data):
        raise ValueError(
            "X is square and symmetric with a zero diagonal, like a matrix of distances; pass "
            "metric='precomputed' if it is one, or metric='euclidean' if its rows are features"
        )
    if optimal_ordering:
        if connectivity is not None:
            raise ValueError("optimal_ordering cannot be combined with connectivity")
        check_leaf_count(matrix_rows(data))
    tree, *_ = build_tree(data, method, parsed, connectivity, verbose, device)
    if optimal_ordering:
        tree = order_leaves(tree, data, parsed)
    return deliver(cpu_backend(), tree, data)


def check_metric(method: str, metric: str, p: float | None) -> Metric | None:
    """The metric of features, or None for a matrix of distances."""
    check_option("metric", metric, (*METRIC_NAMES, "precomputed"))
    if p is not None and metric != "minkowski":
        raise ValueError(f"p goes with metric='minkowski', but metric={metric!r}")
    parsed = None if metric == "precomputed" else parse_metric(metric, p)
    if method == "ward" and parsed not in (None, EUCLIDEAN):
        raise ValueError(
            f"Ward can only work with euclidean distances, but metric={metric!r}; "
            "average, complete and single linkage take any metric"
        )
    return parsed


@moves_to_cpu
def is_distance_table(matrix: Array) -> bool:
    """Signs do not count: rounding leaves small negative entries in many such tables."""
    if matrix.shape[0] != matrix.shape[1]:
        return False
    with use_backend("auto", matrix) as backend:
        return looks_like_distances(backend, backend.xp.abs(backend.to_device(matrix)))


@moves_to_cpu
def build_tree(
    data: Array, method: str, metric: Metric | None, connectivity: Any, verbose: bool, device: str
) -> tuple[np.ndarray, str, int]:
    """Return the linkage matrix on the host, its back end's name, and the graph's components."""
    n = matrix_rows(data)
    if n < 2:
        raise ValueError(f"X has {n} sample(s), but a tree needs at least 2")
    is_sequential = metric is None or connectivity is not None
    terms = 0 if is_sequential else data.size * min(n, SEARCHES_PER_ROW * tree_rows(data.shape[-1]))
    n_bytes = 32 * data.size + 128 * n + 2**28
    least = FLOAT32 if method == "single" else FLOAT64
    with use_backend(device, data, terms, n_bytes, least) as backend, Progress(verbose):
        if metric is None:
            checked = check_matrix(backend, data)
        else:
            checked, magnitudes = prepare(backend, data, metric)
            check_scale(magnitudes)

        def unconstrained(rows: np.ndarray) -> np.ndarray:
            if metric is not None:
                return _free_tree(backend, checked[backend.to_device(rows)], method, metric)
            table = pairs_of(backend, checked, None).table(rows, rows)
            return _free_tree(backend, table, method, None)

        if connectivity is None:
            tree, n_components = _free_tree(backend, checked, method, metric), 1
        else:
            given = connectivity, data, unconstrained
            tree, n_components = connected_linkage(backend, checked, method, metric, *given)
    return tree, backend.name, n_components


def _free_tree(backend: Backend, checked: Any, method: str, metric: Metric | None) -> np.ndarray:
    """From `Points` and their metric; or with None, from a matrix of distances."""
    if metric is None:
        return linkage_matrix(matrix_merges(backend.to_host(checked), LINKS[method]))
    return linkage_matrix(feature_merges(backend, checked, LINKS[method], metric))
