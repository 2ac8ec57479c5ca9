"""Lloyd's algorithm: assign each row to its nearest centre, move each centre to its rows' mean."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.kmeans import Assigner, kmeans_kernels
from gpuclust.backends.records import Array, Points, SumGrid
from gpuclust.rows.base import Rows, Shard

FEW_CENTRES = 64  # below this, a second read of the rows costs more than a screen saves


class Stopping(NamedTuple):
    max_iter: int
    shift: float  #: stop once the centres' squared moves add up to no more than this


class Solution(NamedTuple):
    centres: Array
    n_iter: int
    sums: Array  #: of the rows nearest to each of `centres`


def lloyd(
    rows: Rows,
    centres: Array,
    stopping: Stopping,
    unit: bool = False,
    watch: Callable[[int, Array], None] | None = None,
    keep: Callable[[int, Array], None] | None = None,
    done: int = 0,
) -> Solution:
    """Iterate from `centres`, which `done` iterations have led to.

    `watch` sees each iteration's number and centres, the start's too. `keep` sees them just before,
    unless they are the last: it gets each `done` and `centres` from which the run can be resumed.
    """
    sums = rows.reduce(_assign, operator.add, centres, rows.grid)
    for n_iter in range(done + 1, stopping.max_iter + 1):
        if keep:
            keep(n_iter - 1, centres)
        if watch:
            watch(n_iter - 1, centres)
        means, shifts = kmeans_kernels(rows.backend).exact_means(sums, rows.grid, centres, unit)
        moves = shifts.tolist()
        refilled = min(moves) < 0 and _refill(rows, centres, means, np.flatnonzero(shifts < 0))
        shift = math.inf if refilled else math.fsum([move for move in moves if move > 0])
        if shift == 0:
            break
        centres = means
        sums = rows.reduce(_assign, operator.add, centres, rows.grid)
        if shift <= stopping.shift and count_occupied(rows, sums) == len(centres):
            break
    if watch:
        watch(n_iter, centres)
    return Solution(centres, n_iter, sums)


def count_occupied(rows: Rows, sums: Array) -> int:
    """How many clusters have any weight."""
    return sum(map(any, rows.backend.to_host(sums[:, :, rows.n_features]).tolist()))


def inertia(rows: Rows, centres: Array) -> Fraction:
    """The exact weighted sum of squared distances to the nearest of `centres`."""
    return rows.reduce(_inertia, operator.add, centres, rows.grid)


def labels(rows: Rows, centres: Array) -> Array:
    return rows.collect(_labels, centres, rows.grid)


def release(rows: Rows) -> None:
    """Free the bounds and labels that the shards keep between iterations."""
    rows.reduce(_release, max)


def nearest_squares(backend: Backend, points: Points, centres: Array) -> tuple[Array, Array]:
    """Each row's nearest centre and squared distance, in a pass that keeps no bounds."""
    if len(centres) < FEW_CENTRES:
        return backend.nearest_two(points, centres)[:2]
    labels = backend.nearest(points, centres)
    return labels, backend.own_distances(points, centres, labels)


class _Once:
    """Stands in for an assigner on a shard that keeps no bounds."""

    def __init__(self, shard: Shard, centres: Array, grid: SumGrid) -> None:
        self.labels = shard.backend.nearest(shard.points, centres)
        self._shard, self._format = shard, (len(centres), grid)

    @property
    def sums(self) -> Array:
        shard = self._shard
        return shard.backend.exact_sums(shard.points, shard.weights, self.labels, *self._format)


def _assigned(shard: Shard, centres: Array, grid: SumGrid) -> Assigner | _Once:
    """The shard's assigner, up to date with `centres`, which are never changed in place."""
    if not shard.kept:
        return _Once(shard, centres, grid)
    assigner, current = shard.state.pop("lloyd", (None, None))
    if assigner is None or len(current) != len(centres):
        assigner = kmeans_kernels(shard.backend).assigner(
            shard.points, shard.weights, len(centres), grid
        )
    if current is not centres:
        assigner.assign(centres)
    shard.state["lloyd"] = assigner, centres
    return assigner


def _assign(shard: Shard, centres: Array, grid: SumGrid) -> Array:
    return _assigned(shard, centres, grid).sums


def _labels(shard: Shard, centres: Array, grid: SumGrid) -> Array:
    return _assigned(shard, centres, grid).labels.copy()


def _inertia(shard: Shard, centres: Array, grid: SumGrid) -> Fraction:
    nearest = _assigned(shard, centres, grid).labels
    squares = shard.backend.own_distances(shard.points, centres, nearest)
    return shard.backend.exact_total(squares, shard.weights)


def _release(shard: Shard) -> bool:
    return shard.state.pop("lloyd", None) is not None


def _refill(rows: Rows, centres: Array, means: Array, empty: np.ndarray) -> bool:
    """Move the `empty` clusters' means onto the rows farthest from their own. False if none is."""
    distances, indices = rows.reduce(_farthest, _join, centres, means, rows.grid, len(empty))
    chosen = indices[np.unique(distances, return_index=True)[1]][::-1][: len(empty)]
    if len(chosen):
        means[rows.backend.to_device(empty[: len(chosen)])] = rows.take(chosen.copy())
    return len(chosen) > 0


def _farthest(
    shard: Shard, centres: Array, means: Array, grid: SumGrid, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest distances above zero, and the first row at each.

    Taking each distance once keeps two clusters from landing on copies of one row.
    """
    backend, xp = shard.backend, shard.backend.xp
    squares = backend.own_distances(shard.points, means, _assigned(shard, centres, grid).labels)
    squares = backend.read(Points(squares[:, None], np.dtype(np.float64)))[:, 0]
    if shard.weights is not None:
        squares[shard.weights == 0] = 0
    least = max(float(xp.unique(squares)[-count:][0]), math.ulp(0))
    far = xp.flatnonzero(squares >= least)
    distances, first = np.unique(backend.to_host(squares[far]), return_index=True)
    return distances, shard.first_row + backend.to_host(far)[first]


def _join(a: tuple[np.ndarray, ...], b: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    return tuple(np.concatenate(pair) for pair in zip(a, b, strict=True))
