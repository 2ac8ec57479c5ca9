"""`linkage`: the whole tree of agglomerative clustering, as SciPy's linkage matrix."""

from collections.abc import Callable
from typing import TypeAlias

from numpy.typing import ArrayLike

from gpuclust.backends import cpu_backend, deliver, moves_to_cpu, use_backend
from gpuclust.backends.families.linkage import Link
from gpuclust.backends.neighbors import tree_rows
from gpuclust.backends.records import FLOAT32, FLOAT64, Metric
from gpuclust.estimator import check_option
from gpuclust.graphs.merges import linkage_matrix
from gpuclust.graphs.sparse import Matrix
from gpuclust.hierarchy import by_scipy
from gpuclust.hierarchy.connected import connected_linkage
from gpuclust.hierarchy.features import feature_merges, sparse_merges
from gpuclust.hierarchy.matrix import check_matrix, matrix_merges, matrix_rows
from gpuclust.host.progress import Progress
from gpuclust.host.types import Float64s, Numbers
from gpuclust.neighbors.distances import EUCLIDEAN, METRIC_NAMES, parse_metric
from gpuclust.neighbors.precomputed import looks_like_distances
from gpuclust.neighbors.scipy_metrics import (
    MOST_ROWS,
    SCIPY_NAMES,
    MetricLike,
    condensed_distances,
    is_scipy_metric,
)
from gpuclust.rows.features import Features, as_features, feature_cost, prepare_features
from gpuclust.rows.inputs import as_array, as_matrix, check_scale, is_sparse, prepare

Connectivity: TypeAlias = Matrix | Callable[[Numbers], Matrix] | None

LINKS = {
    "ward": Link.WARD,
    "average": Link.AVERAGE,
    "complete": Link.COMPLETE,
    "single": Link.SINGLE,
}
SEARCHES_PER_ROW = 40  # a row's rounds take as long as measuring `tree_rows` this many times


