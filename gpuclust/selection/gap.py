"""Are there clusters? The gap statistic says how much tighter a partition is than those of noise.

The gap at k is the noise's mean log inertia less the data's, after Tibshirani, Walther and Hastie.
Their noise is uniform in the data's box along its principal axes, and any skewed cloud beats that.
So clusters must also beat one *unimodal cloud* that keeps the columns' shapes and correlations.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.optimize import isotonic_regression
from scipy.special import ndtri
from scipy.stats import rankdata

from gpuclust.backends import cpu_backend
from gpuclust.backends.lapack import one_blas_thread
from gpuclust.backends.records import Points
from gpuclust.host.types import Float64s, Floats, Labels
from gpuclust.kmeans.fit import Settings, fit_kmeans
from gpuclust.mixture.sample import measure_column
from gpuclust.rows.memory import ArrayRows
from gpuclust.rows.random import generator

TOLERANCE = 0.1  #: gaps this close count as equal: noise that is no box drifts by nearly as much
SIGNIFICANCE = 3  #: standard errors by which a gap must beat that of one cluster
#: The unimodal cloud misses some of a real cloud's shape, and k-means finds more of that with each
#: centre. So the margin over it starts at `TOLERANCE`, and rises by the first number to the second.
MARGIN_PER_CLUSTER, MOST_MARGIN = 0.02, 0.25
FEW = 10  #: clusters are sought at each k up to this, whatever the user's range
FLOOR = 1e-12  # share of the first inertia below which the rest is rounding
MOST_AXES = 20  #: more principal components would only dilute the groups with noise
CLEAR_DROP = 1.15  #: the ratio of the last strong component's spread to the next one's
MODES = 17  #: places at which a column's one mode is tried


class Gap:
    """Compares rows on the host with noise. The answer for one k does not depend on any other."""

    def __init__(self, rows: Floats, seed: int) -> None:
        self._seed = seed
        self._X = X = _leading_components(_unrounded(rows.astype(np.float64), generator(seed)))
        count = 10 if len(X) < 200 else 5  # few rows make inertias vary, and are cheap to cluster
        self._data = self._curves(lambda: [X])
        self._box = self._curves(lambda: _boxes(X, count, generator(seed + 1)))
        self._cloud = self._curves(lambda: _clouds(X, count, generator(seed + 2)))

    def scores(self, labels: Labels, k: int) -> dict[str, float]:
        """Return the gap of a partition against the box, and its standard error."""
        if not self._X.any():
            return {"gap": 0.0, "gap_error": 0.0}
        inertias = np.square([_residuals(self._X, labels), self._X]).sum(axis=(1, 2))
        noise = self._box(k)
        error = noise.std() * math.sqrt(1 + 1 / len(noise))
        return {"gap": noise.mean() - log_inertias(inertias)[0], "gap_error": error}

    def has_clusters(self, picked: int) -> bool:
        """Whether k-means beats both kinds of noise, at one of a few small k or at `picked`.

        Many faint axes dilute the groups on a few strong ones, so those are also tried alone.
        """
        if self._stands_out(picked):
            return True
        strong = _strong_components(self._X)
        return strong is not None and Gap(strong, self._seed)._stands_out(picked)

    def _stands_out(self, picked: int) -> bool:
        ks = sorted({picked, *range(2, FEW + 1)} - {1})
        return bool(self._X.any()) and any(
            self._beats(self._box, k, TOLERANCE)
            and self._beats(
                self._cloud, k, min(TOLERANCE + MARGIN_PER_CLUSTER * (k - 2), MOST_MARGIN)
            )
            for k in ks
            if k <= max(2, len(self._X) // 2)
        )

    def _beats(self, noise: Callable[[int], Float64s], k: int, margin: float) -> bool:
        gaps = noise(k) - noise(1) - (self._data(k) - self._data(1))
        chance = gaps.std(ddof=1) * math.sqrt(1 + 1 / len(gaps))
        return bool(gaps.mean() > max(margin, SIGNIFICANCE * chance))

    def _curves(self, draw: Callable[[], list[Float64s]]) -> Callable[[int], Float64s]:
        """Return the function of k that gives each drawn set's log inertia under k-means."""

        @functools.cache
        def sets() -> list[ArrayRows]:
            return [ArrayRows(cpu_backend(), Points.of(np.ascontiguousarray(X))) for X in draw()]

        @functools.cache
        def curve(k: int) -> Float64s:
            settings, rng = Settings(min(k, len(self._X)), n_init=1), generator(self._seed)
            inertias = [fit_kmeans(rows, settings, rng).inertia for rows in sets()]
            return log_inertias(np.array([*inertias, np.square(self._X).sum()]))[:-1]

        return curve


def log_inertias(inertias: Float64s) -> Float64s:
    floor = max(FLOOR * inertias.max(), np.finfo(np.float64).tiny)
    return cpu_backend().elementary("log", np.maximum(inertias, floor))


