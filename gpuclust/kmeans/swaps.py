"""Leaving a poor local optimum: exchange a centre for a row, run Lloyd, and keep what is better."""

from collections.abc import Callable, Iterator

import numpy as np

from gpuclust.backends.records import Array, Points
from gpuclust.kmeans.lloyd import Stopping, inertia, lloyd
from gpuclust.kmeans.seeding import Lottery, Sample, trial_count
from gpuclust.rows.base import Rows

TRIAL_ITERATIONS = 5  # a good exchange has nearly always shown its gain by then
PATIENCE = 30  # exchanges that fail in a row before the search ends
BATCH = 4  # exchanges whose candidates are priced in one pass
TINY_PATIENCE, TINY_ROWS = 60, 100  # small tables have many close optima, and cheap trials

# The budget counts operations, in units of about one CPU cycle, and depends on the shape alone.
ITERATION_OVERHEAD = 100_000
SMALL_BUDGET, SMALL_ROWS = 400e6, 16_000  # fades above that many rows
BUDGET_PER_ROW_AND_CENTRE = 8


def swap_budget(n_rows: int, n_sampled: int, n_features: int, n_clusters: int) -> int:
    """How many exchanges a fit may try: a fraction of what seeding on all rows would cost."""
    iteration = ITERATION_OVERHEAD + n_sampled * (10 + n_clusters * (n_features + 3) / 64)
    fade = min(1, SMALL_ROWS / n_rows)
    scaled = BUDGET_PER_ROW_AND_CENTRE * n_rows * n_clusters * (1 + n_features / 32)
    return int(max(SMALL_BUDGET * fade * fade, scaled) / ((TRIAL_ITERATIONS + 4) * iteration))


def improve_by_swaps(
    sample: Sample,
    rows: Rows,
    centres: Array,
    stopping: Stopping,
    unit: bool,
    budget: int,
    rng: np.random.Generator,
    progress: Callable[[str, float, float], None],
) -> Array:
    """Converge on the sample, which `rows` holds too, and then try up to `budget` exchanges."""
    trial = Stopping(min(TRIAL_ITERATIONS, stopping.max_iter), stopping.shift)
    patience = TINY_PATIENCE if rows.n_rows <= TINY_ROWS else PATIENCE
    tried = 0
    while True:
        centres = lloyd(rows, centres, stopping, unit).centres
        if tried >= budget or len(centres) == 1 or (cost := inertia(rows, centres)) == 0:
            return centres
        for start in _exchanges(sample, centres, min(patience, budget - tried), rng):
            progress("searching", tried := tried + 1, budget)
            candidate = lloyd(rows, start, trial, unit).centres
            if inertia(rows, candidate) < cost:
                centres = candidate
                break
        else:
            return centres


def _exchanges(
    sample: Sample, centres: Array, count: int, rng: np.random.Generator
) -> Iterator[Array]:
    """`count` times, draw a few rows and yield the centres after their cheapest new exchange."""
    backend, k = sample.backend, len(centres)
    labels, best, second = backend.nearest_two(Points.of(sample.data), centres)
    lottery, trials, seen = Lottery(sample, best), trial_count(k), set()
    for first in range(0, count, BATCH):
        candidates = lottery.draw(min(BATCH, count - first) * trials, rng)
        table = sample.squares_from(candidates)
        # Each cluster's cost once a candidate is added: with its own centre kept, and without it.
        kept = backend.to_host(backend.capped_sums(table, best, lottery.scales, labels, k))
        lost = backend.to_host(backend.capped_sums(table, second, lottery.scales, labels, k))
        costs = kept.sum(axis=1, keepdims=True) - kept + lost
        for at in range(0, len(candidates), trials):
            for choice in costs[at : at + trials].argsort(axis=None, kind="stable").tolist():
                exchange = int(candidates[at + choice // k]), choice % k
                if exchange not in seen:
                    seen.add(exchange)
                    start = centres.copy()
                    start[exchange[1]] = sample.data[exchange[0]]
                    yield start
                    break
