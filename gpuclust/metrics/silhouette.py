"""The silhouette: how much nearer each row is to its own cluster than to the next."""

import contextlib
import math
from collections.abc import Hashable, Iterator
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.utils import check_random_state

from gpuclust.backends import deliver, moves_to_cpu
from gpuclust.backends.base import Backend
from gpuclust.backends.fallback import rewindable
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.estimator import check_integer
from gpuclust.host import threads
from gpuclust.host.progress import Progress
from gpuclust.host.types import Float64s, Indices, Int64s, Seed
from gpuclust.metrics.labels import Encoded, check_label_count, encode, leave_out
from gpuclust.metrics.means import segment_means
from gpuclust.metrics.separation import choose_route, has_closed_form
from gpuclust.neighbors.distances import prepare_pair, resolve_metric, use_metric_backend
from gpuclust.neighbors.precomputed import check_distances
from gpuclust.neighbors.scipy_metrics import MetricLike, ScipyMetric
from gpuclust.rows.features import AnyPoints, Features, as_features, feature_cost, take_rows
from gpuclust.rows.inputs import as_matrix, prepare
from gpuclust.rows.random import generator

USUAL_CLUSTERS = 100  # for an estimate of the work, which is made before the labels are read


class ClusterSilhouettes(NamedTuple):
    labels: np.ndarray  #: sorted
    sizes: Int64s
    means: Float64s


class SilhouetteEstimate(NamedTuple):
    score: float
    low: float
    high: float
    n_sampled: int


class _Problem(NamedTuple):
    backend: Backend
    points: AnyPoints
    metric: Metric | ScipyMetric | None  #: None if `points` is a checked table of distances
    labels: Encoded
    kept: Indices | None = None  #: the rows of X that these are, if some were left out

    def silhouettes(self, rows: Indices | None = None) -> Float64s:
        """The silhouette of each of `rows`, by default all, among all rows."""
        backend, xp, labels = self.backend, self.backend.xp, self.labels
        route = choose_route(backend, self.points, self.metric, labels)
        codes = labels.codes if rows is None else labels.codes[rows]
        order = xp.argsort(codes, kind="stable").astype(np.int64, copy=False)
        sizes, scores = backend.to_device(labels.counts.astype(FLOAT64)), xp.empty(len(order))
        with Progress() as progress:
            for start in range(0, len(order), route.block):
                places = order[start : start + route.block]
                own, b = route(places if rows is None else rows[places])
                size = sizes[codes[places]]
                a = own * (size / xp.maximum(size - 1, 1.0))
                greater = xp.maximum(a, b)
                ratios = (b - a) / xp.where(greater > 0, greater, 1.0)
                scores[places] = xp.where(size > 1, ratios, 0.0)
                progress("silhouette", start + len(places), len(order))
        return scores

    def among(self, rows: Indices, labels: Encoded) -> "_Problem":
        points: AnyPoints
        if self.metric is None and isinstance(self.points, Points):
            points = Points(self.points.data[rows[:, None], rows[None, :]], self.points.dtype)
        else:
            points = take_rows(self.backend, self.points, rows)
        return _Problem(self.backend, points, self.metric, labels, rows)


def _opened(
    X: ArrayLike, metric: Metric | ScipyMetric | None
) -> tuple[Features, Metric | ScipyMetric | None]:
    """As in scikit-learn, what a sparse table of distances does not store is zero."""
    return as_matrix(X) if metric is None else as_features(X, metric), metric


@contextlib.contextmanager
def _checked(
    X: Features,
    labels: ArrayLike,
    ignore_label: Hashable,
    parsed: Metric | ScipyMetric | None,
    n_jobs: int | None,
    device: str,
    pairs: float | None = None,
) -> Iterator[_Problem]:
    pairs = float(X.shape[0]) ** 2 if pairs is None else pairs
    terms = pairs * feature_cost(X)
    if isinstance(parsed, Metric) and has_closed_form(parsed):
        terms *= min(USUAL_CLUSTERS / X.shape[0], 1)  # a row meets the means, not the other rows
    with use_metric_backend(device, X, parsed, pairs, terms) as backend, threads.limited(n_jobs):
        kept, encoded = leave_out(backend, encode(backend, labels, n_rows=X.shape[0]), ignore_label)
        check_label_count(len(encoded.classes), len(encoded.codes), "a silhouette")
        points: AnyPoints
        if parsed is None:
            points = check_distances(backend, X)
        elif isinstance(parsed, ScipyMetric):
            points, _ = prepare(backend, X, Metric())
        else:
            points, _ = prepare_pair(backend, X, None, parsed)
        problem = _Problem(backend, points, parsed, encoded)
        yield problem if kept is None else problem.among(kept, encoded)


def _mean(backend: Backend, values: Float64s) -> float:
    return float(backend.exact_total(values, None) / len(values))


