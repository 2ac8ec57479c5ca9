"""The search for a better optimum among hundreds of clusters: many exchanges in each round.

An exchange changes only the clusters around it, so with many clusters a round can make dozens and
judge them by one run of Lloyd's algorithm. It removes the centres that are missed least, whose rows
merge into their neighbours, and splits the costliest clusters with them. A round that fails is
undone, and the next one makes half as many exchanges. They are chosen on the back end.
"""

import numpy as np

from gpuclust.backends.families.kmeans import kmeans_kernels
from gpuclust.backends.records import FLOAT64, Metric, Points
from gpuclust.host.progress import steps
from gpuclust.host.types import Floats, Indices, Int64s
from gpuclust.kmeans.lloyd import LOOKAHEAD, Stopping, inertia, lloyd
from gpuclust.kmeans.seeding import D2Sampler, Sample
from gpuclust.kmeans.swaps import SPLIT_STEP
from gpuclust.rows.base import Rows

MANY_CLUSTERS = 256  #: from here, this search replaces that by single `swaps`
MANY_SPARSE_CLUSTERS = 32  #: the same for sparse rows, whose budget allows only a few trials
MOST_ROUNDS = 16
FIRST_SHARE, MOST_EXCHANGES = 1 / 16, 256  # of the centres move in the first round
DRAWS_PER_CLUSTER = 4  # a costly cluster is then all but sure to have one of its rows drawn


def split_and_merge(
    sample: Sample,
    rows: Rows,
    centres: Floats,
    stopping: Stopping,
    unit: bool,
    budget: int,
    rng: np.random.Generator,
) -> Floats:
    """Converge on the sample, which `rows` holds too, and then try up to `budget` rounds."""
    trial = Stopping(min(LOOKAHEAD, stopping.max_iter), stopping.shift)
    centres = lloyd(rows, centres, stopping, unit).centres
    cost, count = inertia(rows, centres), min(int(FIRST_SHARE * len(centres)), MOST_EXCHANGES)
    exchanges = None
    for _ in steps(range(min(budget, MOST_ROUNDS)), "searching"):
        if cost == 0 or count == 0:
            break
        spare, splitting = exchanges = exchanges or _exchanges(sample, centres, count, rng)
        start = centres.copy()
        start[spare[:count]] = splitting[:count]
        candidate = lloyd(rows, start, trial, unit).centres
        if (new_cost := inertia(rows, candidate)) < cost:
            centres, cost, exchanges = candidate, new_cost, None
        else:
            count //= 2
    return centres


def _exchanges(
    sample: Sample, centres: Floats, count: int, rng: np.random.Generator
) -> tuple[Indices, Floats]:
    """Return the `count` most promising exchanges, best first: which centres move, and where to."""
    backend, xp, k = sample.backend, sample.backend.xp, len(centres)
    labels, best, second = backend.nearest_two(sample.points, centres)
    sampler = D2Sampler(sample, best)
    table = xp.stack([best, second])
    costs, without = kmeans_kernels(backend).capped_sums(table, second, sampler.scales, labels, k)
    spare = _spare_centres(sample, centres, without - costs, count)
    costs[spare] = -1
    split = xp.argsort(-costs, kind="stable")[:count]
    drawn = sampler.draw(DRAWS_PER_CLUSTER * k, rng)
    drawn = drawn[xp.argsort(labels[drawn], kind="stable")]
    members = drawn[xp.searchsorted(labels[drawn[:-1]].astype(np.int64), split)]
    old, row = (backend.read(Points(a, FLOAT64)) for a in (centres[split], sample.take(members)))
    return spare, backend.read(Points(old + (row - old) * SPLIT_STEP, centres.dtype))


def _spare_centres(sample: Sample, centres: Floats, losses: Int64s, count: int) -> Indices:
    """Return the centres whose removal loses least, but not one whose neighbour goes before it.

    Two centres that share one group of rows can each be spared, but not both.
    """
    backend, xp = sample.backend, sample.backend.xp
    order = xp.argsort(losses, kind="stable")
    ranked, ranks = Points.of(centres[order]), xp.arange(2 * count)
    apart = backend.read(Points(backend.distances(ranked[: 2 * count], ranked, Metric()), FLOAT64))
    apart[ranks, ranks] = np.inf
    is_needed = (xp.argmin(apart, axis=1) < ranks).astype(np.int32)
    return order[xp.argsort(is_needed, kind="stable")[:count]]
