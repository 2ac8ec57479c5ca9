"""The primitives of one area of `Backend`: searching, merging and comparing clusters.

Clusters are known by their position in `Clusters`, and lists of them are int64.
"""

from typing import Protocol

import numpy as np

from gpuclust.backends.clusters import Clusters, Members, Merges, Rule
from gpuclust.backends.records import Array


class ClusterTable(Protocol):
    """The values of all pairs of clusters, computed when they are asked for."""

    def rows(self, listed: np.ndarray, first_column: int = 0) -> np.ndarray:
        """From each listed cluster to every cluster from `first_column` on. Both are on the host.

        Under `Link.AVERAGE` the column's members are the outer sum.
        """


class HierarchySeam(Protocol):
    def nearest_clusters(
        self, clusters: Clusters, members: Members, rule: Rule, queries: Array
    ) -> tuple[Array, Array]:
        """Each listed cluster's nearest other, and the pair's value.

        It is fastest if each aligned run of 2^k positions is compact in space. Ties go to the
        lower ``scramble(query) ^ scramble(partner)``, which both sides agree on. Under
        `Link.AVERAGE` the query's members are the outer sum.
        """

    def join_clusters(self, clusters: Clusters, members: Members, kept: Array, gone: Array) -> None:
        """Merge each of `gone` into its entry of `kept`, in place. All are distinct."""

    def merge_chains(self, clusters: Clusters, members: Members, rule: Rule, count: int) -> Merges:
        """Make `count` merges in place, one at a time, by following chains of nearest neighbours.

        That is sequential, so every back end does it on the host, where the result is. It stops
        early once it has compared more members than rows of a `ClusterTable` would have.
        """

    def cluster_table(self, clusters: Clusters, members: Members, rule: Rule) -> ClusterTable: ...
