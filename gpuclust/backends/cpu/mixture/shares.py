"""From the costs of one tile of rows to their shares, in place, by the family's `Rule`.

Component j's wide vector is at ``table[j * step]``. Each function returns the rows' totals.
"""

from typing import Any

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import log, normal_exp
from gpuclust.host.jit import helper


@helper
def first_at_best(table: Any, step: int, k: int, best: Any) -> Any:
    """Labels, as floats."""
    labels = simd.fill(best, 0)
    for j in range(k - 1, -1, -1):
        labels = simd.where(simd.load_wide(table, j * step) == best, simd.fill(best, j), labels)
    return labels


@helper
def _cut_exp(x: Any, cutoff: float) -> Any:
    """No cutoff lies below the least normal number."""
    return simd.where(x > -cutoff, normal_exp(x), 0)


@helper
def gaussian_shares(table: Any, step: int, k: int, best: Any, cutoff: float) -> Any:
    total = simd.fill(best, 0)
    for j in range(k):
        share = _cut_exp((best - simd.load_wide(table, j * step)) * 0.5, cutoff)
        simd.store(table, j * step, share)
        total = total + share
    return total


@helper
def fuzzy_shares(
    table: Any, step: int, k: int, best: Any, cutoff: float, m: float, for_pulls: bool
) -> Any:
    total, power = simd.fill(best, 0), 1 / (m - 1)
    for j in range(k):
        cost = simd.load_wide(table, j * step)
        share = ratio = simd.where(cost == best, simd.fill(best, 1), best / cost)
        if m != 2:
            share = simd.where(ratio > 0, _cut_exp(log(ratio) * power, cutoff), 0)
        simd.store(table, j * step, share * ratio if for_pulls else share)
        total = total + share
    return total


@helper
def nearest_shares(table: Any, step: int, k: int, best: Any) -> Any:
    total = simd.fill(best, 0)
    for j in range(k):
        share = simd.where(simd.load_wide(table, j * step) == best, 1 - total, 0)
        simd.store(table, j * step, share)
        total = total + share
    return total
