"""The card's `KMeansKernels`. None of those here waits for the card."""

import math

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import THREADS, Gpu
from gpuclust.backends.cuda.sums import exact_means
from gpuclust.backends.families.kmeans import RUN_ROWS, STALE_COST, TERM_LIMIT, Candidates, Seeds
from gpuclust.host.types import Float64s, Floats, Int64s, Labels

__all__ = ["capped_sums", "choose_seeds", "exact_means", "running_sums"]

SEEDING = KernelFile("seeding")


def running_sums(gpu: Gpu, values: Floats, weights: Float64s) -> Float64s:
    variant, n = SEEDING.variant(values.itemsize), len(values)
    n_runs = math.ceil(n / RUN_ROWS)
    sums, totals, offsets = (gpu.xp.empty(size, np.float64) for size in (n, n_runs, n_runs))
    blocks = math.ceil(n_runs / THREADS)
    gpu.launch(variant, "sum_within_runs", blocks, values, weights, n, RUN_ROWS, sums, totals)
    gpu.launch(variant, "sum_across_runs", 1, totals, n_runs, offsets)
    gpu.launch(variant, "add_run_offsets", gpu.blocks(n), offsets, n, RUN_ROWS, sums)
    return sums


def capped_sums(
    gpu: Gpu, table: Floats, caps: Floats, scales: Float64s, labels: Labels, n_segments: int
) -> Int64s:
    out = gpu.xp.zeros((len(table), n_segments), np.int64)
    _add_capped(gpu, table, caps, scales, labels, out)
    return out


def _add_capped(
    gpu: Gpu, table: Floats, caps: Floats, scales: Float64s, labels: Labels | None, out: Int64s
) -> None:
    parts = gpu.blocks(len(caps), 4 * THREADS)
    arguments = table, len(caps), parts, caps, scales, TERM_LIMIT, labels, out.shape[1], out
    gpu.launch(SEEDING.variant(table.itemsize), "capped_sums", len(table) * parts, *arguments)


def choose_seeds(gpu: Gpu, seeds: Seeds, first: int, candidates: Candidates) -> None:
    count, trials, n = candidates.squares.shape
    variant = SEEDING.variant(seeds.closest.itemsize)
    all_costs = gpu.xp.zeros((count, trials, 1), np.int64)
    for group in range(count):
        rows, table, costs = candidates.rows[group], candidates.squares[group], all_costs[group]
        _add_capped(gpu, table, seeds.closest, candidates.scales, None, costs)
        stale = STALE_COST if group + 1 < count else 0.0
        arguments = seeds, first + group, rows, trials, costs, table, n, candidates.cost, stale
        gpu.launch(variant, "take_cheapest", gpu.blocks(n, 4 * THREADS), *arguments)
