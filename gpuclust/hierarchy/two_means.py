"""Bisecting k-means' split: 2-means on one cluster's rows."""

import math
import sys
from collections.abc import Iterator
from typing import cast

import numpy as np
from scipy import sparse

from gpuclust.backends.records import Metric, Points
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.hierarchy.topdown import Part
from gpuclust.host.threads import gather
from gpuclust.host.types import Floats, Indices, Labels
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.columns import Columns, narrowed
from gpuclust.kmeans.fit import Settings, fit_kmeans
from gpuclust.kmeans.model import Init, given_centres, read_centres
from gpuclust.kmeans.sample import as_rows
from gpuclust.kmeans.seeding import Sample, seed_centres
from gpuclust.metrics.dispersion import cluster_means
from gpuclust.rows.arrays import ArrayData
from gpuclust.rows.features import take_rows
from gpuclust.rows.memory import ArrayRows, take_points
from gpuclust.rows.source import Data
from gpuclust.rows.sparse import SparseData

SAMPLE_ROWS = 512  # enough to choose two centres by; clusters of up to twice that are not sampled


class Bisector:
    """Makes `Part`s whose height is their inertia."""

    def __init__(
        self,
        rows: ArrayRows,
        settings: Settings,
        init: Init,
        strategy: str,
        rng: np.random.Generator,
    ) -> None:
        self.rows, self.backend, self.settings, self.rng = rows, rows.backend, settings, rng
        self.init, self.by_size = init, strategy == "largest_cluster"

    def whole(self) -> Part:
        xp, n = self.backend.xp, self.rows.n_rows
        labels = xp.zeros(n, np.int32)
        mean = cluster_means(self.rows, labels, 1, self.settings.unit)
        centre = self.backend.read(Points(mean, self.rows.dtype))
        return self._parts(self.rows, xp.arange(n), centre, labels)[0]

    def split(self, part: Part) -> tuple[Part, Part] | None:
        if part.height == 0 or part.squares is None:
            return None
        members, columns = narrowed(self._members(part.rows), wanted=not callable(self.init))
        settings, weight = self.settings, float(len(part.rows))
        if members.weights is not None:
            weight = float(self.backend.exact_total(members.weights, None))
        variance = part.height / weight
        stopping = lloyd.Stopping(
            settings.max_iter, settings.tol * (variance / self.rows.n_features)
        )
        best, least = None, math.inf
        for start in self._starts(members, cast(Floats, part.squares), variance):
            centres, _, n_empty, _ = lloyd.lloyd(members, start, stopping, settings.unit)
            if not n_empty:
                halves = self._parts(members, part.rows, centres, lloyd.labels(members, centres))
                if (inertia := halves[0].height + halves[1].height) < least:
                    best, least = (halves[0], halves[1]), inertia
        lloyd.release(members)
        return best and (_restored(best[0], columns), _restored(best[1], columns))

    def _members(self, numbers: Indices) -> ArrayRows:
        rows = self.rows
        if len(numbers) == rows.n_rows:
            return rows
        weights = None if rows.weights is None else gather(rows.weights, numbers)
        return ArrayRows(
            self.backend, take_rows(self.backend, rows.points, numbers), rows.magnitudes, weights
        )

    def _starts(self, members: ArrayRows, squares: Floats, variance: float) -> Iterator[Floats]:
        settings = self.settings
        if callable(self.init):
            data = self._on_host(members)
            seed = np.random.RandomState(self.rng.integers(2**32))
            given = given_centres(self.init, data, 2, Metric(unit=settings.unit), seed)
            yield read_centres(given, members)
            return
        sample = self._sample(members, squares, variance)
        if settings.n_init == "auto":
            yield fit_kmeans(as_rows(sample), settings, self.rng).centres
        else:
            yield from (
                seed_centres(sample, 2, str(self.init), self.rng) for _ in range(settings.n_init)
            )

    def _on_host(self, members: ArrayRows) -> Data:
        """Return the rows for a callable `init`."""
        points, to_host = members.points, self.backend.to_host
        if not isinstance(points, SparsePoints):
            return ArrayData(to_host(self.backend.read(points)))
        parts = tuple(map(to_host, (points.values, points.indices, points.indptr)))
        return SparseData(sparse.csr_array(parts, (len(points), points.n_features), copy=True))

    def _sample(self, members: ArrayRows, squares: Floats, variance: float) -> Sample:
        """A coreset that costs no pass over the rows, whose `squares` from the mean are known.

        Half of a row's chance follows its weight, and half its share of the inertia.
        """
        backend, n = self.backend, members.n_rows
        weights = None if members.weights is None else backend.to_host(members.weights)
        if n <= 2 * SAMPLE_ROWS:
            if weights is None:
                return Sample(backend, members.points, np.ones(n))
            return Sample(
                backend, take_points(members, np.flatnonzero(weights)), weights[weights > 0]
            )
        variance = max(variance, sys.float_info.min)
        boosts = np.add(backend.to_host(squares), variance, dtype=np.float64)
        cumulative = np.cumsum(boosts if weights is None else boosts * weights)
        strata = (np.arange(SAMPLE_ROWS) + self.rng.random(SAMPLE_ROWS)) / SAMPLE_ROWS
        drawn = cumulative[:-1].searchsorted(strata * cumulative[-1], side="right")
        return Sample(backend, take_points(members, drawn), variance / boosts[drawn])

    def _parts(
        self, members: ArrayRows, numbers: Indices, centres: Floats, labels: Labels
    ) -> list[Part]:
        every, parts = self.backend.own_distances(members.points, centres, labels), []
        for label in range(len(centres)):
            own = self.backend.xp.flatnonzero(labels == label)
            weights = None if members.weights is None else gather(members.weights, own)
            squares = gather(every, own)
            inertia = float(self.backend.exact_total(squares, weights))
            urgency = len(own) if self.by_size else inertia
            parts.append(Part(gather(numbers, own), inertia, urgency, centres[label], squares))
        return parts


def _restored(part: Part, columns: Columns) -> Part:
    return part._replace(centre=columns.restore(cast(Floats, part.centre)[None])[0])
