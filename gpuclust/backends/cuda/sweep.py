"""Searching with the tensor-core screen; ``cuda_kernels/sweep.cu`` has the test that it applies."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.backends.bounds import margins
from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import BLOCKS_PER_PROCESSOR, Gpu
from gpuclust.backends.cuda.read import read
from gpuclust.backends.cuda.screen import SIDE, Frame, Packed
from gpuclust.backends.neighbors import Neighbors, Query, SearchIndex, scattering_stride
from gpuclust.backends.records import Array, Points

SWEEP = KernelFile("sweep")

#: Each range of columns ends this many times further on than the last. In a scattered order it then
#: holds about ``(GROWTH - 1) · k`` rows that beat the k-th best of those before it.
GROWTH = 4
CANDIDATE_BYTES = 128 * 2**20


class Screen(NamedTuple):
    frame: Frame
    columns: Packed  #: in a scattered order, so that every range is a fair sample
    rows: Array  #: int32: the row behind each column
    places: Array  #: int64: the column of each row
    ratio: Array

    @classmethod
    def of(cls, gpu: Gpu, points: Points) -> "Screen":
        xp, n = gpu.xp, len(points)
        frame = Frame.around(gpu, read(gpu, points[:: math.ceil(n / 64)]))
        ratio, rows = (
            xp.zeros(1, np.float64),
            xp.arange(n, dtype=np.int64) * scattering_stride(n) % n,
        )
        packed = frame.pack(gpu, points, Packed.empty(gpu, *points.data.shape), ratio)
        columns = packed._replace(halves=packed.halves[rows], rounding=packed.rounding[rows])
        places = xp.empty(n, np.int64)
        places[rows] = xp.arange(n, dtype=np.int64)
        return cls(frame, columns, rows.astype(np.int32), places, ratio)


def _ranges(n_columns: int, k: int) -> Iterator[tuple[int, int]]:
    start, stop = 0, 32 * (k // 16 + 1)
    while start < n_columns:
        yield start, min(stop, n_columns)
        start, stop = stop, stop * GROWTH


def sweep(gpu: Gpu, index: SearchIndex, screen: Screen, query: Query, out: Neighbors) -> Array:
    """Fill in `out`, but for the answers that it returns: their candidates were too many."""
    xp, points, asking, (m, k) = gpu.xp, index.points, index.asking(query), out.indices.shape
    own, variant = query.queries is None, SWEEP.variant(points.dtype.itemsize)
    rows = xp.arange(m, dtype=np.int64) if query.rows is None else query.rows
    if own:
        queries, packed_rows = screen.columns, screen.places[rows]
    else:
        queries = screen.frame.pack(gpu, asking, Packed.empty(gpu, *asking.data.shape))
        packed_rows = rows
    shares, most_share = None, 0.0
    if query.sizes is not None:
        sizes = query.sizes[screen.rows]
        shares = 0.5 / xp.where(sizes > 0, sizes, math.inf)
        shares, most_share = shares.astype(np.float32), float(shares.max())
    bounds = gpu.driver.to_device(margins(points.dtype, points.n_features))
    how = screen.rows, shares, screen.ratio, bounds
    rules = query.labels, query.tags, query.sizes
    scales = index.metric.finish, screen.frame.scale, most_share

    out.indices.fill(-1)
    out.distances[:] = math.inf if query.limits is None else query.limits[:, None]
    capacity = 3 * GROWTH * k + 64
    size = min(m, max(SIDE, CANDIDATE_BYTES // (4 * capacity) // SIDE * SIDE))
    counts, tests = xp.zeros(m, np.int32), xp.empty((size, 2), np.float32)
    candidates = xp.empty((size, capacity), np.int32)
    for first in range(0, m, size):
        part, count = slice(first, first + size), min(size, m - first)
        batch = rows[part], packed_rows[part], tests, counts[part], candidates, count, capacity, own
        lists = out.distances[part], out.indices[part], k
        ranking = asking, points, queries, how, batch, rules, *scales, *lists
        gpu.launch(variant, "rank_candidates", gpu.blocks(32 * count), *ranking)
        down = math.ceil(count / SIDE)
        for start, stop in _ranges(len(points), k):
            # Few queries share the columns out among more blocks, to fill the card.
            wanted = math.ceil(BLOCKS_PER_PROCESSOR * gpu.driver.card.processors / down)
            segment = math.ceil((stop - start) / wanted / SIDE) * SIDE
            blocks = down * math.ceil((stop - start) / segment)
            listing = queries, screen.columns, how, batch, rules, start, stop, segment
            gpu.launch(variant, "list_candidates", blocks, *listing)
            gpu.launch(variant, "rank_candidates", gpu.blocks(32 * count), *ranking)
    if k == 1:
        out.distances[out.indices < 0] = math.inf
    return xp.flatnonzero(counts > capacity)
