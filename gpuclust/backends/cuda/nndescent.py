"""The kernels of `families.nndescent`. Lists need no locks here; see ``nndescent.cu``."""

import math

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.distances import GATHER_COST
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.cuda.paired import paired_distances
from gpuclust.backends.cuda.quantise import CHUNK, Codes, Rule, quantise
from gpuclust.backends.families.nndescent import EMPTY, REVERSE, ROW, Groups
from gpuclust.backends.neighbors import Neighbors
from gpuclust.backends.quantised import Quantised, Quantiser
from gpuclust.backends.records import Metric, Points
from gpuclust.host.types import Int32s, Int64s

__all__ = ["empty_lists", "encode", "join", "nearest_pivots", "neighborhoods", "ranked"]

NNDESCENT = KernelFile("nndescent")
_VARIANT = NNDESCENT.variant(4)  # codes do not depend on the working precision
SIDE = 16  #: as in ``nndescent.cu``
RANKED_PAIRS = 2**22  # at once


def _codes(coded: Quantised) -> Codes:
    n, length = coded.codes.shape
    return Codes(coded.codes.view(np.int8), coded.terms, n, length // CHUNK, 1)


def empty_lists(gpu: Gpu, n: int, length: int) -> Int64s:
    return gpu.xp.full((n, length), EMPTY, np.int64)


def encode(gpu: Gpu, points: Points, quantiser: Quantiser) -> Quantised:
    rule = Rule.of(gpu, quantiser)
    codes = quantise(gpu, points, rule, Codes.for_rows(gpu, len(points), rule))
    gpu.launch(_VARIANT, "exact_squares", gpu.blocks(32 * len(points)), codes)
    return Quantised(codes.words, codes.terms)


def nearest_pivots(gpu: Gpu, coded: Quantised, cells: Groups, pivots: Int32s) -> Int32s:
    out = gpu.xp.zeros(len(cells.members), np.int32)
    tile_ends = gpu.xp.cumsum((cells.sizes + (SIDE - 1)) // SIDE)
    arguments = _codes(coded), cells, tile_ends, len(tile_ends), pivots, out
    gpu.launch(_VARIANT, "nearest_pivots", gpu.blocks(32 * len(out) // SIDE), *arguments)
    return out


def join(gpu: Gpu, coded: Quantised, groups: Groups, lists: Int64s, are_disjoint: bool) -> None:
    most, length = int(gpu.xp.max(groups.sizes)), lists.shape[1]
    n_strips, pair_terms = math.ceil(most / SIDE), coded.codes.shape[1] / 8 + GATHER_COST * length
    for span in gpu.spans(len(groups.sizes), most * most / 2 * pair_terms):
        some, count = (groups.members, *(part[span] for part in groups[1:])), span.stop - span.start
        arguments = _codes(coded), some, count, n_strips, (lists, length)
        gpu.launch(_VARIANT, "join", gpu.blocks(32 * count * n_strips), *arguments)


def neighborhoods(gpu: Gpu, lists: Int64s, order: Int32s) -> Groups:
    xp, n, length = gpu.xp, len(order), lists.shape[1]
    both = (lists, length), order, n, (empty_lists(gpu, len(lists), REVERSE), REVERSE)
    gpu.launch(_VARIANT, "list_reverse", gpu.blocks(n * length), *both)
    members, (sizes, n_new) = xp.empty(n * (length + REVERSE), np.int32), xp.empty((2, n), np.int64)
    gpu.launch(_VARIANT, "gather_members", gpu.blocks(32 * n), *both, members, sizes, n_new)
    return Groups(members, xp.arange(n) * (length + REVERSE), sizes, n_new)


def ranked(
    gpu: Gpu, points: Points, metric: Metric, lists: Int64s, rows: Int32s, k: int
) -> Neighbors:
    xp, length = gpu.xp, lists.shape[1]
    out = Neighbors(xp.empty((len(rows), k), points.dtype), xp.empty((len(rows), k), np.int32))
    step = max(RANKED_PAIRS // length, 1)
    for part in (slice(at, at + step) for at in range(0, len(rows), step)):
        others = xp.sort(lists[rows[part]] >> 1 & ROW, axis=1)
        own = xp.repeat(rows[part].astype(np.int64), length)
        values = paired_distances(gpu, points, own, others.reshape(-1), metric).reshape(-1, length)
        # Distances order as their bits do, and CuPy would flush the subnormal ones.
        best = xp.argsort(values.view(f"i{values.itemsize}"), axis=1, kind="stable")[:, :k]
        out.distances[part] = xp.take_along_axis(values, best, axis=1)
        out.indices[part] = xp.take_along_axis(others, best, axis=1).astype(np.int32)
    return out
