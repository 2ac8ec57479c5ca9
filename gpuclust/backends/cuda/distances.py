"""Distances by the defining kernel."""

import math

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.cuda.read import read
from gpuclust.backends.records import Metric, NearestTwo, Norm, Points
from gpuclust.host.types import Floats, Labels

TILE = 64  #: as in ``tiles.cuh``
GATHER_COST = 16  #: a pair whose rows are gathered costs as much as this many pairs of a tile
DISTANCES = KernelFile("distances", NORM=tuple(norm.name for norm in Norm))
NEAREST = KernelFile("nearest")


def pair_terms(points: Points, metric: Metric) -> int:
    """Return what one distance costs, in terms. Its root takes five, and a power thirty."""
    return points.n_features * (30 if metric.norm == Norm.MINKOWSKI else 1) + 5


def _normalised(gpu: Gpu, points: Points, n_others: int) -> Points:
    """Rows are normalised in float64, which is slow on most cards, and each tile would repeat it.

    So they are copied once, unless the copy would be larger than the table of distances.
    """
    if points.norms is None or n_others < max(2 * TILE, points.n_features):
        return points
    return Points.of(read(gpu, points))


def distances(gpu: Gpu, rows: Points, columns: Points, metric: Metric) -> Floats:
    rows, columns = _normalised(gpu, rows, len(columns)), _normalised(gpu, columns, len(rows))
    out = gpu.xp.empty((len(rows), len(columns)), rows.dtype)
    variant = DISTANCES.variant(out.itemsize, metric.norm.name)
    terms, how = len(columns) * pair_terms(rows, metric), (metric.finish, float(metric.parameter))
    for span in gpu.spans(len(rows), terms, out.itemsize, multiple=TILE):
        tiles = math.ceil((span.stop - span.start) / TILE) * math.ceil(len(columns) / TILE)
        gpu.launch(variant, "distances", tiles, rows[span], columns, *how, out[span])
    return out


def own_distances(gpu: Gpu, points: Points, centres: Floats, labels: Labels) -> Floats:
    out = gpu.xp.empty(len(points), points.dtype)
    variant = NEAREST.variant(out.itemsize)
    gpu.launch(variant, "own_distances", gpu.blocks(len(out)), points, centres, labels, out)
    return out


def nearest_two(gpu: Gpu, points: Points, centres: Floats) -> NearestTwo:
    dtypes, variant = (np.int32, points.dtype, points.dtype), NEAREST.variant(centres.itemsize)
    found = NearestTwo(*(gpu.xp.empty(len(points), dtype) for dtype in dtypes))
    for span in gpu.spans(len(points), centres.size, centres.itemsize, multiple=TILE):
        rows, out = points[span], tuple(array[span] for array in found)
        n_tiles = math.ceil(len(rows) / TILE)
        # Few rows would leave most of the card idle, so their centres are shared out in parts.
        parts = max(gpu.blocks(n_tiles * math.ceil(len(centres) / TILE), 1) // n_tiles, 1)
        findings = gpu.xp.empty((len(rows), parts, 3), centres.dtype) if parts > 1 else None
        job = parts, findings, out
        gpu.launch(variant, "nearest_two", n_tiles * parts, rows, Points.of(centres), *job)
        if parts > 1:
            gpu.launch(variant, "merge_parts", gpu.blocks(len(rows)), len(rows), *job)
    return found
