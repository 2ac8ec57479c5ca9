"""Centres that follow batches of rows: each is the running mean of the rows that it has won."""

import math

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.kmeans import kmeans_kernels
from gpuclust.backends.records import FLOAT64, Points, SumGrid
from gpuclust.backends.sparse_points import AnyPoints, dense_rows
from gpuclust.host.types import Float64s, Floats, FloatType
from gpuclust.kmeans.lloyd import nearest_squares
from gpuclust.rows.features import take_rows


class RunningCentres:
    def __init__(
        self, backend: Backend, means: Floats, counts: Float64s, dtype: FloatType, unit: bool
    ) -> None:
        self._backend, self._dtype, self._unit = backend, dtype, unit
        #: In float64, where a late and small correction still counts. Not normalised.
        self.means = backend.read(Points(means, FLOAT64))
        self.counts = counts  #: the weight behind each mean, on the host
        self.centres = backend.xp.zeros(means.shape, dtype)  #: as kernels read them
        self._follow()

    def _follow(self) -> None:
        backend = self._backend
        norms = backend.row_norms(self.means, False) if self._unit else None
        centres = backend.read(Points(self.means, self._dtype, norms))
        if norms is not None:  # rows that cancel leave no direction
            centres = backend.xp.where(norms[:, 1:] == 0, self.centres, centres)
        self.centres = centres

    def absorb(
        self, batch: AnyPoints, weights: Float64s | None, grid: SumGrid
    ) -> tuple[float, float]:
        """Take in a batch. Returns its inertia before, and the sum of the means' squared moves."""
        backend = self._backend
        labels, costs = nearest_squares(backend, batch, self.centres)
        sums = backend.exact_sums(batch, weights, labels, len(self.counts), grid)
        means, squares = kmeans_kernels(backend).exact_means(sums, grid, self.means, False)
        limbs = backend.to_host(sums[:, :, batch.n_features]).astype(np.float64)
        units = np.arange(grid.low, grid.low + grid.limbs * grid.width, grid.width, dtype=np.int32)
        won = np.ldexp(limbs, units).cumsum(axis=1)[:, -1]  # `sum` may add in another order
        self.counts = self.counts + won
        rates = won / np.maximum(self.counts, math.ulp(0))
        means -= self.means
        means *= backend.to_device(rates[:, None])
        self.means = self.means + means
        self._follow()
        shift = math.fsum((backend.to_host(squares) * rates * rates).tolist())
        return float(backend.exact_total(costs, weights)), shift

    def move_starved(self, batch: AnyPoints, weights: Float64s | None, ratio: float) -> None:
        """Let the centres with under `ratio` of the largest weight split the costliest clusters.

        One moves only if a split should gain more than its own rows lose by joining the next
        centre, so a small cluster that lies apart keeps its own.
        """
        backend, counts, k = self._backend, self.counts, len(self.counts)
        starved = np.flatnonzero((counts < ratio * counts.max()) | (counts == 0))
        if not len(starved):
            return
        own = Points.of(self.centres[backend.to_device(starved)])
        apart = backend.to_host(backend.nearest_two(own, self.centres).second)
        losses = counts[starved] * np.where(counts[starved] > 0, apart, 0)
        labels, squares = map(backend.to_host, nearest_squares(backend, batch, self.centres))
        heft = np.ones(len(batch)) if weights is None else backend.to_host(weights)
        costs = heft * squares
        # Halving a round cluster removes about half of one feature's share of its cost.
        scale = (1 + math.fsum(counts.tolist()) / math.fsum(heft.tolist())) / (2 * batch.n_features)
        gains = np.bincount(labels, costs, k) * scale
        gains[starved] = 0
        cheapest, costliest = np.argsort(losses, kind="stable"), np.argsort(-gains, kind="stable")
        count = int(np.count_nonzero(losses[cheapest] < gains[costliest[: len(starved)]]))
        if not count:
            return
        moved, split = starved[cheapest[:count]], costliest[:count]
        by_cluster = np.lexsort((-costs, labels))
        farthest = by_cluster[labels[by_cluster].searchsorted(split)]
        rows, origins = (
            backend.read(Points(array, FLOAT64))
            for array in (
                dense_rows(backend, take_rows(backend, batch, backend.to_device(farthest))),
                self.centres[backend.to_device(split)],
            )
        )
        # This near to the old centre, the new one wins close to half of its rows.
        self.means[backend.to_device(moved)] = origins + (rows - origins) / (1.0 + batch.n_features)
        self.counts = counts.copy()
        self.counts[moved] = 0
        self._follow()
