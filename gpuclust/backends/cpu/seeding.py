"""Drawing and pricing candidate centres."""

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.families.kmeans import RUN_ROWS, STALE_COST, TERM_LIMIT, Candidates, Seeds
from gpuclust.host.jit import allocating_kernel, helper, kernel
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Float64s, Floats, Indices, Int64s, Labels


@allocating_kernel
def running_sums(values: Floats, weights: Float64s) -> Float64s:
    sums, offset = np.empty(len(values)), 0.0
    for first in range(0, len(values), RUN_ROWS):
        total = 0.0
        for i in range(first, min(first + RUN_ROWS, len(values))):
            total += weights[i] * values[i]
            sums[i] = offset + total
        offset += total
    return sums


@helper
def _capped(value: float, cap: float, scale: float) -> np.int64:
    return np.int64(simd.minimum(simd.minimum(value, cap) * scale, TERM_LIMIT))


def capped_sums(
    table: Floats, caps: Floats, scales: Float64s, labels: Labels, n_segments: int
) -> Int64s:
    out = np.zeros((len(table), n_segments), np.int64)
    parallel_for(_capped_sums, len(table), len(caps), table, caps, scales, labels, out, multiple=1)
    return out


@kernel
def _capped_sums(
    start: int,
    stop: int,
    table: Floats,
    caps: Floats,
    scales: Float64s,
    labels: Labels,
    out: Int64s,
) -> None:
    for row in range(start, stop):
        values, sums = table[row], simd.pointer(out[row])
        for i in range(len(caps)):
            sums[labels[i]] += _capped(values[i], caps[i], scales[i])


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
                cost += _capped(values[i], closest[i], scales[i])
            if trial == 0 or cost < least:
                best, least = trial, cost
        chosen[first + group], values = rows[group, best], squares[group, best]
        for i in range(n):
            closest[i] = simd.minimum(closest[i], values[i])
        if least < STALE_COST and group + 1 < count:
            end[0] = first + group + 1
            return
