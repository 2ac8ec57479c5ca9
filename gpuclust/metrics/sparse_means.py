"""Means of sparse rows that are sparse too, for more clusters than dense means would suit."""

import dataclasses

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT64, Metric
from gpuclust.backends.sparse_points import AnyPoints, SparsePoints
from gpuclust.backends.totals import unit_tolerance
from gpuclust.host.types import Float64s, Labels
from gpuclust.metrics.means import segment_means
from gpuclust.rows.memory import ArrayRows

DENSE_CELLS = 2**23  #: dense means may have this many cells, or as many as the rows have entries
CELLS_AT_ONCE = 2**17  # whose exact sums take some 200 bytes each


def needs_sparse_means(points: AnyPoints, k: int) -> bool:
    if not isinstance(points, SparsePoints):
        return False
    return k * points.n_features > max(DENSE_CELLS, points.n_entries)


def near_origin(backend: Backend, points: SparsePoints) -> SparsePoints:
    """Shift the float64 columns that lie far from zero in every row, so that means keep digits.

    Where all values are within a factor of two of the first row's, subtracting it is exact.
    """
    xp, firsts = backend.xp, backend.xp.zeros(points.n_features, FLOAT64)
    if not (length := int(points.indptr[1])):
        return points
    firsts[points.indices[:length]] = points.values[:length]
    shifts = firsts[points.indices]
    is_near = 2 * xp.abs(points.values - shifts) < xp.abs(shifts)
    is_far = xp.bincount(points.indices[is_near], minlength=points.n_features) == len(points)
    return dataclasses.replace(points, values=points.values - (firsts * is_far)[points.indices])


def sparse_means(weighted: ArrayRows[SparsePoints], codes: Labels, k: int) -> SparsePoints:
    """Return the weighted mean of each of `k` clusters.

    A cell is one column of one cluster. Its value is the exact mean of the entries that it has,
    times their share of the cluster's weight.
    """
    backend, points, weights = weighted.backend, weighted.points, weighted.weights
    xp, d, rows = backend.xp, points.n_features, points.entry_rows(backend)
    if not points.n_entries:
        return dataclasses.replace(points, indptr=xp.zeros(k + 1, np.int64))
    keys = codes.astype(np.int64)[rows] * d + points.indices
    order = xp.argsort(keys, kind="stable")
    keys = keys[order]
    starts = xp.flatnonzero(
        xp.concatenate([xp.ones(1, bool), xp.diff(keys) != 0, xp.ones(1, bool)])
    )
    cells, values = keys[starts[:-1]], xp.empty(len(starts) - 1, FLOAT64)
    stored, whole = xp.diff(starts).astype(FLOAT64), xp.bincount(codes, minlength=k).astype(FLOAT64)
    if weights is not None:
        whole *= segment_means(backend, weights, codes, k)
    for first in range(0, len(cells), CELLS_AT_ONCE):
        some = slice(first, first + CELLS_AT_ONCE)
        count = len(cells[some])
        span = slice(int(starts[first]), int(starts[first + count]))
        entries, segments = order[span], xp.searchsorted(cells[some], keys[span]).astype(np.int32)
        heavy = None if weights is None else weights[rows[entries]]
        values[some] = segment_means(backend, points.values[entries], segments, count, heavy)
        if heavy is not None:
            stored[some] *= segment_means(backend, heavy, segments, count)
    values *= stored / xp.where(whole > 0, whole, 1.0)[cells // d]
    indptr = xp.searchsorted(cells, xp.arange(k + 1, dtype=np.int64) * d).astype(np.int64)
    return SparsePoints(indptr, (cells % d).astype(np.int32), values, d)


def unit_means(backend: Backend, means: SparsePoints) -> SparsePoints:
    """Scale the means to unit length. Where rows cancel, any direction is as good as another."""
    xp, rows = backend.xp, means.entry_rows(backend)
    origin = SparsePoints(
        xp.zeros(2, np.int64), means.indices[:0], means.values[:0], means.n_features
    )
    squares = backend.distances(means, origin, Metric())[:, 0]
    is_unit = xp.abs(squares - 1) <= unit_tolerance(FLOAT64, means.n_features)
    values = means.values / xp.sqrt(xp.where(is_unit | (squares == 0), 1.0, squares))[rows]
    values[means.indptr[:-1][(squares == 0) & (xp.diff(means.indptr) > 0)]] = 1
    return dataclasses.replace(means, values=values)


def own_squares(
    backend: Backend, points: SparsePoints, means: SparsePoints, codes: Labels
) -> Float64s:
    """Return each row's squared distance to the mean of its cluster."""
    xp, n = backend.xp, len(points)
    both = SparsePoints(
        xp.concatenate([points.indptr, means.indptr[1:] + points.n_entries]),
        xp.concatenate([points.indices, means.indices]),
        xp.concatenate([points.values, means.values]),
        points.n_features,
    )
    return backend.paired_distances(both, xp.arange(n), codes.astype(np.int64) + n, Metric())
