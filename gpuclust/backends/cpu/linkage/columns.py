"""Running sums down the columns of a table. Reading the table is the limit."""

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.host.jit import kernel
from gpuclust.host.threads import Chunks, parallel, parallel_for
from gpuclust.host.types import Float64s, Floats

STRIP = 1024  # columns whose sums stay in the first-level cache


def fold_rows(table: Floats, sums: Float64s, largest: Float64s) -> None:
    parallel_for(_fold_rows, len(sums), len(table), table, sums, largest)


@kernel
def _fold_rows(
    start: int, stop: int, table: Floats, all_sums: Float64s, all_largest: Float64s
) -> None:
    """Rows go four at a time, so that the stores of the sums do not hold up the reading."""
    n_rows, width = table.shape
    for first in range(start, stop, STRIP):
        sums = simd.advance(simd.pointer(all_sums), first)
        largest = simd.advance(simd.pointer(all_largest), first)
        for step in range(0, n_rows - 3, 4):
            row = simd.advance(simd.pointer(table), step * width + first)
            for i in range(min(STRIP, stop - first)):
                a, b, c, e = row[i], row[width + i], row[2 * width + i], row[3 * width + i]
                sums[i] = sums[i] + a + b + c + e
                most = simd.maximum(simd.maximum(a, b), simd.maximum(c, e))
                largest[i] = simd.maximum(np.float64(most), largest[i])
        for step in range(n_rows - n_rows % 4, n_rows):
            row = simd.advance(simd.pointer(table), step * width + first)
            for i in range(min(STRIP, stop - first)):
                sums[i] += row[i]
                largest[i] = simd.maximum(np.float64(row[i]), largest[i])


def first_upset(table: Floats, sums: Float64s, totals: Float64s, plan: Float64s) -> int:
    running = sums.copy()

    def worker(chunks: Chunks) -> int:
        found = len(table)
        for start, stop in chunks:
            found = _first_upset(start, stop, table, running, totals, plan, found)
        return found

    return min(parallel(worker, len(sums), len(table)))


@kernel
def _first_upset(
    start: int,
    stop: int,
    table: Floats,
    running: Float64s,
    all_totals: Float64s,
    plan: Float64s,
    found: int,
) -> int:
    for first in range(start, stop, STRIP):
        sums = simd.advance(simd.pointer(running), first)
        totals = simd.advance(simd.pointer(all_totals), first)
        for step in range(found):
            row = simd.advance(simd.pointer(table), step * table.shape[1] + first)
            a, b, planned = plan[step, 0], plan[step, 1], plan[step, 2]
            column, upsets = np.int64(plan[step, 3]) - first, 0
            for i in range(min(STRIP, stop - first)):
                gain = (totals[i] - sums[i]) * a - sums[i] * b
                upsets += (gain > planned) | ((gain == planned) & (i < column))
                sums[i] += row[i]
            if upsets:
                found = step
                break
    return found
