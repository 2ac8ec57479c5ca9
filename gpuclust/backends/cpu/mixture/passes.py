"""One sweep over the rows: costs, shares, and then either moments or each row's results.

Rows are taken a stretch at a time, so the only table of rows by components stays in the cache.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.microkernels import exp, log
from gpuclust.backends.cpu.mixture import blocks, costs, shares
from gpuclust.backends.cpu.read import N_FEATURES, read_rows, source_of
from gpuclust.backends.cpu.sums import NO_WEIGHTS, PRIVATE_TABLE_BYTES
from gpuclust.backends.families.mixture import (
    BLOCK,
    COST_LIMIT,
    PAD_COMPONENTS,
    Form,
    MomentPlan,
    MomentTables,
    PackedComponents,
    Products,
    Rule,
    SoftLabels,
)
from gpuclust.backends.records import Points
from gpuclust.host.jit import helper, kernel
from gpuclust.host.threads import Chunks, parallel, round_up

#: Rows in a stretch: enough to pay for loading a component's sums, few enough to stay in cache.
#: Products of pairs take a whole block instead, so that only one component's sums are ever open.
STRETCH = 256


class _Model(NamedTuple):
    """`PackedComponents` in plain numbers, which Numba passes faster than enumerations."""

    rule: int
    form: int
    fuzziness: float
    cutoff: float
    constants: np.ndarray
    vectors: np.ndarray
    factors: np.ndarray
    limit: float


class _Workspace(NamedTuple):
    rows: np.ndarray  #: a stretch, row by row
    tile: np.ndarray  #: some of those rows, in lanes
    table: np.ndarray  #: for each component, the stretch's costs, then shares, then pulls
    per_row: np.ndarray  #: the stretch's `_PER_ROW` values, `BLOCK` apart
    stretch: int
    step: int  #: between components in the table; a power of two would fill few cache sets


_WEIGHT, _SCORE, _LABEL, _CONFIDENCE = _PER_ROW = range(4)


class _Job(NamedTuple):
    """Arrays with an entry for each row. Those that do not apply are empty."""

    weights: np.ndarray
    weight_scale: float
    scores: np.ndarray
    labels: np.ndarray
    confidences: np.ndarray
    memberships: np.ndarray


def soft_labels(points: Points, components: PackedComponents, memberships: bool) -> SoftLabels:
    (n, k), dtype = (len(points), len(components.constants)), points.dtype
    table, labels = np.empty((n * memberships, k), dtype), np.empty(n, np.int32)
    job = _Job(NO_WEIGHTS, 1.0, np.empty(n, dtype), labels, np.empty(n, dtype), table.ravel())
    source, model, no_sums = source_of(points), _model(components), blocks.no_sums(dtype)

    def worker(chunks: Chunks) -> None:
        work = _workspace(points, k, STRETCH)
        for start, stop in chunks:
            _pass(start, stop, source, model, work, no_sums, job)

    parallel(worker, n, _cycles(points, components, False))
    return SoftLabels(labels, job.scores, job.confidences, table if memberships else None)


def soft_moments(
    points: Points, weights: np.ndarray | None, components: PackedComponents, plan: MomentPlan
) -> tuple[MomentTables, np.ndarray]:
    (n, d), k, dtype = points.data.shape, len(components.constants), points.dtype
    unused = np.empty(0, np.int32), np.empty(0, dtype), np.empty(0, dtype)
    weights = NO_WEIGHTS if weights is None else weights
    job = _Job(weights, plan.weight_scale, np.empty(n, dtype), *unused)
    source, model, pairs = source_of(points), _model(components), plan.products != Products.SQUARES
    total, locks = plan.empty_tables(np, k, d), np.zeros(k, np.int64)
    private = plan.products == Products.POOLED or total.products.nbytes <= PRIVATE_TABLE_BYTES
    unclaimed = iter([total])  # the first thread needs no tables of its own

    def worker(chunks: Chunks) -> MomentTables:
        tables = (next(unclaimed, None) or plan.empty_tables(np, k, d)) if private else total
        work = _workspace(points, k, BLOCK if pairs else STRETCH)
        sums = blocks.open_sums(plan, d, tables, np.zeros_like(locks) if private else locks)
        for start, stop in chunks:
            _pass(start, stop, source, model, work, sums, job)
        return tables

    for tables in parallel(worker, n, _cycles(points, components, pairs), BLOCK):
        for whole, part in zip(total, tables, strict=True):
            if part is not whole:
                whole += part
    return total, job.scores


def _model(components: PackedComponents) -> _Model:
    rule, form, m, cutoff, constants, vectors, factors = components
    limit = COST_LIMIT[vectors.itemsize]
    return _Model(int(rule), int(form), m, cutoff, constants, vectors, factors, limit)


def _cycles(points: Points, components: PackedComponents, pairs: bool) -> float:
    d = points.n_features
    dense = pairs or components.form != Form.DIAGONAL
    return len(components.constants) * (2 + d / 8 + dense * d * d / 64) * points.dtype.itemsize / 4


def _workspace(points: Points, k: int, stretch: int) -> _Workspace:
    d, lanes = points.n_features, simd.WIDE // points.dtype.itemsize
    most = min(stretch, round_up(len(points), 64))
    sizes = (
        most * d + 16,
        round_up(d, costs.SIDE) * lanes,
        round_up(k, PAD_COMPONENTS) * (most + 16),
        len(_PER_ROW) * BLOCK,
    )
    rows, tile, table, per_row = blocks.carve(sizes, points.dtype)
    return _Workspace(rows, tile, table, per_row, stretch, most + 16)


@kernel
def _pass(start: int, stop: int, source: Any, model: Any, work: Any, sums: Any, job: Any) -> None:
    d, k, summing = source[N_FEATURES], len(model.constants), len(sums.locks) > 0
    rows, table, per_row = (
        simd.pointer(work.rows),
        simd.pointer(work.table),
        simd.pointer(work.per_row),
    )
    for first in range(start, stop, work.stretch):
        count = min(work.stretch, stop - first)
        read_rows(source, first, count, rows, d, 1)
        _read_weights(job, first, count, simd.advance(per_row, _WEIGHT * BLOCK))
        for i in range(0, count, simd.wide_lanes(rows)):
            costs.fill_tile(simd.advance(rows, i * d), d, simd.pointer(work.tile))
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
def _read_weights(job: Any, first: int, count: int, out: Any) -> None:
    """Lanes past the last row weigh nothing."""
    for i in range((count + 63) & -64):
        out[i] = i < count
    if len(job.weights):
        for i in range(count):
            out[i] = simd.pointer(job.weights)[first + i] * job.weight_scale


@helper
def _keep_cost(model: Any, table: Any, step: int, j: int, squares: Any, best: Any) -> Any:
    cost = simd.minimum(squares + simd.pointer(model.constants)[j], model.limit)  # NaN too
    simd.store(table, j * step, cost)
    return simd.minimum(cost, best)


@helper
def _tile_costs(model: Any, tile: Any, d: int, table: Any, step: int) -> Any:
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
def _tile_shares(model: Any, table: Any, step: int, best: Any, summing: bool, per_row: Any) -> None:
    """Turn a tile's costs into pulls if `summing`, or else into memberships."""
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
def _write_results(work: Any, k: int, first: int, count: int, job: Any) -> None:
    per_row, table = simd.pointer(work.per_row), simd.pointer(work.table)
    for i in range(count):
        simd.pointer(job.labels)[first + i] = np.int32(per_row[_LABEL * BLOCK + i])
        simd.pointer(job.confidences)[first + i] = per_row[_CONFIDENCE * BLOCK + i]
    for i in range(count if len(job.memberships) else 0):
        for j in range(k):
            simd.pointer(job.memberships)[(first + i) * k + j] = table[j * work.step + i]
