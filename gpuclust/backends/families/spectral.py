"""The kernels that turn an affinity into the matrix that the eigensolver works on."""

from typing import NamedTuple, Protocol, cast

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Graph
from gpuclust.host.types import Float64s, Int32s, Integers, Labels

LINK_SLOTS = 16


class Links(NamedTuple):
    """A sample of each row's entries. Both arrays have shape (n_rows, `LINK_SLOTS`)."""

    columns: Int32s
    weights: Float64s  #: the total of the entries that each one stands for


class Ordering(NamedTuple):
    nodes: Int32s  #: the node at each place
    places: Int32s  #: the place of each node


class SpectralKernels(Protocol):
    def row_sums(self, graph: Graph) -> tuple[Float64s, Float64s]:
        """Return each row's sum without the diagonal, added in order, and the diagonal."""

    def breadth_first_order(self, graph: Graph) -> Int32s:
        """Return the nodes as a breadth-first search queues them, from the lowest unseen node."""

    def fill_laplacian(
        self, graph: Graph, ordering: Ordering, mass: Float64s, shift: float, out: Graph
    ) -> None:
        """Fill in ``M^-½ (D - A) M^-½ + shift · I``, whose rows and columns are places.

        `mass` is the diagonal of M, by place. A is `graph` without its diagonal. ``out.indptr`` is
        given, and each row gets its diagonal entry first, and then its edges in stored order.
        """

    def sample_links(
        self, table: Float64s, first: int, labels: Labels, keys: Integers, links: Links
    ) -> None:
        """Offer each row of `table` its entries, which are columns `first` on.

        Column j goes to slot ``j % LINK_SLOTS``, unless it has the row's label. It adds its weight
        to the slot's, and takes the slot with a probability that is its share of the new total.
        The draw is the top 53 bits of the product of the two `keys`, which are unsigned.
        """


def spectral_kernels(backend: Backend) -> SpectralKernels:
    return cast(SpectralKernels, backend.family("spectral"))
