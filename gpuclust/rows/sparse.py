"""From a user's sparse matrix to `SparsePoints`, with every check made before the work starts.

The host puts the entries in order for every back end, since a card would add repeated entries in no
fixed order.
"""

import numpy as np
from scipy import sparse

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.interchange import is_cupy_sparse, natural_dtype
from gpuclust.backends.records import Metric
from gpuclust.backends.sparse_entries import in_order, unit_values
from gpuclust.backends.sparse_points import SparsePoints, magnitudes_of
from gpuclust.host.types import Numbers
from gpuclust.rows.inputs import (
    LARGEST,
    MOST_NODES,
    Prepared,
    Sparse,
    check_shape,
    describe_bad_value,
    is_sparse,
    prepare,
    valid_csr,
    working_dtype,
)
from gpuclust.rows.source import Data


class SparseData(Data):
    """A sparse matrix as `Data`. It is held whole, and its size is that of its entries."""

    def __init__(self, X: Sparse) -> None:
        check_sparse(X)
        self.matrix = self.header = X
        self.n_features, self.dtype = X.shape[1], X.dtype

    @property
    def n_rows(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def size(self) -> int:
        return int(self.matrix.nnz)


def prepare_rows(
    backend: Backend, matrix: Numbers | Sparse, metric: Metric, name: str = "X", first_row: int = 0
) -> Prepared:
    """`prepare` or `prepare_sparse`, as `matrix` asks."""
    if is_sparse(matrix):
        return prepare_sparse(backend, matrix, metric, name)
    return prepare(backend, matrix, metric, name, first_row)


def check_sparse(X: Sparse, name: str = "X") -> None:
    """Check what takes no pass over the entries: the shape and the type."""
    check_shape(X.shape, name)
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers")
    if X.shape[1] > MOST_NODES:
        raise ValueError(f"{name} has {X.shape[1]:,} columns, but the limit is {MOST_NODES:,}")


def prepare_sparse(
    backend: Backend, X: Sparse, metric: Metric, name: str = "X"
) -> Prepared[SparsePoints]:
    """Check a sparse matrix of SciPy's or CuPy's, and put its rows on the back end.

    The values and their precision are those that `prepare` gives for ``X.toarray()``. Stored zeros
    are dropped. `metric` must not be a centred one, since centred rows are dense.
    """
    check_sparse(X, name)
    points, is_copy = _canonical(X.get() if is_cupy_sparse(X) else X, name)
    found = magnitudes_of(cpu_backend(), points)
    if not found.largest <= LARGEST:
        entry = int(np.argmin(np.abs(points.values.astype(np.float64)) <= LARGEST))
        row = int(points.indptr.searchsorted(entry, side="right")) - 1
        column = int(points.indices[entry])
        raise ValueError(describe_bad_value(float(points.values[entry]), name, row, column))
    if metric.unit:
        points = _unit_rows(points, is_copy, name)
        found = magnitudes_of(cpu_backend(), points)
    else:
        dtype = working_dtype(points.dtype, found, points.n_features)
        points = points.widened(cpu_backend(), dtype)
    return Prepared(points.on(backend), found)


def _canonical(X: Sparse, name: str) -> tuple[SparsePoints, bool]:
    """Return the entries in order, without repeats or zeros, and whether the values are a copy."""
    csr = valid_csr(X, name)
    if csr.data.all():
        if csr.has_canonical_format:
            return _as_points(csr), False
        if (ordered := in_order(_as_points(csr))) is not None:
            return ordered, True
    csr = csr.copy()
    csr.sum_duplicates()
    csr.eliminate_zeros()
    return _as_points(csr), True


def _as_points(csr: sparse.csr_array) -> SparsePoints:
    return SparsePoints(
        np.ascontiguousarray(csr.indptr, np.int64),
        np.ascontiguousarray(csr.indices, np.int32),
        np.ascontiguousarray(csr.data, natural_dtype(csr.dtype)),
        csr.shape[1],
    )


def _unit_rows(points: SparsePoints, in_place: bool, name: str) -> SparsePoints:
    values, usable = unit_values(points, in_place)
    if not usable.all():
        raise ValueError(
            f"row {usable.argmin()} of {name} is all zero, so its cosine distance is undefined; "
            "drop it"
        )
    return SparsePoints(points.indptr, points.indices, values, points.n_features)
