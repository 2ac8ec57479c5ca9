"""Bisecting k-means' split: 2-means on one cluster's rows."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuclust.backends.records import Array, Metric, Points
from gpuclust.hierarchy.topdown import Part
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.fit import Settings, fit_kmeans
from gpuclust.kmeans.sample import as_rows
from gpuclust.kmeans.seeding import Sample, kmeans_plus_plus, random_rows, trial_count
from gpuclust.metrics.dispersion import cluster_means
from gpuclust.rows.inputs import as_matrix, prepare
from gpuclust.rows.memory import ArrayRows

SAMPLE_ROWS = 512  # enough to choose two centres by; clusters of up to twice that are not sampled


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
        members, settings, weight = self._members(part.rows), self.settings, float(len(part.rows))
        if members.weights is not None:
            weight = float(self.backend.exact_total(members.weights, None))
        variance = part.height / weight
        stopping = lloyd.Stopping(settings.max_iter, settings.tol * (variance / members.n_features))
        best, least = None, math.inf
        for start in self._starts(members, part.squares, variance):
            centres, _, sums = lloyd.lloyd(members, start, stopping, settings.unit)
            if lloyd.count_occupied(members, sums) == 2:
                halves = self._parts(members, part.rows, centres, lloyd.labels(members, centres))
                if (inertia := halves[0].height + halves[1].height) < least:
                    best, least = (halves[0], halves[1]), inertia
        lloyd.release(members)
        return best

    def _members(self, numbers: Array) -> ArrayRows:
        rows = self.rows
        if len(numbers) == rows.n_rows:
            return rows
        weights = None if rows.weights is None else rows.weights[numbers]
        return ArrayRows(self.backend, rows.points[numbers], rows.magnitudes, weights)

    def _starts(self, members: ArrayRows, squares: Array, variance: float) -> Iterator[Array]:
        settings = self.settings
        if callable(settings.init):
            yield self._given_start(settings.init, members)
            return
        sample = self._sample(members, squares, variance)
        if settings.n_init == "auto":
            yield fit_kmeans(as_rows(sample), settings, self.rng).centres
            return
        for _ in range(settings.n_init):
            if settings.init == "random":
                yield random_rows(sample, 2, self.rng)
            else:
                yield kmeans_plus_plus(sample, 2, self.rng, trial_count(2))

    def _sample(self, members: ArrayRows, squares: Array, variance: float) -> Sample:
        """A coreset that costs no pass over the rows, whose `squares` from the mean are known.

        Half of a row's chance follows its weight, and half its share of the inertia.
        """
        backend, n = self.backend, members.n_rows
        weights = None if members.weights is None else backend.to_host(members.weights)
        if n <= 2 * SAMPLE_ROWS:
            if weights is None:
                return Sample(backend, backend.read(members.points), np.ones(n))
            return Sample(backend, members.take(np.flatnonzero(weights)), weights[weights > 0])
        variance = max(variance, sys.float_info.min)
        boosts = np.add(backend.to_host(squares), variance, dtype=np.float64)
        cumulative = np.cumsum(boosts if weights is None else boosts * weights)
        strata = (np.arange(SAMPLE_ROWS) + self.rng.random(SAMPLE_ROWS)) / SAMPLE_ROWS
        drawn = cumulative[:-1].searchsorted(strata * cumulative[-1], side="right")
        return Sample(backend, members.take(drawn), variance / boosts[drawn])

    def _parts(
        self, members: ArrayRows, numbers: Array, centres: Array, labels: Array
    ) -> list[Part]:
        every, parts = self.backend.own_distances(members.points, centres, labels), []
        for label in range(len(centres)):
            own = self.backend.xp.flatnonzero(labels == label)
            weights = None if members.weights is None else members.weights.take(own)
            squares = every.take(own)
            inertia = float(self.backend.exact_total(squares, weights))
            urgency = len(own) if self.by_size else inertia
            parts.append(Part(numbers.take(own), inertia, urgency, centres[label], squares))
        return parts

    def _given_start(self, init: Any, members: ArrayRows) -> Array:
        seeded = np.random.RandomState(self.rng.integers(2**32))
        rows = self.backend.to_host(self.backend.read(members.points))
        given = as_matrix(init(rows, 2, random_state=seeded), "init")
        if given.shape != (2, members.n_features):
            raise ValueError(f"init returned shape {given.shape}, not {(2, members.n_features)}")
        start = prepare(self.backend, given, Metric(unit=self.settings.unit), "init").points
        return self.backend.read(Points(start.data, members.dtype, start.norms))
