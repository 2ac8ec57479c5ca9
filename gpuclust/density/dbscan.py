"""The `DBSCAN` estimator, and its form as a function."""

import math
import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.utils import Tags

from gpuclust.backends import at_home, cpu_backend, deliver, moves_to_cpu
from gpuclust.backends.families.radius import NO_LABEL
from gpuclust.backends.interchange import natural_dtype
from gpuclust.backends.records import Metric
from gpuclust.density.dbscan_eps import automatic_eps
from gpuclust.density.dbscan_labels import assign, cluster
from gpuclust.density.dbscan_precomputed import assign_table, cluster_table
from gpuclust.density.dbscan_weights import Density
from gpuclust.estimator import Estimator, check_integer, check_option
from gpuclust.graphs.radius import open_rows, searching_within
from gpuclust.graphs.sparse import Matrix
from gpuclust.host import threads
from gpuclust.host.types import Indices, Labels
from gpuclust.neighbors.distances import resolve_metric
from gpuclust.neighbors.scipy_metrics import MetricLike, ScipyMetric, ScipyTable
from gpuclust.rows.features import Features
from gpuclust.rows.inputs import Weights, is_sparse

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")
MIN_SAMPLES = 5  #: the default


class DBSCAN(ClusterMixin, Estimator):
    """Clusters as dense regions, with scikit-learn's labels, in linear memory at any `eps`.

    A row is *core* if `min_samples` rows, itself included, lie within `eps` of it. Core rows
    within `eps` of each other share a cluster. Any other row takes the lowest-numbered cluster
    that has a core row within `eps`, or is noise.

    Parameters
    ----------
    eps : float or "auto", default 0.5
        The radius, inclusive, in the units of `metric`. ``"auto"`` takes the knee of the sorted
        distances from rows to their `min_samples`-th nearest.
    min_samples : int, default 5
        With `sample_weight`, the weight that must be in reach. More than all rows have is an
        error, but a set that is too small even for the default is simply noise.
    metric : str or callable, default "euclidean"
        A distance that `pairwise_distances` knows, or ``"precomputed"`` for a square table. In a
        sparse table, only stored entries can be in reach.
    metric_params : dict, optional
        For a metric that SciPy runs, such as ``w``, ``V`` or ``VI``. Those metrics, callables and
        dense tables keep a byte for each pair.
    algorithm, leaf_size
        Accepted for scikit-learn's sake, with no effect.
    p : float, default 2
        Minkowski's exponent. Other metrics ignore it.
    n_jobs : int, optional
        The most threads to use.
    verbose : bool, default False
        Show the progress bar at once. Otherwise it appears on a terminal after two seconds.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
        -1 for noise. Clusters are numbered in the order of their first core rows.
    core_sample_indices_ : int64 array of shape (n_core_samples,)
    components_ : array of shape (n_core_samples, n_features)
        A copy of the core rows.
    n_clusters_ : int
    eps_ : float
        The radius that was used.
    device_ : str
        Where the fit ran.

    Examples
    --------
    >>> model = DBSCAN(eps=1, min_samples=2).fit([[0], [1], [2], [7], [8], [20]])
    >>> model.labels_.tolist(), model.predict([[8.5], [5]]).tolist()
    ([0, 0, 0, 1, 1, -1], [1, -1])
    """

    def __init__(
        self,
        eps: float | str = 0.5,
        *,
        min_samples: int = MIN_SAMPLES,
        metric: MetricLike = "euclidean",
        metric_params: Mapping[str, object] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        device: str = "auto",
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device

    def fit(self, X: Matrix, y: object = None, sample_weight: Weights = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored.

        A row counts as `sample_weight` rows. A negative weight may keep others from being core.
        """
        return self._fit(X, sample_weight, is_strict=True)

    def fit_predict(self, X: Matrix, y: object = None, sample_weight: Weights = None) -> Labels:
        return self.fit(X, sample_weight=sample_weight).labels_

    @moves_to_cpu
    def _fit(self, X: Matrix, sample_weight: Weights, is_strict: bool) -> Self:
        eps, min_samples = self._checked_parameters()
        metric = self._metric(self.metric_params)
        rows = open_rows(X, metric)
        n, parameters = rows.shape[0], self.metric_params
        density = Density.of(min_samples, sample_weight, n)
        if is_strict and min_samples > max(MIN_SAMPLES, total := n * density.mean_weight + 1e-6):
            has = f"{n} rows" + (density.weights is not None) * f", which weigh {total:.5g} in all"
            raise ValueError(f"min_samples is {min_samples}, but X has only {has}; lower it")
        if eps is None and is_sparse(rows) and metric is None:
            raise ValueError("eps='auto' needs all distances, but X is a sparse table; give eps")
        with (
            searching_within(self.device, rows, n, metric, self.verbose) as backend,
            threads.limited(self.n_jobs),
        ):
            table: Features | ScipyTable = rows
            if isinstance(metric, ScipyMetric):  # new rows must not change what SciPy estimates
                table = ScipyTable(metric, rows)
                metric = metric._replace(parameters=(parameters := table.parameters))
            eps = eps or automatic_eps(backend, rows, metric, min_samples, density)
            if isinstance(metric, Metric):
                labels, is_core = cluster(backend, rows, metric, eps, density)
            else:
                labels, is_core = cluster_table(table, eps, density)
            core = backend.xp.flatnonzero(is_core).astype(np.int64, copy=False)
            self.n_clusters_, self.eps_, self.device_ = int(labels.max()) + 1, eps, backend.name
            self.labels_ = deliver(backend, labels, rows)
            self.core_sample_indices_ = deliver(backend, core, rows)
        with at_home(rows):
            self.components_ = _taken(rows, self.core_sample_indices_)
        self._fitted_parameters = parameters
        self._remember_columns(X, rows)
        return self

    @moves_to_cpu
    def predict(self, X: Matrix) -> Labels:
        """The lowest-numbered cluster with a core row within `eps_` of each row, or -1.

        On the rows of the fit, that is `labels_`. If precomputed, `X` has the distances to those.
        """
        self._check_fitted()
        metric, host = self._metric(self._fitted_parameters), cpu_backend()
        rows = open_rows(X, metric)
        self._check_columns(X, rows)
        core = host.to_device(self.core_sample_indices_)
        core_labels = host.to_device(self.labels_)[core]
        if metric is None:
            labels = np.full(rows.shape[1], NO_LABEL, np.int32)
            labels[core] = core_labels
            return deliver(host, assign_table(rows, self.eps_, labels), rows)
        known = self.components_
        if not len(core):  # the rows are still checked, against one of their own that has no label
            known, core_labels = rows[:1], np.full(1, NO_LABEL, np.int32)
        with (
            searching_within(self._inference_device(), rows, len(core), metric) as backend,
            threads.limited(self.n_jobs),
        ):
            if isinstance(metric, ScipyMetric):
                labels = assign_table(ScipyTable(metric, rows, known), self.eps_, core_labels)
            else:
                labels = assign(backend, rows, known, core_labels, metric, self.eps_)
            return deliver(backend, labels, rows)

    def _checked_parameters(self) -> tuple[float | None, int]:
        """Return `eps`, or None for ``"auto"``, and `min_samples`."""
        check_option("algorithm", self.algorithm, ALGORITHMS)
        check_integer("leaf_size", self.leaf_size)
        min_samples, eps = check_integer("min_samples", self.min_samples), self.eps
        if self.p is not None and "p" in (self.metric_params or {}):
            message = "p is also in metric_params, so the parameter p is ignored"
            warnings.warn(message, SyntaxWarning, stacklevel=2)
        if isinstance(eps, str) and eps == "auto":
            return None, min_samples
        if isinstance(eps, bool) or not isinstance(eps, Real) or not 0 < float(eps) < math.inf:
            raise ValueError(f"eps must be a finite number above 0, or 'auto', not {eps!r}")
        return float(eps), min_samples

    def _metric(self, parameters: Mapping[str, object] | None) -> Metric | ScipyMetric | None:
        return resolve_metric(
            self.metric, self.p if self.metric == "minkowski" else None, parameters
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _taken(rows: Features, listed: Indices) -> Features:
    if is_sparse(rows):
        return rows.tocsr()[listed]
    taken = rows.take(listed, axis=0) if rows.flags.c_contiguous else rows[listed]
    return taken.astype(natural_dtype(rows.dtype), copy=False)


def dbscan(
    X: Matrix,
    eps: float | str = 0.5,
    *,
    min_samples: int = MIN_SAMPLES,
    metric: MetricLike = "minkowski",
    metric_params: Mapping[str, object] | None = None,
    algorithm: str = "auto",
    leaf_size: int = 30,
    p: float | None = 2,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
    device: str = "auto",
) -> tuple[Indices, Labels]:
    """Fit `DBSCAN` with these parameters, and return its core rows and its labels.

    As in scikit-learn, a `min_samples` above the number of rows makes them all noise.

    Examples
    --------
    >>> core, labels = dbscan([[0], [1], [2], [9]], eps=1, min_samples=3)
    >>> core.tolist(), labels.tolist()
    ([1], [0, 0, 0, -1])
    """
    model = DBSCAN(
        eps,
        min_samples=min_samples,
        metric=metric,
        metric_params=metric_params,
        algorithm=algorithm,
        leaf_size=leaf_size,
        p=p,
        n_jobs=n_jobs,
        device=device,
    )._fit(X, sample_weight, is_strict=False)
    return model.core_sample_indices_, model.labels_
