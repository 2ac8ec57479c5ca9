"""Passes over a sparse matrix's entries, which run on the host for every back end."""

import numpy as np

from gpuclust.backends.cpu.simd import fma
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.jit import kernel
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Floats, Int64s, Mask


def unit_values(points: SparsePoints) -> tuple[Floats, Mask]:
    """Return the values of the rows at unit length, and whether each row has a direction."""
    values, usable = np.empty_like(points.values), np.empty(len(points), bool)
    cost = 10 + 8 * points.n_entries / len(points)
    parallel_for(_scale_rows, len(points), cost, points.indptr, points.values, values, usable)
    return values, usable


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
