"""A V-cycle of smoothed-aggregation multigrid: an approximate inverse of a sparse Laplacian.

With the smoother's step W and ``E = I - W A``, a level turns ``y = W b`` into
``y + E (y + P · coarse(Pᵀ W⁻¹ E y))``, so every stage is one `Backend.sparse_product`.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Array, Graph
from gpuclust.linalg.aggregation import aggregate, smoother_of
from gpuclust.linalg.operator import SHIFT
from gpuclust.linalg.products import as_csr, multiply

COARSEST = 64  # nodes that are solved for directly
#: Smoothing the prolongator fills the coarse matrix in, the more so in more dimensions. A level
#: goes without if its product would take more than this many terms for each entry of the finest.
MOST_FILL = 8.0
#: The share of the heaviest weight that makes an edge strong. On the finest level it leaves out a
#: neighbour graph's one-sided edges, which saves a third of the steps. Coarser ones have to shrink
#: faster than they fill in.
STRONG = (0.55, 0.25)


def upload(backend: Backend, matrix: sparse.csr_array) -> Graph:
    parts = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data
    indptr, indices, weights = map(backend.to_device, parts)
    return Graph(indptr, indices, weights, matrix.shape[1])


class _Level(NamedTuple):
    smoother: Graph
    down: Graph
    up: Graph
    right: Array  #: the next level's y
    spare: Array


class Multigrid:
    def __init__(self, backend: Backend, graph: Graph, null: np.ndarray, width: int) -> None:
        matrix = as_csr(*map(backend.to_host, graph[:3]), graph.n_columns)
        self.backend, budget = backend, MOST_FILL * matrix.nnz
        self.levels: list[_Level] = []
        smoother = smoother_of(matrix, null)
        self.first_step = upload(backend, sparse.diags_array(smoother.steps, format="csr"))
        while len(null) > COARSEST:
            up, null = aggregate(matrix, null, smoother.heaviest, STRONG[bool(self.levels)])
            smoothed = multiply(smoother.matrix, up)
            if matrix.nnz * smoothed.nnz <= budget * matrix.shape[0]:
                up = smoothed
            down = up.T.tocsr()
            matrix = multiply(down, multiply(matrix, up))
            coarse = smoother_of(matrix, null)
            down.data *= np.repeat(coarse.steps, np.diff(down.indptr))
            down.data /= smoother.steps[down.indices]
            graphs = [upload(backend, part) for part in (smoother.matrix, down, up)]
            blocks = [backend.block_memory(len(null) * width).reshape(-1, width) for _ in range(2)]
            self.levels.append(_Level(*graphs, *blocks))
            smoother = coarse
        # Two factors: in their product, the null vectors' rounding would swamp the rest.
        values, vectors = linalg.eigh(matrix.toarray(), check_finite=False)
        factors = vectors.T / smoother.steps, vectors / np.maximum(abs(values), SHIFT / 4)
        self.direct = [upload(backend, sparse.csr_array(factor)) for factor in factors]

    def __call__(self, block: Array, out: Array) -> None:
        """``out ≈ A⁻¹ block``, which overwrites `block` too."""
        self.backend.sparse_product(self.first_step, block, out)
        self._cycle(0, out, block)

    def _cycle(self, depth: int, y: Array, spare: Array) -> None:
        product = self.backend.sparse_product
        if depth == len(self.levels):
            product(self.direct[0], y, spare)
            product(self.direct[1], spare, y)
            return
        level = self.levels[depth]
        product(level.smoother, y, spare)
        product(level.down, spare, level.right)
        self._cycle(depth + 1, level.right, level.spare)
        product(level.up, level.right, spare, y)
        product(level.smoother, spare, y, y)
