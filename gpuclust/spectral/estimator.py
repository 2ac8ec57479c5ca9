"""The `SpectralClustering` estimator."""

import warnings
from collections.abc import Callable, Sequence
from typing import Self

from scipy import sparse
from sklearn.base import ClusterMixin
from sklearn.utils import Tags

from gpuclust.backends import cpu_backend, deliver, moves_to_cpu, use_backend
from gpuclust.backends.fallback import CALLER_LEVEL
from gpuclust.estimator import (
    Estimator,
    check_cluster_count,
    check_integer,
    check_number,
    check_option,
)
from gpuclust.graphs.sparse import Matrix, as_features_or_graph, as_graph
from gpuclust.host import threads
from gpuclust.host.progress import Progress
from gpuclust.host.types import Float64s, Labels, Numbers, Seed
from gpuclust.neighbors.distances import metric_or_table, pairwise_distances, resolve_metric
from gpuclust.neighbors.recall import required_recall
from gpuclust.neighbors.scipy_metrics import MOST_ROWS, MetricLike, is_scipy_metric
from gpuclust.neighbors.search import search_terms
from gpuclust.rows.features import as_features, feature_cost, host_csr, kept_copy
from gpuclust.rows.inputs import as_matrix, is_sparse
from gpuclust.rows.random import draw_seed, generator
from gpuclust.spectral import predict
from gpuclust.spectral.affinity import RBF_MOST_ROWS, RBF_NEIGHBORS, Input, as_square
from gpuclust.spectral.eigenpairs import LAPLACIANS
from gpuclust.spectral.embedding import check_solver
from gpuclust.spectral.inputs import Settings, affinity_matrix, backend_for
from gpuclust.spectral.problem import Problem

AFFINITIES = ("rbf", "nearest_neighbors", "precomputed", "precomputed_nearest_neighbors")
#: scikit-learn's other kernels that can serve as affinities. It computes them, on the host.
KERNELS = ("chi2", "cosine", "laplacian", "linear", "poly", "polynomial", "sigmoid")
TOLERANCE = 1e-4  # an eigenvalue's error is about the square of this


