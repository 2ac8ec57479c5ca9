"""Leaving a poor local optimum: move the centres that are missed least to where rows cost most.

Such an *exchange* is judged by a few iterations of Lloyd's algorithm, and undone if it fails. It
changes only the clusters around it, so with many clusters one trial makes dozens. After a trial
that fails the next makes half as many, until they are tried one by one.
"""

import math

import numpy as np

from gpuclust.backends.records import FLOAT64, Points
from gpuclust.backends.sparse_points import AnyPoints, SparsePoints, values_per_row
from gpuclust.host.progress import steps
from gpuclust.host.types import Float64s, Floats, Indices, Labels
from gpuclust.kmeans.lloyd import Stopping, inertia, lloyd
from gpuclust.kmeans.seeding import Sample, draw_by_weight
from gpuclust.rows.base import Rows

TRIAL_ITERATIONS = 5  # a good exchange has nearly always shown its gain by then
FIRST_SHARE, MOST_EXCHANGES = 1 / 16, 256  # of the centres move in the first trial
LAST_SHARE = 1 / 16  # of those: among hundreds of clusters, fewer gain too little to go on
LEAST_GAIN = 3e-4  # of the inertia; a trial that gains less is kept, but counts as a failure
DRAWS_PER_CLUSTER, LEAST_DRAWS = 4, 64  # a costly cluster is all but sure to have a row drawn
SPARE_CENTRES = 12  # single exchanges move one of so many
SPLIT_STEP = 1 / 64  # of the way from the old centre to a row, for a centre that splits a cluster
REMOTE = 4  # times its cluster's mean square: such a row is an outlier, and gets a centre itself
# The rows of a centre that leaves win back about half of their loss as other centres move. No
# exchange was seen to succeed if that loss was more than this many times the split cluster's cost.
HOPELESS = 4
REPEAT_PENALTY = 1.5  # on the rank of an exchange that is like one that has failed
# Failures in a row that end the search. Tables of a few values have close optima and cheap trials.
MOST_PATIENCE, LEAST_PATIENCE, PATIENCE_VALUES = 40, 10, 50_000

# The budget counts operations, in units of about one CPU cycle, and depends on the shape alone.
ITERATION_OVERHEAD = 100_000
SMALL_BUDGET, SMALL_ROWS = 400e6, 8_000  # fades above that many rows
BUDGET_PER_ROW_AND_CENTRE = 8
LEAST_SPARSE_TRIALS = 3  # these make up for seeding on a sample, which lacks the rarer terms


def trial_budget(n_rows: int, sampled: AnyPoints, n_clusters: int) -> int:
    """How many trials a fit may make: a fraction of what seeding on all rows would cost."""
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


def improve_centres(
    sample: Sample,
    rows: Rows,
    centres: Floats,
    stopping: Stopping,
    unit: bool,
    budget: int,
    rng: np.random.Generator,
) -> Floats:
    """Converge on the sample, which `rows` holds too, and then make up to `budget` trials."""
    trial = Stopping(min(TRIAL_ITERATIONS, stopping.max_iter), stopping.shift)
    n_values = rows.n_rows * (values_per_row(sample.points) + 2)
    patience = max(MOST_PATIENCE / (1 + n_values / PATIENCE_VALUES), LEAST_PATIENCE)
    centres = lloyd(rows, centres, stopping, unit).centres
    cost, count = inertia(rows, centres), min(int(FIRST_SHARE * len(centres)), MOST_EXCHANGES)
    exchanges, n_failures, fewest = None, 0, int(LAST_SHARE * count)
    for _ in steps(range(budget), "searching"):
        if cost == 0 or len(centres) == 1 or n_failures >= patience or count < fewest:
            break
        exchanges = exchanges or Exchanges(sample, centres, rng)
        start = exchanges.several(count) if count > 1 else exchanges.single()
        if start is None:
            break
        candidate = lloyd(rows, start, trial, unit).centres
        new_cost = inertia(rows, candidate)
        n_failures = 0 if new_cost < cost * (1 - LEAST_GAIN) else n_failures + 1
        if new_cost >= cost:
            count //= 2
            continue
        if count <= 1:  # or the next trial would be credited with what this one has left to gain
            candidate = lloyd(rows, candidate, stopping, unit).centres
            new_cost = inertia(rows, candidate)
        centres, cost, exchanges = candidate, new_cost, None
    return centres


