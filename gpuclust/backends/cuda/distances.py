"""Distances by the defining kernel."""

import math

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu, RowList
from gpuclust.backends.cuda.read import read
from gpuclust.backends.records import Array, Metric, NearestTwo, Norm, Points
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


def nearest_two(gpu: Gpu, points: Points, centres: Array) -> NearestTwo:
    dtypes = np.int32, points.dtype, points.dtype
    found = NearestTwo(*(gpu.xp.empty(len(points), dtype) for dtype in dtypes))
    is_few = 2 * math.ceil(len(points) / TILE) <= _scan_blocks(gpu, len(points), centres)
    findings = split_memory(gpu, len(points), centres) if is_few else None
    scan_centres(gpu, points, RowList(), centres, findings, found)
    return found


def _scan_blocks(gpu: Gpu, n_rows: int, centres: Array) -> int:
    return gpu.blocks(math.ceil(n_rows / TILE) * math.ceil(len(centres) / TILE), 1)


def split_memory(gpu: Gpu, n_rows: int, centres: Array) -> Array | None:
    """Room in which few rows can share their centres out among blocks; see ``nearest.cu``."""
    if len(centres) <= TILE:
        return None
    return gpu.xp.empty((_scan_blocks(gpu, n_rows, centres), TILE, 3), centres.dtype)


def scan_centres(
    gpu: Gpu,
    points: Points,
    rows: RowList,
    centres: Array,
    findings: Array | None,
    out: NearestTwo,
    margins: Array | None = None,
) -> None:
    """Fill in the listed rows of `out`: with squares, or with bounds if there are `margins`."""
    variant, blocks = NEAREST.variant(centres.itemsize), _scan_blocks(gpu, len(points), centres)
    job = points, rows, (findings, blocks, len(centres)), (*out, margins)
    gpu.launch(variant, "nearest_two", blocks, *job, Points.of(centres))
    if findings is not None:
        gpu.launch(variant, "merge_parts", gpu.blocks(blocks * TILE // 2), *job)
