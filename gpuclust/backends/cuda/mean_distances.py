"""Mean distances from rows to clusters."""

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.distances import TILE, pair_terms
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.families.mean_distances import RUN, RowsByCluster
from gpuclust.backends.records import Metric, Norm, Points
from gpuclust.host.types import Float64s

__all__ = ["mean_distances"]

DEPTH = 16  #: as in ``tiles.cuh``
MEAN_DISTANCES = KernelFile("mean_distances", NORM=tuple(norm.name for norm in Norm))


def mean_distances(
    gpu: Gpu, points: Points, metric: Metric, members: RowsByCluster, visitors: RowsByCluster
) -> Float64s:
    xp, n, k = gpu.xp, len(visitors.rows), len(visitors.starts) - 1
    out = xp.zeros(n, np.float64)
    tile_ends = xp.cumsum((xp.diff(visitors.starts) + (TILE - 1)) // TILE)
    most_tiles = min(n, n // TILE + k)  # spare blocks leave at once, which saves a sync
    variant = MEAN_DISTANCES.variant(points.dtype.itemsize, metric.norm.name)
    problem = points, metric.finish, float(metric.parameter), members, visitors, tile_ends, k
    is_resident = metric.norm == Norm.SQUARED and points.n_features <= DEPTH
    name = "mean_distances_resident" if is_resident else "mean_distances"
    # A member meets each visiting row once at most, and one block's share must be short too.
    most_rows = max(min(n, len(points)), TILE * gpu.driver.card.processors)
    terms = most_rows * pair_terms(points, metric)
    for span in gpu.spans(len(points), terms, points.dtype.itemsize, multiple=RUN):
        window = span.start, span.stop, out
        gpu.launch(variant, name, most_tiles, *problem, window)
    return out
