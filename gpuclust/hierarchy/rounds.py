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
from gpuclust.backends.records import Array
from gpuclust.hierarchy.chains import chain_merges
from gpuclust.hierarchy.merges import Report, joined, renamed, share_reporter
from gpuclust.hierarchy.order import spatial_order

FEW_FEATURES = 16  #: up to here boxes prune well
SHRINKAGE = 3  # the index is rebuilt once this many times fewer clusters are left
STALL = 100  # a round has stalled if it merges fewer than one cluster in so many
CHAINED = 1024  # rounds cost more than they save on fewer clusters than this
TABULATED = 8192  #: the most clusters whose table is built: 270 MB, and its pool
ROWS_PER_TABLE_ENTRY = 10
PRUNED_COMPLETE = 40_000  # from here complete linkage skips more than a pass over all pairs saves


def merge_clusters(
    backend: Backend, points: Array, weights: Array, rule: Rule, progress: Report
) -> Merges:
    """All merges of weighted float64 points, children first, named by their rows."""
    xp, (n, d) = backend.xp, points.shape
    n_last, is_tabulated = _ending(n, d, rule.link)
    order = spatial_order(xp, points) if n > n_last or not is_tabulated else xp.arange(n)
    rows = xp.arange(n, dtype=np.int32)
    members = Members(xp.take(points, order, axis=0), weights[order], xp.full(n, -1, np.int32))
    centres = members.points.copy() if rule.link >= Link.AVERAGE else members.points
    lists = rows, rows.copy(), xp.ones(n, np.int32)
    clusters, parts = Clusters(centres, members.weights.copy(), xp.zeros(n), *lists), []
    while (m := len(clusters.sizes)) > n_last:
        names, goal = backend.to_host(clusters.first), max(m // SHRINKAGE, n_last)
        for merges in _shrink(backend, clusters, members, rule, goal):
            parts.append(renamed(merges, names))
            m -= len(merges.values)
            progress("merging", n - m, n - n_last)
        clusters = _survivors(backend, clusters)
    if is_tabulated:
        comparing, merging = (share_reporter(progress, stage) for stage in ("comparing", "merging"))
        table = backend.cluster_table(clusters, members, rule, comparing)
        last = chain_merges(table, backend.to_host(clusters.sizes), Link(rule.link), merging)
    else:
        last = backend.merge_chains(clusters, members, rule, m - 1)
    parts.append(renamed(last, backend.to_host(clusters.first)))
    return renamed(joined(parts), backend.to_host(order).astype(np.int32))


def _ending(n: int, d: int, link: int) -> tuple[int, bool]:
    """How many clusters rounds leave, and whether a table finishes those."""
    if d > FEW_FEATURES:
        return TABULATED, True
    if link == Link.AVERAGE or (link == Link.COMPLETE and n < PRUNED_COMPLETE):
        return min(max(n // ROWS_PER_TABLE_ENTRY, CHAINED), TABULATED // 2), True
    return CHAINED, False


def _shrink(
    backend: Backend, clusters: Clusters, members: Members, rule: Rule, goal: int
) -> Iterator[Merges]:
    """Merge in place until at most `goal` clusters are left. Yields host merges, by position."""
    xp, m = backend.xp, len(clusters.sizes)
    index = backend.cluster_index(clusters, members, rule)
    positions = stale = xp.arange(m)
    partners, values, n_left = xp.empty(m, np.int64), xp.empty(m), m
    while n_left > goal:
        index.nearest(stale, partners, values)
        kept = xp.flatnonzero((partners[partners] == positions) & (positions < partners))
        gone = partners[kept]
        index.merge(kept, gone)
        yield Merges(*map(backend.to_host, (kept, gone, values[kept])))
        n_left -= len(kept)
        if len(kept) * STALL < n_left and n_left > goal:
            alive = xp.flatnonzero(clusters.sizes > 0)
            rest = Clusters(*(field[alive] for field in clusters))
            chained = backend.merge_chains(rest, members, rule, n_left - goal)
            for field, part in zip(clusters, rest, strict=True):
                field[alive] = part
            yield renamed(chained, backend.to_host(alive))
            return
        has_changed = xp.zeros(m, bool)
        has_changed[kept] = has_changed[gone] = True
        partners[gone] = gone
        stale = xp.flatnonzero(has_changed[partners] & (partners != positions))


def _survivors(backend: Backend, clusters: Clusters) -> Clusters:
    xp = backend.xp
    alive = xp.flatnonzero(clusters.sizes > 0)
    alive = alive[spatial_order(xp, xp.take(clusters.centres, alive, axis=0))]
    return Clusters(*(xp.take(field, alive, axis=0) for field in clusters))
