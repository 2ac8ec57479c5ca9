"""The primitives of one area of `Backend`."""

from collections.abc import Sequence
from typing import Protocol

from gpuclust.backends.blocks import Links
from gpuclust.backends.records import Array, Graph


class SpectralSeam(Protocol):
    """A block is a float64 array of shape (n_rows, width): a few long vectors, side by side.

    Blocks that are written, or are the right factor of a product, have a width that is a multiple
    of `blocks.WIDTH_STEP`. Every sum is a chain of FMAs in index order.
    """

    def block_memory(self, size: int) -> Array:
        """Room for `size` float64 that starts on a cache line."""

    def sparse_product(
        self,
        matrix: Graph,
        block: Array,
        out: Array,
        base: Array | None = None,
        factors: Array | None = None,
    ) -> None:
        """``out = base · factors + matrix @ block``, with a factor for each column (default 1).

        Entries count in stored order, whether or not columns rise. `out` may be `base`.
        """

    def block_gram(self, lefts: Sequence[Array], right: Array) -> Array:
        """``hstack(lefts).T @ right``, over runs of `blocks.gram_run` rows, added in order."""

    def block_update(
        self, blocks: Sequence[Array], coefficients: Array, outs: Sequence[Array]
    ) -> None:
        """``hstack(outs) = hstack(blocks) @ coefficients``. No output may be an input."""

    def sample_links(
        self, table: Array, first: int, labels: Array, keys: Array, links: Links
    ) -> None:
        """Offer each row of a float64 `table` its entries, which are columns `first` on.

        Column j goes to slot ``j % LINK_SLOTS``, unless it has the row's label. It adds its weight
        to the slot's, and takes the slot with a probability that is its share of the new total.
        The draw is the top 53 bits of the product of the two uint64 `keys`.
        """
