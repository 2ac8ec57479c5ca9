"""DBSCAN of wide rows, through the neighbour search, whose screen beats a tree that cannot prune.

Each row lists up to ``min_samples - 1`` others within `eps`. A row whose list is full is core, and
any other has listed everything in its reach. (Light rows need longer lists.) The lists link most
core rows, and searches for a core row of another set, as in Borůvka's algorithm, find the rest.
"""

from typing import cast

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.families.radius import NO_LABEL, UNLIMITED
from gpuclust.backends.neighbors import (
    BOX_REACH,
    SCREEN_LIST_CYCLES,
    Query,
    SearchIndex,
    scattering_stride,
    screen_cycles,
    tree_is_cheaper,
)
from gpuclust.backends.records import Graph, Metric, Norm, Points
from gpuclust.density.dbscan_weights import Density
from gpuclust.graphs.radius import THINNING, core_roots
from gpuclust.host.types import Float64s, Indices, Int32s, Labels, Mask
from gpuclust.rows.features import AnyPoints, take_rows, widened
from gpuclust.rows.random import row_uniforms

LONGEST_LIST, MOST_CELLS = 100, 2**24  # longer lists must together fit in this many cells
SAMPLED_ROWS, SAMPLED_COLUMNS = 64, 2048
LEAF_ROWS = 16
SCREEN_GAIN = 8  # the screen passes this many rows while the tree measures one
CLUSTER_REACH = 1.25  # times eps: rows that are so near a core row mostly share its cluster


