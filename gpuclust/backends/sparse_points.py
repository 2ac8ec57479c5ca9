"""Sparse rows, the other kind of points."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np

from gpuclust.backends.records import Magnitudes, Points
from gpuclust.host.jit import kernel
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Floats, FloatType, Indices, Int32s, Int64s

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
        size = int(indptr[-1])
        if backend.on_host:  # the temporaries below are twice the size of the copy
            copies = np.empty(size, np.int32), np.empty(size, self.dtype)
            arguments = starts, (self.indices, self.values), indptr, copies
            parallel_for(_copy_rows, len(rows), 50 + size / max(len(rows), 1), *arguments)
            return SparsePoints(indptr, *copies, self.n_features)
        entries = xp.arange(size, dtype=np.int64)
        entries += (starts - indptr[:-1])[_entry_rows(backend, indptr, len(entries))]
        return SparsePoints(indptr, self.indices[entries], self.values[entries], self.n_features)

    def entry_rows(self, backend: "Backend") -> Indices:
        """Return the row of each entry."""
        return _entry_rows(backend, self.indptr, self.n_entries)

    def dense(self, backend: "Backend") -> Floats:
        """Return the rows as an array. They had better be few."""
        out = backend.xp.zeros((len(self), self.n_features), self.dtype)
        out[self.entry_rows(backend), self.indices] = self.values
        return out

    def transposed(self, backend: "Backend") -> "SparsePoints":
        """Return the inverted index: for each feature, the rows that have it, in rising order."""
        xp = backend.xp
        order = xp.argsort(self.indices, kind="stable")
        indptr = xp.searchsorted(
            self.indices[order], xp.arange(self.n_features + 1, dtype=np.int32)
        )
        rows = self.entry_rows(backend)[order].astype(np.int32)
        return SparsePoints(indptr.astype(np.int64), rows, self.values[order], len(self))

    def widened(self, backend: "Backend", dtype: FloatType) -> "SparsePoints":
        """Return the rows in a precision of at least `dtype`."""
        if dtype.itemsize <= self.dtype.itemsize:
            return self
        column = Points(self.values[:, None], dtype)
        values = backend.read(column)[:, 0] if self.n_entries else backend.xp.zeros(0, dtype)
        return dataclasses.replace(self, values=values)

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


def _entry_rows(backend: "Backend", indptr: Int64s, n_entries: int) -> Indices:
    starts = backend.xp.bincount(indptr, minlength=n_entries + 1)[:-1]
    return backend.xp.cumsum(starts, dtype=np.int64) - 1


@kernel
def _copy_rows(
    start: int,
    stop: int,
    starts: Int64s,
    sources: tuple[Int32s, Floats],
    indptr: Int64s,
    copies: tuple[Int32s, Floats],
) -> None:
    for row in range(start, stop):
        for i in range(indptr[row + 1] - indptr[row]):
            old, new = np.uint64(starts[row] + i), np.uint64(indptr[row] + i)  # never negative
            copies[0][new], copies[1][new] = sources[0][old], sources[1][old]
