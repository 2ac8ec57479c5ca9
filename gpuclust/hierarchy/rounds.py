"""Ward, average and complete linkage of features, without a table of all pairs of rows.

These linkages are reducible: a merged cluster is no nearer to a third than the nearer of its parts
was. So two clusters that are each other's nearest will merge whatever else happens first. A round
merges all such pairs at once, and searches again only for those clusters whose nearest has changed.

On chain-like data a round finds few pairs. Merges are then made one at a time in a box tree, or
with many features in `bands`. The last clusters are finished on the host, in the tree or from a
table of their pairs. Every switch depends on the data alone, so all back ends break ties alike.
"""

import functools
from collections.abc import Callable

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.families.linkage import Clusters, Link, Members, Rule, linkage_kernels
from gpuclust.graphs.merges import Merges, clamp, joined, renamed
from gpuclust.hierarchy import routes, screened
from gpuclust.hierarchy.bands import Bands
from gpuclust.hierarchy.box_chain import box_chain_merges
from gpuclust.hierarchy.order import spatial_order
from gpuclust.hierarchy.tabulated import pooled_merges, whole_table_merges
from gpuclust.host.progress import report
from gpuclust.host.threads import by_rows, gather
from gpuclust.host.types import Float64s, Floats, Indices, Integers, Labels, Numbers

SHRINKAGE = 3  # the clusters are put in order again once this many times fewer are left
STALL = 100  # a round has stalled if it merges fewer than one cluster in so many
PATIENCE = 8  # stalled rounds after which bands give way to a chain or a table
ROW_CYCLES = 8  # what it costs to look up a cluster's partner
BANDED = 25  # a band is cheaper than a round that merges fewer than one query in so many


