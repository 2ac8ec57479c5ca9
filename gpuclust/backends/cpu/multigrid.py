"""The CPU's `MultigridKernels`."""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.edges import csr_pointers, joined
from gpuclust.backends.cpu.edges import transposed as transposed
from gpuclust.backends.families.multigrid import DOMINANT, STEP, Smoother
from gpuclust.backends.records import Graph
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, parallel_for
from gpuclust.host.types import Float64s, Int32s, Labels

CYCLES_PER_TERM = 8


def _row_cost(matrix: Graph) -> float:
    return CYCLES_PER_TERM * len(matrix.indices) / max(matrix.n_rows, 1)


def smoother(matrix: Graph, smooth: Float64s) -> Smoother:
    out = Smoother(np.empty_like(smooth), np.empty_like(matrix.weights), np.empty_like(smooth))
    parallel_for(_smoother, len(smooth), _row_cost(matrix), matrix, smooth, out)
    return out


@kernel
def _smoother(start: int, stop: int, matrix: Graph, vector: Float64s, out: Smoother) -> None:
    (indptr, indices, values), smooth = csr_pointers(matrix), simd.pointer(vector)
    steps, weights, heaviest = simd.pointer(out[0]), simd.pointer(out[1]), simd.pointer(out[2])
    for row in range(start, stop):
        total = most = own = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            term = values[entry] * smooth[indices[entry]]
            total, most, own = total + abs(term), max(most, -term), max(own, term)
        step = STEP * smooth[row] / total if total > 0 else 0.0
        steps[row] = step if total > 0 else 1.0
        heaviest[row] = most * smooth[row] if total - own > DOMINANT * own else 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            weights[entry] = (indices[entry] == row) - step * values[entry]


class Level(NamedTuple):
    smooth: Float64s
    heaviest: Float64s
    founded: Labels  #: the aggregate of each founder and of its strong neighbours; otherwise -1


@helper
def _pointers(level: Level) -> tuple[simd.Pointer, simd.Pointer, simd.Pointer]:
    return simd.pointer(level.smooth), simd.pointer(level.heaviest), simd.pointer(level.founded)


def aggregate(matrix: Graph, smooth: Float64s, heaviest: Float64s, share: float) -> Labels:
    founded, labels = np.full(len(smooth), -1, np.int32), np.empty(len(smooth), np.int32)
    level = matrix, Level(smooth, heaviest, founded), share, labels
    _found_aggregates(*level)
    parallel_for(_join_aggregates, len(smooth), _row_cost(matrix), *level)
    return labels


@kernel
def _found_aggregates(matrix: Graph, level: Level, share: float, room: Int32s) -> None:
    (indptr, indices, values), (smooth, heaviest, founded) = csr_pointers(matrix), _pointers(level)
    members, count = simd.pointer(room), 0
    for row in range(len(room)):
        if founded[row] >= 0 or heaviest[row] == 0:
            continue
        n_strong = 0
        for entry in range(indptr[row], indptr[row + 1]):
            other = indices[entry]
            weight = -values[entry] * smooth[other] * smooth[row]
            if weight > share * max(heaviest[row], heaviest[other]):
                if founded[other] >= 0:
                    n_strong = 0
                    break
                members[n_strong] = other
                n_strong += 1
        if n_strong:
            founded[row] = count
            for i in range(n_strong):
                founded[members[i]] = count
            count += 1


@kernel
def _join_aggregates(
    start: int, stop: int, matrix: Graph, level: Level, share: float, labels: Labels
) -> None:
    (indptr, indices, values), (smooth, heaviest, founded) = csr_pointers(matrix), _pointers(level)
    for row in range(start, stop):
        node = row
        # Unless a step ends in an aggregate it ends at a far heavier node, so there is no cycle.
        while founded[node] < 0 and heaviest[node] > 0:
            best, target = share * heaviest[node], -1
            for entry in range(indptr[node], indptr[node + 1]):
                other = indices[entry]
                weight = -values[entry] * smooth[other] * smooth[node]
                if weight > best and (founded[other] >= 0 or share * heaviest[other] >= weight):
                    best, target = weight, other
            if target < 0 or (founded[target] < 0 and heaviest[target] <= heaviest[node]):
                break
            node = target
        labels[row] = founded[node]


def multiply(left: Graph, right: Graph) -> Graph:
    """Gustavson's product. Each chunk of rows fills arrays of its own, which are then joined."""
    indptr, lengths, chunks = np.zeros(left.n_rows + 1, np.int64), np.diff(right.indptr), {}

    def worker(ranges: Chunks) -> None:
        workspace = np.full(right.n_columns, -1, np.int32), np.zeros(right.n_columns)
        for start, stop in ranges:
            room = lengths.take(left.indices[left.indptr[start] : left.indptr[stop]]).sum()
            out = Graph(indptr, np.empty(room, np.int32), np.empty(room), right.n_columns)
            size = _multiply(start, stop, left, right, *workspace, out)
            chunks[start] = out.indices[:size], out.weights[:size]

    parallel(worker, left.n_rows, _row_cost(left) * (1 + _row_cost(right) / CYCLES_PER_TERM))
    return Graph(np.cumsum(indptr), *joined(chunks), right.n_columns)


@kernel
def _multiply(
    start: int, stop: int, left: Graph, right: Graph, marks: Int32s, totals: Float64s, out: Graph
) -> int:
    """Write each row's length to ``out.indptr[row + 1]``, and return the number of entries."""
    left_starts, left_columns, left_values = csr_pointers(left)
    right_starts, right_columns, right_values = csr_pointers(right)
    lengths, indices, values = csr_pointers(out)
    last_row, sums, at = simd.pointer(marks), simd.pointer(totals), 0
    for row in range(start, stop):
        first = at
        for entry in range(left_starts[row], left_starts[row + 1]):
            middle, factor = left_columns[entry], left_values[entry]
            for term in range(right_starts[middle], right_starts[middle + 1]):
                column = right_columns[term]
                if last_row[column] != row:
                    indices[at], last_row[column], at = column, row, at + 1
                sums[column] += factor * right_values[term]
        for entry in range(first, at):
            values[entry], sums[indices[entry]] = sums[indices[entry]], 0
        lengths[row + 1] = at - first
    return at
