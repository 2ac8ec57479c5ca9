"""Mean distances from rows to clusters. The visiting rows are in lanes, so each adds its own sums.

With few features the square roots are the limit, and with many, the defining kernel.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.distances import Measure
from gpuclust.backends.cpu.microkernels import arc
from gpuclust.backends.cpu.read import N_FEATURES, read_listed, source_of
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.cpu.tiles import PANEL, panel_norms, panel_offsets
from gpuclust.backends.families.mean_distances import RUN, SLOTS, RowsByCluster
from gpuclust.backends.records import Finish, Metric, Norm, Points
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, scratch
from gpuclust.host.types import Float64s, Floats, Int64s

BATCH = 512  # visiting rows that share one reading of the members
MEMBER_BYTES = 64 * 1024  # of members read at once


class _Scratch(NamedTuple):
    tiles: Floats  #: a batch of visiting rows, in lanes
    members: Floats
    slots: Floats
    panel: Floats
    totals: Float64s  #: each visiting row's sum over one cluster


def mean_distances(
    points: Points, metric: Metric, members: RowsByCluster, visitors: RowsByCluster
) -> Float64s:
    out, d = np.empty(len(visitors.rows)), points.n_features
    lanes, row_bytes = simd.WIDE // points.dtype.itemsize, d * points.dtype.itemsize
    batch = lanes * max(1, min(BATCH, 8 * MEMBER_BYTES // row_bytes) // lanes)
    held = PANEL * max(4, min(RUN, MEMBER_BYTES // row_bytes) // PANEL)
    arguments = source_of(points), Measure.of(metric), members, visitors

    def worker(chunks: Chunks) -> None:
        sizes = batch * d, held * d, batch * SLOTS, PANEL * lanes
        room = _Scratch._make([*(scratch(size, points.dtype) for size in sizes), np.zeros(batch)])
        for start, stop in chunks:
            _mean_distances(start, stop, *arguments, room, out)

    mean_size = float(np.diff(visitors.starts) @ np.diff(members.starts)) / max(len(out), 1)
    pair_cost = 0.3 + d * (30 if metric.norm == Norm.MINKOWSKI else 1) / 32
    parallel(
        worker, len(out), mean_size * pair_cost + d, multiple=min(batch, 256), stage="silhouette"
    )
    return out


@helper
def _add_members(
    tile: Pointer,
    rows: Pointer,
    count: int,
    done: int,
    d: int,
    how: Measure,
    panel: Pointer,
    slots: Pointer,
) -> None:
    """Add the distances to `count` members to the slots, after `done` others of the same run."""
    (norm, finish, p), lanes = how, simd.wide_lanes(tile)
    for i in range(0, count, PANEL):
        panel_norms(tile, rows, panel_offsets(i, count, d), d, norm, p, panel)
        four = simd.fill(simd.load_wide(panel, 0), 0)
        for j in range(min(PANEL, count - i)):
            norms = simd.load_wide(panel, j * lanes)
            norms = arc(norms) if finish == Finish.ARC else norms
            four = four + (simd.sqrt(norms) if finish == Finish.ROOT else norms)
        number = (done + i) // PANEL
        at = (number & (SLOTS - 1)) * lanes
        simd.store(slots, at, four if number < SLOTS else simd.load_wide(slots, at) + four)


@helper
def _add_run(slots: Pointer, count: int, totals: Pointer) -> None:
    """Add the slots of a run of `count` members to the totals. Unused slots count as zeros."""
    lanes, used, half = simd.wide_lanes(slots), min(SLOTS, (count + PANEL - 1) // PANEL), SLOTS // 2
    while half:
        for at in range(0, (used - half) * lanes, lanes):
            simd.store(
                slots, at, simd.load_wide(slots, at) + simd.load_wide(slots, at + half * lanes)
            )
        used, half = min(used, half), half // 2
    run = simd.convert(simd.load_wide(slots, 0), np.float64)
    simd.store(totals, 0, simd.load_like(totals, 0, run) + run)


@kernel
def _mean_distances(
    start: int,
    stop: int,
    source: Int64s,
    how: Measure,
    members: RowsByCluster,
    visitors: RowsByCluster,
    room: _Scratch,
    out: Float64s,
) -> None:
    d, tiles, rows = source[N_FEATURES], simd.pointer(room.tiles), simd.pointer(room.members)
    slots, panel, totals = simd.pointer(room.slots), simd.pointer(room.panel), room.totals
    lanes, held, cluster = simd.wide_lanes(tiles), len(room.members) // d, 0
    while start < stop:
        while visitors.starts[cluster + 1] <= start:
            cluster += 1
        count = min(len(totals), stop - start, visitors.starts[cluster + 1] - start)
        for at in range(0, count, lanes):
            listed = simd.advance(simd.pointer(visitors.rows), start + at)
            read_listed(
                source, listed, min(lanes, count - at), simd.advance(tiles, at * d), 1, lanes
            )
        totals[:] = 0
        first, end = members.starts[cluster], members.starts[cluster + 1]
        for run in range(first, end, RUN):
            length = min(RUN, end - run)
            for done in range(0, length, held):
                size = min(held, length - done)
                listed = simd.advance(simd.pointer(members.rows), run + done)
                read_listed(source, listed, size, rows, d, 1)
                for at in range(0, count, lanes):
                    tile, own = simd.advance(tiles, at * d), simd.advance(slots, at * SLOTS)
                    _add_members(tile, rows, size, done, d, how, panel, own)
            for at in range(0, count, lanes):
                sums = simd.advance(simd.pointer(totals), at)
                _add_run(simd.advance(slots, at * SLOTS), length, sums)
        for i in range(count):
            out[start + i] = totals[i] / (end - first)
        start += count
