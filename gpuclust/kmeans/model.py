"""What a fitted set of centres can do with new rows."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import check_random_state

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT32, FLOAT64, Array, Metric, Points
from gpuclust.estimator import Estimator, check_option
from gpuclust.kmeans.lloyd import nearest_squares
from gpuclust.neighbors.distances import distance_table, parse_metric
from gpuclust.rows.infer import RowFunction
from gpuclust.rows.inputs import Prepared, as_matrix, float32_limit, natural_dtype, prepare
from gpuclust.rows.source import Data

CentreFunction = Callable[[Backend, Points, Array], Array]
METRICS = ("euclidean", "cosine", "correlation")


class CentreModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """The base of estimators whose model is `cluster_centers_`."""

    metric: str
    cluster_centers_: Array

    def predict(self, X: Any) -> Array:
        """The nearest centre of each row, as int32; a tie goes to the lower index."""
        return self._infer(X, *self._against_centres(_nearest))

    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre under `metric`: (n_samples, n_clusters)."""
        table = functools.partial(_distances, metric=self._metric())
        return self._infer(X, *self._against_centres(table), width=len(self.cluster_centers_))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X` under these centres."""
        return -float(self._infer_total(X, *self._against_centres(_squares), sample_weight)[0])

    def _metric(self) -> Metric:
        return parse_metric(check_option("metric", self.metric, METRICS))

    def _against_centres(self, function: CentreFunction) -> tuple[RowFunction, int, Metric]:
        self._check_fitted()
        centres = self.cluster_centers_
        return functools.partial(per_row, function, centres), centres.size, self._metric()

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def per_row(function: CentreFunction, fitted: Array, backend: Backend, rows: Prepared) -> Array:
    """``function(backend, points, centres)``, each row in a precision that no other row sways."""
    points, centres = rows.points, backend.to_device(fitted)

    def in_precision(part: Points, dtype: np.dtype[Any]) -> Array:
        ready = centres.dtype == dtype and centres.flags.c_contiguous
        widened = centres if ready else backend.read(Points(centres, dtype))
        return function(backend, Points(part.data, dtype, part.norms), widened)

    dtype = FLOAT64 if centres.dtype == FLOAT64 else natural_dtype(points.data.dtype)
    limit = float32_limit(points.n_features)
    result = in_precision(points, dtype)
    if dtype == FLOAT32 and rows.magnitudes.largest > limit:
        huge = backend.xp.flatnonzero(backend.xp.max(abs(points.data), axis=1) > limit)
        if result.dtype == FLOAT32:  # their distances may be beyond float32 too
            result = backend.read(Points(result, FLOAT64))
        result[huge] = in_precision(points[huge], FLOAT64)
    return result


def _nearest(backend: Backend, points: Points, centres: Array) -> Array:
    return backend.nearest(points, centres)


def _distances(backend: Backend, points: Points, centres: Array, metric: Metric) -> Array:
    return distance_table(backend, points, Points.of(centres), metric)


def _squares(backend: Backend, points: Points, centres: Array) -> Array:
    _, found = nearest_squares(backend, points, centres)
    return backend.read(Points(found[:, None], FLOAT64))[:, 0]


class GivenCentres:
    """An `init` that is an array or a callable, checked."""

    def __init__(
        self, init: Any, data: Data, n_clusters: int, metric: Metric, random_state: Any
    ) -> None:
        if callable(init):
            if data.matrix is None:
                raise TypeError("a callable init needs all rows in one array; pass the centres")
            init = init(data.matrix, n_clusters, random_state=check_random_state(random_state))
        given, expected = as_matrix(init, "init"), (n_clusters, data.n_features)
        if given.shape != expected:
            raise ValueError(
                f"init has shape {given.shape}, but (n_clusters, n_features) is {expected}"
            )
        self._points, found = prepare(cpu_backend(), given, metric, "init")
        #: The narrowest precision in which they do not overflow.
        self.least = FLOAT64 if found.largest > float32_limit(data.n_features) else FLOAT32

    def on(self, backend: Backend, dtype: np.dtype[Any]) -> Array:
        """As kernels read them."""
        return backend.to_device(cpu_backend().read(dataclasses.replace(self._points, dtype=dtype)))


def sums_bytes(n_clusters: int, data: Data) -> int:
    """The size of a table of exact sums, which for most data has this many limbs."""
    limbs = 2 if natural_dtype(data.dtype) == FLOAT32 else 3
    return 8 * limbs * n_clusters * (data.n_features + 8)
