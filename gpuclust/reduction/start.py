"""Where UMAP's layout starts: near the graph's leading eigenvectors.

Distances to a few pivots give the rows rough coordinates, which also say where the pieces of a
graph lie. Random walks then smooth them into the slow eigenvectors. An eigensolver would take
longer than the layout, and LAPACK's rounding would give another map on another machine.
"""

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.blocks import padded_width
from gpuclust.backends.records import FLOAT64, Graph, Metric, Points
from gpuclust.graphs.sparse import edge_rows
from gpuclust.host.types import Float32s, Float64s
from gpuclust.reduction.layout import degrees
from gpuclust.rows.features import AnyPoints, take_rows

SIDE = 10.0  #: of the cube in which a layout starts
SPARE_PIVOTS = 6  # beyond one for each component, so that the leading directions are among them
#: The walk gains sixty times on eigenvalues below the cutoff. A longer one gave no better maps.
WALK_STEPS, CUTOFF = 24, 0.98
POWER_STEPS = 30  # directions that these cannot tell apart are about equally good


def spectral_start(
    backend: Backend,
    points: AnyPoints,
    metric: Metric,
    graph: Graph,
    n_components: int,
    rng: np.random.Generator,
) -> Float32s:
    """Return positions that are smooth along the edges, and spread evenly over each axis."""
    xp, n, width = backend.xp, len(points), padded_width(n_components + SPARE_PIVOTS)
    pivots = backend.to_device((rng.random(width) * n).astype(np.int64))
    block = backend.distances(points, take_rows(backend, points, pivots), metric)
    block = backend.read(Points(block, FLOAT64))
    block /= float(block.max()) or 1.0
    block = _principal_components(backend, _smoothed(backend, graph, block), n_components)
    start, ranks = xp.empty((n, n_components), np.float32), (xp.arange(n) + 0.5) * (SIDE / n)
    for c in range(n_components):  # ranks, so that a far piece does not squash the rest
        start[xp.argsort(block[:, c], kind="stable"), c] = ranks.astype(np.float32)
    return start


def _smoothed(backend: Backend, graph: Graph, block: Float64s) -> Float64s:
    """Apply a Chebyshev polynomial of the random walk, which damps eigenvalues below `CUTOFF`."""
    scales = 2 / CUTOFF / degrees(backend, graph)
    walk = graph._replace(weights=graph.weights * scales[edge_rows(backend, graph)])
    last, minus = backend.block_memory(*block.shape), backend.xp.full(block.shape[1], -1.0)
    backend.sparse_product(walk, block, last)
    last *= 0.5
    for _ in range(WALK_STEPS):
        backend.sparse_product(walk, block, last, last, minus)
        block, last = last, block
    return block


def _principal_components(backend: Backend, block: Float64s, count: int) -> Float64s:
    """Return the leading ones of the block, without the mean of each row and of each column."""
    n, width = block.shape
    means = backend.block_gram([backend.xp.full((n, 4), 1 / n)], block)[0]
    block = block - means
    gram = backend.to_host(backend.block_gram([block], block))
    directions = np.zeros((width, padded_width(count)))
    directions[:, :count] = _leading_eigenvectors(gram, count).T
    out = backend.block_memory(n, directions.shape[1])
    backend.block_update([block], backend.to_device(directions), [out])
    return out


def _leading_eigenvectors(gram: Float64s, count: int) -> Float64s:
    """Return `count` rows, orthogonal to the constant vector, by power iteration."""
    width = len(gram)
    found = np.full((1, width), 1 / np.sqrt(width))
    for vector in np.eye(count, width):
        for _ in range(POWER_STEPS):
            vector = _product(gram, vector)
            vector -= _product(found.T, _product(found, vector))
            vector /= np.sqrt(_product(vector, vector)) or 1.0
        found = np.vstack([found, vector])
    return found[1:]


def _product(matrix: Float64s, vector: Float64s) -> Float64s:
    """``matrix @ vector``, added in an order that no library chooses."""
    return np.cumsum(matrix * vector, axis=-1)[..., -1]
