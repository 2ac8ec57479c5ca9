"""The `KMeans` estimator."""

import os
import warnings
from typing import Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust.backends import moves_to_cpu
from gpuclust.estimator import check_cluster_count
from gpuclust.host.types import Seed
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.columns import narrowed
from gpuclust.kmeans.fit import fit_kmeans
from gpuclust.kmeans.model import CentreModel, Init, read_centres
from gpuclust.kmeans.sphere import PLACES_LEVEL, takes_places
from gpuclust.rows.data import open_data
from gpuclust.rows.inputs import Input, Weights

TYPICAL_PASSES = 10  # a pruned fit does the work of about this many dense iterations


class KMeans(CentreModel):
    """k-means clustering, with the same result on every device and for any number of threads.

    Parameters
    ----------
    n_clusters : int, default 8
    init : {"k-means++", "random", "two-level"}, array of shape (n_clusters, n_features), callable
        ``"two-level"`` is a quick start for thousands of clusters, which gets no search.
        Given centres are used as they are, for one run. A callable is called once, as
        ``init(X, n_clusters, random_state=...)``.
    n_init : "auto" or int, default "auto"
        An integer runs that many independent starts and keeps the best. ``"auto"`` improves one
        start by exchanging centres for rows, within a budget that depends on the data's shape.
    max_iter : int, default 300
        With ``init="two-level"`` it may be 0, which keeps the start and only labels the rows.
    tol : float, default 1e-4
        Stop when the centres' squared moves add up to this share of the features' mean variance.
    verbose : bool, default False
        Show the progress bar at once. Otherwise it appears on a terminal after two seconds.
    random_state : int, RandomState, Generator or None
    copy_x, algorithm
        Accepted for scikit-learn's sake, with no effect. `X` is never modified.
    metric : {"euclidean", "cosine", "correlation", "haversine"}, default "euclidean"
        Under cosine and correlation, rows and centres are normalised to unit length. Under
        haversine they are (latitude, longitude) in radians, and the inertia is of the chords.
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
        init: Init = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: bool | int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        history: bool = False,
        device: str = "auto",
        memory_limit: int | str | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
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

    @takes_places
    @moves_to_cpu
    def fit(self, X: Input, y: object = None, sample_weight: Weights = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored.

        `X` is an array, a sparse matrix, a data frame, a Dask collection, or a path, folder or glob
        of ``.npy`` or Parquet files.
        """
        data = open_data(X, keep_sparse=self._keeps_sparse())
        k = check_cluster_count("n_clusters", self.n_clusters, data.n_rows)
        settings = self._settings(k)._replace(history=bool(self.history))
        given = self._given_centres(data, k)
        with self._job(data, sample_weight, self._needs(data, k, TYPICAL_PASSES, given)) as job:
            if given is not None:
                settings = settings._replace(init=read_centres(given, job.rows))
            rows, columns = narrowed(job.rows, wanted=given is None)
            settings = settings._replace(tol=settings.tol * columns.share)
            fit = fit_kmeans(rows, settings, job.rng, job.checkpoint)
            if not data.lazy:
                labels = job.deliver(lloyd.labels(rows, fit.centres))
            centres, device = job.deliver(columns.restore(fit.centres)), job.device
        self.cluster_centers_, self.device_ = centres, device
        self.inertia_, self.n_iter_ = fit.inertia, fit.n_iter
        self.__dict__.pop("inertia_history_", None)
        if self.history:
            self.inertia_history_ = np.array(fit.history)
        self._remember_columns(X, data)
        self.labels_ = self.predict(data) if data.lazy else labels
        if fit.n_empty:
            cause = (
                "X has fewer distinct rows" if fit.n_iter < self.max_iter else "max_iter is too low"
            )
            message = f"only {k - fit.n_empty} of n_clusters={k} are in use: {cause}"
            warnings.warn(message, ConvergenceWarning, stacklevel=PLACES_LEVEL)
        return self
