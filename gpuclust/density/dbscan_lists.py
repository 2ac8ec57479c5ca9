"""DBSCAN of wide rows, through the neighbour search, whose screen beats a tree that cannot prune.

Each row lists up to ``min_samples - 1`` others within `eps`. A row whose list is full is core, and
any other has listed everything in its reach. (Light rows need longer lists.) The lists link most
core rows, and searches for a core row of another set, as in Borůvka's algorithm, find the rest.
"""

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.families.radius import UNLIMITED
from gpuclust.backends.neighbors import Query, tree_is_cheaper
from gpuclust.backends.records import Graph, Metric, Norm, Points
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.density.dbscan_weights import Density
from gpuclust.graphs.linking import core_roots
from gpuclust.host.types import Float64s, Floats, Int32s, Mask
from gpuclust.rows.features import AnyPoints, widened
from gpuclust.rows.random import row_uniforms

LONGEST_LIST = 100  # longer ones cost more time and memory than the screen saves
SAMPLED_ROWS, SAMPLED_COLUMNS = 64, 2048
LEAF_ROWS = 16
SCREEN_GAIN = 8  # the screen passes this many rows while the tree measures one


def _list_length(density: Density) -> int:
    """Return how many others surely make a row core."""
    lightest = 1 if density.weights is None else int(density.weights.min())
    return max((density.least - 1) // lightest, 1) if lightest > 0 else UNLIMITED


def lists_are_cheaper(
    backend: Backend, points: AnyPoints, metric: Metric, eps: float, density: Density
) -> bool:
    """Whether the tree would measure many rows for each, judging by a sample.

    It stops once a row has enough. Its boxes are cut along one wide feature a level, and on those
    features they rule out about the rows that lie beyond twice `eps`.
    """
    n, d, k = len(points), points.n_features, _list_length(density)
    if k >= min(LONGEST_LIST, n) or n < LEAF_ROWS:
        return False
    if isinstance(points, SparsePoints):  # those have no tree
        return True
    if metric.norm != Norm.SQUARED or tree_is_cheaper(n, d):
        return False
    drawn = (row_uniforms(backend.xp, 0, 0, SAMPLED_ROWS + SAMPLED_COLUMNS) * n).astype(np.int64)
    sample = backend.to_host(backend.read(points[drawn]))
    widest = np.argsort(-sample.var(axis=0, dtype=np.float64))[: (n // LEAF_ROWS).bit_length()]
    until_enough = k / np.maximum(_shares_within(sample, metric, eps), k / n)
    unpruned = n * _shares_within(sample[:, widest], metric, 2 * eps)
    return bool(SCREEN_GAIN * np.minimum(until_enough, unpruned).mean() > n)


def _shares_within(sample: Floats, metric: Metric, radius: float) -> Float64s:
    """Return, for each of the first rows, the share of the others that lie within the radius."""
    rows, columns = Points.of(sample[:SAMPLED_ROWS]), Points.of(sample[SAMPLED_ROWS:])
    return (cpu_backend().distances(rows, columns, metric) <= np.float64(radius)).mean(axis=1)


def listed_roots(
    backend: Backend, points: AnyPoints, metric: Metric, eps: float, density: Density
) -> tuple[Int32s, Mask]:
    """Return the lowest core row of each row's cluster, or `NO_LABEL`, and which rows are core."""
    xp, n, k, points = backend.xp, len(points), _list_length(density), widened(backend, points)
    own = xp.arange(n, dtype=np.int32)[:, None]
    distances, listed = backend.search_index(points, metric).search(
        Query(k, limits=xp.full(n, eps))
    )
    is_listed = (distances <= eps) & (listed >= 0) & (listed < n)
    listed = xp.where(is_listed, listed, own)
    weights = (
        xp.ones(n, np.int64) if density.weights is None else backend.to_device(density.weights)
    )
    is_core = weights + xp.sum(weights[listed] * is_listed, axis=1) >= density.least
    del distances, is_listed
    links = xp.where(is_core[:, None] & is_core[listed], listed, own).reshape(-1)
    indptr = xp.arange(n + 1, dtype=np.int64) * k
    roots = backend.component_roots(Graph(indptr, links, xp.empty(0), n))
    roots = core_roots(backend, points, metric, eps, is_core, roots)
    return xp.minimum(roots, xp.min(roots[listed], axis=1)), is_core
