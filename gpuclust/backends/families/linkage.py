"""The kernels of hierarchical clustering, and their records."""

from enum import IntEnum
from typing import NamedTuple, Protocol, cast

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Norm
from gpuclust.host.types import Float64s, Floats, Indices, Int32s


class Link(IntEnum):
    """The value of a pair of clusters with sizes a and b, whose centres' squared distance is s.

    The order counts: links before `AVERAGE` need only the centres, and the others the members.
    """

    WARD = 0  #: ``s * (2ab / (a + b))``, the square of Ward's height
    MEAN_SQUARE = 1  #: ``s + (spread + spread)``, the mean squared distance between members
    #: The mean distance between members. For each member x of one side, ``t = fma(w, |x - y|, t)``
    #: over the other side's members y; then ``total += w * t`` over x, and ``total / (a * b)``.
    AVERAGE = 2
    COMPLETE = 3  #: the greatest norm between members
    SINGLE = 4  #: the least, which a spanning tree finds: no primitive takes it


class Rule(NamedTuple):
    link: int  #: a `Link`
    norm: int  #: a `Norm`
    p: float  #: Minkowski's exponent, or `ARCS`


#: In place of p, under `Norm.SQUARED`: `Link.AVERAGE` adds up the arcs between unit vectors. No arc
#: is shorter than its chord, so the bounds on Euclidean distances still hold.
ARCS = -1.0


class Members(NamedTuple):
    """The distinct rows. Those of a cluster form a linked list."""

    points: Float64s  #: (n, n_features)
    weights: Float64s  #: how often each occurs
    following: Int32s  #: the next member of the same cluster, or -1


class Clusters(NamedTuple):
    centres: Float64s  #: (m, n_features)
    sizes: Float64s  #: the total weight; 0 once the cluster has been merged into another
    spreads: Float64s  #: the members' mean squared distance from the centre
    first: Int32s  #: the head of the list of members. It names the cluster for good.
    last: Int32s
    counts: Int32s  #: the length of that list


class Slack(NamedTuple):
    """How far from a cluster to look, once another has been found at distance h.

    A norm is convex, so the distance between two centres is at most the mean distance between
    members. Under the Euclidean norm the root of `Link.MEAN_SQUARE` is at most the greatest.

    Computed centres are off, though. A merge adds a few roundings of the coordinates' size and
    averages the errors that it inherits, so after fewer than n merges a centre is off by at most
    4nε times its members' mean magnitude. That magnitude is at most the query's own plus a few h.
    So a cluster whose bound exceeds ``(h + tolerance * (h + |centre|₁) + FLOOR) * stretch`` would
    have had a larger computed value than h.
    """

    tolerance: float
    stretch: float  #: Minkowski distances are bounded through Euclidean ones

    @classmethod
    def of(cls, rule: Rule, n_members: int, n_features: int) -> "Slack":
        tolerance = 32 * (n_members + 64) * n_features * 2.0**-53
        is_shorter = rule.norm == Norm.MINKOWSKI and rule.p > 2
        return cls(tolerance, n_features ** (0.5 - 1 / rule.p) if is_shorter else 1.0)


FLOOR = 1e-150  #: distances below this lose digits when they are squared


class ClusterTable(Protocol):
    """The values of all pairs of clusters, computed when they are asked for."""

    def rows(self, listed: Indices, first_column: int = 0) -> Float64s:
        """Return, on the host, each listed cluster's values to those from `first_column` on.

        Under `Link.AVERAGE` the column's members are the outer sum.
        """


class LinkageKernels(Protocol):
    """Clusters are known by their positions in `Clusters`."""

    def nearest_clusters(
        self, clusters: Clusters, members: Members, rule: Rule, queries: Indices
    ) -> tuple[Indices, Float64s]:
        """Return each listed cluster's nearest other, and the pair's value.

        It is fastest if each aligned run of 2^k positions is compact in space. Ties go to the
        lower ``scramble(query) ^ scramble(partner)``, which both sides agree on. Under
        `Link.AVERAGE` the query's members are the outer sum.
        """

    def join_clusters(
        self, clusters: Clusters, members: Members, kept: Indices, gone: Indices
    ) -> None:
        """Merge each of `gone` into its entry of `kept`, in place. All are distinct."""

    def cluster_table(self, clusters: Clusters, members: Members, rule: Rule) -> ClusterTable: ...

    def fold_rows(self, table: Floats, sums: Float64s, largest: Float64s) -> None:
        """Add the rows of `table` to `sums` in order, and raise `largest` to each."""

    def first_upset(self, table: Floats, sums: Float64s, totals: Float64s, plan: Float64s) -> int:
        """Return the first step at which a column beats the planned one, or ``len(table)``.

        Row t of `plan` is (a, b, gain, column). With s a column's entry in `sums` plus its first t
        entries in `table`, its own gain is ``(total - s) · a - s · b``. A tie goes to the lower
        column.
        """


def linkage_kernels(backend: Backend) -> LinkageKernels:
    return cast(LinkageKernels, backend.family("linkage"))
