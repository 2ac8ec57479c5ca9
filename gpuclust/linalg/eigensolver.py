"""Choosing how to find eigenpairs: by LAPACK, or by LOBPCG with a preconditioner."""

import numpy as np
from scipy import linalg

from gpuclust.backends.lapack import one_blas_thread
from gpuclust.backends.records import Graph
from gpuclust.host.types import Float64s
from gpuclust.linalg.lobpcg import Solution, Target, block_width, lobpcg
from gpuclust.linalg.multigrid import Multigrid
from gpuclust.linalg.operator import Operator

DIRECT_ROWS = 256  # up to which a whole decomposition is fastest
WARM_UP = 3  # multigrid steps that bring random vectors near enough to judge the spectrum
DIAGONAL_FROM = 0.6  # the share of the mean eigenvalue above which an inverse no longer helps


def smallest_eigenpairs(
    operator: Operator, sparse_form: Graph, smooth: Float64s, target: Target
) -> Solution:
    """Return the eigenpairs that `target` asks for.

    Multigrid is built from `sparse_form`, which is the operator's matrix or a sparse likeness of
    it, and from a positive vector `smooth` that this matrix almost annihilates.
    """
    (n, n_null), width = target.null.shape, block_width(target.n_pairs)
    with one_blas_thread():
        if n <= max(DIRECT_ROWS, n_null + 5 * width):
            return _decompose(operator, target)
        multigrid = Multigrid(operator.backend, sparse_form, smooth, width)

        def precondition(step: int, values: Float64s, residuals: Float64s, out: Float64s) -> None:
            if step < WARM_UP or values[target.n_pairs - 1] < DIAGONAL_FROM * operator.trace / n:
                multigrid(residuals, out)
            else:
                out[:] = residuals / _shifted_diagonal(operator, values, target.n_pairs)

        return lobpcg(operator, precondition, target)


def _decompose(operator: Operator, target: Target) -> Solution:
    matrix, null, count = operator.to_dense(), operator.backend.to_host(target.null), target.n_pairs
    matrix += 4 * null @ null.T  # moves the null vectors above the spectrum
    subset = (0, count) if 4 * count < len(matrix) else None
    values, vectors = linalg.eigh(
        matrix, subset_by_index=subset, driver="evr" if subset else "evd", check_finite=False
    )
    block = np.zeros((len(matrix), block_width(count)))
    block[:, :count] = vectors = vectors[:, :count]
    residuals = np.linalg.norm(matrix @ vectors - vectors * values[:count], axis=0)
    return Solution(values[:count], operator.backend.to_device(block), residuals, values[count])


def _shifted_diagonal(operator: Operator, values: Float64s, count: int) -> Float64s:
    """Return Davidson's preconditioner, kept positive. It parts eigenvalues near the diagonal's."""
    backend = operator.backend
    floors = np.maximum(values[-1] - np.minimum(values, values[count - 1]), 1e-9)
    shifted = operator.diagonal[:, None] - backend.to_device(values)
    return backend.xp.maximum(shifted, 0.0) + backend.to_device(floors)
