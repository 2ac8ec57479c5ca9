"""Core distances, and the minimum spanning tree under mutual reachability.

An edge is ``max(core(a), core(b), d(a, b) / alpha)`` long. Borůvka's method gets cores that are
multiplied by alpha, and its lengths are divided again, so no search needs to know of alpha.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.neighbors import Merge, Neighbors, Query, SearchIndex
from gpuclust.backends.records import Metric, Norm, Points
from gpuclust.density.z_order import z_order
from gpuclust.graphs.boruvka import (
    graph_spanning_forest,
    has_tree,
    list_length,
    spanning_tree,
    table_spanning_tree,
)
from gpuclust.graphs.merges import Merges, joined, renamed
from gpuclust.graphs.sparse import as_distance_graph, edge_rows, least_entries, without_loops
from gpuclust.host.progress import steps
from gpuclust.host.threads import gather
from gpuclust.host.types import Float64s, Floats, Indices, Labels, Numbers
from gpuclust.neighbors.duplicates import distinct_rows
from gpuclust.neighbors.least import table_neighbors
from gpuclust.neighbors.precomputed import check_distances
from gpuclust.neighbors.search import neighbors_at_recall
from gpuclust.rows.features import AnyPoints, Features, prepare_features, take_rows
from gpuclust.rows.inputs import LARGEST, Sparse

SORTED_ROWS = 2**17  # fewer stay in the cache in any order
LISTED_CELLS = 2**24  # neighbours that one search returns
KEPT_CELLS, LONGEST_LIST = 2**26, 16  # neighbours kept for Borůvka's method, and of one row
JOINING_ROWS = 8192  # are searched exactly, to join the components of an approximate graph


class Density(NamedTuple):
    """The parameters that shape the tree."""

    min_samples: int
    alpha: float
    recall: float  #: that the neighbour search must reach


class Reachability(NamedTuple):
    """What the search finds, on the host. The edges' lengths are still multiplied by alpha."""

    edges: Merges
    cores: Floats
    recall: float = 1.0


def scaled(cores: Floats, alpha: float) -> Floats:
    """Return cores times alpha, in their own precision, and finite."""
    with np.errstate(over="ignore"):
        return cores if alpha == 1 else np.minimum(cores * alpha, np.finfo(cores.dtype).max)


def with_leaves(edges: Merges, rows: Indices, to: Indices, lengths: Floats) -> Merges:
    """Return the edges, and one more from each of `rows`."""
    added = Merges(to.astype(np.int32), rows.astype(np.int32), lengths.astype(np.float64))
    return joined([edges, added])


def from_features(backend: Backend, X: Features, metric: Metric, density: Density) -> Reachability:
    """Search the rows of an `as_features` matrix."""
    points = prepare_features(backend, X, metric)[0]
    # Equal rows cost a tree nothing, but a screen and Minkowski's bounds cannot tell them apart.
    if has_tree(points) and metric.norm != Norm.MINKOWSKI:
        if len(points) < SORTED_ROWS:
            return _from_points(backend, points, None, metric, density)
        return _in_z_order(backend, backend.read(cast(Points, points)), metric, density)
    distinct = distinct_rows(backend, points)
    if not len(distinct.copies.rows):
        return _from_points(backend, points, None, metric, density)
    rows, weights, copies, originals = map(backend.to_host, (*distinct[:2], *distinct.copies))
    found = _from_points(
        backend, take_rows(backend, points, distinct.rows), weights, metric, density
    )
    cores = np.empty(len(points), points.dtype)
    cores[rows] = found.cores
    cores[copies] = cores[originals]
    lengths = scaled(cores[copies], density.alpha)
    edges = with_leaves(renamed(found.edges, rows), copies, originals, lengths)
    return Reachability(edges, cores, found.recall)


def _in_z_order(backend: Backend, rows: Floats, metric: Metric, density: Density) -> Reachability:
    """Do as `from_features`. Each round visits every row's neighbours, which are then in cache."""
    order = z_order(backend.to_host(rows))
    rows = gather(rows, backend.to_device(order))
    found = _from_points(backend, Points.of(rows), None, metric, density)
    cores = np.empty_like(found.cores)
    cores[order] = found.cores
    return Reachability(renamed(found.edges, order), cores, found.recall)


def _from_points(
    backend: Backend, points: AnyPoints, weights: Float64s | None, metric: Metric, density: Density
) -> Reachability:
    """Do as `from_features`, for rows that each stand for `weights` equal ones."""
    n = len(points)
    if n == 1:
        return Reachability(Merges.empty(0), np.zeros(1, points.dtype))
    k = min(max(density.min_samples - 1, list_length(points)), n - 1)
    index, recall = backend.search_index(points, metric), 1.0

    def cores_of(found: Neighbors, rows: slice) -> Floats:
        return _core_distances(found, rows, weights, density.min_samples)

    if density.recall < 1:
        measured = neighbors_at_recall(backend, points, metric, k, density.recall)
        lists, recall = Neighbors(*map(backend.to_host, measured)), measured.recall
        cores = cores_of(lists, slice(None))
    else:
        lists, cores = _exact_lists(backend, index, k, cores_of)
    floors = scaled(cores, density.alpha)
    if recall < 1:
        return Reachability(_approximate_tree(backend, index, lists, floors), cores, recall)
    return Reachability(spanning_tree(backend, index, cores=floors, lists=lists), cores)


