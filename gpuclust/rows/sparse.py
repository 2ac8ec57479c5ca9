"""From a user's sparse matrix to `SparsePoints`, with every check made before the work starts.

The host puts the entries in order for every back end, since a card would add repeated entries in no
fixed order.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.cpu.simd import fma
from gpuclust.backends.interchange import is_cupy_sparse, natural_dtype
from gpuclust.backends.records import Magnitudes, Metric, Points
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.jit import kernel
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Floats, Int64s, Mask
from gpuclust.rows.inputs import (
    LARGEST,
    MOST_NODES,
    Sparse,
    check_shape,
    describe_bad_value,
    working_dtype,
)


class PreparedSparse(NamedTuple):
    points: SparsePoints
    magnitudes: Magnitudes  #: of the values that kernels read


def check_sparse(X: Sparse, name: str = "X") -> None:
    """Check what takes no pass over the entries: the shape and the type."""
    check_shape(X.shape, name)
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers")
    if X.shape[1] > MOST_NODES:
        raise ValueError(f"{name} has {X.shape[1]:,} columns, but the limit is {MOST_NODES:,}")


def prepare_sparse(backend: Backend, X: Sparse, metric: Metric, name: str = "X") -> PreparedSparse:
    """Check a sparse matrix of SciPy's or CuPy's, and put its rows on the back end.

    The values and their precision are those that `prepare` gives for ``X.toarray()``. Stored zeros
    are dropped. `metric` must not be a centred one, since centred rows are dense.
    """
    check_sparse(X, name)
    points = _canonical(X.get() if is_cupy_sparse(X) else X)
    found = _magnitudes(points.values)
    if not found.largest <= LARGEST:
        entry = int(np.argmin(np.abs(points.values.astype(np.float64)) <= LARGEST))
        row = int(points.indptr.searchsorted(entry, side="right")) - 1
        column = int(points.indices[entry])
        raise ValueError(describe_bad_value(float(points.values[entry]), name, row, column))
    if metric.unit:
        points = _unit_rows(points, name)
        found = _magnitudes(points.values)
    else:
        dtype = working_dtype(points.dtype, found, points.n_features)
        points = points.widened(cpu_backend(), dtype)
    return PreparedSparse(points.on(backend), found)


def _canonical(X: Sparse) -> SparsePoints:
    """Return the entries in order, with repeats added up and without zeros."""
    csr = sparse.csr_array(X)
    if not (csr.has_canonical_format and csr.data.all()):
        csr = csr.copy()
        csr.sum_duplicates()
        csr.eliminate_zeros()
    return SparsePoints(
        np.ascontiguousarray(csr.indptr, np.int64),
        np.ascontiguousarray(csr.indices[: csr.nnz], np.int32),
        np.ascontiguousarray(csr.data[: csr.nnz], natural_dtype(csr.dtype)),
        csr.shape[1],
    )


def _magnitudes(values: Floats) -> Magnitudes:
    if not len(values):
        return Magnitudes(np.inf, 0.0)
    return cpu_backend().magnitudes(Points.of(values[:, None]))


def _unit_rows(points: SparsePoints, name: str) -> SparsePoints:
    values, usable = np.empty_like(points.values), np.empty(len(points), bool)
    cost = 10 + 8 * points.n_entries / len(points)
    parallel_for(_scale_rows, len(points), cost, points.indptr, points.values, values, usable)
    if not usable.all():
        raise ValueError(
            f"row {usable.argmin()} of {name} is all zero, so its cosine distance is undefined; "
            "drop it"
        )
    return SparsePoints(points.indptr, points.indices, values, points.n_features)


@kernel
def _scale_rows(
    start: int, stop: int, indptr: Int64s, values: Floats, out: Floats, usable: Mask
) -> None:
    """The arithmetic of `Backend.row_norms`, to which zeros add nothing."""
    for row in range(start, stop):
        reach = total = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            reach = max(reach, abs(np.float64(values[entry])))
        usable[row], inverse = reach > 1e-300, 1 / reach
        for entry in range(indptr[row], indptr[row + 1]):
            value = values[entry] * inverse
            total = fma(value, value, total)
        scale = inverse / np.sqrt(total)
        for entry in range(indptr[row], indptr[row + 1]):
            out[entry] = values[entry] * scale
