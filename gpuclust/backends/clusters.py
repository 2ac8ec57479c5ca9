"""The records of agglomerative clustering that cross the seam. All reals are float64."""

from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np

from gpuclust.backends.records import Array, Norm


class Link(IntEnum):
    """The value of a pair of clusters with sizes a and b, whose centres' squared distance is s."""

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
    p: float  #: Minkowski's exponent


class Members(NamedTuple):
    """The distinct rows. Those of a cluster form a linked list."""

    points: Array  #: (n, n_features)
    weights: Array  #: how often each occurs
    following: Array  #: int32: the next member of the same cluster, or -1


class Clusters(NamedTuple):
    centres: Array  #: (m, n_features)
    sizes: Array  #: the total weight; 0 once the cluster has been merged into another
    spreads: Array  #: the members' mean squared distance from the centre
    first: Array  #: int32: the head of the list of members. It names the cluster for good.
    last: Array  #: int32
    counts: Array  #: int32: the length of that list


class Merges(NamedTuple):
    """Pairs that were joined, each side named by a number, and the values that joined them."""

    kept: Array  #: int32
    gone: Array  #: int32
    values: Array

    @classmethod
    def empty(cls, count: int) -> "Merges":
        return cls(np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count))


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

    def rows(self, listed: np.ndarray, first_column: int = 0) -> np.ndarray:
        """From each listed cluster to every cluster from `first_column` on. Both are on the host.

        Under `Link.AVERAGE` the column's members are the outer sum.
        """
