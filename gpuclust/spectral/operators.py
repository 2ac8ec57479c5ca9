"""A Laplacian in the form that the eigensolver sees: ``M^-½ (D - A) M^-½ + SHIFT · I``.

Every kind is the problem ``(D - A) x = λ M x`` for a diagonal mass M. With ``v = M^½ x`` that is an
ordinary symmetric problem, and the masses are at least the degrees, so its eigenvalues lie in
[0, 2]. A self-loop adds to D and to A alike, so it is left out of both and counts in M alone.
"""

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.spectral import Ordering, spectral_kernels
from gpuclust.backends.records import Graph
from gpuclust.host.types import Float64s, Int32s, Mask
from gpuclust.linalg.operator import SHIFT
from gpuclust.spectral.slabs import Slabs


def sparse_laplacian(
    backend: Backend, graph: Graph, has_loop: Mask, nodes: Int32s, mass: Float64s
) -> Graph:
    """Return the matrix of a symmetric graph, with rows and `mass` in the order of `nodes`."""
    xp, n = backend.xp, len(nodes)
    ordering = Ordering(nodes, xp.empty_like(nodes))
    ordering.places[nodes] = xp.arange(n, dtype=np.int32)
    lengths = (xp.diff(graph.indptr) + ~has_loop)[nodes]
    indptr = xp.cumsum(xp.concatenate([xp.zeros(1, np.int64), lengths]))
    size = int(indptr[-1])
    matrix = Graph(indptr, xp.empty(size, np.int32), xp.empty(size, np.float64), n)
    spectral_kernels(backend).fill_laplacian(graph, ordering, mass, SHIFT, matrix)
    return matrix


class DenseLaplacian:
    """The `Operator` of a dense affinity."""

    is_dense = True

    def __init__(self, slabs: Slabs, degrees: Float64s, mass: Float64s) -> None:
        self.backend, self.slabs, self.n_terms = slabs.backend, slabs, len(mass)
        self.diagonal = degrees / mass + SHIFT
        self.trace = float(self.backend.exact_total(self.diagonal, None))
        self._scales = 1 / self.backend.xp.sqrt(mass)[:, None]

    def apply(
        self,
        block: Float64s,
        out: Float64s,
        base: Float64s | None = None,
        factors: Float64s | None = None,
    ) -> None:
        scaled = block * self._scales
        # The affinity is symmetric, so a slab of columns gives the same rows of the product.
        rows = [self.backend.block_gram([slab], scaled) for _, slab in self.slabs]
        product = block * self.diagonal[:, None] - self.backend.xp.concatenate(rows) * self._scales
        out[:] = product if base is None else product + base * (1.0 if factors is None else factors)

    def to_dense(self) -> Float64s:
        slabs = [slab * -self._scales for _, slab in self.slabs]
        matrix = self.backend.to_host(self.backend.xp.concatenate(slabs, axis=1) * self._scales.T)
        np.fill_diagonal(matrix, self.backend.to_host(self.diagonal))
        return matrix