def merge_clusters(
    backend: Backend,
    points: Float64s,
    weights: Float64s,
    rule: Rule,
    route: routes.Route,
    labels: Labels | None,
) -> Merges:
    """Return all merges of weighted points, children first, named by their rows.

    Points that share one of the `labels`, which are on the host, start as one cluster. The points
    are overwritten.
    """
    xp, n, (uses_boxes, n_last, by_table) = backend.xp, len(points), route
    m = n if labels is None else len(np.unique(labels))
    uses_boxes, order = uses_boxes and (m > n_last or not by_table), xp.arange(n)
    if uses_boxes:
        order = spatial_order(backend, points)
        points[...] = gather(points, order)
    needs_both = rule.link >= Link.AVERAGE and (uses_boxes or m < n)
    members = Members(points, gather(weights, order), xp.full(n, -1, np.int32))
    tree = _Agglomeration(
        backend, points.copy() if needs_both else points, members, rule, uses_boxes
    )
    if labels is not None:
        tree.start_from(labels[backend.to_host(order)])
    while tree.n_left > n_last:
        goal = max(tree.n_left // SHRINKAGE, n_last)
        tree.merge_in_rounds(goal)
        tree.compact(reorder=uses_boxes)
        if tree.n_left > goal and (uses_boxes or rule.link == Link.WARD):
            # A chain may grow a hub, whose members a later round would compare with all others.
            tree.merge_in_chains(n_last if rule.link >= Link.AVERAGE else goal)
        if tree.n_left > goal:
            break
    if not by_table and 1 < tree.n_left <= n_last:
        tree.finish_on_host()
    if tree.n_left > 1:
        tree.merge_by_table()
    merges = joined(tree.parts)
    clamp(merges, n)  # while nearby clusters still have nearby names
    return renamed(merges, backend.to_host(order))


def _mutual(backend: Backend, partners: Indices) -> Indices:
    """Return the lower of every two clusters that are each other's nearest."""
    xp = backend.xp
    is_lower = xp.empty(len(partners), bool)

    def test(some: slice) -> None:
        positions, theirs = xp.arange(some.start, some.stop), partners[some]
        is_lower[some] = (xp.take(partners, theirs) == positions) & (positions < theirs)

    by_rows(test, partners, ROW_CYCLES)
    return xp.flatnonzero(is_lower)


class _Agglomeration:
    """The clusters so far, and the merges that made them. Each step starts from compact records."""

    def __init__(
        self, backend: Backend, centres: Float64s, members: Members, rule: Rule, uses_boxes: bool
    ) -> None:
        xp, n = backend.xp, len(centres)
        self._backend, self._kernels = backend, linkage_kernels(backend)
        self._rule, self._uses_boxes = rule, uses_boxes
        self._members = members
        lists = xp.arange(n, dtype=np.int32), xp.arange(n, dtype=np.int32), xp.ones(n, np.int32)
        self._clusters = Clusters(centres, members.weights.copy(), xp.zeros(n), *lists)
        self._names = np.arange(n, dtype=np.int32)
        self.parts: list[Merges] = []
        self.n_left = n

    def start_from(self, labels: Labels) -> None:
        """Join the points of each label, in pairs and then pairs of those, without a record."""
        rows = np.argsort(labels, kind="stable")
        ranks = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
        while len(odd := np.flatnonzero(ranks % 2)):
            pairs = map(self._backend.to_device, (rows[odd - 1], rows[odd]))
            self._kernels.join_clusters(self._clusters, self._members, *pairs)
            rows, ranks = np.delete(rows, odd), np.delete(ranks, odd) // 2
        self.n_left = len(rows)
        self.compact(reorder=self._uses_boxes)

    def _record(self, merges: Merges) -> None:
        self.parts.append(renamed(merges, self._names))
        self.n_left -= len(merges.values)

    def compact(self, reorder: bool) -> None:
        """Drop the records of clusters that have merged into others."""
        backend, xp, clusters = self._backend, self._backend.xp, self._clusters
        alive = xp.flatnonzero(clusters.sizes > 0)
        if reorder:
            alive = alive[spatial_order(backend, gather(clusters.centres, alive))]
        self._clusters = Clusters(*(gather(field, alive) for field in clusters))
        self._names = backend.to_host(self._clusters.first)

    def merge_in_rounds(self, goal: int) -> None:
        """Merge until at most `goal` clusters are left, or a round stalls."""
        xp, m, n = self._backend.xp, self.n_left, len(self._members.weights)
        stale, nearest = xp.arange(m), self._search()
        partners, values, n_stalled = xp.empty(m, np.int64), xp.empty(m), 0
        made: list[tuple[Numbers, ...]] = []
        while True:
            partners[stale], values[stale] = nearest(stale)
            kept = _mutual(self._backend, partners)
            gone = gather(partners, kept)
            self._kernels.join_clusters(self._clusters, self._members, kept, gone)
            made.append((kept, gone, gather(values, kept)))
            is_slow = len(kept) * BANDED < len(stale) or len(kept) * STALL < m
            if is_slow and not self._uses_boxes and m - len(kept) > goal:
                made.append(self._merge_band(values))
                kept, gone, _ = map(xp.concatenate, zip(*made[-2:], strict=True))
            m -= len(kept)
            report("merging", n - m, n - 1)
            n_stalled += len(kept) * STALL < m
            if m <= goal or not len(kept) or n_stalled > (0 if self._uses_boxes else PATIENCE):
                break
            has_changed = xp.zeros(len(partners), bool)
            has_changed[kept] = has_changed[gone] = True
            partners[kept] = gone[0]  # any that has changed, so that it searches again
            partners[gone] = gone
            is_stale = gather(has_changed, partners)
            is_stale[gone] = False
            stale = xp.flatnonzero(is_stale)
        fields = map(xp.concatenate, zip(*made, strict=True))
        self._record(Merges(*map(self._backend.to_host, fields)))

    def _search(self) -> Callable[[Indices], tuple[Integers, Floats]]:
        """Return the function that finds the nearest other of each listed cluster."""
        backend, clusters, rule = self._backend, self._clusters, self._rule
        if self._uses_boxes:
            return functools.partial(self._kernels.nearest_clusters, clusters, self._members, rule)
        tags = screened.random_tags(backend, self.n_left)
        return functools.partial(screened.nearest_clusters, backend, clusters, rule, tags)

    def _merge_band(self, bounds: Float64s) -> tuple[Numbers, ...]:
        alive = self._backend.xp.flatnonzero(self._clusters.sizes > 0)
        bands = Bands(self._backend, self._clusters, self._members, self._rule)
        return tuple(map(self._backend.to_device, bands.merge_lower_half(alive, bounds[alive])))

    def merge_in_chains(self, goal: int) -> None:
        """Merge until `goal` clusters are left, or a table would be faster."""
        if not self._uses_boxes:
            self.compact(reorder=True)
        backend = self._backend
        self._move_to(cpu_backend())
        records = self._clusters, self._members, self._rule
        self._record(box_chain_merges(*records, self.n_left - goal))
        self._move_to(backend)
        self.compact(reorder=True)

    def finish_on_host(self) -> None:
        """Merge the last clusters, which are too few and too large to keep a card busy."""
        self._move_to(cpu_backend())
        if self._rule.link == Link.COMPLETE:  # all members are still searched, on all threads
            self.merge_in_rounds(1)
            self.compact(reorder=False)
        if self.n_left > 1:
            self.merge_in_chains(1)

    def _move_to(self, backend: Backend) -> None:
        def moved(array: Numbers) -> np.ndarray:
            return backend.to_device(self._backend.to_host(array))

        self._clusters = Clusters._make(moved(array) for array in self._clusters)
        self._members = Members._make(moved(array) for array in self._members)
        self._backend, self._kernels = backend, linkage_kernels(backend)

    def merge_by_table(self) -> None:
        finish = whole_table_merges if self.n_left <= routes.TABULATED else pooled_merges
        table = self._kernels.cluster_table(self._clusters, self._members, self._rule)
        sizes = self._backend.to_host(self._clusters.sizes)
        self._record(finish(table, sizes, self._rule.link))
