"""The `MiniBatchKMeans` estimator."""

import math
import operator
from fractions import Fraction
from typing import Self

import numpy as np

from gpuclust.backends import cpu_backend, moves_to_cpu
from gpuclust.backends.records import Points
from gpuclust.estimator import check_cluster_count, check_integer, check_number
from gpuclust.host.types import Float64s, Floats, Labels, Seed
from gpuclust.kmeans.descent import RowSampler, Schedule, descend, first_centres
from gpuclust.kmeans.lloyd import nearest_squares
from gpuclust.kmeans.model import CentreModel, Init, read_centres
from gpuclust.kmeans.online import RunningCentres
from gpuclust.kmeans.sphere import takes_places
from gpuclust.rows.base import Shard
from gpuclust.rows.data import open_data
from gpuclust.rows.features import as_features
from gpuclust.rows.inputs import Input, Weights, as_weights
from gpuclust.rows.job import Job
from gpuclust.rows.memory import ArrayRows
from gpuclust.rows.source import Data


class MiniBatchKMeans(CentreModel):
    """k-means from small random batches, or from data that arrives in chunks (`partial_fit`).

    The result is the same on every device. It is an approximation: where all rows can be read
    repeatedly, `KMeans` reaches a lower inertia.

    Parameters
    ----------
    n_clusters : int, default 8
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features), or callable
    max_iter : int, default 100
        The most passes' worth of rows that `fit` draws.
    batch_size : int, default 1024
    verbose : bool, default False
    compute_labels : bool, default True
        Whether to end with a pass over all rows, for `labels_` and the exact `inertia_`.
    random_state : int, RandomState, Generator or None
    tol : float, default 0
        Stop when one step's squared moves add up to this share of the features' mean variance.
    max_no_improvement : int or None, default 10
        Stop when the smoothed inertia of the batches has not fallen by 0.3% in this many steps.
    init_size : int, optional
        How many rows seed the centres. By default three batches, and at least 3 · `n_clusters`.
    n_init : "auto" or int, default "auto"
        Starts on those rows, of which the best is kept. "auto" makes more on larger data.
    reassignment_ratio : float, default 0.01
        A centre with less than this share of the largest weight moves to split a costly cluster,
        if that should lower the inertia.
    metric : {"euclidean", "cosine", "correlation"}, default "euclidean"
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"
    memory_limit : int or str such as "4GB", optional

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : int32 array of shape (n_samples,)
        Of all rows after `fit`, and of the latest chunk after `partial_fit`.
    inertia_ : float
        Of the same rows. Without `compute_labels`, an estimate.
    n_steps_ : int
        Batches taken in.
    n_iter_ : int
        Passes' worth of rows that `fit` drew, rounded up.
    device_ : str

    Examples
    --------
    >>> model = MiniBatchKMeans(2, init=[[0], [9]])
    >>> model.partial_fit([[0], [10]]).partial_fit([[2], [14]]).cluster_centers_.ravel()
    array([ 1., 12.])
    """

    n_steps_: int
    _means: Float64s  #: and `_counts`: those of `RunningCentres`, on the host
    _counts: Float64s

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Init = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: bool | int = 0,
        compute_labels: bool = True,
        random_state: Seed = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        device: str = "auto",
        memory_limit: int | str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.device = device
        self.memory_limit = memory_limit

    @takes_places
    @moves_to_cpu
    def fit(self, X: Input, y: object = None, sample_weight: Weights = None) -> Self:
        """Cluster the rows of `X`, which are drawn in proportion to their weights."""
        data = open_data(X, keep_sparse=self._keeps_sparse())
        k = check_cluster_count("n_clusters", self.n_clusters, data.n_rows)
        schedule = self._schedule(data.n_rows)
        given, weights = self._given_centres(data, k), as_weights(sample_weight, data.n_rows)
        with self._job(data, weights, self._needs(data, k, 1, given)) as job:
            draw = RowSampler(job, weights)
            state = self._start(job, draw, given)
            n_steps, mean_cost = descend(job, draw, state, schedule)
            fitted = self._fitted(job, state, n_steps, mean_cost * draw.total_weight)
        self.n_iter_ = math.ceil(n_steps * schedule.batch_size / data.n_rows)
        self._remember_columns(X, data)
        return self._store(fitted, data)

    @takes_places
    @moves_to_cpu
    def partial_fit(self, X: Input, y: object = None, sample_weight: Weights = None) -> Self:
        """Take in the rows of `X` as one batch. The first call also seeds the centres."""
        is_first, k = not hasattr(self, "_counts"), check_integer("n_clusters", self.n_clusters)
        matrix = (as_features if is_first else self._new_features)(X, self._metric())
        data = open_data(matrix, keep_sparse=True)
        ratio = self._schedule(data.n_rows).reassignment_ratio
        if is_first:
            given = self._given_centres(data, check_cluster_count("n_clusters", k, data.n_rows))
        else:
            given = Points.of(self.cluster_centers_)  # whose precision must not narrow
        weights = as_weights(sample_weight, data.n_rows)
        with self._job(data, weights, self._needs(data, k, 1, given)) as job:
            rows, backend = job.rows, job.rows.backend
            if isinstance(rows, ArrayRows):
                batch = rows.points
            else:
                batch = Points.of(rows.take(np.arange(rows.n_rows)))
            own = None if weights is None else backend.to_device(weights)
            if is_first:
                state = self._start(job, RowSampler(job, weights), given)
            else:
                means, unit = backend.to_device(self._means), self._metric().unit
                state = RunningCentres(backend, means, self._counts, rows.dtype, unit)
                state.move_starved(batch, own, ratio)
            cost, _ = state.absorb(batch, own, rows.grid)
            fitted = self._fitted(job, state, 1 if is_first else self.n_steps_ + 1, cost)
        if is_first:
            self._remember_columns(X, data.matrix)
        return self._store(fitted, data)

    def fit_predict(self, X: Input, y: object = None, sample_weight: Weights = None) -> Labels:
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def _schedule(self, n_rows: int) -> Schedule:
        settings, patience = self._settings(self.n_clusters), math.inf
        size = min(check_integer("batch_size", self.batch_size), n_rows)
        if self.max_no_improvement is not None:
            patience = max(check_integer("max_no_improvement", self.max_no_improvement, 0), 1)
        if self.init_size is not None:
            check_integer("init_size", self.init_size)
        ratio = check_number("reassignment_ratio", self.reassignment_ratio)
        n_steps = check_integer("max_iter", self.max_iter) * n_rows // size
        return Schedule(size, n_steps, settings.tol, patience, ratio)

    def _start(self, job: Job, draw: RowSampler, given: Points | None) -> RunningCentres:
        rows, k, settings = job.rows, self.n_clusters, self._settings(self.n_clusters)
        size = max(self.init_size or 3 * self.batch_size, 3 * k)
        centres = (
            first_centres(job, draw, size, settings) if given is None else read_centres(given, rows)
        )
        return RunningCentres(rows.backend, centres, np.zeros(k), rows.dtype, settings.unit)

    def _fitted(
        self, job: Job, state: RunningCentres, n_steps: int, inertia: float
    ) -> dict[str, object]:
        """Return the fitted attributes by name. They are set only once the job has succeeded."""
        fitted: dict[str, object] = {
            "n_steps_": n_steps,
            "inertia_": inertia,
            "_counts": state.counts,
        }
        if self.compute_labels:
            if not job.data.lazy:
                fitted["labels_"] = job.deliver(job.rows.collect(_labels, state.centres))
            fitted["inertia_"] = float(job.rows.reduce(_inertia, operator.add, state.centres))
        fitted["_means"] = cpu_backend().to_device(state.means)
        return fitted | {"cluster_centers_": job.deliver(state.centres), "device_": job.device}

    def _store(self, fitted: dict[str, object], data: Data) -> Self:
        self.__dict__.pop("labels_", None)
        self.__dict__.update(fitted)
        if self.compute_labels and data.lazy:
            self.labels_ = self.predict(data)
        return self


def _labels(shard: Shard, centres: Floats) -> Labels:
    labels, squares = nearest_squares(shard.backend, shard.points, centres)
    shard.state["inertia"] = shard.backend.exact_total(squares, shard.weights)
    return labels


def _inertia(shard: Shard, centres: Floats) -> Fraction:
    if "inertia" not in shard.state:
        _labels(shard, centres)
    return shard.state.pop("inertia")
