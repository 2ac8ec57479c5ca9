"""A V-cycle of smoothed-aggregation multigrid: an approximate inverse of a sparse matrix.

With the smoother's step W and ``E = I - W A``, a level turns ``y = W b`` into
``y + E (y + P · coarse(Pᵀ W⁻¹ E y))``, so every stage is one `Backend.sparse_product`.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from gpuclust.backends.base import Backend
from gpuclust.backends.blocks import WIDTH_STEP
from gpuclust.backends.families.multigrid import multigrid_kernels
from gpuclust.backends.records import Graph
from gpuclust.graphs.sparse import edge_rows
from gpuclust.host.types import Float64s, Labels
from gpuclust.linalg.operator import SHIFT, dense_on_host

COARSEST = 64  # nodes that are solved for directly
#: Smoothing the prolongator fills the coarse matrix in, the more so in more dimensions. A level
#: goes without if its product would take more than this many terms for each entry of the finest.
MOST_FILL = 8.0
HUB_SLACK = 2  # uneven rows may overrun that by this factor, since their terms overlap more
#: The share of the heaviest weight that makes an edge strong. On the finest level it leaves out a
#: neighbour graph's one-sided edges, which saves a third of the steps. Coarser ones have to shrink
#: faster than they fill in.
STRONG = (0.55, 0.25)


class _Level(NamedTuple):
    relax: Graph  #: E
    restrict: Graph  #: Pᵀ W⁻¹, and then the next level's W
    prolong: Graph  #: P
    right: Float64s  #: the next level's y
    spare: Float64s


class Multigrid:
    """For a definite `matrix` that almost annihilates the positive vector `smooth`."""

    def __init__(self, backend: Backend, matrix: Graph, smooth: Float64s, width: int) -> None:
        kernels, budget = multigrid_kernels(backend), MOST_FILL * len(matrix.indices)
        self.backend = backend
        self.levels: list[_Level] = []
        smoother = kernels.smoother(matrix, smooth)
        self.first_step = _diagonal_matrix(backend, smoother.steps)
        while matrix.n_rows > COARSEST:
            relax, steps = matrix._replace(weights=smoother.weights), smoother.steps
            labels = kernels.aggregate(matrix, smooth, smoother.heaviest, STRONG[bool(self.levels)])
            prolong, smooth = _tentative_prolongator(backend, labels, smooth)
            smoothed = kernels.multiply(relax, prolong)
            if _count_terms(backend, matrix, smoothed) <= budget:
                prolong = smoothed
            restrict = kernels.transposed(prolong)
            matrix = kernels.multiply(restrict, kernels.multiply(matrix, prolong))
            smoother = kernels.smoother(matrix, smooth)
            restrict.weights[:] *= smoother.steps[edge_rows(backend, restrict)]
            restrict.weights[:] /= steps[restrict.indices]
            right, spare = (backend.block_memory(len(smooth), width) for _ in range(2))
            self.levels.append(_Level(relax, restrict, prolong, right, spare))
        # Two factors: in their product, the null vectors' rounding would swamp the rest.
        values, vectors = linalg.eigh(dense_on_host(backend, matrix), check_finite=False)
        steps = backend.to_host(smoother.steps)
        factors = vectors.T / steps, vectors / np.maximum(abs(values), SHIFT / 4)
        self.direct = [backend.to_device(np.ascontiguousarray(factor)) for factor in factors]

    def __call__(self, block: Float64s, out: Float64s) -> None:
        """Set ``out ≈ A⁻¹ block``. This overwrites `block` too."""
        self.backend.sparse_product(self.first_step, block, out)
        self._cycle(0, out, block)

    def _cycle(self, depth: int, y: Float64s, spare: Float64s) -> None:
        if depth == len(self.levels):
            self.backend.block_update([self.direct[0]], y, [spare])
            self.backend.block_update([self.direct[1]], spare, [y])
            return
        level, product = self.levels[depth], self.backend.sparse_product
        product(level.relax, y, spare)
        product(level.restrict, spare, level.right)
        self._cycle(depth + 1, level.right, level.spare)
        product(level.prolong, level.right, spare, y)
        product(level.relax, spare, y, y)


def _count_terms(backend: Backend, matrix: Graph, right: Graph) -> float:
    """Estimate the terms of ``matrix @ right``, where `matrix` is symmetric.

    Rows of mean length would do, were it not for hubs: their long rows meet, and fill a table.
    """
    xp, by_means = backend.xp, len(matrix.indices) * len(right.indices) / matrix.n_rows
    return max(by_means, int(xp.sum(xp.diff(matrix.indptr) * xp.diff(right.indptr))) / HUB_SLACK)


def _diagonal_matrix(backend: Backend, values: Float64s) -> Graph:
    indptr = backend.xp.arange(len(values) + 1, dtype=np.int64)
    return Graph(indptr, indptr[:-1].astype(np.int32), values, len(values))


def _tentative_prolongator(
    backend: Backend, labels: Labels, smooth: Float64s
) -> tuple[Graph, Float64s]:
    """Return a column for each aggregate: `smooth` on its nodes, at unit length.

    The lengths before that scaling are the coarse level's smooth vector, and are returned too.
    """
    xp, inside = backend.xp, labels >= 0
    indptr = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(inside, dtype=np.int64)])
    nodes = xp.flatnonzero(inside)
    columns = Graph(indptr, labels[nodes], smooth[nodes], int(labels.max()) + 1)
    squares = backend.block_memory(columns.n_columns, WIDTH_STEP)
    rows = multigrid_kernels(backend).transposed(columns)
    backend.sparse_product(rows, xp.stack([smooth] * WIDTH_STEP, axis=1), squares)
    lengths = xp.sqrt(squares[:, 0])
    return columns._replace(weights=columns.weights / lengths[columns.indices]), lengths
