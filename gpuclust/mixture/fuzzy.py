"""The `FuzzyCMeans` estimator."""

import os
import warnings
from typing import Self

import numpy as np
import numpy.typing as npt
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from gpuclust.backends.fallback import CALLER_LEVEL, moves_to_cpu
from gpuclust.backends.families.mixture import Products
from gpuclust.estimator import check_cluster_count, check_integer, check_number, check_option
from gpuclust.host.types import Seed
from gpuclust.mixture import cmeans, predict
from gpuclust.mixture.base import TYPICAL_PASSES, SoftModel, checked_parameter, on_host
from gpuclust.mixture.components import Components
from gpuclust.mixture.e_step import table_bytes
from gpuclust.rows.budget import Needs
from gpuclust.rows.data import open_data
from gpuclust.rows.inputs import Input, Weights

STARTS = ("kmeans", "k-means++", "random")


class FuzzyCMeans(ClusterMixin, SoftModel):
    """Fuzzy c-means, with the same result on every device.

    A row's membership of a cluster is proportional to ``distance ** (-2 / (m - 1))``, and
    `predict_proba` gives the memberships of any rows. Centres weigh rows by ``membership ** m``.

    Parameters
    ----------
    n_clusters : int, default 8
    m : float above 1 or "auto", default "auto"
        The fuzziness. Near 1 the result is that of k-means. ``"auto"`` takes the first of 2, 1.5,
        1.25, ... at which the centres stay apart: with many features they merge at 2.
    init : {"kmeans", "k-means++", "random"} or array of shape (n_clusters, n_features)
        Given centres are used as they are, for one run.
    n_init : int, default 1
        Independent starts, of which the one with the lowest objective is kept.
    max_iter : int, default 300
    tol : float, default 1e-6
        Stop when the centres' squared moves add up to this share of the features' mean variance,
        or of the mean objective per feature if that is less.
    verbose : bool, default False
        Show the progress bar at once. Otherwise it appears on a terminal after two seconds.
    random_state : int, RandomState, Generator or None
    memory_limit : int or str, optional
        Bytes, or a size such as ``"4GB"``. By default it follows from the free memory.
    checkpoint : path, optional
        A file from which an interrupted fit resumes.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
    labels_ : int32 array of shape (n_samples,)
        Equal to ``predict(X)``, and lazy for Dask input.
    m_ : float
        The fuzziness that was used.
    objective_ : float
        The sum over rows and clusters of ``weight * membership ** m * distance ** 2``.
    converged_ : bool
    n_iter_ : int
    device_ : str
        Where the fit ran.

    Examples
    --------
    >>> model = FuzzyCMeans(2, init=[[0], [9]]).fit([[0], [0], [12], [12]])
    >>> model.cluster_centers_.ravel().round(3), model.predict_proba([[3], [6]]).round(3)
    (array([ 0., 12.]), array([[0.9, 0.1],
           [0.5, 0.5]]))
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        m: float | str = "auto",
        init: str | npt.ArrayLike = "kmeans",
        n_init: int = 1,
        max_iter: int = 300,
        tol: float = 1e-6,
        verbose: bool | int = 0,
        random_state: Seed = None,
        memory_limit: int | str | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.m = m
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.device = device

    @moves_to_cpu
    def fit(self, X: Input, y: object = None, sample_weight: Weights = None) -> Self:
        """Cluster the rows of `X`, which may take any form that `KMeans.fit` accepts."""
        data = open_data(X)
        settings = self._settings(data.n_rows, data.n_features)
        k = settings.n_clusters
        model_bytes = table_bytes(k, data.n_features, Products.SQUARES)
        needs = Needs(terms=TYPICAL_PASSES * data.size * k, model_bytes=model_bytes)
        with self._job(data, sample_weight, needs) as job:
            found = cmeans.fit_cmeans(job.rows, settings, job.checkpoint)
            model = cmeans.components(found.centres, found.m)
            labels = None if data.lazy else job.deliver(predict.labels(job.rows, model))
            centres, device = job.deliver(found.centres), job.device
        self.cluster_centers_, self.device_ = centres, device
        self.objective_, self.n_iter_ = found.objective, found.n_iter
        self.converged_, self.m_ = found.converged, found.m
        self._remember_columns(X, data)
        self.labels_ = self.predict(data) if data.lazy else labels
        if (distinct := len(np.unique(found.centres, axis=0))) < k:
            message = (
                f"only {distinct} of n_clusters={k} centres are distinct: X has fewer distinct "
                "rows, or m is too large for it"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=CALLER_LEVEL)
        if not found.converged:
            message = f"c-means did not converge in max_iter={self.max_iter}; raise max_iter or tol"
            warnings.warn(message, ConvergenceWarning, stacklevel=CALLER_LEVEL)
        return self

    def score(self, X: Input, y: object = None, sample_weight: Weights = None) -> float:
        """Minus the objective of `X` under these centres."""
        return -self._total_score(X, sample_weight)[0]

    def _components(self) -> Components:
        centres = on_host(self.cluster_centers_)
        return cmeans.components(centres, self._fuzziness(len(centres)) or getattr(self, "m_", 2.0))

    def _fuzziness(self, k: int) -> float | None:
        if isinstance(self.m, str) and self.m == "auto":
            return None
        m, most = check_number("m", self.m, 1), cmeans.MOST_HALVINGS / cmeans.halvings(k, 1)
        if not 1 < m <= most:
            raise ValueError(f"m must be above 1, and at most {most:g} for {k} clusters, not {m:g}")
        return m

    def _settings(self, n_rows: int, d: int) -> cmeans.Settings:
        k = check_cluster_count("n_clusters", self.n_clusters, n_rows)
        return cmeans.Settings(
            k,
            self._fuzziness(k),
            check_option("init", self.init, STARTS)
            if isinstance(self.init, str)
            else checked_parameter("init", self.init, (k, d)),
            check_integer("n_init", self.n_init),
            check_integer("max_iter", self.max_iter),
            check_number("tol", self.tol),
        )