def linkage(
    X: ArrayLike,
    method: str = "single",
    metric: MetricLike | None = None,
    optimal_ordering: bool = False,
    *,
    p: float | None = None,
    connectivity: Connectivity = None,
    verbose: bool = False,
    device: str = "auto",
) -> Float64s:
    """Merge the two closest clusters until one is left, and return the tree.

    Parameters
    ----------
    X : array of shape (n_samples, n_features), (n_samples, n_samples) or (n_pairs,)
        Features, which may be sparse; a square matrix of distances; or a condensed one, as from
        SciPy's ``pdist``.
    method : {"single", "ward", "average", "complete", "weighted", "centroid", "median"}
        Ward, centroid and median need Euclidean distances; a matrix is taken to hold them. The
        last three run in SciPy, on up to 20,000 rows.
    metric : str or callable, optional
        A metric of `pairwise_distances`, or ``"precomputed"`` for a square matrix. The default is
        Euclidean, but a square, symmetric table with a zero diagonal needs the metric stated.
    optimal_ordering : bool
        Let SciPy turn the branches so that neighbouring leaves are close. That needs all
        distances, and up to cubic time.
    p : float, default 2
        Minkowski's exponent, at least 1.
    connectivity : sparse matrix, array or callable, optional
        A graph over the rows. Only clusters that it links may merge; its components join last.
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
    check_option("method", method, (*LINKS, *by_scipy.METHODS))
    parsed = check_metric(method, "euclidean" if metric is None else metric, p)
    data = X if is_sparse(X) else as_array(X)
    if data.ndim == 1 and not is_sparse(data):
        parsed = None
    else:
        is_plain = connectivity is None and not optimal_ordering
        data = open_rows(data, method, metric, parsed, is_plain)
    if metric is None and parsed is not None and is_distance_table(data):
        raise ValueError(
            "X is square and symmetric with a zero diagonal, like a matrix of distances; pass "
            "metric='precomputed' if it is one, or metric='euclidean' if its rows are features"
        )
    if connectivity is not None and (optimal_ordering or method not in LINKS):
        option = "optimal_ordering" if optimal_ordering else f"method={method!r}"
        raise ValueError(f"{option} cannot be combined with connectivity")
    if optimal_ordering:
        by_scipy.check_leaf_count(matrix_rows(data))
    graph = connectivity(data) if callable(connectivity) else connectivity
    with Progress(verbose):
        given = measured(data, metric)
        tree = build_tree(given, method, parsed, graph, device)[0]
        if optimal_ordering:
            tree = by_scipy.order_leaves(tree, given, parsed)
    return deliver(cpu_backend(), tree, data)


def check_metric(method: str, metric: MetricLike, p: float | None) -> Metric | None:
    """Return the metric of features, or None for a matrix of distances, given or `measured`."""
    if not callable(metric):
        check_option("metric", metric, (*METRIC_NAMES, *SCIPY_NAMES, "precomputed"))
    if p is not None and metric != "minkowski":
        raise ValueError(f"p goes with metric='minkowski', but metric={metric!r}")
    parsed = parse_metric(metric, p) if isinstance(metric, str) and metric in METRIC_NAMES else None
    if method in ("ward", "centroid", "median") and metric != "precomputed" and parsed != EUCLIDEAN:
        raise ValueError(
            f"{method.title()} can only work with euclidean distances, but metric={metric!r}; "
            "average, complete and single linkage take any metric"
        )
    return parsed


def open_rows(
    X: ArrayLike, method: str, metric: MetricLike | None, parsed: Metric | None, is_plain: bool
) -> Features:
    """Return `X` as a matrix. Sparse rows stay so, if the tree `is_plain` and can be built so.

    Single linkage searches them. The others merge their table, if it is smaller than dense rows.
    """
    may_stay = is_plain and method in LINKS and parsed is not None
    if (
        may_stay
        and is_sparse(X)
        and (method == "single" or X.shape[0] <= min(X.shape[-1], MOST_ROWS))
    ):
        return as_features(X, parsed)
    return as_matrix(X, metric=metric)


def measured(data: Features, metric: MetricLike | None) -> Features:
    """Return the condensed distances of features if only SciPy has the metric, and else `data`."""
    if metric is None or data.ndim == 1 or not is_scipy_metric(metric):
        return data
    return condensed_distances(data, metric)


@moves_to_cpu
def is_distance_table(matrix: Features) -> bool:
    """Signs do not count: rounding leaves small negative entries in many such tables."""
    if is_sparse(matrix) or matrix.shape[0] != matrix.shape[1]:
        return False
    with use_backend("auto", matrix) as backend:
        return looks_like_distances(backend, backend.xp.abs(backend.to_device(matrix)))


@moves_to_cpu
def build_tree(
    data: Features, method: str, metric: Metric | None, graph: Matrix | None, device: str
) -> tuple[Float64s, str, int]:
    """Return the linkage matrix on the host, the back end's name, and the graph's components."""
    n = matrix_rows(data)
    if n < 2:
        raise ValueError(f"X has {n} sample(s), but a tree needs at least 2")
    is_sequential = metric is None or graph is not None or method not in LINKS
    d = 0 if is_sequential else feature_cost(data)
    terms = n * d * min(n, SEARCHES_PER_ROW * tree_rows(d))
    n_bytes, least = 32 * data.size + 128 * n + 2**28, FLOAT32 if method == "single" else FLOAT64
    with use_backend(device, data, terms, n_bytes, least) as backend:
        if method not in LINKS:
            return by_scipy.scipy_linkage(data, method, metric), cpu_backend().name, 1
        link = LINKS[method]
        if is_sparse(data) and metric is not None:
            rows = prepare_features(backend, data, metric)[0]
            return linkage_matrix(sparse_merges(backend, rows, link, metric)), backend.name, 1
        if metric is None:
            table = check_matrix(backend, data)
        else:
            points, magnitudes = prepare(backend, data, metric)
            check_scale(magnitudes)
        if graph is not None:
            checked = table if metric is None else points
            tree, n_components = connected_linkage(backend, checked, link, metric, graph)
            return tree, backend.name, n_components
        if metric is None:
            return linkage_matrix(matrix_merges(backend.to_host(table), link)), backend.name, 1
        return linkage_matrix(feature_merges(backend, points, link, metric)), backend.name, 1
