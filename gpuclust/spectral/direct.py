"""Eigenpairs of graphs so small, or so narrow, that LAPACK on the host beats a search."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from gpuclust.backends.records import Array
from gpuclust.spectral.lobpcg import Solution, Tolerance, block_width
from gpuclust.spectral.operators import SHIFT, Operator

DIRECT_ROWS = 256  # up to which a whole decomposition is fastest
MOST_DENSE_ROWS = 600  # beyond, a Cholesky factor costs more than LOBPCG's products
MOST_BAND_WORK = 4e7  # the same for a sparse graph, in rows times the square of its band's width
NEAR_ZERO = 2.0**-30  # added to the diagonal, so that rounding leaves it definite
MOST_BLOCKS, MOST_WIDTH = 12, 20  # of a basis that is cheap to diagonalise at every step
LEAST_GAIN = 2.0  # by which a block must shrink the residuals, or the spectrum is too crowded


def solve_on_host(
    operator: Operator,
    graph: sparse.csr_array,
    null: Array,
    count: int,
    tolerance: float,
    seed: int,
) -> Solution | None:
    """As `lobpcg`, with its vectors on the host; None if that is the better way."""
    (n, n_null), width = null.shape, block_width(count)
    if n <= max(DIRECT_ROWS, n_null + 5 * width):
        return _decompose(operator.to_dense(), operator.backend.to_host(null), count)
    if width > MOST_WIDTH or (operator.costly and n > MOST_DENSE_ROWS):
        return None
    if operator.costly:
        matrix = operator.to_dense()
        solve = _dense_solver(matrix)
    else:
        matrix, solve = graph, _band_solver(graph)
    if solve is None:
        return None
    allowed = Tolerance.of(operator, n_null, tolerance).allowed
    start = np.random.default_rng(seed).random((width, n)).T - 0.5
    return _invert(matrix, solve, operator.backend.to_host(null), start, count, allowed)


def _decompose(matrix: np.ndarray, null: np.ndarray, count: int) -> Solution:
    matrix += 4 * null @ null.T  # moves the null vectors above the spectrum
    subset = (0, count) if 4 * count < len(matrix) else None
    values, vectors = linalg.eigh(
        matrix, subset_by_index=subset, driver="evr" if subset else "evd", check_finite=False
    )
    block = np.zeros((len(matrix), block_width(count)))
    block[:, :count] = vectors = vectors[:, :count]
    residuals = np.linalg.norm(matrix @ vectors - vectors * values[:count], axis=0)
    return Solution(values[:count], block, residuals, values[count])


Solver = Callable[[np.ndarray], np.ndarray]


def _dense_solver(matrix: np.ndarray) -> Solver | None:
    shifted = matrix.copy()
    shifted.reshape(-1)[:: len(matrix) + 1] += NEAR_ZERO
    factor, failed = lapack.dpotrf(shifted.T, lower=True, clean=False, overwrite_a=True)
    return None if failed else lambda block: lapack.dpotrs(factor, block, lower=True)[0]


def _band_solver(matrix: sparse.csr_array) -> Solver | None:
    """In breadth-first order, a curve or a sheet has a narrow band, and so has its factor."""
    n, starts = matrix.shape[0], matrix.indptr
    reach = int((np.maximum.reduceat(matrix.indices, starts[:-1]) - np.arange(n)).max())
    if n * max(reach, 64) ** 2 > MOST_BAND_WORK:
        return None
    rows = np.repeat(np.arange(n), np.diff(starts))
    upper, band = matrix.indices >= rows, np.zeros((n, reach + 1))
    band.reshape(-1)[(rows * reach + matrix.indices)[upper]] = matrix.data[upper]
    band[:, 0] += NEAR_ZERO
    factor, failed = lapack.dpbtrf(band.T, lower=True, overwrite_ab=True)
    return None if failed else lambda block: lapack.dpbtrs(factor, block, lower=True)[0]


def _invert(
    matrix: np.ndarray | sparse.csr_array,
    solve: Solver,
    null: np.ndarray,
    block: np.ndarray,
    count: int,
    allowed: Callable[[np.ndarray], np.ndarray],
) -> Solution | None:
    """Block Lanczos on the inverse, in which the smallest eigenvalues stand far out."""
    (n, n_null), width, excess = null.shape, block.shape[1], np.inf
    size = n_null + width * min(MOST_BLOCKS, (n - n_null) // width)
    basis, images = (np.empty((n, size), order="F") for _ in range(2))
    energies, basis[:, :n_null] = np.zeros((size, size)), null
    block = solve(block - null @ (null.T @ block))
    for first in range(n_null, size, width):
        new, used, block = slice(first, first + width), slice(n_null, first + width), solve(block)
        for _ in range(2):  # the second removes what the first left by cancelling
            block -= basis[:, :first] @ (basis[:, :first].T @ block)
            block = lapack.dorgqr(*lapack.dgeqrf(block)[:2])[0]
        basis[:, new], images[:, new] = block, matrix @ block
        energies[new, used] = images[:, new].T @ basis[:, used]
        values, turn = np.linalg.eigh(energies[used, used])
        vectors, wanted = basis[:, used] @ turn[:, :width], values[:count]
        misses = images[:, used] @ turn[:, :count] - vectors[:, :count] * wanted
        residuals = np.sqrt(np.einsum("ij,ij->j", misses, misses))
        previous, excess = excess, (residuals / allowed(wanted)).max()
        if excess <= 1:
            if wanted[-1] <= 2 * SHIFT < values[count] < NEAR_ZERO:
                return None  # the next may be zero too, which the shifted factor cannot tell
            both = np.hstack([null, vectors])
            is_sound = np.abs(both.T @ both - np.eye(n_null + width)).max() < 1e-12
            return Solution(wanted, vectors, residuals, values[count]) if is_sound else None
        if first >= n_null + 3 * width and not excess * LEAST_GAIN < previous:
            break
    return None
