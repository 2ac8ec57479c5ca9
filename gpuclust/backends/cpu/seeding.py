"""Drawing and pricing candidate centres."""

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.nearest import row_cost, tile_buffer
from gpuclust.backends.cpu.read import read_rows, source_of
from gpuclust.backends.cpu.tiles import PANEL, panel_offsets, wide_squares
from gpuclust.backends.families.kmeans import RUN_ROWS, STALE_COST, TERM_LIMIT, Candidates, Seeds
from gpuclust.backends.records import Points
from gpuclust.host.jit import kernel
from gpuclust.host.threads import Chunks, parallel, scratch
from gpuclust.host.types import Float64s, Floats, Indices, Int64s


def centre_squares(points: Points, centres: Floats) -> Floats:
    """The general `distances` would make a first fit compile for a fifth longer."""
    out, source = np.empty((len(centres), len(points)), points.dtype), source_of(points)

    def worker(chunks: Chunks) -> None:
        tile = tile_buffer(points)
        spare = scratch(len(tile) // points.n_features, points.dtype)
        for start, stop in chunks:
            _centre_squares(start, stop, source, centres, tile, spare, out)

    parallel(worker, len(points), row_cost(points, len(centres)))
    return out


@kernel
def _centre_squares(
    start: int,
    stop: int,
    source: Int64s,
    centres: Floats,
    buffer: Floats,
    spare: Floats,
    table: Floats,
) -> None:
    (k, d), tile, lanes = centres.shape, simd.pointer(buffer), len(spare)
    for first in range(start, stop, lanes):
        count = min(lanes, stop - first)
        read_rows(source, first, count, tile, 1, lanes)
        for j in range(0, k, PANEL):
            panel = wide_squares(tile, simd.pointer(centres), panel_offsets(j, k, d), d)
            for i in range(min(PANEL, k - j)):
                out = simd.advance(simd.pointer(table), (j + i) * table.shape[1] + first)
                simd.store(out if count == lanes else simd.pointer(spare), 0, panel[i])
                for lane in range(count % lanes):
                    out[lane] = spare[lane]


def running_sums(values: Floats, weights: Float64s) -> Float64s:
    sums = np.empty(len(values))
    _running_sums(values, weights, sums)
    return sums


@kernel
def _running_sums(values: Floats, weights: Float64s, sums: Float64s) -> None:
    offset = 0.0
    for first in range(0, len(values), RUN_ROWS):
        total = 0.0
        for i in range(first, min(first + RUN_ROWS, len(values))):
            total += weights[i] * values[i]
            sums[i] = offset + total
        offset += total


def choose_seeds(seeds: Seeds, first: int, candidates: Candidates) -> None:
    if candidates.cost[0] == 0:
        seeds.end[0] = min(seeds.end[0], first)
    _choose_seeds(*seeds, first, candidates.rows, candidates.squares, candidates.scales)


@kernel
def _choose_seeds(
    chosen: Indices,
    closest: Floats,
    end: Indices,
    first: int,
    rows: Indices,
    squares: Floats,
    scales: Float64s,
) -> None:
    count, trials, n = squares.shape
    for group in range(count if first < end[0] else 0):
        best = least = 0
        for trial in range(trials):
            values, cost = squares[group, trial], 0
            for i in range(n):
                term = simd.minimum(values[i], closest[i]) * scales[i]
                cost += int(simd.minimum(term, TERM_LIMIT))
            if trial == 0 or cost < least:
                best, least = trial, cost
        chosen[first + group], values = rows[group, best], squares[group, best]
        for i in range(n):
            closest[i] = simd.minimum(closest[i], values[i])
        if least < STALE_COST and group + 1 < count:
            end[0] = first + group + 1
            return
