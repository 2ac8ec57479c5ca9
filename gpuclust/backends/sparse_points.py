"""Sparse rows, the other kind of points."""

import dataclasses
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias, TypeVar, cast

import numpy as np

from gpuclust.backends.records import Graph, Magnitudes, Points
from gpuclust.host.types import Float64s, Floats, FloatType, Indices, Int32s, Int64s

if TYPE_CHECKING:
    from gpuclust.backends.base import Backend


@dataclass(frozen=True)
class SparsePoints:
    """Rows in CSR form on one back end, with the values that kernels read.

    A row's columns rise and are distinct. The arrays are C-contiguous, and may be the user's own,
    so nothing writes to them.
    """

    indptr: Int64s  #: row i has entries ``indptr[i]`` to ``indptr[i + 1]``; it starts at zero
    indices: Int32s  #: each entry's column
    values: Floats  #: in the working precision; rows are at unit length if the metric asks it
    n_features: int

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def dtype(self) -> FloatType:
        return self.values.dtype

    @property
    def n_entries(self) -> int:
        return len(self.values)

    def between(self, start: int, stop: int) -> "SparsePoints":
        """Return consecutive rows, without copying their entries."""
        indptr = self.indptr[start : stop + 1]
        first, last = int(indptr[0]), int(indptr[-1])
        return SparsePoints(
            indptr - first, self.indices[first:last], self.values[first:last], self.n_features
        )

    def take(self, backend: "Backend", rows: Indices) -> "SparsePoints":
        """Return a copy of the rows that an array on the back end lists, in that order."""
        xp = backend.xp
        starts = self.indptr[rows]
        indptr = xp.zeros(len(rows) + 1, np.int64)
        indptr[1:] = xp.cumsum(self.indptr[rows + 1] - starts)
        if backend.on_host:  # the temporaries below are twice the size of the copy
            found = self.as_graph().as_scipy()[rows]
            indices = found.indices.astype(np.int32, copy=False)
            return SparsePoints(indptr, indices, found.data, self.n_features)
        entries = xp.arange(int(indptr[-1]), dtype=np.int64)
        entries += (starts - indptr[:-1])[entry_rows(xp, indptr, len(entries))]
        return SparsePoints(indptr, self.indices[entries], self.values[entries], self.n_features)

    def entry_rows(self, backend: "Backend") -> Indices:
        """Return the row of each entry."""
        return entry_rows(backend.xp, self.indptr, self.n_entries)

    def dense(self, backend: "Backend") -> Floats:
        """Return the rows as an array. They had better be few."""
        out = backend.xp.zeros((len(self), self.n_features), self.dtype)
        out[self.entry_rows(backend), self.indices] = self.values
        return out

    def widened(self, backend: "Backend", dtype: FloatType) -> "SparsePoints":
        """Return the rows in a precision of at least `dtype`."""
        if dtype.itemsize <= self.dtype.itemsize:
            return self
        column = Points(self.values[:, None], dtype)
        values = backend.read(column)[:, 0] if self.n_entries else backend.xp.zeros(0, dtype)
        return dataclasses.replace(self, values=values)

    def as_graph(self) -> Graph:
        """Return the same arrays. `Backend.sparse_product` takes them only in float64."""
        return Graph(self.indptr, self.indices, cast(Float64s, self.values), self.n_features)

    def on(self, backend: "Backend") -> "SparsePoints":
        """Return the same rows on another back end."""
        indptr, indices, values = map(backend.to_device, (self.indptr, self.indices, self.values))
        return SparsePoints(indptr, indices, values, self.n_features)


AnyPoints: TypeAlias = Points | SparsePoints
PointsT = TypeVar("PointsT", bound=AnyPoints)  #: either kind of points, but the same throughout


def dense_rows(backend: "Backend", points: AnyPoints) -> Floats:
    """Return a few rows as kernels read them, in a new array."""
    return points.dense(backend) if isinstance(points, SparsePoints) else backend.read(points)


def magnitudes_of(backend: "Backend", points: AnyPoints) -> Magnitudes:
    """`Backend.magnitudes` of either kind of points."""
    if isinstance(points, Points):
        return backend.magnitudes(points)
    if not points.n_entries:
        return Magnitudes(np.inf, 0.0)
    return backend.magnitudes(Points.of(points.values[:, None]))


def values_per_row(points: AnyPoints) -> float:
    """Return how many values a row stores, on average."""
    if isinstance(points, SparsePoints):
        return points.n_entries / max(len(points), 1)
    return points.n_features


def entry_rows(xp: ModuleType, indptr: Int64s, n_entries: int) -> Indices:
    """Return the row of each entry of a CSR matrix."""
    if xp is np:
        return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    return xp.searchsorted(indptr[1:], xp.arange(n_entries), side="right")  # repeat would wait