class Exchanges:
    """Proposes starts in which some of `centres` have moved to *targets*, rows drawn by their cost.

    They are priced on the host, where sums run in one order for every back end.
    """

    def __init__(self, sample: Sample, centres: Floats, rng: np.random.Generator) -> None:
        self._sample, self._centres, self._rng = sample, centres, rng
        backend, k = sample.backend, len(centres)
        labels, *squares = backend.nearest_two(sample.points, centres)
        labels = backend.to_host(labels)
        best, second = backend.to_host(backend.xp.stack(squares)) * sample.weights
        costs = np.bincount(labels, best, k)
        #: What each cluster's rows would lose by joining their second nearest centres.
        self._losses = np.bincount(labels, second - best, k)
        self._spare = self._losses.argsort(kind="stable")
        drawn = draw_by_weight(best.cumsum(), LEAST_DRAWS + DRAWS_PER_CLUSTER * k, rng)
        self._targets = _first_of_each(drawn, drawn)
        self._owners = labels[self._targets]
        own_costs = costs[self._owners]
        self._affordable = HOPELESS * own_costs
        # A centre there gains the row's own cost, and what halving a round cluster gains.
        alone, n_values = best[self._targets], values_per_row(sample.points)
        self._gains = alone + own_costs / (n_values + 2) + math.ulp(self._losses.max())  # not zero
        shares = sample.weights[self._targets] / np.bincount(labels, sample.weights)[self._owners]
        self._is_remote = alone > REMOTE * shares * own_costs
        self._ranks = self._single_ranks()

    def several(self, count: int) -> Floats | None:
        """Return a start with up to `count` exchanges, or None if none has a chance.

        Two centres that share a group of rows can each be spared, but not both. So some of the
        spare centres are passed over at random.
        """
        spare = self._spare[np.sort(self._rng.permutation(count * 3 // 2)[:count])]
        ranked = np.argsort(-self._gains, kind="stable")
        ranked = ranked[~np.isin(self._owners[ranked], spare)]
        chosen = _first_of_each(ranked, self._owners[ranked])[:count]
        spare = spare[: len(chosen)]
        is_hopeful = self._losses[spare] <= self._affordable[chosen]
        if not is_hopeful.any():
            return self.single()
        return self._moved(spare[is_hopeful], chosen[is_hopeful])

    def single(self) -> Floats | None:
        """Return the start with the best exchange that has not been tried, or None."""
        ranks, owners = self._ranks, self._owners
        target, j = divmod(int(ranks.argmin()), ranks.shape[1])
        if not ranks[target, j] < np.inf:
            return None
        ranks[target, j] = np.inf
        ranks[target] *= REPEAT_PENALTY
        ranks[owners == owners[target], j] *= REPEAT_PENALTY
        return self._moved(self._spare[[j]], np.array([target]))

    def _single_ranks(self) -> Float64s:
        """Return the ratio of loss to gain for each target and spare centre, or infinity."""
        spare = self._spare[:SPARE_CENTRES]
        losses = self._losses[spare]
        ranks = np.where(losses <= self._affordable[:, None], losses / self._gains[:, None], np.inf)
        is_within = self._owners[:, None] == spare  # a move within a cluster seldom gains
        ranks[is_within] *= REPEAT_PENALTY
        return ranks

    def _moved(self, spare: Indices, chosen: Indices) -> Floats:
        """Return the centres with the `spare` ones moved to the clusters of the `chosen` targets.

        With many features a row is far from all others, so as a centre it would win only itself. A
        centre just off the old one, towards that row, wins everything on its side.
        """
        backend, owners = self._sample.backend, self._owners[chosen]
        ends = self._centres[backend.to_device(owners)], self._sample.take(self._targets[chosen])
        old, rows = (backend.read(Points(end, FLOAT64)) for end in ends)
        is_onto_row = backend.to_device((self._is_remote[chosen] | (owners == spare))[:, None])
        places = backend.xp.where(is_onto_row, rows, old + (rows - old) * SPLIT_STEP)
        start = self._centres.copy()
        start[backend.to_device(spare)] = backend.read(Points(places, start.dtype))
        return start


def _first_of_each(items: Indices, keys: Labels) -> Indices:
    """Return the items whose key has not come before, in their order."""
    return items[np.sort(np.unique(keys, return_index=True)[1])]
