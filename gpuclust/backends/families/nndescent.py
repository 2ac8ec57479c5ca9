"""The kernels of the approximate neighbour search: random trees, and NN-descent.

They rank pairs by the *coded distance* between rows of one-byte codes (`backends.quantised`). With
P the integer product of two rows' codes, and a row's square its own ``P · step · step``, it is

    max(fma(P, -2 · (step_x · step_y), square_x + square_y), 0)

in float32, which is the same from either side. A row's *list* holds the least keys that it was ever
offered, each once and rising. That set does not depend on the order of the offers, so neither
threads nor back ends show in it.
"""

from typing import NamedTuple, Protocol, cast

from gpuclust.backends.base import Backend
from gpuclust.backends.neighbors import Neighbors
from gpuclust.backends.quantised import Quantised, Quantiser
from gpuclust.backends.records import Metric, Points
from gpuclust.host.types import Int32s, Int64s

MOST_FEATURES = 2**15  #: up to here, no product overflows 32 bits
PIVOTS = 16  #: the most children of a cell in a tree
LIST_MULTIPLE = 8  #: a list's length is a multiple of this: the keys in a cache line
#: A key is ``distance's bits << 32 | row << 1 | NEW``. `NEW` is set until the pair has been in a
#: neighbourhood, and a key that differs from a listed one only there is not listed again.
NEW, ROW, EMPTY = 1, 2**31 - 1, 0x7F800000_FFFFFFFE
REVERSE = 32  #: the most rows that join a row's neighbourhood because they list it


class Groups(NamedTuple):
    """Sets of rows. Group g is ``members[starts[g]:][:sizes[g]]``, with its new members first."""

    members: Int32s
    starts: Int64s
    sizes: Int64s
    n_new: Int64s


class DescentKernels(Protocol):
    def empty_lists(self, n: int, length: int) -> Int64s:
        """Return `n` lists of `EMPTY`, each of which starts on a cache line."""

    def encode(self, points: Points, quantiser: Quantiser) -> Quantised:
        """Return the rows' codes, with steps and squares that are the same on every back end."""

    def nearest_pivots(self, coded: Quantised, cells: Groups, pivots: Int32s) -> Int32s:
        """Return, for each place in `cells.members`, the first nearest of its cell's `PIVOTS` rows.

        The last four bits of a distance do not count. Places outside the cells get 0.
        """

    def join(self, coded: Quantised, groups: Groups, lists: Int64s, are_disjoint: bool) -> None:
        """Offer any two members of a group to each other's lists, unless neither is new.

        Groups that `are_disjoint` share no rows, and so need no locks.
        """

    def neighborhoods(self, lists: Int64s, order: Int32s) -> Groups:
        """Return a group for each row in `order`, and clear `NEW` in the lists, which are full.

        A group is the row's list, and up to `REVERSE` rows that list it from beyond its own last
        key: first those whose key is new, then those that list it earlier, then the lower rows.
        A member is new if its key is.
        """

    def ranked(
        self, points: Points, metric: Metric, lists: Int64s, rows: Int32s, k: int
    ) -> Neighbors:
        """Return the `k` nearest in each of these `rows`' full lists, by the defining distance."""


def descent_kernels(backend: Backend) -> DescentKernels:
    return cast(DescentKernels, backend.family("nndescent"))
