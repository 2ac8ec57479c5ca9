"""Bisecting k-means' split: 2-means on one cluster's rows."""

import operator
from typing import Any

import numpy as np

from gpuclust.backends.records import Array, Metric, Points
from gpuclust.hierarchy.topdown import Part
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.fit import Settings, fit_kmeans
from gpuclust.kmeans.sample import total_weight
from gpuclust.metrics.dispersion import cluster_means
from gpuclust.rows.inputs import as_matrix, prepare
from gpuclust.rows.memory import ArrayRows


class Bisector:
    """Makes `Part`s whose height is their inertia. `settings.init` may be the user's callable."""

    def __init__(
        self, rows: ArrayRows, settings: Settings, strategy: str, rng: np.random.Generator
    ) -> None:
        self.rows, self.backend, self.settings, self.rng = rows, rows.backend, settings, rng
        self.by_size = strategy == "largest_cluster"

    def whole(self) -> Part:
        xp, n = self.backend.xp, self.rows.n_rows
        labels = xp.zeros(n, np.int32)
        mean = cluster_means(self.rows, labels, 1, self.settings.unit)
        centre = self.backend.read(Points(mean, self.rows.dtype))
        return self._parts(self.rows, xp.arange(n), centre, labels)[0]

    def split(self, part: Part) -> tuple[Part, Part] | None:
        if part.height == 0:
            return None
        members = self._members(part.rows)
        weight = float(members.reduce(total_weight, operator.add))
        settings = self.settings._replace(variance=part.height / weight / members.n_features)
        if callable(settings.init):
            settings = settings._replace(init=self._given_start(settings.init, members))
        fit = fit_kmeans(members, settings, self.rng)
        if fit.n_occupied < 2:
            return None
        labels = lloyd.labels(members, fit.centres)
        lloyd.release(members)
        first, second = self._parts(members, part.rows, fit.centres, labels)
        return first, second

    def _members(self, numbers: Array) -> ArrayRows:
        rows = self.rows
        if len(numbers) == rows.n_rows:
            return rows
        weights = None if rows.weights is None else rows.weights[numbers]
        return ArrayRows(self.backend, rows.points[numbers], rows.magnitudes, weights)

    def _parts(
        self, members: ArrayRows, numbers: Array, centres: Array, labels: Array
    ) -> list[Part]:
        squares, parts = self.backend.own_distances(members.points, centres, labels), []
        for label in range(len(centres)):
            own = self.backend.xp.flatnonzero(labels == label)
            weights = None if members.weights is None else members.weights[own]
            inertia = float(self.backend.exact_total(squares[own], weights))
            parts.append(
                Part(numbers[own], inertia, len(own) if self.by_size else inertia, centres[label])
            )
        return parts

    def _given_start(self, init: Any, members: ArrayRows) -> Array:
        seeded = np.random.RandomState(self.rng.integers(2**32))
        rows = self.backend.to_host(self.backend.read(members.points))
        given = as_matrix(init(rows, 2, random_state=seeded), "init")
        if given.shape != (2, members.n_features):
            raise ValueError(f"init returned shape {given.shape}, not {(2, members.n_features)}")
        start = prepare(self.backend, given, Metric(unit=self.settings.unit), "init").points
        return self.backend.read(Points(start.data, members.dtype, start.norms))
