"""The matrix as the eigensolver sees it."""

from typing import Protocol

from scipy import sparse

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Graph
from gpuclust.host.types import Float64s

#: Added to the diagonal. It outweighs rounding, so that multigrid sees a definite matrix.
SHIFT = 2.0**-45


class Operator(Protocol):
    """A symmetric matrix with eigenvalues from 0 to twice its largest entry, plus `SHIFT` · I.

    No entry is above 1.
    """

    backend: Backend
    diagonal: Float64s  #: on the back end
    trace: float
    n_terms: int  #: in the longest row
    is_dense: bool  #: a product takes far longer than a pass over a block

    def apply(
        self,
        block: Float64s,
        out: Float64s,
        base: Float64s | None = None,
        factors: Float64s | None = None,
    ) -> None:
        """Set ``out = base · factors + matrix @ block``, as `Backend.sparse_product` does."""

    def to_dense(self) -> Float64s:
        """Return the whole matrix, on the host."""


class SparseOperator:
    """The `Operator` of a sparse matrix, each of whose rows starts with its diagonal entry."""

    is_dense = False

    def __init__(self, backend: Backend, matrix: Graph) -> None:
        self.backend, self.matrix = backend, matrix
        self.diagonal = matrix.weights[matrix.indptr[:-1]]
        self.trace = float(backend.exact_total(self.diagonal, None))
        self.n_terms = int(backend.xp.diff(matrix.indptr).max())

    def apply(
        self,
        block: Float64s,
        out: Float64s,
        base: Float64s | None = None,
        factors: Float64s | None = None,
    ) -> None:
        self.backend.sparse_product(self.matrix, block, out, base, factors)

    def to_dense(self) -> Float64s:
        return dense_on_host(self.backend, self.matrix)


def dense_on_host(backend: Backend, matrix: Graph) -> Float64s:
    indptr, indices = backend.to_host(matrix.indptr), backend.to_host(matrix.indices)
    parts = backend.to_host(matrix.weights), indices, indptr
    return sparse.csr_array(parts, (matrix.n_rows, matrix.n_columns)).toarray()
