"""The `MiniBatchKMeans` estimator."""

import math
import operator
from fractions import Fraction
from typing import Any, NamedTuple, Self, cast

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.records import FLOAT32, Array, Points
from gpuclust.estimator import check_cluster_count, check_integer, check_number, check_option
from gpuclust.kmeans.descent import Draw, Schedule, descend, first_centres
from gpuclust.kmeans.fit import Settings
from gpuclust.kmeans.lloyd import nearest_squares
from gpuclust.kmeans.model import CentreModel, GivenCentres, sums_bytes
from gpuclust.kmeans.online import RunningCentres
from gpuclust.rows.base import Shard
from gpuclust.rows.data import open_data
from gpuclust.rows.inputs import as_matrix, as_weights
from gpuclust.rows.job import Job
from gpuclust.rows.memory import ArrayRows
from gpuclust.rows.source import Data


class _Outcome(NamedTuple):
    centres: Array
    means: np.ndarray
    counts: np.ndarray
    n_steps: int
    labels: Array | None
    inertia: float
    device: str


class MiniBatchKMeans(CentreModel):
    """k-means from small random batches, or from data that arrives in pieces (`partial_fit`).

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
        Of all rows after `fit`, and of the latest piece after `partial_fit`.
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

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: bool | int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, which are drawn in proportion to their weights."""
        data = open_data(X)
        given, weights = self._checked_start(data), as_weights(sample_weight, data.n_rows)
        schedule = self._schedule(data.n_rows)

        def run(job: Job) -> _Outcome:
            draw = Draw(job, weights)
            state = self._start(job, draw, given)
            n_steps, mean_cost = descend(job, draw, state, schedule)
            return self._outcome(job, state, n_steps, mean_cost * draw.total_weight)

        outcome = self._run(data, run, weights, given.least if given else FLOAT32)
        self.n_iter_ = math.ceil(outcome.n_steps * schedule.batch_size / data.n_rows)
        self._remember_columns(X, data)
        return self._store(outcome, data)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in one piece, as one batch. The first piece also seeds the centres."""
        is_first = not hasattr(self, "_counts")
        data = open_data(as_matrix(X) if is_first else self._new_input(X))
        given = self._checked_start(data) if is_first else self._check_parameters()
        weights = as_weights(sample_weight, data.n_rows)

        def run(job: Job) -> _Outcome:
            rows, backend = job.rows, job.rows.backend
            if is_first:
                state = self._start(job, Draw(job, weights), given)
            else:
                means = backend.to_device(self._means)
                state = RunningCentres(
                    backend, means, self._counts, rows.dtype, self._metric().unit
                )
            if isinstance(rows, ArrayRows):
                batch = rows.points
            else:
                batch = Points.of(rows.take(np.arange(rows.n_rows)))
            own = None if weights is None else backend.to_device(weights)
            if not is_first:
                state.move_starved(batch, own, self.reassignment_ratio)
            cost, _ = state.absorb(batch, own, rows.grid)
            return self._outcome(job, state, 1 if is_first else self.n_steps_ + 1, cost)

        least = (given.least if given else FLOAT32) if is_first else self.cluster_centers_.dtype
        outcome = self._run(data, run, weights, least)
        if is_first:
            self._remember_columns(X, data.matrix)
        return self._store(outcome, data)

    def _check_parameters(self) -> None:
        for name in "n_clusters", "max_iter", "batch_size":
            check_integer(name, getattr(self, name))
        check_number("tol", self.tol)
        check_number("reassignment_ratio", self.reassignment_ratio)
        if self.max_no_improvement is not None:
            check_integer("max_no_improvement", self.max_no_improvement, 0)
        if self.init_size is not None:
            check_integer("init_size", self.init_size)
        if self.n_init != "auto":
            check_integer("n_init", self.n_init)

    def _checked_start(self, data: Data) -> GivenCentres | None:
        self._check_parameters()
        k = check_cluster_count("n_clusters", self.n_clusters, data.n_rows)
        if isinstance(self.init, str):
            check_option("init", self.init, ("k-means++", "random"))
            return None
        return GivenCentres(self.init, data, k, self._metric(), self.random_state)

    def _run(self, data: Data, run: Any, weights: np.ndarray | None, least: Any) -> _Outcome:
        terms, model_bytes = data.size * self.n_clusters, sums_bytes(self.n_clusters, data)
        return self._fit_rows(data, run, weights, self._metric(), terms, least, model_bytes)

    def _start(self, job: Job, draw: Draw, given: GivenCentres | None) -> RunningCentres:
        rows, k, unit = job.rows, self.n_clusters, self._metric().unit
        if given is not None:
            centres = given.on(rows.backend, rows.dtype)
        else:
            size = max(self.init_size or 3 * self.batch_size, 3 * k)
            settings = Settings(k, self.init, cast(Any, self.n_init), unit=unit)
            centres = first_centres(job, draw, size, settings)
        return RunningCentres(rows.backend, centres, np.zeros(k), rows.dtype, unit)

    def _schedule(self, n_rows: int) -> Schedule:
        size, stalls = min(self.batch_size, n_rows), self.max_no_improvement
        patience = math.inf if stalls is None else max(stalls, 1)
        most_steps = self.max_iter * n_rows // size
        return Schedule(size, most_steps, self.tol, patience, self.reassignment_ratio)

    def _outcome(self, job: Job, state: RunningCentres, n_steps: int, inertia: float) -> _Outcome:
        rows, labels = job.rows, None
        if self.compute_labels:
            if not job.data.lazy:
                labels = job.deliver(rows.collect(_labels, state.centres))
            inertia = float(rows.reduce(_inertia, operator.add, state.centres))
        means = cpu_backend().to_device(state.means)
        centres = job.deliver(state.centres)
        return _Outcome(centres, means, state.counts, n_steps, labels, inertia, job.device)

    def _store(self, outcome: _Outcome, data: Data) -> Self:
        self.cluster_centers_, self._means, self._counts, self.n_steps_ = outcome[:4]
        self.inertia_, self.device_ = outcome.inertia, outcome.device
        self.__dict__.pop("labels_", None)
        if self.compute_labels:
            self.labels_ = self.predict(data) if data.lazy else outcome.labels
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)


def _labels(shard: Shard, centres: Array) -> Array:
    labels, squares = nearest_squares(shard.backend, shard.points, centres)
    shard.state["inertia"] = shard.backend.exact_total(squares, shard.weights)
    return labels


def _inertia(shard: Shard, centres: Array) -> Fraction:
    if "inertia" not in shard.state:
        _labels(shard, centres)
    return shard.state.pop("inertia")
