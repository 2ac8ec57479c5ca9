"""Choosing how to find eigenpairs: by LAPACK, or by LOBPCG with one of three preconditioners."""

import numpy as np
from scipy import linalg

from gpuclust.backends.lapack import one_blas_thread
from gpuclust.backends.records import Graph
from gpuclust.host.types import Float64s
from gpuclust.linalg.chebyshev import chebyshev
from gpuclust.linalg.lobpcg import Solution, Target, block_width, lobpcg
from gpuclust.linalg.multigrid import Multigrid
from gpuclust.linalg.operator import Operator

DIRECT_ROWS = 256  # up to which a whole decomposition is fastest
WARM_UP = 3  # multigrid steps that bring random vectors near enough to judge the spectrum
#: Shares of the mean eigenvalue, above which an approximate inverse no longer pays. A dense
#: operator changes later, since it cannot afford the polynomial's products.
POLYNOMIAL_FROM, DIAGONAL_FROM = 0.02, 0.2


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
        return lobpcg(operator, _Preconditioner(operator, multigrid, target.n_pairs), target)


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


class _Preconditioner:
    """Multigrid while the wanted eigenvalues are small, and a polynomial if they prove large."""

    def __init__(self, operator: Operator, multigrid: Multigrid, count: int) -> None:
        self.operator, self.multigrid, self.count = operator, multigrid, count
        share = DIAGONAL_FROM if operator.is_dense else POLYNOMIAL_FROM
        self.threshold = share * operator.trace / len(operator.diagonal)

    def __call__(
        self, step: int, values: Float64s, residuals: Float64s, spare: list[Float64s]
    ) -> None:
        if step < WARM_UP or values[self.count - 1] < self.threshold:
            self.multigrid(residuals, spare[0])
        elif self.operator.is_dense:
            spare[0][:] = residuals / self._shifted_diagonal(values)
        else:
            chebyshev(self.operator, values, residuals, spare)

    def _shifted_diagonal(self, values: Float64s) -> Float64s:
        """Davidson's preconditioner, kept positive. It parts eigenvalues near diagonal entries."""
        backend = self.operator.backend
        floors = np.maximum(values[-1] - np.minimum(values, values[self.count - 1]), 1e-9)
        shifted = self.operator.diagonal[:, None] - backend.to_device(values)
        return backend.xp.maximum(shifted, 0.0) + backend.to_device(floors)
