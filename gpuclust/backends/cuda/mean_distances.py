"""Mean distances from rows to clusters."""

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.distances import TILE, pair_terms
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.families.mean_distances import RUN, Membership, Visits
from gpuclust.backends.records import Metric, Norm, Points
from gpuclust.host.types import Float64s

__all__ = ["least_mean_distances"]

DEPTH = 16  #: as in ``tiles.cuh``
MEAN_DISTANCES = KernelFile("mean_distances", NORM=tuple(norm.name for norm in Norm))


def least_mean_distances(
    gpu: Gpu, points: Points, metric: Metric, clusters: Membership, visits: Visits
) -> Float64s:
    xp, n, n_groups = gpu.xp, len(visits.rows), len(visits.starts) - 1
    totals, out = xp.zeros(n, np.float64), xp.full(n, np.inf)
    tile_ends = xp.cumsum((xp.diff(visits.starts) + (TILE - 1)) // TILE)
    most_tiles = min(n, n // TILE + n_groups)  # spare blocks leave at once, which saves a sync
    variant = MEAN_DISTANCES.variant(points.dtype.itemsize, metric.norm.name)
    problem = points, metric.finish, float(metric.parameter), clusters, visits, tile_ends, n_groups
    is_resident = metric.norm == Norm.SQUARED and points.n_features <= DEPTH
    name = "least_mean_distances_resident" if is_resident else "least_mean_distances"
    # A member meets each visiting row once at most, and one block's share must be short too.
    visitors = max(min(n, len(points)), TILE * gpu.driver.card.processors)
    terms = visitors * pair_terms(points, metric)
    for span in gpu.spans(len(points), terms, points.dtype.itemsize, multiple=RUN):
        window = span.start, span.stop, totals, out
        gpu.launch(variant, name, most_tiles, *problem, window)
    return out
