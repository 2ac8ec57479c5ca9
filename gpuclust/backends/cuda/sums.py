"""Sums over rows in fixed-point integers."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import THREADS, Gpu
from gpuclust.backends.records import Points, SumGrid
from gpuclust.backends.totals import TOTAL_LIMBS, total_from_limbs, unit_tolerance
from gpuclust.host.types import Float64s, Floats, Int64s, Labels, Mask

SUMS = KernelFile("sums")
SHARED_TABLE_BYTES = 32 * 1024  # with a kernel's own 14 KB, within the 48 KB that every card allows
TOTAL_STRETCH = 2**30  # values whose 32-bit digits cannot overflow a limb


class Sums(NamedTuple):
    """The struct of ``sums.cuh``."""

    table: Int64s
    weights: Float64s | None
    size: int
    limbs: int
    columns: int
    low: int
    width: int
    in_shared: bool = False

    @classmethod
    def over(cls, table: Int64s, weights: Float64s | None, grid: SumGrid) -> "Sums":
        return cls(table, weights, table.size, table.shape[1], table.shape[2], grid.low, grid.width)

    def staged(self) -> "Sums":
        """In shared memory if it fits, for a kernel that opens and closes the table."""
        return self._replace(in_shared=8 * self.size <= SHARED_TABLE_BYTES)

    @property
    def shared_bytes(self) -> int:
        return 8 * self.size * self.in_shared


def exact_sums(
    gpu: Gpu,
    points: Points,
    weights: Float64s | None,
    labels: Labels,
    n_segments: int,
    grid: SumGrid,
) -> Int64s:
    table = gpu.xp.zeros(grid.shape(n_segments, points.n_features), np.int64)
    count_rows(gpu, points, labels, None, Sums.over(table, weights, grid).staged())
    return table


def count_rows(
    gpu: Gpu, points: Points, labels: Labels, counted: Labels | None, sums: Sums
) -> None:
    """Move each row from the label in `counted` to the one in `labels`, and update `counted`."""
    variant, blocks = SUMS.variant(points.dtype.itemsize), gpu.blocks(len(points))
    gpu.launch(
        variant, "exact_sums", blocks, points, labels, counted, sums, shared=sums.shared_bytes
    )


def exact_means(
    gpu: Gpu, sums: Int64s, grid: SumGrid, previous: Floats, unit: bool, stale: Mask | None = None
) -> tuple[Floats, Float64s]:
    k, d = previous.shape
    means, shifts = gpu.xp.empty_like(previous), gpu.xp.empty(k, np.float64)
    tolerance = unit_tolerance(previous.dtype, d) if unit else math.inf
    arguments = Sums.over(sums, None, grid), k, d, tolerance, stale, previous, means, shifts
    gpu.launch(SUMS.variant(means.itemsize), "exact_means", math.ceil(32 * k / THREADS), *arguments)
    return means, shifts


def exact_total(gpu: Gpu, values: Floats, weights: Float64s | None) -> Fraction:
    total, variant = Fraction(0), SUMS.variant(values.itemsize)
    for start in range(0, len(values), TOTAL_STRETCH):
        part = slice(start, start + TOTAL_STRETCH)
        limbs, n = gpu.xp.zeros((1, TOTAL_LIMBS, 1), np.int64), len(values[part])
        sums = Sums.over(
            limbs, None if weights is None else weights[part], SumGrid(0, 0, 0)
        ).staged()
        gpu.launch(
            variant, "exact_total", gpu.blocks(n), values[part], n, sums, shared=sums.shared_bytes
        )
        total += total_from_limbs(gpu.driver.to_host(limbs).ravel())
    return total
