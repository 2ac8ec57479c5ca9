"""Rows that one back end holds whole."""

from collections.abc import Callable
from typing import Generic, cast

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Magnitudes, Points, SumGrid
from gpuclust.backends.sparse_points import (
    AnyPoints,
    PointsT,
    SparsePoints,
    dense_rows,
    magnitudes_of,
)
from gpuclust.host.types import Float64s, Floats, Indices, Numbers
from gpuclust.rows.base import Result, Rows, Shard
from gpuclust.rows.features import take_rows


class ArrayRows(Generic[PointsT]):
    """Points of either kind and their weights as `Rows`, in one shard."""

    def __init__(
        self,
        backend: Backend,
        points: PointsT,
        magnitudes: Magnitudes | None = None,
        weights: Float64s | None = None,
    ) -> None:
        self.backend, self.points, self.dtype = backend, points, points.dtype
        self.n_rows, self.n_features = len(points), points.n_features
        # The centres of sparse rows are too large to queue, and their rounds too long to need it.
        self.runs_ahead = not backend.on_host and isinstance(points, Points)
        self.magnitudes = magnitudes or magnitudes_of(backend, points)
        self.weights, heaviness = None, None
        if weights is not None:
            xp, self.weights = backend.xp, backend.to_device(weights)
            lightest = xp.min(xp.where(self.weights > 0, self.weights, np.inf))
            ends = backend.to_host(xp.stack([lightest, xp.max(self.weights)]))
            heaviness = Magnitudes(*ends.tolist())
        self.grid = SumGrid.for_rows(self.n_rows, self.magnitudes, self.dtype, heaviness)
        self._shard = Shard(backend, points, self.weights, 0)

    def take(self, indices: Indices) -> Floats:
        some = take_rows(self.backend, self.points, self.backend.to_device(indices))
        if isinstance(some, Points) and some.is_plain:
            return cast(Floats, some.data)
        return dense_rows(self.backend, some)

    def reduce(
        self,
        step: Callable[..., Result],
        merge: Callable[[Result, Result], Result],
        *arguments: object,
    ) -> Result:
        return step(self._shard, *arguments)

    def collect(self, step: Callable[..., Numbers], *arguments: object) -> Numbers:
        return step(self._shard, *arguments)


def sparse_points(rows: Rows) -> SparsePoints | None:
    """Return the rows if they are sparse. One back end holds such rows whole."""
    points = rows.points if isinstance(rows, ArrayRows) else None
    return points if isinstance(points, SparsePoints) else None


def take_points(rows: Rows, indices: Indices) -> AnyPoints:
    """As `Rows.take`, but sparse rows stay sparse, so they need not be few."""
    if (points := sparse_points(rows)) is None:
        return Points.of(rows.take(indices))
    return points.take(rows.backend, rows.backend.to_device(indices))