class SpectralClustering(ClusterMixin, Estimator):
    """Clustering by the eigenvectors of a graph's Laplacian, which finds groups of any shape.

    The graph's connected components are found first. If there are `n_clusters` they are the
    clusters, and while there are more, the smallest joins the one that holds its nearest row.

    Parameters
    ----------
    n_clusters : int or "auto", default 8
        ``"auto"`` takes the largest relative jump in the eigenvalues, up to `max_clusters`.
    n_components : int, default n_clusters
        Eigenvectors to cluster, the first included.
    random_state : int, RandomState, Generator or None
    n_init : "auto" or int, default "auto"
        As in `KMeans`.
    gamma : float or "auto", default "auto"
        ``"auto"`` is 1 / w², where w is the upper quartile of the distances from the distinct rows
        to their ⌈ln n⌉-th neighbours.
    affinity : {"rbf", "nearest_neighbors", "precomputed", "precomputed_nearest_neighbors"}
        ``exp(-gamma · d²)``, which over 100,000 rows is kept for each row's 30 nearest only; the
        neighbour graph G as ``(G + Gᵀ) / 2``; a dense or sparse X as ``(X + Xᵀ) / 2``; or the
        neighbour graph of the distances in X. Or another of scikit-learn's kernels, or a
        callable, for up to 20,000 rows.
    n_neighbors : int, default 10
        Counts the row itself.
    eigen_tol : float, default 1e-4
        The residual allowed, as a share of its eigenvalue.
    assign_labels : {"kmeans", "cluster_qr", "discretize"}, default "kmeans"
    degree, coef0, kernel_params
        For those other kernels, whose default `gamma` is 1.
    eigen_solver : str, optional
        Accepted for scikit-learn's sake, with no effect.
    n_jobs : int, optional
        The most threads to use.
    verbose : bool, default False
        Show the progress bar at once. Otherwise it appears on a terminal after two seconds.
    metric : str, default "euclidean"
        Any of `pairwise_distances`, or ``"precomputed"`` if X holds the distances.
    p : float, default 2
        Minkowski's exponent.
    laplacian : {"random_walk", "symmetric", "unnormalized"}, default "random_walk"
        The symmetric one's rows are scaled to unit length before k-means.
    max_clusters : int, default 20
    recall : float or "auto", optional
        As in `nearest_neighbors`, for ``affinity="nearest_neighbors"``. The default is exact.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
    n_clusters_ : int
    embedding_ : array of shape (n_samples, n_components)
    eigenvalues_, residuals_ : arrays of shape (n_components,)
        Under ``n_clusters="auto"``, of all ``max_clusters + 1`` eigenpairs that were compared.
    n_connected_components_ : int
    affinity_floor_ : float
        0, unless stray rows took a cluster. Then the eigenvectors are those of the affinity without
        its diagonal, and with no edge below this share of the mean one.
    gamma_ : float
        With ``affinity="rbf"``.
    recall_ : float
        The share of true neighbours in the graph; 1 unless the search was approximate.
    affinity_matrix_ : array or sparse matrix of shape (n_samples, n_samples)
        Computed whenever it is read.
    device_ : str

    Examples
    --------
    >>> model = SpectralClustering(2, affinity="nearest_neighbors", n_neighbors=3)
    >>> model.fit_predict([[0], [1], [2], [10], [11], [12]]), model.predict([[9]])
    (array([0, 0, 0, 1, 1, 1], dtype=int32), array([1], dtype=int32))
    """

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        eigen_solver: str | None = None,
        n_components: int | None = None,
        random_state: Seed = None,
        n_init: int | str = "auto",
        gamma: float | str = "auto",
        affinity: str | Callable[..., float] = "rbf",
        n_neighbors: int = 10,
        eigen_tol: float | str = "auto",
        assign_labels: str = "kmeans",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, object] | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        metric: MetricLike = "euclidean",
        p: float | None = None,
        laplacian: str = "random_walk",
        max_clusters: int = 20,
        recall: float | str | None = None,
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.eigen_solver = eigen_solver
        self.n_components = n_components
        self.random_state = random_state
        self.n_init = n_init
        self.gamma = gamma
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.eigen_tol = eigen_tol
        self.assign_labels = assign_labels
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.metric = metric
        self.p = p
        self.laplacian = laplacian
        self.max_clusters = max_clusters
        self.recall = recall
        self.device = device

    @moves_to_cpu
    def fit(self, X: Matrix, y: object = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        given = self._checked_input(X)
        n = given.shape[0]
        settings, matrix = self._settings(n), self._tabulated(given)
        if settings.affinity == "rbf" and settings.n_neighbors:
            warnings.warn(
                f"X has over {RBF_MOST_ROWS:,} rows, so affinity='rbf' keeps only the similarities "
                f"of each to its {RBF_NEIGHBORS} nearest",
                stacklevel=CALLER_LEVEL,
            )
        if self.n_clusters == "auto":
            k, count = None, min(check_integer("max_clusters", self.max_clusters, 2) + 1, n)
        else:
            k = check_cluster_count("n_clusters", self.n_clusters, n)
            count = settings.n_vectors or k
        with (
            backend_for(matrix, settings, count, self.device) as backend,
            threads.limited(self.n_jobs),
            Progress(self.verbose),
        ):
            problem = Problem(backend, matrix, settings, count, self._seeds())
            found = problem.cluster(k)
            self.labels_ = deliver(backend, found.labels, given)
            self.embedding_ = deliver(backend, found.embedding, given)
        self.n_clusters_, self.device_ = found.n_clusters, backend.name
        self.eigenvalues_, _, self.residuals_, _ = found.spectrum.eigenpairs
        self.n_connected_components_ = problem.plain.n_components
        self.affinity_floor_ = found.spectrum.floor
        self.recall_ = 1.0 if problem.geometry is None else problem.geometry.recall
        self.__dict__.pop("gamma_", None)
        if problem.settings.gamma is not None:
            self.gamma_ = problem.settings.gamma
        self._fit_X = _stored_table(given) if self._is_square() else kept_copy(given)
        self._remember_columns(X, given)
        return self

    @moves_to_cpu
    def predict(self, X: Matrix) -> Labels:
        """The label of each row's nearest row of the fit, as int32.

        After a fit on a square matrix, `X` holds distances or affinities to the rows of the fit.
        Affinities give the cluster for which they add up to the most.
        """
        self._check_fitted()
        metric = None if self._is_square() else resolve_metric(self.metric, self.p)
        self._check_columns(X, matrix := as_features_or_graph(X, metric))
        m, d = matrix.shape[0], feature_cost(matrix)
        terms = 0 if self._is_square() else search_terms(m, len(self.labels_), d)
        with use_backend(self._inference_device(), matrix, terms) as backend:
            labels = backend.to_device(self.labels_)
            if self.affinity == "precomputed":
                found = predict.by_affinity(backend, matrix, labels)
            else:
                nearest = predict.fitted_neighbors(backend, matrix, self._fit_X, metric, 1)
                found = labels[nearest.indices[:, 0]]
            return deliver(backend, found, matrix)

    @property
    @moves_to_cpu
    def affinity_matrix_(self) -> Input:
        self._check_fitted()
        matrix, n = self._fit_X, len(self.labels_)
        if isinstance(matrix, dict):
            matrix = sparse.csr_array((matrix["data"], matrix["indices"], matrix["indptr"]), (n, n))
        settings = self._settings(n)._replace(gamma=getattr(self, "gamma_", None))
        matrix = self._tabulated(matrix)
        if settings.affinity == "precomputed":
            return matrix
        with use_backend(self._inference_device(), matrix) as backend:
            return affinity_matrix(backend, matrix, settings)

    def _is_square(self) -> bool:
        return self.metric == "precomputed" or str(self.affinity).startswith("precomputed")

    def _checked_input(self, X: Matrix) -> Input:
        if not callable(self.affinity):
            check_option("affinity", self.affinity, AFFINITIES + KERNELS)
        if self._is_square():
            return as_square(as_features(X, None) if self.affinity == "rbf" else X, "X")
        if callable(self.affinity) or self.affinity == "chi2":
            return as_matrix(X)
        return as_features(X, resolve_metric(self.metric, self.p))

    def _tabulated(self, matrix: Input) -> Input:
        """Return `matrix`, or its square table if we have no kernel for the affinity or metric."""
        if self.affinity in AFFINITIES:
            if self._is_square() or not is_scipy_metric(self.metric):
                return matrix
            return pairwise_distances(matrix, metric=self.metric, device="cpu")
        from sklearn.metrics.pairwise import pairwise_kernels

        parameters = dict(self.kernel_params or {})
        if not callable(self.affinity):
            gamma = 1.0 if self.gamma == "auto" else self.gamma
            parameters |= {"gamma": gamma, "degree": self.degree, "coef0": self.coef0}
        rows = host_csr(matrix) if is_sparse(matrix) else cpu_backend().to_device(matrix)
        return pairwise_kernels(rows, metric=self.affinity, filter_params=True, **parameters)

    def _seeds(self) -> tuple[int, int]:
        rng = generator(self.random_state)
        return draw_seed(rng), draw_seed(rng)

    def _settings(self, n: int) -> Settings:
        is_ours, gamma = self.affinity in AFFINITIES, None
        affinity = str(self.affinity).removeprefix("precomputed_") if is_ours else "precomputed"
        if affinity == "rbf" and self.gamma != "auto":
            gamma = check_number("gamma", self.gamma)
        if n > MOST_ROWS and not is_ours:
            raise ValueError(
                f"affinity={self.affinity!r} compares every pair of rows, so it takes at most "
                f"{MOST_ROWS:,}, but X has {n:,}; use affinity='nearest_neighbors'"
            )
        n_neighbors = RBF_NEIGHBORS if affinity == "rbf" and n > RBF_MOST_ROWS else 0
        if affinity == "nearest_neighbors":
            n_neighbors = check_integer("n_neighbors", self.n_neighbors, 2)
        if n_neighbors > n:
            raise ValueError(
                f"n_neighbors={self.n_neighbors} asks for more neighbours than there are rows: "
                f"n_samples={n}"
            )
        check_option("assign_labels", self.assign_labels, ("kmeans", "cluster_qr", "discretize"))
        if self.assign_labels != "kmeans" and self.n_components not in (None, self.n_clusters):
            raise ValueError(
                f"assign_labels={self.assign_labels!r} makes one cluster of each eigenvector, so "
                f"n_components must be None or n_clusters, not {self.n_components!r}"
            )
        n_vectors = self.n_components
        is_table = self._is_square() or not is_ours or is_scipy_metric(self.metric)
        return Settings(
            affinity,
            None if is_table else metric_or_table(str(self.metric), self.p),
            gamma,
            n_neighbors,
            check_option("laplacian", self.laplacian, LAPLACIANS),
            check_solver(self.eigen_solver, self.eigen_tol, TOLERANCE),
            self.assign_labels,
            "auto" if self.n_init == "auto" else check_integer("n_init", self.n_init),
            None if n_vectors is None else check_cluster_count("n_components", n_vectors, n),
            required_recall(self.recall, n),
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not (self._is_square() and self.affinity == "rbf")
        return tags


def spectral_clustering(
    affinity: Matrix,
    *,
    n_clusters: int | str = 8,
    n_components: int | None = None,
    eigen_solver: str | None = None,
    random_state: Seed = None,
    n_init: int | str = "auto",
    eigen_tol: float | str = "auto",
    assign_labels: str = "kmeans",
    verbose: bool | int = False,
    device: str = "auto",
) -> Labels:
    """The labels of ``SpectralClustering(affinity="precomputed")``, whose parameters it takes.

    Examples
    --------
    >>> spectral_clustering([[1, 1, 0], [1, 1, 0], [0, 0, 1]], n_clusters=2)
    array([0, 0, 1], dtype=int32)
    """
    model = SpectralClustering(
        n_clusters,
        affinity="precomputed",
        n_components=n_components,
        eigen_solver=eigen_solver,
        random_state=random_state,
        n_init=n_init,
        eigen_tol=eigen_tol,
        assign_labels=assign_labels,
        verbose=verbose,
        device=device,
    )
    return model.fit(affinity).labels_


def labels_for_each(
    model: SpectralClustering, X: Matrix, counts: Sequence[int]
) -> tuple[Float64s, list[Labels]]:
    """Cluster `X` into each of `counts` clusters, with one graph and one eigensolve.

    `model` gives the other parameters, and is not changed. Returns one eigenvalue more than the
    largest count, if there are that many rows, and the labels for each count.
    """
    given = model._checked_input(X)
    n = given.shape[0]
    largest = max(check_cluster_count("k", k, n) for k in counts)
    count, settings = min(largest + 1, n), model._settings(n)
    matrix = model._tabulated(given)
    with backend_for(matrix, settings, count, model.device) as backend, Progress(model.verbose):
        problem = Problem(backend, matrix, settings, count, model._seeds())
        labels = [deliver(backend, problem.cluster(k).labels, given) for k in counts]
        return problem.cluster(None).spectrum.eigenpairs.values[:count], labels


def _stored_table(matrix: Input) -> Input | dict[str, Numbers]:
    """Return a square matrix as it is kept: a sparse one as its arrays on the host."""
    if not is_sparse(matrix):
        return matrix
    graph = as_graph(cpu_backend(), matrix)
    return {"data": graph.weights, "indices": graph.indices, "indptr": graph.indptr}
