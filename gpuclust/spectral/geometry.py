"""What spectral clustering asks about distances, answered from features or from a table."""

import dataclasses
import functools
from typing import TypeAlias

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.neighbors import Neighbors, SearchIndex
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.host.types import Float64s, Integers, Labels
from gpuclust.neighbors.distances import EUCLIDEAN, gaussian_metric
from gpuclust.neighbors.least import table_neighbors
from gpuclust.neighbors.search import neighbors_at_recall
from gpuclust.rows.features import AnyPoints, take_rows, widened

TABLE_ENTRIES = 2**22  # read at a time


@dataclasses.dataclass
class Features:
    backend: Backend
    points: AnyPoints
    metric: Metric
    least_recall: float = 1.0
    recall: float = 1.0  #: as measured in the last search for neighbours

    @functools.cached_property
    def _index(self) -> SearchIndex:
        return self.backend.search_index(self.points, self.metric)

    @functools.cached_property
    def _wide(self) -> AnyPoints:
        return widened(self.backend, self.points)

    def neighbors(self, k: int) -> Neighbors:
        """Return each row's k nearest other rows."""
        found = neighbors_at_recall(self.backend, self.points, self.metric, k, self.least_recall)
        self.recall = found.recall
        return found

    def nearest_outside(self, rows: Integers, labels: Labels) -> Neighbors:
        """Return the nearest row with another label, for each of `rows`."""
        return self._index.nearest_other(rows=rows, labels=labels)

    def similarities(self, columns: slice, gamma: float) -> Float64s:
        """Return those columns of ``exp(-gamma · d²)``, in float64."""
        sides = self._wide, take_rows(self.backend, self._wide, columns)
        if self.metric == EUCLIDEAN:
            return self.backend.distances(*sides, gaussian_metric(gamma))
        distances = self.backend.distances(*sides, self.metric)
        return gaussian(self.backend, distances, gamma)


@dataclasses.dataclass
class Table:
    """The same answers from a square table of distances."""

    backend: Backend
    points: Points
    recall: float = 1.0

    def neighbors(self, k: int) -> Neighbors:
        return table_neighbors(self.backend, self.points, k, skip_self=True)

    def nearest_outside(self, rows: Integers, labels: Labels) -> Neighbors:
        xp, step = self.backend.xp, max(1, TABLE_ENTRIES // len(labels))
        distances, nearest = xp.empty(len(rows), np.float64), xp.empty(len(rows), np.int32)
        for at in range(0, len(rows), step):
            some = rows[at : at + step]
            table = self.backend.read(Points(self.points.data[some], FLOAT64))
            table = xp.where(labels[some][:, None] == labels, np.inf, table)
            distances[at : at + step] = xp.min(table, axis=1)
            nearest[at : at + step] = xp.argmin(table, axis=1)
        return Neighbors(distances, nearest)

    def similarities(self, columns: slice, gamma: float) -> Float64s:
        return gaussian(self.backend, symmetric_columns(self.backend, self.points, columns), gamma)


Geometry: TypeAlias = Features | Table


def symmetric_columns(backend: Backend, table: Points, columns: slice) -> Float64s:
    """Return those columns of ``(T + Tᵀ) / 2``, in float64."""
    out = backend.read(Points(table.data[:, columns], FLOAT64))
    out += backend.read(Points(table.data[columns].T, FLOAT64))
    out *= 0.5
    return out


def gaussian(backend: Backend, distances: Float64s, gamma: float) -> Float64s:
    with np.errstate(over="ignore"):
        return backend.elementary("exp", distances * -gamma * distances)
