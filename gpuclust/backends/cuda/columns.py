"""Running sums down the columns of a table."""

import numpy as np

from gpuclust.backends.cuda.compiler import KernelFile
from gpuclust.backends.cuda.launch import Gpu
from gpuclust.backends.records import Array

COLUMNS = KernelFile("columns")


def fold_rows(gpu: Gpu, table: Array, sums: Array, largest: Array) -> None:
    arguments = table, *table.shape, sums, largest
    gpu.launch(COLUMNS.variant(table.itemsize), "fold_rows", gpu.blocks(len(sums)), *arguments)


def first_upset(gpu: Gpu, table: Array, sums: Array, totals: Array, plan: Array) -> int:
    spoilt = gpu.xp.zeros(1, np.int64)
    arguments = table, *table.shape, sums, totals, plan, spoilt
    gpu.launch(COLUMNS.variant(table.itemsize), "first_upset", gpu.blocks(len(sums)), *arguments)
    return len(table) - int(spoilt[0])
