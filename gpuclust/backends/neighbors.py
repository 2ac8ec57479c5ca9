"""What crosses the seam for neighbours, graphs and sums of distances."""

import itertools
import math
from abc import ABC, abstractmethod
from enum import IntEnum
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar, cast

from gpuclust.backends.records import Metric, Points
from gpuclust.host.types import Float64s, Floats, Indices, Int32s, Integers, Labels

LOOSEST = 4  #: a tree over normal noise, which it prunes worst, costs this many times the estimate
BOX_REACH = 1.5  #: a leaf's box comes this many neighbours' distances nearer than its rows do
LONG_LIST = 64  #: neighbours, from which on a search first estimates how far its lists will reach
SCREEN_LIST_CYCLES = 200  #: what each neighbour that is asked for costs a screen

if TYPE_CHECKING:
    from gpuclust.backends.sparse_points import SparsePoints

Kind = TypeVar("Kind", bound="Points | SparsePoints")


class Merge(IntEnum):
    """How a graph and its transpose become one. Weights are not negative."""

    MEAN = 0  #: the edges of either, at half the sum of their weights
    UNION = 1  #: the edges of either, at the greater weight
    MUTUAL = 2  #: the edges of both, at the lesser weight
    FUZZY = 3  #: the edges of either, at ``a + b - a · b``: the union of two probabilities


class Neighbors(NamedTuple):
    distances: Floats  #: in the working precision
    indices: Int32s


class Query(NamedTuple):
    """What `SearchIndex.neighbors` or `SearchIndex.nearest_other` asks, in one form."""

    k: int
    queries: Points | None = None  #: None for the indexed rows, each of which then skips itself
    rows: Indices | None = None  #: the queries to answer, if not all
    labels: Labels | None = None
    sizes: Float64s | None = None
    tags: Int32s | None = None  #: only with k = 1
    limits: Floats | None = (
        None  #: one per answer; a place that stays empty then holds no valid row
    )
    cores: Floats | None = None  #: only with k = 1, and without sizes

    def only(self, answers: Indices) -> "Query":
        """Return the query that asks for these of its answers."""
        rows = answers if self.rows is None else self.rows[answers]
        return self._replace(
            rows=rows, limits=None if self.limits is None else self.limits[answers]
        )


def tree_rows(n_features: int) -> float:
    """Estimate how many rows a box tree measures for one query, however many it holds.

    Each feature multiplies them by about 1.7 in uniform noise, and by less in real data.
    """
    return 24 * 1.6 ** min(n_features, 100)


def tree_cycles(n_rows: int, n_features: int) -> float:
    """Estimate what one query of a box tree costs a CPU."""
    return min(n_rows, tree_rows(n_features)) * (2 + 1.2 * n_features) / 6


def screen_cycles(n_rows: int, n_features: int) -> float:
    """The same for the integer screen, which meets every row and then measures about a hundred."""
    return n_rows * (0.3 + n_features / 32) + 100 * (60 + n_features / 2)


def tree_list_cycles(n_features: int, k: int) -> float:
    """Estimate what it costs a tree to keep a query's list in order.

    With more features it meets rows in a worse order, so more of them enter and leave again.
    """
    return k * (100 + k) * min(n_features, 20) / 10


def tree_is_cheaper(n_rows: int, n_features: int, k: int = 0) -> bool:
    """Whether a search goes straight to the tree, to which equal rows cost nothing."""
    tree = LOOSEST * tree_cycles(n_rows, n_features) + tree_list_cycles(n_features, k)
    return tree < screen_cycles(n_rows, n_features) + SCREEN_LIST_CYCLES * k


def scattering_stride(n: int) -> int:
    """A step that visits all of `n` places, with every stretch of visits spread evenly.

    A screen meets its candidates so, or rows in sorted order could each beat all before them.
    """
    return next(s for s in itertools.count(int(0.6180339887 * n)) if math.gcd(s, n) == 1)


class SearchIndex(ABC, Generic[Kind]):
    """Rows arranged for exact searches. They must not change while it is in use.

    How it discards candidates, by a box tree, a screen or postings, is private to the back end.
    Candidates are ranked by their finished distance, and ties go to the lower index.
    """

    def __init__(self, points: Kind, metric: Metric) -> None:
        self.points, self.metric = points, metric

    def neighbors(self, queries: Kind | None, k: int) -> Neighbors:
        """Return each query's `k` nearest rows in order; by default, each row's nearest others."""
        return self.search(Query(k, cast(Points, queries)))

    def nearest_other(
        self,
        rows: Integers | None = None,
        labels: Labels | None = None,
        sizes: Float64s | None = None,
        tags: Int32s | None = None,
        limits: Floats | None = None,
        cores: Floats | None = None,
    ) -> Neighbors:
        """Return the nearest other row to each of `rows`, or infinity and -1 if none counts.

        labels : int32, not negative
            A row skips those that share its label.
        sizes : float64
            For `Norm.SQUARED` without a finish, in float64: a distance is multiplied by
            ``(2·a·b) / (a + b)``, which makes Ward's squared height. Rows of size 0 take no part.
        tags : int32, distinct and not negative
            A tie goes to the lower ``tags[i] ^ tags[j]``, which both rows of a pair agree on.
            Repeated rows then cost their number squared.
        limits : one per listed row, in the working precision
            Only values up to the limit count.
        cores : in the working precision, not negative
            No row counts as nearer than its core distance: row j is at ``max(distance, cores[j])``.
        """
        listed = None if rows is None else rows.astype("int64")
        found = self.search(Query(1, None, listed, labels, sizes, tags, limits, cores))
        return Neighbors(found.distances.reshape(-1), found.indices.reshape(-1))

    def asking(self, query: Query) -> Kind:
        return self.points if query.queries is None else cast(Kind, query.queries)

    def n_answers(self, query: Query) -> int:
        return len(self.asking(query) if query.rows is None else query.rows)

    @abstractmethod
    def search(self, query: Query) -> Neighbors:
        """Arrays of shape (n_answers, k)."""
