"""Distances between rows chosen by number, whether from features or from a given matrix.

Row numbers are on the host, and distances are on the back end.
"""

from typing import TypeAlias

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.records import Metric, Points
from gpuclust.hierarchy.matrix import matrix_rows
from gpuclust.host.types import Floats, Indices, Numbers
from gpuclust.rows.inputs import natural_dtype


def _index(backend: Backend, rows: Indices | slice) -> Indices | slice:
    return rows if isinstance(rows, slice) else backend.to_device(rows)


class _FeaturePairs:
    def __init__(self, backend: Backend, points: Points, metric: Metric) -> None:
        self.backend, self.n_rows = backend, len(points)
        self._points, self._metric = points, metric

    def paired(self, first: Indices, second: Indices) -> Floats:
        """Return the distances from ``first[i]`` to ``second[i]``. There is at least one pair."""
        ends = map(self.backend.to_device, (first, second))
        return self.backend.paired_distances(self._points, next(ends), next(ends), self._metric)

    def table(self, rows: Indices | slice, columns: Indices | slice) -> Floats:
        down, across = (self._points[_index(self.backend, side)] for side in (rows, columns))
        return self.backend.distances(down, across, self._metric)

    def among(self, rows: Indices) -> "Pairs":
        """Return some of the rows, numbered afresh."""
        return _FeaturePairs(self.backend, self._points[self.backend.to_device(rows)], self._metric)


class _MatrixPairs:
    def __init__(self, backend: Backend, matrix: Numbers, side: int, members: Indices) -> None:
        self.backend, self.n_rows = backend, len(members)
        self._matrix, self._side, self._members = matrix, side, members

    def paired(self, first: Indices, second: Indices) -> Floats:
        return self._cells(self._at(first)[:, None], self._at(second)[:, None])[:, 0]

    def table(self, rows: Indices | slice, columns: Indices | slice) -> Floats:
        return self._cells(self._at(rows)[:, None], self._at(columns)[None, :])

    def among(self, rows: Indices) -> "Pairs":
        return _MatrixPairs(self.backend, self._matrix, self._side, self._at(rows))

    def _at(self, rows: Indices | slice) -> Indices:
        return self._members[_index(self.backend, rows)]

    def _cells(self, i: Indices, j: Indices) -> Floats:
        if self._matrix.ndim == 2:
            cells = self._matrix[i, j]
        else:
            low, high = self.backend.xp.minimum(i, j), self.backend.xp.maximum(i, j)
            cells = self._matrix[low * (2 * self._side - 3 - low) // 2 + high - 1]
            cells[low == high] = 0
        return self.backend.read(Points(cells, natural_dtype(cells.dtype)))


Pairs: TypeAlias = _FeaturePairs | _MatrixPairs


def pairs_of(backend: Backend, data: Points | Numbers, metric: Metric | None) -> Pairs:
    """Take `Points` and their metric, or a checked square or condensed matrix and None."""
    if metric is not None and isinstance(data, Points):
        return _FeaturePairs(backend, data, metric)
    matrix = backend.to_device(data.data if isinstance(data, Points) else data)
    n_rows = matrix_rows(matrix)
    return _MatrixPairs(backend, matrix, n_rows, backend.xp.arange(n_rows, dtype=np.int64))