@moves_to_cpu
def silhouette_samples(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: MetricLike = "euclidean",
    p: float | None = None,
    n_jobs: int | None = None,
    ignore_label: Hashable = None,
    device: str = "auto",
    **parameters: object,
) -> Float64s:
    """Each row's exact silhouette, ``(b - a) / max(a, b)``, from -1 to 1.

    `a` is its mean distance to the other rows of its cluster, and `b` the least of its mean
    distances to other clusters. A row alone in its cluster scores 0. No n x n array is made.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features); square if precomputed
    labels : array of shape (n_samples,)
        Integers or strings. There must be from 2 to n_samples - 1 clusters.
    metric : str or callable
        A distance that `pairwise_distances` knows, or ``precomputed``.
    p : float, default 2
        Minkowski's exponent.
    n_jobs : int, optional
        The most threads to use.
    ignore_label : int or str, optional
        A label to leave out, such as -1 for noise. Its rows are no cluster, and score NaN.
    device : {"auto", "cpu", "cuda", "cuda:N"}
    **parameters
        For a metric that SciPy runs, such as ``w``, ``V`` or ``VI``.

    Examples
    --------
    >>> silhouette_samples([[0], [1], [5]], ["a", "a", "b"])
    array([0.8 , 0.75, 0.  ])
    """
    X, parsed = _opened(X, resolve_metric(metric, p, parameters))
    with _checked(X, labels, ignore_label, parsed, n_jobs, device) as problem:
        if problem.kept is None:
            return deliver(problem.backend, problem.silhouettes(), X)
        scores = problem.backend.xp.full(X.shape[0], math.nan)
        scores[problem.kept] = problem.silhouettes()
        return deliver(problem.backend, scores, X)


@moves_to_cpu
def silhouette_score(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: MetricLike = "euclidean",
    sample_size: int | None = None,
    random_state: Seed = None,
    p: float | None = None,
    n_jobs: int | None = None,
    ignore_label: Hashable = None,
    device: str = "auto",
    **parameters: object,
) -> float:
    """The mean of `silhouette_samples`.

    With `sample_size`, it is the score of that many random rows among themselves, drawn as
    scikit-learn draws them. `silhouette_estimate` has no such bias, and gives an interval.

    >>> silhouette_score([[0], [0], [5], [5]], [0, 0, 1, 1])
    1.0
    """
    X, parsed = _opened(X, resolve_metric(metric, p, parameters))
    n = X.shape[0]
    size = n if sample_size is None else min(check_integer("sample_size", sample_size, 2), n)
    with _checked(X, labels, ignore_label, parsed, n_jobs, device, float(size) ** 2) as problem:
        if size < (n := len(problem.points)):
            rng = rewindable(
                random_state
                if isinstance(random_state, np.random.Generator)
                else check_random_state(random_state)
            )
            rows = problem.backend.to_device(rng.permutation(n)[:size])
            problem = problem.among(rows, encode(problem.backend, problem.labels.codes[rows]))
            check_label_count(len(problem.labels.classes), size, "the silhouette of this sample")
        return _mean(problem.backend, problem.silhouettes())


@moves_to_cpu
def silhouette_by_cluster(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: MetricLike = "euclidean",
    p: float | None = None,
    n_jobs: int | None = None,
    ignore_label: Hashable = None,
    device: str = "auto",
    **parameters: object,
) -> ClusterSilhouettes:
    """Each cluster's label, size and mean of `silhouette_samples`, as host arrays.

    >>> silhouette_by_cluster([[0], [1], [5]], ["a", "a", "b"]).means
    array([0.775, 0.   ])
    """
    X, parsed = _opened(X, resolve_metric(metric, p, parameters))
    with _checked(X, labels, ignore_label, parsed, n_jobs, device) as problem:
        backend, (codes, classes, counts) = problem.backend, problem.labels
        means = segment_means(backend, problem.silhouettes(), codes, len(counts))
        return ClusterSilhouettes(classes, counts, backend.to_host(means))


@moves_to_cpu
def silhouette_estimate(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    sample_size: int = 2000,
    confidence: float = 0.95,
    random_state: Seed = 0,
    metric: MetricLike = "euclidean",
    p: float | None = None,
    n_jobs: int | None = None,
    ignore_label: Hashable = None,
    device: str = "auto",
    **parameters: object,
) -> SilhouetteEstimate:
    """An unbiased estimate of `silhouette_score`, with a confidence interval.

    The sampled rows are scored exactly, against all rows, so the time is linear in the rows. The
    interval is Student's, for drawing without replacement; it closes when every row is drawn.

    >>> silhouette_estimate([[0], [0], [5], [5]], [0, 0, 1, 1])
    SilhouetteEstimate(score=1.0, low=1.0, high=1.0, n_sampled=4)
    """
    if not (isinstance(confidence, Real) and 0 < confidence < 1):
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence!r}")
    X, parsed = _opened(X, resolve_metric(metric, p, parameters))
    n, size = X.shape[0], min(check_integer("sample_size", sample_size, 2), X.shape[0])
    with _checked(X, labels, ignore_label, parsed, n_jobs, device, float(size) * n) as problem:
        n, size = len(problem.points), min(size, len(problem.points))
        backend, rows = problem.backend, generator(random_state).choice(n, size, replace=False)
        scores = problem.silhouettes(backend.to_device(np.sort(rows)))
        score = _mean(backend, scores)
        variance = _mean(backend, (scores - score) * (scores - score)) / (size - 1) * (1 - size / n)
    reach = float(special.stdtrit(size - 1, (1 + confidence) / 2)) * math.sqrt(variance)
    return SilhouetteEstimate(score, max(score - reach, -1.0), min(score + reach, 1.0), size)