def list_length(density: Density) -> int:
    """Return how many others surely make a row core."""
    lightest = 1 if density.weights is None else int(density.weights.min())
    return max((density.least - 1) // lightest, 1) if lightest > 0 else UNLIMITED


def lists_are_cheaper(
    backend: Backend, points: AnyPoints, queries: AnyPoints, metric: Metric, eps: float, k: int
) -> bool:
    """Whether the tree would measure many rows for each query, judging by a sample.

    It rules out the rows that are far beyond `eps`, in all features or in the few wide ones that
    its boxes are cut along. A query with `k` rows in reach also skips most of its own cluster.
    """
    n = len(points)
    if k >= min(max(LONGEST_LIST, MOST_CELLS // n), n) or n < LEAF_ROWS:
        return False
    if not (isinstance(points, Points) and isinstance(queries, Points)):  # those have no tree
        return k < LONGEST_LIST
    if metric.norm != Norm.SQUARED or tree_is_cheaper(n, points.n_features):
        return False
    if len(queries) < SAMPLED_ROWS:  # they cannot repay a tree
        return True
    draws = row_uniforms(backend.xp, 0, 0, SAMPLED_ROWS + SAMPLED_COLUMNS)
    rows, columns = (
        backend.to_host(backend.read(widened(backend, side[(drawn * len(side)).astype(np.int64)])))
        for side, drawn in ((queries, draws[:SAMPLED_ROWS]), (points, draws[SAMPLED_ROWS:]))
    )
    widest = np.argsort(-columns.var(axis=0))[: (n // LEAF_ROWS).bit_length()]
    table = _distances(rows, columns, metric)
    nearest = np.where(table > 0, table, table.max()).min(axis=1, keepdims=True)
    is_measured = table <= eps + BOX_REACH * nearest
    is_measured &= _distances(rows[:, widest], columns[:, widest], metric) <= 2 * eps
    in_reach = np.maximum((table <= eps).mean(axis=1), 1 / n)
    if_core = k / (n * in_reach) + (is_measured & (table > CLUSTER_REACH * eps)).mean(axis=1)
    entering = np.minimum(n * in_reach, 3 * k)  # rows, of which most are pushed out again
    listing = entering * (SCREEN_LIST_CYCLES + k / 2) / screen_cycles(n, rows.shape[1])
    measured = np.minimum(if_core, is_measured.mean(axis=1))
    return bool(SCREEN_GAIN * measured.mean() > 1 + listing.mean())


def _distances(rows: Float64s, columns: Float64s, metric: Metric) -> Float64s:
    return cpu_backend().distances(Points.of(rows), Points.of(columns), metric)


def _lists(backend: Backend, points: AnyPoints, metric: Metric, eps: float, k: int) -> Int32s:
    """Return `k` rows within `eps` of each row. If it has no more others, -1 fills their list.

    Any will do, so a row that finds enough in a sample looks no further. Nobody then ranks many
    more rows than it needs, as it would among near copies.
    """
    xp, n = backend.xp, len(points)
    listed, rows = xp.empty((n, k), np.int32), xp.arange(n)
    sizes = (n // THINNING**level for level in range(8, 0, -1))
    for size in (size for size in sizes if size > THINNING * k):
        sample = xp.arange(size) * scattering_stride(n) % n
        index = backend.search_index(take_rows(backend, points, sample), metric)
        some = xp.ascontiguousarray(rows[:: len(rows) // SAMPLED_ROWS + 1])
        n_full = len(_full_lists(backend, index, points, some, eps, k)[1])
        if THINNING * n_full < len(some):  # too few would be spared
            continue
        is_full, found = _full_lists(backend, index, points, rows, eps, k)
        listed[rows[is_full]] = sample.astype(np.int32)[found]
        if not len(rows := rows[~is_full]):
            return listed
    query = Query(k, rows=None if len(rows) == n else rows, limits=xp.full(len(rows), eps))
    found = backend.search_index(points, metric).search(query).indices
    listed[rows] = xp.where(found < n, found, np.int32(-1))
    return listed


def _full_lists(
    backend: Backend, index: SearchIndex, points: AnyPoints, rows: Indices, eps: float, k: int
) -> tuple[Mask, Int32s]:
    """Return which `rows` have `k` in reach, even if the index holds them too, and their lists."""
    query = Query(k + 1, cast(Points, points), rows, limits=backend.xp.full(len(rows), eps))
    found = index.search(query).indices
    is_full = (found[:, k] >= 0) & (found[:, k] < len(index.points))
    return is_full, found[is_full, :k]


def listed_roots(
    backend: Backend, points: AnyPoints, metric: Metric, eps: float, density: Density
) -> tuple[Int32s, Mask]:
    """Return the lowest core row of each row's cluster, or `NO_LABEL`, and which rows are core."""
    xp, n, k, points = backend.xp, len(points), list_length(density), widened(backend, points)
    own, listed = xp.arange(n, dtype=np.int32)[:, None], _lists(backend, points, metric, eps, k)
    weights = (
        xp.ones(n, np.int64) if density.weights is None else backend.to_device(density.weights)
    )
    is_core = weights + xp.sum(weights[listed] * (listed >= 0), axis=1) >= density.least
    listed = xp.where(listed >= 0, listed, own)
    links = xp.where(is_core[:, None] & is_core[listed], listed, own).reshape(-1)
    indptr = xp.arange(n + 1, dtype=np.int64) * k
    roots = backend.component_roots(Graph(indptr, links, xp.empty(0), n))
    roots = core_roots(backend, points, metric, eps, is_core, roots)
    return xp.minimum(roots, xp.min(roots[listed], axis=1)), is_core


def searched_labels(
    backend: Backend, points: Points, labels: Labels, queries: Points, metric: Metric, eps: float
) -> Labels:
    """Return the least label within `eps` of each query, or `NO_LABEL`.

    With `eps` for a core distance, all rows in reach tie. The first wins, so they go by label.
    """
    xp, order = backend.xp, backend.xp.argsort(labels, kind="stable")
    index = backend.search_index(widened(backend, points[order]), metric)
    limits, cores = xp.full(len(queries), eps), xp.full(len(points), eps)
    found = index.search(Query(1, widened(backend, queries), limits=limits, cores=cores)).indices
    return xp.where(found[:, 0] >= 0, labels[order][found[:, 0]], np.int32(NO_LABEL))
