"""The ways to the principal axes of `Rows`, and the estimate that chooses among them."""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from scipy import linalg

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.blocks import padded_width
from gpuclust.backends.families.pca import BLOCK, AffineMap, pca_kernels
from gpuclust.backends.lapack import one_blas_thread
from gpuclust.backends.records import FLOAT32, FLOAT64, Points, SumGrid
from gpuclust.backends.sparse_points import AnyPoints, SparsePoints
from gpuclust.backends.totals import floats_from_limbs
from gpuclust.host.types import Float64s, Floats, Indices, Int64s
from gpuclust.linalg.lanczos import Semidefinite, largest_eigenpairs
from gpuclust.reduction.pca_operators import Centred, CentredDense, CentredSparse
from gpuclust.rows.base import Rows, Shard
from gpuclust.rows.inputs import require_memory
from gpuclust.rows.memory import ArrayRows, sparse_points

SVD_SIDE = 500  # up to which rows and columns an SVD is quick, and worth its digits to few rows
ORIGIN_ROWS = 63  # their median is within about a deviation of the mean, whatever the outliers
FLOAT32_LARGEST = 2.0**56  # up to which a block's sum of squares cannot overflow
#: Limbs of the sums. They keep every digit of a column that is 10¹¹ times smaller than the largest.
LIMBS = {FLOAT32: 2, FLOAT64: 3}
#: In float32 products of whole rows, large columns drown an axis with less of the total than this.
FAINT_SHARE = 1e-4
DENSE_CELLS = 2**22  # of sparse rows, made dense at once
#: Costs in float32 terms of the scatter matrix. Rounding its sums, for each side², and LAPACK's:
CELL_COST, LAPACK_COST = 2800, 8
#: A typical iteration's for each vector, by sparse entry and by dense entry:
SPARSE_COST, DENSE_COST = 320, 12
#: And its block algebra for each vector² and row, and its small algebra for each vector³:
BLOCK_COST, SMALL_COST = 150, 2500
TALLEST = 2  # rows for each column, up to which they may all be held in memory to iterate on
ADVICE = "use fewer columns, or ask for few components of a sparse matrix"


class Axes(NamedTuple):
    """The leading eigenpairs of the scatter matrix, which is the covariance times n - 1."""

    mean: Float64s
    vectors: Float64s  #: (count, n_features)
    squares: Float64s  #: the sum of squares along each, largest first
    total: float  #: the sum of squares along all axes, found or not


def principal_axes(rows: Rows, count: int, solver: str, tolerance: float) -> Axes:
    """Return `count` axes. Only the solvers "full" and "covariance_eigh" bind the choice."""
    n, d, side = rows.n_rows, rows.n_features, min(rows.n_rows, rows.n_features)
    if solver == "covariance_eigh":
        return _by_columns(rows, count, tolerance)
    if solver == "full" or (n < 10 * d and max(n, d) <= SVD_SIDE):
        return _by_svd(rows, count)
    decomposition = min(LAPACK_COST * side**3, _iteration_cost(side, DENSE_COST * side**2, count))
    points, direct = sparse_points(rows), n * d * side / 2 + CELL_COST * side**2 + decomposition
    if (
        points is not None
        and _iteration_cost(side, 2 * SPARSE_COST * points.n_entries, count, CentredSparse.width)
        < direct
    ):
        return _by_products(rows, CentredSparse(rows.backend, points), count, tolerance)
    if n <= TALLEST * d and _iteration_cost(side, 2 * DENSE_COST * n * d, count) < direct:
        matrix = CentredDense(rows.backend, *_on_host(rows, rows.dtype.itemsize + 8))
        return _by_products(rows, matrix, count, tolerance)
    if n >= d:
        return _by_columns(rows, count, tolerance)
    if rows.dtype == FLOAT32 and count < n:  # the n-th axis of centred rows has no variance
        axes = _by_rows(rows, count, tolerance, FLOAT32)
        if axes.squares[-1] >= FAINT_SHARE * axes.total:
            return axes
    return _by_rows(rows, count, tolerance, FLOAT64)


def _iteration_cost(
    side: int, product_cost: float, count: int, width: int = CentredDense.width
) -> float:
    """Estimate Lanczos's work, whose basis holds a few blocks of this `width` beyond the axes."""
    size = count + 3 * width
    return (product_cost + (BLOCK_COST * side + SMALL_COST * size) * size) * size


def _by_svd(rows: Rows, count: int) -> Axes:
    """Decompose the centred rows themselves, on the host."""
    mean, centred = _centred(rows, np.float64, copies=4)
    with one_blas_thread():
        _, values, vectors = linalg.svd(centred, False, overwrite_a=True, check_finite=False)
    return Axes(mean, vectors[:count], values[:count] ** 2, math.fsum(values**2))


def _by_columns(rows: Rows, count: int, tolerance: float) -> Axes:
    """Add up the scatter matrix in one pass, and decompose it."""
    mean, matrix = _mean_and_scatter(rows)
    total = max(math.fsum(np.diag(matrix)), 0.0)
    return Axes(mean, *_decompose(rows.backend, matrix, total, count, tolerance), total)


def _by_rows(rows: Rows, count: int, tolerance: float, dtype: npt.DTypeLike) -> Axes:
    """Decompose the products of few centred rows. Its eigenvectors combine the rows into axes."""
    backend, (mean, centred) = rows.backend, _centred(rows, dtype, copies=2)
    columns = Points.of(backend.to_device(centred).T)
    middles, matrix = _mean_and_scatter(ArrayRows(backend, columns))
    matrix += np.outer(len(columns) * middles, middles)
    total = max(math.fsum(np.diag(matrix)), 0.0)
    combinations, squares = _decompose(backend, matrix, total, count, tolerance)
    parts = np.zeros(rows.n_rows), np.ascontiguousarray(combinations.T), np.zeros(count)
    mapping = AffineMap(*map(backend.to_device, parts))
    axes = backend.to_host(pca_kernels(backend).project(Points(columns.data, FLOAT64), mapping))
    return Axes(mean, _orthonormal_rows(axes), squares, total)


