"""One sweep over the rows: costs, shares, and then either moments or each row's results.

Rows are taken a stretch at a time, so the only table of rows by components stays in the cache.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.elementary import exp, log
from gpuclust.backends.cpu.read import N_FEATURES, read_rows, source_of
from gpuclust.backends.cpu.soft import costs, moments, shares
from gpuclust.backends.cpu.sums import NO_WEIGHTS, _deposit, _rounders
from gpuclust.backends.cpu.threads import Chunks, parallel, round_up, scratch
from gpuclust.backends.records import Points
from gpuclust.backends.soft import (
    BLOCK,
    COST_LIMIT,
    PAD_COMPONENTS,
    Components,
    Form,
    MomentPlan,
    Rule,
    SoftLabels,
)
from gpuclust.jit import helper, kernel

STRETCH = 256  # rows: enough to pay for loading a component's sums, few enough to stay in cache
STEP = STRETCH + 16  # between components in the table; a power of two would fill few cache sets
BATCH_BYTES = 2**19  # of closed blocks' sums, which a thread gathers before it takes a lock
STRIPE_BYTES = 2**18  # of the integer table under one lock

_NO_LABELS = np.empty(0, np.int32)


class _Model(NamedTuple):
    """`Components` in plain numbers, which Numba passes faster than enumerations."""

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
    per_row: np.ndarray  #: the stretch's `_PER_ROW` values, `STRETCH` apart


_WEIGHT, _SCORE, _LABEL, _CONFIDENCE = _PER_ROW = range(4)


class _Sums(NamedTuple):
    """What `soft_moments` needs besides. Without it, every array is empty."""

    weights: np.ndarray
    weight_scale: float
    full: bool
    origins: np.ndarray
    listed: np.ndarray
    staged: np.ndarray
    running: np.ndarray  #: of the open block, for each component
    closed: np.ndarray  #: for each block of a batch and each component, in the table's columns
    columns: int


class _Results(NamedTuple):
    scores: np.ndarray
    labels: np.ndarray
    confidences: np.ndarray
    memberships: np.ndarray


def soft_labels(points: Points, components: Components, memberships: bool) -> SoftLabels:
    (n, k), dtype = (len(points), len(components.constants)), points.dtype
    table, nothing = np.empty((n * memberships, k), dtype), np.empty(0, dtype)
    out = _Results(np.empty(n, dtype), np.empty(n, np.int32), np.empty(n, dtype), table.ravel())
    no_rows = np.empty(0, np.int64)
    sums = _Sums(NO_WEIGHTS, 1.0, False, nothing, no_rows, nothing, nothing, nothing, 0)
    source, model = source_of(points), _model(components)

    def worker(chunks: Chunks) -> None:
        work = _workspace(points, k)
        for start, stop in chunks:
            _sweep(start, stop, source, model, work, sums, out)

    parallel(worker, n, _cycles(points, components, False))
    return SoftLabels(out.labels, out.scores, out.confidences, table if memberships else None)


def soft_moments(
    points: Points, weights: np.ndarray | None, components: Components, plan: MomentPlan
) -> tuple[np.ndarray, np.ndarray]:
    (n, k), dtype = (len(points), len(components.constants)), points.dtype
    table = np.zeros(plan.grid.shape(k, plan.n_moments(points.n_features)), np.int64)
    out = _Results(np.empty(n, dtype), _NO_LABELS, np.empty(0, dtype), np.empty(0, dtype))
    source, model, rounders = source_of(points), _model(components), _rounders(plan.grid)
    batch = min(max(1, BATCH_BYTES // (table[:, 0].size * dtype.itemsize)), -(-n // BLOCK))
    stripe = max(1, STRIPE_BYTES // table[0].nbytes)
    locks = {first: threading.Lock() for first in range(0, k, stripe)}

    def worker(chunks: Chunks) -> None:
        work, sums = _workspace(points, k), _sums(points, weights, plan, batch, table)
        for chunk_start, chunk_stop in chunks:
            for start in range(chunk_start, chunk_stop, batch * BLOCK):
                stop = min(start + batch * BLOCK, chunk_stop)
                _sweep(start, stop, source, model, work, sums, out)
                n_blocks = -(-(stop - start) // BLOCK)
                for first, lock in locks.items():
                    with lock:
                        last = min(first + stripe, k)
                        _add_blocks(first, last, sums.closed, n_blocks, rounders, table)

    parallel(worker, n, _cycles(points, components, plan.full), BLOCK)
    return table, out.scores


def _model(components: Components) -> _Model:
    rule, form, m, cutoff, constants, vectors, factors = components
    limit = COST_LIMIT[vectors.itemsize]
    return _Model(int(rule), int(form), m, cutoff, constants, vectors, factors, limit)


def _cycles(points: Points, components: Components, full: bool) -> float:
    d = points.n_features
    dense = full or components.form != Form.DIAGONAL
    return len(components.constants) * (2 + d / 8 + dense * d * d / 64) * points.dtype.itemsize / 4


def _workspace(points: Points, k: int) -> _Workspace:
    d, lanes = points.n_features, simd.WIDE // points.dtype.itemsize
    sizes = (
        STRETCH * d + 16,
        round_up(d, costs.SIDE) * lanes,
        round_up(k, PAD_COMPONENTS) * STEP,
        len(_PER_ROW) * STRETCH,
    )
    return _Workspace(*_carve(sizes, points.dtype))


def _sums(
    points: Points, weights: np.ndarray | None, plan: MomentPlan, batch: int, table: np.ndarray
) -> _Sums:
    (k, _, columns), width = table.shape, plan.origins.shape[1]
    lines = moments.SECOND + (round_up(points.n_features, moments.BAND) if plan.full else 1)
    sizes = (
        2 * STRETCH * (width + 16) * plan.full,
        len(plan.origins) * lines * width,
        batch * k * columns + 16,
    )
    staged, running, closed = _carve(sizes, points.dtype)
    return _Sums(
        NO_WEIGHTS if weights is None else weights,
        plan.weight_scale,
        plan.full,
        plan.origins.ravel(),
        np.empty(STEP, np.int64),
        staged,
        running,
        closed,
        columns,
    )


def _carve(sizes: tuple[int, ...], dtype: np.dtype[Any]) -> list[np.ndarray]:
    """Zeroed vectors that start on cache lines, from one allocation."""
    whole, parts = scratch(sum(sizes) + 16 * len(sizes), dtype), []
    for size in sizes:
        parts.append(whole[:size])
        whole = whole[round_up(size, 16) :]
    return parts


@kernel
def _sweep(start: int, stop: int, source: Any, model: Any, work: Any, sums: Any, out: Any) -> None:
    d, k, summing = source[N_FEATURES], len(model.constants), sums.columns > 0
    rows, per_row = simd.pointer(work.rows), simd.pointer(work.per_row)
    for first in range(start, stop, STRETCH):
        count = min(STRETCH, stop - first)
        read_rows(source, first, count, rows, d, 1)
        _read_weights(sums, first, count, simd.advance(per_row, _WEIGHT * STRETCH))
        for i in range(0, count, simd.wide_lanes(rows)):
            costs.fill_tile(simd.advance(rows, i * d), d, simd.pointer(work.tile))
            table = simd.advance(simd.pointer(work.table), i)
            best = _tile_costs(model, simd.pointer(work.tile), d, table)
            _tile_shares(model, table, best, summing, simd.advance(per_row, i))
        for i in range(count):
            simd.pointer(out.scores)[first + i] = per_row[_SCORE * STRETCH + i]
        if summing:
            _add_stretch(work, sums, k, d, count, model.vectors.shape[2])
            if (first + count) % BLOCK == 0 or first + count == stop:
                _close_block(sums, k, d, model.vectors.shape[2], (first - start) // BLOCK)
        else:
            _write_results(work, k, first, count, out)


@helper
def _read_weights(sums: Any, first: int, count: int, out: Any) -> None:
    """Lanes past the last row weigh nothing."""
    for i in range(STRETCH):
        out[i] = i < count
    if len(sums.weights):
        for i in range(count):
            out[i] = simd.pointer(sums.weights)[first + i] * sums.weight_scale


@helper
def _keep_cost(model: Any, table: Any, j: int, squares: Any, best: Any) -> Any:
    cost = simd.minimum(squares + simd.pointer(model.constants)[j], model.limit)  # NaN too
    simd.store(table, j * STEP, cost)
    return simd.minimum(cost, best)


@helper
def _tile_costs(model: Any, tile: Any, d: int, table: Any) -> Any:
    """Fill in a tile's part of the table, and return each row's least cost."""
    k, width = len(model.constants), model.vectors.shape[2]
    vectors, factors = simd.pointer(model.vectors), simd.pointer(model.factors)
    best = simd.fill(simd.load_wide(tile, 0), model.limit)
    if model.form == Form.TRIANGULAR:
        size = model.factors.shape[1] * d * model.factors.shape[3]
        for j in range(k):
            own, factor = simd.advance(vectors, 3 * width * j), simd.advance(factors, size * j)
            squares = costs.triangular_squares(tile, d, own, width, factor)
            best = _keep_cost(model, table, j, squares, best)
        return best
    if model.form == Form.WHITENED:
        shared = simd.advance(vectors, 3 * width * (len(model.vectors) - 1))
        costs.whiten(tile, d, shared, width, factors)
    for j in range(0, k, 2):
        own = simd.advance(vectors, 3 * width * j)
        squares, next_squares = costs.diagonal_squares(
            tile, d, own, simd.advance(own, 3 * width), width
        )
        best = _keep_cost(model, table, j, squares, best)
        if j + 1 < k:
            best = _keep_cost(model, table, j + 1, next_squares, best)
    return best


@helper
def _tile_shares(model: Any, table: Any, best: Any, summing: bool, per_row: Any) -> None:
    """Turn a tile's costs into pulls if `summing`, or else into memberships."""
    k, m, weight = len(model.constants), model.fuzziness, simd.load_wide(per_row, _WEIGHT * STRETCH)
    if not summing:
        simd.store(per_row, _LABEL * STRETCH, shares.first_at_best(table, STEP, k, best))
    if model.rule == Rule.GAUSSIAN:
        total = shares.gaussian_shares(table, STEP, k, best, model.cutoff)
    elif model.rule == Rule.FUZZY:
        total = shares.fuzzy_shares(table, STEP, k, best, model.cutoff, m, summing)
    else:
        total = shares.nearest_shares(table, STEP, k, best)
    score, factor, log_total = best, weight / total, log(total)
    if model.rule == Rule.GAUSSIAN:
        score = log_total - best * 0.5
    elif model.rule == Rule.FUZZY:
        power = exp(log_total * -m)
        score = best * (power * total)
        if summing:
            factor = power * weight
    simd.store(per_row, _SCORE * STRETCH, score)
    simd.store(per_row, _CONFIDENCE * STRETCH, factor)
    for j in range(k):
        simd.store(table, j * STEP, simd.load_wide(table, j * STEP) * factor)


