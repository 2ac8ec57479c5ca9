"""Mean distances from rows to clusters."""

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.distances import TILE
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.families.mean_distances import Membership, Visits
from gpuclust.backends.records import Metric, Norm, Points
from gpuclust.host.types import Float64s

__all__ = ["least_mean_distances"]

MEAN_DISTANCES = KernelFile("mean_distances", NORM=tuple(norm.name for norm in Norm))


def least_mean_distances(
    gpu: Gpu, points: Points, metric: Metric, clusters: Membership, visits: Visits
) -> Float64s:
    xp, n, n_groups = gpu.xp, len(visits.rows), len(visits.starts) - 1
    out = xp.empty(n, np.float64)
    tile_ends = xp.cumsum((xp.diff(visits.starts) + (TILE - 1)) // TILE)
    most_tiles = min(n, n // TILE + n_groups)  # spare blocks leave at once, which saves a sync
    variant = MEAN_DISTANCES.variant(points.dtype.itemsize, metric.norm.name)
    arguments = (
        points,
        metric.finish,
        float(metric.parameter),
        clusters,
        visits,
        tile_ends,
        n_groups,
    )
    gpu.launch(variant, "least_mean_distances", most_tiles, *arguments, out)
    return out
