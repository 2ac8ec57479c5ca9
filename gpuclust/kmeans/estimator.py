"""The `KMeans` estimator."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust.backends.records import FLOAT32, Array
from gpuclust.estimator import check_cluster_count, check_integer, check_number, check_option
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.fit import Fit, Settings, fit_kmeans
from gpuclust.kmeans.model import CentreModel, GivenCentres, sums_bytes
from gpuclust.rows.data import open_data
from gpuclust.rows.job import Job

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
    memory_limit : int or str such as "4GB", optional
        Bounds the process's anonymous memory; what does not fit goes to a temporary file.
        Defaults to what is free.
    checkpoint : path, optional
        A file that follows the fit's progress. The same fit resumes from it, and removes it when
        it ends.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : int32 array of shape (n_samples,)
        Equal to ``predict(X)``, and lazy for Dask input.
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
        memory_limit: int | str | None = None,
        checkpoint: Any = None,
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
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored.

        `X` is an array, a data frame, a Dask collection, or a path, folder or glob of ``.npy`` or
        Parquet files.
        """
        data, metric = open_data(X), self._metric()
        settings, given = self._settings(data.n_rows), None
        if not isinstance(self.init, str):
            given = GivenCentres(self.init, data, settings.n_clusters, metric, self.random_state)

        def run(job: Job) -> tuple[Fit, Array, str]:
            rows = job.rows
            init = settings.init if given is None else given.on(rows.backend, rows.dtype)
            fit = fit_kmeans(
                rows, settings._replace(init=init), job.rng, job.progress, job.checkpoint
            )
            labels = None if data.lazy else job.deliver(lloyd.labels(rows, fit.centres))
            return fit._replace(centres=job.deliver(fit.centres)), labels, job.device

        fit, labels, self.device_ = self._fit_rows(
            data,
            run,
            sample_weight,
            metric,
            terms=TYPICAL_PASSES * data.size * settings.n_clusters,
            least=FLOAT32 if given is None else given.least,
            model_bytes=sums_bytes(settings.n_clusters, data),
        )
        self.cluster_centers_, self.inertia_, self.n_iter_ = fit.centres, fit.inertia, fit.n_iter
        self.__dict__.pop("inertia_history_", None)
        if self.history:
            self.inertia_history_ = np.array(fit.history)
        self._remember_columns(X, data)
        self.labels_ = self.predict(data) if data.lazy else labels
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
