"""What a fitted set of centres can do with new rows."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self, TypeAlias, cast

import numpy as np
import numpy.typing as npt
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import check_random_state

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.fallback import rewindable
from gpuclust.backends.families.sparse_centres import sparse_centre_kernels
from gpuclust.backends.records import FLOAT32, FLOAT64, Metric, Points
from gpuclust.backends.sparse_points import AnyPoints, SparsePoints
from gpuclust.estimator import Estimator, check_integer, check_number, check_option
from gpuclust.host.types import Floats, FloatType, Labels, Numbers, Seed
from gpuclust.kmeans.fit import Settings
from gpuclust.kmeans.lloyd import nearest_squares
from gpuclust.kmeans.sphere import has_edited_places
from gpuclust.neighbors.distances import HAVERSINE, distance_table, parse_metric
from gpuclust.rows.base import Rows
from gpuclust.rows.budget import SMALL_BYTES, MemoryLimit, Needs, host_room
from gpuclust.rows.features import as_float64, suits_sparse_rows
from gpuclust.rows.infer import RowFunction
from gpuclust.rows.inputs import (
    Input,
    Prepared,
    Sparse,
    Weights,
    as_matrix,
    float32_limit,
    is_sparse,
    natural_dtype,
    prepare,
    require_memory,
    to_dense,
)
from gpuclust.rows.source import Data

CentreFunction = Callable[[Backend, AnyPoints, Floats], np.ndarray]
Init: TypeAlias = str | npt.ArrayLike | Callable[..., npt.ArrayLike]
SEEDINGS = ("k-means++", "random")
METRICS = ("euclidean", "cosine", "correlation", "haversine")
FIT_COPIES = 8  # of the centres: their sums in limbs, those of a few rounds, and their transpose


class CentreModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """The base of estimators whose model is `cluster_centers_`."""

    init: Init
    n_init: int | str
    max_iter: int
    tol: float
    random_state: Seed
    metric: str
    cluster_centers_: Floats
    _twin: "CentreModel | None" = None  #: under haversine; see `kmeans.sphere`

    def predict(self, X: Input) -> Labels:
        """The nearest centre of each row, as int32; a tie goes to the lower index."""
        return self._infer(X, *self._against_centres(_nearest))

    def transform(self, X: Input) -> Floats:
        """The distance from each row to each centre under `metric`: (n_samples, n_clusters)."""
        table = functools.partial(_distances, metric=self._metric())
        return self._infer(X, *self._against_centres(table), width=len(self.cluster_centers_))

    def score(self, X: Input, y: object = None, sample_weight: Weights = None) -> float:
        """Minus the inertia of `X` under these centres."""
        return -float(self._infer_total(X, *self._against_centres(_squares), sample_weight)[0])

    def _metric(self) -> Metric:
        metric = parse_metric(check_option("metric", self.metric, METRICS))
        return metric._replace(unit=True) if metric == HAVERSINE else metric  # as the twin reads

    def _fitted_model(self) -> Self:
        """The model whose centres are as kernels take them."""
        return cast(Self, self._twin or self)

    def _keeps_sparse(self) -> bool:
        return suits_sparse_rows(self._metric())

    def _settings(self, n_clusters: int) -> Settings:
        """Check the parameters that all these estimators have. A given `init` is left out."""
        check_option("algorithm", getattr(self, "algorithm", "lloyd"), ("lloyd", "elkan"))
        init = self.init if isinstance(self.init, str) else "k-means++"
        return Settings(
            n_clusters,
            check_option("init", init, (*SEEDINGS, "two-level")),
            "auto" if self.n_init == "auto" else check_integer("n_init", self.n_init),
            check_integer("max_iter", self.max_iter, least=0 if init == "two-level" else 1),
            check_number("tol", self.tol),
            self._metric().unit,
        )

    def _given_centres(self, data: Data, n_clusters: int) -> Points | None:
        """Return the centres that `init` gives, if any, once it is clear that centres can fit."""
        copies = FIT_COPIES + 2 * self._settings(n_clusters).n_starts
        check_centres_fit(data.matrix, n_clusters, copies, getattr(self, "memory_limit", None))
        if isinstance(self.init, str):
            return None
        return given_centres(self.init, data, n_clusters, self._metric(), self.random_state)

    def _needs(self, data: Data, n_clusters: int, n_passes: int, given: Points | None) -> Needs:
        """The largest result of a step is a table of exact sums, of two limbs or three."""
        limbs = 2 if natural_dtype(data.dtype) == FLOAT32 else 3
        sums_bytes = 8 * limbs * n_clusters * (data.n_features + 8)
        least = FLOAT32 if given is None else given.dtype
        return Needs(self._metric(), n_passes * data.size * n_clusters, least, sums_bytes)

    def _against_centres(self, function: CentreFunction) -> tuple[RowFunction, int, Metric]:
        self._check_fitted()
        centres = self._fitted_model().cluster_centers_
        if "n_features_in_" not in self.__dict__ or has_edited_places(self):  # no fit made these
            matrix = as_matrix(self.cluster_centers_, "cluster_centers_")
            points, _ = prepare(cpu_backend(), matrix, self._metric(), "cluster_centers_")
            centres = cpu_backend().read(points)
        return functools.partial(per_row, function, centres), centres.size, self._metric()

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def per_row(
    function: CentreFunction, fitted: Floats, backend: Backend, rows: Prepared
) -> np.ndarray:
    """``function(backend, points, centres)``, each row in a precision that no other row sways."""
    points, centres = rows.points, backend.to_device(fitted)
    if centres.shape[1:] != (points.n_features,):
        raise ValueError(
            f"X has {points.n_features} features, but cluster_centers_ has shape {centres.shape}"
        )
    if isinstance(points, SparsePoints):  # their distances are ranked in float64 in any case
        points = points.widened(backend, centres.dtype)
        return function(backend, points, backend.read(Points(centres, points.dtype)))

    def in_precision(part: Points, dtype: FloatType) -> np.ndarray:
        ready = centres.dtype == dtype and centres.flags.c_contiguous
        widened = centres if ready else backend.read(Points(centres, dtype))
        return function(backend, Points(part.data, dtype, part.norms), widened)

    dtype = FLOAT64 if centres.dtype == FLOAT64 else natural_dtype(points.data.dtype)
    limit = float32_limit(points.n_features)
    result = in_precision(points, dtype)
    if dtype == FLOAT32 and rows.magnitudes.largest > limit:
        huge = backend.xp.flatnonzero(backend.xp.max(backend.xp.abs(points.data), axis=1) > limit)
        if result.dtype == FLOAT32:  # their distances may be beyond float32 too
            result = backend.read(Points(result, FLOAT64))
        result[huge] = in_precision(points[huge], FLOAT64)
    return result


def _nearest(backend: Backend, points: AnyPoints, centres: Floats) -> Labels:
    return backend.nearest(points, centres)


def _distances(backend: Backend, points: AnyPoints, centres: Floats, metric: Metric) -> Floats:
    if isinstance(points, Points):
        return distance_table(backend, points, Points.of(centres), metric)
    n, k = len(points), len(centres)
    what, advice = f"a table of {n:,} x {k:,} distances", "compute it a block of rows at a time"
    require_memory(backend, n * k * centres.itemsize, what, advice)
    return sparse_centre_kernels(backend).centre_distances(points, centres, metric.finish, False)


def _squares(backend: Backend, points: AnyPoints, centres: Floats) -> Floats:
    return as_float64(backend, nearest_squares(backend, points, centres)[1])


def check_centres_fit(
    matrix: Numbers | Sparse | None, n_clusters: int, copies: int, memory_limit: MemoryLimit = None
) -> None:
    """Refuse sparse rows if the host has no room for so many `copies` of their dense centres."""
    if not is_sparse(matrix):
        return
    n_bytes = copies * n_clusters * matrix.shape[1] * natural_dtype(matrix.dtype).itemsize
    if n_bytes > SMALL_BYTES and n_bytes > (room := host_room(memory_limit)):
        raise MemoryError(
            f"{n_clusters:,} centres of {matrix.shape[1]:,} features are dense, and fitting them "
            f"needs {n_bytes / 1e9:,.1f} GB, but {room / 1e9:,.1f} GB may be used; ask for fewer "
            "clusters, or keep fewer features (a vectoriser's min_df or max_features)"
        )


def given_centres(init: Init, data: Data, n_clusters: int, metric: Metric, seed: Seed) -> Points:
    """Check an `init` that is an array or a callable, and return its centres on the host."""
    if callable(init):
        if data.matrix is None:
            raise TypeError("a callable init needs all rows in one array; pass the centres")
        init = init(data.matrix, n_clusters, random_state=rewindable(check_random_state(seed)))
    expected = n_clusters, data.n_features
    given = as_matrix(
        to_dense(init) if is_sparse(init) and init.shape == expected else init, "init"
    )
    if given.shape != expected:
        raise ValueError(
            f"init has shape {given.shape}, but (n_clusters, n_features) is {expected}"
        )
    points, found = prepare(cpu_backend(), given, metric, "init")
    overflows = found.largest > float32_limit(data.n_features)
    return dataclasses.replace(points, dtype=FLOAT64 if overflows else FLOAT32)


def read_centres(given: Points, rows: Rows) -> Floats:
    """Return `given_centres` in the precision of `rows`, on their back end."""
    return rows.backend.to_device(cpu_backend().read(dataclasses.replace(given, dtype=rows.dtype)))
