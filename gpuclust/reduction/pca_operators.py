"""Centred rows X as products with blocks, for a few axes among many features.

Neither ``XᵀX`` nor ``X Xᵀ`` is formed. They share their eigenvalues, so the smaller one serves.
Each class has the `mean`, on the host, the `total` of all squares, and the `width` of the blocks
that it multiplies best.
"""

import functools
import math
from typing import TypeAlias

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.blocks import WIDTH_STEP
from gpuclust.backends.families.multigrid import multigrid_kernels
from gpuclust.backends.records import FLOAT64
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Float64s, Floats
from gpuclust.metrics.sparse_means import near_origin

PANEL_COLUMNS = 400  # of dense rows, so that their part of a block stays in the cache


class CentredDense:
    """Dense `rows` from the host, kept in float64. `origin` is a point among them."""

    width = 16  # memory would be the limit for fewer

    def __init__(self, backend: Backend, rows: Floats, origin: Floats) -> None:
        self._backend, self.mean, squares = backend, np.empty(len(origin)), np.empty(len(origin))
        self._starts, panels = range(0, len(origin), PANEL_COLUMNS), {}

        def centre(start: int, stop: int) -> None:
            for first in self._starts[start:stop]:
                columns = slice(first, first + PANEL_COLUMNS)
                panels[first] = panel = rows[:, columns].astype(np.float64, order="C")
                panel -= origin[columns]
                panel -= (shift := panel.mean(axis=0))
                self.mean[columns] = origin[columns] + shift
                squares[columns] = np.einsum("ij,ij->j", panel, panel)

        parallel_for(centre, len(self._starts), 8 * len(rows) * PANEL_COLUMNS, multiple=1)
        self._panels = [backend.to_device(panels[first]) for first in self._starts]
        self.total = math.fsum(squares)

    def multiply(self, block: Float64s, out: Float64s) -> None:
        """Set ``out = XᵀX @ block``, or ``X Xᵀ @ block`` if X has fewer rows than columns."""
        n, d = len(self._panels[0]), len(self.mean)
        steps = self._times, self.transposed_times
        first, second = steps if n >= d else steps[::-1]
        first(block, between := self._backend.block_memory(max(n, d), block.shape[1]))
        second(between, out)

    def _times(self, block: Float64s, out: Float64s) -> None:
        part = self._backend.block_memory(*out.shape)
        out[:] = 0
        for first, panel in zip(self._starts, self._panels, strict=True):
            self._backend.block_update([panel], block[first : first + PANEL_COLUMNS], [part])
            out += part

    def transposed_times(self, block: Float64s, out: Float64s) -> None:
        """Set ``out = Xᵀ @ block``."""
        for first, panel in zip(self._starts, self._panels, strict=True):
            out[first : first + PANEL_COLUMNS] = self._backend.block_gram([panel], block)


class CentredSparse:
    """Sparse rows less their mean, which is subtracted from each product."""

    width = WIDTH_STEP

    def __init__(self, backend: Backend, points: SparsePoints) -> None:
        xp, n, points = backend.xp, len(points), points.widened(backend, FLOAT64)
        shifted = near_origin(backend, points)
        self._backend, self._rows = backend, shifted.as_graph()
        self._columns = multigrid_kernels(backend).transposed(self._rows)
        sums = backend.block_memory(points.n_features, WIDTH_STEP)
        backend.sparse_product(self._columns, xp.ones((n, WIDTH_STEP)), sums)
        self._ones, self._mean = xp.ones((n, 1)), sums[:, :1] / n
        longer = max(n, points.n_features)
        self._between = functools.cache(functools.partial(backend.block_memory, longer))
        squares = backend.exact_total(shifted.values * shifted.values, None)
        about_mean = squares - n * backend.exact_total((self._mean * self._mean)[:, 0], None)
        self.total = max(float(about_mean), 0.0)
        shift = points.between(0, 1).dense(backend) - shifted.between(0, 1).dense(backend)
        self.mean = backend.to_host(shift[0] + self._mean[:, 0])

    def multiply(self, block: Float64s, out: Float64s) -> None:
        backend, n, between = self._backend, len(self._ones), self._between(block.shape[1])
        if n >= len(self._mean):
            backend.sparse_product(self._rows, block, between)
            backend.block_update([self._mean], -n * backend.block_gram([self._mean], block), [out])
            backend.sparse_product(self._columns, between, out, out)
        else:
            self.transposed_times(block, between)
            backend.sparse_product(self._rows, between, out)
            out[:] = self._centred(out)

    def transposed_times(self, block: Float64s, out: Float64s) -> None:
        self._backend.sparse_product(self._columns, self._centred(block), out)

    def _centred(self, block: Float64s) -> Float64s:
        return block - self._backend.block_gram([self._ones], block) / len(block)


Centred: TypeAlias = CentredDense | CentredSparse
