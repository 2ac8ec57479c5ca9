"""Distances between sparse rows, by the arithmetic of `backends.sparse_distances`.

A row adds its overlaps with all others into one vector, a column's postings at a time. Those
scattered additions are the limit.
"""

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.box_tree import add_term
from gpuclust.backends.cpu.edges import transposed
from gpuclust.backends.cpu.microkernels import exp, log
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.cpu.tiles import finished
from gpuclust.backends.records import Graph, Metric, Norm
from gpuclust.backends.sparse_distances import CANCELS, SizedRows, SparseMeasure
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, parallel_for, scratch
from gpuclust.host.types import Float64s, Floats, Indices

LANES = simd.LINE // 8  #: vectors of sizes and overlaps have this many spare places at their end
POSTING_CYCLES, STEP_CYCLES = 4, 8  # to add to one overlap; to pass one entry of two rows
_PAST = 2**31 - 1  # the column that stands for the end of a row


def sized(points: SparsePoints, metric: Metric) -> SizedRows:
    """Return the rows with their sizes. All is read-only, so that one compilation serves."""
    wide = points.values.astype(np.float64, copy=False)
    indptr, indices, values = points.indptr.view(), points.indices.view(), wide.view()
    for part in indptr, indices, values:
        part.flags.writeable = False
    rows = SizedRows(indptr, indices, values, np.ones(len(points) + LANES))
    if not metric.unit:
        parallel_for(_sizes, len(points), 4 * mean_entries(points), rows, int(metric.norm))
    return rows


def postings_of(rows: SizedRows, n_features: int) -> Graph:
    """Return the inverted index: for each feature, the rows that have it."""
    return transposed(Graph(rows.indptr, rows.indices, rows.values, n_features))


def mean_entries(points: SparsePoints) -> float:
    return 1 + points.n_entries / max(len(points), 1)


