"""Exact sums of sparse rows, in the tables of `cpu.sums`. Each thread takes whole segments."""

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.cpu.sparse_centres.distances import Entries, fetch_row, row_cost
from gpuclust.backends.cpu.sums import NO_WEIGHTS, rounders_of
from gpuclust.backends.records import SumGrid
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Float64s, Indices, Int64s, Labels


def exact_sums(
    points: SparsePoints, weights: Float64s | None, labels: Labels, n_segments: int, grid: SumGrid
) -> Int64s:
    sums = np.zeros(grid.shape(n_segments, points.n_features), np.int64)
    move_rows(points, weights, np.full_like(labels, -1), labels, sums, grid)
    return sums


def move_rows(
    points: SparsePoints,
    weights: Float64s | None,
    before: Labels,
    after: Labels,
    sums: Int64s,
    grid: SumGrid,
) -> None:
    moved, rows = np.flatnonzero(before != after), Entries.of(points)
    weights, cost = NO_WEIGHTS if weights is None else weights, row_cost(points, 10 * grid.limbs)
    for labels, sign in (before, -1), (after, 1):
        order = moved[labels[moved] >= 0]
        segments = labels[order]
        if len(sums) <= 2**16:  # NumPy sorts these in linear time
            segments = segments.astype(np.uint16)
        order = order[segments.argsort(kind="stable")]
        starts = np.concatenate([[0], np.bincount(segments, minlength=len(sums)).cumsum()])
        arguments = rows, points.n_features, weights, order, starts, sign, rounders_of(grid), sums
        parallel_for(_add_rows, len(sums), cost * len(order) / len(sums), *arguments, multiple=1)


@helper
def _deposit(value: float, rounders: Float64s, cell: Pointer, columns: int) -> None:
    """Split a value into digits, and add each to its limb of one cell."""
    for limb in range(len(rounders) - 1, -1, -1):
        shifted = value + rounders[limb]
        value -= shifted - rounders[limb]
        cell[limb * columns] += simd.as_bits(shifted) - simd.as_bits(rounders[limb])
        if value == 0:
            break


@helper
def _add(
    value: float, weights: Float64s, row: int, rounders: Float64s, cell: Pointer, columns: int
) -> None:
    if len(weights):  # the rounded product and its error are the exact product
        _deposit(simd.fma(value, weights[row], value * -weights[row]), rounders, cell, columns)
        value *= weights[row]
    _deposit(value, rounders, cell, columns)


@kernel
def _add_rows(
    start: int,
    stop: int,
    rows: Entries,
    n_features: int,
    weights: Float64s,
    order: Indices,
    starts: Indices,
    sign: int,
    rounders: Float64s,
    sums: Int64s,
) -> None:
    """Add `sign` times the rows ``order[starts[j] : starts[j + 1]]`` to each segment j."""
    indices, values, columns = simd.pointer(rows.indices), simd.pointer(rows.values), sums.shape[2]
    for j in range(start, stop):
        table = simd.advance(simd.pointer(sums), j * len(rounders) * columns)
        for i in range(starts[j], starts[j + 1]):
            fetch_row(rows, order, i)
            row = order[i]
            for entry in range(rows.indptr[row], rows.indptr[row + 1]):
                cell = simd.advance(table, indices[entry])
                _add(sign * np.float64(values[entry]), weights, row, rounders, cell, columns)
            _add(np.float64(sign), weights, row, rounders, simd.advance(table, n_features), columns)
