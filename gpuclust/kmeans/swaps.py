"""Leaving a poor local optimum: exchange a centre for a row, run Lloyd, and keep what is better."""

from collections.abc import Iterator

import numpy as np

from gpuclust.backends.families.kmeans import kmeans_kernels
from gpuclust.backends.sparse_points import AnyPoints, SparsePoints, values_per_row
from gpuclust.host.progress import report
from gpuclust.host.types import Floats, Indices, Int64s, Labels
from gpuclust.kmeans.lloyd import Stopping, inertia, lloyd, nearest_squares
from gpuclust.kmeans.seeding import D2Sampler, Sample, trial_count
from gpuclust.rows.base import Rows

TRIAL_ITERATIONS = 5  # a good exchange has nearly always shown its gain by then
PATIENCE = 30  # exchanges that fail in a row before the search ends
BATCH, BATCH_DISTANCES = 4, 20_000  # exchanges priced in one pass: this many, or what fills that
TINY_PATIENCE, TINY_ROWS = 60, 64  # small tables have many close optima, and cheap trials
MANY_FEATURES = 16  # from here, every other exchange splits a cluster instead
SPLIT_STEP = 1 / 64  #: of the way from the old centre to a row, for a centre that splits a cluster

# The budget counts operations, in units of about one CPU cycle, and depends on the shape alone.
ITERATION_OVERHEAD = 100_000
SMALL_BUDGET, SMALL_ROWS = 400e6, 8_000  # fades above that many rows
BUDGET_PER_ROW_AND_CENTRE = 8
LEAST_SPARSE_TRIALS = 3  # these make up for seeding on a sample, which lacks the rarer terms


def swap_budget(n_rows: int, sampled: AnyPoints, n_clusters: int) -> int:
    """How many exchanges a fit may try: a fraction of what seeding on all rows would cost."""
    n_values, n_sampled = values_per_row(sampled), len(sampled)
    iteration = ITERATION_OVERHEAD + n_sampled * (10 + n_clusters * (n_values + 3) / 64)
    least = 0
    if isinstance(sampled, SparsePoints):  # entries are scattered, and the centres are dense
        cells, least = n_clusters * sampled.n_features, LEAST_SPARSE_TRIALS
        filled = min(cells, sampled.n_entries)  # each of these takes an exact division
        iteration = 8 * iteration + 10 * sampled.n_entries + 4 * cells + 50 * filled
    fade = SMALL_ROWS**4 / max(SMALL_ROWS, n_rows) ** 4
    scaled = BUDGET_PER_ROW_AND_CENTRE * n_rows * n_clusters * (1 + n_values / 128)
    return max(int(max(SMALL_BUDGET * fade, scaled) / ((TRIAL_ITERATIONS + 4) * iteration)), least)


def inertia_shift(tol: float, sample: Sample, centres: Floats) -> float:
    """Return the centres' shift at which an iteration gains a tenth of `tol` of the inertia.

    A limit relative to the variance alone stops at once where outliers or far-apart groups make up
    that variance. An iteration gains about the mean weight of a cluster times the squared moves.
    """
    _, squares = nearest_squares(sample.backend, sample.points, centres)
    mean_square = float(D2Sampler(sample, squares).cost[0]) / sample.weights.cumsum()[-1]
    return float(tol / 10 * len(centres) * mean_square)