def _exact_lists(
    backend: Backend, index: SearchIndex, k: int, cores_of: Callable[[Neighbors, slice], Floats]
) -> tuple[Neighbors, Floats]:
    """Return the start of each row's `k` neighbours, and its core. Memory does not grow with k."""
    n, dtype = len(index.points), index.points.dtype
    kept = min(k, LONGEST_LIST, max(KEPT_CELLS // n, list_length(index.points)))
    if kept == k:
        lists = Neighbors(*map(backend.to_host, index.neighbors(None, k)))
        return lists, cores_of(lists, slice(None))
    lists = Neighbors(np.empty((n, kept), dtype), np.empty((n, kept), np.int32))
    cores, step = np.empty(n, dtype), max(LISTED_CELLS // k, 1)
    for start in steps(range(0, n, step), "core distances"):
        rows = slice(start, min(start + step, n))
        query = Query(k, rows=None if step >= n else backend.xp.arange(rows.start, rows.stop))
        found = Neighbors(*map(backend.to_host, index.search(query)))
        cores[rows] = cores_of(found, rows)
        lists.distances[rows], lists.indices[rows] = (part[:, :kept] for part in found)
    return lists, cores


def _core_distances(
    found: Neighbors, rows: slice, weights: Float64s | None, min_samples: int
) -> Floats:
    """Return the distance within which each of `rows` has `min_samples` rows, itself included."""
    distances = found.distances
    if min_samples == 1:
        return np.zeros(len(distances), distances.dtype)
    if weights is None:
        return distances[:, min_samples - 2].copy()
    lacking = min_samples - weights[rows]
    places = (weights[found.indices].cumsum(axis=1) < lacking[:, None]).sum(axis=1)
    return distances[np.arange(len(distances)), places] * (lacking > 0)


def _approximate_tree(
    backend: Backend, index: SearchIndex, lists: Neighbors, cores: Floats
) -> Merges:
    """Return the tree of the listed edges. Its components join by a sample of their rows."""
    n, k = lists.indices.shape
    first, second = np.arange(n, dtype=np.int32).repeat(k), lists.indices.ravel()
    lengths = np.maximum(np.maximum(lists.distances, cores[:, None]).ravel(), cores[second])
    forest, labels = graph_spanning_forest(first, second, lengths.astype(float), n)
    if len(forest.values) == n - 1:
        return forest
    rows = np.union1d(np.arange(0, n, n // JOINING_ROWS + 1), _densest_rows(labels, cores))
    sample = backend.search_index(index.points[backend.to_device(rows)], index.metric)
    bridges = spanning_tree(backend, sample, labels[rows], cores[rows])
    return joined([forest, renamed(bridges, rows)])


def _densest_rows(labels: Labels, cores: Floats) -> Indices:
    order = np.argsort(cores, kind="stable")
    return order[np.unique(labels[order], return_index=True)[1]]


def checked_table(table: Numbers, name: str = "X", square: bool = True) -> Points:
    """Check distances on the host. Infinity marks a missing one, and becomes `LARGEST`."""
    host = cpu_backend()
    table = host.to_device(table)
    if table.max() == np.inf:
        table = np.where(table == np.inf, LARGEST, table.astype(np.float64))
    return check_distances(host, table, name, square=square, zero_diagonal=False)


def from_table(table: Points, density: Density) -> Reachability:
    """Search a square table of distances on the host. Its diagonal counts as zero."""
    host, n = cpu_backend(), len(table)
    found = table_neighbors(host, table, max(density.min_samples - 1, 1), skip_self=True)
    if (table.data.diagonal() > found.distances[:, 0]).any():  # these may be similarities
        check_distances(host, table.data)
    cores = _core_distances(found, slice(None), None, density.min_samples)
    floors = scaled(cores, density.alpha).astype(np.float64)
    edges = table_spanning_tree(np.ascontiguousarray(table.data, table.dtype), n, cores=floors)
    edges.values[edges.values >= LARGEST * min(density.alpha, 1)] = np.inf
    cores[cores >= np.float64(LARGEST)] = np.inf
    return Reachability(edges, cores)


def from_graph(X: Sparse, density: Density, max_distance: float | None) -> Reachability:
    """Search a sparse matrix of distances on the host. A missing one is `max_distance`, if set."""
    host, k = cpu_backend(), density.min_samples - 1
    graph, n = as_distance_graph(host, X, square=True), X.shape[0]
    graph = host.symmetrized(without_loops(host, graph), Merge.UNION)
    advice = "list more neighbours, or pass metric_params={'max_distance': ...} for the gaps"
    if max_distance is None and (counts := np.diff(graph.indptr)).min() < k:
        raise ValueError(
            f"There exists points with fewer than {k} neighbors: row {counts.argmin()} of X has "
            f"{counts.min()}, and min_samples={k + 1}; {advice}"
        )
    missing = np.inf if max_distance is None else max_distance
    cores = least_entries(host, graph, k, missing).distances[:, -1].copy() if k else np.zeros(n)
    first, second, floors = edge_rows(host, graph), graph.indices, scaled(cores, density.alpha)
    lengths = np.maximum(graph.weights + 0.0, np.maximum(floors[first], floors[second]))
    once = first < second
    edges, labels = graph_spanning_forest(first[once], second[once], lengths[once], n)
    if len(tops := np.unique(labels, return_index=True)[1]) == 1:
        return Reachability(edges, cores)
    if max_distance is None:
        raise ValueError(
            f"HDBSCAN cannot be performed on a disconnected graph, but X has {len(tops)} connected "
            f"components; {advice}"
        )
    height = max(max_distance * max(density.alpha, 1), edges.values.max(initial=0))
    heights = np.full(len(tops) - 1, height)
    return Reachability(with_leaves(edges, tops[1:], tops[:-1], heights), cores)
