"""Leiden clustering: the estimator."""

import copy
from collections.abc import Iterable
from contextlib import AbstractContextManager
from numbers import Integral
from typing import Self

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust.backends import cpu_backend, deliver, moves_to_cpu, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.families.leiden import Network
from gpuclust.backends.families.multigrid import multigrid_kernels
from gpuclust.backends.neighbors import Merge, Neighbors
from gpuclust.backends.records import FLOAT64, Graph, Points
from gpuclust.community.leiden import Communities, Search, as_network, leiden
from gpuclust.estimator import PLAIN, Estimator, check_integer, check_number, check_option
from gpuclust.graphs.knn_graph import neighbor_graph
from gpuclust.graphs.sparse import Matrix, as_graph, checked_graph, keep_edges, to_sparse
from gpuclust.host.progress import Progress, steps
from gpuclust.host.types import Labels, Mask, Seed
from gpuclust.neighbors.distances import resolve_metric
from gpuclust.neighbors.duplicates import number_sets
from gpuclust.neighbors.recall import recall_of, required_recall
from gpuclust.neighbors.scipy_metrics import MetricLike
from gpuclust.neighbors.search import search_input, search_terms, searching
from gpuclust.rows.features import Features, as_features, as_float64, feature_cost, kept_copy
from gpuclust.rows.inputs import is_sparse
from gpuclust.rows.random import generator
from gpuclust.spectral.affinity import as_square
from gpuclust.spectral.predict import by_affinity, fitted_neighbors, vote

AFFINITIES = ("nearest_neighbors", "precomputed")
EDGE_TERMS, EDGE_BYTES = 10_000, 64  # what an entry of the graph costs, for ``device="auto"``


class Leiden(ClusterMixin, Estimator):
    """Connected communities of high modularity, with the same result on every device.

    The number of clusters follows from the graph and the `resolution`. Equal rows stay together.

    Parameters
    ----------
    resolution : float, default 1
        Higher values give more and smaller communities.
    n_neighbors : int, default 15
        Each row is linked to so many others, or to all if there are fewer, and they to it.
    affinity : {"nearest_neighbors", "precomputed"}, default "nearest_neighbors"
        With ``"precomputed"``, `X` is a square matrix of edge weights, usually sparse. One that is
        not symmetric is averaged with its transpose.
    metric, p
        The distance between rows, as for `nearest_neighbors`.
    recall : float, "auto" or None, default "auto"
        The share of true neighbours that the search must find. None is exact, and so is ``"auto"``
        up to 20,000 rows; above that it means 0.95.
    n_iterations : int, default 2
        How often the algorithm runs, each time from the last result. -1: until it gains nothing.
    random_state : int, RandomState, Generator or None
        Draws the order in which nodes are visited.
    verbose : bool, default False
        Show the progress bar at once. Otherwise it appears on a terminal after two seconds.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
        Numbered from the largest community down. A node without edges is a community by itself.
    n_clusters_ : int
    modularity_ : float
        Of `labels_` on `affinity_matrix_`, at this `resolution`.
    affinity_matrix_ : SciPy CSR array of shape (n_samples, n_samples)
        The symmetric graph.
    recall_ : float
        The share of true neighbours in the graph, as measured; 1 if the search was exact.
    device_ : str
        Where the fit ran.

    Examples
    --------
    >>> model = Leiden(n_neighbors=2, random_state=0).fit([[0], [1], [2], [10], [11], [12]])
    >>> model.labels_.tolist(), model.modularity_, model.predict([[9]]).tolist()
    ([0, 0, 0, 1, 1, 1], 0.5, [1])
    """

    def __init__(
        self,
        resolution: float = 1.0,
        *,
        n_neighbors: int = 15,
        affinity: str = "nearest_neighbors",
        metric: MetricLike = "euclidean",
        p: float | None = None,
        recall: float | str | None = "auto",
        n_iterations: int = 2,
        random_state: Seed = None,
        verbose: bool | int = False,
        device: str = "auto",
    ) -> None:
        self.resolution = resolution
        self.n_neighbors = n_neighbors
        self.affinity = affinity
        self.metric = metric
        self.p = p
        self.recall = recall
        self.n_iterations = n_iterations
        self.random_state = random_state
        self.verbose = verbose
        self.device = device

    @moves_to_cpu
    def fit(self, X: Matrix, y: object = None) -> Self:
        """Link the rows of `X`, unless it is a graph already, and find the communities."""
        self._check_parameters()
        if is_graph := self.affinity == "precomputed":
            matrix = as_square(X, "X")
            place = _place_for_graph(self.device, matrix)
        else:
            matrix = as_features(X, metric := resolve_metric(self.metric, self.p))
            k = min(self.n_neighbors, matrix.shape[0] - 1)
            place = searching(self.device, matrix, matrix.shape[0], k, metric, EDGE_BYTES)
        with Progress(self.verbose), place as backend:
            if is_graph:
                graph, recall, copies = _symmetric(backend, matrix), 1.0, None
            else:
                graph, recall, copies = self._link(backend, matrix, k)
            found = self._communities(backend, as_network(backend, graph), copies)
            self.affinity_matrix_, self.recall_ = to_sparse(backend, graph), recall
        self._copies = copies  # for `sweep`
        self._fit_X = None if self._is_square() else kept_copy(matrix)
        self._remember_columns(X, matrix)
        return self._keep(found, backend, matrix)

    @moves_to_cpu
    def sweep(self, resolutions: Iterable[float]) -> list[Self]:
        """Return a fitted model for each resolution. They share this one's graph.

        With an integer `random_state`, each equals a fit at that resolution.
        """
        self._check_fitted()
        models = [copy.copy(self).set_params(resolution=value) for value in resolutions]
        for model in models:
            model._check_parameters()
        place = _place_for_graph(self._inference_device(), self.affinity_matrix_)
        with Progress(self.verbose), place as backend:
            network = as_network(backend, as_graph(backend, self.affinity_matrix_))
            return [
                model._keep(
                    model._communities(backend, network, self._copies), backend, self.labels_
                )
                for model in steps(models, "resolutions")
            ]

    @moves_to_cpu
    def predict(self, X: Matrix) -> Labels:
        """The commonest community among each row's `n_neighbors` nearest rows of the fit, as int32.

        A row of the fit keeps its label. After a fit on a square matrix, `X` holds distances or
        edge weights to the rows of the fit; weights give the community where they add up to most.
        """
        self._check_fitted()
        n, is_graph = len(self.labels_), self.affinity == "precomputed"
        # A plain metric lets sparse edge weights stay sparse.
        metric = PLAIN if is_graph else resolve_metric(self.metric, self.p)
        matrix = self._new_features(X, metric)
        terms = 0 if self._is_square() else search_terms(matrix.shape[0], n, feature_cost(matrix))
        with use_backend(self._inference_device(), matrix, terms) as backend, Progress():
            labels, k = backend.to_device(self.labels_), min(self.n_neighbors, n)
            if is_graph:
                winners = by_affinity(backend, matrix, labels)
            else:
                found = fitted_neighbors(backend, matrix, self._fit_X, metric, k)
                winners = _vote(
                    backend, found, _are_related(backend, found, matrix, metric), labels
                )
            return deliver(backend, winners, matrix)

    def _check_parameters(self) -> None:
        check_number("resolution", self.resolution)
        check_integer("n_neighbors", self.n_neighbors)
        check_option("affinity", self.affinity, AFFINITIES)
        required_recall(self.recall, 0)
        if not (isinstance(self.n_iterations, Integral) and self.n_iterations == -1):
            check_integer("n_iterations", self.n_iterations)

    def _link(self, backend: Backend, X: Features, k: int) -> tuple[Graph, float, Labels | None]:
        """Return the symmetric neighbour graph, its recall, and the sets of equal rows."""
        metric = resolve_metric(self.metric, self.p)
        found = search_input(backend, X, None, metric, k, self.recall)
        weights = backend.xp.where(_are_related(backend, found, X, metric), 1.0, 0.0)
        graph = neighbor_graph(backend, found, X.shape[0], weights)
        if is_sparse(X):
            graph = keep_edges(backend, graph, graph.weights > 0)
        return (
            backend.symmetrized(graph, Merge.UNION),
            recall_of(found),
            _equal_sets(backend, found),
        )

    def _communities(
        self, backend: Backend, network: Network, copies: Labels | None
    ) -> Communities:
        search = Search(float(self.resolution), generator(self.random_state))
        return leiden(backend, network, self.n_iterations, search, copies)

    def _keep(self, found: Communities, backend: Backend, like: Matrix) -> Self:
        self.labels_, self.device_ = deliver(cpu_backend(), found.labels, like), backend.name
        self.n_clusters_, self.modularity_ = len(found.volumes), found.modularity
        return self

    def _is_square(self) -> bool:
        return "precomputed" in (self.affinity, self.metric)


