"""One pass over the rows: costs, shares, and then either moments or each row's results.

Rows are taken a stretch at a time, so the only table of rows by components stays in the cache.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import exp, log
from gpuclust.backends.cpu.mixture import blocks, costs, shares
from gpuclust.backends.cpu.read import N_FEATURES, read_rows, source_of
from gpuclust.backends.cpu.simd import Pointer, Vector
from gpuclust.backends.cpu.sums import NO_WEIGHTS, PRIVATE_TABLE_BYTES
from gpuclust.backends.families.mixture import (
    BLOCK,
    PAD_COMPONENTS,
    Form,
    MomentPlan,
    PackedComponents,
    Products,
    Rule,
    SoftLabels,
)
from gpuclust.backends.records import Points
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, round_up
from gpuclust.host.types import Float64s, Floats, Int64s, Labels

#: Rows in a stretch: enough to pay for loading a component's sums, few enough to stay in cache.
#: Products of pairs take a whole block instead, so that only one component's sums are ever open.
STRETCH = 256


class _Workspace(NamedTuple):
    rows: Floats  #: a stretch, row by row
    tile: Floats  #: some of those rows, in lanes
    table: Floats  #: for each component, the stretch's costs, then shares, then responsibilities
    per_row: Floats  #: the stretch's `_PER_ROW` values, `BLOCK` apart
    stretch: int
    step: int  #: between components in the table; a power of two would fill few cache sets


_WEIGHT, _SCORE, _LABEL, _CONFIDENCE = _PER_ROW = range(4)


class _Job(NamedTuple):
    """Arrays with an entry for each row. Those that do not apply are empty."""

    weights: Float64s
    weight_scale: float
    scores: Floats
    labels: Labels
    confidences: Floats
    memberships: Floats


def soft_labels(points: Points, model: PackedComponents, memberships: bool) -> SoftLabels:
    (n, k), dtype = (len(points), len(model.constants)), points.dtype
    table, labels = np.empty((n * memberships, k), dtype), np.empty(n, np.int32)
    job = _Job(NO_WEIGHTS, 1.0, np.empty(n, dtype), labels, np.empty(n, dtype), table.ravel())
    source, no_sums = source_of(points), blocks.no_sums(dtype)

    def worker(chunks: Chunks) -> None:
        work = _workspace(points, k, STRETCH)
        for start, stop in chunks:
            _pass(start, stop, source, model, work, no_sums, job)

    parallel(worker, n, _cycles(points, model, False))
    return SoftLabels(labels, job.scores, job.confidences, table)


def soft_moments(
    points: Points, weights: Float64s | None, model: PackedComponents, plan: MomentPlan
) -> tuple[Int64s, Floats]:
    n, k, dtype = len(points), plan.n_components, points.dtype
    unused = np.empty(0, np.int32), np.empty(0, dtype), np.empty(0, dtype)
    weights = NO_WEIGHTS if weights is None else weights
    job = _Job(weights, plan.weight_scale, np.empty(n, dtype), *unused)
    source, pairs = source_of(points), plan.products != Products.SQUARES
    # Threads share large sums, under a lock for each component. Pooled products have no such lock.
    is_private = plan.products == Products.POOLED or 8 * plan.size <= PRIVATE_TABLE_BYTES
    shared = None if is_private else (np.zeros(plan.size, np.int64), np.zeros(k, np.int64))

    def worker(chunks: Chunks) -> Int64s:
        own, locks = shared or (np.zeros(plan.size, np.int64), np.zeros(k, np.int64))
        work = _workspace(points, k, BLOCK if pairs else STRETCH)
        sums = blocks.open_sums(plan, own, locks)
        for start, stop in chunks:
            _pass(start, stop, source, model, work, sums, job)
        return own

    first, *others = parallel(worker, n, _cycles(points, model, pairs), BLOCK)
    return sum(others, first) if is_private else first, job.scores


def _cycles(points: Points, model: PackedComponents, pairs: bool) -> float:
    d = points.n_features
    dense = pairs or model.form != Form.DIAGONAL
    return len(model.constants) * (2 + d / 8 + dense * d * d / 64) * points.dtype.itemsize / 4


def _workspace(points: Points, k: int, stretch: int) -> _Workspace:
    d, lanes = points.n_features, simd.WIDE // points.dtype.itemsize
    most = min(stretch, round_up(len(points), 64))
    sizes = (
        most * d + 16,
        round_up(d, 4) * lanes,
        round_up(k, PAD_COMPONENTS) * (most + 16),
        len(_PER_ROW) * BLOCK,
    )
    rows, tile, table, per_row = blocks.carve(sizes, points.dtype)
    return _Workspace(rows, tile, table, per_row, stretch, most + 16)


@kernel
def _pass(
    start: int,
    stop: int,
    source: Int64s,
    model: PackedComponents,
    work: _Workspace,
    sums: blocks.Sums,
    job: _Job,
) -> None:
    d, k, summing = source[N_FEATURES], len(model.constants), len(sums.locks) > 0
    rows, table = simd.pointer(work.rows), simd.pointer(work.table)
    per_row, lanes = simd.pointer(work.per_row), simd.wide_lanes(rows)
    for first in range(start, stop, work.stretch):
        count = min(work.stretch, stop - first)
        if summing:
            read_rows(source, first, count, rows, d, 1)
        _read_weights(job, first, count, simd.advance(per_row, _WEIGHT * BLOCK))
        for i in range(0, count, lanes):
            read_rows(source, first + i, min(lanes, count - i), simd.pointer(work.tile), 1, lanes)
            part = simd.advance(table, i)
            best = _tile_costs(model, simd.pointer(work.tile), d, part, work.step)
            _tile_shares(model, part, work.step, best, summing, simd.advance(per_row, i))
        for i in range(count):
            simd.pointer(job.scores)[first + i] = per_row[_SCORE * BLOCK + i]
        if summing:
            ends_block = (first + count) % BLOCK == 0 or first + count == stop
            blocks.add_stretch(sums, rows, count, d, table, work.step, ends_block)
        else:
            _write_results(work, k, first, count, job)


@helper
def _read_weights(job: _Job, first: int, count: int, out: Pointer) -> None:
    """Lanes past the last row weigh nothing."""
    for i in range((count + 63) & -64):
        out[i] = i < count
    if len(job.weights):
        for i in range(count):
            out[i] = simd.pointer(job.weights)[first + i] * job.weight_scale


@helper
def _keep_cost(
    model: PackedComponents, table: Pointer, step: int, j: int, squares: Vector, best: Vector
) -> Vector:
    cost = simd.minimum(squares + simd.pointer(model.constants)[j], model.limit)  # NaN too
    simd.store(table, j * step, cost)
    return simd.minimum(cost, best)


@helper
def _tile_costs(
    model: PackedComponents, tile: Pointer, d: int, table: Pointer, step: int
) -> Vector:
    """Fill in a tile's part of the table, and return each row's least cost."""
    k, width = len(model.constants), model.vectors.shape[2]
    vectors, factors = simd.pointer(model.vectors), simd.pointer(model.factors)
    best = simd.fill(simd.load_wide(tile, 0), model.limit)
    if model.form == Form.TRIANGULAR:
        size = model.factors.shape[1] * d * model.factors.shape[3] * (len(model.factors) > 1)
        for j in range(k):
            own, factor = simd.advance(vectors, 3 * width * j), simd.advance(factors, size * j)
            squares = costs.triangular_squares(tile, d, own, width, factor)
            best = _keep_cost(model, table, step, j, squares, best)
        return best
    if model.form == Form.WHITENED:
        shared = simd.advance(vectors, 3 * width * (len(model.vectors) - 1))
        costs.whiten(tile, d, shared, width, factors)
    for j in range(0, k, 2):
        own = simd.advance(vectors, 3 * width * j)
        squares, next_squares = costs.diagonal_squares(
            tile, d, own, simd.advance(own, 3 * width), width
        )
        best = _keep_cost(model, table, step, j, squares, best)
        if j + 1 < k:
            best = _keep_cost(model, table, step, j + 1, next_squares, best)
    return best


@helper
def _tile_shares(
    model: PackedComponents,
    table: Pointer,
    step: int,
    best: Vector,
    summing: bool,
    per_row: Pointer,
) -> None:
    """Turn a tile's costs into responsibilities if `summing`, or else into memberships."""
    k, m, weight = len(model.constants), model.fuzziness, simd.load_wide(per_row, _WEIGHT * BLOCK)
    if not summing:
        simd.store(per_row, _LABEL * BLOCK, shares.first_at_best(table, step, k, best))
    if model.rule == Rule.GAUSSIAN:
        total = shares.gaussian_shares(table, step, k, best, model.cutoff)
    elif model.rule == Rule.FUZZY:
        total = shares.fuzzy_shares(table, step, k, best, model.cutoff, m, summing)
    else:
        total = shares.nearest_shares(table, step, k, best)
    score, factor, log_total = best, weight / total, log(total)
    if model.rule == Rule.GAUSSIAN:
        score = log_total - best * 0.5
    elif model.rule == Rule.FUZZY:
        power = exp(log_total * -m)
        score = best * (power * total)
        if summing:
            factor = power * weight
    simd.store(per_row, _SCORE * BLOCK, score)
    simd.store(per_row, _CONFIDENCE * BLOCK, factor)
    for j in range(k):
        simd.store(table, j * step, simd.load_wide(table, j * step) * factor)


@helper
def _write_results(work: _Workspace, k: int, first: int, count: int, job: _Job) -> None:
    per_row, table = simd.pointer(work.per_row), simd.pointer(work.table)
    for i in range(count):
        simd.pointer(job.labels)[first + i] = np.int32(per_row[_LABEL * BLOCK + i])
        simd.pointer(job.confidences)[first + i] = per_row[_CONFIDENCE * BLOCK + i]
    for i in range(count if len(job.memberships) else 0):
        for j in range(k):
            simd.pointer(job.memberships)[(first + i) * k + j] = table[j * work.step + i]