@helper
def _add_stretch(work: Any, sums: Any, k: int, d: int, count: int, width: int) -> None:
    x, listed = simd.pointer(work.rows), simd.pointer(sums.listed)
    size = len(sums.running) // (len(sums.origins) // width)
    together = 1 if sums.full else PAD_COMPONENTS
    for j in range(0, k, together):
        pulls = simd.advance(simd.pointer(work.table), j * STEP)
        origin = simd.advance(simd.pointer(sums.origins), j * width)
        running = simd.advance(simd.pointer(sums.running), j * size)
        found = moments.list_pulling(pulls, STEP, together, count, listed)
        if found and not sums.full:
            moments.add_diagonal(x, d, listed, found, pulls, STEP, origin, running, width)
        elif found:
            staged = simd.pointer(sums.staged)
            moments.add_full(x, d, listed, found, pulls, origin, running, width, staged)


@helper
def _close_block(sums: Any, k: int, d: int, width: int, block: int) -> None:
    size = len(sums.running) // (len(sums.origins) // width)
    for j in range(k):
        running = simd.advance(simd.pointer(sums.running), j * size)
        out = simd.advance(simd.pointer(sums.closed), (block * k + j) * sums.columns)
        moments.close_block(running, size, width, d, sums.full, out)


@helper
def _write_results(work: Any, k: int, first: int, count: int, out: Any) -> None:
    per_row, table = simd.pointer(work.per_row), simd.pointer(work.table)
    for i in range(count):
        simd.pointer(out.labels)[first + i] = np.int32(per_row[_LABEL * STRETCH + i])
        simd.pointer(out.confidences)[first + i] = per_row[_CONFIDENCE * STRETCH + i]
    for i in range(count if len(out.memberships) else 0):
        for j in range(k):
            simd.pointer(out.memberships)[(first + i) * k + j] = table[j * STEP + i]


@kernel
def _add_blocks(
    first: int, last: int, closed: Any, n_blocks: int, rounders: Any, sums: Any
) -> None:
    """Round some components' sums to the grid, block by block, and add them to the table."""
    (k, limbs, columns), table = sums.shape, simd.pointer(sums)
    eight = simd.load_line(table, 0)
    for j in range(first, last):
        for block in range(n_blocks):
            for f in range(0, columns, 8):
                values = simd.load_like(simd.pointer(closed), (block * k + j) * columns + f, eight)
                values = simd.convert(values, np.float64)
                _deposit(values, rounders, table, columns, j * limbs * columns + f, -1)
