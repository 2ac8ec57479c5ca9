"""Ward, average and complete linkage of features, without a table of all pairs of rows.

These linkages are reducible: a merged cluster is no nearer to a third than the nearer of its parts
was. So two clusters that are each other's nearest will merge whatever else happens first. A round
merges all such pairs at once, and searches again only for those clusters whose nearest has changed.

On chain-like data a round finds few pairs, so there merges are made one at a time. The last
clusters are finished that way too, or from a table of their pairs. Every switch depends on the
data alone, so that all back ends break ties alike.
"""

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.chains import merge_chains
from gpuclust.backends.clusters import Clusters, Link, Members, Merges, Rule
from gpuclust.backends.records import Array
from gpuclust.hierarchy import screened
from gpuclust.hierarchy.merges import Report, joined, renamed
from gpuclust.hierarchy.order import spatial_order
from gpuclust.hierarchy.tabulated import pooled_merges, whole_table_merges

FEW_FEATURES = 16  #: up to here boxes prune well
SHRINKAGE = 3  # the clusters are put in order again once this many times fewer are left
STALL = 100  # a round has stalled if it merges fewer than one cluster in so many
CHAINED = 1024  # rounds cost more than they save on fewer clusters than this
TABULATED = 8192  #: the most clusters whose whole table is built: 270 MB, and its pool
ROWS_PER_CLUSTER = 10  # from this size on, searching members costs more than a table
PRUNED_COMPLETE = 5000  # times 2^(d/2): the rows from which complete linkage beats a table


def is_quadratic(link: int, n_features: int) -> bool:
    """Whether the job may have to compare every pair of rows without a screen."""
    return link == Link.AVERAGE or (link != Link.WARD and n_features > FEW_FEATURES)


def merge_clusters(
    backend: Backend, points: Array, weights: Array, rule: Rule, progress: Report
) -> Merges:
    """All merges of weighted float64 points, children first, named by their rows.

    The points are overwritten.
    """
    xp, (n, d) = backend.xp, points.shape
    n_last, by_table = _ending(n, d, rule.link)
    is_boxed, order = d <= FEW_FEATURES and (n > n_last or not by_table), xp.arange(n)
    if is_boxed:
        order = spatial_order(xp, points)
        points[...] = xp.take(points, order, axis=0)
    tree = _Agglomeration(backend, points, weights[order], rule, progress)
    while tree.n_left > n_last:
        goal = max(tree.n_left // SHRINKAGE, n_last)
        tree.merge_in_rounds(goal)
        tree.compact(reorder=is_boxed)
        if tree.n_left > goal and (is_boxed or rule.link == Link.WARD):
            # A chain may grow a hub, whose members a later round would compare with all others.
            tree.merge_in_chains(n_last if rule.link >= Link.AVERAGE else goal)
        if tree.n_left > goal:
            break
    if not by_table and 1 < tree.n_left <= n_last:
        tree.merge_in_chains(1)
    if tree.n_left > 1:
        tree.merge_by_table()
    return renamed(joined(tree.parts), backend.to_host(order).astype(np.int32))


def _ending(n: int, d: int, link: int) -> tuple[int, bool]:
    """How many clusters rounds leave, and whether a table finishes those, or else a chain."""
    if d > FEW_FEATURES:
        return n if link >= Link.AVERAGE else TABULATED // 2, True
    if link == Link.AVERAGE or (link == Link.COMPLETE and n < PRUNED_COMPLETE << d // 2):
        return min(max(n // ROWS_PER_CLUSTER, CHAINED), TABULATED), True
    return CHAINED, False


class _Agglomeration:
    """The clusters so far, and the merges that made them. Each step starts from compact records."""

    def __init__(
        self, backend: Backend, points: Array, weights: Array, rule: Rule, progress: Report
    ) -> None:
        xp, (n, d) = backend.xp, points.shape
        self._backend, self._rule, self._progress = backend, rule, progress
        self._members = Members(points, weights, xp.full(n, -1, np.int32))
        centres = points.copy() if rule.link >= Link.AVERAGE and d <= FEW_FEATURES else points
        lists = xp.arange(n, dtype=np.int32), xp.arange(n, dtype=np.int32), xp.ones(n, np.int32)
        self._clusters = Clusters(centres, weights.copy(), xp.zeros(n), *lists)
        self._names = np.arange(n, dtype=np.int32)
        self.parts: list[Merges] = []
        self.n_left = n

    def _record(self, merges: Merges) -> None:
        self.parts.append(renamed(merges, self._names))
        self.n_left -= len(merges.values)
        n = len(self._members.weights)
        self._progress("merging", n - self.n_left, n - 1)

    def compact(self, reorder: bool) -> None:
        xp, clusters = self._backend.xp, self._clusters
        alive = xp.flatnonzero(clusters.sizes > 0)
        if reorder:
            alive = alive[spatial_order(xp, xp.take(clusters.centres, alive, axis=0))]
        self._clusters = Clusters(*(xp.take(field, alive, axis=0) for field in clusters))
        self._names = self._backend.to_host(self._clusters.first)

    def merge_in_rounds(self, goal: int) -> None:
        """Until at most `goal` clusters are left, or a round stalls."""
        backend, xp, m = self._backend, self._backend.xp, self.n_left
        positions = stale = xp.arange(m)
        partners, values = xp.empty(m, np.int64), xp.empty(m)
        while True:
            partners[stale], values[stale] = self._nearest(stale)
            kept = xp.flatnonzero((partners[partners] == positions) & (positions < partners))
            gone = partners[kept]
            backend.join_clusters(self._clusters, self._members, kept, gone)
            self._record(Merges(*map(backend.to_host, (kept, gone, values[kept]))))
            if self.n_left <= goal or len(kept) * STALL < self.n_left:
                return
            has_changed = xp.zeros(m, bool)
            has_changed[kept] = has_changed[gone] = True
            partners[gone] = gone
            stale = xp.flatnonzero(has_changed[partners] & (partners != positions))

    def _nearest(self, queries: Array) -> tuple[Array, Array]:
        if self._clusters.centres.shape[1] <= FEW_FEATURES:
            return self._backend.nearest_clusters(
                self._clusters, self._members, self._rule, queries
            )
        search = (
            screened.nearest_by_ward
            if self._rule.link == Link.WARD
            else screened.nearest_by_mean_square
        )
        return search(self._backend, self._clusters, queries)

    def merge_in_chains(self, goal: int) -> None:
        """Until `goal` clusters are left, or a table would be faster."""
        if self._clusters.centres.shape[1] > FEW_FEATURES:
            self.compact(reorder=True)
        count = self.n_left - goal
        self._record(merge_chains(self._backend, self._clusters, self._members, self._rule, count))
        self.compact(reorder=True)

    def merge_by_table(self) -> None:
        finish = whole_table_merges if self.n_left <= TABULATED else pooled_merges
        table = self._backend.cluster_table(self._clusters, self._members, self._rule)
        sizes = self._backend.to_host(self._clusters.sizes)
        self._record(finish(table, sizes, self._rule.link, self._progress))
