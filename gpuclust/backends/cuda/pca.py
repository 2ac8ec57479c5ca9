"""The card's `PcaKernels`."""

import math

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.cuda.sums import Sums
from gpuclust.backends.families.pca import BLOCK, AffineMap
from gpuclust.backends.records import Points, SumGrid
from gpuclust.host.types import Floats, Int64s

__all__ = ["project", "scatter"]

TILE = 64  #: as in ``tiles.cuh``
PCA = KernelFile("pca")


def scatter(gpu: Gpu, points: Points, origin: Floats, grid: SumGrid) -> Int64s:
    d, itemsize = points.n_features, points.dtype.itemsize
    table = gpu.xp.zeros(grid.shape(d + 1, d), np.int64)
    side, sums = math.ceil((d + 1) / TILE), Sums.over(table, None, grid)
    for rows in gpu.spans(len(points), (side * TILE) ** 2 / 2, itemsize, multiple=BLOCK):
        blocks = side * side * math.ceil((rows.stop - rows.start) / BLOCK)
        gpu.launch(PCA.variant(itemsize), "scatter", blocks, points[rows], origin, sums)
    return table


def project(gpu: Gpu, points: Points, mapping: AffineMap) -> Floats:
    (d, k), itemsize = mapping.matrix.shape, points.dtype.itemsize
    out, across = gpu.xp.empty((len(points), k), points.dtype), math.ceil(k / TILE)
    for rows in gpu.spans(len(points), d * across * TILE, itemsize):
        blocks = across * math.ceil((rows.stop - rows.start) / TILE)
        gpu.launch(PCA.variant(itemsize), "project", blocks, points[rows], *mapping, k, out[rows])
    return out
