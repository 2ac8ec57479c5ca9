"""The `KMeans` estimator."""

import dataclasses
import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from gpuclust.backends import deliver, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT32, FLOAT64, Array, Points
from gpuclust.estimator import check_cluster_count, check_integer, check_number, check_option
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.fit import Settings, fit_kmeans
from gpuclust.kmeans.model import CentreModel
from gpuclust.progress import Progress
from gpuclust.rows.inputs import as_matrix, as_weights, check_scale, float32_limit, prepare
from gpuclust.rows.memory import ArrayRows
from gpuclust.rows.random import generator

TYPICAL_PASSES = 10  # a pruned fit does the work of about this many dense iterations


class KMeans(CentreModel):
    """k-means clustering, with the same result on every device and for any number of threads.

    Parameters
    ----------
    n_clusters : int, default 8
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features), or callable
        Given centres are used as they are, for one run. A callable is called once, as
        ``init(X, n_clusters, random_state=...)``.
    n_init : "auto" or int, default "auto"
        An integer runs that many independent starts and keeps the best. ``"auto"`` improves one
        start by exchanging centres for rows, within a budget that depends on the data's shape.
    max_iter : int, default 300
    tol : float, default 1e-4
        Stop when the centres' squared moves add up to this share of the features' mean variance.
    verbose : bool, default False
        Show the progress bar at once. Otherwise it appears on a terminal after two seconds.
    random_state : int, RandomState, Generator or None
    copy_x, algorithm
        Accepted for scikit-learn's sake, with no effect. `X` is never modified.
    metric : {"euclidean", "cosine", "correlation"}, default "euclidean"
        Under the last two, rows and centres are normalised to unit length.
    history : bool, default False
        Record `inertia_history_`, at the cost of one more pass per iteration.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : int32 array of shape (n_samples,)
        Equal to ``predict(X)``.
    inertia_ : float
        The weighted sum of squared distances to the nearest centre.
    inertia_history_ : array of shape (n_iter_ + 1,)
        The kept run's inertia at its start and after each iteration over all rows.
    n_iter_ : int
    device_ : str
        Where the fit ran.

    Examples
    --------
    >>> model = KMeans(2, init=[[0], [9]]).fit([[0], [2], [10], [12]])
    >>> model.cluster_centers_.ravel(), model.inertia_, model.predict([[7]])
    (array([ 1., 11.]), 4.0, array([1], dtype=int32))
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: bool | int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        history: bool = False,
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.history = history
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        matrix = as_matrix(X)
        settings, rng = self._settings(len(matrix)), generator(self.random_state)
        weights = as_weights(sample_weight, len(matrix))
        terms = TYPICAL_PASSES * matrix.size * settings.n_clusters
        with use_backend(self.device, matrix, terms) as backend, Progress(self.verbose) as progress:
            points, magnitudes = prepare(backend, matrix, self._metric())
            check_scale(magnitudes)
            if not isinstance(self.init, str):
                start = self._given_centres(backend, matrix, points.dtype)
                points = dataclasses.replace(points, dtype=start.dtype)
                settings = settings._replace(init=start)
            rows = ArrayRows(backend, points, magnitudes, weights)
            fit = fit_kmeans(rows, settings, rng, progress)
            self.labels_ = deliver(backend, lloyd.labels(rows, fit.centres), matrix)
            self.cluster_centers_ = deliver(backend, fit.centres, matrix)
        self.inertia_, self.n_iter_, self.device_ = fit.inertia, fit.n_iter, backend.name
        self.__dict__.pop("inertia_history_", None)
        if self.history:
            self.inertia_history_ = np.array(fit.history)
        self._remember_columns(X, matrix)
        if fit.n_occupied < settings.n_clusters:
            cause = (
                "X has fewer distinct rows" if fit.n_iter < self.max_iter else "max_iter is too low"
            )
            message = f"only {fit.n_occupied} of n_clusters={self.n_clusters} are in use: {cause}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _settings(self, n_rows: int) -> Settings:
        check_option("algorithm", self.algorithm, ("lloyd", "elkan"))
        if isinstance(self.init, str):
            check_option("init", self.init, ("k-means++", "random"))
        return Settings(
            check_cluster_count("n_clusters", self.n_clusters, n_rows),
            self.init,
            "auto" if self.n_init == "auto" else check_integer("n_init", self.n_init),
            check_integer("max_iter", self.max_iter),
            check_number("tol", self.tol),
            self._metric().unit,
            bool(self.history),
        )

    def _given_centres(self, backend: Backend, matrix: Array, dtype: np.dtype[Any]) -> Array:
        """`init` as kernels read it, in the data's precision unless it would overflow that."""
        given = self.init
        if callable(given):
            given = given(
                matrix, self.n_clusters, random_state=check_random_state(self.random_state)
            )
        given, expected = as_matrix(given, "init"), (self.n_clusters, matrix.shape[1])
        if given.shape != expected:
            raise ValueError(
                f"init has shape {given.shape}, but (n_clusters, n_features) is {expected}"
            )
        points, found = prepare(backend, given, self._metric(), "init")
        if dtype == FLOAT32 and found.largest > float32_limit(points.n_features):
            dtype = FLOAT64
        return backend.read(Points(points.data, dtype, points.norms))
