"""What HDBSCAN takes: features, a metric that SciPy runs, and dense or sparse distances."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from gpuclust.backends import cpu_backend, moves_to_cpu, select_backend, use_backend
from gpuclust.backends.interchange import gpu_index
from gpuclust.backends.neighbors import Neighbors
from gpuclust.backends.records import Metric, Points
from gpuclust.density import reachability
from gpuclust.density.reachability import Density, Reachability
from gpuclust.estimator import check_number, check_option
from gpuclust.graphs.merges import renamed
from gpuclust.graphs.sparse import Matrix, as_distance_graph, least_entries
from gpuclust.host.types import Indices, Labels
from gpuclust.neighbors.distances import resolve_metric, use_metric_backend
from gpuclust.neighbors.least import table_neighbors
from gpuclust.neighbors.scipy_metrics import MetricLike, ScipyMetric, ScipyTable
from gpuclust.neighbors.search import search_input, search_terms, searching
from gpuclust.rows.features import Features, feature_cost, host_csr, prepare_features
from gpuclust.rows.inputs import LARGEST, check_node_count, is_sparse

INFINITE, MISSING = -2, -3  #: scikit-learn's labels for a row with an infinity, and with NaN
SEARCHES = 3  # a whole fit costs about as much as this many neighbour searches
ROW_BYTES = 400  # of lists, trees and a forest

Flaws: TypeAlias = tuple[Indices, Labels]  #: the rows that are not finite, and their labels
NO_FLAWS: Flaws = np.empty(0, np.int64), np.empty(0, np.int32)


class Measure(NamedTuple):
    metric: Metric | ScipyMetric | None  #: None for precomputed distances
    parameters: dict[str, object]
    max_distance: float | None = None  #: stands for the entries that a sparse matrix lacks

    @classmethod
    def of(cls, metric: MetricLike, metric_params: Mapping[str, object] | None) -> "Measure":
        if not isinstance(metric_params, Mapping | None):
            raise ValueError(f"metric_params must be a dict or None, not {metric_params!r}")
        given = dict(metric_params or {})
        if metric == "precomputed" and list(given) == ["max_distance"]:
            return cls(None, given, check_number("max_distance", given["max_distance"]) or None)
        if metric == "mahalanobis" and "V" in given:  # as scikit-learn's trees take it
            given["VI"] = np.linalg.inv(np.asarray(given.pop("V"), np.float64))
        return cls(resolve_metric(metric, None, given), given)


class Search(NamedTuple):
    reachability: Reachability
    device: str
    parameters: dict[str, object]  #: the metric's, with those that were estimated from the rows
    rows: Features | None = None  #: a copy of the finite rows, unless they are distances
    flaws: Flaws = NO_FLAWS


def check_algorithm(algorithm: str, metric: MetricLike, X: Matrix) -> None:
    """Refuse what scikit-learn refuses, although the choice has no effect here."""
    if "tree" in check_option("algorithm", algorithm, ("auto", "brute", "kd_tree", "ball_tree")):
        from sklearn.neighbors import BallTree, KDTree

        tree = KDTree if algorithm == "kd_tree" else BallTree
        if metric not in tree.valid_metrics:
            raise ValueError(
                f"{metric} is not a valid metric for a {tree.__name__}-based algorithm. Please "
                "select a different metric. Or leave algorithm='auto', which takes any"
            )
        if is_sparse(X):
            raise ValueError("Sparse data matrices only support algorithm `brute`. Or pass 'auto'")


@moves_to_cpu
def _finite_rows(X: Features, metric: Metric | ScipyMetric | None) -> tuple[Features, Flaws]:
    """Return the rows without NaN or infinity, and the others. Sparse ones are a host copy.

    Before any row is left out, the rest are checked, so that an error gives the user's row number.
    """
    if is_sparse(X):
        X = host_csr(X)
        entries = np.flatnonzero(~np.isfinite(X.data))
        owners = X.indptr.searchsorted(entries, side="right") - 1
        rows = np.unique(owners)
        kinds = np.where(np.isin(rows, owners[np.isnan(X.data[entries])]), MISSING, INFINITE)
        finite = X[np.delete(np.arange(X.shape[0]), rows)] if len(rows) else X
        if len(rows) and isinstance(metric, Metric):
            X.data[entries] = 1
            prepare_features(cpu_backend(), X, metric)
        return finite, (rows, kinds.astype(np.int32))
    with use_backend("cpu" if gpu_index(X) is None else "auto", X) as backend:
        xp, data = backend.xp, backend.to_device(X)
        if data.dtype.kind != "f" or (xp.isfinite(data.min()) and xp.isfinite(data.max())):
            return X, NO_FLAWS
        is_finite = xp.isfinite(data).all(axis=1)
        rows = xp.flatnonzero(~is_finite)
        kinds = xp.where(xp.isnan(data[rows]).any(axis=1), MISSING, INFINITE).astype(np.int32)
        if isinstance(metric, Metric):
            harmless = (xp.arange(X.shape[1]) == 0).astype(data.dtype)  # under every metric
            prepare_features(backend, xp.where(is_finite[:, None], data, harmless), metric)
        return data[is_finite], (backend.to_host(rows), backend.to_host(kinds))


def _check_row_count(n_rows: int, n_flawed: int, min_samples: int) -> None:
    which = " that are free of NaN and infinity" if n_flawed else ""
    if n_rows < 2:
        raise ValueError(f"n_samples={n_rows} while HDBSCAN requires more than one sample{which}")
    if min_samples > n_rows:
        raise ValueError(
            f"min_samples ({min_samples}) must be at most the number of samples in X{which} "
            f"({n_rows}); lower min_samples, which by default equals min_cluster_size"
        )
    check_node_count(2 * (n_rows + n_flawed))


@moves_to_cpu
def search(X: Features, measure: Measure, density: Density, device: str) -> Search:
    """Return the core distances and the spanning tree of `as_features_or_graph` input."""
    if (metric := measure.metric) is None:
        _check_row_count(X.shape[0], 0, density.min_samples)
        select_backend(device)  # a wrong device is still an error
        if is_sparse(X):
            found = reachability.from_graph(X, density, measure.max_distance)
        else:
            found = reachability.from_table(reachability.checked_table(X), density)
        return Search(found, cpu_backend().name, measure.parameters)

    finite, flaws = _finite_rows(X, metric)
    n, parameters = finite.shape[0], measure.parameters
    _check_row_count(n, len(flaws[0]), density.min_samples)
    terms = SEARCHES * search_terms(n, n, feature_cost(finite))
    with use_metric_backend(device, finite, metric, n * n, terms, ROW_BYTES * n) as backend:
        if isinstance(metric, ScipyMetric):
            table = ScipyTable(metric, finite)
            found = reachability.from_table(Points.of(table.whole()), density)
            parameters = table.parameters
        else:
            found = reachability.from_features(backend, finite, metric, density)
        rows = finite.copy() if finite is X else finite
        return Search(_with_flawed(found, flaws[0]), backend.name, parameters, rows, flaws)


def _with_flawed(found: Reachability, flawed: Indices) -> Reachability:
    """Put back the rows that are not finite, infinitely far from the rest."""
    if not len(flawed):
        return found
    cores = np.insert(found.cores, flawed - np.arange(len(flawed)), np.inf)
    names = np.delete(np.arange(len(cores)), flawed)
    edges, anchors = renamed(found.edges, names), names[np.zeros_like(flawed)]
    edges = reachability.with_leaves(edges, flawed, anchors, cores[flawed])
    return found._replace(edges=edges, cores=cores)


@moves_to_cpu
def fitted_neighbors(
    X: Features, fitted: Features | None, measure: Measure, k: int, device: str
) -> tuple[Neighbors, Flaws]:
    """Return, on the host, the `k` nearest fitted rows to each finite row of `X`."""
    host = cpu_backend()
    if fitted is None and is_sparse(X):
        graph, missing = as_distance_graph(host, X, square=False), measure.max_distance or np.inf
        return least_entries(host, graph, k, missing), NO_FLAWS
    if fitted is None:
        table = reachability.checked_table(X, square=False)
        found = table_neighbors(host, table, k, skip_self=False)
        found.distances[found.distances >= np.float64(LARGEST)] = np.inf
        return found, NO_FLAWS
    finite, flaws = _finite_rows(X, measure.metric)
    if not (n := finite.shape[0]):
        return Neighbors(np.empty((0, k)), np.empty((0, k), np.int32)), flaws
    with searching(device, fitted, n, k, measure.metric, 40) as backend:
        found = search_input(backend, fitted, finite, measure.metric, k)
        return Neighbors(*map(backend.to_host, found)), flaws
