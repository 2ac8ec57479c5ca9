"""Lloyd's algorithm: assign each row to its nearest centre, move each centre to its rows' mean."""

import collections
import itertools
import math
import operator
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple, cast

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.assign import Assigner, Problem
from gpuclust.backends.families.kmeans import kmeans_kernels
from gpuclust.backends.records import SumGrid
from gpuclust.backends.sparse_points import AnyPoints, SparsePoints
from gpuclust.host.types import Float64s, Floats, Indices, Int64s, Labels
from gpuclust.kmeans.assignment import SparseAssignment, start_assigner
from gpuclust.rows.base import Rows, Shard, concatenate_columns
from gpuclust.rows.features import as_float64, take_rows
from gpuclust.rows.memory import sparse_points

LOOKAHEAD, MOST_LOOKAHEAD = 8, 32  #: iterations sent to a card before their test for convergence
FEW_CENTRES = 64  # below this, a second read of the rows costs more than a screen saves

#: The clusters' means, and the square of each one's move, which is -1 for an empty cluster.
Update = tuple[Floats, list[float]]


class Stopping(NamedTuple):
    max_iter: int
    shift: float  #: stop once the centres' squared moves add up to no more than this


class Iterate(NamedTuple):
    """Where a run stands after `n_iter` iterations."""

    centres: Floats
    n_iter: int
    n_empty: int  #: clusters that have no weight
    is_last: bool


def iterates(rows: Rows, centres: Floats, stopping: Stopping, unit: bool) -> Iterator[Iterate]:
    """Yield `centres`, and then the centres after each iteration. `unit` keeps their length 1."""
    shift, updates = math.inf, _updates(rows, centres, unit, stopping.max_iter)
    for n_iter in itertools.count():
        means, moves = next(updates)
        n_empty = moves.count(-1)
        is_last = n_iter == stopping.max_iter or (shift <= stopping.shift and not n_empty)
        yield Iterate(centres, n_iter, n_empty, is_last)
        if is_last:
            return
        if n_empty and (refilled := _refilled(rows, centres, moves, unit)):
            means, moves = refilled
            updates = _updates(rows, means, unit, stopping.max_iter - n_iter - 1)
        shift = math.fsum([move for move in moves if move > 0])
        if shift == 0:
            yield Iterate(centres, n_iter + 1, n_empty, True)
            return
        centres = means


