"""How well each cluster comes back when the method is fitted again to part of the rows."""

import functools
import math
import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, clone

from gpuclust.backends import cpu_backend
from gpuclust.estimator import check_integer
from gpuclust.host.progress import Progress
from gpuclust.host.types import NOISE, Float64s, Indices, Integers, Numbers, Seed
from gpuclust.rows.features import PAIR_TERMS, host_csr
from gpuclust.rows.inputs import as_matrix, host_array, is_sparse
from gpuclust.rows.random import generator

#: A resample holds this share of the rows, about as many distinct ones as a bootstrap draws.
RESAMPLED_SHARE = 2 / 3
#: Where `max_rows` leaves a cluster fewer rows than this, its refits say nothing about it.
LEAST_ROWS = 5
#: A cluster whose stability is below this should not be relied on.
RELIABLE = 0.75
#: Clusters that come back this well from a few small resamples would from larger ones too.
QUICK_REFITS, QUICK_ROWS_PER_CLUSTER, BEYOND_DOUBT = 3, 20, 0.95
#: Others get resamples of about this many distance terms a pass, within these numbers of rows.
REFIT_TERMS, REFIT_ROWS = 2e7, (1000, 5000)
#: Those come in rounds, until no mean lies within two standard errors of `RELIABLE`. The overlaps
#: of a doubtful cluster have about this standard deviation.
ROUND_REFITS, MOST_ROUNDS, OVERLAP_DEVIATION = 5, 4, 0.2
SPARSE_ROWS = 20_000  # since few sparse rows share a feature
#: These count rows. Where they take the place of k, they shrink with a resample.
ROW_COUNTS = ("min_samples", "min_cluster_size", "max_cluster_size", "n_neighbors")
#: Starting values would lead every refit back to the same answer.
STARTS = ("init", "means_init", "weights_init", "precisions_init")


def cluster_stability(
    estimator: BaseEstimator,
    X: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    n_resamples: int = 20,
    max_rows: int | None = 10_000,
    random_state: Seed = 0,
) -> Float64s:
    """Each cluster's stability, from 0 to 1. Do not rely on a cluster below about 0.75.

    The estimator is fitted afresh to random subsets of two thirds of the rows. A cluster's figure
    is its mean Jaccard overlap (rows in both over rows in either) with its best match in each
    refit. A cut through one cloud can be stable too: `choose_k` says whether there are groups.

    Parameters
    ----------
    estimator : a clustering estimator, which is copied and not changed
    X : array or sparse matrix of shape (n_samples, n_features); square if precomputed
    labels : array of shape (n_samples,), optional
        The clusters to judge, from 0, and -1 for noise. Defaults to the estimator's labels for `X`.
    sample_weight : array of shape (n_samples,), optional
        Passed on to the fits.
    n_resamples : int, default 20
    max_rows : int or None, default 10000
        The most rows in a subset. Smaller subsets are quicker, and give lower figures. A given
        connectivity or affinity graph would fall apart in them, and a method that is not told the
        number of clusters would find others, so those have no such limit.
    random_state : int, RandomState, Generator or None, default 0

    Returns
    -------
    array of shape (n_clusters,)
        NaN for a cluster that is too small to show in the subsets.

    Examples
    --------
    >>> from gpuclust import KMeans
    >>> X = np.random.default_rng(0).random((90, 2)) + 5 * (np.arange(90) % 3)[:, None]
    >>> cluster_stability(KMeans(3, random_state=0).fit(X), X)
    array([1., 1., 1.])
    """
    check_integer("n_resamples", n_resamples)
    data = host_csr(X) if is_sparse(X) else cpu_backend().to_device(as_matrix(X))
    n_rows, rng = data.shape[0], generator(random_state)
    weights = None if sample_weight is None else _per_row(sample_weight, "sample_weight", n_rows)
    if labels is None:
        labels = _own_labels(estimator, X, weights)
    labels = _per_row(labels, "labels", n_rows)
    if labels.dtype.kind not in "iu" or labels.min() < NOISE:
        raise ValueError("labels must be whole numbers from 0, or -1 for noise")
    labels = labels.astype(np.int64)
    sizes, full_size = np.bincount(labels - NOISE)[1:], math.ceil(RESAMPLED_SHARE * n_rows)
    size = full_size
    if max_rows is not None and _takes_k(estimator) and not _has_graph(estimator):
        size = min(size, check_integer("max_rows", max_rows, 2))

    overlaps, n_seen = np.zeros(len(sizes)), np.zeros(len(sizes))
    with Progress() as progress, warnings.catch_warnings(action="ignore"):  # the fit has warned
        for done in range(n_resamples):
            progress("refitting to resamples", done, n_resamples)
            rows = np.sort(rng.choice(n_rows, size, replace=False))
            is_seen = np.bincount(labels[rows] - NOISE, minlength=len(sizes) + 1)[1:] > 0
            k, found = int(is_seen.sum()), labels[rows]
            if 1 < k < size or (k and not _takes_k(estimator)):  # or only one way is left
                model = _fresh_copy(estimator, k, rows, int(rng.integers(2**31)))
                part = data[np.ix_(rows, rows) if _is_precomputed(estimator) else rows]
                found = _fit(model, part, None if weights is None else weights[rows])
            overlaps += _best_overlaps(labels[rows], found, len(sizes))
            n_seen += is_seen
    is_judged = (n_seen > 0) & ((size == full_size) | (sizes * size >= LEAST_ROWS * n_rows))
    return np.where(is_judged, overlaps / np.maximum(n_seen, 1), np.nan)