def whitened(rows: Floats, labels: Labels, seed: int) -> Floats:
    """Return `rows` with round clusters, as a mixture sees them, turning each column least."""
    X = _unrounded(rows.astype(np.float64), generator(seed))
    X = X / np.maximum(X.std(axis=0), 1e-300)
    if X.shape[1] > MOST_AXES:
        return X
    with one_blas_thread():
        _, spreads, axes = scipy.linalg.svd(_residuals(X, labels), full_matrices=False)
        return X @ (axes.T / np.maximum(spreads, 1e-6 * math.sqrt(len(X)))) @ axes


def embed(distances: Floats) -> Float64s:
    """Return coordinates whose distances come near to the given ones: classical scaling."""
    products = np.square(distances, dtype=np.float64) / -2
    products -= products.mean(axis=0)
    products -= products.mean(axis=1, keepdims=True)
    last = len(products) - 1
    with one_blas_thread():
        values, vectors = scipy.linalg.eigh(
            products, subset_by_index=(max(0, last + 1 - MOST_AXES), last)
        )
    return vectors * np.sqrt(np.maximum(values, 0))


def sparse_components(rows: sparse.csr_array) -> Float64s:
    """Return the leading principal components of sparse rows, without the columns that are zero."""
    from sklearn.decomposition import PCA  # which would slow the start of every command

    rows = rows[:, np.unique(np.append(rows.indices, 0))].astype(np.float64)
    if min(rows.shape) <= 2 * MOST_AXES or not (rows.max(axis=0) - rows.min(axis=0)).nnz:
        return rows.toarray()
    with one_blas_thread():
        return PCA(MOST_AXES, svd_solver="arpack", random_state=0).fit_transform(rows)


def _residuals(X: Float64s, labels: Labels) -> Float64s:
    sums = np.transpose([np.bincount(labels, column) for column in X.T])
    return X - sums[labels] / np.bincount(labels)[labels, None]


def _unrounded(X: Float64s, rng: np.random.Generator) -> Float64s:
    """Centre `X`, and spread rounded values over their step, so that they make no clusters.

    Columns of two values are categories, and copies of a few rows are that many clusters.
    """
    X = X - X[0]
    if X.shape[1] <= MOST_AXES and len(np.unique(X, axis=0)) > FEW:
        for column in X.T:
            _, step, n_values = measure_column(column, np.ones(len(X)))
            if 2 < n_values < len(X) / 2:
                column += step * (rng.random(len(X)) - 0.5)
    return X - X.mean(axis=0)


def _leading_components(X: Float64s) -> Float64s:
    if X.shape[1] <= MOST_AXES:
        return X
    with one_blas_thread():
        left, spreads, _ = scipy.linalg.svd(X, full_matrices=False)
    return left[:, :MOST_AXES] * spreads[:MOST_AXES]


def _strong_components(X: Float64s) -> Float64s | None:
    """Return the principal components before a clear drop in spread, if they are the minority.

    Groups give them lighter tails than a normal's. Heavy ones are a skewed cloud's, or outliers'.
    """
    with one_blas_thread():
        left, spreads, _ = scipy.linalg.svd(X, full_matrices=False)
    first = spreads[: len(spreads) // 3 + 1]
    drops = np.flatnonzero(first[:-1] > CLEAR_DROP * first[1:])
    if not len(drops) or len(X) * (left[:, : drops[-1] + 1] ** 4).sum(axis=0).mean() > 3:
        return None
    return (left * spreads)[:, : drops[-1] + 1]


def _boxes(X: Float64s, count: int, rng: np.random.Generator) -> list[Float64s]:
    with one_blas_thread():
        left, spreads, _ = scipy.linalg.svd(X, full_matrices=False)
    return list(rng.random((count, *left.shape)) * (np.ptp(left, axis=0) * spreads))


def _clouds(X: Float64s, count: int, rng: np.random.Generator) -> list[Float64s]:
    """Draw sets whose columns are those of `X` made unimodal, joined by a Gaussian copula."""
    columns = np.transpose([_unimodal(np.sort(column)) for column in X.T])
    scores = ndtri(rankdata(X, axis=0) / (len(X) + 1))
    with one_blas_thread():
        _, spreads, axes = scipy.linalg.svd(scores, full_matrices=False)
        normals = rng.standard_normal((count, len(X), len(spreads))) * spreads @ axes
    return [
        np.take_along_axis(columns, each.argsort(axis=0).argsort(axis=0), axis=0)
        for each in normals
    ]


def _unimodal(rising: Float64s) -> Float64s:
    """Return nearby values with one mode: their spacings shrink up to it, and grow after it.

    Isotonic regression keeps the sum of the spacings that it pools, so tails and outliers stay.
    """
    spacings, candidates = np.diff(rising), []
    for mode in np.linspace(0, len(spacings), MODES).astype(int):
        sides = (spacings[:mode], False), (spacings[mode:], True)
        smooth = [isotonic_regression(side, increasing=up).x for side, up in sides if len(side)]
        candidates.append(np.concatenate([rising[:1], *smooth]).cumsum())
    return min(candidates, key=lambda values: np.square(values - rising).sum())
