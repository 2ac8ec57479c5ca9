"""Scatter matrices as the eigensolver sees them, for a few axes among many features."""

from typing import cast

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.blocks import WIDTH_STEP
from gpuclust.backends.lapack import one_blas_thread
from gpuclust.backends.records import FLOAT64, Graph
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.types import Float64s
from gpuclust.linalg.lobpcg import Target, lobpcg
from gpuclust.metrics.sparse_means import near_origin


class Scatter:
    """A scatter matrix S as the operator ``I - S / (2 · trace)``, whose least pairs are wanted."""

    is_dense = True

    def __init__(self, backend: Backend, side: int, total: float) -> None:
        self.backend, self.n_terms, self.total = backend, side, total
        self.trace, self.scale = side - 0.5, -0.5 / (total or 1.0)

    def apply(
        self,
        block: Float64s,
        out: Float64s,
        base: Float64s | None = None,
        factors: Float64s | None = None,
    ) -> None:
        added = block if base is None else block + base * (1.0 if factors is None else factors)
        self._multiply(block, out)
        out += added

    def _multiply(self, block: Float64s, out: Float64s) -> None:
        """Set ``out = scale · S @ block``."""
        raise NotImplementedError


class DenseScatter(Scatter):
    def __init__(self, backend: Backend, lower: Float64s, total: float) -> None:
        super().__init__(backend, len(lower), total)
        matrix = np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
        matrix *= self.scale
        self._matrix = backend.to_device(np.ascontiguousarray(matrix))

    def _multiply(self, block: Float64s, out: Float64s) -> None:
        self.backend.block_update([self._matrix], block, [out])


class SparseScatter(Scatter):
    """``XᵀX - n · mean · meanᵀ`` of sparse rows X, which is never formed."""

    def __init__(self, backend: Backend, points: SparsePoints) -> None:
        xp, n, d = backend.xp, len(points), points.n_features
        points = points.widened(backend, FLOAT64)
        shifted = near_origin(backend, points)
        self._rows, columns = as_csr(shifted), as_csr(shifted.transposed(backend))
        sums = backend.block_memory(d, WIDTH_STEP)
        backend.sparse_product(columns, xp.ones((n, WIDTH_STEP)), sums)
        self._mean = xp.ascontiguousarray(sums[:, :1]) / n
        squares = backend.exact_total(shifted.values * shifted.values, None)
        about_mean = squares - n * backend.exact_total((self._mean * self._mean)[:, 0], None)
        super().__init__(backend, d, max(float(about_mean), 0.0))
        self._columns = columns._replace(weights=columns.weights * self.scale)
        shift = points.between(0, 1).dense(backend) - shifted.between(0, 1).dense(backend)
        self.mean = backend.to_host(shift[0] + self._mean[:, 0])

    def _multiply(self, block: Float64s, out: Float64s) -> None:
        backend, n = self.backend, self._rows.n_rows
        scores = backend.block_memory(n, block.shape[1])
        backend.sparse_product(self._rows, block, scores)
        backend.block_update(
            [self._mean], backend.block_gram([self._mean], block) * (-n * self.scale), [out]
        )
        backend.sparse_product(self._columns, scores, out, out)


def as_csr(points: SparsePoints) -> Graph:
    """Return float64 rows as `Backend.sparse_product` takes them."""
    return Graph(points.indptr, points.indices, cast(Float64s, points.values), points.n_features)


def largest_eigenpairs(matrix: Scatter, count: int, tolerance: float) -> tuple[Float64s, Float64s]:
    """Return the leading eigenvectors, as rows, and their eigenvalues."""
    backend = matrix.backend

    def unchanged(step: int, values: Float64s, residuals: Float64s, out: Float64s) -> None:
        out[:] = residuals

    with one_blas_thread():
        target = Target(backend.xp.zeros((matrix.n_terms, 0)), count, tolerance, seed=0)
        found = lobpcg(matrix, unchanged, target)
    squares = np.clip((found.values - 1) / matrix.scale, 0, matrix.total)
    return backend.to_host(found.vectors)[:, :count].T, squares