def budgeted_stability(
    estimator: BaseEstimator,
    X: Numbers,
    labels: Integers,
    weights: Float64s | None,
    n_features: int,
    seed: int,
) -> Float64s:
    """`cluster_stability`, with no more work than it takes to remove doubt.

    Fewer rows can only make clusters look less stable, so those are tried first. Sparse rows and
    methods without k need large resamples, and get one round of them.
    """
    measure = functools.partial(
        cluster_stability, estimator, X, labels, sample_weight=weights, random_state=generator(seed)
    )
    if sparse.issparse(X) or not _takes_k(estimator):
        return measure(n_resamples=ROUND_REFITS, max_rows=SPARSE_ROWS)
    k = int(labels.max()) + 1
    stability = measure(n_resamples=QUICK_REFITS, max_rows=QUICK_ROWS_PER_CLUSTER * k)
    if (stability >= BEYOND_DOUBT).all():
        return stability
    n_rows = int(np.clip(REFIT_TERMS / (k * (n_features + PAIR_TERMS)), *REFIT_ROWS))
    n_rows, total = max(n_rows, QUICK_ROWS_PER_CLUSTER * k), np.zeros(k)
    for n_rounds in range(1, MOST_ROUNDS + 1):
        total += measure(n_resamples=ROUND_REFITS, max_rows=n_rows)
        error = OVERLAP_DEVIATION / math.sqrt(n_rounds * ROUND_REFITS)
        if not (abs(total / n_rounds - RELIABLE) < 2 * error).any():
            break
    return total / n_rounds


def _per_row(values: ArrayLike, name: str, n_rows: int) -> np.ndarray:
    array = host_array(values, name)
    if array.shape != (n_rows,):
        raise ValueError(f"{name} has shape {array.shape}, but X has {n_rows:,} rows")
    return array


def _own_labels(estimator: BaseEstimator, X: ArrayLike, weights: Float64s | None) -> Integers:
    if hasattr(estimator, "labels_"):
        return estimator.labels_
    if hasattr(estimator, "n_features_in_"):
        return estimator.predict(X)
    return _fit(clone(estimator), X, weights)


def _fit(model: BaseEstimator, X: ArrayLike, weights: Float64s | None) -> Integers:
    return model.fit_predict(X, **({} if weights is None else {"sample_weight": weights}))


def _is_precomputed(estimator: BaseEstimator) -> bool:
    kinds = getattr(estimator, "metric", ""), getattr(estimator, "affinity", "")
    return any(str(kind).startswith("precomputed") for kind in kinds)


def _takes_k(estimator: BaseEstimator) -> bool:
    return hasattr(estimator, "n_clusters") or hasattr(estimator, "n_components")


def _has_graph(estimator: BaseEstimator) -> bool:
    has_links = hasattr(getattr(estimator, "connectivity", None), "shape")
    return has_links or str(getattr(estimator, "affinity", "")).startswith("precomputed")


def _fresh_copy(estimator: BaseEstimator, k: int, rows: Indices, seed: int) -> BaseEstimator:
    """An unfitted copy that seeks `k` clusters among `rows`, from a start of its own."""
    given, defaults = estimator.get_params(deep=False), type(estimator)().get_params(deep=False)
    changes = {name: defaults[name] for name in STARTS if np.ndim(given.get(name))}
    changes |= {"n_clusters" if "n_clusters" in given else "n_components": k, "random_state": seed}
    changes |= {"distance_threshold": None, "checkpoint": None, "verbose": 0}
    for name in () if _takes_k(estimator) else ROW_COUNTS:
        if (count := given.get(name) or 0) > 2:  # the row itself is always there
            changes[name] = min(1 + round(RESAMPLED_SHARE * (count - 1)), len(rows))
    if "n_neighbors" in given:
        changes["n_neighbors"] = min(changes.get("n_neighbors", given["n_neighbors"]), len(rows))
    if hasattr(given.get("connectivity"), "shape"):
        changes["connectivity"] = sparse.csr_array(given["connectivity"])[rows][:, rows]
    return type(estimator)(**{name: changes.get(name, given[name]) for name in given})


def _best_overlaps(labels: Integers, found: Integers, n_clusters: int) -> Float64s:
    """For each of `labels`, its highest Jaccard overlap with a cluster of `found`."""
    names, found = np.unique(found, return_inverse=True)
    shared = sparse.coo_array((np.ones(len(labels)), (labels := labels - NOISE, found)))
    shared.sum_duplicates()
    either = np.bincount(labels)[shared.row] + np.bincount(found)[shared.col] - shared.data
    best = np.zeros(n_clusters + 1)
    np.maximum.at(best, shared.row, shared.data / either * (names != NOISE)[shared.col])
    return best[1:]
