"""From the costs of one tile of rows to their shares, in place, by the family's `Rule`.

Component j's wide vector is at ``table[j * step]``. Each function returns the rows' totals.
"""

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import log, normal_exp
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.host.jit import helper


@helper
def first_at_best(table: Pointer, step: int, k: int, best: Vector) -> Vector:
    """Return each row's first component at its least cost, as a float."""
    labels = simd.fill(best, 0)
    for j in range(k - 1, -1, -1):
        labels = simd.where(simd.load_wide(table, j * step) == best, simd.fill(best, j), labels)
    return labels


@helper
def _cut_exp(x: Vector, cutoff: float) -> Vector:
    """No cutoff lies below the least normal number."""
    return simd.where(x > -cutoff, normal_exp(x), 0)


@helper
def gaussian_shares(table: Pointer, step: int, k: int, best: Vector, cutoff: float) -> Vector:
    total = simd.fill(best, 0)
    for j in range(k):
        share = _cut_exp((best - simd.load_wide(table, j * step)) * 0.5, cutoff)
        simd.store(table, j * step, share)
        total = total + share
    return total


@helper
def fuzzy_shares(
    table: Pointer, step: int, k: int, best: Vector, cutoff: float, m: float, summing: bool
) -> Vector:
    total, power = simd.fill(best, 0), 1 / (m - 1)
    for j in range(k):
        cost = simd.load_wide(table, j * step)
        share = ratio = simd.where(cost == best, simd.fill(best, 1), best / cost)
        if m != 2:
            share = simd.where(ratio > 0, _cut_exp(log(ratio) * power, cutoff), 0)
        simd.store(table, j * step, share * ratio if summing else share)
        total = total + share
    return total


@helper
def nearest_shares(table: Pointer, step: int, k: int, best: Vector) -> Vector:
    total = simd.fill(best, 0)
    for j in range(k):
        share = simd.where(simd.load_wide(table, j * step) == best, 1 - total, 0)
        simd.store(table, j * step, share)
        total = total + share
    return total