def _place_for_graph(device: str, matrix: Features) -> AbstractContextManager[Backend]:
    """The `size` of a sparse matrix counts its stored entries."""
    return use_backend(device, matrix, EDGE_TERMS * matrix.size, EDGE_BYTES * matrix.size)


def _are_related(backend: Backend, found: Neighbors, X: Features, metric: object) -> Mask:
    """Return which neighbours count. Sparse rows at a cosine distance of 1 share no column.

    Such rows tie, so the first rows of all would stand in for them, and become hubs.
    """
    if is_sparse(X) and metric == resolve_metric("cosine", None):
        return backend.read(Points(found.distances, FLOAT64)) < 1 - 1e-6
    return backend.xp.ones(found.indices.shape, bool)


def _vote(backend: Backend, found: Neighbors, related: Mask, labels: Labels) -> Labels:
    """Return the commonest label among each row's neighbours, or that of one equal to it."""
    xp, nearest = backend.xp, found.indices[:, :1]
    voters = Neighbors(found.distances, xp.where(related, found.indices, nearest))
    ties = neighbor_graph(backend, voters, len(labels), xp.ones(related.shape))
    is_copy = as_float64(backend, found.distances[:, 0]) == 0
    return xp.where(is_copy, labels[nearest[:, 0]], vote(backend, ties, labels))


def _equal_sets(backend: Backend, found: Neighbors) -> Labels | None:
    """Number the sets of rows that lie at distance zero, or return None if no two do.

    Their links differ, since ties go to the lower index. But `predict` could not tell them apart.
    """
    distances, nearest = (backend.to_host(part[:, :1]).ravel() for part in found)
    if distances.all():
        return None
    rows = np.arange(len(nearest))
    firsts = np.where(distances == 0, np.minimum(nearest, rows), rows)
    while (firsts[firsts] != firsts).any():  # an approximate search may have missed the first
        firsts = firsts[firsts]
    return number_sets(cpu_backend(), firsts)[1]


def _symmetric(backend: Backend, matrix: Features) -> Graph:
    """Return the checked graph, which shares the matrix's memory if that is symmetric already."""
    graph = checked_graph(backend, matrix, "X", "edge weight")
    mirror = multigrid_kernels(backend).transposed(graph)
    is_symmetric = all(map(backend.xp.array_equal, graph[:3], mirror[:3]))
    del mirror
    return graph if is_symmetric else backend.symmetrized(graph, Merge.MEAN)