def _updates(rows: Rows, centres: Floats, unit: bool, n_more: int) -> Iterator[Update]:
    """Assign the rows and take their means: once from `centres`, and then `n_more` times again.

    A card that holds all rows is sent several rounds before the host waits for their moves. Rounds
    past the end of the run are never looked at. Later ones are cheaper, so more are sent at once.
    """
    backend = rows.backend
    queued: list[tuple[Floats, Float64s]] = []
    for done in range(n_more + 1):
        centres, shifts = next_centres(rows, centres, unit)
        if not rows.runs_ahead:
            yield centres, backend.to_host(shifts).tolist()
            continue
        queued.append((centres, shifts))
        if done == n_more or len(queued) > min(max(LOOKAHEAD, done // 4), MOST_LOOKAHEAD):
            moves = backend.to_host(backend.xp.stack([shifts for _, shifts in queued])).tolist()
            yield from zip([means for means, _ in queued], moves, strict=True)
            queued = []


def next_centres(rows: Rows, centres: Floats, unit: bool) -> tuple[Floats, Float64s]:
    """Return the means of the rows that are nearest to each centre, and their squared moves."""
    if sparse_points(rows) is not None:  # one shard, so there is nothing to merge
        return rows.reduce(_sparse_means, max, centres, rows.grid, unit)
    sums = rows.reduce(_sums, operator.add, centres, rows.grid)
    return kmeans_kernels(rows.backend).exact_means(sums, rows.grid, centres, unit)


def lloyd(rows: Rows, centres: Floats, stopping: Stopping, unit: bool = False) -> Iterate:
    """Return the last of `iterates`."""
    return collections.deque(iterates(rows, centres, stopping, unit), maxlen=1)[0]


def inertia(rows: Rows, centres: Floats) -> Fraction:
    """Return the exact weighted sum of squared distances to the nearest of `centres`."""
    return rows.reduce(_inertia, operator.add, centres, rows.grid)


def labels(rows: Rows, centres: Floats) -> Labels:
    """Return each row's nearest centre."""
    return rows.collect(_copied_labels, centres, rows.grid)


def release(rows: Rows) -> None:
    """Free the bounds and labels that the shards keep between iterations."""
    rows.reduce(_release, max)


def nearest_squares(backend: Backend, points: AnyPoints, centres: Floats) -> tuple[Labels, Floats]:
    """Return each row's nearest centre and squared distance, in a pass that keeps no bounds."""
    if len(centres) < FEW_CENTRES:
        return backend.nearest_two(points, centres)[:2]
    labels = backend.nearest(points, centres)
    return labels, backend.own_distances(points, centres, labels)


def _assigner(shard: Shard, centres: Floats, grid: SumGrid) -> Assigner:
    """Return the shard's assigner, up to date with `centres`, which never change in place."""
    assigner, current = shard.state.pop("lloyd", (None, None))
    if assigner is None or len(current) != len(centres):
        assigner = _start_assigner(shard, centres, grid)
    elif current is not centres:
        assigner.assign(centres)
    shard.state["lloyd"] = assigner, centres
    return assigner


def _start_assigner(shard: Shard, centres: Floats, grid: SumGrid) -> Assigner:
    if isinstance(shard.points, SparsePoints):
        return SparseAssignment(shard.backend, shard.points, shard.weights, grid, centres)
    problem = Problem(shard.points, shard.weights, len(centres), grid)
    return start_assigner(shard.backend, problem, centres)


def _labels(shard: Shard, centres: Floats, grid: SumGrid) -> Labels:
    if shard.kept:
        return _assigner(shard, centres, grid).labels
    return shard.backend.nearest(shard.points, centres)


def _copied_labels(shard: Shard, centres: Floats, grid: SumGrid) -> Labels:
    """An assigner changes its own labels in place."""
    return _labels(shard, centres, grid).copy()


def _sums(shard: Shard, centres: Floats, grid: SumGrid) -> Int64s:
    if shard.kept:
        return _assigner(shard, centres, grid).sums
    nearest = _labels(shard, centres, grid)
    return shard.backend.exact_sums(shard.points, shard.weights, nearest, len(centres), grid)


def _sparse_means(
    shard: Shard, centres: Floats, grid: SumGrid, unit: bool
) -> tuple[Floats, Float64s]:
    return cast(SparseAssignment, _assigner(shard, centres, grid)).means(unit)


def _inertia(shard: Shard, centres: Floats, grid: SumGrid) -> Fraction:
    squares = shard.backend.own_distances(shard.points, centres, _labels(shard, centres, grid))
    return shard.backend.exact_total(squares, shard.weights)


def _release(shard: Shard) -> bool:
    return shard.state.pop("lloyd", None) is not None


def _refilled(rows: Rows, centres: Floats, moves: list[float], unit: bool) -> Update | None:
    """Update the centres after each empty cluster has taken a row, the farthest from its centre.

    That row leaves its own cluster, as in scikit-learn. So do its copies, for which a weight may
    stand. Returns None if every row lies on its centre.
    """
    backend, empty = rows.backend, np.flatnonzero(np.less(moves, 0)).astype(np.int32)
    squares, numbers = rows.reduce(_farthest, concatenate_columns, centres, rows.grid, len(empty))
    if not len(squares):
        return None
    chosen = np.unique(squares, return_index=True)[1][::-1][: len(empty)]
    donated, least = rows.take(numbers[chosen].astype(np.int64)), float(squares[chosen[-1]])
    arguments = centres, rows.grid, donated, backend.to_device(empty), least
    sums = rows.reduce(_sums_after_relocation, operator.add, *arguments)
    means, shifts = kmeans_kernels(backend).exact_means(sums, rows.grid, centres, unit)
    return means, backend.to_host(shifts).tolist()


def _own_squares(shard: Shard, centres: Floats, nearest: Labels) -> Float64s:
    """Return each row's squared distance to its centre, or zero if the row has no weight."""
    squares = as_float64(shard.backend, shard.backend.own_distances(shard.points, centres, nearest))
    return squares if shard.weights is None else squares * (shard.weights > 0)


def _farthest(shard: Shard, centres: Floats, grid: SumGrid, count: int) -> tuple[Float64s, Indices]:
    """Return the `count` largest squared distances above zero, and the first row at each.

    Taking each distance once keeps two clusters from landing on copies of one row.
    """
    backend, xp = shard.backend, shard.backend.xp
    squares = _own_squares(shard, centres, _labels(shard, centres, grid))
    far = xp.flatnonzero(squares >= xp.maximum(xp.unique(squares)[-count:][:1], math.ulp(0)))
    distinct, first = np.unique(backend.to_host(squares[far]), return_index=True)
    return distinct, shard.first_row + backend.to_host(far)[first]


def _sums_after_relocation(
    shard: Shard, centres: Floats, grid: SumGrid, donated: Floats, empty: Labels, least: float
) -> Int64s:
    """Return `_sums` with each row that equals ``donated[i]`` moved to cluster ``empty[i]``.

    Only rows whose squared distance to their centre is `least` or more can be such.
    """
    backend = shard.backend
    nearest, sums = _labels(shard, centres, grid), _sums(shard, centres, grid)
    far = backend.xp.flatnonzero(_own_squares(shard, centres, nearest) >= least)
    if not len(far):
        return sums
    points = take_rows(backend, shard.points, far)
    weights = None if shard.weights is None else shard.weights[far]
    match, apart, _ = backend.nearest_two(points, donated)
    moved = backend.xp.where(as_float64(backend, apart) == 0, empty[match], nearest[far])
    before, after = (
        backend.exact_sums(points, weights, own, len(centres), grid)
        for own in (nearest[far], moved)
    )
    after -= before  # in place, since the tables of sparse rows are large
    after += sums
    return after
