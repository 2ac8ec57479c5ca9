"""The primitives of one area of `Backend`: neighbours, graphs and sums of distances."""

from enum import IntEnum
from typing import NamedTuple, Protocol

from gpuclust.backends.records import Array, Graph


class Merge(IntEnum):
    """How two graphs become one. Weights are not negative."""

    MEAN = 0  #: the edges of either, at half the sum of their weights
    UNION = 1  #: the edges of either, at the greater weight
    MUTUAL = 2  #: the edges of both, at the lesser weight


class Neighbors(NamedTuple):
    distances: Array  #: in the working precision
    indices: Array  #: int32


class GraphsSeam(Protocol):
    def transposed(self, graph: Graph) -> Graph: ...

    def merged(self, first: Graph, second: Graph, how: Merge) -> Graph:
        """Two graphs of one shape as one. An edge of weight zero stays an edge."""

    def component_roots(self, graph: Graph) -> Array:
        """The lowest row that each row is linked to, by edges in either direction: int32."""
