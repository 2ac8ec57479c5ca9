"""Three ways to the principal axes of `Rows`, and the estimate that chooses among them."""

import math
import operator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from gpuclust.backends import cpu_backend
from gpuclust.backends.families.pca import BLOCK, pca_kernels
from gpuclust.backends.lapack import one_blas_thread
from gpuclust.backends.records import FLOAT32, FLOAT64, Points, SumGrid
from gpuclust.backends.totals import floats_from_limbs
from gpuclust.host.types import Float64s, Floats, Int64s
from gpuclust.rows.base import Rows, Shard
from gpuclust.rows.inputs import require_memory

ORIGIN_ROWS = 63  # their median is within about a deviation of the mean, whatever the outliers
FLOAT32_LARGEST = 2.0**56  # up to which a block's sum of squares cannot overflow
#: Limbs of the sums. They keep every digit of a column that is 10¹¹ times smaller than the largest.
LIMBS = {FLOAT32: 2, FLOAT64: 3}


class Axes(NamedTuple):
    """The leading eigenpairs of the scatter matrix, which is the covariance times n - 1."""

    mean: Float64s
    vectors: Float64s  #: (count, n_features)
    squares: Float64s  #: the sum of squares along each, largest first
    total: float  #: the sum of squares along all axes, found or not


def cheapest_solver(n: int, d: int, count: int) -> str:
    return "full" if n < d else "covariance_eigh"


def by_svd(rows: Rows, count: int) -> Axes:
    """Decompose the centred rows themselves, on the host."""
    n, d = rows.n_rows, rows.n_features
    require_memory(cpu_backend(), 32 * n * d, "a full SVD", "ask for fewer components")
    centred = rows.backend.to_host(rows.take(np.arange(n))).astype(np.float64, order="F")
    origin = centred[0].copy()  # about a row, so that a constant column centres to exactly zero
    centred -= origin
    shift = centred.mean(axis=0)
    centred -= shift
    with one_blas_thread():
        _, values, vectors = linalg.svd(centred, False, overwrite_a=True, check_finite=False)
    return Axes(origin + shift, vectors[:count], values[:count] ** 2, math.fsum(values**2))


def by_covariance(rows: Rows, count: int) -> Axes:
    """Add up the scatter matrix in one pass, and decompose it on the host."""
    mean, matrix = _mean_and_scatter(rows)
    d, total = len(mean), math.fsum(np.diag(matrix))
    subset = (d - count, d - 1) if 4 * count < d else None
    with one_blas_thread():
        values, vectors = linalg.eigh(
            matrix, subset_by_index=subset, driver="evr" if subset else "evd", check_finite=False
        )
    return Axes(mean, vectors.T[::-1][:count], np.maximum(values[::-1][:count], 0), max(total, 0))


def _mean_and_scatter(rows: Rows) -> tuple[Float64s, Float64s]:
    """Return the mean, and the scatter matrix about it, of which only the lower triangle counts.

    The products are taken about a point among the rows, so little cancels wherever they lie.
    """
    backend, n, d, largest = rows.backend, rows.n_rows, rows.n_features, rows.magnitudes.largest
    dtype = rows.dtype if largest <= FLOAT32_LARGEST else FLOAT64
    sample = backend.to_host(rows.take(np.arange(0, n, math.ceil(n / ORIGIN_ROWS))))
    origin, exponent = np.sort(sample, axis=0)[len(sample) // 2], math.frexp(largest)[1]
    unit = math.ldexp(1, exponent)  # the extra column, as large as the others may be
    # A difference is below two units, so a block's sum is below 4 · BLOCK units squared.
    width, top = min(50, 61 - (n // BLOCK).bit_length()), 2 * exponent + (4 * BLOCK).bit_length()
    grid = SumGrid(max(top - LIMBS[dtype] * width, -1074), width, LIMBS[dtype])
    extended = backend.to_device(np.append(origin, -unit).astype(dtype))
    table = backend.to_host(rows.reduce(_scatter, operator.add, extended, grid))
    sums = floats_from_limbs(table, grid)
    shift = sums[d, :d] / unit / n
    return origin + shift, sums[:d, :d] - np.outer(n * shift, shift)


def _scatter(shard: Shard, origin: Floats, grid: SumGrid) -> Int64s:
    return pca_kernels(shard.backend).scatter(Points(shard.points.data, origin.dtype), origin, grid)


SOLVERS = {"full": by_svd, "covariance_eigh": by_covariance}
