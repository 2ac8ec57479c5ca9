"""Ward, average and complete linkage of features, without a table of all pairs of rows.

These linkages are reducible: a merged cluster is no nearer to a third than the nearer of its parts
was. So two clusters that are each other's nearest will merge whatever else happens first. A round
merges all such pairs at once, and searches again only for those clusters whose nearest has changed.

On chain-like data a round finds few pairs, so there merges are made one at a time. The last
clusters are finished that way too, or from a table of their pairs. Every switch depends on the
data alone, so that all back ends break ties alike.
"""

from collections.abc import Iterator

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.clusters import Clusters, Link, Members, Merges, Rule
from gpuclust.backends.records import Array, Points
from gpuclust.graphs.distances import SQUARED
from gpuclust.hierarchy.merges import Report, joined, renamed
from gpuclust.hierarchy.order import spatial_order
from gpuclust.hierarchy.tabulated import pooled_merges, whole_table_merges
from gpuclust.rows.random import row_uniforms

FEW_FEATURES = 16  #: up to here boxes prune well
SHRINKAGE = 3  # the clusters are put in order again once this many times fewer are left
STALL = 100  # a round has stalled if it merges fewer than one cluster in so many
CHAINED = 1024  # rounds cost more than they save on fewer clusters than this
TABULATED = 8192  #: the most clusters whose whole table is built: 270 MB, and its pool
ROWS_PER_CLUSTER = 10  # from this size on, searching members costs more than a table
PRUNED_COMPLETE = 5000  # times 2^(d/2): the rows from which complete linkage beats a table


def is_quadratic(link: int, n_features: int) -> bool:
    """Whether every pair of rows is compared by the defining kernel."""
    return link == Link.AVERAGE or (link != Link.WARD and n_features > FEW_FEATURES)


def merge_clusters(
    backend: Backend, points: Array, weights: Array, rule: Rule, progress: Report
) -> Merges:
    """All merges of weighted float64 points, children first, named by their rows.

    The points are overwritten.
    """
    xp, (n, d) = backend.xp, points.shape
    n_last, by_table = _ending(n, d, rule.link)
    is_boxed = d <= FEW_FEATURES and (n > n_last or not by_table)
    order = spatial_order(xp, points) if is_boxed else xp.arange(n)
    if is_boxed:
        points[...] = xp.take(points, order, axis=0)
    members = Members(points, weights[order], xp.full(n, -1, np.int32))
    centres = points.copy() if rule.link >= Link.AVERAGE and is_boxed else points
    lists = xp.arange(n, dtype=np.int32), xp.arange(n, dtype=np.int32), xp.ones(n, np.int32)
    clusters, parts = Clusters(centres, members.weights.copy(), xp.zeros(n), *lists), []
    goal = m = n
    while n_last < m <= goal:  # a chain that gave up leaves more than the goal
        names, goal = backend.to_host(clusters.first), max(m // SHRINKAGE, n_last)
        for merges in _shrink(backend, clusters, members, rule, goal, n_last):
            parts.append(renamed(merges, names))
            m -= len(merges.values)
            progress("merging", n - m, n - 1)
        clusters = _survivors(backend, clusters, is_boxed)
    if not by_table and m <= n_last:
        names = backend.to_host(clusters.first)
        parts.append(renamed(backend.merge_chains(clusters, members, rule, m - 1), names))
        m -= len(parts[-1].values)
        clusters = _survivors(backend, clusters, False)
    if m > 1:
        finish = whole_table_merges if m <= TABULATED else pooled_merges
        table, sizes = (
            backend.cluster_table(clusters, members, rule),
            backend.to_host(clusters.sizes),
        )
        parts.append(
            renamed(finish(table, sizes, rule.link, progress), backend.to_host(clusters.first))
        )
    return renamed(joined(parts), backend.to_host(order).astype(np.int32))


def _ending(n: int, d: int, link: int) -> tuple[int, bool]:
    """How many clusters rounds leave, and whether a table finishes those, or else a chain."""
    if d > FEW_FEATURES:
        return TABULATED // 4 if link == Link.WARD else n, True
    if link == Link.AVERAGE or (link == Link.COMPLETE and n < PRUNED_COMPLETE << d // 2):
        return min(max(n // ROWS_PER_CLUSTER, CHAINED), TABULATED), True
    return CHAINED, False


def _shrink(
    backend: Backend, clusters: Clusters, members: Members, rule: Rule, goal: int, n_last: int
) -> Iterator[Merges]:
    """Merge in place until at most `goal` clusters are left. Yields host merges, by position."""
    xp, m = backend.xp, len(clusters.sizes)
    positions = stale = xp.arange(m)
    partners, values, n_left = xp.empty(m, np.int64), xp.empty(m), m
    while True:
        partners[stale], values[stale] = _nearest(backend, clusters, members, rule, stale)
        kept = xp.flatnonzero((partners[partners] == positions) & (positions < partners))
        gone = partners[kept]
        backend.join_clusters(clusters, members, kept, gone)
        yield Merges(*map(backend.to_host, (kept, gone, values[kept])))
        n_left -= len(kept)
        if n_left <= goal:
            return
        if len(kept) * STALL < n_left:
            break
        has_changed = xp.zeros(m, bool)
        has_changed[kept] = has_changed[gone] = True
        partners[gone] = gone
        stale = xp.flatnonzero(has_changed[partners] & (partners != positions))
    # A chain may grow one huge cluster, whose members a later round would compare with all others.
    count = n_left - (n_last if rule.link >= Link.AVERAGE else goal)
    yield backend.merge_chains(clusters, members, rule, count)


def _nearest(
    backend: Backend, clusters: Clusters, members: Members, rule: Rule, queries: Array
) -> tuple[Array, Array]:
    m, d = clusters.centres.shape
    if d <= FEW_FEATURES:
        return backend.nearest_clusters(clusters, members, rule, queries)
    tags = backend.xp.argsort(row_uniforms(backend.xp, 0, 0, m), kind="stable").astype(np.int32)
    index = backend.search_index(Points.of(clusters.centres), SQUARED)
    values, partners = index.nearest_other(queries, sizes=clusters.sizes, tags=tags)
    return partners, values


def _survivors(backend: Backend, clusters: Clusters, reorder: bool) -> Clusters:
    xp = backend.xp
    alive = xp.flatnonzero(clusters.sizes > 0)
    if reorder:
        alive = alive[spatial_order(xp, xp.take(clusters.centres, alive, axis=0))]
    return Clusters(*(xp.take(field, alive, axis=0) for field in clusters))
