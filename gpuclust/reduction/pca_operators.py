"""Scatter matrices as the eigensolvers see them, for a few axes among many features."""

import math
from typing import cast

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.blocks import WIDTH_STEP, padded_width
from gpuclust.backends.lapack import one_blas_thread
from gpuclust.backends.records import FLOAT64, Graph
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.types import Float64s, Floats
from gpuclust.linalg.lanczos import lanczos
from gpuclust.linalg.lobpcg import Target, lobpcg
from gpuclust.metrics.sparse_means import near_origin

PANEL_COLUMNS = 1000  # of dense rows, so that their part of a block stays in the cache


class Scatter:
    """A scatter matrix S as the operator ``I - S / (2 · trace)``, whose least pairs are wanted."""

    is_dense = True
    width = 16  #: of Lanczos's blocks. A dense matrix takes little longer for these than for one.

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
        self.multiply(block, out)
        out += added

    def multiply(self, block: Float64s, out: Float64s) -> None:
        """Set ``out = scale · S @ block``."""
        raise NotImplementedError


class DenseScatter(Scatter):
    def __init__(self, backend: Backend, lower: Float64s, total: float) -> None:
        super().__init__(backend, len(lower), total)
        matrix = np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
        matrix *= self.scale
        self._matrix = backend.to_device(np.ascontiguousarray(matrix))

    def multiply(self, block: Float64s, out: Float64s) -> None:
        self.backend.block_update([self._matrix], block, [out])


class RowScatter(Scatter):
    """``XᵀX`` of dense, centred rows X, which is never formed."""

    def __init__(self, backend: Backend, centred: Floats) -> None:
        d, squares = centred.shape[1], []
        self._panels: list[tuple[slice, Float64s]] = []
        for start in range(0, d, PANEL_COLUMNS):
            columns = slice(start, start + PANEL_COLUMNS)
            panel = np.ascontiguousarray(centred[:, columns], np.float64)
            squares.append(np.einsum("ij,ij->i", panel, panel).sum())
            self._panels.append((columns, backend.to_device(panel)))
        super().__init__(backend, d, math.fsum(squares))
        self._n_rows = len(centred)

    def multiply(self, block: Float64s, out: Float64s) -> None:
        backend = self.backend
        scores, part = (backend.block_memory(self._n_rows, block.shape[1]) for _ in range(2))
        scores[:] = 0
        for columns, panel in self._panels:
            backend.block_update([panel], block[columns], [part])
            scores += part
        scores *= self.scale
        for columns, panel in self._panels:
            out[columns] = backend.block_gram([panel], scores)


class SparseScatter(Scatter):
    """``XᵀX - n · mean · meanᵀ`` of sparse rows X, which is never formed."""

    width = WIDTH_STEP

    def __init__(self, backend: Backend, points: SparsePoints) -> None:
        xp, n, d = backend.xp, len(points), points.n_features
        points = points.widened(backend, FLOAT64)
        shifted = near_origin(backend, points)
        self.rows, columns = as_csr(shifted), as_csr(shifted.transposed(backend))
        sums = backend.block_memory(d, WIDTH_STEP)
        backend.sparse_product(columns, xp.ones((n, WIDTH_STEP)), sums)
        self._mean = xp.ascontiguousarray(sums[:, :1]) / n
        squares = backend.exact_total(shifted.values * shifted.values, None)
        about_mean = squares - n * backend.exact_total((self._mean * self._mean)[:, 0], None)
        super().__init__(backend, d, max(float(about_mean), 0.0))
        #: The transpose, times `scale`.
        self.columns = columns._replace(weights=columns.weights * self.scale)
        shift = points.between(0, 1).dense(backend) - shifted.between(0, 1).dense(backend)
        self.mean = backend.to_host(shift[0] + self._mean[:, 0])

    def multiply(self, block: Float64s, out: Float64s) -> None:
        backend, n = self.backend, self.rows.n_rows
        scores = backend.block_memory(n, block.shape[1])
        backend.sparse_product(self.rows, block, scores)
        backend.block_update(
            [self._mean], backend.block_gram([self._mean], block) * (-n * self.scale), [out]
        )
        backend.sparse_product(self.columns, scores, out, out)


class SparseGram(Scatter):
    """``X Xᵀ`` of the centred rows behind a `SparseScatter`: the smaller, if they are few."""

    width = WIDTH_STEP

    def __init__(self, scatter: SparseScatter) -> None:
        super().__init__(scatter.backend, scatter.rows.n_rows, scatter.total)
        self._scatter, self._ones = scatter, self.backend.xp.ones((self.n_terms, 1))

    def multiply(self, block: Float64s, out: Float64s) -> None:
        self.backend.sparse_product(self._scatter.rows, self._combined(block), out)
        out[:] = self._centred(out)

    def axes(self, combinations: Float64s) -> Float64s:
        """Return a multiple of each combination of the rows, as a column. Both are on the host."""
        count = len(combinations)
        block = np.zeros((self.n_terms, padded_width(count)))
        block[:, :count] = combinations.T
        return self.backend.to_host(self._combined(self.backend.to_device(block)))[:, :count]

    def _combined(self, block: Float64s) -> Float64s:
        out = self.backend.block_memory(self._scatter.n_terms, block.shape[1])
        self.backend.sparse_product(self._scatter.columns, self._centred(block), out)
        return out

    def _centred(self, block: Float64s) -> Float64s:
        return block - self.backend.block_gram([self._ones], block) / self.n_terms


def as_csr(points: SparsePoints) -> Graph:
    """Return float64 rows as `Backend.sparse_product` takes them."""
    return Graph(points.indptr, points.indices, cast(Float64s, points.values), points.n_features)


def largest_eigenpairs(matrix: Scatter, count: int, tolerance: float) -> tuple[Float64s, Float64s]:
    """Return the leading eigenvectors, as rows, and their eigenvalues.

    Lanczos is the quick way. LOBPCG takes what it declines, such as the ties of one-hot columns.
    """
    backend = matrix.backend

    def unchanged(step: int, values: Float64s, residuals: Float64s, out: Float64s) -> None:
        out[:] = residuals

    with one_blas_thread():
        found = lanczos(backend, matrix.multiply, (matrix.n_terms, matrix.width), count, tolerance)
        if found is None:
            target = Target(
                backend.xp.zeros((matrix.n_terms, 0)), count, tolerance, seed=0, origin=1.0
            )
            solution = lobpcg(matrix, unchanged, target)
            found = solution.values - 1, solution.vectors
    values, vectors = found
    return backend.to_host(vectors)[:, :count].T, np.clip(values / matrix.scale, 0, matrix.total)
