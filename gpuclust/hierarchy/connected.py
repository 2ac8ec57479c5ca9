"""Linkage under a connectivity graph: only clusters that share an edge may merge.

Here Ward's and average linkage depend on the order of the merges, so they cannot merge in rounds.
The back end measures the edges, and one loop on the host merges along them (`edge_merges` and
`ward_merges`). If the graph is in pieces, those are joined once no allowed merge is left.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.graphs.sparse import as_graph, edge_rows
from gpuclust.hierarchy.cut import flatten
from gpuclust.hierarchy.edge_merges import Edges, merge_by_edges
from gpuclust.hierarchy.pairs import Pairs, pairs_of
from gpuclust.hierarchy.ward_merges import merge_by_ward

MOST_EDGES = 2**30 - 1  #: both ends of every edge are numbered in int32
MOST_PIECES = 1024  #: up to this many are all compared with each other
PIECE_ROWS = 4096  #: about this many rows stand in for all the pieces

#: From row numbers to the linkage matrix of those rows alone, without the graph.
Subtree = Callable[[np.ndarray], np.ndarray]


def connected_linkage(
    backend: Backend,
    data: Any,
    method: str,
    metric: Metric | None,
    connectivity: Any,
    X: Any,
    unconstrained: Subtree,
) -> tuple[np.ndarray, int]:
    """Return the linkage matrix and the graph's number of connected components.

    The matrix is in the order of the merges, so under Ward its heights may fall.
    `data` is `Points`, or with ``metric=None`` a checked square or condensed distance matrix.
    A callable `connectivity` is called with `X`.
    """
    if method == "ward" and metric is None:
        raise ValueError("Ward's linkage under connectivity needs features, not distances")
    pairs = pairs_of(backend, data, metric)
    graph = connectivity(X) if callable(connectivity) else connectivity
    edges, sizes = allowed_edges(graph, pairs), np.ones(pairs.n_rows)
    if method == "ward":
        means = backend.to_host(backend.read(Points(data.data, FLOAT64, data.norms)))
        made = merge_by_ward(edges, sizes, means)
    else:
        means = np.empty((pairs.n_rows, 0))
        lengths = backend.to_host(pairs.paired(*edges)) if len(edges.first) else sizes[:0]
        made = merge_by_edges(edges, sizes, lengths, method)
    if len(made) == pairs.n_rows - 1:
        return made, 1
    return _join_pieces(made, pairs, means, method, unconstrained), pairs.n_rows - len(made)


def allowed_edges(connectivity: Any, pairs: Pairs) -> Edges:
    """Return each pair that the graph links in either direction, once, in rising order.

    A stored zero links only rows at distance zero: that is how a graph of distances holds them.
    """
    host, n_rows = cpu_backend(), pairs.n_rows
    graph = as_graph(host, connectivity, "connectivity")
    if (graph.n_rows, graph.n_columns) != (n_rows, n_rows):
        raise ValueError(
            f"Wrong shape for connectivity matrix: it is {graph.n_rows} x {graph.n_columns}, but "
            f"X has {n_rows} rows, so it must be {n_rows} x {n_rows}"
        )
    rows, columns = edge_rows(host, graph), graph.indices
    if (missing := np.isnan(graph.weights)).any():
        at = missing.argmax()
        raise ValueError(f"connectivity has NaN at row {rows[at]}, column {columns[at]}")
    linked = (graph.weights != 0) & (rows != columns)
    if len(zeros := np.flatnonzero(~linked & (rows != columns))):
        lengths = pairs.paired(rows[zeros].astype(np.int64), columns[zeros].astype(np.int64))
        linked[zeros] = pairs.backend.to_host(lengths) == 0
    keys = (np.minimum(rows, columns).astype(np.int64) << 32 | np.maximum(rows, columns))[linked]
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) != 0]
    if len(keys) > MOST_EDGES:
        raise ValueError(f"connectivity has {len(keys):,} edges, but the limit is {MOST_EDGES:,}")
    return Edges(keys >> 32, keys & 0xFFFFFFFF)


def _join_pieces(
    made: np.ndarray,
    pairs: Pairs,
    means: np.ndarray,
    method: str,
    unconstrained: Subtree,
) -> np.ndarray:
    """Finish the tree by the same linkage without the graph, at heights above all that are made.

    Under Ward, each piece's mean is in `means` at its first row.
    """
    n_rows, n_made = pairs.n_rows, len(made)
    children = np.zeros((n_rows - 1, 2), np.int64)
    children[:n_made] = made[:, :2]
    pieces, tops = flatten(children, np.arange(n_rows - 1) < n_made)
    _, first_rows, sizes = np.unique(pieces, return_index=True, return_counts=True)
    if len(sizes) > MOST_PIECES:
        joins = unconstrained(first_rows)
    elif method == "ward":
        joins = merge_by_ward(_all_edges(sizes), sizes, means[first_rows])
    else:
        lengths = _piece_distances(pairs, pieces, sizes, method)
        joins = merge_by_edges(_all_edges(sizes), sizes, lengths, method)
    nodes = np.concatenate([tops[first_rows], np.arange(n_rows + n_made, 2 * n_rows - 1)])
    counts = sizes.tolist()
    for left, right in joins[:, :2].astype(np.int64).tolist():
        counts.append(counts[left] + counts[right])
    floor = np.nextafter(made[:, 2].max(), np.inf) if n_made else 0.0
    heights = np.maximum.accumulate(np.maximum(joins[:, 2], floor))
    ends = np.sort(nodes[joins[:, :2].astype(np.int64)], axis=1)
    return np.vstack([made, np.column_stack([ends, heights, counts[len(sizes) :]])])


def _all_edges(nodes: np.ndarray) -> Edges:
    return Edges(*(np.ascontiguousarray(end, np.int64) for end in np.triu_indices(len(nodes), 1)))


def _piece_distances(
    pairs: Pairs, pieces: np.ndarray, sizes: np.ndarray, method: str
) -> np.ndarray:
    """The linkage between each two pieces, over evenly spaced rows of those that are large."""
    quotas = np.arange(1, PIECE_ROWS + 1)
    quota = np.searchsorted(np.minimum(sizes, quotas[:, None]).sum(axis=1), PIECE_ROWS, "right")
    groups = np.split(np.argsort(pieces, kind="stable"), np.cumsum(sizes)[:-1])
    counts = np.minimum(sizes, quota)
    chosen = [g[np.arange(m) * len(g) // m] for g, m in zip(groups, counts, strict=True)]
    sample, stops, lengths = pairs.among(np.concatenate(chosen)), np.cumsum(counts), []
    fold: np.ufunc = {"single": np.minimum, "complete": np.maximum, "average": np.add}[method]
    for piece, (count, stop) in enumerate(zip(counts[:-1], stops[:-1], strict=True)):
        table = pairs.backend.to_host(sample.table(slice(stop - count, stop), slice(stop, None)))
        found = fold.reduceat(fold.reduce(table, dtype=np.float64), stops[piece:-1] - stop)
        lengths.append(found / (count * counts[piece + 1 :]) if method == "average" else found)
    return np.concatenate(lengths)
