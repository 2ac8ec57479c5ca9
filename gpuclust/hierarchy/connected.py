"""Linkage under a connectivity graph: only clusters that share an edge may merge.

Here Ward's and average linkage depend on the order of the merges, so they cannot merge in rounds.
The back end measures the edges, and one loop on the host merges along them (`edge_merges` and
`ward_merges`). Once no allowed merge is left, `components` joins what remains.
"""

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.families.linkage import Link
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.graphs.merges import linkage_matrix
from gpuclust.graphs.sparse import Matrix, as_graph, edge_rows
from gpuclust.hierarchy.components import member_joins, ward_joins
from gpuclust.hierarchy.cut import flatten
from gpuclust.hierarchy.edge_merges import Edges, merge_by_edges
from gpuclust.hierarchy.pairs import Pairs, pairs_of
from gpuclust.hierarchy.ward_merges import merge_by_ward
from gpuclust.host.types import Float64s, Numbers

MOST_EDGES = 2**30 - 1  #: both ends of every edge are numbered in int32


def connected_linkage(
    backend: Backend, data: Points | Numbers, link: Link, metric: Metric | None, graph: Matrix
) -> tuple[Float64s, int]:
    """Return the linkage matrix and the graph's number of connected components.

    The matrix is in the order of the merges, so under Ward its heights may fall.
    `data` is `Points`, or with ``metric=None`` a checked square or condensed distance matrix.
    """
    pairs = pairs_of(backend, data, metric)
    n, edges = pairs.n_rows, allowed_edges(graph, pairs)
    if link != Link.WARD:
        lengths = backend.to_host(pairs.paired(*edges)) if len(edges.first) else np.empty(0)
        made = merge_by_edges(edges, n, lengths, link)
    elif isinstance(data, Points):
        means = backend.to_host(backend.read(Points(data.data, FLOAT64, data.norms)))
        made = merge_by_ward(edges, means)
    else:
        raise ValueError("Ward's linkage under connectivity needs features, not distances")
    if len(made) == n - 1:
        return made, 1

    children = np.zeros((n - 1, 2), np.int64)
    children[: len(made)] = made[:, :2]
    labels, tops = flatten(children, np.arange(n - 1) < len(made))
    _, first_rows, sizes = np.unique(labels, return_index=True, return_counts=True)
    if link == Link.WARD:
        joins = linkage_matrix(ward_joins(backend, means[first_rows], sizes), sizes)
    else:
        joins = linkage_matrix(member_joins(backend, data, labels, link, metric), sizes)
    nodes = np.concatenate([tops[first_rows], np.arange(n + len(made), 2 * n - 1)])
    joins[:, :2] = np.sort(nodes[joins[:, :2].astype(np.int64)], axis=1)
    if len(made):  # so that a cut by height, too, joins components last
        joins[:, 2] = np.maximum(joins[:, 2], np.nextafter(made[:, 2].max(), np.inf))
    return np.vstack([made, joins]), len(sizes)


def allowed_edges(connectivity: Matrix, pairs: Pairs) -> Edges:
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
