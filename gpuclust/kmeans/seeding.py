"""First centres, drawn from a sample that is in memory."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.kmeans import kmeans_kernels
from gpuclust.backends.records import Metric, Points
from gpuclust.backends.totals import TERM_LIMIT
from gpuclust.host.progress import report
from gpuclust.host.types import Float64s, Floats, Indices

TABLE_SIZE = 2**22  # distances computed for one batch of candidates
STALE = 0.8  # a batch ends when the cost has fallen to this share of what it was drawn from


class Sample(NamedTuple):
    backend: Backend
    data: Floats  #: in the working precision
    weights: Float64s  #: above zero, on the host

    def take(self, indices: Indices) -> Floats:
        return self.data.take(self.backend.to_device(indices), axis=0)

    def squares_from(self, indices: Indices) -> Floats:
        """The squared distances from some of the rows to all of them."""
        return self.backend.distances(Points.of(self.take(indices)), Points.of(self.data), Metric())


class Lottery:
    """Draws rows in proportion to weight times squared distance."""

    def __init__(self, sample: Sample, squares: Floats) -> None:
        self._cumulative = (sample.weights * sample.backend.to_host(squares)).cumsum()
        self.cost = float(self._cumulative[-1])
        #: For `capped_sums`: they bring the cost to half the limit of one term.
        self.scales = sample.backend.to_device(
            sample.weights
            * min(TERM_LIMIT / 2 / max(self.cost, 1e-290), 1e300 / float(sample.weights.max()))
        )

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return draw_rows(self._cumulative, count, rng)


def draw_rows(cumulative: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Row numbers, with replacement, in proportion to what each row adds to `cumulative`."""
    return cumulative[:-1].searchsorted(rng.random(count) * cumulative[-1], side="right")


def trial_count(n_clusters: int) -> int:
    """About 2 + ln k."""
    return 2 + n_clusters.bit_length() * 2 // 3


def seed_centres(sample: Sample, n_clusters: int, init: str, rng: np.random.Generator) -> Floats:
    """Return first centres by ``"k-means++"`` or by ``"random"``."""
    if init == "random":
        return random_rows(sample, n_clusters, rng)
    return kmeans_plus_plus(sample, n_clusters, rng, trial_count(n_clusters))


def kmeans_plus_plus(
    sample: Sample, n_clusters: int, rng: np.random.Generator, trials: int
) -> Floats:
    """Greedy k-means++: of `trials` rows drawn by squared distance, take the one that gains most.

    Candidates for several centres are drawn at once, so that one pass over the sample serves them.
    """
    backend, as_bits = sample.backend, f"i{sample.data.dtype.itemsize}"
    chosen = draw_rows(sample.weights.cumsum(), 1, rng).tolist()
    closest = sample.squares_from(np.array(chosen))[0]
    most = max(1, TABLE_SIZE // (trials * len(sample.data)))
    while len(chosen) < n_clusters:
        report("seeding", len(chosen), n_clusters, inner=True)
        lottery = Lottery(sample, closest)
        if lottery.cost == 0:  # every row is a centre already
            chosen += chosen[:1] * (n_clusters - len(chosen))
            break
        batch = min(n_clusters - len(chosen), math.ceil(len(chosen) / 6), most)
        candidates = lottery.draw(batch * trials, rng)
        table = sample.squares_from(candidates)
        for first in range(0, len(candidates), trials):
            costs = kmeans_kernels(backend).capped_sums(
                table[first : first + trials], closest, lottery.scales, None, 1
            )
            costs = backend.to_host(costs)
            best = first + int(costs.argmin())
            chosen.append(int(candidates[best]))
            # Floats that are not negative order as their bits do, and integers never flush.
            closest = backend.xp.minimum(closest.view(as_bits), table[best].view(as_bits))
            closest = closest.view(table.dtype)
            if costs[best - first, 0] < STALE * TERM_LIMIT / 2:
                break
    return sample.take(np.array(chosen))


def random_rows(sample: Sample, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Distinct rows, drawn in proportion to their weights."""
    backend = sample.backend
    logs = backend.to_host(
        backend.elementary("log", backend.to_device(1 - rng.random(len(sample.data))))
    )
    with np.errstate(over="ignore"):
        order = np.argsort(-logs / sample.weights, kind="stable")
    return sample.take(np.resize(order, n_clusters))