def _by_products(rows: Rows, matrix: Centred, count: int, tolerance: float) -> Axes:
    """Iterate on the axes, or if the rows are fewer, on the combinations that give those."""
    backend, n, d = rows.backend, rows.n_rows, rows.n_features
    square = Semidefinite(backend, matrix.multiply, min(n, d), matrix.total)
    vectors, squares = largest_eigenpairs(square, matrix.width, count, tolerance)
    if n < d:
        width = padded_width(count)
        block, axes = np.zeros((n, width)), backend.block_memory(d, width)
        block[:, :count] = vectors.T
        matrix.transposed_times(backend.to_device(block), axes)
        vectors = _orthonormal_rows(backend.to_host(axes)[:, :count])
    return Axes(matrix.mean, vectors, squares, matrix.total)


def _orthonormal_rows(columns: Float64s) -> Float64s:
    """Give the axes unit lengths, and directions to those that have no variance."""
    with one_blas_thread():
        return linalg.qr(columns, mode="economic")[0].T


def _on_host(rows: Rows, cell_bytes: int) -> tuple[Floats, Floats]:
    """Return a copy of the rows and a point among them, if so many bytes for each cell are free."""
    n_bytes = cell_bytes * rows.n_rows * rows.n_features
    require_memory(cpu_backend(), n_bytes, "PCA of the rows as one array", ADVICE)
    array = rows.backend.to_host(rows.take(np.arange(rows.n_rows)))
    return array, _middle(array[_spaced(rows.n_rows)])


def _centred(rows: Rows, dtype: npt.DTypeLike, copies: int) -> tuple[Float64s, Floats]:
    """Return the mean, and all rows less the mean, on the host."""
    centred, origin = _on_host(rows, copies * np.dtype(dtype).itemsize)
    centred = centred.astype(dtype, copy=False)
    centred -= origin
    centred -= (shift := centred.mean(axis=0, dtype=np.float64))
    return origin + shift, centred


def _spaced(n_rows: int) -> Indices:
    return np.arange(0, n_rows, math.ceil(n_rows / ORIGIN_ROWS))


def _middle(sample: Floats) -> Floats:
    """Return a median of each column. Less that, a constant column is exactly zero."""
    return np.sort(sample, axis=0)[len(sample) // 2]


def _decompose(
    backend: Backend, lower: Float64s, total: float, count: int, tolerance: float
) -> tuple[Float64s, Float64s]:
    """Return the leading eigenvectors, as rows, and eigenvalues, given a lower triangle."""
    side = len(lower)
    if _iteration_cost(side, DENSE_COST * side**2, count) < LAPACK_COST * side**3:
        whole = np.where(np.tri(side, dtype=bool), lower, lower.T)
        matrix = backend.to_device(np.ascontiguousarray(whole))
        square = Semidefinite(
            backend, lambda x, y: backend.block_update([matrix], x, [y]), side, total
        )
        return largest_eigenpairs(square, CentredDense.width, count, tolerance)
    subset = (side - count, side - 1) if 4 * count < side else None
    with one_blas_thread():
        values, vectors = linalg.eigh(
            lower, subset_by_index=subset, driver="evr" if subset else "evd", check_finite=False
        )
    return vectors.T[::-1][:count], np.maximum(values[::-1][:count], 0)


def _mean_and_scatter(rows: Rows) -> tuple[Float64s, Float64s]:
    """Return the mean, and the scatter matrix about it, of which only the lower triangle counts.

    The products are taken about a point among the rows, so little cancels wherever they lie.
    """
    backend, n, d, largest = rows.backend, rows.n_rows, rows.n_features, rows.magnitudes.largest
    dtype = rows.dtype if largest <= FLOAT32_LARGEST else FLOAT64
    require_memory(
        cpu_backend(),
        8 * (2 * LIMBS[dtype] + 1) * d * d,
        f"a {d:,} x {d:,} covariance matrix",
        ADVICE,
    )
    origin, exponent = _middle(backend.to_host(rows.take(_spaced(n)))), math.frexp(largest)[1]
    unit = math.ldexp(1, exponent)  # the extra column, as large as the others may be
    # A difference is below two units, so a block's sum is below 4 · BLOCK units squared.
    width, top = min(50, 61 - (n // BLOCK).bit_length()), 2 * exponent + (4 * BLOCK).bit_length()
    grid = SumGrid(max(top - LIMBS[dtype] * width, -1074), width, LIMBS[dtype])
    extended = backend.to_device(np.append(origin, -unit).astype(dtype))
    sums = floats_from_limbs(
        backend.to_host(rows.reduce(_scatter, operator.add, extended, grid)), grid
    )
    shift = sums[d, :d] / unit / n
    return origin + shift, sums[:d, :d] - np.outer(n * shift, shift)


def _scatter(shard: Shard[AnyPoints], origin: Floats, grid: SumGrid) -> Int64s:
    backend, points, scatter = shard.backend, shard.points, pca_kernels(shard.backend).scatter
    if not isinstance(points, SparsePoints):
        return scatter(Points(points.data, origin.dtype), origin, grid)
    step = max(DENSE_CELLS // points.n_features // BLOCK, 4) * BLOCK
    chunks = (points.between(at, at + step).dense(backend) for at in range(0, len(points), step))
    return functools.reduce(
        operator.iadd, (scatter(Points(rows, origin.dtype), origin, grid) for rows in chunks)
    )
