"""Nearest clusters among many features, where boxes do not prune but the neighbour screen does."""

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.linkage import Clusters, Link, Rule
from gpuclust.backends.records import Points
from gpuclust.host.threads import gather
from gpuclust.host.types import Floats, Indices, Int32s, Integers
from gpuclust.neighbors.distances import SQUARED
from gpuclust.rows.random import row_uniforms


def random_tags(backend: Backend, n_clusters: int) -> Int32s:
    """Return the tags that break Ward's ties. Without them, tied clusters would all pick one."""
    draws = row_uniforms(backend.xp, 0, 0, n_clusters)
    return backend.xp.argsort(draws, kind="stable").astype(np.int32)


def nearest_clusters(
    backend: Backend, clusters: Clusters, rule: Rule, tags: Int32s, queries: Indices
) -> tuple[Integers, Floats]:
    """Return each listed cluster's nearest other, and the pair's value."""
    xp, d = backend.xp, clusters.centres.shape[1]
    alive = xp.flatnonzero(clusters.sizes > 0)
    if rule.link == Link.WARD:
        centres = clusters.centres if len(alive) == len(tags) else gather(clusters.centres, alive)
        values, found = backend.search_index(Points.of(centres), SQUARED).nearest_other(
            xp.searchsorted(alive, queries), sizes=clusters.sizes[alive], tags=tags[alive]
        )
        return alive[found], values
    # The root of a candidate's spread is one more feature, which is 0 in queries.
    candidates, asking = xp.zeros((len(alive), d + 1)), xp.zeros((len(queries), d + 1))
    candidates[:, :d], asking[:, :d] = clusters.centres[alive], clusters.centres[queries]
    candidates[:, d] = xp.sqrt(clusters.spreads[alive])
    index = backend.search_index(Points.of(candidates), SQUARED)
    values, found = index.neighbors(Points.of(asking), 2)
    is_self = alive[found[:, 0]] == queries
    partners = alive[xp.where(is_self, found[:, 1], found[:, 0])]
    return partners, xp.where(is_self, values[:, 1], values[:, 0]) + clusters.spreads[queries]
