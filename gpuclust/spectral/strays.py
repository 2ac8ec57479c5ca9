"""Keeping stray rows from taking the clusters.

A few rows that hardly touch the rest are the cheapest cut of any graph, so they take an eigenvector
and a cluster. The cure is regularisation: a floor under the affinities. It is a large part of a
stray group's links and a small part of a real group's, so it makes only the stray cut expensive.
It also hides where a stray belongs, so strays then take their labels from the input.
"""

import dataclasses
import math

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.graphs.sparse import components, keep_edges
from gpuclust.host.types import Float64s, Labels, Mask
from gpuclust.spectral.affinity import Affinity, Input, dense_affinity, sparse_affinity
from gpuclust.spectral.geometry import Geometry
from gpuclust.spectral.predict import most_similar
from gpuclust.spectral.slabs import Slabs

#: The floors that are tried in turn, as shares of the mean affinity. Higher ones blur shapes.
FLOORS = (1e-3, 1e-2, 1e-1)


def is_stray_group(backend: Backend, labels: Labels, k: int) -> Mask:
    """Return, for each label, whether it is in use but has fewer than ``√(n / k) / 2`` rows.

    That is 7 rows if the k clusters average 200, and 50 if they average 10,000.
    """
    sizes = backend.xp.bincount(labels)
    return (sizes > 0) & (sizes < math.sqrt(len(labels) / k) / 2)


def strong_components(affinity: Affinity, share: float) -> Labels:
    """Return the components of the edges above that `share` of a heavy edge.

    A heavy edge is the heaviest, or the mean degree if that is less.
    """
    backend, xp, slabs = affinity.backend, affinity.backend.xp, affinity.slabs
    mean_degree = float(backend.exact_total(affinity.degrees, None) / len(affinity.degrees))
    if slabs is None:
        graph = affinity.graph
        least = share * min(mean_degree, float(graph.weights.max()))
        return components(backend, keep_edges(backend, graph, graph.weights > least))[1]
    least = share * min(mean_degree, max(float(slab.max()) for _, slab in slabs))

    def columns(chosen: slice) -> Float64s:
        slab = slabs.columns(chosen)
        return xp.where(slab > least, slab, 0.0)

    return dense_affinity(Slabs(backend, slabs.n, columns)).components


def with_floor(affinity: Affinity, share: float, fills_zeros: bool) -> Affinity:
    """Return `affinity` without loops, and with no edge below that `share` of the mean edge.

    With `fills_zeros`, every pair of rows of a dense affinity counts as an edge.
    """
    backend, xp, slabs = affinity.backend, affinity.backend.xp, affinity.slabs
    total = share * float(backend.exact_total(affinity.degrees, None))
    if slabs is None:
        graph = affinity.graph
        floor = total / max(len(graph.weights), 1)
        raised = sparse_affinity(backend, graph._replace(weights=xp.maximum(graph.weights, floor)))
    else:
        counts = (slab.size if fills_zeros else xp.count_nonzero(slab) for _, slab in slabs)
        floor, plain_columns = total / max(int(sum(counts)), 1), slabs.columns

        def columns(chosen: slice) -> Float64s:
            slab = plain_columns(chosen)
            return xp.maximum(slab, floor if fills_zeros else (slab > 0) * floor)

        raised = dense_affinity(Slabs(backend, slabs.n, columns))
    return dataclasses.replace(raised, loops=xp.zeros_like(raised.loops))


def join_nearest(geometry: Geometry, labels: Labels, is_stray: Mask, linked: Labels) -> Labels:
    """Give each stray row the label of the nearest other row, if both are of one `linked` part."""
    xp = geometry.backend.xp
    strays, sources = xp.flatnonzero(is_stray), xp.arange(len(labels))
    nearest = geometry.nearest_outside(strays, is_stray.astype(np.int32)).indices
    sources[strays] = xp.where(linked[nearest] == linked[strays], nearest, strays)
    return labels[sources]


def join_most_similar(backend: Backend, affinity: Input, labels: Labels, is_stray: Mask) -> Labels:
    """Give each stray row the label of the other rows with which it has the most affinity."""
    found = most_similar(backend, affinity, backend.xp.where(is_stray, -1, labels))
    return backend.xp.where(is_stray & (found >= 0), found, labels)
