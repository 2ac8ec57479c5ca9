"""A thread's sums over one block of rows, and their rounding into the integer tables."""

import functools
from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.mixture import moments
from gpuclust.backends.cpu.mixture.moments import BAND, COUNT, DEPTH, FIRST, SECOND
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.cpu.sums import deposit, rounders_of
from gpuclust.backends.families.mixture import (
    BLOCK,
    PAD_COMPONENTS,
    MomentPlan,
    Products,
)
from gpuclust.backends.records import SumGrid
from gpuclust.host.jit import helper
from gpuclust.host.threads import round_up, scratch
from gpuclust.host.types import Float64s, Floats, FloatType, Int64s


class Sums(NamedTuple):
    pairs: bool  #: or only squares
    origins: Floats
    listed: Int64s  #: the rows with a responsibility
    staged: Floats
    running: Floats  #: the open sums: one component's if `pairs`, or else all of them
    closed: Floats  #: some of those, in the order of a table's columns
    rounders: Float64s
    firsts: Int64s
    products: Int64s
    locks: Int64s  #: one for each component, since threads may share large tables


def open_sums(plan: MomentPlan, sums: Int64s, locks: Int64s) -> Sums:
    d, tables = plan.n_features, plan.split(sums)
    (height, width), pairs = plan.origins.shape, plan.products != Products.SQUARES
    sizes = (
        2 * DEPTH * (width + 16) * pairs,
        (SECOND + round_up(d, BAND)) * width if pairs else height * (SECOND + 1) * width,
        tables[1].shape[2] + 32,
    )
    staged, running, closed = carve(sizes, plan.origins.dtype)
    listed, rounders = np.empty(BLOCK + 16, np.int64), rounders_of(plan.grid)
    return Sums(pairs, plan.origins, listed, staged, running, closed, rounders, *tables, locks)


@functools.cache
def no_sums(dtype: FloatType) -> Sums:
    """Return sums of no component, so that one compiled kernel serves with and without moments."""
    plan = MomentPlan(0, 1, np.empty((0, 0), dtype), Products.SQUARES, 1.0, SumGrid(0, 1, 1))
    return open_sums(plan, np.empty(0, np.int64), np.empty(0, np.int64))


def carve(sizes: tuple[int, ...], dtype: FloatType) -> list[np.ndarray]:
    """Zeroed vectors that start on cache lines, from one allocation."""
    whole, parts = scratch(sum(sizes) + 16 * len(sizes), dtype), []
    for size in sizes:
        parts.append(whole[:size])
        whole = whole[round_up(size, 16) :]
    return parts


@helper
def add_stretch(
    sums: Sums, x: Pointer, count: int, d: int, table: Pointer, step: int, ends_block: bool
) -> None:
    """Add `count` rows, whose responsibilities for component j start at ``table[j * step]``."""
    k, width, listed = len(sums.locks), sums.origins.shape[1], simd.pointer(sums.listed)
    together, size = (1, 0) if sums.pairs else (PAD_COMPONENTS, (SECOND + 1) * width)
    for j in range(0, k, together):
        resp = simd.advance(table, j * step)
        origin = simd.advance(simd.pointer(sums.origins), j * width)
        running = simd.advance(simd.pointer(sums.running), j * size)
        found = moments.list_nonzero(resp, step, together, count, listed)
        if sums.pairs:
            for at in range(0, found, DEPTH):
                rows, depth = simd.advance(listed, at), min(DEPTH, found - at)
                staged = simd.pointer(sums.staged)
                moments.add_pairs(x, d, rows, depth, resp, origin, running, width, staged)
        elif found:
            moments.add_squares(x, d, listed, found, resp, step, origin, running, width)
        for i in range(min(together, k - j) if ends_block else 0):
            _close(sums, simd.advance(running, i * size), j + i, d)


@helper
def _close(sums: Sums, running: Pointer, j: int, d: int) -> None:
    """Move component j's sums to the tables."""
    if running[COUNT] == 0:
        return
    width, closed = sums.origins.shape[1], simd.pointer(sums.closed)
    lock = simd.advance(simd.pointer(sums.locks), j)
    while simd.exchange(lock, 1):
        continue
    moments.take_lines(simd.advance(running, FIRST * width), 1, width, d, closed)
    closed[d], running[COUNT] = running[COUNT], 0
    _round_into(sums.firsts, j, closed, sums.rounders)
    n_lines = d if sums.pairs else 1
    moments.take_lines(simd.advance(running, SECOND * width), n_lines, width, d, closed)
    _round_into(sums.products, j % len(sums.products), closed, sums.rounders)
    simd.exchange(lock, 0)


@helper
def _round_into(array: Int64s, segment: int, values: Pointer, rounders: Float64s) -> None:
    (_, limbs, columns), table = array.shape, simd.pointer(array)
    for f in range(0, columns, 8):
        wide = simd.convert(simd.load_like(values, f, simd.load_line(table, 0)), np.float64)
        deposit(wide, rounders, simd.advance(table, segment * limbs * columns + f), columns)
