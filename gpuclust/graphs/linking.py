"""The connected components of the rows within a radius of each other, found without the edges."""

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.radius import NO_LABEL
from gpuclust.backends.neighbors import SearchIndex
from gpuclust.backends.records import Metric
from gpuclust.graphs.sparse import from_edges
from gpuclust.host.types import Int32s, Mask
from gpuclust.rows.features import AnyPoints, take_rows

THINNING = 16  #: a sample has one in this many rows of the next


def core_roots(
    backend: Backend, points: AnyPoints, metric: Metric, eps: float, is_core: Mask, known: Int32s
) -> Int32s:
    """Return what `RadiusIndex.roots` does, given such roots for some `known` links."""
    xp, roots = backend.xp, backend.xp.full(len(points), NO_LABEL, np.int32)
    if len(core := xp.flatnonzero(is_core)):
        rows = points if len(core) == len(points) else take_rows(backend, points, core)
        index, places = backend.search_index(rows, metric), xp.cumsum(is_core, dtype=np.int32) - 1
        roots[core] = core[_joined(backend, index, places[known[core]], eps)].astype(np.int32)
    return roots


def _joined(backend: Backend, index: SearchIndex, roots: Int32s, eps: float) -> Int32s:
    """Join sets until no two are within `eps`. A row that finds no other set never will.

    Samples of the rows go first, so that two sets with many links are not searched for all.
    """
    xp, n = backend.xp, len(roots)
    is_open, step = xp.ones(n, bool), THINNING**2
    while True:
        largest = xp.argmax(xp.bincount(roots))  # it would search most; others will come to it
        if not len(rows := xp.flatnonzero(is_open & (roots != largest))):
            return roots
        rows, step = rows[::step], max(step // THINNING, 1)
        partners = index.nearest_other(rows, roots, limits=xp.full(len(rows), eps)).indices
        is_open[rows] = has_partner = partners >= 0
        ends = roots[rows[has_partner]], roots[partners[has_partner]]
        links = from_edges(backend, *ends, xp.ones(len(ends[0])), (n, n))
        roots = backend.component_roots(links)[roots]