def improve_by_swaps(
    sample: Sample,
    rows: Rows,
    centres: Floats,
    stopping: Stopping,
    unit: bool,
    budget: int,
    rng: np.random.Generator,
) -> Floats:
    """Converge on the sample, which `rows` holds too, and then try up to `budget` exchanges."""
    trial = Stopping(min(TRIAL_ITERATIONS, stopping.max_iter), stopping.shift)
    patience = TINY_PATIENCE if rows.n_rows <= TINY_ROWS else PATIENCE
    tried = 0
    while True:
        centres = lloyd(rows, centres, stopping, unit).centres
        if tried >= budget or len(centres) == 1 or (cost := inertia(rows, centres)) == 0:
            return centres
        held = rows.backend.to_host(centres).tobytes()  # most exchanges lead back to these
        for start in _exchanges(sample, centres, min(patience, budget - tried), rng):
            report("searching", tried := tried + 1, budget)
            if start is None:
                continue
            candidate = lloyd(rows, start, trial, unit).centres
            is_new = rows.backend.to_host(candidate).tobytes() != held
            if is_new and inertia(rows, candidate) < cost:
                centres = candidate
                break
        else:
            return centres


def _exchanges(
    sample: Sample, centres: Floats, count: int, rng: np.random.Generator
) -> Iterator[Floats | None]:
    """`count` times, draw a few rows and yield the centres after their cheapest new exchange.

    Yields None for an exchange that moves no row to another cluster: Lloyd would only undo it.
    """
    backend, k = sample.backend, len(centres)
    labels, best, second = backend.nearest_two(sample.points, centres)
    sampler, trials, seen = D2Sampler(sample, best), trial_count(k), set()
    endless = backend.xp.full(len(best), np.inf, best.dtype)

    def by_cluster(table: Floats, caps: Floats) -> Int64s:
        return backend.to_host(
            kmeans_kernels(backend).capped_sums(table, caps, sampler.scales, labels, k)
        )

    now, batch = by_cluster(best[None], best), max(BATCH, BATCH_DISTANCES // (trials * len(best)))
    losses, splits = (by_cluster(second[None], second) - now)[0], centres.shape[1] >= MANY_FEATURES
    for first in range(0, count, batch):
        drawn = sampler.draw(min(batch, count - first) * trials, rng)
        candidates, table = backend.to_host(drawn), sample.squares_from(drawn)
        # Each cluster's cost once a candidate is added: with its own centre kept, and without it.
        kept, lost = by_cluster(table, best), by_cluster(table, second)
        costs = kept.sum(axis=1, keepdims=True) - kept + lost
        gains = now - kept
        idle = (gains == gains.sum(axis=1, keepdims=True)) & (lost == by_cluster(table, endless))
        orders = costs.reshape(-1, trials * k).argsort(axis=1, kind="stable")[:, : count + 1]
        for at, order in zip(range(0, len(candidates), trials), orders.tolist(), strict=True):
            if splits and at // trials % 2 == 0:
                yield _split(sample, centres, candidates[at : at + trials], labels, now[0], losses)
                continue
            for choice in order:
                trial, centre = at + choice // k, choice % k
                if (exchange := (int(candidates[trial]), centre)) not in seen:
                    seen.add(exchange)
                    yield None if idle[trial, centre] else _with_row(centres, sample, *exchange)
                    break


def _split(
    sample: Sample, centres: Floats, rows: Indices, labels: Labels, costs: Int64s, losses: Int64s
) -> Floats:
    """Halve the costliest of the rows' clusters, with the centre that would be missed least.

    With many features a row is far from all others, so as a centre it would win only itself. A
    centre just off the old one, towards that row, wins everything on its side.
    """
    backend = sample.backend
    owners = backend.to_host(labels[backend.to_device(rows)])
    trial = int(costs[owners].argmax())
    owner = int(owners[trial])
    spare = next(j for j in losses.argsort(kind="stable").tolist() if j != owner)
    old, row = (
        backend.to_host(centres[owner]),
        backend.to_host(sample.take(rows[trial : trial + 1])[0]),
    )
    changed = centres.copy()
    changed[spare] = backend.to_device(old + (row - old) * SPLIT_STEP)
    return changed


def _with_row(centres: Floats, sample: Sample, row: int, centre: int) -> Floats:
    """Return the centres with one of them replaced by a row of the sample."""
    changed = centres.copy()
    changed[centre] = sample.take(np.array([row]))[0]
    return changed
