"""Nearest clusters among many features, where boxes do not prune but the neighbour screen does."""

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.linkage import Clusters, Link, Rule
from gpuclust.backends.records import Points
from gpuclust.host.types import Floats, Indices, Integers
from gpuclust.neighbors.distances import SQUARED
from gpuclust.rows.random import row_uniforms


def nearest_clusters(
    backend: Backend, clusters: Clusters, rule: Rule, queries: Indices
) -> tuple[Integers, Floats]:
    """Return each listed cluster's nearest other, and the pair's value."""
    search = _by_ward if rule.link == Link.WARD else _by_mean_square
    return search(backend, clusters, queries)


def _by_ward(backend: Backend, clusters: Clusters, queries: Indices) -> tuple[Integers, Floats]:
    xp, sizes = backend.xp, clusters.sizes
    tags = xp.argsort(row_uniforms(xp, 0, 0, len(sizes)), kind="stable").astype(np.int32)
    index = backend.search_index(Points.of(clusters.centres), SQUARED)
    values, partners = index.nearest_other(queries, sizes=sizes, tags=tags)
    return partners, values


def _by_mean_square(
    backend: Backend, clusters: Clusters, queries: Indices
) -> tuple[Integers, Floats]:
    """The root of a candidate's spread is one more feature, which is 0 in queries."""
    xp, d = backend.xp, clusters.centres.shape[1]
    alive = xp.flatnonzero(clusters.sizes > 0)
    candidates, asking = xp.zeros((len(alive), d + 1)), xp.zeros((len(queries), d + 1))
    candidates[:, :d], asking[:, :d] = clusters.centres[alive], clusters.centres[queries]
    candidates[:, d] = xp.sqrt(clusters.spreads[alive])
    index = backend.search_index(Points.of(candidates), SQUARED)
    values, found = index.neighbors(Points.of(asking), 2)
    is_self = alive[found[:, 0]] == queries
    partners = alive[xp.where(is_self, found[:, 1], found[:, 0])]
    return partners, xp.where(is_self, values[:, 1], values[:, 0]) + clusters.spreads[queries]
