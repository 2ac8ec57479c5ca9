"""The product of two sparse matrices, on the host. SciPy's takes two passes, and branches more."""

from typing import Any

import numpy as np
from scipy import sparse

from gpuclust.host.jit import kernel


def multiply(left: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
    """A row's columns come in the order in which they are met."""
    n_rows, n_columns = left.shape[0], right.shape[1]
    indptr, row = np.zeros(n_rows + 1, np.int64), 0
    indices, values = np.empty(0, np.int32), np.empty(0)
    workspace = np.full(n_columns, -1, np.int32), np.zeros(n_columns)
    factors = [part for side in (left, right) for part in (side.indptr, side.indices, side.data)]
    while row < n_rows:
        filled, room = indptr[row], 2 * len(indices) + left.nnz + n_columns + 1
        old, (indices, values) = (indices, values), (np.empty(room, np.int32), np.empty(room))
        indices[:filled], values[:filled] = old[0][:filled], old[1][:filled]
        row = _multiply(row, *factors, *workspace, indptr, indices, values)
    return as_csr(indptr, indices, values, n_columns)


def as_csr(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, n_columns: int
) -> sparse.csr_array:
    """From arrays that may have room to spare. SciPy would widen `indices` to match `indptr`."""
    size = indptr[-1]
    indptr = indptr.astype(np.int32) if size < 2**31 else indptr
    return sparse.csr_array((values[:size], indices[:size], indptr), (len(indptr) - 1, n_columns))


@kernel
def _multiply(
    first: int,
    left_starts: Any,
    left_columns: Any,
    left_values: Any,
    right_starts: Any,
    right_columns: Any,
    right_values: Any,
    last_row: Any,
    sums: Any,
    indptr: Any,
    indices: Any,
    values: Any,
) -> int:
    """Returns the first row for which there might be no room. Unsigned indices are not wrapped."""
    for row in range(first, len(indptr) - 1):
        start = at = np.uint64(indptr[row])
        if indptr[row] + len(sums) >= len(indices):
            return row
        for entry in range(np.uint64(left_starts[row]), np.uint64(left_starts[row + 1])):
            middle, factor = np.uint32(left_columns[entry]), left_values[entry]
            for other in range(
                np.uint64(right_starts[middle]), np.uint64(right_starts[middle + 1])
            ):
                column = np.uint32(right_columns[other])
                indices[at] = column
                at += np.uint64(last_row[column] != row)
                last_row[column] = row
                sums[column] += factor * right_values[other]
        for entry in range(start, at):
            column = np.uint32(indices[entry])
            values[entry], sums[column] = sums[column], 0
        indptr[row + 1] = at
    return len(indptr) - 1
