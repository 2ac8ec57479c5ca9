"""First centres, drawn from a sample that is in memory."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.kmeans import TERM_LIMIT, Candidates, Seeds, kmeans_kernels
from gpuclust.backends.families.sparse_centres import sparse_centre_kernels
from gpuclust.backends.records import Finish, Points
from gpuclust.backends.sparse_points import AnyPoints, SparsePoints
from gpuclust.host.progress import report
from gpuclust.host.types import Float64s, Floats, Indices

TABLE_SIZE = 2**22  # distances computed for one batch of candidates
LOOKAHEAD_BATCHES = 24  # a card is sent this many before the host looks whether one was cut short


@dataclasses.dataclass
class Sample:
    """Weighted rows that one back end holds whole."""

    backend: Backend
    points: AnyPoints
    weights: Float64s  #: above zero, on the host

    def __post_init__(self) -> None:
        if isinstance(self.points, Points) and not self.points.is_plain:
            self.points = Points.of(self.backend.read(self.points))
        self.device_weights = self.backend.to_device(self.weights)
        self.heaviest = float(self.weights.max())
        #: The values that `squares_from` takes for each row. A sparse one is made dense.
        self.table_width = len(self.points)
        if isinstance(self.points, SparsePoints):
            self.table_width += self.points.n_features

    def take(self, indices: Indices) -> Floats:
        """Return a few of the rows, as an array."""
        backend, points, rows = self.backend, self.points, self.backend.to_device(indices)
        if isinstance(points, SparsePoints):
            return points.take(backend, rows).dense(backend)
        return cast(Floats, points.data).take(rows, axis=0)

    def squares_from(self, indices: Indices) -> Floats:
        """Return the squared distances from some of the rows to all of them."""
        backend, points, some = self.backend, self.points, self.take(indices)
        if not isinstance(points, SparsePoints):
            return kmeans_kernels(backend).centre_squares(points, some)
        return sparse_centre_kernels(backend).centre_distances(points, some, Finish.NONE, True)


def draw_by_weight(cumulative: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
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
    """Return the centres that `greedy_seeds` chooses."""
    return sample.take(greedy_seeds(sample, n_clusters, rng, trials))


def greedy_seeds(sample: Sample, k: int, rng: np.random.Generator, trials: int) -> Indices:
    """Greedy k-means++: of `trials` rows drawn by squared distance, take the one that gains most.

    Candidates for several seeds are drawn at once, so that one pass over the sample serves them.
    Such a batch is cut short if its candidates go stale. A card then skips the batches that it has
    been sent since, and their random draws are taken back, so the seeds are the CPU's.
    """
    backend, xp = sample.backend, sample.backend.xp
    chosen = xp.full(k, int(draw_by_weight(sample.weights.cumsum(), 1, rng)[0]), np.int64)
    seeds = Seeds(chosen, sample.squares_from(chosen[:1])[0], xp.full(1, k, np.int64))
    most, count = max(1, TABLE_SIZE // (trials * sample.table_width)), 1
    while count < k:
        report("seeding", count, k, inner=True)
        rng_before: dict[int, Mapping[str, Any]] = {}  # each batch, by its first seed
        while count < k and len(rng_before) < (1 if backend.on_host else LOOKAHEAD_BATCHES):
            rng_before[count] = rng.bit_generator.state
            size = min(k - count, math.ceil(count / 6), most)
            candidates = _draw_candidates(sample, seeds.closest, rng.random((size, trials)))
            kmeans_kernels(backend).choose_seeds(seeds, count, candidates)
            count += size
        if (end := int(seeds.end[0])) < count:
            if skipped := [first for first in rng_before if first >= end]:
                rng.bit_generator.state = rng_before[skipped[0]]
            if end in rng_before:  # the cost is zero: every row is a seed already
                break
            count, seeds.end[:] = end, k
    return chosen


def _draw_candidates(sample: Sample, closest: Floats, uniforms: Float64s) -> Candidates:
    """Draw rows in proportion to weight times squared distance, without waiting for a card."""
    backend, xp = sample.backend, sample.backend.xp
    cumulative = kmeans_kernels(backend).running_sums(closest, sample.device_weights)
    cost, shape = cumulative[-1:], uniforms.shape
    scale = xp.minimum(TERM_LIMIT / 2 / xp.maximum(cost, 1e-290), 1e300 / sample.heaviest)
    targets = backend.to_device(uniforms.ravel()) * cost
    rows = xp.searchsorted(cumulative[:-1], targets, side="right")
    squares = sample.squares_from(rows).reshape(*shape, -1)
    return Candidates(rows.reshape(shape), squares, cost, sample.device_weights * scale)


def random_rows(sample: Sample, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Distinct rows, drawn in proportion to their weights."""
    backend = sample.backend
    logs = backend.to_host(
        backend.elementary("log", backend.to_device(1 - rng.random(len(sample.points))))
    )
    with np.errstate(over="ignore"):
        order = np.argsort(-logs / sample.weights, kind="stable")
    return sample.take(np.resize(order, n_clusters))
