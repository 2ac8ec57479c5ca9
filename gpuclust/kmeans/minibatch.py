"""The `MiniBatchKMeans` estimator."""

import math
import operator
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.records import FLOAT32, Array, Points, SumGrid
from gpuclust.estimator import check_cluster_count, check_integer, check_number, check_option
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.fit import Settings, fit_kmeans, mean_variance
from gpuclust.kmeans.model import CentreModel, GivenCentres, sums_bytes
from gpuclust.kmeans.online import RunningCentres, assign
from gpuclust.rows.base import Rows, Shard
from gpuclust.rows.data import open_data
from gpuclust.rows.inputs import as_matrix, as_weights
from gpuclust.rows.job import Job
from gpuclust.rows.memory import ArrayRows
from gpuclust.rows.source import Data

START_ITERATIONS = 8  # of Lloyd's algorithm on the rows that seed the centres
START_PASSES, MOST_STARTS = 16, 8  # "auto" makes as many starts as cost one pass over all rows
# The batches' inertia is noisy, so it ends no fit before a third of a pass or this many steps.
WARM_UP_STEPS = 200
# Rows won early were assigned to poor centres, so step t weighs as t to this power.
FORGETTING = 3
LEAST_GAIN = 0.003  # a smaller fall in the smoothed inertia is no improvement
REVIEW_ROWS = 10  # for each centre, before the first look at starved ones; then ever more seldom
FETCH_VALUES = 2**18  # are drawn at once, so that a file or a cluster is asked seldom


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
        size = min(self.batch_size, data.n_rows)

        def run(job: Job) -> _Outcome:
            draw = _Draw(job, weights)
            state = self._start(job, draw, given)
            n_steps, mean_cost = self._descend(job, draw, state, size)
            return self._outcome(job, state, n_steps, mean_cost * draw.total_weight)

        outcome = self._run(data, run, weights, given.least if given else FLOAT32)
        self.n_iter_ = math.ceil(outcome.n_steps * size / data.n_rows)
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
                state = self._start(job, _Draw(job, weights), given)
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

    def _start(self, job: Job, draw: "_Draw", given: GivenCentres | None) -> RunningCentres:
        rows, k, unit = job.rows, self.n_clusters, self._metric().unit
        if given is not None:
            centres = given.on(rows.backend, rows.dtype)
        else:
            size = max(self.init_size or 3 * self.batch_size, 3 * k)
            some = rows if size >= rows.n_rows else ArrayRows(rows.backend, draw(size))
            n_init, least = self.n_init, 3 if self.init == "random" else 1
            if n_init == "auto":
                n_init = min(max(rows.n_rows // (START_PASSES * size), least), MOST_STARTS)
            settings = Settings(k, self.init, int(n_init), START_ITERATIONS, 0, unit)
            centres = fit_kmeans(some, settings, job.rng, job.progress).centres
            lloyd.release(some)
        return RunningCentres(rows.backend, centres, np.zeros(k), rows.dtype, unit)

    def _descend(
        self, job: Job, draw: "_Draw", state: RunningCentres, size: int
    ) -> tuple[int, float]:
        """Take in batches until a rule says stop. Returns their number and a row's mean cost."""
        rows, most = job.rows, self.max_iter * job.rows.n_rows // size
        grid = SumGrid.covering(size, rows.magnitudes, rows.dtype, None)
        least_shift = self.tol * mean_variance(rows) if self.tol else -1.0
        patience = math.inf if self.max_no_improvement is None else self.max_no_improvement
        review = math.ceil(REVIEW_ROWS * self.n_clusters / size)
        weight, smoothed, lowest, stalled = min(2 * size / (rows.n_rows + 1), 1), 0.0, math.inf, 0
        for n_steps, batch in enumerate(draw.batches(size, most), 1):
            job.progress("batches", n_steps, most)
            if n_steps > review:
                state.move_starved(batch, None, self.reassignment_ratio)
                review *= 2
            state.counts = state.counts * (n_steps / (n_steps + FORGETTING))
            cost, shift = state.absorb(batch, None, grid)
            smoothed += (cost / size - smoothed) * max(
                weight, (1 + FORGETTING) / (n_steps + FORGETTING)
            )
            if n_steps >= min(WARM_UP_STEPS, rows.n_rows / size / 3):
                stalled += 1
                if smoothed < lowest * (1 - LEAST_GAIN):
                    lowest, stalled = smoothed, 0
            if shift <= least_shift or stalled >= max(patience, 1):
                break
        return n_steps, smoothed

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


class _Draw:
    """Rows drawn with replacement, in proportion to their weights."""

    def __init__(self, job: Job, weights: np.ndarray | None) -> None:
        self._rows: Rows = job.rows
        self._rng, self._cumulative = job.rng, None if weights is None else np.cumsum(weights)
        self.total_weight = float(
            job.rows.n_rows if self._cumulative is None else self._cumulative[-1]
        )

    def __call__(self, count: int) -> Points:
        places = self._rng.random(count) * self.total_weight
        if self._cumulative is None:
            return Points.of(self._rows.take(places.astype(np.int64)))
        return Points.of(self._rows.take(self._cumulative[:-1].searchsorted(places, side="right")))

    def batches(self, size: int, count: int) -> Iterator[Points]:
        at_once = max(FETCH_VALUES // (size * (self._rows.n_features + 8)), 1)
        for first in range(0, count, at_once):
            drawn = self(size * min(at_once, count - first))
            yield from (drawn[start : start + size] for start in range(0, len(drawn), size))


def _labels(shard: Shard, centres: Array) -> Array:
    labels, squares = assign(shard.backend, shard.points, centres)
    shard.state["inertia"] = shard.backend.exact_total(squares, shard.weights)
    return labels


def _inertia(shard: Shard, centres: Array) -> Fraction:
    if "inertia" not in shard.state:
        _labels(shard, centres)
    return shard.state.pop("inertia")
