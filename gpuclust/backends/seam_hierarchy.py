"""The primitives of one area of `Backend`."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from gpuclust.backends.clusters import Clusters, Members, Merges, Rule
from gpuclust.backends.records import Array


class ClusterIndex(Protocol):
    """Finds each cluster's nearest other as clusters merge. It changes its records in place.

    Clusters are known by their position. The search is fastest if each aligned run of 2^k
    positions is compact in space, and gives the same answer if not.
    """

    def nearest(self, queries: Array, partners: Array, values: Array) -> None:
        """Fill in the listed (int64) entries of `partners` (int64) and `values`.

        Ties go to the lower ``scramble(query) ^ scramble(partner)``, which both sides agree on.
        Under `Link.AVERAGE` the query's members are the outer sum.
        """

    def merge(self, kept: Array, gone: Array) -> None:
        """Merge each of `gone` into its entry of `kept`. All are distinct, and int64."""


class HierarchySeam(Protocol):
    def cluster_index(self, clusters: Clusters, members: Members, rule: Rule) -> ClusterIndex: ...

    def merge_chains(self, clusters: Clusters, members: Members, rule: Rule, count: int) -> Merges:
        """Make `count` merges in place, one at a time, by following chains of nearest neighbours.

        That is sequential, so every back end does it on the host, where the result is. It names
        clusters by position.
        """

    def cluster_table(
        self, clusters: Clusters, members: Members, rule: Rule, report: Callable[[float], None]
    ) -> np.ndarray:
        """The value of every pair of clusters, as a condensed matrix on the host.

        Under `Link.AVERAGE` the later cluster's members are the outer sum. `report` is told the
        share that is done.
        """
