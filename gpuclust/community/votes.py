"""Communities for rows that the fit did not see: each joins the one that it is tied to most."""

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.multigrid import multigrid_kernels
from gpuclust.backends.neighbors import Neighbors
from gpuclust.backends.records import FLOAT64, Graph, Points
from gpuclust.graphs.knn_graph import neighbor_graph
from gpuclust.graphs.sparse import edge_rows, keep_edges
from gpuclust.host.types import Labels


def vote_of_neighbors(backend: Backend, found: Neighbors, labels: Labels) -> Labels:
    """Return the commonest label among each row's neighbours, or that of one equal to it."""
    ones = backend.xp.ones(found.indices.shape, np.float64)
    winners = vote(backend, neighbor_graph(backend, found, len(labels), ones), labels)
    is_copy = backend.read(Points(found.distances[:, :1], FLOAT64))[:, 0] == 0
    return backend.xp.where(is_copy, labels[found.indices[:, 0]], winners)


def vote(backend: Backend, ties: Graph, labels: Labels) -> Labels:
    """Return the label whose columns weigh most in each row. Of equal ones, the lowest wins."""
    xp, n = backend.xp, len(labels)
    ties = keep_edges(backend, ties, ties.weights > 0)
    if len(untied := xp.flatnonzero(xp.diff(ties.indptr) == 0)):
        raise ValueError(f"row {int(untied[0])} of X has no affinity with any row of the fit")
    members = Graph(xp.arange(n + 1, dtype=np.int64), labels, xp.ones(n), int(labels.max()) + 1)
    totals = multigrid_kernels(backend).multiply(ties, members)
    rows, columns = (
        part.astype(np.float64) for part in (edge_rows(backend, totals), totals.indices)
    )
    order = xp.lexsort(xp.stack([columns, -totals.weights, rows]))
    return totals.indices[order[totals.indptr[:-1]]]
