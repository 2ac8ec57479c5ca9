"""Feature rows that may be dense or sparse, for the methods that compare rows."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from scipy import sparse

from gpuclust.backends import at_home, cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.interchange import is_cupy_sparse, natural_dtype
from gpuclust.backends.records import FLOAT64, Finish, Magnitudes, Metric, Points
from gpuclust.backends.sparse_points import AnyPoints, PointsT, SparsePoints
from gpuclust.host import threads
from gpuclust.host.types import Float64s, FloatType, Indices, Numbers
from gpuclust.rows.inputs import Sparse, as_matrix, check_scale, is_sparse, prepare
from gpuclust.rows.sparse import check_sparse, prepare_sparse

Features: TypeAlias = Numbers | Sparse  #: as `as_features` returns them
PAIR_TERMS = 8  #: what a distance costs beyond its features, for its square root and its sum


def suits_sparse_rows(metric: object) -> bool:
    """Whether it is a `Metric` under which a zero stays a zero."""
    return isinstance(metric, Metric) and not metric.centred and metric.finish != Finish.ARC


def as_features(X: object, metric: object, name: str = "X") -> Features:
    """Return a sparse `X` as it is if `metric` suits it, and anything else as by `as_matrix`.

    Without a metric, `X` is a table of distances, and a missing entry must not count as zero.
    """
    if is_sparse(X) and suits_sparse_rows(metric):
        check_sparse(X, name)
        return X
    return as_matrix(X, name, "precomputed" if metric is None else metric)


def prepare_features(backend: Backend, X: Features, metric: Metric) -> tuple[AnyPoints, Magnitudes]:
    """Check a whole data set of `as_features`, and put it on the back end."""
    (points,), magnitudes = prepare_sets(backend, {"X": X}, metric)
    return points, magnitudes


def prepare_sets(
    backend: Backend, sets: Mapping[str, Features], metric: Metric
) -> tuple[Sequence[AnyPoints], Magnitudes]:
    """Do as `prepare_features` for sets that meet, by name. If one is sparse, all become so."""
    if not any(map(is_sparse, sets.values())):
        points, found = zip(
            *(prepare(backend, X, metric, name) for name, X in sets.items()), strict=True
        )
    else:
        each = (prepare_sparse(backend, _as_sparse(X), metric, name) for name, X in sets.items())
        points, found = zip(*each, strict=True)
        points = _without_unused_columns(backend, points)
    magnitudes = functools.reduce(Magnitudes.merge, found)
    check_scale(magnitudes)
    return points, magnitudes


def _as_sparse(X: Features) -> Sparse:
    if is_sparse(X):
        return X
    return sparse.csr_array(cpu_backend().to_device(X).astype(natural_dtype(X.dtype), copy=False))


def _without_unused_columns(
    backend: Backend, sets: tuple[SparsePoints, ...]
) -> tuple[SparsePoints, ...]:
    """Renumber hashed columns, so that an inverted index follows the entries. No distance moves."""
    if sum(points.n_entries for points in sets) >= sets[0].n_features:
        return sets
    xp = backend.xp
    used = xp.unique(xp.concatenate([points.indices for points in sets]))
    width = max(len(used), 1)
    return tuple(
        SparsePoints(p.indptr, xp.searchsorted(used, p.indices).astype(np.int32), p.values, width)
        for p in sets
    )


def feature_cost(X: Features) -> int:
    """Estimate what comparing two rows costs, as a number of dense features."""
    return min(2 + 2 * X.nnz // X.shape[0], X.shape[1]) if is_sparse(X) else X.shape[1]


def host_csr(X: Sparse) -> sparse.csr_array:
    """Return any sparse matrix as a copy on the host, whose rows can be indexed."""
    return sparse.csr_array(X.get() if is_cupy_sparse(X) else X, copy=True)


def kept_copy(X: Features) -> Features:
    """Return the rows as a model keeps them, so that no later edit sways what it predicts."""
    if isinstance(X, np.ndarray) and X.flags.c_contiguous:  # all threads touch the new pages
        return threads.gather(np.asarray(X), np.arange(len(X)))
    with at_home(X):
        return host_csr(X) if is_sparse(X) else X.copy()


def take_rows(backend: Backend, points: PointsT, rows: slice | Indices) -> PointsT:
    """Return consecutive rows, or those that an array on the back end lists."""
    if not isinstance(points, SparsePoints):
        return points[rows]  # type: ignore[return-value]
    if isinstance(rows, slice):
        return points.between(*rows.indices(len(points))[:2])  # type: ignore[return-value]
    return points.take(backend, rows)  # type: ignore[return-value]


def as_float64(backend: Backend, values: Numbers) -> Float64s:
    """Return a vector in float64. CuPy's own conversion would flush subnormal numbers."""
    if values.dtype != np.float32 or not len(values):
        return values.astype(np.float64, copy=False)
    return backend.read(Points(values[:, None], FLOAT64))[:, 0]


def widened(backend: Backend, points: PointsT, dtype: FloatType = FLOAT64) -> PointsT:
    """Return the same rows in a working precision that is no narrower than theirs."""
    if isinstance(points, SparsePoints):
        return points.widened(backend, dtype)  # type: ignore[return-value]
    return dataclasses.replace(points, dtype=dtype)
