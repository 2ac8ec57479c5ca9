"""The kernels of the Leiden algorithm: moving nodes between communities, and merging nodes.

A sweep visits the nodes in `ROUNDS` rounds. Of each `ROUNDS` consecutive nodes, a round takes one,
starting at a hash of the seed and the run. The nodes of a round all choose from the state before
it, and then all move. Weights are integers, so no sum depends on its order.

A node's gain in a community is ``links - (penalty · strength) · volume`` in float64: `links` is the
weight of its edges into the community, and `volume` the strength of the other members. The node
takes the greatest gain if that beats staying, and of equal gains the lowest community.
"""

from typing import NamedTuple, Protocol, cast

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Graph
from gpuclust.host.types import Int32s, Int64s, Labels, Mask

ROUNDS = 16  #: enough that few neighbours move at once, and few enough that a round fills a card


class Network(NamedTuple):
    """A symmetric CSR graph without loops. A row's columns are distinct, but in any order."""

    indptr: Int64s
    indices: Int32s
    weights: Int64s  #: above zero
    strengths: Int64s  #: each node's total weight, with that of the loops which were left out


class Partition(NamedTuple):
    """Communities of n nodes. Number ``n + i`` is kept for node i to leave for, if it is empty."""

    labels: Labels
    volumes: Int64s  #: the total strength in each of the 2n communities


class Mover(Protocol):
    """Sweeps over one `Network`, with the working memory that they share."""

    def sweep(self, partition: Partition, active: Mask, seed: int) -> int:
        """Move the `active` nodes in place, and return how many moved.

        A node stops being active as its round begins. If it moves, it makes active those of its
        neighbours that were not in its new community.
        """

    def refine(self, parts: Partition, communities: Labels, seed: int) -> None:
        """Merge `parts`, which start as single nodes, within their `communities`, in one sweep.

        Only a node that is still alone moves, and only to a part that cannot move in that round.
        So each part is connected, and keeps the number of one of its nodes.
        """


class LeidenKernels(Protocol):
    def integer_weights(self, graph: Graph, largest: float, scale: float) -> tuple[Int64s, Int64s]:
        """Return each ``ceil(weight / largest * scale)``, but 0 for loops, and the strengths."""

    def mover(self, network: Network, penalty: float) -> Mover:
        """`penalty` is the resolution over the total strength."""

    def aggregate(self, network: Network, groups: Labels, strengths: Int64s) -> Network:
        """Return the network whose nodes are the `groups`, which have these `strengths`."""


def leiden_kernels(backend: Backend) -> LeidenKernels:
    return cast(LeidenKernels, backend.family("leiden"))
