"""Mini-batch k-means: start on a few rows, then follow random batches while that gains."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from gpuclust.backends.records import Points, SumGrid
from gpuclust.backends.sparse_points import AnyPoints
from gpuclust.host.progress import report
from gpuclust.host.types import Floats
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.fit import Settings, fit_kmeans, mean_variance
from gpuclust.kmeans.online import RunningCentres
from gpuclust.kmeans.seeding import draw_by_weight
from gpuclust.rows.job import Job
from gpuclust.rows.memory import ArrayRows, sparse_points, take_points

START_ITERATIONS = 8  # of Lloyd's algorithm on the rows that seed the centres
START_PASSES, MOST_STARTS = 16, 8  # "auto" makes as many starts as cost one pass over all rows
# The batches' inertia is noisy, so it ends no fit before a third of a pass or this many steps.
WARM_UP_STEPS = 200
# Rows won early were assigned to poor centres, so step t weighs as t to this power.
FORGETTING = 3
LEAST_GAIN = 0.003  # a smaller fall in the smoothed inertia is no improvement
REVIEW_ROWS = 10  # for each centre, before the first look at starved ones; then ever more seldom
FETCH_VALUES = 2**18  # are drawn at once, so that a file or a cluster is asked seldom


class Schedule(NamedTuple):
    batch_size: int
    most_steps: int
    tol: float  #: relative to the features' mean variance
    patience: float  #: steps without a gain
    reassignment_ratio: float


class RowSampler:
    """Rows drawn with replacement, in proportion to their weights."""

    def __init__(self, job: Job, weights: np.ndarray | None) -> None:
        self._rows = job.rows
        self._rng, self._cumulative = job.rng, None if weights is None else np.cumsum(weights)
        self.total_weight = float(
            job.rows.n_rows if self._cumulative is None else self._cumulative[-1]
        )

    def __call__(self, count: int) -> AnyPoints:
        if self._cumulative is None:
            drawn = (self._rng.random(count) * self.total_weight).astype(np.int64)
        else:
            drawn = draw_by_weight(self._cumulative, count, self._rng)
        return take_points(self._rows, drawn)

    def batches(self, size: int, count: int) -> Iterator[AnyPoints]:
        if sparse_points(self._rows) is not None:
            yield from (self(size) for _ in range(count))
            return
        at_once = max(FETCH_VALUES // (size * (self._rows.n_features + 8)), 1)
        for first in range(0, count, at_once):
            drawn = cast(Points, self(size * min(at_once, count - first)))
            yield from (drawn[start : start + size] for start in range(0, len(drawn), size))


def first_centres(job: Job, draw: RowSampler, size: int, settings: Settings) -> Floats:
    """The best of a few short runs on `size` rows."""
    rows = job.rows
    some = rows if size >= rows.n_rows else ArrayRows(rows.backend, draw(size), rows.magnitudes)
    if settings.n_init == "auto":
        least = 3 if settings.init == "random" else 1
        affordable = rows.n_rows // (START_PASSES * size)
        settings = settings._replace(n_init=min(max(affordable, least), MOST_STARTS))
    short = settings._replace(max_iter=START_ITERATIONS, tol=0)
    centres = fit_kmeans(some, short, job.rng).centres
    lloyd.release(some)
    return centres


def descend(
    job: Job, draw: RowSampler, state: RunningCentres, schedule: Schedule
) -> tuple[int, float]:
    """Take in batches until a rule says stop. Returns their number and a row's mean cost."""
    rows, size = job.rows, schedule.batch_size
    grid = SumGrid.covering(size, rows.magnitudes, rows.dtype, None)
    least_shift = schedule.tol * mean_variance(rows) if schedule.tol else -1.0
    review = math.ceil(REVIEW_ROWS * len(state.counts) / size)
    least_rate = min(2 * size / (rows.n_rows + 1), 1)
    warm_up = min(WARM_UP_STEPS, rows.n_rows / size / 3)
    smoothed, lowest, stalled = 0.0, math.inf, 0
    for n_steps, batch in enumerate(draw.batches(size, schedule.most_steps), 1):
        report("batches", n_steps, schedule.most_steps)
        if n_steps > review:
            state.move_starved(batch, None, schedule.reassignment_ratio)
            review *= 2
        state.counts = state.counts * (n_steps / (n_steps + FORGETTING))
        cost, shift = state.absorb(batch, None, grid)
        rate = max(least_rate, (1 + FORGETTING) / (n_steps + FORGETTING))
        smoothed += (cost / size - smoothed) * rate
        if n_steps >= warm_up:
            stalled += 1
            if smoothed < lowest * (1 - LEAST_GAIN):
                lowest, stalled = smoothed, 0
        # `tol` applies to the moves that plain running means would make, as in scikit-learn.
        shift *= ((n_steps + FORGETTING) / (n_steps + FORGETTING * n_steps)) ** 2
        if shift <= least_shift or stalled >= schedule.patience:
            break
    return n_steps, smoothed
