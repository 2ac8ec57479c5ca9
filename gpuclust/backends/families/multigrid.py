"""The kernels that build one level of smoothed-aggregation multigrid.

A level is a definite matrix A with a positive vector q, called `smooth`, that it almost
annihilates. Then ``-A[i, j] · q[j] · q[i]`` is the weight of the edge from i to j. The columns of a
row may be stored in any order, and every sum adds them in that order, without FMAs.
"""

from typing import NamedTuple, Protocol, cast

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Graph
from gpuclust.host.types import Float64s, Labels

#: The smoother's step W is this over each row's absolute sum, so W A has its eigenvalues in
#: (0, 1.6]. Below 2 the cycle is definite, and 1.6 damps the upper three quarters most evenly.
STEP = 1.6
DOMINANT = 0.1  #: rows whose edges add up to less of the diagonal are left to the smoother


class Smoother(NamedTuple):
    """Weighted Jacobi relaxation for one level."""

    steps: Float64s  #: the diagonal of W
    weights: Float64s  #: the entries of I - W A, in the places of A's
    heaviest: Float64s  #: each node's heaviest edge; 0 if the node needs no coarser level


class MultigridKernels(Protocol):
    def smoother(self, matrix: Graph, smooth: Float64s) -> Smoother: ...

    def aggregate(
        self, matrix: Graph, smooth: Float64s, heaviest: Float64s, share: float
    ) -> Labels:
        """Return each node's aggregate, numbered in the order of their founders, or -1 for none.

        An edge is strong if it has more than that `share` of the heaviest weight at both its ends.
        In row order, a node founds an aggregate with its strong neighbours if all are still free.
        Each other node follows heavy edges, to ever heavier nodes, until it meets an aggregate.
        """

    def multiply(self, left: Graph, right: Graph) -> Graph:
        """Return the product. A row's columns come in the order in which its terms meet them."""

    def transposed(self, matrix: Graph) -> Graph:
        """Return the transpose, with rising columns."""


def multigrid_kernels(backend: Backend) -> MultigridKernels:
    return cast(MultigridKernels, backend.family("multigrid"))
