"""Lloyd's algorithm: assign each row to its nearest centre, move each centre to its rows' mean."""

import collections
import itertools
import math
import operator
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.kmeans import Assigner, kmeans_kernels
from gpuclust.backends.records import FLOAT64, Points, SumGrid
from gpuclust.host.types import Float64s, Floats, Indices, Int64s, Labels
from gpuclust.rows.base import Rows, Shard, concatenate_columns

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
        shift = math.fsum([move for move in moves if move > 0])
        if n_empty and _refill(
            rows, centres, means := means.copy(), np.flatnonzero(np.less(moves, 0))
        ):
            shift, updates = math.inf, _updates(rows, means, unit, stopping.max_iter - n_iter - 1)
        if shift == 0:
            yield Iterate(centres, n_iter + 1, n_empty, True)
            return
        centres = means


def _updates(rows: Rows, centres: Floats, unit: bool, n_more: int) -> Iterator[Update]:
    """Assign the rows and take their means: once from `centres`, and then `n_more` times again.

    A card that holds all rows is sent several rounds before the host waits for their moves. Rounds
    past the end of the run are never looked at. Later ones are cheaper, so more are sent at once.
    """
    backend, kernels, k = rows.backend, kmeans_kernels(rows.backend), len(centres)
    done = 0
    while done <= n_more:
        ahead = min(max(LOOKAHEAD, done // 3), MOST_LOOKAHEAD, n_more - done)
        means, shifts = [], []
        for _ in range(1 + ahead * rows.runs_ahead):
            sums = rows.reduce(_sums, operator.add, centres, rows.grid)
            centres, squares = kernels.exact_means(sums, rows.grid, centres, unit)
            means.append(centres)
            shifts.append(squares)
        moves = backend.to_host(backend.xp.concatenate(shifts)).reshape(-1, k).tolist()
        yield from zip(means, moves, strict=True)
        done += len(means)


def lloyd(rows: Rows, centres: Floats, stopping: Stopping, unit: bool = False) -> Iterate:
    """Return the last of `iterates`."""
    return collections.deque(iterates(rows, centres, stopping, unit), maxlen=1)[0]


def inertia(rows: Rows, centres: Floats) -> Fraction:
    """Return the exact weighted sum of squared distances to the nearest of `centres`."""
    return rows.reduce(_inertia, operator.add, centres, rows.grid)


def labels(rows: Rows, centres: Floats) -> Labels:
    return rows.collect(_labels, centres, rows.grid)


def release(rows: Rows) -> None:
    """Free the bounds and labels that the shards keep between iterations."""
    rows.reduce(_release, max)


def nearest_squares(backend: Backend, points: Points, centres: Floats) -> tuple[Labels, Floats]:
    """Return each row's nearest centre and squared distance, in a pass that keeps no bounds."""
    if len(centres) < FEW_CENTRES:
        return backend.nearest_two(points, centres)[:2]
    labels = backend.nearest(points, centres)
    return labels, backend.own_distances(points, centres, labels)


def widened(backend: Backend, values: Floats) -> Float64s:
    """Return a vector in float64. CuPy's own conversion would flush subnormal numbers."""
    return backend.read(Points(values[:, None], FLOAT64))[:, 0]


def _assigner(shard: Shard, centres: Floats, grid: SumGrid) -> Assigner:
    """Return the shard's assigner, up to date with `centres`, which never change in place."""
    assigner, current = shard.state.pop("lloyd", (None, None))
    if assigner is None or len(current) != len(centres):
        kernels = kmeans_kernels(shard.backend)
        assigner = kernels.assigner(shard.points, shard.weights, len(centres), grid)
    if current is not centres:
        assigner.assign(centres)
    shard.state["lloyd"] = assigner, centres
    return assigner


def _labels(shard: Shard, centres: Floats, grid: SumGrid) -> Labels:
    if shard.kept:
        return _assigner(shard, centres, grid).labels.copy()
    return shard.backend.nearest(shard.points, centres)


def _sums(shard: Shard, centres: Floats, grid: SumGrid) -> Int64s:
    if shard.kept:
        return _assigner(shard, centres, grid).sums
    nearest = _labels(shard, centres, grid)
    return shard.backend.exact_sums(shard.points, shard.weights, nearest, len(centres), grid)


def _inertia(shard: Shard, centres: Floats, grid: SumGrid) -> Fraction:
    squares = shard.backend.own_distances(shard.points, centres, _labels(shard, centres, grid))
    return shard.backend.exact_total(squares, shard.weights)


def _release(shard: Shard) -> bool:
    return shard.state.pop("lloyd", None) is not None


def _refill(rows: Rows, centres: Floats, means: Floats, empty: Indices) -> bool:
    """Move the `empty` clusters' means onto the rows farthest from their own. False if none is."""
    arguments = centres, means, rows.grid, len(empty)
    distances, indices = rows.reduce(_farthest, concatenate_columns, *arguments)
    chosen = indices[np.unique(distances, return_index=True)[1]][::-1][: len(empty)]
    if len(chosen):
        means[rows.backend.to_device(empty[: len(chosen)])] = rows.take(chosen.copy())
    return len(chosen) > 0


def _farthest(
    shard: Shard, centres: Floats, means: Floats, grid: SumGrid, count: int
) -> tuple[Float64s, Indices]:
    """Return the `count` largest distances above zero, and the first row at each.

    Taking each distance once keeps two clusters from landing on copies of one row.
    """
    backend, xp = shard.backend, shard.backend.xp
    squares = widened(
        backend, backend.own_distances(shard.points, means, _labels(shard, centres, grid))
    )
    if shard.weights is not None:
        squares[shard.weights == 0] = 0
    least = max(float(xp.unique(squares)[-count:][0]), math.ulp(0))
    far = xp.flatnonzero(squares >= least)
    distances, first = np.unique(backend.to_host(squares[far]), return_index=True)
    return distances, shard.first_row + backend.to_host(far)[first]
