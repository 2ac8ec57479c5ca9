"""The card's `KMeansKernels`. None of those here waits for the card."""

import math

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.distances import distances
from gpuclust.backends.cuda.launch import THREADS, Gpu
from gpuclust.backends.cuda.sums import exact_means
from gpuclust.backends.families.kmeans import RUN_ROWS, STALE_COST, TERM_LIMIT, Candidates, Seeds
from gpuclust.backends.records import Metric, Points
from gpuclust.host.types import Float64s, Floats

__all__ = ["centre_squares", "choose_seeds", "exact_means", "running_sums"]

SEEDING = KernelFile("seeding")


def centre_squares(gpu: Gpu, points: Points, centres: Floats) -> Floats:
    return distances(gpu, Points.of(centres), points, Metric())


def running_sums(gpu: Gpu, values: Floats, weights: Float64s) -> Float64s:
    variant, n = SEEDING.variant(values.itemsize), len(values)
    n_runs = math.ceil(n / RUN_ROWS)
    sums, totals, offsets = (gpu.xp.empty(size, np.float64) for size in (n, n_runs, n_runs))
    blocks = math.ceil(n_runs / THREADS)
    gpu.launch(variant, "sum_within_runs", blocks, values, weights, n, RUN_ROWS, sums, totals)
    gpu.launch(variant, "sum_across_runs", 1, totals, n_runs, offsets)
    gpu.launch(variant, "add_run_offsets", gpu.blocks(n), offsets, n, RUN_ROWS, sums)
    return sums


def choose_seeds(gpu: Gpu, seeds: Seeds, first: int, candidates: Candidates) -> None:
    count, trials, n = candidates.squares.shape
    variant = SEEDING.variant(seeds.closest.itemsize)
    all_costs, parts = gpu.xp.zeros((count, trials), np.int64), gpu.blocks(n, 4 * THREADS)
    for group in range(count):
        rows, table, costs = candidates.rows[group], candidates.squares[group], all_costs[group]
        terms = table, n, parts, seeds.closest, candidates.scales, TERM_LIMIT
        gpu.launch(variant, "capped_sums", trials * parts, *terms, costs)
        stale = STALE_COST if group + 1 < count else 0.0
        arguments = seeds, first + group, rows, trials, costs, table, n, candidates.cost, stale
        gpu.launch(variant, "take_cheapest", parts, *arguments)
