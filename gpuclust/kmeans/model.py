"""What a fitted set of centres can do with new rows."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from gpuclust.backends import deliver, use_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT32, FLOAT64, Array, Metric, Points
from gpuclust.estimator import Estimator, check_option
from gpuclust.graphs.distances import distance_table, parse_metric
from gpuclust.rows.inputs import as_weights, float32_limit, natural_dtype, prepare

METRICS = ("euclidean", "cosine", "correlation")


class CentreModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """The base of estimators whose model is `cluster_centers_`."""

    metric: str
    cluster_centers_: Array

    def predict(self, X: Any) -> Array:
        """The nearest centre of each row, as int32; a tie goes to the lower index."""
        matrix = self._new_input(X)
        with self._backend(matrix) as backend:
            return deliver(backend, self._per_row(backend, matrix, backend.nearest), matrix)

    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre under `metric`: (n_samples, n_clusters)."""
        matrix = self._new_input(X)
        with self._backend(matrix, 8 * len(matrix) * len(self.cluster_centers_)) as backend:

            def table(points: Points, centres: Array) -> Array:
                return distance_table(backend, points, Points.of(centres), self._metric())

            return deliver(backend, self._per_row(backend, matrix, table), matrix)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X` under these centres."""
        matrix = self._new_input(X)
        weights = as_weights(sample_weight, len(matrix))
        with self._backend(matrix) as backend:

            def squares(points: Points, centres: Array) -> Array:
                found = backend.own_distances(points, centres, backend.nearest(points, centres))
                return backend.read(Points(found[:, None], FLOAT64))[:, 0]

            on_device = None if weights is None else backend.to_device(weights)
            return -float(backend.exact_total(self._per_row(backend, matrix, squares), on_device))

    def _metric(self) -> Metric:
        return parse_metric(check_option("metric", self.metric, METRICS))

    def _backend(self, matrix: Array, extra_bytes: int = 0) -> Any:
        terms = matrix.size * len(self.cluster_centers_)
        return use_backend(self._inference_device(), matrix, terms, extra_bytes)

    def _per_row(
        self, backend: Backend, matrix: Array, function: Callable[[Points, Array], Array]
    ) -> Array:
        """``function(points, centres)``, each row in a precision that no other row sways."""
        points, found = prepare(backend, matrix, self._metric())
        centres = Points.of(backend.to_device(self.cluster_centers_))

        def in_precision(part: Points, dtype: np.dtype[Any]) -> Array:
            widened = backend.read(dataclasses.replace(centres, dtype=dtype))
            return function(dataclasses.replace(part, dtype=dtype), widened)

        dtype, limit = (
            max(natural_dtype(matrix.dtype), centres.dtype),
            float32_limit(points.n_features),
        )
        result = in_precision(points, dtype)
        if dtype == FLOAT32 and found.largest > limit:
            huge = backend.xp.flatnonzero(backend.xp.max(abs(points.data), axis=1) > limit)
            result[huge] = in_precision(points[huge], FLOAT64)
        return result

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