def mean_postings(points: SparsePoints, postings: Graph) -> float:
    """Estimate from a sample how many postings one of these rows meets."""
    columns = points.indices[:: points.n_entries // 1000 + 1]
    met = (postings.indptr[1:][columns] - postings.indptr[columns]).sum()
    return mean_entries(points) * (1 + float(met) / max(len(columns), 1))


def distances(rows: SparsePoints, columns: SparsePoints, metric: Metric) -> Floats:
    out, how = np.empty((len(rows), len(columns)), rows.dtype), SparseMeasure.of(metric, rows)
    sides = sized(rows, metric), sized(columns, metric)
    postings = postings_of(sides[1], columns.n_features)

    def worker(chunks: Chunks) -> None:
        overlaps = scratch(len(columns) + LANES, np.float64)
        for start, stop in chunks:
            _distances(start, stop, *sides, postings, how, overlaps, out)

    cost = 3 * len(columns) + POSTING_CYCLES * mean_postings(rows, postings)
    if metric.norm > Norm.MANHATTAN:
        cost += len(columns) * STEP_CYCLES * (mean_entries(rows) + mean_entries(columns))
    parallel(worker, len(rows), cost, multiple=1, stage="distances")
    return out


def paired_distances(
    points: SparsePoints, first: Indices, second: Indices, metric: Metric
) -> Floats:
    out, how = np.empty(len(first) + LANES), SparseMeasure.of(metric, points)
    pairs = sized(points, metric), first.astype(np.int64), second.astype(np.int64)
    parallel_for(_paired, len(first), 4 * STEP_CYCLES * mean_entries(points), *pairs, how, out)
    return out[: len(first)].astype(points.dtype)


@kernel
def _sizes(start: int, stop: int, rows: SizedRows, norm: int) -> None:
    for row in range(start, stop):
        size = 0.0
        for entry in range(rows.indptr[row], rows.indptr[row + 1]):
            size = add_term(norm, size, rows.values[entry])
        rows.sizes[row] = size


@kernel
def _distances(
    start: int,
    stop: int,
    rows: SizedRows,
    columns: SizedRows,
    postings: Graph,
    how: SparseMeasure,
    buffer: Float64s,
    out: Floats,
) -> None:
    m, overlaps, sizes = out.shape[1], simd.pointer(buffer), simd.pointer(columns.sizes)
    for i in range(start, stop):
        add_overlaps(rows, i, postings, how.norm, overlaps)
        for j in range(0, m, LANES):
            total = simd.load_line(sizes, j) + rows.sizes[i]
            norms = total - simd.load_line(overlaps, j) * 2.0
            simd.store(overlaps, j, norms)
            lost = -1 if how.norm > Norm.MANHATTAN else simd.mask_bits(norms < total * CANCELS)
            lost &= (1 << min(LANES, m - j)) - 1
            while lost:
                column, lost = j + simd.first_bit(lost), lost & (lost - 1)
                overlaps[column] = _norm_of_differences(rows, i, columns, column, how)
            simd.store(
                overlaps, j, finished(simd.load_line(overlaps, j), how.finish, how.parameter)
            )
        row = simd.advance(simd.pointer(out), i * m)
        for j in range(m):
            row[j], overlaps[j] = overlaps[j], 0


@kernel
def _paired(
    start: int,
    stop: int,
    rows: SizedRows,
    first: Indices,
    second: Indices,
    how: SparseMeasure,
    result: Float64s,
) -> None:
    out = simd.pointer(result)
    for pair in range(start, stop):
        i, j = first[pair], second[pair]
        out[pair] = pair_norm(rows, i, rows, j, pair_overlap(rows, i, rows, j, how.norm), how)
    for pair in range(start, stop, LANES):
        simd.store(out, pair, finished(simd.load_line(out, pair), how.finish, how.parameter))


@helper
def add_overlaps(rows: SizedRows, i: int, postings: Graph, norm: int, overlaps: Pointer) -> int:
    """Add the overlaps of row i with the indexed rows, and return how many postings it met."""
    holders, values, met = simd.pointer(postings.indices), simd.pointer(postings.weights), 0
    for entry in range(rows.indptr[i], rows.indptr[i + 1]):
        column, x = np.int64(rows.indices[entry]), rows.values[entry]
        if x == 0:
            continue
        start, stop = postings.indptr[column], postings.indptr[column + 1]
        met += stop - start
        if norm == Norm.SQUARED and stop - start == postings.n_columns:  # in vectors
            for row in range(stop - start):
                overlaps[row] = simd.fma(x, values[start + row], overlaps[row])
        elif norm == Norm.SQUARED:  # a loop of its own, since this is where the time goes
            for at in range(start, stop):
                overlaps[holders[at]] = simd.fma(x, values[at], overlaps[holders[at]])
        else:
            for at in range(start, stop):
                overlaps[holders[at]] = _add_overlap(overlaps[holders[at]], x, values[at], norm)
    return met


@helper
def pair_overlap(xs: SizedRows, i: int, ys: SizedRows, j: int, norm: int) -> float:
    """Return the overlap of two rows. The second is bisected, so it may be far longer."""
    overlap, at, end = 0.0, ys.indptr[j], ys.indptr[j + 1]
    for entry in range(xs.indptr[i], xs.indptr[i + 1]):
        column, above = xs.indices[entry], end
        while at < above:
            middle = (at + above) >> 1
            at, above = (middle + 1, above) if ys.indices[middle] < column else (at, middle)
        if at < end and ys.indices[at] == column:
            overlap = _add_overlap(overlap, xs.values[entry], ys.values[at], norm)
    return overlap


@helper
def pair_norm(
    xs: SizedRows, i: int, ys: SizedRows, j: int, overlap: float, how: SparseMeasure
) -> float:
    total = 2.0 if how.is_unit else xs.sizes[i] + ys.sizes[j]
    norm = total - overlap * 2.0
    if how.norm > Norm.MANHATTAN or norm < total * CANCELS:
        return _norm_of_differences(xs, i, ys, j, how)
    return norm


@helper
def _norm_of_differences(xs: SizedRows, i: int, ys: SizedRows, j: int, how: SparseMeasure) -> float:
    """Minkowski's norm takes a second pass, in units of the Chebyshev norm from the first."""
    x_columns, y_columns = simd.pointer(xs.indices), simd.pointer(ys.indices)
    x_values, y_values = simd.pointer(xs.values), simd.pointer(ys.values)
    total = powers = 0.0
    for is_second in range(1 + (how.norm == Norm.MINKOWSKI)):
        a, a_end, b, b_end = xs.indptr[i], xs.indptr[i + 1], ys.indptr[j], ys.indptr[j + 1]
        while a < a_end or b < b_end:
            f, g = x_columns[a] if a < a_end else _PAST, y_columns[b] if b < b_end else _PAST
            t = (x_values[a] if f <= g else 0.0) - (y_values[b] if g <= f else 0.0)
            a, b = a + (f <= g), b + (g <= f)
            if not is_second:
                total = add_term(how.norm, total, t)
            elif t != 0:
                powers += exp(log(abs(t) / total) * how.parameter)
    return total * exp(log(powers) / how.parameter) if powers > 0 else total


@helper
def _add_overlap(overlap: float, x: float, y: float, norm: int) -> float:
    if norm == Norm.SQUARED:
        return simd.fma(x, y, overlap)
    return overlap + simd.maximum(simd.minimum(abs(x), y if x > 0 else -y), 0.0)
