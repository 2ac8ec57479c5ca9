"""Distances by the defining kernel."""

import math

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu, RowList
from gpuclust.backends.records import Array, Metric, NearestTwo, Norm, Points

TILE = 64  #: as in ``tiles.cuh``
DISTANCES = KernelFile("distances", NORM=tuple(norm.name for norm in Norm))
NEAREST = KernelFile("nearest")


def distances(gpu: Gpu, rows: Points, columns: Points, metric: Metric) -> Array:
    out = gpu.xp.empty((len(rows), len(columns)), rows.dtype)
    tiles = math.ceil(len(rows) / TILE) * math.ceil(len(columns) / TILE)
    variant = DISTANCES.variant(out.itemsize, metric.norm.name)
    gpu.launch(
        variant, "distances", tiles, rows, columns, metric.finish, float(metric.parameter), out
    )
    return out


def own_distances(gpu: Gpu, points: Points, centres: Array, labels: Array) -> Array:
    out = gpu.xp.empty(len(points), points.dtype)
    variant = NEAREST.variant(out.itemsize)
    gpu.launch(variant, "own_distances", gpu.blocks(len(out)), points, centres, labels, out)
    return out


def nearest_two(gpu: Gpu, points: Points, centres: Array) -> NearestTwo:
    dtypes = np.int32, points.dtype, points.dtype
    found = NearestTwo(*(gpu.xp.empty(len(points), dtype) for dtype in dtypes))
    scan_centres(gpu, points, RowList(), centres, None, found)
    return found


def scan_centres(
    gpu: Gpu, points: Points, rows: RowList, centres: Array, margins: Array | None, out: NearestTwo
) -> None:
    """Fill in the listed rows of `out`: with squares, or with bounds if there are `margins`."""
    variant, blocks = NEAREST.variant(centres.itemsize), gpu.blocks(len(points), TILE)
    gpu.launch(variant, "nearest_two", blocks, points, rows, Points.of(centres), margins, *out)
