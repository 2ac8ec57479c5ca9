"""Drawing and pricing candidate centres."""

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.families.kmeans import RUN_ROWS, STALE_COST, TERM_LIMIT, Candidates, Seeds
from gpuclust.host.jit import allocating_kernel, kernel
from gpuclust.host.types import Float64s, Floats, Indices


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
                cost += np.int64(simd.minimum(term, TERM_LIMIT))
            if trial == 0 or cost < least:
                best, least = trial, cost
        chosen[first + group], values = rows[group, best], squares[group, best]
        for i in range(n):
            closest[i] = simd.minimum(closest[i], values[i])
        if least < STALE_COST and group + 1 < count:
            end[0] = first + group + 1
            return
