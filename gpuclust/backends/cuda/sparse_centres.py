"""The card's `SparseCentreKernels`. None of them waits for the card."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import THREADS, Gpu
from gpuclust.backends.cuda.sums import Sums
from gpuclust.backends.records import Finish, NearestTwo, SumGrid
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.types import Float64s, Floats, Int32s, Int64s, Labels, Mask

__all__ = ["centre_distances", "move_rows", "nearest_tracker"]

SPARSE_CENTRES = KernelFile("sparse_centres")
TERMS_PER_PAIR = 4  # an entry and a centre cost as much as this many dense float64 terms


class Packed(NamedTuple):
    """The struct of ``sparse_centres.cu``."""

    table: Floats | None
    high: Float64s
    low: Float64s
    k: int


def _launch(gpu: Gpu, like: Floats, name: str, blocks: int, *arguments: object) -> None:
    gpu.launch(SPARSE_CENTRES.variant(like.itemsize), name, blocks, *arguments)


def _entries(points: SparsePoints, part: slice = slice(None)) -> tuple[Int64s, Int32s, Floats, int]:
    start, stop, _ = part.indices(len(points))
    return points.indptr[start:], points.indices, points.values, stop - start


def _spans(gpu: Gpu, points: SparsePoints, k: int) -> list[slice]:
    return gpu.spans(
        len(points), TERMS_PER_PAIR * k * (1 + points.n_entries / max(len(points), 1)), 8
    )


def _pack(gpu: Gpu, centres: Floats, with_table: bool = True) -> Packed:
    xp, (k, d) = gpu.xp, centres.shape
    table = xp.empty((d, k), centres.dtype) if with_table else None
    packed = Packed(table, xp.empty(k, np.float64), xp.empty(k, np.float64), k)
    _launch(gpu, centres, "sum_squares", math.ceil(32 * k / THREADS), centres, d, packed)
    if with_table:
        tiles = math.ceil(k / 32) * math.ceil(d / 32)
        _launch(gpu, centres, "transpose_centres", gpu.blocks(tiles, 1), centres, d, packed)
    return packed


def own_distances(gpu: Gpu, points: SparsePoints, centres: Floats, labels: Labels) -> Floats:
    out, packed = gpu.xp.empty(len(points), points.dtype), _pack(gpu, centres, False)
    arguments = _entries(points), centres, points.n_features, packed, labels, out
    _launch(gpu, centres, "own_distances", gpu.blocks(len(points)), *arguments)
    return out


def nearest_two(gpu: Gpu, points: SparsePoints, centres: Floats) -> NearestTwo:
    xp, n, packed = gpu.xp, len(points), _pack(gpu, centres)
    found = NearestTwo(xp.empty(n, np.int32), xp.empty(n, points.dtype), xp.empty(n, points.dtype))
    lanes = min(32, 1 << (len(centres) - 1).bit_length())
    for part in _spans(gpu, points, len(centres)):
        blocks, outs = gpu.blocks(lanes * (part.stop - part.start)), (out[part] for out in found)
        _launch(gpu, centres, "nearest_two", blocks, _entries(points, part), packed, lanes, *outs)
    return found


def nearest(gpu: Gpu, points: SparsePoints, centres: Floats) -> Labels:
    return nearest_two(gpu, points, centres).labels


class Scan(NamedTuple):
    """The card's `NearestTracker`, which keeps no bounds."""

    gpu: Gpu
    points: SparsePoints

    def nearest(self, centres: Floats, moved: Mask | None) -> Labels:
        return nearest(self.gpu, self.points, centres)


nearest_tracker = Scan


def centre_distances(
    gpu: Gpu, points: SparsePoints, centres: Floats, finish: Finish, by_centre: bool
) -> Floats:
    n, k, packed = len(points), len(centres), _pack(gpu, centres)
    out = gpu.xp.empty((k, n) if by_centre else (n, k), points.dtype)
    steps = (1, n) if by_centre else (k, 1)
    for part in _spans(gpu, points, len(centres)):
        arguments = _entries(points, part), packed, finish, out, part.start, *steps
        blocks = gpu.blocks(len(centres) * (part.stop - part.start))
        _launch(gpu, centres, "centre_distances", blocks, *arguments)
    return out


def exact_sums(
    gpu: Gpu,
    points: SparsePoints,
    weights: Float64s | None,
    labels: Labels,
    n_segments: int,
    grid: SumGrid,
) -> Int64s:
    sums = gpu.xp.zeros(grid.shape(n_segments, points.n_features), np.int64)
    move_rows(gpu, points, weights, None, labels, sums, grid)
    return sums


def move_rows(
    gpu: Gpu,
    points: SparsePoints,
    weights: Float64s | None,
    before: Labels | None,
    after: Labels,
    sums: Int64s,
    grid: SumGrid,
) -> None:
    variant, table = (
        SPARSE_CENTRES.variant(points.dtype.itemsize),
        Sums.over(sums, weights, grid).staged(),
    )
    arguments = _entries(points), points.n_features, before, after, table
    gpu.launch(variant, "move_rows", gpu.blocks(len(points)), *arguments, shared=table.shared_bytes)
